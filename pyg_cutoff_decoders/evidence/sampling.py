"""The one sampler of negatives.

A *negative* is a candidate of a query that is no known answer to it. Each that
is drawn has a *log count*: the log of how many negatives it stands for, which
is one over its chance to be drawn. So a sum over the sample, with those
weights, is an unbiased estimate of the sum over all negatives.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, encode, union
from ..kernels.pairs import expand
from .base import Known, all_nodes
from .scorer import Scorer

# The candidates that are held at a time, unless one query has more.
_HELD = 1 << 20
# A pool of likely nodes has about this many, so a shorter row is taken whole.
_POOL = 256


class Proposal(NamedTuple):
    """The likely candidates of some queries, and how to draw the others."""

    #: ``[Q, K]`` candidates, which may repeat. Padding is -1.
    nodes: Tensor
    #: If those were drawn at random, this gives the chance that any ``[Q, C]``
    #: candidates had to be among them.
    chance: Callable[[Tensor], Tensor] | None = None
    #: How many more candidates to draw, and by which ``[M]`` weights.
    others: int = 64
    weight: Tensor | None = None


def draw_negatives(
    query: Query,
    scorers: Sequence[Scorer],
    is_known: Known,
    generator: torch.Generator,
    count: int | None,
    propose: Callable[[Query], Proposal] | None = None,
    band: int = 512,
) -> tuple[Tensor, Tensor]:
    """Returns ``[Q, C]`` negatives of each query, and their log counts. Where
    a query has too few, the log count is ``-inf``.

    It first takes a pool: what ``propose`` gives for a ``band`` of queries at
    a time, or else all nodes. Of that pool it keeps ``count``, and prefers
    those that any of ``scorers`` puts high. With ``None`` it keeps the pool.
    """
    graph = scorers[0].graph
    size = graph.shape[not query.reverse]
    is_short = count is not None and size <= min(_POOL, 2 * count)
    if propose is None or is_short:
        propose, band = None, max(1, _HELD // max(1, size))
    none = query.node.new_empty(0, count or 0)
    found = [] if len(query.node) else [(none, none.float())]
    for first in range(0, len(query.node), band):
        some = query.select(slice(first, first + band))
        if propose is None:
            nodes = all_nodes(graph, some)
            weight = (~is_known(some, None)).float()
        else:
            nodes, weight = _pool(propose(some), size, generator)
            weight[is_known(some, nodes)] = 0
        if count is not None and count < nodes.size(1):
            live = weight > 0
            logits = (
                x.scores(some, nodes) if propose else x.rows(some, live)
                for x in scorers
            )
            rough = functools.reduce(
                Tensor.add_, (_rough(x, live) for x in logits)
            )
            column, stands_for = priority_sample(
                rough.mul_(weight), count, generator
            )
            nodes = nodes.gather(1, column)
            weight = weight.gather(1, column) * stands_for
        missing = 0, (count or nodes.size(1)) - nodes.size(1)
        found.append((F.pad(nodes, missing), F.pad(weight, missing).log()))
    nodes, log_count = map(torch.cat, zip(*found, strict=True))
    return nodes, log_count


def _pool(
    proposal: Proposal, size: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Returns the proposed candidates and some others, and how many each
    stands for. That is 0 for a candidate that a query has twice."""
    near, draws = proposal.nodes, proposal.others
    shape = len(near), draws
    if proposal.weight is None:
        others = torch.randint(size, shape, generator=generator, device='cpu')
    else:
        chances = proposal.weight.double() / proposal.weight.sum()
        spots = chances.new_empty(shape).uniform_(generator=generator)
        others = torch.searchsorted(chances.cumsum(0)[:-1], spots)
    # Of a node that is listed twice, the stable sort puts the near one first.
    nodes, order = torch.cat([near, others], dim=1).sort(dim=1, stable=True)
    is_first = F.pad(nodes.diff() > 0, (1, 0), value=True) & (nodes >= 0)
    nodes = nodes.clamp(min=0)
    each = 1 / size if proposal.weight is None else chances[nodes]
    if proposal.chance is None:
        missed = (order >= near.size(1)).double()
    else:
        missed = 1 - proposal.chance(nodes)
    return nodes, (is_first / (1 - missed * (1 - each) ** draws)).float()


def _rough(logits: Tensor, live: Tensor) -> Tensor:
    """Returns weights that follow a softmax loosely, and leave none out."""
    logits = logits.float().nan_to_num_().masked_fill_(~live, -1e30)
    logits -= logits.amax(dim=1, keepdim=True)
    return logits.mul_(0.75).clamp_(min=-9).exp_()


