"""Fitting the paths by a logistic regression of edges against all non-edges.

The few non-edges that decide a ranking are close pairs, so most are drawn by
random walks, with weights that undo that bias.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ..examples import Lists, Sample, shuffled
from ..fit import Schedule, fit_head, logistic_loss
from ..head import Head
from ..sampling import Proposal, draw_negatives, draw_queries, known_in
from ..scorer import Scorer
from .arrays import BIPARTITE, DIRECTED, REVERSE, SYMMETRIC, THREE, TWO
from .columns import Lane, lane_weights
from .evidence import Paths
from .layout import PathGraph

HIDDEN = 16
#: The most edges in a fit, and the fewest non-edges.
MAX_EDGES, NON_EDGES = 30_000, 30_000
#: All non-edges weigh 300 times all edges. At 1 the fit would not care about
#: the top of a ranking.
LOSS = logistic_loss(odds=300)
STEPS = 200

# The lengths of the walks, and the field of a record that sums their chances.
_WALKS = {
    SYMMETRIC: {2: TWO, 3: THREE},
    DIRECTED: {1: REVERSE, 2: TWO, 3: THREE},
    BIPARTITE: {3: THREE},
}


def _random_walks(
    layout: PathGraph,
    count: int,
    backend: str,
    generator: torch.Generator,
    query: Query,
) -> Proposal:
    """Proposes the ends of ``count`` walks of each length from each source,
    where those are simple paths, and ``count`` nodes at random."""
    ptr, to = layout.steps[:2]
    start = query.node[:, None].expand(-1, count)
    degree = ptr[start + 1] - ptr[start]
    ends = []
    for length in _WALKS[layout.kind]:
        path = [start]
        is_simple = degree > 0
        for _ in range(length):
            first = ptr[path[-1]]
            choices = (ptr[path[-1] + 1] - first).clamp(min=1)
            draws = torch.empty_like(first).random_(generator=generator)
            node = to[(first + draws % choices).clamp(max=len(to) - 1)].long()
            for earlier in path:
                is_simple &= node != earlier
            path.append(node)
        ends.append((path[-1] - layout.shift).where(is_simple, -1))

    def chance(nodes: Tensor) -> Tensor:
        weights = lane_weights(layout.levels, [Lane((1,)), Lane((1, 1))])
        records = layout.records(query.pairs(nodes), weights, backend)
        sums = records[:, list(_WALKS[layout.kind].values())]
        each = sums.unflatten(0, nodes.shape) / degree[:, :1, None].clamp(1)
        return 1 - (1 - each).clamp(min=0).prod(dim=2) ** count

    return Proposal(torch.cat(ends, dim=1), chance, others=count)


def draw_pairs(scorer: Scorer, links: EdgeSet, *more: EdgeSet) -> Lists:
    """Returns the first of ``links``, each followed by pairs that are neither
    in the scorer's graph nor in ``more``. Under their log counts, all links
    together weigh as much as all pairs.

    A logistic loss needs no negatives of a link's own source. So the pairs
    have sources of their own, and each is a query with one candidate.
    """
    graph = scorer.graph
    layout = PathGraph.of(graph)
    generator = torch.Generator('cpu').manual_seed(0)
    is_known = known_in(graph, *more)
    links = links.select(slice(MAX_EDGES))
    size = len(links)
    count = math.ceil(NON_EDGES / size / (1 + len(_WALKS[layout.kind])))
    args = layout, count, scorer.evidence[0].backend, generator
    propose = partial(_random_walks, *args) if len(layout.steps.to) else None
    # The arcs do not depend on the order or the repeats of the given edges.
    linked = graph.replace(edge_index=layout.arcs()) if propose else links
    query, sources = draw_queries(linked, size, 0, generator)
    kept = None if propose else count
    nodes, log_count = draw_negatives(
        query, [scorer], is_known, generator, kept, propose, band=size
    )
    log_count += sources[:, None] + math.log(size / math.prod(graph.shape))
    others = query.pairs(nodes).unflatten(1, nodes.shape)
    # Padding repeats the link, which any decoder can score.
    edges = links.edge_index[..., None]
    others = others.where(log_count.isfinite(), edges)
    source, target = torch.cat([edges, others], dim=2)
    asked = Query(links.edge_index[0], False, links.edge_type, links.time)
    query, nodes = asked.each(target)
    query = query._replace(node=source.flatten())
    return Lists(scorer, query, nodes, F.pad(log_count.float(), (1, 0)))


def idle_head(paths: Paths) -> Head:
    """Returns a head of the fitted size that scores every pair as 0."""
    return Head.from_linear([0.0] * len(paths.names), HIDDEN)


def fit_paths(paths: Paths) -> Head:
    """Returns a head whose scores are factors plus a sparse term."""
    prior = idle_head(paths)
    if len(paths.layout.steps.to) == 0:
        return prior
    links = shuffled(paths.graph, typed=False)
    sample = Sample.of([draw_pairs(Scorer([paths], prior), links)])
    schedule = Schedule(1, STEPS, loss=LOSS, hidden_columns=paths.num_close)
    return fit_head(sample, prior, schedule)
