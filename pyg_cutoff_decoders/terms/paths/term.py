"""The path term of one graph on one device, in float64.

``fitted`` is what ``fit_paths`` returned, and is empty for a heuristic.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from ...kernels import walks
from ...kernels.walks import Head
from ...ops.paths import PathGraph
from ...ops.sparse import SparseRows
from .features import FEATURES, Lane, end_features, lane_weights

# Adamic-Adar's weights are no power of the degree, and are put in afterwards.
_LANES = {
    'common_neighbors': Lane((0,)),
    'jaccard': Lane((0,)),
    'adamic_adar': Lane((0,)),
    'resource_allocation': Lane((1,)),
    'three_paths': Lane((0.5, 0.5)),
}
HEURISTICS = tuple(_LANES)


class PathTerm:
    def __init__(self, graph: PathGraph, heuristic: str | None) -> None:
        self.graph, self.heuristic = graph, heuristic
        features = FEATURES[graph.kind]
        lanes = features.lanes if heuristic is None else [_LANES[heuristic]]
        self.weights = lane_weights(graph.levels, lanes)
        self.table = features.table(graph.levels)
        if heuristic == 'adamic_adar':
            logs = graph.levels.double().clamp(min=2).log()
            self.weights.node[:, :, 0, 0] = 1 / logs

    def _head(self, fitted: list[Tensor]) -> Head:
        if not fitted:
            return Head.plain(self.graph.steps.degree)
        return Head(*self.table, *fitted[1:])

    def factors(self, fitted: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the logits of pairs that are neither close nor joined."""
        graph = self.graph
        a, b = (graph.degrees(slice(None), end) for end in (0, 1))
        if not fitted:
            return torch.zeros_like(a[:, :1]), torch.ones_like(b[:, :1])
        a, b = end_features(a, graph.kind, 0), end_features(b, graph.kind, 1)
        return _times(a, fitted[0]), b

    def _by_degrees(
        self, index: Tensor, joined: Tensor, between: Tensor
    ) -> Tensor:
        a, b = lessened(self.graph, index, joined)
        return (_times(a, between) * b).sum(dim=1)

    def _lessening(self, index: Tensor, between: Tensor) -> Tensor:
        # What the factors miss for joined pairs.
        yes = torch.ones_like(index[0], dtype=torch.bool)
        less, plain = (
            self._by_degrees(index, x, between) for x in (yes, ~yes)
        )
        return less - plain

    def _jaccard(self, index: Tensor, common: Tensor) -> Tensor:
        a, b = (self.graph.degrees(index[end], end)[:, end] for end in (0, 1))
        return common / (a + b - common).clamp(min=1)

    def _listed(
        self, index: Tensor, fitted: list[Tensor], backend: str
    ) -> tuple[Tensor, Tensor]:
        return self.graph.listed(
            index, self.weights, self._head(fitted), backend
        )

    def logits(
        self, index: Tensor, fitted: list[Tensor], backend: str
    ) -> Tensor:
        """Returns the whole term of listed pairs."""
        if fitted:
            logits, joined = self._listed(index, fitted, backend)
            return logits + self._by_degrees(index, joined, fitted[0])
        if self.heuristic == 'three_paths':
            return self._listed(index, fitted, backend)[0]
        sums = self.graph.common(index, self.weights.node[0, :, 0, 0], backend)
        return (
            self._jaccard(index, sums) if self.heuristic == 'jaccard' else sums
        )

    def sparse(
        self, index: Tensor, fitted: list[Tensor], backend: str
    ) -> Tensor:
        """Returns what :meth:`logits` adds to :meth:`factors`."""
        if not fitted:
            return self.logits(index, fitted, backend)
        logits, joined = self._listed(index, fitted, backend)
        logits[joined] += self._lessening(index[:, joined], fitted[0])
        return logits

    def rows(
        self, nodes: Tensor, back: bool, fitted: list[Tensor], backend: str
    ) -> SparseRows:
        """Returns :meth:`sparse` for whole rows."""
        args = nodes, back, self.weights, self._head(fitted), backend
        ptr, column, logits, joined = self.graph.rows(*args)

        def pairs(at: Tensor) -> Tensor:
            row = nodes[torch.searchsorted(ptr, at, right=True) - 1]
            return torch.stack(
                [column[at], row] if back else [row, column[at]]
            )

        if fitted:
            at = joined.nonzero()[:, 0]
            logits[at] += self._lessening(pairs(at), fitted[0])
        elif self.heuristic == 'jaccard':
            at = torch.arange(len(column), device=column.device)
            logits = self._jaccard(pairs(at), logits)
        return SparseRows(ptr, column, logits)

    def dense_rows(
        self, nodes: Tensor, back: bool, fitted: list[Tensor], backend: str
    ) -> Tensor:
        """Returns the whole term in the rows of ``nodes``, as a matrix."""
        own, other = self.factors(fitted)[:: -1 if back else 1]
        out, first = _times(own[nodes], other.T), 0
        while first < len(nodes):
            ptr, column, value = self.rows(
                nodes[first:], back, fitted, backend
            )
            out[first + torch.repeat_interleave(ptr.diff()), column] += value
            first += len(ptr) - 1
        return out

    def strongest(
        self, source: int, target: int, k: int
    ) -> list[tuple[tuple[int, ...], list[int]]]:
        """Returns the ``k`` paths that a random walk is likeliest to take,
        among those that the term counts. Each has its nodes, and for each step
        the way that its arcs point."""
        ptr, to, way = (x.numpy() for x in self.graph.steps[:3])
        shift, bipartite = self.graph.shift, self.graph.kind == walks.BIPARTITE
        ends = [source, target + shift]
        if ends[0] == ends[1]:
            return []

        def degree(nodes: np.ndarray) -> np.ndarray:
            return ptr[nodes + 1] - ptr[nodes]

        def step(i: int, j: int) -> int:
            at = ptr[i] + to[ptr[i] : ptr[i + 1]].searchsorted(j)
            return int(way[at]) if at < ptr[i + 1] and to[at] == j else 0

        near = [to[ptr[x] : ptr[x + 1]] for x in ends]
        near = [x[(x != ends[0]) & (x != ends[1])] for x in near]
        # The walks start at the end that has fewer of them.
        back = int(degree(near[1]).sum() < degree(near[0]).sum())
        first, is_last = near[back], np.zeros(len(ptr), bool)
        is_last[near[1 - back]] = True
        inner = []
        if self.heuristic != 'three_paths':
            inner.append(first[is_last[first]][None])
        if self.heuristic in (None, 'three_paths'):
            sizes = degree(first)
            shifts = np.repeat(ptr[first + 1] - sizes.cumsum(), sizes)
            second = to[shifts + np.arange(len(shifts))]
            kept = is_last[second]
            pairs = np.stack([np.repeat(first, sizes)[kept], second[kept]])
            inner.append(pairs[:: -1 if back else 1])
        found: list[tuple[int, list[int]]] = []
        if self.graph.kind == walks.DIRECTED and step(*ends) & 2:
            found.append((0, []))  # The reverse arc.
        for nodes in inner:
            cost = degree(nodes).prod(axis=0)
            best = cost.argpartition(k)[:k] if len(cost) > k else slice(None)
            found += zip(cost[best], nodes.T[best].tolist(), strict=True)
        paths = [[ends[0], *x, ends[1]] for _, x in sorted(found)[:k]]
        return [
            (
                tuple(x - shift * (bipartite and x >= shift) for x in path),
                [step(*x) * (not bipartite) for x in itertools.pairwise(path)],
            )
            for path in paths
        ]


def lessened(graph: PathGraph, index: Tensor, joined: Tensor) -> list[Tensor]:
    """Returns the features of both ends of pairs, as if none were joined."""
    a, b = (graph.degrees(index[end], end) for end in (0, 1))
    a[:, 0] -= joined.double()
    b[:, 1] -= joined.double()
    if graph.kind == walks.SYMMETRIC:  # The same bits for both directions.
        a[:, 0], b[:, 1] = a[:, 0].minimum(b[:, 1]), a[:, 0].maximum(b[:, 1])
    return [end_features(a, graph.kind, 0), end_features(b, graph.kind, 1)]


def _times(x: Tensor, matrix: Tensor) -> Tensor:
    # Not a matrix product, whose rounding could differ between equal rows.
    out = x[:, :1] * matrix[0]
    for k in range(1, len(matrix)):
        out += x[:, k : k + 1] * matrix[k]
    return out
