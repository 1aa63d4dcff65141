"""Some rows of the matrix of logits, each with all of its candidates."""

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import decode, encode, union
from ..edges.seen import Earlier
from ..kernels.pairs import Pairs, expand
from .space import PairSpace

SIDES = ('destination', 'source', 'both')


class Queries:
    """Some rows of the matrix of logits. Each *query* is the position of a
    source, and perhaps a relation or a time. On a ``HeteroData`` it may ask
    for one type of node.

    In the keys of their pairs, the row is the number of the query. Finding
    such a set takes time for the edges of these queries, and not for the whole
    graph.
    """

    def __init__(
        self,
        space: PairSpace,
        node: Tensor,
        relation: Tensor | None = None,
        node_type: Tensor | None = None,
    ) -> None:
        self.space, self.node, self.relation = space, node, relation
        self.node_type = node_type

    @classmethod
    def of(cls, space: PairSpace, links: Tensor) -> tuple['Queries', Tensor]:
        """Returns the distinct queries of ``links``, and the one of each."""
        if len(links) == 2:
            node, owner = links[0].unique(return_inverse=True)
            return cls(space, node), owner
        if space.times is None:
            rows = encode(links[0], links[2], space.relations)
            rows, owner = rows.unique(return_inverse=True)
            return cls(space, *decode(rows, space.relations)), owner
        # The queries of one instant are neighbours, and so can share work.
        rows = encode(links[2], links[0], space.src.size)
        rows, owner = rows.unique(return_inverse=True)
        relation, node = decode(rows, space.src.size)
        return cls(space, node, relation), owner

    def by_type(
        self, owner: Tensor, columns: Tensor
    ) -> tuple['Queries', Tensor]:
        """Returns a query for each type of node among the ``columns`` of each
        ``owner``, and the one of each column. A relation implies its type."""
        space = self.space
        types = space.node_type(space.dst, columns)
        if types is None or space.has_types:
            return self, owner
        count = len(space.node_types) + 1
        rows, owner = encode(owner, types, count).unique(return_inverse=True)
        old, types = decode(rows, count)
        relation = None if self.relation is None else self.relation[old]
        return Queries(space, self.node[old], relation, types), owner

    def __len__(self) -> int:
        return len(self.node)

    def key(self, query: Tensor, column: Tensor) -> Tensor:
        return encode(query, column, self.space.m)

    def links(self, query: Tensor, column: Tensor) -> Tensor:
        types = [] if self.relation is None else [self.relation[query]]
        return torch.stack([self.node[query], column, *types])

    def joined(self, graph: EdgeSet | Earlier | None, name: str) -> Tensor:
        """Returns the pairs that ``graph`` lists. A pair without a type counts
        for every relation."""
        if graph is None:
            return self.node[:0]
        if isinstance(graph, Earlier):
            return self._earlier(graph.events, name)
        space, mirror = self.space, self.space.mirrors(graph)

        def build() -> tuple[Tensor, int]:
            typed = space.has_types and graph.edge_type is not None
            plain = not (typed or space.is_reversed and not mirror)
            if plain and space.is_prepared(graph):
                if graph.shape[1] == space.m:  # Its own keys serve.
                    space.checked(graph, name)
                    return graph.pair_keys(mirror).to(space.device), 0
            links = space.typed(graph, name)
            return _by_row(space, links, mirror, space.num_types)

        return self._find(*space.prepared('rows', [graph], build))

    def _earlier(self, events: EdgeSet, name: str) -> Tensor:
        space, time, weight = self.space, events.time, events.edge_weight
        assert time is not None and weight is not None
        asked, now = space.conditions(self.relation)
        assert now is not None
        links = space.listed(events, name)
        if space.mirrors(events):
            links = torch.cat([links, turn(links)], dim=1)
        nodes, order = links[0].sort()
        query, at = expand(
            torch.searchsorted(nodes, self.node),
            torch.searchsorted(nodes, self.node, right=True),
        )
        at = order[at]
        event = at % max(1, len(events))
        earlier = time.to(at.device)[event] < now[query]
        if asked is not None and events.edge_type is not None:
            earlier &= events.edge_type.to(at.device)[event] == asked[query]
        keys = self.key(query, links[1, at])[earlier]
        keys, pair = keys.unique(return_inverse=True)
        weight = weight.to(at.device)[event[earlier]]
        sums = weight.new_zeros(len(keys)).index_add_(0, pair, weight)
        return keys[sums <= 0]

    def among(self, links: Tensor) -> Tensor:
        """Returns :meth:`joined`, for links that are positions already."""
        space = self.space
        keys, count = _by_row(space, links, space.undirected, space.relations)
        return self._find(keys, count)

    def _find(self, keys: Tensor, count: int) -> Tensor:
        rows, m = self.node, self.space.m
        if count:
            assert self.relation is not None
            rows = encode(rows, self.relation % count, count)
        first = torch.searchsorted(keys, encode(rows, 0, m))
        stop = torch.searchsorted(keys, encode(rows + 1, 0, m))
        query, at = expand(first, stop)
        return self.key(query, decode(keys[at], m)[1])

    def pairs(self, *skipped: Tensor, ranking: bool = False) -> Pairs:
        """Returns each query's candidates, without the sets ``skipped``. In a
        ``ranking`` they are of the type of node that the relation leads to."""
        space = self.space
        ids = torch.arange(len(self), device=self.node.device)
        itself = [] if space.has_loops else [self.key(ids, self.node)]
        keys = union(ids[:0], *skipped, *itself)
        node_type = self.node_type
        if ranking and space.has_types:
            node_type = space.answer_type(self.node, self.relation)
        ranges = space.candidates(self.node, node_type)
        return Pairs.skipping(*ranges, *space.split(keys))


def _by_row(
    space: PairSpace, links: Tensor, mirror: bool, count: int
) -> tuple[Tensor, int]:
    """Returns the keys of ``links``, whose third row has ``count`` values. It
    also returns that count, or 0 if there is no third row."""
    if mirror:
        links = torch.cat([links, turn(links)], dim=1)
    if len(links) == 2:
        return union(encode(links[0], links[1], space.m)), 0
    rows = encode(links[0], links[2], count)
    return union(encode(rows, links[1], space.m)), count


def turn(links: Tensor) -> Tensor:
    """Returns the reverses of ``links``, with the same types or times."""
    return torch.cat([links[:2].flip(0), links[2:]])


def check_side(side: str, space: PairSpace, auto: bool) -> str:
    """Returns ``side``, with ``'auto'`` decided if the caller takes that."""
    if auto and side == 'auto':
        stream = space.times is not None and not space.undirected
        return 'destination' if space.bipartite or stream else 'both'
    if side not in SIDES:
        allowed = ('auto', *SIDES) if auto else SIDES
        raise ValueError(f"'side' must be one of {allowed} (got {side!r})")
    return side


def by_side(
    space: PairSpace, links: Tensor, side: str, merge: bool = True
) -> list[tuple[PairSpace, Tensor]]:
    """Returns ``links`` as queries for their destinations, and then for their
    sources. With ``merge``, a symmetric matrix serves both at once."""
    views = [] if side == 'source' else [(space, links)]
    if side != 'destination':
        views.append((space.reversed(), turn(links)))
    if space.unordered and merge:
        return [(space, torch.cat([view[1] for view in views], dim=1))]
    return views
