"""Logits of listed pairs, in plain PyTorch."""

import torch
from torch import Tensor

_CHUNK_ELEMENTS = 1 << 20


def row_norm(x: Tensor) -> Tensor:
    """Row lengths, with derivatives of every order zero at a zero row."""
    # Only a row whose squares could overflow is scaled.
    scale = (x.detach().abs().amax(dim=1) * 2.0**-40).clamp(min=1.0)
    x = x / scale.unsqueeze(1)
    squares = (x * x).sum(dim=1)
    zero = squares == 0
    return squares.masked_fill(zero, 1.0).sqrt().masked_fill(zero, 0.0) * scale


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
    ``(i, j)`` and ``(j, i)`` equal bit for bit.
    """
    if right is None:
        right = left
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
    grad_weight, grad_cone = torch.zeros_like(weight), weight.new_zeros(())
    for part in chunks(index, left.size(1), _CHUNK_ELEMENTS):
        i, j = index[0, part] % left.size(0), index[1, part] % right.size(0)
        a, b, g = left[i], right[j], grad[part, None]
        to_a, to_b = g * weight * b, g * weight * a
        grad_weight += (g * a * b).sum(dim=0)
        if cone is not None:
            na, nb = row_norm(a)[:, None], row_norm(b)[:, None]
            to_a -= a * (g * cone * nb / na).masked_fill(na == 0, 0.0)
            to_b -= b * (g * cone * na / nb).masked_fill(nb == 0, 0.0)
            grad_cone -= (g * na * nb).sum()
        grad_left.index_add_(0, i, to_a)
        grad_right.index_add_(0, j, to_b)
    return grad_left, grad_right, grad_weight, grad_cone
