"""A scorer, and the three ways in which a predictor ranks by it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, encode
from ..evidence.base import Evidence, Known
from ..evidence.sampling import known_in
from ..evidence.scorer import Scorer
from ..functional.dense_matrix import DenseMatrix
from ..functional.exact_matrix import ExactMatrix
from ..functional.logit_matrix import LogitMatrix
from ..functional.ranker import Matrix, Ranker
from ..kernels.pairs import Pairs, pointers
from ..ops.factors import Factors
from ..ops.ranks import dense_places
from ..ops.sparse import SparseRows
from ..pairs.queries import Queries
from ..pairs.space import PairSpace

#: Among more candidates than ``WHOLE_ROW``, a model of ``fit_links`` scores
#: the ``NEAR`` likeliest. It scores all for a list that is longer than
#: ``LONGEST``.
WHOLE_ROW, NEAR, LONGEST = 512, 128, 100
# The queries whose near candidates are scored at a time.
_BAND = 256


def backend_for(graph: EdgeSet) -> str:
    """Returns plain torch for a graph that is not worth compiling for."""
    if graph.edge_type is not None:  # Rules are slow without their kernels.
        return 'auto'
    nodes = sum(graph.shape) if graph.bipartite else graph.shape[0]
    return 'torch' if nodes <= 256 and len(graph) <= 2000 else 'auto'


class Model(NamedTuple):
    """A scorer, and what a ranking must know of it."""

    scorer: Scorer
    #: The relations that it tells apart, or 0.
    num_relations: int = 0
    #: Whether a pair and its reverse have the same factors.
    symmetric: bool = False
    #: Whether it ranks only the candidates that its evidence finds near.
    ranks_near: bool = False

    def map(self, change: Callable[[Evidence], Evidence]) -> 'Model':
        return self._replace(scorer=self.scorer.map(change))

    def ranker(self, graph: EdgeSet, known: EdgeSet, like: Tensor) -> Ranker:
        """Prepares to rank on the nodes of ``graph``, without the ``known``
        edges. Results are like the tensor ``like``."""
        z: Any = tuple(like.new_empty(n, 0) for n in graph.shape)
        z = z if graph.bipartite else z[0]
        matrix: Matrix
        if self.scorer.has_factors and not self.num_relations:
            backend = self.scorer.evidence[0].backend
            decoder = _Factored(self.scorer, self.symmetric, backend)
            matrix = ExactMatrix(
                LogitMatrix(decoder, z, None, 'auto', [graph])
            )
        else:
            typed = self.num_relations > 0
            is_known = (
                known_in(known, typed=typed) if self.ranks_near else None
            )
            src, dst = z if graph.bipartite else (z, None)
            space = PairSpace(
                src, dst, graph.batch, False, self.num_relations, [graph]
            )
            matrix = _ScorerMatrix(self.scorer, space, like.dtype, is_known)
        stated = [] if graph.directed is None else [graph]
        return Ranker(matrix, matrix.space.for_ranking(stated), [known])


class _Factored(FactorDecoder):
    """A scorer that has factors, for the scan. Its ``z`` has no columns."""

    def __init__(self, scorer: Scorer, symmetric: bool, backend: str) -> None:
        super().__init__(backend=backend)
        self.scorer = scorer
        self.symmetric = symmetric
        self.has_sparse_term = scorer.sparse_part is not None

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        left, right = self.scorer.factors()
        return Factors(left.to(src.device), right.to(src.device))

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return self.scorer.sparse_logits(edge_index)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        return self.scorer.sparse_rows(nodes, transpose)


def _whole_if_short(near: Tensor, pairs: Pairs) -> Tensor:
    """Returns all candidates in place of the ``near`` ones, for a query that
    has few, as in a graph of a batch or in one type of node."""
    count = (pairs.stop - pairs.start)[:, None]
    is_short = count <= WHOLE_ROW
    width = max(NEAR, int((count * is_short).max()))
    steps = torch.arange(width, device=near.device)
    whole = (pairs.start[:, None] + steps).where(steps < count, -1)
    return whole.where(is_short, F.pad(near, (0, width - NEAR), value=-1))


class _ScorerMatrix(DenseMatrix):
    """Ranks by whole rows, or with ``is_known`` by short lists of candidates.
    Those are the given ones, or else the near ones that are not known."""

    source: Scorer

    def __init__(
        self,
        scorer: Scorer,
        space: PairSpace,
        dtype: torch.dtype,
        is_known: Known | None,
    ) -> None:
        self.source = scorer
        self.space = space
        self.dtype = dtype
        self.is_known = is_known
        self.progress = False

    def _has_lists(self, queries: Queries, among: Tensor | None) -> bool:
        is_long = among is not None or queries.space.dst.size > WHOLE_ROW
        return self.is_known is not None and is_long

    @torch.no_grad()
    def _lists(
        self, queries: Queries, pairs: Pairs, among: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """Yields bands of queries with their candidates in rising order, the
        logits of those, and which of them compete."""
        assert self.is_known is not None
        space = queries.space
        step = _BAND if among is None else 1 + _BAND * NEAR // (1 + len(among))
        for first in range(0, len(queries), step):
            part = slice(first, min(first + step, len(queries)))
            query = self.query(queries, part).cpu()
            own = pairs.select(part)
            if among is None:
                near = self.source.near(query, NEAR, self.is_known)
                near = near.to(space.device)
                near = space.dst.positions(near).where(near >= 0, -1)
                nodes = _whole_if_short(near, own).sort().values
            else:
                nodes = among.expand(len(query.node), -1)
            logits = self.source.scores(
                query, space.dst.ids(nodes.clamp(min=0))
            )
            row = torch.arange(len(nodes), device=space.device)[:, None]
            skipped = encode(*own.skipped(), space.m)
            live = (nodes >= own.start[:, None]) & (nodes < own.stop[:, None])
            live &= ~contains(skipped, encode(row, nodes, space.m))
            yield part, nodes.contiguous(), logits.to(space.device), live

    def top(
        self, queries: Queries, pairs: Pairs, among: Tensor | None, k: int
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        if not self._has_lists(queries, among) or (
            among is None and k > LONGEST
        ):
            yield from super().top(queries, pairs, among, k)
            return
        for part, nodes, logits, live in self._lists(queries, pairs, among):
            logits = logits.masked_fill_(~live, -torch.inf)
            best, order = logits.sort(descending=True, stable=True)
            found = nodes.gather(1, order).where(best > -torch.inf, -1)
            yield part, best[:, :k], found[:, :k]

    def places(
        self,
        queries: Queries,
        pairs: Pairs,
        among: Tensor | None,
        row: Tensor,
        column: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """See :meth:`ExactMatrix.places`. A link that is in no list has the
        logit ``-inf``."""
        if not self._has_lists(queries, among):
            return super().places(queries, pairs, among, row, column)
        ptr = pointers(row, len(queries)).tolist()
        found = row.new_full(row.shape, -torch.inf, dtype=torch.float64)
        places = row.new_zeros(3, len(row))
        for part, nodes, logits, live in self._lists(queries, pairs, among):
            links = slice(ptr[part.start], ptr[part.stop])
            own = row[links] - part.start
            link, at = (nodes[own] == column[links, None]).nonzero().T
            found[links][link] = logits[own[link], at]
            places[:, links][:, link] = dense_places(
                logits, live, own[link], at
            )
        return found, places
