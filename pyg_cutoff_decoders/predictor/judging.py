"""A predictor's lists, judged on held-out links."""

import dataclasses
from typing import Any

from torch import Tensor

from ..edges.containers import is_table
from ..edges.edge_set import EdgeSet
from ..edges.held_out import admit
from ..edges.keys import contains
from ..edges.labels import find, listed
from ..edges.negatives import NAME, are_lists
from ..edges.splits import Reader
from ..functional.evaluation import KS, LinkMetrics, judge
from ..functional.ranker import left_out
from ..functional.ranking import candidates_by_side
from .reading import read_links, with_attributes
from .state import State


def _as_stored(state: State, links: EdgeSet, name: str) -> EdgeSet:
    return with_attributes(state.of_own_relation(links), state.graph, name)


def _is_unseen(state: State, links: EdgeSet) -> Tensor:
    """Returns which links have a node or a relation that the model lacks."""
    i, j = links.edge_index
    n, m = state.graph.shape
    unseen = (i >= n) | (j >= m)
    for removed, nodes in zip(state.removed, (i, j), strict=False):
        unseen |= contains(removed, nodes)
    if links.edge_type is not None and state.relations is not None:
        unseen |= links.edge_type >= len(state.relations)
    return unseen


def _within(state: State, links: EdgeSet) -> EdgeSet:
    """Returns the links whose nodes and relation the model has."""
    links = links.select(~_is_unseen(state, links))
    return links.replace(
        stated_size=state.graph.shape,
        labels=None,
        relations=state.graph.relations,
    )


def _find_nodes(state: State, end: int, labels: Any, name: str) -> Any:
    """Returns the indices of some sources (0) or destinations (1), if any."""
    if labels is None:
        return None
    return find(state.names[end], listed(labels, name), name)


def judge_lists(
    state: State,
    given: Any,
    exclude: Any,
    neg_edge_index: Any = None,
    candidates: Any = None,
    k: Any = KS,
    side: str = 'auto',
) -> LinkMetrics:
    """Returns the result of :meth:`LinkPredictor.evaluate`."""
    graph = state.graph
    name = 'edge_index'
    # Without repeats, an event that the predictor holds is simply known.
    roles = ('weight', 'time') if state.repeats else ('weight',)
    split = read_links(given, graph, name, roles)
    state.check_node_types(_within(state, split.links), name)
    links = _as_stored(state, split.links, name)
    if split.links.time is None or not state.repeats:
        links = links.replace(time=None)
    skipped = split.skipped | {'relation': len(split.links) - len(links)}
    context = []
    if split.context is not None:
        context = [_within(state, _as_stored(state, split.context, name))]
        split = split._replace(context=context[0])

    if is_table(exclude):
        exclude = _within(state, read_links(exclude, graph, 'exclude').links)
    reader = Reader(graph, state.only)
    more = reader.several(exclude, 'exclude', labelled=True)
    known = [x for x in state.ranker.exclude if isinstance(x, EdgeSet)]
    stated = [] if split.links.directed is None else [split.links]
    graphs = [graph, *known, *context, *more, *stated]
    space = state.ranker.matrix.space.for_ranking(graphs)
    hidden = known if state.repeats else known + context
    absent = left_out(hidden if neg_edge_index is None else [], more, exclude)
    ranker = state.ranker._replace(space=space, exclude=absent)
    if not space.has_types:
        links = links.replace(edge_type=None)
    split = split._replace(links=links, skipped=skipped)
    unseen = _is_unseen(state, links)
    args = split, name, state.seen, ranker.kind
    held = admit(*args, known=known, unseen=unseen)
    held = held._replace(links=_within(state, held.links).replace(time=None))

    if is_table(neg_edge_index):
        others = read_links(neg_edge_index, graph, NAME).links
        neg_edge_index = _within(state, others)
    elif is_table(given) and are_lists(neg_edge_index, len(held.kept)):
        neg_edge_index = [
            _find_nodes(state, 1, x, NAME) for x in neg_edge_index
        ]
    if is_table(given) and candidates is not None:
        if side == 'both':
            ends = enumerate(candidates_by_side(candidates, side))
            candidates = [_find_nodes(state, *x, 'candidates') for x in ends]
        else:
            end = int(side != 'source')
            candidates = _find_nodes(state, end, candidates, 'candidates')
    has_arcs = graph.directed and not space.has_types
    if side == 'auto' and neg_edge_index is None and has_arcs:
        side = 'destination'
    found = judge(ranker, held, reader, neg_edge_index, candidates, k, side)
    ranks = found.ranks.to(state.like.dtype).to(state.like.device)
    return dataclasses.replace(found, ranks=ranks)
