"""Transforms for PyG's data sets."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .edges.undirected import read_graph
from .inputs.checks import MAX_CHANNELS, check_count

__all__ = ['AddNodePositions']


class AddNodePositions(BaseTransform):
    r"""Appends each node's place in a walk through its graph to :obj:`x`, or
    makes :obj:`x` of it.

    Message passing gives equal vectors to nodes with equal surroundings, such
    as the atoms of a benzene ring, and no decoder can then tell which of them
    are joined. With these columns, no two nodes of a graph are alike.

    The walk goes from one far end of each component to the other, and
    finishes side branches before it moves on. So neighbours get near places,
    however the nodes are numbered. A place :math:`p` becomes
    :math:`\sin(\omega p)` and :math:`\cos(\omega p)`, for frequencies
    :math:`\omega` from 2.4 down to 0.06. Directions are ignored. Time and
    memory are linear in the nodes plus the edges.

    Args:
        channels (int, optional): The number of new columns, at least 2.
            (default: :obj:`16`)
    """

    def __init__(self, channels: int = 16) -> None:
        self.channels = check_count(channels, 'channels', 2, MAX_CHANNELS)

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise TypeError(
                f"'data' must be a 'Data' (got '{type(data).__name__}'); wrap "
                f"edges in one, or call 'to_homogeneous()' on a 'HeteroData'"
            )
        edges, n = read_graph(data, None)
        place = np.empty(n)
        place[_walk(edges, n)] = np.arange(n)
        if data.batch is not None:  # Each graph counts from zero.
            graph = data.batch.cpu().numpy()
            order = np.lexsort((place, graph))
            first = np.searchsorted(graph[order], graph[order])
            place[order] = np.arange(n) - first
        roots = np.linspace(2.4**0.5, 0.06**0.5, (self.channels + 1) // 2)
        angle = place[:, None] * roots**2
        waves = np.hstack([np.sin(angle), np.cos(angle)])[:, : self.channels]
        data.x = _append(data.x, torch.from_numpy(waves), edges.device)
        return data

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.channels})'


def _append(x: Tensor | None, columns: Tensor, device: torch.device) -> Tensor:
    dtype = torch.get_default_dtype()
    if x is None:
        return columns.to(dtype).to(device)
    x = x.unsqueeze(1) if x.dim() == 1 else x
    if x.dim() != 2 or x.size(0) != len(columns):
        raise ValueError(
            f"'data.x' must have shape [{len(columns)}, num_features] (got "
            f'{list(x.shape)})'
        )
    x = x if x.is_floating_point() else x.to(dtype)
    columns = columns.to(x.dtype).to(x.device)
    if x.layout == torch.strided:
        return torch.cat([x, columns], dim=1)
    joined = torch.cat([x.to_sparse_coo(), columns.to_sparse_coo()], dim=1)
    return joined.coalesce().to_sparse(layout=x.layout)


def _walk(edges: Tensor, n: int) -> list[int]:
    """Returns all nodes in the order of the walk, component by component."""
    source, target = torch.cat([edges, edges.flip(0)], dim=1).cpu().numpy()
    degree = np.bincount(source, minlength=n)
    ptr = np.append(0, degree.cumsum()).tolist()
    # Ties go by degree and then by a hash of a node's surroundings, so that
    # the numbering hardly matters.
    key = degree
    for _ in range(4):
        around = np.bincount(source, key[target], n).astype(np.int64)
        key = (key**2 * 7919 + around % 1_000_003 * 104_729) % 1_000_003
    roots = np.lexsort((key, degree))
    # The walk takes a node's last neighbours first: those of least degree.
    ends = target[np.lexsort((-roots.argsort()[target], source))].data

    def search(root: int, hops: list[int]) -> int:
        # Fills in the distances from `root`, and returns the farthest node.
        hops[root], queue = 0, [root]
        for u in queue:
            for v in ends[ptr[u] : ptr[u + 1]]:
                if hops[v] < 0:
                    hops[v] = hops[u] + 1
                    queue.append(v)
        return queue[-1]

    from_root, from_start, to_goal = [-1] * n, [-1] * n, [-1] * n
    visited, order = [False] * n, []
    for root in roots.tolist():
        if visited[root]:
            continue
        start = search(root, from_root)
        search(search(start, from_start), to_goal)
        # Of the nodes next to the visited ones, the farthest from the goal
        # is next. There is a stack of them for each distance.
        stacks: list[list[int]] = [[] for _ in range(to_goal[start])]
        stacks.append([start])
        while stacks:
            if not stacks[-1]:
                stacks.pop()
            elif not visited[u := stacks[-1].pop()]:
                visited[u] = True
                order.append(u)
                stacks.append([])  # A neighbour is at most one hop farther.
                for v in ends[ptr[u] : ptr[u + 1]]:
                    if not visited[v]:
                        stacks[to_goal[v]].append(v)
    return order
