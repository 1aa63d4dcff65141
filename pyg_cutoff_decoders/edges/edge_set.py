"""A graph that is checked and sorted once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..inputs.indices import read_types
from .containers import read_lone_graph

T = TypeVar('T')


class EdgeSet:
    r"""A graph that is checked and sorted once, for use in loops.

    It is accepted wherever a graph is, and gives the same results. It holds a
    copy of the edges, in their order, and keeps what each function derives
    from them. Under :obj:`batch` nothing is kept.

    .. code-block:: python

        known = EdgeSet(train_edge_index, num_nodes)
        for edges in train_edge_index.split(1024, dim=1):
            loss = sampled_loss(decoder, z, edges, known=known)

    Args:
        edge_index (torch.Tensor or Data): The graph, in any
            :doc:`form </conventions>`. A sparse matrix means its non-zero
            entries.
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations. (default: what the graph states, or
            its largest index plus one)
        edge_type (torch.Tensor, optional): The relation of each edge, of shape
            :obj:`[E]`. (default: that of the graph, if it has one)
    """

    #: The edges, of shape :obj:`[2, E]`. Do not edit them.
    edge_index: Tensor
    #: The relation of each edge, or :obj:`None`.
    edge_type: Tensor | None
    #: The number of nodes, or of sources and of destinations.
    num_nodes: int | tuple[int, int]

    def __init__(
        self, edge_index: Any, num_nodes: Any = None, *, edge_type: Any = None
    ) -> None:
        if edge_type is None:
            edge_type = getattr(edge_index, 'edge_type', None)
        index, size = read_lone_graph(edge_index, num_nodes, weighted=True)
        with torch.inference_mode(False):  # Or training could not use it.
            self.edge_index, self.num_nodes = index.clone(), size
            if edge_type is not None:
                shape = 'edge_type', index.size(1), index.device
                edge_type = read_types(edge_type, *shape).clone()
        self.edge_type = edge_type
        self._kept: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}

    def remember(
        self, key: Hashable, others: tuple[Any, ...], build: Callable[[], T]
    ) -> T:
        """What ``build`` derives from this set and the ``others``. Each
        ``key`` keeps its last result alone.

        :meta private:
        """
        kept = self._kept.get(key)
        if kept is None or kept[0] != others:
            with torch.inference_mode(False):
                kept = self._kept[key] = others, build()
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_kept': {}}

    def __len__(self) -> int:
        return self.edge_index.size(1)

    def __repr__(self) -> str:
        typed = '' if self.edge_type is None else ', typed'
        return f'EdgeSet({len(self)} edges, num_nodes={self.num_nodes}{typed})'
