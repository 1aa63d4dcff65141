"""Which of a pair's counts the head of the history term reads."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels.events import (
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
)  # fmt: skip
from ...ops.history import FACTOR, RATES
from ..head import Head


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

# The lanes of each block of a record that are features. In a series, the lanes
# 0 to 5 count its events at ever shorter half-lives.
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
#: The block and the lane of each feature. Stored fits depend on this order.
FEATURES = [
    (block, lane)
    for table in (_COUNTS, _WEIGHTED)
    for block, lanes in table.items()
    for lane in lanes
]

_POPULAR = {(TARGET_IN, 2): 1.0, (TARGET_IN, 0): 0.01}
#: Simple rules, as linear weights of the features.
HEURISTICS = {
    'recently_popular': _POPULAR,
    'last_contact': {(FORWARD, LAST): 100.0, (TARGET_IN, 2): 0.01},
}
#: What a fit starts from, for new pairs and for repeats.
NEW_PRIOR = {
    (TARGET_IN, 0): 0.3,
    (TARGET_IN, 2): 0.5,
    (TARGET_IN, DISLIKES): -0.3,
    (BACKWARD, LAST): 0.2,
    (WALKS + 1, 0): 0.3,
    (WALKS + 2, 0): 0.3,
}
REPEAT_PRIOR = NEW_PRIOR | {(FORWARD, 0): 0.5, (FORWARD, LAST): 0.4}


def linear_head(weights: dict[tuple[int, int], float]) -> Head:
    """Returns the head with these ``weights`` of the features."""
    linear = [weights.get(feature, 0.0) for feature in FEATURES]
    return Head.from_linear(torch.tensor(linear, device='cpu').float())


def _gain(block: int, lane: int) -> float:
    """Returns the factor that brings the small values of a lane near 1, below
    which ``log(1 + x)`` no longer tells ratios."""
    if block >= WALKS:
        return (10, 30, 100)[block - WALKS]
    return 4 if lane < LAST else 1 if lane < SINCE else 30


@functools.cache
def recipe(period: bool, dtype: torch.dtype) -> Recipe:
    """Returns how the features are computed, for the links of a ``period`` or
    else for the next event."""

    def tensor(values: object, dtype: torch.dtype = dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype, device='cpu')

    # All links of a source in a period share one walk, so it can be wider.
    width = [48, 24, 8] if period else [16, 8, 3]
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
        column=tensor([a * LANES + b for a, b in FEATURES], torch.long),
        gain=tensor([_gain(*feature) for feature in FEATURES]),
    )  # fmt: skip
