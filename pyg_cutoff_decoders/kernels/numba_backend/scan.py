"""The pairs above a threshold, on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..pairs import TILE, Pairs
from ..torch_backend import scan
from .runtime import kernel, num_parts, run, zeros
from .simd import count_bits, greater, load, splat, store
from .tiles import multiply, pack

TALLY, EMIT, TOP = range(3)


@kernel
def _sink(
    logits: ndarray, index: ndarray, root: int, size: int, x: float, j: int
) -> None:
    # Replaces the root of a heap that has its worst pair first.
    at = 0
    while 2 * at + 1 < size:
        c = root + 2 * at + 1
        if c + 1 < root + size and (
            logits[c + 1] < logits[c]
            or (logits[c + 1] == logits[c] and index[c + 1] > index[c])
        ):
            c += 1
        if logits[c] > x or (logits[c] == x and index[c] < j):
            break
        logits[root + at], index[root + at] = logits[c], index[c]
        at = c - root
    logits[root + at], index[root + at] = x, j


@kernel
def _sweep(
    left: ndarray,
    right: ndarray,
    rough_left: ndarray,
    rough_right: ndarray,
    scale: ndarray,
    margin: float,
    start: ndarray,
    stop: ndarray,
    skip_start: ndarray,
    skip_stop: ndarray,
    skip: ndarray,
    threshold: ndarray,
    mode: int,
    ptr: ndarray,
    index: ndarray,
    logits: ndarray,
    counts: ndarray,
    tile: ndarray,
    part: int,
    parts: int,
) -> None:
    # A set of a tile row's pairs is a word with one bit a column.
    (n, width), depth = left.shape, rough_left.shape[1]
    cursor, exact = np.empty(TILE, np.int64), np.empty(TILE, np.float64)
    floor = np.empty(TILE, np.float32)
    for top in range(part * TILE, n, parts * TILE):
        height, low, high = min(TILE, n - top), start[top], stop[top]
        for a in range(height):
            cursor[a] = skip_start[top + a]
            floor[a] = threshold[top + a] * scale[top + a] - margin
            low, high = min(low, start[top + a]), max(high, stop[top + a])
        for first in range(low - low % TILE, high, TILE):
            multiply(
                tile, 0, rough_left, top * depth, rough_right, first * depth,
                height + height % 2, depth,
            )  # fmt: skip
            for a in range(height):
                rough = load(tile, a * TILE, TILE, TILE)
                bits = greater(rough, splat(tile, floor[np.uint64(a)], TILE))
                if bits == 0:
                    continue
                i = top + a
                begin, end = start[i] - first, stop[i] - first
                if begin >= TILE or end <= 0:
                    continue
                if begin > 0:
                    bits &= -1 << begin
                if end < TILE:
                    bits &= ~(-1 << end)
                c = cursor[a]
                while c < skip_stop[i] and skip[c] < first + TILE:
                    if skip[c] >= first:
                        bits &= ~(1 << (skip[c] - first))
                    c += 1
                cursor[a] = c
                sure = greater(rough, splat(tile, floor[a] + 2 * margin, TILE))
                if bits & (-1 if mode == TOP else ~sure):
                    x = splat(left, 0, TILE)
                    for k in range(width):  # Not fused: see `exact_logits`.
                        y = load(right, first * depth + k * TILE, TILE, TILE)
                        x = x + splat(left, left[i, k], TILE) * y
                    store(exact, 0, TILE, x)
                    t = splat(left, threshold[i], TILE)
                    above = greater(x, t)
                    counts[1, i] += count_bits(bits & ~above & ~greater(t, x))
                    bits &= above
                if mode == TALLY:
                    counts[0, i] += count_bits(bits)
                    continue
                root, size = ptr[i], ptr[i + 1] - ptr[i]
                while bits:
                    b = count_bits(~bits & (bits - 1))
                    bits &= bits - 1
                    if mode == EMIT:
                        if counts[0, i] < size:
                            index[root + counts[0, i]] = first + b
                            counts[0, i] += 1
                    elif exact[b] > threshold[i]:
                        _sink(logits, index, root, size, exact[b], first + b)
                        threshold[i] = logits[root]
                        floor[a] = threshold[i] * scale[i] - margin
        if mode == TOP:  # Sorts each heap, best first.
            for i in range(top, top + height):
                root = ptr[i]
                for last in range(ptr[i + 1] - 1, root, -1):
                    value, j = logits[last], index[last]
                    logits[last], index[last] = logits[root], index[root]
                    _sink(logits, index, root, last - root, value, j)


class Scanner(scan.Scanner):
    """See :class:`..torch_backend.scan.Scanner`."""

    def __init__(self, right: Tensor) -> None:
        super().__init__(right)
        self.exact = pack(right)
        self.rough = pack((right / self.longest).float())

    def _run(
        self, mode: int, left: Tensor, pairs: Pairs, t: Tensor, ptr: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        rough, scale = self.scaled(left)
        index = np.full(int(ptr[-1]), -1, np.int64)
        logits = np.repeat(
            t.numpy(), np.diff(ptr.numpy()) if mode == TOP else 0
        )
        counts = np.zeros((2, len(left)), np.int64)
        lists = [x.contiguous().numpy() for x in (*pairs, t)]
        args = (
            left.contiguous().numpy(), self.exact, pack(rough), self.rough,
            scale.numpy(), self.margin, *lists, mode, ptr.numpy(), index,
            logits, counts,
        )  # fmt: skip
        work = (lists[1] - lists[0]).sum() * left.size(1)
        parts = num_parts(work, 1 << 23)

        def task(part: int) -> None:
            _sweep(*args, zeros((TILE, TILE), np.float32), part, parts)

        run(task, parts)
        a, b, c = map(torch.from_numpy, (counts, index, logits))
        return a, b, c

    def tally(
        self, left: Tensor, pairs: Pairs, threshold: Tensor
    ) -> tuple[Tensor, Tensor]:
        no_room = pairs.start.new_zeros(1)
        counts = self._run(TALLY, left, pairs, threshold, no_room)[0]
        return counts[0], counts[1]

    def emit(
        self, left: Tensor, pairs: Pairs, threshold: Tensor, ptr: Tensor
    ) -> Tensor:
        return self._run(EMIT, left, pairs, threshold, ptr)[1]

    def top(
        self, left: Tensor, pairs: Pairs, k: int, floor: float
    ) -> tuple[Tensor, Tensor]:
        threshold = left.new_full((len(left),), floor)
        ptr = torch.arange(len(left) + 1) * k
        _, index, logits = self._run(TOP, left, pairs, threshold, ptr)
        return logits.view(-1, k), index.view(-1, k)
