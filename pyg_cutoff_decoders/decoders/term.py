"""What the decoders that add a counted term to another decoder share."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn.inits import reset

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.held_out import LinkKind, admit
from ..edges.negatives import NAME, read_negatives
from ..edges.seen import Seen
from ..edges.splits import Reader
from ..edges.state import from_tensors, to_tensors
from ..inputs.checks import check_edge_index, check_number
from ..inputs.embeddings import merge_sides, split_embeddings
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
        start = list(self._start)
        self.blend[place] = start[place] = check_number(value, name)
        self._start = tuple(start)

    return property(lambda self: float(self.blend[place]), put, doc=doc)


class TermDecoder(FactorDecoder):
    """``logit = mix * decoder + scale * term + offset``, where the term is
    counted from a graph that this module holds and saves.

    The term is counted on the CPU, wherever ``z`` is. A *condition* is the
    relation or the time of each pair or row, and is ``None`` without either.

    A subclass calls :meth:`hold` in its constructor. It implements
    :meth:`lay_out`, :meth:`term_logits`, :meth:`term_rows` and :meth:`fit_on`.
    The functions know it as a :class:`GraphHolder`.
    """

    has_sparse_term = True
    #: The relations that a condition can name. Then the wrapped decoder gets
    #: the conditions too, as its ``edge_type``.
    num_relations = 0
    # What `reset_parameters` restores. Assigning a value changes it.
    _start: tuple[float, ...] = START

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

    def fit_on(self, z: Any, links: EdgeSet) -> None:
        """Fits the blend, and whatever else it can, on validation links."""
        raise NotImplementedError

    def has_seen(self) -> Seen:
        return Seen(self.graph, f"the '{type(self).__name__}'")

    def known_edges(self, timed: bool) -> Any:
        return next(iter(self.has_seen().known(timed)), None)

    def open_scores(self, z: Any, batch: Any) -> Scores:
        return TermScores(self, z, batch)

    @property
    def is_dense(self) -> bool:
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

    def calibrate_on(
        self: Self, z: Any, graph: Any, negatives: Any, **given: Any
    ) -> Self:
        """Does the work of ``calibrate``, for links with the ``given`` types
        or times."""
        self.check_embeddings(z)
        name, seen = 'edge_index', self.has_seen()
        reader = Reader(self.graph)
        split = reader.labelled(graph, name, **given)
        links = self._on_graph(split.links, name)
        if seen.fit is None:
            links = links.replace(time=None)
        kind = LinkKind.of(self.graph, self.num_relations > 0)
        held = admit(split._replace(links=links), name, seen, kind)
        others = None
        if negatives is not None:
            others = read_negatives(negatives, held, reader).pairs
            others = self._on_graph(others, NAME)
            if len(others) == 0:
                raise ValueError(f"'{NAME}' must hold a pair (got none)")
        with fitting():
            self.fit_on(z, held.links)
            if others is not None:
                self._fit_base_rate(z, held.links, others)
        return self

    def _on_graph(self, pairs: EdgeSet, name: str) -> EdgeSet:
        """Returns ``pairs`` on the CPU, if they fit the graph's nodes."""
        graph = self.graph
        pairs.index_within(name, *graph.shape, pairs.edge_index.device)
        if graph.directed is not False:
            pairs.check_direction(name)
        return pairs.replace(
            stated_size=graph.shape,
            bipartite=graph.bipartite,
            edge_type=self._types(pairs.edge_type),
        ).owned(name, torch.device('cpu'))

    def _fit_base_rate(self, z: Any, links: EdgeSet, others: EdgeSet) -> None:
        """Scales and shifts the logits by a logistic regression of ``links``
        against ``others`` (Platt, 1999)."""
        scores = self.open_scores(z, self.graph.batch)
        logits = torch.cat(
            [
                scores.listed(
                    x.edge_index, x.edge_type if x.time is None else x.time
                )
                for x in (links, others)
            ]
        )
        label = torch.zeros_like(logits)
        label[: len(links)] = 1

        def loss(x: Tensor) -> tuple[float, Tensor]:
            total = binary_cross_entropy_with_logits(x, label, reduction='sum')
            return float(total) / len(links), (x.sigmoid() - label) / len(
                links
            )

        terms = torch.stack([torch.zeros_like(logits), logits], dim=1)
        _, scale, offset = fit_mix(loss, terms, len(links)).tolist()
        self.blend.mul_(scale)[2] += offset

    def fit_blend(
        self,
        z: Any,
        index: Tensor,
        condition: Tensor | None,
        term: Tensor,
        loss: Loss,
        num_links: int,
    ) -> None:
        """Fits the mix, the scale and the offset. ``loss`` takes the logits of
        the pairs in ``index``, whose term is ``term``."""
        logits = torch.zeros_like(term := term.double())
        if self.decoder is not None:
            scores = self.wrapped_scores(z, self.graph.batch)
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

    def reset_parameters(self) -> None:
        r"""Resets the wrapped decoder and the calibration. The fit of the term
        depends on the graph alone, and stays. So does a value that was
        assigned to :attr:`mix`, :attr:`scale` or :attr:`offset`."""
        reset(self.decoder)
        self.mix, self.scale, self.offset = self._start

    def wrapped_scores(self, z: Any, batch: Any) -> Scores:
        """Returns the scores of the wrapped decoder alone."""
        if isinstance(self.decoder, TermDecoder):
            return self.decoder.open_scores(z, batch)
        return open_scores(self.decoder, z, batch, self.blend.device)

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
        z = z if self.graph.bipartite else merge_sides(z)
        if self._wraps_factors():
            src, dst = self._inner().check_embeddings(z)
        elif self.decoder is None and z is not None:
            src, dst = split_embeddings(z, None, True)
        else:  # A callable's `z` can be anything, so empty rows stand for it.
            like = self.blend
            if self.decoder is not None:
                like = like.to(home_of(z, self.decoder, like.device))
            if isinstance(z, Tensor) and z.dtype == torch.float64:
                like = z
            src, dst = (like.new_empty(n, 0) for n in self.graph.shape)
            return src, dst if self.graph.bipartite else None
        rows = len(src) if dst is None else (len(src), len(dst))
        # A node of a directed graph may have an embedding for either end.
        by_end = self.graph.directed is not False and rows == self.graph.shape
        if rows != size and not by_end:
            raise ValueError(
                f"'z' has {rows} rows, but the decoder's graph has num_nodes="
                f"{size}; pass the right 'num_nodes', or call 'set_graph'. A "
                f"pair as 'z' needs a pair as 'num_nodes' for two sets of "
                f"nodes, or 'directed=True' for one"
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
            self.inner = decoder.wrapped_scores(z, batch)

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


def _on_cpu(condition: Tensor | None) -> Tensor | None:
    return None if condition is None else condition.cpu()


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """Shields a fit from the caller's autograd and autocast."""
    with torch.no_grad(), torch.autocast('cpu', enabled=False):
        yield
