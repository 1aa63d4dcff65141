"""All that a predictor answers from, as one value that is never edited."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.labels import Names, find, plain
from ..edges.seen import Seen, dislikes
from ..evidence.sampling import node_ranges
from ..functional.exact_matrix import ExactMatrix
from ..functional.ranker import Ranker
from ..inputs.checks import check_range
from .embeddings import Embeddings, SparseTerm
from .model import Model, blocking
from .scale import Scale

# Threads that ask a new state at once prepare it only once.
_PREPARING = threading.Lock()


@dataclass(frozen=True, eq=False)
class State:
    """A model on a graph. The factors are computed when first asked for."""

    #: The links that the model reads, and the labels.
    graph: EdgeSet
    #: The links that are never suggested. This is often ``graph`` itself.
    known: EdgeSet
    model: Model
    #: An empty tensor with the dtype and the device of the results.
    like: Tensor
    #: Whether known pairs are suggested after all, unless they are dislikes.
    repeats: bool = False
    scale: Scale | None = None
    #: The one relation of a decoder that came from ``decoder.relation(r)``.
    only: int | None = None
    #: The sides for which ``fit_links`` was given no features.
    featureless: Sequence[int] = ()
    #: The period that the model predicts, in the units of ``graph.time``.
    horizon: float | None = None
    #: For each side, the sorted bare indices that were removed, if any were.
    #: They stay as nodes without links, and are in no list.
    removed: Sequence[Tensor] = ()

    @staticmethod
    @contextlib.contextmanager
    def preparing() -> Iterator[None]:
        """A block that builds what later requests use, in whatever mode."""
        with torch.inference_mode(False), torch.no_grad():
            with torch.autocast('cpu', enabled=False):
                yield

    @property
    def ranker(self) -> Ranker:
        if '_ranker' not in vars(self):
            with _PREPARING, self.preparing():
                return self._ranker
        return self._ranker

    @cached_property
    def _ranker(self) -> Ranker:
        known = dislikes(self.known) if self.repeats else self.known
        ranker = self.model.ranker(self.graph, known, self.like)
        if isinstance(ranker.matrix, ExactMatrix) and min(self.graph.shape):
            ranker.matrix.columns(ranker.space)
        return blocking(ranker, self.removed)

    @property
    def seen(self) -> Seen:
        """What the model has seen. The graph beside a user's own decoder is
        only what that user excluded."""
        evidence = self.model.scorer.evidence
        given = all(isinstance(x, (Embeddings, SparseTerm)) for x in evidence)
        reads = self.scale is not None or not given
        graph = self.graph if reads else None
        return Seen(graph, 'the predictor', self.repeats)

    @cached_property
    def names(self) -> tuple[Names, Names]:
        """The labels of the sources, and of the destinations."""
        return self.graph.names(0), self.graph.names(1)

    @cached_property
    def relations(self) -> Names | None:
        """The names of the relations, if the model has any."""
        count = self.model.num_relations
        return self.graph.relations or range(count) if count else None

    @cached_property
    def typical(self) -> dict[int | None, Tensor]:
        """For each relation, the columns of a typical pair."""
        return {}

    def node(self, label: Any, end: int, name: str) -> int:
        return int(find(self.names[end], [plain(label)], name))

    def relation(self, relation: Any) -> int | None:
        """Returns the index of a relation that is given by its name."""
        if (names := self.relations) is None:
            if relation is not None:
                raise TypeError(
                    f"'relation' must be left out, as this predictor has no "
                    f'relations (got {relation!r})'
                )
            return None
        if relation is None and len(names) > 1:
            raise TypeError(
                f"'relation' is missing: this predictor has {len(names):,}, "
                f'such as {names[0]!r}'
            )
        if relation is None:
            return 0
        wanted = self.graph.schema.full_relation(plain(relation))
        return int(find(names, [wanted], 'relation'))

    def logits(self, scores: Tensor) -> Tensor:
        """Returns the model's scores as the predictor reports them."""
        scores = scores if self.scale is None else self.scale(scores)
        return scores.to(self.like.dtype).to(self.like.device)

    def check_relations(self, links: EdgeSet) -> None:
        """Raises for links of a relation that the model lacks."""
        if links.edge_type is not None and self.relations is not None:
            find(self.relations, links.relations or [], 'relation')
            count = len(self.relations)
            check_range(links.edge_type, 'edge_type', count, noun='relations')

    def of_own_relation(self, links: EdgeSet) -> EdgeSet:
        """Returns the links that a decoder of one relation reads."""
        if self.only is None or links.edge_type is None:
            return links
        return links.select(links.edge_type == self.only)

    def joins(self, index: Tensor, types: Tensor) -> Tensor:
        """Returns whether each pair is of the types of node that its relation
        joins."""
        fits = torch.ones_like(types, dtype=torch.bool)
        for end in (
            (0, 1) if self.graph.node_types and self.graph.relations else ()
        ):
            start, stop = node_ranges(self.graph, end)[types].T
            fits &= (start <= index[end]) & (index[end] < stop)
        return fits

    def check_node_types(self, links: EdgeSet, name: str) -> None:
        """Raises for a link that its ``HeteroData`` could not hold."""
        relations = self.graph.relations
        if not (self.graph.node_types and relations):
            return
        index, types = links.edge_index, links.edge_type
        if types is None:
            if self.only is None and len(relations) > 1:
                return
            types = torch.full_like(index[0], self.only or 0)
        check_range(types, 'edge_type', len(relations), noun='relations')
        if not (fits := self.joins(index, types)).all():
            at = int(fits.int().argmin())
            source, target = (self.names[0][k] for k in index[:, at].tolist())
            raise ValueError(
                f"Each link of '{name}' must join the types of node that its "
                f'relation {relations[int(types[at])]} names (got one from '
                f'{source!r} to {target!r}); swap its ends, or take another '
                f'relation'
            )

    def refuse_unread(self, x: list[Any]) -> None:
        """Raises for the features of a side that was fitted without any."""
        for end in self.featureless:
            if x[end] is not None:
                name = f'x[{end}]' if self.graph.bipartite else 'x'
                raise ValueError(
                    f"'{name}' must be left out, as the predictor was fitted "
                    f'without it; fit it again with the features'
                )
