"""The features and the scores of typed queries, on the CPU."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..rules import (
    FAMILY,
    GAIN,
    SMOOTHING,
    SOURCE_SHARES,
    TARGET_SHARES,
    Arcs,
    Rules,
    num_features,
)
from .head import score_rows
from .rule_paths import as_arrays, body_counts, supports, u, walk, walk_space
from .runtime import arrays, inline, kernel
from .simd import fma, load, log, splat, store
from .threads import run_in_turn

__all__ = ['body_counts', 'features', 'rows', 'supports']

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


@kernel
def _shared_ends(
    arcs: Any, i: int, label: int, back: int, state: Any, scratch: Any
) -> None:
    # `state` is described in `_answer`. `tally` is zero between uses.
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


@kernel
def _write(
    arcs: Any, i: int, back: int, state: Any, nodes: ndarray, x: ndarray
) -> None:
    # Writes the features of the candidates `nodes` into the rows of `x`.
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


@kernel
def _answer(
    arcs: Any, rules: Any, head: Any, sources: ndarray, labels: ndarray,
    ptr: ndarray, targets: ndarray, out: ndarray,
) -> None:  # fmt: skip
    # With a `ptr`, the rows of `out` take the features of each query's
    # `targets`. Without, they take each query's scores of all nodes.
    n, space = len(arcs.degree), walk_space(arcs, sources)
    bodies, ends, amounts = space[0], space[1], space[2]
    width = len(head[1])
    # For each node: its families, whether any rule has reached it, its run
    # under the label, its arcs under the reverse label, and whether the graph
    # has it as an answer.
    sums, reached, run_of, sizes, known = state = (
        np.zeros((width // FAMILY, n, FAMILY), np.float32),
        np.zeros(n, np.bool_),
        np.full(n, -1, np.int32),
        np.zeros(n, np.int32),
        np.zeros(n, np.int32),
    )
    room = max(n, len(arcs.label)) + 1
    scratch = np.zeros(room, np.int32), np.empty(room, np.int32)
    x, scores = np.empty((_BLOCK, width), np.float32), np.empty(n, np.float32)
    distinct, like = np.empty(n, np.int64), np.empty(n, np.int32)
    by_degree = np.empty(_BLOCK, np.int32)
    for q in range(len(sources)):
        i, label = sources[q], labels[q]
        back = rules.back[label]
        if q == 0 or label != labels[q - 1]:
            for j in range(n):
                run_of[j], sizes[j] = -1, 0
            for k in range(arcs.label_ptr[label], arcs.label_ptr[label + 1]):
                run_of[arcs.node[arcs.by_label[k]]] = arcs.by_label[k]
            for k in range(
                arcs.label_ptr[label ^ 1], arcs.label_ptr[(label ^ 1) + 1]
            ):
                sizes[arcs.node[arcs.by_label[k]]] = _size(
                    arcs, arcs.by_label[k]
                )
        first = arcs.run_ptr[arcs.node_ptr[i]]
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
            near, far = (
                rules.confidence[rule, back],
                rules.confidence[rule, 1 - back],
            )
            for at in range(start, bodies[b, 2]):
                j = ends[u(at)]
                _note(
                    family, j, near, far, amounts[u(at), 0], amounts[u(at), 1]
                )
                reached[u(j)] = True
            start = bodies[b, 2]
        _shared_ends(arcs, i, label, back, state, scratch)

        if len(ptr):
            part = slice(ptr[q], ptr[q + 1])
            _write(arcs, i, back, state, targets[part], out[part])
        else:
            # Most nodes of a sparse graph differ only in their degree, so one
            # of each small degree is scored for all.
            count = 0
            for degree in range(_BLOCK):
                by_degree[degree] = -1
            for j in range(n):
                degree = arcs.degree[j]
                plain = not reached[j] and sizes[j] == 0 and degree < _BLOCK
                if plain and by_degree[degree] >= 0:
                    like[j] = by_degree[degree]
                    continue
                if plain:
                    by_degree[degree] = count
                distinct[count], like[j] = j, count
                count += 1
            for k in range(0, count, _BLOCK):
                nodes = distinct[k : min(k + _BLOCK, count)]
                _write(arcs, i, back, state, nodes, x)
                score_rows(x, len(nodes), label >> 1, head, scores[k:])
            for j in range(n):
                out[q, j] = scores[u(like[j])]
        for j in range(n):
            if reached[j]:
                reached[j], known[j] = False, 0
                for family in range(len(sums)):
                    store(
                        sums,
                        (family * n + j) * FAMILY,
                        FAMILY,
                        splat(sums, 0, FAMILY),
                    )


def features(
    arcs: Arcs, rules: Rules, head: tuple[Tensor, ...], queries: Tensor,
    ptr: Tensor, targets: Tensor,
) -> Tensor:  # fmt: skip
    """Returns the features of ``targets``. The ``[2, Q]`` queries are nodes
    and labels, and query ``q`` has ``targets[ptr[q]:ptr[q + 1]]``."""
    out = torch.empty(
        len(targets),
        num_features(len(rules.place) - 1),
        dtype=torch.float32,
        device='cpu',
    )
    fixed = as_arrays(arcs), as_arrays(rules), arrays(head)
    sources, labels, bounds, *rest = arrays([*queries, ptr, targets, out])
    run_in_turn(
        lambda part: _answer(
            *fixed,
            sources[part],
            labels[part],
            bounds[part.start : part.stop + 1],
            *rest,
        ),
        len(sources),
        grain=8,
    )
    return out


def rows(
    arcs: Arcs, rules: Rules, head: tuple[Tensor, ...], queries: Tensor
) -> Tensor:
    """Returns the ``[Q, N]`` scores of all nodes for ``[2, Q]`` queries."""
    out = torch.empty(
        queries.size(1), len(arcs.degree), dtype=torch.float32, device='cpu'
    )
    fixed = as_arrays(arcs), as_arrays(rules), arrays(head)
    sources, labels, scores = arrays([*queries, out])
    none = sources[:0]
    run_in_turn(
        lambda part: _answer(
            *fixed, sources[part], labels[part], none, none, scores[part]
        ),
        len(sources),
        grain=8,
    )
    return out
