"""The history term of one timeline."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels.events import Queries
from ...ops.history import Timeline
from ..head import Head
from .features import recipe


class HistoryTerm(NamedTuple):
    """A head, and the events that it reads. Everything is on the CPU."""

    timeline: Timeline
    head: Head
    horizon: float
    backend: str

    @property
    def period(self) -> bool:
        """Whether it predicts the links of a period that starts at the last
        event which a query sees, and not an event at the query's time."""
        return self.horizon > 0 or not self.is_ordered

    @property
    def is_ordered(self) -> bool:
        """Whether the fitted events had more than one time."""
        return self.timeline.units.duration < math.inf

    def scores(self, queries: Queries, candidates: Tensor) -> Tensor:
        """Returns the scores of ``[Q, C]`` or ``[1, C]`` candidates, which are
        numbered as in the timeline."""
        head = self.head.to(self.timeline.events.sums)
        features = recipe(self.period, self.timeline.dtype)
        return self.timeline.rows(
            features, queries, candidates, self.backend, head
        )

    def _ask(
        self, source: Tensor, time: Tensor | None, target: Tensor
    ) -> Tensor:
        queries = self.timeline.queries(source, time, self.period)
        return self.scores(queries, target + self.timeline.shift)

    def listed(self, index: Tensor, time: Tensor | None) -> Tensor:
        """Returns the scores of pairs, each at its time."""
        return self._ask(index[0], time, index[1, :, None])[:, 0]

    def rows(self, sources: Tensor, time: Tensor | None) -> Tensor:
        """Returns the scores of ``sources`` with every destination."""
        size = self.timeline.num_nodes - self.timeline.shift
        return self._ask(sources, time, torch.arange(size, device='cpu')[None])

    def columns(
        self, targets: Tensor, time: Tensor | None, size: int
    ) -> Tensor:
        """Returns the scores of ``targets`` with each of ``size`` sources.
        This walks from every source, once for each distinct time."""
        sources = torch.arange(size, device='cpu')
        if time is None:
            return self._ask(sources, None, targets[None]).T.contiguous()
        out = self.timeline.events.sums.new_empty(len(targets), size)
        for instant in time.unique():
            mine = time == instant
            asked = sources, instant.expand(size), targets[None, mine]
            out[mine] = self._ask(*asked).T
        return out
