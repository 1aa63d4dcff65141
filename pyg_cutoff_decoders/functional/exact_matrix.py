"""The float64 logits by which pairs are counted and ranked."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..decoders.replica import in_float64
from ..kernels.pairs import TILE, Addends, Pairs, Rows, pointers
from ..ops import ranks
from ..ops.edge import score_edges
from ..ops.factors import Factors, multiply_out
from ..ops.scan import ROOM, Columns, Scan, Sparse, exact_logits, runs
from ..ops.sparse import read_rows
from ..pairs.queries import Queries
from ..pairs.space import PairSpace
from .logit_matrix import LogitMatrix

# The values in one block of factors. A block of this size stays in the cache,
# and so do the copies that computing it takes.
_BLOCK = 1 << 20


class ExactMatrix:
    """A :class:`LogitMatrix` in float64, in evaluation mode and finite."""

    def __init__(self, matrix: LogitMatrix, progress: bool = False) -> None:
        self.matrix, self.progress = matrix, progress
        self.space, self.backend = matrix.space, matrix.backend
        self.symmetric = matrix.space.unordered
        self.result = matrix.result
        self.decoder: Any = in_float64(matrix.decoder, matrix.src.device)
        typed = self.space.relations > 0
        self.is_sparse = not typed and self.decoder.has_sparse_term
        self._columns: dict[bool, Columns] = {}
        for side in matrix.src, matrix.dst:
            if side is not None and not side.detach().sum().isfinite():
                if len(bad := (~side.isfinite()).nonzero()) > 0:
                    raise _not_finite(f"Row {int(bad[0, 0])} of 'z' holds")

    def _double(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        z = z.detach() if ids is None else z.detach()[ids]
        dtype = torch.complex128 if z.is_complex() else torch.float64
        return z.to(self.space.device).to(dtype)

    def _embeddings(self) -> tuple[Tensor, Tensor | None]:
        src, dst = self.matrix.src, self.matrix.dst
        return self._double(src), None if dst is None else self._double(dst)

    @cached_property
    def _structure(self) -> Factors:
        batch = self.matrix.batch
        if isinstance(batch, Tensor):
            batch = batch.to(self.space.device)
        with torch.no_grad():
            return self.decoder.pair_factors(*self._embeddings(), batch)

    @torch.no_grad()
    def _factor(self, sources: bool, ids: Tensor, *types: Tensor) -> Tensor:
        """Returns the factor of some sources, or of some destinations. With
        ``types`` they are queries of those relations."""
        src, dst = self.matrix.src, self.matrix.dst
        side = src if sources or dst is None else dst
        if types:
            z = self._double(side, ids)
            return self.decoder.query_factors(z, *types, not sources)
        if self.space.relations:
            return self.decoder.candidate_factors(self._double(side, ids))
        if self.decoder.row_wise:
            z = self._double(side, ids)
            structure, wanted = self.decoder.pair_factors(z, None), None
        else:
            structure, wanted = self._structure, ids
        sides = (wanted, ids[:0]) if sources else (ids[:0], wanted)
        return multiply_out(structure, *sides)[not sources]

    def _finite(self, x: Tensor) -> Tensor:
        if not math.isfinite(x.norm()):
            raise _not_finite("The decoder's factors hold")
        return x

    def _pieces(self, positions: Tensor) -> tuple[Tensor, ...]:
        width = self.matrix.src.size(1) + 2
        return positions.split(max(TILE, _BLOCK // width))

    def _gather(self, sources: bool, *rows: Tensor) -> Tensor:
        first, *rest = zip(*map(self._pieces, rows), strict=True)
        out = self._factor(sources, *first)
        if rest:
            head, out = out, out.new_empty(len(rows[0]), out.size(1))
            out[: len(head)] = head
            parts = out.split(len(head))[1:]
            for part, piece in zip(parts, rest, strict=True):
                part.copy_(self._factor(sources, *piece))
        return self._finite(out)

    def left(self, queries: Queries) -> Tensor:
        space, types = queries.space, queries.relation
        rows = space.src.ids(queries.node), *([] if types is None else [types])
        return self._gather(not space.is_reversed, *rows)

    def right(self, space: PairSpace, positions: Tensor) -> Tensor:
        if space.is_reversed in self._columns:
            return self._columns[space.is_reversed].right[positions]
        return self._gather(space.is_reversed, space.dst.ids(positions))

    def columns(self, space: PairSpace) -> Columns:
        """Returns the factor of all columns, which is kept."""
        if space.is_reversed not in self._columns:
            right = self.right(space, space.reversed().rows)
            self._columns[space.is_reversed] = Columns(right, self.backend)
        return self._columns[space.is_reversed]

    def _blocks(
        self, queries: Queries, among: Tensor | None
    ) -> Iterable[Columns]:
        """Returns the columns in blocks. A few queries pass over them only
        once, so no more than one block is then held."""
        space = queries.space
        few = len(queries) <= (1 if self.is_sparse else TILE)
        if few and space.is_reversed not in self._columns:
            wanted = space.reversed().rows if among is None else among
            pieces = self._pieces(wanted)
            if len(pieces) > 1:
                return (self._block(space, piece) for piece in pieces)
        if among is None:
            return [self.columns(space)]
        return [self._block(space, among)] if len(among) else []

    def _block(self, space: PairSpace, positions: Tensor) -> Columns:
        return Columns(self.right(space, positions), self.backend, positions)

    def _sparse(self, queries: Queries) -> Sparse | None:
        space = queries.space
        if not self.is_sparse:
            return None

        @torch.no_grad()
        def sparse(part: slice) -> Addends:
            nodes = space.src.ids(queries.node[part])
            rows = self.decoder.sparse_rows(nodes, space.is_reversed)
            addends = read_rows(rows, nodes, space.dst.size)
            if space.dst.order is not None:
                row, column, value = addends.entries()
                column = space.dst.positions(column)
                order = queries.key(row, column).argsort()
                addends = Addends(*addends[:2], column[order], value[order])
            return addends._replace(value=addends.value.detach().double())

        return sparse

    def _runs(
        self, queries: Queries, pairs: Pairs, **options: Any
    ) -> Iterator[tuple[slice, Rows]]:
        rows, sparse = Rows(self.left(queries), pairs), self._sparse(queries)
        return runs(rows, sparse, progress=self.progress, **options)

    def scan(
        self,
        pairs: Pairs,
        sources: Tensor | None = None,
        among: Tensor | None = None,
    ) -> Scan:
        """Returns a scan of all rows and columns, or of those at the sorted
        positions ``sources`` and ``among``, which it numbers from 0."""
        space = self.space
        queries = Queries(space, space.rows if sources is None else sources)
        pairs = pairs if sources is None else pairs.select(sources)
        left = self.left(queries)
        options = self.backend, self.progress, self._sparse(queries)
        if among is None:
            return Scan(left, self.columns(space).right, pairs, *options)
        return Scan(left, self.right(space, among), pairs, *options, among)

    def top(
        self, queries: Queries, pairs: Pairs, among: Tensor | None, k: int
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields bands of queries, with their best logits and columns."""
        blocks = self._blocks(queries, among)
        max_rows = ROOM // (k + 16)
        for part, rows in self._runs(queries, pairs, max_rows=max_rows):
            yield part, *ranks.top(rows, blocks, k)

    def places(
        self,
        queries: Queries,
        pairs: Pairs,
        among: Tensor | None,
        row: Tensor,
        column: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Returns the logits of links that are sorted by row, and their
        ``ops.ranks.places`` among their candidates."""
        space, blocks = queries.space, self._blocks(queries, among)
        if space.is_reversed in self._columns:
            right, at = self.columns(space).right, column
        else:
            used, at = column.unique(return_inverse=True)
            right = self.right(space, used)
        logits, out = right.new_empty(len(row)), row.new_empty(3, len(row))
        ptr = pointers(row, len(queries)).tolist()
        for part, rows in self._runs(queries, pairs):
            links = slice(ptr[part.start], ptr[part.stop])
            i, j = row[links] - part.start, column[links]
            logit = exact_logits(rows.left, right, i, at[links], self.backend)
            if rows.addends is not None:  # From the rows, so that ties hold.
                logit += ranks.look_up(rows.addends, i, j, space.m)
            logits[links] = logit
            out[:, links] = ranks.places(rows, blocks, i, j, logit)
        return logits, out

    @torch.no_grad()
    def scores(self, space: PairSpace, links: Tensor) -> Tensor:
        """Returns the logits of listed pairs."""
        index = space.ids(links).to(self.space.device)
        if self.space.relations:
            args = *self._embeddings(), index, self.backend
            return self._finite(self.decoder.triple_logits(*args))
        logits = score_edges(self._structure, index, self.backend)
        return self._finite(self.decoder.add_sparse_term(logits, index))


def _not_finite(where: str) -> ValueError:
    return ValueError(
        f'{where} NaN or infinity, so pairs cannot be compared; check '
        f'whether training has diverged'
    )
