"""The loss of non-edges and its gradient in one sweep, on the GPU."""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..pairs import TILE, Pairs
from .runtime import launch
from .tiles import depth_block, load_rows, row_ranges, tile_logits, tile_pairs


@triton.jit
def _softplus_sums(
    left, right, start, stop, skip_start, skip_stop, skip,
    sums, grad_left, grad_right, n,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    # A program owns TILE rows, and DEPTH columns of the gradients. An output
    # that is None is not computed.
    i = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    k = tl.program_id(1) * DEPTH + tl.arange(0, DEPTH)
    begin, end, cursor, last = row_ranges(
        start, stop, skip_start, skip_stop, i, i < n
    )
    a = load_rows(left, i, i < n, k, WIDTH)
    total = tl.zeros([TILE], tl.float64)
    grad = tl.zeros([TILE, DEPTH], tl.float64)
    first, high = tl.min(begin, axis=0), tl.max(end, axis=0)
    while first < high:
        j = first + tl.arange(0, TILE)
        first += TILE
        live, cursor = tile_pairs(begin, end, skip, cursor, last, j, first)
        x = tile_logits(left, right, i, i < n, j, j < high, WIDTH, DEPTH, TILE)
        e = tl.where(live, tl.exp(-tl.abs(x)), 0.0)
        u = 1 + e
        if sums is not None:
            # log1p(e): the last term restores what rounding took from `u`.
            soft = tl.log(u) + (e - (u - 1)) / u
            soft += tl.where(~live | (x < 0), 0.0, x)
            total += tl.sum(soft, axis=1).to(tl.float64)
        if grad_left is not None:
            slope = tl.where(~live | (x < 0), e, 1.0) / u
            b = load_rows(right, j, j < high, k, WIDTH)
            grad += tl.dot(slope, b, input_precision='ieee').to(tl.float64)
            if grad_right is not None:
                tl.atomic_add(
                    grad_right + j[:, None] * WIDTH + k[None, :],
                    tl.dot(tl.trans(slope), a, input_precision='ieee').to(
                        tl.float64
                    ),
                    mask=(j < high)[:, None] & (k < WIDTH)[None, :],
                    sem='relaxed',
                )
    if sums is not None:
        tl.store(sums + i, total, mask=(i < n) & (tl.program_id(1) == 0))
    if grad_left is not None:
        target = grad_left + i[:, None] * WIDTH + k[None, :]
        mask = (i < n)[:, None] & (k < WIDTH)[None, :]
        tl.store(target, tl.load(target, mask=mask) + grad, mask=mask)


def _sweep(
    left: Tensor, right: Tensor, pairs: Pairs, *outputs: Tensor | None
) -> None:
    n, width = left.shape
    depth = depth_block(width, left.element_size())
    blocks = 1 if outputs[1] is None else max(1, triton.cdiv(width, depth))
    launch(
        _softplus_sums, (triton.cdiv(n, TILE), blocks), left, right, *pairs,
        *outputs, n, WIDTH=width, DEPTH=depth, TILE=TILE,
    )  # fmt: skip


def softplus_sums(
    left: Tensor,
    right: Tensor,
    pairs: Pairs,
    bands: Iterable[slice],
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """See :func:`..torch_backend.loss.softplus_sums`."""
    left, right = left.contiguous(), right.contiguous()
    sums = left.new_zeros(len(left), dtype=torch.float64)
    grad_left, grad_right = (
        sums.new_zeros(left.shape),
        sums.new_zeros(right.shape),
    )
    for band in bands:
        a, part = left[band], pairs.select(band)
        if not need_grad:
            _sweep(a, right, part, sums[band], None, None)
        elif torch.are_deterministic_algorithms_enabled():
            # A second sweep, by columns, in place of the atomics.
            _sweep(a, right, part, sums[band], grad_left[band], None)
            _sweep(
                right, a, part.transpose(len(right)), None, grad_right, None
            )
        else:
            _sweep(a, right, part, sums[band], grad_left[band], grad_right)
    return sums, grad_left, grad_right
