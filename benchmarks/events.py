"""Links in time: the next event, the links of the next period, and their
chances."""

import itertools
import time

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    evaluate_links,
    fit_links,
    top_links,
)

from .common import peak_megabytes, resident_megabytes
from .tables import percent, select, table

NAMES = {
    'wikipedia': 'Wikipedia',
    'uci': 'UCI',
    'enron': 'Enron',
    'bitcoin-alpha': 'Bitcoin-Alpha',
    'ml-latest-small': 'MovieLens',
    'sx-mathoverflow': 'MathOverflow',
}
BIPARTITE = 'wikipedia', 'ml-latest-small'
ENTITIES, RELATIONS = 23_033, 256
DAY = 86_400


def read(root, name):
    """Returns the events without loops, with the ends under a and b."""
    file, names = 'edges', ['a', 'b', 'time', 'weight']
    if name == 'ml-latest-small':
        file, names = 'ratings', ['a', 'b', 'weight', 'time']
    path = root / f'tables/{name}/{file}.tsv.xz'
    found = pd.read_csv(path, sep='\t', names=names).dropna(axis=1)
    return found if name in BIPARTITE else found[found.a != found.b]


def columns(name):
    kind = 'bipartite' if name in BIPARTITE else 'directed'
    return {'source': 'a', 'target': 'b', 'time': 'time', kind: True}


def in_batches(decoder, test, size):
    """Returns the MRR if events become known only ``size`` at a time."""
    (i, j), found = test.edge_index, []
    for part in torch.arange(len(test)).split(size):
        now = test.time[part[0]].expand(len(part))
        logits, index = top_links(
            decoder, None, test.shape[1], nodes=i[part], time=now
        )
        scores = torch.empty_like(logits).scatter_(1, index, logits)
        for k, x in zip(part.tolist(), scores, strict=True):
            own = x[j[k]].clone()
            x[j[(i == i[k]) & (test.time == test.time[k])]] = -torch.inf
            found.append(1 / (1 + ((x > own).sum() + (x >= own).sum()) / 2))
    return float(torch.stack(found).mean())


def stream(root, name, heuristic):
    rows = read(root, name)
    events = EdgeSet.from_table(rows, **columns(name))
    cuts = torch.tensor(np.quantile(rows.time, [0.7, 0.85]))
    part = torch.bucketize(events.time.double(), cuts)
    train, test = events.select(part == 0), events.select(part == 2)
    decoder = HistoryDecoder(train, heuristic=heuristic).set_graph(events)
    found = {'mrr': evaluate_links(decoder, None, test).mrr}
    if name == 'wikipedia':
        found['batches'] = in_batches(decoder, test, 200)
    return found


@table('results')
def next_event(run):
    yield 'MRR', 'Last contact', '`HistoryDecoder`', 'Best published'
    rules = 'last_contact', None
    found = run(stream, name=['wikipedia', 'uci', 'enron'], heuristic=rules)
    for label, name, field, best in [
        ('Wikipedia', 'wikipedia', 'mrr', '82.7, TPNet'),
        ('In batches of 200', 'wikipedia', 'batches', '71.8, TNCN'),
        ('UCI', 'uci', 'mrr', ''),
        ('Enron', 'enron', 'mrr', ''),
    ]:
        own = (select(found, field, name=name, heuristic=x) for x in rules)
        yield label, *map(percent, own), best


def read_icews(root, *parts):
    paths = (root / f'tables/icews18/{part}.tsv.xz' for part in parts)
    names = ['a', 'r', 'b', 'time']
    return pd.concat(pd.read_csv(x, sep='\t', names=names) for x in paths)


def as_events(rows, typed=True):
    a, r, b, day = torch.tensor(rows.to_numpy()).T.contiguous()
    return EdgeSet(
        torch.stack([a, b]), ENTITIES, edge_type=r if typed else None,
        time=day, directed=True,
    )  # fmt: skip


def single_step(root, heuristic):
    train, test = (as_events(read_icews(root, x)) for x in ('train', 'test'))
    events = as_events(read_icews(root, 'train', 'valid', 'test'))
    found = {}

    def work():
        start = time.perf_counter()
        decoder = HistoryDecoder(
            train, num_relations=RELATIONS, heuristic=heuristic
        ).set_graph(events)
        metrics = evaluate_links(decoder, None, test, side='both')
        found.update(mrr=metrics.mrr, hits=metrics.hits[10])
        found['seconds'] = time.perf_counter() - start

    # This is the whole process's peak, without that of an earlier cell.
    peak_megabytes(work, 'cpu')
    return found | {'bytes': 1e6 * resident_megabytes('VmHWM')}


@table('speed')
def icews(run):
    yield 'ICEWS18', 'MRR', 'Hits@10', 'Seconds', 'GB'
    for r in run(single_step, heuristic=['recent_triples', None]):
        name = 'Recent triples' if r['heuristic'] else '`HistoryDecoder`'
        cost = round(r['seconds']), f'{r["bytes"] / 1e9:.1f}'
        yield name, percent(r['mrr']), percent(r['hits']), *cost
    yield 'Best published, DNCL', '37.4', '', '', ''


