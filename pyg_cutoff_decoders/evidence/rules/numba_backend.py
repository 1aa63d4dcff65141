"""The columns and the scores of typed queries, on the CPU."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...kernels.numba_backend.runtime import arrays, inline, kernel, routine, u
from ...kernels.numba_backend.simd import fma, load, log, splat, store
from ...kernels.numba_backend.threads import run_in_turn
from ..numba_backend import score_rows
from .arrays import (
    FAMILY,
    GAIN,
    SMOOTHING,
    SOURCE_SHARES,
    TARGET_SHARES,
    Arcs,
    RuleTable,
)
from .numba_paths import as_arrays, body_counts, supports, walk, walk_space

__all__ = ['body_counts', 'columns', 'rows', 'supports']

_BLOCK, _LANES = 64, 32
_f32: Any = np.float32


@inline
def _size(arcs: Any, run: int) -> int:
    return arcs.run_ptr[u(run + 1)] - arcs.run_ptr[u(run)]


@inline
def _note(
    sums: ndarray, j: int, a: float, b: float, paths: float, weight: float
) -> None:
    # Adds a rule with the confidences `a` and `b` to a family of node `j`.
    x = sums[u(j)]
    x[2], x[3] = max(x[2], min(x[0], a)), max(x[3], min(x[1], b))
    x[0], x[1] = max(x[0], a), max(x[1], b)
    x[4] += a
    x[5] += b
    x[6] += (a + b) * paths
    x[7] += (a + b) * weight


@routine
def _shared_ends(
    arcs: Any, i: int, label: int, back: int, state: Any, scratch: Any
) -> None:
    # `state` is described in `_memory`. `tally` is zero between uses.
    sums, reached, run_of, sizes, known = state
    tally, listed = scratch
    run_ptr, to = arcs.run_ptr, arcs.to

    # Other nodes share an arc with `i`. Where does the label take them?
    family = sums[SOURCE_SHARES + back]
    for arc in range(run_ptr[arcs.node_ptr[i]], run_ptr[arcs.node_ptr[i + 1]]):
        if not arcs.shared[arc] & 1:
            continue
        group, holders, count = arcs.group[arc], 0, 0
        for member in range(run_ptr[group], run_ptr[group + 1]):
            run = run_of[u(to[u(member)])]
            if run >= 0 and to[u(member)] != i:
                holders += 1
                for step in range(run_ptr[u(run)], run_ptr[u(run + 1)]):
                    j = to[u(step)]
                    listed[u(count)] = j
                    count += tally[u(j)] == 0
                    tally[u(j)] += 1
        own = to[arc] if arcs.label[group] ^ 1 == label else -1
        weight = _f32(1) / np.sqrt(_f32(_size(arcs, group)))
        for k in range(count):
            j = listed[u(k)]
            support, tally[u(j)] = _f32(tally[u(j)]), 0
            if j != own:
                others = sizes[u(j)] - known[u(j)]
                a = support / _f32(holders + SMOOTHING)
                b = support / _f32(others + SMOOTHING)
                _note(family, j, a, b, support, weight)
                reached[u(j)] = True

    # The known answers share an arc. Which other nodes have it?
    family, own, count = sums[TARGET_SHARES - back], run_of[i], 0
    if own < 0:
        return
    for step in range(run_ptr[own], run_ptr[own + 1]):
        first = run_ptr[arcs.node_ptr[to[step]]]
        for arc in range(first, first + arcs.degree[to[step]]):
            group = arcs.group[u(arc)]
            listed[u(count)] = group
            count += tally[u(group)] == 0
            tally[u(group)] += 1
    answers = _size(arcs, own)
    for k in range(count):
        group, holders = listed[k], 0
        total, tally[group] = tally[group], 0
        if group == own:
            continue
        for member in range(run_ptr[group], run_ptr[group + 1]):
            holders += sizes[u(to[u(member)])] > 0
        weight = _f32(1) / np.sqrt(_f32(_size(arcs, group)))
        for member in range(run_ptr[group], run_ptr[group + 1]):
            j = to[u(member)]
            support = _f32(total - known[u(j)])
            if support > 0 and arcs.shared[u(member)] & 2:
                a = support / _f32(holders - (sizes[u(j)] > 0) + SMOOTHING)
                b = support / _f32(answers - known[u(j)] + SMOOTHING)
                _note(family, j, a, b, support, weight)
                reached[u(j)] = True


@routine
def _write(
    arcs: Any, i: int, back: int, state: Any, nodes: ndarray, x: ndarray
) -> None:
    # Writes the columns of the candidates `nodes` into the rows of `x`.
    sums, reached, run_of, sizes, known = state
    answers = _size(arcs, run_of[i]) if run_of[i] >= 0 else 0
    width, one = x.shape[1], splat(sums, 1, FAMILY)
    for k in range(len(nodes)):
        j = u(nodes[k])
        own, ends = known[j], sums[0, j]
        ends[back], ends[1 - back] = answers - own, sizes[j] - own
        ends[2], ends[3] = ends[0] == 0, ends[1] == 0
        ends[4 + back] = arcs.degree[i] - own
        ends[5 - back] = arcs.degree[j] - own
        ends[7] = nodes[k] == i
        for family in range(len(sums)):
            value = one
            if family == 0 or reached[j]:
                at = (family * len(known) + nodes[k]) * FAMILY
                gain = splat(sums, GAIN if family else 1, FAMILY)
                value = fma(load(sums, at, FAMILY, FAMILY), gain, one)
            store(x, k * width + family * FAMILY, FAMILY, value)
    size = len(nodes) * width
    for at in range(0, size, _LANES):
        store(x, at, size - at, log(load(x, at, size - at, _LANES)))


@routine
def _index_label(
    arcs: Any, label: int, run_of: ndarray, sizes: ndarray
) -> None:
    ptr, runs = arcs.label_ptr, arcs.by_label
    for j in range(len(sizes)):
        run_of[j], sizes[j] = -1, 0
    for k in range(ptr[label], ptr[label + 1]):
        run_of[u(arcs.node[u(runs[u(k)])])] = runs[u(k)]
    for k in range(ptr[label ^ 1], ptr[(label ^ 1) + 1]):
        sizes[u(arcs.node[u(runs[u(k)])])] = _size(arcs, runs[u(k)])


@routine
def _gather(
    arcs: Any, rules: Any, i: int, label: int, state: Any, space: Any
) -> None:
    # Notes the arcs from `i`, and the rules that its paths fit.
    sums, reached, _, _, known = state
    bodies, ends, amounts = space[0], space[1], space[2]
    first, back = arcs.run_ptr[arcs.node_ptr[i]], rules.back[label]
    for arc in range(first, first + arcs.degree[i]):
        j = arcs.to[arc]
        reached[j] = True
        if arcs.label[arcs.group[arc]] ^ 1 == label:
            known[j] = 1
        else:
            sums[0, j, 6] += 1
    reached[i], start = True, 0
    for b in range(walk(arcs, rules.place, rules.key, i, label, space)):
        family, rule = sums[TARGET_SHARES + bodies[b, 1]], bodies[b, 0]
        near = rules.confidence[rule, back]
        far = rules.confidence[rule, 1 - back]
        for at in range(start, bodies[b, 2]):
            j = ends[u(at)]
            _note(family, j, near, far, amounts[u(at), 0], amounts[u(at), 1])
            reached[u(j)] = True
        start = bodies[b, 2]


@routine
def _score_all(
    arcs: Any, i: int, back: int, group: int, head: Any, state: Any,
    room: Any, out: ndarray,
) -> None:  # fmt: skip
    # Most nodes of a sparse graph differ only in their degree, so one node of
    # each small degree is scored for all of them.
    _, reached, _, sizes, _ = state
    x, scores, distinct, like, by_degree = room
    count = 0
    for degree in range(len(by_degree)):
        by_degree[degree] = -1
    for j in range(len(out)):
        degree = u(arcs.degree[j])
        plain = not reached[j] and sizes[j] == 0 and degree < u(len(by_degree))
        if plain and by_degree[degree] >= 0:
            like[j] = by_degree[degree]
            continue
        if plain:
            by_degree[degree] = count
        distinct[u(count)], like[j] = j, count
        count += 1
    for k in range(0, count, _BLOCK):
        nodes = distinct[k : min(k + _BLOCK, count)]
        _write(arcs, i, back, state, nodes, x)
        score_rows(x, len(nodes), group, head, scores[k:])
    for j in range(len(out)):
        out[j] = scores[u(like[j])]


@kernel
def _answer(
    arcs: Any, rules: Any, head: Any, sources: ndarray, labels: ndarray,
    ptr: ndarray, targets: ndarray, out: ndarray, memory: Any,
) -> None:  # fmt: skip
    # With a `ptr`, the rows of `out` take the columns of each query's
    # `targets`. Without, they take each query's scores of all nodes.
    state, scratch, room, space = memory
    sums, reached, run_of, sizes, known = state
    n, zero = len(known), splat(sums, 0, FAMILY)
    for q in range(len(sources)):
        i, label = sources[q], labels[q]
        back = rules.back[label]
        if q == 0 or label != labels[q - 1]:
            _index_label(arcs, label, run_of, sizes)
        _gather(arcs, rules, i, label, state, space)
        _shared_ends(arcs, i, label, back, state, scratch)
        if len(ptr):
            first, stop = ptr[q], ptr[q + 1]
            _write(arcs, i, back, state, targets[first:stop], out[first:stop])
        else:
            _score_all(arcs, i, back, label >> 1, head, state, room, out[q])
        for j in range(n):
            if reached[j]:
                reached[j], known[j] = False, 0
                for family in range(len(sums)):
                    store(sums, (family * n + j) * FAMILY, FAMILY, zero)


def _memory(arcs: Any, width: int, sources: ndarray) -> Any:
    n, steps = len(arcs.degree), max(len(arcs.degree), len(arcs.label)) + 1
    # For each node: its families, whether anything has reached it, its run
    # under the label, its arcs under the reverse label, and whether the graph
    # has it as an answer.
    sums = np.zeros((width // FAMILY, n, FAMILY), np.float32)
    state = sums, np.zeros(n, bool), *np.zeros((3, n), np.int32)
    scratch = np.zeros(steps, np.int32), np.empty(steps, np.int32)
    floats = np.empty((_BLOCK, width), np.float32), np.empty(n, np.float32)
    room = *floats, *(np.empty(size, np.int64) for size in (n, n, 256))
    return state, scratch, room, walk_space(arcs, sources)


def _run(
    arcs: Arcs, rules: RuleTable, head: Any, asked: Any, out: ndarray
) -> Tensor:
    """Fills ``out`` for what is ``asked``: queries, and any of their
    targets."""
    fixed = as_arrays(arcs), as_arrays(rules), arrays(head)
    (sources, labels), ptr, targets = arrays(asked)

    def task(part: slice) -> None:
        bounds = ptr[part.start : part.stop + 1]
        memory = _memory(fixed[0], len(head[1]), sources[part])
        mine = sources[part], labels[part], bounds, targets
        _answer(*fixed, *mine, out if len(ptr) else out[part], memory)

    run_in_turn(task, len(sources), grain=8)
    return torch.from_numpy(out)


def columns(
    arcs: Arcs, rules: RuleTable, queries: Tensor, ptr: Tensor, targets: Tensor
) -> Tensor:
    """See :func:`.torch_backend.columns`."""
    width = rules.num_columns
    # One kernel gives both the columns and the scores, so it takes a head.
    shapes = (), (width,), (width, _LANES), (1, _LANES), (_LANES,)
    idle = [rules.confidence.new_zeros(shape) for shape in shapes]
    out = np.empty((len(targets), width), np.float32)
    return _run(arcs, rules, idle, (queries, ptr, targets), out)


def rows(
    arcs: Arcs, rules: RuleTable, head: tuple[Tensor, ...], queries: Tensor
) -> Tensor:
    """See :func:`.torch_backend.rows`."""
    none = queries.new_empty(0)
    out = np.empty((queries.size(1), len(arcs.degree)), np.float32)
    return _run(arcs, rules, head, (queries, none, none), out)
