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
from ..base import Evidence, Known, moved_rows, row_products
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
    ) -> None:
        super().__init__(graph, backend)
        self.settings = Settings(*settings)
        if pairs is None:
            pairs = fit_spectrum(graph, self.settings, backend)
        self.pairs = Eigenpairs(*pairs)

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        return self.pairs.factors(self.settings)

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
        return {'settings': self.settings, 'pairs': self.pairs}

    def _with(self, graph: EdgeSet, pairs: Eigenpairs | None) -> 'Spectrum':
        return Spectrum(
            graph, self.backend, settings=self.settings, pairs=pairs
        )

    def on(self, graph: EdgeSet) -> 'Spectrum':
        return self._with(graph, None)

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> 'Spectrum':
        """Keeps the eigenvectors, and adds each new link to its ends' rows."""
        values, old, _ = self.pairs
        ends = range(len(old))
        rows = [
            F.pad(old[end], (0, 0, 0, graph.shape[end] - len(old[end])))
            for end in ends
        ]
        degrees = [adjacency(graph, bool(end)).ptr.diff() for end in ends]
        scales = [
            x.clamp(min=1)[:, None].float() ** self.settings.power
            for x in degrees
        ]
        new = graph.select(slice(len(self.graph), None)).without_dislikes(
            False
        )
        new = new.select(~are_edges(new, self.graph, len(old) == 1))
        index = new.edge_index.unique(dim=1)
        inverse = values / values.square().clamp(min=0.01)
        steps = [
            rows[-end][index[end]] / scales[-end][index[end]].square()
            for end in (0, 1)
        ]
        for end in 0, 1:
            rows[-end].index_add_(0, index[end], steps[1 - end] * inverse)
        return self._with(graph, Eigenpairs(values, rows, scales))

    def renumbered(self, graph: EdgeSet, index: Tensor) -> 'Spectrum':
        values, rows, scales = self.pairs
        rows = [moved_rows(x, index) for x in rows]
        scales = [moved_rows(x, index).clamp(min=1) for x in scales]
        return self._with(graph, Eigenpairs(values, rows, scales))
