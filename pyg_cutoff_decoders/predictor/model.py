"""A decoder with its embeddings, which can move to a larger graph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..decoders.cutoff import CutoffDecoder
from ..decoders.replica import snapshot
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..functional.ranker import Ranker, open_ranked_matrix
from ..inputs.embeddings import Embedding
from ..ops.factors import Factors
from .encoder import Encoder, by_side, layout
from .features import Rows
from .frozen import Frozen, padded


class ArcDecoder(CutoffDecoder):
    """A cutoff that maps the destination, and so sees directions."""

    symmetric = factors_in_place = False

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__(channels, **options)
        self.turn = torch.nn.Parameter(torch.zeros(channels, channels))

    def compute_factors(self, z: Tensor) -> Factors:
        right = z + z @ self.turn * z.size(1) ** -0.5
        return super().compute_factors(z)._replace(right=right)


class Popularity(FactorDecoder):
    """Scores a pair by how many links leave its source and reach its
    destination. Its ``z`` comes from :meth:`embed`."""

    row_wise = True

    def __init__(self, symmetric: bool, backend: str = 'auto') -> None:
        super().__init__(2, backend=backend)
        self.symmetric = symmetric

    def compute_factors(self, z: Tensor) -> Factors:
        return Factors(z[:, :1], z[:, 1:])

    @staticmethod
    def embed(graph: EdgeSet) -> Embedding:
        return by_side(1 + layout(graph).steps.degree.log1p(), graph)


def backend_for(graph: EdgeSet) -> str:
    """Returns plain torch for a graph that is not worth compiling for."""
    if graph.edge_type is not None:  # Rules are slow without their kernels.
        return 'auto'
    nodes = sum(graph.shape) if graph.bipartite else graph.shape[0]
    return 'torch' if nodes <= 256 and len(graph) <= 2000 else 'auto'


class Model(NamedTuple):
    """Any decoder, its ``z``, and the encoder that computed that."""

    decoder: Any
    z: Any = None
    encoder: Encoder | None = None

    @property
    def terms(self) -> list[TermDecoder]:
        """The decoders that add a counted term, from the outermost on."""
        if not isinstance(self.decoder, TermDecoder):
            return []
        return [self.decoder, *Model(self.decoder.decoder).terms]

    @property
    def inner(self) -> Any:
        """The decoder without any counted term."""
        return self.terms[-1].decoder if self.terms else self.decoder

    def ranker(
        self, graph: EdgeSet, exclude: list[EdgeSet], backend: str = 'auto'
    ) -> Ranker:
        """Prepares to rank on ``graph``, which states the nodes and the
        direction."""
        typed = graph.edge_type is not None
        matrix = open_ranked_matrix(
            self.decoder, self.z, None, backend, [graph], typed
        )
        stated = [] if graph.directed is None else [graph]
        return Ranker(matrix, matrix.space.for_ranking(stated), exclude)

    def on(
        self, new: EdgeSet, old: EdgeSet, x: list[Rows | None] | None = None
    ) -> 'Model':
        """Returns the same fit on another graph. With the features ``x`` of
        new nodes, which may be none, ``new`` is ``old`` and then more."""
        z, encoder, inner = self.z, self.encoder, self.inner
        if encoder is not None and x is None:
            encoder, z = encoder.embed(new)
        elif encoder is not None and x is not None:
            encoder, z = encoder.update(z, old, new, x)
        elif isinstance(inner, Popularity):
            z = inner.embed(new)
        elif z is not None and new.shape != old.shape:
            z = _padded_sides(z, new)
        if isinstance(inner, Frozen):
            inner = inner.on(new, old)
        for term in map(snapshot, reversed(self.terms)):
            term.decoder = inner
            term.hold(new)
            inner = term
        return Model(inner, z, encoder)


def _padded_sides(z: Any, graph: EdgeSet) -> Embedding:
    if isinstance(z, Tensor):
        return padded(z, graph.shape[0])
    if isinstance(z, tuple) and all(isinstance(x, Tensor) for x in z):
        return padded(z[0], graph.shape[0]), padded(z[1], graph.shape[1])
    raise ValueError(
        f"New nodes need a 'z' that is a tensor or a pair of them (got a "
        f"'{type(z).__name__}'); build a new predictor"
    )
