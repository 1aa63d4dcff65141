"""A predictor's state with more links and nodes, or with fewer."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, difference, encode, occurrences, union
from ..edges.labels import Labels, Names
from ..edges.splits import are_edges
from ..evidence.base import Edit
from .model import Model, backend_for
from .reading import CPU, in_order, joined, with_attributes
from .state import State


def with_room_for(state: State, links: EdgeSet) -> tuple[State, EdgeSet, Any]:
    """Checks the nodes of new ``links``, which state all nodes. Returns the
    state and the links in one numbering, and each node's index in it if that
    has changed. A ``HeteroData`` keeps the nodes of a type together."""
    old = state.graph
    if links.shape == old.shape:
        if old.batch is not None:
            state.ranker.space.listed(links, 'graph')  # Each in one graph.
        links = links.replace(batch=old.batch, node_types=old.node_types)
        return state, links, None
    if old.batch is not None:
        raise ValueError(
            "A predictor of a 'Batch' takes new links, but no new nodes; fit "
            'it again'
        )
    for end, size in enumerate(links.shape):
        if len(links.names(end)) < size:
            raise ValueError(
                f"'graph' has the new index {size - 1}, which has no label; "
                f'add new nodes as a table or a NetworkX graph'
            )
    if old.node_types is None:
        return state, links.replace(batch=None, node_types=None), None

    ranges, index = old.schema.grouped_by_type(links.names(0))
    origin = index.argsort()
    origin[origin >= old.shape[0]] = -1
    place = index[: old.shape[0]]

    @functools.cache
    def moved(graph: EdgeSet) -> EdgeSet:
        fields = {'node_types': ranges, 'stated_size': links.shape}
        return graph.replace(edge_index=index[graph.edge_index], **fields)

    def edited(evidence: Any) -> Any:
        kept = index.new_ones(len(evidence.graph), dtype=torch.bool)
        edit = Edit(kept, [origin] * 2, [place] * 2)
        return evidence.edited(moved(evidence.graph), edit)

    state = replace(
        state,
        graph=moved(old),
        known=moved(state.known),
        model=state.model.map(edited),
        removed=[place[x] for x in state.removed],
    )
    return state, moved(links), index


def _model_for(state: State, graph: EdgeSet) -> Model:
    if state.scale is None:
        return state.model
    backend = backend_for(graph)  # `fit_links` chooses the kernels.
    return state.model.map(lambda each: each.replace(backend=backend))


def adding(state: State, links: EdgeSet, x: list[Any]) -> State:
    """Returns the state with more links, and each side's new features."""

    @functools.cache
    def extended(graph: EdgeSet) -> EdgeSet:
        more = with_attributes(links, graph, 'graph')
        return joined(graph, more, state.repeats)

    graph = extended(state.graph)
    model = _model_for(state, graph)
    # A removed index is back once it has a link or features.
    index = links.edge_index
    back = [
        union(
            index[end] if graph.bipartite else index.flatten(),
            index[0, :0] if x[-end] is None else x[-end].nodes,
        )
        for end in range(len(state.removed))
    ]
    return replace(
        state,
        graph=graph,
        known=extended(state.known),
        model=model.map(lambda each: each.extended(extended(each.graph), x)),
        removed=[*map(difference, state.removed, back)],
    )


