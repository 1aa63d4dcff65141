"""A graph as the entries of a ``state_dict``, which are all tensors."""

import torch
from torch import Tensor

from .edge_set import ATTRIBUTES, EdgeSet


def to_tensors(graph: EdgeSet) -> dict[str, Tensor]:
    """Returns all that decides a score. The labels are not among that."""
    index = graph.edge_index
    found = {x: getattr(graph, x) for x in ('edge_index', *ATTRIBUTES)}
    found['num_nodes'] = index.new_tensor(graph.num_nodes)
    if graph.directed is not None:
        found['directed'] = index.new_tensor(graph.directed, dtype=torch.bool)
    if graph.batch is not None:
        found['batch'] = (
            torch.cat(graph.batch) if graph.bipartite else graph.batch
        )
    return {name: x.clone() for name, x in found.items() if x is not None}


def from_tensors(saved: dict[str, Tensor], like: EdgeSet) -> EdgeSet:
    """Returns the graph that :func:`to_tensors` took apart, on the CPU. It has
    the labels of ``like`` if it has as many nodes."""
    saved = {name: x.cpu() for name, x in saved.items()}
    size, directed = (
        saved.pop('num_nodes').tolist(),
        saved.pop('directed', None),
    )
    batch = saved.pop('batch', None)
    graph = EdgeSet(
        saved.pop('edge_index'),
        size,
        directed=None if directed is None else bool(directed),
        **saved,
    )
    if batch is not None:
        graph = graph.replace(
            batch=batch.split(size) if graph.bipartite else batch
        )
    if graph.num_nodes != like.num_nodes:
        return graph
    names = 'labels', 'relations', 'node_types'
    return graph.replace(
        **{k: v for k, v in like.fields().items() if k in names}
    )
