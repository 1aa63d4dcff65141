"""Small synthetic streams of events, for the tests of links in time."""

import numpy as np
import torch

from pyg_cutoff_decoders import EdgeSet


def conversations(count=1500, size=60, seed=0):
    """Most events answer one of the last few, and the others are random."""
    rng, pairs = np.random.default_rng(seed), [(0, 1)]
    while len(pairs) < count:
        if rng.random() < 0.7:
            pairs.append(pairs[-min(len(pairs), rng.integers(1, 6))][::-1])
        else:
            pairs.append(tuple(rng.choice(size, 2, replace=False)))
    time = torch.from_numpy(rng.integers(0, 4, count).cumsum())
    return EdgeSet(torch.tensor(pairs).T, size, time=time, directed=True)


def fashions(count=3000, shape=(300, 200), seed=0):
    """Users take the items that are in fashion, which drifts along the ids."""
    rng = np.random.default_rng(seed)
    centre = np.arange(count) / count * 3 * shape[1]
    item = (centre + rng.normal(0, 12, count)).astype(int) % shape[1]
    index = np.stack([rng.integers(shape[0], size=count), item])
    return EdgeSet(torch.from_numpy(index), shape, time=torch.arange(count))


def strong_ties(timed, size=150, seed=0):
    """Strong links stay within groups of ten. Three times as many weak ones
    are random, and hide the groups from whoever ignores the weights."""
    rng = np.random.default_rng(seed)
    i, j = np.triu_indices(size, 1)
    strong = i // 10 == j // 10
    kept = rng.random(len(i)) < np.where(strong, 0.6, 16 / size)
    order = rng.permutation(kept.nonzero()[0])
    return EdgeSet(
        torch.from_numpy(np.stack([i, j])[:, order]),
        size,
        edge_weight=np.where(strong[order], 10.0, 1.0),
        time=torch.arange(len(order)) if timed else None,
        directed=False,
    )
