"""The one untuned call, on published splits, and its speed in serving. An
interrupted run resumes."""

import contextlib
import itertools
import resource
import time
from statistics import mean
from unittest import mock

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    LinkPredictor,
    PathDecoder,
    evaluate_links,
    fit_links,
    spectral_embedding,
)
from pyg_cutoff_decoders.evidence.base import KINDS

from .common import arguments, header, race, row, run_parts, spread
from .data import fixed_split, gowalla, load
from .jobs import product, run_jobs, select
from .link_runs import split
from .links import GRAPHS

#: The time limit, and the seeds.
SPLITS = {
    'HeaRT/CiteSeer': (120, 3),
    'HeaRT/PubMed': (120, 3),
    'Gowalla': (600, 1),
    'ogbl-ddi': (180, 3),
}
ABLATED = [
    'Cora',
    'chameleon_filtered',
    'PPI',
    'DBLP-author-venue',
    'Facebook',
]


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


@contextlib.contextmanager
def _without(kind):
    """Makes one kind of evidence all zeros, and lets it find no candidate."""

    def columns(self, query, nodes):
        return torch.zeros(*nodes.shape, len(self.names))

    with mock.patch.multiple(KINDS[kind], columns=columns, near=lambda *_: []):
        yield


def published(root, name, method, seed, seconds):
    torch.manual_seed(seed)
    options, test = _problem(root, name)
    graph, start = options['graph'], time.perf_counter()
    edges = getattr(graph, 'edge_index', graph)
    size = options.get('num_nodes') or graph.num_nodes
    if method == 'fit_links':
        predictor = fit_links(**options, time_limit=seconds, seed=seed)
    elif method.startswith('without '):
        with _without(method.removeprefix('without ')):
            predictor = fit_links(**options, time_limit=seconds, seed=seed)
    elif method.startswith('spectral_embedding'):
        decoder, z = spectral_embedding(**options, seed=seed)
        if method.endswith('positive channels'):
            z = z * (decoder.weight > 0)
        predictor = LinkPredictor(decoder, z, edges)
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


def _show(runs):
    scores = (
        f'{key} {spread([r["scores"][key] for r in runs])}'
        for key in runs[0]['scores']
    )
    took = (f'{mean(select(runs, x)):.0f}' for x in ('took', 'testing'))
    row(runs[0]['name'], runs[0]['method'], ', '.join(took), ', '.join(scores))


def _runs(args, name, method, seeds=None, seconds=None):
    limit, every = SPLITS[name]
    jobs = product(
        name=[name],
        seed=range(seeds or every),
        seconds=[seconds or min(limit, args.seconds)],
        method=[method],
    )
    return run_jobs(args, published, jobs, timed=True)


def splits(args):
    header('Data', 'Method', 'Seconds: fit, test', 'Test')
    for name in args.splits:
        _show(_runs(args, name, 'fit_links'))


def rivals(args):
    """LightGCN gets the seconds that `fit_links` took."""
    header('Data', 'Method', 'Seconds: fit, test', 'Test')
    for name in args.splits:
        took = round(mean(select(_runs(args, name, 'fit_links'), 'took')))
        heuristic = 'three_paths' if name == 'Gowalla' else 'adamic_adar'
        for method in heuristic, 'paths', 'LightGCN':
            _show(_runs(args, name, method, 1, took))


def spectrum(args):
    header('Data', 'Method', 'Seconds: fit, test', 'Test')
    _show(_runs(args, 'ogbl-ddi', 'spectral_embedding'))
    _show(_runs(args, 'ogbl-ddi', 'spectral_embedding, positive channels', 1))
    _show(_runs(args, 'ogbl-ddi', 'without spectrum', 1))


def own_split(root, graph, without):
    data = split(root, graph, 0)
    pos, neg = data.test
    with _without(without) if without else contextlib.nullcontext():
        start = time.perf_counter()
        predictor = fit_links(
            data.edge_index,
            data.x,
            num_nodes=data.num_nodes,
            val_edge_index=data.val[0],
        )
        return {
            'took': time.perf_counter() - start,
            'chosen': predictor.chosen,
            'auc': predictor.evaluate(pos, neg_edge_index=neg).auc,
            'mrr': predictor.evaluate(pos, exclude=data.known).mrr,
        }


def graphs(args):
    """The first split of each graph of `links`."""
    jobs = product(graph=GRAPHS, without=[None])
    header('Graph', 'Seconds', 'AUC', 'MRR')
    for r in run_jobs(args, own_split, jobs, timed=True):
        scores = (f'{100 * r[x]:.1f}' for x in ('auc', 'mrr'))
        row(r['graph'], round(r['took']), *scores)


def evidence(args):
    """The MRR of the model, and of the same fit without one kind of
    evidence."""
    kinds = 'paths', 'neighbours', 'features', 'spectrum'
    header('Graph', 'All', *(f'Without {kind}' for kind in kinds))
    jobs = product(graph=ABLATED, without=[None])
    whole = run_jobs(args, own_split, jobs, timed=True)
    jobs = [
        {'graph': r['graph'], 'without': kind}
        for r in whole
        for kind in kinds
        if kind in r['chosen']
    ]
    found = whole + run_jobs(args, own_split, jobs)
    for graph in ABLATED:
        cells = (
            select(found, 'mrr', graph=graph, without=kind)
            for kind in (None, *kinds)
        )
        row(graph, *(f'{100 * x[0]:.1f}' if x else '' for x in cells))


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
    every = splits, rivals, spectrum, graphs, evidence, large, serving
    parts = {f.__name__: f for f in every}
    parser = arguments(__doc__, parts)
    parser.add_argument('--splits', nargs='+', default=SPLITS, choices=SPLITS)
    parser.add_argument('--seconds', type=int, default=600, help='at most')
    run_parts(parser, parts)
