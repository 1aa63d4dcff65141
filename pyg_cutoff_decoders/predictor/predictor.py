"""A trained model, made ready to answer."""

import threading
from typing import Any

import torch
from torch import Tensor

from ..edges.containers import is_table, node_features
from ..edges.labels import find
from ..edges.splits import Reader
from ..functional.evaluation import LinkMetrics
from ..functional.ranker import left_out
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from ..storage import File, moved
from .explanation import Explanation, explain
from .features import read_features, with_nodes_of
from .files import FORMAT, pack, unpack
from .reading import CPU, read_links, read_new_links, refuse_new_nodes
from .requests import as_stored, best, judge_lists, suggestion_table
from .state import State
from .wrapping import wrap

# Two threads that add at once must not both start from the same state.
_ADDING = threading.Lock()


class LinkPredictor:
    r"""A trained model, made ready to answer. :func:`fit_links` returns one.

    It prepares its model and sorts the known edges once, and later training
    does not change it. Threads may share it. See :doc:`/recommending`.

    A table holds labels, under the column names that :func:`fit_links` was
    given, or else :obj:`source`, :obj:`target` and :obj:`relation`. A tensor
    holds indices, and is refused where integer labels differ from those.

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
        with torch.inference_mode(False), torch.no_grad():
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
        relation: Any = None,
        side: str = 'destination',
    ) -> list[tuple[Any, float]]:
        r"""A node's best new links, as :obj:`(label, logit)`, best first.

        Among more than 512 nodes, a model of :func:`fit_links` scores the 200
        that its evidence finds nearest. With :obj:`candidates`, or a :obj:`k`
        above 100, it scores all.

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
        state = self._state
        end = int(side == 'source')
        node = state.node(label, end, 'label')
        names = state.names[1 - end]
        found = best(state, [node], k, candidates, relation, side)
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
        return suggestion_table(self._state, k, sources, candidates, relation)

    def score(self, edge_index: Any) -> Tensor:
        r"""The logit of each listed pair.

        Args:
            edge_index (pandas.DataFrame or torch.Tensor): A table of labels,
                or indices of shape :obj:`[2, E]`.
        """
        state = self._state
        name = 'edge_index'
        links = read_links(edge_index, state.graph, name).edges
        links = as_stored(state, links, name)
        refuse_new_nodes(links, state.graph, name)
        if state.relations is not None:
            find(state.relations, links.relations or [], 'relation')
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
        state = self._state
        k = check_count(k, 'k', 0)
        pair = state.node(source, 0, 'source'), state.node(target, 1, 'target')
        return explain(state, *pair, state.relation(relation), k)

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
        with _ADDING, torch.inference_mode(False), torch.no_grad():
            old = self._state.graph
            links = read_new_links(graph, old)
            links = with_nodes_of(x, as_stored(self._state, links, 'graph'))
            state, links = self._state.with_room_for(links)
            rows = read_features(x, links, is_table(graph), old)
            if is_named:
                state.refuse_unread(rows)
            with torch.autocast(state.like.device.type, enabled=False):
                self._state = state.adding(links, rows)
        return self

    def save(self, path: File) -> None:
        r"""Writes the predictor. If that fails, an old file stays whole.

        Args:
            path (str, os.PathLike or file): A path in an existing folder, or
                an open binary file.
        """
        validation = {name: vars(x) for name, x in self.validation.items()}
        content = {'chosen': self.chosen, 'validation': validation}
        FORMAT.write(path, moved(pack(self._state) | content, CPU))

    @classmethod
    def load(cls, path: File, device: Any = 'cpu') -> 'LinkPredictor':
        r"""Reads what :meth:`save` wrote. With torch 2.10 or later, no code in
        the file is run.

        Args:
            path (str, os.PathLike or file): A path, or an open binary file.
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
