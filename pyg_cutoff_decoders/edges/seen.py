"""What a model has seen, and so which edges it knows of."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .edge_set import EdgeSet
from .splits import are_edges


class Earlier(NamedTuple):
    """Events that count only for later queries. A query leaves out a link if
    the weights of the link's earlier events add up to 0 or less."""

    events: EdgeSet


class TimedFit(NamedTuple):
    """The fit of a model that reads only the events before a query's time."""

    #: Returns which events of the model's graph came after the fit's.
    is_later: Callable[[], Tensor]
    #: Returns which of some events the fit has seen. A heuristic has no fit.
    has_seen: Callable[[EdgeSet], Tensor] | None


class Seen(NamedTuple):
    """All that a model states about the links that it has seen."""

    #: The edges that its scores are counted from, if it holds any.
    graph: EdgeSet | None = None
    #: What an error calls the model.
    owner: str = 'the model'
    #: Whether a pair that it has seen can be a link again.
    repeats: bool = False
    #: Its fit, if it answers each query at the query's own time.
    fit: TimedFit | None = None
    #: What the models that are added to it have seen.
    others: tuple['Seen', ...] = ()

    def beside(self, other: 'Seen') -> 'Seen':
        """Returns what the sum of two models has seen. If one of them reads
        times or predicts repeats, so does the sum."""
        first, second = sorted(
            [self, other], key=lambda x: (x.fit is None, not x.repeats)
        )
        rest = *first.others, second._replace(others=()), *second.others
        return first._replace(others=rest)

    def check_time(self, time: object) -> None:
        """Raises if a ``time`` was given that the model cannot read."""
        if time is not None and self.fit is None:
            raise TypeError(
                "'time' was given, but this decoder's scores do not change "
                "with time; use 'HistoryDecoder' on a graph with times, or "
                'leave it out'
            )
        if self.graph is not None:
            self.graph.check_times(time, 'time')

    def known(self, timed: bool = False) -> list[EdgeSet | Earlier]:
        """Returns the edges that a ranking leaves out, for queries that may be
        ``timed``. With repeats, these are the dislikes alone."""
        others = [] if self.repeats else self.others
        return [x for seen in (self, *others) for x in seen._known(timed)]

    def _known(self, timed: bool) -> list[EdgeSet | Earlier]:
        graph = self.graph
        if graph is None or (self.repeats and graph.edge_weight is None):
            return []
        if not timed or self.fit is None:
            return [dislikes(graph) if self.repeats else graph]
        # Leaving later events out of a list would give them away.
        graph = graph.select(~self.fit.is_later())
        time, typed = graph.time, graph.edge_type is not None
        assert time is not None
        if self.repeats:
            assert graph.edge_weight is not None
            bad = graph.select(graph.edge_weight <= 0)
            disliked = are_edges(graph, bad, graph.directed is False, typed)
            return [Earlier(graph.select(disliked))]
        # Any earlier event makes its pair known, so the first is enough.
        pair = graph.row_keys(False, typed).unique(return_inverse=True)[1]
        first = time.scatter_reduce(0, pair, time, 'amin', include_self=False)
        graph = graph.replace(edge_weight=torch.zeros_like(pair))
        return [Earlier(graph.select(time == first[pair]))]


def dislikes(graph: EdgeSet) -> EdgeSet:
    """Returns the rows of the pairs whose weights add up to 0 or less."""
    typed = graph.edge_type is not None
    liked = graph.without_dislikes(False, typed)
    if liked is graph:
        return graph.select(slice(0))
    return graph.select(~are_edges(graph, liked, False, typed))
