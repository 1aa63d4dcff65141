"""Events in time, and what a query can see of them."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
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
    happen. What a gap between two events adds is bounded. So a quiet spell, or
    a stray date, does not erase the past.

    The defaults are those of the stored fits that lack these fields.
    """

    duration: float
    num_events: float
    #: The mean positive weight. With 0, only the signs of weights count.
    weight: float
    longest_gap: float = math.inf
    #: Whether a dislike counts as a contact.
    all_contacts: float = True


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


def _listed_once(index: Tensor, *facts: Tensor) -> Tensor:
    """Returns which undirected events to keep. An event that is listed in both
    directions, with the same ``facts``, counts once."""
    bits = (x.view(torch.long) for x in facts)
    keys = scramble(index.amin(dim=0), index.amax(dim=0), *bits)
    owner = keys.unique(return_inverse=True)[1]
    up = index[0] < index[1]
    votes = torch.zeros_like(owner).index_add_(0, owner, 2 * up.long() - 1)
    return ((votes[owner] >= 0) == up) | (index[0] == index[1])


def _longest_gap(gaps: Tensor) -> float:
    """Returns a bound that only a few of the ``gaps`` come near."""
    gaps = gaps[gaps > 0].sort(descending=True).values
    usual = gaps[min(len(gaps) - 1, 2 + len(gaps) // 200) :][:1]
    return 4 * float(usual.sum()) or math.inf


class Timeline:
    """The events of a graph on the CPU, in the order of time. Loops are left
    out, unless it is ``typed``.

    The destinations of a bipartite graph are numbered after its sources, from
    :attr:`shift` on. Without ``units``, the graph's own are taken.
    """

    def __init__(
        self,
        graph: EdgeSet,
        units: Units | None,
        backend: str,
        dtype: torch.dtype = torch.float32,
        typed: bool = False,
    ) -> None:
        self.typed = typed
        self.shift = shift_of(graph)
        self.num_nodes = self.shift + graph.shape[1]
        self.dtype = dtype
        source, target = graph.edge_index
        index = torch.stack([source, target + self.shift])
        time = 0 * index[0] if graph.time is None else graph.time
        weight = graph.edge_weight
        weight = (torch.ones_like(time) if weight is None else weight).double()
        types = graph.edge_type if typed else None
        types = torch.zeros_like(source) if types is None else types
        kept = (index[0] != index[1]) | typed
        undirected = graph.directed is False and not graph.bipartite
        if undirected:
            kept &= _listed_once(index, time, weight, types)
        row = kept.nonzero()[:, 0]
        index = index[:, row]
        if undirected:
            has_reverse = index[0] != index[1]
            row = torch.cat([row, row[has_reverse]])
            index = torch.cat([index, index[:, has_reverse].flip(0)], dim=1)
        # A walk takes a node's last partners. Within an instant those are the
        # strongest, and neither the order of the rows nor an id is favoured.
        strong = [] if graph.edge_weight is None else [weight[row]]
        order = _in_order(time[row], *strong, scramble(*index) + types[row])
        #: For each event, its row in the graph.
        self.row = row[order]
        self.index = index[:, order]
        self.time = time[self.row]
        self.weight = weight[self.row]
        self.types = types[self.row]
        # Integers are subtracted first, as nanoseconds do not fit a float.
        gaps = self.time.diff(prepend=self.time[:1]).double().abs()
        if units is None:
            longest = _longest_gap(gaps)
            liked = self.weight[self.weight > 0]
            units = Units(
                float(gaps.clamp(max=longest).sum()) or math.inf,
                max(1, len(order)),
                float(liked.mean()) if strong and len(liked) else 0.0,
                longest,
                all_contacts=False,
            )
        self.units = units
        #: The time from the first event to each, with bounded gaps.
        self.elapsed = gaps.clamp(max=units.longest_gap).cumsum(0)
        self.clock = self._clock(self.elapsed, self.position(self.time))
        self._lay_out(backend)

    def __len__(self) -> int:
        return len(self.time)

    def _clock(self, elapsed: Tensor, position: Tensor) -> Tensor:
        units = self.units
        events = position.double() / units.num_events
        return (elapsed / units.duration + events) / 2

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
        by_node, by_pair = event.split([2 * count, count])
        split = part_type = sizes[:0]
        if self.typed:
            relations = 1 + int(self.types.max()) if count else 1
            series = torch.repeat_interleave(sizes)
            keys, order = encode(series, self.types[event], relations).sort(
                stable=True
            )
            keys, parts = keys.unique_consecutive(return_counts=True)
            series, part_type = decode(keys, relations)
            split = pointers(series, len(sizes))
            event = torch.cat([event, event[order]])
            sizes = torch.cat([sizes, parts])
        start = offsets(sizes)

        strength, clock = torch.empty_like(self.weight), self.clock[event]
        strength[by_pair] = accumulate(
            start[2 * n : 2 * n + len(slots) + 1] - 2 * count,
            self.clock[by_pair],
            clock.new_zeros(1),
            self.weight[by_pair, None],
        )[:, 0]
        #: Which events are links, and not dislikes.
        self.is_link = (self.weight > 0) & (strength > 0)
        is_contact = (self.weight > 0) | bool(self.units.all_contacts)
        # A dislike that leaves its pair liked must not freshen it in a walk.
        is_step = is_contact | (strength <= 0)
        steps = by_pair[is_step[by_pair]]
        again = pair[steps].diff() == 0
        earlier, later = steps[:-1][again], steps[1:][again]
        successor = count * is_step
        successor[earlier] = later
        is_first = torch.ones_like(is_step)
        is_first[later] = False
        entry = torch.arange(len(event), device='cpu')
        last = entry.where(is_contact[event], -1).cummax(0).values
        has_contact = last >= start[:-1].repeat_interleave(sizes)
        if unit := self.units.weight:
            # The bound keeps the product of a walk's three steps finite.
            strength = (strength / unit).clamp(-1e6, 1e6)
            weight = (self.weight / unit).clamp(0, 1e6)
        else:
            strength, weight = strength.sign(), 0 * self.weight
        lanes = [self.weight > 0] * 6 + [is_first & is_step] * 2
        lanes += [weight] * 2 + [self.weight <= 0] * 2
        values = torch.stack([x.to(self.dtype) for x in lanes], dim=1)[event]
        node, neighbor = decode(slots, n)
        self.events = Events(
            start,
            event.int(),
            clock,
            accumulate(start, clock, clock.new_tensor(RATES), values),
            clock[last].where(has_contact, -torch.inf),
            torch.cat(
                [target[by_node[:count]], source[by_node[count:]]]
            ).int(),
            successor.int()[by_node],
            strength.to(self.dtype)[by_node],
            pointers(node, n),
            neighbor.int(),
            torch.searchsorted(slots, encode(neighbor, node, n)),
            split,
            part_type,
            source,
            self.types.where(self.weight > 0, -1),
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
        last = (position - 1).clamp(min=0)
        now = self.clock[last]
        if not stopped:
            gap = (time - self.time[last]).double()
            elapsed = self.elapsed[last] + gap.clamp(0, self.units.longest_gap)
            now = self._clock(elapsed, position).clamp(max=1e12).maximum(now)
        return Moments(source, position, now)

    def rows(
        self,
        recipe: Recipe,
        queries: Moments,
        candidates: Tensor,
        types: Tensor,
        backend: str,
        head: tuple[Tensor, ...] | None = None,
    ) -> Tensor:
        """Returns the ``[Q, C, F]`` columns of ``[Q, C]`` or ``[1, C]``
        candidates, under the ``[Q, 1]`` or ``[1, C]`` relations ``types``.
        With a ``head``, it returns their ``[Q, C]`` scores."""
        # In this order, queries share their walks and most of their searches.
        order = _in_order(queries.position, queries.now, queries.source)
        ordered = Moments._make(x[order] for x in queries)
        pairs = (x[order] if len(x) > 1 else x for x in (candidates, types))
        args = self.events, recipe, ordered, *pairs, head
        out = self._run(backend, 'rows', *args)
        out = torch.empty_like(out).index_copy_(0, order, out)
        return out if head is None else out[..., 0]

    @cached_property
    def _entries(self) -> Tensor:
        """The sorted keys of the entries of the nodes' series."""
        past = self.events
        start = past.start[: 2 * self.num_nodes + 1]
        series = torch.repeat_interleave(start.diff())
        return encode(series, past.event[: len(series)], len(self))

    def entry(self, series: Tensor, position: Tensor) -> Tensor:
        """Returns where a query stops to see the series of a node."""
        keys = encode(series, position, len(self))
        return torch.searchsorted(self._entries, keys)

    @cached_property
    def _links(self) -> tuple[Tensor, Tensor]:
        """The sorted keys of the distinct pairs or triples, and those of their
        events."""
        source, target = self.index
        links, link = self._key(source, target, self.types).unique(True, True)
        events = torch.arange(len(self), device='cpu')
        return links, encode(link, events, len(self)).sort().values

    def _key(self, i: Tensor, j: Tensor, types: Tensor) -> Tensor:
        n = self.num_nodes
        return encode(encode(types, i, n) if self.typed else i, j, n)

    def count(
        self, i: Tensor, j: Tensor, types: Tensor, first: Tensor, stop: Tensor
    ) -> Tensor:
        """Returns how many of the events from ``first`` to ``stop`` lead from
        ``i`` to ``j``, under the relations ``types`` if it reads those. The
        arguments broadcast."""
        (links, events), key = self._links, self._key(i, j, types)
        link = torch.searchsorted(links, key.contiguous())
        low, high = (
            torch.searchsorted(events, encode(link, x, len(self)))
            for x in (first, stop)
        )
        return (high - low) * (F.pad(links, (0, 1), value=-1)[link] == key)

    @cached_property
    def predecessor(self) -> Tensor:
        """The same link's event before each event, or -1."""
        link, event = decode(self._links[1], max(1, len(self)))
        again = link.diff() == 0
        found = torch.full_like(event, -1)
        found[event[1:][again]] = event[:-1][again]
        return found

    def recent(self, nodes: Tensor, position: Tensor, count: int) -> Tensor:
        """Returns the other ends of the last ``count`` events out of and into
        each of the ``[Q, K]`` nodes, as ``[Q, K * 2 * count]``. A node stands
        in for the events that it lacks."""
        series = torch.stack([nodes, nodes + self.num_nodes], dim=2)[..., None]
        back = torch.arange(1, count + 1, device='cpu')
        entry = self.entry(series, position.view(-1, 1, 1, 1)) - back
        found = self.events.partner[entry.clamp(min=0)].long()
        exists = entry >= self.events.start[series]
        return found.where(exists, nodes[..., None, None]).flatten(1)

    @cached_property
    def _by_type(self) -> list[tuple[Tensor, Tensor]]:
        """The events by their relation and source, by relation and
        destination, and by relation alone. Each gives its distinct keys, and
        the sorted keys of its events."""
        events = torch.arange(len(self), device='cpu')
        found = []
        for nodes in *self.index, 0 * events:
            keys = encode(self.types, nodes, self.num_nodes)
            keys, own = keys.unique(return_inverse=True)
            found.append((keys, encode(own, events, len(self)).sort().values))
        return found

    def answers(
        self, node: Tensor, types: Tensor, position: Tensor, end: int,
        count: int,
    ) -> Tensor:  # fmt: skip
        """Returns ``[Q, 2 * count]`` nodes at one ``end`` of the latest events
        of each relation: those with ``node`` at the other end, and those of
        any node. Other events stand in for any that are lacking."""
        back = torch.arange(1, count + 1, device='cpu')
        found = []
        for k, nodes in (1 - end, node), (2, 0 * node):
            keys, events = self._by_type[k]
            own = torch.searchsorted(
                keys, encode(types, nodes, self.num_nodes)
            )
            stop = torch.searchsorted(events, encode(own, position, len(self)))
            found.append(events[(stop[:, None] - back).clamp(min=0)])
        return self.index[end, torch.cat(found, dim=1) % len(self)]
