"""Logits of listed pairs, on the CPU.

A user's first step waits for these kernels to compile. So they are plain
loops: one assignment to a slice would cost Numba seconds.
"""

import math
from collections.abc import Sized
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..copies import BIAS_COPIES, COPIES, OFFSET, SHARPNESS, SLOPE
from ..pairs import Edges
from ..torch_backend.edge import EPS, probabilities_
from .runtime import as_gradient, in_place, inline, view, zeros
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


@in_place
def _lengths(rows: ndarray, out: ndarray) -> None:
    width = rows.shape[1]
    for i in range(len(out)):
        aa = splat(rows, 0, LANES)
        for k in range(0, width, LANES):
            a = load(rows, i * width + k, width - k, LANES)
            aa = fma(a, a, aa)
        out[i] = _length(aa, rows, i)


def _lengths_ahead(rows: ndarray, uses: int) -> ndarray:
    """Computes the rows' lengths ahead of the edges, or returns none. That
    pays where the rows are in the cache and each has several uses. The scores
    are the same either way."""
    if uses < 2 * len(rows) or rows.nbytes > CACHED:
        return np.empty(0, rows.dtype)
    out = np.empty(len(rows), rows.dtype)
    _lengths(rows, out)
    return out


@in_place
def _score(
    whole: Sized,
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
        for block in range(len(whole) + 1):
            k = block * LANES
            rest = LANES if block < len(whole) else width - k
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


@in_place
def _collect(
    whole: Sized,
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
            i = own[np.uint64(e)]
            i = i + n if i < 0 else i
            mine[np.uint64(count)] = e
            # No branch: it would be mispredicted half of the time.
            count += int(np.uint64(i - start) < np.uint64(stop - start))
        for t in range(count):
            e = mine[np.uint64(t)]
            soon = mine[np.uint64(min(t + AHEAD, count - 1))]
            i, j, g = own[e], other[e], grad[e]
            i, j = (i + n if i < 0 else i), (j + m if j < 0 else j)
            if j < 0 or j >= m:
                continue
            if typed is not None:
                types, weight, cone, rows, totals = typed
                r = types[e]
                if r < 0 or r >= len(weight):
                    continue
                aa = splat(source, 0, LANES)
            next_i, next_j = own[soon], other[soon]
            scale, bb = splat(source, g, LANES), splat(source, 0, LANES)
            for block in range(len(whole) + 1):
                k = block * LANES
                rest = LANES if block < len(whole) else width - k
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


@in_place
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


@inline
def _sum(x: ndarray) -> float:
    sums = to_double(splat(x, 0, LANES))
    for k in range(0, len(x), LANES):
        sums = sums + to_double(load(x, k, len(x) - k, LANES))
    return total(sums)


@inline
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@in_place
def _from_copies(
    start: ndarray, weights: Any, cones: Any, biases: Any, values: ndarray
) -> None:
    for k in range(len(start)):
        values[k] = start[k]
    values[-1] = 0
    if weights is not None:
        for k in range(weights.shape[1]):
            summed = 0.0
            for copy in range(COPIES):
                summed += weights[copy, k]
            values[k] += summed / COPIES
    if cones is not None:
        values[-3] += _sum(cones) / COPIES
    if biases is not None:
        values[-1] = mean = _sum(biases[1:]) / (BIAS_COPIES - 1)
        ramp = _softplus(SHARPNESS * mean - OFFSET)
        ramp -= _softplus(-SHARPNESS * mean - OFFSET)
        values[-2] += biases[0] / 2 + ramp * (SLOPE / SHARPNESS)


@in_place
def _to_copies(
    totals: ndarray,
    grad: ndarray,
    values: ndarray,
    weights: ndarray,
    cones: ndarray,
    biases: ndarray,
) -> None:
    for copy in range(COPIES):
        cones[copy] = totals[-1] / COPIES
        for k in range(weights.shape[1]):
            weights[copy, k] = totals[k] / COPIES
    slope = SLOPE / (1 + math.exp(OFFSET - SHARPNESS * values[-1]))
    slope += SLOPE / (1 + math.exp(OFFSET + SHARPNESS * values[-1]))
    to_bias = _sum(grad)
    biases[0] = to_bias / 2
    for copy in range(1, len(biases)):
        biases[copy] = to_bias * slope / (BIAS_COPIES - 1)


@in_place
def _to_logits(grad: ndarray, p: ndarray, out: ndarray) -> None:
    one, eps = p.dtype.type(1), p.dtype.type(EPS)
    for e in range(len(out)):
        out[e] = grad[e] * (p[e] * (one - p[e]) + eps)


def _whole(width: int) -> Sized:
    """Returns an item for each vector of a row before its last. A tuple's
    length is a constant to Numba, which then unrolls the inner loops. That
    pays on narrow rows, and costs a compilation for each length."""
    count = (width - 1) // LANES
    return (0,) * count if count in (0, 1, 3, 4) else np.empty(max(count, 0))


def _unpack(weight: Any, cone: Any, values: Any) -> tuple[ndarray, ndarray]:
    """Returns the weight, and the cones: none, one, or one per relation."""
    if values is not None:
        return values[:-3], values[-3 : -3 if cone is None else -2]
    w = view(weight).copy()
    return w, np.empty(0, w.dtype) if cone is None else view(cone).flatten()


def forward(edges: Edges, values: Any, sigmoid: bool) -> Tensor:
    """See :func:`..torch_backend.edge.forward`."""
    left, right, weight, cone, bias, index, start = edges
    a, ends = view(left), index.numpy()
    b = a if right is None else view(right)
    if start is None:
        shift = a.dtype.type(0 if bias is None else bias.item())
    else:
        values = values.numpy()
        _from_copies(*map(view, (start, weight, cone, bias)), values)
        shift = values[-2]
    w, cones = _unpack(weight, cone, values)
    count, width = ends.shape[1], a.shape[1]
    out, types = np.empty(count, a.dtype), ends[2] if len(ends) == 3 else None
    uses = count * (len(cones) > 0)
    ahead = _lengths_ahead(a, uses)
    lengths = ahead, ahead if b is a else _lengths_ahead(b, uses)
    args = a, b, w, cones, lengths, shift, ends, types, out
    parts = num_parts(count * max(LANES, width), GRAIN)

    def task(p: int) -> bool:
        return _score(_whole(width), *args, *share(count, p, parts))

    if not all(run(task, parts)):
        raise IndexError('index out of range')
    logits = torch.from_numpy(out)
    return probabilities_(logits) if sigmoid else logits


def backward(edges: Edges, grad: Tensor, values: Any, p: Any) -> list[Any]:
    """See :func:`..torch_backend.edge.backward`."""
    left, right, weight, cone, _, index, _ = edges
    g = grad.numpy(force=True)
    if p is not None:
        g = np.empty_like(g)
        _to_logits(grad.numpy(force=True), p.numpy(force=True), g)
    a, b, values = view(left), view(right), view(values)
    w, cones = _unpack(weight, cone, values)
    ends = index.numpy()
    row, col, types = ends[0], ends[1], [ends[2]] if len(ends) == 3 else []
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
    # What is the same for all edges is applied once to each node's sum.
    common_weight = np.ones(width, w.dtype) if types else w
    common = common_weight, 1.0 if types else sum(cones.tolist(), 0.0)
    parts = num_parts(2 * len(g) * max(LANES, width), GRAIN)

    def task(part: int) -> ndarray:
        totals = np.zeros(width + 1)
        scratch = _whole(width), np.empty(BLOCK, np.uint64)
        by_type = np.zeros((len(w), width + 1), w.dtype) if types else totals
        for (rows, walks), *buffers in zip(sides, grads, tallies, strict=True):
            owned = share(len(rows), part, parts)
            for end in walks:
                mine = by_type if end[0] is row else by_type[:0]
                typed = (*types, w, cones, rows, mine) if types else None
                _collect(*scratch, g, *end, typed, has_cone, *buffers, *owned)
            _finish(rows, *common, *buffers, totals, *owned)
        # Each edge is in `totals` from both of its ends.
        return by_type if types else totals / 2

    totals = reduce(np.add, run(task, parts)).astype(w.dtype)
    if values is None:
        rest = [totals[..., :-1].copy(), totals[..., -1].copy()]
        rest.append(np.array(g.sum()))
    else:
        shapes = (COPIES, width), (COPIES,), (BIAS_COPIES,)
        rest = [np.empty(shape, w.dtype) for shape in shapes]
        _to_copies(totals, g, values, *rest)
    to_right = None if b is None else as_gradient(grads[1])
    return [as_gradient(grads[0]), to_right, *map(as_gradient, rest)]
