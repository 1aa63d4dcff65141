"""Fitting the history term: it learns to predict events from their past."""

import math
from functools import partial

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...ops.history import Timeline, scramble
from ..head import Head, fit_head
from .features import (
    NEW_PRIOR,
    REPEAT_PRIOR,
    linear_head,
    recipe,
)  # fmt: skip
from .sample import Questions, choose, draw_rivals, held_out_questions
from .term import HistoryTerm

#: The most links in a fit for the next event, and in one for a period.
MAX_EVENTS, MAX_LINKS = 16_000, 8_000
# The earliest events have too little past to resemble the future.
_SKIPPED = 0.3
_CUTOFFS, _FOLDS = 32, 10
# In each softmax, later dislikes weigh this share of a typical true link.
_DISLIKES = 0.25


def _next_events(
    term: HistoryTerm, wanted: Tensor, repeats: bool, rng: torch.Generator
) -> list[Questions]:
    line = term.timeline
    wanted = wanted & (line.time > line.time[0])
    wanted[: int(_SKIPPED * len(line))] = False
    if not repeats:
        wanted &= line.predecessor < 0
    return [
        held_out_questions(term, line, choose(wanted, MAX_EVENTS, rng), True)
    ]


def _periods(
    line: Timeline, wanted: Tensor, repeats: bool, horizon: float,
    rng: torch.Generator,
) -> list[Questions]:  # fmt: skip
    """Returns the distinct links between known nodes after many cut-offs."""
    size, ids = len(line), torch.arange(len(line), device='cpu')
    debut = ids.new_full([line.num_nodes], size)
    debut.scatter_reduce_(0, line.index.flatten(), ids.repeat(2), 'amin')
    debut = debut[line.index].amax(dim=0)
    # The margin keeps rounding, and so the unit of time, from moving an event
    # that is exactly one horizon away.
    elapsed, horizon = (
        (line.time - line.time[0]).double(),
        horizon * (1 + 1e-9),
    )
    # The last periods may be cut short, so that recent events take part.
    last = max(int((elapsed < elapsed[-1] - horizon).sum()), 0.9 * size)
    spots = torch.linspace(_SKIPPED, 1, _CUTOFFS, device='cpu').double() * last
    cutoffs = line.position(line.time[spots.long().clamp(max=size - 1)])
    second = int((elapsed == 0).sum())
    cutoffs, found = cutoffs.clamp(min=second).unique(), []
    for cutoff in cutoffs.tolist():
        # A period holds at least one instant, however short the horizon.
        end = max(elapsed[cutoff - 1] + horizon, elapsed[cutoff])
        stop = int(torch.searchsorted(elapsed, end, right=True))
        part = slice(cutoff, stop)
        is_first = line.predecessor[part] < (cutoff if repeats else 0)
        chosen = wanted[part] & is_first & (debut[part] < cutoff)
        event = cutoff + choose(chosen, MAX_LINKS // len(cutoffs), rng)
        time = line.time[cutoff].expand(len(event))
        queries = line.queries(line.index[0, event], time, True)
        window = queries.position, torch.full_like(event, stop)
        found.append(Questions(line, queries, line, event, *window))
    return found


def _folds(
    term: HistoryTerm, graph: EdgeSet, repeats: bool
) -> list[tuple[HistoryTerm, Timeline]]:
    """Returns some splits of a graph that has no order in time, each of which
    holds a random tenth of the pairs back, or with ``repeats`` of the rows."""
    line, keys = term.timeline, [graph.row_keys(graph.directed is False)]
    if repeats:  # An undirected row must stay with its reverse.
        arcs, order = graph.row_keys(False).sort(stable=True)
        earlier = torch.arange(len(arcs), device='cpu')
        earlier -= torch.searchsorted(arcs, arcs)
        keys.append(earlier[order.argsort()])
    fold, found = (scramble(*keys) >> 8) % _FOLDS, []
    for k in range(min(_FOLDS, 1 + _FOLDS * MAX_LINKS // len(line))):
        past, future = (
            Timeline(graph.select(rows), line.units, term.backend)
            for rows in (fold != k, fold == k)
        )
        if len(past) > 0:
            found.append((term._replace(timeline=past), future))
    return found


def fit_history(
    line: Timeline, graph: EdgeSet, horizon: float, repeats: bool, backend: str
) -> Head:
    """Returns the head that predicts the links of ``graph``, whose timeline
    is ``line``. With too few of them it is a simple rule."""
    rng = torch.Generator('cpu').manual_seed(0)
    prior = linear_head(REPEAT_PRIOR if repeats else NEW_PRIOR)
    if len(line) == 0:
        return prior
    term = HistoryTerm(line, prior, horizon, backend)
    folds = [] if term.is_ordered else _folds(term, graph, repeats)

    def questions(liked: bool) -> list[Questions]:
        wanted = line.is_link == liked
        if not term.is_ordered:
            found = []
            for past, future in folds:
                chosen = (future.is_link == liked) & (future.predecessor < 0)
                event = choose(chosen, MAX_LINKS // len(folds), rng)
                found.append(held_out_questions(past, future, event, False))
        elif horizon == 0:
            found = _next_events(term, wanted, repeats, rng)
        else:
            found = _periods(line, wanted, repeats, horizon, rng)
        return [asked for asked in found if len(asked.event) > 0]

    if not (links := questions(True)):
        return prior
    drawn = [draw_rivals(term, asked, repeats, rng) for asked in links]
    nodes = [x for x, _ in drawn]
    log_count = torch.cat([x for _, x in drawn])

    # A feature that never varies is not fitted, and keeps its prior weight.
    every = 1 + len(log_count) // 2_000
    x = _features(term, links, nodes, slice(None), every).flatten(0, 1)
    used = (x != x[0]).any(dim=0).nonzero()[:, 0]
    x = _features(term, links, nodes, used)
    # The links of a period are less independent than events, and overfit.
    epochs, decay = (6, 20) if term.period else (10, 2)
    fit = partial(
        fit_head, epochs=epochs, decay=decay, lr=0.006, backend=backend
    )
    head = fit(x, log_count, prior=Head.from_linear(prior.linear[used]))
    if dislikes := questions(False):
        rows = _features(term, dislikes, [d.answer for d in dislikes], used)
        typical = float(
            head.score(x[:, :1], None, backend).double().exp().mean()
        )
        more = _with_dislikes(x, log_count, rows[:, 0], typical, rng)
        head = fit(*more, prior=head)
    return head._replace(
        linear=prior.linear.index_copy(0, used, head.linear),
        hidden=prior.hidden.index_copy(0, used, head.hidden),
    )


def _features(
    term: HistoryTerm,
    groups: list[Questions],
    nodes: list[Tensor],
    used: Tensor | slice,
    every: int = 1,
) -> Tensor:
    """Returns the ``used`` features of the ``nodes`` of every so many
    questions. It works in bands, so that the result is held only once."""
    whole = recipe(term.period, term.timeline.dtype)
    chosen = whole._replace(column=whole.column[used], gain=whole.gain[used])
    rows = [torch.arange(0, len(x), every, device='cpu') for x in nodes]
    size = sum(map(len, rows)), nodes[0].size(1), len(chosen.column)
    out, at = whole.gain.new_empty(size), 0
    for asked, candidates, mine in zip(groups, nodes, rows, strict=True):
        for band in mine.split(512):
            args = asked.select(band).queries, candidates[band], term.backend
            out[at : at + len(band)] = asked.past.rows(chosen, *args)
            at += len(band)
    return out


def _with_dislikes(
    x: Tensor,
    log_count: Tensor,
    dislikes: Tensor,
    typical: float,
    rng: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Adds the features of pairs that turned into dislikes to every query's
    negatives. They look like links, and are too few to count otherwise.
    ``typical`` is the mean chance that the head gives a true link."""
    shape = len(x), 8
    chosen = torch.randint(len(dislikes), shape, generator=rng, device='cpu')
    weight = _DISLIKES * len(dislikes) / (len(dislikes) + 100) / typical
    extra = log_count.new_full(shape, math.log(weight / shape[1]))
    x = torch.cat([x, dislikes[chosen]], dim=1)
    return x, torch.cat([log_count, extra], dim=1)
