"""The requests that a predictor answers, in labels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.containers import is_table
from ..edges.edge_set import EdgeSet
from ..edges.labels import Labels, Names, find, listed, locate
from ..edges.table import label_column
from ..functional.ranker import Ranker
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from ..kernels.pairs import expand
from ..pairs.queries import Queries
from .editing import with_new_nodes
from .model import blocking, competes
from .reading import CPU, read_links, refuse_new_nodes, with_attributes
from .state import State


class Request:
    """Reads the labels of one request. Under ``unknown='new'``, those that the
    predictor lacks are numbered after its own."""

    def __init__(self, state: State, unknown: str = 'raise') -> None:
        if not (isinstance(unknown, str) and unknown in ('raise', 'new')):
            raise ValueError(
                f"'unknown' must be 'raise' or 'new' (got {unknown!r})"
            )
        self.state = state
        self.takes_new = unknown == 'new'
        #: The labels of each side so far, and a graph that has them.
        self.names = state.names
        self._graph = state.graph

    def nodes(self, labels: Any, end: int, name: str) -> Tensor:
        """Returns the indices of some sources (0) or destinations (1)."""
        labels = listed(labels, name)
        if not self.takes_new:
            return find(self.names[end], labels, name)
        found = locate(self.names[end], labels)
        new = [labels[k] for k in (found < 0).nonzero()[:, 0].tolist()]
        if not new:
            return found
        if blank := [x for x in new if _is_missing(x)]:
            raise ValueError(
                f"'{name}' must have no missing label (got {blank[0]!r})"
            )
        sides = [Labels(), Labels()]
        sides[end] = Labels(dict.fromkeys(new))
        bipartite = self._graph.bipartite
        self._graph = EdgeSet.of(
            edge_index=found.new_empty(2, 0),
            labels=tuple(sides) if bipartite else sides[end],
            stated_size=tuple(
                len(sides[k if bipartite else end]) for k in (0, 1)
            ),
            bipartite=bipartite,
        ).numbered_as(self._graph, name)
        self.names = self._graph.names(0), self._graph.names(1)
        found[found < 0] = locate(self.names[end], new)
        return found

    def links(
        self, given: Any, name: str, roles: tuple[str, ...] = ()
    ) -> EdgeSet:
        """Returns a table or a graph in the indices of the request."""
        state = self.state
        links = read_links(given, state.graph, name, roles).edges
        links = state.of_own_relation(links)
        state.check_relations(links)
        ends = range(2)
        has_labels = all(len(links.names(k)) == links.shape[k] for k in ends)
        if not (self.takes_new and has_labels):
            refuse_new_nodes(links, state.graph, name)
            return links.replace(stated_size=state.graph.shape)
        index = links.edge_index.clone()
        for end, ids in enumerate(index):
            is_new = ids >= state.graph.shape[end]
            new, owner = ids[is_new].unique(return_inverse=True)
            names = links.names(end)
            labels = [names[k] for k in new.tolist()]
            ids[is_new] = self.nodes(labels, end, name)[owner]
        return links.replace(edge_index=index)

    def nodes_or_pairs(
        self, given: Any, end: int, relation: int | None, name: str
    ) -> Tensor | None:
        """Returns :meth:`nodes`, or of a table its ``[2, E]`` pairs that are
        under the ``relation`` or under none."""
        if given is None:
            return None
        is_matrix = isinstance(given, Tensor) and given.dim() == 2
        if not (is_table(given) or is_matrix or isinstance(given, EdgeSet)):
            return self.nodes(given, end, name)
        links = self.links(given, name)
        if relation is None or links.edge_type is None:
            return links.edge_index
        return links.edge_index[:, links.edge_type == relation]

    def served(self) -> 'Served':
        """Returns the state that has all nodes so far."""
        if self._graph is self.state.graph:
            return Served(self.state, self.names, None)
        state, index = with_new_nodes(self.state, self.names)
        return Served(state, self.names, index)


def _is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return label is None or (label == label) is not True


class Served(NamedTuple):
    """A state with the nodes of a request, and their labels."""

    state: State
    names: tuple[Names, Names]
    #: The state's index of each of the request's nodes, if those differ.
    places: Tensor | None

    def placed(self, nodes: Tensor) -> Tensor:
        """Returns the state's indices for those of the request."""
        return nodes if self.places is None else self.places[nodes]

    def named(self, nodes: Tensor) -> Tensor:
        """Reverses :meth:`placed`."""
        return nodes if self.places is None else self.places.argsort()[nodes]

    def edges(self, index: Tensor, edge_type: Tensor | None = None) -> EdgeSet:
        """Returns some of the request's pairs as a graph of the state."""
        graph = self.state.graph
        return EdgeSet.of(
            edge_index=self.placed(index),
            edge_type=edge_type,
            stated_size=graph.shape,
            bipartite=graph.bipartite,
        )


