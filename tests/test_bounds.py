"""Bounds and closed forms, and the graphs that they are about."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.utils import from_networkx, to_networkx

from pyg_cutoff_decoders import bounds, decode_edges, graphs


@given(st.integers(1, 30), st.floats(0, 1), st.integers(0, 99))
def test_witnesses_prove_the_bounds(n, density, seed):
    graph = nx.gnp_random_graph(n, density, seed)
    data = from_networkx(graph)
    star, spread = bounds.star_bound(data), bounds.independent_set_bound(data)
    for bound in star, spread:
        nodes = bound.nodes.tolist()
        assert len(set(nodes)) == len(nodes) >= min(1, len(graph.edges))
        assert not graph.subgraph(nodes).edges
        assert all(graph[node] for node in nodes)
    assert all(graph.has_edge(star.center, v) for v in star.nodes.tolist())
    assert star.channels == len(star.nodes)
    assert spread.channels == -(-len(spread.nodes) // 2)
    best = max(star.channels, spread.channels)
    assert bounds.lower_bound(data).channels == best


def test_known_bounds():
    grid = bounds.lower_bound(graphs.grid([27, 27]))
    assert 'needs at least 183 dimensions' in str(grid)
    assert bounds.star_bound(graphs.grid([27, 27])).channels == 4
    star = bounds.lower_bound(graphs.star(50).edge_index)
    assert (star.channels, star.center) == (50, 0) and 'node 0' in str(star)
    assert bounds.lower_bound(graphs.star(1)).channels == 1
    assert bounds.lower_bound([[], []]).channels == 0


@pytest.mark.parametrize(
    'sides', [[1], [7], [2, 5], [27, 27], [8, 8, 2], [3] * 4, [2047, 3]]
)
def test_grids(sides):
    data, e = graphs.grid(sides), bounds.grid_embedding(sides)
    steps = (data.pos[data.edge_index].diff(dim=0)[0]).abs().sum(dim=1)
    expected = sum(data.num_nodes // side * (side - 1) for side in sides)
    assert steps.eq(1).all() and data.num_edges == 2 * expected
    assert e.channels == len(sides) + 2
    assert decode_edges(e.decoder, e.z).equal(data.edge_index)


@pytest.mark.parametrize('leaves', [0, 1, 1000])
def test_stars(leaves):
    data, e = graphs.star(leaves), bounds.star_embedding(leaves)
    assert data.num_edges == 2 * leaves and e.channels == 1
    assert decode_edges(e.decoder, e.z).equal(data.edge_index)


@pytest.mark.parametrize(
    'lengths, nodes, edges',
    [([6] * 140, 840, 979), ([4] * 45 + [6] * 80 + [12] * 45, 1200, 1369)],
)
def test_chains(lengths, nodes, edges):
    graph = to_networkx(graphs.chain_of_cycles(lengths), to_undirected=True)
    assert (len(graph), len(graph.edges)) == (nodes, edges)
    assert sorted(map(len, nx.cycle_basis(graph))) == lengths
    assert nx.is_connected(graph)


@pytest.mark.parametrize('rank', [2, 3])
def test_low_rank_graphs(rank):
    found = graphs.low_rank_graphs(rank, 15, 0, 50, 200)
    assert len({str(g.edge_index.tolist()) for g in found}) == len(found) > 10
    for data in found:
        torch.testing.assert_close(
            data.pos.norm(dim=1), torch.ones(15).double()
        )
        assert decode_edges(InnerProductDecoder(), data.pos).equal(
            data.edge_index
        )
        assert bounds.lower_bound(data).channels <= rank


@pytest.mark.parametrize(
    'call, message',
    [
        (lambda: graphs.grid(5), "'sides' must list"),
        (lambda: graphs.chain_of_cycles([2]), "'lengths' must be at least 3"),
        (lambda: graphs.low_rank_graphs(4, 5, 0, 1, 2), "'rank'"),
        (lambda: bounds.grid_embedding([10**6] * 2), 'at most 2,048'),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_batch_needs_what_its_hardest_graph_needs():
    parts = [graphs.chain_of_cycles([n]) for n in (8, 12, 8)]
    bound = bounds.lower_bound(Batch.from_data_list(parts))
    assert bound.channels == 3 and set(bound.nodes.tolist()) < {*range(8, 20)}
