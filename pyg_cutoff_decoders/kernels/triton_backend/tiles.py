"""The pieces that the tiled Triton kernels share."""

import triton
import triton.language as tl

_NEVER = tl.constexpr(1 << 62)


def depth_block(width: int, item_size: int) -> int:
    """Columns of a factor to hold at once; ``tl.dot`` needs at least 16."""
    return max(16, min(triton.next_power_of_2(width), 128 // item_size))


@triton.jit
def load_rows(x, i, live, k, WIDTH: tl.constexpr):
    mask = live[:, None] & (k < WIDTH)[None, :]
    return tl.load(x + i[:, None] * WIDTH + k[None, :], mask=mask, other=0.0)


@triton.jit
def tile_logits(
    left, right, i, i_live, j, j_live,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    x = tl.zeros([TILE, TILE], left.dtype.element_ty)
    for first in range(0, WIDTH, DEPTH):
        k = first + tl.arange(0, DEPTH)
        a = load_rows(left, i, i_live, k, WIDTH)
        b = load_rows(right, j, j_live, k, WIDTH)
        x += tl.dot(a, tl.trans(b), input_precision='ieee')
    return x


@triton.jit
def row_ranges(start, stop, skip_start, skip_stop, i, live):
    return (
        tl.load(start + i, mask=live, other=_NEVER),
        tl.load(stop + i, mask=live, other=0),
        tl.load(skip_start + i, mask=live, other=0),
        tl.load(skip_stop + i, mask=live, other=0),
    )


@triton.jit
def tile_pairs(begin, end, skip, cursor, last, j, limit):
    # Which pairs count, and the cursors moved past the columns below `limit`.
    live = (j[None, :] >= begin[:, None]) & (j[None, :] < end[:, None])
    due = tl.load(skip + cursor, mask=cursor < last, other=_NEVER)
    while tl.min(due, axis=0) < limit:
        live &= j[None, :] != due[:, None]
        cursor += (due < limit).to(tl.int64)
        due = tl.load(skip + cursor, mask=cursor < last, other=_NEVER)
    return live, cursor
