"""Which pairs count: the conventions that every function shares."""

import copy
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import networkx as nx
import torch
from torch import Tensor

from ..edges.containers import read_edges
from ..edges.edge_set import EdgeSet
from ..edges.keys import decode, decode_into, encode, sort_, union
from ..inputs.checks import check_range
from ..inputs.devices import workplace
from ..inputs.indices import read_batch, read_types
from ..kernels.pairs import Pairs

T = TypeVar('T')

#: How many more graphs than nodes a batch may number. Each gets a result.
MAX_EMPTY_GRAPHS = 10_000


class NodeOrder:
    """The sources or the destinations, in order of graph.

    A node's place in that order is its *position*. It differs from its id only
    in a batch that is not sorted.
    """

    def __init__(self, z: Tensor, batch: Any, name: str) -> None:
        self.size, self.order = len(z), None
        self.device = workplace(z.device)
        if batch is not None:
            graph = self.graph = read_batch(batch, name, z).to(self.device)
            if (graph[1:] < graph[:-1]).any():
                self.graph, self.order = graph.sort(stable=True)
                self.inverse = self.order.argsort()

    @cached_property
    def graph(self) -> Tensor:
        return torch.zeros(self.size, dtype=torch.long, device=self.device)

    def arrange(self, rows: Tensor) -> Tensor:
        return rows if self.order is None else rows[self.order]

    def positions(self, ids: Tensor) -> Tensor:
        return ids if self.order is None else self.inverse[ids]

    def ids(self, positions: Tensor) -> Tensor:
        return positions if self.order is None else self.order[positions]


