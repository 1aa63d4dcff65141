"""The scan operator: exact decisions about every pair."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..edges.keys import decode, encode, place_in_run
from ..kernels.pairs import Addends, Marks, Pairs, Rows, offsets, pointers
from ..kernels.torch_backend.tiles import tiles
from ..pairs.bands import bands
from .backend import call_kernel, check_runs, run_kernel
from .distributed import check_same_problem, sum_over_ranks

#: The pairs that one call of a kernel may hand back, which bounds its memory.
ROOM = 1 << 20

#: From some rows to the sparse term of the first, and of as many more as fit.
Sparse = Callable[[slice], Addends]


def exact_logits(
    left: Tensor, right: Tensor, i: Tensor, j: Tensor, backend: str
) -> Tensor:
    """Returns the float64 logits of listed pairs, bit for bit as a scan has
    them."""
    args = left, right, i, j
    return call_kernel(backend, left, 'scan', 'exact_logits', *args)


class Columns:
    """Float64 factors of destinations, laid out for a kernel on first use.
    They are all of them, or those at the sorted ``positions``."""

    def __init__(
        self, right: Tensor, backend: str, positions: Tensor | None = None
    ) -> None:
        check_runs(backend, right)
        self.right, self.backend, self.positions = right, backend, positions
        self._scanners: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_scanners': {}}

    def run(self, method: str, *args: Any) -> Any:
        """Calls a method of the backend's ``Scanner``."""

        def work(kernels: Any) -> Any:
            if kernels not in self._scanners:
                self._scanners[kernels] = kernels.Scanner(self.right)
            return getattr(self._scanners[kernels], method)(*args)

        return run_kernel(self.backend, self.right, 'scan', work)


