"""Graphs as people hold them."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor

from .checks import as_indices, check_count, check_edge_index, check_range

#: Ids beyond this are labels, such as database keys, and not row numbers.
MAX_NODES = 10**8


def sparse_entries(
    graph: Any,
) -> tuple[Tensor, Tensor | None, tuple[int, ...]] | None:
    """The indices, values and shape of a sparse matrix, if it is one."""
    if isinstance(graph, SparseTensor):
        row, col, value = graph.coo()
        return torch.stack([row, col]), value, tuple(graph.sizes())
    if isinstance(graph, Tensor) and graph.layout != torch.strided:
        # Not coalesced, which would add a repeated edge's ones together.
        coo = graph.detach().to_sparse_coo()
        return coo._indices(), coo._values(), tuple(coo.shape)
    if hasattr(graph, 'tocoo'):  # SciPy's.
        coo = graph.tocoo()
        index = torch.stack([torch.tensor(coo.row), torch.tensor(coo.col)])
        return index, torch.tensor(coo.data), coo.shape
    return None


def read_edges(graph: Any, name: str, n: int, m: int, z: Tensor) -> Tensor:
    """The listed pairs as a ``[2, E]`` tensor in range, on ``z``'s device."""
    if hasattr(graph, 'edge_index'):
        raise TypeError(
            f"'{name}' must be the edges themselves (got a "
            f"'{type(graph).__name__}'); pass its 'edge_index'"
        )
    if (entries := sparse_entries(graph)) is not None:
        graph, values, shape = entries
        if len(shape) != 2 or shape[0] > n or shape[1] > m:
            raise ValueError(
                f"A sparse '{name}' must have shape [{n}, {m}], with sources "
                f"as rows (got {list(shape)}); transpose PyG's 'adj_t'"
            )
        if values is not None:
            graph = graph[
                :, read_flags(values, f"values of a sparse '{name}'")
            ]
    index = check_edge_index(graph, name, z)
    check_range(index[0], f'{name}[0]', n)
    check_range(index[1], f'{name}[1]', m)
    return index


def read_flags(values: Tensor, what: str) -> Tensor:
    """Zeros and ones as booleans."""
    other = values[(values != 0) & (values != 1)]
    if len(other) > 0:
        raise ValueError(
            f'The {what} must be 0 or 1 (got {other[0].item()}); weights are '
            f'not supported, so compare them with a threshold first'
        )
    return values != 0


def read_batch(batch: Any, name: str, z: Tensor) -> Tensor:
    """The graph of each row of ``z``."""
    batch = as_indices(batch, name, z.device)
    if batch.shape != (len(z),):
        raise ValueError(
            f"'{name}' must give the graph of each node, with shape "
            f'[{len(z)}] (got {list(batch.shape)})'
        )
    if len(z) > 0 and (lowest := int(batch.min())) < 0:
        raise ValueError(
            f"'{name}' must number the graphs from 0 (got {lowest})"
        )
    return batch.contiguous()


def read_lone_graph(graph: Any, num_nodes: int | None) -> tuple[Tensor, int]:
    """A graph that comes without embeddings: its
    pairs as a ``[2, E]`` tensor, and its number of nodes."""
    stated = None
    if isinstance(graph, HeteroData):
        raise TypeError(
            "'edge_index' must be a graph with one type of node (got a "
            "'HeteroData'); pass 'data.to_homogeneous()'"
        )
    if isinstance(graph, Data):
        data, graph = graph, graph.edge_index
        if graph is None:
            graph = data.get('adj_t', data.get('adj', [[], []]))
        with warnings.catch_warnings():  # PyG warns when it has to count.
            warnings.simplefilter('ignore')
            stated = data.num_nodes
    elif isinstance(graph, EdgeIndex):
        stated = max(filter(None, graph.sparse_size()), default=None)
    device = graph.device if isinstance(graph, Tensor) else 'cpu'
    if (entries := sparse_entries(graph)) is not None:
        device, shape = entries[0].device, entries[2]
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(
                f"A sparse 'edge_index' must be square (got {list(shape)}); "
                f'number both sides of a bipartite graph in one range'
            )
        stated = stated or int(shape[0])
    n = stated if num_nodes is None else check_count(num_nodes, 'num_nodes', 0)
    like = torch.empty(0, device=device)
    if n is None:
        graph = check_edge_index(graph, 'edge_index', like)
        n = max(0, int(graph.max()) + 1) if graph.numel() else 0
    if n > MAX_NODES:
        raise ValueError(
            f"'num_nodes', or the largest index in 'edge_index', must be at "
            f'most {MAX_NODES:,} (got {n:,}); number the nodes from 0, as '
            f"'edge_index.unique(return_inverse=True)' does"
        )
    return read_edges(graph, 'edge_index', n, n, like), n
