"""The squared loss against the dense matrix in float64."""

import networkx as nx
import pytest
import torch
from cases import Largest, close, gradients
from problems import GRID, KINDS, problem
from torch_geometric.data import Batch, Data
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    PathDecoder,
    graphs,
    squared_loss,
)
from pyg_cutoff_decoders.functional import squared

STOCK = InnerProductDecoder()


def dense_target(p, weight):
    if weight is None:
        return p.adjacency.double()
    zeros, index = torch.zeros_like(p.logits), tuple(p.edge_index)
    sums = zeros.index_put(index, weight, accumulate=True)
    if not p.unordered:
        return sums
    listed = zeros.index_put(index, torch.ones_like(weight))
    return (sums + sums.T) / (listed + listed.T).clamp(min=1)


@pytest.mark.parametrize(
    'name, kind, directed',
    [(*case, None) for case in GRID]
    + [('cutoff', kind, False) for kind in KINDS[:3]],
)
@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64], ids=str)
def test_against_dense(
    name, kind, directed, weighted, dtype, device, monkeypatch
):
    monkeypatch.setattr(squared, 'PIECE', 500)
    p = problem(name, kind, device, dtype=dtype)
    if directed is None:  # Only some of the random edges have their reverse.
        p.unordered = False
        p.adjacency = p.dense(p.edge_index)
    else:
        p.edge_index = torch.cat([p.edge_index, p.edge_index.flip(0)], dim=1)
    weight = torch.randn(p.edge_index.size(1)).to(p.logits)
    weight = weight if weighted else None
    errors = (dense_target(p, weight) - p.logits).square() * p.candidates
    counted = p.candidates.triu() if p.unordered else p.candidates
    masks = [p.of_graph(counted, g) for g in p.graphs]
    means = [errors[mask].sum() / max(1, mask.sum()) for mask in masks]
    options = {'edge_weight': weight, 'batch': p.batch}
    for reduction, expected in [
        ('mean', torch.stack(means).mean()),
        ('sum', errors[counted].sum()),
        ('node', errors.sum(dim=1)),
    ]:
        found = squared_loss(
            p.decoder, p.z, p.edge_index, reduction=reduction, **options
        )
        assert found.dtype == dtype
        close(found, expected, dtype)
    grad = torch.rand_like(found)
    close(
        gradients(found, p.decoder, p.z, grad),
        gradients(expected, p.twin, p.z64, grad.double()),
        dtype,
    )


@pytest.mark.parametrize('noise', [1e-3, 1e-7, 1e-10])
@pytest.mark.parametrize('batched', [False, True])
def test_near_an_exact_fit(noise, batched):
    clique = torch.arange(60) % 4
    batch = clique // 2 if batched else None
    adjacency = (clique[:, None] == clique).double()
    basis = torch.linalg.qr(torch.randn(4, 4).double())[0]
    z = (basis[clique] + noise * torch.randn(60, 4)).requires_grad_()
    errors = (adjacency - z @ z.T).square() * (1 - torch.eye(60))
    errors = errors * (batch[:, None] == batch) if batched else errors
    edges = adjacency.nonzero().T
    found = squared_loss(STOCK, z, edges, batch=batch, reduction='node')
    torch.testing.assert_close(found, errors.sum(dim=1), rtol=1e-5, atol=0)
    a, b = (torch.autograd.grad(x.sum(), z)[0] for x in (found, errors))
    assert (a - b).norm() < 1e-4 * b.norm()


def test_no_error_is_negative_past_the_direct_sums(monkeypatch):
    monkeypatch.setattr(squared, 'MAX_DIRECT', 0)
    clique = torch.arange(60) % 4
    z = torch.linalg.qr(torch.randn(4, 4).double())[0][clique]
    edges = (clique[:, None] == clique).nonzero().T
    found = squared_loss(STOCK, z, edges, reduction='node')
    assert 0 <= found.min() and found.max() < 1e-13


@pytest.mark.parametrize('name', ['stock', 'directed'])
def test_an_undirected_edge_has_its_weight_once(name):
    p = problem(name, n=3)
    target = torch.tensor([[0, 3, 0], [3, 0, -2], [0, -2, 0]])
    expected = ((target - p.logits).square() * (1 - torch.eye(3))).sum(dim=1)
    both = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    for graph in [
        Data(edge_index=both, edge_weight=torch.tensor([3.0, 3, -2, -2])),
        nx.Graph([(0, 1, {'weight': 3}), (1, 2, {'weight': -2})]),
        EdgeSet(both[:, :3], edge_weight=[1, 2, -2], directed=False),
    ]:
        close(squared_loss(p.decoder, p.z, graph, reduction='node'), expected)