def score_pairs(state: State, given: Any, unknown: str) -> Tensor:
    """Returns the result of :meth:`LinkPredictor.score`."""
    name = 'edge_index'
    request = Request(state, unknown)
    links = request.links(given, name)
    served = request.served()
    state = served.state
    links = served.edges(links.edge_index, links.edge_type)
    state.check_node_types(links, name)
    links = with_attributes(links, state.graph, name)
    matrix, space, _ = state.ranker
    scores = matrix.scores(space, space.links(links, name))
    return state.logits(matrix.result(scores))


def _score_open(
    ranker: Ranker, links: EdgeSet, reverse: bool, name: str
) -> tuple[Tensor, Tensor]:
    """Returns which ``links`` could be in a list, and the scores of those."""
    matrix: Any = ranker.matrix
    forward = ranker.space.links(links, name)
    space = ranker.space.reversed() if reverse else ranker.space
    own = space.links(links, name)
    queries, owner = Queries.of(space, own)
    excluded = (queries.joined(graph, 'exclude') for graph in ranker.exclude)
    pairs = queries.pairs(*excluded, ranking=True)
    is_open = competes(pairs, owner, own[1], space.m)
    is_open &= matrix.allowed(space)[own[1]]
    scores = matrix.scores(ranker.space, forward[:, is_open])
    return is_open.cpu(), matrix.result(scores).cpu()


def likeliest_relations(
    state: State, source: int, target: int, k: int
) -> list[tuple[Any, float]]:
    """Returns the result of :meth:`LinkPredictor.suggest_relations`."""
    if (names := state.relations) is None:
        raise TypeError(
            "'suggest_relations' needs a predictor with relations (got one "
            "without); pass 'relation=' to 'fit_links', or use 'score'"
        )
    types = torch.arange(len(names), device=CPU)
    index = types.new_tensor([[source], [target]]).expand(2, len(types))
    fits = state.joins(index, types)
    types = types[fits]
    links = Served(state, state.names, None).edges(index[:, fits], types)
    is_open, scores = _score_open(state.ranker, links, False, 'target')
    scores, order = scores.sort(descending=True, stable=True)
    logits = state.logits(scores[:k]).tolist()
    best = types[is_open][order[:k]].tolist()
    return [(names[r], logit) for r, logit in zip(best, logits, strict=True)]


class Lists(NamedTuple):
    """Suggestions, with an entry for each place in each list."""

    names: tuple[Names, Names]
    asker: Tensor
    answer: Tensor
    #: The place in the list, from 0.
    place: Tensor
    logit: Tensor


def _default_askers(state: State, relation: int | None, end: int) -> Tensor:
    """Returns the nodes that can be at one end of a relation."""
    graph = state.graph
    can_ask = torch.ones(graph.shape[end], dtype=torch.bool, device=CPU)
    if relation is not None and graph.node_types and graph.relations:
        ids = graph.node_types[graph.relations[relation][2 * end]]
        can_ask[: ids.start] = can_ask[ids.stop :] = False
    elif relation is not None and graph.edge_type is not None:
        can_ask = _of_the_same_kind(graph, relation, end, can_ask)
    if state.removed:
        can_ask[state.removed[end]] = False
    return can_ask.nonzero()[:, 0]


def _of_the_same_kind(
    graph: EdgeSet, relation: int, end: int, everyone: Tensor
) -> Tensor:
    """Returns a mask of the nodes that have a *role* which most nodes at this
    end of the relation have. A role is one end of one relation."""
    assert graph.edge_type is not None
    count = len(graph.relation_names())
    has_one_kind = graph.bipartite and not graph.sides_inferred
    own = graph.edge_index[end, graph.edge_type == relation]
    if has_one_kind or count == 1 or len(own) == 0:
        return everyone
    is_own = (~everyone).index_fill_(0, own, True)
    found = ~everyone
    for nodes in graph.edge_index[[end] if graph.bipartite else [0, 1]]:
        shared = is_own[nodes]
        roles = (nodes[shared] * count + graph.edge_type[shared]).unique()
        holders = (roles % count).bincount(minlength=count)
        is_usual = 2 * holders > is_own.sum()
        found[nodes[is_usual[graph.edge_type]]] = True
    return found


def _check_askers(
    served: Served, nodes: Tensor, relation: int | None, side: str
) -> None:
    graph = served.state.graph
    if relation is None or not (graph.node_types and graph.relations):
        return
    end = int(side == 'source')
    ids = graph.node_types[graph.relations[relation][2 * end]]
    at = served.placed(nodes)
    if len(odd := nodes[(at < ids.start) | (at >= ids.stop)]) > 0:
        raise ValueError(
            f'{served.names[end][int(odd[0])]!r} is not of the type of node '
            f"that asks about this 'relation' with side={side!r}"
        )


