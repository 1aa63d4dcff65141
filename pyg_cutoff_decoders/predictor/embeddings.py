"""A decoder's logits, as evidence that can be stored and can take new
nodes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.cutoff import CutoffDecoder
from ..decoders.relational import RelationalDecoder
from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..evidence.base import Edit, Evidence
from ..evidence.head import Head
from ..evidence.logits import Logits
from ..evidence.neighbours.scaling import FeatureMap
from ..inputs.devices import workplace
from ..kernels.pairs import expand, offsets, pointers
from ..ops.factors import Factors
from ..ops.ranks import look_up
from ..ops.sparse import SparseRows, read_rows, term_entries
from ..storage import moved
from .encoder import Encoder


class ArcDecoder(CutoffDecoder):
    """A cutoff that maps the destination, and so sees directions. Stored
    predictors of a directed graph may have one."""

    symmetric = factors_in_place = False

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__(channels, **options)
        self.turn = torch.nn.Parameter(torch.zeros(channels, channels))

    def compute_factors(self, z: Tensor) -> Factors:
        right = z + z @ self.turn * z.size(1) ** -0.5
        return super().compute_factors(z)._replace(right=right)


# The decoders that are stored as their arguments and their `state_dict`.
_MODULES: dict[str, tuple[Any, tuple[str, ...]]] = {
    'cutoff': (CutoffDecoder, ('channels', 'negative_channels')),
    'arcs': (ArcDecoder, ('channels', 'negative_channels')),
    'relational': (RelationalDecoder, ('num_relations', 'channels', 'form')),
    'product': (InnerProductDecoder, ()),
}


def is_plainly(decoder: Any, cls: type) -> bool:
    """Returns whether ``decoder`` is a ``cls`` that overrides nothing."""
    return isinstance(decoder, cls) and not any(
        hasattr(cls, name) and not name.startswith('__')
        for child in type(decoder).__mro__
        if child not in cls.__mro__
        for name in vars(child)
    )


def _taken(x: Tensor, origin: Tensor) -> Tensor:
    """Returns the rows ``origin`` of ``x``, and their mean in place of -1."""
    origin = origin.to(x.device)
    is_old = origin >= 0
    rows = x[origin[is_old]]
    mean = rows.sum(dim=0) / max(1, len(rows))
    out = mean.expand(len(origin), *mean.shape).clone()
    out[is_old] = rows
    return out


class Embeddings(Logits):
    """Constant :class:`Logits`. A new node gets its row of ``z`` from the
    ``encoder``, if there is one, and otherwise the mean row."""

    kind = 'embeddings'
    encoder: Encoder | None = None

    @property
    def module_kind(self) -> str | None:
        """The name under which a file holds the decoder, unless it is code."""
        kinds = _MODULES.items()
        found = (k for k, (cls, _) in kinds if is_plainly(self.decoder, cls))
        return next(found, None)

    def state(self) -> dict[str, Any]:
        decoder = self.decoder
        if (kind := self.module_kind) is None:  # Only a pickle can hold this.
            return {'code': decoder, 'z': self.z, 'typed': self.typed}
        options = {name: getattr(decoder, name) for name in _MODULES[kind][1]}
        if kind == 'relational':
            options['cone'] = decoder.cone is not None
        encoder = self.encoder and self.encoder._asdict()
        if encoder:
            encoder['maps'] = [x and x._asdict() for x in encoder['maps']]
        weights = dict(decoder.state_dict())
        module = {'kind': kind, 'options': options, 'state': weights}
        return {'decoder': module, 'z': self.z, 'encoder': encoder}

    @classmethod
    def from_state(
        cls,
        graph: EdgeSet,
        backend: str,
        state: dict[str, Any],
        device: torch.device,
    ) -> 'Embeddings':
        if 'code' in state:
            z = moved(state['z'], device)
            z = tuple(z) if isinstance(z, list) else z
            return cls(graph, state['code'], z, state['typed'], device)
        kind = state['decoder']['kind']
        weights = state['decoder']['state']
        with torch.random.fork_rng([]):
            decoder = _MODULES[kind][0](**state['decoder']['options'])
        decoder.to(next((x.dtype for x in weights.values()), None))
        decoder.load_state_dict(weights)
        # The factors of a product are in float64.
        home = workplace(device) if kind == 'product' else device
        z = moved(state['z'], home)
        z = tuple(z) if isinstance(z, list) else z
        rows = (len(z),) * 2 if isinstance(z, Tensor) else tuple(map(len, z))
        if rows != graph.shape:
            raise ValueError('The embeddings do not fit the graph')
        decoder.to(device).eval()
        self = cls(graph, decoder, z, kind == 'relational', device)
        if (saved := state['encoder']) is not None:
            maps = [x and FeatureMap(**x) for x in saved['maps']]
            self.encoder = Encoder(**saved | {'maps': maps})
        return self

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> Evidence:
        z = self.z
        if self.encoder is not None:
            encoder, z = self.encoder.update(z, self.graph, graph, x)
            return self.replace(graph=graph, z=z, encoder=encoder)
        if graph.shape == self.graph.shape:
            return self.replace(graph=graph)
        origins = [torch.arange(n, device='cpu') for n in graph.shape]
        for origin, size in zip(origins, self.graph.shape, strict=True):
            origin[size:] = -1
        return self._with_rows(graph, origins)

    def _with_rows(self, graph: EdgeSet, origins: Sequence[Tensor]) -> Logits:
        z = self.z
        if isinstance(z, Tensor):
            return self.replace(graph=graph, z=_taken(z, origins[0]))
        if isinstance(z, tuple) and all(map(torch.is_tensor, z)):
            return self.replace(graph=graph, z=tuple(map(_taken, z, origins)))
        raise ValueError(
            f"Only a 'z' that is a tensor or a pair of them can gain or lose "
            f"nodes (got a '{type(z).__name__}'); build a new predictor"
        )

    def edited(self, graph: EdgeSet, edit: Edit) -> Evidence:
        if not (edit.moves(0) or edit.moves(1)):
            edited = self.replace(graph=graph)
        else:
            edited = self._with_rows(graph, edit.origins)
            if self.module_kind is None:
                self._check_moved(edited, edit)
        if self.encoder is None:
            return edited

        def carried(x: Tensor) -> Tensor:
            sides = x.split([*self.graph.shape]) if graph.bipartite else [x]
            return torch.cat([*map(edit.rows, sides, (0, 1))])

        start = carried(self.encoder.start)
        inner = carried(self.encoder.inner)
        encoder = self.encoder._replace(start=start, inner=inner)
        # All links count as new ones, so that every node is embedded again.
        encoder, z = encoder.update(
            edited.z, graph.select(slice(0)), graph, []
        )
        return edited.replace(z=z, encoder=encoder)

    def _check_moved(self, edited: Logits, edit: Edit) -> None:
        """Raises if the last nodes' scores did not move with their rows."""
        now = [(x >= 0).nonzero()[-4:, 0] for x in edit.origins]
        if min(map(len, now)) == 0:
            return

        def scores(model: Logits, sources: Tensor, targets: Tensor) -> Tensor:
            query = Query(sources, edge_type=torch.zeros_like(sources))
            return model.columns(query, targets.expand(len(sources), -1))

        before = scores(self, *(edit.origins[k][now[k]] for k in (0, 1)))
        if not before.allclose(scores(edited, *now), 1e-3, 1e-5):
            raise ValueError(
                "The nodes cannot be renumbered, as the 'decoder' knows them "
                "by their indices and not only by their rows of 'z'; build a "
                'new predictor'
            )


