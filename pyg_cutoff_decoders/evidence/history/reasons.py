"""The past events that lead from one node to another."""

from ...edges.edge_set import EdgeSet
from ..base import Reason
from ..words import path_reason, time_text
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


def _last_event(line: Timeline, source: int, target: int) -> tuple[int, int]:
    """Returns the last event from ``source`` to ``target``, or -1, and the
    number of such events."""
    past = line.events
    first, stop = past.ptr[source : source + 2].tolist()
    slot = first + int(past.neighbor.numpy()[first:stop].searchsorted(target))
    if slot == stop or past.neighbor[slot] != target:
        return -1, 0
    series = 2 * line.num_nodes + slot
    first, stop = past.start[series : series + 2].tolist()
    return int(past.event[stop - 1]) if stop > first else -1, stop - first


def _recent_paths(
    line: Timeline, source: int, target: int, k: int
) -> list[_Path]:
    """Returns at most ``k`` paths as their nodes and the event of each step,
    numbered as in ``line``. Shorter paths come first, and among them those
    whose oldest step is the latest."""
    if source == target:
        return []
    ends = source, target
    own = max(_last_event(line, *ends), _last_event(line, *ends[::-1]))
    found: list[_Path] = []
    if own[0] >= 0:
        found.append((ends, own[:1]))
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
    return sorted(found, key=lambda x: (len(x[0]), -min(x[1]), x[0]))[:k]


def recent_events(
    graph: EdgeSet, line: Timeline, source: int, target: int, k: int
) -> list[Reason]:
    """Returns at most ``k`` paths of past events, with their times."""
    reasons = []
    for nodes, events in _recent_paths(line, source, target + line.shift, k):
        steps = []
        for node, event in zip(nodes[1:], events, strict=True):
            facts = []
            if graph.time is not None:
                facts.append(time_text(graph, line.time[event].item()))
            if graph.edge_weight is not None:
                facts.append(f'weight {line.weight[event]:g}')
            step = f'-[{", ".join(facts)}]-' if facts else '-'
            if graph.directed or graph.bipartite:
                is_forward = line.index[1, event] == node
                step = f'{step}>' if is_forward else f'<{step}'
            steps.append(step)
        count = _last_event(line, *line.index[:, events[0]].tolist())[1]
        repeated = len(events) == 1 and count > 1
        note = f'the last of {count:,} events' if repeated else None
        reasons.append(path_reason(graph, nodes, steps, note))
    return reasons
