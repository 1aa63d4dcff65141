"""The graphs that ``fit_links`` and a predictor are given."""

from typing import Any

import numpy as np
import torch

from ..edges.containers import bipartite_marks, is_networkx, is_table
from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.keys import decode, union
from ..edges.labels import (
    Labels,
    are_ambiguous,
    locate,
    nearest,
    refuse_unstorable,
    unknown,
)
from ..edges.numbering import is_labelled
from ..edges.splits import Reader, Split, are_edges, read_split
from ..edges.table import ROLES
from ..inputs.checks import check_range

CPU = torch.device('cpu')
# So many relations are cheap, even if most of them have no link.
_FEW_RELATIONS = 64


def read_graph(
    graph: Any,
    columns: dict[str, Any],
    num_nodes: Any,
    directed: bool | None,
    bipartite: bool | None,
) -> tuple[EdgeSet, torch.device]:
    """Returns the graph of ``fit_links`` on the CPU, with its kind and its
    direction, and the device that it was on."""
    if is_table(graph) or any(x is not None for x in columns.values()):
        edges = EdgeSet.from_table(
            graph, **columns, directed=directed, bipartite=bipartite
        )
        if num_nodes is not None:
            raise ValueError(
                f"'num_nodes' must be left out for a table, whose labels are "
                f'its nodes (got {num_nodes})'
            )
        return _settled(edges), CPU
    edges = as_edge_set(graph, 'graph', num_nodes, directed=directed)
    if edges.node_types and edges.time is None:
        stores = getattr(graph, 'edge_stores', [])
        if timed := [x._key for x in stores if {'time', 'edge_time'} & {*x}]:
            raise ValueError(
                f"'graph' must have times on all of its edge types or on none "
                f'(got them only on {timed}); give the others the earliest '
                f"time, or delete 'time'"
            )
    if bipartite and is_networkx(graph):
        edges = _two_sides(edges, graph)
    elif bipartite is not None and edges.bipartite is None:
        edges = edges.replace(bipartite=bool(bipartite))
    elif bipartite is not None and edges.bipartite != bipartite:
        raise ValueError(
            f"'bipartite' must be left out, as 'graph' has num_nodes="
            f'{edges.num_nodes} (got {bipartite}); for two sides, pass its '
            f"'edge_index' with 'num_nodes=(n, m)'"
        )
    device = edges.edge_index.device
    return _settled(edges.owned('graph', CPU)), device


def _settled(graph: EdgeSet) -> EdgeSet:
    """Returns ``graph`` with its direction, if its labels can be saved."""
    if graph.node_types is None:
        for end in range(1 + bool(graph.bipartite)):
            refuse_unstorable(graph.names(end), 'graph')
    refuse_unstorable(graph.relations, 'relation')
    refuse_unstorable([*(graph.columns or {}).values()], 'graph.columns')
    graph.check_direction('graph')
    directed = graph.directed
    i, j = graph.edge_index
    if graph.edge_type is not None:
        if directed is False and not graph.bipartite:
            _refuse_one_way_triples(graph)
        directed = True
    elif directed is None and not graph.bipartite and (i != j).any():
        if (reciprocity := graph.reciprocity()) == 'none':
            raise ValueError(
                "'graph' lists no edge in both directions, so it may be "
                'directed, or list each undirected edge once; pass '
                "'directed=True' or 'directed=False'"
            )
        directed = reciprocity == 'some'
    return graph.replace(
        directed=bool(directed),
        bipartite=bool(graph.bipartite),
        may_be_transposed=False,
        node_ids=None,
    )


def _refuse_one_way_triples(graph: EdgeSet) -> None:
    reverse = graph.replace(edge_index=graph.edge_index.flip(0))
    if not are_edges(reverse, graph, undirected=False, typed=True).all():
        raise ValueError(
            "'directed' must be True for links with relations, unless each is "
            'listed both ways (got False); list the reverse of each link that '
            'has no direction'
        )


def with_dense_types(graph: EdgeSet) -> EdgeSet:
    """Returns ``graph`` with its bare edge types renumbered, if most of the
    numbers below the largest are unused. Each relation has a cost."""
    if (types := graph.edge_type) is None:
        return graph
    most = max(_FEW_RELATIONS, 2 * len(types.unique()))
    if len(graph.relation_names()) <= most or types.min() < 0:
        return graph
    return graph.with_types_as_labels([], 'graph')


