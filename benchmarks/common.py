"""Measures time and memory."""

import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(
    *functions: Callable[[], object], turn: float = 0.1, rounds: int = 3
) -> list[float]:
    """Median seconds of each. They take turns, so noise hits all alike."""
    times: list[list[float]] = [[] for _ in functions]
    for function in functions:
        seconds(function)
    for _ in range(rounds):
        for function, mine in zip(functions, times, strict=True):
            end = time.perf_counter() + turn
            while time.perf_counter() < end:
                mine.append(seconds(function))
    return [statistics.median(mine) for mine in times]


def resident_megabytes(field: str) -> float:
    status = Path('/proc/self/status').read_text()
    return int(re.search(rf'{field}:\s+(\d+)', status)[1]) * 1024 / 1e6


def peak_megabytes(function: Callable[[], object], device: str) -> float:
    """The most memory that a call adds. On the CPU this needs Linux."""
    if device != 'cpu':
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    import ctypes

    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory would hide new use.
    Path('/proc/self/clear_refs').write_text('5')  # Resets the peak.
    before = resident_megabytes('VmRSS')
    function()
    return resident_megabytes('VmHWM') - before
