"""The form that every decoder takes: a pair of factors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..inputs.checks import check_device, check_embedding
from ..kernels.torch_backend.edge import row_norm


class Factors(NamedTuple):
    r"""A matrix of logits in factored form.

    .. math::
        \mathrm{logit}(i, j) = \sum_k w_k L_{ik} R_{jk} + a_i b_j + \beta
        - \gamma \, \lVert \mathbf{L}_i \rVert \, \lVert \mathbf{R}_j \rVert

    Give the structure and do not multiply it out: the kernels then read
    :obj:`z` in place.

    Args:
        left (torch.Tensor): :math:`\mathbf{L}`, of shape :obj:`[N, r]`.
        right (torch.Tensor, optional): :math:`\mathbf{R}`, of shape
            :obj:`[M, r]`. (default: :obj:`left`)
        weight (torch.Tensor, optional): :math:`w`, of shape :obj:`[r]`.
            (default: ones)
        left_scale (torch.Tensor, optional): :math:`a`, of shape :obj:`[N]`.
            (default: zeros)
        right_scale (torch.Tensor, optional): :math:`b`, of shape :obj:`[M]`.
            (default: :obj:`left_scale`)
        bias (torch.Tensor, optional): The scalar :math:`\beta`.
            (default: zero)
        cone (torch.Tensor, optional): The scalar :math:`\gamma`. The kernels
            take the lengths from the rows that they read anyway, which is
            faster than passing them as scales. (default: zero)
    """

    left: Tensor
    right: Tensor | None = None
    weight: Tensor | None = None
    left_scale: Tensor | None = None
    right_scale: Tensor | None = None
    bias: Tensor | None = None
    cone: Tensor | None = None


def check_factors(factors: Factors) -> Factors:
    """Raises unless the parts fit together; makes numbers into tensors."""
    if not isinstance(factors, Factors):
        raise TypeError(
            f"Expected 'Factors', such as 'Factors(z)' (got "
            f'{type(factors).__name__})'
        )
    left = check_embedding(factors.left, 'left', None, False)
    right = factors.right
    if right is not None:
        right = check_embedding(right, 'right', None, False)
    if factors.left_scale is None and factors.right_scale is not None:
        raise ValueError("'right_scale' was given without 'left_scale'")
    n, width = left.shape
    m = n if right is None else right.size(0)
    if factors.right_scale is None and right is not None:
        _check_part(factors.left_scale, 'left_scale', (m,), left)
    return Factors(
        left,
        _check_part(right, 'right', (m, width), left),
        _check_part(factors.weight, 'weight', (width,), left),
        _check_part(factors.left_scale, 'left_scale', (n,), left),
        _check_part(factors.right_scale, 'right_scale', (m,), left),
        _check_part(factors.bias, 'bias', (), left),
        _check_part(factors.cone, 'cone', (), left),
    )


def _check_part(
    part: Any, name: str, shape: tuple[int, ...], left: Tensor
) -> Tensor | None:
    if part is None:
        return None
    if not isinstance(part, Tensor):
        part = torch.tensor(part, dtype=full_dtype(left), device=left.device)
    check_device(part, name, left)
    if torch.jit.is_tracing() or part.shape == shape:
        return part
    if shape == () and part.numel() == 1:
        return part.reshape(())
    raise ValueError(
        f"'{name}' must have shape {list(shape)} to go with 'left' of shape "
        f'{list(left.shape)} (got {list(part.shape)})'
    )


def full_dtype(a: Tensor, b: Tensor | None = None) -> torch.dtype:
    """Returns the dtype to compute in: half types accumulate in float32."""
    double = a.dtype == torch.float64
    if b is not None:
        double = double or b.dtype == torch.float64
    return torch.float64 if double else torch.float32


def join(source: Factors, target: Factors) -> Factors:
    """Returns the rows of ``source`` against the columns of ``target``."""
    right, scale = target.right, target.right_scale
    return Factors(
        source.left,
        target.left if right is None else right,
        source.weight,
        source.left_scale,
        target.left_scale if scale is None else scale,
        source.bias,
        source.cone,
    )


class _Lengths(torch.autograd.Function):
    """:func:`row_norm`, with a first derivative alone, in one pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(x, dim=1)
        if not x.is_cpu or lengths.isinf().any():  # A GPU would have to wait.
            lengths = row_norm(x)
        ctx.save_for_backward(x, lengths)
        return lengths

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, lengths = ctx.saved_tensors
        return x * (grad / lengths).masked_fill_(lengths == 0, 0)[:, None]


def _lengths(x: Tensor, first_order: bool) -> Tensor:
    if not torch.jit.is_scripting():
        if first_order:
            return _Lengths.apply(x)
    return row_norm(x)


def _side(
    rows: Tensor,
    scale: Tensor | None,
    has_cone: bool,
    has_bias: bool,
    first_order: bool,
) -> Tensor:
    """Returns ``rows``, with a column for each further term of the logit."""
    parts = [rows]
    if scale is not None:
        parts.append(scale.to(rows.dtype).unsqueeze(1))
    if has_cone:
        parts.append(_lengths(rows, first_order).unsqueeze(1))
    if has_bias:
        parts.append(rows.new_ones(rows.size(0), 1))
    return torch.cat(parts, dim=1)


def multiply_out(
    factors: Factors,
    rows: Tensor | None = None,
    columns: Tensor | None = None,
    first_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns plain matrices in at least float32, with ``logits = left @
    right.T``. They cover all nodes, or those in ``rows`` and ``columns``. They
    are quicker to differentiate if a ``first_order`` derivative is all that is
    needed."""
    if not torch.jit.is_scripting():
        factors = check_factors(factors)
    left, right, _, left_scale, right_scale, bias, cone = factors
    dtype = full_dtype(left, right)
    shared = right is None and right_scale is None
    shared = shared and rows is None and columns is None
    if right is None:
        right = left
    if right_scale is None:
        right_scale = left_scale
    if rows is not None:
        left = left.index_select(0, rows)
        left_scale = None if left_scale is None else left_scale[rows]
    if columns is not None:
        right = right.index_select(0, columns)
        right_scale = None if right_scale is None else right_scale[columns]
    options = cone is not None, bias is not None, first_order
    a = _side(left.to(dtype), left_scale, *options)
    b = a if shared else _side(right.to(dtype), right_scale, *options)
    return a * column_weights(factors, dtype), b


def column_weights(factors: Factors, dtype: torch.dtype) -> Tensor:
    """Returns the weights of a side's own columns, and then of those for its
    scales, its lengths and the bias."""
    left, _, weight, left_scale, _, bias, cone = factors
    weights = [left.new_ones(left.size(1)) if weight is None else weight]
    if left_scale is not None:
        weights.append(left.new_ones(1))
    if cone is not None:
        weights.append(-cone.unsqueeze(0))
    if bias is not None:
        weights.append(bias.unsqueeze(0))
    return torch.cat([x.to(dtype) for x in weights])