def _two_sides(edges: EdgeSet, graph: Any, like: Any = None) -> EdgeSet:
    """Numbers the two sides of a NetworkX graph apart. The nodes of ``like``
    keep their side, and need no mark."""
    names = list(edges.names(0))
    is_target = torch.zeros(len(names), dtype=torch.bool, device=CPU)
    unseen = ~is_target
    if like is not None:
        is_target = locate(like.names(1), names) >= 0
        unseen = is_target == (locate(like.names(0), names) >= 0)
    asked = [x for x, new in zip(names, unseen.tolist(), strict=True) if new]
    is_target[unseen] = bipartite_marks(graph, asked, 'graph')
    ends = is_target[edges.edge_index]
    if (within := ends[0] == ends[1]).any():
        pair = [names[k] for k in edges.edge_index[:, within][:, 0]]
        raise ValueError(
            f"Each edge of a bipartite 'graph' must join its two sides (got "
            f'{pair})'
        )
    if not edges.directed:  # Each edge is there in both directions.
        edges, ends = edges.select(ends[1]), ends[:, ends[1]]
    index = edges.edge_index.where(ends[1], edges.edge_index.flip(0))
    place = torch.where(is_target, is_target.cumsum(0), (~is_target).cumsum(0))
    labels = tuple(
        Labels(names[k] for k in (is_target == end).nonzero()[:, 0].tolist())
        for end in (0, 1)
    )
    return edges.replace(
        edge_index=place[index] - 1,
        labels=labels,
        stated_size=tuple(map(len, labels)),
        bipartite=True,
    )


def in_order(
    graph: EdgeSet, repeats: bool, keep_mirrors: bool = False
) -> EdgeSet:
    """Returns the rows in an order that does not depend on the given one.

    Only a typed graph keeps loops. A row that stands twice counts once, unless
    the graph has weights or times, or is about ``repeats``.

    An undirected edge is listed once, with its lower index first. An event
    with a time keeps its direction, as its *mirror* may be added later: the
    same event from its other end. The history counts those two once, so with
    ``keep_mirrors`` both rows stay, and rows count alike in any batches.
    """
    undirected = graph.directed is False and not graph.bipartite
    typed = graph.edge_type is not None
    i, j = graph.edge_index
    if not (typed or graph.bipartite) and (i == j).any():
        graph = graph.select(i != j)
    keys = graph.row_keys(undirected and not typed, typed)
    values = [x for x in (graph.edge_weight, graph.time) if x is not None]
    if not (values or repeats):
        rows, j = decode(union(keys), graph.shape[1])
        types, i = decode(rows, graph.shape[0]) if typed else (None, rows)
        return graph.replace(edge_index=torch.stack([i, j]), edge_type=types)
    columns = [x.numpy() for x in (*values, keys)]
    if undirected and graph.time is not None:
        columns.insert(0, graph.edge_index[0].numpy())
    order = torch.from_numpy(np.lexsort(columns))
    if graph.time is not None:
        order = order if keep_mirrors else order[~graph.is_mirror()[order]]
    elif undirected and not typed:
        forward = torch.lt(*graph.edge_index)[order]
        halves = order[forward], order[~forward]
        if all(x[halves[0]].equal(x[halves[1]]) for x in (keys, *values)):
            order = halves[0]  # The graph listed each edge twice.
        graph = graph.replace(edge_index=graph.edge_index.sort(dim=0).values)
    return graph.select(order)


def read_new_links(given: Any, graph: EdgeSet) -> EdgeSet:
    """Returns the links to add to ``graph``. A table needs every column that
    the graph was read from, and new labels must be fit to be saved."""
    if is_table(given) and len(given) > 0:
        names = graph.columns or {}
        wanted = (names[x] for x in ('weight', 'time') if x in names)
        if missing := [x for x in wanted if x not in given]:
            raise ValueError(
                f"'graph' must have the columns {missing}, as the table that "
                f'the predictor was built on (got {[*given.columns][:20]})'
                f'{nearest([*given.columns], missing[0])}'
            )
    links = read_links(given, graph, 'graph', ('weight', 'time')).edges
    for end, size in enumerate(graph.shape):
        # A user's own decoder may have come with labels of any type.
        usual = {*map(type, graph.names(end)[:1])} - {tuple}
        new = [x for x in links.names(end)[size:] if type(x) not in usual]
        refuse_unstorable(new, 'graph')
    return links


