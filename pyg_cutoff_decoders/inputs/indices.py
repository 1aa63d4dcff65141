"""Vectors of indices: batches, lists of nodes and edge types."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checks import as_indices, check_range

#: Ids beyond this are labels, such as database keys, and not row numbers.
MAX_NODES = 10**8


def read_flags(values: Tensor, what: str) -> Tensor:
    """Zeros and ones as booleans."""
    other = values[(values != 0) & (values != 1)]
    if len(other) > 0:
        raise ValueError(
            f'The {what} must be 0 or 1 (got {other[0].item()}); weights are '
            f'not supported, so compare them with a threshold first'
        )
    return values != 0


def read_batch(batch: Any, name: str, z: Tensor) -> Tensor:
    """The graph of each row of ``z``."""
    batch = as_indices(batch, name, z.device)
    if batch.shape != (len(z),):
        raise ValueError(
            f"'{name}' must give the graph of each node, with shape "
            f'[{len(z)}] (got {list(batch.shape)})'
        )
    if len(z) > 0 and (lowest := int(batch.min())) < 0:
        raise ValueError(
            f"'{name}' must number the graphs from 0 (got {lowest})"
        )
    return batch.contiguous()


def read_nodes(
    nodes: Any, name: str, size: int, device: torch.device
) -> Tensor:
    """A list of indices below ``size``."""
    nodes = as_indices(nodes, name, device)
    if nodes.dim() != 1:
        raise ValueError(
            f"'{name}' must be a list of indices, with one dimension (got "
            f'shape {list(nodes.shape)})'
        )
    check_range(nodes, name, size)
    return nodes


def read_subset(
    nodes: Any, name: str, size: int, device: torch.device
) -> Tensor:
    """The indices of some nodes, given as such or as a mask."""
    if isinstance(nodes, (set, frozenset)):
        nodes = list(nodes)
    array = nodes if isinstance(nodes, Tensor) else np.array(nodes)
    if array.dtype in (torch.bool, np.bool_):
        if array.shape != (size,):
            raise ValueError(
                f"A mask as '{name}' must have shape [{size}], one entry for "
                f'each destination (got {list(array.shape)})'
            )
        nodes = torch.as_tensor(array, device=device).nonzero()[:, 0]
    return read_nodes(nodes, name, size, device)


def read_types(
    edge_type: Any, name: str, count: int, device: torch.device
) -> Tensor:
    """The type of each of ``count`` edges. The range is not checked."""
    if edge_type is None:
        raise TypeError(
            f"'{name}' is missing: a decoder with relations needs the type of "
            f'each edge, as integers of shape [{count}]'
        )
    edge_type = as_indices(edge_type, name, device)
    if not torch.jit.is_tracing() and edge_type.shape != (count,):
        raise ValueError(
            f"'{name}' must have shape [{count}], one type for each edge or "
            f'query (got {list(edge_type.shape)})'
        )
    return edge_type
