"""What the functions need to know of a decoder that holds a graph."""

from typing import Any, Protocol, TypeGuard

from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.seen import Seen
from .scores import Scores


class GraphHolder(Protocol):
    """A decoder whose logits are counted, in part, from a graph."""

    graph: EdgeSet
    #: The decoder that it adds to, if any.
    decoder: Any
    #: The relations that it tells apart, or 0.
    num_relations: int

    @property
    def is_dense(self) -> bool:
        """Whether a ranking must take whole rows from :meth:`open_scores`, as
        the logits are not factors plus a sparse term."""

    def has_seen(self) -> Seen:
        """Returns what it has seen. That also says which edges it knows of,
        and whether it takes times."""

    def check_embeddings(self, z: Any) -> tuple[Tensor, Tensor | None]:
        """Returns a row for each source, and for each destination if those
        are apart."""

    def open_scores(self, z: Any, batch: Any) -> Scores:
        """Returns its logits for ``z``."""


def holds_graph(decoder: object) -> TypeGuard[GraphHolder]:
    """Returns whether ``decoder`` is a :class:`GraphHolder`."""
    return hasattr(type(decoder), 'has_seen')


def seen_by(decoder: object) -> Seen:
    """Returns what any decoder has seen, which may be nothing."""
    return decoder.has_seen() if holds_graph(decoder) else Seen()
