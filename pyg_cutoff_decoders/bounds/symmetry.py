"""The pairs of nodes that message passing cannot get right."""

from collections import Counter, defaultdict
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..edges.edge_set import as_edge_set
from ..edges.keys import decode, difference, encode, union


def inseparable_pairs(data: Any) -> Tensor:
    r"""Returns the pairs of nodes that the best message passing model gets
    wrong, whatever its depth, its width and its decoder.

    Colour refinement (the Weisfeiler-Leman test) sorts the nodes into classes
    that message passing cannot tell apart. All pairs between two classes get
    the same score. If only some of them are edges, then either those or the
    others are wrong. The result holds whichever are fewer, and the edges if
    they are as many. So its size is a lower bound on a model's wrong pairs.
    It is empty after
    :class:`~pyg_cutoff_decoders.transforms.AddNodePositions`.

    Time is :math:`O((N + E) \log N)`.

    Args:
        data (Data or Batch): The graph or graphs. Only :obj:`x` and the edges
            tell nodes apart. Without :obj:`x`, all nodes start alike.

    Returns:
        Sorted pairs of shape :obj:`[2, K]`. If the graph lists every edge in
        both directions, each pair is there once, with its lower index first.
    """
    return find_inseparable(data, None)[0]


def find_inseparable(
    data: Any, unordered: bool | None
) -> tuple[Tensor, np.ndarray]:
    """Returns :func:`inseparable_pairs`, and the class of each node. Pairs are
    ``unordered`` as is stated, or else if the graph is undirected."""
    graph = as_edge_set(data, 'data').owned('data')
    index, n = graph.edge_index, graph.num_nodes
    if isinstance(n, tuple):
        raise ValueError(
            f"'data' must have one set of nodes (got the shape {list(n)}); "
            f'number both sides of a bipartite graph in one range'
        )
    i, j = index.cpu()
    if graph.directed is False:
        i, j = torch.cat([i, j]), torch.cat([j, i])
    arcs = csr_array((np.ones(len(i), int), (i, j)), shape=(n, n))
    classes = _refine(_feature_classes(data, graph.batch, n), arcs)
    colour = np.empty(n, np.int64)
    for number, members in enumerate(classes):
        colour[list(members)] = number

    i, j = i[i != j], j[i != j]
    keys, reverses = union(encode(i, j, n)), union(encode(j, i, n))
    unordered = keys.equal(reverses) if unordered is None else unordered
    keys = union(keys, reverses) if unordered else keys
    a, b = (colour[ends.numpy()] for ends in decode(keys, n))
    blocks, block, num_edges = np.unique(
        a * n + b, return_inverse=True, return_counts=True
    )
    a, b = np.divmod(blocks, max(1, n))
    sizes = np.bincount(colour)
    num_others = sizes[a] * (sizes[b] - (a == b)) - num_edges
    found = [keys[num_edges[block] <= num_others[block]]]
    for k in np.flatnonzero((num_others > 0) & (num_others < num_edges)):
        pairs = product(classes[a[k]], classes[b[k]])
        listed = torch.tensor([u * n + v for u, v in pairs if u != v])
        found.append(difference(listed, keys))
    wrong = torch.stack(decode(union(*found), n))
    wrong = wrong[:, wrong[0] < wrong[1]] if unordered else wrong
    return wrong.to(index.device), colour


def _feature_classes(data: Any, batch: Any, n: int) -> list[set[int]]:
    """Groups the nodes that are in one graph and have equal features."""
    x = getattr(data, 'x', None)
    x = torch.zeros(n, 1) if x is None else x.detach().cpu()
    if x.size(0) != n:
        raise ValueError(
            f"'data.x' must have a row for each of the {n} nodes (got "
            f'{list(x.shape)})'
        )
    x = x.unsqueeze(-1).flatten(1) if x.layout == torch.strided else x
    x = x.to_sparse_coo().coalesce()
    rows = csr_array((x.values().double(), tuple(x.indices())), tuple(x.shape))
    rows.eliminate_zeros()
    graph = [0] * n if batch is None else batch.tolist()
    groups = defaultdict(set)
    for node, (a, b) in enumerate(pairwise(rows.indptr.tolist())):
        features = rows.indices[a:b].tobytes(), rows.data[a:b].tobytes()
        groups[graph[node], features].add(node)
    return list(groups.values())


def _refine(classes: list[set[int]], arcs: csr_array) -> list[set[int]]:
    """Splits classes until a class's nodes all have equally many arcs to and
    from each class.

    A class is used again only as the smaller part of a split, as in Hopcroft's
    algorithm. Rounds over all nodes would take quadratic time on a path.
    """
    n = arcs.shape[0]
    # One integer holds both counts: of the arcs in, and of the arcs out.
    both = (arcs * 2**31 + arcs.T).tocsr()
    ptr, ends, counts = both.indptr.data, both.indices.data, both.data.data
    colour = {v: c for c, members in enumerate(classes) for v in members}
    waiting = set(range(len(classes)))
    while waiting and len(classes) < n:
        seen: Counter[int] = Counter()
        for u in classes[waiting.pop()]:
            for k in range(ptr[u], ptr[u + 1]):
                seen[ends[k]] += counts[k]
        splits: dict[int, dict] = defaultdict(lambda: defaultdict(set))
        for v, count in seen.items():
            splits[colour[v]][count].add(v)
        for old, by_count in splits.items():
            parts = list(by_count.values())
            classes[old].difference_update(*parts)
            classes[old] = classes[old] or parts.pop()
            family = [old]
            for part in parts:
                family.append(len(classes))
                colour.update(dict.fromkeys(part, len(classes)))
                classes.append(part)
            if old not in waiting:
                family.remove(max(family, key=lambda c: len(classes[c])))
            waiting.update(family)
    return classes
