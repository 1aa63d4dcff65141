"""From a model's scores to the log odds that a pair is among the next links.

The chance at a score is the number of links expected there, over the number of
unknown pairs there. Held-back links give the first, and a sample the second.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, decode, encode, union
from ..functional.ranker import Ranker
from ..pairs.queries import Queries

#: A sampled source gives its best candidates, and some of the others.
BEST, OTHERS = 100, 32


class Pairs(NamedTuple):
    """Scores, and the number of pairs that each stands for."""

    score: np.ndarray
    weight: np.ndarray


def _draw_queries(
    ranker: Ranker, graph: EdgeSet, count: int, rng: torch.Generator
) -> tuple[Queries, Tensor]:
    """Returns some sources, each with a relation if those count, and how many
    each stands for. Half are drawn by their links, as they get most."""
    space, relations = ranker.space, 1
    rows = graph.edge_index[0]
    if space.undirected:
        rows = graph.edge_index.flatten()
    elif space.has_types and graph.edge_type is not None:
        relations = space.relations
        rows = encode(rows, graph.edge_type, relations)
    size = graph.shape[0] * relations
    keys = torch.arange(min(size, count), device='cpu')
    weight = torch.ones_like(keys).double()
    if size > count:
        draws = torch.randint(
            2**62, [2, count // 2], generator=rng, device='cpu'
        )
        drawn = torch.cat([draws[0] % size, rows[draws[1] % len(rows)]])
        keys, times = drawn.unique(return_counts=True)
        at = torch.searchsorted(keys, rows[contains(keys, rows)])
        chance = (
            at.bincount(minlength=len(keys)).double() / len(rows) + 1 / size
        )
        weight = times / (count // 2 * chance)
    nodes, types = decode(keys, relations)
    if graph.node_types and graph.relations:
        ranges = [graph.node_types[kind[0]] for kind in graph.relations]
        low, high = nodes.new_tensor([[x.start, x.stop] for x in ranges]).T
        weight *= (nodes >= low[types]) & (nodes < high[types])
    nodes, order = space.src.positions(nodes.to(space.device)).sort(
        stable=True
    )
    types = types.to(space.device)[order]
    queries = Queries(space, nodes, types if space.has_types else None)
    return queries, weight.to(space.device)[order]


def unknown_pairs(
    ranker: Ranker, graph: EdgeSet, count: int, rng: torch.Generator
) -> Pairs:
    """Returns a sample of all candidates, from about ``count`` sources."""
    matrix, space = ranker.matrix, ranker.space
    queries, weight = _draw_queries(ranker, graph, count, rng)
    left_out = [queries.joined(x, 'exclude') for x in ranker.exclude]
    pairs = queries.pairs(*left_out, ranking=True)
    scores, weights, taken = [], [], [queries.key(*pairs.skipped())]
    for part, best, found in matrix.top(
        queries, pairs, None, min(BEST, space.m)
    ):
        row, place = (found >= 0).nonzero().T
        scores.append(best[row, place])
        weights.append(weight[row + part.start])
        taken.append(queries.key(row + part.start, found[row, place]))
    row = torch.arange(len(queries), device=space.device).repeat(OTHERS)
    size = (pairs.stop - pairs.start)[row]
    draws = torch.randint(2**62, row.shape, generator=rng, device='cpu')
    column = pairs.start[row] + draws.to(row.device) % size.clamp(min=1)
    kept = (size > 0) & ~contains(union(*taken), queries.key(row, column))
    if kept.any():
        row, column = row[kept], column[kept]
        scores.append(matrix.scores(space, queries.links(row, column)))
        weights.append(weight[row] * size[kept] / OTHERS)
    return Pairs(*(torch.cat(x).cpu().numpy() for x in (scores, weights)))


class Scale(NamedTuple):
    """A rising function that is linear between its knots, and beyond them."""

    knots: Tensor
    values: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        knots, values = self.knots.numpy(), self.values.numpy()
        x = scores.cpu().double().numpy()
        at = knots[1:-1].searchsorted(x)
        slope = np.diff(values) / np.diff(knots)
        return torch.as_tensor(values[at] + (x - knots[at]) * slope[at])

    @classmethod
    def fit(cls, links: np.ndarray, pairs: Pairs, expected: float) -> 'Scale':
        """Returns the map under which the scores of ``links`` are likeliest,
        if ``expected`` links fall among the unknown ``pairs``."""
        every = np.concatenate([links, pairs.score, [0.0][len(pairs.score) :]])
        low, high = every.min(), every.max()
        high = max(high, low + 1e-9)
        count = int(np.clip(len(links) ** 0.5 / 2, 2, 12))
        inner = np.quantile([*links, high], np.arange(1, count) / count)
        knots = np.unique([low, *inner, high])
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-12 * (high - low)]

        def basis(x: np.ndarray) -> np.ndarray:
            rises = (x[:, None] - knots[:-1]) / np.diff(knots)
            return np.column_stack([np.ones(len(x)), rises.clip(0, 1)])

        a, b = basis(links), basis(pairs.score)
        # Counted in held-back links, so that the prior weighs as few of them.
        weight = pairs.weight * max(1, len(links)) / expected
        prior = np.full(len(knots), 3 / len(knots))
        prior[0] = np.log(expected / (1 + pairs.weight.sum()))

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            mine, chance, gap = a @ point, expit(b @ point), point - prior
            value = weight @ chance - log_expit(mine).sum() + gap @ gap / 10
            slope = (weight * chance * (1 - chance)) @ b - expit(-mine) @ a
            return value, slope + gap / 5

        bounds = [(None, None)] + [(0.02, None)] * (len(knots) - 1)
        found = minimize(
            objective, prior, jac=True, method='L-BFGS-B', bounds=bounds
        )
        return cls(torch.from_numpy(knots), torch.from_numpy(found.x.cumsum()))

    def adding_up_to(self, expected: float, pairs: Pairs) -> 'Scale':
        """Returns the map shifted so that the chances of all ``pairs`` add up
        to ``expected``, or to nearly all of them if they are fewer."""
        expected = min(expected, 0.99 * pairs.weight.sum())
        if expected == 0:
            return self
        logits = self(torch.from_numpy(pairs.score)).numpy()
        shift = brentq(
            lambda x: pairs.weight @ expit(logits + x) - expected,
            -logits.max() - 100,
            -logits.min() + 100,
        )
        return self._replace(values=self.values + shift)
