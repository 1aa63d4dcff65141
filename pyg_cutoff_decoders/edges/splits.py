"""What the graphs of one call mean, now that some may be PyG's splits.

A *split* is a ``Data`` from ``RandomLinkSplit``, or a batch of a link loader.
It has labelled links beside the ``edge_index`` that messages pass along.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .containers import list_graphs
from .edge_set import ATTRIBUTES, EdgeSet, as_edge_set
from .keys import contains, encode, union
from .labels import find
from .numbering import check_numbering, is_labelled, refuse_labels, to_local
from .reading import read_labelled
from .schema import Schema


class Split(NamedTuple):
    """The links that a graph stands for, and a split's own ``edge_index``."""

    links: EdgeSet
    context: EdgeSet | None = None
    #: What the caller passed, and whether that is a loader's batch.
    container: Any = None
    is_batch: bool = False
    #: For each reason, how many of its rows are not among the links.
    skipped: dict[str, int] = {}

    @property
    def edges(self) -> EdgeSet:
        """The graph's ``edge_index``, whether or not it is a split."""
        return self.links if self.context is None else self.context


def labelled_part(
    graph: Any, edges: EdgeSet, name: str, positive: bool = True
) -> EdgeSet | None:
    """Returns the labelled links, or negatives, of ``graph``, which was read
    as ``edges``. A graph that is no split gives ``None``."""
    if isinstance(graph, (Tensor, EdgeSet)):
        return None
    if (found := read_labelled(graph, edges.schema, name, positive)) is None:
        return None
    # A split's types, weights and times belong to its `edge_index`.
    return edges.replace(**dict.fromkeys(ATTRIBUTES) | found)


def read_split(graph: Any, edges: EdgeSet, name: str) -> Split:
    """Returns the parts of ``graph``, which was read as ``edges``."""
    is_batch = edges.node_ids is not None
    if (links := labelled_part(graph, edges, name)) is None:
        return Split(edges, is_batch=is_batch)
    negatives = labelled_part(graph, edges, name, positive=False) or ()
    return Split(links, edges, graph, is_batch, {'negative': len(negatives)})


