"""What the decoders that add a counted term to another decoder share."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.splits import Reader, are_edges, check_split, refuse_leak
from ..edges.state import from_tensors, to_tensors
from ..inputs.checks import check_edge_index, check_number
from ..inputs.embeddings import split_embeddings
from ..ops.factors import Factors, full_dtype
from ..ops.sparse import from_the_start
from ..terms.mix import START, Loss, fit_mix
from .base import FactorDecoder
from .output import edge_output
from .relational import RelationalDecoder
from .replica import evaluating
from .scores import (
    Call,
    CallableScores,
    Scores,
    home_of,
    open_scores,
    resolve,
)
from .stock import as_factor_decoder, has_factors

Self = TypeVar('Self', bound='TermDecoder')


def _blended(place: int, name: str, doc: str) -> Any:
    def put(self: 'TermDecoder', value: float) -> None:
        self.blend[place] = check_number(value, name)

    return property(lambda self: float(self.blend[place]), put, doc=doc)


class TermDecoder(FactorDecoder):
    """``logit = mix * decoder + scale * term + offset``, where the term is
    counted from a graph that this module holds and saves.

    The term is counted on the CPU, wherever ``z`` is. A *condition* is the
    relation or the time of each pair or row, and is ``None`` without either.

    A subclass calls :meth:`hold` in its constructor. It implements
    :meth:`lay_out`, :meth:`term_logits`, :meth:`term_rows` and ``calibrate``.
    """

    has_sparse_term = True
    #: The relations that a condition can name. Then the wrapped decoder gets
    #: the conditions too, as its ``edge_type``.
    num_relations = 0
    #: Whether a condition is a time.
    takes_time = False

    mix = _blended(
        0, 'mix', 'The weight of the decoder: 0.3 until calibrated.'
    )
    scale = _blended(1, 'scale', 'The weight of the term: 1 until calibrated.')
    offset = _blended(2, 'offset', 'The constant: 0 until calibrated.')

    blend: Tensor
    decoder: Any
    #: The graph that is counted, on the CPU.
    graph: EdgeSet

    def __init__(
        self, decoder: Any, backend: str, device: torch.device
    ) -> None:
        decoder = None if decoder is None else resolve(decoder)
        if isinstance(decoder, FactorDecoder):
            decoder.refuse_sparse_term(f"A '{type(self).__name__}'")
        if decoder is not None and has_factors(decoder):
            if not (
                self.num_relations and isinstance(decoder, RelationalDecoder)
            ):
                as_factor_decoder(decoder)  # This refuses edge types.
            own = getattr(decoder, 'backend', 'auto')
            backend = own if backend == 'auto' else backend
        super().__init__(getattr(decoder, 'channels', None), backend=backend)
        self.decoder = decoder
        if isinstance(decoder, Module):
            held = [*decoder.parameters(), *decoder.buffers()]
            device = held[0].device if held else device
        self.register_buffer('blend', torch.tensor(START, device=device))

    def lay_out(self, graph: EdgeSet) -> None:
        """Prepares to count on ``graph``, or raises and changes nothing."""
        raise NotImplementedError

    def term_logits(self, index: Tensor, condition: Tensor | None) -> Tensor:
        """Returns the term of listed pairs. All tensors are on the CPU."""
        raise NotImplementedError

    def term_rows(
        self, nodes: Tensor, transpose: bool, condition: Tensor | None
    ) -> Tensor:
        """Returns the ``[Q, M]`` term of ``nodes`` with every destination, or
        with ``transpose`` every source. All tensors are on the CPU."""
        raise NotImplementedError

    def known_edges(self, timed: bool) -> EdgeSet | None:
        """Returns what a ranking leaves out unless it is told otherwise."""
        return self.graph

    def check_held_out(self, links: EdgeSet, name: str) -> None:
        """Raises if ``links`` cannot be judged, as the term has seen them."""
        undirected = self.graph.directed is False or self.symmetric
        leaked = are_edges(
            links, self.graph, undirected, self.num_relations > 0
        )
        where = f"the graph of the '{type(self).__name__}'"
        remedy = (
            'build it from the training edges alone, and split an undirected '
            "graph with 'is_undirected=True'"
        )
        refuse_leak(links, leaked, name, where, remedy)

    def check_validation(self, links: EdgeSet, name: str) -> None:
        """Raises if the mix cannot be calibrated on ``links``."""
        self.check_held_out(links, name)

    @property
    def is_dense(self) -> bool:
        """Whether a ranking must take whole rows, as the logits are not
        factors plus a sparse term."""
        return True

    @property
    def host_backend(self) -> str:
        """The kernels that count the term on the CPU."""
        return 'auto' if self.backend == 'triton' else self.backend

    def hold(self, graph: EdgeSet, name: str = 'edge_index') -> None:
        """Checks ``graph``, and counts on a copy of it from now on."""
        graph = graph.owned(name, torch.device('cpu'))
        graph.check_direction(name)
        if None in graph.stated_size or graph.bipartite is None:
            graph = graph.replace(bipartite=bool(graph.bipartite))
        with fitting(), torch.inference_mode(False):
            self.lay_out(graph)
        self.graph = graph

    def next_graph(self, graph: Any, num_nodes: Any, **given: Any) -> EdgeSet:
        """Reads the arguments of ``set_graph``. The direction stays, and so do
        the nodes unless the graph states or needs others."""
        old = self.graph
        given['directed'] = old.directed
        new = as_edge_set(graph, 'edge_index', num_nodes, **given)
        if new.bipartite is None:
            new = new.replace(bipartite=old.bipartite)
        if new.bipartite != old.bipartite:
            raise ValueError(
                f"'num_nodes' must be a pair exactly if it was one when the "
                f'decoder was built (got {new.num_nodes}, after '
                f'{old.num_nodes}); build a new decoder for another kind of '
                f'graph'
            )
        if None in new.stated_size:
            sizes = zip(new.stated_size, new.shape, old.shape, strict=True)
            size = tuple(max(b, c) if a is None else a for a, b, c in sizes)
            new = new.replace(stated_size=size)
        return new

    def held_out(self, graph: Any, **given: Any) -> EdgeSet:
        """Reads the validation links of ``calibrate``, which must not leak."""
        name, typed = 'edge_index', self.num_relations > 0
        split = Reader(self.graph).split(graph, name, **given)
        links, (n, m) = split.links, self.graph.shape
        links.index_within(name, n, m, links.edge_index.device)
        undirected = self.graph.directed is False
        if not undirected:
            links.check_direction(name)
        check_split(graph, split, name, undirected or self.symmetric, typed)
        links = links.replace(
            stated_size=(n, m), bipartite=self.graph.bipartite
        )
        links = links.owned(name, torch.device('cpu'))
        links = links.without_dislikes(undirected, typed)
        if not (typed or links.bipartite):
            links = links.select(links.edge_index[0] != links.edge_index[1])
        if len(links) == 0:
            raise ValueError(
                f"'{name}' must hold a validation link (got none)"
            )
        self.check_validation(links, name)
        return links

    def fit_blend(
        self: Self,
        z: Any,
        index: Tensor,
        condition: Tensor | None,
        term: Tensor,
        loss: Loss,
        num_links: int,
    ) -> Self:
        """Fits the mix, the scale and the offset. ``loss`` takes the logits of
        the pairs in ``index``, whose term is ``term``."""
        self.check_embeddings(z)
        logits = torch.zeros_like(term := term.double())
        if self.decoder is not None:
            scores = _open(self.decoder, z, self.graph.batch)
            logits = scores.listed(index, self._types(condition)).cpu()
            if isinstance(scores, CallableScores):
                scores.check_logits()
        if not logits.isfinite().all():
            raise ValueError(
                "The decoder's logits hold NaN or infinity, so they cannot be "
                "calibrated; check 'z'"
            )
        self.blend.copy_(
            fit_mix(loss, torch.stack([logits, term], 1), num_links)
        )
        return self

    def reset_parameters(self) -> None:
        r"""Resets the wrapped decoder and the calibration. The fit of the term
        depends on the graph alone, and stays."""
        reset(self.decoder)
        self.mix, self.scale, self.offset = START

    def _types(self, condition: Tensor | None) -> Tensor | None:
        return condition if self.num_relations else None

    def _wraps_factors(self) -> bool:
        return self.decoder is not None and has_factors(self.decoder)

    def _inner(self) -> Any:
        inner = self.decoder
        if not isinstance(inner, RelationalDecoder):
            inner = as_factor_decoder(inner)
        return evaluating(inner) if inner.training else inner

    def check_embeddings(self, z: Any) -> tuple[Tensor, Tensor | None]:
        size = self.graph.num_nodes
        if isinstance(z, (tuple, list)) and not self.graph.bipartite:
            z = z[0] if len(z) == 2 and z[0] is z[1] else z
        if self._wraps_factors():
            src, dst = self._inner().check_embeddings(z)
        elif self.decoder is None and z is not None:
            src, dst = split_embeddings(z, None, True)
        else:  # A callable's `z` can be anything, so empty rows stand for it.
            like = self.blend
            if self.decoder is not None:
                like = like.to(home_of(z, self.decoder))
            if isinstance(z, Tensor) and z.dtype == torch.float64:
                like = z
            src, dst = (like.new_empty(n, 0) for n in self.graph.shape)
            return src, dst if self.graph.bipartite else None
        if (rows := len(src) if dst is None else (len(src), len(dst))) != size:
            raise ValueError(
                f"'z' has {rows} rows, but the decoder's graph has num_nodes="
                f"{size}; pass the right 'num_nodes', which is a pair for a "
                f"bipartite 'z', or call 'set_graph'"
            )
        return src, dst

    def forward(self, z: Any, edge_index: Any, sigmoid: bool = True) -> Tensor:
        r"""See :meth:`FactorDecoder.forward`."""
        return self.score(z, edge_index, sigmoid, None)

    @torch.compiler.disable
    def score(
        self, z: Any, edge_index: Any, sigmoid: bool, condition: Tensor | None
    ) -> Tensor:
        """Returns ``forward``'s result, under a checked ``condition``."""
        src, dst = self.check_embeddings(z)
        index = check_edge_index(edge_index, 'edge_index', src)
        index = from_the_start(index, src, dst)
        args = src, dst, index, self.graph.batch, self.backend
        return edge_output(self._logits(z, *args, condition), src, sigmoid)

    def pair_logits(
        self, src: Tensor, dst: Tensor | None, *args: Any
    ) -> Tensor:
        if self.decoder is not None and not self._wraps_factors():
            raise self._no_factors()
        return self._logits(None, src, dst, *args)

    def _logits(
        self,
        z: Any,
        src: Tensor,
        dst: Tensor | None,
        index: Tensor,
        batch: Any,
        backend: str,
        condition: Tensor | None = None,
    ) -> Tensor:
        dtype = full_dtype(src.real, dst)
        mix, scale, offset = self.blend.to(src.device, dtype)
        term = self.term_logits(index.cpu(), _on_cpu(condition))
        logits = torch.addcmul(offset, term.to(dtype).to(src.device), scale)
        if self.decoder is None:
            return logits
        if (types := self._types(condition)) is not None:
            types = types.to(index.device)
        if not self._wraps_factors():
            inner = Call(self.decoder)(z, index, types)
        elif isinstance(self.decoder, RelationalDecoder) and types is not None:
            triples = torch.cat([index, types[None]])
            inner = self._inner().triple_logits(src, dst, triples, backend)
        else:
            inner = self._inner().pair_logits(src, dst, index, batch, backend)
        return logits + mix * inner

    def _no_factors(self) -> TypeError:
        return TypeError(
            f"The logits of this '{type(self).__name__}' have no factors; use "
            f"'forward', 'top_links', 'rank_links' or 'evaluate_links'"
        )

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        raise self._no_factors()

    def forward_all(self, z: Any, sigmoid: bool = True) -> Tensor:
        r"""See :meth:`FactorDecoder.forward_all`."""
        if not self.is_dense:
            return super().forward_all(z, sigmoid)
        ids = (torch.arange(n, device='cpu') for n in self.graph.shape)
        index = torch.cartesian_prod(*ids).T
        return self.score(z, index, sigmoid, None).view(self.graph.shape)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, x in to_tensors(self.graph).items():
            destination[f'{prefix}graph_{name}'] = x

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any
    ) -> None:
        start = f'{prefix}graph_'
        keys = [key for key in state_dict if key.startswith(start)]
        saved = {key[len(start) :]: state_dict.pop(key) for key in keys}
        own = {
            name: state_dict[prefix + name]
            for name in self._buffers
            if prefix + name in state_dict
        }
        graph = from_tensors(saved, self.graph) if saved else None
        self.prepare_to_load(graph, own)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        """Takes a checkpoint's ``graph``, if it has one, before its
        ``buffers`` are copied in. A subclass resizes its own here."""
        if graph is not None:
            self.hold(graph)


