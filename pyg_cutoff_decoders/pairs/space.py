"""Which pairs count: the conventions that every function shares."""

from typing import Any

import torch
from torch import Tensor

from ..inputs.graphs import read_batch, read_edges
from ..kernels.pairs import Pairs
from .keys import decode, decode_into, difference, encode, sort_, union


class NodeOrder:
    """The sources or the destinations, in order of graph.

    A node's place in that order is its *position*. It differs from its id only
    in a batch that is not sorted.
    """

    def __init__(self, z: Tensor, batch: Any, name: str) -> None:
        self.size, self.order = len(z), None
        if batch is None:
            self.graph = z.new_zeros(len(z), dtype=torch.long)
            return
        self.graph = read_batch(batch, name, z)
        if (self.graph[1:] < self.graph[:-1]).any():
            self.graph, self.order = self.graph.sort(stable=True)
            self.inverse = self.order.argsort()

    def arrange(self, rows: Tensor) -> Tensor:
        return rows if self.order is None else rows[self.order]

    def positions(self, ids: Tensor) -> Tensor:
        return ids if self.order is None else self.inverse[ids]

    def ids(self, positions: Tensor) -> Tensor:
        return positions if self.order is None else self.order[positions]


class PairSpace:
    """The candidate pairs of a graph, a bipartite graph or a batch of either.

    Sets of pairs are keys (see :mod:`.keys`) of positions. An unordered pair
    is held once, with its lower position as the row.
    """

    def __init__(
        self, src: Tensor, dst: Tensor | None, batch: Any, symmetric: bool
    ) -> None:
        self.bipartite, self.batched = dst is not None, batch is not None
        self.unordered = symmetric and not self.bipartite
        self._like = src.new_empty(0)
        if dst is None:
            self.src = self.dst = NodeOrder(src, batch, 'batch')
        else:
            batch = _batch_pair(batch)
            self.src = NodeOrder(src, batch[0], 'batch[0]')
            self.dst = NodeOrder(dst, batch[1], 'batch[1]')
        #: What a key's row is multiplied by.
        self.m = max(1, self.dst.size)
        self.num_graphs = 1
        if self.batched:
            lasts = torch.cat([self.src.graph[-1:], self.dst.graph[-1:]])
            self.num_graphs = 1 + max(lasts.tolist(), default=-1)
        graphs = torch.arange(self.num_graphs + 1, device=src.device)
        #: Where each graph's rows, and its columns, begin.
        self.row_ptr = torch.searchsorted(self.src.graph, graphs)
        self.col_ptr = torch.searchsorted(self.dst.graph, graphs)
        self.rows = torch.arange(len(src), device=src.device)

    def listed(self, graph: Any, name: str) -> Tensor:
        """The positions of the pairs in ``graph``, as and where they stand."""
        sizes = self.src.size, self.dst.size
        index = read_edges(graph, name, *sizes, self._like)
        i, j = self.src.positions(index[0]), self.dst.positions(index[1])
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

    def excluded(self, exclude: Any) -> Tensor:
        if exclude is None:
            return self.rows[:0]
        return self.distinct(self.listed(exclude, 'exclude'))

    def edges(self, edge_index: Any, excluded: Tensor) -> Tensor:
        keys = self.distinct(self.listed(edge_index, 'edge_index'))
        return difference(keys, excluded)

    def both_directions(self, keys: Tensor) -> Tensor:
        """Unordered pairs as two ordered ones each."""
        if not self.unordered:
            return keys
        i, j = self.split(keys)
        return sort_(torch.cat([keys, encode(j, i, self.m)]))

    def ranges(self, once: bool = True) -> tuple[Tensor, Tensor]:
        """Each row's columns; with ``once``, an unordered pair is in one."""
        start = self.col_ptr[self.src.graph]
        stop = self.col_ptr[1:][self.src.graph]
        return self.rows + 1 if self.unordered and once else start, stop

    def with_diagonal(self, keys: Tensor, once: bool = True) -> Tensor:
        """``keys`` and whatever else in :meth:`ranges` is no pair."""
        if self.bipartite or (self.unordered and once):
            return keys
        return sort_(torch.cat([keys, encode(self.rows, self.rows, self.m)]))

    def pairs(self, skip: Tensor, once: bool = True) -> Pairs:
        """The candidates that are not in ``skip``, for a kernel."""
        skip = skip if once else self.both_directions(skip)
        skip = self.with_diagonal(skip, once)
        return Pairs.skipping(*self.ranges(once), *self.split(skip))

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
