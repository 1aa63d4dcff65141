"""Defining and launching Triton kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton

# Without a stated limit, `ptxas` spills registers to fit one more program.
# ROCm's compiler has no such option.
OPTIONS = {} if torch.version.hip else {'maxnreg': 255}


def kernel(*aligned: str) -> Callable[[Any], Any]:
    """Applies ``triton.jit``, specialised on the ``aligned`` pointers alone.

    Otherwise each size that is 1 or a multiple of 16, and each slice that
    starts at an odd place, would compile the kernel again.
    """

    def define(function: Any) -> Any:
        names = inspect.signature(function).parameters
        plain = [n for n in names if not n.isupper() and n not in aligned]
        return triton.jit(function, do_not_specialize=plain)

    return define


def launch(
    kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any
) -> None:
    """Runs ``kernel`` on the device of its first argument.

    Triton itself would use the current device, wherever the tensors are.
    """
    if all(grid):
        with torch.cuda.device_of(args[0]):
            kernel[grid](*args, **options)
