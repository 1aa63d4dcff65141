"""A trained model, made ready to answer."""

import dataclasses
import os
import threading
from typing import Any

import torch
from torch import Tensor

from ..edges.containers import is_table, node_features
from ..edges.edge_set import EdgeSet
from ..edges.labels import find, listed
from ..edges.splits import Reader, are_edges
from ..edges.table import label_column
from ..functional.evaluation import LinkMetrics, evaluate
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from .explanation import Explanation, explain
from .features import read_features, with_nodes_of
from .files import FORMAT, moved, pack, unpack
from .reading import CPU, read_links, with_attributes
from .state import State
from .wrapping import wrap

# Two threads that add at once must not both start from the same state.
_ADDING = threading.Lock()


class LinkPredictor:
    r"""A trained model, made ready to answer. :func:`fit_links` returns one.

    It computes the factors and sorts the known edges once, and later training
    does not change it. Threads may share it. See :doc:`/recommending`.

    A table holds labels, under the column names that :func:`fit_links` was
    given, or else :obj:`source`, :obj:`target` and :obj:`relation`. A tensor
    holds indices, and is refused where integer labels differ from those.

    Args:
        decoder (FactorDecoder or callable): Any decoder, or a callable
            :obj:`(z, edge_index) -> logits`.
        z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings.
        exclude (torch.Tensor, optional): The known edges, in any
            :doc:`form </conventions>`. They are never suggested.
            (default: the graph that the decoder holds, if any)
        labels (list, optional): The label of each node, or on a bipartite
            graph a pair of such lists. (default: those of an :class:`EdgeSet`,
            or the indices)
    """

    #: From :func:`fit_links`, the name of the contender that won.
    chosen: str | None
    #: From :func:`fit_links`, the :class:`LinkMetrics` of :obj:`"chosen"` and
    #: of each contender, on held-back links that had no part in the choice.
    validation: dict[str, LinkMetrics]

    def __init__(
        self, decoder: Any, z: Any, exclude: Any = None, *, labels: Any = None
    ) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self._start(wrap(decoder, z, exclude, labels), None, {})

    def _start(self, state: State, chosen: Any, validation: Any) -> None:
        self._state, self.chosen, self.validation = state, chosen, validation
        if min(state.graph.shape) > 0:  # So the first request is quick too.
            relation = None if state.relations is None else 0
            best_links(state.ranker, 1, [0], edge_type=relation)

    @classmethod
    def of(cls, *args: Any) -> 'LinkPredictor':
        """:meta private:"""
        self = object.__new__(cls)
        self._start(*args)
        return self

    @property
    def num_nodes(self) -> int | tuple[int, int]:
        r"""The number of nodes, or of sources and of destinations."""
        return self._state.graph.num_nodes

    @property
    def labels(self) -> Any:
        r"""The label of each index, or a pair of such lists."""
        state = self._state
        if state.graph.bipartite:
            return tuple(map(list, state.names))
        return list(state.names[0])

    def top_links(
        self,
        nodes: Any,
        k: int,
        *,
        candidates: Any = None,
        exclude: Any = None,
        side: str = 'destination',
        edge_type: Any = None,
    ) -> tuple[Tensor, Tensor]:
        r"""The logits and the indices that :func:`top_links` gives.

        Args:
            nodes (torch.Tensor): The indices of the sources, or :obj:`None`
                for all.
            k (int): The number of links a node.
            candidates (torch.Tensor, optional): The nodes to choose from, as
                indices or a mask. (default: all)
            exclude (torch.Tensor, optional): Pairs to leave out, beside the
                known edges. (default: :obj:`None`)
            side (str, optional): With :obj:`"source"`, :obj:`nodes` are
                destinations. (default: :obj:`"destination"`)
            edge_type (torch.Tensor or int, optional): The relation of each
                of :obj:`nodes`. (default: :obj:`None`)
        """
        state = self._state
        more = Reader(state.graph, state.only).several(
            exclude, 'exclude', False
        )
        ranker = state.ranker._replace(exclude=[*state.ranker.exclude, *more])
        scores, index = best_links(
            ranker, k, nodes, candidates, side, edge_type
        )
        return state.logits(scores), index.to(state.like.device)

    def suggest(
        self,
        label: Any,
        k: int = 10,
        *,
        candidates: Any = None,
        relation: Any = None,
        side: str = 'destination',
    ) -> list[tuple[Any, float]]:
        r"""A node's best new links, as :obj:`(label, logit)`, best first.

        Args:
            label (Any): The node that asks.
            k (int, optional): The most links. (default: :obj:`10`)
            candidates (list, optional): The labels to choose from.
                (default: all)
            relation (Any, optional): The relation to ask about, which a
                predictor with relations needs. (default: :obj:`None`)
            side (str, optional): With :obj:`"source"`, it suggests who would
                link to :obj:`label`. (default: :obj:`"destination"`)
        """
        state, end = self._state, int(side == 'source')
        node, names = state.node(label, end, 'label'), state.names[1 - end]
        found = _best(state, [node], k, candidates, relation, side)
        logits, index = (x[0].tolist() for x in found)
        pairs = zip(index, logits, strict=True)
        return [(names[j], logit) for j, logit in pairs if j < len(names)]

    def suggest_all(
        self,
        k: int = 10,
        *,
        sources: Any = None,
        candidates: Any = None,
        relation: Any = None,
    ) -> Any:
        r"""What :meth:`suggest` gives for many nodes, as a
        :class:`pandas.DataFrame`.

        Its columns are the two ends, :obj:`rank` from 1, :obj:`logit` and, for
        a predictor from :func:`fit_links`, :obj:`probability`.

        Args:
            k (int, optional): The most links a source. (default: :obj:`10`)
            sources (list, optional): The labels that ask. (default: all)
            candidates (list, optional): The labels to choose from.
                (default: all)
            relation (Any, optional): As in :meth:`suggest`.
                (default: :obj:`None`)
        """
        import pandas

        state = self._state
        if sources is None:
            ids = _nodes_of(state, state.relation(relation), 0)
            nodes = torch.arange(ids.start, ids.stop, device=CPU)
        else:
            nodes = find(state.names[0], listed(sources, 'sources'), 'sources')
        found = _best(state, nodes, k, candidates, relation, 'destination')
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
        return pandas.DataFrame(dict(enumerate(values))).set_axis(
            names, axis=1
        )

    def score(self, edge_index: Any) -> Tensor:
        r"""The logit of each listed pair.

        Args:
            edge_index (pandas.DataFrame or torch.Tensor): A table of labels,
                or indices of shape :obj:`[2, E]`.
        """
        state, name = self._state, 'edge_index'
        links, context = read_links(edge_index, state.graph, name)
        links = _typed(state, links if context is None else context, name)
        state.refuse_new_nodes(links, state.graph, name)
        if links.relations is not None and state.relations is not None:
            find(state.relations, links.relations, 'relation')
        matrix, space, _ = state.ranker
        links = links.replace(stated_size=state.graph.shape)
        scores = matrix.scores(space, space.links(links, name))
        return state.logits(matrix.result(scores))

    def explain(
        self, source: Any, target: Any, *, relation: Any = None, k: int = 5
    ) -> Explanation:
        r"""Says why a pair has its logit.

        Args:
            source (Any): The label of the source.
            target (Any): The label of the destination.
            relation (Any, optional): As in :meth:`suggest`.
                (default: :obj:`None`)
            k (int, optional): The most paths to list. (default: :obj:`5`)
        """
        state, k = self._state, check_count(k, 'k', 0)
        pair = state.node(source, 0, 'source'), state.node(target, 1, 'target')
        return explain(state, *pair, state.relation(relation), k)

    def evaluate(
        self, edge_index: Any, *, exclude: Any = None, **kwargs: Any
    ) -> LinkMetrics:
        r"""Judges the lists that :meth:`suggest` gives on held-out links.

        Rows that it cannot suggest are not ranked, but counted in
        :attr:`LinkMetrics.skipped`: those that are :obj:`"known"`, and those
        with an :obj:`"unseen"` label.

        Args:
            edge_index (pandas.DataFrame or torch.Tensor): The held-out links,
                or a split that is labelled with them.
            exclude (pandas.DataFrame or torch.Tensor, optional): More pairs
                that do not compete. (default: :obj:`None`)
            **kwargs (optional): :obj:`neg_edge_index`, :obj:`candidates`,
                :obj:`k` and :obj:`side` of :func:`evaluate_links`. The first
                two are labels if :obj:`edge_index` is a table.
        """
        return _evaluate(self._state, edge_index, exclude, **kwargs)

    def add(self, graph: Any, x: Any = None) -> 'LinkPredictor':
        r"""Takes new links, and new labels as new nodes, with no training.

        Counts and degrees are then those of the whole graph. A new node's
        embedding comes from its features or its neighbours. A thread that asks
        meanwhile sees the old state or the new, and a failure changes nothing.

        Args:
            graph (pandas.DataFrame or torch.Tensor): The new links, in any
                :doc:`form </conventions>`. A missing weight is 1, and a
                missing time is the latest so far.
            x (pandas.DataFrame or torch.Tensor, optional): Features as in
                :func:`fit_links`: a table of any nodes, or a row for each new
                node or for each node. (default: those of a PyG :obj:`graph`)

        Returns:
            The predictor itself.
        """
        x = node_features(graph) if x is None else x
        with _ADDING, torch.inference_mode(False), torch.no_grad():
            state, old = self._state, self._state.graph
            links, context = read_links(
                graph, old, 'graph', ('weight', 'time')
            )
            links = _typed(
                state, links if context is None else context, 'graph'
            )
            links = with_nodes_of(x, links)
            rows = read_features(x, links, is_table(graph), old.shape)
            with torch.autocast(state.like.device.type, enabled=False):
                self._state = state.adding(links, rows)
        return self

    def save(self, path: str | os.PathLike) -> None:
        r"""Writes the predictor. If that fails, an old file stays whole.

        Args:
            path (str or os.PathLike): The file, in an existing folder.
        """
        validation = {name: vars(x) for name, x in self.validation.items()}
        content = {'chosen': self.chosen, 'validation': validation}
        FORMAT.write(path, moved(pack(self._state) | content, CPU))

    @classmethod
    def load(
        cls, path: str | os.PathLike, device: Any = 'cpu'
    ) -> 'LinkPredictor':
        r"""Reads what :meth:`save` wrote. No code in the file is run.

        Args:
            path (str or os.PathLike): The file.
            device (torch.device or str, optional): Where to answer.
                (default: :obj:`"cpu"`)
        """
        home = torch.empty(0, device=device).device
        with torch.inference_mode(False), torch.no_grad():
            saved = FORMAT.read(path)
            with FORMAT.checking(path):
                fields = saved['validation'].items()
                validation = {name: LinkMetrics(**x) for name, x in fields}
                return cls.of(unpack(saved, home), saved['chosen'], validation)

    def __repr__(self) -> str:
        chosen = '' if self.chosen is None else f', chosen={self.chosen!r}'
        return f'LinkPredictor(num_nodes={self.num_nodes}{chosen})'


def _nodes_of(state: State, relation: int | None, end: int) -> range:
    """Returns the nodes that can be at one end of a relation."""
    graph = state.graph
    if relation is None or not (graph.node_types and graph.relations):
        return range(graph.shape[end])
    return graph.node_types[graph.relations[relation][2 * end]]


def _best(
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


def _typed(state: State, links: EdgeSet, name: str) -> EdgeSet:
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


def _evaluate(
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
        known.append(_seen(state, _typed(state, context, name)))
    stated = [] if links.directed is None else [links]
    space = ranker.matrix.space.for_ranking([graph, *known, *more, *stated])

    links = space.liked(_typed(state, links, name))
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
