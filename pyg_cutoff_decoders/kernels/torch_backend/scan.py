"""The pairs above a threshold, in plain PyTorch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..pairs import Marks, Rows
from .tiles import tiles


def exact_logits(left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """Returns the float64 logits that every backend's decisions agree with.

    Products are rounded, then added from the first column to the last, so the
    bits do not depend on a BLAS or on fused multiply-adds. An addend is last.
    """
    out = left.new_zeros(len(i))
    step = max(1, (1 << (18 if left.is_cpu else 24)) // max(1, left.size(1)))
    for first in range(0, len(i), step):
        part = slice(first, first + step)
        so_far = out[part]
        a, b = left.index_select(0, i[part]), right.index_select(0, j[part])
        for column in (a * b).unbind(dim=1):
            so_far += column
    return out


class Scanner:
    """Compares the float64 logits of rows against ``right`` with thresholds.

    The kernels of other backends decide in float32 where they can prove the
    outcome, on logits scaled to at most 1.
    """

    def __init__(self, right: Tensor) -> None:
        self.right = right
        lengths = torch.cat([right.norm(dim=1), right.new_zeros(1)])
        self.longest = lengths.max().clamp(min=1e-150)
        # Twice the most that rounding can move such a float32 logit: one unit
        # a term, and a few for the operands, the addend and the threshold.
        self.margin = (right.size(1) + 8) * 2.0**-23

    def scale(self, rows: Rows) -> Tensor:
        """Returns one over a bound on each row's logits."""
        bound = rows.left.norm(dim=1).clamp(min=1e-150) * self.longest
        if rows.addends is not None and len(rows.addends.value) > 0:
            low, high = rows.addends.value.aminmax()
            bound = bound + torch.maximum(-low, high)
        return 1 / bound

    def _tiles(
        self, rows: Rows, threshold: Tensor, exact_above: bool
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        # Logits, exact near the threshold; -inf where nothing counts.
        doubt = (self.margin * 2.0**-29 / self.scale(rows))[:, None]
        for part, cols, live in tiles(rows.pairs):
            a, b = rows.left[part], self.right[cols]
            x = (a @ b.T).masked_fill_(~live, -torch.inf)
            added = x.new_zeros(()).expand_as(x)
            if rows.addends is not None:
                i, j, value = rows.addends.select(part).entries()
                inside = (j >= cols.start) & (j < cols.stop)
                added = torch.zeros_like(x)
                added[i[inside], j[inside] - cols.start] = value[inside]
                x += added
            excess = x - threshold[part, None]
            excess = -excess if exact_above else excess.abs()
            i, j = (excess < doubt[part]).nonzero().T
            x[i, j] = exact_logits(a, b, i, j) + added[i, j]
            yield part, cols, x

    def tally(self, rows: Rows, marks: Marks) -> Tensor:
        """Counts, for each mark, the pairs of its row that are above it, those
        equal to it in a column before ``low``, and those equal to it in a
        column from ``high`` on. The shape is ``[3, marks]``."""
        out = marks.ptr.new_zeros(3, len(marks.logit))
        rows = rows.select(torch.repeat_interleave(marks.ptr.diff()))
        for part, cols, x in self._tiles(rows, marks.logit, False):
            t, low, high = (field[part, None] for field in marks[1:])
            j = torch.arange(cols.start, cols.stop, device=x.device)
            before, after, tie = j < low, j >= high, (x == t) & x.isfinite()
            out[0, part] += ((x > t) & (before | after)).sum(dim=1)
            out[1, part] += (tie & before).sum(dim=1)
            out[2, part] += (tie & after).sum(dim=1)
        return out

    def emit(
        self, rows: Rows, threshold: Tensor, ptr: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the logits above each row's threshold, and their columns,
        from left to right. Row ``i`` fills ``ptr[i]:ptr[i + 1]`` with as many
        as fit, and pads with ``-inf`` and -1."""
        index = ptr.new_full((int(ptr[-1]),), -1)
        logits = threshold.new_full(index.shape, -torch.inf)
        cursor, end = ptr[:-1].clone(), ptr[1:]
        limit = threshold.clone()
        for part, cols, x in self._tiles(rows, limit, True):
            above = x > limit[part, None]
            at = cursor[part, None] + above.cumsum(dim=1)
            i, j = (above & (at <= end[part, None])).nonzero().T
            index[at[i, j] - 1], logits[at[i, j] - 1] = j + cols.start, x[i, j]
            cursor[part] = at[:, -1]
            limit[part].masked_fill_(at[:, -1] >= end[part], torch.inf)
        return logits, index

    def below_top(self, rows: Rows, k: int) -> Tensor:
        """Returns a value a little below each row's ``k``-th best logit."""
        best = rows.left.new_full((len(rows.left), k), -torch.inf)
        never = torch.full_like(best[:, 0], torch.inf)
        for part, _, x in self._tiles(rows, never, False):
            best[part] = torch.cat([best[part], x], dim=1).topk(k).values
        return best[:, -1] - self.margin * 2.0**-28 / self.scale(rows)

    def top(self, rows: Rows, k: int, floor: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each row's ``k`` best logits above its ``floor`` and their
        columns, ties to the lower column, padded with ``floor`` and -1."""
        best = floor[:, None].repeat(1, k)
        index = torch.full_like(best, -1, dtype=torch.long)
        bound, room = self.below_top(rows, k), 2 * k + 64
        # A row that fills its room, as with many ties, raises its threshold
        # to its k-th best so far, and resumes.
        todo = torch.arange(len(best), device=best.device)
        while len(todo) > 0:
            ptr = torch.arange(len(todo) + 1, device=best.device) * room
            threshold = torch.maximum(best[todo, -1], bound[todo])
            emitted = self.emit(rows, threshold, ptr)
            logits, found = (x.view(-1, room) for x in emitted)
            merged = torch.cat([best[todo], logits], dim=1)
            merged, order = merged.sort(dim=1, descending=True, stable=True)
            best[todo] = merged[:, :k]
            columns = torch.cat([index[todo], found], dim=1)
            index[todo] = columns.gather(1, order[:, :k])
            full = (found[:, -1] >= 0).nonzero()[:, 0]
            pairs = rows.pairs._replace(start=found[:, -1] + 1)
            rows, todo = rows._replace(pairs=pairs).select(full), todo[full]
        return best, index
