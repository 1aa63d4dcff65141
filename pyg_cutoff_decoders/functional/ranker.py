"""A decoder that is ready to rank, and what its rankings leave out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..decoders.scores import parameter_names, resolve
from ..decoders.stock import has_factors
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..edges.splits import check_split
from ..inputs.indices import read_times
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
    exclude: Sequence[EdgeSet]

    def at_times(
        self, time: Any, count: int
    ) -> tuple['Ranker', Tensor | None]:
        """Returns the ranker for ``count`` queries at a ``time`` each, and the
        third row that stands for those. Without times nothing changes."""
        if time is None:
            return self, None
        time = read_times(time, 'time', count, self.space.device)
        space, row = self.space.at_times(time)
        return self._replace(space=space), row

    def links(self, graph: EdgeSet, name: str) -> tuple['Ranker', Tensor]:
        """Returns :meth:`at_times` for the times that ``graph`` may have, and
        its links as positions."""
        links = self.space.links(graph, name)
        ranker, row = self.at_times(graph.time, len(graph))
        return ranker, links if row is None else torch.cat([links, row[None]])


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
    if isinstance(decoder, TermDecoder):
        dense = decoder.is_dense
    else:
        dense = not has_factors(decoder)
    if dense:
        return DenseMatrix(decoder, z, batch, graphs, typed, progress)
    return ExactMatrix(
        open_matrix(decoder, z, batch, backend, graphs), progress
    )


def _takes_time(decoder: Any, time: Any) -> bool:
    takes = isinstance(decoder, TermDecoder) and decoder.takes_time
    if time is not None and not takes:
        raise TypeError(
            "'time' was given, but this decoder's scores do not change with "
            "time; use 'HistoryDecoder', or leave it out"
        )
    return takes


def _own_edges(decoder: Any, timed: bool) -> list[EdgeSet]:
    if not isinstance(decoder, TermDecoder):
        return []
    known = decoder.known_edges(timed)
    return [] if known is None else [known]


def open_suggestions(
    decoder: Any,
    z: Any,
    exclude: Any,
    edge_type: Any,
    time: Any,
    batch: Any,
    progress: bool,
    backend: str,
) -> Ranker:
    """Reads the arguments of a function that suggests new links."""
    decoder = resolve(decoder)
    _takes_time(decoder, time)
    reader = reader_for(decoder)
    if exclude is None:
        graphs = _own_edges(decoder, time is not None)
    else:
        graphs = reader.several(exclude, 'exclude', labelled=False)
    matrix = open_ranked_matrix(
        decoder,
        z,
        batch,
        backend,
        reader.graphs,
        edge_type is not None,
        progress,
    )
    stated = [x for x in reader.graphs if x.directed is not None]
    return Ranker(matrix, matrix.space.for_ranking(stated), graphs)


def open_held_out(
    decoder: Any,
    z: Any,
    graph: Any,
    exclude: Any,
    edge_type: Any,
    time: Any,
    batch: Any,
    progress: bool,
    backend: str,
    against_all: bool = True,
) -> tuple[Ranker, Tensor]:
    """Reads the arguments of a function that judges held-out links, and
    refuses links that leak. Returns the links as positions.

    Links that are ranked ``against_all`` candidates do not compete with the
    edges that the call knows of, unless ``exclude`` is empty.
    """
    decoder, name = resolve(decoder), 'edge_index'
    timed = _takes_time(decoder, time)
    reader = reader_for(decoder)
    split = reader.split(graph, name, edge_type=edge_type, time=time)
    links = split.links
    excluded = reader.several(exclude, 'exclude', labelled=True)
    if links.time is not None and not timed:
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
    own = [decoder.graph] if isinstance(decoder, TermDecoder) else []
    stated = [] if links.directed is None else [links]
    space = matrix.space.for_ranking([*own, *context, *excluded, *stated])
    if against_all and exclude is None:
        excluded = _own_edges(decoder, links.time is not None) + context
    elif against_all and any(map(len, excluded)):
        excluded += context
    links = space.liked(links)
    ranker, positions = Ranker(matrix, space, excluded).links(links, name)
    both_ways = matrix.symmetric or space.undirected
    check_split(
        graph, split._replace(links=links), name, both_ways, space.has_types
    )
    if isinstance(decoder, TermDecoder):
        decoder.check_held_out(links, name)
    return ranker, positions
