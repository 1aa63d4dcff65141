"""Logits of listed pairs, on the GPU."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..torch_backend.edge import chunks
from .runtime import launch
from .tiles import load_rows

# The gradient rows that deterministic mode holds at a time.
_CHUNK_ELEMENTS = 1 << 24


@triton.jit
def _ends(index, e, count, size):
    i = tl.load(index + e, mask=e < count, other=0)
    i = tl.where(i < 0, i + size, i)
    return i, (i >= 0) & (i < size)


@triton.jit
def _sums(
    left, right, weight, i, j, live,
    WIDTH: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    dot = tl.zeros([EDGES], left.dtype.element_ty)
    aa = tl.zeros([EDGES], left.dtype.element_ty)
    bb = tl.zeros([EDGES], left.dtype.element_ty)
    for first in range(0, WIDTH, COLUMNS):
        k = first + tl.arange(0, COLUMNS)
        a = load_rows(left, i, live, k, WIDTH)
        b = load_rows(right, j, live, k, WIDTH)
        w = tl.load(weight + k, mask=k < WIDTH, other=0.0)
        dot += tl.sum((a * b) * w[None, :], axis=1)
        aa += tl.sum(a * a, axis=1)
        bb += tl.sum(b * b, axis=1)
    return dot, tl.sqrt(aa), tl.sqrt(bb)


@triton.jit
def _score(
    left, right, weight, cone, bias, row, col, out, valid, count, n, m,
    WIDTH: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    e = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    i, i_valid = _ends(row, e, count, n)
    j, j_valid = _ends(col, e, count, m)
    live = (e < count) & i_valid & j_valid
    tl.store(valid + 0 * e, 0, mask=(e < count) & ~live)
    value, na, nb = _sums(
        left, right, weight, i, j, live, WIDTH, EDGES, COLUMNS
    )
    if cone is not None:
        value -= (na * nb) * tl.load(cone)
    if bias is not None:
        value += tl.load(bias)
    tl.store(out + e, value, mask=e < count)


@triton.jit
def _scatter(
    grad, left, right, weight, cone, row, col, to_left, to_right, totals,
    count, n, m, ATOMIC: tl.constexpr,
    WIDTH: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # With ATOMIC, adds to the nodes' rows of `to_left` and `to_right`, and
    # otherwise writes a row for each edge. A program's row of `totals` gets
    # its share of the gradient of the weight and (last) the cone.
    block = tl.program_id(0).to(tl.int64)
    e = block * EDGES + tl.arange(0, EDGES)
    i, i_valid = _ends(row, e, count, n)
    j, j_valid = _ends(col, e, count, m)
    live = (e < count) & i_valid & j_valid
    g = tl.load(grad + e, mask=live, other=0.0)
    totals += block * (WIDTH + 1)
    if cone is not None:
        _, na, nb = _sums(
            left, right, weight, i, j, live, WIDTH, EDGES, COLUMNS
        )
        tl.store(totals + WIDTH, -tl.sum(g * na * nb, axis=0))
        pull = g * tl.load(cone)
        pull_a = tl.where(na == 0, 0.0, pull * nb / tl.where(na == 0, 1.0, na))
        pull_b = tl.where(nb == 0, 0.0, pull * na / tl.where(nb == 0, 1.0, nb))
    for first in range(0, WIDTH, COLUMNS):
        k = first + tl.arange(0, COLUMNS)
        a = load_rows(left, i, live, k, WIDTH)
        b = load_rows(right, j, live, k, WIDTH)
        gw = g[:, None] * tl.load(weight + k, mask=k < WIDTH, other=0.0)
        tl.store(totals + k, tl.sum(g[:, None] * a * b, axis=0), k < WIDTH)
        da, db = gw * b, gw * a
        if cone is not None:
            da -= pull_a[:, None] * a
            db -= pull_b[:, None] * b
        mask = live[:, None] & (k < WIDTH)[None, :]
        if ATOMIC:
            at_a, at_b = i[:, None] * WIDTH + k, j[:, None] * WIDTH + k
            tl.atomic_add(to_left + at_a, da, mask=mask, sem='relaxed')
            tl.atomic_add(to_right + at_b, db, mask=mask, sem='relaxed')
        else:
            tl.store(to_left + e[:, None] * WIDTH + k, da, mask=mask)
            tl.store(to_right + e[:, None] * WIDTH + k, db, mask=mask)


def _blocks(count: int, width: int) -> tuple[int, dict[str, Any]]:
    columns = min(128, max(16, triton.next_power_of_2(width)))
    edges = 2048 // columns  # Sixteen values of each row block to a thread.
    sizes = {'WIDTH': width, 'EDGES': edges, 'COLUMNS': columns}
    return triton.cdiv(count, edges), sizes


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
    blocks, sizes = _blocks(len(out), len(weight))
    launch(
        _score, (blocks,), left, right, weight, cone, bias, *index, out,
        valid, len(out), len(left), len(right), **sizes,
    )  # fmt: skip
    if left.is_cuda:  # As torch's own indexing does, without waiting.
        torch._assert_async(valid, "'edge_index' is out of range")
    elif not valid:
        raise IndexError('index out of range')
    return out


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
    n, m, width = len(left), len(other), len(weight)

    def scatter(part: slice, a: Tensor, b: Tensor, atomic: bool) -> Tensor:
        g = grad[part]
        blocks, sizes = _blocks(len(g), width)
        totals = left.new_zeros(blocks, width + 1)
        launch(
            _scatter, (blocks,), g, left, other, weight, cone,
            *index[:, part], a, b, totals, len(g), n, m, ATOMIC=atomic,
            **sizes,
        )  # fmt: skip
        return totals.sum(dim=0)

    if torch.are_deterministic_algorithms_enabled():
        totals = left.new_zeros(width + 1)
        for part in chunks(index, width, _CHUNK_ELEMENTS):
            a, b = left.new_zeros(2, len(grad[part]), width)
            totals += scatter(part, a, b, atomic=False)
            grad_left.index_add_(0, index[0, part] % n, a)
            grad_right.index_add_(0, index[1, part] % m, b)
    else:
        totals = scatter(slice(None), grad_left, grad_right, atomic=True)
    return grad_left, grad_right, totals[:-1].clone(), totals[-1].clone()
