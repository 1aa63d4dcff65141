"""The features that ``fit_links`` and a predictor are given."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..edges.containers import is_table, matrix_entries
from ..edges.edge_set import EdgeSet
from ..edges.keys import union
from ..edges.labels import Labels, Names, find, locate, refuse_unstorable
from ..edges.table import factorize
from ..evidence.neighbours.scaling import FeatureRows, Matrix, TypedRows


def _sides(x: Any, graph: EdgeSet) -> dict[str, Any]:
    if not graph.bipartite:
        return {'x': x}
    x = (None, None) if x is None else x
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise ValueError(
            f"On a bipartite graph, 'x' must be a pair '(x_src, x_dst)', "
            f"either of which may be None (got a '{type(x).__name__}')"
        )
    return {'x[0]': x[0], 'x[1]': x[1]}


def _by_label(table: Any, name: str, names: Names) -> tuple[Labels, Any]:
    """Returns a table's sorted labels, and its rows in that order. A row that
    is wholly empty, with no label either, is skipped. ``names`` are the
    graph's labels."""
    index = table.index.to_flat_index()
    if index.hasnans:
        if table[index.isna()].notna().to_numpy().any():
            raise ValueError(
                f"'{name}' has a row without a label in its index; fill it "
                f"in, or drop it. If pandas took a label such as 'NA' as "
                f"missing, read the file with 'keep_default_na=False'"
            )
        table = table[index.notna()]
        index = index.dropna()
    labels, place = factorize(index.to_series(name=f'{name}.index'))
    if len(labels) < len(table):
        raise ValueError(
            f"'{name}' must have one row for each label (got two for "
            f'{labels[int(place.bincount().argmax())]!r})'
        )
    if index.name is None and labels and labels == [*range(len(labels))]:
        if (lacking := (locate(labels, names) < 0).nonzero()).numel() > 0:
            raise ValueError(
                f"'{name}' must be indexed by the graph's labels (got row "
                f'numbers from 0, and no row for {names[int(lacking[0])]!r}); '
                f"use 'set_index', or 'rename_axis' if they are labels"
            )
    refuse_unstorable(labels, name)
    return labels, table.iloc[place.argsort().numpy()]


def with_nodes_of(x: Any, graph: EdgeSet) -> EdgeSet:
    """Returns ``graph`` with a new node for each label that only a table of
    features has."""
    sides = _sides(x, graph)
    if not any(map(is_table, sides.values())):
        return graph
    labels = tuple(
        _by_label(side, name, graph.names(end))[0]
        if is_table(side)
        else Labels()
        for end, (name, side) in enumerate(sides.items())
    )
    nodes = EdgeSet.of(
        edge_index=graph.edge_index[:, :0],
        labels=labels if graph.bipartite else labels[0],
        bipartite=graph.bipartite,
    ).numbered_as(graph, 'x')
    fields = {'labels': nodes.labels, 'node_types': nodes.node_types}
    return graph.replace(stated_size=nodes.shape, **fields)


def read_features(
    x: Any, graph: EdgeSet, by_label: bool, old: EdgeSet | None = None
) -> list[Any]:
    """Returns the features of each side, or ``None``. They must be a table if
    ``by_label`` is set. A table may lack any nodes, and a matrix those of the
    ``old`` graph."""
    if isinstance(x, Mapping):
        return [_read_types(x, graph, old)]
    counts = (0, 0) if old is None else old.shape
    if graph.node_types and not is_table(x):
        counts = 0, 0  # New nodes do not come last, but each in its type.
    found: list[Any] = []
    for end, (name, side) in enumerate(_sides(x, graph).items()):
        args = name, graph.names(end), by_label, counts[end]
        found.append(None if side is None else _read_side(side, *args))
        if old is None and is_table(side):
            _refuse_unlinked(found[end], graph, end)
    return found


def _refuse_unlinked(rows: FeatureRows, graph: EdgeSet, end: int) -> None:
    """Raises if a table has no row for any node that has a link."""
    linked = graph.edge_index[end] if graph.bipartite else graph.edge_index
    nodes = rows.nodes if rows.places is None else rows.places
    if not torch.isin(nodes, linked).any():
        label = graph.names(end)[int(linked.min())]
        raise ValueError(
            f"'{rows.name}' must be indexed by the graph's labels, such as "
            f'{label!r} (got {rows.values.index[:3].tolist()}); use '
            f"'set_index' on their column"
        )


