"""A graph as its distinct unordered pairs."""

from typing import Any

import torch
from torch import Tensor

from .edge_set import as_edge_set
from .keys import decode, union
from .numbering import refuse_labels


def read_graph(graph: Any, num_nodes: int | None) -> tuple[Tensor, int]:
    """Returns the sorted links ``i < j`` as a ``[2, E]`` tensor, and the
    number of nodes."""
    edges = as_edge_set(graph, 'edge_index', num_nodes).owned('edge_index')
    refuse_labels(graph, edges, 'edge_index')
    if isinstance(n := edges.num_nodes, tuple):
        raise ValueError(
            f"'edge_index' must be square, with one set of nodes (got "
            f'{list(n)}); number both sides of a bipartite graph in one range'
        )
    edges = edges.without_dislikes(undirected=True)
    proper = edges.edge_index[0] != edges.edge_index[1]
    keys = union(edges.row_keys(undirected=True)[proper])
    return torch.stack(decode(keys, n)), n
