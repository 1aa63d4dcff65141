"""A typed ``EdgeSet`` as triples in one range of nodes."""

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...inputs.checks import check_range
from ...inputs.indices import read_types


def checked_types(edge_type: object, count: int, num_relations: int) -> Tensor:
    """Returns the relations of ``count`` triples, on the CPU."""
    if isinstance(edge_type, Tensor):
        edge_type = edge_type.cpu()
    types = read_types(edge_type, 'edge_type', count, torch.device('cpu'))
    check_range(types, 'edge_type', num_relations, noun='relations')
    return types


def shift_of(graph: EdgeSet) -> int:
    """Returns where the destinations begin in the one range of nodes."""
    return graph.shape[0] if graph.bipartite else 0


def size_of(graph: EdgeSet) -> int:
    return shift_of(graph) + graph.shape[1]


def triples_of(graph: EdgeSet, num_relations: int) -> Tensor:
    """Returns the ``[3, E]`` sources, targets and relations of the links."""
    graph = graph.without_dislikes(False, typed=True)
    types = checked_types(graph.edge_type, len(graph), num_relations)
    i, j = graph.edge_index
    return torch.stack([i, j + shift_of(graph), types])


def candidates_of(graph: EdgeSet, num_relations: int) -> Tensor:
    """Returns the first and the stop of the targets of each relation, and then
    of its sources, as ``[2 * num_relations, 2]``."""
    targets = range(shift_of(graph), size_of(graph))
    ranges = [targets, range(graph.shape[0])] * num_relations
    if graph.node_types is not None:
        for r, kind in enumerate((graph.relations or [])[:num_relations]):
            ranges[2 * r] = graph.node_types[kind[2]]
            ranges[2 * r + 1] = graph.node_types[kind[0]]
    return graph.edge_index.new_tensor([[x.start, x.stop] for x in ranges])
