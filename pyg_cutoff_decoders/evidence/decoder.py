"""What the decoders that add evidence to another decoder share."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from ..decoders.base import FactorDecoder
from ..decoders.output import edge_output
from ..decoders.relational import MAX_RELATIONS, RelationalDecoder
from ..decoders.replica import evaluating
from ..decoders.scores import Call, Query, home_of, resolve
from ..decoders.stock import as_factor_decoder, has_factors
from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.labels import find
from ..edges.seen import Seen
from ..edges.state import from_tensors, to_tensors
from ..inputs.checks import (
    check_count,
    check_edge_index,
    check_number,
    check_range,
)
from ..inputs.embeddings import merge_sides, split_embeddings
from ..inputs.indices import read_times, read_types
from ..ops.factors import Factors, full_dtype, multiply_out
from ..ops.sparse import SparseRows, from_the_start
from ..pairs.space import refuse_types
from ..pickles import with_version, without_version
from .base import Evidence
from .calibration import calibrate
from .examples import Lists
from .fit import START, Loss, fitting, softmax_loss
from .head import Head
from .logits import Logits
from .scorer import Scorer

Self = TypeVar('Self', bound='EvidenceDecoder')

_CPU = torch.device('cpu')
# A loss gives the rows of `z`, which are not enough for a wrapped callable.
_NO_Z = object()


def _blended(place: int, name: str, doc: str) -> Any:
    def put(self: 'EvidenceDecoder', value: float) -> None:
        start = list(self._start)
        self.blend[place] = start[place] = check_number(value, name)
        self._start = tuple(start)

    return property(lambda self: float(self.blend[place]), put, doc=doc)


class EvidenceDecoder(FactorDecoder):
    """``logit = mix * decoder + scale * term + offset``, where the *term* is a
    head on the evidence of a graph that this module holds and saves.

    The term is counted on the CPU, wherever ``z`` is. The wrapped decoder may
    be another of these, and gets the types and the times that it takes.

    A subclass keeps its fit in buffers, and implements :meth:`count`,
    :attr:`head` and :meth:`validation_lists`.
    """

    has_sparse_term = True
    #: The relations that its own evidence tells apart, or 0.
    own_relations = 0
    #: The loss under which its blend is calibrated.
    loss: Loss = staticmethod(softmax_loss)
    # What `reset_parameters` restores. Assigning a value changes it.
    _start: tuple[float, ...] = START

    mix = _blended(0, 'mix', "The decoder's weight: 0.3 until calibrated.")
    scale = _blended(1, 'scale', "The term's weight: 1 until calibrated.")
    offset = _blended(2, 'offset', 'The constant: 0 until calibrated.')

    blend: Tensor
    decoder: Any
    evidence: Evidence

    def __init__(
        self, decoder: Any, backend: str, device: torch.device
    ) -> None:
        decoder = None if decoder is None else resolve(decoder)
        if decoder is not None and has_factors(decoder):
            is_typed = isinstance(decoder, RelationalDecoder)
            is_nested = isinstance(decoder, EvidenceDecoder)
            if not (is_nested or is_typed and self.own_relations):
                who = f"A '{type(self).__name__}'"
                as_factor_decoder(decoder).refuse_sparse_term(who)
            if backend == 'auto':
                backend = getattr(decoder, 'backend', 'auto')
        super().__init__(getattr(decoder, 'channels', None), backend=backend)
        self.decoder = decoder
        if isinstance(decoder, Module):
            held = [*decoder.parameters(), *decoder.buffers()]
            device = held[0].device if held else device
        self.register_buffer('blend', torch.tensor(START, device=device))

    def count(self, graph: EdgeSet) -> Evidence:
        """Returns the evidence of ``graph``, under the settings of the fit."""
        raise NotImplementedError

    @property
    def head(self) -> Head:
        """The head that the buffers hold."""
        raise NotImplementedError

    def validation_lists(self, z: Any, links: EdgeSet) -> list[Lists]:
        """Returns what the blend is calibrated on. With none it is reset."""
        raise NotImplementedError

    @property
    def graph(self) -> EdgeSet:
        """The graph that is counted, on the CPU."""
        return self.evidence.graph

    @property
    def host_backend(self) -> str:
        """The kernels that count the term on the CPU."""
        return 'auto' if self.backend == 'triton' else self.backend

    @property
    def term(self) -> Scorer:
        """The term, before it is scaled."""
        evidence = self.evidence.replace(backend=self.host_backend)
        return Scorer([evidence], self.head)

    @property
    def nested(self) -> 'EvidenceDecoder | None':
        """The wrapped decoder, if it has evidence too."""
        inner = self.decoder
        is_nested = isinstance(inner, EvidenceDecoder) and has_factors(inner)
        return inner if is_nested else None

    @property
    def num_relations(self) -> int:
        """The relations that it tells apart, or 0."""
        if self.own_relations or self.nested is None:
            return self.own_relations
        return self.nested.num_relations

    def wrapped_scores(self, z: Any, batch: Any) -> Scorer | None:
        """Returns the logits of the wrapped decoder alone, if there is one."""
        if self.decoder is None or self.nested is not None:
            return self.nested and self.nested.open_scores(z, batch)
        graph = self.graph
        if batch is not graph.batch:
            graph = graph.replace(batch=batch)
        args = self.decoder, z, self.own_relations > 0, self.blend.device
        return Scorer([Logits(graph, *args)], Head.from_linear([1.0]))

    def open_scores(self, z: Any, batch: Any) -> Scorer:
        """Returns all of its logits, under one head."""
        mix, scale, offset = self.blend.tolist()
        term = self.term.times(scale, plus=offset)
        wrapped = self.wrapped_scores(z, batch)
        if wrapped is None:
            return term
        return Scorer.sum(term, wrapped.times(mix))

    def own_seen(self) -> Seen:
        """Returns what its own evidence has seen."""
        return Seen(self.graph, f"the '{type(self).__name__}'")

    def has_seen(self) -> Seen:
        own = self.own_seen()
        return own.beside(self.nested.has_seen()) if self.nested else own

    @property
    def is_dense(self) -> bool:
        is_plain = self.decoder is None or self._wraps_factors()
        if not is_plain or self.nested is not None:
            return True
        return not self.term.has_factors

    def checked(self, graph: EdgeSet) -> EdgeSet:
        """Returns a checked copy of ``graph`` to count on."""
        graph = graph.owned('edge_index', _CPU)
        graph.check_direction('edge_index')
        if None in graph.stated_size or graph.bipartite is None:
            graph = graph.replace(bipartite=bool(graph.bipartite))
        if self.own_relations:
            self.checked_types(graph.edge_type, len(graph))
        return graph

    def hold(self, graph: EdgeSet) -> None:
        """Counts on ``graph`` from now on, or raises and changes nothing."""
        with fitting():
            self.evidence = self.count(self.checked(graph))

    def store(self, **buffers: Tensor) -> None:
        """Registers the buffers of a fit, with floats in float32."""
        for name, x in buffers.items():
            x = x.float() if x.is_floating_point() else x
            self.register_buffer(name, x.contiguous().to(self.blend.device))

    def next_graph(self, graph: Any, num_nodes: Any, **given: Any) -> EdgeSet:
        """Reads the arguments of ``set_graph``. The direction stays, and so do
        the nodes unless the graph states or needs others."""
        old = self.graph
        given['directed'] = old.directed
        typed = self.own_relations > 0
        new = as_edge_set(graph, 'edge_index', num_nodes, typed=typed, **given)
        old.check_times(new.time, 'edge_index', new.time_dtype)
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
        if typed and old.relations is not None and new.edge_type is not None:
            types = new.edge_type
            if new.relations is not None:
                wanted = [old.schema.full_relation(x) for x in new.relations]
                types = find(old.relations, wanted, 'relation').to(types)[
                    types
                ]
            new = new.replace(edge_type=types, relations=old.relations)
        return new

    def calibrate(
        self: Self,
        z: Any,
        edge_index: Any,
        *,
        edge_type: Any = None,
        time: Any = None,
        neg_edge_index: Any = None,
    ) -> Self:
        r"""Fits :attr:`mix`, :attr:`scale` and :attr:`offset`, and returns the
        decoder. Either term can get a weight of 0.

        Args:
            z (torch.Tensor): The embeddings, computed from the training edges.
            edge_index (torch.Tensor or Data): The validation links, or a split
                that is labelled with them. They must not
                :doc:`leak </conventions>`.
            edge_type (torch.Tensor, optional): The relation of each, for a
                decoder with relations. (default: that of the graph)
            time (torch.Tensor, optional): The time of each, with a history.
                (default: that of the graph, or else after the last event)
            neg_edge_index (torch.Tensor or Data, optional): Non-edges, as in
                :func:`evaluate_links`. Probabilities then have the base rate
                of the links among all these pairs. (default: :obj:`None`)
        """
        self.check_embeddings(z)
        self._refuse_unused(edge_type, time)
        given = {'edge_type': edge_type, 'time': time}
        with fitting():
            blend = calibrate(self, z, edge_index, neg_edge_index, given)
        self.blend.copy_(self.blend.new_tensor(blend))
        return self

    def reset_parameters(self) -> None:
        r"""Resets the wrapped decoder and the calibration. The fit of the term
        depends on the graph alone, and stays. So does a value that was
        assigned to :attr:`mix`, :attr:`scale` or :attr:`offset`."""
        reset(self.decoder)
        self.mix, self.scale, self.offset = self._start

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

    def _refuse_unused(self, edge_type: Any, time: Any) -> None:
        if not self.num_relations:
            refuse_types(edge_type)
        self.has_seen().check_time(time)

    def checked_types(self, edge_type: Any, count: int) -> Tensor:
        """Returns the relations of ``count`` triples, on the CPU."""
        if isinstance(edge_type, Tensor):
            edge_type = edge_type.cpu()
        types = read_types(edge_type, 'edge_type', count, _CPU)
        check_range(types, 'edge_type', self.num_relations, noun='relations')
        return types

    @torch.compiler.disable
    def forward(
        self,
        z: Any,
        edge_index: Any,
        sigmoid: bool = True,
        *,
        edge_type: Any = None,
        time: Any = None,
    ) -> Tensor:
        r"""Scores the given pairs.

        Args:
            z (torch.Tensor): The embeddings, or :obj:`None` without a decoder.
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, E]`.
            sigmoid (bool, optional): If set to :obj:`False`, returns logits.
                (default: :obj:`True`)
            edge_type (torch.Tensor, optional): The relation of each pair, or
                of all, for a decoder with relations. (default: :obj:`None`)
            time (torch.Tensor or float, optional): The time of each pair, or
                of all, with a history. Only the events strictly before it are
                read. (default: after the last event)
        """
        self._refuse_unused(edge_type, time)
        src, dst = self.check_embeddings(z)
        index = check_edge_index(edge_index, 'edge_index', src)
        index = from_the_start(index, src, dst)
        if self.num_relations:
            edge_type = self.checked_types(edge_type, index.size(1))
        if time is not None:
            time = read_times(time, 'time', index.size(1), _CPU)
        args = src, dst, index, self.graph.batch, self.backend
        logits = self._logits(z, *args, edge_type, time)
        return edge_output(logits, src, sigmoid)

    def pair_logits(
        self, src: Tensor, dst: Tensor | None, *args: Any
    ) -> Tensor:
        return self._logits(_NO_Z, src, dst, *args)

    def _logits(
        self,
        z: Any,
        src: Tensor,
        dst: Tensor | None,
        index: Tensor,
        batch: Any,
        backend: str,
        edge_type: Tensor | None = None,
        time: Tensor | None = None,
    ) -> Tensor:
        """Returns logits that pass gradients on to the wrapped decoder."""
        dtype = full_dtype(src.real, dst)
        mix, scale, offset = self.blend.to(src.device, dtype)
        types = None
        if self.own_relations:
            edge_type = self.checked_types(edge_type, index.size(1))
            types = edge_type.to(index.device)
        query = Query(index[0], False, edge_type, time)
        term = self.term.scores(query, index[1, :, None])[:, 0]
        logits = torch.addcmul(offset, term.to(dtype).to(src.device), scale)
        if self.decoder is None:
            return logits
        if self.nested is not None:
            args = z, src, dst, index, batch, backend, edge_type, time
            inner = self.nested._logits(*args)
        elif not self._wraps_factors():
            if z is _NO_Z:
                raise self._no_factors()
            inner = Call(self.decoder)(z, index, types)
        elif types is not None:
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
        if self.is_dense:
            raise self._no_factors()
        dtype = full_dtype(src.real, dst)
        mix, scale, offset = self.blend.tolist()
        factors = self.evidence.factors(self.head.times(scale, plus=offset))
        left, right = (x.to(dtype).to(src.device) for x in factors)
        if self.decoder is None:
            return Factors(left, right)
        a, b = multiply_out(self._inner().pair_factors(src, dst, batch))
        return Factors(torch.cat([a * mix, left], 1), torch.cat([b, right], 1))

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return self.term.times(self.scale).sparse_logits(edge_index)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        return self.term.times(self.scale).sparse_rows(nodes, transpose)

    def forward_all(self, z: Any, sigmoid: bool = True) -> Tensor:
        r"""See :meth:`FactorDecoder.forward_all`."""
        if not self.is_dense:
            return super().forward_all(z, sigmoid)
        ids = (torch.arange(n, device='cpu') for n in self.graph.shape)
        index = torch.cartesian_prod(*ids).T
        return self.forward(z, index, sigmoid=sigmoid).view(self.graph.shape)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state['graph'] = state.pop('evidence').graph  # The rest is derived.
        return with_version(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = without_version(state)
        graph = state.pop('graph')
        super().__setstate__(state)
        self.hold(graph)

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        twin: Any = object.__new__(type(self))
        memo[id(self)] = twin
        memo[id(self.evidence)] = self.evidence  # It never changes.
        vars(twin).update(copy.deepcopy(super().__getstate__(), memo))
        return twin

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
        for name, x in own.items():
            state_dict[prefix + name] = x
        super()._load_from_state_dict(state_dict, prefix, *args)

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        """Takes a checkpoint's ``graph``, if it has one, before its
        ``buffers`` are copied in. A subclass resizes its own here, and
        brings older ones up to date."""
        if graph is not None:
            self.hold(graph)


def count_relations(graph: EdgeSet, decoder: Any, given: Any) -> int:
    """Returns the ``given`` number of relations, or else that of the graph and
    of the wrapped decoder."""
    device = graph.edge_index.device
    types = read_types(graph.edge_type, 'edge_type', len(graph), device)
    check_range(types, 'edge_type', MAX_RELATIONS, noun='relations')
    own = 0
    if isinstance(decoder, (RelationalDecoder, EvidenceDecoder)):
        own = decoder.num_relations
    elif decoder is not None and has_factors(decoder):
        raise TypeError(
            f"'decoder' must take edge types, as 'RelationalDecoder' or a "
            f"callable '(z, edge_index, edge_type) -> logits' does (got "
            f"'{type(decoder).__name__}')"
        )
    if given is None:
        given = max(1, len(graph.relation_names()))
        given = given if graph.relations else max(given, own)
    count = check_count(given, 'num_relations', 1, MAX_RELATIONS)
    if 0 < own < count:
        raise ValueError(
            f"'decoder' must have the graph's {count} relations (got {own})"
        )
    return count
