"""Noise is never predictable.

A graph of pure noise goes through PyG's containers, splits and loaders,
rightly and wrongly configured, and on through every entrance that judges or
validates.
"""

import functools
import itertools
from typing import Any, NamedTuple

import networkx as nx
import pandas
import pytest
import torch
from fitting import fit
from loaders import link_batch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.loader import TemporalDataLoader
from torch_geometric.transforms import (
    AddSelfLoops,
    RandomLinkSplit,
    ToSparseTensor,
    ToUndirected,
)
from torch_geometric.utils import to_scipy_sparse_matrix, to_undirected

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    RuleDecoder,
    evaluate_links,
    rank_links,
)

N, EDGES = 100, 500
# Chance among 100 nodes is 0.05, and a leak gives over twice this bound.
CHANCE = 0.13
LIKES, REVERSE = ('u', 'likes', 'm'), ('m', 'rev_likes', 'u')
KNOWS = 'u', 'knows', 'u'
PAIRS = "'is_undirected=True'"
TWINS = "'rev_edge_types'"
MERGE = 'merge repeated edges'
# A smaller limit validates on so few links that luck can pass the bound.
FIT = {'time_limit': 6}


class Case(NamedTuple):
    """What a user holds after a split."""

    train: Any
    test: Any
    #: For a wrong configuration, the cure that its error must name.
    cure: str | None = None
    directed: bool | None = None


