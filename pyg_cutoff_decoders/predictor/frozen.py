"""A model's logits, which need neither its classes nor its embeddings."""

from typing import Any

import torch
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..decoders.replica import snapshot
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..functional.exact_matrix import ExactMatrix
from ..kernels.pairs import Addends, expand, offsets, pointers
from ..ops.factors import Factors
from ..ops.ranks import look_up
from ..ops.sparse import SparseRows, read_rows, term_entries
from ..pairs.queries import Queries


def padded(x: Tensor, size: int) -> Tensor:
    """Returns ``x`` with its mean row for each new node, up to ``size``."""
    if size == len(x):
        return x
    mean = x.sum(dim=0) / max(1, len(x))
    return torch.cat([x, mean.expand(size - len(x), *mean.shape)])


class Frozen(FactorDecoder):
    """Float64 factors, and the sparse term of the decoder ``term``. Its ``z``
    has no columns."""

    def __init__(
        self, left: Tensor, right: Tensor, symmetric: bool, term: Any
    ) -> None:
        super().__init__()
        self.left, self.right, self.term = left, right, term
        self.symmetric, self.has_sparse_term = symmetric, term is not None

    @classmethod
    def of(cls, matrix: ExactMatrix) -> 'Frozen':
        space, turned = matrix.space, matrix.space.reversed()
        left = matrix.left(Queries(space, space.src.positions(space.rows)))
        right = matrix.right(space, space.dst.positions(turned.rows))
        term = snapshot(matrix.decoder) if matrix.is_sparse else None
        self = cls(left, right, space.unordered, term)
        self.backend = matrix.backend
        return self

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        return Factors(self.left, self.right)

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return self.term.sparse_logits(edge_index)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        return self.term.sparse_rows(nodes, transpose)

    def entries(self) -> list[Tensor]:
        """Returns the rows, the columns and the values of the whole term."""
        found = term_entries(
            lambda nodes: self.sparse_rows(nodes, False), self.left, self.right
        )
        return [x.detach() for x in found]

    def on(self, new: EdgeSet, old: EdgeSet) -> 'Frozen':
        """Returns the factors with new nodes. The paths of a version 1 file
        also take the links by which ``new`` goes beyond ``old``."""
        twin, (n, m) = snapshot(self), new.shape
        twin.left, twin.right = padded(self.left, n), padded(self.right, m)
        if isinstance(twin.term, TermDecoder):
            more = new.select(slice(len(old), None)).without_dislikes(False)
            twin.term.hold(twin.term.graph.followed_by(more))
        elif twin.term is not None and new.shape != old.shape:
            twin.term = ListedTerm(self.entries(), n, m)
        return twin


class ListedTerm:
    """A sparse term, from its entries in order of row and column."""

    def __init__(self, entries: list[Tensor], n: int, m: int) -> None:
        row, column, value = entries
        turned, order = column.sort(stable=True)
        self.m, self.sides = m, []
        for owner, size, rest, other in [
            (row, n, (column, value), m),
            (turned, m, (row[order], value[order]), n),
        ]:
            ptr = pointers(owner, size)
            self.sides.append(read_rows((ptr, *rest), ptr[1:], other))

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return look_up(self.sides[0], edge_index[0], edge_index[1], self.m)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        rows: Addends = self.sides[transpose].select(nodes)
        at = expand(rows.start, rows.stop)[1]
        ptr = offsets(rows.stop - rows.start)
        return SparseRows(ptr, rows.column[at], rows.value[at])
