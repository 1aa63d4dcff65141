"""The graphs that a function of a decoder is given, and what they mean."""

from typing import Any, NamedTuple

from ..decoders.holder import holds_graph
from ..decoders.relational import Relation, RelationalDecoder
from ..decoders.replica import uncompiled
from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, union
from ..edges.splits import Reader
from ..pairs.space import PairSpace, refuse_types
from .logit_matrix import LogitMatrix, open_matrix


def reader_for(decoder: Any, z: Any = None) -> Reader:
    """Returns a reader that knows the decoder's own graph and relation."""
    decoder, own = uncompiled(decoder), None
    if holds_graph(decoder):
        own = decoder.graph
    while holds_graph(decoder):
        decoder = decoder.decoder
    relation = decoder.r if isinstance(decoder, Relation) else None
    return Reader(own, relation, z, isinstance(decoder, RelationalDecoder))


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
    reader = reader_for(decoder, z)
    split = reader.labelled(graph, name, edge_type=edge_type)
    links, context = split.links, split.context
    known = reader.several(known, 'known', labelled=True)
    exclude = reader.optional(exclude, 'exclude')
    matrix = open_with(decoder, z, batch, backend, reader.graphs)
    space = matrix.space
    if not space.relations:
        refuse_types(edge_type)
    if context is not None:
        # An undirected split lists its labelled links in one direction.
        has_arcs = not (space.unordered or space.has_loops)
        if has_arcs and context.is_undirected():
            links = links.replace(directed=False)
        if known and not split.is_batch:
            _refuse_whole_graph(space, [links, context], known, name)
        known.append(context)
    return Training(matrix, space.liked(links), known, exclude)


def _refuse_whole_graph(
    space: PairSpace, split: list[EdgeSet], known: list[EdgeSet], name: str
) -> None:
    """Raises if ``known`` is the graph that was split. Its held-out links
    would be the only non-edges that the model is never taught to reject."""
    own = union(*(space.keys(x, name) for x in split))
    given = union(*(space.keys(x, 'known') for x in known))
    if len(given) > len(own) and contains(given, own).all():
        raise ValueError(
            f"'known' holds every edge of the split '{name}' and "
            f'{len(given) - len(own):,} more, which leak if they are held '
            f"out; leave 'known' out, or if all are training edges, pass "
            f'both arguments as tensors'
        )


def check_not_all_excluded(given: int, kept: int, name: str) -> None:
    if given > 0 and kept == 0:
        raise ValueError(
            f"'exclude' holds every pair of '{name}', so no positive is left; "
            f"pass training edges that must not be negatives as 'known'"
        )
