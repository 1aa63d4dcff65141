"""Timing, memory and tables, for every benchmark."""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch


def arguments(description: str, parts: dict) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        'parts', nargs='*', help=f'any of {", ".join(parts)} (default: all)'
    )
    parser.add_argument('--root', default='data', type=Path, help='data sets')
    parser.add_argument(
        '--out', default='out/benchmarks', type=Path, help='finished runs'
    )
    parser.add_argument('--device', default='cpu')
    parser.add_argument('--threads', type=int, default=2)
    return parser


def run_parts(parser: argparse.ArgumentParser, parts: dict) -> None:
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f'unknown parts {sorted(unknown)}; use {list(parts)}')
    torch.set_num_threads(args.threads)
    where = f'{args.threads} threads'
    if args.device != 'cpu':
        where = torch.cuda.get_device_name(args.device)
    print(f'torch {torch.__version__}, {where}')
    for name in args.parts or parts:
        print(f'\n## {name}\n')
        torch.manual_seed(0)
        parts[name](args)


def header(*cells: str) -> None:
    row(*cells)
    row(*['---'] * len(cells))


def row(*cells: object) -> None:
    shown = (f'{c:,}' if type(c) is int else str(c) for c in cells)
    print('|', ' | '.join(shown), '|', flush=True)


def spread(values: list[float], scale: float = 100, digits: int = 1) -> str:
    deviation = statistics.stdev(values) if len(values) > 1 else 0
    mean = statistics.mean(values)
    return f'{scale * mean:.{digits}f} ± {scale * deviation:.{digits}f}'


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


def _resident(field: str) -> float:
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
    before = _resident('VmRSS')
    function()
    return _resident('VmHWM') - before
