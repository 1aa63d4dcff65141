"""Which pairs count: the conventions that every function shares."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.keys import decode, decode_into, encode, sort_, union
from ..edges.schema import Schema
from ..inputs.checks import check_range
from ..inputs.devices import workplace
from ..inputs.embeddings import is_one_tensor_twice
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

    Sets of pairs are keys (see :mod:`..edges.keys`) of positions. An unordered
    pair is held once, with its lower position as the row.

    With ``relations``, links have a third row of types, and a node is its own
    candidate. The ``graphs`` of a call say what kind of graph it is about.
    """

    def __init__(
        self,
        src: Tensor,
        dst: Tensor | None,
        batch: Any,
        symmetric: bool,
        relations: int = 0,
        graphs: Sequence[EdgeSet] = (),
    ) -> None:
        #: Whether a pair and its reverse have one logit, and count once.
        self.unordered = symmetric and dst is None
        if dst is not None and len(dst) == len(src):
            stated = {graph.bipartite for graph in graphs}
            twice = True not in stated and is_one_tensor_twice((src, dst))
            if False in stated or twice:
                dst = None  # Each node has one embedding for either end.
                batch = batch[0] if isinstance(batch, tuple) else batch
        self.bipartite, self.batched = dst is not None, batch is not None
        #: Whether an edge stands for its reverse too.
        self.undirected = self.unordered
        self.num_types = relations
        #: How many values the third row of a link can have.
        self.relations = relations
        self.is_reversed = False
        self.has_loops = self.bipartite or relations > 0
        #: The distinct times of the queries, if the third row numbers those.
        self.times: Tensor | None = None
        hetero = next((x.schema for x in graphs if x.node_types), Schema())
        #: The range of each type of node, on a whole `HeteroData`.
        self.node_types = hetero.node_types or {}
        self._edge_types = hetero.relations
        #: Where `z` is, and where the pairs are held.
        self.home, self.device = src.device, workplace(src.device)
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
        self.num_graphs = 1
        if self.batched:  # Only a `Batch` knows of empty graphs at its end.
            own = (x.num_graphs for x in graphs if _same(x.batch, batch))
            self.num_graphs = max([self._count_graphs(), *own])

    @property
    def has_types(self) -> bool:
        return self.num_types > 0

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
        """Returns the same pairs, with the destinations as rows."""
        other = copy.copy(self)
        for name in 'row_ptr', 'col_ptr', 'rows':
            vars(other).pop(name, None)
        other.src, other.dst = self.dst, self.src
        other.m = max(1, self.src.size)
        other.is_reversed = not self.is_reversed
        return other

    def for_ranking(self, graphs: Sequence[EdgeSet]) -> 'PairSpace':
        """Returns the space with the direction that the first of ``graphs``
        to state one has. A ranking has a row for each node, so the graph can
        decide that whatever the decoder is."""
        other = copy.copy(self)
        stated = [x.directed for x in graphs if x.directed is not None]
        if self.bipartite or self.relations:
            return other
        if stated:
            other.undirected = not stated[0]
        elif not self.unordered:
            other.undirected = any(x.is_undirected() for x in graphs)
        other.unordered &= other.undirected
        return other

    def at_times(
        self, time: Tensor, types: Tensor | None
    ) -> tuple['PairSpace', Tensor]:
        """Returns a space with a query for each node, relation and distinct
        ``time``. Its third row numbers the last two together, and is returned
        for these times and ``types``."""
        other = copy.copy(self)
        other.times, row = time.to(self.device).unique(return_inverse=True)
        other.relations = max(1, len(other.times)) * max(1, self.num_types)
        other.unordered = False
        if types is not None:
            row = encode(row, types, self.num_types)
        return other, row

    def conditions(
        self, row: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Returns the types and the times that a third row stands for."""
        if row is None:
            return None, None
        instant, types = decode(row, max(1, self.num_types))
        time = None if self.times is None else self.times[instant]
        return types if self.has_types else None, time

    def is_prepared(self, graph: Any) -> bool:
        keeps = isinstance(graph, EdgeSet) and graph.is_prepared
        return keeps and not self.batched

    def prepared(
        self, what: Hashable, graphs: list[Any], build: Callable[[], T]
    ) -> T:
        """Returns ``build()``, which is kept if all ``graphs`` are
        prepared."""
        given = [graph for graph in graphs if graph is not None]
        if not given or not all(map(self.is_prepared, given)):
            return build()
        kind = self.unordered, self.undirected, self.bipartite, self.num_types
        sides = self.src.size, self.dst.size, self.is_reversed
        key = what, kind, sides, self.device
        # A set that held itself would wait for the garbage collector.
        others = tuple(True if x is given[0] else x for x in graphs)
        return given[0].remember(key, others, build)

    def checked(self, graph: EdgeSet, name: str) -> Tensor:
        """Returns the ``edge_index`` of a graph that fits this space."""
        step = -1 if self.is_reversed else 1
        n, m = [self.src.size, self.dst.size][::step]
        if graph.bipartite and not self.bipartite:
            raise ValueError(
                f"'{name}' is bipartite, of shape {list(graph.shape)}, but "
                f'the call is about one set of {n} nodes; pass the pair '
                f"'(z_src, z_dst)', or give the graph a square shape"
            )
        if graph.bipartite is False and self.bipartite:
            raise ValueError(
                f"'{name}' has one set of nodes, but 'z' has {n} sources and "
                f'{m} destinations; pass one edge store, a matrix such as '
                f"'networkx.bipartite.biadjacency_matrix' gives, or "
                f"'EdgeSet(edge_index, ({n}, {m}))'"
            )
        index = graph.index_within(name, n, m, self.home)
        if not self.unordered:
            graph.check_direction(name)
        return index

    def listed(self, graph: Any, name: str) -> Tensor:
        """Returns the positions of the pairs in ``graph``, in their order."""
        index = self.checked(as_edge_set(graph, name), name)
        step = -1 if self.is_reversed else 1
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
        """Returns the relation of each of ``count`` links or queries."""
        types = read_types(edge_type, name, count, self.home)
        check_range(types, name, self.num_types, noun='relations')
        return types.to(self.device)

    def typed(self, graph: EdgeSet, name: str) -> Tensor:
        """Returns :meth:`listed`, and the graph's types if they count."""
        index = self.listed(graph, name)
        if not self.has_types or graph.edge_type is None:
            return index
        types = self.types(graph.edge_type, f'{name}.edge_type', len(graph))
        return torch.cat([index, types[None]])

    def links(self, graph: EdgeSet, name: str) -> Tensor:
        """Returns :meth:`typed`, for a graph that must have the types."""
        index = self.listed(graph, name)
        if not self.has_types:
            return index
        types = self.types(graph.edge_type, 'edge_type', len(graph))
        return torch.cat([index, types[None]])

    def liked(self, graph: EdgeSet) -> EdgeSet:
        """Returns ``graph`` without its dislikes, which are no links."""
        return graph.without_dislikes(self.undirected, self.has_types)

    def mirrors(self, graph: EdgeSet) -> bool:
        """Returns whether each edge of ``graph`` stands for its reverse
        too."""
        if self.bipartite or (self.has_types and graph.edge_type is not None):
            return False
        return self.undirected or graph.directed is False

    def ids(self, links: Tensor) -> Tensor:
        """Converts links from positions to the indices of ``z``."""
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
        """Returns the set of pairs in ``index``, without self-loops."""
        keys = self.key(*index)
        if not self.bipartite and (loops := index[0] == index[1]).any():
            keys = keys[~loops]
        return union(keys)

    def keys(self, graph: Any, name: str) -> Tensor:
        """Returns the set of pairs in ``graph``, which may be ``None``."""
        if graph is None:
            return torch.empty(0, dtype=torch.long, device=self.device)
        graph = as_edge_set(graph, name)

        def build() -> Tensor:
            index = self.listed(graph, name)
            if self.mirrors(graph) and not self.unordered:
                index = torch.cat([index, index.flip(0)], dim=1)
            return self.distinct(index)

        return self.prepared('keys', [graph], build)

    def columns(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Returns where the columns of each row's graph begin and end."""
        graph = self.src.graph[rows] if self.batched else 0 * rows
        return self.col_ptr[graph], self.col_ptr[graph + 1]

    def node_type(self, side: NodeOrder, nodes: Tensor) -> Tensor | None:
        """Returns the type of each of the positions ``nodes``, if the call is
        about a whole ``HeteroData``."""
        if not self.node_types:
            return None
        stops = nodes.new_tensor([x.stop for x in self.node_types.values()])
        return torch.bucketize(side.ids(nodes).contiguous(), stops, right=True)

    def answer_type(
        self, rows: Tensor, relation: Tensor | None
    ) -> Tensor | None:
        """Returns the type of node that each row's ``relation`` leads to.
        Without relations it is the one type that the row's own leads to, or a
        number past the last type if there are several."""
        if (own := self.node_type(self.src, rows)) is None:
            return None
        names, step = [*self.node_types], -2 if self.is_reversed else 2
        pairs = (kind[::step] for kind in self._edge_types)
        ends = [(names.index(a), names.index(b)) for a, b in pairs]
        if self.has_types and relation is not None:
            relation = relation % self.num_types
            check_range(relation, 'edge_type', len(ends), noun='relations')
            return rows.new_tensor([b for _, b in ends])[relation]
        found = [{b for a, b in ends if a == k} for k in range(len(names))]
        table = [x.pop() if len(x) == 1 else len(names) for x in found]
        return rows.new_tensor(table)[own]

    def candidates(
        self, rows: Tensor, node_type: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns :meth:`columns`, narrowed to each row's ``node_type``."""
        if node_type is None:
            return self.columns(rows)
        size = self.m
        ranges = [*self.node_types.values(), range(size)]
        bounds = rows.new_tensor([[x.start, x.stop] for x in ranges])
        bounds = bounds[node_type]
        ids = self.dst.ids(torch.arange(self.dst.size, device=self.device))
        start, stop = torch.searchsorted(
            encode(self.dst.graph, ids, size),
            encode(self.src.graph[rows], bounds.T, size).contiguous(),
        )
        return start, stop

    def ranges(self) -> tuple[Tensor, Tensor]:
        """Returns each row's range of columns. An unordered pair is in one row
        only."""
        start, stop = self.columns(self.rows)
        return self.rows + 1 if self.unordered else start, stop

    def with_diagonal(self, keys: Tensor) -> Tensor:
        """Returns ``keys``, and any self-loops within :meth:`ranges`."""
        if self.bipartite or self.unordered:
            return keys
        return sort_(torch.cat([keys, encode(self.rows, self.rows, self.m)]))

    def pairs(self, skip: Tensor) -> Pairs:
        """Returns the candidates that are not in ``skip``, for a kernel."""
        skip = self.with_diagonal(skip)
        return Pairs.skipping(*self.ranges(), *self.split(skip))

    def num_pairs(self) -> Tensor:
        """Returns how many candidates each graph has."""
        n, m = self.row_ptr.diff(), self.col_ptr.diff()
        if self.bipartite:
            return n * m
        return n * (n - 1) // (2 if self.unordered else 1)

    def sizes(self, keys: Tensor) -> Tensor:
        """Returns how many of the sorted ``keys`` each graph has."""
        return torch.searchsorted(keys, encode(self.row_ptr, 0, self.m)).diff()

    def per_graph(self, values: Tensor, rows: Tensor | None = None) -> Tensor:
        """Sums a value for each of ``rows``, or for every row, by graph."""
        if not self.batched:
            return values.sum(dim=0, keepdim=True)
        graph = self.src.graph if rows is None else self.src.graph[rows]
        return values.new_zeros(self.num_graphs).index_add(0, graph, values)

    def edge_index(self, pieces: list[Tensor], mirror: bool) -> Tensor:
        """Joins disjoint ``pieces`` of keys into one sorted ``edge_index``.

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


def _same(a: Any, b: Any) -> bool:
    """Returns whether two batches, or pairs of them, have the same sources."""
    a, b = (x[0] if isinstance(x, tuple) else x for x in (a, b))
    return a is b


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
