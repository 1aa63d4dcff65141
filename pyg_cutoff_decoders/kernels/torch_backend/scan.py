"""The pairs above a threshold, in plain PyTorch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..pairs import Pairs
from .tiles import tiles


def exact_logits(left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """The float64 logits that every backend's decisions agree with.

    Products are rounded, then added from the first column to the last, so the
    bits do not depend on a BLAS or on fused multiply-adds.
    """
    out = left.new_zeros(len(i))
    step = max(1, (1 << 18) // max(1, left.size(1)))
    for first in range(0, len(i), step):
        part = slice(first, first + step)
        so_far = out[part]
        products = left.index_select(0, i[part]) * right.index_select(
            0, j[part]
        )
        for column in products.unbind(dim=1):
            so_far += column
    return out


class Scanner:
    """Compares float64 rows' logits against ``right`` with a threshold each.

    The kernels of other backends decide in float32 where they can prove the
    outcome, on operands scaled to length at most 1.
    """

    def __init__(self, right: Tensor) -> None:
        self.right = right
        lengths = torch.cat([right.norm(dim=1), right.new_zeros(1)])
        self.longest = lengths.max().clamp(min=1e-150)
        # Twice the most that rounding can move such a float32 logit: one unit
        # a term, and a few for rounding the operands and the threshold.
        self.margin = (right.size(1) + 8) * 2.0**-23

    def scaled(self, left: Tensor) -> tuple[Tensor, Tensor]:
        """Float32 unit rows, and what a threshold is multiplied by."""
        lengths = left.norm(dim=1).clamp(min=1e-150)
        return (left / lengths[:, None]).float(), 1 / (lengths * self.longest)

    def _excess(
        self, left: Tensor, pairs: Pairs, threshold: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        # Tiles with the sign of logit - threshold; -inf where nothing counts.
        doubt = self.margin * 2.0**-29 * self.longest * left.norm(dim=1)
        for rows, cols, live in tiles(pairs):
            a, b, t = left[rows], self.right[cols], threshold[rows]
            excess = (a @ b.T - t[:, None]).masked_fill_(~live, -torch.inf)
            i, j = (excess.abs() < doubt[rows, None]).nonzero().T
            excess[i, j] = exact_logits(a, b, i, j) - t[i]
            yield rows, cols, excess

    def tally(
        self, left: Tensor, pairs: Pairs, threshold: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How many of each row's pairs are above, and at, its threshold."""
        above, ties = (
            torch.zeros_like(pairs.start),
            torch.zeros_like(pairs.start),
        )
        for rows, _, excess in self._excess(left, pairs, threshold):
            above[rows] += (excess > 0).sum(dim=1)
            ties[rows] += (excess == 0).sum(dim=1)
        return above, ties

    def emit(
        self, left: Tensor, pairs: Pairs, threshold: Tensor, ptr: Tensor
    ) -> Tensor:
        """The columns above each row's threshold, in order. Row ``i`` fills
        ``ptr[i]:ptr[i + 1]`` with as many as fit, and pads with -1."""
        out = ptr.new_full((int(ptr[-1]),), -1)
        cursor, end = ptr[:-1].clone(), ptr[1:]
        for rows, cols, excess in self._excess(left, pairs, threshold):
            above = excess > 0
            at = cursor[rows, None] + above.cumsum(dim=1)
            i, j = (above & (at <= end[rows, None])).nonzero().T
            out[at[i, j] - 1] = j + cols.start
            cursor[rows] = at[:, -1]
        return out

    def top(
        self, left: Tensor, pairs: Pairs, k: int, floor: float
    ) -> tuple[Tensor, Tensor]:
        """Each row's ``k`` best logits above ``floor`` and their columns, ties
        to the lower column, padded with ``floor`` and -1."""
        best = left.new_full((len(left), k), floor)
        index = torch.full_like(best, -1, dtype=torch.long)
        # A row emits until its room is full, raises its threshold to its k-th
        # best, and resumes. Each round gets several times as far as the last.
        rows, room = torch.arange(len(left), device=left.device), 3 * k + 64
        while len(rows) > 0:
            ptr = torch.arange(len(rows) + 1, device=left.device) * room
            found = self.emit(left[rows], pairs, best[rows, -1], ptr)
            found = found.view(-1, room)
            i, slot = (found >= 0).nonzero().T
            logits = left.new_full(found.shape, -torch.inf)
            logits[i, slot] = exact_logits(
                left, self.right, rows[i], found[i, slot]
            )
            merged = torch.cat([best[rows], logits], dim=1)
            merged, order = merged.sort(dim=1, descending=True, stable=True)
            best[rows] = merged[:, :k]
            index[rows] = torch.cat([index[rows], found], 1).gather(
                1, order[:, :k]
            )
            full = found[:, -1] >= 0
            pairs = pairs._replace(start=found[:, -1] + 1).select(full)
            rows = rows[full]
        return best, index
