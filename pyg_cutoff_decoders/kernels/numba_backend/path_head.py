"""Records of pairs and their logits, a block at a time, on the CPU.

A block is ``[FIELDS, BLOCK]``, with one pair to a lane.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .. import walks
from ..walks import CLOSE, JOINED, LANES, THREE, TWO
from .runtime import inline, kernel
from .simd import fma, larger, load, log, splat, store, total

BLOCK = 32
_SUMS = 2 * LANES


@inline
def turned(way: int) -> int:
    return (way & 1) * 2 + (way >> 1)


@inline
def write_record(
    block: ndarray, lane: int, sums: ndarray, at: int, degree: ndarray,
    kind: int, start: int, end: int, way: int, back: bool,
) -> None:  # fmt: skip
    """Takes the sums at ``at``. ``way`` leads from ``start`` to ``end``."""
    p, first = np.uint64(lane), np.uint64(at)
    for k in range(_SUMS):
        block[k, p] = sums[first + np.uint64(k)]
    i, j = np.uint64(end if back else start), np.uint64(start if back else end)
    way = turned(way) if back else way
    joined, reverse = way & 1, (way >> 1) * (kind == walks.DIRECTED)
    a, b = degree[i, 0] - joined, degree[j, 1] - joined
    if kind == walks.SYMMETRIC:
        a, b = min(a, b), max(a, b)
    block[walks.SOURCE_OUT, p], block[walks.TARGET_IN, p] = a, b
    block[walks.SOURCE_IN, p] = degree[i, 1]
    block[walks.TARGET_OUT, p] = degree[j, 0]
    block[walks.REVERSE, p], block[JOINED, p] = reverse, joined
    mass = total(load(sums, at, _SUMS, _SUMS))
    block[CLOSE, p] = mass + reverse > 0


@kernel
def apply_head(
    block: ndarray, count: int, head: Any, x: ndarray, logits: ndarray,
    joined: ndarray, at: int,
) -> None:  # fmt: skip
    """Writes from ``at`` on. ``x`` is room for a block's features."""
    field, scale, layer, out = head
    for p in range(count):
        joined[at + p] = block[JOINED, p] > 0
    if len(field) == 0:
        for p in range(count):
            logits[at + p] = block[TWO, p] + block[THREE, p]
        return
    zero = splat(x, 0, BLOCK)
    for f in range(len(field)):
        value = splat(x, 1, BLOCK)
        for k in range(field.shape[1]):
            term = load(block, field[f, k] * BLOCK, BLOCK, BLOCK)
            value = fma(splat(x, scale[f, k], BLOCK), term, value)
        store(x, f * BLOCK, BLOCK, value)
    for offset in range(0, len(field) * BLOCK, 8):
        store(x, offset, 8, log(load(x, offset, 8, 8)))
    logit = zero
    for h in range(len(layer)):
        unit = splat(x, layer[h, len(field)], BLOCK)
        for f in range(len(field)):
            feature = load(x, f * BLOCK, BLOCK, BLOCK)
            unit = fma(splat(x, layer[h, f], BLOCK), feature, unit)
        if h == 0:
            logit = unit
        else:
            logit = fma(splat(x, out[h - 1], BLOCK), larger(unit, zero), logit)
    store(logits, at, count, logit * load(block, CLOSE * BLOCK, BLOCK, BLOCK))