def _read_types(x: Mapping, graph: EdgeSet, old: EdgeSet | None) -> TypedRows:
    if (ranges := graph.node_types) is None:
        raise TypeError(
            "'x' may be a 'dict' only beside a 'HeteroData'; pass a matrix or "
            'a table'
        )
    known = old.node_types or {} if old is not None else {}
    parts = {}
    for kind, side in x.items():
        if (ids := ranges.get(kind)) is None:
            raise ValueError(
                f"The keys of 'x' must be among the node types {[*ranges]} "
                f'(got {kind!r})'
            )
        count = len(known.get(kind, ()))
        rows = _read_side(side, f'x[{kind!r}]', range(len(ids)), False, count)
        if len(rows.nodes) > 0:
            parts[kind] = rows._replace(nodes=ids.start + rows.nodes)
    nodes = torch.arange(graph.shape[0], device='cpu')
    if old is not None:  # The other nodes keep what they have.
        nodes = union(nodes[:0], *(rows.nodes for rows in parts.values()))
    return TypedRows(nodes, parts)


def _read_side(
    x: Any, name: str, names: Names, by_label: bool, old: int
) -> FeatureRows:
    if is_table(x):
        return _read_table(x, name, names, old)
    if by_label:
        raise TypeError(
            f"Beside a table, '{name}' must be a 'DataFrame' that is indexed "
            f"by the labels (got a '{type(x).__name__}')"
        )
    n = len(names)
    matrix = _matrix(x, name)
    if matrix.ndim != 2 or matrix.shape[0] not in (n, n - old):
        raise ValueError(
            f"'{name}' must have shape [{n}, num_features], a row for each "
            f'node (got {list(matrix.shape)}); if the last nodes have no '
            f"edge, pass 'num_nodes'"
        )
    first = n - matrix.shape[0]
    _check_row_order(names[first:], name)
    if not (finite := np.isfinite(matrix.sum(axis=1, dtype=float))).all():
        raise ValueError(
            f"'{name}' must be finite (got NaN or infinity in row "
            f'{names[first + int(finite.argmin())]!r}); fill in what is '
            f"missing, or pass a 'DataFrame'"
        )
    return FeatureRows(torch.arange(first, n, device='cpu'), matrix, name)


def _read_table(x: Any, name: str, names: Names, old: int) -> FeatureRows:
    labels, table = _by_label(x, name, names)
    nodes, order = find(names, labels, f'{name}.index').sort()
    table = table.iloc[order.numpy()]
    if old > 0 or len(nodes) in (0, len(names)):
        return FeatureRows(nodes, table, name)
    return FeatureRows(
        torch.arange(len(names), device='cpu'), table, name, nodes
    )


def _check_row_order(labels: Names, name: str) -> None:
    """Raises if a matrix's rows may be in the order in which the nodes are
    listed, or in that of their integer labels."""
    if isinstance(labels, range):
        return
    are_integers = all(isinstance(x, Integral) for x in labels)
    if are_integers and labels != sorted(labels):
        raise ValueError(
            f"'{name}' may have its rows in the order of the graph's nodes, "
            f"{labels[:5]}, or in that of their numbers; pass a 'DataFrame' "
            f'that is indexed by the labels'
        )


def _matrix(x: Any, name: str) -> Matrix:
    if isinstance(x, Tensor) and x.is_sparse and x.dense_dim() > 0:
        x = x.to_dense()
    if (entries := matrix_entries(x, name)) is not None:
        index, values, shape = entries
        values = torch.ones_like(index[0]) if values is None else values
        parts = values.cpu().double().numpy(), tuple(index.cpu().numpy())
        return csr_array(parts, shape)
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        return (x if x.dtype == torch.float64 else x.float()).numpy()
    try:
        x = np.asarray(x)
        return x if x.dtype == np.float32 else x.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"'{name}' must be a dense or a sparse matrix of numbers (got "
            f'other content)'
        ) from error
