"""Rankings from whole rows of scores, for a decoder without factors."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..decoders.holder import holds_graph
from ..decoders.relational import MAX_RELATIONS
from ..decoders.scores import CallableScores, Query, Scores
from ..edges.edge_set import EdgeSet
from ..inputs.devices import device_of
from ..kernels.pairs import Pairs, pointers
from ..ops.factors import full_dtype
from ..ops.ranks import dense_places, live_pairs
from ..pairs.bands import progress_bar
from ..pairs.queries import Queries
from ..pairs.space import PairSpace
from .logit_matrix import batch_of, one_set

# The scores that are held at a time, unless one row has more.
_HELD = 1 << 20
# A history walks from every source for each band of destinations that ask.
_HELD_IN_TIME = 1 << 24


class DenseMatrix:
    """Offers what :class:`ExactMatrix` does, a band of rows at a time.

    Args:
        decoder: A callable, or a :class:`GraphHolder`.
        z: What the decoder takes as embeddings.
        batch: The graph of each node.
        graphs: The graphs of the call.
        typed: Whether a callable takes edge types.
        progress: Whether to show a progress bar.
    """

    symmetric = False

    def __init__(
        self,
        decoder: Any,
        z: Any,
        batch: Any,
        graphs: Sequence[EdgeSet] = (),
        typed: bool = False,
        progress: bool = False,
    ) -> None:
        batch, self.progress = batch_of(batch, graphs), progress
        self.source: Scores
        if holds_graph(decoder):
            src, dst = decoder.check_embeddings(z)
            with torch.no_grad():
                self.source = decoder.open_scores(z, batch)
            relations = decoder.num_relations
        else:
            edges = [graph.edge_index for graph in graphs]
            self.source = CallableScores(decoder, z, device_of(edges))
            src, dst = _rows_of(one_set(z, graphs), self.source.home, graphs)
            pairs = len(src) * len(src if dst is None else dst)
            relations = typed * min(MAX_RELATIONS, 2**62 // max(1, pairs))
        self.dtype = full_dtype(src.real, dst)
        self.space = PairSpace(src, dst, batch, False, relations, graphs)

    def result(self, x: Tensor) -> Tensor:
        """Returns ``x`` where ``z`` is. It ends a call, so it is here that
        all of a callable's scores are known to be logits."""
        self.source.check_logits()
        x = x.to(self.dtype) if x.is_floating_point() else x
        return x.to(self.space.home)

    @torch.no_grad()
    def scores(self, space: PairSpace, links: Tensor) -> Tensor:
        """Returns the scores of listed pairs."""
        index = space.ids(links[:2]).to(space.device)
        conditions = space.conditions(links[2] if len(links) > 2 else None)
        found = self.source.listed(index, *conditions)
        return _comparable(found.to(space.device))

    def _bands(
        self, queries: Queries, pairs: Pairs, among: Tensor | None
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yields runs of queries, each with a mask of its candidates."""
        space, m = queries.space, queries.space.dst.size
        walks = space.is_reversed and space.times is not None
        held = _HELD_IN_TIME if walks else _HELD
        step, allowed = max(1, held // max(1, m)), None
        if among is not None:
            allowed = among.new_zeros(m, dtype=torch.bool)
            allowed[among] = True
        with progress_bar(len(queries) * m, self.progress) as advance:
            for first in range(0, len(queries), step):
                part = slice(first, min(first + step, len(queries)))
                live = live_pairs(pairs.select(part), m)
                yield part, live if allowed is None else live & allowed
                advance(live.numel())

    @staticmethod
    def query(queries: Queries, part: slice) -> Query:
        """Returns some queries in the indices of the decoder."""
        space, row = queries.space, queries.relation
        conditions = space.conditions(None if row is None else row[part])
        node = space.src.ids(queries.node[part])
        return Query(node, space.is_reversed, *conditions)

    @torch.no_grad()
    def _rows(self, queries: Queries, part: slice, needed: Tensor) -> Tensor:
        others = queries.space.dst
        if others.order is not None:
            needed = needed[:, others.inverse]
        query = self.query(queries, part)
        x = self.source.rows(query, needed).to(needed.device)
        return _comparable(x if others.order is None else x[:, others.order])

    def top(
        self, queries: Queries, pairs: Pairs, among: Tensor | None, k: int
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """See :meth:`ExactMatrix.top`."""
        for part, live in self._bands(queries, pairs, among):
            x = self._rows(queries, part, live).masked_fill_(~live, -torch.inf)
            count = min(k, x.size(1))
            # Of the scores that tie with the last of the best, take the first.
            last = x.topk(count).values[:, -1:]
            above, tied = x > last, x == last
            room = count - above.sum(dim=1, keepdim=True)
            chosen = above | (tied & (tied.cumsum(dim=1) <= room))
            index = chosen.nonzero()[:, 1].view(len(x), count)
            best, order = x.gather(1, index).sort(descending=True, stable=True)
            index = index.gather(1, order)
            yield part, best, index.masked_fill_(best == -torch.inf, -1)

    def places(
        self,
        queries: Queries,
        pairs: Pairs,
        among: Tensor | None,
        row: Tensor,
        column: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """See :meth:`ExactMatrix.places`."""
        ptr = pointers(row, len(queries)).tolist()
        logits = row.new_empty(len(row), dtype=torch.float64)
        places = row.new_empty(3, len(row))
        for part, live in self._bands(queries, pairs, among):
            links = slice(ptr[part.start], ptr[part.stop])
            i, j = row[links] - part.start, column[links]
            needed = live.clone()
            needed[i, j] = True
            x = self._rows(queries, part, needed)
            logits[links] = x[i, j]
            places[:, links] = dense_places(x, live, i, j)
        return logits, places


def _comparable(scores: Tensor) -> Tensor:
    if scores.sum().isnan() and scores.isnan().any():
        raise ValueError(
            "The decoder's logits hold NaN, so pairs cannot be compared; "
            'check whether training has diverged'
        )
    return scores


def _rows_of(
    z: Any, device: torch.device, graphs: Sequence[EdgeSet]
) -> tuple[Tensor, Tensor | None]:
    """Returns tensors with a row for each source and each destination. A
    graph says how many those are if ``z`` does not."""
    if isinstance(z, Tensor):
        return z, None
    if isinstance(z, (tuple, list)) and len(z) == 2:
        if all(isinstance(side, Tensor) for side in z):
            return z[0], z[1]
    for graph in graphs:
        if None not in graph.stated_size:
            src, dst = (torch.empty(n, 0, device=device) for n in graph.shape)
            return src, dst if graph.bipartite else None
    raise TypeError(
        f"'z' must be a tensor with a row for each node, or a pair of them "
        f'(got {type(z).__name__}); any other needs a graph that states its '
        f"size, such as an edge store or 'EdgeSet(edge_index, num_nodes)'"
    )
