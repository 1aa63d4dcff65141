"""Checks on embeddings and indices. TorchScript can compile the public ones.

Shapes are not compared under ``torch.jit.trace``, where that would warn.
"""

import math
import sys
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

#: A larger width is a mistake, such as a count of edges in its place.
MAX_CHANNELS = 10**6


def check_embedding(
    z: Tensor, name: str, channels: int | None, allow_complex: bool
) -> Tensor:
    """Returns ``z`` as a dense matrix of floats. It must be ``channels`` wide,
    if that is set."""
    if not torch.jit.is_scripting():
        _check_dense(z, name)
    if z.dim() != 2:
        raise ValueError(
            f"'{name}' must have shape [num_nodes, channels] (got "
            f'{list(z.shape)}); stack the nodes of several graphs as rows'
        )
    if channels is not None and not torch.jit.is_tracing():
        if z.size(1) != channels:
            raise ValueError(
                f"'{name}' has {z.size(1)} columns, but the decoder was "
                f'built with channels={channels}; pass it the output width '
                f'of the encoder'
            )
    if z.is_complex():
        if not allow_complex:
            raise TypeError(
                f"'{name}' is complex, but this decoder needs real numbers; "
                f"use 'ComplexInnerProductDecoder'"
            )
        return z
    return z if z.is_floating_point() else z.float()


def _check_dense(x: Any, name: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"'{name}' must be a tensor (got {type(x).__name__})")
    if x.layout != torch.strided:
        raise TypeError(
            f"'{name}' must be a dense tensor (got layout {x.layout})"
        )


def check_edge_index(edge_index: Tensor, name: str, z: Tensor) -> Tensor:
    """Returns an int64 ``[2, E]`` tensor on the device of ``z``."""
    if not torch.jit.is_scripting():
        edge_index = as_indices(edge_index, name, z.device)
    if edge_index.dim() != 2 or (
        not torch.jit.is_tracing() and edge_index.size(0) != 2
    ):
        hint = ''
        if edge_index.dim() == 2 and edge_index.size(1) == 2:
            hint = (
                f"; if each row is an edge, pass '{name}.T', or for a list of "
                f"pairs 'torch.tensor(pairs).T'"
            )
        raise ValueError(
            f"'{name}' must have shape [2, num_edges] (got "
            f'{list(edge_index.shape)}){hint}'
        )
    return edge_index


def as_indices(value: Any, name: str, device: torch.device) -> Tensor:
    """Returns integers of any container as an int64 tensor on ``device``."""
    if isinstance(value, (EdgeIndex, Index)):
        value = value.as_tensor()
    elif not isinstance(value, Tensor):
        value = _to_tensor(value, name, device)
    _check_dense(value, name)
    if value.dtype != torch.int64:
        inexact = value.is_floating_point() or value.is_complex()
        if inexact or value.dtype == torch.bool:
            raise TypeError(
                f"'{name}' must hold integer indices (got {value.dtype}), "
                f'such as torch.int64'
            )
        value = value.long()
    if value.device != device:
        # Torch lets CPU indices select from any device, and so do we.
        if not value.is_cpu:
            raise ValueError(
                f"'{name}' is on device '{value.device}', but the embeddings "
                f"are on '{device}'; move both to one device with '.to()'"
            )
        value = value.to(device)
    return value


def _to_tensor(value: Any, name: str, device: torch.device) -> Tensor:
    if isinstance(value, (tuple, list)) and len(value) == 2:
        if any(isinstance(part, Tensor) for part in value):
            a, b = (as_indices(part, name, device) for part in value)
            # As in the stock decoder, one node can be paired with many.
            if a.shape != b.shape and 1 not in (a.numel(), b.numel()):
                raise ValueError(
                    f"The two rows of '{name}' must be equally long (got "
                    f'shapes {list(a.shape)} and {list(b.shape)})'
                )
            return torch.stack(torch.broadcast_tensors(a, b))
    try:
        array = np.array(value)  # A copy: writable, with positive strides.
        return torch.from_numpy(array if array.size else array.astype(int))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"'{name}' must be a tensor, an array or equally long lists of "
            f'integers (got {type(value).__name__})'
        ) from error


def check_device(part: Tensor | None, name: str, z: Tensor) -> Tensor:
    """Returns ``z``, if the decoder's ``part`` is on the same device."""
    if part is not None and part.device != z.device:
        raise ValueError(
            f"The decoder's '{name}' is on device '{part.device}', but the "
            f"embeddings are on '{z.device}'; move both to one device with "
            f"'.to()'"
        )
    return z


def check_range(
    index: Tensor, name: str, size: int, lowest: int = 0, noun: str = 'nodes'
) -> None:
    """Raises unless every entry of ``index`` is in ``[lowest, size)``."""
    if index.numel() > 0:
        low, high = (int(bound) for bound in index.aminmax())
        if low < lowest or high >= size:
            raise IndexError(
                f"'{name}' holds the index {high if high >= size else low}, "
                f'which is out of range for {size} {noun}; indices run from 0 '
                f'to {size - 1}'
            ) from None


def check_count(
    value: Any, name: str, least: int, most: float = math.inf
) -> int:
    """Returns ``value`` as an integer from ``least`` to ``most``."""
    if isinstance(value, bool) or not hasattr(value, '__index__'):
        raise TypeError(f"'{name}' must be an integer (got {value!r})")
    if value < least:
        raise ValueError(f"'{name}' must be at least {least} (got {value})")
    if value > most:
        raise ValueError(f"'{name}' must be at most {most:,} (got {value:,})")
    return value.__index__()


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    """Returns ``value``, if it is one of the ``choices``."""
    if value not in choices:
        raise ValueError(f"'{name}' must be one of {choices} (got {value!r})")
    return value


def check_flag(value: Any, name: str) -> None:
    """Raises unless ``value`` is a boolean or ``None``."""
    if value not in (None, True, False):
        raise TypeError(
            f"'{name}' must be True, False or None (got {value!r})"
        )


def check_width(value: Any, name: str) -> int:
    """Returns ``value`` as a number of channels."""
    return check_count(value, name, 1, MAX_CHANNELS)


def check_number(value: Any, name: str, least: float = -math.inf) -> float:
    """Returns ``value`` as a float of at least ``least``."""
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not number >= least:
        bound = '' if least == -math.inf else f' of at least {least}'
        raise ValueError(f"'{name}' must be a number{bound} (got {value!r})")
    return number


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the first caller outside this package and torch."""
    frame, level = sys._getframe(), 1
    ours = __name__.partition('.')[0], 'torch'
    while (
        frame.f_back
        and frame.f_globals.get('__name__', '').partition('.')[0] in ours
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
