"""Links in time: the next event under TGB's protocol, and the links of the
next period. An interrupted run resumes."""

import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import TemporalData
from torch_geometric.nn import GAE, GCN

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    evaluate_links,
    fit_links,
    top_links,
)

from .common import arguments, header, peak_megabytes, row, run_parts, seconds
from .jobs import product, run_jobs

BIPARTITE = 'wikipedia', 'ml-latest-small'


def table(root, name):
    """Returns the events without loops, with the ends under a and b."""
    file, names = 'edges', ['a', 'b', 'time', 'weight']
    if name == 'ml-latest-small':
        file, names = 'ratings', ['a', 'b', 'weight', 'time']
    path = root / f'tables/{name}/{file}.tsv.xz'
    found = pd.read_csv(path, sep='\t', names=names).dropna(axis=1)
    return found if name in BIPARTITE else found[found.a != found.b]


def kind(name):
    return {'bipartite' if name in BIPARTITE else 'directed': True}


def stream(root, name):
    """Returns all events, and TGB's training, validation and test parts."""
    rows = table(root, name)
    events = EdgeSet.from_table(rows, 'a', 'b', time='time', **kind(name))
    cuts = torch.tensor(np.quantile(rows.time, [0.7, 0.85]))
    part = torch.bucketize(events.time.double(), cuts)
    return events, *(events.select(part == k) for k in range(3))


def compile_kernels():
    events = EdgeSet(torch.randint(9, (2, 99)), 9, time=torch.arange(99))
    top_links(HistoryDecoder(events), None, 1)


def by_tgb(decoder, test, at):
    """Returns the reciprocal ranks that `py-tgb` gives the scores of all
    destinations, when each event is asked about at the time in ``at``."""
    from tgb.linkproppred.evaluate import Evaluator

    evaluator, (i, j), found = Evaluator('tgbl-wiki'), test.edge_index, []
    for part in torch.arange(len(test)).split(1000):
        logits, index = top_links(
            decoder, None, test.shape[1], nodes=i[part], time=at[part]
        )
        scores = torch.empty_like(logits).scatter_(1, index, logits).numpy()
        for k, x in zip(part.tolist(), scores, strict=True):
            same = j[(i == i[k]) & (test.time == test.time[k])].numpy()
            given = {
                'y_pred_pos': x[[j[k]]],
                'y_pred_neg': np.delete(x, same),
                'eval_metric': ['mrr'],
            }
            found.append(float(evaluator.eval(given)['mrr']))
    return torch.tensor(found)


