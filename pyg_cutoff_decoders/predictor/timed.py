"""What ``fit_links`` tries on links with times, weights or repeats."""

from time import monotonic

import torch

from ..decoders.history import HistoryDecoder
from ..decoders.replica import snapshot
from ..edges.edge_set import EdgeSet
from ..terms.history.features import HEURISTICS
from ..terms.history.fit import MAX_LINKS
from . import contenders
from .model import Model
from .selection import SMALL, Trial


def is_ordered(graph: EdgeSet) -> bool:
    """Returns whether the links have more than one time."""
    return _varies(graph.time)


def _varies(values: torch.Tensor | None) -> bool:
    return values is not None and bool((values != values[:1]).any())


def has_history(trial: Trial) -> bool:
    """Returns whether the links say more than which pairs are joined. A few
    weights are too little to learn from."""
    graph = trial.graph
    weighted = _varies(graph.edge_weight) and len(graph) >= SMALL / 2
    return is_ordered(graph) or weighted or trial.repeats


def _decoder(trial: Trial, heuristic: str | None) -> HistoryDecoder:
    graph, horizon = trial.graph, trial.span
    if graph.time is None:  # All links then happen at once.
        graph = graph.replace(time=torch.zeros_like(graph.edge_index[0]))
    elif horizon is None and is_ordered(graph):
        earlier = graph.split(0.1)[0].time
        assert earlier is not None
        horizon = (graph.time.max() - earlier.max()).item()
    decoder = HistoryDecoder(
        graph,
        horizon=horizon,
        repeats=trial.repeats,
        heuristic=heuristic,
        backend=trial.backend,
    )
    if trial.graph.time is None:
        decoder.hold(trial.graph)
    return decoder


def _history(trial: Trial) -> None:
    """Offers the simple rules, and then the fitted history."""
    trial.show('Counting events')
    start, ordered = monotonic(), is_ordered(trial.graph)
    names = [*HEURISTICS][: 2 if trial.repeats else 1]
    rule = _decoder(trial, names[0])
    laying_out = monotonic() - start
    trial.size_up(Model(rule))
    if ordered:
        trial.offer(names[0], Model(rule), 'baseline')
    if trial.repeats and trial.left() > laying_out + trial.pace:
        trial.offer(names[1], Model(_decoder(trial, names[1])), 'baseline')

    # For each of its links, the fit costs about as much as two such queries.
    some = trial.graph.edge_index[:, :: 1 + len(trial.graph) // 32]
    candidates = some[1].repeat(16)[None] + rule.timeline.shift
    queries = rule.timeline.queries(some[0], None, True)
    rule.term.scores(queries, candidates[:, :1])  # This may compile.
    start = monotonic()
    rule.term.scores(queries, candidates)
    each = (monotonic() - start) / len(queries.source)
    needed = laying_out + 2 * each * min(3 * len(trial.graph), MAX_LINKS)
    if trial.left() > needed + trial.pace:
        trial.show('Fitting the history')
        trial.offer('history', Model(_decoder(trial, None)))


def _mix(trial: Trial, name: str) -> float:
    """Offers the history together with the contender ``name``. Returns the
    seconds that this took."""
    start = monotonic()
    if {'history', name} <= set(trial.models) and trial.left() > trial.pace:
        trial.show(f'Mixing the history with the {name}')
        other = trial.models[name]
        decoder = snapshot(trial.models['history'].decoder).to(trial.device)
        decoder.decoder = other.decoder
        decoder.calibrate(other.z, trial.held.replace(time=None))
        # The history alone knows what is popular now.
        decoder.scale = max(decoder.scale, 1e-3)
        trial.offer(f'history + {name}', other._replace(decoder=decoder))
    return monotonic() - start


def contend(trial: Trial) -> None:
    """Offers the history, the usual contenders, and their mixes. The first
    fitted contender leads, so the order says what is trusted most."""
    steps = [_history, contenders.counts]
    if not (is_ordered(trial.graph) or trial.repeats):
        steps.reverse()
    for step in steps:
        if not trial.entries or trial.left() > 4 * trial.pace:
            step(trial)
    reserve = 1.5 * _mix(trial, 'paths')
    trial.deadline -= reserve
    contenders.encoders(trial)
    trial.deadline += reserve
    _mix(trial, 'encoder + paths')
