"""A decoder plus the short paths of its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.keys import contains, decode, encode
from ..ops.factors import Factors, full_dtype, multiply_out
from ..ops.paths import PathGraph
from ..ops.sparse import SparseRows
from ..terms.paths.fit import Sample, draw, fit_paths, fitted_shapes
from ..terms.paths.term import HEURISTICS, PathTerm
from .stock import as_factor_decoder
from .term import TermDecoder, fitting

_FITTED = 'between', 'layer', 'out'


class PathDecoder(TermDecoder):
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
        if heuristic not in (None, *HEURISTICS):
            raise ValueError(
                f"'heuristic' must be None or one of {HEURISTICS} (got "
                f'{heuristic!r})'
            )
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
        if heuristic is None:
            with fitting():
                self._keep(fit_paths(self.paths.graph, self.host_backend))

    def _keep(self, fitted: Sequence[Tensor]) -> None:
        for name, x in zip(_FITTED, fitted, strict=True):
            self.register_buffer(name, x.float().to(self.blend.device))

    @classmethod
    def with_fit(
        cls, graph: EdgeSet, fitted: Sequence[Tensor], backend: str
    ) -> 'PathDecoder':
        """Returns a decoder with a fit that was made elsewhere.

        :meta private:
        """
        self = cls(graph, heuristic=HEURISTICS[0], backend=backend)
        self.heuristic = None
        self.hold(self.graph)
        self._keep(fitted)
        return self

    @property
    def directed(self) -> bool:
        r"""Whether an edge differs from its reverse."""
        return bool(self.graph.directed)

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        if self.directed or self.is_dense:
            return False
        return (
            self.decoder is None or as_factor_decoder(self.decoder).symmetric
        )

    @property
    def is_dense(self) -> bool:
        return self.decoder is not None and not self._wraps_factors()

    @property
    def edge_index(self) -> Tensor:
        r"""The links that paths follow, on the CPU, with both directions of an
        undirected one."""
        return PathGraph.of(self.graph, self.directed).arcs()

    def lay_out(self, graph: EdgeSet) -> None:
        directed = bool(graph.directed) and self.heuristic is None
        self.paths = PathTerm(PathGraph.of(graph, directed), self.heuristic)

    def _fitted(self) -> list[Tensor]:
        names = () if self.heuristic else _FITTED
        return [getattr(self, name).cpu().double() for name in names]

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

    def calibrate(
        self, z: Any, edge_index: Any, *, neg_edge_index: Any = None
    ) -> 'PathDecoder':
        r"""Fits :attr:`mix`, :attr:`scale` and :attr:`offset`, and returns the
        decoder. Either term can get a weight of 0.

        Args:
            z (torch.Tensor): The embeddings, computed from the training edges.
            edge_index (torch.Tensor or Data): The validation links, or a split
                that is labelled with them. None may be in the training graph.
            neg_edge_index (torch.Tensor or Data, optional): Non-edges, as in
                :func:`evaluate_links`. Probabilities then have the base rate
                of the links among all these pairs. (default: :obj:`None`)
        """
        return self.calibrate_on(z, edge_index, neg_edge_index)

    def fit_on(self, z: Any, links: EdgeSet) -> None:
        m = self.graph.shape[1]
        held = links.pair_keys(undirected=not self.directed)
        graph = PathGraph.of(self.graph, self.directed)
        sample = draw(graph, torch.stack(decode(held, m)), self.host_backend)
        drawn = encode(sample.index[0], sample.index[1], m)
        kept = (sample.sign > 0) | ~contains(held, drawn)
        sample = Sample(*(x[..., kept] for x in sample))
        count = int((sample.sign > 0).sum())
        if count == len(sample.sign):
            raise ValueError(
                "The graph and the links in 'edge_index' leave no non-edge to "
                'tell those links from, so nothing can be calibrated; leave '
                "'calibrate' out"
            )
        term = self.term_logits(sample.index, None)
        self.fit_blend(z, sample.index, None, term, sample.loss, count)

    def term_logits(self, index: Tensor, condition: Tensor | None) -> Tensor:
        return self.paths.logits(index, self._fitted(), self.host_backend)

    def term_rows(
        self, nodes: Tensor, transpose: bool, condition: Tensor | None
    ) -> Tensor:
        return self.paths.dense_rows(
            nodes, transpose, self._fitted(), self.host_backend
        )

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        if self.is_dense:
            raise self._no_factors()
        dtype = full_dtype(src.real, dst)
        mix, scale, offset = self.blend.to(src.device, dtype)
        factors = self.paths.factors(self._fitted())
        left, right = (x.to(dtype).to(src.device) for x in factors)
        left = left * scale
        left[:, 0] += offset  # The first column of `right` is all ones.
        if self.decoder is None:
            return Factors(left, right)
        a, b = multiply_out(self._inner().pair_factors(src, dst, batch))
        return Factors(torch.cat([a * mix, left], 1), torch.cat([b, right], 1))

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        args = edge_index.cpu(), self._fitted(), self.host_backend
        return self.paths.sparse(*args) * self.scale

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        args = nodes.cpu(), transpose, self._fitted(), self.host_backend
        rows = self.paths.rows(*args)
        rows.value.mul_(self.scale)
        return rows

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        if graph is None:
            graph = self.graph
            if 'between' in buffers and not graph.bipartite:
                # Without a graph, the size of the fit tells its direction.
                shape = fitted_shapes(True, False)[0]
                graph = graph.replace(
                    directed=buffers['between'].shape == shape
                )
        if graph.directed != self.directed and self._direction_given:
            raise ValueError(
                f'The checkpoint has directed={graph.directed}, but the '
                f"'PathDecoder' was built with directed={self.directed}; "
                f'leave that argument out'
            )
        self.hold(graph)
        if self.heuristic is None and 'between' in buffers:
            shapes = fitted_shapes(self.directed, bool(graph.bipartite))
            for name, shape in zip(_FITTED, shapes, strict=True):
                if (old := getattr(self, name)).shape != shape:
                    setattr(self, name, old.new_zeros(shape))

    def extra_repr(self) -> str:
        options = {'directed': self.directed, 'heuristic': self.heuristic}
        shown = [f'{k}={v!r}' for k, v in options.items() if v]
        return ', '.join([f'num_nodes={self.graph.num_nodes}', *shown])
