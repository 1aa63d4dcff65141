"""Graphs as people hold them."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.typing import SparseTensor

from ..inputs.checks import check_count, check_edge_index, check_range
from ..inputs.indices import MAX_NODES, read_flags


class Held(NamedTuple):
    """What a container says about its graph. Nothing is checked yet."""

    #: Anything that :func:`check_edge_index` takes.
    index: Any
    #: A matrix's values, and its shape, which must fit the embeddings.
    values: Tensor | None = None
    shape: tuple[int, ...] | None = None
    #: The number of nodes, or of sources and of destinations.
    num_nodes: Any = None


def unwrap(graph: Any, name: str) -> Held:
    """The one place that knows the containers."""
    if isinstance(graph, Held):
        return graph
    if type(graph) is Tensor and graph.layout == torch.strided:
        return Held(graph)
    if isinstance(graph, HeteroData):
        example = next(iter(graph.edge_types), ('user', 'rates', 'movie'))
        raise TypeError(
            f"'{name}' must have one type of edge (got a 'HeteroData'); pass "
            f"one store, as in data[{str(example)[1:-1]}], or 'data."
            f"to_homogeneous()'"
        )
    if isinstance(graph, (Data, EdgeStorage)):
        return _from_pyg(graph, name)
    if isinstance(graph, nx.Graph):
        return _from_networkx(graph, name)
    if isinstance(graph, EdgeIndex):
        stated = max(filter(None, graph.sparse_size()), default=None)
        return Held(graph, num_nodes=stated)
    if isinstance(graph, SparseTensor):
        row, col, value = graph.coo()
        return Held(torch.stack([row, col]), value, tuple(graph.sizes()))
    if isinstance(graph, Tensor) and graph.layout != torch.strided:
        # Not coalesced, which would add a repeated edge's ones together.
        coo = graph.detach().to_sparse_coo()
        return Held(coo._indices(), coo._values(), tuple(coo.shape))
    if hasattr(graph, 'tocoo'):  # SciPy's.
        coo = graph.tocoo()
        values = torch.from_numpy(coo.data.astype(np.float64))
        return Held(np.stack([coo.row, coo.col]), values, coo.shape)
    if hasattr(graph, 'edge_index'):  # An `EdgeSet`, or a loader's batch.
        stated = getattr(graph, 'num_nodes', None)
        return Held(graph.edge_index, num_nodes=stated)
    return Held(graph)


def _from_pyg(store: Any, name: str) -> Held:
    if store.get('edge_index') is not None:
        held = unwrap(store.edge_index, name)
    elif 'adj_t' in store:
        index, values, shape, _ = unwrap(store.adj_t, name)
        held = Held(index.flip(0), values, shape and shape[::-1])
    else:
        held = unwrap(store.get('adj', [[], []]), name)
    with warnings.catch_warnings():  # PyG warns when it has to count.
        warnings.simplefilter('ignore')
        if isinstance(store, Data):
            return held._replace(num_nodes=store.num_nodes)
        if store._parent() is None:  # It outlived its `HeteroData`.
            return held
        size = store.size()
    return held._replace(num_nodes=size if store.is_bipartite() else size[0])


def _from_networkx(graph: Any, name: str) -> Held:
    n = len(graph)
    for node in graph:
        if not isinstance(node, Integral) or not 0 <= int(node) < n:
            raise ValueError(
                f"The nodes of a NetworkX '{name}' must be 0 to {n - 1} (got "
                f"{node!r}); 'fit_links' takes any labels, and 'networkx."
                f"convert_node_labels_to_integers' numbers them"
            )
    index = np.array(list(graph.edges()), np.int64).reshape(-1, 2).T
    if not graph.is_directed():
        index = np.concatenate([index, index[::-1, index[0] != index[1]]], 1)
    return Held(index, num_nodes=n)


def read_edges(
    graph: Any, name: str, n: int, m: int, z: Tensor, weighted: bool = False
) -> Tensor:
    """The listed pairs as a ``[2, E]`` tensor in range, on ``z``'s device.
    A matrix holds zeros and ones, or any values if it may be ``weighted``."""
    index, values, shape, _ = unwrap(graph, name)
    if shape is not None and (len(shape) != 2 or shape[0] > n or shape[1] > m):
        raise ValueError(
            f"A sparse '{name}' must have shape [{n}, {m}], with sources "
            f"as rows (got {list(shape)}); transpose PyG's 'adj_t'"
        )
    index = check_edge_index(index, name, z)
    if values is not None:
        what = f"values of a sparse '{name}'"
        kept = values != 0 if weighted else read_flags(values, what)
        index = index[:, kept.to(index.device)]
    check_range(index[0], f'{name}[0]', n)
    check_range(index[1], f'{name}[1]', m)
    return index


def read_lone_graph(
    graph: Any,
    num_nodes: Any,
    name: str = 'edge_index',
    weighted: bool = False,
) -> tuple[Tensor, int | tuple[int, int]]:
    """A graph that comes without embeddings: its pairs as a ``[2, E]`` tensor,
    and its number of nodes, which is a pair if it is bipartite."""
    held = unwrap(graph, name)
    size = held.num_nodes if num_nodes is None else num_nodes
    if size is None and held.shape is not None and len(held.shape) == 2:
        size = held.shape[0] if len(set(held.shape)) == 1 else held.shape
    parts = (
        held.index if isinstance(held.index, (tuple, list)) else [held.index]
    )
    device = next((x.device for x in parts if isinstance(x, Tensor)), 'cpu')
    like = torch.empty(0, device=device)
    held = held._replace(index=check_edge_index(held.index, name, like))
    bipartite = isinstance(size, (tuple, list))
    if bipartite and len(size) != 2:
        raise ValueError(
            f"'num_nodes' must be a number, or a pair of them for a bipartite "
            f'graph (got {size})'
        )
    sides = (
        zip(size, held.index, strict=True)
        if bipartite
        else [(size, held.index)]
    )
    sizes = [_count_nodes(stated, ids, name) for stated, ids in sides]
    index = read_edges(held, name, sizes[0], sizes[-1], like, weighted)
    return index, (sizes[0], sizes[1]) if bipartite else sizes[0]


def _count_nodes(stated: Any, ids: Tensor, name: str) -> int:
    if stated is None:
        stated = max(0, int(ids.max()) + 1) if ids.numel() else 0
    if (n := check_count(stated, 'num_nodes', 0)) > MAX_NODES:
        raise ValueError(
            f"'num_nodes', or the largest index in '{name}', must be at "
            f'most {MAX_NODES:,} (got {n:,}); number the nodes from 0, as '
            f"'edge_index.unique(return_inverse=True)' does"
        )
    return n
