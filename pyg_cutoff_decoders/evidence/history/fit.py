"""Fitting the history: it learns to predict events from their past."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ...edges.folds import hold_back
from ..base import Known, all_nodes
from ..examples import Lists, Sample
from ..fit import Schedule, fit_head, rank_loss
from ..head import Head
from ..sampling import Proposal
from ..scorer import Scorer
from .evidence import History, types_of
from .layout import Timeline

#: The most links in a fit for the next event, and in one for a period.
MAX_EVENTS, MAX_LINKS = 16_000, 8_000
#: With types, the most of the latest events that ask for their destination,
#: and for their source.
MAX_TRIPLES = 20_000, 12_000
# The earliest events have too little past to resemble the future.
_SKIPPED = 0.3
_CUTOFFS, _FOLDS = 32, 10
# In each softmax, later dislikes weigh this share of a typical true link.
_DISLIKES = 0.25
_NEXT_EVENT = Schedule(decay=2, steps=10, lr=0.006)
_NEXT_TRIPLE = Schedule(decay=20, steps=10, lr=0.006, loss=rank_loss)
# The links of a period are less independent than events, and overfit.
_PERIOD = Schedule(decay=20, steps=6, lr=0.006)


class Examples(NamedTuple):
    """Events as queries with an answer each, which ``history`` cannot see."""

    history: History
    query: Query
    answer: Tensor
    is_known: Known

    def lists(self, head: Head, generator: torch.Generator) -> Lists:
        """Draws negatives that are hard for ``head``."""
        propose = partial(_propose, self.history)
        scorer = Scorer([self.history], head)
        return Lists.around(scorer, *self[1:], generator, propose)

    def alone(self, head: Head) -> Lists:
        """Returns the answers without negatives."""
        nodes = self.answer[:, None]
        scorer = Scorer([self.history], head)
        return Lists(
            scorer, self.query, nodes, torch.zeros_like(nodes).float()
        )


def _choose(events: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Returns at most ``count`` of the events in a mask, in their order."""
    events = events.nonzero()[:, 0]
    order = torch.randperm(len(events), generator=generator, device='cpu')
    return events[order[:count].sort().values]


def _propose(history: History, query: Query) -> Proposal:
    """Proposes each node's latest partners, theirs, the latest of all, and the
    latest answers of its relation. The others are drawn by popularity."""
    line = history.timeline
    end = int(not query.reverse)
    size, shift = history.graph.shape[end], line.shift * end
    node = query.node + line.shift * query.reverse
    position = history.moments(node, query.time).position
    stop = max(1, int(position.max()))
    weight = line.clock.new_full([size], 0.5 / size)
    for count in min(stop, 2_000), min(stop, 200_000):
        answers = line.index[end, stop - count : stop] - shift
        weight += answers.bincount(minlength=size) / count
    own = node[:, None]
    two = line.recent(line.recent(own, position, 3), position, 3)
    three = line.recent(two[:, ::3], position, 1)
    back = position[:, None] - torch.arange(1, 17, device='cpu')
    latest = line.index[end, back.clamp(min=0)]
    near = [line.recent(own, position, 32), two, three, latest]
    if line.typed:
        near.append(line.answers(node, types_of(query), position, end, 48))
    nodes = torch.cat(near, dim=1) - shift
    nodes = nodes.where((nodes >= 0) & (nodes < size), -1)
    return Proposal(nodes, others=96, weight=weight)


