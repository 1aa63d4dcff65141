"""Cutting a sweep over all pairs into bands of rows, and among processes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm.auto import tqdm

from ..kernels.pairs import TILE, Pairs


def _budget(on_cpu: bool, width: int) -> tuple[int, int]:
    """The rows of tiles that occupy the device, and the pairs of a band."""
    if on_cpu:
        threads = torch.get_num_threads()
        return threads, threads * 2**31 // (width + 16)
    return 512, 2**40 // (width + 16)


def bands(
    pairs: Pairs,
    width: int,
    *,
    progress: bool = False,
    group: Any = None,
    max_rows: int | None = None,
    least: int = 0,
) -> Iterator[slice]:
    """This process's rows, in runs that start on tile boundaries.

    A run takes a fraction of a second, so Ctrl-C gets through between two.
    It has at `least` so many rows, if they are there.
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
    total = int(done[end] - done[tile])
    options = {'unit': 'pair', 'unit_scale': True, 'leave': False}
    bar = tqdm(total=total, **options) if progress else None
    try:
        while tile < end:
            reach = int(np.searchsorted(done, done[tile] + budget))
            step = -(-max(1, reach - tile, least // TILE) // unit) * unit
            if max_rows is not None:
                step = min(step, max(1, max_rows // TILE))
            last = min(tile + step, end)
            yield slice(tile * TILE, min(last * TILE, n))
            if bar is not None:
                bar.update(int(done[last] - done[tile]))
            tile = last
    finally:
        if bar is not None:
            bar.close()
