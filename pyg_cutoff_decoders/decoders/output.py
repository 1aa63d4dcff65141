"""From logits in full precision to what a decoder returns."""

from typing import Any

import torch
from torch import Tensor


def _check_sigmoid(sigmoid: Any) -> None:
    if isinstance(sigmoid, (list, tuple)) or getattr(sigmoid, 'ndim', 0) > 0:
        raise TypeError(
            f"'sigmoid' must be True or False (got a '{type(sigmoid).__name__}"
            f"' of length {len(sigmoid)}); for edge types use "
            f"'RelationalDecoder', and pass other arguments by name"
        )


def _real_dtype(z: Tensor) -> torch.dtype:
    return torch.real(z).dtype if z.is_complex() else z.dtype


def _probabilities(logits: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype != torch.float16 and dtype != torch.bfloat16:
        return torch.sigmoid(logits).to(dtype)
    # A loss divides by p or by 1 - p as rounded, so the derivative has to be
    # that of the rounded p, which must stay below 1. As in float32, there is
    # none past 17.
    logits = logits.float().clamp(-120.0, 17.0)
    most = 1 - 2.0 ** (-11 if dtype == torch.float16 else -8)
    p = torch.sigmoid(logits.detach()).clamp(max=most).to(dtype).float()
    rounded = torch.log(p) - torch.log1p(-p)
    return torch.sigmoid(logits + (rounded - logits.detach())).to(dtype)


def _finish(logits: Tensor, dtype: torch.dtype, sigmoid: bool) -> Tensor:
    if not torch.jit.is_scripting():
        _check_sigmoid(sigmoid)
    return _probabilities(logits, dtype) if sigmoid else logits.to(dtype)


def edge_output(logits: Tensor, z: Tensor, sigmoid: bool) -> Tensor:
    dtype = _real_dtype(z)
    if not torch.jit.is_scripting():
        # CUDA's autocast runs the stock decoder's sum in float32.
        if z.is_cuda and torch.is_autocast_enabled('cuda'):
            dtype = logits.dtype
    return _finish(logits, dtype, sigmoid)


def dense_output(
    left: Tensor, right: Tensor, added: Tensor | None, z: Tensor, sigmoid: bool
) -> Tensor:
    logits = left @ right.t()
    # Where autocast has picked the product's dtype, it stands.
    dtype = _real_dtype(z) if logits.dtype == left.dtype else logits.dtype
    return _finish(logits if added is None else logits + added, dtype, sigmoid)
