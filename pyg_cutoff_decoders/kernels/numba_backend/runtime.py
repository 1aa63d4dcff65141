"""Compiling serial kernels, and running them on several threads.

Numba's ``parallel=True`` would change torch's thread count, and is unsafe
under fork and under the caller's threads. ``ThreadPoolExecutor`` refuses work
once the main thread has ended, while another thread may still be training.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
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


def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A zeroed array that starts on a cache line.

    NumPy zeroes lazily and asks for huge pages, which makes scattered writes
    to a large buffer cheaper than in one from ``torch.zeros``.
    """
    size = np.dtype(dtype).itemsize
    for extent in shape:
        size *= extent
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def num_parts(work: float, grain: float) -> int:
    """How many threads to use, if each should get ``grain`` of the work."""
    return max(1, min(torch.get_num_threads(), int(work / grain)))


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.tasks: SimpleQueue[Any] = SimpleQueue()
        self.size = 0

    def submit(self, box: list[Any], part: int) -> Future[Any]:
        while self.size < part:
            self.size += 1
            threading.Thread(target=self._serve, daemon=True).start()
        future: Future[Any] = Future()
        self.tasks.put((future, box, part))
        return future

    def _serve(self) -> None:
        while True:
            future, box, part = self.tasks.get()
            if future.set_running_or_notify_cancel():
                try:
                    # Popped, so that an idle worker keeps no arrays alive.
                    future.set_result(box.pop()(part))
                except Exception as error:
                    future.set_exception(error)


_pool = _Pool()
if hasattr(os, 'register_at_fork'):  # Windows has no fork.
    os.register_at_fork(after_in_child=_pool.reset)


def run(task: Callable[[int], Any], parts: int) -> list[Any]:
    """``[task(0), ..., task(parts - 1)]``, computed side by side."""
    boxes = [[task] for _ in range(1, parts)]
    futures = [_pool.submit(box, k) for k, box in enumerate(boxes, start=1)]
    results = [task(0)]
    for part, (future, box) in enumerate(zip(futures, boxes, strict=True), 1):
        # Rather than wait for a worker that has not started, do its part. The
        # task is taken back: freeing a tensor there at exit would abort.
        results.append(box.pop()(part) if future.cancel() else future.result())
    return results


def share(size: int, part: int, parts: int) -> tuple[int, int]:
    """The bounds of one of ``parts`` even shares of ``range(size)``."""
    return size * part // parts, size * (part + 1) // parts


def run_in_turn(task: Callable[[slice], Any], size: int, grain: int) -> None:
    """``task`` on runs of ``range(size)``, which threads take as they are
    free. This suits items whose cost varies a lot."""
    parts = num_parts(size, grain)
    step = max(grain, -(-size // (8 * parts)))
    firsts = iter(range(0, size, step))
    run(lambda _: [task(slice(k, min(k + step, size))) for k in firsts], parts)
