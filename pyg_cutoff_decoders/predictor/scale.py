"""From a model's logits to the log odds that a pair is among the next
links."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch import Tensor

from ..decoders.scores import Query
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


def _sample(
    lister: Lister, count: int, busy: EdgeSet
) -> tuple[Query, Tensor, Tensor, Tensor]:
    """Draws ``count`` queries, with candidates that stand for all. Most are
    drawn by the links ``busy``. It also returns the log of how many queries,
    and candidates, each stands for."""
    query, log_queries = lister.sample_queries(count, busy)
    lists = lister.around(query, query.node[:, None][:, :0])
    return query, lists.nodes, log_queries[:, None], lists.log_count.double()


def _asked(graph: EdgeSet, links: float) -> float:
    """Each end asks for an undirected link."""
    return links if graph.directed or graph.bipartite else 2 * links


def fit_scale(
    lister: Lister, count: int, busy: EdgeSet, expected: float, slope: float
) -> Scale:
    """Returns the line with this ``slope`` under which the chances of all
    pairs add up to the ``expected`` links, on ``count`` drawn queries."""
    query, nodes, log_queries, log_count = _sample(lister, count, busy)
    logits = slope * lister.scorer.scores(query, nodes)
    weight = (log_queries + log_count).exp()
    shift = _shift(_asked(lister.past, expected), logits, weight)
    knots = logits.new_tensor([0.0, 1.0])
    return Scale(knots, slope * knots + shift)


def fit_slope(lister: Lister, count: int, links: EdgeSet) -> float:
    """Returns the slope under which the chances of the top tens add up to
    their hits. The distinct ``links`` came after the lister's graph, between
    nodes that it had."""
    past = lister.past
    query, nodes, log_queries, log_count = _sample(lister, count, links)
    logits = lister.scorer.scores(query, nodes)
    weight = (log_queries + log_count).exp()
    weight *= are_old(past, query.node[:, None], nodes)
    top = logits.where(weight > 0, -torch.inf).topk(_TOP).indices
    share = (weight.gather(1, top) > 0) * log_queries.exp()
    typed = lister.num_relations > 0
    is_link = known_in(past.select(slice(0)), links, typed=typed)
    hits = share * is_link(query, nodes.gather(1, top))
    if hits.count_nonzero() < _ENOUGH:
        return 1.0

    def surplus(slope: float) -> float:
        shift = _shift(_asked(past, len(links)), slope * logits, weight)
        chances = (slope * logits.gather(1, top) + shift).sigmoid()
        return float((share * chances - hits).sum())

    if surplus(_SLOPES[0]) * surplus(_SLOPES[1]) >= 0:
        return min(_SLOPES, key=lambda slope: abs(surplus(slope)))
    return brentq(surplus, *_SLOPES, xtol=1e-3)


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
