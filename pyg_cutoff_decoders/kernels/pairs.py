"""The set of pairs that a tiled kernel visits."""

from typing import NamedTuple

import torch
from torch import Tensor

#: Kernels work on squares of this many rows and columns.
TILE = 64


class Pairs(NamedTuple):
    """Row ``i`` meets the columns from ``start[i]`` to ``stop[i]``, except
    those in ``skip[skip_start[i]:skip_stop[i]]``, which are sorted.

    The ranges express a batch and one triangle of a symmetric matrix; the
    lists express edges, excluded pairs and the diagonal.
    """

    start: Tensor
    stop: Tensor
    skip_start: Tensor
    skip_stop: Tensor
    skip: Tensor

    @staticmethod
    def skipping(
        start: Tensor, stop: Tensor, row: Tensor, column: Tensor
    ) -> 'Pairs':
        """Skips the listed pairs, which are sorted by row and column."""
        rows = torch.arange(len(start) + 1, device=row.device)
        ptr = torch.searchsorted(row, rows)
        return Pairs(start, stop, ptr[:-1], ptr[1:], column)

    def select(self, rows: Tensor | slice) -> 'Pairs':
        start, stop, skip_start, skip_stop = (x[rows] for x in self[:4])
        return Pairs(start, stop, skip_start, skip_stop, self.skip)

    def skipped(self) -> tuple[Tensor, Tensor]:
        """The rows and columns of the pairs that are skipped."""
        counts = self.skip_stop - self.skip_start
        row = torch.repeat_interleave(counts)
        shift = self.skip_stop - counts.cumsum(0)
        at = torch.arange(len(row), device=row.device) + shift[row]
        return row, self.skip[at]

    def transpose(self, m: int) -> 'Pairs':
        """The same pairs by column. The ranges must never move left."""
        columns = torch.arange(m, device=self.start.device)
        start = torch.searchsorted(self.stop, columns, right=True)
        stop = torch.searchsorted(self.start, columns, right=True)
        row, col = self.skipped()
        col, order = col.sort(stable=True)
        return Pairs.skipping(start, stop, col, row[order])
