"""From logits in full precision to what a decoder returns."""

from typing import Any

import torch
from torch import Tensor

from ..kernels.torch_backend.edge import EPS, probabilities, probabilities_
from ..ops.backend import is_transformed
from ..ops.factors import full_dtype


def _check_sigmoid(sigmoid: Any) -> None:
    if isinstance(sigmoid, (list, tuple)) or getattr(sigmoid, 'ndim', 0) > 0:
        raise TypeError(
            f"'sigmoid' must be True or False (got a '{type(sigmoid).__name__}"
            f"' of length {len(sigmoid)}); for edge types use "
            f"'RelationalDecoder', and pass other arguments by name"
        )


def _real_dtype(z: Tensor) -> torch.dtype:
    return torch.real(z).dtype if z.is_complex() else z.dtype


def edge_dtype(z: Tensor) -> torch.dtype:
    """Returns the dtype of the stock decoder's edge scores."""
    if not torch.jit.is_scripting():
        # CUDA's autocast runs the stock decoder's sum in float32.
        if z.is_cuda and torch.is_autocast_enabled('cuda'):
            return full_dtype(z.real)
    return _real_dtype(z)


class _Settle(torch.autograd.Function):
    """Lets the gradient of a pair that is already right go to zero.

    A half-precision probability stops short of 0 and 1. A loss would therefore
    keep pushing its logit outward, however large that had become.
    """

    @staticmethod
    def forward(ctx: Any, p: Tensor, logits: Tensor) -> Tensor:
        ctx.save_for_backward(p, logits)
        return p.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        p, logits = (x.detach().float() for x in ctx.saved_tensors)
        to_one, to_zero = (-logits).sigmoid() / (1 - p), logits.sigmoid() / p
        share = to_one.where(grad < 0, to_zero).nan_to_num(1).clamp(max=1)
        return (grad * share).to(grad.dtype), None


class _Sigmoid(torch.autograd.Function):
    """Computes ``probabilities`` and its derivative, and holds nothing but
    the result, where that function holds several tensors of its size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        p = probabilities_(logits.clone())
        ctx.save_for_backward(p)
        return p

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (p,) = ctx.saved_tensors
        return torch.ops.aten.sigmoid_backward(grad, p).add_(grad, alpha=EPS)


def _is_half(dtype: torch.dtype) -> bool:
    return dtype == torch.float16 or dtype == torch.bfloat16


def _probabilities(logits: Tensor, dtype: torch.dtype) -> Tensor:
    p = probabilities(logits, dtype)
    if not torch.jit.is_scripting():
        if _is_half(dtype) and p.requires_grad and not is_transformed(p):
            return _Settle.apply(p, logits.detach())
    return p


def edge_output(logits: Tensor, z: Tensor, sigmoid: bool) -> Tensor:
    if not torch.jit.is_scripting():
        _check_sigmoid(sigmoid)
    dtype = edge_dtype(z)
    return _probabilities(logits, dtype) if sigmoid else logits.to(dtype)


def dense_output(
    left: Tensor, right: Tensor, added: Tensor | None, z: Tensor, sigmoid: bool
) -> Tensor:
    if not torch.jit.is_scripting():
        _check_sigmoid(sigmoid)
    logits = left @ right.t()
    # Where autocast has picked the product's dtype, it stands.
    dtype = _real_dtype(z) if logits.dtype == left.dtype else logits.dtype
    if added is not None:
        logits = logits + added
    if not sigmoid:
        return logits.to(dtype)
    if _is_half(dtype):
        return _probabilities(logits.float(), dtype)
    if not torch.jit.is_scripting():
        if logits.dtype == dtype and not is_transformed(logits):
            return _Sigmoid.apply(logits)
    return probabilities(logits, dtype)
