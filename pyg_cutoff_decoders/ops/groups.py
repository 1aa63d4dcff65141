"""Rows of several graphs in tiles, so that one batched product serves graphs
of any sizes."""

import torch
from torch import Tensor


def place_in_run(owner: Tensor) -> Tensor:
    """Returns how many equal entries precede each of the sorted ``owner``."""
    place = torch.arange(owner.size(0), device=owner.device)
    return place - torch.searchsorted(owner, owner)


def graph_tiles(batch: Tensor) -> tuple[Tensor, Tensor, int]:
    """Pads each graph to whole tiles. Returns each node's tile and row, each
    tile's graph, and the rows of a tile."""
    graph, order = batch.sort(stable=True)
    rank = place_in_run(graph)
    # A tile costs a matrix of its own, so large graphs get large tiles. At an
    # eighth of the mean size, the padding stays small.
    size = 16
    if not torch.jit.is_tracing() and not torch.compiler.is_compiling():
        num_graphs = max(1, int((rank == 0).sum()))
        size = max(size, graph.size(0) // (8 * num_graphs) + 1)
    opens = rank % size == 0
    place = torch.stack([opens.cumsum(0) - 1, rank % size])
    return place[:, order.argsort()], graph[opens], size


def to_tiles(rows: Tensor, place: Tensor, owner: Tensor, size: int) -> Tensor:
    """Returns ``rows`` as ``[tiles, size, columns]``, padded with zeros."""
    tiles = rows.new_zeros([owner.size(0), size, rows.size(1)])
    return tiles.index_put_([place[0], place[1]], rows)
