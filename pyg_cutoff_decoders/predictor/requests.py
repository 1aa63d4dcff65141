"""The requests that a predictor answers, in labels."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..edges.containers import is_table
from ..edges.edge_set import EdgeSet
from ..edges.labels import find, listed
from ..edges.splits import Reader, are_edges
from ..edges.table import label_column
from ..functional.evaluation import LinkMetrics, evaluate
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from .reading import CPU, read_links, with_attributes
from .state import State


def _nodes_of(state: State, relation: int | None, end: int) -> range:
    """Returns the nodes that can be at one end of a relation."""
    graph = state.graph
    if relation is None or not (graph.node_types and graph.relations):
        return range(graph.shape[end])
    return graph.node_types[graph.relations[relation][2 * end]]


def best(
    state: State, nodes: Any, k: int, candidates: Any, relation: Any, side: str
) -> tuple[Tensor, Tensor]:
    """Returns the best logits and indices, for arguments that are labels."""
    end, relation = int(side == 'source'), state.relation(relation)
    names, allowed = state.names[1 - end], _nodes_of(state, relation, end)
    k = min(check_count(k, 'k', 1), len(names) + 1)
    if candidates is not None:
        candidates = find(
            names, listed(candidates, 'candidates'), 'candidates'
        )
    for node in nodes if state.graph.node_types else ():
        if int(node) not in allowed:
            raise ValueError(
                f'{state.names[end][node]!r} is not of the type of node that '
                f"asks about this 'relation' with side={side!r}"
            )
    found = best_links(state.ranker, k, nodes, candidates, side, relation)
    return state.logits(found[0]), found[1]


def suggestion_table(
    state: State, k: int, sources: Any, candidates: Any, relation: Any
) -> Any:
    """Returns the result of :meth:`LinkPredictor.suggest_all`."""
    import pandas

    if sources is None:
        ids = _nodes_of(state, state.relation(relation), 0)
        nodes = torch.arange(ids.start, ids.stop, device=CPU)
    else:
        nodes = find(state.names[0], listed(sources, 'sources'), 'sources')
    found = best(state, nodes, k, candidates, relation, 'destination')
    logits, index = (x.cpu() for x in found)
    row, place = (index < len(state.names[1])).nonzero().T
    logits, columns = logits[row, place], state.graph.columns or {}
    values = [
        label_column(state.names[0], nodes[row]),
        label_column(state.names[1], index[row, place]),
        (place + 1).numpy(),
        logits.numpy(),
    ]
    names = [columns.get(x, x) for x in ('source', 'target')]
    names += ['rank', 'logit']
    if state.scale is not None:
        values.append(logits.double().sigmoid().numpy())
        names.append('probability')
    return pandas.DataFrame(dict(enumerate(values))).set_axis(names, axis=1)


def as_stored(state: State, links: EdgeSet, name: str) -> EdgeSet:
    """Returns ``links`` with the attributes that the predictor's graph has."""
    if state.only is not None and links.edge_type is not None:
        links = links.select(links.edge_type == state.only)
    return with_attributes(links, state.graph, name)


def _seen(state: State, links: EdgeSet) -> EdgeSet:
    """Returns the links whose nodes and relation the predictor has."""
    (i, j), (n, m) = links.edge_index, state.graph.shape
    seen = (i < n) & (j < m)
    if links.edge_type is not None and state.relations is not None:
        seen &= links.edge_type < len(state.relations)
    return links.select(seen).replace(stated_size=(n, m))


def judge(
    state: State,
    given: Any,
    exclude: Any,
    neg_edge_index: Any = None,
    candidates: Any = None,
    side: str = 'auto',
    **options: Any,
) -> LinkMetrics:
    graph, ranker, name = state.graph, state.ranker, 'edge_index'
    links, context = read_links(given, graph, name, ('weight',))
    if is_table(exclude):
        exclude = _seen(state, read_links(exclude, graph, 'exclude').links)
        exclude = exclude.replace(labels=None, relations=None)
    more = Reader(graph, state.only).several(exclude, 'exclude', True)
    known = [*ranker.exclude]
    if context is not None and not state.repeats:
        known.append(_seen(state, as_stored(state, context, name)))
    stated = [] if links.directed is None else [links]
    space = ranker.matrix.space.for_ranking([graph, *known, *more, *stated])

    links = space.liked(as_stored(state, links, name))
    skipped = {'known': 0, 'unseen': len(links)}
    links = _seen(state, links)
    skipped['unseen'] -= len(links)
    old = torch.eq(*links.edge_index) & (not space.has_loops)
    for edges in known:
        old |= are_edges(links, edges, space.undirected, space.has_types)
    skipped['known'], links = int(old.sum()), links.select(~old)
    if len(links) == 0:
        raise ValueError(
            f"'{name}' must hold a link that the predictor could suggest (got "
            f'{skipped["known"]:,} that it knows already, and '
            f'{skipped["unseen"]:,} with a label that it has not seen)'
        )

    if neg_edge_index is None:
        more += known
        if side == 'auto' and graph.directed and not space.has_types:
            side = 'destination'
    elif is_table(neg_edge_index):
        others = read_links(neg_edge_index, graph, 'neg_edge_index').links
        neg_edge_index = _seen(state, others)
    if candidates is not None and is_table(given):
        names = state.names[side != 'source']
        candidates = find(
            names, listed(candidates, 'candidates'), 'candidates'
        )
    ranker, positions = (
        ranker._replace(space=space, exclude=more),
        space.links(links, name),
    )
    found = evaluate(
        ranker, positions, neg_edge_index, candidates, side=side, **options
    )
    ranks = found.ranks.to(state.like.dtype).to(state.like.device)
    return dataclasses.replace(found, ranks=ranks, skipped=skipped)