class Reader:
    """Reads the graphs of one call, so that their indices agree.

    Args:
        own: The graph that the decoder holds.
        relation: The one relation that the decoder scores. Triples of other
            relations are dropped.
        z: The embeddings, whose rows are the nodes if there is no ``own``.
        typed: Whether a decoder without a graph needs edge types.
    """

    def __init__(
        self,
        own: EdgeSet | None = None,
        relation: int | None = None,
        z: Any = None,
        typed: bool = False,
    ) -> None:
        self.own = own
        self.relation = relation
        self._z = z
        self._typed = typed if own is None else own.edge_type is not None
        #: All graphs of the call so far.
        self.graphs: list[EdgeSet] = [] if own is None else [own]
        self._like = own if own is not None and is_labelled(own) else None
        self._sample: EdgeSet | None = None

    def _read(self, graph: Any, name: str, **given: Any) -> EdgeSet:
        edges = as_edge_set(
            graph, name, like=self._like, typed=self._typed, **given
        )
        if self._like is None:
            refuse_labels(graph, edges, name)
            self._like = edges if is_labelled(edges) else None
        else:
            check_numbering(edges, self._like, name)
        if edges.may_be_bipartite:  # The model's own nodes settle that.
            edges = edges.replace(may_be_bipartite=False)
        return edges

    def in_model_indices(self, edges: EdgeSet, name: str) -> EdgeSet:
        """Returns a loader's batch in the whole graph's indices, unless the
        model has the batch's own nodes. Bare edge types get the model's
        numbers too, if it has renumbered them."""
        if self.own is not None and self.own.schema.types_are_labels:
            edges = edges.with_types_as_labels(self.own.relation_names(), name)
        if (ids := edges.node_ids) is None:
            return edges
        ids = ids if isinstance(ids, tuple) else (ids, ids)
        sizes = tuple(map(len, ids))
        if self.own is None:
            z = self._z
            sides = z if isinstance(z, (tuple, list)) else (z, z)
            rows = tuple(len(x) for x in sides if isinstance(x, Tensor))
            local = len(rows) != 2 or rows == sizes
        else:
            # A batch may have every node, in another order.
            fits = all((x < len(x)).all() for x in ids)
            is_whole = fits and self.own.node_ids is None
            local = self.own.shape == sizes and not is_whole
        if local:
            return edges
        whole = Schema() if self.own is None else self.own.schema
        ids = edges.schema.ids_in(whole, name)
        ends = zip(ids, edges.edge_index, strict=True)
        index = torch.stack([x.to(end.device)[end] for x, end in ends])
        if not edges.node_types:
            whole = Schema()
        return edges.replace(
            edge_index=index,
            stated_size=whole.stated_size,
            node_types=whole.node_types,
            node_ids=None,
        )

    def _narrow(self, edges: EdgeSet, name: str) -> EdgeSet:
        edges = self.in_model_indices(edges, name)
        if self.own is not None:
            self.own.check_times(edges.time, name, edges.time_dtype)
            if self.own.schema.types_are_labels:
                find(self.own.relation_names(), edges.relations or [], name)
        if self._sample is not None:
            edges = to_local(edges, self._sample, name)
        if self.relation is not None and edges.edge_type is not None:
            whole = edges
            mine = edges.edge_type == self.relation
            edges = whole.remember(
                ('relation', self.relation),
                (),
                lambda: whole.select(mine).replace(directed=True),
            )
        self.graphs.append(edges)
        return edges

    def edges(self, graph: Any, name: str, **given: Any) -> EdgeSet:
        """Returns a graph's edges. Those of a split are its ``edge_index``."""
        return self._narrow(self._read(graph, name, **given), name)

    def optional(self, graph: Any, name: str) -> EdgeSet | None:
        """Returns :meth:`edges`, or ``None`` for ``None``."""
        return None if graph is None else self.edges(graph, name)

    def several(self, graphs: Any, name: str, labelled: bool) -> list[EdgeSet]:
        """Returns the edges of a graph, or of each in a list of graphs. With
        ``labelled`` it returns the labelled links of a split too."""
        found = []
        for graph in [] if graphs is False else list_graphs(graphs):
            edges = self._read(graph, name)
            links = labelled_part(graph, edges, name) if labelled else None
            found += [edges] if links is None else [links, edges]
        return [self._narrow(edges, name) for edges in found]

    def labelled(self, graph: Any, name: str, **given: Any) -> Split:
        """Returns the links to train on or to judge, with their ``given``
        types or times. If they keep the indices of a loader's batch, the
        graphs that are read later get those too."""
        split = read_split(graph, self._read(graph, name), name)
        context = split.context
        if context is not None:
            context = self._narrow(context, name)
        links = self._narrow(as_edge_set(split.links, name, **given), name)
        if links.node_ids is not None:
            self._sample = links
        skipped = split.skipped | {'relation': len(split.links) - len(links)}
        return split._replace(links=links, context=context, skipped=skipped)

    def negatives(self, graph: Any, name: str) -> EdgeSet:
        """Returns a graph's edges, or a split's labelled negatives."""
        edges = self._read(graph, name)
        found = labelled_part(graph, edges, name, positive=False)
        return self.in_model_indices(edges if found is None else found, name)


def are_edges(
    links: EdgeSet, graph: EdgeSet, undirected: bool, typed: bool = False
) -> Tensor:
    """Returns which ``links`` are edges of ``graph``. If they are ``typed``,
    a link is one only as the same ordered triple."""
    i, j = links.edge_index.to(graph.edge_index.device)
    n, m = graph.shape
    inside = (i < n) & (j < m)
    if typed and links.edge_type is not None and graph.edge_type is not None:
        keys = graph.remember(
            'triple keys', (), lambda: union(graph.row_keys(False, True))
        )
        i = encode(links.edge_type.to(i.device), i, n)
    else:
        keys = graph.pair_keys(undirected and not typed)
    found = inside & contains(keys, encode(i, j, m))
    return found.to(links.edge_index.device)
