"""Running serial kernels side by side.

Numba's ``parallel=True`` would change torch's thread count, and is unsafe
under fork and under the caller's threads.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

Task = Callable[[int], Any]


def num_parts(work: float, grain: float) -> int:
    """Returns how many threads to use, if each should get ``grain`` of the
    work."""
    return max(1, min(torch.get_num_threads(), int(work / grain)))


class _Team:
    """Runs tasks on torch's own OpenMP threads.

    They spin for milliseconds after each of torch's operators, so any other
    thread finds no core free. On two cores, ``all_pairs_loss`` at Cora's size
    takes 7.6 ms this way, and 11.8 with a ``ThreadPoolExecutor``.
    """

    def __init__(self) -> None:
        library = ctypes.CDLL(torch._C.__file__)
        self.start = library.GOMP_parallel_start
        self.end = library.GOMP_parallel_end
        entry = ctypes.CFUNCTYPE(None, ctypes.py_object)
        self.start.argtypes = entry, ctypes.py_object, ctypes.c_uint
        self.entry = entry(lambda work: work())

    def run(self, task: Task, parts: int) -> list[Any]:
        results: list[Any] = [None] * parts
        errors: list[Exception] = []
        todo = iter(range(parts))  # The team may be smaller than was asked.

        def work() -> None:
            try:
                for part in todo:
                    results[part] = task(part)
            except Exception as error:
                errors.append(error)

        size = torch.get_num_threads()  # Another would end some threads.
        try:
            self.start(self.entry, work, size)
            work()
        finally:
            self.end()
        if errors:
            raise errors.pop()
        return results


class _Pool(ThreadPoolExecutor):
    """Threads of our own, where torch's cannot be had."""

    def run(self, task: Task, parts: int) -> list[Any]:
        if not threading.main_thread().is_alive():  # `submit` would refuse.
            return [task(part) for part in range(parts)]
        futures = [self.submit(task, part) for part in range(1, parts)]
        return [task(0), *(future.result() for future in futures)]


def _use_own_threads() -> None:
    global _workers
    _workers = _Pool()


_workers: _Team | _Pool = _Pool()
if sys.platform == 'linux' and torch.backends.openmp.is_available():
    _workers = _Team()
if hasattr(os, 'register_at_fork'):  # OpenMP's threads do not survive one.
    os.register_at_fork(after_in_child=_use_own_threads)


def run(task: Task, parts: int) -> list[Any]:
    """Computes ``[task(0), ..., task(parts - 1)]`` in parallel."""
    return [task(0)] if parts == 1 else _workers.run(task, parts)


def share(size: int, part: int, parts: int) -> tuple[int, int]:
    """Returns the bounds of one of ``parts`` even shares of
    ``range(size)``."""
    return size * part // parts, size * (part + 1) // parts


def run_in_turn(task: Callable[[slice], Any], size: int, grain: int) -> None:
    """Calls ``task`` on slices of ``range(size)``. Each thread takes the next
    slice when it is free, which suits items whose cost varies a lot."""
    parts = num_parts(size, grain)
    step = max(grain, -(-size // (8 * parts)))
    firsts = iter(range(0, size, step))
    run(lambda _: [task(slice(k, min(k + step, size))) for k in firsts], parts)