def read_links(
    given: Any, graph: EdgeSet, name: str, roles: tuple[str, ...] = ()
) -> Split:
    """Returns links in the numbering of ``graph``, with any new nodes after
    its own. Of a table it reads the ends, the relation, and those of the
    other ``roles`` that it has."""
    if is_table(given):
        names = graph.columns or {role: role for role in ROLES}
        read = [x for x in (*roles, 'relation') if names.get(x) in given]
        columns = {x: names[x] for x in (*ROLES[:2], *read)}
        return Split(EdgeSet.from_table(given, **columns, like=graph))
    edges = as_edge_set(given, name)
    if graph.bipartite and is_networkx(given):
        edges = _two_sides(edges, given, graph)
    by_label = is_networkx(given) or is_labelled(edges)
    if not by_label:
        _check_indices(edges, graph, name)
        edges = edges.replace(bipartite=graph.bipartite)

    def aligned(part: EdgeSet) -> EdgeSet:
        part = Reader(graph).in_model_indices(part, name)
        if by_label:
            return part.owned(name, CPU).numbered_as(graph, name)
        size = tuple(map(max, part.shape, graph.shape))
        if None in part.stated_size:
            part = part.replace(stated_size=size)
        part = part.owned(name, CPU)
        return part.replace(stated_size=size, labels=graph.labels)

    split = read_split(given, edges, name)
    context = None if split.context is None else aligned(split.context)
    return split._replace(links=aligned(split.links), context=context)


def _check_indices(edges: EdgeSet, graph: EdgeSet, name: str) -> None:
    sides = graph.names(0), graph.names(1)
    if graph.node_types is None and any(map(are_ambiguous, sides)):
        columns = [(graph.columns or {}).get(x, x) for x in ROLES[:2]]
        raise ValueError(
            f"'{name}' holds bare integers, and the graph's integer labels "
            f'differ from its indices; pass a table of labels, with the '
            f'columns {columns}'
        )
    if edges.bipartite not in (None, bool(graph.bipartite)):
        raise ValueError(
            f"'{name}' must be bipartite exactly if the predictor is (got "
            f'num_nodes={edges.num_nodes}, beside {graph.num_nodes})'
        )
    if graph.directed is not False or graph.bipartite:
        edges.check_direction(name)


def refuse_new_nodes(links: EdgeSet, graph: EdgeSet, name: str) -> None:
    """Raises if ``links`` have a node that ``graph`` lacks."""
    for end, size in enumerate(graph.shape):
        ids = links.edge_index[end]
        if len(ids) > 0 and size <= ids.max() < len(links.names(end)):
            if links.labels is not None:
                label = links.names(end)[int(ids.max())]
                raise unknown(graph.names(end), label, f'{name}[{end}]')
        check_range(ids, f'{name}[{end}]', size)


def with_attributes(links: EdgeSet, graph: EdgeSet, name: str) -> EdgeSet:
    """Returns ``links`` with the direction of ``graph``, and with types, and
    times, exactly if that has them. A missing time is the latest."""
    types = time = None
    if graph.edge_type is not None:
        types = links.edge_type
        if types is None and len(graph.relation_names()) > 1:
            column = (graph.columns or {}).get('relation', 'relation')
            raise ValueError(
                f"'{name}' must give each link's relation, in the column "
                f"{column!r} of a table or as an 'edge_type' (got none)"
            )
        types = 0 * links.edge_index[0] if types is None else types
    if graph.time is not None and (time := links.time) is None:
        latest = graph.time.max() if len(graph) else graph.time.new_zeros(())
        time = latest.expand(len(links))
    return links.replace(edge_type=types, time=time, directed=graph.directed)


def _weighted(graph: EdgeSet) -> EdgeSet:
    if graph.edge_weight is not None:
        return graph
    ones = torch.ones_like(graph.edge_index[0], dtype=torch.float32)
    return graph.replace(edge_weight=ones)


def joined(graph: EdgeSet, links: EdgeSet, repeats: bool) -> EdgeSet:
    """Returns ``graph`` followed by ``links``, which have all nodes."""
    links = in_order(links, repeats, keep_mirrors=True)
    if graph.edge_weight is not None or links.edge_weight is not None:
        graph, links = map(_weighted, (graph, links))
    elif graph.time is None and not repeats:
        undirected = graph.directed is False
        typed = graph.edge_type is not None
        links = links.select(~are_edges(links, graph, undirected, typed))
    return graph.followed_by(links)
