"""Earlier events as evidence."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ..base import Evidence, Reason
from ..head import Head
from .arrays import Moments
from .columns import COLUMNS, NEW_PRIOR, REPEAT_PRIOR, STRENGTH_PRIOR, recipe
from .layout import Timeline, Units
from .reasons import recent_events


class History(Evidence):
    """Decayed counts of the events before a query's time: those of the pair,
    those of each end, and the walks through each node's latest partners.

    Args:
        graph: The events.
        backend: The kernels.
        units: The :class:`Units` of a fit, or else the graph's own.
        horizon: The length of the period to predict, or 0 for the next event.
        repeats: Whether known pairs can be links again.
    """

    kind = 'history'
    names = list(COLUMNS)

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        units: Sequence[float] | None = None,
        horizon: float = 0.0,
        repeats: bool = False,
    ) -> None:
        super().__init__(graph, backend)
        fitted = None if units is None else Units(*units)
        self.timeline = Timeline(graph, fitted, backend)
        self.horizon = horizon
        self.repeats = repeats
        rule = (REPEAT_PRIOR if repeats else NEW_PRIOR) | STRENGTH_PRIOR
        self.start = {f'history.{name}': x for name, x in rule.items()}

    def state(self) -> dict[str, Any]:
        return {
            'units': list(self.timeline.units),
            'horizon': self.horizon,
            'repeats': self.repeats,
        }

    @property
    def is_ordered(self) -> bool:
        """Whether the fitted events had more than one time."""
        return self.timeline.units.duration < math.inf

    @property
    def period(self) -> bool:
        """Whether it predicts the links of a period that starts at the last
        event which a query sees, and not an event at the query's time."""
        return self.horizon > 0 or not self.is_ordered

    def moments(self, node: Tensor, time: Tensor | None) -> Moments:
        return self.timeline.moments(node, time, self.period)

    def _asks_sources(self, query: Query) -> bool:
        # An undirected link is scored from the end that asks.
        is_arc = self.graph.directed or self.graph.bipartite
        return query.reverse and bool(is_arc)

    def _read(self, query: Query, nodes: Tensor, head: Head | None) -> Tensor:
        """Returns the columns of ``[Q, C]`` or ``[1, C]`` candidates, or with
        a ``head`` their scores."""
        if self._asks_sources(query):  # Walks start at the source of a pair.
            found = self._read(*query.each(nodes), head)
            return found[:, 0].unflatten(0, nodes.shape)
        line = self.timeline
        moments = self.moments(query.node, query.time)
        args = recipe(self.period, line.dtype), moments, nodes + line.shift
        if head is None:
            return line.rows(*args, self.backend)
        blocks = head.to(line.dtype).blocks()
        first, *rest = (line.rows(*args, self.backend, x) for x in blocks)
        return sum(rest, first)

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        return self._read(query, nodes, None)

    def scores(self, query: Query, nodes: Tensor, head: Head) -> Tensor:
        if len(head.offset) > 1:
            return super().scores(query, nodes, head)
        return self._read(query, nodes, head)

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        if len(head.offset) > 1:
            return super().rows(query, head, needed)
        size = self.graph.shape[not query.reverse]
        others = torch.arange(size, device='cpu')
        if not self._asks_sources(query):
            return self._read(query, others[None], head)
        # This walks from every source, once for each distinct time.
        if query.time is None:
            return self._read(Query(others), query.node[None], head).T
        out = self.timeline.events.sums.new_empty(len(query.node), size)
        for instant in query.time.unique():
            mine = query.time == instant
            sources = Query(others, time=instant.expand(size))
            out[mine] = self._read(sources, query.node[None, mine], head).T
        return out

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        return recent_events(self.graph, self.timeline, source, target, k)
