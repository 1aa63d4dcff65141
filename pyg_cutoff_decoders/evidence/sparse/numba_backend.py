"""The products of :class:`Sparse` on the CPU.

One row at a time is spread over a dense scratch array, which is zero between
rows.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...kernels.numba_backend.runtime import (
    arrays,
    inline,
    kernel,
    last_up_to,
    u,
)
from ...kernels.numba_backend.threads import run_in_turn
from .matrix import Sparse

_f32: Any = np.float32
_LOW = (1 << 32) - 1


@inline
def _value(values: ndarray, at: int) -> float:
    return values[u(at)] if len(values) else _f32(1)


@kernel
def _dots(
    left: Any,
    own: ndarray,
    right: Any,
    nodes: ndarray,
    spread: ndarray,
    out: ndarray,
) -> None:
    left_ptr, left_columns, left_values = left
    ptr, columns, values = right
    for q in range(len(own)):
        first, stop = left_ptr[own[q]], left_ptr[own[q] + 1]
        for e in range(first, stop):
            spread[u(left_columns[u(e)])] += _value(left_values, e)
        for c in range(nodes.shape[1]):
            low, high = ptr[u(nodes[q, c])], ptr[u(nodes[q, c] + 1)]
            # A hub is asked about the few entries of the other row.
            ask = high - low > 256 + 16 * (stop - first)
            total = squares = sixths = _f32(0)
            for e in range(first if ask else low, stop if ask else high):
                if ask:
                    at = last_up_to(columns, low, high, left_columns[u(e)])
                    x = _value(left_values, e) * _value(values, at)
                    x *= _f32(columns[u(at)] == left_columns[u(e)])
                else:
                    x = spread[u(columns[u(e)])] * _value(values, e)
                square = x * x
                total += x
                squares += square
                sixths += square * square * square
            out[q, c, 0] = total
            out[q, c, 1] = squares
            out[q, c, 2] = sixths
        for e in range(first, stop):
            spread[u(left_columns[u(e)])] = 0


def dots(left: Sparse, own: Tensor, right: Sparse, nodes: Tensor) -> Tensor:
    """See :meth:`Sparse.dots`."""
    a, b = arrays(left[:3]), arrays(right[:3])
    rows, others = arrays([own, nodes])
    out = np.empty((*nodes.shape, 3), np.float32)

    def task(part: slice) -> None:
        spread = np.zeros(left.width, np.float32)
        _dots(a, rows[part], b, others[part], spread, out[part])

    run_in_turn(task, len(rows), grain=1 + 4096 // (1 + nodes.size(1)))
    return torch.from_numpy(out)


@inline
def _replace_least(heap: ndarray, key: int) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        other = min(child + 1, len(heap) - 1)
        child += heap[u(other)] < heap[u(child)]
        if heap[u(child)] >= key:
            break
        heap[u(at)] = heap[u(child)]
        at = child
    heap[u(at)] = key


@kernel
def _top_products(
    left: Any, right: Any, skip: Any, longest: int, scale: ndarray,
    first: int, scratch: Any, heaps: ndarray,
) -> None:  # fmt: skip
    # A key has the bits of a positive value, and then its inverted column.
    left_ptr, left_columns, left_values = left
    ptr, columns, values = right
    skip_ptr, skip_columns, _ = skip
    sums, bits, reached = scratch
    for q in range(first, first + len(heaps)):
        count = 0
        for e in range(left_ptr[q], left_ptr[q + 1]):
            weight, row = _value(left_values, e), left_columns[u(e)]
            low, high = ptr[u(row)], ptr[u(row + 1)]
            if weight == 0 or high - low > longest:
                continue
            for f in range(low, high):
                j = columns[u(f)]
                before = sums[u(j)]
                reached[u(count)] = j
                count += before == 0  # A sum that is 0 again is listed again.
                sums[u(j)] = before + weight * _value(values, f)
        for e in range(skip_ptr[q], skip_ptr[q + 1]):
            sums[u(skip_columns[u(e)])] = 0
        heap = heaps[q - first]
        for k in range(count):
            j = reached[u(k)]
            sums[u(j)] *= _value(scale, j)
            key = (np.int64(bits[u(j)]) << 32) | (_LOW - j)
            if key > heap[0]:
                _replace_least(heap, key)
            sums[u(j)] = 0


def top_products(
    left: Sparse,
    right: Sparse,
    k: int,
    skip: Sparse,
    longest: int,
    scale: Tensor,
) -> tuple[Tensor, Tensor]:
    """See :meth:`Sparse.top_products`."""
    matrices = [arrays(x[:3]) for x in (left, right, skip)]
    args = *matrices, longest, scale.numpy()
    size = len(left.ptr) - 1
    columns = np.empty((size, k), np.int32)
    values = np.empty((size, k), np.float32)

    def task(part: slice) -> None:
        sums = np.zeros(right.width, np.float32)
        reached = np.empty(len(right.column) + 1, np.int32)
        scratch = sums, sums.view(np.int32), reached
        heaps = np.full((part.stop - part.start, k), _LOW, np.int64)
        _top_products(*args, part.start, scratch, heaps)
        heaps.sort(axis=1)
        columns[part] = _LOW - (heaps[:, ::-1] & _LOW)
        values[part].view(np.int32)[:] = heaps[:, ::-1] >> 32

    run_in_turn(task, size, grain=32)
    return torch.from_numpy(columns), torch.from_numpy(values)
