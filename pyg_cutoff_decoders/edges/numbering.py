"""Making sure that the graphs of one call number their nodes alike."""

from typing import Any

import torch
from torch import Tensor

from ..kernels.pairs import expand
from .containers import is_networkx
from .edge_set import EdgeSet


def is_labelled(graph: EdgeSet) -> bool:
    return graph.node_types is not None or graph.labels is not None


def refuse_labels(container: Any, graph: EdgeSet, name: str) -> None:
    """Raises for a NetworkX graph whose nodes are not rows of a matrix."""
    if is_networkx(container) and graph.labels is not None:
        n = len(graph.labels)
        odd = next(x for x in graph.labels if x not in range(n))
        raise ValueError(
            f"The nodes of a NetworkX '{name}' must be 0 to {n - 1} (got "
            f"{odd!r}); 'fit_links' takes any labels, and 'EdgeSet(graph)' "
            f'numbers them in their order'
        )


def _extends(a: Any, b: Any) -> bool:
    """Returns whether one list of labels starts with the other."""
    if a is None or b is None or a is b:
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return all(map(_extends, a, b))
    short = min(len(a), len(b))
    return list(a[:short]) == list(b[:short])


def check_numbering(graph: EdgeSet, like: EdgeSet, name: str) -> None:
    """Raises if two graphs give one index different labels."""
    if graph.node_types is not None and like.node_types is not None:
        if (graph.node_ids is None) == (like.node_ids is None):
            nodes = graph.node_types == like.node_types
        else:  # A loader's batch has fewer nodes of each type.
            nodes = [*graph.node_types] == [*like.node_types]
    else:
        nodes = _extends(graph.labels, like.labels)
    if not (nodes and _extends(graph.relations, like.relations)):
        raise ValueError(
            f"'{name}' numbers its {'relations' if nodes else 'nodes'} "
            f'differently from another graph of this call; split one graph, '
            f"or read the second table with 'like=' the first"
        )


def to_local(graph: EdgeSet, sample: EdgeSet, name: str) -> EdgeSet:
    """Returns ``graph`` in the indices of the loader's batch ``sample``.

    A graph that is too small to be the whole one has those indices already.
    """
    if sample.node_types is not None and graph.node_types is None:
        return graph  # Nothing says where its types of node begin.
    ids = sample.schema.ids_in(graph.schema, name)
    if graph.node_ids is not None or min(len(graph), *map(len, ids)) == 0:
        return graph
    needed = [int(x.max()) + 1 for x in ids]
    if None in graph.stated_size:
        if all(
            int(x.max()) < len(own)
            for x, own in zip(graph.edge_index, ids, strict=True)
        ):
            raise ValueError(
                f"'{name}' may have the indices of the loader's batch or "
                f'those of the whole graph; for the whole graph pass its '
                f"'Data', or 'EdgeSet(edge_index, num_nodes)'"
            )
    elif any(x < y for x, y in zip(graph.shape, needed, strict=True)):
        return graph

    def matches(values: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        low = torch.searchsorted(values, wanted)
        return expand(low, torch.searchsorted(values, wanted, right=True))

    i, j = graph.edge_index
    sources, order = graph.remember('by source', (), i.sort)
    row, at = matches(sources, ids[0].to(i.device))
    edges = order[at]
    targets, local = ids[1].to(i.device).sort()
    found, at = matches(targets, j[edges])
    return graph.select(edges[found]).replace(
        edge_index=torch.stack([row[found], local[at]]),
        stated_size=sample.stated_size,
        node_types=sample.node_types,
        labels=None,
        _kept=None,
    )