def arcs(count=EDGES):
    keys = torch.randperm(N * N)[:count]
    index = torch.stack([keys // N, keys % N])
    return index[:, index[0] != index[1]]


def undirected():
    return Data(edge_index=to_undirected(arcs()), num_nodes=N)


def hetero(kind):
    data = HeteroData({x: {'num_nodes': N} for x in kind[::2]})
    data[kind].edge_index = arcs()
    return ToUndirected()(data)


def split(data, cure=None, directed=None, **options):
    train, _, test = RandomLinkSplit(0, 0.2, **options)(data)
    return Case(train, test, cure, directed)


def repeated():
    data = undirected()
    data.edge_index = data.edge_index.repeat(1, 2)
    return split(data, MERGE, is_undirected=True)


def store(case, kind):
    parts = case.train[kind], case.test[kind]
    for part, whole in zip(parts, case, strict=False):
        vars(part)['whole'] = whole  # A store does not keep its parent alive.
    return Case(*parts, *case[2:])


def loaded(case, kind=None, graph=None, **options):
    """The held-out links as a batch of a link loader."""
    part = case.test if kind is None else case.test[kind]
    links = part.edge_label_index[:, part.edge_label > 0]
    graph = case.test if graph is None else graph
    batch = link_batch(graph, links, kind, **options)
    return case._replace(test=batch)


def loaded_from_whole():
    whole = undirected()
    case = split(whole, 'without the held-out links', is_undirected=True)
    return loaded(case, graph=whole)


def in_container(convert, cure=None):
    whole = undirected().edge_index
    once = whole[:, whole[0] < whole[1]]
    test, train = once[:, torch.randperm(once.size(1))].tensor_split([100], 1)
    train = whole if cure else to_undirected(train)
    return Case(convert(train), convert(to_undirected(test)), cure)


def as_networkx(index):
    graph = nx.empty_graph(N)
    graph.add_edges_from(index.T.tolist())
    return graph


def as_data(index):
    return Data(edge_index=index, num_nodes=N)


CONTAINERS = {
    'tensor': lambda x: x,
    'NumPy': lambda x: x.numpy(),
    'EdgeIndex': lambda x: EdgeIndex(x, sparse_size=(N, N)),
    'EdgeSet': lambda x: EdgeSet(x, N),
    'Data': as_data,
    'Batch': lambda x: Batch.from_data_list([as_data(x)]),
    'adj_t': lambda x: ToSparseTensor()(as_data(x)),
    'SciPy': lambda x: to_scipy_sparse_matrix(x, num_nodes=N),
    'NetworkX': as_networkx,
}
RIGHT = {'is_undirected': True}
BOTH = {'edge_types': LIKES, 'rev_edge_types': REVERSE}
CASES = {
    'split': lambda: split(undirected(), **RIGHT),
    'split labels': lambda: split(undirected(), split_labels=True, **RIGHT),
    'no negatives': lambda: split(undirected(), neg_sampling_ratio=0, **RIGHT),
    'disjoint': lambda: split(undirected(), disjoint_train_ratio=0.3, **RIGHT),
    'key': lambda: split(undirected(), key='y', **RIGHT),
    'loops': lambda: split(AddSelfLoops()(undirected()), **RIGHT),
    'directed': lambda: split(as_data(arcs()), directed=True),
    'arc by arc': lambda: split(undirected(), PAIRS),
    'arc by arc, key': lambda: split(undirected(), PAIRS, key='y'),
    'arc by arc, directed': lambda: split(undirected(), PAIRS, True),
    'arc by arc, undirected': lambda: split(undirected(), PAIRS, False),
    'repeated edges': repeated,
    'hetero': lambda: split(hetero(LIKES), **BOTH),
    'hetero store': lambda: store(split(hetero(LIKES), **BOTH), LIKES),
    'hetero, one type': lambda: split(
        hetero(KNOWS), edge_types=KNOWS, **RIGHT
    ),
    'no reverse type': lambda: split(hetero(LIKES), TWINS, edge_types=LIKES),
    'no reverse type, store': lambda: store(
        split(hetero(LIKES), TWINS, edge_types=LIKES), LIKES
    ),
    'hetero arc by arc': lambda: split(hetero(KNOWS), PAIRS, edge_types=KNOWS),
    'loader': lambda: loaded(split(undirected(), **RIGHT)),
    'binary loader': lambda: loaded(
        split(undirected(), **RIGHT), neg_sampling='binary'
    ),
    'triplet loader': lambda: loaded(
        split(undirected(), **RIGHT), neg_sampling='triplet'
    ),
    'hetero loader': lambda: loaded(split(hetero(LIKES), **BOTH), LIKES),
    'loader of the whole graph': loaded_from_whole,
    'loader, arc by arc': lambda: loaded(split(undirected(), PAIRS, False)),
    'loader, no reverse type': lambda: loaded(
        split(hetero(LIKES), TWINS, edge_types=LIKES), LIKES
    ),
}
for form, convert in CONTAINERS.items():
    CASES[form] = functools.partial(in_container, convert)
    CASES[f'{form} that holds the links'] = functools.partial(
        in_container, convert, 'training edges alone|knows already'
    )


def memory(train):
    """A model that has learnt its training edges by heart, in both directions.
    It gives a link that leaks the first rank, and so it does a loop."""
    graph = EdgeSet(train)
    i, j = graph.edge_index
    size = graph.num_nodes
    table = torch.rand(size if isinstance(size, tuple) else (size, size))
    table[i, j] += 2
    if not isinstance(size, tuple):
        table[j, i] += 2
        table.fill_diagonal_(4)
    return lambda z, index, *types: table[index[0], index[1]] - 1


def paths(case):
    return PathDecoder(
        case.train,
        decoder=memory(case.train),
        directed=case.directed,
        heuristic='jaccard',
        backend='torch',
    )


def rules(case):
    return RuleDecoder(case.train, decoder=memory(case.train), max_length=2)


def calibrated(decoder, case):
    decoder.calibrate(None, case.test)
    if isinstance(decoder, RuleDecoder):  # Its network was refitted on them.
        decoder.reset_parameters()
    return evaluate_links(decoder, None, case.test)


def ranked(decoder, case):
    ranks = rank_links(decoder, None, case.test)
    assert len(ranks) >= 50
    return float((1 / ranks).mean())


def fitted(case, **options):
    return fit(case.train, directed=case.directed, **FIT, **options)


ENTRANCES = {
    'evaluate_links': lambda c: evaluate_links(paths(c), None, c.test),
    'rank_links': lambda c: ranked(paths(c), c),
    'calibrate': lambda c: calibrated(paths(c), c),
    'LinkPredictor': lambda c: LinkPredictor(paths(c), None).evaluate(c.test),
    'fit_links': lambda c: fitted(c).evaluate(c.test),
    'val_edge_index': lambda c: fitted(c, val_edge_index=c.test).validation[
        'chosen'
    ],
}
TYPED_ENTRANCES = {
    'evaluate_links': lambda c: evaluate_links(rules(c), None, c.test),
    'rank_links': lambda c: ranked(rules(c), c),
    'calibrate': lambda c: calibrated(rules(c), c),
    'LinkPredictor': lambda c: LinkPredictor(rules(c), None).evaluate(c.test),
    'fit_links': ENTRANCES['fit_links'],
    'val_edge_index': ENTRANCES['val_edge_index'],
}


def typed(in_pairs, twins):
    """Triples whose reverses have the same relation, or else its twin."""
    i, j = index = arcs()
    index = index[:, i < j]
    types = torch.randint(2, [index.size(1)])
    rows = torch.vstack([index, types])
    turned = torch.vstack([index.flip(0), types + 2 * twins])
    held = torch.rand(2, len(types)) < 0.3
    held = held[[0, 0]] if in_pairs else held
    rows, held = torch.cat([rows, turned], dim=1), held.flatten()
    parts = (
        EdgeSet(x[:2], N, edge_type=x[2])
        for x in (rows[:, ~held], rows[:, held])
    )
    return Case(*parts, None if in_pairs else TWINS if twins else PAIRS)


TYPED_CASES = {
    name: CASES[name]
    for name in CASES
    if ('hetero' in name or 'reverse type' in name) and 'store' not in name
} | {
    f'triples, {in_pairs=}, {twins=}': functools.partial(
        typed, in_pairs, twins
    )
    for in_pairs, twins in itertools.product([True, False], repeat=2)
}


def stream(cure=None, loader=False):
    src, dst = arcs(600)
    events = TemporalData(src, dst, t=torch.arange(len(src)))
    train, _, test = events.train_val_test_split(0.1, 0.2)
    if loader:
        test = next(iter(TemporalDataLoader(test, batch_size=80)))
    return Case(events if cure else train, test, cure)


def history(case):
    return HistoryDecoder(case.train, N, memory(case.train))


def last_contact(case):
    options = {'heuristic': 'last_contact', 'backend': 'torch'}
    return HistoryDecoder(case.train, N, **options)


def table(events):
    columns = {'source': events.src, 'target': events.dst, 'time': events.t}
    return pandas.DataFrame(columns)


def fitted_table(case):
    columns = {x: x for x in ('source', 'target', 'time')}
    options = {'directed': True, 'repeats': True} | columns | FIT
    return fit(table(case.train), **options)


TIMED_CASES = {
    'events': stream,
    'loader': lambda: stream(loader=True),
    'seen events': lambda: stream('training events alone|split by time'),
}
TIMED_ENTRANCES = {
    'evaluate_links': lambda c: evaluate_links(history(c), None, c.test),
    'rank_links': lambda c: ranked(history(c), c),
    'calibrate': lambda c: calibrated(history(c), c),
    'LinkPredictor': lambda c: LinkPredictor(last_contact(c), None).evaluate(
        c.test
    ),
    'fit_links': lambda c: fitted_table(c).evaluate(table(c.test)),
    'val_edge_index': lambda c: fitted(
        c, repeats=True, val_edge_index=c.test
    ).validation['chosen'],
}


def every(kind, cases, entrances, slow):
    for case, entrance in itertools.product(cases, entrances):
        if (case, entrance) == ('loops', 'rank_links'):
            continue  # It ranks every row that it is asked about.
        yield pytest.param(
            cases[case],
            entrances[entrance],
            id=f'{kind}-{case}-{entrance}',
            marks=[pytest.mark.slow] * slow,
        )


@pytest.mark.parametrize(
    'build, enter',
    [
        *every('plain', CASES, ENTRANCES, slow=False),
        *every('typed', TYPED_CASES, TYPED_ENTRANCES, slow=True),
        *every('timed', TIMED_CASES, TIMED_ENTRANCES, slow=True),
    ],
)
def test_noise_is_never_predictable(build, enter):
    torch.manual_seed(0)
    case = build()
    if case.cure is None:
        found = enter(case)
        assert getattr(found, 'mrr', found) < CHANCE
    else:
        with pytest.raises(ValueError, match=case.cure):
            enter(case)


def test_the_model_would_profit_from_a_leak():
    train, test = split(undirected())[:2]
    links = test.edge_label_index[:, test.edge_label > 0]
    found = evaluate_links(
        memory(train), torch.empty(N, 0), links, exclude=train.edge_index
    )
    assert found.mrr > 2 * CHANCE
