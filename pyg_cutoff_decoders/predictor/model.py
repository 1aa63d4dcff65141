"""A scorer, and the three ways in which a predictor ranks by it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, difference, encode, union
from ..evidence.base import Evidence, Known, all_nodes
from ..evidence.history.evidence import History
from ..evidence.sampling import known_in
from ..evidence.scorer import Scorer
from ..evidence.sparse.matrix import adjacency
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
# The candidates that the evidence is asked for, if too few near ones compete.
_FARTHER = 1024
# A scan skips up to so many blocked pairs. Beyond that, it gathers the rest.
_FEW_BLOCKED = 1 << 18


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
    #: Whether the history scores an undirected pair from a destination that
    #: asks for sources. Only a model from an old file does.
    scores_from_asker: bool = False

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
            matrix = _FactorMatrix(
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
            evidence = self.scorer.evidence
            has_history = any(isinstance(x, History) for x in evidence)
            if has_history and not self.scores_from_asker:
                matrix.from_sources = _FromSources(evidence, self.scorer.head)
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


def blocking(ranker: Ranker, nodes: Sequence[Tensor]) -> Ranker:
    """Returns the ranker that also keeps some sources, and some destinations,
    out of every list."""
    if not any(map(len, nodes)):
        return ranker
    matrix: Any = copy.copy(ranker.matrix)
    before = matrix.blocked or nodes
    matrix.blocked = [*map(union, nodes, before)]
    return ranker._replace(matrix=matrix)


def competes(pairs: Pairs, row: Tensor, column: Tensor, m: int) -> Tensor:
    """Returns whether each ``row`` meets its ``column``, of ``m``."""
    inside = (column >= pairs.start[row]) & (column < pairs.stop[row])
    skipped = encode(*pairs.skipped(), m)
    return inside & ~contains(skipped, encode(row, column, m))


class _Blocking:
    """A matrix whose lists leave some nodes out, as :func:`blocking` says."""

    blocked: Sequence[Tensor] = ()

    def blocked_columns(self, space: PairSpace) -> Tensor:
        if not self.blocked:
            return torch.empty(0, dtype=torch.long, device=space.device)
        ids = self.blocked[not space.is_reversed]
        return space.dst.positions(ids.to(space.device))

    def allowed(self, space: PairSpace) -> Tensor:
        """Returns a mask of the columns that are not blocked."""
        mask = torch.ones(
            space.dst.size, dtype=torch.bool, device=space.device
        )
        return mask.index_fill_(0, self.blocked_columns(space), False)

    def narrowed(self, space: PairSpace, among: Tensor | None) -> Any:
        """Returns the columns ``among``, or all, without the blocked ones."""
        if not self.blocked:
            return among
        allowed = self.allowed(space)
        return (
            allowed.nonzero()[:, 0] if among is None else among[allowed[among]]
        )


class _FactorMatrix(_Blocking, ExactMatrix):
    """Ranks by the scan."""

    def top(
        self, queries: Queries, pairs: Pairs, among: Tensor | None, k: int
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        space = queries.space
        columns = self.blocked_columns(space)
        if len(columns) * len(queries) > _FEW_BLOCKED:
            among = self.narrowed(space, among)
        elif len(columns) > 0:
            row = torch.arange(len(queries), device=space.device)[:, None]
            keys = queries.key(row, columns).flatten()
            keys = union(keys, queries.key(*pairs.skipped()))
            pairs = Pairs.skipping(pairs.start, pairs.stop, *space.split(keys))
        return super().top(queries, pairs, among, k)

    def places(
        self,
        queries: Queries,
        pairs: Pairs,
        among: Tensor | None,
        row: Tensor,
        column: Tensor,
    ) -> tuple[Tensor, Tensor]:
        among = self.narrowed(queries.space, among)
        return super().places(queries, pairs, among, row, column)


class _FromSources(Scorer):
    """Scores each pair from its source, whichever end asks. A history would
    score an undirected pair from the end that asks."""

    def scores(self, query: Query, nodes: Tensor) -> Tensor:
        return super().scores(*query.each(nodes)).view(nodes.shape)

    def rows(self, query: Query, needed: Tensor | None = None) -> Tensor:
        return self.scores(query.cpu(), all_nodes(self.graph, query))


def _whole_if_short(near: Tensor, pairs: Pairs) -> Tensor:
    """Returns all candidates in place of the ``near`` ones, for a query that
    has few, as in a graph of a batch or in one type of node."""
    count = (pairs.stop - pairs.start)[:, None]
    is_short = count <= WHOLE_ROW
    width = max(NEAR, int((count * is_short).max()))
    steps = torch.arange(width, device=near.device)
    whole = (pairs.start[:, None] + steps).where(steps < count, -1)
    return whole.where(is_short, F.pad(near, (0, width - NEAR), value=-1))


def _first_that_compete(nodes: Tensor, pairs: Pairs, m: int) -> Tensor:
    """Returns the first ``NEAR`` candidates of each row, padded with -1."""
    row = torch.arange(len(nodes), device=nodes.device)[:, None]
    live = competes(pairs, row, nodes, m)
    # The others are all written to one more column.
    slot = (live.cumsum(dim=1) - 1).where(live, NEAR).clamp_(max=NEAR)
    found = nodes.new_full((len(nodes), NEAR + 1), -1)
    return found.scatter_(1, slot, nodes)[:, :NEAR]


class _ScorerMatrix(_Blocking, DenseMatrix):
    """Ranks by whole rows, or with ``is_known`` by short lists of candidates.
    Those are the given ones, or else the near ones that are not known."""

    source: Scorer
    #: What scores the lists of sources on an undirected graph, if it differs.
    from_sources: Scorer | None = None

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

    def _near(
        self, query: Query, pairs: Pairs, space: PairSpace, allowed: Tensor
    ) -> Tensor:
        """Returns ``[Q, NEAR]`` candidates that compete, padded with -1. For a
        query that gets too few for the longest list, the evidence looks
        farther, and then the most popular nodes fill up."""
        by_id = slice(None) if space.dst.order is None else space.dst.inverse
        is_blocked = ~allowed[by_id].cpu()

        def is_out(query: Query, nodes: Tensor | None) -> Tensor:
            assert self.is_known is not None
            blocked = is_blocked if nodes is None else is_blocked[nodes]
            return self.is_known(query, nodes) | blocked

        found = pairs.start.new_full((len(pairs.start), NEAR), -1)
        rows = (pairs.stop - pairs.start > WHOLE_ROW).nonzero()[:, 0]
        for count in NEAR, _FARTHER, None:
            if len(rows) == 0:
                break
            own = pairs.select(rows)
            if count is None:
                near = self._filled(found[rows], own, space, allowed)
            else:
                some = query.select(rows.cpu())
                near = self.source.near(some, count, is_out).to(space.device)
                near = space.dst.positions(near).where(near >= 0, -1)
            found[rows] = _first_that_compete(near, own, space.m)
            rows = rows[found[rows, LONGEST - 1] < 0]
        return _whole_if_short(found, pairs)

    def _filled(
        self, near: Tensor, pairs: Pairs, space: PairSpace, allowed: Tensor
    ) -> Tensor:
        """Returns the ``near`` candidates, and then each query's other nodes
        with the most links, of which enough compete."""
        links = adjacency(self.source.graph, not space.is_reversed)
        degree = space.dst.arrange(links.ptr.diff().to(space.device))
        degree = degree.where(allowed, -1)
        width = 2 * NEAR + int((pairs.skip_stop - pairs.skip_start).max())
        popular = near.new_full((len(near), width), -1)
        for start, stop in torch.stack(pairs[:2]).unique(dim=1).T.tolist():
            best = degree[start:stop].topk(min(width, stop - start))
            nodes = start + best.indices[best.values >= 0]
            mine = (pairs.start == start) & (pairs.stop == stop)
            popular[mine, : len(nodes)] = nodes
        row = torch.arange(len(near), device=space.device)[:, None]
        taken = union(encode(row, near, space.m)[near >= 0])
        popular[contains(taken, encode(row, popular, space.m))] = -1
        return torch.cat([near, popular], dim=1)

    @torch.no_grad()
    def _lists(
        self, queries: Queries, pairs: Pairs, among: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields bands of queries with their candidates in rising order, and
        the logits of those. The ones that do not compete have ``-inf``."""
        space = queries.space
        allowed = self.allowed(space)
        step = _BAND if among is None else 1 + _BAND * NEAR // (1 + len(among))
        for first in range(0, len(queries), step):
            part = slice(first, min(first + step, len(queries)))
            query = self.query(queries, part).cpu()
            own = pairs.select(part)
            if among is None:
                nodes = self._near(query, own, space, allowed).sort().values
            else:
                nodes = among.expand(len(query.node), -1)
            logits = self.source.scores(
                query, space.dst.ids(nodes.clamp(min=0))
            )
            row = torch.arange(len(nodes), device=space.device)[:, None]
            live = competes(own, row, nodes, space.m) & allowed[nodes]
            logits = logits.to(space.device).masked_fill_(~live, -torch.inf)
            yield part, nodes.contiguous(), logits

    def top(
        self, queries: Queries, pairs: Pairs, among: Tensor | None, k: int
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        space = queries.space
        if self.from_sources and space.is_reversed and space.undirected:
            scorer = self.from_sources
            self = copy.copy(self)
            self.source = scorer
        if not self._has_lists(queries, among) or (
            among is None and k > LONGEST
        ):
            among = self.narrowed(space, among)
            yield from DenseMatrix.top(self, queries, pairs, among, k)
            return
        for part, nodes, logits in self._lists(queries, pairs, among):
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
        space = queries.space
        if not self._has_lists(queries, among):
            among = self.narrowed(space, among)
            return super().places(queries, pairs, among, row, column)
        # The lists are those of a request, which could hold these links.
        held = queries.key(row, column)
        skipped = difference(queries.key(*pairs.skipped()), held)
        pairs = Pairs.skipping(pairs.start, pairs.stop, *space.split(skipped))
        ptr = pointers(row, len(queries)).tolist()
        found = row.new_full(row.shape, -torch.inf, dtype=torch.float64)
        places = row.new_zeros(3, len(row))
        for part, nodes, logits in self._lists(queries, pairs, among):
            links = slice(ptr[part.start], ptr[part.stop])
            own = row[links] - part.start
            link, at = (nodes[own] == column[links, None]).nonzero().T
            found[links][link] = logits[own[link], at]
            live = logits > -torch.inf
            live[own[link], at] = False
            places[:, links][:, link] = dense_places(
                logits, live, own[link], at
            )
        return found, places
