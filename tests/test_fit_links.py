"""The one call."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import stochastic_blockmodel_graph, to_undirected

from pyg_cutoff_decoders import LinkPredictor, fit_links
from pyg_cutoff_decoders.predictor import encoder, fit, reading, selection


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It moves when it is read, so that no test depends on the machine."""
    reads = itertools.count()
    for module in fit, selection:
        monkeypatch.setattr(module, 'monotonic', lambda: next(reads) / 100)
    return reads


def communities(count=10, size=20, density=0.1):
    edges = stochastic_blockmodel_graph(
        [size] * count, density * torch.eye(count)
    )
    return edges, torch.eye(count).repeat_interleave(size, dim=0)


def test_labels_and_the_edges_that_go_back(tmp_path):
    graph, state = nx.les_miserables_graph(), torch.get_rng_state()
    predictor = fit_links(graph)
    assert torch.get_rng_state().equal(state)
    for node in graph:
        found = {label for label, _ in predictor.suggest(node, 99)}
        assert found == set(nx.non_neighbors(graph, node))
    for label, _ in predictor.suggest('Cosette', 5):
        assert list(nx.common_neighbors(graph, 'Cosette', label))
    assert {'chosen', 'adamic_adar', 'paths', 'encoder'} < {
        *predictor.validation
    }
    predictor.save(tmp_path / 'p.pt')
    loaded = LinkPredictor.load(tmp_path / 'p.pt')
    assert repr(loaded.validation) == repr(predictor.validation)
    assert loaded.suggest('Cosette') == fit_links(graph).suggest('Cosette')


def test_features_beat_paths_on_a_sparse_graph(device):
    edges, x = communities()
    predictor = fit_links(Data(x, edges).to(device))
    found = predictor.validation
    assert found['chosen'].hits[20] > 0.95 > 0.8 > found['paths'].hits[20]
    index = predictor.top_links(None, 3)[1].cpu()
    assert (
        index // 20 == torch.arange(200)[:, None] // 20
    ).float().mean() > 0.95


def test_given_validation_edges_are_no_input():
    edges, _ = communities(density=0.4)
    edges = edges[:, edges[0] < edges[1]]
    held = torch.rand(edges.size(1)) < 0.1
    val = edges[:, held]
    predictor = fit_links(edges[:, ~held], directed=False, val_edge_index=val)
    assert predictor.evaluate(val).mrr == pytest.approx(
        predictor.validation['chosen'].mrr
    )
    assert val[1, 0] in predictor.top_links(val[0, :1], 30)[1]


def test_directions():
    i, j = communities(density=0.6)[0]
    arcs = torch.stack([i, j])[:, i < j]
    held = torch.rand(arcs.size(1)) < 0.1
    predictor = fit_links(arcs[:, ~held], directed=True)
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
    best = fit_links(likes).top_links(None, 1)[1]
    assert alike.gather(1, best).float().mean() > 0.95


@pytest.mark.filterwarnings('ignore:Sparse')
@pytest.mark.parametrize('density', [0.2, 1])
def test_features_in_any_form(density):
    x = (torch.randn(6, 5) * (torch.rand(6, 5) < density)).half().float()
    graph = reading.read_graph(nx.path_graph(6), None, None)
    forms = [
        x, x.half(), x.double().requires_grad_(), x.numpy(), x.tolist(),
        x.to_sparse(), x.to_sparse_csr(), scipy.sparse.csc_matrix(x.numpy()),
    ]  # fmt: skip
    first, *rest = (reading.read_features(form, graph) for form in forms)
    for other in rest:
        assert other.values.equal(first.values)
        assert other.pattern.index.equal(first.pattern.index)
    assert reading.read_features(x.to_sparse(), graph).values.any()


def test_the_sparse_product():
    index, values = torch.randint(5, (2, 30)), torch.randn(30).double()
    matrix = values.new_zeros(5, 7).index_put_(tuple(index), values, True)
    pattern, x = encoder.Pattern(index, (5, 7)), torch.randn(7, 3).double()
    torch.testing.assert_close(pattern.times(values, x), matrix @ x)
    assert torch.autograd.gradcheck(
        lambda x: pattern.times(values, x), x.requires_grad_()
    )


def test_whether_a_graph_is_directed():
    def directed(graph):
        return reading.read_graph(graph, None, None).directed

    assert not directed([[0, 1, 2], [1, 0, 2]]) and directed(
        [[0, 1, 1], [1, 0, 2]]
    )
    assert directed(nx.DiGraph([(0, 1)])) and not directed(
        nx.MultiGraph([('a', 'b')] * 2)
    )
    with pytest.warns(UserWarning, match='directed='):
        assert not directed([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    'graph, node, expected',
    [
        (nx.path_graph('abcd'), 'd', ['b']),
        (nx.complete_graph(3), 0, []),
        (nx.complete_graph(15), 0, []),
        (nx.Graph([(5, 7)]), 5, []),
        (scipy.sparse.csr_array([[0, 0, 1], [0, 1, 1]]), 0, [1]),
    ],
)
def test_small_and_complete_graphs(graph, node, expected):
    assert [x for x, _ in fit_links(graph).suggest(node, 1)] == expected


@pytest.mark.parametrize('limit', [1, 2, 4])
def test_the_time_limit(limit, clock):
    edges, x = communities()
    found = fit_links(edges, x, num_nodes=200, time_limit=limit).validation
    assert next(clock) / 100 <= 1.1 * limit and 'paths' in found


@pytest.mark.parametrize(
    'calls, names',
    [(0, set()), (1, {'adamic_adar'}), (8, {'encoder', 'paths'})],
)
def test_ctrl_c_gives_the_best_so_far(calls, names, monkeypatch):
    count, evaluate = itertools.count(), selection.evaluate_links

    def interrupted(*args, **kwargs):
        if next(count) == calls:
            raise KeyboardInterrupt
        return evaluate(*args, **kwargs)

    monkeypatch.setattr(selection, 'evaluate_links', interrupted)
    predictor = fit_links(nx.karate_club_graph())
    assert names <= {*predictor.validation} and len(predictor.suggest(0)) == 10


def test_progress_and_the_callers_modes(capsys):
    graph, x = nx.karate_club_graph(), np.eye(34)
    expected = fit_links(graph, x).suggest(0)
    assert capsys.readouterr().err == ''
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast('cpu'):
            found = fit_links(graph, x, progress=True).suggest(0)
    finally:
        torch.set_default_dtype(torch.float32)
    assert 'Validation MRR' in capsys.readouterr().err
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
        ({'val_edge_index': [[1], [0]]}, ValueError, r'its edge \[0, 1\]'),
        ({'val_edge_index': [[], []]}, ValueError, 'got none'),
        ({'val_edge_index': [[0], [100]]}, IndexError, 'val_edge_index'),
        ({'time_limit': 0.01}, ValueError, "'time_limit' must be at least 1 "),
        ({'directed': 'no'}, TypeError, "'directed'"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        fit_links(**{'graph': PATH} | options)
