"""A model's logits, which need neither its classes nor its embeddings."""

from typing import Any

import torch
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..decoders.path import PathDecoder
from ..decoders.replica import snapshot
from ..functional.exact_matrix import ExactMatrix
from ..kernels.pairs import Addends, expand, offsets, pointers
from ..ops.factors import Factors
from ..ops.ranks import look_up
from ..ops.sparse import SparseRows, read_rows, term_entries
from ..pairs.queries import Queries


class Frozen(FactorDecoder):
    """Float64 factors, and the sparse term of the decoder ``term``."""

    def __init__(
        self, left: Tensor, right: Tensor, symmetric: bool, term: Any
    ) -> None:
        super().__init__()
        self.left, self.right, self.term = left, right, term
        self.symmetric, self.has_sparse_term = symmetric, term is not None

    @classmethod
    def of(cls, matrix: ExactMatrix) -> 'Frozen':
        space, decoder = matrix.space, matrix.decoder
        left = matrix.left(Queries(space, space.rows))
        right = matrix.right(space, space.reversed().rows)
        term = snapshot(decoder) if matrix.is_sparse else None
        return cls(left, right, space.unordered, term)

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        return Factors(self.left, self.right)

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return self.term.sparse_logits(edge_index)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        return self.term.sparse_rows(nodes, transpose)

    def stored(self) -> dict[str, Any]:
        paths = entries = None
        if type(self.term) is PathDecoder:
            paths = {
                'edge_index': self.term.edge_index,
                'directed': self.term.directed,
                'heuristic': self.term.heuristic,
                'fitted': {
                    name: x.cpu()
                    for name, x in self.term.named_buffers(recurse=False)
                },
            }
        elif self.term is not None:
            found = term_entries(
                lambda nodes: self.sparse_rows(nodes, False),
                self.left,
                self.right,
            )
            entries = [x.detach().cpu() for x in found]
        return {
            'left': self.left.cpu(),
            'right': self.right.cpu(),
            'symmetric': self.symmetric,
            'paths': paths,
            'entries': entries,
        }

    @classmethod
    def restore(
        cls, saved: dict[str, Any], size: Any, device: torch.device
    ) -> 'Frozen':
        """The inverse of :meth:`stored`, for ``size`` nodes."""
        left, right = (saved[x].to(device) for x in ('left', 'right'))
        term: Any = None
        if (paths := saved['paths']) is not None:
            options = {x: paths[x] for x in ('directed', 'heuristic')}
            # Without edges there is nothing to fit.
            term = PathDecoder([[], []], size, **options).double()
            term.set_graph(paths['edge_index'], size)
            for name, x in term.named_buffers():
                x.copy_(paths['fitted'][name])
        elif saved['entries'] is not None:
            entries = [x.to(device) for x in saved['entries']]
            term = _ListedTerm(entries, len(left), len(right))
        return cls(left, right, saved['symmetric'], term)


class _ListedTerm:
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