def _examples(
    history: History,
    future: Timeline,
    event: Tensor,
    time: Tensor | None,
    window: tuple[int, int] | None,
    reverse: bool = False,
) -> Examples:
    """Returns events of ``future`` as examples that are asked at ``time``.

    The query's other answers in a ``window`` of ``future``, or else of the
    same instant, are no negatives. Without repeats, nor are its earlier.
    """
    past = history.timeline

    def is_known(query: Query, nodes: Tensor | None) -> Tensor:
        nodes = all_nodes(history.graph, query) if nodes is None else nodes
        i, j = [query.node[:, None], nodes][:: -1 if reverse else 1]
        triples = i, j + past.shift, types_of(query)[:, None]
        if window is not None:
            first, stop = nodes.new_tensor(window)
        else:
            assert query.time is not None
            instant = query.time[:, None]
            first = future.position(instant)
            stop = torch.searchsorted(future.time, instant, right=True)
        known = future.count(*triples, first, stop) > 0
        if not past.typed:
            known |= torch.eq(*triples[:2])
        if not history.repeats:
            now = history.moments(query.node, query.time).position[:, None]
            known |= past.count(*triples, 0 * now, now) > 0
        return known

    ends = [future.index[0, event], future.index[1, event] - past.shift]
    types = future.types[event] if past.typed else None
    query = Query(ends[reverse], reverse, types, time)
    return Examples(history, query, ends[not reverse], is_known)


