"""Neighbours by links: nodes are alike if they are linked to the same ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ..base import Edit
from ..sparse.matrix import adjacency, identity_rows, longest_within
from .alike import Alike, AlikeEvidence


class Neighbours(AlikeEvidence):
    """See :class:`AlikeEvidence`. A directed graph has lists for both ends.

    Args:
        graph: The links.
        backend: The kernels.
        size: The length of a list.
        walks: The most walks of two steps for the lists of one end. The
            largest hubs are passed over to keep to that.
        lists: The lists, if they are not to be counted.
    """

    kind = 'neighbours'
    likeness = 'has links like those of'

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        size: int = 64,
        walks: float = 2**31,
        lists: Sequence[Sequence[Tensor]] | None = None,
    ) -> None:
        self.settings: dict[str, Any] = {'size': size, 'walks': walks}
        if lists is None:
            ends = [0, 1] if graph.directed or graph.bipartite else [0]
            lists = [
                self._count(
                    graph,
                    backend,
                    end,
                    torch.arange(graph.shape[end], device='cpu'),
                )
                for end in ends
            ]
        super().__init__(graph, backend, [Alike(*x) for x in lists])

    def _count(
        self, graph: EdgeSet, backend: str, end: int, nodes: Tensor
    ) -> Alike:
        links = adjacency(graph, bool(end))
        back = adjacency(graph, not end)
        scale = links.ptr.diff().clamp(min=1).float().rsqrt()
        node, shared = links.rows(nodes).top_products(
            back,
            self.settings['size'],
            identity_rows(nodes, back.width),
            longest_within(back.ptr.diff(), self.settings['walks']),
            backend,
            scale,
        )
        return Alike.of(node, shared.mul_(scale[nodes, None]))

    def state(self) -> dict[str, Any]:
        return self.settings | {'lists': self.lists}

    def on(self, graph: EdgeSet) -> 'Neighbours':
        return Neighbours(graph, self.backend, **self.settings)

    def _renewed(
        self, graph: EdgeSet, old: Sequence[Alike], ends: Sequence[Tensor]
    ) -> 'Neighbours':
        """Counts only the lists of the ``ends`` of some links again."""
        lists = []
        for end, alike in enumerate(old):
            nodes = torch.cat([*ends]) if self.is_symmetric else ends[end]
            nodes = nodes[nodes >= 0].unique()
            found = self._count(graph, self.backend, end, nodes)
            lists.append(alike.renewed(graph.shape[end], nodes, found))
        return Neighbours(graph, self.backend, **self.settings, lists=lists)

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> 'Neighbours':
        ends = graph.edge_index[:, len(self.graph) :].unbind()
        return self._renewed(graph, self._own_lists, ends)

    def edited(self, graph: EdgeSet, edit: Edit) -> 'Neighbours':
        lost = self.graph.edge_index[:, ~edit.kept]
        ends = [edit.places[end][lost[end]] for end in (0, 1)]
        lists = [
            x.edited(edit, end)[0] for end, x in enumerate(self._own_lists)
        ]
        return self._renewed(graph, lists, ends)

    @property
    def _own_lists(self) -> list[Alike]:
        return [self.ends[end] for end in range(len(self.lists))]
