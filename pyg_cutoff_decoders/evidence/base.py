"""What a kind of evidence has to offer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..ops.edge import score_edges
from ..ops.factors import Factors
from ..ops.sparse import SparseRows
from .head import Head

Self = TypeVar('Self', bound='Evidence')

#: Says which of the ``[Q, C]`` candidates, or of all, are known answers.
Known = Callable[[Query, Tensor | None], Tensor]

# The values of columns that are held at a time, unless one query has more.
_HELD = 1 << 23

#: Each class of evidence, by the ``kind`` under which files store it.
KINDS: dict[str, type['Evidence']] = {}


class Reason(NamedTuple):
    """A path from a source to a destination as labels, and a line about it.
    A reason that is no path has no nodes."""

    nodes: tuple[Any, ...]
    text: str


class Edit(NamedTuple):
    """How a graph lost some of its links and nodes, or was renumbered."""

    #: Which of the links are left. They keep their order.
    kept: Tensor
    #: For each side, the index that each node had, or -1 for a new node.
    origins: Sequence[Tensor]
    #: For each side, the index that each old node has, or -1 if it is gone.
    places: Sequence[Tensor]

    def moves(self, end: int) -> bool:
        """Returns whether the nodes of a side have changed."""
        same = torch.arange(len(self.places[end]), device='cpu')
        return not self.origins[end].equal(same)

    def rows(self, x: Tensor, end: int) -> Tensor:
        """Returns a side's rows in the new order, with zeros for new nodes."""
        if not self.moves(end):
            return x
        origin = self.origins[end].to(x.device)
        if len(x) == 0:
            return x.new_zeros(len(origin), *x.shape[1:])
        out = x.index_select(0, origin.clamp(min=0))
        return out.index_fill_(0, (origin < 0).nonzero()[:, 0], 0)


