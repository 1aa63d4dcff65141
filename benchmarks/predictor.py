"""The one untuned call, on published splits, and its speed in serving. An
interrupted run resumes."""

import itertools
import resource
import time
from statistics import mean

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    LinkPredictor,
    PathDecoder,
    evaluate_links,
    fit_links,
)

from .common import arguments, header, race, row, run_parts
from .data import fixed_split, gowalla, load
from .jobs import product, run_jobs, select
from .link_runs import split
from .links import GRAPHS, columns

#: The time limit, and the seeds.
SPLITS = {
    'HeaRT/CiteSeer': (120, 3),
    'HeaRT/PubMed': (300, 1),
    'Gowalla': (1200, 1),
    'ogbl-ddi': (1200, 3),
}


def _problem(root, name):
    """The arguments of the call, and the protocol of the test."""
    if name == 'Gowalla':
        train, test, size = gowalla(root)

        def lists(predictor):
            found = predictor.evaluate(test, k=20)
            return {'Recall@20': found.recall[20], 'NDCG@20': found.ndcg[20]}

        return {'graph': train, 'num_nodes': size}, lists
    data, pairs = fixed_split(root, name)

    def negatives(predictor):
        test = pairs['test']
        found = predictor.evaluate(test, neg_edge_index=pairs['test_neg'])
        scores = {
            'MRR': found.mrr,
            'Hits@20': found.hits[20],
            'AUC': found.auc,
        }
        if 'test_hard' in pairs:
            hard = pairs['test_hard'].permute(2, 0, 1)
            scores['Hard MRR'] = predictor.evaluate(
                test, neg_edge_index=hard
            ).mrr
        return scores

    return {'graph': data, 'val_edge_index': pairs['valid']}, negatives