def priority_sample(
    weight: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Draws ``count`` distinct columns from each row of ``weight``, which has
    more (Duffield, Lund and Thorup, 2007). A column's chance is in proportion
    to its weight, up to 1.

    Returns the columns, and how many each stands for.
    """
    noise = torch.empty_like(weight).uniform_(1e-9, 1, generator=generator)
    priority, column = (weight / noise).topk(count + 1)
    drawn = weight.gather(1, column[:, :-1])
    stands_for = (priority[:, -1:] / drawn).clamp(min=1)
    return column[:, :-1], stands_for.where(drawn > 0, 0)


def known_in(graph: EdgeSet, *more: EdgeSet, typed: bool = False) -> Known:
    """Returns the test for the edges of some graphs on the nodes of ``graph``.
    It also holds for a node paired with itself, and for a node of another type
    than a relation joins, where those are no candidates."""

    def keys_of(edges: EdgeSet, reverse: bool) -> Tensor:
        if not typed or edges.edge_type is None:
            return edges.pair_keys(graph.directed is False, reverse)
        own, other = edges.edge_index.flip(0) if reverse else edges.edge_index
        rows = encode(edges.edge_type, own, graph.shape[reverse])
        return encode(rows, other, graph.shape[not reverse])

    @functools.cache
    def keys(reverse: bool) -> Tensor:
        if not (more or typed):  # These are sorted already.
            return keys_of(graph, reverse)
        return union(*(keys_of(x, reverse) for x in (graph, *more)))

    def is_known(query: Query, nodes: Tensor | None) -> Tensor:
        edges = keys(query.reverse)
        size = graph.shape[not query.reverse]
        rows = query.node
        if typed and query.edge_type is not None:
            rows = encode(query.edge_type, rows, graph.shape[query.reverse])
        if nodes is None:
            nodes = all_nodes(graph, query)
            row, at = expand(
                torch.searchsorted(edges, rows * size),
                torch.searchsorted(edges, (rows + 1) * size),
            )
            known = torch.zeros_like(nodes, dtype=torch.bool)
            known[row, edges[at] % size] = True
        else:
            known = contains(edges, encode(rows[:, None], nodes, size))
        if not (typed or graph.bipartite):
            known |= nodes == query.node[:, None]
        elif graph.node_types and query.edge_type is not None:
            low, high = node_ranges(graph, not query.reverse)[
                query.edge_type
            ].T
            known |= (nodes < low[:, None]) | (nodes >= high[:, None])
        return known

    return is_known


def node_ranges(graph: EdgeSet, end: int) -> Tensor:
    """Returns the first and the stop of the nodes at one end of each relation
    of a ``HeteroData``, as ``[R, 2]``."""
    assert graph.node_types is not None and graph.relations is not None
    ranges = [graph.node_types[kind[2 * end]] for kind in graph.relations]
    return graph.edge_index.new_tensor([[x.start, x.stop] for x in ranges])


def draw_queries(
    graph: EdgeSet,
    count: int,
    relations: int,
    generator: torch.Generator,
    or_all: bool = False,
) -> tuple[Query, Tensor]:
    """Draws ``count`` sources with replacement, each with one of so many
    ``relations``, if any. Two thirds are drawn by their links, as they will
    get most. With ``or_all`` it takes each once, if there are no more than
    ``count``. It also returns the log of how many queries each stands for."""
    rows = graph.edge_index[0]
    if relations and graph.edge_type is not None:
        rows = encode(rows, graph.edge_type, relations)
    elif graph.directed is False and not graph.bipartite:
        rows = graph.edge_index.flatten()
    size = graph.shape[0] * max(1, relations)
    by_links = 2 * count // 3
    draws = torch.randint(2**62, [count], generator=generator, device='cpu')
    keys = torch.cat(
        [rows[draws[:by_links] % len(rows)], draws[by_links:] % size]
    )
    distinct, key = keys.unique(return_inverse=True)
    linked = torch.searchsorted(distinct, rows[contains(distinct, rows)])
    links = linked.bincount(minlength=len(distinct))[key].double()
    expected = by_links * links / len(rows) + (count - by_links) / size
    log_count = -expected.log()
    if or_all and size <= count:
        keys = torch.arange(size, device='cpu')
        log_count = log_count.new_zeros(size)
    if not relations:
        return Query(keys), log_count
    query = Query(keys // relations, edge_type=keys % relations)
    if graph.node_types:
        low, high = node_ranges(graph, 0)[query.edge_type].T
        log_count[(query.node < low) | (query.node >= high)] = -math.inf
    return query, log_count