class Evidence:
    """Numbers that a graph gives about any pair of nodes, called its columns.

    Evidence holds nothing that a fit of its head learns, and never changes.
    It takes and returns tensors on the CPU. A subclass states its ``kind``,
    its ``names`` and :meth:`columns`. Its constructor takes the graph, the
    backend, and by keyword whatever :meth:`state` returns.
    """

    kind: ClassVar[str]
    #: A name for each column. A stored name never changes its meaning. The
    #: part before a dot names the column's share in an explanation.
    names: Sequence[str]
    #: A simple rule that a fit starts from, as the weights of some columns.
    start: Mapping[str, float] = {}
    #: The columns that no fit may read. They keep their first weights.
    fixed: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if 'kind' in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, graph: EdgeSet, backend: str = 'auto') -> None:
        self.graph = graph
        self.backend = backend

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        """Returns the ``[Q, C, F]`` columns of the ``[Q, C]`` candidates."""
        raise NotImplementedError

    @property
    def first_head(self) -> Head:
        """The linear head with the weights :attr:`start`."""
        return Head.from_linear([self.start.get(x, 0.0) for x in self.names])

    def near(self, query: Query, count: int, is_known: Known) -> list[Tensor]:
        """Returns lists of the candidates that it finds likely, best first.
        Each has about ``count`` for each query, and is padded with -1. By
        default they come from whole rows under the :attr:`first_head`."""
        live = ~is_known(query, None)
        rows = self.rows(query, self.first_head, live).float()
        best = rows.masked_fill_(~live, -torch.inf).topk(
            min(count, live.size(1))
        )
        return [best.indices.where(best.values > -torch.inf, -1)]

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        """Returns at most ``k`` reasons for a link, the strongest first."""
        return []

    def state(self) -> dict[str, Any]:
        """Returns its settings and rules, as plain values and tensors."""
        return {}

    @classmethod
    def from_state(
        cls,
        graph: EdgeSet,
        backend: str,
        state: dict[str, Any],
        device: torch.device,
    ) -> 'Evidence':
        """Reverses :meth:`state`, for a predictor on ``device``."""
        return cls(graph, backend, **state)

    def on(self: Self, graph: EdgeSet) -> Self:
        """Returns the same settings and rules on another graph."""
        return type(self)(graph, self.backend, **self.state())

    def recounted(self, graph: EdgeSet) -> 'Evidence':
        """Returns :meth:`on` for a part of its graph, without any trace of the
        other links. A head can then learn to find those."""
        return self.on(graph)

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> 'Evidence':
        """Returns :meth:`on`, for its own graph followed by more links and
        nodes. ``x`` holds any features that came with them, for each side."""
        return self.on(graph)

    def edited(self, graph: EdgeSet, edit: Edit) -> 'Evidence':
        """Returns :meth:`on`, for what an ``edit`` made of its own graph. It
        must keep no row of a node that is gone."""
        return self.on(graph)

    def replace(self: Self, **fields: Any) -> Self:
        """Returns a shallow copy with other attributes."""
        twin = copy.copy(self)
        vars(twin).update(fields)
        return twin

    # A subclass overrides the rest only to be faster.

    def scores(self, query: Query, nodes: Tensor, head: Head) -> Tensor:
        """Returns what ``head`` makes of :meth:`columns`."""
        return score_columns(self.columns, query, nodes, head, self.backend)

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        """Returns :meth:`scores` of all candidates, as ``[Q, M]``. Entries
        outside the mask ``needed`` may hold any finite value."""
        if not self.has_factors(head):
            return self.scores(query, all_nodes(self.graph, query), head)
        left, right = self.factors(head)
        own, other = (right, left) if query.reverse else (left, right)
        out = exact_product(own[query.node], other.T)
        first = 0
        while self.has_sparse_term and first < len(out):
            rows = self.sparse_rows(query.node[first:], query.reverse, head)
            row = first + torch.repeat_interleave(rows.ptr.diff())
            out[row, rows.column] += rows.value
            first += len(rows.ptr) - 1
        return out

    #: Whether its factors leave a sparse term.
    has_sparse_term = False

    def has_factors(self, head: Head) -> bool:
        """Returns whether its scores are the product of :meth:`factors`, plus
        any sparse term. The scan then ranks them without whole rows."""
        return False

    def factors(self, head: Head) -> tuple[Tensor, Tensor]:
        """Returns float64 factors of the sources and of the destinations. By
        default they hold only the bias."""
        n, m = self.graph.shape
        return head.bias.double().expand(n, 1), head.bias.double().new_ones(
            m, 1
        )

    def sparse_logits(self, index: Tensor, head: Head) -> Tensor:
        """See :meth:`FactorDecoder.sparse_logits`."""
        raise NotImplementedError

    def sparse_rows(
        self, nodes: Tensor, reverse: bool, head: Head
    ) -> SparseRows:
        """See :meth:`FactorDecoder.sparse_rows`."""
        raise NotImplementedError


def score_columns(
    columns: Callable[[Query, Tensor], Tensor],
    query: Query,
    nodes: Tensor,
    head: Head,
    backend: str,
) -> Tensor:
    """Applies ``head`` to the ``columns`` of a band of queries at a time."""
    out = nodes.new_empty(nodes.shape, dtype=torch.float64)
    step = max(1, _HELD // max(1, nodes.size(1) * len(head.linear)))
    for first in range(0, len(nodes), step):
        band = slice(first, first + step)
        some = query.select(band)
        found = columns(some, nodes[band])
        out[band] = head.score(found, some.edge_type, backend)
    return out


def shift_of(graph: EdgeSet) -> int:
    """Returns where the destinations begin if all nodes are in one range."""
    return graph.shape[0] if graph.bipartite else 0


def all_nodes(graph: EdgeSet, query: Query) -> Tensor:
    """Returns every candidate of each query, as a ``[Q, M]`` view."""
    nodes = torch.arange(graph.shape[not query.reverse], device='cpu')
    return nodes.expand(len(query.node), -1)


def row_products(
    left: Tensor, right: Tensor, index: Tensor, backend: str
) -> Tensor:
    """Returns the product of the two rows of each pair in ``index``."""
    return score_edges(Factors(left, right), index, backend)


def exact_product(x: Tensor, matrix: Tensor) -> Tensor:
    """Returns ``x @ matrix`` for a thin ``x``. Unlike a matrix product, it
    rounds equal rows alike, so that ties stay ties."""
    out = x[:, :1] * matrix[0]
    for k in range(1, len(matrix)):
        out += x[:, k : k + 1] * matrix[k]
    return out
