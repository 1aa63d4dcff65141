"""Both path kernels, against paths that are counted one by one."""

import itertools
import math

import networkx as nx
import pytest
import torch
from cases import close
from hypothesis import given
from hypothesis import strategies as st

from pyg_cutoff_decoders import EdgeSet, PathDecoder
from pyg_cutoff_decoders.evidence.paths import arrays as walks
from pyg_cutoff_decoders.evidence.paths import layout
from pyg_cutoff_decoders.evidence.paths.columns import COUNTS, lane_weights
from pyg_cutoff_decoders.evidence.paths.layout import PathGraph
from pyg_cutoff_decoders.evidence.paths.torch_backend import head_logits

KINDS = ['undirected', 'directed', 'bipartite']


def random_graph(kind, n, density, seed=0):
    rng = torch.Generator().manual_seed(seed)
    m = n // 2 + 1 if kind == 'bipartite' else n
    index = (torch.rand(n, m, generator=rng) < density).nonzero().T
    return index, (n, m) if kind == 'bipartite' else n, kind == 'directed'


def brute_force(graph, index, i, j):
    """The record of a pair, in the graph without its own edge."""
    j += graph.shift
    arcs = {(a, b + graph.shift) for a, b in index.T.tolist()}
    arcs = {(a, b) for a, b in arcs if a != b}
    joined, own = (i, j) in arcs, {(i, j)}
    if graph.kind == walks.SYMMETRIC:
        arcs |= {(b, a) for a, b in arcs}
        joined, own = (i, j) in arcs, {(i, j), (j, i)}
    arcs -= own
    plain = nx.Graph(list(arcs))
    plain.add_nodes_from([i, j])
    out, used = [0.0] * walks.FIELDS, [0, 0]
    for powers, ways in COUNTS[graph.kind].lanes:
        inner = len(powers)
        for path in nx.all_simple_paths(plain, i, j, 3) if i != j else []:
            steps = zip(ways, itertools.pairwise(path), strict=False)
            if len(path) == inner + 2 and all(
                way == '-' or step[:: 1 if way == '>' else -1] in arcs
                for way, step in steps
            ):
                out[(inner - 1) * walks.LANES + used[inner - 1]] += math.prod(
                    plain.degree[v] ** -p
                    for v, p in zip(path[1:], powers, strict=False)
                )
        used[inner - 1] += 1
    ends = [sum(arc[end] == v for arc in arcs) for v, end in [(i, 0), (j, 1)]]
    ends = sorted(ends) if graph.kind == walks.SYMMETRIC else ends
    reverse = graph.kind == walks.DIRECTED and (j, i) in arcs
    out[walks.CLOSE] = sum(out) + reverse > 0
    out[walks.SOURCE_OUT], out[walks.TARGET_IN] = ends
    out[walks.REVERSE], out[walks.JOINED] = reverse, joined
    if graph.kind == walks.DIRECTED:
        out[walks.SOURCE_IN] = sum(b == i for _, b in arcs)
        out[walks.TARGET_OUT] = sum(a == j for a, _ in arcs)
    return out


def everything(graph):
    return torch.cartesian_prod(*map(torch.arange, graph.shape)).T


@pytest.mark.parametrize('backend', ['numba', 'torch'])
@pytest.mark.parametrize('kind', KINDS)
@given(n=st.integers(1, 9), density=st.floats(0, 1), seed=st.integers(0, 99))
def test_records_against_brute_force(kind, backend, n, density, seed):
    index, size, directed = random_graph(kind, n, density, seed)
    graph = PathGraph.of(EdgeSet(index, size, directed=directed))
    pairs = everything(graph)
    expected = [brute_force(graph, index, *pair) for pair in pairs.T.tolist()]
    weights = lane_weights(graph.levels, COUNTS[graph.kind].lanes)
    found = graph.records(pairs, weights, backend)
    if not directed:  # No column reads these.
        found[:, [walks.SOURCE_IN, walks.TARGET_OUT]] = 0
    close(found, torch.tensor(expected, dtype=torch.float64), torch.float64)


@pytest.mark.parametrize('backend', ['numba', 'torch'])
@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('back', [False, True])
def test_rows_and_heads_against_the_twin(
    kind, back, backend, threads, monkeypatch
):
    threads(3)
    monkeypatch.setattr(layout, '_ROOM', 20_000)
    index, size, directed = random_graph(kind, 250, 0.01)
    hub = torch.stack([torch.full([120], 7), torch.arange(120)])
    index = torch.cat([index, hub], dim=1)
    graph = PathGraph.of(EdgeSet(index, size, directed=directed))
    spec, pairs = COUNTS[graph.kind], everything(graph)
    weights = lane_weights(graph.levels, spec.lanes)
    layers = torch.randn(5, len(spec.columns) + 1), torch.randn(4)
    head = walks.PathHead(*spec.table(), *(x.double() for x in layers))
    records = graph.records(pairs, weights, 'torch')
    expected = head_logits(records, head), records[:, walks.JOINED] > 0
    close(graph.listed(pairs, weights, head, backend), expected, torch.float64)
    for few in pairs[:, 100::997].split(1, dim=1):  # These ask the hub.
        found = graph.listed(few, weights, head, backend)[0]
        close(
            found, expected[0].view(graph.shape)[few[0], few[1]], torch.float64
        )

    wanted = [
        x.view(graph.shape).T if back else x.view(graph.shape)
        for x in expected
    ]
    nodes = torch.randperm(len(wanted[0]))
    while len(nodes) > 0:
        ptr, column, *values = graph.rows(nodes, back, weights, head, backend)
        row, count = torch.repeat_interleave(ptr.diff()), len(ptr) - 1
        assert (row * 1000 + column).diff().min() > 0
        for found, whole in zip(values, wanted, strict=True):
            dense = torch.zeros_like(whole[:count]).index_put_(
                (row, column), found
            )
            close(dense, whole[nodes[:count]], torch.float64)
        nodes = nodes[count:]


def _three_paths(graph, pairs):
    for i, j in pairs:
        paths = [p for p in nx.all_simple_paths(graph, i, j, 3) if len(p) == 4]
        degree = graph.degree
        yield i, j, sum((degree[p[1]] * degree[p[2]]) ** -0.5 for p in paths)


@pytest.mark.parametrize(
    'heuristic, reference',
    [
        ('adamic_adar', nx.adamic_adar_index),
        ('jaccard', nx.jaccard_coefficient),
        ('resource_allocation', nx.resource_allocation_index),
        ('three_paths', _three_paths),
        (
            'common_neighbors',
            lambda g, pairs: [
                (*p, len([*nx.common_neighbors(g, *p)])) for p in pairs
            ],
        ),
    ],
)
@pytest.mark.parametrize('directed', [False, True])
def test_heuristics_equal_networkx(heuristic, reference, directed, target):
    graph = nx.karate_club_graph()
    graph.add_node(34)
    pairs = list(itertools.permutations(graph, 2))
    expected = torch.tensor(
        [x[2] for x in reference(graph, pairs)], dtype=torch.float64
    )
    decoder = PathDecoder(
        torch.tensor(list(graph.edges)).T, 35, directed=directed,
        heuristic=heuristic, backend=target[0],
    ).to(target[1], torch.float64)  # fmt: skip
    i, j = index = torch.tensor(pairs).T
    close(decoder(None, index, False).cpu(), expected, torch.float64)
    close(
        decoder.forward_all(None, False).cpu()[i, j], expected, torch.float64
    )
