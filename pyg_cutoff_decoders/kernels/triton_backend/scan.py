"""The pairs above a threshold, on the GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..pairs import Marks, Rows
from ..torch_backend import scan
from .runtime import kernel, launch
from .tiles import (
    COLUMNS,
    DEPTH,
    OPTIONS,
    ROWS,
    columns_below,
    grid,
    load_place,
    own_share,
    padded,
    seek,
    spread_bits,
    tile_logits,
    tile_pairs,
)

TALLY, EMIT, PEAKS, TOP = (tl.constexpr(mode) for mode in range(4))
_BLOCK = tl.constexpr(128)
# A tile is computed in float64 at once if a row has more doubtful pairs.
_FEW = tl.constexpr(4)
_MAX_SPLITS = 65_535  # CUDA's limit on the second axis of a grid.
# The most candidates that `top` holds for a band, if that takes fewer splits.
_CANDIDATES = 1 << 22


@triton.jit
def _exact(left, right, i, j, i_live, j_live, width):
    # The launch forbids fused multiply-adds: see `exact_logits`.
    x = tl.zeros((i + j).shape, tl.float64)
    k = 0
    while k < width:
        a = tl.load(left + i * width + k, mask=i_live, other=0.0)
        x += a * tl.load(right + j * width + k, mask=j_live, other=0.0)
        k += 1
    return x


@kernel()
def _listed(left, right, row, col, out, count, width):
    e = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    i = tl.load(row + e, mask=e < count, other=0)
    j = tl.load(col + e, mask=e < count, other=0)
    x = _exact(left, right, i, j, e < count, e < count, width)
    tl.store(out + e, x, mask=e < count)


@triton.jit
def _gather_bits(flags):
    return tl.sum(flags.to(tl.int32) << tl.arange(0, COLUMNS)[None, :], axis=1)


@triton.jit
def _any(bits):
    return tl.max((bits != 0).to(tl.int32), axis=0) > 0


@triton.jit
def _count_bits(bits):
    # No step overflows, as TRITON_DEBUG=1 would assert on that.
    bits = bits.to(tl.uint32)
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F
    bits += bits >> 8
    return ((bits + (bits >> 16)) & 0x3F).to(tl.int32)


@triton.jit
def _below_lowest(bits):
    # The bits below the lowest that is set.
    return ~bits & (bits.to(tl.int64) - 1).to(tl.int32)


@triton.jit
def _listed_bits(columns, cursor, last, first):
    # Which of the tile's columns are in each row's list, from its cursor on.
    at = cursor[:, None] + tl.arange(0, COLUMNS)[None, :]
    due = tl.load(columns + at, mask=at < last[:, None], other=first + COLUMNS)
    lane = tl.minimum(due - first, COLUMNS).to(tl.int32)
    return tl.sum(tl.where(lane < COLUMNS, 1 << lane % COLUMNS, 0), axis=1)


@triton.jit
def _addends(values, cursor, listed):
    before = columns_below(tl.arange(0, COLUMNS)[None, :], 0)
    at = (values + cursor)[:, None] + _count_bits(listed[:, None] & before)
    return tl.load(at, mask=spread_bits(listed), other=0.0)


@triton.jit
def _worst(logits, out, base, room, live):
    # The lowest of a row's kept logits and its slot, ties to the last column.
    tl.debug_barrier()  # Another thread may have stored them.
    worst = tl.full([ROWS], float('inf'), tl.float64)
    column = tl.zeros([ROWS], tl.int64)
    slot, k = column.to(tl.int32), 0
    while k < room:
        x = tl.load(logits + base + k, mask=live, other=0.0)
        j = tl.load(out + base + k, mask=live, other=0)
        worse = (x < worst) | ((x == worst) & (j > column))
        worst, column = tl.where(worse, x, worst), tl.where(worse, j, column)
        slot = tl.where(worse, k, slot)
        k += 1
    tl.debug_barrier()
    return worst, slot


@kernel('rough_left', 'rough_right')
def _scan(
    rough_left, rough_right, left, right, scales, start, stop, skip_start,
    skip_stop, skip, add_start, add_stop, add_column, add_value, threshold,
    low, high, out, logits, room, margin, n, depths, width, MODE: tl.constexpr,
):  # fmt: skip
    # Each mode writes for each row and split:
    # - TALLY, three counts, where `low` and `high` are the marks'.
    # - EMIT, the columns and logits above the threshold, from the split's
    #   `low` up to the row's `high`.
    # - TOP, the best `room` of them, in no order.
    # - PEAKS, the best float32 logit in each column of a tile.
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    mine = i * tl.num_programs(1) + tl.program_id(1)
    first, limit, begin, end = own_share(start, stop, i, i < n)
    cursor, last = seek(skip_start, skip_stop, skip, i, i < n, first)
    if add_value is not None:
        entry, _ = seek(add_start, add_stop, add_column, i, i < n, first)
    if MODE == PEAKS:
        peaks = tl.full([ROWS, COLUMNS], float('-inf'), tl.float32)
    else:
        # The `where` is for Triton 3.0: see `load_place`.
        t = tl.where(i < n, tl.load(threshold + i, i < n, other=0.0), 0.0)
        found = tl.zeros([ROWS], tl.int32)
        before, after, slot = found, found, found
        if MODE == EMIT:
            lo = load_place(low + mine, i < n)
            hi = tl.load(high + i, mask=i < n, other=0)
            # Registers are scarce, and this takes a quarter of what both do.
            room = tl.where(i < n, hi - lo, 0).to(tl.int32)
    while first < limit:
        j = first + tl.arange(0, COLUMNS)
        live, cursor = tile_pairs(begin, end, skip, cursor, last, first)
        x = tile_logits(
            rough_left, rough_right, i, i < n, j, j < limit, depths * DEPTH,
            'ieee',
        )  # fmt: skip
        # Loaded for each tile: held throughout, it spills on sm_86.
        scale = tl.load(scales + i, mask=i < n, other=0.0)
        if add_value is not None:
            entries = tl.load(add_stop + i, mask=i < n, other=0)
            listed = _listed_bits(add_column, entry, entries, first)
            added = _addends(add_value, entry, listed) * scale[:, None]
            x += added.to(tl.float32)
        if MODE == PEAKS:
            peaks = tl.where(spread_bits(live), tl.maximum(peaks, x), peaks)
        else:
            rough_t = (t * scale).to(tl.float32)[:, None]
            doubt = live & _gather_bits(x >= rough_t - margin)
            if MODE == TALLY:
                # Loaded for each tile, as registers are scarce.
                lower = columns_below(load_place(low + i, i < n), first)
                doubt &= lower | ~columns_below(
                    load_place(high + i, i < n), first
                )
                sure = doubt & _gather_bits(x > rough_t + margin)
                found += _count_bits(sure)
                doubt ^= sure
            if MODE == EMIT:
                doubt = tl.where(found < room, doubt, 0)
            if tl.max(_count_bits(doubt), axis=0) > _FEW:
                tile = _exact(
                    left, right, i[:, None], j[None, :], (i < n)[:, None],
                    (j < limit)[None, :], width,
                )  # fmt: skip
                if add_value is not None:
                    tile += _addends(add_value, entry, listed)
                above = doubt & _gather_bits(tile > t[:, None])
                if MODE == TALLY:
                    ties = doubt & _gather_bits(tile == t[:, None])
                    found += _count_bits(above)
                    before += _count_bits(ties & lower)
                    after += _count_bits(ties & ~lower)
                    above ^= above
                doubt = above
            while _any(doubt):  # One pair of each row at a time.
                below = _below_lowest(doubt)
                bit = doubt & (below << 1 | 1)
                column = first + _count_bits(below)
                exact = _exact(
                    left, right, i, column, bit != 0, bit != 0, width
                )
                if add_value is not None:
                    at = add_value + entry + _count_bits(listed & below)
                    exact += tl.load(at, mask=listed & bit != 0, other=0.0)
                take = (bit != 0) & (exact > t)
                if MODE == TALLY:
                    tie = tl.where(exact == t, bit, 0)
                    before += (tie & lower != 0).to(tl.int32)
                    after += (tie & ~lower != 0).to(tl.int32)
                else:
                    if MODE == EMIT:
                        place = load_place(low + mine, i < n) + found
                        take &= found < room
                    else:
                        place = mine * room + tl.where(
                            found < room, found, slot
                        )
                    tl.store(out + place, column, mask=take)
                    tl.store(logits + place, exact, mask=take)
                found += take.to(tl.int32)
                if MODE == TOP:
                    full = take & (found >= room)
                    if _any(full):  # Only a better pair can still get in.
                        worst, at_worst = _worst(
                            logits, out, mine * room, room, full
                        )
                        t = tl.where(full, worst, t)
                        slot = tl.where(full, at_worst, slot)
                doubt ^= bit
        if add_value is not None:
            entry += _count_bits(listed)
        first += COLUMNS
    if MODE == TALLY:
        tl.store(out + 3 * mine, found, mask=i < n)
        tl.store(out + 3 * mine + 1, before, mask=i < n)
        tl.store(out + 3 * mine + 2, after, mask=i < n)
    if MODE == PEAKS:
        lanes = mine[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        tl.store(out + lanes, peaks, mask=(i < n)[:, None])


def exact_logits(left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """See :func:`..torch_backend.scan.exact_logits`."""
    out = left.new_empty(len(i))
    launch(
        _listed, (triton.cdiv(len(i), _BLOCK.value),),
        *(x.contiguous() for x in (left, right, i, j)), out, len(i),
        left.size(1), enable_fp_fusion=False,
    )  # fmt: skip
    return out


class Scanner(scan.Scanner):
    """See :class:`..torch_backend.scan.Scanner`. Only ``emit`` waits for the
    device."""

    def __init__(self, right: Tensor) -> None:
        super().__init__(right.contiguous())
        self.rough = padded((self.right / self.longest).float())

    def _run(
        self,
        mode: tl.constexpr,
        rows: Rows,
        splits: int,
        *args: Tensor | None,
        room: int = 0,
    ) -> None:
        left, scale = rows.left.contiguous(), self.scale(rows)
        rough = padded((left * (scale * self.longest)[:, None]).float())
        lists = *rows.pairs, *(rows.addends or [None] * 4), *args
        launch(
            _scan, (triton.cdiv(len(left), ROWS.value), splits), rough,
            self.rough, left, self.right, scale,
            *(x if x is None else x.contiguous() for x in lists), room,
            self.margin, len(left), rough.size(1) // DEPTH.value, left.size(1),
            MODE=mode.value, enable_fp_fusion=False, **OPTIONS,
        )  # fmt: skip

    def _splits(self, rows: Rows) -> int:
        return grid(len(rows.left), len(self.right))[1]

    def _tally_splits(self, rows: Rows, marks: Marks) -> Tensor:
        counts = marks.ptr.new_empty(len(rows.left), self._splits(rows), 3)
        self._run(TALLY, rows, counts.size(1), *marks[1:], counts, None)
        return counts

    def tally(self, rows: Rows, marks: Marks) -> Tensor:
        size = len(marks.logit)
        owner = torch.repeat_interleave(marks.ptr.diff(), output_size=size)
        return self._tally_splits(rows.select(owner), marks).sum(dim=1).T

    def emit(
        self, rows: Rows, threshold: Tensor, ptr: Tensor
    ) -> tuple[Tensor, Tensor]:
        index, begin = ptr.new_full((int(ptr[-1]),), -1), ptr[:-1, None]
        logits = threshold.new_full(index.shape, -torch.inf)
        if self._splits(rows) > 1:  # Each writes after those to its left.
            counts = self._tally_splits(rows, Marks.one_each(threshold))
            begin = begin + counts[..., 0].cumsum(dim=1) - counts[..., 0]
        args = threshold, begin, ptr[1:], index, logits
        self._run(EMIT, rows, begin.size(1), *args)
        return logits, index

    def top(self, rows: Rows, k: int, floor: Tensor) -> tuple[Tensor, Tensor]:
        n, m, threshold = len(floor), len(self.right), floor
        room, splits = max(k, m), triton.cdiv(4 * k, COLUMNS.value)
        if 4 * k < m and splits <= _MAX_SPLITS:
            # The first sweep bounds the k-th best logit from below, by the
            # k-th best of the peaks of many groups of columns.
            room, splits = 4 * k, max(splits, self._splits(rows))
            peaks = self.rough.new_empty(n, splits * COLUMNS.value)
            self._run(PEAKS, rows, splits, None, None, None, peaks, None)
            kth = peaks.topk(k).values[:, -1].double()
            threshold = floor.maximum((kth - self.margin) / self.scale(rows))
        affordable = _CANDIDATES // max(1, n * room)
        splits = max(1, min(self._splits(rows), affordable))
        logits = floor[:, None].repeat(1, splits * room)
        index = torch.full_like(logits, -1, dtype=torch.long)
        args = threshold, None, None, index, logits
        self._run(TOP, rows, splits, *args, room=room)
        index, order = index.sort(dim=1)
        logits = logits.gather(1, order)
        logits, order = logits.sort(dim=1, descending=True, stable=True)
        return logits[:, :k], index.gather(1, order[:, :k])
