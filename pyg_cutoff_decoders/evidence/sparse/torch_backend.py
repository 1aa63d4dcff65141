"""The products of :class:`Sparse` in plain PyTorch, on dense matrices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .matrix import Sparse


def _dense(matrix: Sparse) -> Tensor:
    row = torch.repeat_interleave(matrix.ptr.diff())
    values = matrix.values.double()
    out = values.new_zeros(len(matrix.ptr) - 1, matrix.width)
    return out.index_put_((row, matrix.column.long()), values, accumulate=True)


def dots(left: Sparse, own: Tensor, right: Sparse, nodes: Tensor) -> Tensor:
    """See :meth:`Sparse.dots`."""
    a = _dense(left)
    b = _dense(right).T
    sums = [(a**p @ b**p)[own[:, None], nodes] for p in (1, 2, 6)]
    return torch.stack(sums, dim=2).float()


def top_products(
    left: Sparse,
    right: Sparse,
    k: int,
    skip: Sparse,
    longest: int,
    scale: Tensor,
) -> tuple[Tensor, Tensor]:
    """See :meth:`Sparse.top_products`."""
    product = (_dense(left) * (right.ptr.diff() <= longest)) @ _dense(right)
    if len(scale) > 0:
        product *= scale
    product = product.float().clamp(min=0) * (_dense(skip) == 0)
    value, column = F.pad(product, (0, k)).sort(descending=True, stable=True)
    return (column * (value > 0))[:, :k].int(), value[:, :k].contiguous()
