"""Non-edges that may go wrong, found without a scan of all pairs."""

import torch
from torch import Generator, Tensor

from ..edges.keys import decode, difference, encode, sort_
from ..kernels.pairs import pointers
from .problem import Problem

#: The pairs of each kind that are drawn for a node.
DRAWS = 8


def draw(high: int, count: int, like: Tensor, rng: Generator) -> Tensor:
    found = torch.randint(high, [count], generator=rng, device='cpu')
    return found.to(like.device)


def by_structure(problem: Problem, rng: Generator) -> Tensor:
    """Draws pairs with a common neighbour, and random pairs that favour hubs.
    An early fit that watched only its worst pairs would break all others."""
    n, edges, count = problem.n, problem.edges, DRAWS * problem.n
    arcs = sort_(torch.cat([problem.keys, encode(edges[1], edges[0], n)]))
    source, target = decode(arcs, n)
    ptr = pointers(source, n)
    first, second = draw(len(arcs), 2 * count, arcs, rng).chunk(2)
    middle = source[first]
    onward = ptr[middle] + draw(2**62, count, arcs, rng) % ptr.diff()[middle]
    i = torch.cat([target[first], draw(n, count, arcs, rng)])
    j = target[torch.cat([onward, second])]
    problem.tick()
    pairs = problem.space.distinct(torch.stack([i, j]))
    return difference(pairs, problem.keys)
