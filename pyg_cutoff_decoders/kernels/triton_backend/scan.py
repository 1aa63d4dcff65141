"""The pairs above a threshold, on the GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..pairs import TILE, Pairs
from ..torch_backend import scan
from .runtime import launch
from .tiles import depth_block, row_ranges, tile_logits, tile_pairs


@triton.jit
def _scan(
    left, right, rough_left, rough_right, threshold, rough_threshold, margin,
    start, stop, skip_start, skip_stop, skip, counts, ptr, out, n,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    # Fills `counts`, or else emits into `out`.
    i = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    begin, end, cursor, last = row_ranges(
        start, stop, skip_start, skip_stop, i, i < n
    )
    t = tl.load(threshold + i, mask=i < n, other=0.0)[:, None]
    rough_t = tl.load(rough_threshold + i, mask=i < n, other=0.0)[:, None]
    found, ties = tl.zeros([TILE], tl.int64), tl.zeros([TILE], tl.int64)
    if counts is None:
        base = tl.load(ptr + i, mask=i < n, other=0)
        room = tl.load(ptr + i + 1, mask=i < n, other=0) - base
    first, high = tl.min(begin, axis=0), tl.max(end, axis=0)
    while first < high:
        j = first + tl.arange(0, TILE)
        first += TILE
        live, cursor = tile_pairs(begin, end, skip, cursor, last, j, first)
        excess = -rough_t + tile_logits(
            rough_left, rough_right, i, i < n, j, j < high, WIDTH, DEPTH, TILE
        )
        above = live & (excess > 0)
        if tl.max((live & (tl.abs(excess) <= margin)).to(tl.int32)) > 0:
            x = tl.zeros([TILE, TILE], tl.float64)
            for k in range(WIDTH):
                a = tl.load(left + i * WIDTH + k, mask=i < n, other=0.0)
                b = tl.load(right + j * WIDTH + k, mask=j < high, other=0.0)
                x += a[:, None] * b[None, :]
            above = live & (x > t)
            ties += tl.sum((live & (x == t)).to(tl.int32), axis=1)
        hits = above.to(tl.int32)
        if counts is None:
            at = found[:, None] + tl.cumsum(hits, axis=1) - 1
            columns = tl.broadcast_to(j[None, :], (TILE, TILE))
            fits = above & (at < room[:, None])
            tl.store(out + base[:, None] + at, columns, mask=fits)
        found += tl.sum(hits, axis=1)
        if counts is None:  # Stops when every row is full.
            high = tl.max(tl.where(found < room, end, 0), axis=0)
    if counts is not None:
        tl.store(counts + 2 * i, found, mask=i < n)
        tl.store(counts + 2 * i + 1, ties, mask=i < n)


class Scanner(scan.Scanner):
    """See :class:`..torch_backend.scan.Scanner`."""

    def __init__(self, right: Tensor) -> None:
        super().__init__(right.contiguous())
        self.rough = (self.right / self.longest).float()

    def _run(
        self, left: Tensor, pairs: Pairs, t: Tensor, *outputs: Tensor | None
    ) -> None:
        left, (n, width) = left.contiguous(), left.shape
        rough, scale = self.scaled(left)
        launch(
            _scan, (triton.cdiv(n, TILE),), left, self.right, rough,
            self.rough, t.contiguous(), (t * scale).float(), self.margin,
            *pairs, *outputs, n, WIDTH=width, DEPTH=depth_block(width, 4),
            TILE=TILE, enable_fp_fusion=False,  # See `exact_logits`.
        )  # fmt: skip

    def tally(
        self, left: Tensor, pairs: Pairs, threshold: Tensor
    ) -> tuple[Tensor, Tensor]:
        counts = left.new_empty(len(left), 2, dtype=torch.long)
        self._run(left, pairs, threshold, counts, None, None)
        return counts[:, 0], counts[:, 1]

    def emit(
        self, left: Tensor, pairs: Pairs, threshold: Tensor, ptr: Tensor
    ) -> Tensor:
        out = ptr.new_full((int(ptr[-1]),), -1)
        self._run(left, pairs, threshold, None, ptr, out)
        return out
