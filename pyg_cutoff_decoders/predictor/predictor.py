"""A trained model, made ready to answer."""

import threading
from typing import Any

import torch
from torch import Tensor

from ..edges.containers import is_table, node_features
from ..edges.edge_set import EdgeSet
from ..edges.labels import find
from ..edges.splits import Reader
from ..functional.evaluation import LinkMetrics
from ..functional.ranker import left_out
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from ..pickles import Portable
from ..storage import File, moved
from .editing import adding, removing, with_room_for
from .embeddings import refuse_code
from .explanation import Explanation, explain
from .features import read_features, with_nodes_of
from .files import FORMAT, pack, unpack
from .judging import judge_lists
from .reading import CPU, read_new_links
from .requests import (
    Request,
    best_lists,
    likeliest_relations,
    score_pairs,
    suggestion_table,
)
from .state import State
from .wrapping import wrap

# Two threads that edit at once must not both start from the same state.
_EDITING = threading.Lock()


class LinkPredictor(Portable):
    r"""A trained model, made ready to answer. :func:`fit_links` returns one.

    It prepares its model and sorts the known edges once, and later training
    does not change it. Threads may share it. See :doc:`/recommending`.

    A table holds labels, under the column names that :func:`fit_links` was
    given, or else :obj:`source`, :obj:`target` and :obj:`relation`. A tensor
    holds indices, and is refused where integer labels differ from those. Only
    :meth:`top_links` always speaks indices.

    Args:
        decoder (FactorDecoder or callable): Any decoder, or a callable
            :obj:`(z, edge_index) -> logits`.
        z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings.
        exclude (torch.Tensor, optional): The known edges, in any
            :doc:`form </conventions>`. They are never suggested, and neither
            is the graph that the decoder holds, unless this is :obj:`False`.
            (default: :obj:`None`)
        labels (list, optional): The label of each node, or on a bipartite
            graph a pair of such lists. (default: those of an :class:`EdgeSet`,
            or the indices)
    """

    #: From :func:`fit_links`, the kinds of evidence that the model reads.
    chosen: str | None
    #: From :func:`fit_links`, the :class:`LinkMetrics` of :obj:`"chosen"` and
    #: of the simple rules, on held-back links that had no part in the fit.
    validation: dict[str, LinkMetrics]

    def __init__(
        self, decoder: Any, z: Any, exclude: Any = None, *, labels: Any = None
    ) -> None:
        with State.preparing():
            self._start(wrap(decoder, z, exclude, labels), None, {})

    def _start(self, state: State, chosen: Any, validation: Any) -> None:
        self._state = state
        self.chosen = chosen
        self.validation = validation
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

    @property
    def horizon(self) -> Any:
        r"""The period that a predictor with times predicts, or :obj:`None`.
        It is a :class:`pandas.Timedelta` where the times are dates, and
        otherwise a number in their units."""
        state = self._state
        if state.horizon is None or state.graph.time_dtype is None:
            return state.horizon
        import pandas

        return pandas.Timedelta(round(state.horizon), 'ns')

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

        It takes and returns indices, even where the labels are integers too.
        :attr:`labels` has the label of each index.

        Args:
            nodes (torch.Tensor): The indices of the sources, or :obj:`None`
                for all.
            k (int): The number of links a node.
            candidates (torch.Tensor, optional): The nodes to choose from, as
                indices or a mask. (default: all)
            exclude (torch.Tensor, optional): Pairs to leave out, beside the
                known edges. :obj:`False` leaves nothing out.
                (default: :obj:`None`)
            side (str, optional): With :obj:`"source"`, :obj:`nodes` are
                destinations. (default: :obj:`"destination"`)
            edge_type (torch.Tensor or int, optional): The relation of each
                of :obj:`nodes`. (default: :obj:`None`)
        """
        state = self._state
        reader = Reader(state.graph, state.only)
        more = reader.several(exclude, 'exclude', labelled=False)
        if state.graph.schema.types_are_labels and edge_type is not None:
            ids = torch.as_tensor(edge_type, device=CPU)
            names = state.graph.relation_names()
            edge_type = find(names, ids.flatten().tolist(), 'edge_type')
            edge_type = edge_type.view_as(ids)
        # Counts are ranked on the CPU, wherever the predictor answers.
        home = state.ranker.space.home
        more = [x.owned('exclude', home) for x in more]
        nodes, candidates, edge_type = (
            x.to(home) if isinstance(x, Tensor) else x
            for x in (nodes, candidates, edge_type)
        )
        graphs = left_out(state.ranker.exclude, more, exclude)
        ranker = state.ranker._replace(exclude=graphs)
        found = best_links(ranker, k, nodes, candidates, side, edge_type)
        return state.logits(found[0]), found[1].to(state.like.device)

    def suggest(
        self,
        label: Any,
        k: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        relation: Any = None,
        side: str = 'destination',
        unknown: str = 'raise',
    ) -> list[tuple[Any, float]]:
        r"""A node's best new links, as :obj:`(label, logit)`, best first.

        Among more than 512 nodes, a model of :func:`fit_links` scores the 128
        that its evidence finds nearest, of those that may be suggested. With
        :obj:`candidates`, or a :obj:`k` above 100, it scores all.

        Args:
            label (Any): The node that asks.
            k (int, optional): The most links. (default: :obj:`10`)
            candidates (list, optional): The labels to choose from.
                (default: all)
            exclude (list, optional): Labels to leave out, beside the known
                links. (default: :obj:`None`)
            relation (Any, optional): The relation to ask about, which a
                predictor with relations needs. (default: :obj:`None`)
            side (str, optional): With :obj:`"source"`, it suggests who would
                link to :obj:`label`. (default: :obj:`"destination"`)
            unknown (str, optional): With :obj:`"new"`, a label that the
                predictor has never seen is a node without links, and no error.
                The predictor does not change. (default: :obj:`"raise"`)
        """
        options = k, candidates, exclude, relation, side, unknown
        lists = best_lists(self._state, ([label], 'label'), *options)
        names = lists.names[side == 'destination']
        pairs = zip(lists.answer.tolist(), lists.logit.tolist(), strict=True)
        return [(names[j], logit) for j, logit in pairs]

    def suggest_all(
        self,
        k: int = 10,
        *,
        sources: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        relation: Any = None,
        side: str = 'destination',
        unknown: str = 'raise',
    ) -> Any:
        r"""What :meth:`suggest` gives for many nodes, as a
        :class:`pandas.DataFrame`.

        Its columns are the two ends, :obj:`rank` from 1, :obj:`logit` and, for
        a predictor from :func:`fit_links`, :obj:`probability`.

        Under a :obj:`relation`, only the nodes of the kind that it starts from
        ask by default. Those are the nodes that are an end of some relation as
        most of this relation's sources are. A :obj:`HeteroData` states the
        kinds, and so does :obj:`bipartite=True`.

        Args:
            k (int, optional): The most links in a list. (default: :obj:`10`)
            sources (list, optional): The labels that ask. (default: all, or
                those in a table of :obj:`candidates`)
            candidates (list or pandas.DataFrame, optional): The labels to
                choose from, or a table of the pairs to choose from. A row of
                another relation does not count. (default: all)
            exclude (list or pandas.DataFrame, optional): Labels to leave out
                of all lists, or such a table of pairs. (default: :obj:`None`)
            relation (Any, optional): As in :meth:`suggest`.
                (default: :obj:`None`)
            side (str, optional): With :obj:`"source"`, the destinations ask,
                and :obj:`sources` lists those. (default: :obj:`"destination"`)
            unknown (str, optional): As in :meth:`suggest`.
                (default: :obj:`"raise"`)
        """
        state = self._state
        options = k, candidates, exclude, relation, side, unknown
        lists = best_lists(state, (sources, 'sources'), *options)
        return suggestion_table(state, lists, side)

    def suggest_relations(
        self, source: Any, target: Any, k: int = 10
    ) -> list[tuple[Any, float]]:
        r"""The likeliest relations of a pair, as :obj:`(relation, logit)`,
        best first. It leaves out the triples that :meth:`suggest` does.

        Args:
            source (Any): The label of the source.
            target (Any): The label of the destination.
            k (int, optional): The most relations. (default: :obj:`10`)
        """
        state = self._state
        k = check_count(k, 'k', 1)
        pair = state.node(source, 0, 'source'), state.node(target, 1, 'target')
        return likeliest_relations(state, *pair, k)

    def score(self, edge_index: Any, *, unknown: str = 'raise') -> Tensor:
        r"""The logit of each listed pair.

        A predictor answers for its present, which is the time of its latest
        link, so it does not read a column of times. A :class:`HistoryDecoder`
        scores a pair at any moment.

        Args:
            edge_index (pandas.DataFrame or torch.Tensor): A table of labels,
                or indices of shape :obj:`[2, E]`.
            unknown (str, optional): As in :meth:`suggest`.
                (default: :obj:`"raise"`)
        """
        return score_pairs(self._state, edge_index, unknown)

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
        state = self._state
        k = check_count(k, 'k', 0)
        pair = state.node(source, 0, 'source'), state.node(target, 1, 'target')
        relation = state.relation(relation)
        index = torch.tensor(pair, device=CPU)[:, None]
        types = None if relation is None else index.new_tensor([relation])
        link = EdgeSet.of(edge_index=index, edge_type=types)
        state.check_node_types(link, 'explain')
        return explain(state, *pair, relation, k)

    def evaluate(
        self, edge_index: Any, *, exclude: Any = None, **kwargs: Any
    ) -> LinkMetrics:
        r"""Judges the lists that :meth:`suggest` gives on held-out links.

        Rows that it cannot suggest are not ranked, but counted in
        :attr:`LinkMetrics.skipped`: those that are :obj:`"known"`, those with
        an :obj:`"unseen"` label, and those that are no links. A link that
        :doc:`leaks </conventions>` is an error.

        Args:
            edge_index (pandas.DataFrame or torch.Tensor): The held-out links,
                or a split that is labelled with them.
            exclude (pandas.DataFrame or torch.Tensor, optional): More pairs
                that do not compete. :obj:`False` gives raw ranks.
                (default: :obj:`None`)
            **kwargs (optional): :obj:`neg_edge_index`, :obj:`candidates`,
                :obj:`k` and :obj:`side` of :func:`evaluate_links`. The first
                two are labels if :obj:`edge_index` is a table.
        """
        return judge_lists(self._state, edge_index, exclude, **kwargs)

    def add(self, graph: Any, x: Any = None) -> 'LinkPredictor':
        r"""Takes new links, and new labels as new nodes, with no training.

        Counts and degrees are then those of the whole graph, and the nodes
        that got a link or features find their alike ones again. A thread that
        asks meanwhile sees the old state or the new, and a failure changes
        nothing.

        Args:
            graph (pandas.DataFrame or torch.Tensor): The new links, in any
                :doc:`form </conventions>`. A table needs the columns that the
                fit read. Otherwise a missing weight is 1, and a missing time
                is the latest so far.
            x (pandas.DataFrame or torch.Tensor, optional): Features as in
                :func:`fit_links`: a table of any nodes, or a row for each new
                node or for each node. (default: those of a PyG :obj:`graph`)

        Returns:
            The predictor itself.
        """
        is_named = x is not None
        x = x if is_named else node_features(graph)
        with _EDITING, State.preparing():
            state = self._state
            old = state.graph
            links = read_new_links(graph, old)
            links = with_nodes_of(x, state.of_own_relation(links))
            state.check_relations(links)
            state, links, _ = with_room_for(state, links)
            state.check_node_types(links, 'graph')
            rows = read_features(x, links, is_table(graph), old)
            if is_named:
                state.refuse_unread(rows)
            with torch.autocast(state.like.device.type, enabled=False):
                self._state = adding(state, links, rows)
        return self

    def remove(
        self, links: Any = None, *, sources: Any = None, targets: Any = None
    ) -> 'LinkPredictor':
        r"""Takes out links, or nodes with all their links, with no training.

        It keeps the promises of :meth:`add`, and undoes an :meth:`add` of the
        same rows. Where weights, times or repeats count, each row takes out
        one: the last that agrees with it in the columns that it has. A row or
        a label that the predictor does not hold is an error.

        A removed node is in no list and no explanation, and the next saved
        file has neither its label nor its features. What the fit has learned
        stays. Labelled nodes are renumbered. A bare index stays, as a node
        without links, and is suggested again once :meth:`add` gives it a link
        or features.

        Args:
            links (pandas.DataFrame or torch.Tensor, optional): The links, in
                any :doc:`form </conventions>`. (default: :obj:`None`)
            sources (list, optional): The labels of sources to remove.
                (default: :obj:`None`)
            targets (list, optional): Those of destinations. On one set of
                nodes, either argument removes a node at both ends.
                (default: :obj:`None`)

        Returns:
            The predictor itself.
        """
        if links is None and sources is None and targets is None:
            raise TypeError(
                "'remove' needs 'links', 'sources' or 'targets' (got none)"
            )
        with _EDITING, State.preparing():
            state = self._state
            request = Request(state)
            given = enumerate([(sources, 'sources'), (targets, 'targets')])
            nodes = [
                request.nodes([] if labels is None else labels, end, name)
                for end, (labels, name) in given
            ]
            rows = state.graph.select(slice(0))
            if links is not None:
                rows = request.links(links, 'links', ('weight', 'time'))
            with torch.autocast(state.like.device.type, enabled=False):
                self._state = removing(state, rows, nodes)
        return self

    def save(self, path: File) -> None:
        r"""Writes the predictor. If that fails, an old file stays whole.

        Args:
            path (str, os.PathLike or file): A path in an existing folder, or
                an open binary file.
        """
        state = self._state
        refuse_code(state.model.scorer.evidence)
        FORMAT.write(path, self._with_results(pack(state)))

    def _with_results(self, content: dict[str, Any]) -> dict[str, Any]:
        validation = {name: vars(x) for name, x in self.validation.items()}
        results = {'chosen': self.chosen, 'validation': validation}
        return moved(content | results, CPU)

    def _restore(self, saved: dict[str, Any], device: torch.device) -> None:
        fields = saved['validation'].items()
        validation = {name: LinkMetrics(**x) for name, x in fields}
        self._start(unpack(saved, device), saved['chosen'], validation)

    @classmethod
    def load(cls, path: File, device: Any = 'cpu') -> 'LinkPredictor':
        r"""Reads what :meth:`save` wrote.

        With torch 2.10 or later, no code in the file is run. A crafted file
        can run code in an earlier torch, so load only files that you trust
        there.

        Args:
            path (str, os.PathLike or file): A path, or an open binary file.
            device (torch.device or str, optional): Where to answer.
                (default: :obj:`"cpu"`)
        """
        home = torch.empty(0, device=device).device
        self = object.__new__(cls)
        with State.preparing():
            saved = FORMAT.read(path)
            with FORMAT.checking(path):
                self._restore(saved, home)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Returns the content of a file, in which a decoder or a label may be
        any object. It names none of the package's own classes."""
        state = self._state
        content = self._with_results(pack(state, for_pickle=True))
        own = '_state', 'chosen', 'validation'
        return {
            'content': FORMAT.with_header(content),
            'device': state.like.device,
            'attributes': {
                k: x for k, x in vars(self).items() if k not in own
            },
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with State.preparing():
            saved = FORMAT.upgraded(state['content'], 'the pickle')
            self._restore(saved, state['device'])
        vars(self).update(state['attributes'])

    def __copy__(self) -> 'LinkPredictor':
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))  # A state is never edited.
        return twin

    def __repr__(self) -> str:
        chosen = '' if self.chosen is None else f', chosen={self.chosen!r}'
        return f'LinkPredictor(num_nodes={self.num_nodes}{chosen})'