def _periods(
    line: Timeline,
    wanted: Tensor,
    repeats: bool,
    horizon: float,
    generator: torch.Generator,
) -> list[tuple[Tensor, tuple[int, int]]]:
    """Returns, after each of many cut-offs, some first events of the links
    between known nodes, and the window of events that the period spans."""
    size = len(line)
    ids = torch.arange(size, device='cpu')
    debut = ids.new_full([line.num_nodes], size)
    debut.scatter_reduce_(0, line.index.flatten(), ids.repeat(2), 'amin')
    debut = debut[line.index].amax(dim=0)
    elapsed = (line.time - line.time[0]).double()
    # The margin keeps rounding, and so the unit of time, from moving an event
    # that is exactly one horizon away.
    horizon *= 1 + 1e-9
    # The last periods may be cut short, so that recent events take part.
    last = max(int((elapsed < elapsed[-1] - horizon).sum()), 0.9 * size)
    spots = torch.linspace(_SKIPPED, 1, _CUTOFFS, device='cpu').double() * last
    cutoffs = line.position(line.time[spots.long().clamp(max=size - 1)])
    cutoffs = cutoffs.clamp(min=int((elapsed == 0).sum())).unique()
    found = []
    for cutoff in cutoffs.tolist():
        # A period holds at least one instant, however short the horizon.
        end = max(elapsed[cutoff - 1] + horizon, elapsed[cutoff])
        stop = int(torch.searchsorted(elapsed, end, right=True))
        part = slice(cutoff, stop)
        is_first = line.predecessor[part] < (cutoff if repeats else 0)
        chosen = wanted[part] & is_first & (debut[part] < cutoff)
        event = _choose(chosen, MAX_LINKS // len(cutoffs), generator)
        found.append((cutoff + event, (cutoff, stop)))
    return found


def _own_examples(
    history: History, liked: bool, thinned: int = 1
) -> list[Examples]:
    """Returns the graph's own links, or else its dislikes, as examples. A fit
    for the next typed event asks from both ends, and may be ``thinned``."""
    generator = torch.Generator('cpu').manual_seed(0)
    line, repeats = history.timeline, history.repeats
    wanted = line.is_link == liked
    if not wanted.any():
        return []
    if not history.is_ordered:
        count = min(_FOLDS, 1 + _FOLDS * MAX_LINKS // len(line))
        folds = hold_back(history.graph, 1 / _FOLDS, count, generator, repeats)
        args = MAX_LINKS // count, liked
        bare = {'time': None} | ({} if line.typed else {'edge_type': None})
        return [
            held_out_examples(
                history.recounted(rest), held.replace(**bare), *args
            )
            for rest, held in folds
        ]
    ask = partial(_examples, history, line)
    if history.period:
        periods = _periods(line, wanted, repeats, history.horizon, generator)
        return [
            ask(event, line.time[window[0]].repeat(len(event)), window)
            for event, window in periods
        ]
    wanted &= line.time > line.time[0]
    wanted[: int(_SKIPPED * len(line))] = False
    if not repeats:
        wanted &= line.predecessor < 0
    counts = [MAX_EVENTS]
    if line.typed:
        counts = [MAX_TRIPLES[0] // thinned]
        wanted[: -max(2 * len(line) // 5, MAX_TRIPLES[0])] = False
        if history.graph.directed and not history.graph.bipartite:
            # Each candidate source walks, and only an instant shares walks.
            is_shared = 64 * len(line.time.unique_consecutive()) < len(line)
            counts.append(MAX_TRIPLES[1] // thinned // (1 if is_shared else 8))
    chosen = [_choose(wanted, count, generator) for count in counts]
    return [
        ask(event, line.time[event], None, end == 1)
        for end, event in enumerate(chosen)
    ]


def held_out_examples(
    history: History,
    links: EdgeSet,
    count: int,
    liked: bool = True,
) -> Examples:
    """Returns at most ``count`` of ``links`` as examples, at their own times
    or else after the last event."""
    past = history.timeline
    links = links.replace(directed=history.graph.directed)
    future = Timeline(links, past.units, history.backend, typed=past.typed)
    wanted = (future.is_link == liked) & (len(past) > 0)
    if history.period:
        wanted &= future.predecessor < 0
    time = None if links.time is None else future.time
    if not history.repeats and len(past) > 0:
        source, target = future.index
        now = history.moments(source, time).position
        wanted &= past.count(source, target, future.types, 0 * now, now) == 0
    event = _choose(wanted, count, torch.Generator('cpu').manual_seed(0))
    window = (0, len(future)) if time is None or history.period else None
    time = None if time is None else time[event]
    found = _examples(history, future, event, time, window)
    if links.edge_type is None:
        return found
    types = links.edge_type[future.row[event]]
    return found._replace(query=found.query._replace(edge_type=types))


def fit_history(history: History) -> Head:
    """Returns the head that predicts the events of the history's own graph.
    With too few of them it is a simple rule."""
    generator = torch.Generator('cpu').manual_seed(0)
    prior = history.linear_head(history.prior)
    schedule = _PERIOD if history.period else _NEXT_EVENT
    rough = prior
    if history.num_relations and not history.period:
        # A first, small fit finds harder negatives than the simple rule does.
        schedule = _NEXT_TRIPLE
        links = _own_examples(history, liked=True, thinned=8)
        sample = Sample.of([x.lists(prior, generator) for x in links])
        rough = fit_head(sample, prior, schedule)
    links = _own_examples(history, liked=True)
    sample = Sample.of([x.lists(rough, generator) for x in links])
    head = fit_head(sample, prior, schedule)
    dislikes = [
        Sample.of([x.alone(head)]).columns[:, 0]
        for x in _own_examples(history, liked=False)
        if len(x.answer) > 0
    ]
    if not dislikes or len(sample.columns) == 0:
        return head
    logits = head.score(
        sample.columns[:, :1], sample.relation, history.backend
    )
    typical = float(logits.double().exp().mean())
    sample = _with_dislikes(sample, torch.cat(dislikes), typical, generator)
    return fit_head(sample, head, schedule)


def _with_dislikes(
    sample: Sample,
    dislikes: Tensor,
    typical: float,
    generator: torch.Generator,
) -> Sample:
    """Adds the columns of pairs that turned into dislikes to every list. They
    look like links, and are too few to count otherwise. ``typical`` is the
    mean chance that the head gives a true link."""
    shape = len(sample.columns), 8
    size = len(dislikes)
    chosen = torch.randint(size, shape, generator=generator, device='cpu')
    weight = _DISLIKES * size / (size + 100) / typical
    extra = sample.log_count.new_full(shape, math.log(weight / shape[1]))
    return sample._replace(
        columns=torch.cat([sample.columns, dislikes[chosen]], dim=1),
        log_count=torch.cat([sample.log_count, extra], dim=1),
    )
