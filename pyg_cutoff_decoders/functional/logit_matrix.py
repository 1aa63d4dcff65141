"""From a decoder and ``z`` to factors in the order of their pairs."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..decoders.relational import RelationalDecoder
from ..decoders.replica import uncompiled
from ..decoders.stock import as_factor_decoder
from ..inputs.checks import warn
from ..ops.backend import check_backend
from ..ops.edge import score_edges
from ..ops.factors import Factors, full_dtype, multiply_out
from ..ops.loss import Sweep
from ..pairs.queries import Queries
from ..pairs.space import PairSpace


class LogitMatrix:
    """A checked decoder, embeddings and batch, for the losses.

    Results are on the device of the space, which is that of ``z`` unless that
    lacks float64.
    """

    def __init__(self, decoder: Any, z: Any, batch: Any, backend: str) -> None:
        self.decoder: Any = self._accept(decoder)
        self.src, self.dst = self.decoder.check_embeddings(z)
        self.space = self._space(batch)
        self.batch = batch
        named = check_backend(backend) != 'auto'
        self.backend = backend if named else self.decoder.backend
        warn_if_twice(z)

    def _accept(self, decoder: Any) -> Any:
        return as_factor_decoder(decoder)

    def _space(self, batch: Any) -> PairSpace:
        return PairSpace(self.src, self.dst, batch, self.decoder.symmetric)

    def sweep(self, **options: Any) -> Sweep:
        half = self.src.dtype in (torch.float16, torch.bfloat16)
        return Sweep(self.backend, half, **options)

    def refuse_sparse(self, name: str) -> None:
        self.decoder.refuse_sparse_term(f"'{name}'")

    def structure(self) -> Factors:
        """The factors as the decoder states them, in its own order."""
        return self.decoder.pair_factors(self.src, self.dst, self.batch)

    def factors(
        self, structure: Factors, queries: Queries | None = None
    ) -> tuple[Tensor, Tensor]:
        """Differentiable factors of all rows or of ``queries``, and of their
        columns, in at least float32."""
        space, rows = self.space, self.space.src.order
        if queries is not None:
            space, rows = queries.space, queries.space.src.ids(queries.node)
        turn = slice(None, None, -1 if space.is_reversed else 1)
        home = self.src.device
        ids = [x if x is None else x.to(home) for x in (rows, space.dst.order)]
        a, b = ids[turn]
        left, right = multiply_out(structure, a, b, first_order=True)[turn]
        return left.to(space.device), right.to(space.device)

    def logits(self, structure: Factors, links: Tensor) -> Tensor:
        """Differentiable logits of listed pairs, on the device of ``z``."""
        index = self.space.ids(links)
        logits = score_edges(structure, index, self.backend)
        return self.decoder.add_sparse_term(logits, index)

    def direct_logits(self, links: Tensor) -> Tensor | None:
        """:meth:`logits`, if the decoder has a short route to them."""
        if self.space.relations or self.dst is not None or self.space.batched:
            return None
        if self.backend != self.decoder.backend:
            return None
        return self.decoder.direct_logits(self.src, links)

    def result(self, x: Tensor) -> Tensor:
        """``x`` where ``z`` is, and if it holds floats in their precision."""
        if x.is_floating_point():
            x = x.to(full_dtype(self.src.real, self.dst))
        return x.to(self.src.device)


class TypedMatrix(LogitMatrix):
    """A matrix with a row for each node and relation."""

    def _accept(self, decoder: Any) -> Any:
        return uncompiled(decoder)

    def _space(self, batch: Any) -> PairSpace:
        relations = self.decoder.num_relations
        return PairSpace(self.src, self.dst, batch, False, relations)

    def refuse_sparse(self, name: str) -> None:
        """It has none."""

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
        right = self.decoder.candidate_factors(other).to(
            space.device, left.dtype
        )
        return left.to(space.device), space.dst.arrange(right)

    def logits(self, structure: Factors, links: Tensor) -> Tensor:
        args = self.src, self.dst, self.space.ids(links), self.backend
        return self.decoder.triple_logits(*args)


def open_matrix(decoder: Any, z: Any, batch: Any, backend: str) -> LogitMatrix:
    """For the functions that take edge types."""
    typed = isinstance(uncompiled(decoder), RelationalDecoder)
    return (TypedMatrix if typed else LogitMatrix)(decoder, z, batch, backend)


def warn_if_twice(z: Any) -> None:
    if isinstance(z, (tuple, list)) and z[0] is z[1]:
        warn(
            "'z' is one tensor twice, which stands for a bipartite graph, so "
            "a node can be suggested to itself; pass 'z' alone for one set of "
            'nodes',
        )


def taint(structure: Factors) -> Tensor:
    """Zero, unless a row that no pair may have touched holds a NaN."""
    parts = [x.detach() for x in structure if isinstance(x, Tensor)]
    dtype = full_dtype(parts[0])
    return 0 * reduce(Tensor.add, [x.sum(dtype=dtype) for x in parts])


def warn_if_all_excluded(given: int, kept: int, name: str) -> None:
    if given > 0 and kept == 0:
        warn(
            f"'exclude' holds every pair of '{name}', so no positive is left; "
            f"pass edges that must not be negatives as 'known'",
        )
