"""Cutting a sweep over all pairs into bands of rows, and among processes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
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
) -> Iterator[slice]:
    """This process's rows, in runs that start on tile boundaries.

    A run takes a fraction of a second, so Ctrl-C gets through between two.
    """
    n = len(pairs.start)
    lengths = (pairs.stop - pairs.start).cpu().numpy()
    # The pairs before each row of tiles, and in all.
    done = np.append(0, lengths.cumsum())[[*range(0, n, TILE), n]]
    tile, end = 0, len(done) - 1
    if group is not None:
        rank, size = dist.get_rank(group), dist.get_world_size(group)
        middles = (done[:-1] + done[1:]) / 2
        shares = done[-1] * np.array([rank, rank + 1]) / size
        tile, end = np.searchsorted(middles, shares).tolist()
    least, budget = _budget(pairs.start.is_cpu, width)
    total = int(done[end] - done[tile])
    options = {'unit': 'pair', 'unit_scale': True, 'leave': False}
    bar = tqdm(total=total, **options) if progress else None
    try:
        while tile < end:
            reach = int(np.searchsorted(done, done[tile] + budget))
            step = -(-max(1, reach - tile) // least) * least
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


def check_same_problem(
    left: Tensor, right: Tensor, pairs: Pairs, group: Any
) -> None:
    """Raises on every rank unless all were given the same input."""
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"'group' must be a process group that this process is in, such "
            f'as torch.distributed.group.WORLD (got {group!r})'
        )
    sizes = [*left.shape, len(right), len(pairs.skip)]
    sums = [x.sum() for x in pairs]
    exact = torch.stack([*pairs.skip.new_tensor(sizes), *sums]).double()
    # Weighted, so that another order of the nodes shows too.
    rough = torch.stack([
        x.detach().double().abs().sum(1).cumsum(0).sum().nan_to_num(-1.0)
        for x in (left, right)
    ])  # fmt: skip
    mine = torch.cat([exact, rough])
    bounds = torch.stack([mine, -mine])
    dist.all_reduce(bounds, dist.ReduceOp.MAX, group)
    gap = bounds[0] + bounds[1]
    # A GPU encoder's own rounding may differ a little from rank to rank.
    if gap[:-2].any() or (gap[-2:] > 1e-5 * bounds[0, -2:].abs()).any():
        raise ValueError(
            "Every rank of 'group' must pass the same decoder, 'z' and graph, "
            'but they differ. Seed dropout and variational noise alike on all '
            "ranks, or leave 'group' out if each has a graph of its own"
        )


def sum_over_ranks(tensors: list[Tensor], group: Any) -> list[Tensor]:
    """The sums of tensors of one dtype, in one exchange."""
    flat = torch.cat([x.flatten() for x in tensors])
    dist.all_reduce(flat, group=group)
    parts = flat.split([x.numel() for x in tensors])
    return [p.view(x.shape) for p, x in zip(parts, tensors, strict=True)]
