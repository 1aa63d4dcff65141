"""The kernels of sparse matrices, against their twins and dense products."""

import pytest
import torch
from scipy.sparse import csr_array

from pyg_cutoff_decoders.evidence.sparse.matrix import Sparse

pytestmark = [
    pytest.mark.parametrize('backend', ['numba', 'torch']),
    pytest.mark.parametrize('weighted', [False, True]),
]


def matrix(rows, width, density, weighted):
    """Its first row is full, and its second empty. Sums of its entries are
    exact, so that they tie in any order."""
    kept = torch.rand(rows, width) < density
    kept[0] = True
    kept[1] = False
    dense = kept * (torch.randint(1, 5, kept.shape) / 4 if weighted else 1.0)
    sparse = Sparse.of(csr_array(dense.numpy()))
    if not weighted:
        sparse = sparse._replace(value=sparse.value[:0])
    return dense.double(), sparse


def test_dots(backend, weighted):
    # The full row is long enough for the kernel to search in it.
    a, left = matrix(9, 700, 0.02, weighted)
    b, right = matrix(11, 700, 0.2, weighted)
    own = torch.arange(20) % 9
    nodes = torch.arange(20 * 7).view(20, 7) % 11
    products = a[own, None] * b[nodes]
    expected = torch.stack([products.pow(p).sum(2) for p in (1, 2, 6)], dim=2)
    found = left.dots(own, right, nodes, backend)
    torch.testing.assert_close(found, expected.float())


@pytest.mark.parametrize('k', [1, 5, 60])
@pytest.mark.parametrize('longest', [20, 50])
@pytest.mark.parametrize('scaled', [False, True])
def test_top_products(backend, weighted, k, longest, scaled):
    a, left = matrix(13, 30, 0.2, weighted)
    b, right = matrix(30, 50, 0.1, weighted)
    skipped, skip = matrix(13, 50, 0.1, False)
    scale = 2.0 ** torch.randint(-2, 2, [50]) if scaled else None
    column, value = left.top_products(right, k, skip, longest, backend, scale)

    b[(b > 0).sum(dim=1) > longest] = 0
    product = a @ b * (1 - skipped) * (scale if scaled else 1)
    for row, entries in enumerate(product.tolist()):
        best = sorted((-x, j) for j, x in enumerate(entries) if x > 0)[:k]
        best += [(0, 0)] * (k - len(best))
        assert column[row].tolist() == [j for _, j in best]
        assert value[row].tolist() == [-x for x, _ in best]
