"""A graph laid out for walking, and sums over its short paths."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ...edges.keys import decode, encode, sort_
from ...ops.backend import call_kernel
from ..sparse.matrix import adjacency
from .arrays import BIPARTITE, DIRECTED, SYMMETRIC, PathHead, Steps, Weights

# The entries that one call for rows may return, unless one row has more.
_ROOM = 1 << 23
# From so many candidates on, it pays to walk from their query.
_SHARED = 16


class PathGraph:
    """A graph's links, laid out on the CPU for counting paths along them."""

    @classmethod
    def of(
        cls,
        graph: EdgeSet,
        directed: bool = True,
        max_degree: float = math.inf,
    ) -> 'PathGraph':
        """Returns the layout of ``graph``, which is built once. It keeps the
        graph's directions unless ``directed`` is off. No path has a node with
        more than ``max_degree`` neighbours, but degrees count all links."""
        directed = bool(directed and graph.directed and not graph.bipartite)
        args = directed, max_degree
        return graph.remember(('paths', *args), (), lambda: cls(graph, *args))

    def __init__(
        self, graph: EdgeSet, directed: bool, max_degree: float
    ) -> None:
        self.shape = graph.shape
        self.kind = DIRECTED if directed else SYMMETRIC
        # The destinations of a bipartite graph are numbered after its sources.
        self.shift = self.shape[0] if graph.bipartite else 0
        n = self.shift + self.shape[1]
        if graph.bipartite:
            self.kind = BIPARTITE
        if self.kind == SYMMETRIC:
            links = adjacency(graph, undirected=True)
            ptr, to = (x.numpy() for x in links[:2])
            way = np.full(len(to), 3, np.uint8)
            counts = [np.diff(ptr)] * 2
        else:
            # The arcs, and their reverses with a 2, add up to the ways.
            sides = []
            for end in 0, 1:
                ptr, to = (x.numpy() for x in adjacency(graph, bool(end))[:2])
                pad = (self.shift, 0) if end else (0, n - self.shape[0])
                ptr = np.pad(ptr, pad, 'edge').astype(np.int32)
                way = np.full(len(to), 1 + end, np.uint8)
                to = to if end else to + self.shift
                sides.append(csr_array((way, to, ptr), (n, n)))
            counts = [np.diff(side.indptr) for side in sides]
            both = sides[0] + sides[1]
            ptr, to, way = both.indptr, both.indices, both.data
        if (is_hub := np.diff(ptr) > max_degree).any():
            kept = ~(is_hub[to] | is_hub.repeat(np.diff(ptr)))
            ptr = np.append(0, kept.cumsum())[ptr]
            to = to[kept]
            way = way[kept]
        count = torch.from_numpy(np.diff(ptr)).long()
        used = count.bincount() > 0
        #: The distinct counts of neighbours.
        self.levels = used.nonzero()[:, 0]
        level = (used.cumsum(0) - 1).int()[count]
        degree = np.stack(counts, axis=1).astype(float)
        parts = ptr.astype(np.int64), np.asarray(to, np.int32), way, degree
        self.steps = Steps._make([*map(torch.from_numpy, parts), level])

    @cached_property
    def _reach(self) -> list[Tensor]:
        """Bounds on the nodes within two steps, and three, of each node."""
        ptr, to = (x.numpy() for x in self.steps[:2])
        n, found = len(ptr) - 1, []
        matrix = csr_array((np.ones(len(to), np.float32), to, ptr), (n, n))
        count = np.diff(ptr).astype(float)
        for _ in range(2):
            count = matrix @ (1 + count)
            found.append(torch.from_numpy(count).clamp(max=n).long())
        return found

    def arcs(self) -> Tensor:
        """Returns the links as ``[2, E]``. An undirected edge is listed both
        ways."""
        ptr, to, way = self.steps[:3]
        source = torch.repeat_interleave(ptr.diff())
        return torch.stack([source, to - self.shift])[:, way & 1 > 0]

    def degrees(self, ids: Tensor | slice, end: int) -> Tensor:
        """Returns the out- and in-degrees of sources (``end=0``) or of targets
        (``end=1``), as ``[K, 2]``."""
        return self.steps.degree[end * self.shift :][: self.shape[end]][ids]

    @cached_property
    def popular(self) -> list[Tensor]:
        """Some sources with the most links, and some such targets."""
        sides = (self.degrees(slice(None), end)[:, end] for end in (0, 1))
        return [x.topk(min(len(x), 1024)).indices for x in sides]

    def _run(self, backend: str, name: str, *args: Any) -> Any:
        args = self.steps, *args
        return call_kernel(backend, self.levels, __package__, name, *args)

    def _by_start(self, index: Tensor, *kernel: Any) -> Any:
        # Walks start at the end with more neighbours, which is expanded once
        # for all of its pairs. A pair then costs the degree of its other end.
        i, j, level = index[0], index[1] + self.shift, self.steps.level
        a, b = level.index_select(0, i), level.index_select(0, j)
        back = (b > a) | ((b == a) & (j > i))
        start, end = j.where(back, i), i.where(back, j)
        if self.kind == SYMMETRIC:
            back = torch.zeros_like(back)
        ids = torch.arange(len(i), device=i.device)
        order = decode(sort_(encode(2 * start + back, ids, len(i))), len(i))[1]
        pairs = (x.index_select(0, order) for x in (start, end, back))
        found = self._run(*kernel, *pairs)
        return [torch.empty_like(x).index_copy_(0, order, x) for x in found]

    def records(self, index: Tensor, weights: Weights, backend: str) -> Tensor:
        """Returns the counts of each pair, as ``[E, FIELDS]``. See
        :mod:`.arrays`."""
        return self._by_start(index, backend, 'records', weights, self.kind)[0]

    def list_records(
        self, query: Query, nodes: Tensor, weights: Weights, backend: str
    ) -> Tensor:
        """Returns the :meth:`records` of each query's candidates. Walks start
        at a query that has many, and so serve them all."""
        if nodes.size(1) < _SHARED:
            return self.records(query.pairs(nodes), weights, backend)
        own = query.node + self.shift * query.reverse
        start = own.repeat_interleave(nodes.size(1))
        end = nodes.flatten() + self.shift * (not query.reverse)
        back = torch.full_like(start, query.reverse, dtype=torch.bool)
        args = weights, self.kind, start, end, back
        return self._run(backend, 'records', *args)[0]

    def listed(
        self, index: Tensor, weights: Weights, head: PathHead, backend: str
    ) -> tuple[Tensor, Tensor]:
        """Returns the head's logits of listed pairs, and which are joined."""
        args = backend, 'listed', weights, self.kind, head
        return self._by_start(index, *args)

    def common(self, index: Tensor, weight: Tensor, backend: str) -> Tensor:
        """Sums a weight over the common neighbours of each pair. ``weight``
        has an entry for each distinct degree."""
        targets = index[1] + self.shift if self.shift else index[1]
        return self._run(backend, 'common', weight, index[0], targets)

    def rows(
        self,
        nodes: Tensor,
        back: bool,
        weights: Weights,
        head: PathHead,
        backend: str,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Scores the pairs that a path or a link joins, for as many of
        ``nodes`` as fit in memory. Those are targets if ``back``. Returns the
        offsets, the columns, the logits, and which pairs are links."""
        first = 0 if back else self.shift
        size = self.shape[not back]
        starts = nodes + back * self.shift
        deep = bool(weights.node[0, :, 1].any())
        bound = torch.full_like(starts, size)
        if len(starts) > 1:
            bound = self._reach[deep][starts].clamp(max=size)
        count = max(1, int((bound.cumsum(0) <= _ROOM).sum()))
        args = starts[:count], back, (first, first + size), bound[:count]
        return self._run(backend, 'rows', weights, self.kind, head, *args)
