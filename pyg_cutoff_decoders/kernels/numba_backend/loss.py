"""Losses over pairs and their gradients, on the CPU.

A lane of a tile is a row of ``left``, so a row's sums need no reduction.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..pairs import TILE, Sweep
from ..torch_backend.loss import Sums, Weigh
from .runtime import arrays, inline, kernel, zeros
from .simd import (
    count_bits,
    decay,
    fma,
    greater,
    if_negative,
    larger,
    load,
    prefetch,
    splat,
    store,
    to_double,
)
from .threads import num_parts, run, share
from .tiles import accumulate, multiply, pack, transpose, unpack

LANES = 32
# The softplus keeps more values, which must all fit into the registers.
SUM_LANES = 16


@kernel
def _bounds(pairs: Any, top: int, height: int) -> tuple[int, int, int, int]:
    # The columns that any of some rows meets, and those that all do.
    start, stop = pairs[0][top : top + height], pairs[1][top : top + height]
    return start.min(), stop.max(), start.max(), stop.min()


@inline
def _mask(
    tile: ndarray,
    fill: float,
    pairs: Any,
    top: int,
    height: int,
    first: int,
    bounds: Any,
    cursor: ndarray,
    due: ndarray,
) -> None:
    # Fills what is no pair. Tiles come from left to right, and a row has no
    # skipped pair still to come before its column in `due`.
    start, stop, _, skip_stop, skip = pairs
    if first < bounds[2] or first + TILE > bounds[3] or height < TILE:
        for a in range(TILE):
            begin = start[top + a] - first if a < height else TILE
            end = stop[top + a] - first if a < height else TILE
            for b in range(min(begin, TILE)):
                tile[b, a] = fill
            for b in range(max(end, 0), TILE):
                tile[b, a] = fill
    rows = greater(splat(due, first + TILE, TILE), load(due, 0, TILE, TILE))
    while rows != 0:
        a = count_bits(~rows & (rows - 1))
        rows &= rows - 1
        due[a] = np.inf
        while a < height and cursor[a] < skip_stop[top + a]:
            column = skip[cursor[a]]
            if column >= first + TILE:
                due[a] = column
                break
            if column >= first:
                tile[column - first, a] = fill
            cursor[a] += 1


@inline
def _pull(
    slopes: ndarray,
    flipped: ndarray,
    left: ndarray,
    right: ndarray,
    i: int,
    j: int,
    grad_left: ndarray,
    at: int,
    grad_right: ndarray,
) -> None:
    # Adds a tile's gradients. `i`, `j` and `at` are the first of its nodes in
    # `left`, in `right` and in `grad_left`.
    depth = left.shape[1]
    accumulate(grad_left, at * depth, right, j * depth, slopes, 0, depth, TILE)
    transpose(flipped, slopes)
    accumulate(grad_right, j * depth, left, i * depth, flipped, 0, depth, TILE)


@inline
def _add(sums: ndarray, lane: int, more: Any) -> None:
    store(sums, lane, SUM_LANES, load(sums, lane, SUM_LANES, SUM_LANES) + more)


@inline
def _softplus(
    tile: ndarray, decays: ndarray, products: ndarray, sums: ndarray
) -> None:
    # Turns logits into their sigmoids. softplus(x) = max(x, 0) + log(1 + e)
    # with e = exp(-|x|), so a lane needs the sum of the first terms and only
    # the product of the 1 + e, which is kept less 1 so that a tiny e counts.
    # One loop would be slower, as its chain of dependent steps is too long.
    for at in range(0, TILE * TILE, LANES):
        store(decays, at, LANES, decay(load(tile, at, LANES, LANES)))
    zero, one = splat(tile, 0, SUM_LANES), splat(tile, 1, SUM_LANES)
    for lane in range(0, TILE, SUM_LANES):
        product = ramp = zero
        for at in range(lane, TILE * TILE, TILE):
            x = load(tile, at, SUM_LANES, SUM_LANES)
            e = load(decays, at, SUM_LANES, SUM_LANES)
            store(tile, at, SUM_LANES, if_negative(x, e, one) / (one + e))
            product = fma(product, one + e, e)
            ramp = ramp + larger(zero, x)
        more = to_double(product)
        so_far = load(products, lane, SUM_LANES, SUM_LANES)
        _add(products, lane, fma(so_far, more, more))
        _add(sums, lane, to_double(ramp))


@inline
def _square(tile: ndarray, sums: ndarray) -> None:
    for lane in range(0, TILE, SUM_LANES):
        total = splat(tile, 0, SUM_LANES)
        for at in range(lane, TILE * TILE, TILE):
            x = load(tile, at, SUM_LANES, SUM_LANES)
            store(tile, at, SUM_LANES, x + x)
            total = fma(x, x, total)
        _add(sums, lane, to_double(total))


@kernel
def _sweep(
    left: ndarray,
    right: ndarray,
    pairs: Any,
    sums: ndarray,
    grad_left: ndarray,
    grad_right: ndarray,
    need_grad: bool,
    square: bool,
    scratch: ndarray,
    rows: tuple[int, int],
    part: int,
    turn: int,
    parts: int,
) -> None:
    # Of every `parts` tiles, takes row `part` and column `part + turn`. The
    # parts of one turn therefore never write to the same gradient.
    depth, fill = left.shape[1], 0.0 if square else -np.inf
    tile, flipped = scratch[0], scratch[1]
    limit = splat(sums, 1e280, TILE)  # A tile's product is up to 2e19.
    for top in range(rows[0] + part * TILE, rows[1], parts * TILE):
        height = min(TILE, rows[1] - top)
        bounds, due = _bounds(pairs, top, height), np.zeros(TILE)
        cursor = pairs[2][top : top + height].copy()
        totals = np.zeros(TILE)
        products = np.zeros(TILE)
        low = bounds[0] // TILE + (part + turn - bounds[0] // TILE) % parts
        for j in range(low * TILE, bounds[1], parts * TILE):
            multiply(tile, 0, right, j * depth, left, top * depth, TILE, depth)
            _mask(tile, fill, pairs, top, height, j, bounds, cursor, due)
            if square:
                _square(tile, totals)
            else:
                _softplus(tile, flipped, products, totals)
            if greater(load(products, 0, TILE, TILE), limit) != 0:
                for a in range(TILE):
                    totals[a] += math.log1p(products[a])
                    products[a] = 0.0
            if need_grad:
                _pull(
                    tile, flipped, left, right, top, j, grad_left, top,
                    grad_right,
                )  # fmt: skip
        for a in range(height):
            sums[top + a] += totals[a] + math.log1p(products[a])


def row_sums(sweep: Sweep, need_grad: bool, square: bool) -> Sums:
    """See :func:`..torch_backend.loss.row_sums`."""
    left, right, pairs, bands = sweep
    a, b, lists = pack(left), pack(right), arrays(pairs)
    sums = np.zeros(len(left))
    grads = zeros(a.shape, np.float64), zeros(b.shape, np.float64)

    def task(band: slice, turn: int, parts: int, part: int) -> None:
        scratch = zeros((2, TILE, TILE), a.dtype)
        mine = (band.start, band.stop), part, turn, parts
        _sweep(a, b, lists, sums, *grads, need_grad, square, scratch, *mine)

    for band in bands:
        # Each of the parts * parts tasks should outlast waking a thread.
        work = max(0, (lists[1][band] - lists[0][band]).sum()) * a.shape[1]
        parts = num_parts(math.sqrt(work), 1500)
        for turn in range(parts):
            run(partial(task, band, turn, parts), parts)
    to_left, to_right = unpack(grads[0], left), unpack(grads[1], right)
    return torch.from_numpy(sums), to_left, to_right


@kernel
def _exponentials(
    left: ndarray,
    right: ndarray,
    pairs: Any,
    rows: tuple[int, int],
    origin: int,
    strip: ndarray,
    peaks: ndarray,
    out: ndarray,
    tile: ndarray,
    columns: tuple[int, int],
) -> None:
    # Fills tiles of `strip`, whose first is column tile `origin`, with
    # exp(logit - peak). `peaks` gets each tile's largest logit in each row,
    # and `out` each row's log-sum-exp over these tiles.
    depth, lowest = left.shape[1], splat(left, np.finfo(left.dtype).min, LANES)
    sums = np.empty((strip.shape[0], TILE), left.dtype)
    stride = strip.shape[1] * TILE * TILE
    for top in range(rows[0], rows[1], TILE):
        height, r = min(TILE, rows[1] - top), (top - rows[0]) // TILE
        bounds, due = _bounds(pairs, top, height), np.zeros(TILE)
        cursor = pairs[2][top : top + height].copy()
        best = np.full(TILE, -np.inf, left.dtype)
        for t in range(*columns):
            kept, peak, j = strip[t, r], peaks[t, r], (origin + t) * TILE
            multiply(tile, 0, right, j * depth, left, top * depth, TILE, depth)
            _mask(tile, -np.inf, pairs, top, height, j, bounds, cursor, due)
            for lane in range(0, TILE, LANES):
                high, total = lowest, splat(tile, 0, LANES)
                for at in range(lane, TILE * TILE, TILE):
                    high = larger(load(tile, at, LANES, LANES), high)
                for at in range(lane, TILE * TILE, TILE):
                    # What the next tile needs arrives during this arithmetic.
                    for line in range(at, at + LANES, 16):
                        prefetch(kept, stride + line)
                        for part in range(0, depth * TILE, TILE * TILE):
                            prefetch(right, (j + TILE) * depth + part + line)
                    e = decay(load(tile, at, LANES, LANES) - high)
                    store(kept, at, LANES, e)
                    total = total + e
                store(peak, lane, LANES, high)
                store(sums, t * TILE + lane, LANES, total)
                so_far = load(best, lane, LANES, LANES)
                store(best, lane, LANES, larger(high, so_far))
        whole, term = np.zeros(TILE), np.empty(TILE, left.dtype)
        for t in range(*columns):
            gap = load(peaks[t, r], 0, TILE, TILE) - load(best, 0, TILE, TILE)
            store(term, 0, TILE, decay(gap) * load(sums[t], 0, TILE, TILE))
            whole += term
        for a in range(TILE):
            out[r * TILE + a] = np.log(whole[a]) + best[a]


@kernel
def _softmax_pull(
    left: ndarray,
    right: ndarray,
    top: int,
    origin: int,
    strip: ndarray,
    peaks: ndarray,
    shift: ndarray,
    weight: ndarray,
    grad_left: ndarray,
    grad_right: ndarray,
    scratch: ndarray,
    columns: tuple[int, int],
) -> None:
    slopes, flipped = scratch[0], scratch[1]
    zero, tiny = splat(left, 0, LANES), splat(left, 1e-30, LANES)
    for t in range(*columns):
        for r in range(len(grad_left)):
            tile, peak = strip[t, r], peaks[t, r]
            for lane in range(0, TILE, LANES):
                row = r * TILE + lane
                gap = load(peak, lane, LANES, LANES)
                gap = gap - load(shift, row, LANES, LANES)
                factor = decay(gap) * load(weight, row, LANES, LANES)
                # A product that would be a denormal is slow, and negligible.
                least = tiny / larger(factor, tiny * splat(left, 0.5, LANES))
                for at in range(lane, TILE * TILE, TILE):
                    e = load(tile, at, LANES, LANES)
                    e = if_negative(e - least, zero, e)
                    store(slopes, at, LANES, e * factor)
            _pull(
                slopes, flipped, left, right, top + r * TILE,
                (origin + t) * TILE, grad_left, r * TILE, grad_right,
            )  # fmt: skip


def log_sum_exp(sweep: Sweep, weigh: Weigh | None) -> Sums:
    """See :func:`..torch_backend.loss.log_sum_exp`.

    A strip of rows keeps its exponentials for the gradient, which saves a
    fourth product. It is about as large as ``right``, or fits in the cache.
    Threads share its columns, so none writes to another's gradient.
    """
    left, right, pairs, bands = sweep
    a, b, lists = pack(left), pack(right), arrays(pairs)
    out = np.full(len(left), -np.inf)
    to_a, to_b = zeros(a.shape, a.dtype), zeros(b.shape, b.dtype)
    height = max(1, a.shape[1] // TILE, 512 // max(1, len(b)))
    height = min(height, len(a))
    strip = zeros((len(b), height, TILE, TILE), a.dtype)
    peaks = zeros((len(b), height, TILE), a.dtype)

    def run_strip(top: int, stop: int) -> None:
        origin = int(lists[0][top:stop].min()) // TILE
        count = -(-int(lists[1][top:stop].max()) // TILE) - origin
        runs, rows = -(-(stop - top) // TILE), slice(top, stop)
        parts = min(count, num_parts(count * runs * (a.shape[1] + 8), 1000))
        if parts <= 0:
            return
        found, held = np.empty((parts, runs * TILE)), (origin, strip, peaks)
        run(
            lambda p: _exponentials(
                a, b, lists, (top, stop), *held, found[p],
                zeros((TILE, TILE), a.dtype), share(count, p, parts),
            ),
            parts,
        )  # fmt: skip
        out[rows] = sums = np.logaddexp.reduce(found[:, : stop - top])
        if weigh is None:
            return
        # What rounding takes from the shift goes into the weight.
        shift, weight = np.zeros((2, runs * TILE), a.dtype)
        live = np.flatnonzero(np.isfinite(sums))
        shift[live] = sums[live]
        wanted = weigh(rows, torch.from_numpy(sums)).numpy()[live]
        weight[live] = wanted * np.exp(shift[live] - sums[live])
        copies = zeros((parts, runs, *a.shape[1:]), a.dtype)
        run(
            lambda p: _softmax_pull(
                a, b, top, *held, shift, weight, copies[p], to_b,
                zeros((2, TILE, TILE), a.dtype), share(count, p, parts),
            ),
            parts,
        )  # fmt: skip
        copies.sum(axis=0, out=to_a[top // TILE :][:runs])

    for band in bands:
        for top in range(band.start, band.stop, height * TILE):
            run_strip(top, min(top + height * TILE, band.stop))
    return torch.from_numpy(out), unpack(to_a, left), unpack(to_b, right)
