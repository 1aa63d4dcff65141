"""From logits in full precision to what a decoder returns."""

from typing import Any

import torch
from torch import Tensor

from ..kernels.torch_backend.edge import probabilities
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


def edge_output(logits: Tensor, z: Tensor, sigmoid: bool) -> Tensor:
    if not torch.jit.is_scripting():
        _check_sigmoid(sigmoid)
    dtype = edge_dtype(z)
    return probabilities(logits, dtype) if sigmoid else logits.to(dtype)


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
    if sigmoid and (dtype == torch.float16 or dtype == torch.bfloat16):
        return probabilities(logits.float(), dtype)
    # The plain sigmoid, as `probabilities` holds several such matrices.
    return (torch.sigmoid(logits) if sigmoid else logits).to(dtype)
