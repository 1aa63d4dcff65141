"""All that a predictor answers from, as one value that is never edited."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.labels import Names, find, plain
from ..edges.seen import Seen, dislikes
from ..functional.exact_matrix import ExactMatrix
from ..functional.ranker import Ranker
from ..inputs.checks import check_range
from .embeddings import Embeddings, SparseTerm
from .model import Model, backend_for
from .reading import joined, with_attributes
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

    def __getstate__(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self)}

    @property
    def ranker(self) -> Ranker:
        if '_ranker' not in vars(self):
            with _PREPARING, torch.inference_mode(False), torch.no_grad():
                return self._ranker
        return self._ranker

    @cached_property
    def _ranker(self) -> Ranker:
        known = dislikes(self.known) if self.repeats else self.known
        ranker = self.model.ranker(self.graph, known, self.like)
        if isinstance(ranker.matrix, ExactMatrix) and min(self.graph.shape):
            ranker.matrix.columns(ranker.space)
        return ranker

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

    def _with_typed_nodes(self, links: EdgeSet) -> tuple['State', EdgeSet]:
        """Returns the state and ``links`` as a ``HeteroData`` with the new
        nodes of ``links`` would number them."""
        ranges, index = self.graph.schema.grouped_by_type(links.names(0))

        @functools.cache
        def moved(graph: EdgeSet) -> EdgeSet:
            fields = {'node_types': ranges, 'stated_size': links.shape}
            return graph.replace(edge_index=index[graph.edge_index], **fields)

        model = self.model.map(lambda x: x.renumbered(moved(x.graph), index))
        state = replace(self, graph=moved(self.graph), known=moved(self.known))
        return replace(state, model=model), moved(links)

    def with_room_for(self, links: EdgeSet) -> tuple['State', EdgeSet]:
        """Checks new ``links``, which state all nodes. Returns them and the
        state in one numbering."""
        old = self.graph
        if links.edge_type is not None and self.relations is not None:
            find(self.relations, links.relations or [], 'relation')
            count = len(self.relations)
            check_range(links.edge_type, 'edge_type', count, noun='relations')
        if links.shape != old.shape:
            if old.batch is not None:
                raise ValueError(
                    "A predictor of a 'Batch' takes new links, but no new "
                    'nodes; fit it again'
                )
            for end, size in enumerate(links.shape):
                if len(links.names(end)) < size:
                    raise ValueError(
                        f"'graph' has the new index {size - 1}, which has no "
                        f'label; add new nodes as a table or a NetworkX graph'
                    )
            if old.node_types is not None:
                return self._with_typed_nodes(links)
        if old.batch is not None:
            self.ranker.space.listed(links, 'graph')  # Each in one graph.
        return self, links.replace(batch=old.batch, node_types=old.node_types)

    def refuse_unread(self, x: list[Any]) -> None:
        """Raises for the features of a side that was fitted without any."""
        for end in self.featureless:
            if x[end] is not None:
                name = f'x[{end}]' if self.graph.bipartite else 'x'
                raise ValueError(
                    f"'{name}' must be left out, as the predictor was fitted "
                    f'without it; fit it again with the features'
                )

    def adding(self, links: EdgeSet, x: list[Any]) -> 'State':
        """Returns the state with more links, and each side's new features."""

        @functools.cache
        def extended(graph: EdgeSet) -> EdgeSet:
            more = with_attributes(links, graph, 'graph')
            return joined(graph, more, self.repeats)

        graph = extended(self.graph)
        known = extended(self.known)
        model = self.model
        if self.scale is not None:  # `fit_links` chooses the kernels.
            backend = backend_for(graph)
            model = model.map(lambda each: each.replace(backend=backend))
        model = model.map(lambda each: each.extended(extended(each.graph), x))
        return replace(self, graph=graph, known=known, model=model)
