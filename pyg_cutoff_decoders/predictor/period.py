"""How far ahead a predictor looks."""

from typing import Any, NamedTuple

import torch

from ..edges.edge_set import EdgeSet
from ..edges.folds import ages, is_ordered
from ..evidence.history.settings import read_horizon

# The largest share of the rows that a fold hides to match `num_new_links`.
_MOST = 0.4


class Period(NamedTuple):
    """What the user has said of the period. Each field may be ``None``."""

    #: Its length, in the units of the graph's times.
    horizon: float | None
    #: Its distinct links, and the share of the latest rows that has as many.
    num_links: float | None
    share: float | None


def read_period(
    graph: EdgeSet, repeats: bool, horizon: Any, num_links: float | None
) -> Period:
    """Reads the arguments ``horizon`` and ``num_new_links``."""
    if length := read_horizon(horizon, graph):
        if length > (span := float(ages(graph).max())) / 2:
            raise ValueError(
                f"'horizon' must be at most half of the time that the links "
                f'span, as the model learns from the last such period (got '
                f'{horizon!r}, which is {length / (span or length):.0%} of it '
                f'or more); pass a shorter one, or older links too'
            )
        return Period(length, None, None)
    if num_links is None or not is_ordered(graph):
        return Period(None, num_links, None)
    # A link is in a period by its last row, or without repeats by its first.
    link, count = graph.link_ids()
    age = ages(graph)
    way = 'amin' if repeats else 'amax'
    own = age.new_zeros(count).scatter_reduce_(
        0, link, age, way, include_self=False
    )
    start = torch.kthvalue(own, min(count, round(num_links))).values
    share = float((age <= start).double().mean())
    return Period(None, num_links, min(share, _MOST))
