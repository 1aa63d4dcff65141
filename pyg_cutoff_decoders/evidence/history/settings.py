"""What a fit of the history remembers beside its head."""

import datetime
import math
import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...inputs.checks import check_number
from .layout import Units, scramble

_DURATION = re.compile(r'.*[A-Za-z:].*(?<![\d ][mM])')


class Settings(NamedTuple):
    """The numbers that a fit depends on. All are stored as floats."""

    duration: float
    num_events: float
    weight: float
    #: The length of the period that is predicted, or 0 for the next event.
    horizon: float
    repeats: float
    #: The place of the heuristic in ``HEURISTICS``, or -1 for a fitted head.
    heuristic: float
    #: The fit's last event is at ``origin + end``. A float alone cannot hold a
    #: date in nanoseconds.
    origin: float
    end: float
    #: See :class:`Units`.
    longest_gap: float = math.inf
    all_contacts: float = True

    @property
    def units(self) -> Units:
        return Units(*self[:3], *self[8:])

    def to_tensor(self) -> Tensor:
        """Returns the bits as integers, which ``Module.half`` leaves alone."""
        return torch.from_numpy(np.array(self, np.float64).view(np.int64))

    @staticmethod
    def from_tensor(bits: Tensor) -> 'Settings':
        return Settings(*bits.cpu().view(torch.float64).tolist())


def since(origin: float, time: Tensor) -> Tensor:
    """Returns ``time - origin`` as floats, without rounding large integers."""
    whole = 0 if time.is_floating_point() else int(origin)
    return (time - whole).double() - (origin - whole)


def event_keys(
    events: EdgeSet, origin: float, undirected: bool, typed: bool
) -> Tensor:
    """Returns a hash of each event's ends, time and any type, on the CPU."""
    assert events.time is not None
    index = events.edge_index.cpu()
    if undirected:
        index = index.sort(dim=0).values
    if typed and events.edge_type is not None:
        index = torch.vstack([index, events.edge_type.cpu()])
    return scramble(*index, since(origin, events.time.cpu()).view(torch.long))


def _nanoseconds(duration: Any) -> float:
    import pandas  # Only its tables bring dates.

    try:
        # Pandas would read bare digits as nanoseconds, and '1m' as a minute.
        if isinstance(duration, str) and not _DURATION.fullmatch(duration):
            raise ValueError
        return pandas.Timedelta(duration) / pandas.Timedelta(1, 'ns')
    except ValueError:
        raise ValueError(
            f"'horizon' must be a duration of a fixed length, such as '30D', "
            f"'12h' or '15min' (got {duration!r})"
        ) from None


def read_horizon(horizon: Any, graph: EdgeSet) -> float:
    """Returns ``horizon`` in the unit of the graph's times, or 0 for none."""
    if horizon is None:
        return 0.0
    if graph.time is None:
        raise ValueError(
            "'horizon' was given, but the graph has no times; pass 'time' too"
        )
    if isinstance(horizon, (str, datetime.timedelta, np.timedelta64)):
        if graph.time_dtype is None:
            raise TypeError(
                f"'horizon' must be a number in the unit of the times, unless "
                f'they are datetimes (got {horizon!r})'
            )
        length = _nanoseconds(horizon)
    elif graph.time_dtype is not None:
        raise TypeError(
            f"'horizon' must be a duration such as '30D', as the times are "
            f'dates (got {horizon!r})'
        )
    else:
        length = check_number(horizon, 'horizon')
    if not 0 < length < math.inf:
        raise ValueError(
            f"'horizon' must be a duration above 0, or None for the next "
            f'event (got {horizon!r})'
        )
    return length
