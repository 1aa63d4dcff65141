"""Logits of listed pairs, on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .runtime import as_gradient, inline, kernel, zeros
from .simd import fma, load, prefetch, splat, store, to_double, total
from .threads import num_parts, run, share

LANES = 16
# Rows are fetched this many edges early, to cover the latency of memory.
AHEAD = 16
# Edges that the backward pass sifts at a time; their list stays in L1.
BLOCK = 1024
# Waking a thread costs about as much as this many elements of gathered rows.
GRAIN = 1 << 18
# The bytes of rows that count as being in the cache.
CACHED = 1 << 22


@inline
def _length(squares: Any, rows: ndarray, i: int) -> float:
    length = math.sqrt(total(squares))
    if length == np.inf:  # The squares overflow long before the length does.
        length = rows.dtype.type(0)
        for k in range(rows.shape[1]):
            length = math.hypot(length, rows[i, k])
    return length


@kernel
def _lengths(rows: ndarray) -> ndarray:
    out, width = np.empty(len(rows), rows.dtype), rows.shape[1]
    for i in range(len(rows)):
        aa = splat(rows, 0, LANES)
        for k in range(0, width, LANES):
            a = load(rows, i * width + k, width - k, LANES)
            aa = fma(a, a, aa)
        out[i] = _length(aa, rows, i)
    return out


def _lengths_ahead(rows: ndarray, uses: int) -> ndarray:
    """The rows' lengths, or none. Looking them up pays where the rows are in
    the cache and each has several uses. The bits are the same either way."""
    if uses < 2 * len(rows) or rows.nbytes > CACHED:
        return np.empty(0, rows.dtype)
    return _lengths(rows)


@inline
def _score_rows(
    whole: int,
    left: ndarray,
    right: ndarray,
    weight: ndarray,
    cone: ndarray,
    lengths: tuple[ndarray, ndarray],
    bias: float,
    index: ndarray,
    types: Any,
    out: ndarray,
    start: int,
    stop: int,
) -> bool:
    n, width = left.shape
    m = right.shape[0]
    for e in range(start, stop):
        i, j = index[0, np.uint64(e)], index[1, np.uint64(e)]
        if i < -n or i >= n or j < -m or j >= m:
            return False
        i, j = (i + n if i < 0 else i), (j + m if j < 0 else j)
        r = 0
        if types is not None:
            r = types[np.uint64(e)]
            if r < 0 or r >= len(weight):
                return False
        soon = np.uint64(min(e + AHEAD, stop - 1))
        next_i, next_j = index[0, soon] * width, index[1, soon] * width
        dot = aa = bb = splat(left, 0, LANES)
        for block in range(whole + 1):
            k = block * LANES
            rest = LANES if block < whole else width - k
            prefetch(left, next_i + k)
            prefetch(right, next_j + k)
            a = load(left, i * width + k, rest, LANES)
            b = load(right, j * width + k, rest, LANES)
            dot = fma(a * b, load(weight, r * width + k, rest, LANES), dot)
            aa, bb = fma(a, a, aa), fma(b, b, bb)
        if width % LANES:  # Such a row can reach into one more cache line.
            prefetch(left, next_i + width - 1)
            prefetch(right, next_j + width - 1)
        value = total(dot) + bias
        if len(cone) > 0:
            if len(lengths[0]) > 0 and len(lengths[1]) > 0:
                na, nb = lengths[0][np.uint64(i)], lengths[1][np.uint64(j)]
            else:
                na, nb = _length(aa, left, i), _length(bb, right, j)
            value -= (cone[np.uint64(r)] * min(na, nb)) * max(na, nb)
        out[np.uint64(e)] = value
    return True


@inline
def _collect_rows(
    whole: int,
    mine: ndarray,
    grad: ndarray,
    own: ndarray,
    other: ndarray,
    source: ndarray,
    lengths: ndarray,
    typed: Any,
    has_cone: bool,
    sums: ndarray,
    tally: ndarray,
    start: int,
    stop: int,
) -> None:
    # For the rows of `sums` from `start` to `stop`, adds up `grad * row` over
    # their partners in `source`. `tally` gets the same sum of the partners'
    # lengths, and a mark. No two threads own a row, so nothing is atomic and
    # the order of each sum is that of the edges. Edges that are `typed` take
    # their weight and cone here, and add to the `totals` of their relation.
    n, (m, width) = sums.shape[0], source.shape
    for first in range(0, len(grad), BLOCK):
        count = 0
        for e in range(first, min(first + BLOCK, len(grad))):
            i, j = own[np.uint64(e)], other[np.uint64(e)]
            i, j = (i + n if i < 0 else i), (j + m if j < 0 else j)
            slot = np.uint64(count)
            mine[slot, 0], mine[slot, 1], mine[slot, 2] = i, j, e
            # No branch: it would be mispredicted half of the time.
            count += (i >= start) & (i < stop) & (j >= 0) & (j < m)
        for t in range(count):
            i, j = mine[t, 0], mine[t, 1]
            g = grad[np.uint64(mine[t, 2])]
            if typed is not None:
                types, weight, cone, rows, totals = typed
                r = types[np.uint64(mine[t, 2])]
                if r < 0 or r >= len(weight):
                    continue
                aa = splat(source, 0, LANES)
            next_i, next_j = mine[t + AHEAD, 0], mine[t + AHEAD, 1]
            scale, bb = splat(source, g, LANES), splat(source, 0, LANES)
            for block in range(whole + 1):
                k = block * LANES
                rest = LANES if block < whole else width - k
                prefetch(sums, next_i * width + k)
                prefetch(source, next_j * width + k)
                b = load(source, j * width + k, rest, LANES)
                so_far = load(sums, i * width + k, rest, LANES)
                bb = fma(b, b, bb)
                if typed is not None:
                    if len(totals) > 0:
                        prefetch(rows, next_i * width + k)
                        a = load(rows, i * width + k, rest, LANES)
                        at, aa = r * (width + 1) + k, fma(a, a, aa)
                        part = load(totals, at, rest, LANES)
                        store(totals, at, rest, fma(scale * a, b, part))
                    b = b * load(weight, r * width + k, rest, LANES)
                store(sums, i * width + k, rest, fma(scale, b, so_far))
            if width % LANES:
                prefetch(sums, next_i * width + width - 1)
                prefetch(source, next_j * width + width - 1)
            prefetch(tally, 2 * next_i)
            if has_cone:
                if len(lengths) > 0:
                    pull = g * lengths[np.uint64(j)]
                else:
                    pull = g * _length(bb, source, j)
                if typed is not None:
                    if len(totals) > 0:
                        totals[r, width] -= pull * _length(aa, rows, i)
                    pull *= cone[r]
                tally[np.uint64(i), 0] += pull
            tally[np.uint64(i), 1] = 1


# `whole` counts the vectors of a row before its last. As a constant it unrolls
# the inner loops, which pays most on narrow rows.
@kernel
def _score(whole: int, args: Any) -> Any:
    if whole == 0:
        return _score_rows(0, *args)
    if whole == 1:
        return _score_rows(1, *args)
    if whole == 3:
        return _score_rows(3, *args)
    if whole == 4:
        return _score_rows(4, *args)
    return _score_rows(whole, *args)


@kernel
def _collect(whole: int, args: Any) -> Any:
    mine = np.empty((BLOCK + AHEAD, 3), np.int64)
    if whole == 0:
        return _collect_rows(0, mine, *args)
    if whole == 1:
        return _collect_rows(1, mine, *args)
    if whole == 3:
        return _collect_rows(3, mine, *args)
    if whole == 4:
        return _collect_rows(4, mine, *args)
    return _collect_rows(whole, mine, *args)


@kernel
def _finish(
    rows: ndarray,
    weight: ndarray,
    cone: float,
    sums: ndarray,
    tally: ndarray,
    totals: ndarray,
    start: int,
    stop: int,
) -> None:
    # Turns `sums` into the gradient of `rows` in place, and adds those of the
    # weight and (last) the cone to `totals`.
    width = rows.shape[1]
    for i in range(start, stop):
        if tally[i, 1] == 0:  # A NaN in a row without edges must not spread.
            continue
        aa = splat(rows, 0, LANES)
        for k in range(0, width, LANES):
            a = load(rows, i * width + k, width - k, LANES)
            aa = fma(a, a, aa)
        length, pull = _length(aa, rows, i), 0.0
        if tally[i, 0] != 0 and length != 0:
            totals[width] -= tally[i, 0] * length
            pull = -cone * tally[i, 0] / length
        for k in range(0, width, LANES):
            at, count = i * width + k, width - k
            a, s = load(rows, at, count, LANES), load(sums, at, count, LANES)
            so_far = load(totals, k, count, LANES)
            store(totals, k, count, so_far + to_double(a * s))
            s = s * load(weight, k, count, LANES)
            store(sums, at, count, fma(splat(rows, pull, LANES), a, s))


@kernel
def _from_copies(
    start: ndarray, weights: ndarray, cones: ndarray, biases: ndarray
) -> ndarray:
    # The weight, then the cone, then the bias.
    out = np.zeros(len(start) + 2, start.dtype)
    for copy in range(len(weights)):
        for k in range(len(start)):
            out[k] += weights[copy, k]
    for k in range(len(start)):
        out[k] = start[k] + out[k] / 16
    for at, copies, divisor in (-2, cones, 16), (-1, biases, 30):
        sums = to_double(splat(start, 0, LANES))
        for k in range(0, copies.size, LANES):
            sums = sums + to_double(load(copies, k, copies.size - k, LANES))
        out[at] = total(sums) / divisor
    return out


def _whole(width: int) -> int:
    return (width - 1) // LANES


def _scores(
    a: ndarray,
    b: ndarray,
    weight: ndarray,
    cone: ndarray,
    bias: Any,
    ends: ndarray,
) -> Tensor:
    count, width = ends.shape[1], a.shape[1]
    out, types = np.empty(count, a.dtype), ends[2] if len(ends) == 3 else None
    uses, work = count * (len(cone) > 0), count * max(LANES, width)
    ahead = _lengths_ahead(a, uses)
    lengths = ahead, ahead if b is a else _lengths_ahead(b, uses)
    args = a, b, weight, cone, lengths, bias, ends, types, out
    if work < 2 * GRAIN:
        valid = _score(_whole(width), (*args, 0, count))
    else:
        parts = num_parts(work, GRAIN)

        def task(p: int) -> bool:
            return _score(_whole(width), (*args, *share(count, p, parts)))

        valid = all(run(task, parts))
    if not valid:
        raise IndexError('index out of range')
    return torch.from_numpy(out)


def forward(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
) -> Tensor:
    """See :func:`..torch_backend.edge.forward`."""
    a = left.numpy(force=True)
    return _scores(
        a,
        a if right is None else right.numpy(force=True),
        weight.numpy(force=True),
        np.empty(0, a.dtype)
        if cone is None
        else cone.numpy(force=True).reshape(-1),
        a.dtype.type(0 if bias is None else bias.item()),
        index.numpy(),
    )


def forward_copies(
    z: Tensor, index: Tensor, stored: tuple[Tensor, ...]
) -> tuple[Tensor, tuple[Any, Any]]:
    """See :func:`..torch_backend.edge.forward_copies`."""
    a = z.detach().numpy()
    values = _from_copies(*[x.detach().numpy() for x in stored])
    weight, cone = values[:-2], values[-2:-1]
    logits = _scores(a, a, weight, cone, values[-1], index.numpy())
    return logits, (weight, cone.reshape(()))


def _gradients(
    g: ndarray,
    a: ndarray,
    b: ndarray | None,
    w: ndarray,
    cone: ndarray | None,
    ends: ndarray,
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    row, col, *types = ends
    uses = len(g) * (cone is not None)
    first = a, _lengths_ahead(a, uses)
    if b is None:
        sides = [(a, [(row, col, *first), (col, row, *first)])]
    else:
        second = b, _lengths_ahead(b, uses)
        sides = [(a, [(row, col, *second)]), (b, [(col, row, *first)])]
    grads = [zeros(rows.shape, w.dtype) for rows, _ in sides]
    tallies = [np.zeros((len(rows), 2), w.dtype) for rows, _ in sides]
    width, has_cone = a.shape[1], cone is not None
    cones = g[:0] if cone is None else cone.reshape(-1)
    # What is the same for all edges is applied once to each node's sum.
    common = (
        (np.ones(width, w.dtype), 1.0) if types else (w, float(cones.sum()))
    )
    parts = num_parts(2 * len(g) * max(LANES, width), GRAIN)

    def task(p: int) -> ndarray:
        totals = np.zeros(width + 1)
        by_type = np.zeros((len(w), width + 1), w.dtype) if types else totals
        for (rows, walks), *buffers in zip(sides, grads, tallies, strict=True):
            owned = share(len(rows), p, parts)
            for end in walks:
                mine = by_type if end[0] is row else by_type[:0]
                typed = (*types, w, cones, rows, mine) if types else None
                _collect(
                    _whole(width),
                    (g, *end, typed, has_cone, *buffers, *owned),
                )
            _finish(rows, *common, *buffers, totals, *owned)
        # Each edge is in `totals` from both of its ends.
        return by_type if types else totals / 2

    totals = sum(run(task, parts), np.float64(0)).astype(w.dtype)
    return grads[0], grads[-1], totals[..., :-1].copy(), totals[..., -1].copy()


def backward(
    grad: Tensor,
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    index: Tensor,
) -> tuple[Tensor, ...]:
    """See :func:`..torch_backend.edge.backward`."""
    tensors = grad, left, right, weight, cone, index
    given: Any = (x if x is None else x.numpy(force=True) for x in tensors)
    return tuple(map(as_gradient, _gradients(*given)))


def backward_copies(
    grad: Tensor,
    z: Tensor,
    index: Tensor,
    stored: tuple[Tensor, ...],
    values: Any,
) -> list[Tensor]:
    """See :func:`..torch_backend.edge.backward_copies`."""
    g, (weight, cone) = grad.numpy(), map(np.asarray, values)
    to_z, _, to_weight, to_cone = _gradients(
        g, z.numpy(force=True), None, weight, cone, index.numpy()
    )
    grads = [np.empty(x.shape, np.float32) for x in stored]
    parts = to_weight, to_weight / 16, to_cone / 16, g.sum() / 30
    for out, part in zip(grads, parts, strict=True):
        out[...] = part
    return [*map(as_gradient, (to_z, *grads))]
