"""The graphs that a function of a decoder is given, and what they mean."""

from typing import Any, NamedTuple

from ..decoders.relational import Relation
from ..decoders.replica import uncompiled
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..edges.splits import Reader
from ..pairs.space import refuse_types
from .logit_matrix import LogitMatrix, open_matrix


def reader_for(decoder: Any) -> Reader:
    """Returns a reader that knows the decoder's own graph and relation."""
    decoder, own = uncompiled(decoder), None
    if isinstance(decoder, TermDecoder):
        decoder, own = decoder.decoder, decoder.graph
    return Reader(own, decoder.r if isinstance(decoder, Relation) else None)


class Training(NamedTuple):
    """The checked arguments of a loss."""

    matrix: LogitMatrix
    links: EdgeSet
    known: list[EdgeSet]
    exclude: EdgeSet | None


def open_training(
    decoder: Any,
    z: Any,
    graph: Any,
    name: str,
    known: Any,
    exclude: Any,
    batch: Any,
    backend: str,
    edge_type: Any = None,
    open_with: Any = open_matrix,
) -> Training:
    """Reads the arguments of a loss. The positives of a split are its labelled
    links, and its ``edge_index`` is known."""
    reader = reader_for(decoder)
    links, context = reader.split(graph, name, edge_type=edge_type)
    known = reader.several(known, 'known', labelled=True)
    exclude = reader.optional(exclude, 'exclude')
    matrix = open_with(decoder, z, batch, backend, reader.graphs)
    space = matrix.space
    if not space.relations:
        refuse_types(edge_type)
    if context is not None:
        known.append(context)
        # An undirected split lists its labelled links in one direction.
        if (
            not (space.unordered or space.has_loops)
            and context.is_undirected()
        ):
            links = links.replace(directed=False)
    return Training(matrix, space.liked(links), known, exclude)


def check_not_all_excluded(given: int, kept: int, name: str) -> None:
    if given > 0 and kept == 0:
        raise ValueError(
            f"'exclude' holds every pair of '{name}', so no positive is left; "
            f"pass training edges that must not be negatives as 'known'"
        )
