"""Logits of listed pairs, in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

_CHUNK_ELEMENTS = 1 << 20


def row_norm(x: Tensor) -> Tensor:
    """Row lengths, with derivatives of every order zero at a zero row."""
    # Only a row whose squares could overflow is scaled.
    plain = torch.linalg.vector_norm(x.detach(), dim=1)
    scale = torch.ones_like(plain).masked_fill(plain >= 2.0**60, 2.0**70)
    x = x / scale.unsqueeze(1)
    squares = (x * x).sum(dim=1)
    zero = squares == 0
    return squares.masked_fill(zero, 1.0).sqrt().masked_fill(zero, 0.0) * scale


def from_copies(
    start: Tensor,
    weights: Tensor | None,
    cones: Tensor | None,
    biases: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The weight, the cone and the bias that ``CutoffDecoder`` stores."""
    return (
        start
        if weights is None
        else start.add(weights.sum(dim=0), alpha=1 / 16),
        None if cones is None else cones.sum() / 16,
        None if biases is None else biases.sum() / 30,
    )


def _of_edges(
    weight: Tensor, cone: Tensor | None, index: Tensor
) -> tuple[Tensor, Tensor | None]:
    if weight.dim() == 1:
        return weight, cone
    cone = None if cone is None else cone.index_select(0, index[2])
    return weight.index_select(0, index[2]), cone


def reference(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
) -> Tensor:
    """The definition, which every torch transform can see through.

    It computes in the dtype of ``weight``. The order of the products makes
    ``(i, j)`` and ``(j, i)`` equal bit for bit. If ``weight`` is a matrix, a
    third row of ``index`` picks each edge's row of it, and entry of ``cone``.
    """
    if right is None:
        right = left
    weight, cone = _of_edges(weight, cone, index)
    a = left[index[0]].to(weight.dtype)
    b = right[index[1]].to(weight.dtype)
    out = ((a * b) * weight).sum(dim=1)
    if cone is not None:
        # The cone goes in first: at zero it must undo lengths of any size.
        na, nb = row_norm(a), row_norm(b)
        less = na < nb
        out = out - (cone * na.where(less, nb)) * nb.where(less, na)
    return out if bias is None else out + bias


def chunks(index: Tensor, width: int, elements: int) -> list[slice]:
    """Runs of edges whose gathered rows hold about ``elements`` values."""
    step = max(1, elements // max(1, width))
    return [slice(e, e + step) for e in range(0, index.size(1), step)]


def forward(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
) -> Tensor:
    """:func:`reference`, a bounded number of edges at a time."""
    out = left.new_empty(index.size(1))
    for part in chunks(index, left.size(1), _CHUNK_ELEMENTS):
        out[part] = reference(left, right, weight, cone, bias, index[:, part])
    return out


def forward_copies(
    z: Tensor, index: Tensor, stored: tuple[Tensor, ...]
) -> tuple[Tensor, tuple[Any, Any]]:
    """:func:`forward` at :func:`from_copies`, and that weight and cone."""
    with torch.no_grad():
        weight, cone, bias = from_copies(*stored)
        return forward(z, None, weight, cone, bias, index), (weight, cone)


def backward(
    grad: Tensor,
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    index: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gradients for ``left``, ``right``, ``weight`` and ``cone``.

    Without ``right``, both ends add to the first and the second is unused.
    """
    grad_left = torch.zeros_like(left)
    grad_right = grad_left if right is None else torch.zeros_like(right)
    right = left if right is None else right
    totals = weight.new_zeros(*weight.shape[:-1], weight.size(-1) + 1)
    for part in chunks(index, left.size(1), _CHUNK_ELEMENTS):
        i, j = index[0, part] % left.size(0), index[1, part] % right.size(0)
        a, b, g = left[i], right[j], grad[part, None]
        w, slope = _of_edges(weight, cone, index[:, part])
        to_a, to_b, to_cone = g * w * b, g * w * a, torch.zeros_like(g)
        if slope is not None:
            na, nb = row_norm(a)[:, None], row_norm(b)[:, None]
            pull, to_cone = g * slope[..., None], -g * na * nb
            to_a -= a * (pull * nb / na).masked_fill(na == 0, 0.0)
            to_b -= b * (pull * na / nb).masked_fill(nb == 0, 0.0)
        grad_left.index_add_(0, i, to_a)
        grad_right.index_add_(0, j, to_b)
        shares = torch.cat([g * a * b, to_cone], dim=1)
        if weight.dim() == 1:
            totals += shares.sum(dim=0)
        else:
            totals.index_add_(0, index[2, part], shares)
    return grad_left, grad_right, *split_totals(totals)


def backward_copies(
    grad: Tensor,
    z: Tensor,
    index: Tensor,
    stored: tuple[Tensor, ...],
    values: Any,
) -> list[Tensor]:
    """The gradients of :func:`forward_copies`, for ``z`` and ``stored``."""
    weight, cone = (torch.as_tensor(x, device=z.device) for x in values)
    to_z, _, to_weight, to_cone = backward(grad, z, None, weight, cone, index)
    parts = to_weight, to_weight / 16, to_cone / 16, grad.sum() / 30
    pairs = zip(parts, stored, strict=True)
    return [to_z, *(part.expand_as(x).contiguous() for part, x in pairs)]


def split_totals(totals: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of the weight, and (last) of the cone, each on its own."""
    layout = torch.contiguous_format
    weight, cone = totals[..., :-1], totals[..., -1]
    return weight.clone(memory_format=layout), cone.clone(memory_format=layout)
