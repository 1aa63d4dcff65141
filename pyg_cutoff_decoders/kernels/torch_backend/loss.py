"""The loss of non-edges and its gradient, in plain PyTorch."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..pairs import Pairs
from .tiles import tiles


def softplus(x: Tensor) -> Tensor:
    """``log(1 + exp(x))``, without the default's early switch to ``x``."""
    return torch.nn.functional.softplus(x, threshold=40)


def softplus_sums(
    left: Tensor,
    right: Tensor,
    pairs: Pairs,
    bands: Iterable[slice],
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's sum of ``softplus(left @ right.T)`` over its pairs, and the
    gradients of the total for ``left`` and ``right``, all in float64.

    Only the rows in ``bands``, which start on tile boundaries, are visited.
    Without ``need_grad`` the gradients stay zero.
    """
    sums = left.new_zeros(len(left), dtype=torch.float64)
    grad_left, grad_right = (
        sums.new_zeros(left.shape),
        sums.new_zeros(right.shape),
    )
    for band in bands:
        for rows, cols, live in tiles(pairs.select(band)):
            a, b = left[band][rows], right[cols]
            logits = (a @ b.T).masked_fill_(~live, -torch.inf)
            sums[band][rows] += softplus(logits).sum(dim=1)
            if need_grad:
                slope = logits.sigmoid_()
                grad_left[band][rows] += slope @ b
                grad_right[cols] += slope.T @ a
    return sums, grad_left, grad_right
