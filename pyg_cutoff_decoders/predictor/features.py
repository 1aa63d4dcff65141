"""Node features, scaled column by column."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..edges.containers import is_table, matrix_entries
from ..edges.edge_set import EdgeSet
from ..edges.labels import Labels, Names, in_order, listed, locate

#: A dense NumPy array or a SciPy ``csr_array``.
Matrix = Any


class Rows(NamedTuple):
    """The features of some nodes of one side."""

    nodes: Tensor
    matrix: Matrix
    #: The names of the columns, if they came in a table.
    columns: list[str] | None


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
    return graph.replace(labels=nodes.labels, stated_size=nodes.shape)


def read_features(
    x: Any, graph: EdgeSet, by_label: bool, old: tuple[int, int] = (0, 0)
) -> list[Rows | None]:
    """Returns the features of each side. They must be a table if ``by_label``
    is set. The first ``old`` nodes need no row."""
    return [
        None
        if side is None
        else _read_side(side, name, graph.names(end), by_label, old[end])
        for end, (name, side) in enumerate(_sides(x, graph).items())
    ]


def _read_side(
    x: Any, name: str, names: Names, by_label: bool, old: int
) -> Rows:
    n, columns = len(names), None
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
    return Rows(nodes, matrix, columns)


def _check_row_order(labels: Names, name: str) -> None:
    """Raises if a matrix's rows may be in the order in which the nodes are
    listed, or in that of their integer labels."""
    if isinstance(labels, range):
        return
    if all(isinstance(x, Integral) for x in labels) and labels != sorted(
        labels
    ):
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


def _dense_blocks(matrix: Matrix, columns: np.ndarray) -> Any:
    """Yields some columns in float64, a few rows at a time."""
    step = 1 + 2**20 // (1 + len(columns))
    for first in range(0, max(1, matrix.shape[0]), step):
        block = matrix[first : first + step][:, columns]
        block = block if isinstance(block, np.ndarray) else block.toarray()
        yield block.astype(float)


class Features(NamedTuple):
    """Scaled features: the measurements, and the counts."""

    dense: np.ndarray
    sparse: Matrix


class FeatureMap(NamedTuple):
    """How to scale each column. One that is mostly filled is a measurement in
    any unit, and is standardised. Any other holds counts, such as of words,
    of which the rare ones say more. A constant column is dropped."""

    measured: Tensor
    mean: Tensor
    deviation: Tensor
    counted: Tensor
    weight: Tensor
    width: int
    columns: list[str] | None

    @classmethod
    def fit(cls, rows: Rows) -> 'FeatureMap':
        matrix, n = rows.matrix, len(rows.nodes)
        uses = (matrix != 0).sum(axis=0)
        measured = np.flatnonzero(2 * uses > n)
        counted = np.flatnonzero((uses > 0) & (2 * uses <= n))
        # Measured from the first row, a constant column is exactly zero.
        first = next(_dense_blocks(matrix[:1], measured))[0]
        mean, square = np.zeros((2, len(measured)))
        for block in _dense_blocks(matrix, measured):
            mean += (block - first).sum(axis=0) / n
            square += ((block - first) ** 2).sum(axis=0) / n
        deviation = np.sqrt((square - mean**2).clip(0))
        kept, uses = deviation > 0, uses[counted]
        size = abs(matrix[:, counted]).sum(axis=0, dtype=float) / uses
        rarity = np.log1p(n / uses)
        weight = rarity / size * uses.sum() / max(1e-9, rarity @ uses)
        parts = measured[kept], (first + mean)[kept], deviation[kept]
        tensors: Any = map(torch.from_numpy, (*parts, counted, weight))
        return cls._make([*tensors, matrix.shape[1], rows.columns])

    @property
    def is_empty(self) -> bool:
        return len(self.measured) + len(self.counted) == 0

    def apply(self, rows: Rows) -> Features:
        matrix, names = rows.matrix, rows.columns
        if names and self.columns and sorted(names) == sorted(self.columns):
            if names != self.columns:
                matrix = matrix[:, [names.index(x) for x in self.columns]]
        elif matrix.shape[1] != self.width or (names and self.columns):
            raise ValueError(
                f"'x' must have the {self.width} columns that the predictor "
                f'was fitted on (got {names or matrix.shape[1]})'
            )
        measured, mean, deviation, counted, weight = (
            x.numpy() for x in self[:5]
        )
        sparse = csr_array(matrix[:, counted])
        sparse.eliminate_zeros()
        sparse.data = (sparse.data * weight[sparse.indices]).astype(np.float32)
        # A column of ones keeps a row's length from being lost when the
        # encoder normalises it. Counts serve for that too.
        shape = matrix.shape[0], len(measured) + (len(counted) == 0)
        dense, first = np.ones(shape, np.float32), 0
        for block in _dense_blocks(matrix, measured):
            part = dense[first : first + len(block), : len(measured)]
            part[:], first = (block - mean) / deviation, first + len(block)
        return Features(dense, sparse)
