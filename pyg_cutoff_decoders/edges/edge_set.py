"""The one value that holds a graph."""

from typing import Any

import torch

from ..inputs.checks import check_count, check_flag, check_number
from ..inputs.indices import check_clock
from .containers import is_networkx
from .labels import Names, extend
from .reading import check_fields, read_fields
from .schema import Schema
from .stored import ATTRIBUTES
from .structure import KeyedEdges
from .table import ROLES, read_table, write_table


class EdgeSet(KeyedEdges):
    r"""A graph, with all that its container says about it.

    Every function turns the graph that it gets into one of these, so a
    container means the same everywhere. Build one yourself to add types,
    weights, times or a direction to bare edges. Use one in a loop too: it
    keeps what each function sorts and derives from it, except under
    :obj:`batch`.

    It is immutable. It holds a copy of the edges in their order, with their
    repeats.

    .. code-block:: python

        known = EdgeSet(train_edge_index, num_nodes)
        for edges in train_edge_index.split(1024, dim=1):
            loss = sampled_loss(decoder, z, edges, known=known)

    Args:
        edge_index (torch.Tensor or Data): The graph, in any
            :doc:`form </conventions>`.
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations. (default: what the graph states, or
            its largest index plus one)
        edge_type (torch.Tensor or int, optional): The relation of each edge,
            of shape :obj:`[E]`, or of all. (default: that of the graph)
        edge_weight (torch.Tensor, optional): The weight of each edge. A pair
            whose weights add up to 0 or less is a *dislike*: it is known, and
            it is no link. (default: that of the graph)
        time (torch.Tensor, optional): The time of each edge, as numbers or
            datetimes. (default: that of the graph)
        directed (bool, optional): Whether an edge differs from its reverse.
            (default: what the graph states)

    Attributes:
        edge_index: The edges, of shape :obj:`[2, E]`. Do not edit them.
        edge_type: The relation of each edge, or :obj:`None`.
        edge_weight: The weight of each edge, or :obj:`None`.
        time: The time of each edge, in 64 bits, or :obj:`None`.
        directed: Whether an edge differs from its reverse, or :obj:`None` if
            the graph does not say.
        num_nodes: The number of nodes, or of sources and of destinations.
        labels: The label of each node, a pair of such lists on a bipartite
            graph, or :obj:`None` if the nodes are known by their indices.
        relations: The name of each relation, or :obj:`None`.
        batch: The graph of each node of a
            :class:`~torch_geometric.data.Batch`.
    """

    def __init__(
        self,
        edge_index: Any,
        num_nodes: Any = None,
        *,
        edge_type: Any = None,
        edge_weight: Any = None,
        time: Any = None,
        directed: bool | None = None,
    ) -> None:
        graph = as_edge_set(
            edge_index,
            'edge_index',
            num_nodes,
            edge_type=edge_type,
            edge_weight=edge_weight,
            time=time,
            directed=directed,
        )
        vars(self).update(vars(graph.owned('edge_index')))

    @classmethod
    def from_table(
        cls,
        table: Any,
        source: Any,
        target: Any,
        *,
        relation: Any = None,
        weight: Any = None,
        time: Any = None,
        directed: bool | None = None,
        bipartite: bool | None = None,
        like: 'EdgeSet | None' = None,
    ) -> 'EdgeSet':
        r"""Reads a :class:`pandas.DataFrame` with a row for each link.

        The nodes are numbered in the sorted order of their :attr:`labels`.
        Columns that share no label make a bipartite graph. Columns that share
        some need :obj:`directed` or :obj:`bipartite`, unless there is a
        :obj:`relation`, no label is an integer and the shared ones are not all
        digits. Rows that are wholly empty are skipped. Any other missing value
        is an error, and so is blank text.

        Args:
            table (pandas.DataFrame): The links.
            source (str): The column with the labels of the sources.
            target (str): The column with the labels of the destinations.
            relation (str, optional): The column with each link's relation.
                (default: :obj:`None`)
            weight (str, optional): The column with each link's weight.
                (default: :obj:`None`)
            time (str, optional): The column with each link's time, as numbers
                or datetimes. Datetimes are held as nanoseconds.
                (default: :obj:`None`)
            directed (bool, optional): Says that both columns name one kind of
                node, and whether a link differs from its reverse.
                (default: :obj:`None`)
            bipartite (bool, optional): Says whether the columns name two kinds
                of node, which are numbered apart. (default: :obj:`None`)
            like (EdgeSet, optional): A graph whose kind and numbering to take.
                New labels are numbered after its own. (default: :obj:`None`)
        """
        if like is not None:
            if not isinstance(like, EdgeSet):
                raise TypeError(
                    f"'like' must be an 'EdgeSet' (got "
                    f"'{type(like).__name__}')"
                )
            directed = like.directed if directed is None else directed
            if bipartite is None:
                bipartite = bool(like.bipartite)
        names = source, target, relation, weight, time
        columns = dict(zip(ROLES, names, strict=True))
        fields = read_table(table, columns, directed, bipartite)
        graph = cls.of(**fields, _kept={})
        return graph if like is None else graph.numbered_as(like, 'table')

    def to_frame(self) -> Any:
        r"""Returns the links as a :class:`pandas.DataFrame` of labels.

        A table's columns keep their names. Otherwise they are :obj:`source`,
        :obj:`target`, :obj:`relation`, :obj:`weight` and :obj:`time`.
        """
        return write_table(self.tensors(), self.schema)

    def split(
        self, fraction: float = 0.1, *, seed: int = 0
    ) -> tuple['EdgeSet', 'EdgeSet']:
        r"""Holds out some links, and returns :obj:`(rest, held)`.

        Both parts keep all nodes and their numbering. With times, :obj:`held`
        has the latest links, and no instant lies on both sides. Without, it
        has random links, each with its repeats and, on an undirected graph,
        with its reverse. A triple takes along its twin under any relation that
        is exactly the reverse of its own.

        Args:
            fraction (float, optional): The share to hold out.
                (default: :obj:`0.1`)
            seed (int, optional): The seed of the draw. (default: :obj:`0`)
        """
        if not 0 < check_number(fraction, 'fraction') < 1:
            raise ValueError(
                f"'fraction' must lie between 0 and 1 (got {fraction})"
            )
        seed = check_count(seed, 'seed', 0)
        graph = self.owned('edge_index')
        if graph.time is None:
            owner, count = graph.link_ids()
        else:
            owner, sizes = graph.time.unique(True, True, True)[1:]
            count = len(sizes)
        if count < 2:
            noun = 'links' if graph.time is None else 'times'
            raise ValueError(
                f'A graph needs two distinct {noun} to be split (got {count})'
            )
        if graph.time is None:
            rng = torch.Generator('cpu').manual_seed(seed)
            order = torch.randperm(count, generator=rng, device='cpu')
            wanted = min(max(1, round(fraction * count)), count - 1)
            held = (order < wanted).to(owner.device)[owner]
        else:
            later = len(graph) - sizes.cumsum(0)[:-1]
            last = (later - round(fraction * len(graph))).abs().argmin()
            held = owner > last
        graph = graph.replace(stated_size=graph.shape)
        return graph.select(~held), graph.select(held)

    def names(self, end: int) -> Names:
        """Returns the labels of the sources (0) or the destinations (1).

        :meta private:
        """
        return self._sized_schema().names(end)

    def _sized_schema(self) -> Schema:
        return self.schema.replace(stated_size=self.shape)

    def relation_names(self) -> Names:
        """Returns the names of the relations, or else the range of the types.

        :meta private:
        """
        if self.relations is not None:
            return self.relations
        if self.edge_type is None or len(self) == 0:
            return range(0)
        return range(int(self.edge_type.max()) + 1)

    def numbered_as(self, like: 'EdgeSet', name: str) -> 'EdgeSet':
        """Returns the set with the nodes and relations of ``like`` under their
        indices there, and its own new ones after them.

        :meta private:
        """
        schema, i, j = self._sized_schema().after(like._sized_schema(), name)
        index = self.edge_index.cpu()
        types = self.edge_type
        if self.relations is not None and types is not None:
            wanted = [like.schema.full_relation(x) for x in self.relations]
            names, ids = extend(like.relation_names(), wanted, f"'{name}'")
            types = ids[types.cpu()]
            is_bare = isinstance(names, range)
            schema = schema.replace(relations=None if is_bare else names)
        like.check_times(self.time, name, self.time_dtype)
        return self.replace(
            edge_index=torch.stack([i[index[0]], j[index[1]]]),
            edge_type=types,
            schema=schema,
            stated_size=schema.stated_size,
        )

    def with_types_as_labels(self, known: Names, name: str) -> 'EdgeSet':
        """Returns the set with its bare edge types as the names of relations.
        The ``known`` ones are numbered first.

        :meta private:
        """
        if self.edge_type is None or self.relations is not None:
            return self
        used, types = self.edge_type.cpu().unique(return_inverse=True)
        names, ids = extend(known, used.tolist(), f"'{name}'")
        types = ids[types].to(self.edge_index.device)
        fields = {'relations': names, 'types_are_labels': True}
        return self.replace(edge_type=types, **fields)

    def check_times(self, times: Any, name: str, dtype: Any = None) -> None:
        """Raises unless ``times`` can be compared with those of the edges. The
        times of another set come with its ``time_dtype``.

        :meta private:
        """
        if (own := self.time) is None or times is None or len(own) == 0:
            return
        size = self.remember('time size', (), lambda: float(own.abs().max()))
        check_clock(times, dtype, size, self.time_dtype, name)

    def __repr__(self) -> str:
        words = ['typed', 'weighted', 'timed']
        shown = [
            word
            for word, key in zip(words, ATTRIBUTES, strict=True)
            if getattr(self, key) is not None
        ]
        if self.directed is not None:
            shown.append(f'directed={self.directed}')
        parts = [f'{len(self)} edges', f'num_nodes={self.num_nodes}', *shown]
        return f'EdgeSet({", ".join(parts)})'


