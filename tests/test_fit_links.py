"""The one call."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from fitting import fit
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import stochastic_blockmodel_graph, to_undirected

from pyg_cutoff_decoders import EdgeSet, LinkPredictor, fit_links
from pyg_cutoff_decoders.edges import keys
from pyg_cutoff_decoders.evidence.neighbours.scaling import FeatureMap
from pyg_cutoff_decoders.evidence.paths.layout import PathGraph
from pyg_cutoff_decoders.predictor import (
    clock,
    features,
    plan,
    reading,
    training,
)


def communities(count=10, size=20, density=0.1):
    edges = stochastic_blockmodel_graph(
        [size] * count, density * torch.eye(count)
    )
    return edges, torch.eye(count).repeat_interleave(size, dim=0)


def test_labels_and_the_edges_that_go_back(tmp_path):
    graph, state = (
        nx.Graph(nx.les_miserables_graph().edges),
        torch.get_rng_state(),
    )
    predictor = fit(graph)
    assert torch.get_rng_state().equal(state)
    for node in graph:
        found = {label for label, _ in predictor.suggest(node, 99)}
        assert found == set(nx.non_neighbors(graph, node))
    for label, _ in predictor.suggest('Cosette', 5):
        assert list(nx.common_neighbors(graph, 'Cosette', label))
    validation = predictor.validation
    assert predictor.chosen == 'paths + neighbours + spectrum'
    assert {'chosen', 'adamic_adar', 'popular'} < {*validation}
    assert validation['chosen'] is validation[predictor.chosen]
    assert repr(predictor.chosen) in repr(predictor)
    # Every path of the whole graph counts, so the held-back edges went back.
    for u, v in itertools.islice(nx.non_edges(graph), 0, None, 150):
        found = predictor.explain(u, v, k=10**6).paths
        assert {x[1] for x in found if len(x) == 3} == {
            *nx.common_neighbors(graph, u, v)
        }
    predictor.save(tmp_path / 'p.pt')
    loaded = LinkPredictor.load(tmp_path / 'p.pt')
    assert repr(loaded.validation) == repr(predictor.validation)
    assert loaded.suggest('Cosette') == fit(graph).suggest('Cosette')


def test_features_beat_paths_on_a_sparse_graph(device):
    edges, x = communities()
    predictor = fit(Data(x, edges).to(device), time_limit=6)
    found = predictor.validation
    paths = fit(edges, num_nodes=200).validation['chosen']
    assert found['chosen'].hits[20] > 0.95 > 0.8 > paths.hits[20]
    index = predictor.top_links(None, 3)[1].cpu()
    assert (
        index // 20 == torch.arange(200)[:, None] // 20
    ).float().mean() > 0.95


def test_given_validation_edges_are_no_input():
    edges, _ = communities(density=0.4)
    edges = edges[:, edges[0] < edges[1]]
    held = torch.rand(edges.size(1)) < 0.1
    val = edges[:, held]
    predictor = fit(edges[:, ~held], directed=False, val_edge_index=val)
    assert val[1, 0] not in predictor.top_links(val[0, :1], 200)[1]
    with pytest.raises(ValueError, match=f'{val.size(1)} that it knows'):
        predictor.evaluate(val)
    used = {*map(frozenset, edges[:, ~held].T.tolist())}
    for pair in edges[:, ::9].T.tolist():
        for path in predictor.explain(*pair, k=99).paths:
            assert {*map(frozenset, itertools.pairwise(path))} <= used


def test_directions():
    i, j = communities(density=0.6)[0]
    arcs = torch.stack([i, j])[:, i < j]
    held = torch.rand(arcs.size(1)) < 0.1
    predictor = fit(arcs[:, ~held], directed=True)
    test = arcs[:, held]
    assert predictor.evaluate(test, neg_edge_index=test.flip(0)).auc > 0.9


@pytest.mark.parametrize('features', [[], ['item'], ['user', 'item']])
def test_users_and_items(features):
    taste = {'user': torch.arange(120) % 4, 'item': torch.arange(40) % 4}
    alike = taste['user'][:, None] == taste['item']
    data = HeteroData()
    for kind, groups in taste.items():
        data[kind].num_nodes = len(groups)
        if kind in features:
            data[kind].x = torch.eye(4)[groups]
    likes = data['user', 'likes', 'item']
    likes.edge_index = (alike & (torch.rand(120, 40) < 0.5)).nonzero().T
    best = fit(likes, time_limit=5).top_links(None, 1)[1]
    assert alike.gather(1, best).float().mean() > 0.95


@pytest.mark.filterwarnings('ignore:Sparse')
@pytest.mark.parametrize('density', [0.2, 1])
def test_features_in_any_form(density):
    x = (torch.randn(6, 5) * (torch.rand(6, 5) < density)).half().float()
    forms = [
        x, x.half(), x.double().requires_grad_(), x.numpy(), x.tolist(),
        x.to_sparse(), x.to_sparse(1), x.to_sparse_csr(),
        x.to_sparse().requires_grad_(), scipy.sparse.csc_matrix(x.numpy()),
    ]  # fmt: skip
    first, *rest = map(scaled, forms)
    assert first.any()
    for other in rest:
        np.testing.assert_allclose(other, first, rtol=1e-6)


def scaled(x):
    graph = EdgeSet([[0], [1]], np.shape(x)[0])
    [rows] = features.read_features(x, graph, False)
    return FeatureMap.fit(rows).apply(rows).toarray()


def test_each_column_is_scaled_by_its_own_kind():
    kinds, years = np.eye(8).repeat(5, axis=0), np.arange(40.0)[:, None]
    mixed = scaled(np.hstack([kinds, 1990 + years]))
    np.testing.assert_allclose(mixed[:, 1:], scaled(kinds))
    assert abs(mixed[:, 0].mean()) < 1e-6 and mixed[:, 0].std() <= 1.001
    constant = np.hstack([years, np.full((40, 1), 123456.789)])
    np.testing.assert_array_equal(scaled(constant), scaled(years))


def test_whether_a_graph_is_directed():
    def directed(graph):
        return reading.read_graph(graph, {}, None, None, None)[0].directed

    assert not directed([[0, 1, 2], [1, 0, 2]]) and directed(
        [[0, 1, 1], [1, 0, 2]]
    )
    assert directed(nx.DiGraph([(0, 1)])) and not directed(
        nx.MultiGraph([('a', 'b')] * 2)
    )
    with pytest.raises(ValueError, match="'directed=True' or"):
        directed([[0, 1], [1, 2]])


def test_a_reverse_arc_is_a_candidate():
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)])
    assert {x for x, _ in fit(graph).suggest(1)} == {0, 3, 4}


def test_the_simple_rules_are_judged_as_the_model_is():
    found = fit(nx.gnm_random_graph(30, 200, 0, directed=True)).validation
    assert len(found) > 5
    assert len({len(x.ranks) for x in found.values()}) == 1


def test_a_weight_of_zero_or_less_is_known_and_no_link():
    rows = [[1, 0, 0], [1, 1, 0], [1, 0, -1], [1, 0, -1]]
    predictor = fit(scipy.sparse.csr_array(rows))
    assert [x for x, _ in predictor.suggest(0)] == [1, 2]
    assert [x for x, _ in predictor.suggest(2)] == [1]


def test_the_marks_of_a_bipartite_networkx_graph():
    graph = nx.davis_southern_women_graph()
    predictor = fit(graph, bipartite=True, time_limit=0)
    assert predictor.labels == (graph.graph['top'], graph.graph['bottom'])
    predictor.add(nx.Graph([('E14', 'Evelyn Jefferson')]))
    found = {x for x, _ in predictor.suggest('Evelyn Jefferson')}
    assert found == {'E7', 'E10', 'E11', 'E12', 'E13'}
    with pytest.raises(ValueError, match="attribute 'bipartite'"):
        fit(nx.path_graph(3), bipartite=True)


def test_a_batch_keeps_its_graphs_apart():
    ring = Data(edge_index=EdgeSet(nx.cycle_graph(6)).edge_index, num_nodes=6)
    predictor = fit(Batch.from_data_list([ring] * 3))
    assert {x for x, _ in predictor.suggest(6)} == {8, 9, 10}
    with pytest.raises(ValueError, match='different graphs'):
        predictor.add([[0], [7]])


def test_each_graph_is_laid_out_once_and_add_sorts_little(monkeypatch):
    edges = communities(30, 20, 0.2)[0]
    sizes = []
    graphs = []
    sort = keys.sort_
    lay_out = PathGraph.__init__

    def counted_sort(x):
        sizes.append(len(x))
        return sort(x)

    def counted_layout(self, graph, *args):
        graphs.append(graph)
        lay_out(self, graph, *args)

    monkeypatch.setattr(keys, 'sort_', counted_sort)
    monkeypatch.setattr(PathGraph, '__init__', counted_layout)
    predictor = fit(edges, directed=False, time_limit=0)
    assert len(predictor.validation) > 7
    assert len({*map(id, graphs)}) == len(graphs) > 1
    sizes.clear()
    predictor.add([[0], [600]]).suggest(600)
    assert max(sizes) < 9


@pytest.mark.parametrize(
    'graph, node, expected',
    [
        (nx.path_graph('abc'), 'c', ['a']),
        (nx.complete_graph(3), 0, []),
        (nx.complete_graph(15), 0, []),
        (nx.Graph([(5, 7)]), 5, []),
        (scipy.sparse.csr_array([[0, 0, 1], [0, 1, 1]]), 0, [1]),
    ],
)
def test_small_and_complete_graphs(graph, node, expected):
    assert [x for x, _ in fit(graph).suggest(node, 1)] == expected


def answers(predictor):
    return predictor.top_links(None, 10)[0].tolist(), repr(
        predictor.validation
    )


@pytest.mark.slow
def test_a_seed_fixes_the_predictor_whatever_the_clock(monkeypatch):
    edges, x = communities(4, 10, 0.5)

    def fitted(seed=0):
        return answers(fit_links(edges, x, time_limit=600, seed=seed))

    expected = fitted()
    assert fitted() == expected != fitted(seed=1)
    for step in 0.0005, 0.05, 5:  # The seconds between two looks at it.
        ticks = itertools.count(step=step)
        monkeypatch.setattr(clock, 'monotonic', ticks.__next__)
        assert fitted() == expected


def test_no_limit_gives_the_fullest_plan():
    graph = nx.karate_club_graph()
    endless = fit_links(graph, time_limit=float('inf'))
    assert answers(endless) == answers(fit_links(graph, time_limit=1e9))


def test_a_short_limit_plans_less_on_many_triples():
    index = torch.randint(20_000, (2, 300_000))
    graph = EdgeSet(index, edge_type=index[0] % 50, directed=True)
    short, long = (
        plan.make_plan(graph, len(graph), False, False, x) for x in (5, 600)
    )
    for name in 'folds', 'lists', 'walks', 'reported':
        assert getattr(short, name) < getattr(long, name)


def check_that_it_works(predictor, folder):
    """Takes a predictor of :func:`communities`, with 4 of 10 nodes."""
    best = predictor.top_links(None, 1)[1][:, 0]
    assert (best // 10 == torch.arange(40) // 10).float().mean() > 0.9
    assert 0 < predictor.suggest_all(1).probability.max() < 1
    predictor.save(folder / 'p.pt')
    loaded = LinkPredictor.load(folder / 'p.pt')
    assert answers(loaded) == answers(predictor)
    assert len(loaded.add([[0], [40]]).suggest(40)) == 10


@pytest.mark.parametrize('limit', [0, 2, 4, 6])
def test_the_emergency_stop(limit, monkeypatch, tmp_path):
    ticks = itertools.count()  # Each step takes a second.
    monkeypatch.setattr(clock, 'monotonic', ticks.__next__)
    with pytest.warns(UserWarning, match=f'at time_limit={limit}') as caught:
        predictor = fit_links(*communities(4, 10, 0.5), time_limit=limit)
    assert next(ticks) <= limit + 2 and caught[0].filename == __file__
    check_that_it_works(predictor, tmp_path)


@pytest.mark.parametrize(
    'step, last',
    [
        ('Neighbours', 'paths'),
        ('fit_head', 'spectrum'),
        ('pooled', 'spectrum'),
    ],
)
def test_ctrl_c_gives_what_is_fitted(step, last, monkeypatch, tmp_path):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, step, interrupt)
    with pytest.warns(UserWarning, match='stopped on an interrupt'):
        predictor = fit(*communities(4, 10, 0.5))
    assert predictor.chosen.endswith(last)
    check_that_it_works(predictor, tmp_path)


def test_progress_and_the_callers_modes(capsys):
    graph, x = nx.karate_club_graph(), np.eye(34)
    expected = fit(graph, time_limit=0).suggest(0)
    assert capsys.readouterr().err == ''
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast('cpu'):
            found = fit(graph, x, time_limit=5, progress=True).suggest(0)
    finally:
        torch.set_default_dtype(torch.float32)
    assert 'Fitting the head' in capsys.readouterr().err
    assert len(found) == len(expected) and all(
        np.isfinite(x) for _, x in found
    )


PATH = to_undirected(torch.stack([torch.arange(99), torch.arange(1, 100)]))


@pytest.mark.parametrize(
    'options, error, message',
    [
        ({'graph': nx.empty_graph(5)}, ValueError, 'must have an edge'),
        ({'graph': [[1], [1]]}, ValueError, 'must have an edge'),
        ({'x': torch.ones(99, 2)}, ValueError, r'\[100, num_features\]'),
        ({'x': torch.eye(100).log()}, ValueError, 'NaN or infinity in row 0'),
        ({'x': [['a']] * 100}, TypeError, 'matrix of numbers'),
        ({'x': torch.eye(100), 'num_nodes': (100, 100)}, ValueError, 'a pair'),
        ({'val_edge_index': [[1], [0]]}, ValueError, r'leak.*\[1, 0\]'),
        ({'val_edge_index': [[], []]}, ValueError, 'got none'),
        ({'val_edge_index': [[0], [100]]}, IndexError, 'val_edge_index'),
        ({'time_limit': -1}, ValueError, "'time_limit' must be a number"),
        ({'source': 'a', 'target': 'b'}, TypeError, 'DataFrame'),
        ({'directed': 'no'}, TypeError, "'directed'"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        fit(**{'graph': PATH} | options)
