"""Records of pairs and their logits, a block at a time, on the CPU.

A block is ``[FIELDS, BLOCK]``, with one pair to a lane.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ...kernels.numba_backend.runtime import inline
from ...kernels.numba_backend.simd import (
    fma,
    larger,
    load,
    log,
    splat,
    store,
    total,
)
from . import arrays as record
from .arrays import DIRECTED, LANES, SYMMETRIC

BLOCK, _HALF = 32, 16
_SUMS = 2 * LANES


@inline
def turned(way: int) -> int:
    """Returns the ``way`` of a step that is taken in reverse."""
    return (way & 1) * 2 + (way >> 1)


@inline
def write_record(
    block: ndarray, lane: int, sums: ndarray, at: int, degree: ndarray,
    kind: int, start: int, end: int, way: int, back: bool,
) -> None:  # fmt: skip
    """Writes the record of one pair, whose sums begin at ``sums[at]``. ``way``
    is that of the step from ``start`` to ``end``."""
    p, first = np.uint64(lane), np.uint64(at)
    for k in range(_SUMS):
        block[k, p] = sums[first + np.uint64(k)]
    i, j = np.uint64(end if back else start), np.uint64(start if back else end)
    way = turned(way) if back else way
    joined, reverse = way & 1, (way >> 1) * (kind == DIRECTED)
    a, b = degree[i, 0] - joined, degree[j, 1] - joined
    if kind == SYMMETRIC:
        a, b = min(a, b), max(a, b)
    block[record.SOURCE_OUT, p], block[record.TARGET_IN, p] = a, b
    block[record.SOURCE_IN, p] = degree[i, 1]
    block[record.TARGET_OUT, p] = degree[j, 0]
    block[record.REVERSE, p], block[record.JOINED, p] = reverse, joined
    mass = total(load(sums, at, _SUMS, _SUMS))
    block[record.CLOSE, p] = mass + reverse > 0


@inline
def apply_head(
    block: ndarray, count: int, head: Any, x: ndarray, logits: ndarray,
    joined: ndarray, at: int,
) -> None:  # fmt: skip
    """Writes a block's logits, and which of its pairs are edges, from place
    ``at`` on. ``x`` is scratch space for the columns."""
    field, scale, layer, out = head
    for p in range(count):
        joined[at + p] = block[record.JOINED, p] > 0
    if len(field) == 0:
        for p in range(count):
            logits[at + p] = block[record.TWO, p] + block[record.THREE, p]
        return
    size, zero = len(field), splat(x, 0, _HALF)
    for f in range(size):
        value = splat(x, 1, BLOCK)
        for k in range(2):
            term = load(block, field[f, k] * BLOCK, BLOCK, BLOCK)
            value = fma(splat(x, scale[f, k], BLOCK), term, value)
        store(x, f * BLOCK, BLOCK, value)
    for offset in range(0, size * BLOCK, _HALF):
        store(x, offset, _HALF, log(load(x, offset, _HALF, _HALF)))
    for lane in range(0, count, _HALF):
        logit = splat(x, layer[0, size], _HALF)
        for f in range(size):
            column = load(x, f * BLOCK + lane, _HALF, _HALF)
            logit = fma(splat(x, layer[0, f], _HALF), column, logit)
        for pair in range(len(out) // 2):  # Two units share each load.
            g, h = np.uint64(2 * pair + 1), np.uint64(2 * pair + 2)
            a = splat(x, layer[g, size], _HALF)
            b = splat(x, layer[h, size], _HALF)
            for f in range(size):
                column = load(x, f * BLOCK + lane, _HALF, _HALF)
                a = fma(splat(x, layer[g, np.uint64(f)], _HALF), column, a)
                b = fma(splat(x, layer[h, np.uint64(f)], _HALF), column, b)
            a, b = larger(a, zero), larger(b, zero)
            logit = fma(splat(x, out[2 * pair], _HALF), a, logit)
            logit = fma(splat(x, out[2 * pair + 1], _HALF), b, logit)
        close = load(block, record.CLOSE * BLOCK + lane, _HALF, _HALF)
        store(logits, at + lane, count - lane, logit * close)
