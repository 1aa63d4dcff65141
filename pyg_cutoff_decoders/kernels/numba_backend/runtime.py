"""Compiling serial kernels, and the arrays that they take."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
import torch

from .cache import KernelCache

#: A part of a kernel, which is compiled into each place that calls it. It
#: cannot allocate, and so counts no references, which threads contend for.
inline = numba.njit(
    forceinline=True, error_model='numpy', no_cpython_wrapper=True, _nrt=False
)
#: The same for a large part, which is compiled once and called.
routine = numba.njit(error_model='numpy', no_cpython_wrapper=True, _nrt=False)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles on first call, for threads, and keeps the result on disk."""
    compiled = numba.njit(nogil=True, error_model='numpy')(function)
    # This raises where neither the package nor the home is writable.
    with contextlib.suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return compiled


def arrays(tensors: Iterable[torch.Tensor]) -> tuple[np.ndarray, ...]:
    """Contiguous arrays, which share the tensors' memory where they can."""
    return tuple(x.contiguous().numpy(force=True) for x in tensors)


def as_gradient(array: np.ndarray) -> torch.Tensor:
    """A tensor on the same memory, which may outlive the interpreter.

    A backward pass that raises leaves its gradients in autograd's queue until
    the thread ends. Freeing one from ``torch.from_numpy`` then waits for the
    GIL, and the process never exits.
    """
    return torch.from_dlpack(array.__dlpack__())


def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A zeroed array that starts on a cache line.

    NumPy zeroes lazily and asks for huge pages, which makes scattered writes
    to a large buffer cheaper than in one from ``torch.zeros``.
    """
    size = np.dtype(dtype).itemsize
    for extent in shape:
        size *= extent
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(
        shape, dtype, raw, -raw.__array_interface__['data'][0] % 64
    )
