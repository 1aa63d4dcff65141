"""A decoder plus the short paths of its graph."""

import math
from typing import Any

from torch import Tensor

from ...decoders.stock import as_factor_decoder
from ...edges.edge_set import EdgeSet, as_edge_set
from ...inputs.checks import check_choice
from ..base import Evidence
from ..decoder import EvidenceDecoder
from ..examples import Lists, shuffled
from ..fit import fitting
from ..head import Head
from .arrays import DIRECTED
from .columns import degree_names
from .evidence import HEURISTICS, PathHeuristic, Paths
from .fit import LOSS, draw_pairs, fit_paths, idle_head
from .layout import PathGraph


class PathDecoder(EvidenceDecoder):
    r"""Adds the training graph's own short paths to a trained decoder.

    .. math::
        \mathrm{logit}(i, j) = \mathrm{mix} \cdot \mathrm{decoder}(i, j)
        + \mathrm{scale} \cdot \mathrm{paths}(i, j) + \mathrm{offset}

    .. code-block:: python

        model.decoder = PathDecoder(train_data, decoder=model.decoder)
        model.decoder.calibrate(z, val_data)

    :math:`\mathrm{paths}` is a small function of a pair's simple paths of
    length 2 and 3 and of its degrees, all taken as if the pair were not
    joined. The constructor fits it on the training edges, with a seed of its
    own. The paths are counted on the CPU for every device, in memory linear in
    nodes plus edges. See :doc:`/links`.

    :obj:`decoder` is always used as in evaluation mode, and gets gradients.
    Assign another to it to try that with the same fit, and calibrate again.
    The :meth:`state_dict` holds both the fit and the graph.

    Args:
        edge_index (torch.Tensor or Data): The *training* edges, in any
            :doc:`form </conventions>`.
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
        decoder (FactorDecoder or callable, optional): The trained decoder,
            which may be PyG's own or any callable
            :obj:`(z, edge_index) -> logits`. Without one, :obj:`z` may be
            :obj:`None`. (default: :obj:`None`)
        directed (bool, optional): If set to :obj:`True`, tells the
            orientations of a path apart, and sees a pair's reverse arc.
            (default: what the graph or a loaded checkpoint states, or else
            :obj:`False`. It is needed if only some edges have their reverse.)
        heuristic (str, optional): :obj:`"common_neighbors"`,
            :obj:`"jaccard"`, :obj:`"adamic_adar"`,
            :obj:`"resource_allocation"` or :obj:`"three_paths"`. That score,
            which ignores directions, is then :math:`\mathrm{paths}`, and
            nothing is fitted. (default: :obj:`None`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    between: Tensor
    layer: Tensor
    out: Tensor
    loss = staticmethod(LOSS)
    _direction_given = False

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        decoder: Any = None,
        *,
        directed: bool | None = None,
        heuristic: str | None = None,
        backend: str = 'auto',
    ) -> None:
        check_choice(heuristic, 'heuristic', (None, *HEURISTICS))
        graph = as_edge_set(
            edge_index, 'edge_index', num_nodes, directed=directed
        )
        if directed and graph.bipartite:
            raise ValueError(
                f"'directed' must be left out for two sets of nodes (got True "
                f'beside num_nodes={graph.num_nodes}); for one set, pass one '
                f"number as 'num_nodes', even if 'z' is a pair"
            )
        super().__init__(decoder, backend, graph.edge_index.device)
        self.heuristic = None if heuristic is None else str(heuristic)
        self._direction_given = directed is not None
        if graph.directed is None:
            graph = graph.owned('edge_index')
            if graph.reciprocity() == 'some':
                graph.check_direction('edge_index')
                raise ValueError(
                    "'edge_index' lists only some edges in both directions; "
                    "pass 'directed=True' if it is directed. If it is not, "
                    "split it with 'is_undirected=True' in 'RandomLinkSplit', "
                    "or pass 'directed=False'"
                )
            graph = graph.replace(directed=False)
        self.hold(graph)
        if isinstance(self.evidence, Paths):
            with fitting():
                self._keep(self.evidence, fit_paths(self.evidence))

    def _keep(self, paths: Paths, head: Head) -> None:
        """Stores ``head`` as the matrix between the two ends' degrees, and as
        the two layers for close pairs."""
        degrees, close = paths.split(head)
        between = degrees.view(math.isqrt(len(degrees)), -1)
        self.store(between=between, layer=close.layer, out=close.out)

    @property
    def head(self) -> Head:
        """:meta private:"""
        if self.heuristic is not None:
            return Head.from_linear([1.0])
        fitted = self.between, self.layer, self.out
        return Paths.join(*(x.cpu().double() for x in fitted))

    @property
    def directed(self) -> bool:
        r"""Whether an edge differs from its reverse."""
        return bool(self.graph.directed)

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        if self.directed or self.is_dense:
            return False
        inner = self.decoder
        return inner is None or as_factor_decoder(inner).symmetric

    @property
    def edge_index(self) -> Tensor:
        r"""The links that paths follow, on the CPU, with both directions of an
        undirected one."""
        return PathGraph.of(self.graph).arcs()

    def count(self, graph: EdgeSet) -> Evidence:
        args = graph, self.host_backend
        if self.heuristic is None:
            return Paths(*args)
        return PathHeuristic(*args, heuristic=self.heuristic)

    def set_graph(
        self, edge_index: Any, num_nodes: Any = None
    ) -> 'PathDecoder':
        r"""Swaps in a newer or another graph, and keeps what was fitted.

        Args:
            edge_index (torch.Tensor or Data): The edges.
            num_nodes (int or (int, int), optional): The number of nodes.
                (default: what the graph states, or else the old number, or
                more if the indices need that)
        """
        self.hold(self.next_graph(edge_index, num_nodes))
        return self

    def validation_lists(self, z: Any, links: EdgeSet) -> list[Lists]:
        links = shuffled(links, typed=self.num_relations > 0)
        lists = draw_pairs(self.term, links, links)
        if not lists.log_count[:, 1:].isfinite().any():
            raise ValueError(
                "The graph and the links in 'edge_index' leave no non-edge to "
                'tell those links from, so nothing can be calibrated; leave '
                "'calibrate' out"
            )
        return [lists]

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        if graph is None:
            graph = self.graph
            if 'between' in buffers and not graph.bipartite:
                # Without a graph, the size of the fit tells its direction.
                size = len(degree_names(DIRECTED))
                directed = buffers['between'].numel() == size
                graph = graph.replace(directed=directed)
        if graph.directed != self.directed and self._direction_given:
            raise ValueError(
                f'The checkpoint has directed={graph.directed}, but the '
                f"'PathDecoder' was built with directed={self.directed}; "
                f'leave that argument out'
            )
        self.hold(graph)
        paths = self.evidence
        width = len(self.head.linear)
        if isinstance(paths, Paths) and width != len(paths.names):
            self._keep(paths, idle_head(paths))

    def extra_repr(self) -> str:
        options = {'directed': self.directed, 'heuristic': self.heuristic}
        shown = [f'{k}={v!r}' for k, v in options.items() if v]
        return ', '.join([f'num_nodes={self.graph.num_nodes}', *shown])
