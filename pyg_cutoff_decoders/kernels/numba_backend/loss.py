"""The loss of non-edges and its gradient in one sweep, on the CPU."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..pairs import TILE, Pairs
from .runtime import kernel, num_parts, run, zeros
from .simd import decay, fma, if_negative, load, splat, store
from .tiles import accumulate, multiply, pack, transpose, unpack

LANES = 32


@kernel
def _activate(tile: ndarray, factors: ndarray, ramps: ndarray) -> None:
    # Turns logits into their sigmoids. softplus(x) = max(x, 0) + log(1 + e)
    # with e = exp(-|x|), so a lane needs the sum of the first terms and only
    # the product of the 1 + e, which is kept less 1 so that a tiny e counts.
    zero, one = splat(tile, 0, LANES), splat(tile, 1, LANES)
    for lane in range(0, TILE, LANES):
        product = ramp = zero
        for at in range(lane, TILE * TILE, TILE):
            x = load(tile, at, LANES, LANES)
            e = decay(x)
            store(tile, at, LANES, if_negative(x, e, one) / (one + e))
            product = fma(product, one + e, e)
            ramp = ramp + if_negative(x, zero, x)
        store(factors, lane, LANES, product)
        store(ramps, lane, LANES, ramp)


@kernel
def _sweep(
    left: ndarray,
    right: ndarray,
    start: ndarray,
    stop: ndarray,
    skip_start: ndarray,
    skip_stop: ndarray,
    skip: ndarray,
    sums: ndarray,
    grad_left: ndarray,
    grad_right: ndarray,
    need_grad: bool,
    scratch: ndarray,
    rows: tuple[int, int],
    part: int,
    turn: int,
    parts: int,
) -> None:
    # Of every `parts` tiles, takes row `part` and column `part + turn`. The
    # parts of one turn therefore never write to the same gradient.
    depth = left.shape[1]
    tile, flipped = scratch[0], scratch[1]
    factors, ramps = scratch[2, 0], scratch[2, 1]
    cursor, product = np.empty(TILE, np.int64), np.empty(TILE, np.float64)
    for top in range(rows[0] + part * TILE, rows[1], parts * TILE):
        height = min(TILE, rows[1] - top)
        low = inner_low = start[top]
        high = inner_high = stop[top]
        for a in range(height):
            cursor[a], product[a] = skip_start[top + a], 0.0
            low, inner_low = (
                min(low, start[top + a]),
                max(inner_low, start[top + a]),
            )
            high, inner_high = (
                max(high, stop[top + a]),
                min(inner_high, stop[top + a]),
            )
        low = low // TILE + (part + turn - low // TILE) % parts
        due = 0  # No skipped pair that is still to come lies before it.
        for first in range(low * TILE, high, parts * TILE):
            # A lane is a row of `left`, so its sums need no reduction.
            multiply(
                tile, 0, right, first * depth, left, top * depth, TILE, depth
            )
            if first < inner_low or first + TILE > inner_high or height < TILE:
                for a in range(TILE):
                    begin = start[top + a] - first if a < height else TILE
                    end = stop[top + a] - first if a < height else TILE
                    for b in range(min(begin, TILE)):
                        tile[b, a] = -np.inf
                    for b in range(max(end, 0), TILE):
                        tile[b, a] = -np.inf
            if due < first + TILE:
                due = high
                for a in range(height):
                    c = cursor[a]
                    while c < skip_stop[top + a]:
                        if skip[c] >= first + TILE:
                            due = min(due, skip[c])
                            break
                        if skip[c] >= first:
                            tile[skip[c] - first, a] = -np.inf
                        c += 1
                    cursor[a] = c
            _activate(tile, factors, ramps)
            for a in range(height):
                sums[top + a] += ramps[a]
                product[a] += factors[a] * (1 + product[a])
                if product[a] > 1e280:  # A tile multiplies it by up to 2e19.
                    sums[top + a] += math.log(product[a])
                    product[a] = 0.0
            if need_grad:
                i, j = top * depth, first * depth
                accumulate(grad_left, i, right, j, tile, 0, depth, TILE)
                transpose(flipped, tile)
                accumulate(grad_right, j, left, i, flipped, 0, depth, TILE)
        for a in range(height):
            sums[top + a] += math.log1p(product[a])


def softplus_sums(
    left: Tensor,
    right: Tensor,
    pairs: Pairs,
    bands: Iterable[slice],
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """See :func:`..torch_backend.loss.softplus_sums`."""
    a, b = pack(left), pack(right)
    sums = np.zeros(len(left))
    grads = zeros(a.shape, np.float64), zeros(b.shape, np.float64)
    lists = [x.numpy() for x in pairs]

    def task(band: slice, turn: int, parts: int, part: int) -> None:
        scratch = zeros((3, TILE, TILE), a.dtype)
        share = (band.start, band.stop), part, turn, parts
        _sweep(a, b, *lists, sums, *grads, need_grad, scratch, *share)

    for band in bands:
        # Each of the parts * parts tasks should outlast waking a thread.
        work = max(0, (lists[1][band] - lists[0][band]).sum()) * a.shape[1]
        parts = num_parts(math.sqrt(work), 1500)
        for turn in range(parts):
            run(partial(task, band, turn, parts), parts)
    return (
        torch.from_numpy(sums),
        torch.from_numpy(unpack(grads[0], *left.shape)),
        torch.from_numpy(unpack(grads[1], *right.shape)),
    )
