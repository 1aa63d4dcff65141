"""A sparse matrix on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...kernels.pairs import expand, offsets
from ...ops.backend import call_kernel


class Sparse(NamedTuple):
    """A matrix in compressed rows, with int32 columns and float32 values."""

    ptr: Tensor
    column: Tensor
    #: This is empty if all values are 1.
    value: Tensor
    width: int

    @staticmethod
    def of(matrix: Any) -> 'Sparse':
        """Converts a matrix of SciPy."""
        matrix = csr_array(matrix).sorted_indices()
        parts = matrix.indptr, matrix.indices, matrix.data
        ptr, column, value = map(torch.from_numpy, parts)
        return Sparse(ptr.long(), column.int(), value.float(), matrix.shape[1])

    @staticmethod
    def from_lists(column: Tensor, value: Tensor, width: int) -> 'Sparse':
        """Returns the rows of two ``[N, K]`` tensors, without a copy."""
        ptr = torch.arange(len(column) + 1, device='cpu') * column.size(1)
        return Sparse(ptr, column.flatten(), value.flatten(), width)

    @property
    def values(self) -> Tensor:
        if len(self.value) == len(self.column):
            return self.value
        return self.value.new_ones(len(self.column))

    def scipy(self) -> csr_array:
        parts = self.values.numpy(), self.column.numpy(), self.ptr.numpy()
        return csr_array(parts, (len(self.ptr) - 1, self.width))

    def rows(self, nodes: Tensor, most: int = 2**31) -> 'Sparse':
        """Returns some rows, each cut to its first ``most`` entries."""
        start = self.ptr[nodes]
        sizes = (self.ptr[nodes + 1] - start).clamp(max=most)
        at = expand(start, start + sizes)[1]
        value = self.value[at] if len(self.value) else self.value
        return Sparse(offsets(sizes), self.column[at], value, self.width)

    def times(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.column,
            dense.contiguous(),
            self.ptr.int(),
            mode='sum',
            per_sample_weights=self.value if len(self.value) else None,
            include_last_offset=True,
        )

    def dots(
        self, own: Tensor, other: 'Sparse', nodes: Tensor, backend: str
    ) -> Tensor:
        """Multiplies row ``own[q]`` by each row ``nodes[q]`` of ``other``,
        entry by entry. Returns the sums of the first, the second and the sixth
        powers of those products, as ``[Q, C, 3]``.

        The columns of a long row of ``other`` must rise.
        """
        args = self, own, other, nodes
        return call_kernel(backend, self.value, __package__, 'dots', *args)

    def top_products(
        self,
        other: 'Sparse',
        k: int,
        skip: 'Sparse',
        longest: int,
        backend: str,
        scale: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the columns and the values of the ``k`` largest positive
        entries in each row of ``self @ other``, with ties to the lower column.
        Padding has the column 0 and the value 0.

        It leaves out the entries that ``skip`` has, passes over the rows of
        ``other`` with more than ``longest`` entries, and multiplies each
        column by its ``scale``.
        """
        scale = self.value[:0] if scale is None else scale
        args = self, other, k, skip, longest, scale
        return call_kernel(backend, scale, __package__, 'top_products', *args)


def adjacency(
    graph: EdgeSet, reverse: bool = False, undirected: bool = False
) -> Sparse:
    """Returns the distinct links without loops, with the sources as rows, or
    with ``reverse`` the destinations. It is built once for each graph."""
    undirected = (undirected or not graph.directed) and not graph.bipartite
    reverse = reverse and not undirected

    def build() -> Sparse:
        links = graph.without_dislikes(undirected=False)
        keys = links.pair_keys(undirected, reverse).numpy()
        width = graph.shape[not reverse]
        row = keys // max(1, width)
        column = (keys - row * width).astype(np.int32)
        if not graph.bipartite and (loops := row == column).any():
            row = row[~loops]
            column = column[~loops]
        ptr = row.searchsorted(np.arange(graph.shape[reverse] + 1))
        parts = ptr, column, np.empty(0, np.float32)
        return Sparse._make([*map(torch.from_numpy, parts), width])

    return graph.remember(('adjacency', undirected, reverse), (), build)


def identity_rows(nodes: Tensor, size: int) -> Sparse:
    """Returns a row for each of ``nodes`` that has only that node."""
    none = torch.empty(0, dtype=torch.float32, device='cpu')
    return Sparse.from_lists(nodes[:, None].int(), none, size)


def longest_within(sizes: Tensor, budget: float) -> int:
    """Returns the largest size for which the squares of all ``sizes`` up to it
    add up to at most ``budget``. Walks through larger hubs cost too much."""
    counts = sizes.bincount(minlength=1).double()
    cost = counts * torch.arange(len(counts), device='cpu').square()
    return int((cost.cumsum(0) <= budget).sum()) - 1


def listed(column: Tensor, value: Tensor) -> Tensor:
    """Returns the result of :meth:`Sparse.top_products`, padded with -1."""
    return column.long().where(value > 0, -1)


def main_directions(
    times: Callable[[Tensor], Tensor],
    size: int,
    count: int,
    rounds: int,
    seed: int,
) -> Tensor:
    """Returns ``count`` orthonormal vectors near the eigenvectors of largest
    magnitude of a symmetric matrix, by subspace iteration."""
    generator = torch.Generator('cpu').manual_seed(seed)
    basis = torch.empty(size, count, dtype=torch.float32, device='cpu')
    basis.normal_(generator=generator)
    for _ in range(rounds):
        basis = torch.linalg.qr(times(basis)).Q
    return basis
