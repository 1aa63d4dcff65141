"""A decoder that is ready to rank, and what its rankings leave out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..decoders.holder import holds_graph, seen_by
from ..decoders.scores import parameter_names, resolve
from ..decoders.stock import has_factors
from ..edges.edge_set import EdgeSet
from ..edges.held_out import HeldOut, LinkKind, admit
from ..edges.seen import Earlier
from ..edges.splits import Reader
from ..pairs.space import PairSpace, refuse_types
from .arguments import reader_for
from .dense_matrix import DenseMatrix
from .exact_matrix import ExactMatrix
from .logit_matrix import open_matrix

Matrix = ExactMatrix | DenseMatrix


class Ranker(NamedTuple):
    """A decoder's scores, their pairs, and the graphs that are left out."""

    matrix: Matrix
    space: PairSpace
    exclude: Sequence[EdgeSet | Earlier]

    @property
    def kind(self) -> LinkKind:
        """How the decoder reads a link."""
        space = self.space
        undirected = space.undirected
        symmetric = self.matrix.symmetric or undirected
        typed = space.has_types
        return LinkKind(undirected, symmetric, typed, space.bipartite)

    def links(self, *graphs: tuple[EdgeSet, str]) -> tuple['Ranker', Tensor]:
        """Returns the ranker for the times that the named ``graphs`` may have,
        and all of their links as positions."""
        links = torch.cat([self.space.links(*x) for x in graphs], dim=1)
        times = [x.time for x, _ in graphs if x.time is not None]
        if not times:
            return self, links
        types = links[2] if self.space.has_types else None
        time = torch.cat([x.to(links.device) for x in times])
        space, row = self.space.at_times(time, types)
        return self._replace(space=space), torch.cat([links[:2], row[None]])


class Options(NamedTuple):
    """The arguments that all rankings share. See :func:`top_links`."""

    exclude: Any
    edge_type: Any
    time: Any
    batch: Any
    progress: bool
    backend: str


def open_ranked_matrix(
    decoder: Any,
    z: Any,
    batch: Any,
    backend: str,
    graphs: Sequence[EdgeSet],
    typed: bool = False,
    progress: bool = False,
) -> Matrix:
    """Returns the scores of any decoder. A callable may be ``typed``."""
    args = decoder, z, batch
    if decoder.is_dense if holds_graph(decoder) else not has_factors(decoder):
        return DenseMatrix(*args, graphs, typed, progress)
    return ExactMatrix(open_matrix(*args, backend, graphs), progress)


def left_out(
    known: Sequence[EdgeSet | Earlier], more: list[EdgeSet], exclude: Any
) -> list[EdgeSet | Earlier]:
    """Returns what a ranking leaves out: the ``known`` edges and the ``more``
    that were read from ``exclude``, or nothing if that is ``False``."""
    return [] if exclude is False else [*known, *more]


def open_suggestions(decoder: Any, z: Any, options: Options) -> Ranker:
    """Reads the arguments of a function that suggests new links."""
    exclude, edge_type, time, batch, progress, backend = options
    decoder = resolve(decoder)
    seen = seen_by(decoder)
    seen.check_time(time)
    reader = reader_for(decoder, z)
    more = reader.several(exclude, 'exclude', labelled=False)
    graphs = left_out(seen.known(time is not None), more, exclude)
    typed = edge_type is not None
    matrix = open_ranked_matrix(
        decoder, z, batch, backend, reader.graphs, typed, progress
    )
    stated = [x for x in reader.graphs if x.directed is not None]
    return Ranker(matrix, matrix.space.for_ranking(stated), graphs)


def open_held_out(
    decoder: Any,
    z: Any,
    graph: Any,
    options: Options,
    against_all: bool = True,
    every_row: bool = False,
) -> tuple[Ranker, HeldOut, Reader]:
    """Reads the arguments of a function that judges held-out links.

    Links that are ranked ``against_all`` candidates do not compete with the
    edges that the call knows of.
    """
    exclude, edge_type, time, batch, progress, backend = options
    decoder = resolve(decoder)
    name = 'edge_index'
    seen = seen_by(decoder)
    seen.check_time(time)
    reader = reader_for(decoder, z)
    split = reader.labelled(graph, name, edge_type=edge_type, time=time)
    links = split.links
    more = reader.several(exclude, 'exclude', labelled=True)
    if seen.fit is None:
        links = links.replace(time=None)
    typed = edge_type is not None or (
        links.edge_type is not None
        and not has_factors(decoder)
        and 'edge_type' in parameter_names(decoder)
    )
    matrix = open_ranked_matrix(
        decoder, z, batch, backend, reader.graphs, typed, progress
    )
    if not matrix.space.relations:
        refuse_types(edge_type)

    context = [] if split.context is None else [split.context]
    own = [] if seen.graph is None else [seen.graph]
    stated = [] if links.directed is None else [links]
    space = matrix.space.for_ranking([*own, *context, *more, *stated])
    known = seen.known(links.time is not None) if against_all else []
    if against_all and not seen.repeats:
        known += context
    ranker = Ranker(matrix, space, left_out(known, more, exclude))
    space.links(links, name)  # Even a row that is skipped must be valid.
    if not space.has_types:
        links = links.replace(edge_type=None)
    split = split._replace(links=links)
    held = admit(split, name, seen, ranker.kind, every_row=every_row)
    return ranker, held, reader
