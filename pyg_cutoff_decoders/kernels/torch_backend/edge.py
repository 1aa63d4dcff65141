"""Logits of listed pairs, in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from ..copies import BIAS_COPIES, COPIES, from_copies, ramp_slope
from ..pairs import Edges

#: ``GAE.recon_loss`` adds this to a probability before it takes the logarithm.
EPS = 1e-15


def row_norm(x: Tensor) -> Tensor:
    """Returns the rows' lengths. At a zero row, all derivatives are zero."""
    # Only a row whose squares could overflow is scaled.
    plain = torch.linalg.vector_norm(x.detach(), dim=1)
    scale = torch.ones_like(plain).masked_fill(plain >= 2.0**60, 2.0**70)
    x = x / scale.unsqueeze(1)
    squares = (x * x).sum(dim=1)
    zero = squares == 0
    return squares.masked_fill(zero, 1.0).sqrt().masked_fill(zero, 0.0) * scale


def probabilities(
    logits: Tensor, dtype: torch.dtype, eps: float = EPS
) -> Tensor:
    """Returns the sigmoid in ``dtype``, such that ``GAE.recon_loss`` stays
    finite and keeps its gradient where a plain sigmoid saturates.

    The result ``p`` stays below 1. Its derivative is ``p * (1 - p) + eps`` for
    ``p`` as it was rounded, because that is what the loss divides by.
    """
    low, digits = 0.0, 53 if dtype == torch.float64 else 24
    if dtype == torch.bfloat16:
        digits = 8
    elif dtype == torch.float16:  # Here `eps` is 0, and 1 / p must be finite.
        low, digits = 2.0**-15, 11
    p = torch.sigmoid(logits.detach()).clamp(low, 1 - 2.0**-digits)
    p = p.to(dtype).to(logits.dtype)
    # This is sigmoid(logit(p) + step), where the step is 0 with derivative 1.
    step = (logits - logits.detach()).nan_to_num()
    return (p / (p + (1 - p) * torch.exp(-step)) + eps * step).to(dtype)


def probabilities_(logits: Tensor) -> Tensor:
    """Computes :func:`probabilities` in place, without a derivative."""
    digits = 53 if logits.dtype == torch.float64 else 24
    return logits.sigmoid_().clamp_max_(1 - 2.0**-digits)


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
    """Defines the edge scores in plain torch, so every transform works.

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


def _chunks(index: Tensor, width: int) -> list[slice]:
    """Returns runs of edges whose gathered rows take a few megabytes."""
    step = max(1, (1 << (20 if index.is_cpu else 24)) // max(1, width))
    return [slice(e, e + step) for e in range(0, index.size(1), step)]


def forward(edges: Edges, values: Any, sigmoid: bool) -> Tensor:
    """Computes :func:`reference`, a bounded number of edges at a time.

    Where there are copies, ``values`` is filled for the backward pass, with
    the weight, the cone, the bias, and the mean in the bias's ramp.
    """
    left, right, weight, cone, bias, index, start = edges
    if start is not None:
        mean = None if bias is None else bias[1:].mean()
        weight, cone, bias = from_copies(start, weight, cone, bias)
        values[:-3] = weight
        for at, value in enumerate([cone, bias, mean], start=-3):
            values[at] = 0 if value is None else value
    out = left.new_empty(index.size(1))
    for part in _chunks(index, left.size(1)):
        out[part] = reference(left, right, weight, cone, bias, index[:, part])
    return probabilities_(out) if sigmoid else out


def backward(edges: Edges, grad: Tensor, values: Any, p: Any) -> list[Any]:
    """Returns the gradients of ``left``, ``right``, ``weight``, ``cone`` and
    ``bias``. Those of the arguments that are ``None`` are not used.

    ``values`` is as :func:`forward` filled it, and the copies then give only
    their shapes. ``p`` is its result, if that had ``sigmoid``.
    """
    left, right, weight, cone, _, index, _ = edges
    if p is not None:
        grad = grad * (p * (1 - p) + EPS)
    if values is not None:
        weight, cone = values[:-3], None if cone is None else values[-3]
    grad_left = torch.zeros_like(left)
    grad_right = grad_left if right is None else torch.zeros_like(right)
    right = left if right is None else right
    totals = weight.new_zeros(*weight.shape[:-1], weight.size(-1) + 1)
    for part in _chunks(index, left.size(1)):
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
    if values is None:
        return [grad_left, grad_right, *split_totals(totals), grad.sum()]
    to_bias = (ramp_slope(values[-1]) / (BIAS_COPIES - 1)).repeat(BIAS_COPIES)
    to_bias[:1].fill_(1 / 2)
    copies = split_totals((totals / COPIES).expand(COPIES, -1))
    return [grad_left, grad_right, *copies, to_bias * grad.sum()]


def split_totals(totals: Tensor) -> tuple[Tensor, Tensor]:
    """Splits the summed gradients into that of the weight and that of the
    cone, which comes last."""
    layout = torch.contiguous_format
    weight, cone = totals[..., :-1], totals[..., -1]
    return weight.clone(memory_format=layout), cone.clone(memory_format=layout)
