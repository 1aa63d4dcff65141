"""Earlier events as evidence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ..base import Evidence, Reason
from ..head import UNITS, Head
from .arrays import Moments
from .columns import (
    COLUMNS,
    STRENGTH_PRIOR,
    TYPED_COLUMNS,
    prior,
    recipe,
    relation_weights,
)
from .layout import Timeline, Units
from .reasons import recent_events
from .relations import count_confidence


class History(Evidence):
    """Decayed counts of the events before a query's time: those of the pair,
    those of each end, and the walks through each node's latest partners.

    Args:
        graph: The events.
        backend: The kernels.
        units: The :class:`Units` of a fit, or else the graph's own.
        horizon: The length of the period to predict, or 0 for the next event.
        repeats: Whether known pairs can be links again.
        num_relations: The relations that it tells apart, or 0.
        relations: What :func:`count_confidence` gave for a fit.
        sample: Without those, the events to count them on.
    """

    kind = 'history'

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        units: Sequence[float] | None = None,
        horizon: float = 0.0,
        repeats: bool = False,
        num_relations: int = 0,
        relations: Sequence[Tensor] | None = None,
        sample: int = 100_000,
    ) -> None:
        super().__init__(graph, backend)
        typed = num_relations > 0
        fitted = None if units is None else Units(*units)
        self.timeline = line = Timeline(graph, fitted, backend, typed=typed)
        self.horizon = horizon
        self.repeats = repeats
        self.num_relations = num_relations
        self.names = list(TYPED_COLUMNS if typed else COLUMNS)
        self.recipe = recipe(self.period, typed, line.dtype)
        self.prior = prior(repeats, typed)
        if typed:
            relations = relations or count_confidence(
                line, num_relations, sample
            )
            group, confidence = relations
            related = relation_weights(confidence)
            self.recipe = self.recipe._replace(group=group, related=related)
            if not torch.eq(*line.index).any():
                # A fit would see too few loops to learn that there are none.
                self.prior['is_loop'] = -3
        self.relations = relations
        rule = self.prior | STRENGTH_PRIOR
        self.start = {f'history.{name}': x for name, x in rule.items()}
        # No fit may learn that a dislike counts in favour of its own pair.
        own = ('forward_dislikes', 'triple_dislikes')
        parts = ['dislikes'] if repeats else own
        self.fixed = [x for x in self.names if any(y in x for y in parts)]

    def state(self) -> dict[str, Any]:
        return {
            'units': list(self.timeline.units),
            'horizon': self.horizon,
            'repeats': self.repeats,
            'num_relations': self.num_relations,
            'relations': self.relations and list(self.relations),
        }

    def recounted(self, graph: EdgeSet) -> 'History':
        # A fit counts many folds, so each takes a smaller sample.
        settings = self.state()
        settings.update(relations=None, sample=20_000)
        return History(graph, self.backend, **settings)

    def linear_head(self, weights: Mapping[str, float]) -> Head:
        """Returns the head with these ``weights`` of the columns."""
        linear = [weights.get(x.partition('.')[2], 0.0) for x in self.names]
        return Head.from_linear(linear, UNITS, max(1, self.num_relations))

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

    def _read(
        self, query: Query, nodes: Tensor, types: Tensor, head: Head | None
    ) -> Tensor:
        """Returns the columns of the ``[Q, C]`` or ``[1, C]`` destinations of
        sources, or with a ``head`` their scores."""
        line = self.timeline
        moments = self.moments(query.node, query.time)
        how = self.recipe
        if head is not None and head.is_linear:  # A rule may need no walk.
            if not head.linear[['steps' in x for x in self.names]].any():
                how = how._replace(depth=0 * how.depth)
        args = how, moments, nodes + line.shift, types, self.backend
        if head is None:
            return line.rows(*args)
        blocks = head.to(line.dtype).blocks()
        first, *rest = (line.rows(*args, x) for x in blocks)
        return sum(rest, first)

    def _listed(
        self, query: Query, nodes: Tensor, head: Head | None
    ) -> Tensor:
        if self._asks_sources(query):  # Walks start at the source of a pair.
            found = self._listed(*query.each(nodes), head)
            return found[:, 0].unflatten(0, nodes.shape)
        return self._read(query, nodes, types_of(query)[:, None], head)

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        return self._listed(query, nodes, None)

    def scores(self, query: Query, nodes: Tensor, head: Head) -> Tensor:
        return self._listed(query, nodes, head)

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        size = self.graph.shape[not query.reverse]
        others = torch.arange(size, device='cpu')
        if not self._asks_sources(query):
            return self._listed(query, others[None], head)
        # This walks from every source, once for each distinct time.
        out = self.timeline.events.sums.new_empty(len(query.node), size)
        times = 0 * query.node if query.time is None else query.time
        types = types_of(query)
        for instant in times.unique():
            mine = (times == instant).nonzero()[:, 0]
            mine = mine[types[mine].argsort(stable=True)]
            time = None if query.time is None else instant.expand(size)
            asked = query.node[None, mine], types[None, mine]
            out[mine] = self._read(Query(others, time=time), *asked, head).T
        return out

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        triple = source, relation, target
        return recent_events(self.graph, self.timeline, *triple, k)


def types_of(query: Query) -> Tensor:
    """Returns the relation of each query, or 0 for each."""
    return 0 * query.node if query.edge_type is None else query.edge_type
