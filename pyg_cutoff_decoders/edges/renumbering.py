"""Giving a labelled graph the numbering of another."""

import itertools
from typing import TYPE_CHECKING, Any

import torch

from .labels import Labels, extend, in_order, locate

if TYPE_CHECKING:
    from .edge_set import EdgeSet


def renumber(graph: 'EdgeSet', like: 'EdgeSet', name: str) -> 'EdgeSet':
    """Returns ``graph`` with the nodes and relations of ``like`` under their
    indices there, and its own new ones after them."""
    if bool(graph.bipartite) != bool(like.bipartite):
        kinds = 'one set of nodes', 'two sides'
        raise ValueError(
            f"'{name}' must have {kinds[bool(like.bipartite)]}, as the graph "
            f'that it goes with (got {kinds[bool(graph.bipartite)]})'
        )
    sides = [
        extend(like.names(end), graph.names(end), f"With '{name}', the graph")
        for end in range(1 + bool(like.bipartite))
    ]
    (sources, i), (targets, j) = sides[0], sides[-1]
    if like.sides_inferred:
        for own, other, size in zip(
            (sources, targets), (targets, sources), like.shape, strict=True
        ):
            crossed = locate(other, own[size:]) >= 0
            if crossed.any():
                label = own[size + int(crossed.int().argmax())]
                raise ValueError(
                    f"'{name}' puts {label!r} on both sides of a graph that "
                    f'was taken as bipartite, because its two columns shared '
                    f"no label; read the first table with 'directed=' for "
                    f"one kind of node, or with 'bipartite=True' for two"
                )
    index = graph.edge_index.cpu()
    labels = [None if isinstance(x, range) else x for x, _ in sides]
    if None in labels and any(x is not None for x in labels):
        labels = [Labels(x) if isinstance(x, range) else x for x, _ in sides]
    same = (len(sources), len(targets)) == like.shape
    fields: dict[str, Any] = {
        'edge_index': torch.stack([i[index[0]], j[index[1]]]),
        'stated_size': (len(sources), len(targets)),
        'labels': labels[0]
        if len(labels) == 1 or labels[0] is None
        else tuple(labels),
        'sides_inferred': like.sides_inferred,
        'node_types': like.node_types if same else None,
    }
    if graph.relations is not None and graph.edge_type is not None:
        wanted = [full_relation(like, x) for x in graph.relations]
        relations, types = extend(relation_names(like), wanted, f"'{name}'")
        fields['edge_type'] = types[graph.edge_type.cpu()]
        fields['relations'] = None if type(relations) is range else relations
    if graph.time is not None and like.time is not None and graph.columns:
        mine, theirs = (_kind_of_time(x) for x in (graph, like))
        if mine != theirs and like.columns:
            raise ValueError(
                f"The times of '{name}' must be {theirs}, as those of the "
                f'graph that it goes with (got {mine})'
            )
    return graph.replace(**fields)


def grouped_by_type(
    graph: 'EdgeSet', old: 'EdgeSet'
) -> tuple[dict[str, range], torch.Tensor]:
    """Moves the nodes that ``graph`` has after those of a ``HeteroData`` into
    the ranges of their types. Returns the ranges, and each node's index."""
    sizes = {kind: len(ids) for kind, ids in (old.node_types or {}).items()}
    labels = graph.names(0)
    for label in in_order(labels[old.shape[0] :]):
        if label not in sizes.items():
            raise ValueError(
                f"A new node of a 'HeteroData' must be the next of its type, "
                f'one of {[*sizes.items()]} (got {label!r})'
            )
        sizes[label[0]] += 1
    stops = [0, *itertools.accumulate(sizes.values())]
    ranges = {x: range(*stops[k : k + 2]) for k, x in enumerate(sizes)}
    index = [ranges[kind][k] for kind, k in labels]
    return ranges, torch.tensor(index, device='cpu')


def _kind_of_time(graph: 'EdgeSet') -> str:
    if graph.time_dtype is None:
        return 'numbers'
    zoned = ',' in str(graph.time_dtype)  # As in 'datetime64[us, UTC]'.
    return f'datetimes {"with" if zoned else "without"} a zone'


def relation_names(graph: 'EdgeSet') -> Any:
    """Returns the names of the relations, or else the range of the types."""
    if graph.relations is not None:
        return graph.relations
    types = graph.edge_type
    return range(
        0 if types is None or not len(types) else int(types.max()) + 1
    )


def full_relation(graph: 'EdgeSet', relation: Any) -> Any:
    """Returns the edge type of a ``HeteroData`` that has this middle name.
    Any other relation is returned as it is."""
    if graph.node_types is None or not isinstance(relation, str):
        return relation
    found = [x for x in graph.relations or [] if x[1] == relation]
    if len(found) > 1:
        raise ValueError(
            f'The relation {relation!r} is ambiguous; pass one of {found}'
        )
    return found[0] if found else relation
