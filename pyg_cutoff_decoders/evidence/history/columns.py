"""Which counts of a pair's record are columns of the history."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..head import UNITS, Head
from .arrays import (
    BACKWARD,
    DISLIKES,
    FIRST,
    FORWARD,
    LANES,
    LAST,
    PAIRS,
    SINCE,
    SOURCE_IN,
    SOURCE_OUT,
    TARGET_IN,
    TARGET_OUT,
    WALKS,
    WEIGHTS,
    Recipe,
)
from .layout import FACTOR, RATES


class Walk(NamedTuple):
    """One way to weigh the walks through each node's latest partners."""

    #: A letter for each step. It follows an event out of a node (o), into it
    #: (i), either of the two (a), or a dislike that the node has stated (d).
    steps: str
    #: The powers of a partner's place and of a node's degree that divide it.
    by_place: float = 0
    by_degree: float = 0
    #: A step has half its weight at the age ``FACTOR ** -level``.
    level: int | None = None
    by_strength: bool = False


_WALKS = [
    Walk('aaa', by_degree=0.5),
    Walk('aaa', by_place=1),
    Walk('aaa', by_degree=0.25, level=2),
    Walk('aaa', level=4),
    Walk('oio', by_place=0.5, by_degree=0.25),
    Walk('ooo', by_place=1),
    Walk('iio', by_place=1),
    Walk('ioi', by_place=1),
    Walk('aaa', by_degree=0.5, by_strength=True),
    Walk('ad-'),
    Walk('aad', by_degree=0.5),
    Walk('aaa', by_degree=0.25, level=3),
    Walk('aaa', by_degree=0.5, level=1),
    Walk('aaa', level=5),
    Walk('iaa', level=4),
    Walk('oaa', level=4),
]

_SERIES = {
    SOURCE_OUT: 'source_out',
    SOURCE_IN: 'source_in',
    TARGET_OUT: 'target_out',
    TARGET_IN: 'target_in',
    FORWARD: 'forward',
    BACKWARD: 'backward',
}
# What the lanes of a series count. A number stands for a half-life, which is
# ``FACTOR ** -number`` of the fitted history.
_LANES = (
    'events_0 events_1 events_2 events_3 events_4 events_5 pairs pairs_2 '
    'weights_0 weights_2 dislikes_0 dislikes_2 last first since since_target'
).split()
# The lanes of each block of a record that are columns.
_COUNTS = {
    SOURCE_OUT: [0, 2, 4, PAIRS, LAST, DISLIKES],
    SOURCE_IN: [0, 3, LAST],
    TARGET_OUT: [*range(6), PAIRS, LAST, SINCE, DISLIKES],
    TARGET_IN: [*range(8), LAST, FIRST, DISLIKES, DISLIKES + 1],
    FORWARD: [*range(6), LAST, FIRST, SINCE, SINCE + 1, DISLIKES],
    BACKWARD: [0, 2, 3, 4, 5, LAST, SINCE, SINCE + 1, DISLIKES],
    WALKS: [1, 5, 6],
    WALKS + 1: [*range(8), 9, *range(11, 16)],
    WALKS + 2: [*range(5), 10, 11, 12],
}
_WEIGHTED = {
    SOURCE_OUT: [WEIGHTS],
    TARGET_OUT: [WEIGHTS],
    TARGET_IN: [WEIGHTS, WEIGHTS + 1],
    FORWARD: [WEIGHTS, WEIGHTS + 1],
    BACKWARD: [WEIGHTS],
    WALKS + 1: [8],
    WALKS + 2: [8],
}


def _name(block: int, lane: int) -> str:
    if block < WALKS:
        return f'history.{_SERIES[block]}_{_LANES[lane]}'
    return f'history.steps_{1 + block - WALKS}_walk_{lane}'


#: The block and the lane of each column. Checkpoints depend on this order.
COLUMNS = {
    _name(block, lane): (block, lane)
    for table in (_COUNTS, _WEIGHTED)
    for block, lanes in table.items()
    for lane in lanes
}

#: Simple rules, as weights of the columns.
HEURISTICS = {
    'recently_popular': {'target_in_events_2': 1, 'target_in_events_0': 0.01},
    'last_contact': {'forward_last': 100, 'target_in_events_2': 0.01},
}
#: What a fit starts from, for new pairs and for repeats.
NEW_PRIOR = {
    'target_in_events_0': 0.3,
    'target_in_events_2': 0.5,
    'target_in_dislikes_0': -0.3,
    'backward_last': 0.2,
    'steps_2_walk_0': 0.3,
    'steps_3_walk_0': 0.3,
}
REPEAT_PRIOR = NEW_PRIOR | {'forward_events_0': 0.5, 'forward_last': 0.4}
#: What makes the size of a weight count before any fit.
STRENGTH_PRIOR = {
    'steps_2_walk_8': 0.3,
    'steps_3_walk_8': 0.3,
    'forward_weights_0': 0.3,
}


def linear_head(weights: Mapping[str, float]) -> Head:
    """Returns the head with these ``weights`` of the columns."""
    linear = [weights.get(name.partition('.')[2], 0.0) for name in COLUMNS]
    return Head.from_linear(linear, UNITS)


def _gain(block: int, lane: int) -> float:
    """Returns the factor that brings the small values of a lane near 1, below
    which ``log(1 + x)`` no longer tells ratios."""
    if block >= WALKS:
        return (10, 30, 100)[block - WALKS]
    return 4 if lane < LAST else 1 if lane < SINCE else 30


@functools.cache
def recipe(period: bool, dtype: torch.dtype) -> Recipe:
    """Returns how the columns are computed, for the links of a ``period`` or
    else for the next event."""

    def tensor(values: object, dtype: torch.dtype = dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype, device='cpu')

    # All links of a source in a period share one walk, so it can be wider.
    width = [48, 24, 8] if period else [16, 8, 3]
    used = COLUMNS.values()
    letters = [['ao', 'd'], ['ai', '']]
    return Recipe(
        rate=tensor(RATES),
        min_age=tensor(1e-4 if period else 1e-7, torch.float64),
        width=tensor(width, torch.long),
        depth=tensor(width, torch.long) * 6,
        way=tensor([
            [[[w.steps[k] in x for w in _WALKS] for x in xs] for xs in letters]
            for k in range(3)
        ]),
        by_place=tensor([
            [(1 + k) ** -w.by_place for w in _WALKS] for k in range(width[0])
        ]),
        by_strength=tensor([w.by_strength for w in _WALKS]),
        by_age=tensor([FACTOR**w.level if w.level else 0 for w in _WALKS]),
        by_degree=tensor([w.by_degree for w in _WALKS]),
        column=tensor([a * LANES + b for a, b in used], torch.long),
        gain=tensor([_gain(*column) for column in used]),
    )  # fmt: skip
