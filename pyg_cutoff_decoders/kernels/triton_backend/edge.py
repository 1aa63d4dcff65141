"""Logits of listed pairs, on the GPU."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import copies
from ..pairs import Edges
from ..torch_backend import edge as twin
from .runtime import OPTIONS, kernel, launch

_ALIGNED = 'left', 'right', 'weight'
_EDGES = tl.constexpr(32)
# The programs add the parameters' gradients to this many rows, so that few of
# them wait for one address.
_STRIPES = tl.constexpr(32)
_EPS = tl.constexpr(twin.EPS)
_COPIES, _BIAS_COPIES, _SLOPE, _SHARPNESS, _OFFSET = (
    tl.constexpr(getattr(copies, name))
    for name in ('COPIES', 'BIAS_COPIES', 'SLOPE', 'SHARPNESS', 'OFFSET')
)


@triton.jit
def _ends(index, e, count, size):
    i = tl.load(index + e, mask=e < count, other=0)
    i = tl.where(i < 0, i + size, i)
    return i, (i >= 0) & (i < size)


@triton.jit
def _triples(index, e, count, n, m, relations, TYPED: tl.constexpr):
    i, i_valid = _ends(index, e, count, n)
    j, j_valid = _ends(index + count, e, count, m)
    live, r = (e < count) & i_valid & j_valid, 0 * i
    if TYPED:
        r = tl.load(index + count + count + e, mask=e < count, other=0)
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
    COLUMNS: tl.constexpr,
):  # fmt: skip
    dot = tl.zeros([_EDGES], left.dtype.element_ty)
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


@triton.jit
def _sigmoid(x):
    e = tl.exp(-tl.abs(x))
    return tl.where(x >= 0, 1.0, e) / (1 + e)


@triton.jit
def _softplus(x):
    return tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))


@kernel()
def _from_copies(start, weights, cones, biases, values, width):
    # A program for every 32 columns of `values`: see the twin's `forward`.
    k, copy = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, _COPIES)
    x = tl.load(start + k, mask=k < width + 2, other=0.0)
    if weights is not None:
        x += tl.sum(_load(weights, copy, copy >= 0, k, width), 0) / _COPIES
    if cones is not None:
        cone = tl.sum(tl.load(cones + copy), 0) / _COPIES
        x += tl.where(k == width, cone, 0.0)
    if biases is not None:
        rest = 1 + tl.arange(0, 1024)
        mean = tl.sum(tl.load(biases + rest, rest < _BIAS_COPIES, 0.0), 0)
        mean = tl.where(k > width, mean / (_BIAS_COPIES - 1), 0.0)
        ramp = _softplus(mean * _SHARPNESS - _OFFSET)
        ramp -= _softplus(-mean * _SHARPNESS - _OFFSET)
        bias = tl.load(biases) / 2 + ramp * (_SLOPE / _SHARPNESS)
        x += tl.where(k == width + 1, bias, mean)
    tl.store(values + k, x, mask=k < width + 3)


@kernel()
def _to_copies(totals, values, weights, cones, biases, width):
    # Adds up the stripes of `totals`, and gives each copy its gradient.
    k, copy = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, _COPIES)
    stripe = tl.arange(0, _STRIPES)
    if weights is not None:
        x = tl.sum(_load(totals, stripe, stripe >= 0, k, width + 2), 0)
        at = weights + copy[:, None] * width + k[None, :]
        tl.store(at, x[None, :] / _COPIES, mask=k[None, :] < width)
    if tl.program_id(0) == 0:
        scalars = totals + stripe * (width + 2) + width
        if cones is not None:
            tl.store(cones + copy, tl.sum(tl.load(scalars), 0) / _COPIES)
        if biases is not None:
            place = tl.arange(0, 1024)
            mean = tl.load(values + width + 2) * _SHARPNESS
            slope = _sigmoid(mean - _OFFSET) + _sigmoid(-mean - _OFFSET)
            slope = slope * _SLOPE / (_BIAS_COPIES - 1)
            share = tl.where(place == 0, 0.5, slope)
            share *= tl.sum(tl.load(scalars + 1), 0)
            tl.store(biases + place, share, mask=place < _BIAS_COPIES)


@kernel(*_ALIGNED)
def _score(
    left, right, weight, cone, bias, index, out, valid, count, n, m, relations,
    units, PACKED: tl.constexpr, TYPED: tl.constexpr, UNIT: tl.constexpr,
    COLUMNS: tl.constexpr, SIGMOID: tl.constexpr,
):  # fmt: skip
    # If PACKED, `weight`, `cone` and `bias` are all the twin's `values`.
    e = tl.program_id(0).to(tl.int64) * _EDGES + tl.arange(0, _EDGES)
    width = units * UNIT
    i, j, r, live = _triples(index, e, count, n, m, relations, TYPED)
    tl.store(valid + 0 * e, 0, mask=(e < count) & ~live)
    x, na, nb = _sums(
        left, right, weight, i, j, r, live, width, TYPED, COLUMNS
    )
    if cone is not None:
        slope = _cones(cone + width * PACKED, r, live, TYPED)
        x -= (slope * tl.minimum(na, nb)) * tl.maximum(na, nb)
    if bias is not None:
        x += tl.load(bias + (width + 1) * PACKED)
    if SIGMOID:
        x = _sigmoid(x)
        step = 2.0**-53 if x.dtype == tl.float64 else 2.0**-24
        x = tl.where(x == 1, x - step, x)
    tl.store(out + e, x, mask=e < count)


@kernel(*_ALIGNED, 'to_left', 'to_right')
def _scatter(
    grad, p, left, right, weight, cone, index, to_left, to_right, totals,
    count, n, m, relations, units, PACKED: tl.constexpr, TYPED: tl.constexpr,
    UNIT: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # A row of `totals` gets the gradients of the weight, the cone and the
    # bias. There is a row for each relation if TYPED, or else for each stripe.
    block, width = tl.program_id(0).to(tl.int64), units * UNIT
    e = block * _EDGES + tl.arange(0, _EDGES)
    i, j, r, live = _triples(index, e, count, n, m, relations, TYPED)
    # Under the mask `live`, some versions of Triton fail to build this.
    g = tl.load(grad + e, mask=e < count, other=0.0)
    if p is not None:
        y = tl.load(p + e, mask=e < count, other=0.0)
        g *= y * (1 - y) + _EPS
    if TYPED:
        totals += r * (width + 2)
    else:
        totals += block % _STRIPES * (width + 2)
        tl.atomic_add(totals + width + 1, tl.sum(g, 0), sem='relaxed')
    if cone is not None:
        _, na, nb = _sums(
            left, right, weight, i, j, r, live, width, TYPED, COLUMNS
        )
        if TYPED:
            _add(totals + width, -g * na * nb, live)
        else:
            share = -tl.sum(g * na * nb, 0)
            tl.atomic_add(totals + width, share, sem='relaxed')
        pull = g * _cones(cone + width * PACKED, r, live, TYPED)
        pull_a = tl.where(na == 0, 0.0, pull * nb / tl.where(na == 0, 1.0, na))
        pull_b = tl.where(nb == 0, 0.0, pull * na / tl.where(nb == 0, 1.0, nb))
    first = 0
    while first < width:
        k = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)
        a, b = _load(left, i, live, k, width), _load(right, j, live, k, width)
        mask, dw = live[:, None] & (k < width)[None, :], g[:, None] * a * b
        if TYPED:
            _add(totals[:, None] + k, dw, mask)
        else:
            _add(totals + k, tl.sum(dw, axis=0), k < width)
        gw = g[:, None] * _weights(weight, r, live, k, width, TYPED)
        da, db = gw * b, gw * a
        if cone is not None:
            da -= pull_a[:, None] * a
            db -= pull_b[:, None] * b
        _add(to_left + i[:, None] * width + k, da, mask)
        _add(to_right + j[:, None] * width + k, db, mask)
        first += COLUMNS


@triton.jit
def _add(at, value, mask):
    tl.atomic_add(at, value, mask=mask, sem='relaxed')


def _sizes(
    left: Tensor, right: Tensor, weight: Tensor, index: Tensor, packed: bool
) -> tuple[tuple[int], tuple[int, ...]]:
    """Returns the grid, and the last arguments of a kernel over edges."""
    (n, width), (rows, count) = left.shape, index.shape
    # The width is given in units, from which Triton can tell that rows are
    # aligned for vector loads. So two compiled kernels serve every width.
    unit, columns = (4, 32) if width % 4 == 0 else (1, 16)
    sizes = count, n, right.shape[0], weight.shape[0], width // unit
    grid = (-(-count // _EDGES.value),)
    return grid, (*sizes, int(packed), rows == 3, unit, columns)


def forward(edges: Edges, values: Any, sigmoid: bool) -> Tensor:
    """See :func:`..torch_backend.edge.forward`."""
    left, right, weight, cone, bias, index, start = edges
    right = left if right is None else right
    if start is not None:
        width = left.shape[1]
        grid = ((width + 2) // 32 + 1,)
        launch(_from_copies, grid, start, weight, cone, bias, values, width)
        weight = values
        cone = None if cone is None else values
        bias = None if bias is None else values
    out, valid = left.new_empty(index.shape[1]), index.new_ones(())
    grid, sizes = _sizes(left, right, weight, index, start is not None)
    launch(
        _score, grid, left, right, weight, cone, bias, index, out, valid,
        *sizes, sigmoid, **OPTIONS,
    )  # fmt: skip
    _check(valid)
    return out


def _check(valid: Tensor) -> None:
    if valid.is_cuda:  # As torch's own indexing does, without waiting.
        message = "'edge_index' or 'edge_type' is out of range"
        torch._assert_async(valid, message)
    elif not valid:
        raise IndexError('index out of range')


def backward(edges: Edges, grad: Tensor, values: Any, p: Any) -> list[Any]:
    """See :func:`..torch_backend.edge.backward`."""
    if torch.are_deterministic_algorithms_enabled():  # Atomics have no order.
        return twin.backward(edges, grad, values, p)
    left, right, weight, cone, bias, index, _ = edges
    stored = weight, cone, bias
    width, typed = left.shape[1], index.shape[0] == 3
    if values is not None:
        weight, cone = values, None if cone is None else values
    to_left = torch.zeros_like(left)
    to_right = to_left if right is None else torch.zeros_like(right)
    right = left if right is None else right
    height = len(weight) if typed else _STRIPES.value
    totals = left.new_zeros(height, width + 2)
    grid, sizes = _sizes(left, right, weight, index, values is not None)
    launch(
        _scatter, grid, grad, p, left, right, weight, cone, index, to_left,
        to_right, totals, *sizes, **OPTIONS,
    )  # fmt: skip
    if values is not None:
        grads = [x if x is None else torch.empty_like(x) for x in stored]
        launch(_to_copies, (width // 32 + 1,), totals, values, *grads, width)
        return [to_left, to_right, *grads]
    totals = totals if typed else totals.sum(dim=0)
    grads = [*twin.split_totals(totals[..., :-1]), totals[..., -1].clone()]
    return [to_left, to_right, *grads]
