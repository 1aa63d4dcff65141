"""A graph to embed, and points at which to look at it."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels.pairs import Edges
from ..ops.backend import call_kernel
from ..ops.scan import Scan
from ..pairs.space import PairSpace


class Point(NamedTuple):
    """Vectors with ``logits = z @ diag(sign) @ z.T``."""

    z: Tensor
    sign: Tensor

    @property
    def width(self) -> int:
        return len(self.sign)


class Problem:
    """A graph without isolated nodes, given as its sorted pairs ``i < j``.

    ``tick`` is called every fraction of a second, and may raise.
    """

    def __init__(
        self,
        edges: Tensor,
        num_nodes: int,
        tick: Callable[[], None],
        backend: str = 'auto',
    ) -> None:
        self.edges, self.n, self.tick = edges, num_nodes, tick
        self.space = PairSpace(edges.new_empty(num_nodes, 0), None, None, True)
        self.keys = self.space.key(*edges)
        self.non_edges = self.space.pairs(self.keys)
        self.backend = backend
        #: How many non-edges a scan finds for each node.
        self.room = min(num_nodes, 12 + edges.size(1) // num_nodes)

    def scan(self, point: Point, rows: Tensor | slice = slice(None)) -> Scan:
        """Returns a scan of the non-edges in some ``rows``, in float64."""
        z = point.z.double()
        pairs = self.non_edges.select(rows)
        return Scan(z[rows] * point.sign, z, pairs, self.backend)

    def count_wrong(self, point: Point) -> int:
        """Counts the wrong pairs in float64, without a ``tick``."""
        scan = self.scan(point)
        return int(scan.tally(0.0).sum() + (scan.logits(self.keys) <= 0).sum())

    def steps(
        self, index: Tensor, z: Tensor
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yields runs of pairs, with a tick before each."""
        step = max(1 << 16, (1 << 27) // z.size(1))
        for first in range(0, max(1, index.size(1)), step):
            self.tick()
            part = slice(first, first + step)
            yield part, index[:, part].contiguous()

    def logits(self, point: Point, index: Tensor) -> Tensor:
        runs = self.steps(index, point.z)
        found = [self._run('forward', point, x, None, False) for _, x in runs]
        return torch.cat(found)

    def gradient(self, point: Point, index: Tensor, grad: Tensor) -> Tensor:
        """Returns the gradient of ``grad @ logits`` for the vectors."""
        found = (
            self._run('backward', point, pairs, grad[part], None, None)[0]
            for part, pairs in self.steps(index, point.z)
        )
        return reduce(Tensor.add_, found)

    def _run(self, name: str, point: Point, index: Tensor, *args: Any) -> Any:
        edges = Edges(point.z, None, point.sign, None, None, index)
        return call_kernel(self.backend, index, 'edge', name, edges, *args)