def locate(positions: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Returns where each column begins and ends among sorted positions."""
    low = torch.searchsorted(positions, columns.contiguous())
    found = positions[low.clamp(max=len(positions) - 1)] == columns
    return low, low + found


def restrict(rows: Rows, positions: Tensor | None) -> Rows:
    """Returns ``rows`` in the columns at ``positions``, numbered from 0."""
    if positions is None:
        return rows
    left, pairs, addends = rows
    start, stop = (locate(positions, x)[0] for x in pairs[:2])
    row, column = pairs.skipped()
    low, high = locate(positions, column)
    pairs = Pairs.skipping(start, stop, row[low < high], low[low < high])
    if addends is not None:
        row, column, value = addends.entries()
        low, high = locate(positions, column)
        kept = (low < high).nonzero()[:, 0]
        ptr = pointers(row[kept], len(left))
        addends = Addends(ptr[:-1], ptr[1:], low[kept], value[kept])
    return Rows(left, pairs, addends)


def runs(
    rows: Rows, sparse: Sparse | None, **options: Any
) -> Iterator[tuple[slice, Rows]]:
    """Yields ``rows`` in :func:`bands`, each with its sparse term."""
    for band in bands(rows.pairs, rows.left.size(1), **options):
        first = band.start
        while first < band.stop:
            part, addends = slice(first, band.stop), None
            if sparse is not None:
                addends = sparse(part)
                part = slice(first, first + len(addends.start))
            yield part, rows.select(part)._replace(addends=addends)
            first = part.stop


class Scan:
    """Sweeps of the float64 logits ``left @ right.T`` over ``pairs``. With
    ``among``, ``right`` has only those sorted columns, numbered from 0."""

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        pairs: Pairs,
        backend: str,
        progress: bool = False,
        sparse: Sparse | None = None,
        among: Tensor | None = None,
    ) -> None:
        self.left, self.right, self.pairs = left, right, pairs
        self.m, self.progress = max(1, len(right)), progress
        self.columns, self.sparse = Columns(right, backend, among), sparse

    def runs(self, **options: Any) -> Iterator[tuple[slice, Rows]]:
        whole = Rows(self.left, self.pairs), self.sparse
        for part, rows in runs(*whole, progress=self.progress, **options):
            yield part, restrict(rows, self.columns.positions)

    def _count(self, rows: Rows, threshold: Tensor | float) -> Tensor:
        marks = Marks.one_each(_each(rows, threshold))
        return self.columns.run('tally', rows, marks)[0]

    def _emit(
        self, first: int, rows: Rows, counts: Tensor, threshold: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        # The keys and the logits of as many rows as there are counts.
        rows = rows.select(slice(len(counts)))
        args = rows, _each(rows, threshold), offsets(counts)
        logits, columns = self.columns.run('emit', *args)
        row = torch.repeat_interleave(counts, output_size=len(columns))
        return encode(row + first, columns, self.m), logits

    def logits(self, keys: Tensor) -> Tensor:
        """Returns the logits of listed pairs, without a sparse term."""
        ends = decode(keys, self.m)
        return exact_logits(self.left, self.right, *ends, self.columns.backend)

    def tally(self, threshold: float, group: Any = None) -> Tensor:
        """Returns how many of each row's pairs are above the threshold."""
        if group is not None:
            check_same_problem(self.left, self.right, self.pairs, group)
        out = torch.zeros_like(self.pairs.start)
        for part, rows in self.runs(group=group):
            out[part] = self._count(rows, threshold)
        return out if group is None else sum_over_ranks([out], group)[0]

    def above(self, threshold: float, limit: float) -> list[Tensor] | None:
        """Returns the keys above ``threshold``, or None if over ``limit``
        are."""
        counts = torch.zeros_like(self.pairs.start)
        for part, rows in self.runs():
            counts[part] = self._count(rows, threshold)
            limit -= int(counts[part].sum())
            if limit < 0:
                return None
        pieces = []
        for part, rows in self.runs():
            first = part.start
            while first < part.stop:
                run = _prefix(counts[first : part.stop], ROOM)
                pieces.append(self._emit(first, rows, run, threshold)[0])
                first += len(run)
                rows = rows.select(slice(len(run), None))
        return pieces

    def best(self, count: Tensor, graph: Tensor) -> Tensor:
        """Returns the keys of the ``count[g]`` best pairs of each graph, ties
        to the lower key. ``graph`` is sorted, and has an entry for each
        row."""
        keys, logits = [graph[:0]], [self.left.new_empty(0)]
        if not count.any() or len(graph) == 0:
            return keys[0]
        floors = self.left.new_full(count.shape, -torch.inf)
        floors[count == 0] = torch.inf

        def cut() -> None:
            values = torch.cat(logits)
            values, order = values.sort(descending=True, stable=True)
            found = torch.cat(keys)[order]
            owner, order = graph[decode(found, self.m)[0]].sort(stable=True)
            rank = place_in_run(owner)
            last = rank == count[owner] - 1
            floors[owner[last]] = values[order[last]]
            kept = order[rank < count[owner]]
            keys[:], logits[:] = [found[kept]], [values[kept]]

        # Pairs are gathered until they double the list, which is then cut
        # back. That raises the floors, and soon few pairs pass.
        step = 64
        for part, rows in self.runs():
            first = part.start
            while first < part.stop:
                room = max(len(keys[0]), 1 << 15)
                floor = floors[graph[first : min(first + step, part.stop)]]
                counts = self._count(rows.select(slice(step)), floor)
                run = _prefix(counts, min(room, ROOM))
                found, values = self._emit(first, rows, run, floor[: len(run)])
                keys.append(found)
                logits.append(values)
                first += len(run)
                rows = rows.select(slice(len(run), None))
                step = 2 * len(run)
                if sum(map(len, keys[1:])) >= room:
                    cut()
        cut()
        return keys[0]

    def top(
        self, k: int, floor: float
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields runs of rows, with their ``k`` best logits above ``floor``,
        and the columns of those."""
        for part, rows in self.runs(max_rows=ROOM // (k + 16)):
            floors = _each(rows, floor)
            logits, found = self.columns.run('top', rows, k, floors)
            yield part, logits, found


def _each(rows: Rows, threshold: Tensor | float) -> Tensor:
    return rows.left.new_zeros(len(rows.left)).add_(threshold)


def _prefix(counts: Tensor, room: int) -> Tensor:
    return counts[: max(1, int((counts.cumsum(0) <= room).sum()))]


def probabilities(
    left: Tensor, right: Tensor, pairs: Pairs, progress: bool = False
) -> Iterator[tuple[int, int, Tensor]]:
    """Yields tiles of ``sigmoid(logits)``, each after its first row and
    column. They are zero wherever a pair does not count."""
    for band in bands(pairs, left.size(1) + 500, progress=progress):
        for rows, cols, live in tiles(pairs.select(band)):
            logits = left[band][rows] @ right[cols].T
            p = logits.sigmoid_().mul_(live)
            yield band.start + rows.start, cols.start, p
