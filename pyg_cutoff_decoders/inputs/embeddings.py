"""Embeddings of one set of nodes, or of two."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .checks import check_embedding

Embedding = Tensor | tuple[Tensor, Tensor]


def split_embeddings(
    z: Embedding, width: int | None, allow_complex: bool
) -> tuple[Tensor, Tensor | None]:
    """Returns the checked sources, and the destinations if ``z`` is a pair."""
    if not torch.jit.is_scripting():
        z = check_pair(z)
    if isinstance(z, tuple):
        src = check_embedding(z[0], 'z[0]', width, allow_complex)
        dst = check_embedding(z[1], 'z[1]', width, allow_complex)
        return src, _check_sides(src, dst)
    return check_embedding(z, 'z', width, allow_complex), None


def check_pair(z: Any) -> Any:
    if isinstance(z, Mapping):
        raise TypeError(
            f"'z' must be a tensor, or a pair of sources and destinations "
            f'(got a dictionary with the keys {list(z)}); for the edge type '
            f"(src, relation, dst), pass '(z_dict[src], z_dict[dst])'"
        )
    if not isinstance(z, (tuple, list)):
        return z
    if len(z) != 2:
        raise ValueError(
            f"'z' must be a tensor or a pair '(z_src, z_dst)' (got a "
            f'sequence of {len(z)})'
        )
    return z[0], z[1]


def is_one_tensor_twice(z: Any) -> bool:
    """Returns whether ``z`` is a pair of tensors over the same memory, such
    as ``(z, z)`` or ``(z.detach(), z.detach())``. That is one set of nodes: a
    loop over edge types gives it for edges within one type of node."""
    if not isinstance(z, (tuple, list)) or len(z) != 2:
        return False
    src, dst = z
    if src is dst:
        return True
    return (
        all(isinstance(x, Tensor) and x.layout == torch.strided for x in z)
        and (src.dtype, src.device) == (dst.dtype, dst.device)
        and src.is_conj() == dst.is_conj()
        and src.numel() > 0
        and src.is_set_to(dst)
    )


def merge_sides(z: Any) -> Any:
    """Returns the one tensor that ``z`` holds twice, or else ``z``. Sides that
    take gradients of their own stay apart."""
    if not is_one_tensor_twice(z):
        return z
    apart = z[0] is not z[1] and (z[0].requires_grad or z[1].requires_grad)
    return z if apart else z[0]


def _check_sides(src: Tensor, dst: Tensor) -> Tensor:
    if src.device != dst.device or src.is_complex() != dst.is_complex():
        raise ValueError(
            f"The two sides of 'z' must be on one device, and both real or "
            f'both complex (got {src.dtype} on {src.device} and {dst.dtype} '
            f'on {dst.device})'
        )
    if not torch.jit.is_tracing() and src.size(1) != dst.size(1):
        raise ValueError(
            f"The two sides of 'z' must be equally wide (got {src.size(1)} "
            f'and {dst.size(1)} columns)'
        )
    return dst


# These branch on shapes or dtypes, so `torch.fx` records each as one call.
torch.fx.wrap('check_embedding')
torch.fx.wrap('_check_sides')
