"""Node features, scaled column by column."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, hstack
from torch import Tensor

from ...edges.containers import is_table
from .encoding import Code, encode, fit_codes, without_names

#: A dense NumPy array or a SciPy ``csr_array``.
Matrix = Any


class FeatureRows(NamedTuple):
    """The features of some nodes of one side."""

    nodes: Tensor
    #: A matrix or a table, with a row for each of the nodes that has one.
    values: Any
    #: The argument that they came in.
    name: str = 'x'
    #: The place of each row among ``nodes``, if some of those have none.
    places: Tensor | None = None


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


def _spread(matrix: csr_array, places: Tensor, size: int) -> csr_array:
    """Returns ``size`` rows, with those of ``matrix`` at their ``places``."""
    own = matrix.tocoo()
    entries = own.data, (places.numpy()[own.row], own.col)
    return csr_array(entries, (size, matrix.shape[1]))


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
    #: The names of a table's columns, and how each becomes numbers.
    columns: list[str] | None
    codes: list[Code] | None = None

    @classmethod
    def fit(cls, rows: FeatureRows) -> 'FeatureMap':
        matrix = rows.values
        columns = codes = None
        if is_table(matrix):
            columns = [*map(str, matrix.columns)]
            codes = fit_codes(matrix, rows.name)
            matrix = encode(matrix, codes, rows.name)
        n = matrix.shape[0]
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
        return cls._make([*tensors, matrix.shape[1], columns, codes])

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

    def forgetting(self, is_unused: Tensor) -> 'FeatureMap':
        """Returns the map without the names of the categories that no node is
        in any more. ``is_unused`` has an entry for each counted column."""
        if self.codes is None:
            return self
        columns = {*self.counted[is_unused].tolist()}
        return self._replace(codes=without_names(self.codes, columns))

    def _matrix(self, rows: FeatureRows) -> Matrix:
        """Returns the rows as numbers, in the columns of the fit."""
        values = rows.values
        names = [*map(str, values.columns)] if is_table(values) else None
        count = len(self.columns) if self.columns else self.width
        if names and self.columns:
            fits = sorted(names) == sorted(self.columns)
            if fits and names != self.columns:
                values = values.iloc[:, [*map(names.index, self.columns)]]
        else:
            fits = values.shape[1] == count
        if not fits:
            odd = sorted({*(names or ())} ^ {*(self.columns or ())})[:5]
            hint = f'; only one of the two has {odd}' if odd else ''
            raise ValueError(
                f"'{rows.name}' must have the {count} columns that the "
                f'predictor was fitted on (got {values.shape[1]}){hint}'
            )
        if names is None and self.width == count:
            return values
        if names is None:
            raise TypeError(
                f"'{rows.name}' must be a 'DataFrame', as in the fit, which "
                f'had categories (got a matrix)'
            )
        # A fit without codes has nothing to fill in for a missing entry.
        codes = self.codes or [['numbers', np.nan]] * self.width
        return encode(values, codes, rows.name)

    def apply(self, rows: FeatureRows | TypedRows) -> csr_array:
        """Returns the scaled measurements, and then the counts. A node
        without features has an empty row."""
        if isinstance(rows, TypedRows):
            raise ValueError(
                "'x' must have the same columns for all types of node, as in "
                "the fit (got a 'dict')"
            )
        matrix = self._matrix(rows)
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
        found = hstack([csr_array(dense), counts], 'csr')
        if rows.places is None:
            return found
        return _spread(found, rows.places, len(rows.nodes))


class TypedMap(NamedTuple):
    """A :class:`FeatureMap` for each type of node, with columns of its own."""

    maps: dict[str, FeatureMap]

    @property
    def is_empty(self) -> bool:
        return all(x.is_empty for x in self.maps.values())

    @property
    def counted(self) -> Tensor:
        return torch.cat([x.counted for x in self.maps.values()])

    def forgetting(self, is_unused: Tensor) -> 'TypedMap':
        parts = is_unused.split([len(x.counted) for x in self.maps.values()])
        pairs = zip(self.maps.items(), parts, strict=True)
        return TypedMap({k: x.forgetting(part) for (k, x), part in pairs})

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
            size = len(rows.nodes)
            if kind in parts and not scaling.is_empty:
                places = torch.searchsorted(rows.nodes, parts[kind].nodes)
                own = scaling.apply(parts[kind])
                blocks.append(_spread(own, places, size))
            else:
                shape = size, len(scaling.is_measured)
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
