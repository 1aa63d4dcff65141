"""A graph with its labels, as a predictor's file holds it."""

from typing import Any

from ..edges.edge_set import EdgeSet
from ..edges.labels import from_json, plain, read_labels, to_json
from ..edges.state import from_tensors, to_tensors

Content = dict[str, Any]


def pack_graph(graph: EdgeSet, named: bool, as_text: bool = True) -> Content:
    """Returns a graph's tensors, and its labels if it is to be ``named``. A
    file holds those ``as_text``, and a pickle holds them as they are."""
    if not named:
        return {'tensors': to_tensors(graph), 'names': None}
    ranges = (graph.node_types or {}).items()
    names = {
        'labels': None if ranges else graph.labels,
        'relations': graph.relations,
        'node_types': [(kind, x.start, x.stop) for kind, x in ranges],
        'columns': [*(graph.columns or {}).items()],
        'time_dtype': graph.time_dtype and str(graph.time_dtype),
        'sides_inferred': graph.sides_inferred,
        'types_are_labels': graph.schema.types_are_labels,
    }
    return {
        'tensors': to_tensors(graph),
        'names': to_json(names) if as_text else names,
    }


def unpack_graph(saved: Content) -> EdgeSet:
    blank = EdgeSet.of(edge_index=saved['tensors']['edge_index'][:, :0])
    graph = from_tensors(saved['tensors'], blank)
    if saved['names'] is None:
        return graph
    names = saved['names']
    names = from_json(names) if isinstance(names, str) else names
    if names['labels'] is not None:  # Those of a `HeteroData` are derived.
        graph = graph.replace(labels=labels_for(graph, names['labels']))
    return graph.replace(
        relations=names['relations'] and [*map(plain, names['relations'])],
        node_types={k: range(a, b) for k, a, b in names['node_types']} or None,
        columns={role: plain(x) for role, x in names['columns']} or None,
        time_dtype=names['time_dtype'],
        sides_inferred=names['sides_inferred'],
        types_are_labels=names.get('types_are_labels', False),
    )


def labels_for(graph: EdgeSet, labels: Any) -> Any:
    """Returns a caller's labels, checked, as an ``EdgeSet`` holds them."""
    if labels is None:
        return None
    if not graph.bipartite:
        return read_labels(labels, graph.shape[0], 'labels')
    if len(labels) != 2:
        raise ValueError(
            f"On a bipartite graph, 'labels' must be a pair of lists, for the "
            f'sources and the destinations (got {len(labels)} entries)'
        )
    if all(side is None for side in labels):
        return None
    return tuple(
        read_labels(range(n) if side is None else side, n, f'labels[{end}]')
        for end, (side, n) in enumerate(zip(labels, graph.shape, strict=True))
    )
