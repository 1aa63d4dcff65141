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
from ..edges.labels import Labels, Names, in_order, listed, locate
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


def with_nodes_of(x: Any, graph: EdgeSet) -> EdgeSet:
    """Returns ``graph`` with a new node for each label that only a table of
    features has."""
    sides = [*_sides(x, graph).values()]
    if not any(map(is_table, sides)):
        return graph
    labels = tuple(
        in_order({*listed(side.index, 'x')} if is_table(side) else ())
        for side in sides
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
    ``by_label`` is set. The nodes of the ``old`` graph need no row."""
    if isinstance(x, Mapping):
        return [_read_types(x, graph, old)]
    counts = (0, 0) if old is None else old.shape
    if graph.node_types and not is_table(x):
        counts = 0, 0  # New nodes do not come last, but each in its type.
    return [
        None
        if side is None
        else _read_side(side, name, graph.names(end), by_label, counts[end])
        for end, (name, side) in enumerate(_sides(x, graph).items())
    ]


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
    n = len(names)
    columns = None
    if is_table(x):
        labels = Labels(listed(x.index, name))
        nodes, order = locate(names, labels).sort()
        if len(labels.positions) < len(labels):
            twice = x.index[x.index.duplicated()].tolist()[0]
            raise ValueError(
                f"'{name}' must have one row for each label (got two for "
                f'{twice!r})'
            )
        if old == 0 and len(nodes) < n:
            raise ValueError(
                f"'{name}' must be indexed by the graph's labels (got no row "
                f'for {names[int(locate(labels, names).argmin())]!r}); use '
                f"'set_index', and fill in what is missing"
            )
        for column, dtype in x.dtypes.items():
            if dtype.kind not in 'biuf':
                raise TypeError(
                    f"'{name}' must hold numbers (got {dtype} in the column "
                    f"{column!r}); drop it, or use 'pandas.get_dummies'"
                )
        columns = [*map(str, x.columns)]
        matrix = x.to_numpy(float, na_value=np.nan)[order.numpy()]
    elif by_label:
        raise TypeError(
            f"Beside a table, '{name}' must be a 'DataFrame' that is indexed "
            f"by the labels (got a '{type(x).__name__}')"
        )
    else:
        matrix = _matrix(x, name)
        if matrix.ndim != 2 or matrix.shape[0] not in (n, n - old):
            raise ValueError(
                f"'{name}' must have shape [{n}, num_features], a row for "
                f'each node (got {list(matrix.shape)}); if the last nodes '
                f"have no edge, pass 'num_nodes'"
            )
        first = n - matrix.shape[0]
        _check_row_order(names[first:], name)
        nodes = torch.arange(first, n, device='cpu')
    if not (finite := np.isfinite(matrix.sum(axis=1, dtype=float))).all():
        raise ValueError(
            f"'{name}' must be finite (got NaN or infinity in row "
            f'{names[int(nodes[finite.argmin()])]!r}); fill in what is missing'
        )
    return FeatureRows(nodes, matrix, columns)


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
