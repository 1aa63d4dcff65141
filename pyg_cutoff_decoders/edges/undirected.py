"""A graph as its distinct unordered pairs."""

from typing import Any

import torch
from torch import Tensor

from .containers import read_lone_graph
from .keys import decode, encode, union


def read_graph(graph: Any, num_nodes: int | None) -> tuple[Tensor, int]:
    """The sorted pairs ``i < j`` as a ``[2, E]`` tensor, and the number of
    nodes."""
    index, n = read_lone_graph(graph, num_nodes)
    if isinstance(n, tuple):
        raise ValueError(
            f"'edge_index' must be square, with one set of nodes (got "
            f'{list(n)}); number both sides of a bipartite graph in one range'
        )
    low, high = torch.minimum(*index), torch.maximum(*index)
    keys = union(encode(low, high, n)[low != high])
    return torch.stack(decode(keys, n)), n
