"""Counting rules, and their confidences."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...edges.keys import sort_, union
from .arrays import SMOOTHING, RuleTable, look_up
from .layout import TypedGraph

#: Past this many walks in all, rules are counted from a sample of the nodes.
TOTAL_WALKS = 1 << 30
#: One pair is no pattern, and such a rule would only restate that pair.
MIN_SUPPORT = 2
#: Past this many rules, those with the least support are dropped.
MAX_RULES = 1 << 21
_CHUNK = 1 << 24


class Counts(NamedTuple):
    """The counts of rules, in the order of their keys."""

    key: Tensor
    #: The pairs that have both the body and the head.
    support: Tensor
    #: The pairs that have the body, and whose source has the head's relation.
    body: Tensor

    @property
    def confidence(self) -> Tensor:
        return self.support / (self.body + SMOOTHING).double()


def count_rules(
    graph: TypedGraph,
    backend: str,
    walks: float = TOTAL_WALKS,
    earlier: Counts | None = None,
) -> Counts:
    """Counts the rules of ``graph``, from as many of its nodes as the budget
    of ``walks`` allows. It adds the ``earlier`` counts of another graph."""
    reach = graph.arcs.reach
    generator = torch.Generator('cpu').manual_seed(0)
    sources = torch.randperm(len(reach), generator=generator, device='cpu')
    sources = sources[reach[sources].cumsum(0) <= walks]
    chunks = (reach[sources].cumsum(0) // _CHUNK).bincount().tolist()

    key = support = reach.new_empty(0)
    for chunk in sources.split(chunks or [0]):
        found = sort_(graph.run(backend, 'supports', graph.place, chunk))
        new = found.unique_consecutive(return_counts=True)
        key, support = _added(key, support, *new)
        key, support = _strongest(key, support, 1, 2 * MAX_RULES)
    if earlier is not None:
        key, support = _added(key, support, earlier.key, earlier.support)
    key, support = _strongest(key, support, MIN_SUPPORT, MAX_RULES)
    body = graph.run(backend, 'body_counts', graph.place, sources, key)
    if earlier is not None:
        body += look_up(earlier.key, earlier.body, key)
    return Counts(key, support, body)


def _added(
    key: Tensor, count: Tensor, more_keys: Tensor, more: Tensor
) -> tuple[Tensor, Tensor]:
    # A stable sort merges two sorted runs in one pass.
    key, count = torch.cat([key, more_keys]), torch.cat([count, more])
    order = torch.from_numpy(key.numpy().argsort(kind='stable'))
    key, inverse = key[order].unique_consecutive(return_inverse=True)
    return key, torch.zeros_like(key).index_add_(0, inverse, count[order])


def _strongest(
    key: Tensor, support: Tensor, least: int, most: int
) -> tuple[Tensor, Tensor]:
    if len(key) > most:
        least = max(least, int(support.kthvalue(len(key) - most).values) + 1)
    return key[support >= least], support[support >= least]


def body_labels(key: Tensor, place: Tensor) -> Tensor:
    """Returns the ``[K, max_length]`` labels of bodies, padded with -1."""
    return key[:, None] % place[:-1] // place[1:] - 1


def rule_table(counts: Counts, place: Tensor, turned: Tensor) -> RuleTable:
    """Pairs each rule with its mirror image, which predicts the same triples
    from their other end."""

    def mirror(key: Tensor) -> Tensor:
        body = torch.zeros_like(key)
        for label in body_labels(key, place).T:
            longer = body // place[-2] + ((label ^ 1) + 1) * place[1]
            body = longer.where(label >= 0, body)
        return (key // place[0] ^ 1) * place[0] + body

    key = union(counts.key, mirror(counts.key))
    confidence = counts.confidence.float()
    both = [look_up(counts.key, confidence, x) for x in (key, mirror(key))]
    back = torch.stack([turned, 1 - turned], dim=1).flatten()
    return RuleTable(key, torch.stack(both, dim=1), place, back)
