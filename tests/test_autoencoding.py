"""Node positions, symmetry, and training on a loader of graphs."""

import itertools
import re
import runpy
import sys
import warnings
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import SubsetRandomSampler
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, GCN, VGAE
from torch_geometric.utils import from_networkx

from pyg_cutoff_decoders import CutoffDecoder, graphs, reconstruction_report
from pyg_cutoff_decoders.bounds import inseparable_pairs
from pyg_cutoff_decoders.models import (
    GCNEncoder,
    ResidualEncoder,
    train_reconstruction,
)
from pyg_cutoff_decoders.transforms import AddNodePositions

EXAMPLES = Path(__file__).parents[1] / 'examples'
positions = AddNodePositions()


def plain(graph):
    edges = from_networkx(graph).edge_index
    return Data(torch.ones(len(graph), 1), edges)


def places(data):
    """Reads the places back from the slowest wave."""
    return (torch.atan2(data.x[:, -9], data.x[:, -1]) / 0.06).round().long()


@pytest.mark.parametrize(
    'graph, expected',
    [
        (nx.path_graph(3), []),
        (nx.path_graph(4), [[0, 1], [2, 3]]),
        (nx.path_graph(5), [[0, 1], [3, 4]]),
        (nx.cycle_graph(3), []),
        (nx.cycle_graph(4), [[0, 2], [1, 3]]),
        (nx.cycle_graph(6), [[0, 1], [0, 5], [1, 2], [2, 3], [3, 4], [4, 5]]),
        (nx.star_graph(9), []),
        (nx.empty_graph(3), []),
        (nx.empty_graph(0), []),
        (nx.path_graph(4, nx.DiGraph), []),
        (nx.cycle_graph(3, nx.DiGraph), [[0, 1], [1, 2], [2, 0]]),
    ],
)
def test_inseparable_pairs_by_hand(graph, expected):
    for data in graph, plain(graph):
        assert inseparable_pairs(data).T.tolist() == expected
    assert inseparable_pairs(positions(plain(graph))).shape == (2, 0)


@settings(max_examples=60)
@given(st.integers(2, 7), st.floats(0, 1), st.integers(0, 99), st.booleans())
def test_inseparable_pairs_against_plain_rounds(n, density, seed, directed):
    part = nx.gnp_random_graph(n, density, seed, directed)
    other = nx.cycle_graph(n + 1, type(part))
    graph = nx.disjoint_union_all([part, other, part]).to_directed()
    data = plain(graph)
    data.x[seed % len(graph)] = seed % 2
    colour = data.x[:, 0].tolist()
    for _ in graph:
        seen = [
            (colour[v], *(tuple(sorted(colour[u] for u in side[v]))
                          for side in (graph.pred, graph.succ)))
            for v in graph
        ]  # fmt: skip
        colour = [seen.index(x) for x in seen]
    count = Counter(
        (colour[u], colour[v], graph.has_edge(u, v))
        for u, v in itertools.permutations(graph, 2)
    )
    expected = []
    for u, v in itertools.permutations(graph, 2):
        edges, others = (count[colour[u], colour[v], x] for x in (1, 0))
        if graph.has_edge(u, v) == (edges <= others):
            expected += [[u, v]] if u < v or data.is_directed() else []
    assert inseparable_pairs(data).T.tolist() == expected


def test_inseparable_pairs_of_a_batch_and_of_sparse_features():
    batch = Batch.from_data_list([plain(nx.path_graph(n)) for n in (2, 2, 4)])
    assert inseparable_pairs(batch).T.tolist() == [[4, 5], [6, 7]]
    data = plain(nx.path_graph(4))
    data.x = torch.eye(4)[:, :1].to_sparse()
    assert inseparable_pairs(data).numel() == 0


def test_a_long_path():
    edges = torch.arange(30_000).unfold(0, 2, 1).T
    data = Data(edge_index=torch.cat([edges, edges.flip(0)], 1))
    assert inseparable_pairs(data).size(1) == 29_998
    data.num_nodes = 30_000
    assert inseparable_pairs(positions(data)).numel() == 0


@given(st.integers(0, 40), st.floats(0, 0.3), st.integers(0, 99))
def test_the_walk_visits_each_node_once(n, density, seed):
    graph = nx.gnp_random_graph(n, density, seed)
    order = places(positions(plain(graph))).argsort().tolist()
    assert sorted(places(positions(plain(graph))).tolist()) == [*range(n)]
    alone = [v for k, v in enumerate(order) if not {*graph[v]} & {*order[:k]}]
    assert len(alone) == nx.number_connected_components(graph)


def test_neighbours_get_near_places_in_any_numbering():
    data = graphs.chain_of_cycles([6] * 7)
    data.edge_index = torch.randperm(42)[data.edge_index]
    i, j = places(positions(data))[data.edge_index]
    assert (i - j).abs().max() <= 3 and data.x is None


