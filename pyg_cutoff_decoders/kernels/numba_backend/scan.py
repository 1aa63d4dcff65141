"""The pairs above a threshold, on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..pairs import TILE, Addends, Marks, Rows
from ..torch_backend import scan
from .runtime import arrays, inline, kernel, zeros
from .simd import count_bits, greater, load, splat, store
from .threads import num_parts, run_in_turn
from .tiles import multiply, pack

TALLY, EMIT, TOP = range(3)


@inline
def _dot(left: ndarray, right: ndarray, i: int, j: int) -> float:
    x = 0.0
    for k in range(left.shape[1]):  # Not fused: see `exact_logits`.
        x += left[np.uint64(i), k] * right[np.uint64(j), k]
    return x


@kernel
def _listed(
    left: ndarray, right: ndarray, i: ndarray, j: ndarray, out: ndarray
) -> None:
    for e in range(len(out)):
        out[e] = _dot(left, right, i[e], j[e])


def exact_logits(left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """See :func:`..torch_backend.scan.exact_logits`."""
    a, b, row, col = arrays([left, right, i, j])
    out, grain = np.empty(len(i)), 1 + (1 << 18) // (1 + a.shape[1])
    run_in_turn(lambda x: _listed(a, b, row[x], col[x], out[x]), len(i), grain)
    return torch.from_numpy(out)


@inline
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


@inline
def _below(count: int) -> int:
    # A set of a tile row's pairs is a word with one bit a column.
    return -1 if count >= TILE else (1 << max(count, 0)) - 1


@inline
def _lowest(bits: int) -> int:
    return count_bits(~bits & (bits - 1))


@kernel
def _by_tile(
    pairs: Any, addends: Any, top: int, height: int, origin: int, tiles: int
) -> tuple[ndarray, ndarray, ndarray]:
    # Sorts the addends of some rows, and their skipped pairs as addends of
    # -inf, by tile: where each tile's begin, their cells, and their values.
    ptr = np.zeros(tiles + 2, np.int64)
    for start, stop, column in pairs[2:], addends[:3]:
        for i in range(top, top + height):
            for c in range(start[i], stop[i]):
                t = np.uint64((column[np.uint64(c)] >> 6) - origin)
                if t < np.uint64(tiles):
                    ptr[t + np.uint64(2)] += 1
    for k in range(tiles):
        ptr[k + 2] += ptr[k + 1]
    cells, values = np.empty(ptr[-1], np.uint16), np.empty(ptr[-1])
    skips = True
    for start, stop, column in pairs[2:], addends[:3]:
        for i in range(top, top + height):
            for c in range(start[i], stop[i]):
                j = column[np.uint64(c)]
                t = np.uint64((j >> 6) - origin)
                if t < np.uint64(tiles):
                    at = np.uint64(ptr[t + np.uint64(1)])
                    ptr[t + np.uint64(1)] += 1
                    cells[at] = (i - top) * TILE + (j & (TILE - 1))
                    values[at] = -np.inf if skips else addends[3][np.uint64(c)]
        skips = False
    return ptr, cells, values


@inline
def _settle(
    bits: int, left: ndarray, right: ndarray, i: int, first: int,
    added: ndarray, at: int, columns: ndarray, held: int, exact: ndarray,
) -> int:  # fmt: skip
    # Puts the float64 logits of `bits` into `exact`. For many, `columns` holds
    # the transposed tile of `right` that begins at `held`, which is returned.
    if count_bits(bits) <= 8:
        while bits:
            b = _lowest(bits)
            bits &= bits - 1
            exact[b] = _dot(left, right, i, first + b) + added[at + b]
        return held
    if held != first:
        for b in range(min(TILE, len(right) - first)):
            for k in range(left.shape[1]):
                columns[k, b] = right[first + b, k]
    x = splat(left, 0, TILE)
    for k in range(left.shape[1]):
        y = load(columns, k * TILE, TILE, TILE)
        x = x + splat(left, left[i, k], TILE) * y
    store(exact, 0, TILE, x + load(added, at, TILE, TILE))
    return first


@kernel
def _sweep(
    factors: Any, margin: float, pairs: Any, addends: Any, mode: int,
    marks: Any, ptr: ndarray, out: Any, tile: ndarray, step: int,
    rows: tuple[int, int],
) -> None:  # fmt: skip
    left, right, rough_left, rough_right, scale = factors
    (mark_ptr, mark, low, high), (index, logits, counts) = marks, out
    (n, width), depth = left.shape, rough_left.shape[1]
    start, stop = pairs[0], pairs[1]
    exact, added = np.zeros(TILE), np.zeros(TILE * TILE)
    columns, held = np.zeros((width, TILE)), np.int64(-1)
    floor = np.empty(TILE, np.float32)
    for top in range(rows[0] * step, min(rows[1] * step, n), step):
        height = min(step, n - top)
        origin = start[top : top + height].min() // TILE
        tiles = max(0, -(-stop[top : top + height].max() // TILE) - origin)
        extent = top, height, origin, tiles
        due, cells, values = _by_tile(pairs, addends, *extent)
        for i in range(top, top + height):
            marked = mark_ptr[i] < mark_ptr[i + 1]
            least = mark[mark_ptr[i]] * scale[i] if marked else np.inf
            floor[i - top] = least - margin
        # A heap that met rising scores in order would take in every one.
        stride = int(0.618 * tiles) if mode == TOP else 1
        while math.gcd(stride, tiles) > 1:
            stride += 1
        t = 0
        for _ in range(tiles):
            first = (origin + t) * TILE
            multiply(
                tile, 0, rough_left, (top - top % TILE) * depth + top % TILE,
                rough_right, first * depth, height + height % 2, depth,
            )  # fmt: skip
            for e in range(due[t], due[t + 1]):
                cell, value = cells[np.uint64(e)], values[np.uint64(e)]
                tile[cell] += value * scale[np.uint64(top + (cell >> 6))]
                added[cell] = value
            for a in range(height):
                rough = load(tile, a * TILE, TILE, TILE)
                bits = greater(rough, splat(tile, floor[np.uint64(a)], TILE))
                if bits == 0:
                    continue
                i = top + a
                bits &= _below(stop[i] - first) & ~_below(start[i] - first)
                if mode == TALLY:
                    settled = 0
                    for k in range(mark_ptr[i], mark_ptr[i + 1]):
                        q = np.uint64(k)
                        near = mark[q] * scale[i]
                        lowest = splat(tile, near - margin, TILE)
                        bits &= greater(rough, lowest)
                        if bits == 0:
                            break
                        mine = bits
                        if np.uint64(low[q] - first) < np.uint64(TILE):
                            mine &= ~((high[q] - low[q]) << (low[q] - first))
                        sure = greater(rough, splat(tile, near + margin, TILE))
                        counts[0, q] += count_bits(mine & sure)
                        doubt = mine & ~sure
                        if doubt == 0:
                            continue
                        held = _settle(
                            doubt & ~settled, left, right, i, first, added,
                            a * TILE, columns, held, exact,
                        )  # fmt: skip
                        settled |= doubt
                        x = load(exact, 0, TILE, TILE)
                        level = splat(exact, mark[q], TILE)
                        above = doubt & greater(x, level)
                        ties = doubt & ~above & ~greater(level, x)
                        before = _below(low[q] - first)
                        counts[0, q] += count_bits(above)
                        counts[1, q] += count_bits(ties & before)
                        counts[2, q] += count_bits(ties & ~before)
                    continue
                held = _settle(
                    bits, left, right, i, first, added, a * TILE, columns,
                    held, exact,
                )  # fmt: skip
                root, size = ptr[i], ptr[i + 1] - ptr[i]
                x = load(exact, 0, TILE, TILE)
                level = splat(exact, mark[i], TILE)
                wins = _below(index[root] - first) if mode == TOP else 0
                bits &= greater(x, level) | (wins & ~greater(level, x))
                while bits:
                    b = _lowest(bits)
                    bits &= bits - 1
                    value, j = exact[b], first + b
                    if mode == EMIT:
                        if counts[0, i] < size:
                            at = root + counts[0, i]
                            logits[at], index[at] = value, j
                            counts[0, i] += 1
                    elif value > mark[i] or (
                        value == mark[i] and j < index[root]
                    ):
                        _sink(logits, index, root, size, value, j)
                        mark[i] = logits[root]
                        floor[a] = mark[i] * scale[i] - margin
            for e in range(due[t], due[t + 1]):
                added[cells[np.uint64(e)]] = 0.0
            t = (t + stride) % tiles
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
        super().__init__(right.contiguous())
        self.rough = pack(self.right, 1 / self.longest)

    def _run(
        self, mode: int, rows: Rows, marks: Marks, ptr: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        left, pairs, addends = rows
        if addends is None:
            addends = Addends(pairs.start, pairs.start, ptr[:0], logits[:0])
        index = torch.full_like(logits, -1, dtype=torch.long)
        counts = ptr.new_zeros(3, len(marks.logit))
        scale, lists = self.scale(rows), arrays(pairs)
        factors = (
            *arrays([left, self.right]), pack(left, scale * self.longest),
            self.rough, scale.numpy(),
        )  # fmt: skip
        args = (
            factors, self.margin, lists, arrays(addends), mode,
            arrays(marks), ptr.numpy(), arrays([index, logits, counts]),
        )  # fmt: skip
        work = (lists[1] - lists[0]).sum() * (left.size(1) + 8)
        parts, step = num_parts(work, 1 << 21), TILE
        least = 1 + (len(left) >= TILE)
        while step > least and step * parts > len(left):  # Rows for each part.
            step //= 2

        def task(part: slice) -> None:
            tile = zeros((TILE * TILE,), np.float32)
            _sweep(*args, tile, step, (part.start, part.stop))

        count = -(-len(left) // step)
        run_in_turn(task, count, 1 if parts > 1 else max(1, count))
        return counts, index

    def tally(self, rows: Rows, marks: Marks) -> Tensor:
        return self._run(TALLY, rows, marks, marks.ptr, marks.logit[:0])[0]

    def emit(
        self, rows: Rows, threshold: Tensor, ptr: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits = threshold.new_full([int(ptr[-1])], -torch.inf)
        marks = Marks.one_each(threshold)
        return logits, self._run(EMIT, rows, marks, ptr, logits)[1]

    def top(self, rows: Rows, k: int, floor: Tensor) -> tuple[Tensor, Tensor]:
        parts = min(num_parts(self.rough.size, 1 << 20), TILE // 2)
        if len(floor) != 1 or parts == 1:
            return self._top(rows, k, floor)
        # One row would leave threads idle, so each gets some of its columns.
        rows = rows.select(rows.pairs.start.new_zeros(parts))
        low, high = int(rows.pairs.start[0]), int(rows.pairs.stop[0])
        share = (high - low) * np.arange(parts + 1) // parts
        cuts = torch.from_numpy(low + share)
        pairs = rows.pairs._replace(start=cuts[:-1], stop=cuts[1:])
        found = self._top(rows._replace(pairs=pairs), k, floor.repeat(parts))
        logits, index = (x.numpy().reshape(1, -1) for x in found)
        best = np.argsort(-logits[0], kind='stable')[:k]
        logits, index = logits[:, best], index[:, best]
        return torch.from_numpy(logits), torch.from_numpy(index)

    def _top(self, rows: Rows, k: int, floor: Tensor) -> tuple[Tensor, Tensor]:
        logits, marks = floor.repeat_interleave(k), Marks.one_each(floor + 0)
        index = self._run(TOP, rows, marks, marks.ptr * k, logits)[1]
        return logits.view(-1, k), index.view(-1, k)