def with_new_nodes(state: State, names: Sequence[Names]) -> tuple[State, Any]:
    """Returns the state with a node without links for each of the ``names``
    past its own, and the index that :func:`with_room_for` gives. Such nodes
    differ only in their type, so the last result is kept for other labels."""
    old = state.graph
    size = tuple(map(len, names))
    new = names[0][old.shape[0] :] if old.node_types else []
    kinds = [_type_of(label, old.node_types or {}) for label in new]

    def build() -> tuple[State, Any]:
        labels: Any = tuple(names) if old.bipartite else names[0]
        if old.node_types:
            count = {
                k: itertools.count(len(x)) for k, x in old.node_types.items()
            }
            following = [(kind, next(count[kind])) for kind in kinds]
            labels = Labels([*state.names[0], *following])
        elif isinstance(names[0], range):
            labels = None
        links = old.select(slice(0)).replace(
            stated_size=size, labels=labels, node_types=None
        )
        grown, links, index = with_room_for(state, links)
        features = [None] * (2 if old.bipartite else 1)
        return adding(grown, links, features), index

    key = *size, *kinds
    kept = vars(state).get('_with_new_nodes')
    if kept is None or kept[0] != key:
        with state.preparing():
            kept = vars(state)['_with_new_nodes'] = key, build()
    return kept[1]


def _type_of(label: Any, types: dict[str, range]) -> str:
    if not (type(label) is tuple and len(label) == 2 and label[0] in types):
        raise ValueError(
            f"A new node of a 'HeteroData' must be a pair '(type, index)', "
            f'with one of the types {[*types]} (got {label!r})'
        )
    return label[0]


def _has_events(state: State, graph: EdgeSet) -> bool:
    """Returns whether a pair's rows each count, and not just the pair."""
    has_values = graph.time is not None or graph.edge_weight is not None
    return has_values or state.repeats


def _numbered(*columns: Tensor) -> Tensor:
    """Returns a number for each row of ``columns``, which equal rows share."""
    group = columns[0].unique(return_inverse=True)[1]
    for column in columns[1:]:
        values = column.unique(return_inverse=True)[1]
        keys = encode(group, values, len(group))
        group = keys.unique(return_inverse=True)[1]
    return group


def _events(graph: EdgeSet, undirected: bool) -> Tensor:
    """Numbers the rows' events. Two rows are one only if they list an
    undirected event in both directions."""
    if not undirected:
        return torch.arange(len(graph), device=CPU)
    values = [x for x in (graph.edge_weight, graph.time) if x is not None]
    group = _numbered(graph.row_keys(True), *values)
    return _numbered(
        group, occurrences(2 * group + torch.lt(*graph.edge_index))
    )


def _matches(
    graph: EdgeSet, links: EdgeSet, undirected: bool, every: bool
) -> tuple[Tensor, Tensor]:
    """Returns the rows of ``graph`` that ``links`` name, and which links have
    any. A link names ``every`` row of its pair, or else the last free event
    that agrees with it in the attributes that both have."""
    is_end = links.edge_index.new_zeros(max(graph.shape), dtype=torch.bool)
    is_end[links.edge_index if undirected else links.edge_index[0]] = True
    rows = is_end.index_select(0, graph.edge_index[0]).nonzero()[:, 0]
    typed = graph.edge_type is not None and links.edge_type is not None
    wanted = links.row_keys(undirected, typed)
    keys = graph.select(rows).row_keys(undirected, typed)
    is_named = contains(union(wanted), keys)
    rows = rows[is_named].flip(0)
    keys = keys[is_named].flip(0)
    if every:
        return rows, contains(union(keys), wanted)

    own = graph.select(rows)
    columns = [torch.cat([keys, wanted])]
    for x, y in (own.edge_weight, links.edge_weight), (own.time, links.time):
        if x is not None and y is not None:
            y = y.to(x.dtype) if x.is_floating_point() else y
            columns.append(torch.cat([x, y]))
    group = _numbered(*columns)
    held, asked = group.split([len(rows), len(links)])
    events = _events(own, undirected)
    is_first = occurrences(events) == 0
    held = held[is_first]
    is_found = occurrences(asked) < held.bincount(minlength=len(group))[asked]
    is_taken = occurrences(held) < asked.bincount(minlength=len(group))[held]
    return rows[torch.isin(events, events[is_first][is_taken])], is_found