def as_edge_set(
    graph: Any,
    name: str,
    num_nodes: Any = None,
    *,
    like: EdgeSet | None = None,
    typed: bool = False,
    **given: Any,
) -> EdgeSet:
    """Returns any graph as an :class:`EdgeSet`, without copying its tensors.

    The arguments in ``given`` are those of that class, and win over what the
    container states. The indices are not yet checked against any size. A
    NetworkX graph is numbered as ``like`` is. If the call is ``typed``, the
    integers in an ``adj_t`` are edge types.
    """
    given = {key: value for key, value in given.items() if value is not None}
    check_flag(given.get('directed'), 'directed')
    if not isinstance(graph, EdgeSet):
        labels = None if like is None or like.bipartite else like.labels
        typed = typed and 'edge_type' not in given
        edges = EdgeSet.of(**read_fields(graph, name, given, labels, typed))
    elif any(x is not getattr(graph, key) for key, x in given.items()):
        edges = EdgeSet.of(**check_fields(graph._fields(), name, given))
    else:
        edges = graph
    if num_nodes is None:
        return edges
    schema = edges.schema.resized(num_nodes, name, is_networkx(graph))
    if schema is edges.schema:
        return edges  # With the keys that it has sorted.
    return EdgeSet.of(**edges._fields() | {'schema': schema})
