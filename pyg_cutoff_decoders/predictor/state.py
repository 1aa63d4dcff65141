"""All that a predictor answers from, as one value that is never edited."""

import copy
import threading
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..decoders.holder import holds_graph
from ..decoders.replica import snapshot
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..edges.labels import Labels, Names, find, plain, unknown
from ..edges.seen import Seen, dislikes
from ..functional.exact_matrix import ExactMatrix
from ..functional.ranker import Ranker
from ..inputs.checks import check_range
from .features import Rows
from .frozen import Frozen, padded
from .model import Model, backend_for
from .reading import joined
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

    def __getstate__(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name) for field in fields(self)
        }

    def with_scale(self, scale: Scale) -> 'State':
        twin = copy.copy(self)
        vars(twin).update(vars(self), scale=scale)  # With what is prepared.
        return twin

    @property
    def ranker(self) -> Ranker:
        if '_ranker' not in vars(self):
            with _PREPARING, torch.inference_mode(False), torch.no_grad():
                return self._ranker
        return self._ranker

    @cached_property
    def _ranker(self) -> Ranker:
        known = dislikes(self.known) if self.repeats else self.known
        model = self.model
        if self.scale is not None:  # `fit_links` chose the kernels.
            decoder = copy.copy(model.decoder)
            decoder.backend = backend_for(self.graph)
            model = model._replace(decoder=decoder)
        ranker = model.ranker(self.graph, [known])
        if isinstance(ranker.matrix, ExactMatrix) and min(self.graph.shape):
            ranker.matrix.columns(ranker.space)
        return ranker

    @property
    def seen(self) -> Seen:
        """What the model has seen. The graph beside a user's own decoder is
        only what that user excluded."""
        reads = self.scale is not None or holds_graph(self.model.decoder)
        graph = self.graph if reads else None
        return Seen(graph, 'the predictor', self.repeats)

    @cached_property
    def names(self) -> tuple[Names, Names]:
        """The labels of the sources, and of the destinations."""
        a, b = (self.graph.names(end) for end in (0, 1))
        return (Labels(a),) * 2 if type(a) is list and a is b else (a, b)

    @cached_property
    def relations(self) -> Names | None:
        """The names of the relations, if the model has any."""
        if not self.ranker.space.has_types:
            return None
        count = getattr(self.model.decoder, 'num_relations', None)
        if self.graph.relations is None and count is not None:
            return range(count)
        return self.graph.relation_names()

    @cached_property
    def typical(self) -> dict[int | None, dict[str, float]]:
        """For each relation, the parts of a random pair's score."""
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

    @staticmethod
    def refuse_new_nodes(links: EdgeSet, graph: EdgeSet, name: str) -> None:
        for end, size in enumerate(graph.shape):
            ids = links.edge_index[end]
            if len(ids) > 0 and size <= ids.max() < len(links.names(end)):
                if links.labels is not None:
                    label = links.names(end)[int(ids.max())]
                    raise unknown(graph.names(end), label, f'{name}[{end}]')
            check_range(ids, f'{name}[{end}]', size)

    def _with_typed_nodes(self, links: EdgeSet) -> tuple['State', EdgeSet]:
        """Returns the state and ``links`` as a ``HeteroData`` with the new
        nodes of ``links`` would number them."""
        ranges, index = self.graph.schema.grouped_by_type(links.names(0))

        def moved(graph: EdgeSet) -> EdgeSet:
            fields = {'node_types': ranges, 'stated_size': links.shape}
            graph = graph.replace(edge_index=index[graph.edge_index], **fields)
            return graph.replace()  # This drops the old labels.

        graph, z = moved(self.graph), self.model.z
        known = graph if self.known is self.graph else moved(self.known)
        if isinstance(self.model.inner, Frozen) or not (
            z is None or isinstance(z, Tensor)
        ):
            raise ValueError(
                "New nodes of a 'HeteroData' need a typed decoder, and a 'z' "
                'that is one tensor; build a new predictor'
            )
        if z is not None:
            z = padded(z, len(index))[index.argsort().to(z.device)]
        decoder = self.model.decoder
        if isinstance(decoder, TermDecoder):
            (decoder := snapshot(decoder)).hold(graph)
        model = Model(decoder, z)
        return replace(self, graph=graph, known=known, model=model), moved(
            links
        )

    def adding(self, links: EdgeSet, x: list[Rows | None]) -> 'State':
        """Returns the state with more links, which state all nodes."""
        old, batch = self.graph, self.graph.batch
        if links.shape != old.shape:
            if batch is not None:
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
                state, links = self._with_typed_nodes(links)
                return state.adding(links, x)
        if links.edge_type is not None and self.relations is not None:
            if links.relations is not None:
                find(self.relations, links.relations, 'relation')
            count = len(self.relations)
            check_range(links.edge_type, 'edge_type', count, noun='relations')
        if batch is not None:
            self.ranker.space.listed(links, 'graph')  # Each in one graph.
        links = links.replace(batch=batch, node_types=old.node_types)
        graph = known = joined(old, links, self.repeats)
        if self.known is not old:
            own = links.replace(directed=self.known.directed)
            known = joined(self.known, own, self.repeats)
        model = self.model.on(graph, old, x)
        if isinstance(model.decoder, TermDecoder):
            known = model.decoder.graph if known is graph else known
            graph = model.decoder.graph
        return replace(self, graph=graph, known=known, model=model)
