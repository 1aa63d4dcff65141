"""The scores of the spectrum as evidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ...edges.splits import are_edges
from ..base import Edit, Evidence, Known, row_products
from ..head import Head
from ..sparse.matrix import adjacency
from .fit import Eigenpairs, Settings, fit_spectrum

# Among more nodes than this, whole rows cost more than all other evidence.
_MOST_NODES = 2**14
# With fewer links for each node, the other evidence finds the same candidates.
_DENSE = 32


class Spectrum(Evidence):
    """The score of the autoencoder in closed form, as it is and on a log
    scale.

    Args:
        graph: The links.
        backend: The kernels.
        settings: The fields of :class:`Settings`.
        pairs: The fields of :class:`Eigenpairs`, if they are not to be fitted.
        fitted: How many of the graph's first links those stand for. The later
            ones are added to their ends' rows, so that taking them out again
            leaves no trace. By default there are none.
    """

    kind = 'spectrum'
    names = ['spectrum.score', 'spectrum.log_score']
    start = {'spectrum.score': 0.1}

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        settings: Sequence[Any],
        pairs: Sequence[Any] | None = None,
        fitted: int | None = None,
    ) -> None:
        super().__init__(graph, backend)
        self.settings = Settings(*settings)
        if pairs is None:
            pairs = fit_spectrum(graph, self.settings, backend)
        self.pairs = Eigenpairs(*pairs)
        self.fitted = len(graph) if fitted is None else fitted

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        pairs = self.pairs
        if self.fitted < len(self.graph):
            rows = torch.arange(len(self.graph), device='cpu')
            pairs = pairs._replace(scales=self._scales(self.graph))
            pairs = _with_links(pairs, self.graph, rows >= self.fitted, 1)
        return pairs.factors(self.settings)

    def _scales(self, graph: EdgeSet) -> list[Tensor]:
        ends = range(len(self.pairs.rows))
        degrees = (adjacency(graph, bool(end)).ptr.diff() for end in ends)
        return [
            x.clamp(min=1)[:, None].float() ** self.settings.power
            for x in degrees
        ]

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        index = query.pairs(nodes)
        if len(self.pairs.rows) == 1:  # The same bits for both directions.
            index = torch.stack(index.aminmax(dim=0))
        score = row_products(*self._factors, index, self.backend).view_as(
            nodes
        )
        return torch.stack([score, (100 * score).asinh()], dim=2)

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        if not head.is_linear or head.linear[1] != 0:
            return super().rows(query, head, needed)
        left, right = self._factors
        own, other = (right, left) if query.reverse else (left, right)
        rows = own[query.node] @ other.T
        return rows.mul_(float(head.linear[0])).add_(float(head.bias))

    def near(self, query: Query, count: int, is_known: Known) -> list[Tensor]:
        size = self.graph.shape[not query.reverse]
        if size > _MOST_NODES or len(self.graph) < _DENSE * size:
            return []
        return super().near(query, count, is_known)

    def state(self) -> dict[str, Any]:
        fields = 'settings', 'pairs', 'fitted'
        return {name: getattr(self, name) for name in fields}

    def on(self, graph: EdgeSet) -> 'Spectrum':
        return Spectrum(graph, self.backend, settings=self.settings)

    def _with(self, graph: EdgeSet, **changes: Any) -> 'Spectrum':
        return Spectrum(graph, self.backend, **self.state() | changes)

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> 'Spectrum':
        """Keeps the eigenvectors."""

        def grown(sides: list[Tensor], value: float) -> list[Tensor]:
            return [
                F.pad(x, (0, 0, 0, size - len(x)), value=value)
                for x, size in zip(sides, graph.shape, strict=False)
            ]

        values, rows, scales = self.pairs
        pairs = values, grown(rows, 0), grown(scales, 1)
        return self._with(graph, pairs=pairs)

    def edited(self, graph: EdgeSet, edit: Edit) -> 'Spectrum':
        """Keeps the eigenvectors, and takes each fitted link that is gone out
        of its ends' rows."""
        kept = edit.kept[: self.fitted]
        pairs = self.pairs
        if not kept.all():
            first = self.graph.select(slice(self.fitted))
            pairs = _with_links(pairs, first, ~kept, -1)
        rows = [edit.rows(x, end) for end, x in enumerate(pairs.rows)]
        scales = [
            edit.rows(x, end).clamp(min=1)
            for end, x in enumerate(pairs.scales)
        ]
        pairs = Eigenpairs(pairs.values, rows, scales)
        return self._with(graph, pairs=pairs, fitted=int(kept.sum()))


def _with_links(
    pairs: Eigenpairs, graph: EdgeSet, chosen: Tensor, sign: int
) -> Eigenpairs:
    """Adds the ``chosen`` links to their ends' rows, or with the ``sign`` -1
    takes them out. A pair that has other links too is passed over."""
    values, old, scales = pairs
    symmetric = len(old) == 1
    links = graph.select(chosen.nonzero()[:, 0]).without_dislikes(False)
    is_end = chosen.new_zeros(max(graph.shape))
    is_end[links.edge_index if symmetric else links.edge_index[0]] = True
    is_near = is_end.index_select(0, graph.edge_index[0])
    others = graph.select((is_near & ~chosen).nonzero()[:, 0])
    links = links.select(~are_edges(links, others, symmetric))
    inverse = sign * values / values.square().clamp(min=0.01)
    rows = []
    for end, own in enumerate(old):
        steps = adjacency(links, bool(end))
        weight = scales[end - 1][steps.column, 0] ** -2
        sums = steps._replace(value=weight).times(old[end - 1])
        rows.append(sums.mul_(inverse).add_(own))
    return Eigenpairs(values, rows, scales)
