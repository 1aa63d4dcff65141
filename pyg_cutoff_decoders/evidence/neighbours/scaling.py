"""Node features, scaled column by column."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, hstack
from torch import Tensor

#: A dense NumPy array or a SciPy ``csr_array``.
Matrix = Any


class FeatureRows(NamedTuple):
    """The features of some nodes of one side."""

    nodes: Tensor
    matrix: Matrix
    #: The names of the columns, if they came in a table.
    columns: list[str] | None


class TypedRows(NamedTuple):
    """The features of some nodes of a ``HeteroData``, by their type."""

    #: In rising order. Those that are in no part have no features.
    nodes: Tensor
    parts: dict[str, FeatureRows]


def _dense_blocks(matrix: Matrix, columns: np.ndarray) -> Iterator[np.ndarray]:
    """Yields some columns in float64, a few rows at a time."""
    step = 1 + 2**20 // (1 + len(columns))
    for first in range(0, max(1, matrix.shape[0]), step):
        block = matrix[first : first + step][:, columns]
        block = block if isinstance(block, np.ndarray) else block.toarray()
        yield block.astype(float)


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
    def fit(cls, rows: FeatureRows) -> 'FeatureMap':
        matrix = rows.matrix
        n = len(rows.nodes)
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
        kept = deviation > 0
        uses = uses[counted]
        size = abs(matrix[:, counted]).sum(axis=0, dtype=float) / uses
        rarity = np.log1p(n / uses)
        weight = rarity / size * uses.sum() / max(1e-9, rarity @ uses)
        parts = measured[kept], (first + mean)[kept], deviation[kept]
        tensors: Any = map(torch.from_numpy, (*parts, counted, weight))
        return cls._make([*tensors, matrix.shape[1], rows.columns])

    @property
    def is_empty(self) -> bool:
        return len(self.measured) + len(self.counted) == 0

    @property
    def is_measured(self) -> np.ndarray:
        """Which of the scaled columns are no counts. If there are no counts, a
        column of ones keeps a row's length when the row is normalised."""
        counts = len(self.counted)
        others = len(self.measured) + (counts == 0)
        return np.arange(others + counts) < others

    def apply(self, rows: FeatureRows | TypedRows) -> csr_array:
        """Returns the scaled measurements, and then the counts."""
        if isinstance(rows, TypedRows):
            raise ValueError(
                "'x' must have the same columns for all types of node, as in "
                "the fit (got a 'dict')"
            )
        _, matrix, names = rows
        if names and self.columns and sorted(names) == sorted(self.columns):
            if names != self.columns:
                matrix = matrix[:, [names.index(x) for x in self.columns]]
        elif matrix.shape[1] != self.width or (names and self.columns):
            raise ValueError(
                f"'x' must have the {self.width} columns that the predictor "
                f'was fitted on (got {names or matrix.shape[1]})'
            )
        counts = csr_array(matrix[:, self.counted.numpy()])
        counts.eliminate_zeros()
        weight = self.weight.numpy()[counts.indices]
        counts.data = (counts.data * weight).astype(np.float32)
        dense = np.ones((matrix.shape[0], self.is_measured.sum()), np.float32)
        first = 0
        for block in _dense_blocks(matrix, self.measured.numpy()):
            scaled = (block - self.mean.numpy()) / self.deviation.numpy()
            dense[first : first + len(block), : block.shape[1]] = scaled
            first += len(block)
        return hstack([csr_array(dense), counts], 'csr')


class TypedMap(NamedTuple):
    """A :class:`FeatureMap` for each type of node, with columns of its own."""

    maps: dict[str, FeatureMap]

    @property
    def is_empty(self) -> bool:
        return all(x.is_empty for x in self.maps.values())

    @property
    def counted(self) -> Tensor:
        return torch.cat([x.counted for x in self.maps.values()])

    def apply(self, rows: FeatureRows | TypedRows) -> csr_array:
        """Returns all types' scaled measurements, and then their counts."""
        parts = rows.parts if isinstance(rows, TypedRows) else {'': rows}
        if odd := parts.keys() - self.maps.keys():
            raise ValueError(
                f"'x' must be a 'dict' with some of the types {[*self.maps]}, "
                f'as in the fit (got {min(odd) or "one matrix"!r})'
            )
        blocks = []
        for kind, scaling in self.maps.items():
            shape = len(rows.nodes), len(scaling.is_measured)
            if kind in parts and not scaling.is_empty:
                own = scaling.apply(parts[kind]).tocoo()
                row = torch.searchsorted(rows.nodes, parts[kind].nodes).numpy()
                entries = own.data, (row[own.row], own.col)
                blocks.append(csr_array(entries, shape))
            else:
                blocks.append(csr_array(shape, dtype=np.float32))
        is_measured = np.hstack([x.is_measured for x in self.maps.values()])
        order = np.argsort(~is_measured, kind='stable')
        return hstack(blocks, 'csr')[:, order]


def fit_scaling(rows: FeatureRows | TypedRows) -> FeatureMap | TypedMap:
    if isinstance(rows, FeatureRows):
        return FeatureMap.fit(rows)
    return TypedMap({k: FeatureMap.fit(x) for k, x in rows.parts.items()})


def stored_scaling(saved: dict[str, Any]) -> FeatureMap | TypedMap:
    """Reverses ``_asdict`` of either kind of map."""
    if 'maps' not in saved:
        return FeatureMap(**saved)
    return TypedMap({k: FeatureMap(*x) for k, x in saved['maps'].items()})
