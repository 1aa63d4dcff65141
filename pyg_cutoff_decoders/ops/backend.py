"""Which kernels run."""

import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

BACKENDS = ('auto', 'torch', 'numba', 'triton')

_KERNELS = __package__.rpartition('.')[0] + '.kernels'
# CUDA builds of torch for Windows come without it.
_HAS_TRITON = importlib.util.find_spec('triton') is not None


def check_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise ValueError(
            f"'backend' must be one of {BACKENDS} (got {backend!r})"
        )
    return backend


def choose_backend(backend: str, x: Tensor) -> str:
    """The backend that will run on the device of ``x``."""
    if check_backend(backend) == 'auto':
        if x.is_cpu:
            return 'numba'
        return 'triton' if x.is_cuda and _HAS_TRITON else 'torch'
    if backend == 'numba' and not x.is_cpu:
        raise ValueError(
            f"backend='numba' needs CPU tensors (got '{x.device}'); use "
            f"backend='auto'"
        )
    if backend == 'triton':
        if not _HAS_TRITON:
            raise ImportError(
                "backend='triton' needs the 'triton' package, which comes "
                "with CUDA builds of torch; use backend='auto'"
            )
        if not (x.is_cuda or (x.is_cpu and _triton_interprets())):
            raise ValueError(
                f"backend='triton' needs CUDA tensors (got '{x.device}'); "
                f"use backend='auto'"
            )
    return backend


@torch.compiler.assume_constant_result
def _triton_interprets() -> bool:
    return importlib.import_module('triton').knobs.runtime.interpret


def kernels(backend: str, name: str) -> Any:
    """A backend's module of kernels. Numba and Triton load on first use."""
    return importlib.import_module(f'{_KERNELS}.{backend}_backend.{name}')


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    # Traced by torch 2.11, this would be true under `torch.compile` too.
    return torch.compiler.is_exporting()


def is_transformed(x: Tensor) -> bool:
    """Whether torch has to see every step, so that no kernel can run."""
    if _is_exporting() or torch.jit.is_tracing():
        return True
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or type(x) not in (Tensor, torch.nn.Parameter)
    )
