"""The paths, the classic scores over them, and the degrees, as evidence."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ...ops.sparse import SparseRows
from ..base import Evidence, Known, Reason, exact_product
from ..head import Head
from ..sparse.matrix import Sparse, adjacency, identity_rows, listed
from .arrays import CLOSE, FIELDS, JOINED, PathHead
from .columns import (
    COUNTS,
    Lane,
    degree_columns,
    degree_factors,
    degree_names,
    lane_weights,
)
from .layout import PathGraph
from .reasons import likeliest_paths

# Adamic-Adar's weights are no power of the degree, and are put in afterwards.
_LANES = {
    'common_neighbors': Lane((0,)),
    'jaccard': Lane((0,)),
    'adamic_adar': Lane((0,)),
    'resource_allocation': Lane((1,)),
    'three_paths': Lane((0.5, 0.5)),
}
HEURISTICS = tuple(_LANES)
# The first weight of a sum over paths, by the powers of its inner degrees.
_START: dict[tuple[float, ...], float] = {(1,): 0.5, (0.5, 0.5): 0.3}
# In `near`, a node follows only so many of its links, and passes over a node
# that has more.
_MOST_LINKS = 1024


class Paths(Evidence):
    """Sums over the simple paths of two and three steps, and the degrees of
    their ends. Each is taken as if the pair itself were not joined.

    The first columns are 0 unless a path makes the pair *close*. The others
    are products of the two ends' degrees. If no hidden unit reads those, the
    scores are factors plus a term of the close pairs.
    """

    kind = 'paths'
    has_sparse_term = True

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        max_degree: float = math.inf,
    ) -> None:
        super().__init__(graph, backend)
        self.max_degree = max_degree
        self.layout = PathGraph.of(graph, max_degree=max_degree)
        counts = COUNTS[self.layout.kind]
        self.weights = lane_weights(self.layout.levels, counts.lanes)
        self.table = field, scale = counts.table()
        terms = scale.new_zeros(len(field), FIELDS)
        self._terms = terms.scatter_add_(1, field, scale).T
        #: How many columns are 0 for a pair that is not close.
        self.num_close = len(counts.columns) + 1
        self.names = self.names_for(self.layout.kind)
        # Paths come before popularity, which only breaks their ties.
        self.start = {
            f'paths.{x.name}': _START.get(x.powers, 0) for x in counts.lanes
        }
        self.start['popularity.unjoined_one*log_degree'] = 0.05
        self.start['popularity.unjoined_one*log_in_degree'] = 0.05

    @staticmethod
    def names_for(kind: int) -> list[str]:
        close = [f'paths.{x}' for x in (*COUNTS[kind].columns, 'close')]
        return close + [f'popularity.unjoined_{x}' for x in degree_names(kind)]

    def state(self) -> dict[str, Any]:
        return {'max_degree': self.max_degree}

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        index = query.pairs(nodes)
        args = query, nodes, self.weights, self.backend
        records = self.layout.list_records(*args)
        close = records[:, CLOSE, None]
        counts = (records @ self._terms).log1p_().mul_(close)
        degrees = degree_columns(self.layout, index, records[:, JOINED])
        found = torch.cat([counts, close, degrees], dim=1)
        return found.unflatten(0, nodes.shape)

    def near(self, query: Query, count: int, is_known: Known) -> list[Tensor]:
        """Returns the popular nodes, and the ends of the likeliest walks. The
        third step leaves only from the likeliest ends of two."""
        # Their late places make the popular nodes fill up a short list.
        popular = self.layout.popular[not query.reverse][: count + 32]
        popular = F.pad(popular, (count // 2, 0), value=-1)
        found = [popular.expand(len(query.node), -1)]
        links = adjacency(self.graph, query.reverse, undirected=True)
        back = adjacency(self.graph, not query.reverse, undirected=True)
        own = adjacency(self.graph, query.reverse).rows(query.node)
        itself = identity_rows(query.node, back.width)

        def step(
            rows: Sparse, along: Sparse, power: float, k: int, skip: Sparse
        ) -> tuple[Tensor, Tensor]:
            degree = along.ptr[rows.column + 1] - along.ptr[rows.column]
            chance = rows.values / degree.clamp(min=1) ** power
            rows = rows._replace(value=chance)
            return rows.top_products(along, k, skip, _MOST_LINKS, self.backend)

        first = links.rows(query.node, _MOST_LINKS)
        ends, chances = step(first, back, 0.5, 2 * count, itself)
        two = Sparse.from_lists(ends, chances, back.width)
        found.append(listed(*step(two, links, 0.5, count, own)))
        if not self.graph.bipartite:
            found.append(listed(*step(first, back, 1, count, own)))
        if self.graph.directed and not self.graph.bipartite:
            arcs = adjacency(self.graph, not query.reverse)
            found.append(listed(*step(itself, arcs, 0, count, own)))
        return found

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        pair = source, target
        return likeliest_paths(self.graph, self.layout, *pair, k, (2, 3))

    def has_factors(self, head: Head) -> bool:
        reads_degrees = head.hidden[self.num_close :].any()
        return len(head.offset) == 1 and not reads_degrees

    def split(self, head: Head) -> tuple[Tensor, PathHead]:
        """Returns the weights of the degrees, and the head of close pairs."""
        bias, linear, hidden, offset, out = head.to(torch.float64)
        layer = torch.cat([linear[None], hidden.T])
        layer = layer[:, : self.num_close].clone()
        far = offset[0].relu() @ out
        layer[:, -1] += torch.cat([-far[None], offset[0]])
        degrees = linear[self.num_close :].clone()
        degrees[0] += bias + far  # The first product is always 1.
        odd = len(out) % 2
        units = F.pad(layer, (0, 0, 0, odd)), F.pad(out, (0, odd))
        return degrees, PathHead(*self.table, *units)

    @staticmethod
    def join(degrees: Tensor, layer: Tensor, out: Tensor) -> Head:
        """Reverses :meth:`split`."""
        head = Head.from_linear(torch.cat([layer[0], degrees.flatten()]))
        hidden = F.pad(layer[1:].T, (0, 0, 0, degrees.numel()))
        offset = torch.zeros_like(out[None])
        return head._replace(hidden=hidden, offset=offset, out=out)

    def _by_degrees(
        self, index: Tensor, joined: Tensor, weight: Tensor
    ) -> Tensor:
        columns = degree_columns(self.layout, index, joined)
        return exact_product(columns, weight[:, None])[:, 0]

    def _unjoining(self, index: Tensor, weight: Tensor) -> Tensor:
        """Returns what the factors miss for pairs that are joined."""
        yes = torch.ones_like(index[0], dtype=torch.bool)
        without = self._by_degrees(index, yes, weight)
        return without - self._by_degrees(index, ~yes, weight)

    def scores(self, query: Query, nodes: Tensor, head: Head) -> Tensor:
        if not self.has_factors(head):
            return super().scores(query, nodes, head)
        weight, close = self.split(head)
        index = query.pairs(nodes)
        args = index, self.weights, close, self.backend
        logits, joined = self.layout.listed(*args)
        logits += self._by_degrees(index, joined, weight)
        return logits.view_as(nodes)

    def factors(self, head: Head) -> tuple[Tensor, Tensor]:
        return degree_factors(self.layout, self.split(head)[0])

    def sparse_logits(self, index: Tensor, head: Head) -> Tensor:
        weight, close = self.split(head)
        args = index, self.weights, close, self.backend
        logits, joined = self.layout.listed(*args)
        logits[joined] += self._unjoining(index[:, joined], weight)
        return logits

    def sparse_rows(
        self, nodes: Tensor, reverse: bool, head: Head
    ) -> SparseRows:
        weight, close = self.split(head)
        args = nodes, reverse, self.weights, close, self.backend
        ptr, column, logits, joined = self.layout.rows(*args)
        at = joined.nonzero()[:, 0]
        row = torch.searchsorted(ptr, at, right=True) - 1
        index = Query(nodes[row], reverse).pairs(column[at, None])
        logits[at] += self._unjoining(index, weight)
        return SparseRows(ptr, column, logits)


class PathHeuristic(Evidence):
    """One classic score of the paths, which ignores their directions."""

    kind = 'path heuristic'
    has_sparse_term = True

    def __init__(
        self, graph: EdgeSet, backend: str = 'auto', *, heuristic: str
    ) -> None:
        super().__init__(graph, backend)
        self.heuristic = heuristic
        self.names = [f'paths.{heuristic}']
        self.layout = PathGraph.of(graph, directed=False)
        self.weights = lane_weights(self.layout.levels, [_LANES[heuristic]])
        if heuristic == 'adamic_adar':
            logs = self.layout.levels.double().clamp(min=2).log()
            self.weights.node[:, :, 0, 0] = 1 / logs
        self._plain = PathHead.plain(self.layout.steps.degree)

    def state(self) -> dict[str, Any]:
        return {'heuristic': self.heuristic}

    def _jaccard(self, index: Tensor, common: Tensor) -> Tensor:
        a, b = (self.layout.degrees(index[end], end)[:, end] for end in (0, 1))
        return common / (a + b - common).clamp(min=1)

    def _values(self, index: Tensor) -> Tensor:
        if self.heuristic == 'three_paths':
            args = index, self.weights, self._plain, self.backend
            return self.layout.listed(*args)[0]
        weight = self.weights.node[0, :, 0, 0]
        sums = self.layout.common(index, weight, self.backend)
        is_jaccard = self.heuristic == 'jaccard'
        return self._jaccard(index, sums) if is_jaccard else sums

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        return self._values(query.pairs(nodes)).view(*nodes.shape, 1)

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        pair = source, target
        length = 3 if self.heuristic == 'three_paths' else 2
        return likeliest_paths(self.graph, self.layout, *pair, k, (length,))

    def has_factors(self, head: Head) -> bool:
        return head.is_linear

    def sparse_logits(self, index: Tensor, head: Head) -> Tensor:
        return self._values(index) * head.linear

    def sparse_rows(
        self, nodes: Tensor, reverse: bool, head: Head
    ) -> SparseRows:
        args = nodes, reverse, self.weights, self._plain, self.backend
        ptr, column, values, _ = self.layout.rows(*args)
        if self.heuristic == 'jaccard':
            own = nodes[torch.repeat_interleave(ptr.diff())]
            index = Query(own, reverse).pairs(column[:, None])
            values = self._jaccard(index, values)
        return SparseRows(ptr, column, values.mul_(head.linear))


class Popularity(Evidence):
    """Products of a function of each end's degrees, its own edge included."""

    kind = 'popularity'

    def __init__(self, graph: EdgeSet, backend: str = 'auto') -> None:
        super().__init__(graph, backend)
        self.layout = PathGraph.of(graph)
        self.names = self.names_for(self.layout.kind)

    @staticmethod
    def names_for(kind: int) -> list[str]:
        return [f'popularity.{x}' for x in degree_names(kind)]

    @classmethod
    def rule(cls, kind: int) -> Head:
        """Returns the head that multiplies 1 plus the log of how many links
        leave the source by the same of how many reach the destination."""
        source = 'one', 'log_degree', 'log_out_degree'
        target = 'one', 'log_degree', 'log_in_degree'
        used = {f'popularity.{a}*{b}' for a in source for b in target}
        return Head.from_linear([name in used for name in cls.names_for(kind)])

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        index = query.pairs(nodes)
        found = degree_columns(self.layout, index, torch.zeros_like(index[0]))
        return found.unflatten(0, nodes.shape)

    def has_factors(self, head: Head) -> bool:
        return head.is_linear

    def factors(self, head: Head) -> tuple[Tensor, Tensor]:
        weight = head.linear.clone()
        weight[0] += head.bias
        return degree_factors(self.layout, weight)
