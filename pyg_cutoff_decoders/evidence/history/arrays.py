"""The arrays that the history kernels read.

Events are numbered in the order of time. A query sees those below its
*position*. A *series* is a list of events: with ``N`` nodes, series ``v`` has
the events out of node ``v``, series ``N + v`` those into it, and series
``2 N + s`` those from a node to its neighbour in slot ``s``.

A pair's *record* is nine blocks of :data:`LANES` numbers. Six blocks describe
a series each, and three hold the sums over the walks of 1, 2 and 3 steps.
"""

from typing import NamedTuple

from torch import Tensor

LANES = 16
#: The block of a series starts with this many decayed sums: six of its events,
#: and two each of its distinct pairs, its weights and its dislikes.
SUMS = 12
PAIRS, WEIGHTS, DISLIKES = 6, 8, 10
#: The next two lanes are ``1 / (age + min_age)`` of its last and first event.
LAST, FIRST = 12, 13
#: A pair's blocks end with ``1 / (1 + k)``, where ``k`` counts the events
#: that the source, and then the target, has sent since the last one.
SINCE = 14
SOURCE_OUT, SOURCE_IN, TARGET_OUT, TARGET_IN, FORWARD, BACKWARD = range(6)
WALKS = 6
RECORD = 9 * LANES
#: This entry is 1 if the pair's last event came from the target.
UNANSWERED = TARGET_OUT * LANES + SINCE


class Events(NamedTuple):
    """A history, laid out so that any moment of it can be read at once. An
    *entry* is an event in a series, so each event has three."""

    #: Series ``k`` has the entries from ``start[k]`` to ``start[k + 1]``.
    start: Tensor
    #: Each entry's event, its time, and the series' decayed sums at that time.
    event: Tensor
    clock: Tensor
    sums: Tensor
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


class Moments(NamedTuple):
    """Sources, each with the number of events that it sees and its time."""

    source: Tensor
    position: Tensor
    now: Tensor
