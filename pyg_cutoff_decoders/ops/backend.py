"""Which kernels run."""

import functools
import importlib
import importlib.util
import os
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..inputs.checks import check_choice, warn

T = TypeVar('T')

BACKENDS = ('auto', 'torch', 'numba', 'triton')

_KERNELS = __package__.rpartition('.')[0] + '.kernels'
# CUDA builds of torch for Windows come without it.
_HAS_TRITON = importlib.util.find_spec('triton') is not None
# What 'auto' has chosen for each kernel, device and dtype.
_automatic: dict[tuple[str, torch.device, torch.dtype], str] = {}
_warned: set[tuple[str, torch.device]] = set()
_COMPILERS = 'importlib', 'llvmlite', 'numba', 'triton'


def check_backend(backend: str) -> str:
    return check_choice(backend, 'backend', BACKENDS)


def check_runs(backend: str, x: Tensor) -> None:
    """Raises if a named backend cannot run on the device of ``x``."""
    if check_backend(backend) == 'numba' and not x.is_cpu:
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


@torch.compiler.assume_constant_result
def _triton_interprets() -> bool:
    return os.environ.get('TRITON_INTERPRET') == '1'


@functools.cache
def _module(backend: str, name: str) -> Any:
    # Numba and Triton load on first use.
    if '.' in name:
        return importlib.import_module(f'{name}.{backend}_backend')
    return importlib.import_module(f'{_KERNELS}.{backend}_backend.{name}')


def _choose(name: str, device: torch.device) -> str:
    if device.type == 'cpu':
        return 'numba'
    if device.type != 'cuda' or not _HAS_TRITON:
        return 'torch'
    # Only the edge kernels do without `tl.dot`, which needs sm_80.
    least = 75 if name == 'edge' else 80
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor >= least:
        return 'triton'
    _warn(name, device, f'the card is sm_{major}{minor}, below sm_{least}')
    return 'torch'


def _warn(name: str, device: torch.device, cause: str) -> None:
    name = name.rpartition('.')[2]
    if (name, device) not in _warned:
        _warned.add((name, device))
        warn(
            f"Plain torch takes over, which is slower, as the '{name}' kernel "
            f"cannot run on '{device}'; backend='torch' avoids this warning. "
            f'The cause: {cause}',
            RuntimeWarning,
        )


def run_kernel(
    backend: str, x: Tensor, name: str, work: Callable[[Any], T]
) -> T:
    """Calls ``work`` with the module ``name`` of the kernels for the device of
    ``x``. A ``name`` with a dot is a package with a module for each backend.

    Where ``'auto'`` meets a kernel that fails, the twin does the work again.
    What the twin cannot do either is the caller's error. If the kernel failed
    in its compiler, the twin also does its later work on that dtype.
    """
    if backend != 'auto':
        check_runs(backend, x)
        return work(_module(backend, name))
    key = name, x.device, x.dtype
    if (chosen := _automatic.get(key)) is None:
        chosen = _automatic[key] = _choose(name, x.device)
    try:
        return work(_module(chosen, name))
    except (MemoryError, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        if chosen == 'torch':
            raise
        cause = f'{type(error).__name__}: {str(error).strip()[-500:]}'
        is_broken = any(
            frame.f_globals.get('__name__', '').partition('.')[0] in _COMPILERS
            for frame, _ in traceback.walk_tb(error.__traceback__)
        )
    result = work(_module('torch', name))
    if is_broken:
        _automatic[key] = 'torch'
    _warn(name, x.device, cause)
    return result


def call_kernel(
    backend: str, x: Tensor, name: str, function: str, *args: Any
) -> Any:
    """Does :func:`run_kernel` for one call of a ``function``."""
    return run_kernel(backend, x, name, lambda k: getattr(k, function)(*args))


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    # Traced by torch 2.11, this would be true under `torch.compile` too.
    if hasattr(torch.compiler, 'is_exporting'):
        return torch.compiler.is_exporting()
    # Until 2.7, strict export showed in Dynamo's tracer, and the other kind in
    # this flag.
    tracer = getattr(torch._dynamo.symbolic_convert.tls, 'current_tx', None)
    return torch.compiler._is_compiling_flag or bool(tracer and tracer.export)


@torch.compiler.assume_constant_result
def _in_function_transform() -> bool:
    return torch._C._are_functorch_transforms_active()  # 2.4 cannot trace it.


def is_transformed(x: Tensor) -> bool:
    """Returns whether torch has to see every step, so that no kernel can
    run."""
    if _is_exporting() or torch.jit.is_tracing():
        return True
    return (
        _in_function_transform()
        or torch.autograd.forward_ad._current_level >= 0
        or type(x) not in (Tensor, torch.nn.Parameter)
    )


def is_plain(x: Any) -> bool:
    """Returns whether ``x`` holds its values in memory, and nothing records
    them."""
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and not torch.compiler.is_compiling()
        and not torch._C._is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and torch._C._len_torch_dispatch_stack() == 0
        and torch.autograd.forward_ad._current_level < 0
        and torch._C._has_storage(x)
        and not (x.is_neg() or x._is_zerotensor())
    )