@pytest.mark.parametrize(
    'graph, expected, pairs',
    [
        (nx.DiGraph([(0, 1), (0, 2)]), [2, 0, 0], 6),
        (EdgeSet([[0, 0], [1, 2]], directed=True), [2, 0, 0], 6),
        (EdgeSet([[0, 0, 1], [1, 2, 0]], directed=False), [2, 1, 1], 3),
        ([[0, 0, 1], [1, 2, 0]], [2, 1, 0], 6),
        ([[0, 0, 1], [1, 2, 1]], [2, 1, 1], 3),
        ([[0, 0, 1, 2], [1, 2, 0, 0]], [2, 1, 1], 3),
        (
            Data(
                edge_index=torch.tensor([[0, 0], [1, 2]]),
                edge_weight=torch.tensor([2.0, 3]),
            ),
            [13, 4, 9],
            3,
        ),
        (
            Data(
                edge_index=torch.tensor([[0, 0, 1], [1, 2, 0]]),
                edge_weight=torch.tensor([2.0, 3, 4]),
            ),
            [13, 16, 0],
            6,
        ),
    ],
)
def test_the_direction_of_a_graph(graph, expected, pairs):
    args = STOCK, torch.zeros(3, 2), graph
    assert squared_loss(*args, reduction='node').tolist() == expected
    assert squared_loss(*args) == pytest.approx(sum(expected) / 6)
    assert squared_loss(*args, reduction='sum') == sum(expected) * pairs / 6


@pytest.mark.parametrize('sizes', [[5] * 40, [2, 9, 0, 2, 140, 9, 1] * 4])
def test_graphs_with_fewer_nodes_than_channels(sizes):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    z = torch.randn(len(batch), 64, dtype=torch.float64, requires_grad=True)
    with Largest() as largest:
        found = squared_loss(STOCK, z, [[], []], batch=batch, reduction='node')
        grad = torch.autograd.grad(found.sum(), z)
    assert largest.size <= z.numel()
    mates = (batch[:, None] == batch).fill_diagonal_(False)
    expected = ((z @ z.T).square() * mates).sum(dim=1)
    close(found, expected, torch.float64)
    close(grad, torch.autograd.grad(expected.sum(), z), torch.float64)


def test_a_batch_and_a_split():
    z, edge = torch.ones(4, 2), torch.tensor([[0], [1]])
    batch = Batch.from_data_list([Data(edge_index=edge, num_nodes=2)] * 2)
    assert squared_loss(STOCK, z, batch, reduction='sum') == 2
    split = Data(edge_index=edge, edge_label_index=edge + 2, num_nodes=4)
    assert squared_loss(STOCK, z, split, reduction='sum') == 1 + 4 * 4
    assert squared_loss(STOCK, z, split) == pytest.approx(17 / 5)


@pytest.mark.parametrize('n', [0, 1])
@pytest.mark.parametrize('batched', [False, True])
def test_no_pairs(n, batched):
    z = torch.zeros(n, 2, requires_grad=True)
    batch = torch.zeros(n).long() if batched else None
    loss = squared_loss(CutoffDecoder(2), z, [[], []], batch=batch)
    assert loss == 0 and not torch.autograd.grad(loss, z)[0].any()


def test_a_nan_stays_in_its_graph():
    z, batch = torch.randn(6, 2), torch.arange(6) // 3
    z[0] = torch.nan
    found = squared_loss(STOCK, z, [[0], [1]], batch=batch, reduction='node')
    assert found.isnan().equal(batch == 0)


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(dtype):
    z, data = (100 * torch.randn(20, 4)).to(dtype), graphs.star(19)
    found = squared_loss(CutoffDecoder(4), z, data)
    close(found, squared_loss(STOCK, z.double(), data))


def test_memory_is_linear():
    z = torch.randn(5000, 4, requires_grad=True)
    with Largest() as largest:
        squared_loss(CutoffDecoder(4), z, graphs.star(4999)).backward()
    assert largest.size <= 8 * 5000


def test_bad_input():
    z, edge = torch.ones(3, 2), [[0], [1]]
    with pytest.raises(ValueError, match="'node'"):
        squared_loss(STOCK, z, edge, reduction='none')
    with pytest.raises(ValueError, match="'edge_weight'"):
        squared_loss(STOCK, z, edge, edge_weight=[1, 2])
    with pytest.raises(ValueError, match='finite'):
        squared_loss(STOCK, z, edge, edge_weight=[torch.nan])
    with pytest.raises(TypeError, match='sparse term'):
        squared_loss(PathDecoder(edge, 3, STOCK, heuristic='jaccard'), z, edge)
