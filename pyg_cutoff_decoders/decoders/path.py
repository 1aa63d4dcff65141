"""Logits that are low rank plus sparse."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.nn.inits import reset

from ..edges.containers import read_edges, read_lone_graph, unwrap
from ..edges.keys import contains, decode, encode, union
from ..inputs.checks import check_edge_index, check_number
from ..inputs.devices import workplace
from ..inputs.embeddings import Embedding, split_embeddings
from ..kernels import walks
from ..ops.edge import score_edges
from ..ops.factors import Factors, full_dtype, multiply_out
from ..ops.paths import PathGraph
from ..ops.sparse import SparseRows, from_the_start
from ..terms.paths.fit import Sample, draw, fit_mixture, fit_paths
from ..terms.paths.term import HEURISTICS, PathTerm
from .base import FactorDecoder
from .output import edge_output
from .replica import evaluating, uncompiled
from .stock import as_factor_decoder

# The mix, the scale and the offset before calibration.
_START = 0.3, 1.0, 0.0


def _blended(place: int, doc: str) -> Any:
    def put(self: 'PathDecoder', value: float) -> None:
        self.blend[place] = check_number(
            value, ('mix', 'scale', 'offset')[place]
        )

    return property(lambda self: float(self.blend[place]), put, doc=doc)


class PathDecoder(FactorDecoder):
    r"""Adds the training graph's own short paths to a trained decoder.

    .. math::
        \mathrm{logit}(i, j) = \mathrm{mix} \cdot \mathrm{decoder}(i, j)
        + \mathrm{scale} \cdot \mathrm{paths}(i, j) + \mathrm{offset}

    .. code-block:: python

        model.decoder = PathDecoder(train_edge_index, num_nodes, model.decoder)
        model.decoder.calibrate(z, val_edge_index)

    :math:`\mathrm{paths}` is a small function of a pair's simple paths of
    length 2 and 3 and of its degrees, all taken as if the pair were not
    joined. The constructor fits it on the training edges, with a seed of its
    own. Memory is linear in nodes plus edges. See :doc:`/links`.

    :obj:`decoder` is always used as in evaluation mode, and gets gradients.
    Assign another to it to try that with the same fit, and calibrate again.
    The :meth:`state_dict` holds what was fitted, and not the graph.

    Args:
        edge_index (torch.Tensor or Data): The *training* edges, in any
            :doc:`form </conventions>`.
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
        decoder (FactorDecoder or InnerProductDecoder, optional): The trained
            decoder. Without one, :obj:`z` may be :obj:`None`.
            (default: :obj:`None`)
        directed (bool, optional): If set to :obj:`True`, tells the
            orientations of a path apart, and sees a pair's reverse arc.
            (default: :obj:`False`)
        heuristic (str, optional): :obj:`"common_neighbors"`,
            :obj:`"jaccard"`, :obj:`"adamic_adar"`,
            :obj:`"resource_allocation"` or :obj:`"three_paths"`. That score,
            which ignores directions, is then :math:`\mathrm{paths}`, and
            nothing is fitted. (default: :obj:`None`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    mix = _blended(0, 'The weight of the decoder: 0.3 until calibrated.')
    scale = _blended(1, 'The weight of the paths: 1 until calibrated.')
    offset = _blended(2, 'The constant: 0 until calibrated.')

    blend: Tensor

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        decoder: InnerProductDecoder | None = None,
        *,
        directed: bool = False,
        heuristic: str | None = None,
        backend: str = 'auto',
    ) -> None:
        if heuristic not in (None, *HEURISTICS):
            raise ValueError(
                f"'heuristic' must be None or one of {HEURISTICS} (got "
                f'{heuristic!r})'
            )
        inner = None if decoder is None else as_factor_decoder(decoder)
        if inner is not None:
            inner.refuse_sparse_term("Another 'PathDecoder'")
            backend = inner.backend if backend == 'auto' else backend
        super().__init__(getattr(inner, 'channels', None), backend=backend)
        self.decoder = None if decoder is None else uncompiled(decoder)
        self.directed, self.heuristic = bool(directed), heuristic
        index, size = read_lone_graph(edge_index, num_nodes, weighted=True)
        self._adopt(index, size)
        held = [] if inner is None else [*inner.parameters(), *inner.buffers()]
        device = [*held, index][0].device
        self.register_buffer('blend', torch.tensor(_START, device=device))
        if heuristic is None:
            with _fitting():
                fitted = fit_paths(self._graph, self._fit_backend())
                for name, x in zip(
                    ('between', 'layer', 'out'), fitted, strict=True
                ):
                    self.register_buffer(name, x.float().to(device))

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        inner = self.decoder
        return (self.heuristic is not None or not self.directed) and (
            inner is None or as_factor_decoder(inner).symmetric
        )

    @property
    def edge_index(self) -> Tensor:
        r"""The graph, on the CPU, with both directions of an undirected
        edge."""
        return self._graph.arcs()

    def _adopt(self, index: Tensor, size: int | tuple[int, int]) -> None:
        with torch.inference_mode(False):
            self._graph = PathGraph(index.cpu(), size, self.directed)
            graph = self._graph
            if self.heuristic is not None and graph.kind == walks.DIRECTED:
                graph = PathGraph(index.cpu(), size, False)
            self._terms = {
                torch.device('cpu'): PathTerm(graph, self.heuristic)
            }

    def _fit_backend(self) -> str:
        return 'auto' if self.backend == 'triton' else self.backend

    def _term(self, device: torch.device) -> PathTerm:
        device = workplace(device)
        if device not in self._terms:
            graph = self._terms[torch.device('cpu')].graph.to(device)
            self._terms[device] = PathTerm(graph, self.heuristic)
        return self._terms[device]

    def _fitted(self, device: torch.device) -> list[Tensor]:
        names = () if self.heuristic else ('between', 'layer', 'out')
        return [getattr(self, x).to(workplace(device)).double() for x in names]

    def _inner(self) -> FactorDecoder:
        inner = as_factor_decoder(self.decoder)
        return evaluating(inner) if inner.training else inner

    def __getstate__(self) -> dict[str, Any]:
        cpu = torch.device('cpu')
        return super().__getstate__() | {'_terms': {cpu: self._terms[cpu]}}

    def reset_parameters(self) -> None:
        r"""Resets the wrapped decoder and the calibration. The fit of the
        paths depends on the graph alone, and stays."""
        reset(self.decoder)
        self.mix, self.scale, self.offset = _START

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
        old = self._graph.size
        held = unwrap(edge_index, 'edge_index')
        if num_nodes is None and held.num_nodes is None and held.shape is None:
            needed = read_lone_graph(held, (None, None))[1]
            assert isinstance(needed, tuple)
            sizes = tuple(map(max, self._graph.shape, needed))
            num_nodes = sizes if isinstance(old, tuple) else max(sizes)
        elif num_nodes is None and isinstance(old, tuple):
            num_nodes = held.shape
        index, size = read_lone_graph(held, num_nodes, weighted=True)
        if isinstance(size, tuple) != isinstance(old, tuple):
            raise ValueError(
                f"'num_nodes' must be a pair exactly if it was one when the "
                f'decoder was built (got {size}, after {old}); build a new '
                f'decoder for another kind of graph'
            )
        self._adopt(index, size)
        return self

    def calibrate(self, z: Embedding | None, edge_index: Any) -> 'PathDecoder':
        r"""Fits :attr:`mix`, :attr:`scale` and :attr:`offset`, and returns the
        decoder. Either term can get a weight of 0.

        Args:
            z (torch.Tensor): The embeddings, computed from the training edges.
            edge_index (torch.Tensor): Validation edges, none of which may be
                in the training graph.
        """
        src, dst = self.check_embeddings(z)
        graph, m = self._graph, self._graph.shape[1]
        with _fitting():
            held = self._held_out(
                read_edges(edge_index, 'edge_index', *graph.shape, src).cpu()
            )
            sample = draw(
                graph, torch.stack(decode(held, m)), self._fit_backend()
            )
            keep = (sample.sign > 0) | ~contains(
                held, encode(sample.index[0], sample.index[1], m)
            )
            sample = Sample(
                sample.index[:, keep], sample.sign[keep], sample.weight[keep]
            )
            paths = self._paths(sample.index, self._fit_backend())
            logits = torch.zeros_like(paths)
            if self.decoder is not None:
                logits = self._decoded(
                    src, dst, sample.index.to(src.device), None
                )
            terms = torch.stack([logits.cpu().double(), paths], dim=1)
            if not terms.isfinite().all():
                raise ValueError(
                    "The decoder's logits hold NaN or infinity, so they "
                    "cannot be calibrated; check 'z'"
                )
            self.blend.copy_(
                fit_mixture(sample, terms, terms.new_tensor(_START))
            )
        return self

    def _held_out(self, index: Tensor) -> Tensor:
        graph, m = self._graph, self._graph.shape[1]
        index = index[:, index[0] != index[1] + graph.shift]
        if graph.kind == walks.SYMMETRIC:
            index = torch.cat([index, index.flip(0)], dim=1)
        held = union(encode(index[0], index[1], m))
        if len(held) == 0:
            raise ValueError(
                "'edge_index' must hold a validation edge (got none)"
            )
        arcs = graph.arcs()
        if (
            len(leaked := held[contains(encode(arcs[0], arcs[1], m), held)])
            > 0
        ):
            pair = [int(x[0]) for x in decode(leaked, m)]
            raise ValueError(
                f"'edge_index' holds the pair {pair}, which is an edge of the "
                f'training graph; calibrate on held-out edges, and build the '
                f'decoder from the training edges alone'
            )
        return held

    def check_embeddings(self, z: Any) -> tuple[Tensor, Tensor | None]:
        size = self._graph.size
        if z is None and self.decoder is None:
            sizes = size if isinstance(size, tuple) else (size,)
            src, *rest = (self.blend.new_empty(n, 0) for n in sizes)
            return src, rest[0] if rest else None
        if self.decoder is None:
            src, dst = split_embeddings(z, None, True)
        else:
            src, dst = as_factor_decoder(self.decoder).check_embeddings(z)
        if (rows := len(src) if dst is None else (len(src), len(dst))) != size:
            raise ValueError(
                f"'z' has {rows} rows, but the decoder's graph has num_nodes="
                f"{size}; pass the right 'num_nodes', which is a pair for a "
                f"bipartite 'z', or call 'set_graph'"
            )
        return src, dst

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        dtype = full_dtype(src.real, dst)
        mix, scale, offset = self.blend.to(src.device, dtype)
        left, right = (
            x.to(dtype).to(src.device)
            for x in self._term(src.device).factors(self._fitted(src.device))
        )
        left = left * scale
        left[:, 0] += offset  # The first column of `right` is all ones.
        if self.decoder is not None:
            a, b = multiply_out(self._inner().pair_factors(src, dst, batch))
            left, right = (
                torch.cat([a * mix, left], 1),
                torch.cat([b, right], 1),
            )
        return Factors(left, right)

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        device = edge_index.device
        index, fitted = edge_index.to(workplace(device)), self._fitted(device)
        return (
            self._term(device).sparse(index, fitted, self.backend) * self.scale
        )

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        term, fitted = self._term(nodes.device), self._fitted(nodes.device)
        rows = term.rows(
            nodes.to(workplace(nodes.device)), transpose, fitted, self.backend
        )
        rows.value.mul_(self.scale)
        return rows

    def _paths(self, index: Tensor, backend: str) -> Tensor:
        device = index.device
        index = index.to(workplace(device))
        return self._term(device).logits(index, self._fitted(device), backend)

    def _decoded(
        self,
        src: Tensor,
        dst: Tensor | None,
        index: Tensor,
        batch: Tensor | None,
    ) -> Tensor:
        factors = self._inner().pair_factors(src, dst, batch)
        return score_edges(factors, index, self.backend)

    @torch.compiler.disable
    def _score(
        self,
        z: Embedding,
        edge_index: Tensor,
        sigmoid: bool,
        batch: Tensor | None,
    ) -> Tensor:
        # Not through the factors, which have a row for every node.
        src, dst = self.check_embeddings(z)
        index = check_edge_index(edge_index, 'edge_index', src)
        index, dtype = (
            from_the_start(index, src, dst),
            full_dtype(src.real, dst),
        )
        mix, scale, offset = self.blend.to(src.device, dtype)
        logits = self._paths(index, self.backend).to(dtype).to(src.device)
        logits = torch.addcmul(offset, logits, scale)
        if self.decoder is not None:
            logits = logits + mix * self._decoded(src, dst, index, batch)
        return edge_output(logits, src, sigmoid)

    def extra_repr(self) -> str:
        options = {'directed': self.directed, 'heuristic': self.heuristic}
        shown = [f'{k}={v!r}' for k, v in options.items() if v]
        return ', '.join([f'num_nodes={self._graph.size}', *shown])


@contextlib.contextmanager
def _fitting() -> Iterator[None]:
    with torch.no_grad(), torch.autocast('cpu', enabled=False):
        yield
