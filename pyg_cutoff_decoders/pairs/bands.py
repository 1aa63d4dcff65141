"""Cuts a pass over all pairs into *bands* of consecutive rows, and shares
those among processes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm.auto import tqdm

from ..kernels.pairs import TILE, Pairs


def _budget(on_cpu: bool, width: int) -> tuple[int, int]:
    """Returns how many rows of tiles keep the device busy, and how many pairs
    a band should have."""
    if on_cpu:
        threads = torch.get_num_threads()
        return threads, threads * 2**31 // (width + 16)
    return 512, 2**40 // (width + 16)


@contextlib.contextmanager
def progress_bar(pairs: int, show: bool) -> Iterator[Callable[[int], Any]]:
    """Yields a function that is told how many more pairs are done."""
    if not show:  # Even a disabled bar takes a lock, and starts a thread.
        yield int
        return
    with tqdm(total=pairs, unit='pair', unit_scale=True, leave=False) as bar:
        yield bar.update


def bands(
    pairs: Pairs,
    width: int,
    *,
    progress: bool = False,
    group: Any = None,
    max_rows: int | None = None,
    least: int = 0,
) -> Iterator[slice]:
    """Yields this process's bands, which start on tile boundaries.

    A band takes a fraction of a second, so Ctrl-C gets through between two. It
    has from ``least`` to ``max_rows`` rows.
    """
    n = len(pairs.start)
    if n <= TILE and group is None and not progress:
        yield from [slice(0, n)][:n]
        return
    lengths = (pairs.stop - pairs.start).cpu().numpy()
    # The pairs before each row of tiles, and in all.
    done = np.append(0, lengths.cumsum())[[*range(0, n, TILE), n]]
    tile, end = 0, len(done) - 1
    if group is not None:
        rank, size = dist.get_rank(group), dist.get_world_size(group)
        middles = (done[:-1] + done[1:]) / 2
        shares = done[-1] * np.array([rank, rank + 1]) / size
        tile, end = np.searchsorted(middles, shares).tolist()
    unit, budget = _budget(pairs.start.is_cpu, width)
    with progress_bar(int(done[end] - done[tile]), progress) as advance:
        while tile < end:
            reach = int(np.searchsorted(done, done[tile] + budget))
            step = -(-max(1, reach - tile, least // TILE) // unit) * unit
            if max_rows is not None:
                step = min(step, max(1, max_rows // TILE))
            last = min(tile + step, end)
            yield slice(tile * TILE, min(last * TILE, n))
            advance(int(done[last] - done[tile]))
            tile = last
