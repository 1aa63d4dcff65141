"""The pairs above a threshold, on the GPU."""

from typing import Any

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
    spread_bits,
    tile_logits,
    tile_pairs,
)

TALLY, EMIT, PEAKS = (tl.constexpr(mode) for mode in range(3))
_BLOCK = tl.constexpr(128)
_MAX_SPLITS = 65_535  # CUDA's limit on the second axis of a grid.


@triton.jit
def _exact(left, right, i, j, live, width):
    # The launch forbids fused multiply-adds: see `exact_logits`.
    x = tl.zeros(i.shape, tl.float64)
    k = 0
    while k < width:
        a = tl.load(left + i * width + k, mask=live, other=0.0)
        x += a * tl.load(right + j * width + k, mask=live, other=0.0)
        k += 1
    return x


@kernel()
def _listed(left, right, row, col, out, count, width):
    e = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    i = tl.load(row + e, mask=e < count, other=0)
    j = tl.load(col + e, mask=e < count, other=-1)
    x = _exact(left, right, i, j, j >= 0, width)
    tl.store(out + e, tl.where(j >= 0, x, float('-inf')), mask=e < count)


@triton.jit
def _gather_bits(flags):
    return tl.sum(flags.to(tl.int32) << tl.arange(0, COLUMNS)[None, :], axis=1)


@triton.jit
def _any(bits):
    return tl.max((bits != 0).to(tl.int32), axis=0) > 0


