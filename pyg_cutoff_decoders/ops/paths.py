"""The path operator: a graph, and sums over its short paths."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, decode, encode, sort_
from ..kernels import walks
from ..kernels.pairs import pointers
from ..kernels.walks import Head, Steps, Weights
from .backend import run_kernel

# The entries that one call for rows may return, unless one row has more.
_ROOM = 1 << 23


class PathGraph:
    """A graph's links, laid out on the CPU for counting paths along them."""

    @classmethod
    def of(cls, graph: EdgeSet, directed: bool) -> 'PathGraph':
        """Returns the layout of ``graph``, which is built once."""
        directed = directed and not graph.bipartite
        links = graph.without_dislikes(undirected=False)
        return graph.remember(
            ('paths', directed), (), lambda: cls(links, directed)
        )

    def __init__(self, graph: EdgeSet, directed: bool) -> None:
        self.size, self.shape = graph.num_nodes, graph.shape
        self.kind = walks.DIRECTED if directed else walks.SYMMETRIC
        # The destinations of a bipartite graph are numbered after its sources.
        self.shift = self.shape[0] if graph.bipartite else 0
        n = self.shift + self.shape[1]
        if graph.bipartite:
            self.kind = walks.BIPARTITE
            i, j = decode(graph.pair_keys(False), self.shape[1])
            j = j + self.shift
            keys = torch.cat([encode(i, j, n), sort_(encode(j, i, n))])
        else:
            keys = graph.pair_keys(undirected=True)
        start, to = decode(keys, n)
        proper = start != to
        keys, start, to = keys[proper], start[proper], to[proper]
        if graph.bipartite:
            way = 1 + (start >= self.shift)
        elif directed:
            arcs = graph.pair_keys(False)
            way = contains(arcs, keys) + 2 * contains(
                arcs, encode(to, start, n)
            )
        else:
            way = torch.full_like(to, 3)
        ptr = pointers(start, n)
        degree = to.new_zeros(n, 2).index_add_(
            0, start, torch.stack([way & 1, way >> 1], 1)
        )
        #: The distinct counts of neighbours.
        self.levels, level = ptr.diff().unique(return_inverse=True)
        self.steps = Steps(
            ptr, to.int(), way.to(torch.uint8), degree.double(), level.int()
        )
        # The walks of up to two steps, and of up to three, from each node.
        count = ptr.diff().double()
        self._reach = []
        for _ in range(2):
            count = torch.zeros_like(count).index_add_(0, start, 1 + count[to])
            self._reach.append(count.clamp(max=n).long())

    def arcs(self) -> Tensor:
        """``[2, E]``, with both directions of an undirected edge."""
        ptr, to, way = self.steps[:3]
        both = torch.stack(
            [torch.repeat_interleave(ptr.diff()), to - self.shift]
        )
        return both[:, way & 1 > 0]

    def degrees(self, ids: Tensor | slice, end: int) -> Tensor:
        """``[K, 2]``: the arcs out of and into sources (0) or targets (1)."""
        return self.steps.degree[end * self.shift :][: self.shape[end]][ids]

    def _run(self, backend: str, name: str, *args: Any) -> Any:
        return run_kernel(
            backend,
            self.levels,
            'paths',
            lambda k: getattr(k, name)(self.steps, *args),
        )

    def _by_start(self, index: Tensor, work: Callable[..., Any]) -> Any:
        # Walks start at the end with more neighbours, which is expanded once
        # for all of its pairs. A pair then costs the degree of its other end.
        i, j, level = index[0], index[1] + self.shift, self.steps.level
        a, b = level.index_select(0, i), level.index_select(0, j)
        back = (b > a) | ((b == a) & (j > i))
        start, end = j.where(back, i), i.where(back, j)
        if self.kind == walks.SYMMETRIC:
            back = torch.zeros_like(back)
        ids = torch.arange(len(i), device=i.device)
        order = decode(sort_(encode(2 * start + back, ids, len(i))), len(i))[1]
        found = work(*(x.index_select(0, order) for x in (start, end, back)))
        return [torch.empty_like(x).index_copy_(0, order, x) for x in found]

    def records(self, index: Tensor, weights: Weights, backend: str) -> Tensor:
        """``[E, FIELDS]``: see :mod:`..kernels.walks`."""
        args = backend, 'records', weights, self.kind
        return self._by_start(
            index, lambda *pairs: [self._run(*args, *pairs)]
        )[0]

    def listed(
        self, index: Tensor, weights: Weights, head: Head, backend: str
    ) -> tuple[Tensor, Tensor]:
        """The head's logits of listed pairs, and which are joined."""
        args = backend, 'listed', weights, self.kind, head
        return self._by_start(index, lambda *pairs: self._run(*args, *pairs))

    def common(self, index: Tensor, weight: Tensor, backend: str) -> Tensor:
        """The sum over common neighbours of a weight for each level."""
        targets = index[1] + self.shift if self.shift else index[1]
        return self._run(backend, 'common', weight, index[0], targets)

    def rows(
        self,
        nodes: Tensor,
        back: bool,
        weights: Weights,
        head: Head,
        backend: str,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The close and the joined pairs of the first ``nodes``, which are
        targets if ``back``: offsets, columns, logits, and which are joined."""
        first, size = (
            (0, self.shape[0]) if back else (self.shift, self.shape[1])
        )
        starts, deep = (
            nodes + back * self.shift,
            bool(weights.node[0, :, 1].any()),
        )
        bound = self._reach[deep][starts].clamp(max=size)
        count = max(1, int((bound.cumsum(0) <= _ROOM).sum()))
        args = starts[:count], back, (first, first + size), bound[:count]
        return self._run(backend, 'rows', weights, self.kind, head, *args)
