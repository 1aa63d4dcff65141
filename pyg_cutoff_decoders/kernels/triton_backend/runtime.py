"""Launching Triton kernels."""

from typing import Any

import torch


def launch(
    kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any
) -> None:
    """Runs ``kernel`` on the device of its first argument.

    Triton itself would use the current device, wherever the tensors are.
    """
    if all(grid):
        with torch.cuda.device_of(args[0]):
            kernel[grid](*args, **options)
