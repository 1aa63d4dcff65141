"""Losses over pairs and their gradients, on the GPU."""

import torch
import triton.language as tl
from torch import Tensor

from ..pairs import Pairs, Sweep
from ..torch_backend import loss as twin
from .runtime import kernel, launch
from .tiles import (
    COLUMNS,
    DEPTH,
    OPTIONS,
    ROWS,
    grid,
    load_rows,
    own_share,
    padded,
    seek,
    spread_bits,
    tile_logits,
    tile_pairs,
)

# What a sweep adds up. The last has slopes alone: exp(x - shift) * weight,
# with a shift and a weight for each row.
SOFTPLUS, SQUARE, LOG_SUM_EXP, SOFTMAX = (tl.constexpr(x) for x in range(4))


@kernel('left', 'right', 'grad_left', 'grad_right')
def _sweep(
    left, right, start, stop, skip_start, skip_stop, skip, shift, weight,
    sums, grad_left, grad_right, n, depths,
    TERM: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    # `sums` and `grad_left` have a copy for each split, so only `grad_right`
    # needs atomics. An output that is None is not computed. The gradients go
    # to memory a few columns at a time: registers then suffice at any width.
    width = depths * DEPTH
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    mine = tl.program_id(1).to(tl.int64) * n + i
    first, high, begin, end = own_share(start, stop, i, i < n)
    cursor, last = seek(skip_start, skip_stop, skip, i, i < n, first)
    total = tl.zeros([ROWS], tl.float64)
    peak = tl.full([ROWS], -3e38, tl.float32)
    while first < high:
        j = first + tl.arange(0, COLUMNS)
        bits, cursor = tile_pairs(begin, end, skip, cursor, last, first)
        x = tile_logits(left, right, i, i < n, j, j < high, width, PRECISION)
        live = spread_bits(bits)
        if TERM == SOFTPLUS:
            e = tl.where(live, tl.exp(-tl.abs(x)), 0.0)
            u = 1 + e
            slope = tl.where(live & (x >= 0), 1.0, e) / u
            # log1p(e): the second term restores what rounding took from `u`.
            terms = tl.log(u) + (e - (u - 1)) / u
            terms += tl.where(live & (x >= 0), x, 0.0)
        elif TERM == SQUARE:
            slope = tl.where(live, 2 * x, 0.0)
            terms = slope * slope / 4
        elif TERM == LOG_SUM_EXP:
            x = tl.where(live, x, float('-inf'))
            raised = tl.maximum(peak, tl.max(x, axis=1))
            total *= tl.exp(peak - raised).to(tl.float64)
            terms, peak = tl.exp(x - raised[:, None]), raised
        else:
            s = tl.load(shift + i, mask=i < n, other=0.0)[:, None]
            w = tl.load(weight + i, mask=i < n, other=0.0)[:, None]
            slope = tl.exp(tl.where(live, x - s, float('-inf'))) * w
        if sums is not None:
            total += tl.sum(terms, axis=1).to(tl.float64)
        if grad_left is not None:
            tl.debug_barrier()  # Another thread may have stored these rows.
            column = 0
            while column < width:
                k = tl.multiple_of(column, DEPTH) + tl.arange(0, DEPTH)
                b = load_rows(right, j, j < high, k, width)
                part = tl.dot(slope, b, input_precision=PRECISION)
                part += load_rows(grad_left, mine, i < n, k, width)
                at = grad_left + mine[:, None] * width + k[None, :]
                tl.store(at, part, mask=(i < n)[:, None])
                column += DEPTH
            column = 0  # One loop would hold `slope` in two layouts at once.
            while column < width:
                k = tl.multiple_of(column, DEPTH) + tl.arange(0, DEPTH)
                a = load_rows(left, i, i < n, k, width)
                tl.atomic_add(
                    grad_right + j[:, None] * width + k[None, :],
                    tl.dot(tl.trans(slope), a, input_precision=PRECISION),
                    mask=(j < high)[:, None],
                    sem='relaxed',
                )
                column += DEPTH
        first += COLUMNS
    if sums is not None:
        if TERM == LOG_SUM_EXP:
            found = tl.log(tl.where(total == 0, 1.0, total)) + peak
            total = tl.where(total == 0, float('-inf'), found)
        tl.store(sums + mine, total, mask=i < n)


def _needs_twin(x: Tensor) -> bool:
    """Returns whether the sweep is in float64, or must not use atomics."""
    ordered = torch.are_deterministic_algorithms_enabled()
    return ordered or x.dtype == torch.float64


def _precision() -> str:
    matmul = torch.backends.cuda.matmul
    # Since torch 2.9 the older switch raises once the newer one has been used.
    setting = getattr(matmul, 'fp32_precision', None)
    relaxed = matmul.allow_tf32 if setting is None else setting == 'tf32'
    return 'tf32' if relaxed and not torch.version.hip else 'ieee'


def _operand(x: Tensor) -> Tensor:
    """Returns a padded factor. For TF32 it is rounded to ten bits, as cuBLAS
    does: `tl.dot` would truncate it, and so shrink every logit."""
    if _precision() == 'ieee':
        return padded(x)
    bits = padded(x).view(torch.int32)
    return ((bits + (1 << 12)) & -(1 << 13)).view(torch.float32)


def _run(
    term: tl.constexpr,
    left: Tensor,
    right: Tensor,
    pairs: Pairs,
    need_sums: bool,
    grads: tuple[Tensor, Tensor] | None,
    shift: Tensor | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """Adds to ``grads``, and returns the sums of each split."""
    (n, width), programs = left.shape, grid(len(left), len(right))
    sums = left.new_empty(programs[1], n, dtype=torch.float64)
    copies = grad_right = None
    if grads is not None:
        copies, grad_right = left.new_zeros(programs[1], n, width), grads[1]
    launch(
        _sweep, programs, left, right, *pairs, shift, weight,
        sums if need_sums else None, copies, grad_right, n,
        width // DEPTH.value, TERM=term.value,
        PRECISION=_precision(), **OPTIONS,
    )  # fmt: skip
    if grads is not None and copies is not None:
        grads[0].add_(copies.sum(dim=0))
    return sums


def row_sums(sweep: Sweep, need_grad: bool, square: bool) -> twin.Sums:
    """See :func:`..torch_backend.loss.row_sums`."""
    left, right, pairs, bands = sweep
    if _needs_twin(left):
        return twin.row_sums(sweep, need_grad, square)
    a, b, width = _operand(left), _operand(right), left.size(1)
    out = a.new_zeros(len(a), dtype=torch.float64)
    to_a, to_b = torch.zeros_like(a), torch.zeros_like(b)
    for band in bands:
        out[band] = _run(
            SQUARE if square else SOFTPLUS, a[band], b, pairs.select(band),
            True, (to_a[band], to_b) if need_grad else None,
        ).sum(dim=0)  # fmt: skip
    return out, to_a[:, :width].double(), to_b[:, :width].double()


def log_sum_exp(sweep: Sweep, weigh: twin.Weigh | None) -> twin.Sums:
    """See :func:`..torch_backend.loss.log_sum_exp`."""
    left, right, pairs, bands = sweep
    if _needs_twin(left):
        return twin.log_sum_exp(sweep, weigh)
    a, b, width = _operand(left), _operand(right), left.size(1)
    out = a.new_full([len(a)], -torch.inf, dtype=torch.float64)
    to_a, to_b = torch.zeros_like(a), torch.zeros_like(b)
    for band in bands:
        problem = a[band], b, pairs.select(band)
        out[band] = sums = _run(LOG_SUM_EXP, *problem, True, None).logsumexp(0)
        if weigh is not None:
            # What rounding takes from the shift goes into the weight.
            shift = sums.to(a.dtype)
            weight = weigh(band, sums) * (shift - sums).nan_to_num().exp()
            grads = to_a[band], to_b
            _run(SOFTMAX, *problem, False, grads, shift, weight.to(a.dtype))
    return out, to_a[:, :width], to_b[:, :width]
