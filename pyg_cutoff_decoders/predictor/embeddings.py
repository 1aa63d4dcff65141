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
from ..evidence.base import Evidence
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


def _padded(x: Tensor, size: int) -> Tensor:
    """Returns ``x`` with its mean row for each new node, up to ``size``."""
    if size == len(x):
        return x
    mean = x.sum(dim=0) / max(1, len(x))
    return torch.cat([x, mean.expand(size - len(x), *mean.shape)])


class Embeddings(Logits):
    """Constant :class:`Logits`. A new node gets its row of ``z`` from the
    ``encoder``, if there is one, and otherwise the mean row."""

    kind = 'embeddings'
    encoder: Encoder | None = None

    def state(self) -> dict[str, Any]:
        decoder = self.decoder
        found = (k for k, x in _MODULES.items() if is_plainly(decoder, x[0]))
        if (kind := next(found, None)) is None:
            raise TypeError(
                f"A predictor of a '{type(decoder).__name__}' cannot be "
                f"saved, as its scores are code; save that model and 'z' "
                f'yourself'
            )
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
        if isinstance(z, Tensor):
            return self.replace(graph=graph, z=_padded(z, graph.shape[0]))
        if isinstance(z, tuple) and all(map(torch.is_tensor, z)):
            z = tuple(map(_padded, z, graph.shape))
            return self.replace(graph=graph, z=z)
        raise ValueError(
            f"New nodes need a 'z' that is a tensor or a pair of them (got a "
            f"'{type(z).__name__}'); build a new predictor"
        )

    def renumbered(self, graph: EdgeSet, index: Tensor) -> Evidence:
        grown: Any = self.extended(graph, [None])
        rows = index.argsort()
        if isinstance(z := grown.z, Tensor):
            return grown.replace(z=z[rows.to(z.device)])
        return grown.replace(z=tuple(x[rows.to(x.device)] for x in z))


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

    def renumbered(self, graph: EdgeSet, index: Tensor) -> Evidence:
        row, column, value = self.state()['entries']
        entries = index[row], index[column], value
        order = (entries[0] * len(index) + entries[1]).argsort()
        return SparseTerm(graph, entries=[x[order] for x in entries])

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
