"""The arrays that the history kernels read.

Events are numbered in the order of time. A query sees those below its
*position*. A *series* is a list of events: with ``N`` nodes, series ``v`` has
the events out of node ``v``, series ``N + v`` those into it, and series
``2 N + s`` those from a node to its neighbour in slot ``s``.

With types, each of those is split into *parts*, one for each relation that it
has. The parts are series too, and follow the others.

A pair's *record* is made of blocks of :data:`LANES` numbers. Six describe a
series each, and three hold the sums over the walks of 1, 2 and 3 steps. The
other six depend on the relation that is asked for.
"""

from typing import NamedTuple

from torch import Tensor

LANES = 16
#: The block of a series starts with this many decayed sums: six of its events,
#: and two each of its distinct pairs, its weights and its dislikes.
SUMS = 12
PAIRS, WEIGHTS, DISLIKES = 6, 8, 10
#: The next two lanes are ``1 / (age + min_age)`` of its last contact and of
#: its first event. A *contact* is an event that is no dislike.
LAST, FIRST = 12, 13
#: A pair's blocks end with ``1 / (1 + k)``, where ``k`` counts the events
#: that the source, and then the target, has sent since the last contact.
SINCE = 14
SOURCE_OUT, SOURCE_IN, TARGET_OUT, TARGET_IN, FORWARD, BACKWARD = range(6)
WALKS = 6
#: The parts of the series ``SOURCE_OUT``, ``TARGET_IN`` and ``FORWARD``.
SOURCE_AS, TARGET_AS, TRIPLE = 9, 10, 11
#: The pair's latest events, each weighed by what its relation says about the
#: one that is asked for. The last lane is 1 for a loop.
RELATED = 12
#: Two blocks hold the walks of 1 and 2 steps, each continued by one of the
#: target's latest events of that relation.
ENDINGS = 13
BLOCKS = 15
RECORD = BLOCKS * LANES
#: How many events are read in each direction for ``RELATED``, and for
#: ``ENDINGS``. Such a last step has half its weight at the age ``ENDING_AGE``.
RELATED_DEPTH, ENDING_DEPTH, ENDING_AGE = 64, 24, 0.04
#: This entry is 1 if the pair's last contact came from the target.
UNANSWERED = TARGET_OUT * LANES + SINCE


class Events(NamedTuple):
    """A history, laid out so that any moment of it can be read at once. An
    *entry* is an event in a series, so each event has three, or six with
    types."""

    #: Series ``k`` has the entries from ``start[k]`` to ``start[k + 1]``.
    start: Tensor
    #: Each entry's event, its time, and the series' decayed sums at that time.
    event: Tensor
    clock: Tensor
    sums: Tensor
    #: The time of the series' last contact until then, or ``-inf``.
    contact: Tensor
    #: For the entries of the nodes' series: the event's other end, the pair's
    #: next event, and the pair's total weight until then.
    partner: Tensor
    successor: Tensor
    strength: Tensor
    #: Node ``v`` has the slots from ``ptr[v]`` to ``ptr[v + 1]``, one for each
    #: neighbour in ascending order. A slot's mirror leads back.
    ptr: Tensor
    neighbor: Tensor
    mirror: Tensor
    #: Series ``k`` has the parts from ``split[k]`` to ``split[k + 1]``, by
    #: their relations in ascending order. Both are empty without types.
    split: Tensor
    part_type: Tensor
    #: Each event's source, and its relation, which is -1 for a dislike.
    origin: Tensor
    event_type: Tensor


class Recipe(NamedTuple):
    """How records are made from events, and columns from records.

    A step leads from a node to one of its latest partners. Its weight is
    ``way * by_place * (1 + by_strength * (|strength| - 1)) / (1 + by_age *
    age)``, and a walk multiplies the weights of its steps. It is also divided
    by ``(1 + degree) ** by_degree`` of each node that it passes.
    """

    #: ``[SUMS]``: how fast each sum decays.
    rate: Tensor
    min_age: Tensor
    #: ``[3]``: how many partners each step takes in each direction, and how
    #: many entries it reads at most to find them.
    width: Tensor
    depth: Tensor
    #: ``[3, 2, 2, LANES]``: by step, by direction, and by liked or disliked.
    way: Tensor
    #: ``[max(width), LANES]``: by the number of later partners.
    by_place: Tensor
    by_strength: Tensor
    by_age: Tensor
    by_degree: Tensor
    #: Column ``f`` is ``log(1 + gain[f] * record[column[f]])``.
    column: Tensor
    gain: Tensor
    #: ``[R]``: the group of each relation. Rare relations share one.
    group: Tensor
    #: ``[G, G, 2, LANES]``: the weights in ``RELATED``, by the group that is
    #: asked for, by that of the past event, and by its direction.
    related: Tensor
    related_rate: Tensor


class Moments(NamedTuple):
    """Sources, each with the number of events that it sees and its time."""

    source: Tensor
    position: Tensor
    now: Tensor
