"""Links to predict, each with a sample of the wrong destinations.

Drawing a sample costs about the same however many nodes there are.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...kernels.events import Queries
from ...ops.history import Timeline
from ..head import draw_negatives
from .term import HistoryTerm

# The questions that share popular nodes, the number of those nodes, and the
# wrong destinations that each question keeps.
_BAND, _POOL, _NEGATIVES = 512, 128, 63


class Questions(NamedTuple):
    """Events of ``future`` that are to be predicted from ``past``. The
    source's other events from ``first`` to ``stop`` are no wrong answers."""

    past: Timeline
    queries: Queries
    future: Timeline
    event: Tensor
    first: Tensor
    stop: Tensor

    def select(self, rows: Tensor) -> 'Questions':
        queries = Queries._make(x[rows] for x in self.queries)
        rest = (x[rows] for x in self[3:])
        return Questions(self.past, queries, self.future, *rest)

    @property
    def answer(self) -> Tensor:
        return self.future.index[1, self.event, None]


def choose(events: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Returns at most ``count`` of the events in a mask, in their order."""
    events = events.nonzero()[:, 0]
    order = torch.randperm(len(events), generator=generator, device='cpu')
    return events[order[:count].sort().values]


def held_out_questions(
    term: HistoryTerm, future: Timeline, event: Tensor, timed: bool
) -> Questions:
    """Returns questions about another timeline's events, at their own times or
    else after the term's last event."""
    time = future.time[event]
    queries = term.timeline.queries(
        future.index[0, event], time if timed else None, term.period
    )
    first, stop = 0 * event, torch.full_like(event, len(future))
    if timed and not term.period:
        first = future.position(time)
        stop = torch.searchsorted(future.time, time, right=True)
    return Questions(term.timeline, queries, future, event, first, stop)


def draw_rivals(
    term: HistoryTerm, asked: Questions, repeats: bool, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Returns each question's answer followed by some wrong destinations, and
    the log of the number of destinations that each wrong one stands for."""
    found = []
    for band in torch.arange(len(asked.event), device='cpu').split(_BAND):
        part = asked.select(band)
        pool, log_count = _pool(part, repeats, rng)
        scores = term._replace(timeline=asked.past).scores(part.queries, pool)
        rough = (0.7 * scores + log_count).softmax(dim=1).nan_to_num()
        column, more = draw_negatives(rough, rng, _NEGATIVES)
        nodes = torch.cat([part.answer, pool.gather(1, column)], dim=1)
        found.append((nodes, log_count.gather(1, column) + more))
    nodes, log_count = map(torch.cat, zip(*found, strict=True))
    return nodes, log_count


def _pool(
    asked: Questions, repeats: bool, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Returns a few hundred wrong destinations for each question, with their
    log counts. The nodes near the source are all there, and the others are a
    sample by popularity that the questions share."""
    past, (source, position, _) = asked.past, asked.queries
    source, stop = source[:, None], max(1, int(position.max()))
    two = past.recent(past.recent(source, position, 3), position, 3)
    three = past.recent(two[:, ::3], position, 1)
    back = torch.arange(1, 17, device='cpu')
    latest = past.index[1, (position[:, None] - back).clamp(min=0)]
    near = torch.cat(
        [past.recent(source, position, 32), two, three, latest], 1
    )

    popularity = torch.full_like(past.events.ptr[1:], 0).float()
    popularity[past.shift :] = 0.5 / (past.num_nodes - past.shift)
    for size in min(stop, 2_000), min(stop, 200_000):
        targets = past.index[1, stop - size : stop]
        popularity += targets.bincount(minlength=past.num_nodes) / size
    far, log_count = draw_negatives(popularity[None], rng, _POOL)

    # Of a node that is listed twice, the stable sort puts the near one first.
    pool = torch.cat([near, far.expand(len(near), -1)], dim=1)
    pool, order = pool.sort(dim=1, stable=True)
    log_count = torch.nn.functional.pad(log_count[0], (near.size(1), 0))[order]
    window = asked.first[:, None], asked.stop[:, None]
    out = (pool == source) | (pool < past.shift)
    out[:, 1:] |= pool.diff() == 0
    out |= asked.future.count(source, pool, *window) > 0
    if not repeats:
        out |= past.count(source, pool, 0 * source, position[:, None]) > 0
    return pool.where(~out, asked.answer), log_count.masked_fill(
        out, -math.inf
    )


def calibration_sample(
    term: HistoryTerm, links: EdgeSet, repeats: bool
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Returns some of ``links``, each followed by wrong destinations: their
    pairs, their times, their term, and the wrong ones' log counts."""
    past, rng = term.timeline, torch.Generator('cpu').manual_seed(0)
    future, timed = (
        Timeline(links, past.units, term.backend),
        links.time is not None,
    )
    wanted = future.is_link
    if term.period:
        wanted = wanted & (future.predecessor < 0)
    asked = held_out_questions(term, future, choose(wanted, 4_000, rng), timed)
    if not repeats and len(past) > 0:
        source, position, _ = asked.queries
        asked = asked.select(
            past.count(source, asked.answer[:, 0], 0 * source, position) == 0
        )
    if len(past) == 0 or len(asked.event) == 0:
        raise ValueError(
            'Nothing can be calibrated, as the decoder has no events, or was '
            "fitted for new pairs and 'edge_index' holds none"
        )
    nodes, log_count = draw_rivals(term, asked, repeats, rng)
    source = asked.queries.source[:, None].expand_as(nodes)
    time = future.time[asked.event, None].expand_as(nodes).flatten()
    index = torch.stack([source, nodes - past.shift]).flatten(1)
    scores = term.scores(asked.queries, nodes).flatten()
    return index, time if timed else None, scores, log_count
