"""Vectors with an entry for each node or edge, as people hold them."""

import math
import re
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checks import as_indices, check_range
from .dates import NUMPY_DTYPE, has_zone, read_dates
from .devices import has_float64

#: Ids beyond this are labels, such as database keys, and not row numbers.
MAX_NODES = 10**8
#: Text that a reader of CSV files would turn into a number.
NUMERAL = re.compile(r'\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*')

# What turns values into numbers or datetimes, by the name of their type.
_CONVERSIONS = {
    'str': "'float', 'pandas.to_numeric' or 'pandas.to_datetime'",
    'Period': "'.dt.to_timestamp()'",
    'Timedelta': "'.dt.total_seconds()'",
}


def read_flags(values: Tensor, what: str) -> Tensor:
    """Returns zeros and ones as booleans."""
    other = values[(values != 0) & (values != 1)]
    if len(other) > 0:
        raise ValueError(
            f'The {what} must be 0 or 1 (got {other[0].item()}); weights are '
            f'not supported, so compare them with a threshold first'
        )
    return values != 0


def read_batch(batch: Any, name: str, z: Tensor) -> Tensor:
    """Returns the graph of each row of ``z``."""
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
    """Returns a list of indices below ``size``."""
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
    """Returns the indices of some nodes, given as indices or as a mask."""
    if isinstance(nodes, (set, frozenset)):
        nodes = list(nodes)
    array = nodes if isinstance(nodes, Tensor) else np.array(nodes)
    if array.dtype in (torch.bool, np.bool_):
        if array.shape != (size,):
            raise ValueError(
                f"A mask as '{name}' must have shape [{size}], one entry for "
                f'each node (got {list(array.shape)})'
            )
        nodes = torch.as_tensor(array, device=device).nonzero()[:, 0]
    return read_nodes(nodes, name, size, device)


def read_types(
    edge_type: Any, name: str, count: int, device: torch.device
) -> Tensor:
    """Returns the type of each of ``count`` edges, in any range."""
    if edge_type is None:
        raise TypeError(
            f"'{name}' is missing: a decoder with relations needs the type of "
            f'each edge, as integers of shape [{count}]'
        )
    edge_type = as_indices(edge_type, name, device)
    if edge_type.dim() == 0:  # One type for all.
        return edge_type.expand(count)
    if not torch.jit.is_tracing() and edge_type.shape != (count,):
        raise ValueError(
            f"'{name}' must have shape [{count}], one type for each edge or "
            f'query (got {list(edge_type.shape)})'
        )
    return edge_type


def least_numeric(values: Any) -> Any:
    """Returns the entry to blame if ``values`` are no numbers. One bad cell
    makes text of a whole column, so text that spells a number comes last."""
    listed = np.asarray(values, dtype=object).flat
    odd = [x for x in listed if not isinstance(x, Real)] or [values]
    return min(odd, key=lambda x: NUMERAL.fullmatch(str(x)) is not None)


def read_numbers(values: Any, name: str, count: int) -> Tensor:
    """Returns a number for each of ``count`` edges. Those that came in no
    tensor have 64 bits."""
    if not isinstance(values, Tensor) or values.dtype == torch.uint64:
        array = np.asarray(values)
        if array.dtype.kind == 'O':  # Such as 'Int64' before pandas 2.2.
            array = np.array(array.tolist())
        if array.dtype.kind not in 'biuf':
            odd = least_numeric(values)
            cure = _CONVERSIONS.get(type(odd).__name__, "'float'")
            raise TypeError(
                f"'{name}' must hold numbers of 64 bits, with none missing "
                f'(got {odd!r}); convert them, as with '
                f'{cure}'
            )
        if array.dtype.kind == 'u' and (array >= 2**63).any():
            raise ValueError(
                f"'{name}' must be below 2**63 (got {array.max()}); subtract "
                f'the smallest, or convert them to floats'
            )
        whole = array.dtype.kind != 'f'
        values = torch.from_numpy(array.astype(np.int64 if whole else float))
    if values.dim() > 0 and values.shape != (count,):
        raise ValueError(
            f"'{name}' must have shape [{count}], one entry for each edge or "
            f'query (got {list(values.shape)})'
        )
    return values.detach().expand(count)


def read_weights(
    weights: Any, name: str, count: int, device: torch.device
) -> Tensor:
    """Returns the weight of each of ``count`` edges, as floats."""
    weights = read_numbers(weights, name, count)
    double = weights.dtype == torch.float64 and has_float64(device)
    return weights.to(torch.float64 if double else torch.float32).to(device)


def read_times(
    times: Any, name: str, count: int, device: torch.device
) -> Tensor:
    """Returns the time of each of ``count`` edges or queries, as 64-bit
    integers or floats. Datetimes become nanoseconds."""
    times = read_numbers(read_dates(times, name)[0], name, count)
    if not times.is_floating_point():
        return times.long().to(device)
    return times.to(device).double()


def check_clock(
    times: Any, dtype: Any, own_size: float, own_dtype: Any, name: str
) -> None:
    """Raises unless ``times`` can be compared with those of a graph, whose
    largest magnitude is ``own_size``. Numbers have the dtype ``None``.

    Numbers go with datetimes if they are nanoseconds, as ``EdgeSet.time`` has
    them. In any other unit they are a thousand times smaller or more.
    """
    if dtype is None:
        times, dtype = read_dates(times, name)
    if (count := math.prod(np.shape(times))) == 0:
        return
    size = float(read_numbers(times, name, count).abs().max())
    if dtype is None:
        fits = own_dtype is None or 100 * size > own_size
    elif own_dtype is None:
        fits = 100 * own_size > size
    else:
        either = NUMPY_DTYPE in (str(dtype), str(own_dtype))
        fits = either or has_zone(dtype) == has_zone(own_dtype)
    if not fits:
        raise ValueError(
            f"The times of '{name}' must be {_kind(own_dtype)}, as those of "
            f'the graph that it goes with (got {_kind(dtype)})'
        )


def _kind(dtype: Any) -> str:
    if dtype is None:
        return 'numbers'
    return f'datetimes {"with" if has_zone(dtype) else "without"} a zone'
