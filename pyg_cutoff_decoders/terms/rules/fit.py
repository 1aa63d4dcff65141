"""Fitting the rule term's head on triples that its graph does not hold."""

from time import monotonic

import torch
from torch import Tensor

from ...edges.twins import twin_keys
from ...kernels.rules import FAMILY, num_features
from ...ops.rules import TypedGraph
from ..head import Head, fit_head
from .counts import Counts, count_rules, rule_table
from .sampler import NEGATIVES, Sampler
from .term import RuleTerm

#: The most triples that a head is fitted on. Each is a query at both ends.
MAX_TRIPLES = 10_000
#: The most scores that a fit computes to draw its negatives.
MAX_SCORES = 1 << 30
#: A graph is cut into this many parts, and one at a time is held back. Rules
#: are counted anew for each part, while that takes no more than these walks.
FOLDS, FOLD_WALKS = 10, 1 << 28

# The feature that says whether both ends are one node.
_IS_LOOP = FAMILY - 1

#: The first three arguments of ``fit_head``.
Sample = tuple[Tensor, Tensor, Tensor]


def fit_term(
    graph: TypedGraph, sampler: Sampler, seconds: float
) -> tuple[Tensor, Counts, Head]:
    """Counts the rules of ``graph``, whose triples ``sampler`` knows, and fits
    their head. It uses less of the graph if the ``seconds`` run short.

    Returns which relations the head sees from target to source, the counts,
    and the head.
    """
    size, end = (graph.num_nodes, graph.num_labels // 2), monotonic() + seconds
    counts, sources = count_rules(graph, sampler.backend, seconds / 5)
    # Relations teach each other more if they all lead from many nodes to few.
    runs = graph.arcs.label_ptr.diff().view(-1, 2)
    turned = (runs[:, 0] < runs[:, 1]).long()
    # Before any fit, the best rules count, and so does popularity.
    linear = runs.new_zeros(num_features(len(graph.limits) + 1)).float()
    linear.view(-1, FAMILY)[:, :2] = 0.3
    if not (sampler.known[0] == sampler.known[1]).any():
        linear[_IS_LOOP] = -15  # The fit would see too few loops to learn it.
    head = Head.from_linear(linear, size[1])

    triples, wanted = sampler.shuffled(sampler.known), _most_triples(graph)
    links, link = twin_keys(triples, size[0]).unique(return_inverse=True)
    order = torch.randperm(
        len(links), generator=sampler.generator, device='cpu'
    )
    part = max(1, min(wanted, len(links) // FOLDS))
    fold = order[link] // part
    affordable = max(1, FOLD_WALKS // (1 + int(graph.arcs.reach.sum())))
    samples: list[Sample] = []
    stop = monotonic() + 0.8 * (end - monotonic())
    for k in range(min(FOLDS, len(links), round(wanted / part), affordable)):
        if monotonic() > stop:
            break
        rest = TypedGraph(triples[:, fold != k], *size, graph.limits)
        found = count_rules(rest, sampler.backend, sources=sources)[0]
        term = RuleTerm(rest, rule_table(found, rest.place, turned), head)
        samples += _samples(term, triples[:, fold == k], sampler, stop)
    return turned, counts, _fitted(head, samples)


def refit_head(
    term: RuleTerm, held: Tensor, sampler: Sampler, seconds: float
) -> RuleTerm:
    """Returns ``term`` after more fitting, on the shuffled ``held``."""
    samples = _samples(term, held, sampler, monotonic() + 0.8 * seconds)
    return term._replace(head=_fitted(term.head, samples))


def _most_triples(graph: TypedGraph) -> int:
    return max(1000, min(MAX_TRIPLES, MAX_SCORES // (2 * graph.num_nodes + 1)))


def _samples(
    term: RuleTerm, held: Tensor, sampler: Sampler, stop: float
) -> list[Sample]:
    samples, width = [], 1 + NEGATIVES
    held = held[:, : _most_triples(term.graph)]
    start, done, size = monotonic(), 0, 128.0
    while done < held.size(1) and size >= 1:
        part = held[:, done : done + int(min(size, held.size(1)))]
        triples, log_count = sampler.draw(term, part)
        x = term.features(triples, sampler.backend).float()
        x = x.view(len(log_count), width, -1)
        samples.append((x, log_count, triples[2, ::width].clone()))
        # Triples share their queries, so take all at once that time allows.
        done, now = done + part.size(1), monotonic()
        size = (stop - now) / (now - start + 1e-9) * done
    return samples


def _fitted(prior: Head, samples: list[Sample]) -> Head:
    if not samples:
        return prior
    x, log_count, group = map(torch.cat, zip(*samples, strict=True))
    samples.clear()
    groups = len(prior.offset)
    return fit_head(
        x, log_count, group, groups, prior=prior, epochs=8, decay=10
    )