def removing(state: State, links: EdgeSet, nodes: Sequence[Tensor]) -> State:
    """Returns the state without ``links`` and each side's ``nodes``."""
    old = state.graph
    nodes = nodes if old.bipartite else [torch.cat([*nodes])] * 2
    is_labelled = old.schema.labels is not None and not old.node_types
    stays, origins, places = [], [], []
    for size, gone in zip(old.shape, nodes, strict=True):
        same = torch.arange(size, device=CPU)
        stay = torch.ones_like(same, dtype=torch.bool).index_fill_(0, gone, 0)
        stays.append(stay)
        origins.append(same[stay] if is_labelled else same.where(stay, -1))
        place = stay.cumsum(0) - 1 if is_labelled else same
        places.append(place.where(stay, -1))
    has_nodes = any(map(len, nodes))
    fields = _nodes_left(old, stays) if has_nodes and is_labelled else {}

    undirected = old.directed is False or (
        old.directed is None and state.ranker.space.undirected
    )
    undirected &= not old.bipartite
    # Without a time of its own, a link matches a row of any time.
    time = None if old.time is None else links.time
    links = with_attributes(links, old, 'links')
    links = links.replace(time=time, directed=not undirected)
    links = in_order(links, state.repeats or old.time is not None)
    events = _events(links, undirected and links.edge_type is None)
    links = links.select(occurrences(events) == 0)
    is_found = links.edge_index.new_zeros(len(links), dtype=torch.bool)

    @functools.cache
    def reduced(graph: EdgeSet) -> tuple[EdgeSet, Edit]:
        typed = graph.edge_type is not None
        mirrored = undirected and not typed
        every = not _has_events(state, graph)
        rows, found = _matches(graph, links, mirrored, every)
        is_found.logical_or_(found)
        if every and graph is not old:  # The pair may have other rows left.
            left = old.select(reduced(old)[1].kept)
            rows = rows[~are_edges(graph.select(rows), left, mirrored, typed)]
        kept = is_found.new_ones(len(graph)).index_fill_(0, rows, 0)
        if has_nodes:
            i, j = graph.edge_index
            kept &= stays[0].index_select(0, i) & stays[1].index_select(0, j)
        graph = graph.select(kept.nonzero()[:, 0])
        if fields:
            ends = [
                x[k] for x, k in zip(places, graph.edge_index, strict=True)
            ]
            graph = graph.replace(edge_index=torch.stack(ends), **fields)
        return graph, Edit(kept, origins, places)

    graph = reduced(old)[0]
    known = reduced(state.known)[0]
    if not is_found.all():
        raise _not_held(state, links.select(~is_found))
    model = _model_for(state, graph).map(lambda x: x.edited(*reduced(x.graph)))
    removed = state.removed
    if has_nodes and not is_labelled:
        removed = [*map(union, nodes, removed or nodes)]
    return replace(
        state, graph=graph, known=known, model=model, removed=removed
    )


def _nodes_left(graph: EdgeSet, stays: list[Tensor]) -> dict[str, Any]:
    """Returns the fields of the schema for the nodes that stay."""

    def labels(end: int) -> Any:
        if stays[end].all():
            return graph.names(end)
        return Labels(
            itertools.compress(graph.names(end), stays[end].tolist())
        )

    fields: dict[str, Any] = {
        'stated_size': tuple(int(x.sum()) for x in stays),
        'labels': (labels(0), labels(1)) if graph.bipartite else labels(0),
    }
    if isinstance(batch := graph.batch, tuple):
        fields['batch'] = batch[0][stays[0]], batch[1][stays[1]]
    elif batch is not None:
        fields['batch'] = batch[stays[0]]
    return fields


def _not_held(state: State, links: EdgeSet) -> ValueError:
    i, j = links.edge_index[:, 0].tolist()
    return ValueError(
        f"Each row of 'links' must match a row that the predictor holds, in "
        f'its ends and in any relation, weight and time (got {len(links):,} '
        f'without one, such as from {state.names[0][i]!r} to '
        f'{state.names[1][j]!r}); leave those out'
    )