def _light_gcn(edges, size, val, seconds):
    """Width 64, three layers and BPR, at its best validation epoch if it has
    validation edges. Large batches share a pass over the graph."""
    shift, m = size if isinstance(size, tuple) else (0, size)
    n, links = shift + m, torch.stack([edges[0], edges[1] + shift])
    graph = to_undirected(links)
    graph = torch.sparse_coo_tensor(graph, torch.ones(graph.size(1)), (n, n))
    graph, model = graph.to_sparse_csr(), LightGCN(n, 64, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    stock, best = CutoffDecoder(64), (-1, None)
    end = time.perf_counter() + seconds
    for step in itertools.count(1):
        pos = links[:, torch.randint(links.size(1), [65_536])]
        neg = torch.stack([pos[0], shift + torch.randint(m, [pos.size(1)])])
        pairs = torch.cat([pos, neg], dim=1)
        optimizer.zero_grad()
        ranks = model(graph, pairs).chunk(2)
        model.recommendation_loss(*ranks, node_id=pairs.unique()).backward()
        optimizer.step()
        if (last := time.perf_counter() > end) or (
            val is not None and step % 10 == 0
        ):
            z = model.get_embedding(graph).detach()
            z, mrr = z.split([shift, m]) if shift else z, 0
            if val is not None:
                mrr = evaluate_links(
                    stock, z, val[:, :2000], exclude=edges
                ).mrr
            best = max(best, (mrr, z), key=lambda x: x[0])
        if last:
            return LinkPredictor(stock, best[1], edges)


def published(root, name, method, seed, seconds):
    torch.manual_seed(seed)
    options, test = _problem(root, name)
    graph, start = options['graph'], time.perf_counter()
    edges = getattr(graph, 'edge_index', graph)
    size = options.get('num_nodes') or graph.num_nodes
    if method == 'fit_links':
        predictor = fit_links(**options, time_limit=seconds, seed=seed)
    elif method == 'LightGCN':
        predictor = _light_gcn(
            edges, size, options.get('val_edge_index'), seconds
        )
    else:
        heuristic = None if method == 'paths' else method
        decoder = PathDecoder(edges, size, heuristic=heuristic)
        predictor = LinkPredictor(decoder, None, edges)
    took, scores = time.perf_counter() - start, test(predictor)
    testing = time.perf_counter() - start - took
    return {'took': took, 'testing': testing, 'scores': scores}


def splits(args):
    """LightGCN gets the seconds that the call took."""
    header('Data', 'Method', 'Seconds: fit, test', 'Test')
    for name in args.splits:
        limit, seeds = SPLITS[name]
        limit = min(limit, args.seconds)
        base = {'name': [name], 'seed': range(seeds), 'seconds': [limit]}
        ours = run_jobs(
            args, published, product(**base, method=['fit_links']), True
        )
        base |= {'seed': [0], 'seconds': [round(mean(select(ours, 'took')))]}
        heuristic = 'three_paths' if name == 'Gowalla' else 'adamic_adar'
        jobs = product(**base, method=[heuristic, 'paths', 'LightGCN'])
        for runs in [
            *([r] for r in run_jobs(args, published, jobs, True)),
            ours,
        ]:
            scores = (
                f'{key} {mean(r["scores"][key] for r in runs):.4f}'
                for key in runs[0]['scores']
            )
            took = (
                f'{mean(select(runs, x)):.0f}' for x in ('took', 'testing')
            )
            row(name, runs[0]['method'], ', '.join(took), ', '.join(scores))


def own_split(root, graph, seed):
    data, start = split(root, graph, seed), time.perf_counter()
    predictor = fit_links(
        data.edge_index,
        data.x,
        num_nodes=data.num_nodes,
        val_edge_index=data.val[0],
    )
    took, (pos, neg) = time.perf_counter() - start, data.test
    return {
        'took': took,
        'auc': predictor.evaluate(pos, neg_edge_index=neg).auc,
        'mrr': predictor.evaluate(pos, exclude=data.known).mrr,
    }


def graphs(args):
    """The first split of `links`, beside the best column on that split."""
    results = run_jobs(args, own_split, product(graph=GRAPHS, seed=[0]), True)
    found = columns(args, 'GCN', seeds=[0])
    header('Graph', 'Seconds', 'AUC', 'MRR', 'Best other MRR', 'Which is')
    for k, r in enumerate(results):
        best, name = max((x['mrr'][k], name) for name, x in found.items())
        scores = (f'{x:.1f}' for x in (100 * r['auc'], 100 * r['mrr'], best))
        row(r['graph'], round(r['took']), *scores, name)


def whole(root, graph):
    data, start = load(root, graph), time.perf_counter()
    found = fit_links(data).validation
    return {
        'seconds': round(time.perf_counter() - start),
        'megabytes': resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        // 1000,
        'validation': {name: round(x.mrr, 3) for name, x in found.items()},
    }


def large(args):
    print(*run_jobs(args, whole, [{'graph': 'com-DBLP'}], timed=True))


def serving(args):
    n, edges = 200_000, load(args.root, 'com-DBLP').edge_index
    edges = edges[:, (edges < n).all(dim=0)]
    decoder, z = CutoffDecoder(64), torch.randn(n, 64)
    left, right = (x.detach() for x in decoder.factors(z))
    plain = LinkPredictor(decoder, z, edges)
    both = LinkPredictor(PathDecoder(edges, n, decoder), z, edges)
    nodes = itertools.cycle(torch.randint(n, [1000]).tolist())
    calls = {
        '`(right @ query).topk(10)`': lambda: (right @ left[next(nodes)]).topk(
            10
        ),
        '`suggest`': lambda: plain.suggest(next(nodes)),
        '`suggest`, with paths': lambda: both.suggest(next(nodes)),
    }
    header('One node of 200,000, width 64', 'ms')
    for name, took in zip(calls, race(*calls.values(), turn=0.5), strict=True):
        row(name, f'{took * 1e3:.1f}')


if __name__ == '__main__':
    parts = {f.__name__: f for f in (splits, graphs, large, serving)}
    parser = arguments(__doc__, parts)
    parser.add_argument('--splits', nargs='+', default=SPLITS, choices=SPLITS)
    parser.add_argument('--seconds', type=int, default=1200, help='at most')
    run_parts(parser, parts)
