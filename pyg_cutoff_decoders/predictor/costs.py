"""Rough seconds for the work of ``fit_links`` that cannot be cut short.

They are generous for two cores of a server. Measured times replace them as
soon as there are any.
"""

import torch
from torch import Tensor

from .encoder import Recipe
from .training import MAX_EDGES, Inputs


def _slowness() -> float:
    return 1.6 if torch.get_num_threads() == 1 else 1.0


def _walks(inputs: Inputs, steps: int, most: float) -> Tensor:
    # From each node. A kernel does not expand all of a hub.
    i, j = inputs.adjacency.index[:, : -inputs.n].cpu()
    count = i.bincount(minlength=inputs.n).double().clamp(max=most)
    for _ in range(steps - 1):
        count = torch.zeros_like(count).index_add_(0, i, count[j])
    return count


def set_up(inputs: Inputs) -> float:
    """Laying out the graph once."""
    return _slowness() * 6e-7 * (inputs.graph.edges.size(1) + inputs.n)


def fit(inputs: Inputs) -> float:
    """The path term."""
    pairs = 30_000 + 3 * min(inputs.graph.edges.size(1), 30_000)
    walks = float(_walks(inputs, 2, 2000).sum()) * min(1, pairs / inputs.n)
    return _slowness() * (1.6e-5 * pairs + 7e-9 * walks) + set_up(inputs)


def row(inputs: Inputs, nodes: Tensor) -> float:
    """Ranking the candidates of one of ``nodes``, with paths."""
    steps, m = 2 * inputs.graph.edges.size(1), inputs.graph.shape[1]
    walks = _walks(inputs, 3, steps)[nodes.cpu()]
    each = 4e-9 * walks.clamp(max=2 * steps) + 5e-8 * walks.clamp(max=m)
    return _slowness() * (float(each.mean()) + 2e-9 * m)


def step(inputs: Inputs, recipe: Recipe) -> float:
    """One step of training."""
    edges = inputs.graph.edges.size(1)
    rows = 60 * inputs.n + 4 * recipe.hops * edges + 20 * min(edges, MAX_EDGES)
    if recipe.features and inputs.x:
        rows += 3 * len(inputs.x.values) + 20 * inputs.x.pattern.shape[1]
    if recipe.softmax:
        rows += inputs.sources * inputs.graph.shape[1] // 4
    return _slowness() * (3e-10 * rows * inputs.width(recipe) + 0.01)
