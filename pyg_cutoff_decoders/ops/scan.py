"""The scan operator: exact decisions about every pair."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..kernels.pairs import Pairs
from ..kernels.torch_backend.scan import exact_logits
from ..kernels.torch_backend.tiles import tiles
from ..pairs.bands import bands
from ..pairs.keys import decode, encode
from .backend import choose_backend, kernels
from .distributed import check_same_problem, sum_over_ranks

# The pairs that one call of a kernel may hand back, which bounds its memory.
_ROOM = 1 << 20


class Scan:
    """Sweeps of the float64 logits ``left @ right.T`` over ``pairs``."""

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        pairs: Pairs,
        backend: str,
        progress: bool = False,
    ) -> None:
        self.left, self.right, self.pairs = left, right, pairs
        self.m, self.progress = max(1, len(right)), progress
        backend = choose_backend(backend, left)
        self._kernel = kernels(backend, 'scan').Scanner(right)

    def _bands(self, **options: Any) -> Iterator[slice]:
        width = self.left.size(1)
        return bands(self.pairs, width, progress=self.progress, **options)

    def _rows(self, band: slice, threshold: Tensor) -> tuple[Any, ...]:
        return self.left[band], self.pairs.select(band), threshold

    def _each(self, threshold: Tensor | float) -> Tensor:
        return self.left.new_zeros(len(self.left)).add_(threshold)

    def logits(self, keys: Tensor) -> Tensor:
        i, j = decode(keys, self.m)
        return exact_logits(self.left, self.right, i, j)

    def tally(self, threshold: Tensor | float, group: Any = None) -> Tensor:
        """``[2, n]``: each row's pairs above, and at, the threshold."""
        if group is not None:
            check_same_problem(self.left, self.right, self.pairs, group)
        out = self.pairs.start.new_zeros(2, len(self.left))
        floor = self._each(threshold)
        for band in self._bands(group=group):
            counts = self._kernel.tally(*self._rows(band, floor[band]))
            out[0, band], out[1, band] = counts
        return out if group is None else sum_over_ranks([out], group)[0]

    def _emit(self, first: int, counts: Tensor, threshold: Tensor) -> Tensor:
        rows = self._rows(slice(first, first + len(counts)), threshold)
        ptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        columns = self._kernel.emit(*rows, ptr)
        return encode(torch.repeat_interleave(counts) + first, columns, self.m)

    def above(self, threshold: float, limit: float) -> list[Tensor] | None:
        """The keys above ``threshold``, or None if over ``limit`` are."""
        counts = torch.zeros_like(self.pairs.start)
        floor = self._each(threshold)
        for band in self._bands():
            rows = self._rows(band, floor[band])
            counts[band] = self._kernel.tally(*rows)[0]
            limit -= int(counts[band].sum())
            if limit < 0:
                return None
        pieces = []
        for band in self._bands():
            first = band.start
            while first < band.stop:
                run = _prefix(counts[first : band.stop], _ROOM)
                pieces.append(self._emit(first, run, floor[: len(run)]))
                first += len(run)
        return pieces

    def best(self, count: int, graph: Tensor) -> Tensor:
        """The keys of the ``count`` best pairs of each graph, ties to the
        lower key. ``graph`` is sorted, and has an entry for each row."""
        keys, logits = [graph[:0]], [self.left.new_empty(0)]
        if count == 0 or len(graph) == 0:
            return keys[0]
        floors = self.left.new_full([int(graph[-1]) + 1], -torch.inf)

        def cut() -> None:
            values, order = torch.cat(logits).sort(
                descending=True, stable=True
            )
            found = torch.cat(keys)[order]
            owner, order = graph[decode(found, self.m)[0]].sort(stable=True)
            rank = torch.arange(len(owner), device=owner.device)
            rank -= torch.searchsorted(owner, owner)
            floors[owner[rank == count - 1]] = values[order[rank == count - 1]]
            kept = order[rank < count]
            keys[:], logits[:] = [found[kept]], [values[kept]]

        # Pairs are gathered until they double the list, which is then cut
        # back. That raises the floors, and soon few pairs pass.
        step = 64
        for band in self._bands():
            first = band.start
            while first < band.stop:
                room = max(len(keys[0]), 1 << 15)
                rows = slice(first, min(first + step, band.stop))
                floor = floors[graph[rows]]
                counts = self._kernel.tally(*self._rows(rows, floor))[0]
                run = _prefix(counts, min(room, _ROOM))
                keys.append(self._emit(first, run, floor[: len(run)]))
                logits.append(self.logits(keys[-1]))
                first, step = first + len(run), 2 * len(run)
                if sum(map(len, keys[1:])) >= room:
                    cut()
        cut()
        return keys[0]

    def top(
        self, k: int, floor: float = -torch.inf
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Runs of rows, with their ``k`` best logits above ``floor``, and
        the columns of those."""
        for band in self._bands(max_rows=_ROOM // (k + 16)):
            rows = self.left[band], self.pairs.select(band)
            logits, columns = self._kernel.top(*rows, k, floor)
            yield band, logits, columns


def _prefix(counts: Tensor, room: int) -> Tensor:
    return counts[: max(1, int((counts.cumsum(0) <= room).sum()))]


def probabilities(
    left: Tensor, right: Tensor, pairs: Pairs, progress: bool = False
) -> Iterator[tuple[int, int, Tensor]]:
    """Tiles of ``sigmoid(logits)``, each after its first row and column.
    They are zero wherever a pair does not count."""
    for band in bands(pairs, left.size(1) + 500, progress=progress):
        for rows, cols, live in tiles(pairs.select(band)):
            logits = left[band][rows] @ right[cols].T
            yield (
                band.start + rows.start,
                cols.start,
                logits.sigmoid_().mul_(live),
            )
