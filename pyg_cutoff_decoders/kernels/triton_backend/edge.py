"""Logits of listed pairs, on the GPU."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..torch_backend.edge import chunks, split_totals
from .runtime import kernel, launch

# The gradient rows that deterministic mode holds at a time.
_CHUNK_ELEMENTS = 1 << 24
_ALIGNED = 'left', 'right', 'weight'


@triton.jit
def _ends(index, e, count, size):
    i = tl.load(index + e, mask=e < count, other=0)
    i = tl.where(i < 0, i + size, i)
    return i, (i >= 0) & (i < size)


@triton.jit
def _triples(row, col, types, e, count, n, m, relations, TYPED: tl.constexpr):
    i, i_valid = _ends(row, e, count, n)
    j, j_valid = _ends(col, e, count, m)
    live, r = (e < count) & i_valid & j_valid, 0 * i
    if TYPED:
        r = tl.load(types + e, mask=e < count, other=0)
        live &= (r >= 0) & (r < relations)
    return i, j, r, live


@triton.jit
def _weights(weight, r, live, k, width, TYPED: tl.constexpr):
    if TYPED:
        w = _load(weight, r, live, k, width)
    else:
        w = tl.load(weight + k, mask=k < width, other=0.0)[None, :]
    return w


@triton.jit
def _cones(cone, r, live, TYPED: tl.constexpr):
    if TYPED:
        slope = tl.load(cone + tl.where(live, r, 0))
    else:
        slope = tl.load(cone)
    return slope


@triton.jit
def _load(x, i, live, k, width):
    mask = live[:, None] & (k < width)[None, :]
    return tl.load(x + i[:, None] * width + k[None, :], mask=mask, other=0.0)


@triton.jit
def _length(squares, shrunk):
    # See `row_norm`: the second sum serves where the first overflows.
    plain = tl.sqrt(squares)
    return tl.where(plain < 2.0**60, plain, tl.sqrt(shrunk) * 2.0**70)


@triton.jit
def _sums(
    left, right, weight, i, j, r, live, width, TYPED: tl.constexpr,
    EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    dot = tl.zeros([EDGES], left.dtype.element_ty)
    aa, bb, small_aa, small_bb = dot, dot, dot, dot
    first = 0
    while first < width:
        k = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)
        a, b = _load(left, i, live, k, width), _load(right, j, live, k, width)
        w = _weights(weight, r, live, k, width, TYPED)
        dot += tl.sum((a * b) * w, axis=1)
        aa += tl.sum(a * a, axis=1)
        bb += tl.sum(b * b, axis=1)
        a, b = a * 2.0**-70, b * 2.0**-70
        small_aa += tl.sum(a * a, axis=1)
        small_bb += tl.sum(b * b, axis=1)
        first += COLUMNS
    return dot, _length(aa, small_aa), _length(bb, small_bb)


@kernel(*_ALIGNED)
def _score(
    left, right, weight, cone, bias, row, col, types, out, valid, count, n, m,
    relations, units, TYPED: tl.constexpr,
    UNIT: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    e = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    i, j, r, live = _triples(row, col, types, e, count, n, m, relations, TYPED)
    tl.store(valid + 0 * e, 0, mask=(e < count) & ~live)
    value, na, nb = _sums(
        left, right, weight, i, j, r, live, units * UNIT, TYPED, EDGES, COLUMNS
    )
    if cone is not None:
        slope = _cones(cone, r, live, TYPED)
        value -= (slope * tl.minimum(na, nb)) * tl.maximum(na, nb)
    if bias is not None:
        value += tl.load(bias)
    tl.store(out + e, value, mask=e < count)


@triton.jit
def _put(at, value, mask, ATOMIC: tl.constexpr):
    if ATOMIC:
        tl.atomic_add(at, value, mask=mask, sem='relaxed')
    else:
        tl.store(at, value, mask=mask)


@kernel(*_ALIGNED, 'to_left', 'to_right')
def _scatter(
    grad, left, right, weight, cone, row, col, types, to_left, to_right,
    totals, count, n, m, relations, units,
    ATOMIC: tl.constexpr, TYPED: tl.constexpr,
    UNIT: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # With ATOMIC, adds to the nodes' rows of `to_left` and `to_right`, and
    # otherwise writes a row for each edge. `totals` gets the gradient of the
    # weight and (last) the cone: likewise by relation or by edge if TYPED, and
    # otherwise in a row for each program.
    block, width = tl.program_id(0).to(tl.int64), units * UNIT
    e = block * EDGES + tl.arange(0, EDGES)
    i, j, r, live = _triples(row, col, types, e, count, n, m, relations, TYPED)
    # Under the mask `live`, some versions of Triton fail to build this.
    g = tl.load(grad + e, mask=e < count, other=0.0)
    if ATOMIC:
        at_a, at_b, at_w = i * width, j * width, r * (width + 1)
    else:
        at_a, at_b, at_w = e * width, e * width, e * (width + 1)
    if cone is not None:
        _, na, nb = _sums(
            left, right, weight, i, j, r, live, width, TYPED, EDGES, COLUMNS
        )
        if TYPED:
            _put(totals + at_w + width, -g * na * nb, live, ATOMIC)
        else:
            share = -tl.sum(g * na * nb, axis=0)
            tl.store(totals + block * (width + 1) + width, share)
        pull = g * _cones(cone, r, live, TYPED)
        pull_a = tl.where(na == 0, 0.0, pull * nb / tl.where(na == 0, 1.0, na))
        pull_b = tl.where(nb == 0, 0.0, pull * na / tl.where(nb == 0, 1.0, nb))
    first = 0
    while first < width:
        k = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)
        a, b = _load(left, i, live, k, width), _load(right, j, live, k, width)
        mask, dw = live[:, None] & (k < width)[None, :], g[:, None] * a * b
        if TYPED:
            _put(totals + at_w[:, None] + k, dw, mask, ATOMIC)
        else:
            at = totals + block * (width + 1) + k
            tl.store(at, tl.sum(dw, axis=0), mask=k < width)
        gw = g[:, None] * _weights(weight, r, live, k, width, TYPED)
        da, db = gw * b, gw * a
        if cone is not None:
            da -= pull_a[:, None] * a
            db -= pull_b[:, None] * b
        _put(to_left + at_a[:, None] + k, da, mask, ATOMIC)
        _put(to_right + at_b[:, None] + k, db, mask, ATOMIC)
        first += COLUMNS


def _blocks(count: int, weight: Tensor) -> tuple[int, int, dict[str, Any]]:
    # The width is given in units, from which Triton can tell that rows are
    # aligned for vector loads. So two compiled kernels serve every width.
    width, typed = weight.size(-1), weight.dim() == 2
    unit, edges, columns = (4, 32, 32) if width % 4 == 0 else (1, 32, 16)
    sizes = {'TYPED': typed, 'UNIT': unit, 'EDGES': edges, 'COLUMNS': columns}
    sizes['maxnreg'] = 255  # Or `ptxas` spills to fit one more program.
    return triton.cdiv(count, edges), width // unit, sizes


def _rows(index: Tensor) -> list[Tensor | None]:
    return [*index, None][:3]


def forward(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
) -> Tensor:
    """See :func:`..torch_backend.edge.forward`."""
    right = left if right is None else right
    out = left.new_empty(index.size(1))
    valid = left.new_ones((), dtype=torch.int32)
    blocks, units, sizes = _blocks(len(out), weight)
    launch(
        _score, (blocks,), left, right, weight, cone, bias, *_rows(index), out,
        valid, len(out), len(left), len(right), len(weight), units, **sizes,
    )  # fmt: skip
    _check(valid)
    return out


def _check(valid: Tensor) -> None:
    if valid.is_cuda:  # As torch's own indexing does, without waiting.
        torch._assert_async(
            valid, "'edge_index' or 'edge_type' is out of range"
        )
    elif not valid:
        raise IndexError('index out of range')


def backward(
    grad: Tensor,
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    index: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See :func:`..torch_backend.edge.backward`."""
    grad_left = torch.zeros_like(left)
    grad_right = grad_left if right is None else torch.zeros_like(right)
    other = left if right is None else right
    n, m, width, typed = len(left), len(other), left.size(1), weight.dim() == 2

    def scatter(part: slice, a: Tensor, b: Tensor, atomic: bool) -> Tensor:
        g = grad[part]
        blocks, units, sizes = _blocks(len(g), weight)
        rows = len(weight if atomic else g) if typed else blocks
        totals = left.new_zeros(rows, width + 1)
        launch(
            _scatter, (blocks,), g, left, other, weight, cone,
            *_rows(index[:, part]), a, b, totals, len(g), n, m, len(weight),
            units, ATOMIC=atomic, **sizes,
        )  # fmt: skip
        return totals if typed else totals.sum(dim=0)

    if not torch.are_deterministic_algorithms_enabled():
        totals = scatter(slice(None), grad_left, grad_right, atomic=True)
        return grad_left, grad_right, *split_totals(totals)
    totals = left.new_zeros(*weight.shape[:-1], width + 1)
    for part in chunks(index, width, _CHUNK_ELEMENTS):
        a, b = (left.new_zeros(len(grad[part]), width) for _ in range(2))
        shares = scatter(part, a, b, atomic=False)
        if typed:
            totals.index_add_(0, index[2, part], shares)
        else:
            totals += shares
        grad_left.index_add_(0, index[0, part] % n, a)
        grad_right.index_add_(0, index[1, part] % m, b)
    return grad_left, grad_right, *split_totals(totals)