@triton.jit
def _count_bits(bits):
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@kernel('rough_left', 'rough_right')
def _scan(
    rough_left, rough_right, left, right, start, stop, skip_start, skip_stop,
    skip, threshold, rough_threshold, low, high, out, margin, n, depths, width,
    MODE: tl.constexpr,
):  # fmt: skip
    # TALLY writes three counts for each row and split; `low` and `high` are
    # the marks'. EMIT writes columns from `low`, which each row and split has,
    # up to the row's `high`. PEAKS writes each lane's best float32 logit.
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    mine = i * tl.num_programs(1) + tl.program_id(1)
    first, limit, begin, end, cursor, last = own_share(
        start, stop, skip_start, skip_stop, skip, i, i < n
    )
    if MODE == PEAKS:
        peaks = tl.full([ROWS, COLUMNS], float('-inf'), tl.float32)
    else:
        t = tl.load(threshold + i, mask=i < n, other=0.0)
        rough_t = tl.load(rough_threshold + i, mask=i < n, other=0.0)[:, None]
        lo = load_place(low + (i if MODE == TALLY else mine), i < n)
        hi = tl.load(high + i, mask=i < n, other=0)
        found = tl.zeros([ROWS], tl.int64)
        before, after = found, found
    while first < limit:
        j = first + tl.arange(0, COLUMNS)
        live, cursor = tile_pairs(begin, end, skip, cursor, last, first)
        x = tile_logits(
            rough_left, rough_right, i, i < n, j, j < limit, depths * DEPTH,
            'ieee',
        )  # fmt: skip
        if MODE == PEAKS:
            peaks = tl.where(spread_bits(live), tl.maximum(peaks, x), peaks)
        else:
            if MODE == TALLY:
                lower = columns_below(lo, first)
                live &= lower | ~columns_below(hi, first)
            above = live & _gather_bits(x > rough_t + margin)
            doubt = live & ~above & _gather_bits(x >= rough_t - margin)
            while _any(doubt):  # One pair of each row at a time.
                bit = doubt & -doubt
                exact = _exact(
                    left, right, i, first + _count_bits(bit - 1), bit != 0,
                    width,
                )  # fmt: skip
                above |= tl.where(exact > t, bit, 0)
                if MODE == TALLY:
                    tie = tl.where(exact == t, bit, 0)
                    before += ((tie & lower) != 0).to(tl.int64)
                    after += ((tie & ~lower) != 0).to(tl.int64)
                doubt ^= bit
            if MODE == TALLY:
                found += _count_bits(above)
            else:
                above = tl.where(lo < hi, above, 0)
                while _any(above):
                    lane = _count_bits(~above & (above - 1))
                    tl.store(out + lo, first + lane, (above != 0) & (lo < hi))
                    lo += (above != 0).to(tl.int64)
                    above &= above - 1
        first += COLUMNS
    if MODE == TALLY:
        tl.store(out + 3 * mine, found, mask=i < n)
        tl.store(out + 3 * mine + 1, before, mask=i < n)
        tl.store(out + 3 * mine + 2, after, mask=i < n)
    if MODE == PEAKS:
        at = out + mine[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        tl.store(at, peaks, mask=(i < n)[:, None])


def exact_logits(left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """See :func:`..torch_backend.scan.exact_logits`. A ``j`` of -1 gives
    ``-inf``."""
    out = left.new_empty(len(i))
    launch(
        _listed, (triton.cdiv(len(i), _BLOCK.value),),
        *(x.contiguous() for x in (left, right, i, j)), out, len(i),
        left.size(1), enable_fp_fusion=False,
    )  # fmt: skip
    return out


class Scanner(scan.Scanner):
    """See :class:`..torch_backend.scan.Scanner`, which serves the rows that
    have a sparse term."""

    def __init__(self, right: Tensor) -> None:
        super().__init__(right.contiguous())
        self.rough = padded((self.right / self.longest).float())

    def _run(
        self, mode: tl.constexpr, rows: Rows, splits: int, *args: Any
    ) -> None:
        left, scale = rows.left.contiguous(), self.scale(rows)
        rough = padded((left * (scale * self.longest)[:, None]).float())
        t, *rest = (x if x is None else x.contiguous() for x in args)
        launch(
            _scan, (triton.cdiv(len(left), ROWS.value), splits), rough,
            self.rough, left, self.right, *rows.pairs, t,
            t if t is None else (t * scale).float(), *rest, self.margin,
            len(left), rough.size(1) // DEPTH.value, left.size(1),
            MODE=mode.value, enable_fp_fusion=False, **OPTIONS,
        )  # fmt: skip

    def _splits(self, rows: Rows) -> int:
        return grid(len(rows.left), len(self.right))[1]

    def _tally_splits(self, rows: Rows, marks: Marks) -> Tensor:
        counts = marks.ptr.new_empty(len(rows.left), self._splits(rows), 3)
        self._run(TALLY, rows, counts.size(1), *marks[1:], counts)
        return counts

    def tally(self, rows: Rows, marks: Marks) -> Tensor:
        if rows.addends is not None:
            return super().tally(rows, marks)
        owner = torch.repeat_interleave(
            marks.ptr.diff(), output_size=len(marks.logit)
        )
        return self._tally_splits(rows.select(owner), marks).sum(dim=1).T

    def emit(
        self, rows: Rows, threshold: Tensor, ptr: Tensor
    ) -> tuple[Tensor, Tensor]:
        if rows.addends is not None:
            return super().emit(rows, threshold, ptr)
        index, begin = ptr.new_full((int(ptr[-1]),), -1), ptr[:-1, None]
        if self._splits(rows) > 1:  # Each writes after those to its left.
            counts = self._tally_splits(rows, Marks.one_each(threshold))
            begin = begin + counts[..., 0].cumsum(dim=1) - counts[..., 0]
        self._run(EMIT, rows, begin.size(1), threshold, begin, ptr[1:], index)
        owner = torch.repeat_interleave(ptr.diff(), output_size=len(index))
        return exact_logits(rows.left, self.right, owner, index), index

    def below_top(self, rows: Rows, k: int) -> Tensor:
        # The k-th best of the peaks of many groups is nearly the k-th best.
        splits = max(self._splits(rows), triton.cdiv(4 * k, COLUMNS.value))
        if rows.addends is not None or splits > _MAX_SPLITS:
            return super().below_top(rows, k)
        peaks = self.rough.new_empty(len(rows.left), splits * COLUMNS.value)
        self._run(PEAKS, rows, splits, None, None, None, peaks)
        kth = peaks.topk(k).values[:, -1].double()
        return (kth - self.margin) / self.scale(rows)
