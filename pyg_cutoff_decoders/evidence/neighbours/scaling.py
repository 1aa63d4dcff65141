"""Node features, scaled column by column."""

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


def _dense_blocks(matrix: Matrix, columns: np.ndarray) -> Any:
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

    def apply(self, rows: FeatureRows) -> csr_array:
        """Returns the scaled measurements, and then the counts."""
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
        # A column of ones keeps a row's length from being lost when it
        # is normalised. Counts serve for that too.
        shape = matrix.shape[0], len(measured) + (len(counted) == 0)
        dense, first = np.ones(shape, np.float32), 0
        for block in _dense_blocks(matrix, measured):
            part = dense[first : first + len(block), : len(measured)]
            part[:], first = (block - mean) / deviation, first + len(block)
        return hstack([csr_array(dense), sparse], 'csr')
