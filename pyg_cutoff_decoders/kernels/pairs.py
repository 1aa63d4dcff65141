"""The pairs that a kernel visits, and what it reads of them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

#: Kernels work on squares of this many rows and columns.
TILE = 64


def expand(start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenates ranges. [2, 4) and [7, 8) give the owners 0, 0, 1 and the
    values 2, 3, 7."""
    counts = stop - start
    owner = torch.repeat_interleave(counts)
    shift = stop - counts.cumsum(0)
    return owner, torch.arange(len(owner), device=owner.device) + shift[owner]


def offsets(counts: Tensor) -> Tensor:
    """Returns where each of consecutive runs begins, and where the last
    ends."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def pointers(owner: Tensor, size: int) -> Tensor:
    """Returns the :func:`offsets` of the runs of 0, 1, ... in the sorted
    ``owner``."""
    ids = torch.arange(size + 1, device=owner.device)
    return torch.searchsorted(owner.contiguous(), ids)


class Edges(NamedTuple):
    """Listed pairs, and the parts of their logits. With a ``start``, the
    weight, the cone and the bias are given as their :mod:`.copies`."""

    left: Tensor
    right: Tensor | None
    weight: Any
    cone: Tensor | None
    bias: Tensor | None
    edge_index: Tensor
    start: Tensor | None = None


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
        ptr = pointers(row, len(start))
        return Pairs(start, stop, ptr[:-1], ptr[1:], column.contiguous())

    def select(self, rows: Tensor | slice) -> 'Pairs':
        start, stop, skip_start, skip_stop = (x[rows] for x in self[:4])
        return Pairs(start, stop, skip_start, skip_stop, self.skip)

    def skipped(self) -> tuple[Tensor, Tensor]:
        """Returns the rows and columns of the pairs that are skipped."""
        row, at = expand(self.skip_start, self.skip_stop)
        return row, self.skip[at]


class Sweep(NamedTuple):
    """The logits ``left @ right.T`` of the ``pairs`` in some ``bands`` of
    rows, which start on tile boundaries."""

    left: Tensor
    right: Tensor
    pairs: Pairs
    bands: Iterable[slice]


class Addends(NamedTuple):
    """Row ``i`` adds ``value[k]`` to its logit in ``column[k]``, for each
    ``k`` from ``start[i]`` to ``stop[i]``. A row's columns rise."""

    start: Tensor
    stop: Tensor
    column: Tensor
    value: Tensor

    def select(self, rows: Tensor | slice) -> 'Addends':
        return Addends(self.start[rows], self.stop[rows], *self[2:])

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the rows, the columns and the values of the entries."""
        row, at = expand(self.start, self.stop)
        return row, self.column[at], self.value[at]


class Rows(NamedTuple):
    """Rows of logits: their float64 factors, their pairs, a sparse term."""

    left: Tensor
    pairs: Pairs
    addends: Addends | None = None

    def select(self, rows: Tensor | slice) -> 'Rows':
        addends = None if self.addends is None else self.addends.select(rows)
        return Rows(self.left[rows], self.pairs.select(rows), addends)


class Marks(NamedTuple):
    """Logits to compare rows with. Row ``i`` has ``ptr[i]:ptr[i + 1]``, from
    low to high. Each ignores the columns from ``low`` to ``high``, which are
    one or none."""

    ptr: Tensor
    logit: Tensor
    low: Tensor
    high: Tensor

    @staticmethod
    def one_each(logit: Tensor) -> 'Marks':
        ptr = torch.arange(len(logit) + 1, device=logit.device)
        none = torch.zeros_like(ptr[1:])
        return Marks(ptr, logit, none, none)
