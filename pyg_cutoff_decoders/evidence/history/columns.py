"""Which counts of a pair's record are columns of the history."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .arrays import (
    BACKWARD,
    DISLIKES,
    ENDINGS,
    FIRST,
    FORWARD,
    LANES,
    LAST,
    PAIRS,
    RELATED,
    SINCE,
    SOURCE_AS,
    SOURCE_IN,
    SOURCE_OUT,
    TARGET_AS,
    TARGET_IN,
    TARGET_OUT,
    TRIPLE,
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
    SOURCE_AS: 'source_as',
    TARGET_AS: 'target_as',
    TRIPLE: 'triple',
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
_TYPED = {
    SOURCE_AS: [0, 1, 2, 3, 4, PAIRS, LAST],
    TARGET_AS: [0, 1, 2, 3, 4, PAIRS, LAST, WEIGHTS],
    TRIPLE: [*range(6), LAST, FIRST, WEIGHTS, DISLIKES],
    RELATED: [*range(LANES)],
    ENDINGS: [1, 2, 3, 5, 6, 11],
    ENDINGS + 1: [0, 1, 2, 4, 11],
}
# The half-life of each lane of ``RELATED``, and which of its four weights it
# takes: see :func:`relation_weights`.
_RELATED_LEVELS = [0, 2, 3, 4] * 4
_RELATED = 'for_source', 'for_target', 'reverse', 'sharp'


def _name(block: int, lane: int) -> str:
    if block in _SERIES:
        return f'history.{_SERIES[block]}_{_LANES[lane]}'
    if block == RELATED:
        name = f'related_{_RELATED[lane // 4]}_{_RELATED_LEVELS[lane]}'
        return f'history.{name if lane < LANES - 1 else "is_loop"}'
    if block >= ENDINGS:
        return f'history.steps_{2 + block - ENDINGS}_ending_{lane}'
    return f'history.steps_{1 + block - WALKS}_walk_{lane}'


def _columns(*tables: dict[int, list[int]]) -> dict[str, tuple[int, int]]:
    return {
        _name(block, lane): (block, lane)
        for table in tables
        for block, lanes in table.items()
        for lane in lanes
    }


#: The block and the lane of each column. Checkpoints depend on this order.
COLUMNS = _columns(_COUNTS, _WEIGHTED)
TYPED_COLUMNS = _columns(_COUNTS, _WEIGHTED, _TYPED)

#: Simple rules, as weights of the columns.
HEURISTICS = {
    'recently_popular': {'target_in_events_2': 1, 'target_in_events_0': 0.01},
    'last_contact': {'forward_last': 100, 'target_in_events_2': 0.01},
    'recent_triples': {
        'triple_events_1': 1,
        'forward_events_1': 0.5,
        'target_as_events_1': 0.01,
    },
}
_PRIOR = {
    'target_in_events_0': 0.3,
    'target_in_events_2': 0.5,
    'target_in_dislikes_0': -0.3,
    'backward_last': 0.2,
    'steps_2_walk_0': 0.3,
    'steps_3_walk_0': 0.3,
}


def prior(repeats: bool, typed: bool) -> dict[str, float]:
    """Returns the weights that a fit starts from."""
    own = 'triple' if typed else 'forward'
    weights = _PRIOR | {f'{own}_dislikes_0': -0.5 if repeats else -3}
    if repeats:
        weights |= {f'{own}_events_0': 0.5, f'{own}_last': 0.4}
    if typed:
        weights |= {
            'target_in_events_0': 0.1,
            'target_in_events_2': 0.1,
            'target_as_events_0': 0.3,
            'target_as_events_2': 0.3,
            'source_as_events_2': 0.3,
            'related_for_source_2': 0.3,
            'related_for_target_2': 0.3,
        }
    return weights


#: What makes the size of a weight count before any fit.
STRENGTH_PRIOR = {
    'steps_2_walk_8': 0.3,
    'steps_3_walk_8': 0.3,
    'forward_weights_0': 0.3,
}


def _gain(block: int, lane: int) -> float:
    """Returns the factor that brings the small values of a lane near 1, below
    which ``log(1 + x)`` no longer tells ratios."""
    if block in _SERIES:
        return 4 if lane < LAST else 1 if lane < SINCE else 30
    if block >= RELATED:
        return 30
    return (10, 30, 100)[block - WALKS]


def relation_weights(confidence: Tensor) -> Tensor:
    """Returns :attr:`Recipe.related`, from the ``[G, G, 2, 2]`` confidences
    of :mod:`.relations`."""
    reverse = torch.zeros_like(confidence[..., :1])
    reverse[:, :, 1, 0].fill_diagonal_(1)
    sharp = 10 * confidence.prod(dim=3, keepdim=True)
    weights = torch.cat([confidence, reverse, sharp], dim=3)
    weights = weights.repeat_interleave(LANES // 4, dim=3)
    weights[..., -1] = 0
    return weights


@functools.cache
def recipe(period: bool, typed: bool, dtype: torch.dtype) -> Recipe:
    """Returns how the columns are computed, for the links of a ``period`` or
    else for the next event. It has no weights of relations yet."""

    def tensor(values: object, dtype: torch.dtype = dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype, device='cpu')

    # All links of a source in a period share one walk, so it can be wider.
    # With types, the relation that is asked for makes the last step.
    width = [48, 24, 8] if period else [32, 32, 2] if typed else [16, 8, 3]
    used = (TYPED_COLUMNS if typed else COLUMNS).values()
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
        group=tensor([], torch.long),
        related=tensor([]).view(0, 0, 2, LANES),
        related_rate=tensor([RATES[level] for level in _RELATED_LEVELS]),
    )  # fmt: skip
