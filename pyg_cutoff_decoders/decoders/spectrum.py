"""How far a graph is from one that joins like with like."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh
from torch import Tensor

_COUNT = 16


def negative_share(edges: Tensor) -> float:
    """Returns the share of negative eigenvalues among the strongest of a
    graph, by their squares: 0 for communities, and 1/2 for a bipartite graph.

    ``edges`` lists each undirected pair once.
    """
    if edges.numel() == 0:
        return 0.0
    _, ends, degree = edges.cpu().unique(
        return_inverse=True, return_counts=True
    )
    # Without the degrees, hubs would own the spectrum. Without their mean,
    # small components would.
    scale = (degree + degree.double().mean()).double().rsqrt().numpy()
    i, j = ends.numpy()
    n = max(len(degree), 4 * _COUNT)  # The solver needs room.
    upper = csr_array((scale[i] * scale[j], (i, j)), shape=(n, n))
    start = np.random.default_rng(0).standard_normal(n)
    values = eigsh(
        upper + upper.T, _COUNT, v0=start, tol=1e-2, return_eigenvectors=False
    )
    return float((values[values < 0] ** 2).sum() / (values**2).sum())
