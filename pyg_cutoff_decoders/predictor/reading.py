"""The input of ``fit_links``, as people hold it."""

from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from ..edges.containers import matrix_entries
from ..edges.edge_set import as_edge_set
from ..edges.keys import contains, decode, encode, union
from ..inputs.checks import warn
from .encoder import Features, Pattern


class Graph(NamedTuple):
    """Distinct edges without loops, an undirected one once."""

    edges: Tensor
    size: int | tuple[int, int]
    directed: bool
    labels: list[Any] | None

    @property
    def shape(self) -> tuple[int, int]:
        size = self.size
        return size if isinstance(size, tuple) else (size, size)

    @property
    def bipartite(self) -> bool:
        return isinstance(self.size, tuple)

    def keys(self, index: Tensor) -> Tensor:
        i, j = index if self.bipartite else index[:, index[0] != index[1]]
        if not (self.directed or self.bipartite):
            i, j = torch.minimum(i, j), torch.maximum(i, j)
        return union(encode(i, j, self.shape[1]))

    def arcs(self, edges: Tensor) -> Tensor:
        """``edges``, with the reverses that they stand for."""
        if self.directed or self.bipartite:
            return edges
        return torch.cat([edges, edges.flip(0)], dim=1)

    def distinct(self, index: Tensor) -> Tensor:
        return torch.stack(decode(self.keys(index), self.shape[1]))


def read_graph(graph: Any, num_nodes: Any, directed: bool | None) -> Graph:
    if directed not in (None, True, False):
        raise TypeError(
            f"'directed' must be True, False or None (got {directed!r})"
        )
    labels = None
    if isinstance(graph, nx.Graph):
        if num_nodes not in (None, len(graph)):
            raise ValueError(
                f"'num_nodes' must be left out for a NetworkX graph, which "
                f'has its own {len(graph):,} nodes (got {num_nodes})'
            )
        if directed is None:
            directed = graph.is_directed()
        if set(graph) != set(range(len(graph))):
            labels = list(graph)
            graph = nx.convert_node_labels_to_integers(graph)
    read = as_edge_set(graph, 'graph', num_nodes).owned('graph')
    index, size = read.without_dislikes(False).edge_index, read.num_nodes
    found = Graph(index, size, True, labels)
    if len(keys := found.keys(index)) == 0:
        raise ValueError(
            "'graph' must have an edge between two nodes, to learn from "
            '(got none)'
        )
    if directed is None and not found.bipartite:
        turned = contains(keys, found.keys(index.flip(0)))
        directed = bool(turned.any() and not turned.all())
        if not turned.any():
            warn(
                "'graph' lists no edge in both directions, and is taken as "
                "undirected; say which it is with 'directed='"
            )
    found = found._replace(directed=bool(directed) and not found.bipartite)
    return found._replace(edges=found.distinct(index))


def read_validation(graph: Graph, edges: Any) -> Tensor:
    """``val_edge_index``, in the graph's indices."""
    name = 'val_edge_index'
    if isinstance(edges, nx.Graph) and graph.labels is not None:
        ids = {label: node for node, label in enumerate(graph.labels)}
        edges = nx.relabel_nodes(edges, ids)
    if isinstance(edges, nx.Graph):
        edges = list(zip(*edges.edges(), strict=True)) or [[], []]
    index = as_edge_set(edges, name, graph.size).owned(name).edge_index
    index = index.to(graph.edges.device)
    index = graph.distinct(index)
    leaked = index[:, contains(graph.keys(graph.edges), graph.keys(index))]
    if index.size(1) == 0 or leaked.size(1) > 0:
        got = f'its edge {leaked[:, 0].tolist()}' if leaked.numel() else 'none'
        raise ValueError(
            f"'{name}' must hold edges that are not in 'graph' (got {got}); "
            f'leave it out to have some held back'
        )
    return index


def own_features(graph: Any) -> Any:
    """The features that a PyG container brings."""
    if isinstance(graph, Data):
        return graph.x
    if (parent := getattr(graph, '_parent', lambda: None)()) is not None:
        x = [parent[kind].get('x') for kind in graph._key[::2]]
        return tuple(x) if graph.is_bipartite() else x[0]
    return None


def read_features(x: Any, graph: Graph) -> Features | None:
    """Each side of a bipartite graph gets columns of its own, and one without
    features a column for each node."""
    sides = {'x': x}
    if graph.bipartite and x is not None:
        if not isinstance(x, (tuple, list)) or len(x) != 2:
            raise ValueError(
                f"On a bipartite graph, 'x' must be a pair '(x_src, x_dst)', "
                f"either of which may be None (got a '{type(x).__name__}')"
            )
        sides = {'x[0]': x[0], 'x[1]': x[1]}
    if all(side is None for side in sides.values()):
        return None
    indices, values, rows, columns = [], [], 0, 0
    for (name, side), n in zip(sides.items(), graph.shape, strict=False):
        index, value, width = _entries(side, name, n)
        indices.append(index + index.new_tensor([[rows], [columns]]))
        values.append(value)
        rows, columns = rows + n, columns + width
    index, value = (
        torch.cat([part.to(graph.edges.device) for part in parts], dim=-1)
        for parts in (indices, values)
    )
    return Features(Pattern(index, (rows, columns)), value.float())


def _matrix(x: Any, name: str) -> Tensor:
    if isinstance(x, SparseTensor) or hasattr(x, 'tocoo'):
        entries: Any = matrix_entries(x, name)
        index, values, shape = entries
        values = torch.ones(index.shape[1]) if values is None else values
        return torch.sparse_coo_tensor(
            index, values, shape, check_invariants=True
        )
    if isinstance(x, Tensor):
        return (
            x.detach()
            if x.layout == torch.strided
            else x.detach().to_sparse_coo()
        )
    try:
        return torch.from_numpy(np.array(x, np.float64))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"'{name}' must be a dense or a sparse matrix of numbers (got a "
            f"'{type(x).__name__}' with other content)"
        ) from error


def _entries(x: Any, name: str, n: int) -> tuple[Tensor, Tensor, int]:
    if x is None:
        return torch.arange(n).expand(2, n), torch.ones(n), n
    x = _matrix(x, name)
    if x.dim() != 2 or len(x) != n:
        raise ValueError(
            f"'{name}' must have shape [{n}, num_features], a row for each "
            f'node (got {list(x.shape)}); if the last nodes have no edge, '
            f"pass 'num_nodes'"
        )
    entries = x.to_sparse().coalesce()
    index, values = entries.indices(), entries.values().double()
    if len(bad := index[0, ~values.isfinite()]) > 0:
        raise ValueError(
            f"'{name}' must be finite (got NaN or infinity in row "
            f'{int(bad[0])}); fill in what is missing'
        )
    index, values = index[:, values != 0], values[values != 0]
    if 2 * len(values) > x.numel():
        # Measurements, in any units. The constant keeps a row's length from
        # being lost to the normalisation.
        x = entries.to_dense().double()
        x = (x - x.mean(dim=0)) / x.std(dim=0, correction=0).clamp(min=1e-12)
        entries = torch.cat([x, x.new_ones(n, 1)], dim=1).float().to_sparse()
        return entries.indices(), entries.values(), entries.size(1)
    # Counts, such as of words: the rare ones say more.
    used, index[1], uses = index[1].unique(
        return_inverse=True, return_counts=True
    )
    values = values * (n / uses).log1p()[index[1]]
    values /= values.abs().mean()
    return index, values.float(), max(1, len(used))
