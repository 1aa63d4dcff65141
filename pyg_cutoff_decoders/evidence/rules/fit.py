"""Fitting the rules' head on triples that their graph does not hold."""

import torch

from ...edges.edge_set import EdgeSet
from ...edges.folds import hold_back
from ..base import Known
from ..examples import Lists, Sample, by_end, shuffled
from ..fit import Schedule, fit_head
from ..head import UNITS, Head
from ..sampling import known_in
from ..scorer import Scorer
from .evidence import Rules

#: The most triples that a head is fitted on. Each is a query at both ends.
MAX_TRIPLES = 10_000
#: The most scores that a fit computes to draw its negatives.
MAX_SCORES = 1 << 30
#: A graph is cut into this many parts, and one at a time is held back. Rules
#: are counted anew for each part, while that takes no more than these walks.
FOLDS, FOLD_WALKS = 10, 1 << 28

_SCHEDULE = Schedule(decay=10, steps=8, lr=0.02)


def most_triples(rules: Rules) -> int:
    """Returns how many triples a fit can afford."""
    affordable = MAX_SCORES // (2 * rules.layout.num_nodes + 1)
    return max(1000, min(MAX_TRIPLES, affordable))


def rule_lists(
    scorer: Scorer, links: EdgeSet, is_known: Known, *others: Scorer
) -> list[Lists]:
    """Returns each end of ``links`` among its negatives."""
    generator = torch.Generator('cpu').manual_seed(0)
    return [
        Lists.around(scorer, query, answer, is_known, generator, None, others)
        for query, answer in by_end(links)
    ]


def fit_rules(rules: Rules) -> Head:
    """Returns a head for ``rules``."""
    generator = torch.Generator('cpu').manual_seed(0)
    graph = rules.graph.without_dislikes(False, typed=True).replace(time=None)
    linear = rules.first_head.linear
    head = Head.from_linear(linear, UNITS, rules.num_relations)
    wanted = most_triples(rules) / max(1, graph.link_ids()[1])
    share = min(wanted, 1 / FOLDS)
    affordable = FOLD_WALKS // (1 + int(rules.layout.arcs.reach.sum()))
    count = max(1, min(FOLDS, round(wanted / share), affordable))
    is_known = known_in(rules.graph, typed=True)
    lists = []
    for rest, held in hold_back(graph, share, count, generator):
        scorer = Scorer([rules.recounted(rest)], head)
        lists += rule_lists(scorer, shuffled(held, typed=True), is_known)
    return refit(head, lists)


def refit(head: Head, lists: list[Lists]) -> Head:
    """Returns ``head`` after more fitting."""
    return fit_head(Sample.of(lists), head, _SCHEDULE)
