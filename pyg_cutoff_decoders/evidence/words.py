"""Nodes, relations and times as the user calls them.

The nodes of a bipartite graph are in one range here, with the sources first.
"""

from collections.abc import Sequence

import numpy as np

from ..edges.edge_set import EdgeSet
from .base import Reason, shift_of


def _side_and_index(graph: EdgeSet, node: int) -> tuple[int, int]:
    shift = shift_of(graph)
    return (1, node - shift) if node >= shift else (0, node)


def node_text(graph: EdgeSet, node: int) -> str:
    end, index = _side_and_index(graph, node)
    return str(graph.names(end)[index])


def relation_text(graph: EdgeSet, index: int) -> str:
    if graph.relations is None:
        return str(index)
    name = graph.relation_names()[index]
    return str(name[1] if graph.node_types else name)


def time_text(graph: EdgeSet, time: float) -> str:
    if graph.time_dtype is None:
        return str(time)
    text = str(np.datetime64(int(time) // 10**9, 's')).replace('T', ' ')
    zone = ' UTC' if ',' in str(graph.time_dtype) else ''
    return text.removesuffix(' 00:00:00') + zone


def path_reason(
    graph: EdgeSet,
    nodes: Sequence[int],
    steps: Sequence[str],
    note: str | None = None,
) -> Reason:
    """Returns a path, with the text of each step between its nodes' labels."""
    text = node_text(graph, nodes[0])
    for step, node in zip(steps, nodes[1:], strict=True):
        text += f' {step} {node_text(graph, node)}'
    ends = (_side_and_index(graph, node) for node in nodes)
    labels = tuple(graph.names(end)[index] for end, index in ends)
    return Reason(labels, text if note is None else f'{text} ({note})')