class PairSpace:
    """The candidate pairs of a graph, a bipartite graph or a batch of either.

    Sets of pairs are keys (see :mod:`.keys`) of positions. An unordered pair
    is held once, with its lower position as the row. With ``relations``, links
    have a third row of types, and a node is its own candidate.
    """

    def __init__(
        self,
        src: Tensor,
        dst: Tensor | None,
        batch: Any,
        symmetric: bool,
        relations: int = 0,
    ) -> None:
        self.bipartite, self.batched = dst is not None, batch is not None
        self.unordered = symmetric and not self.bipartite
        self.relations, self.is_reversed = relations, False
        self.has_loops = self.bipartite or relations > 0
        #: Where `z` is, and where the pairs are held.
        self.home, self.device = src.device, workplace(src.device)
        self._like = src.detach()
        if dst is None:
            self.src = self.dst = NodeOrder(src, batch, 'batch')
        else:
            batch = _batch_pair(batch)
            self.src = NodeOrder(src, batch[0], 'batch[0]')
            self.dst = NodeOrder(dst, batch[1], 'batch[1]')
        #: What a key's row is multiplied by.
        self.m = max(1, self.dst.size)
        if relations * self.src.size * self.m > 2**62:
            raise ValueError(
                f'The relations, sources and destinations must multiply to at '
                f'most 2**62 (got {relations:,}, {self.src.size:,} and '
                f"{self.m:,}); take one 'decoder.relation(r)' at a time"
            )
        self.num_graphs = self._count_graphs() if self.batched else 1

    def _count_graphs(self) -> int:
        lasts = torch.cat([self.src.graph[-1:], self.dst.graph[-1:]])
        count = 1 + max(lasts.tolist(), default=-1)
        nodes = self.src.size + self.bipartite * self.dst.size
        if count > nodes + MAX_EMPTY_GRAPHS:
            raise ValueError(
                f"'batch' must number its graphs below the {nodes:,} nodes "
                f'plus {MAX_EMPTY_GRAPHS:,} (got {count - 1:,}); number them '
                f"from 0, as 'batch.unique(return_inverse=True)' does"
            )
        return count

    def _ptr(self, side: NodeOrder) -> Tensor:
        graphs = torch.arange(self.num_graphs + 1, device=self.device)
        if not self.batched:
            return graphs * side.size
        return torch.searchsorted(side.graph, graphs)

    @cached_property
    def row_ptr(self) -> Tensor:
        """Where each graph's rows begin."""
        return self._ptr(self.src)

    @cached_property
    def col_ptr(self) -> Tensor:
        return self._ptr(self.dst)

    @cached_property
    def rows(self) -> Tensor:
        return torch.arange(self.src.size, device=self.device)

    def reversed(self) -> 'PairSpace':
        """The same pairs, with the destinations as rows."""
        other = copy.copy(self)
        for name in 'row_ptr', 'col_ptr', 'rows':
            vars(other).pop(name, None)
        other.src, other.dst, other.m = (
            self.dst,
            self.src,
            max(1, self.src.size),
        )
        other.is_reversed = not self.is_reversed
        return other

    def is_prepared(self, graph: Any) -> bool:
        return isinstance(graph, EdgeSet) and not self.batched

    def prepared(
        self, what: Hashable, graphs: list[Any], build: Callable[[], T]
    ) -> T:
        """``build()``, which is kept if it depends on edge sets alone."""
        given = [graph for graph in graphs if graph is not None]
        if not given or not all(map(self.is_prepared, given)):
            return build()
        kind = self.unordered, self.bipartite, self.relations, self.is_reversed
        key = what, kind, self.src.size, self.dst.size, self.device
        # A set that held itself would wait for the garbage collector.
        others = tuple(True if x is given[0] else x for x in graphs)
        return given[0].remember(key, others, build)

    def listed(self, graph: Any, name: str) -> Tensor:
        """The positions of the pairs in ``graph``, as and where they stand."""
        if self.bipartite and isinstance(graph, nx.Graph):
            raise TypeError(
                f"'{name}' is a NetworkX graph, whose nodes are in one range, "
                f"but the two sides of 'z' are numbered apart; pass 'networkx."
                f"bipartite.biadjacency_matrix' of it"
            )
        step = -1 if self.is_reversed else 1
        n, m = [self.src.size, self.dst.size][::step]
        weighted = name in ('exclude', 'known')
        index = read_edges(graph, name, n, m, self._like, weighted)
        i, j = index.to(self.device).unbind()[::step]
        i, j = self.src.positions(i), self.dst.positions(j)
        if self.batched:
            across = self.src.graph[i] != self.dst.graph[j]
            if across.any():
                pair = index[:, across][:, 0].tolist()
                raise ValueError(
                    f"'{name}' holds the pair {pair}, whose nodes are in "
                    f"different graphs of 'batch'; every pair must lie within "
                    f'one graph'
                )
        return torch.stack([i, j])

    def types(self, edge_type: Any, name: str, count: int) -> Tensor:
        """The relation of each of ``count`` links or queries."""
        types = read_types(edge_type, name, count, self.home)
        check_range(types, name, self.relations, noun='relations')
        return types.to(self.device)

    def typed(self, graph: Any, name: str) -> Tensor:
        """:meth:`listed`, with the graph's own types if they count."""
        index = self.listed(graph, name)
        edge_type = getattr(graph, 'edge_type', None)
        if not self.relations or edge_type is None:
            return index
        types = self.types(edge_type, f'{name}.edge_type', index.size(1))
        return torch.cat([index, types[None]])

    def links(self, graph: Any, name: str, edge_type: Any) -> Tensor:
        """:meth:`listed`, with the types that a decoder of relations needs."""
        if not self.relations:
            refuse_types(edge_type)
            return self.listed(graph, name)
        if edge_type is None:
            edge_type = getattr(graph, 'edge_type', None)
        index = self.listed(graph, name)
        types = self.types(edge_type, 'edge_type', index.size(1))
        return torch.cat([index, types[None]])

    def ids(self, links: Tensor) -> Tensor:
        """``links`` as the decoder numbers them."""
        if self.src.order is not None or self.dst.order is not None:
            ends = self.src.ids(links[0]), self.dst.ids(links[1])
            links = torch.stack([*ends, *links[2:]])
        return links.to(self.home)

    def key(self, i: Tensor, j: Tensor) -> Tensor:
        if self.unordered:
            i, j = torch.minimum(i, j), torch.maximum(i, j)
        return encode(i, j, self.m)

    def split(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        return decode(keys, self.m)

    def distinct(self, index: Tensor) -> Tensor:
        """The set of pairs in ``index``, without self-loops."""
        keys = self.key(*index)
        if not self.bipartite and (loops := index[0] == index[1]).any():
            keys = keys[~loops]
        return union(keys)

    def keys(self, graph: Any, name: str) -> Tensor:
        """The set of pairs in ``graph``, which may be None."""
        if graph is None:
            return torch.empty(0, dtype=torch.long, device=self.device)
        return self.prepared(
            'keys', [graph], lambda: self.distinct(self.listed(graph, name))
        )

    def columns(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Where the columns of each row's graph begin and end."""
        graph = self.src.graph[rows] if self.batched else 0 * rows
        return self.col_ptr[graph], self.col_ptr[graph + 1]

    def ranges(self) -> tuple[Tensor, Tensor]:
        """Each row's columns, with an unordered pair in one row only."""
        start, stop = self.columns(self.rows)
        return self.rows + 1 if self.unordered else start, stop

    def with_diagonal(self, keys: Tensor) -> Tensor:
        """``keys`` and whatever else in :meth:`ranges` is no pair."""
        if self.bipartite or self.unordered:
            return keys
        return sort_(torch.cat([keys, encode(self.rows, self.rows, self.m)]))

    def pairs(self, skip: Tensor) -> Pairs:
        """The candidates that are not in ``skip``, for a kernel."""
        skip = self.with_diagonal(skip)
        return Pairs.skipping(*self.ranges(), *self.split(skip))

    def num_pairs(self) -> Tensor:
        """How many candidates each graph has."""
        n, m = self.row_ptr.diff(), self.col_ptr.diff()
        if self.bipartite:
            return n * m
        return n * (n - 1) // (2 if self.unordered else 1)

    def sizes(self, keys: Tensor) -> Tensor:
        """How many of the sorted ``keys`` each graph has."""
        return torch.searchsorted(keys, encode(self.row_ptr, 0, self.m)).diff()

    def per_graph(self, values: Tensor, rows: Tensor | None = None) -> Tensor:
        """Sums a value for each of ``rows``, or for every row, by graph."""
        if not self.batched:
            return values.sum(dim=0, keepdim=True)
        graph = self.src.graph if rows is None else self.src.graph[rows]
        return values.new_zeros(self.num_graphs).index_add(0, graph, values)

    def edge_index(self, pieces: list[Tensor], mirror: bool) -> Tensor:
        """Disjoint ``pieces`` of keys as one sorted ``edge_index`` of ids.

        The list is emptied on the way, so that little but the result is held.
        """
        size = sum(map(len, pieces)) * (2 if mirror else 1)
        out, at = self.rows.new_empty(2, size), 0
        while pieces:
            i, j = self.split(pieces.pop())
            i, j = self.src.ids(i), self.dst.ids(j)
            for a, b in [(i, j), (j, i)] if mirror else [(i, j)]:
                out[1, at : at + len(a)] = encode(a, b, self.m)
                at += len(a)
        sort_(out[1])
        return decode_into(out, self.m)


def refuse_types(edge_type: Any) -> None:
    if edge_type is not None:
        raise TypeError(
            "'edge_type' was given, but this decoder has no relations; use "
            "'RelationalDecoder', or leave it out"
        )


def _batch_pair(batch: Any) -> Any:
    if batch is None:
        return None, None
    pair = isinstance(batch, (tuple, list)) and len(batch) == 2
    if not pair or any(part is None for part in batch):
        raise ValueError(
            f"With a bipartite 'z', 'batch' must be a pair '(batch_src, "
            f"batch_dst)' of tensors (got {type(batch).__name__})"
        )
    return batch
