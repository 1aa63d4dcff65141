"""Compiling serial kernels, and the arrays that they take."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from .cache import KernelCache

_jit = partial(numba.njit, error_model='numpy', no_cfunc_wrapper=True)
#: A part of a kernel, which is compiled into each place that calls it. It
#: cannot allocate, and so counts no references, which threads contend for.
inline = _jit(forceinline=True, no_cpython_wrapper=True, _nrt=False)
#: The same for a large part, which is compiled once and called.
routine = _jit(no_cpython_wrapper=True, _nrt=False)


def kernel(function: Callable[..., Any], allocates: bool = True) -> Any:
    """Compiles on first call, for threads, and keeps the result on disk."""
    compiled = _jit(function, nogil=True, _nrt=allocates)
    # This raises where no folder is writable, or the source is in an archive.
    with contextlib.suppress(RuntimeError, OSError):
        compiled._cache = KernelCache(function)
    return compiled


#: A kernel that cannot allocate, and so is quicker to compile and to call.
in_place = partial(kernel, allocates=False)
#: An unsigned index spares Numba's test for a negative one.
u: Any = np.uint64


@inline
def last_up_to(values: np.ndarray, low: int, high: int, value: int) -> int:
    """Returns the last place before ``high`` in the sorted ``values`` that has
    at most ``value``, or else ``low``."""
    count = high - low
    while count > 1:
        half = count >> 1
        low += half * (values[u(low + half)] <= value)
        count -= half
    return low


def arrays(tensors: Iterable[torch.Tensor]) -> tuple[np.ndarray, ...]:
    """Contiguous arrays, which share the tensors' memory where they can."""
    return tuple(x.contiguous().numpy(force=True) for x in tensors)


@dataclass  # NumPy before 2.1 would unpack a named tuple into arguments.
class _Capsule:
    tensor: torch.Tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self.tensor)


def view(x: torch.Tensor | None) -> Any:
    """Returns an array for reading ``x``. Unlike ``x.numpy()``, it leaves the
    storage resizable, which FSDP needs of a parameter."""
    return x if x is None else np.from_dlpack(_Capsule(x))


def as_gradient(array: np.ndarray) -> torch.Tensor:
    """Returns a tensor on the same memory, which may outlive the interpreter.

    A backward pass that raises leaves its gradients in autograd's queue until
    the thread ends. Freeing one from ``torch.from_numpy`` then waits for the
    GIL, and the process never exits.
    """
    return torch.from_dlpack(array.__dlpack__())


def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Returns a zeroed array that starts on a cache line.

    NumPy zeroes lazily and asks for huge pages, which makes scattered writes
    to a large buffer cheaper than in one from ``torch.zeros``.
    """
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    offset = -raw.__array_interface__['data'][0] % 64
    return np.ndarray(shape, dtype, raw, offset)
