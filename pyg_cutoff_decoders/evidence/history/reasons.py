"""The past events that lead from one node to another."""

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ..base import Reason
from ..words import path_reason, relation_text, time_text
from .layout import Timeline

# The partners that are read of each node. The columns' walks take as many.
_PARTNERS = 24

_Path = tuple[tuple[int, ...], tuple[int, ...]]


def _latest(line: Timeline, node: int) -> dict[int, int]:
    """Returns a node's latest partners, each with their last event. Dislikes
    are left out."""
    past = line.events
    found: list[tuple[int, int]] = []
    for series in node, line.num_nodes + node:
        first, stop = past.start.numpy()[series : series + 2]
        part = slice(max(first, stop - 6 * _PARTNERS), stop)
        kept = past.successor.numpy()[part] == len(line)
        kept &= past.strength.numpy()[part] > 0
        lists = past.event, past.partner
        columns = (x.numpy()[part][kept].tolist() for x in lists)
        found += zip(*columns, strict=True)
    return {other: event for event, other in sorted(found)[-2 * _PARTNERS :]}


def _events(line: Timeline, source: int, target: int) -> Tensor:
    """Returns the events from ``source`` to ``target``, the latest first."""
    past = line.events
    first, stop = past.ptr[source : source + 2].tolist()
    slot = first + int(past.neighbor.numpy()[first:stop].searchsorted(target))
    if slot == stop or past.neighbor[slot] != target:
        return past.event[:0]
    series = 2 * line.num_nodes + slot
    return past.event[past.start[series] : past.start[series + 1]].flip(0)


def _own_events(
    line: Timeline, source: int, relation: int | None, target: int
) -> list[int]:
    """Returns the last event between two nodes under each relation. The one
    that is asked for comes first, and then the latest."""
    last: dict[int, int] = {}
    both = torch.cat(
        [_events(line, source, target), _events(line, target, source)]
    )
    both = both.sort(descending=True).values
    for event, kind in zip(
        both.tolist(), line.types[both].tolist(), strict=True
    ):
        last.setdefault(kind, event)
    return [last[kind] for kind in sorted(last, key=lambda x: x != relation)]


def _recent_paths(
    line: Timeline, source: int, relation: int | None, target: int, k: int
) -> list[_Path]:
    """Returns at most ``k`` paths as their nodes and the event of each step,
    numbered as in ``line``. Shorter paths come first, and among them those
    whose oldest step is the latest."""
    events = _own_events(line, source, relation, target)
    own: list[_Path] = [((source, target), (x,)) for x in events]
    if source == target:
        return own[:k]
    found: list[_Path] = []
    near, far = _latest(line, source), _latest(line, target)
    near.pop(target, None)
    far.pop(source, None)
    for a in near.keys() & far.keys():
        found.append(((source, a, target), (near[a], far[a])))
    for a in sorted(near, key=lambda a: -near[a])[:12]:
        if len(found) >= 4 * k:
            break
        for b, event in _latest(line, a).items():
            if b in far:
                steps = near[a], event, far[b]
                found.append(((source, a, b, target), steps))
    found.sort(key=lambda x: (len(x[0]), -min(x[1]), x[0]))
    return (own + found)[:k]


def recent_events(
    graph: EdgeSet, line: Timeline, source: int, relation: int | None,
    target: int, k: int,
) -> list[Reason]:  # fmt: skip
    """Returns at most ``k`` paths of past events, with their types and
    times."""
    reasons = []
    triple = source, relation, target + line.shift
    for nodes, events in _recent_paths(line, *triple, k):
        steps = []
        for node, event in zip(nodes[1:], events, strict=True):
            facts = []
            if line.typed:
                facts.append(relation_text(graph, int(line.types[event])))
            if graph.time is not None:
                facts.append(time_text(graph, line.time[event].item()))
            if graph.edge_weight is not None:
                facts.append(f'weight {line.weight[event]:g}')
            step = f'-[{", ".join(facts)}]-' if facts else '-'
            if graph.directed or graph.bipartite:
                is_forward = line.index[1, event] == node
                step = f'{step}>' if is_forward else f'<{step}'
            steps.append(step)
        alike = _events(line, *line.index[:, events[0]].tolist())
        count = int((line.types[alike] == line.types[events[0]]).sum())
        repeated = len(events) == 1 and count > 1
        note = f'the last of {count:,} events' if repeated else None
        reasons.append(path_reason(graph, nodes, steps, note))
    return reasons
