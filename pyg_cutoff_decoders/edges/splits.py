"""What the graphs of one call mean, now that some may be PyG's splits.

A *split* is a ``Data`` from ``RandomLinkSplit``, or a batch of a link loader.
It has labelled links beside the ``edge_index`` that messages pass along.
"""

from typing import Any, NamedTuple

from torch import Tensor

from .containers import list_graphs, reverse_stores
from .edge_set import ATTRIBUTES, EdgeSet, as_edge_set
from .keys import contains, encode, union
from .numbering import check_numbering, is_labelled, refuse_labels, to_local
from .reading import read_labelled


class Split(NamedTuple):
    """The links that a graph stands for, and a split's own ``edge_index``."""

    links: EdgeSet
    context: EdgeSet | None


def labelled_part(
    graph: Any, edges: EdgeSet, name: str, positive: bool = True
) -> EdgeSet | None:
    """Returns the labelled links, or negatives, of ``graph``, which was read
    as ``edges``. A graph that is no split gives ``None``."""
    if isinstance(graph, (Tensor, EdgeSet)):
        return None
    if (found := read_labelled(graph, vars(edges), name, positive)) is None:
        return None
    # A split's types, weights and times belong to its `edge_index`.
    return edges.replace(**dict.fromkeys(ATTRIBUTES) | found)


class Reader:
    """Reads the graphs of one call, so that their indices agree.

    Args:
        own: The graph that the decoder holds.
        relation: The one relation that the decoder scores. Triples of other
            relations are dropped.
    """

    def __init__(
        self, own: EdgeSet | None = None, relation: int | None = None
    ) -> None:
        self.relation = relation
        #: All graphs of the call so far.
        self.graphs: list[EdgeSet] = [] if own is None else [own]
        self._like = own if own is not None and is_labelled(own) else None
        self._sample: EdgeSet | None = None

    def _read(self, graph: Any, name: str, **given: Any) -> EdgeSet:
        edges = as_edge_set(graph, name, like=self._like, **given)
        if self._like is None:
            refuse_labels(graph, edges, name)
            self._like = edges if is_labelled(edges) else None
        else:
            check_numbering(edges, self._like, name)
        return edges

    def _narrow(self, edges: EdgeSet, name: str) -> EdgeSet:
        if self._sample is not None:
            edges = to_local(edges, self._sample, name)
        if self.relation is not None and edges.edge_type is not None:
            mine, whole = edges.edge_type == self.relation, edges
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
        for graph in list_graphs(graphs):
            edges = self._read(graph, name)
            links = labelled_part(graph, edges, name) if labelled else None
            found += [
                self._narrow(x, name) for x in (links, edges) if x is not None
            ]
        return found

    def split(self, graph: Any, name: str, **given: Any) -> Split:
        """Returns the links to train on or to judge, with their ``given``
        types or times. If they are a loader's batch, the graphs that are read
        later get its indices."""
        edges = self._read(graph, name)
        if (links := labelled_part(graph, edges, name)) is None:
            links, context = edges, None
        else:
            context = self._narrow(edges, name)
        links = self._narrow(as_edge_set(links, name, **given), name)
        if edges.node_ids is not None:
            self._sample = edges
        return Split(links, context)

    def negatives(self, graph: Any, name: str) -> EdgeSet:
        """Returns a graph's edges, or a split's labelled negatives."""
        edges = self._read(graph, name)
        found = labelled_part(graph, edges, name, positive=False)
        return edges if found is None else found


def are_edges(
    links: EdgeSet, graph: EdgeSet, undirected: bool, typed: bool = False
) -> Tensor:
    """Returns which ``links`` are edges of ``graph``. If they are ``typed``,
    a link is one only as the same ordered triple."""
    (i, j), (n, m) = links.edge_index.to(graph.edge_index.device), graph.shape
    inside = (i < n) & (j < m)
    if typed and links.edge_type is not None and graph.edge_type is not None:
        keys = graph.remember(
            'triple keys', (), lambda: union(graph.row_keys(False, True))
        )
        i = encode(links.edge_type.to(i.device), i, n)
    else:
        keys = graph.pair_keys(undirected and not typed)
    return (inside & contains(keys, encode(i, j, m))).to(
        links.edge_index.device
    )


def refuse_leak(
    links: EdgeSet, leaked: Tensor, name: str, where: str, remedy: str
) -> None:
    """Raises if any of the held-out ``links`` has ``leaked``."""
    if count := int(leaked.sum()):
        pair = links.edge_index[:, leaked][:, 0].tolist()
        raise ValueError(
            f"{count:,} of the {len(links):,} held-out links in '{name}' "
            f'leak: they are in {where}, such as {pair}; {remedy}'
        )


def check_split(
    graph: Any, split: Split, name: str, symmetric: bool, typed: bool
) -> None:
    """Raises if a model could see held-out links among a split's edges."""
    links, context = split
    if context is None:
        return
    symmetric = symmetric and not links.bipartite
    seen = are_edges(links, context, False, typed)
    if seen.all():  # This is a training split, which holds nothing out.
        return
    where = "the split's own 'edge_index'"
    remedy = 'merge repeated edges before the split'
    refuse_leak(links, seen, name, where, remedy)
    for store, other in reverse_stores(graph):
        edges = as_edge_set(store, name)
        if (held := labelled_part(store, edges, name)) is None:
            continue
        twins = EdgeSet.of(
            edge_index=as_edge_set(other, name).edge_index.flip(0),
            bipartite=True,
        )
        # A reverse type has the twin of every edge that the split kept.
        if are_edges(edges, twins, False).all():
            where = f'the reverse edge type {other._key}'
            remedy = "pass it to 'RandomLinkSplit' as 'rev_edge_types'"
            leaked = are_edges(held, twins, False)
            refuse_leak(held, leaked, name, where, remedy)
    if symmetric and not typed:
        remedy = (
            "pass 'is_undirected=True' to 'RandomLinkSplit', or judge a "
            'directed graph with a decoder that tells directions apart'
        )
        reverse = are_edges(links, context, True)
        refuse_leak(links, reverse, name, f'{where} in reverse', remedy)