def refuse_code(evidence: Sequence[Evidence]) -> None:
    """Raises for a decoder that a file cannot hold."""
    for each in evidence:
        if isinstance(each, Embeddings) and each.module_kind is None:
            raise TypeError(
                f"A predictor of a '{type(each.decoder).__name__}' cannot be "
                f'saved, as its scores are code; pickle it, or save that '
                f"model and 'z' yourself"
            )


class SparseTerm(Evidence):
    """The sparse term of a user's decoder.

    Args:
        graph: The nodes.
        backend: The kernels.
        term: The decoder, which is on ``device``.
        entries: Or else the rows, the columns and the values of its term.
    """

    kind = 'sparse term'
    names = ['embedding.sparse_term']
    has_sparse_term = True

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        term: Any = None,
        device: torch.device | str = 'cpu',
        entries: Sequence[Tensor] = (),
    ) -> None:
        super().__init__(graph, backend)
        self.term = _Listed(entries, *graph.shape) if term is None else term
        self.device = device

    def state(self) -> dict[str, Any]:
        nothing = torch.empty(0, dtype=torch.float64, device=self.device)
        sides = (nothing.view(n, 0) for n in self.graph.shape)
        found = term_entries(lambda x: self.term.sparse_rows(x, False), *sides)
        return {'entries': [x.detach().cpu() for x in found]}

    def on(self, graph: EdgeSet) -> 'SparseTerm':
        same = graph.shape == self.graph.shape
        return self.replace(graph=graph) if same else super().on(graph)

    def edited(self, graph: EdgeSet, edit: Edit) -> Evidence:
        if not (edit.moves(0) or edit.moves(1)):
            return self.on(graph)
        row, column, value = self.state()['entries']
        # The nodes that are left keep their order, and so do the entries.
        entries = edit.places[0][row], edit.places[1][column], value
        kept = (entries[0] >= 0) & (entries[1] >= 0)
        return SparseTerm(graph, entries=[x[kept] for x in entries])

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        values = self.term.sparse_logits(query.pairs(nodes).to(self.device))
        return values.detach().cpu().double().view(*nodes.shape, 1)

    def has_factors(self, head: Head) -> bool:
        return head.is_linear

    def sparse_logits(self, index: Tensor, head: Head) -> Tensor:
        values = self.term.sparse_logits(index.to(self.device))
        return values.detach().cpu() * head.linear

    def sparse_rows(
        self, nodes: Tensor, reverse: bool, head: Head
    ) -> SparseRows:
        found = self.term.sparse_rows(nodes.to(self.device), reverse)
        rows = read_rows(found, nodes, self.graph.shape[not reverse])
        ptr = offsets(rows.stop - rows.start)
        return SparseRows(ptr, rows.column, rows.value.detach() * head.linear)


class _Listed:
    """A sparse term, from its entries in order of row and column."""

    def __init__(self, entries: Sequence[Tensor], n: int, m: int) -> None:
        row, column, value = entries
        turned, order = column.sort(stable=True)
        self.m = m
        by_row = pointers(row, n), column, value
        by_column = pointers(turned, m), row[order], value[order]
        self.sides = [
            read_rows(by_row, by_row[0][1:], m),
            read_rows(by_column, by_column[0][1:], n),
        ]

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        return look_up(self.sides[0], edge_index[0], edge_index[1], self.m)

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        rows = self.sides[transpose].select(nodes)
        at = expand(rows.start, rows.stop)[1]
        ptr = offsets(rows.stop - rows.start)
        return SparseRows(ptr, rows.column[at], rows.value[at])