def test_positions_are_appended_to_any_features(device):
    data = graphs.grid([2, 3]).to(device)
    waves, x = positions(data).x, torch.arange(6, device=device)
    expected = torch.cat([x[:, None], waves], dim=1)
    for data.x in x, x[:, None].double(), x[:, None].float().to_sparse():
        found = positions(data).x
        assert found.layout == data.x.layout
        torch.testing.assert_close(found.to_dense().float(), expected)
    assert AddNodePositions(5)(data).x.shape == (6, 6)


def test_each_graph_of_a_batch_gets_its_own_positions():
    parts = [plain(nx.gnp_random_graph(9, 0.2, seed)) for seed in range(3)]
    expected = torch.cat([positions(data).x for data in parts])
    assert positions(Batch.from_data_list(parts)).x.equal(expected)


def test_the_encoder_follows_its_formula():
    encoder, data = ResidualEncoder(16, 4), positions(graphs.grid([2, 3]))
    a = torch.zeros(6, 6).index_put(tuple(data.edge_index), torch.ones(()))
    h = encoder.lin_in(data.x)
    for norm, mlp in zip(encoder.norms, encoder.mlps, strict=True):
        h = h + mlp(torch.cat([norm(h), a @ norm(h)], dim=1))
    expected = encoder.lin_out(encoder.norm_out(h))
    torch.testing.assert_close(encoder(data.x, data.edge_index), expected)
    encoder.reset_parameters()
    assert not encoder(data.x, data.edge_index).allclose(expected)


def trees(count):
    return [
        positions(plain(nx.barabasi_albert_graph(4 + seed % 6, 1, seed)))
        for seed in range(count)
    ]


@pytest.mark.slow
def test_unseen_graphs_come_back(device):
    dataset = trees(300)
    model = GAE(ResidualEncoder(17, 16), CutoffDecoder(16)).to(device)
    loader = DataLoader(dataset[:250], 32, shuffle=True, drop_last=True)
    report, _ = train_reconstruction(model, loader, steps=300)
    edges = [x.true_positives + x.false_negatives for x in report.per_graph]
    assert edges == [data.num_nodes - 1 for data in dataset[:250]]
    test = Batch.from_data_list(dataset[250:]).to(device)
    z = model.encode(test.x, test.edge_index)
    report = reconstruction_report(model.decoder, z, test)
    assert sum(own.exact for own in report.per_graph) >= 45


def test_a_sampler_decides_which_graphs_are_seen():
    model = VGAE(ResidualEncoder(17, 4, variational=True))
    loader = DataLoader(trees(9), 2, sampler=SubsetRandomSampler([0, 3, 5]))
    report, history = train_reconstruction(model, loader, steps=3)
    assert len(report.per_graph) == 3 and history['step'] == [0, 3]


@pytest.mark.parametrize('graph', [nx.path_graph(4), nx.cycle_graph(4)])
@pytest.mark.parametrize('in_loader', [False, True])
def test_symmetry_is_named_before_training(graph, in_loader):
    model, data = GAE(GCN(1, 8, 2, 4), CutoffDecoder(4)), plain(graph)
    if in_loader:
        data = DataLoader([plain(nx.star_graph(4)), data], 2)
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        with pytest.raises(UserWarning, match='AddNodePositions') as caught:
            train_reconstruction(model, data, penalty=pytest.fail)
    named = re.search(r'nodes (\d) and (\d).* node (\d)', str(caught.value))
    j, k, i = map(int, named.groups())
    assert graph.has_edge(i, j) != graph.has_edge(i, k) and i not in (j, k)
    assert graph.degree(j) == graph.degree(k)


@pytest.mark.filterwarnings('error::UserWarning')
def test_a_vector_for_each_node_breaks_the_symmetry():
    model = GAE(GCNEncoder(6, 8, 4), CutoffDecoder(4))
    assert train_reconstruction(model, graphs.chain_of_cycles([6]))[0].exact


def test_bad_input():
    model = GAE(ResidualEncoder(17, 4))
    for call, error, message in [
        (lambda: AddNodePositions(1), ValueError, "'channels'"),
        (lambda: positions(HeteroData()), TypeError, 'to_homogeneous'),
        (lambda: model.encode(None, None), ValueError, 'AddNodePositions'),
        (lambda: train_reconstruction(model, trees(2)), TypeError, 'Loader'),
        (
            lambda: train_reconstruction(model, DataLoader([])),
            ValueError,
            'no batch',
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name, *args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, 'argv', [name, *args])
        runpy.run_path(str(EXAMPLES / name), run_name='__main__')
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_molecules_example(run):
    out = run('molecules.py', '--graphs=240', '--steps=250', '--variational')
    stock, _, cutoff, with_bonds = map(float, re.findall(r'([\d.]+)%', out))
    assert cutoff > stock + 10 and cutoff >= with_bonds > 10
    assert Path('out/molecules.png').exists()
