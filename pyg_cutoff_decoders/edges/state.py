"""A graph as the entries of a ``state_dict``, which are all tensors."""

import torch
from torch import Tensor

from .edge_set import EdgeSet


def to_tensors(graph: EdgeSet) -> dict[str, Tensor]:
    """Returns all that decides a score. The labels are not among that."""
    index = graph.edge_index
    found = graph.tensors()
    found['num_nodes'] = index.new_tensor(graph.num_nodes)
    if graph.directed is not None:
        found['directed'] = index.new_tensor(graph.directed, dtype=torch.bool)
    if (batch := graph.batch) is not None:
        found['batch'] = torch.cat(batch) if graph.bipartite else batch
    return {name: x.clone() for name, x in found.items()}


def from_tensors(saved: dict[str, Tensor], like: EdgeSet) -> EdgeSet:
    """Returns the graph that :func:`to_tensors` took apart, on the CPU. It has
    the labels of ``like`` if it has as many nodes."""
    saved = {name: x.cpu() for name, x in saved.items()}
    size = saved.pop('num_nodes').tolist()
    directed = bool(saved.pop('directed')) if 'directed' in saved else None
    batch = saved.pop('batch', None)
    graph = EdgeSet(num_nodes=size, directed=directed, **saved)
    if batch is not None and graph.bipartite:
        batch = batch.split(size)
    if graph.num_nodes == like.num_nodes:
        graph = graph.replace(schema=like.schema, bipartite=graph.bipartite)
    return graph.replace(batch=batch, num_graphs=0, node_ids=None)
