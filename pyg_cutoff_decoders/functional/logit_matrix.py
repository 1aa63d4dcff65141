"""From a decoder and ``z`` to factors in the order of their pairs."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torch import Tensor

from ..decoders.altered import refuse_altered
from ..decoders.relational import RelationalDecoder
from ..decoders.replica import uncompiled
from ..decoders.stock import as_factor_decoder
from ..edges.edge_set import EdgeSet
from ..inputs.embeddings import merge_sides
from ..ops.backend import check_backend
from ..ops.factors import Factors, full_dtype, multiply_out
from ..pairs.queries import Queries
from ..pairs.space import PairSpace


class LogitMatrix:
    """A checked decoder, embeddings and batch, for the losses.

    Results are on the device of the space, which is that of ``z`` unless that
    lacks float64.
    """

    def __init__(
        self,
        decoder: Any,
        z: Any,
        batch: Any,
        backend: str,
        graphs: Sequence[EdgeSet] = (),
    ) -> None:
        self.decoder: Any = self._accept(decoder)
        self.src, self.dst = self.decoder.check_embeddings(one_set(z, graphs))
        self.batch = batch_of(batch, graphs)
        self.space = self._space(graphs)
        named = check_backend(backend) != 'auto'
        self.backend = backend if named else self.decoder.backend

    def _accept(self, decoder: Any) -> Any:
        return as_factor_decoder(decoder)

    def _space(self, graphs: Sequence[EdgeSet]) -> PairSpace:
        symmetric = self.decoder.symmetric
        return PairSpace(self.src, self.dst, self.batch, symmetric, 0, graphs)

    def refuse_sparse(self, name: str) -> None:
        self.decoder.refuse_sparse_term(f"'{name}'")

    def structure(self) -> Factors:
        """Returns the factors as the decoder states them, in its own order."""
        return self.decoder.pair_factors(self.src, self.dst, self.batch)

    def factors(
        self, structure: Factors, queries: Queries | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns differentiable factors of all rows or of ``queries``, and of
        their columns, in at least float32."""
        space, rows = self.space, self.space.src.order
        if queries is not None:
            space, rows = queries.space, queries.space.src.ids(queries.node)
        turn = slice(None, None, -1 if space.is_reversed else 1)
        home = self.src.device
        ids = [x if x is None else x.to(home) for x in (rows, space.dst.order)]
        a, b = ids[turn]
        left, right = multiply_out(structure, a, b, first_order=True)[turn]
        return left.to(space.device), right.to(space.device)

    def logits(self, links: Tensor) -> Tensor:
        """Returns differentiable logits of listed pairs, where ``z`` is."""
        args = self.space.ids(links), self.batch, self.backend
        return self.decoder.pair_logits(self.src, self.dst, *args)

    def result(self, x: Tensor) -> Tensor:
        """Returns ``x`` on the device of ``z``, and floats in its
        precision."""
        if x.is_floating_point():
            x = x.to(full_dtype(self.src.real, self.dst))
        return x.to(self.src.device)


class TypedMatrix(LogitMatrix):
    """A matrix with a row for each node and relation."""

    def _accept(self, decoder: Any) -> Any:
        return refuse_altered(uncompiled(decoder))

    def _space(self, graphs: Sequence[EdgeSet]) -> PairSpace:
        count = self.decoder.num_relations
        return PairSpace(self.src, self.dst, self.batch, False, count, graphs)

    def refuse_sparse(self, name: str) -> None:
        """Does nothing, as a ``RelationalDecoder`` has no sparse term."""

    def structure(self) -> Factors:
        return Factors(self.src, self.dst)

    def factors(
        self, structure: Factors, queries: Queries | None = None
    ) -> tuple[Tensor, Tensor]:
        assert queries is not None and queries.relation is not None
        space, dst = queries.space, self.src if self.dst is None else self.dst
        own, other = (dst, self.src) if space.is_reversed else (self.src, dst)
        rows = own.index_select(0, space.src.ids(queries.node).to(own.device))
        types = queries.relation.to(own.device)
        left = self.decoder.query_factors(rows, types, space.is_reversed)
        right = self.decoder.candidate_factors(other)
        right = right.to(space.device, left.dtype)
        return left.to(space.device), space.dst.arrange(right)

    def logits(self, links: Tensor) -> Tensor:
        args = self.src, self.dst, self.space.ids(links), self.backend
        return self.decoder.triple_logits(*args)


def open_matrix(decoder: Any, *args: Any) -> LogitMatrix:
    """Returns the matrix of a decoder that may have relations."""
    typed = isinstance(uncompiled(decoder), RelationalDecoder)
    return (TypedMatrix if typed else LogitMatrix)(decoder, *args)


def one_set(z: Any, graphs: Sequence[EdgeSet]) -> Any:
    """Returns :func:`merge_sides` of ``z``, unless a graph is bipartite."""
    return z if any(graph.bipartite for graph in graphs) else merge_sides(z)


def batch_of(batch: Any, graphs: Sequence[EdgeSet]) -> Any:
    """Returns ``batch``, or else the one that a ``Batch`` brought."""
    if batch is not None:
        return batch
    return next((x.batch for x in graphs if x.batch is not None), None)


def taint(structure: Factors) -> Tensor:
    """Returns NaN if any row holds one, even a row that no pair touches.
    Otherwise it returns 0."""
    parts = [x.detach() for x in structure if isinstance(x, Tensor)]
    parts = [x.abs() if x.is_complex() else x for x in parts]
    dtype = full_dtype(parts[0])
    return 0 * reduce(Tensor.add, [x.sum(dtype=dtype) for x in parts])
