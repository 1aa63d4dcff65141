"""Drawing pairs that are free.

The free pairs are numbered, and numbers are drawn. Nothing is rejected, so a
nearly complete graph costs no more than a sparse one.
"""

import torch
from torch import Tensor

from ..kernels.pairs import offsets
from .keys import decode, difference, sort_
from .space import PairSpace


def _numbers(like: Tensor, generator: torch.Generator | None) -> Tensor:
    device = like.device if generator is None else generator.device
    draws = torch.randint(
        2**62, like.shape, generator=generator, device=device
    )
    return draws.to(like.device)


def _past(free_before: Tensor, numbers: Tensor) -> Tensor:
    # From numbers among the free pairs to numbers among all.
    return numbers + torch.searchsorted(free_before, numbers, right=True)


class FreePairs:
    """The pairs in the rows' ranges that are not among the sorted keys
    ``taken``. ``groups`` says where each group of rows begins."""

    def __init__(
        self,
        start: Tensor,
        stop: Tensor,
        taken: Tensor,
        m: int,
        groups: Tensor,
    ) -> None:
        self.taken, self.m, self.groups = taken, m, groups
        self.before = offsets(stop - start)
        self.shift = self.before[:-1] - start  # From columns to numbers.
        self.free_before, sizes = self._place(taken, 0)
        self.free = self.before[groups].diff() - sizes

    @classmethod
    def of(cls, space: PairSpace, taken: Tensor) -> 'FreePairs':
        """The free pairs of each graph."""
        taken = space.with_diagonal(taken)
        return cls(*space.ranges(), taken, space.m, space.row_ptr)

    def _place(
        self, keys: Tensor, gone: Tensor | int
    ) -> tuple[Tensor, Tensor]:
        # How many free pairs lie before each key, and each group's keys.
        i, j = decode(keys, self.m)
        gone = gone + torch.arange(len(i), device=i.device)
        return self.shift[i] + j - gone, torch.searchsorted(
            i, self.groups
        ).diff()

    def draw(
        self,
        wanted: Tensor,
        generator: torch.Generator | None,
        also_taken: Tensor | None = None,
    ) -> Tensor:
        """``[2, K]``: ``wanted`` pairs of each group that has a free one. The
        time does not depend on how many were taken at the start."""
        free, levels = self.free, [self.free_before]
        if also_taken is not None:
            keys = difference(also_taken, self.taken)
            level, sizes = self._place(
                keys, torch.searchsorted(self.taken, keys)
            )
            free, levels = free - sizes, [level, *levels]
        group = torch.repeat_interleave(wanted * (free > 0))
        numbers = _numbers(group, generator) % free[group]
        # Sorted, the searches below and the decoder's reads stay in cache.
        numbers = sort_(numbers + (free.cumsum(0) - free)[group])
        for level in levels:
            numbers = _past(level, numbers)
        row = torch.searchsorted(self.before, numbers, right=True) - 1
        return torch.stack([row, numbers - self.shift[row]])
