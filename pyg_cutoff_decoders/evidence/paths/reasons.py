"""The short paths between two nodes, in words."""

import itertools

import numpy as np

from ...edges.edge_set import EdgeSet
from ..base import Reason
from ..words import path_reason
from .arrays import DIRECTED
from .layout import PathGraph

_ARROWS = {1: '->', 2: '<-', 3: '<->'}


def likeliest_paths(
    graph: EdgeSet,
    layout: PathGraph,
    source: int,
    target: int,
    k: int,
    lengths: tuple[int, ...],
) -> list[Reason]:
    """Returns the ``k`` paths of these ``lengths`` that a random walk is
    likeliest to take."""
    ptr, to, way = (x.numpy() for x in layout.steps[:3])
    ends = [source, target + layout.shift]
    if ends[0] == ends[1]:
        return []

    def degree(nodes: np.ndarray) -> np.ndarray:
        return ptr[nodes + 1] - ptr[nodes]

    def step(i: int, j: int) -> int:
        at = ptr[i] + to[ptr[i] : ptr[i + 1]].searchsorted(j)
        return int(way[at]) if at < ptr[i + 1] and to[at] == j else 0

    near = [to[ptr[x] : ptr[x + 1]] for x in ends]
    near = [x[(x != ends[0]) & (x != ends[1])] for x in near]
    # The walks start at the end that has fewer of them.
    back = int(degree(near[1]).sum() < degree(near[0]).sum())
    first = near[back]
    is_last = np.zeros(len(ptr), bool)
    is_last[near[1 - back]] = True
    inner = []
    if 2 in lengths:
        inner.append(first[is_last[first]][None])
    if 3 in lengths:
        sizes = degree(first)
        shifts = np.repeat(ptr[first + 1] - sizes.cumsum(), sizes)
        second = to[shifts + np.arange(len(shifts))]
        kept = is_last[second]
        pairs = np.stack([np.repeat(first, sizes)[kept], second[kept]])
        inner.append(pairs[:: -1 if back else 1])
    found: list[tuple[int, list[int]]] = []
    if layout.kind == DIRECTED and step(*ends) & 2:
        found.append((0, []))  # The reverse arc.
    for nodes in inner:
        cost = degree(nodes).prod(axis=0)
        best = cost.argpartition(k)[:k] if len(cost) > k else slice(None)
        found += zip(cost[best], nodes.T[best].tolist(), strict=True)
    arrows = _ARROWS if layout.kind == DIRECTED else {}
    reasons = []
    for _, inside in sorted(found)[:k]:
        path = [ends[0], *inside, ends[1]]
        steps = [arrows.get(step(*x), '-') for x in itertools.pairwise(path)]
        reasons.append(path_reason(graph, path, steps))
    return reasons
