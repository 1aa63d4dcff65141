"""Compiling serial kernels, and the arrays that they take."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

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


class _Capsule(NamedTuple):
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
    return np.ndarray(
        shape, dtype, raw, -raw.__array_interface__['data'][0] % 64
    )