def new_pairs(root, name):
    rows = read(root, name)
    late = rows.time > rows.time.quantile(0.85)
    past, future = rows[~late], rows[late].drop_duplicates(['a', 'b'])
    graph, rules = EdgeSet.from_table(past, **columns(name)), []
    # The rule gets the window that is best on the test links themselves.
    for share in 0.01, 0.03, 0.1, 0.3, 1:
        recent = graph.time >= past.time.quantile(1 - share)
        count = graph.edge_index[1, recent].bincount(minlength=graph.shape[1])
        rule = LinkPredictor(lambda z, x: z[0][x[1]], [count.float()], graph)
        rules.append(rule.evaluate(future).mrr)
    horizon = float(future.time.max() - past.time.max())
    history = HistoryDecoder(graph, horizon=horizon, repeats=False)
    predictor = fit_links(past, **columns(name), time_limit=60)
    return {
        'rule': max(rules),
        'alone': LinkPredictor(history, None).evaluate(future).mrr,
        'ours': predictor.evaluate(future).mrr,
    }


def ndcg(top, truth):
    """Returns the NDCG of ``[Q, 10]`` lists, against a sparse matrix of 0s and
    1s. Padding is -1."""
    rows = np.arange(len(top)).repeat(10)
    hits = truth[rows, top.clip(0).ravel()].reshape(-1, 10) * (top >= 0)
    gain = 1 / np.log2(np.arange(2, 12))
    ideal = gain.cumsum()[truth.sum(axis=1).astype(int).clip(1, 10) - 1]
    return float((hits @ gain / ideal).mean())


def decayed_counts(past, a, r, half_life, pair_weight):
    """Returns the top tens of the triple's count plus some of the pair's."""
    weight = 0.5 ** ((past.time.max() - past.time).to_numpy() / half_life)
    keys = past.a * RELATIONS + past.r
    shape = ENTITIES * RELATIONS, ENTITIES
    triples = csr_array((weight, (keys, past.b)), shape)[a * RELATIONS + r]
    pairs = csr_array((weight, (past.a, past.b)), shape)[a]
    scores = triples + pair_weight * pairs
    top = np.full((len(a), 10), -1)
    for k, (low, high) in enumerate(itertools.pairwise(scores.indptr)):
        best = low + np.argsort(-scores.data[low:high])[:10]
        top[k, : len(best)] = scores.indices[best]
    return top


def fortnight(root, start=270):
    """ICEWS18's first 14 test days. Each source and relation asks once."""
    rows = read_icews(root, 'train', 'valid', 'test')
    past = rows[rows.time < start]
    future = rows[rows.time.between(start, start + 13)]
    keys, query = np.unique(
        future.a * RELATIONS + future.r, return_inverse=True
    )
    a, r = np.divmod(keys, RELATIONS)
    shape = len(keys), ENTITIES
    truth = csr_array((np.ones(len(query)), (query, future.b)), shape).sign()
    grid = itertools.product([7, 30, 100], [0.01, 0.1, 0.3])
    found = {
        'rule': max(ndcg(decayed_counts(past, a, r, *x), truth) for x in grid)
    }
    for name, typed in ('alone', False), ('ours', True):
        events = as_events(past, typed)
        predictor = fit_links(events, repeats=True, horizon=14, time_limit=120)
        # A relation that the fit has not seen gets an empty list.
        seen = torch.tensor(r <= past.r.max())
        types = {'edge_type': torch.tensor(r)[seen]} if typed else {}
        top = torch.full((len(a), 10), -1)
        top[seen] = predictor.top_links(torch.tensor(a)[seen], 10, **types)[1]
        found[name] = ndcg(top.numpy(), truth)
    return found


@table('results')
def next_period(run):
    yield 'Stream', 'Best rule', 'A part alone', '`fit_links`'
    names = 'uci', 'bitcoin-alpha', 'ml-latest-small'
    for r in run(new_pairs, name=names) + run(fortnight):
        label = (
            f'{NAMES[r["name"]]}, MRR' if 'name' in r else 'ICEWS18, NDCG@10'
        )
        yield label, *(percent(r[x]) for x in ('rule', 'alone', 'ours'))


def top_tens(root, name, days, repeats, share=0.85):
    rows = read(root, name)
    now = rows.time.quantile(share, interpolation='lower')
    past = rows[rows.time <= now]
    future = rows[(rows.time > now) & (rows.time <= now + days * DAY)]
    predictor = fit_links(
        past, **columns(name), repeats=repeats, horizon=days * DAY
    )
    top = predictor.suggest_all(k=10)
    came = future[['a', 'b']].drop_duplicates()
    hits = top.merge(came)
    return {'expected': float(top.probability.sum()), 'hits': len(hits)}


@table('results')
def chances(run):
    yield 'Stream', '`horizon`', 'Expected', 'Hits'
    jobs = [
        {'name': 'wikipedia', 'days': 3, 'repeats': True},
        {'name': 'uci', 'days': 14, 'repeats': True},
        {'name': 'enron', 'days': 30, 'repeats': True},
        {'name': 'bitcoin-alpha', 'days': 90, 'repeats': False},
        {'name': 'sx-mathoverflow', 'days': 30, 'repeats': True},
    ]
    for r in run(top_tens, *jobs):
        days = f'{r["days"]} days'
        yield NAMES[r['name']], days, round(r['expected']), r['hits']
