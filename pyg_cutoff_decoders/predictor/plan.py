"""How much work ``fit_links`` does, as a pure function of sizes.

Costs are rough seconds on two cores. They are estimated and never measured, so
that the same input gets the same plan on any machine.
"""

import math
from typing import NamedTuple

import torch

from ..edges.edge_set import EdgeSet
from ..edges.folds import is_ordered
from ..evidence.sparse.matrix import adjacency, longest_within
from .model import NEAR

#: A graph with fewer links gets a head without hidden units.
SMALL = 1000
# More work gains next to nothing past so many seconds, folds and lists.
_MOST_SECONDS, _MOST_FOLDS, _MOST_LISTS = 400, 10, 24_000
# The rules have many columns, so their lists take more memory.
_MOST_TYPED_LISTS = 16_000


class Plan(NamedTuple):
    """The evidence, the samples, the steps and the widths of one fit."""

    #: The largest degree of a node on a path.
    max_degree: float
    #: The length of a list of alike nodes, and the walks that may find them.
    alike: int
    walks: float
    #: The channels of the spectrum, or 0 for none, and its most refits.
    channels: int
    refits: int
    #: The main components of the features.
    components: int
    has_history: bool
    has_rules: bool
    #: The share of the links that a fold hides, and the most folds.
    share: float
    folds: int
    #: The most lists that the head is fitted on.
    lists: int
    #: The hidden units of the head, and the steps and the penalty of its fit.
    units: int
    steps: int
    decay: float
    #: The most links that give ``validation``.
    reported: int
    #: The queries on which the probabilities are scaled.
    scaled: int


def make_plan(
    graph: EdgeSet,
    num_links: int,
    features: bool,
    repeats: bool,
    time_limit: float,
) -> Plan:
    """Returns a plan for a third of ``time_limit``. The graph has so many
    distinct links, and may have ``features``."""
    budget = min(time_limit / 3, _MOST_SECONDS)
    size = graph.shape[0] * bool(graph.bipartite) + graph.shape[1]
    degree = adjacency(graph, undirected=True).ptr.diff().double()
    if graph.bipartite:
        degree = torch.cat([degree, adjacency(graph, True).ptr.diff()])
    arcs = max(1.0, float(degree.sum()))
    is_typed = graph.edge_type is not None
    weight = graph.edge_weight
    is_weighted = weight is not None and bool((weight != weight[:1]).any())
    timed = is_ordered(graph)
    has_history = repeats or is_weighted or timed
    # Rules find new triples. Among repeated events, the history has its own.
    has_rules = is_typed and not (repeats and timed)

    # Hubs that are larger than all of a small graph take too long to walk.
    max_degree = math.inf if degree.max() <= 2**13 else 2**10
    inner = degree[degree <= max_degree]
    hub = float(inner.square().sum()) / arcs  # The degree at a link's end.
    walks = min(2.0**31, 5e7 * budget + 1e6)
    walked = degree[degree <= longest_within(degree.long(), walks)]
    is_dense = arcs > 100 * size
    channels = min(
        256 if is_dense else 64,
        int(2**23 / size),
        int(budget * 2e7 / (arcs + 100 * size)),
    )
    channels = channels if channels >= 16 else 0
    refits = 3 if is_dense and channels >= 128 else 0
    components = min(
        256, max(8, int(budget * 1e7 / (arcs + 100 * size))), 8 + 2**25 // size
    )

    counting = (
        0.02
        + arcs * (1e-7 + 3e-6 * has_rules)
        + len(graph) * has_history * (1.4e-6 + 1e-6 * is_typed)
        + float(walked.square().sum()) * 1.5e-9
        + size * 3e-6
        + channels * (1 + refits) * (arcs + 2 * channels * size) * 4e-10
        + components * features * (arcs + 10 * size) * 1e-9
    )
    row = max(graph.shape) * (
        2e-8 * has_history * (1 + is_typed) + 3e-8 * has_rules
    )
    walking = hub * (hub + 2 * NEAR) * 4e-9
    listing = 2e-4 + walking + row + 3e-4 * is_typed + 1e-4 * features
    # Counting gets half of the budget. The whole graph and the choice of the
    # spectrum's settings each take one count.
    folds = int(
        min(max(1, budget / 2 / counting - 2), _MOST_FOLDS * (1 + timed))
    )
    most_lists = _MOST_TYPED_LISTS if is_typed else _MOST_LISTS
    lists = int(min(max(256, budget / 4 / listing), most_lists))
    most_steps = max(1000, min(lists, num_links) / 6)
    # The simple rules score whole rows, through hubs too.
    steps = min(arcs, float(degree.square().sum()) ** 2 / arcs / size)
    whole_row = 1e-4 + steps * 6e-9 + size * 2e-8
    return Plan(
        max_degree=max_degree,
        alike=64 if size <= 2**17 else 32,
        walks=walks,
        channels=channels,
        refits=refits,
        components=components,
        has_history=has_history,
        has_rules=has_rules,
        share=min(0.1, 200_000 / num_links),
        folds=folds,
        lists=lists,
        units=0 if num_links < SMALL else 64,
        steps=int(min(max(200, 40 * budget), most_steps)),
        # A dense graph lacks many true links, which the fit takes as
        # negatives. A free head would learn to tell them from the hidden ones.
        # The links of one period are alike, and say less about the next.
        decay=500 if is_dense else 50 if timed else 5,
        reported=int(
            min(max(32, budget / 16 / (2 * listing + 2 * whole_row)), 1000)
        ),
        scaled=int(min(max(32, budget / 32 / listing), 1024)) * (1 + timed),
    )
