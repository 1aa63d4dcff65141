"""The pieces that the tiled Triton kernels share.

A program owns ``ROWS`` rows and a *split* of their columns. Widths are
arguments and not constants, so one compiled kernel serves them all.
"""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from . import runtime

#: The rows and the columns of a tile. A row's columns fit in a 32-bit mask.
ROWS, COLUMNS = tl.constexpr(64), tl.constexpr(32)
#: The columns of a factor to hold at once, the least that ``tl.dot`` takes.
DEPTH = tl.constexpr(16)
OPTIONS = {'num_warps': 8, **runtime.OPTIONS}
# Enough to give each multiprocessor of a large card several.
_PROGRAMS = 1024
_NEVER = tl.constexpr(1 << 62)


def padded(x: Tensor) -> Tensor:
    """Pads the width of a factor to a multiple of ``DEPTH``."""
    return pad(x, [0, -x.size(1) % DEPTH.value]).contiguous()


def grid(n: int, m: int) -> tuple[int, int]:
    """Returns the launch grid for ``n`` rows and ``m`` columns: the number of
    blocks of rows, and the number of splits of the columns."""
    runs = triton.cdiv(n, ROWS.value)
    most = triton.cdiv(m, 2 * COLUMNS.value)
    return runs, max(1, min(triton.cdiv(_PROGRAMS, max(1, runs)), most))


@triton.jit
def load_place(at, live):
    # Triton 3.0 cannot build a loop whose variable starts as a bare load.
    return tl.minimum(tl.load(at, mask=live, other=_NEVER), _NEVER)


@triton.jit
def load_rows(x, i, live, k, width):
    at = x + i[:, None] * width + k[None, :]
    return tl.load(at, mask=live[:, None], other=0.0)


@triton.jit
def tile_logits(
    left, right, i, i_live, j, j_live, width, PRECISION: tl.constexpr
):
    x = tl.zeros([ROWS, COLUMNS], tl.float32)
    first = 0
    while first < width:
        k = tl.multiple_of(first, DEPTH) + tl.arange(0, DEPTH)
        a = load_rows(left, i, i_live, k, width)
        b = load_rows(right, j, j_live, k, width)
        x += tl.dot(a, tl.trans(b), input_precision=PRECISION)
        first += DEPTH
    return x


@triton.jit
def own_share(start, stop, i, live):
    # This program's columns, from `first` to `high`, and each row's range.
    begin = tl.load(start + i, mask=live, other=_NEVER)
    end = tl.load(stop + i, mask=live, other=0)
    first, high = tl.min(begin, axis=0), tl.max(end, axis=0)
    size = tl.cdiv(tl.maximum(high - first, 0), tl.num_programs(1) * COLUMNS)
    first += tl.program_id(1) * size * COLUMNS
    return first, tl.minimum(high, first + size * COLUMNS), begin, end


@triton.jit
def seek(start, stop, columns, i, live, first):
    # Where each row's sorted list of `columns` reaches `first`, and its end.
    cursor = load_place(start + i, live)
    last = tl.load(stop + i, mask=live, other=0)
    count = last - cursor
    while tl.max(count, axis=0) > 0:
        half = count // 2
        past = tl.load(columns + cursor + half, mask=count > 0, other=_NEVER)
        cursor += tl.where(past < first, half + 1, 0)
        count = tl.where(past < first, count - half - 1, half)
    return cursor, last


@triton.jit
def columns_below(limit, first):
    # A bit for each of the tile's columns that is below `limit`.
    count = tl.minimum(tl.maximum(limit - first, 0), COLUMNS)
    return ((tl.full(count.shape, 1, tl.int64) << count) - 1).to(tl.int32)


@triton.jit
def spread_bits(bits):
    return ((bits[:, None] >> tl.arange(0, COLUMNS)[None, :]) & 1) != 0


@triton.jit
def tile_pairs(begin, end, skip, cursor, last, first):
    # A mask of each row's pairs, and the cursors moved past the tile.
    bits = columns_below(end, first) & ~columns_below(begin, first)
    due = load_place(skip + cursor, cursor < last)
    while tl.min(due, axis=0) < first + COLUMNS:
        bits &= columns_below(due, first) | ~columns_below(due + 1, first)
        cursor += (due < first + COLUMNS).to(tl.int64)
        due = load_place(skip + cursor, cursor < last)
    return bits, cursor
