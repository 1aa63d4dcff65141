"""`fit_links` on a synthetic graph of ten million links."""

import time

import numpy as np
import torch

from pyg_cutoff_decoders import EdgeSet, PathDecoder, evaluate_links, fit_links

from .common import peak_megabytes
from .tables import percent, table


def communities(n, count):
    """Four links in five stay in a community of 50. The others' ends are drawn
    by Zipf's law."""
    rng, inside = np.random.default_rng(0), count * 4 // 5
    i = rng.integers(n, size=inside)
    near = np.stack([i, i // 50 * 50 + rng.integers(50, size=inside)])
    ranks = (n ** rng.random((2, count - inside))).astype(int) - 1
    index = np.concatenate([near, rng.permutation(n)[ranks]], axis=1)
    index = np.sort(index[:, index[0] != index[1]], axis=0)
    keys = rng.permutation(np.unique(index[0] * n + index[1]))
    return torch.from_numpy(np.stack(np.divmod(keys, n)))


def large_fit(root, nodes):
    # About a fifth of the drawn links are repeats.
    index = communities(nodes, int(12.4 * nodes))
    test, train = index.tensor_split([2000], dim=1)
    graph = EdgeSet(train, nodes, directed=False)
    fitted = []
    start = time.perf_counter()
    megabytes = peak_megabytes(
        lambda: fitted.append(fit_links(graph, time_limit=600)), 'cpu'
    )
    took = time.perf_counter() - start
    rule = PathDecoder(graph, heuristic='adamic_adar')
    return {
        'links': train.size(1),
        'seconds': took,
        'megabytes': megabytes,
        'mrr': fitted[0].evaluate(test).mrr,
        'rule': evaluate_links(rule, None, test).mrr,
    }


@table('speed')
def large_graph(run):
    yield 'Links', 'Fit (s)', 'Extra MB', 'MRR', 'Adamic-Adar'
    (found,) = run(large_fit, nodes=[1_000_000])
    costs = round(found['seconds']), round(found['megabytes'])
    yield found['links'], *costs, percent(found['mrr']), percent(found['rule'])