class TermScores:
    """The :class:`Scores` of a :class:`TermDecoder`."""

    def __init__(self, decoder: TermDecoder, z: Any, batch: Any) -> None:
        self.decoder, self.inner = decoder, None
        self.mix, self.scale, self.offset = decoder.blend.tolist()
        if decoder.decoder is not None and self.mix != 0:
            self.inner = _open(decoder.decoder, z, batch)

    def _mixed(self, term: Tensor, like: Tensor) -> Tensor:
        term = term.to(like.device, torch.float64, copy=True)
        return term.mul_(self.scale).add_(self.offset)

    def listed(self, index: Tensor, condition: Tensor | None) -> Tensor:
        term = self.decoder.term_logits(index.cpu(), _on_cpu(condition))
        out = self._mixed(term, index)
        if self.inner is not None:
            inner = self.inner.listed(index, self.decoder._types(condition))
            out.add_(inner.to(out.device), alpha=self.mix)
        return out

    def rows(
        self,
        nodes: Tensor,
        transpose: bool,
        condition: Tensor | None,
        needed: Tensor,
    ) -> Tensor:
        term = self.decoder.term_rows(
            nodes.cpu(), transpose, _on_cpu(condition)
        )
        out = self._mixed(term, nodes)
        if self.inner is not None:
            types = self.decoder._types(condition)
            inner = self.inner.rows(nodes, transpose, types, needed)
            out.add_(inner.to(out.device), alpha=self.mix)
        return out


def _open(decoder: Any, z: Any, batch: Any) -> Scores:
    # `fit_links` wraps paths in a history.
    if isinstance(decoder, TermDecoder):
        return TermScores(decoder, z, batch)
    return open_scores(decoder, z, batch)


def _on_cpu(condition: Tensor | None) -> Tensor | None:
    return None if condition is None else condition.cpu()


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """Shields a fit from the caller's autograd and autocast."""
    with torch.no_grad(), torch.autocast('cpu', enabled=False):
        yield
