"""Losses over pairs and their gradients, in plain PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..pairs import Sweep
from .tiles import tiles

#: From some rows and their log-sum-exp to the weight of each in the gradient.
Weigh = Callable[[slice, Tensor], Tensor]
#: A value for each row, and the gradients of ``left`` and ``right``.
Sums = tuple[Tensor, Tensor, Tensor]


def softplus(x: Tensor) -> Tensor:
    """Computes ``log(1 + exp(x))``, without the default's early switch to
    ``x``."""
    return torch.nn.functional.softplus(x, threshold=40)


def row_sums(sweep: Sweep, need_grad: bool, square: bool) -> Sums:
    """Returns each row's sum over its pairs of the softplus, or the
    ``square``, of ``left @ right.T``, and the gradients of the total for
    ``left`` and ``right``. All three are added up in float64. Without
    ``need_grad`` the gradients stay zero."""
    left, right, pairs, bands = sweep
    sums = left.new_zeros(len(left), dtype=torch.float64)
    grad_left, grad_right = (sums.new_zeros(x.shape) for x in (left, right))
    for band in bands:
        for rows, cols, live in tiles(pairs.select(band)):
            a, b = left[band][rows], right[cols]
            x = (a @ b.T).masked_fill_(~live, 0 if square else -torch.inf)
            sums[band][rows] += (x * x if square else softplus(x)).sum(dim=1)
            if need_grad:
                slope = 2 * x if square else x.sigmoid_()
                grad_left[band][rows] += slope @ b
                grad_right[cols] += slope.T @ a
    return sums, grad_left, grad_right


def log_sum_exp(sweep: Sweep, weigh: Weigh | None) -> Sums:
    """Returns each row's ``logsumexp`` of ``left @ right.T`` over its pairs,
    in float64, and the gradients of their weighted sum. A row without pairs
    has ``-inf``. Without ``weigh`` the gradients stay zero."""
    left, right, pairs, bands = sweep
    out = left.new_full([len(left)], -torch.inf, dtype=torch.float64)
    grad_left, grad_right = torch.zeros_like(left), torch.zeros_like(right)
    for band in bands:
        a, part, sums = left[band], pairs.select(band), out[band]
        for rows, cols, live in tiles(part):
            x = (a[rows] @ right[cols].T).masked_fill_(~live, -torch.inf)
            sums[rows] = sums[rows].logaddexp(x.double().logsumexp(dim=1))
        if weigh is None:
            continue
        weight = weigh(band, sums)
        for rows, cols, live in tiles(part):
            share = (a[rows] @ right[cols].T - sums[rows, None]).exp_()
            slope = (share.masked_fill_(~live, 0) * weight[rows, None]).to(a)
            grad_left[band][rows] += slope @ right[cols]
            grad_right[cols] += slope.T @ a[rows]
    return out, grad_left, grad_right
