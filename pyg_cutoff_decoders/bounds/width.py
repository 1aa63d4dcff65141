"""Proofs about width: how much the stock decoder needs at least, and how
little is enough with negative channels."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .. import graphs
from ..edges.edge_set import as_edge_set
from ..edges.undirected import read_graph
from ..embedding.result import GraphEmbedding
from ..embedding.starts import lift
from ..inputs.checks import check_count


@dataclass(frozen=True, eq=False)
class LowerBound:
    r"""A width below which the plain inner product cannot draw a graph, with
    the nodes that prove it. Print it for a sentence."""

    #: The width that is needed at least.
    channels: int
    #: Nodes that each have an edge, and no two of which are joined, of shape
    #: :obj:`[k]`.
    nodes: Tensor
    #: A node joined to all of them, if the proof is an induced star.
    center: int | None = None

    def __str__(self) -> str:
        reason = f'{len(self.nodes):,} of its nodes have an edge, but none'
        if self.center is not None:
            reason = (
                f'node {self.center} has {len(self.nodes):,} neighbours with '
                f'no edge'
            )
        plural = '' if self.channels == 1 else 's'
        return (
            f'Your graph needs at least {self.channels:,} dimension{plural} '
            f'with the inner product: {reason} to each other.'
        )


def _adjacency(edge_index: Any, num_nodes: int | None) -> csr_array:
    edges, n = read_graph(edge_index, num_nodes)
    rows, cols = torch.cat([edges, edges.flip(0)], dim=1).cpu().numpy()
    return csr_array((np.ones(len(rows), bool), (rows, cols)), shape=(n, n))


def _independent(graph: csr_array, nodes: np.ndarray) -> np.ndarray:
    """Returns an independent set. It keeps taking the one of ``nodes`` that
    has the fewest neighbours left."""
    graph = graph[nodes][:, nodes]
    ptr, ends = graph.indptr.tolist(), graph.indices.tolist()
    degree = np.diff(graph.indptr).tolist()
    heap = sorted((d, v) for v, d in enumerate(degree))
    gone, chosen = [False] * len(nodes), []
    while heap:
        v = heapq.heappop(heap)[1]
        if gone[v]:
            continue
        chosen.append(v)
        dropped = [u for u in ends[ptr[v] : ptr[v + 1]] if not gone[u]]
        for u in (v, *dropped):
            gone[u] = True
        for u in dropped:
            for w in ends[ptr[u] : ptr[u + 1]]:
                if not gone[w]:
                    degree[w] -= 1
                    heapq.heappush(heap, (degree[w], w))
    return np.sort(nodes[chosen]).astype(np.int64)


def _star(graph: csr_array) -> LowerBound:
    degree = np.diff(graph.indptr)
    best = LowerBound(0, torch.empty(0, dtype=torch.long))
    # Trying every centre of a dense graph would take cubic time.
    budget = 10 * graph.nnz + 10**6
    for center in np.argsort(-degree, kind='stable').tolist():
        if degree[center] <= best.channels or budget < 0:
            break
        around = graph.indices[graph.indptr[center] : graph.indptr[center + 1]]
        # Slicing has a fixed cost too, and one for each column.
        budget -= int(degree[around].sum()) + 1000 + len(degree) // 100
        if len(leaves := _independent(graph, around)) > best.channels:
            best = LowerBound(len(leaves), torch.from_numpy(leaves), center)
    return best


def _independent_set(graph: csr_array, given: Any) -> LowerBound:
    nodes = _independent(graph, np.flatnonzero(np.diff(graph.indptr)))
    batch = as_edge_set(given, 'edge_index').batch
    if batch is not None and len(nodes) > 0:
        owner = batch.cpu().numpy()[nodes]  # Only one graph's nodes count.
        nodes = nodes[owner == np.bincount(owner).argmax()]
    return LowerBound((len(nodes) + 1) // 2, torch.from_numpy(nodes))


def star_bound(edge_index: Any, num_nodes: int | None = None) -> LowerBound:
    r"""An induced star with :math:`k` leaves needs :math:`k` dimensions.

    The leaves lie in the centre's open half-space and make no acute angle, so
    they are linearly independent. The star is found greedily, hubs first.
    The arguments are those of :func:`lower_bound`.
    """
    return _star(_adjacency(edge_index, num_nodes))


def independent_set_bound(
    edge_index: Any, num_nodes: int | None = None
) -> LowerBound:
    r""":math:`\alpha` nodes that each have an edge, but none to each other,
    need :math:`\lceil \alpha / 2 \rceil` dimensions.

    In :math:`d` dimensions at most :math:`2d` non-zero vectors make no acute
    angle. The set is found greedily. The arguments are those of
    :func:`lower_bound`.
    """
    return _independent_set(_adjacency(edge_index, num_nodes), edge_index)


def lower_bound(edge_index: Any, num_nodes: int | None = None) -> LowerBound:
    r"""The stronger of :func:`star_bound` and :func:`independent_set_bound`.
    For a :class:`~torch_geometric.data.Batch` it is that of the hardest graph.

    Args:
        edge_index (torch.Tensor or Data): The edges, of shape :obj:`[2, E]`,
            or any graph that :func:`~pyg_cutoff_decoders.embed` takes.
        num_nodes (int, optional): The number of nodes. (default: :obj:`None`)
    """
    graph = _adjacency(edge_index, num_nodes)
    found = _independent_set(graph, edge_index), _star(graph)
    return max(found, key=lambda bound: bound.channels)


def star_embedding(num_leaves: int) -> GraphEmbedding:
    r""":func:`~pyg_cutoff_decoders.graphs.star` in one negative channel: the
    centre is -1 and every leaf is 1. Times :math:`i`, that is complex rank 1.

    Args:
        num_leaves (int): The number of leaves.

    Returns:
        An embedding with :obj:`z` of shape :obj:`[num_leaves + 1, 1]`.
    """
    size = 1 + check_count(num_leaves, 'num_leaves', 0)
    z = torch.ones(size, 1, dtype=torch.float32)
    z[0] = -1
    return GraphEmbedding(z, 1, 0, 'exact')


def grid_embedding(sides: Sequence[int]) -> GraphEmbedding:
    r""":func:`~pyg_cutoff_decoders.graphs.grid` in :math:`d + 2` channels.

    The logit of the points :math:`\mathbf{x}` and :math:`\mathbf{y}` is
    :math:`(3/2 - \lVert \mathbf{x} - \mathbf{y} \rVert^2) / 2`, with no
    rounding in float64.

    Args:
        sides (List[int]): The nodes along each of the :math:`d` axes. Float32
            holds the vectors up to a diagonal of 2,048.

    Returns:
        An embedding with :obj:`z` of shape :obj:`[N, d + 2]`.
    """
    sides = graphs.check_sizes(sides, 'sides', 1)
    if (diagonal := float(np.linalg.norm(sides))) > 2048:
        raise ValueError(
            f"'sides' must span a diagonal of at most 2,048 (got {sides}), or "
            f"float32 would round the vectors; use 'embed'"
        )
    x = graphs.coordinates(sides) - torch.tensor(sides) // 2
    unit = 2.0 ** int(np.log2(diagonal / 2))
    return GraphEmbedding(lift(x, 1.5, unit).z, 1, 0, 'exact')
