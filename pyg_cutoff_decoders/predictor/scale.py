"""From a model's logits to the log odds that a pair is among the next
links."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..evidence.sampling import known_in
from .lists import Lister

# The slope is fitted on lists of this length, if they have enough hits.
_TOP, _ENOUGH = 10, 20
_SLOPES = 0.5, 1.5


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


def are_old(past: EdgeSet, source: Tensor, target: Tensor) -> Tensor:
    """Returns whether both ends of each pair have links in ``past``."""
    ends = past.edge_index
    seen = ends if past.bipartite else [ends.flatten()] * 2
    return torch.isin(source, seen[0]) & torch.isin(target, seen[1])


def fit_scale(
    lister: Lister, count: int, expected: float, links: EdgeSet | None = None
) -> Scale:
    """Returns the line under which the chances of all pairs add up to the
    ``expected`` links. It is estimated on ``count`` queries.

    ``links`` may hold the distinct links that really came after the lister's
    graph. Their share that has new nodes is then not expected of the old ones.
    And the slope makes the chances of the top tens add up to their hits.
    """
    past = lister.past
    query, queries = lister.sample_queries(count)
    _, _, nodes, log_count, *_ = lister.around(
        query, query.node[:, None][:, :0]
    )
    logits = lister.scorer.scores(query, nodes)
    weight = (log_count + queries[:, None]).exp().double()
    # Each end asks for an undirected link.
    ends = 1 if past.directed or past.bipartite else 2
    if links is None:
        return _line(1.0, _shift(ends * expected, logits, weight))

    old = int(are_old(past, *links.edge_index).sum())
    if old > 0:
        weight *= are_old(past, query.node[:, None], nodes)
    seen = ends * (old or len(links))
    top = logits.where(weight > 0, -torch.inf).topk(_TOP).indices
    share = (weight.gather(1, top) > 0) * queries[:, None].exp()
    is_link = known_in(
        past.select(slice(0)), links, typed=lister.num_relations > 0
    )
    hits = share * is_link(query, nodes.gather(1, top))

    def surplus(slope: float) -> float:
        shift = _shift(seen, slope * logits, weight)
        chances = (slope * logits.gather(1, top) + shift).sigmoid()
        return float((share * chances - hits).sum())

    slope = 1.0
    if hits.count_nonzero() >= _ENOUGH:
        low, high = _SLOPES
        if surplus(low) >= 0 or surplus(high) <= 0:
            slope = min(low, high, key=lambda x: abs(surplus(x)))
        else:
            slope = brentq(surplus, low, high, xtol=1e-3)
    wanted = seen * expected / len(links)
    return _line(slope, _shift(wanted, slope * logits, weight))


def _line(slope: float, shift: float) -> Scale:
    knots = torch.tensor([0.0, 1.0], dtype=torch.float64, device='cpu')
    return Scale(knots, slope * knots + shift)


def _shift(expected: float, logits: Tensor, count: Tensor) -> float:
    """Returns the shift under which the chances of all pairs add up to
    ``expected``, or to nearly all of them if they are fewer. Each of the
    ``logits`` stands for ``count`` pairs."""
    x = logits[count > 0].numpy()
    weight = count[count > 0].numpy()
    expected = min(expected, 0.99 * weight.sum())
    if expected == 0:
        return 0.0
    return brentq(
        lambda shift: weight @ expit(x + shift) - expected,
        -x.max() - 100,
        -x.min() + 100,
    )