def next_event(root, name, heuristic):
    events, train, _, test = stream(root, name)
    compile_kernels()
    start = time.perf_counter()
    decoder = HistoryDecoder(train, heuristic=heuristic).set_graph(events)
    metrics = evaluate_links(decoder, None, test)
    found = {'mrr': metrics.mrr, 'seconds': time.perf_counter() - start}
    if name == 'wikipedia':
        first = test.time[torch.arange(len(test)) // 200 * 200]
        found['batches'] = float(by_tgb(decoder, test, first).mean())
        if heuristic is None:
            found['tgb'] = float(by_tgb(decoder, test, test.time).mean())
    return found


def events(args):
    header('Stream', 'Method', 'MRR', 'Seconds', '`py-tgb`', 'Batches of 200')
    jobs = product(
        name=['wikipedia', 'uci', 'enron'], heuristic=['last_contact', None]
    )
    for r in run_jobs(args, next_event, jobs, timed=True):
        more = (f'{r[x]:.4f}' if x in r else '' for x in ('tgb', 'batches'))
        method = r['heuristic'] or 'fitted'
        row(r['name'], method, f'{r["mrr"]:.4f}', round(r['seconds']), *more)


def upgrade(args):
    """The three lines, on a `GAE` of UCI's earlier messages."""
    events, train, val, test = stream(args.root, 'uci')
    pairs, n = train.edge_index.unique(dim=1), train.num_nodes
    both = torch.cat([pairs, pairs.flip(0)], dim=1).unique(dim=1)
    x, model = torch.nn.Embedding(n, 64).weight, GAE(GCN(64, 64, 2, 32))
    optimizer = torch.optim.Adam([x, *model.parameters()], lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        model.recon_loss(model.encode(x, both), pairs).backward()
        optimizer.step()
    z = model.encode(x, both).detach()
    decoder = HistoryDecoder(train, decoder=model.decoder).set_graph(events)
    header('Decoder', 'MRR')
    # A history with a weight of 0 ranks the stock scores by the same rules.
    decoder.scale = 0
    row('Stock', f'{evaluate_links(decoder, z, test).mrr:.3f}')
    decoder.mix, decoder.scale = 0, 1
    row('History alone', f'{evaluate_links(decoder, z, test).mrr:.3f}')
    decoder.calibrate(z, val)
    row('Both', f'{evaluate_links(decoder, z, test).mrr:.3f}')


def by_period(root, name):
    rows = table(root, name)
    late = rows.time > rows.time.quantile(0.85)
    return rows[~late], rows[late].drop_duplicates(['a', 'b'])


def next_period(root, name, limit):
    past, future = by_period(root, name)
    columns = {'source': 'a', 'target': 'b', 'time': 'time', **kind(name)}
    graph, rules = EdgeSet.from_table(past, **columns), []
    # The rule gets the window that is best on the test links themselves.
    for share in 0.01, 0.03, 0.1, 0.3, 1:
        recent = graph.time >= past.time.quantile(1 - share)
        count = graph.edge_index[1, recent].bincount(minlength=graph.shape[1])
        rule = LinkPredictor(lambda z, x: z[0][x[1]], [count.float()], graph)
        rules.append(rule.evaluate(future).mrr)
    horizon = float(future.time.max() - past.time.max())
    compile_kernels()
    alone = {
        'paths': PathDecoder(graph),
        'history': HistoryDecoder(graph, horizon=horizon, repeats=False),
    }
    predictor = fit_links(past, **columns, time_limit=limit)
    found = {k: LinkPredictor(x, None) for k, x in alone.items()}
    found = {k: x.evaluate(future).mrr for k, x in found.items()}
    return found | {
        'rule': max(rules),
        'mrr': predictor.evaluate(future).mrr,
        'said': predictor.validation['chosen'].mrr,
    }


def periods(args):
    """The new pairs among the last 15% of the events."""
    header(
        'Stream', 'Recently popular', 'Paths', 'History', '`fit_links`',
        '`validation`',
    )  # fmt: skip
    names = ['uci', 'bitcoin-alpha', 'ml-latest-small']
    jobs = product(name=names, limit=[args.seconds])
    for r in run_jobs(args, next_period, jobs, timed=True):
        keys = 'rule', 'paths', 'history', 'mrr', 'said'
        row(r['name'], *(f'{r[x]:.3f}' for x in keys))


def weighted(root, name, weight, limit):
    past, future = by_period(root, name)
    predictor = fit_links(
        past, source='a', target='b', time='time', weight=weight,
        time_limit=limit, **kind(name),
    )  # fmt: skip
    labels = predictor.labels if name in BIPARTITE else [predictor.labels] * 2
    future = future[future.a.isin(labels[0]) & future.b.isin(labels[1])]
    liked = future.weight > 0
    found = {'mrr': predictor.evaluate(future[liked]).mrr}
    if not liked.all():
        found['auc'] = roc_auc_score(liked, predictor.score(future))
    return found


def weights(args):
    header('Stream', 'Weights', 'MRR', 'AUC of likes against dislikes')
    jobs = product(
        name=['bitcoin-alpha', 'ml-latest-small'],
        weight=[None, 'weight'],
        limit=[args.seconds],
    )
    for r in run_jobs(args, weighted, jobs, timed=True):
        auc = f'{r["auc"]:.3f}' if 'auc' in r else ''
        row(r['name'], bool(r['weight']), f'{r["mrr"]:.4f}', auc)


def fit_cost(root, count):
    if count is None:
        events = stream(root, 'sx-mathoverflow')[0]
    else:  # A tenth of the events lead to one hub.
        torch.manual_seed(0)
        index = (count // 20 * torch.rand(2, count) ** 2).long()
        index[1, ::10] = 0
        events = EdgeSet(index, count // 20, time=torch.arange(count))
    compile_kernels()
    start = time.perf_counter()
    megabytes = peak_megabytes(lambda: HistoryDecoder(events), 'cpu')
    took = time.perf_counter() - start
    return {'events': len(events), 'seconds': took, 'megabytes': megabytes}


def growth(args):
    header('Stream', 'Events', 'Fit (s)', 'Extra memory (MB)')
    jobs = product(count=[None, 500_000, 5_000_000])
    for r in run_jobs(args, fit_cost, jobs, timed=True):
        name = 'Synthetic' if r['count'] else 'MathOverflow'
        row(name, r['events'], round(r['seconds']), round(r['megabytes']))


def tgn(args):
    """One training epoch of PyG's `tgn.py`, with zeros as its messages."""
    rows = torch.tensor(table(args.root, 'wikipedia').to_numpy()).T
    data = TemporalData(*rows.contiguous(), torch.zeros(rows.size(1), 172))
    path = args.examples / 'tgn.py'
    script = {'__file__': str(path)}
    with mock.patch(
        'torch_geometric.datasets.JODIEDataset', return_value=[data]
    ):
        exec(path.read_text().partition('\nfor epoch in')[0], script)
    print(f'One epoch takes {seconds(script["train"]):.0f} s.')


if __name__ == '__main__':
    every = events, upgrade, periods, weights, growth, tgn
    parts = {f.__name__: f for f in every}
    parser = arguments(__doc__, parts)
    parser.add_argument('--seconds', type=int, default=60, help='for each fit')
    parser.add_argument(
        '--examples',
        type=Path,
        default='pytorch_geometric/examples',
        help="the folder of PyG's examples",
    )
    run_parts(parser, parts)
