"""The one value that holds a graph."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from ..inputs.checks import (
    as_indices,
    check_count,
    check_flag,
    check_number,
    check_range,
)
from ..inputs.indices import MAX_NODES, check_clock
from .containers import is_networkx
from .keys import contains, encode, merge, union
from .labels import Names, extend
from .reading import check_fields, read_fields
from .schema import Schema
from .table import ROLES, read_table, write_table
from .twins import twin_keys

T = TypeVar('T')

#: The fields that have an entry for each edge, beside ``edge_index``.
ATTRIBUTES = 'edge_type', 'edge_weight', 'time'
_SCHEMA = {field.name for field in dataclasses.fields(Schema)}


def _in_schema(name: str) -> Any:
    return property(lambda graph: getattr(graph.schema, name))


class EdgeSet:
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
    """

    #: The edges, of shape :obj:`[2, E]`. Do not edit them.
    edge_index: Tensor
    #: The relation of each edge, or :obj:`None`.
    edge_type: Tensor | None = None
    #: The weight of each edge, or :obj:`None`.
    edge_weight: Tensor | None = None
    #: The time of each edge, in 64 bits, or :obj:`None`.
    time: Tensor | None = None
    #: Whether an edge differs from its reverse, or :obj:`None` if the graph
    #: does not say.
    directed: bool | None = None
    #: The label of each node, a pair of such lists on a bipartite graph, or
    #: :obj:`None` if the nodes are known by their indices.
    labels: Any = _in_schema('node_labels')
    #: The name of each relation, or :obj:`None`.
    relations: list[Any] | None = _in_schema('relations')
    #: The graph of each node of a :class:`~torch_geometric.data.Batch`.
    batch: Any = _in_schema('batch')

    schema = Schema()
    bipartite: bool | None = _in_schema('bipartite')
    stated_size: tuple[int | None, int | None] = _in_schema('stated_size')
    num_graphs: int = _in_schema('num_graphs')
    node_types: dict[str, range] | None = _in_schema('node_types')
    node_ids: Any = _in_schema('node_ids')
    columns: dict[str, Any] | None = _in_schema('columns')
    time_dtype: Any = _in_schema('time_dtype')
    sides_inferred: bool = _in_schema('sides_inferred')
    # Whether this was a square matrix whose rows may be the destinations.
    may_be_transposed = False
    # Whether this was an `EdgeIndex` whose two sizes may be only PyG's cache.
    may_be_bipartite = False
    # What was derived from the edges. Only a set that owns them keeps any.
    _kept: dict[Hashable, tuple[tuple[Any, ...], Any]] | None = None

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

    def link_ids(self) -> tuple[Tensor, int]:
        """Numbers the distinct links in the order of their nodes. Returns the
        number of each edge's link, and how many there are.

        :meta private:
        """
        if self.edge_type is None or self.directed is False:
            keys = self.row_keys(self.is_undirected(), typed=True)
        else:
            i, j = self.edge_index
            n, m = self.shape
            triples = i, j + n * bool(self.bipartite), self.edge_type
            keys = twin_keys(torch.stack(triples), n + m)
        if (keys[1:] >= keys[:-1]).all():
            links, owner = keys.unique_consecutive(return_inverse=True)
        else:
            links, owner = keys.unique(return_inverse=True)
        return owner, len(links)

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

    def followed_by(self, more: 'EdgeSet') -> 'EdgeSet':
        """Returns these edges and then those of ``more``, which has the same
        attributes and all nodes. Sorted keys are merged, not sorted again.

        :meta private:
        """
        rows = {
            name: torch.cat([x, getattr(more, name)], dim=-1)
            for name, x in self.tensors().items()
        }
        fields = 'labels', 'node_types', 'batch'
        nodes = {name: getattr(more, name) for name in fields}
        kept: dict[Hashable, Any] = {}
        for key, (_, keys) in list((self._kept or {}).items()):
            if isinstance(key, tuple) and key[0] == 'pair keys':
                end = 0 if key[2] else 1
                widths = self.shape[end], more.shape[end]
                kept[key] = (), merge(keys, more.pair_keys(*key[1:]), *widths)
        return self.replace(**rows | nodes, stated_size=more.shape, _kept=kept)

    @classmethod
    def of(cls, **fields: Any) -> 'EdgeSet':
        """Returns a set with these fields, unchecked and without a copy. They
        may be those of its schema too.

        :meta private:
        """
        self = object.__new__(cls)
        changes = {key: fields.pop(key) for key in _SCHEMA & fields.keys()}
        schema = fields.get('schema', cls.schema).replace(**changes)
        vars(self).update(fields, schema=schema)
        return self

    def _fields(self) -> dict[str, Any]:
        derived = '_kept', 'num_nodes'
        return {k: v for k, v in vars(self).items() if k not in derived}

    def replace(self, **fields: Any) -> 'EdgeSet':
        """Returns the set with other fields, which are not checked.

        :meta private:
        """
        carried: dict[str, Any] = {}
        if self.is_prepared:  # Fewer edges must not mean fewer nodes.
            carried['_kept'] = {}
            if fields.get('bipartite', self.bipartite) is not None:
                carried['stated_size'] = self.shape
                if self.bipartite is None and fields['bipartite']:
                    del carried['stated_size']  # Each side has its own.
            elif 'stated_size' not in fields:
                carried['num_nodes'] = self.num_nodes
        return self.of(**self._fields() | carried | fields)

    def select(self, rows: Tensor | slice) -> 'EdgeSet':
        """Returns some of the edges, with their attributes.

        :meta private:
        """
        held = self.tensors().items()
        return self.replace(**{k: x[..., rows] for k, x in held})

    def tensors(self) -> dict[str, Tensor]:
        """Returns ``edge_index``, and the attributes that the edges have.

        :meta private:
        """
        found = {x: getattr(self, x) for x in ('edge_index', *ATTRIBUTES)}
        return {name: x for name, x in found.items() if x is not None}

    def owned(self, name: str, device: Any = None) -> 'EdgeSet':
        """Returns the set checked, and on a copy of the caller's tensors.

        :meta private:
        """
        if self.is_prepared and device in (None, self.edge_index.device):
            return self
        if self.may_be_bipartite and self.bipartite is None:
            n, m = (self.edge_index.amax(dim=1) + 1).tolist()
            raise ValueError(
                f"'{name}' is an 'EdgeIndex' of the size ({n}, {m}), which it "
                f'may have been given or PyG may have cached; pass '
                f"'num_nodes=({n}, {m})' for two sets of nodes, or "
                f"'num_nodes={max(n, m)}' for one"
            )
        for end, size in enumerate(self.shape):
            if check_count(size, 'num_nodes', 0) > MAX_NODES:
                raise ValueError(
                    f"'num_nodes', or the largest index in '{name}', must be "
                    f'at most {MAX_NODES:,} (got {size:,}); number the nodes '
                    f"from 0, as 'edge_index.unique(return_inverse=True)' does"
                )
            check_range(self.edge_index[end], f'{name}[{end}]', size)
        with torch.inference_mode(False):  # Or training could not use it.
            held = self.tensors().items()
            copies = {k: x.to(device or x.device, copy=True) for k, x in held}
        for key in 'edge_weight', 'time':
            if key in copies:
                _check_finite(copies[key], key)
        return self.of(**self._fields() | copies, _kept={})

    def index_within(
        self, name: str, n: int, m: int, device: torch.device
    ) -> Tensor:
        """Returns ``edge_index`` on ``device``, if the graph fits among ``n``
        sources and ``m`` destinations.

        :meta private:
        """
        a, b = self.stated_size
        if (a or 0) > n or (b or 0) > m:
            raise ValueError(
                f"'{name}' has the shape [{a}, {b}], which does not fit the "
                f"[{n}, {m}] rows of 'z'; the sources come first, so take the "
                f"edge type that points that way, or transpose a bare 'adj_t'"
                f". Beside a loader's 'z', pass its whole batch as the links"
            )
        index = as_indices(self.edge_index, name, device)
        if not self.is_prepared or self.shape[0] > n or self.shape[1] > m:
            check_range(index[0], f'{name}[0]', n)
            check_range(index[1], f'{name}[1]', m)
        return index

    @property
    def is_prepared(self) -> bool:
        """:meta private:"""
        return self._kept is not None

    @cached_property
    def num_nodes(self) -> int | tuple[int, int]:
        r"""The number of nodes, or of sources and of destinations."""
        n, m = map(_size_of_side, self.stated_size, self.edge_index)
        return (n, m) if self.bipartite else max(n, m)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of sources and of destinations.

        :meta private:
        """
        size = self.num_nodes
        return size if isinstance(size, tuple) else (size, size)

    def remember(
        self, key: Hashable, others: tuple[Any, ...], build: Callable[[], T]
    ) -> T:
        """Returns what ``build`` derives from this set and the ``others``.
        Each ``key`` keeps its last result alone.

        :meta private:
        """
        if self._kept is None:
            return build()
        kept = self._kept.get(key)
        if kept is None or kept[0] != others:
            with torch.inference_mode(False):
                kept = self._kept[key] = others, build()
        return kept[1]

    def row_keys(self, undirected: bool, typed: bool = False) -> Tensor:
        """Returns a number for each edge, which its repeats share. With
        ``undirected`` its reverse shares it too.

        :meta private:
        """
        i, j = self.edge_index
        n, m = self.shape
        if undirected and not self.bipartite:
            i, j = torch.minimum(i, j), torch.maximum(i, j)
        if typed and self.edge_type is not None:
            i = encode(self.edge_type, i, n)
        return encode(i, j, m)

    def pair_keys(self, undirected: bool, reverse: bool = False) -> Tensor:
        """Returns the sorted keys of the distinct pairs. With ``undirected``
        each pair is there in both directions, and with ``reverse`` the
        destinations are the rows.

        :meta private:
        """
        undirected = undirected and not self.bipartite
        reverse = reverse and not undirected

        def build() -> Tensor:
            i, j = self.edge_index
            n, m = self.shape
            if undirected:
                return union(encode(i, j, m), encode(j, i, n))
            keys = encode(j, i, n) if reverse else encode(i, j, m)
            return keys if (keys[1:] > keys[:-1]).all() else union(keys)

        return self.remember(('pair keys', undirected, reverse), (), build)

    def has_reverse(self) -> Tensor:
        """Returns whether each edge is listed in the other direction too.

        :meta private:
        """
        i, j = self.edge_index
        return contains(self.pair_keys(False), encode(j, i, self.shape[1]))

    def reciprocity(self) -> Literal['all', 'none', 'some']:
        """Returns how many of the edges are listed in reverse too, whatever
        direction the graph states. Loops do not count, so a graph without
        other edges gives ``'none'``, as does a bipartite one.

        A graph that states no direction is undirected if this is ``'all'``.
        If it is ``'some'``, the graph must not be taken as undirected.

        :meta private:
        """
        if self.bipartite:
            return 'none'
        i, j = self.edge_index
        answered = self.has_reverse()[i != j]
        if not answered.any():
            return 'none'
        return 'all' if answered.all() else 'some'

    def is_undirected(self) -> bool:
        """Returns whether the graph says that it is undirected, or else has
        edges and lists them all in both directions.

        :meta private:
        """
        if self.bipartite or self.directed is not None:
            return not (self.bipartite or self.directed)
        return self.remember(
            'undirected',
            (),
            lambda: len(self) > 0 and bool(self.has_reverse().all()),
        )

    def without_dislikes(
        self, undirected: bool, typed: bool = False
    ) -> 'EdgeSet':
        """Returns the edges of the pairs whose weights add up to over 0.

        :meta private:
        """
        if (weight := self.edge_weight) is None:
            return self
        undirected = undirected or self.directed is False

        def build() -> EdgeSet | None:
            if (weight > 0).all():
                return None  # A set that held itself would not be freed.
            _check_finite(weight, 'edge_weight')
            keys = self.row_keys(undirected, typed)
            pairs, owner = keys.unique(return_inverse=True)
            sums = weight.new_zeros(len(pairs)).index_add_(0, owner, weight)
            return self.select((sums > 0)[owner])

        liked = self.remember(('liked', undirected, typed), (), build)
        return self if liked is None else liked

    def check_direction(self, name: str) -> None:
        """Raises if it is not known which way the edges point.

        :meta private:
        """
        if self.may_be_transposed and self.directed is not False:
            if self.bipartite or not self.has_reverse().all():
                raise ValueError(
                    f"'{name}' is a square sparse matrix that is not "
                    f'symmetric, so its sources may be the rows or, as in '
                    f"PyG's 'adj_t', the columns; pass 'data' itself, "
                    f"'Data(adj_t=matrix)', or 'Data(adj=matrix)' for rows"
                )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"An 'EdgeSet' is immutable, so '{name}' cannot be set; build "
            f"another, as in 'EdgeSet(edges, directed=True)'"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = self._fields()
        state['_kept'] = {} if self.is_prepared else None
        schema = state.pop('schema')
        return state | {key: getattr(schema, key) for key in sorted(_SCHEMA)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.of(**state)))

    def __len__(self) -> int:
        return self.edge_index.size(1)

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


def _size_of_side(stated: int | None, ids: Tensor) -> int:
    if stated is not None:
        return stated
    return max(0, int(ids.max()) + 1) if len(ids) else 0


def _check_finite(values: Tensor, name: str) -> None:
    if len(bad := (~values.isfinite()).nonzero()) > 0:
        raise ValueError(
            f"'{name}' must be finite (got {float(values[bad[0, 0]])} for "
            f'edge {int(bad[0, 0])}); drop that edge, or fill in its value'
        )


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
