"""Sharing a sweep among processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..kernels.pairs import Pairs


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
    """Returns the sums of tensors of one dtype, in one exchange."""
    flat = torch.cat([x.flatten() for x in tensors])
    dist.all_reduce(flat, group=group)
    parts = flat.split([x.numel() for x in tensors])
    return [p.view(x.shape) for p, x in zip(parts, tensors, strict=True)]
