"""A decoder plus the recent past of a stream of events."""

from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.keys import contains, union
from ..edges.reading import read_index
from ..edges.seen import Seen, TimedFit
from ..inputs.indices import read_times
from ..ops.history import Timeline
from ..terms.head import Head
from ..terms.history.features import HEURISTICS, linear_head
from ..terms.history.fit import fit_history
from ..terms.history.sample import calibration_sample
from ..terms.history.settings import Settings, event_keys, read_horizon, since
from ..terms.history.term import HistoryTerm
from ..terms.mix import softmax_loss
from .term import TermDecoder, fitting


class HistoryDecoder(TermDecoder):
    r"""Predicts links from earlier events, alone or added to a decoder.

    .. math::
        \mathrm{logit}(i, j, t) = \mathrm{mix} \cdot \mathrm{decoder}(i, j)
        + \mathrm{scale} \cdot \mathrm{history}(i, j, t) + \mathrm{offset}

    .. code-block:: python

        decoder = HistoryDecoder(train_events)      # Fits on the past alone.
        decoder.set_graph(all_events)               # Keeps the fit.
        evaluate_links(decoder, None, test_events)  # Each at its own time.

    :math:`\mathrm{history}` is a small network on counts of the events
    strictly before :math:`t`: those of the pair, those of each end, and the
    short walks through each node's latest partners. It is roughly the log of
    the chance that :math:`i` links to :math:`j` and not to another node. So
    it differs from :math:`\mathrm{history}(j, i, t)`, even if the events are
    undirected. The constructor fits it with a seed of its own, in time and
    memory linear in the events. Self-loops are ignored. The events are counted
    on the CPU for every device. See :doc:`/temporal`.

    :obj:`decoder` is always used as in evaluation mode, and gets gradients.
    The :meth:`state_dict` holds both the fit and the events.

    Args:
        edge_index (torch.Tensor or TemporalData): The *training* events, with
            their repeats, in any order and any :doc:`form </conventions>`.
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
        decoder (FactorDecoder or callable, optional): The trained decoder,
            which may be PyG's own or any callable
            :obj:`(z, edge_index) -> logits`. Without one, :obj:`z` may be
            :obj:`None`. (default: :obj:`None`)
        time (torch.Tensor, optional): The time of each event, in any unit.
            Only a weighted graph may go without. (default: that of the graph)
        edge_weight (torch.Tensor, optional): The strength of each event. One
            of 0 or less is a dislike. (default: that of the graph)
        directed (bool, optional): If set to :obj:`False`, each event counts in
            both directions. (default: what the graph states, or :obj:`True`)
        horizon (float or timedelta, optional): Fits for the distinct links of
            a period of this length, which starts at the last known event.
            (default: fits for the next event)
        repeats (bool, optional): If set to :obj:`False`, fits for new pairs
            alone, and rankings leave the known ones out.
            (default: :obj:`True` if the graph has times)
        heuristic (str, optional): :obj:`"recently_popular"`, or
            :obj:`"last_contact"`, which ranks the source's own destinations by
            their last event and then the others by recent popularity. That
            rule is then :math:`\mathrm{history}`, and nothing is fitted.
            (default: :obj:`None`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    #: The bits of the fit's :class:`Settings`.
    settings: Tensor
    #: The sorted hashes of the events that the fit has seen.
    seen: Tensor

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        decoder: Any = None,
        *,
        time: Any = None,
        edge_weight: Any = None,
        directed: bool | None = None,
        horizon: Any = None,
        repeats: bool | None = None,
        heuristic: str | None = None,
        backend: str = 'auto',
    ) -> None:
        names = [*HEURISTICS]
        if heuristic not in (None, *names):
            raise ValueError(
                f"'heuristic' must be None or one of {names} (got "
                f'{heuristic!r})'
            )
        if repeats not in (None, True, False):
            raise TypeError(
                f"'repeats' must be True, False or None (got {repeats!r})"
            )
        graph = as_edge_set(
            edge_index, 'edge_index', num_nodes, time=time,
            edge_weight=edge_weight, directed=directed,
        )  # fmt: skip
        if graph.time is None and graph.edge_weight is None:
            raise ValueError(
                "'edge_index' must have times or weights (got neither); pass "
                "'time' or 'edge_weight', or use 'PathDecoder'"
            )
        length = read_horizon(horizon, graph)
        repeats = graph.time is not None if repeats is None else repeats
        super().__init__(decoder, backend, graph.edge_index.device)
        self.hold(graph.replace(directed=graph.directed is not False))

        graph, origin, end = self.graph, 0.0, 0.0
        seen = graph.edge_index[0, :0].clone()
        if graph.time is not None and len(graph) > 0:
            origin = float(graph.time.max())
            end = float(since(origin, graph.time).max())
            seen = union(event_keys(graph, origin, self._undirected))
        rule = -1 if heuristic is None else names.index(heuristic)
        settings = Settings(
            *self.timeline.units, length, repeats, rule, origin, end
        )
        if heuristic is None:
            with fitting():
                head = fit_history(
                    self.timeline, graph, length, repeats, self.host_backend
                )
        else:
            head = linear_head(HEURISTICS[heuristic])
        fit = head._asdict() | {'settings': settings.to_tensor(), 'seen': seen}
        for name, x in fit.items():
            name = f'head_{name}' if name in Head._fields else name
            self.register_buffer(name, x.to(self.blend.device))

    @property
    def _settings(self) -> Settings:
        return Settings.from_tensor(self.settings)

    @property
    def _undirected(self) -> bool:
        return not (self.graph.directed or self.graph.bipartite)

    @property
    def takes_time(self) -> bool:
        """:meta private:"""
        return self.graph.time is not None

    @property
    def term(self) -> HistoryTerm:
        """:meta private:"""
        head = Head(*(getattr(self, f'head_{x}').cpu() for x in Head._fields))
        horizon, backend = self._settings.horizon, self.host_backend
        return HistoryTerm(self.timeline, head, horizon, backend)

    def lay_out(self, graph: EdgeSet) -> None:
        units = self._settings.units if 'settings' in self._buffers else None
        if units and units.weight and graph.edge_weight is None:
            raise ValueError(
                "'edge_index' must have weights, as the decoder was fitted "
                "with them (got none); pass 'edge_weight'"
            )
        self.timeline = Timeline(graph, units, self.host_backend)

    def set_graph(
        self,
        edge_index: Any,
        num_nodes: Any = None,
        *,
        time: Any = None,
        edge_weight: Any = None,
    ) -> 'HistoryDecoder':
        r"""Swaps in other events, keeps the fit, and returns the decoder.

        The events may include those that will be judged, because a score only
        reads the events before its own time.

        Args:
            edge_index (torch.Tensor or TemporalData): All events, old and new.
            num_nodes (int or (int, int), optional): The number of nodes.
                (default: what the graph states, or else the old number, or
                more if the indices need that)
            time (torch.Tensor, optional): The time of each event, in the unit
                of the fit. (default: that of the graph)
            edge_weight (torch.Tensor, optional): The weight of each event.
                (default: that of the graph)
        """
        graph = self.next_graph(
            edge_index, num_nodes, time=time, edge_weight=edge_weight
        )
        if graph.time is None and self.takes_time:
            raise ValueError(
                "'edge_index' must have times, as the decoder was fitted with "
                "them (got none); pass 'time'"
            )
        self.hold(graph if self.takes_time else graph.replace(time=None))
        return self

    def forward(
        self,
        z: Any,
        edge_index: Any,
        sigmoid: bool = True,
        *,
        time: Any = None,
    ) -> Tensor:
        r"""Scores each pair from the events strictly before its time.

        Args:
            z (torch.Tensor): The embeddings, or :obj:`None` without a decoder.
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, E]`.
            sigmoid (bool, optional): If set to :obj:`False`, returns logits.
                (default: :obj:`True`)
            time (torch.Tensor or float, optional): The time of each pair, or
                of all. (default: after the last event)
        """
        if time is not None:
            self._refuse_time(time)
            count = read_index(edge_index, 'edge_index').size(1)
            time = read_times(time, 'time', count, torch.device('cpu'))
        return self.score(z, edge_index, sigmoid, time)

    def _refuse_time(self, time: Any) -> None:
        if time is not None and not self.takes_time:
            raise TypeError(
                "'time' was given, but the decoder's graph has no times; "
                'leave it out'
            )

    def calibrate(
        self,
        z: Any,
        edge_index: Any,
        *,
        time: Any = None,
        neg_edge_index: Any = None,
    ) -> 'HistoryDecoder':
        r"""Fits :attr:`mix`, :attr:`scale` and :attr:`offset`, and returns the
        decoder. Either term can get a weight of 0.

        Args:
            z (torch.Tensor): The embeddings, from the training events.
            edge_index (torch.Tensor or TemporalData): The validation events.
            time (torch.Tensor, optional): The time of each.
                (default: that of the graph, or else after the last event)
            neg_edge_index (torch.Tensor or Data, optional): Non-edges, as in
                :func:`evaluate_links`. Probabilities then have the base rate
                of the links among all these pairs. (default: :obj:`None`)
        """
        self._refuse_time(time)
        return self.calibrate_on(z, edge_index, neg_edge_index, time=time)

    def fit_on(self, z: Any, links: EdgeSet) -> None:
        links = links.replace(directed=self.graph.directed)
        index, at, term, log_count = calibration_sample(
            self.term, links, bool(self._settings.repeats)
        )
        loss = softmax_loss(log_count)
        self.fit_blend(z, index, at, term, loss, len(log_count))

    def term_logits(self, index: Tensor, condition: Tensor | None) -> Tensor:
        return self.term.listed(index, condition)

    def term_rows(
        self, nodes: Tensor, transpose: bool, condition: Tensor | None
    ) -> Tensor:
        # An undirected link is ranked from the end that asks.
        if transpose and not self._undirected:
            return self.term.columns(nodes, condition, self.graph.shape[0])
        return self.term.rows(nodes, condition)

    def has_seen(self) -> Seen:
        seen = (
            super().has_seen()._replace(repeats=bool(self._settings.repeats))
        )
        if not self.takes_time:
            return seen
        was_seen = self._was_seen if self._settings.heuristic < 0 else None
        return seen._replace(fit=TimedFit(self._is_later, was_seen))

    def _is_later(self) -> Tensor:
        """Returns which of the graph's events came after the fit's."""
        graph, settings = self.graph, self._settings
        assert graph.time is not None
        elapsed = since(settings.origin, graph.time)
        later, tied = elapsed > settings.end, elapsed == settings.end
        later[tied] = ~self._was_seen(graph.select(tied))
        return later

    def _was_seen(self, events: EdgeSet) -> Tensor:
        keys = event_keys(events, self._settings.origin, self._undirected)
        return contains(self.seen.cpu(), keys).to(events.edge_index.device)

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        if 'seen' in buffers:
            self.seen = self.seen.new_empty(buffers['seen'].shape)
        if 'settings' in buffers:  # The layout depends on the fit's units.
            self.settings = buffers['settings'].to(self.settings, copy=True)
        if graph is not None or 'settings' in buffers:
            self.hold(self.graph if graph is None else graph)

    def extra_repr(self) -> str:
        settings = self._settings
        shown = [f'num_nodes={self.graph.num_nodes}']
        if self._undirected:
            shown.append('directed=False')
        if settings.horizon:
            shown.append(f'horizon={settings.horizon:g}')
        if self.takes_time != bool(settings.repeats):
            shown.append(f'repeats={bool(settings.repeats)}')
        if settings.heuristic >= 0:
            shown.append(
                f'heuristic={[*HEURISTICS][int(settings.heuristic)]!r}'
            )
        return ', '.join(shown)