def _without(
    served: Served, left_out: Tensor | None, end: int, first_new: int | None
) -> Ranker:
    """Returns the ranker that leaves out some answers or pairs, and the
    answers from ``first_new`` on."""
    ranker = served.state.ranker
    sizes = served.state.graph.shape
    size = sizes[1 - end]
    start = size if first_new is None else first_new
    nodes = torch.arange(start, size, device=CPU)
    # A label that only `exclude` has is in no list anyway.
    if left_out is not None and left_out.dim() == 2:
        inside = (left_out[0] < sizes[0]) & (left_out[1] < sizes[1])
        pairs = served.edges(left_out[:, inside])
        pairs = pairs.owned('exclude', ranker.space.home)
        ranker = ranker._replace(exclude=[*ranker.exclude, pairs])
    elif left_out is not None:
        nodes = torch.cat([nodes, left_out[left_out < size]])
    sides = [nodes[:0], served.placed(nodes)]
    return blocking(ranker, sides[::-1] if end else sides)


def _best_of_pairs(
    served: Served,
    ranker: Ranker,
    nodes: Tensor,
    index: Tensor,
    k: int,
    relation: int | None,
    end: int,
) -> Lists:
    """Returns the lists of ``nodes``, each among its own pairs."""
    size = len(served.names[1])
    index = index[:, torch.isin(index[end], nodes)]
    keys = (index[0] * size + index[1]).unique()
    index = torch.stack([keys // max(1, size), keys % max(1, size)])
    types = None if relation is None else torch.full_like(keys, relation)
    links = served.edges(index, types)
    is_open, scores = _score_open(ranker, links, bool(end), 'candidates')
    order = scores.argsort(descending=True, stable=True)
    index = index[:, is_open]
    askers, by_asker = index[end, order].sort(stable=True)
    order = order[by_asker]
    start = torch.searchsorted(askers, nodes)
    stop = torch.searchsorted(askers, nodes, right=True)
    row, at = expand(start, stop.minimum(start + k))
    logits = served.state.logits(scores[order[at]]).cpu()
    answers = index[1 - end, order[at]]
    return Lists(served.names, nodes[row], answers, at - start[row], logits)


def best_lists(
    state: State,
    askers: tuple[Any, str],
    k: int,
    candidates: Any,
    exclude: Any,
    relation: Any,
    side: str,
    unknown: str,
) -> Lists:
    """Returns the lists for the arguments of :meth:`LinkPredictor.suggest`.
    ``askers`` has the labels that ask, if any, and their argument's name."""
    if side not in ('destination', 'source'):
        raise ValueError(
            f"'side' must be 'destination' or 'source' (got {side!r})"
        )
    end = int(side == 'source')
    k = check_count(k, 'k', 1)
    relation = state.relation(relation)
    request = Request(state, unknown)
    labels, name = askers
    nodes = None if labels is None else request.nodes(labels, end, name)
    among = request.nodes_or_pairs(candidates, 1 - end, relation, 'candidates')
    served = request.served()
    left_out = request.nodes_or_pairs(exclude, 1 - end, relation, 'exclude')
    has_pairs = among is not None and among.dim() == 2
    if nodes is None and among is not None and has_pairs:
        nodes = among[end].unique()
    elif nodes is None:
        nodes = _default_askers(state, relation, end)
    _check_askers(served, nodes, relation, side)
    # A node is not suggested only because it asks in the same request.
    first_new = state.graph.shape[1 - end] if among is None else None
    ranker = _without(served, left_out, end, first_new)
    size = len(served.names[1 - end])
    k = min(k, size + 1)
    if among is not None and has_pairs:
        return _best_of_pairs(served, ranker, nodes, among, k, relation, end)
    among = None if among is None else served.placed(among)
    found = best_links(ranker, k, served.placed(nodes), among, side, relation)
    logits, index = served.state.logits(found[0]).cpu(), found[1].cpu()
    row, place = (index < size).nonzero().T
    answers = served.named(index[row, place])
    return Lists(served.names, nodes[row], answers, place, logits[row, place])


def suggestion_table(state: State, lists: Lists, side: str) -> Any:
    """Returns the result of :meth:`LinkPredictor.suggest_all`."""
    import pandas

    step = -1 if side == 'source' else 1
    ends = [lists.asker, lists.answer][::step]
    values = [*map(label_column, lists.names, ends)]
    values += [(lists.place + 1).numpy(), lists.logit.numpy()]
    columns = state.graph.columns or {}
    names = [columns.get(x, x) for x in ('source', 'target')]
    names += ['rank', 'logit']
    if state.scale is not None:
        values.append(lists.logit.double().sigmoid().numpy())
        names.append('probability')
    return pandas.DataFrame(dict(enumerate(values))).set_axis(names, axis=1)
