"""Short paths between pairs, on the CPU.

No power of the adjacency matrix is formed, which a hub would make dense. The
walks from a start node are followed once. Each node that they reach gets a
*slot* of running sums.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...kernels.numba_backend.runtime import (
    arrays,
    inline,
    kernel,
    last_up_to,
    u,
)
from ...kernels.numba_backend.simd import (
    count_bits,
    equal,
    fma,
    load,
    prefetch,
    splat,
    store,
    total,
)
from ...kernels.numba_backend.threads import run_in_turn
from .arrays import FIELDS, LANES, PathHead, Steps, Weights
from .numba_head import BLOCK, apply_head, turned, write_record

# A slot has the sums over 2-paths and over 3-paths that end at its node, and
# the sums over 3-paths that have come this far with one step to go.
FAR, NEAR, SLOT = LANES, 2 * LANES, 3 * LANES
_int: Any = np.int64


@inline
def _node(weights: Any, level: ndarray, i: int, role: int) -> Any:
    return load(weights[0], (level[u(i)] * 3 + role) * LANES, LANES, LANES)


@inline
def _step(weights: Any, place: int, way: int) -> Any:
    return load(weights[1], (place * 4 + way) * LANES, LANES, LANES)


@inline
def _add(sums: ndarray, at: int, a: Any, b: Any) -> None:
    store(sums, at, LANES, fma(a, b, load(sums, at, LANES, LANES)))


@inline
def _search(to: ndarray, low: int, high: int, node: int) -> int:
    """Returns the place of ``node`` among some sorted neighbours, or -1."""
    at = last_up_to(to, low, high, node)
    return at if low < high and to[u(at)] == node else -1


@inline
def _open(slots: Any, used: int, i: int) -> int:
    """Gives node ``i`` a slot if it has none, and returns how many are used.
    Slot 0 belongs to no node, and stays zero."""
    slot, owner, sums = slots
    if slot[u(i)] != 0:
        return used
    slot[u(i)], owner[u(used)] = used, i
    store(sums, used * SLOT, SLOT, splat(sums, 0, SLOT))
    return used + 1


@inline
def _three_paths(
    steps: Any, weights: Any, slots: Any, start: int, end: int, way: int
) -> None:
    """Sums the 3-paths from ``start`` to ``end`` over their last step. Walks
    that pass through ``end`` itself are left out."""
    (ptr, to, ways, _, level), (slot, _, sums) = steps, slots
    own = _node(weights, level, end, 1) * _step(weights, 2, way)
    found = splat(sums, 0, LANES)
    for e in range(ptr[u(end)], ptr[u(end + 1)]):
        b, back = to[u(e)], _int(ways[u(e)])
        if b != start:
            near = load(sums, slot[u(b)] * SLOT + NEAR, LANES, LANES)
            near = near - own * _step(weights, 3, back)
            near = near * _node(weights, level, b, 2)
            found = fma(near, _step(weights, 4, turned(back)), found)
    store(sums, slot[u(end)] * SLOT + FAR, LANES, found)


@kernel
def _slots(n: int, size: int) -> Any:
    sums = np.empty((size + 3) * SLOT)
    sums = sums[-np.int64(sums.ctypes.data) % 64 // 8 :]  # On a cache line.
    sums[:SLOT] = 0
    return np.zeros(n, np.int32), np.empty(size + 2, np.int64), sums


@kernel
def _listed(
    steps: Any, both: Any, kind: int, head: Any, pairs: Any, out: Any,
    first: int, stop: int,
) -> None:  # fmt: skip
    ptr, to, ways, degree, level = steps
    (starts, ends, backs), (records, logits, joined) = pairs, out
    size = 0
    for q in range(first, stop):
        size += 1 + ptr[ends[q] + 1] - ptr[ends[q]]
    slot, owner, sums = slots = _slots(len(level), min(size, len(level)))
    block, x = np.zeros((FIELDS, BLOCK)), np.empty((len(head[0]), BLOCK))
    done = first
    while first < stop:
        i, back, last, used = starts[first], backs[first], first, 1
        weights = both[0][_int(back)], both[1][_int(back)]
        while last < stop and starts[last] == i and backs[last] == back:
            j = ends[last]
            used = _open(slots, used, j)
            for e in range(ptr[u(j)], ptr[u(j + 1)]):
                used = _open(slots, used, to[u(e)])
            last += 1
        for e in range(ptr[u(i)], ptr[u(i + 1)]):
            a, way = to[u(e)], _int(ways[u(e)])
            two = _node(weights, level, a, 0) * _step(weights, 0, way)
            three = _node(weights, level, a, 1) * _step(weights, 2, way)
            low, high = ptr[u(a)], ptr[u(a + 1)]
            # A hub is asked about the few nodes that are needed.
            ask = high - low > 16 * used
            for k in range(1 if ask else low, used if ask else high):
                f = _search(to, low, high, owner[u(k)]) if ask else k
                if f >= 0 and slot[u(to[u(f)])] != 0 and to[u(f)] != i:
                    at, on = slot[u(to[u(f)])] * SLOT, _int(ways[u(f)])
                    _add(sums, at, two, _step(weights, 1, on))
                    _add(sums, at + NEAR, three, _step(weights, 3, on))
        for q in range(first, last):
            j = ends[q]
            e = _search(to, ptr[u(j)], ptr[u(j + 1)], i)
            way = turned(_int(ways[u(e)])) if e >= 0 else 0
            if j != i:
                _three_paths(steps, weights, slots, i, j, way)
            at = slot[u(j)] * SLOT
            write_record(
                block, q - done, sums, at, degree, kind, i, j, way, back
            )
            if q + 1 - done == BLOCK or q + 1 == stop:
                apply_head(block, q + 1 - done, head, x, logits, joined, done)
                for p in range(done, min(q + 1, len(records))):
                    for k in range(FIELDS):
                        records[p, k] = block[k, p - done]
                done = q + 1
        for k in range(1, used):
            slot[u(owner[k])] = 0
        first = last


@kernel
def _rows(
    steps: Any, weights: Any, kind: int, head: Any, back: bool, deep: bool,
    starts: ndarray, columns: tuple[int, int], counts: ndarray, out: Any,
) -> None:  # fmt: skip
    (ptr, to, ways, degree, level), (index, logits, joined) = steps, out
    slot, owner, sums = slots = _slots(len(level), len(level))
    reached = np.zeros(len(level) // 64 + 1, np.int64)  # One bit a node.
    block, x = np.zeros((FIELDS, BLOCK)), np.empty((len(head[0]), BLOCK))
    count = done = 0
    for q, i in enumerate(starts):
        # The neighbours get the first slots, in order.
        used, before = 1, count
        for e in range(ptr[i], ptr[i + 1]):
            used = _open(slots, used, to[u(e)])
        neighbours = used
        for e in range(ptr[i], ptr[i + 1]):
            a, way = to[u(e)], _int(ways[u(e)])
            two = _node(weights, level, a, 0) * _step(weights, 0, way)
            three = _node(weights, level, a, 1) * _step(weights, 2, way)
            for f in range(ptr[u(a)], ptr[u(a + 1)]):
                b, on = to[u(f)], _int(ways[u(f)])
                if b != i:
                    used = _open(slots, used, b)
                    at = slot[u(b)] * SLOT
                    _add(sums, at, two, _step(weights, 1, on))
                    _add(sums, at + NEAR, three, _step(weights, 3, on))
        for k in range(1, used if deep else 0):
            b, near = owner[k], load(sums, k * SLOT + NEAR, LANES, LANES)
            near = near * _node(weights, level, b, 2)
            if total(near) > 0:
                for f in range(ptr[u(b)], ptr[u(b + 1)]):
                    j, on = to[u(f)], _int(ways[u(f)])
                    used = _open(slots, used, j)
                    at = slot[u(j)] * SLOT
                    _add(sums, at + FAR, near, _step(weights, 4, on))
        for e in range(ptr[i], ptr[i + 1] if deep else 0):
            _three_paths(steps, weights, slots, i, to[u(e)], _int(ways[u(e)]))
        for k in range(1, used):
            j = owner[u(k)]
            if j != i and columns[0] <= j < columns[1]:
                reached[u(j >> 6)] |= 1 << (j & 63)
        last = count
        for word in range(columns[0] >> 6, (columns[1] + 63) >> 6):
            bits, reached[u(word)] = reached[u(word)], 0
            while bits:
                index[u(last)] = word * 64 + count_bits(~bits & (bits - 1))
                bits, last = bits & (bits - 1), last + 1
        while count < last:
            soon = slot[u(index[u(min(count + 6, last - 1))])] * SLOT
            prefetch(sums, soon)
            prefetch(sums, soon + FAR)
            j = index[u(count)]
            k = _int(slot[u(j)])
            way = _int(ways[ptr[i] + k - 1]) if k < neighbours else 0
            write_record(
                block, count - done, sums, k * SLOT, degree, kind, i, j, way,
                back,
            )  # fmt: skip
            index[u(count)] = j - columns[0]
            count += 1
            if count - done == BLOCK:
                apply_head(block, BLOCK, head, x, logits, joined, done)
                done = count
        for k in range(1, used):
            slot[u(owner[u(k)])] = 0
        counts[q] = count - before
    apply_head(block, count - done, head, x, logits, joined, done)


@kernel
def _common(
    steps: Any, weight: ndarray, i: ndarray, j: ndarray, out: ndarray
) -> None:
    ptr, to, _, _, level = steps
    for q in range(len(out)):
        a, b = u(i[q]), u(j[q])
        e, f, e_stop, f_stop = ptr[a], ptr[b], ptr[a + u(1)], ptr[b + u(1)]
        if e_stop - e > f_stop - f:
            e, f, e_stop, f_stop = f, e, f_stop, e_stop
        value = 0.0
        for k in range(e, e_stop if a != b else e):
            node = to[u(k)]
            if f_stop - f > 256 * (e_stop - e):
                found = _search(to, f, f_stop, node) >= 0
            else:  # One comparison with the 16 neighbours that could be it.
                while f + 16 < f_stop and to[u(f + 15)] < node:
                    f += 16
                some = load(to, f, len(to) - f, 16)
                bits = equal(some, splat(to, node, 16))
                found = bits & ((1 << min(f_stop - f, 16)) - 1) != 0
            value += found * weight[u(level[u(node)])]
        out[q] = value


def common(steps: Steps, weight: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """See :func:`.torch_backend.common`."""
    graph = arrays(steps)
    w, a, b = arrays([weight, i, j])
    out = np.empty(len(i))
    run_in_turn(lambda x: _common(graph, w, a[x], b[x], out[x]), len(i), 2000)
    return torch.from_numpy(out)


def _run_listed(
    steps: Steps, weights: Weights, kind: int, head: PathHead, pairs: Any,
    kept: int,
) -> list[Tensor]:  # fmt: skip
    """Returns the first ``kept`` records, the logits and which pairs are
    edges."""
    count = len(pairs[0])
    out = np.empty((kept, FIELDS)), np.empty(count), np.empty(count, bool)
    graph, both, layers, ends = map(arrays, (steps, weights, head, pairs))
    args = graph, both, kind, layers, ends, out
    run_in_turn(lambda x: _listed(*args, x.start, x.stop), count, 500)
    return [*map(torch.from_numpy, out)]


def records(
    steps: Steps, weights: Weights, kind: int, *pairs: Tensor
) -> list[Tensor]:
    """See :func:`.torch_backend.records`."""
    head = PathHead.plain(steps.degree)
    return _run_listed(steps, weights, kind, head, pairs, len(pairs[0]))[:1]


def listed(
    steps: Steps, weights: Weights, kind: int, head: PathHead, *pairs: Tensor
) -> tuple[Tensor, Tensor]:
    """See :func:`.torch_backend.listed`."""
    _, logits, joined = _run_listed(steps, weights, kind, head, pairs, 0)
    return logits, joined


def rows(
    steps: Steps, weights: Weights, kind: int, head: PathHead, starts: Tensor,
    back: bool, columns: tuple[int, int], bound: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """See :func:`.torch_backend.rows`. Some pairs that are neither
    close nor joined may be listed, with a logit of zero."""
    room = np.append(0, bound.numpy().cumsum())
    (ids,) = arrays([starts])
    out = [np.empty(room[-1], dtype) for dtype in (np.int64, float, bool)]
    ptr = np.zeros(len(ids) + 1, np.int64)
    runs = []
    mine = arrays(x[int(back)] for x in weights)
    deep = bool(mine[0][:, 1].any())
    args = arrays(steps), mine, kind, arrays(head), back, deep

    def task(part: slice) -> None:
        region = tuple(x[room[part.start] :] for x in out)
        _rows(*args, ids[part], columns, ptr[1:][part], region)
        runs.append((part.start, part.stop))

    run_in_turn(task, len(ids), 1 + 20_000 * len(ids) // (1 + room[-1]))
    ptr.cumsum(out=ptr)
    for low, high in sorted(runs)[1:]:  # Closes the gaps.
        for x in out:
            x[ptr[low] : ptr[high]] = x[room[low] :][: ptr[high] - ptr[low]]
    index, logits, joined = (torch.from_numpy(x[: ptr[-1]]) for x in out)
    return torch.from_numpy(ptr), index, logits, joined
