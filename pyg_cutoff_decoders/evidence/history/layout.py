"""Events in time, and what a query can see of them."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...edges.keys import decode, encode, union
from ...kernels.pairs import offsets, pointers
from ...ops.backend import run_kernel
from ..base import shift_of
from .arrays import Events, Moments, Recipe

#: Each half-life is this many times shorter than the one before. The first is
#: 1, the length of the fitted history.
FACTOR = 5.0
#: The rate of each decayed sum of :mod:`.arrays`. The first sum of
#: distinct pairs does not decay, so it is the degree.
RATES = [
    math.log(2) * FACTOR**level
    for level in (0, 1, 2, 3, 4, 5, -math.inf, 2, 0, 2, 0, 2)
]


class Units(NamedTuple):
    """What a fit measures in, so that the units of the data do not matter.

    Ages are read from a clock that runs from 0 to 1 over the fitted history.
    Half of that comes from the time that passes, and half from the events that
    happen. So a quiet spell, or one stray date, does not erase the past.
    """

    duration: float
    num_events: float
    #: The mean positive weight. With 0, only the signs of weights count.
    weight: float


def scramble(*columns: Tensor) -> Tensor:
    """Returns a 64-bit hash of each row of integer columns."""
    mixed = torch.zeros_like(columns[0])
    for column in columns:
        mixed = (mixed + column + 1) * -0x61C8864680B583EB
        mixed = (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D
    return mixed


def _in_order(*columns: Tensor) -> Tensor:
    """Returns the order that sorts by the first column, then by the next."""
    order = columns[-1].argsort(stable=True)
    for column in columns[-2::-1]:
        order = order[column[order].argsort(stable=True)]
    return order


def _listed_once(index: Tensor, time: Tensor, weight: Tensor) -> Tensor:
    """Returns which undirected events to keep. An event that is listed in both
    directions, with one time and one weight, counts once."""
    bits = time.view(torch.long), weight.view(torch.long)
    keys = scramble(index.amin(dim=0), index.amax(dim=0), *bits)
    owner = keys.unique(return_inverse=True)[1]
    up = index[0] < index[1]
    votes = torch.zeros_like(owner).index_add_(0, owner, 2 * up.long() - 1)
    return (votes[owner] >= 0) == up


class Timeline:
    """The events of a graph on the CPU, without loops, in the order of time.

    The destinations of a bipartite graph are numbered after its sources, from
    :attr:`shift` on. Without ``units``, the graph's own are taken.
    """

    def __init__(
        self,
        graph: EdgeSet,
        units: Units | None,
        backend: str,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.shift = shift_of(graph)
        self.num_nodes = self.shift + graph.shape[1]
        self.dtype = dtype
        source, target = graph.edge_index
        index = torch.stack([source, target + self.shift])
        time = 0 * index[0] if graph.time is None else graph.time
        weight = graph.edge_weight
        weight = (torch.ones_like(time) if weight is None else weight).double()
        kept = index[0] != index[1]
        undirected = graph.directed is False and not graph.bipartite
        if undirected:
            kept &= _listed_once(index, time, weight)
        row = kept.nonzero()[:, 0]
        index = index[:, row]
        if undirected:
            row = row.repeat(2)
            index = torch.cat([index, index.flip(0)], dim=1)
        # A walk takes a node's last partners. Within an instant those are the
        # strongest, and neither the order of the rows nor an id is favoured.
        strong = [] if graph.edge_weight is None else [weight[row]]
        order = _in_order(time[row], *strong, scramble(*index))
        #: For each event, its row in the graph.
        self.row = row[order]
        self.index = index[:, order]
        self.time = time[self.row]
        self.weight = weight[self.row]
        if units is None:
            duration = float(self._elapsed(self.time[-1:]).sum())
            liked = self.weight[self.weight > 0]
            units = Units(
                duration or math.inf,
                len(order) if duration else math.inf,
                float(liked.mean()) if strong and len(liked) else 0.0,
            )
        self.units = units
        self.clock = self._clock(self.time, self.position(self.time))
        self._lay_out(backend)

    def __len__(self) -> int:
        return len(self.time)

    def _elapsed(self, time: Tensor) -> Tensor:
        # Integers are subtracted first, as nanoseconds do not fit a float.
        return (time - self.time[:1]).double()

    def _clock(self, time: Tensor, position: Tensor) -> Tensor:
        elapsed = self._elapsed(time) / self.units.duration
        return (elapsed + position.double() / self.units.num_events) / 2

    def position(self, time: Tensor) -> Tensor:
        """Returns the number of events strictly before each time."""
        if time.is_floating_point() and not self.time.is_floating_point():
            time = time.ceil().clamp(-(2.0**63), 2.0**63 - 1024)
        return torch.searchsorted(self.time, time.to(self.time).contiguous())

    def _run(self, backend: str, name: str, *args: object) -> Tensor:
        return run_kernel(
            backend, self.clock, __package__, lambda k: getattr(k, name)(*args)
        )

    def _lay_out(self, backend: str) -> None:
        accumulate = partial(self._run, backend, 'accumulate')
        n, count, (source, target) = self.num_nodes, len(self), self.index
        slots = union(encode(source, target, n), encode(target, source, n))
        pair = torch.searchsorted(slots, encode(source, target, n))
        owners = (source, n), (target, n), (pair, len(slots))
        event = torch.cat([x.argsort(stable=True) for x, _ in owners])
        sizes = torch.cat([x.bincount(minlength=k) for x, k in owners])
        start = offsets(sizes)
        by_node, by_pair = event.split([2 * count, count])

        again = pair[by_pair].diff() == 0
        earlier, later = by_pair[:-1][again], by_pair[1:][again]
        successor = torch.full_like(source, count)
        successor[earlier] = later
        #: The pair's event before each event, or -1.
        self.predecessor = torch.full_like(source, -1)
        self.predecessor[later] = earlier

        strength, clock = torch.empty_like(self.weight), self.clock[event]
        strength[by_pair] = accumulate(
            start[2 * n :] - 2 * count,
            clock[2 * count :],
            clock.new_zeros(1),
            self.weight[by_pair, None],
        )[:, 0]
        #: Which events are links, and not dislikes.
        self.is_link = (self.weight > 0) & (strength > 0)
        if unit := self.units.weight:
            # The bound keeps the product of a walk's three steps finite.
            strength = (strength / unit).clamp(-1e6, 1e6)
            weight = (self.weight / unit).clamp(0, 1e6)
        else:
            strength, weight = strength.sign(), 0 * self.weight
        lanes = [self.weight > 0] * 6 + [self.predecessor < 0] * 2
        lanes += [weight] * 2 + [self.weight <= 0] * 2
        values = torch.stack([x.to(self.dtype) for x in lanes], dim=1)[event]
        node, neighbor = decode(slots, n)
        self.events = Events(
            start,
            event.int(),
            clock,
            accumulate(start, clock, clock.new_tensor(RATES), values),
            torch.cat([target[event[:count]], source[by_node[count:]]]).int(),
            successor.int()[by_node],
            strength.to(self.dtype)[by_node],
            pointers(node, n),
            neighbor.int(),
            torch.searchsorted(slots, encode(neighbor, node, n)),
        )

    def moments(
        self, source: Tensor, time: Tensor | None, stopped: bool
    ) -> Moments:
        """Returns the moments at which sources ask: at their times, or after
        the last event. A ``stopped`` clock stays at the last event that they
        see."""
        if time is not None and not (finite := time.isfinite()).all():
            raise ValueError(
                f"'time' must be finite (got {float(time[~finite][0])}); pass "
                f'None to ask after the last event'
            )
        if len(self) == 0:
            return Moments(source, 0 * source, 0 * source.double())
        if time is None:
            time = self.time[-1].expand(len(source))
            position = torch.full_like(source, len(self))
        else:
            position = self.position(time)
        now = self.clock[(position - 1).clamp(min=0)]
        if not stopped:
            now = self._clock(time, position).clamp(max=1e12).maximum(now)
        return Moments(source, position, now)

    def rows(
        self,
        recipe: Recipe,
        queries: Moments,
        candidates: Tensor,
        backend: str,
        head: tuple[Tensor, ...] | None = None,
    ) -> Tensor:
        """Returns the ``[Q, C, F]`` columns of ``[Q, C]`` or ``[1, C]``
        candidates. With a ``head``, it returns their ``[Q, C]`` scores."""
        # In this order, queries share their walks and most of their searches.
        order = _in_order(queries.position, queries.now, queries.source)
        ordered = Moments._make(x[order] for x in queries)
        if len(candidates) > 1:
            candidates = candidates[order]
        args = self.events, recipe, ordered, candidates, head
        out = self._run(backend, 'rows', *args)
        out = torch.empty_like(out).index_copy_(0, order, out)
        return out if head is None else out[..., 0]

    @cached_property
    def _keys(self) -> tuple[Tensor, Tensor]:
        """The sorted keys of the entries, and those of the slots."""
        past = self.events
        series = torch.repeat_interleave(past.start.diff())
        node = torch.repeat_interleave(past.ptr.diff())
        entries = encode(series, past.event, len(self))
        return entries, encode(node, past.neighbor, self.num_nodes)

    def _entry(self, series: Tensor, position: Tensor) -> Tensor:
        keys = encode(series, position, len(self))
        return torch.searchsorted(self._keys[0], keys)

    def count(
        self, i: Tensor, j: Tensor, first: Tensor, stop: Tensor
    ) -> Tensor:
        """Returns how many of the events from ``first`` to ``stop`` lead from
        ``i`` to ``j``. The arguments broadcast."""
        slots, key = self._keys[1], encode(i, j, self.num_nodes)
        slot = torch.searchsorted(slots, key).clamp(max=len(slots) - 1)
        series = 2 * self.num_nodes + slot
        found = self._entry(series, stop) - self._entry(series, first)
        return found * (slots[slot] == key)

    def recent(self, nodes: Tensor, position: Tensor, count: int) -> Tensor:
        """Returns the other ends of the last ``count`` events out of and into
        each of the ``[Q, K]`` nodes, as ``[Q, K * 2 * count]``. A node stands
        in for the events that it lacks."""
        series = torch.stack([nodes, nodes + self.num_nodes], dim=2)[..., None]
        back = torch.arange(1, count + 1, device='cpu')
        entry = self._entry(series, position.view(-1, 1, 1, 1)) - back
        found = self.events.partner[entry.clamp(min=0)].long()
        exists = entry >= self.events.start[series]
        return found.where(exists, nodes[..., None, None]).flatten(1)
