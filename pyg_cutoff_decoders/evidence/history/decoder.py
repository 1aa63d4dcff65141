"""A decoder plus the recent past of a stream of events."""

from typing import Any

import torch
from torch import Tensor

from ...decoders.scores import resolve
from ...edges.edge_set import EdgeSet, as_edge_set
from ...edges.keys import contains, union
from ...edges.seen import Seen, TimedFit
from ..decoder import EvidenceDecoder, count_relations
from ..examples import Lists
from ..fit import fitting
from ..head import Head
from .columns import HEURISTICS
from .evidence import History
from .fit import fit_history, held_out_examples
from .settings import Settings, event_keys, read_horizon, since

# The most validation events that the mix is fitted on.
_MIX_EVENTS = 4_000


class HistoryDecoder(EvidenceDecoder):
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
    memory linear in the events. The events are counted on the CPU for every
    device. See :doc:`/temporal`.

    With :obj:`num_relations`, events have types, and it scores triples. Its
    calls then take :obj:`edge_type` by keyword. Without, self-loops are
    ignored.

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
        edge_type (torch.Tensor, optional): The relation of each event. It
            needs :obj:`num_relations`. (default: that of the graph)
        num_relations (int, optional): The number of relations.
            (default: types are not read)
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
            their last event and then the others by recent popularity. With
            types there is also :obj:`"recent_triples"`, which adds up decayed
            counts of the triple and of the pair. That rule is then
            :math:`\mathrm{history}`, and nothing is fitted.
            (default: :obj:`None`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    #: The bits of the fit's :class:`Settings`.
    settings: Tensor
    #: The sorted hashes of the events that the fit has seen.
    seen: Tensor
    #: With types, see :func:`count_confidence`.
    group: Tensor
    confidence: Tensor
    evidence: History

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        decoder: Any = None,
        *,
        time: Any = None,
        edge_weight: Any = None,
        edge_type: Any = None,
        num_relations: int | None = None,
        directed: bool | None = None,
        horizon: Any = None,
        repeats: bool | None = None,
        heuristic: str | None = None,
        backend: str = 'auto',
    ) -> None:
        typed = num_relations is not None
        _check_typed(edge_type, typed)
        names = [*HEURISTICS][: None if typed else -1]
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
            edge_weight=edge_weight, directed=directed, typed=typed,
            edge_type=edge_type,
        )  # fmt: skip
        if graph.time is None and graph.edge_weight is None:
            raise ValueError(
                "'edge_index' must have times or weights (got neither); pass "
                "'time' or 'edge_weight', or use 'PathDecoder'"
            )
        length = read_horizon(horizon, graph)
        repeats = graph.time is not None if repeats is None else repeats
        if typed:
            decoder = None if decoder is None else resolve(decoder)
            self.own_relations = count_relations(graph, decoder, num_relations)
        super().__init__(decoder, backend, graph.edge_index.device)
        directed = graph.directed is not False
        graph = self.checked(graph.replace(directed=directed))
        with fitting():
            self.evidence = history = History(
                graph, self.host_backend, horizon=length, repeats=repeats,
                num_relations=self.own_relations,
            )  # fmt: skip
            if heuristic is None:
                head = fit_history(history)
            else:
                head = history.linear_head(HEURISTICS[heuristic])
        self.store(**{f'head_{k}': x for k, x in head._asdict().items()})
        if history.relations is not None:
            group, confidence = history.relations
            self.store(group=group, confidence=confidence)

        origin = end = 0.0
        seen = graph.edge_index[0, :0].clone()
        if graph.time is not None and len(graph) > 0:
            origin = float(graph.time.max())
            end = float(since(origin, graph.time).max())
            seen = union(event_keys(graph, origin, self._undirected, typed))
        rule = -1 if heuristic is None else names.index(heuristic)
        units = history.timeline.units
        fit = length, repeats, rule, origin, end
        settings = Settings(*units[:3], *fit, *units[3:])
        self.store(settings=settings.to_tensor(), seen=seen)

    @property
    def _settings(self) -> Settings:
        return Settings.from_tensor(self.settings)

    @property
    def _undirected(self) -> bool:
        return not (self.graph.directed or self.graph.bipartite)

    @property
    def _takes_time(self) -> bool:
        return self.graph.time is not None

    @property
    def head(self) -> Head:
        """:meta private:"""
        return Head(*(getattr(self, f'head_{x}').cpu() for x in Head._fields))

    def count(self, graph: EdgeSet) -> History:
        settings = self._settings
        if settings.weight and graph.edge_weight is None:
            raise ValueError(
                "'edge_index' must have weights, as the decoder was fitted "
                "with them (got none); pass 'edge_weight'"
            )
        relations = None
        if self.own_relations:
            relations = self.group.cpu(), self.confidence.cpu().float()
        return History(
            graph,
            self.host_backend,
            units=settings.units,
            horizon=settings.horizon,
            repeats=bool(settings.repeats),
            num_relations=self.own_relations,
            relations=relations,
        )

    def set_graph(
        self,
        edge_index: Any,
        num_nodes: Any = None,
        *,
        time: Any = None,
        edge_weight: Any = None,
        edge_type: Any = None,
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
            edge_type (torch.Tensor, optional): The relation of each event.
                (default: that of the graph)
        """
        _check_typed(edge_type, self.own_relations > 0)
        graph = self.next_graph(
            edge_index, num_nodes, time=time, edge_weight=edge_weight,
            edge_type=edge_type,
        )  # fmt: skip
        if graph.time is None and self._takes_time:
            raise ValueError(
                "'edge_index' must have times, as the decoder was fitted with "
                "them (got none); pass 'time'"
            )
        self.hold(graph if self._takes_time else graph.replace(time=None))
        return self

    def validation_lists(self, z: Any, links: EdgeSet) -> list[Lists]:
        history = self.evidence.replace(backend=self.host_backend)
        examples = held_out_examples(history, links, _MIX_EVENTS)
        if len(examples.answer) == 0:
            raise ValueError(
                'Nothing can be calibrated, as the decoder has no events, or '
                "was fitted for new pairs and 'edge_index' holds none"
            )
        generator = torch.Generator('cpu').manual_seed(0)
        return [examples.lists(self.head, generator)]

    def own_seen(self) -> Seen:
        repeats = bool(self._settings.repeats)
        seen = super().own_seen()._replace(repeats=repeats)
        if not self._takes_time:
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
        kind = self._undirected, self.own_relations > 0
        keys = event_keys(events, self._settings.origin, *kind)
        return contains(self.seen.cpu(), keys).to(events.edge_index.device)

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        for name in buffers.keys() & {'head_linear', 'head_offset'}:
            if buffers[name].shape != getattr(self, name).shape:
                raise ValueError(
                    f"The checkpoint's 'num_relations' differs from the "
                    f"decoder's ({self.own_relations or None}); build the "
                    f'decoder as the saved one was built'
                )
        for name in buffers.keys() & {'group', 'confidence'}:
            self.store(**{name: buffers[name].clone()})
        if 'seen' in buffers:
            self.seen = self.seen.new_empty(buffers['seen'].shape)
        if 'settings' in buffers:  # The layout depends on the fit's units.
            settings = Settings.from_tensor(buffers['settings']).to_tensor()
            self.settings = buffers['settings'] = settings.to(self.settings)
        if graph is not None or 'settings' in buffers:
            self.hold(self.graph if graph is None else graph)

    def extra_repr(self) -> str:
        settings = self._settings
        shown = [f'num_nodes={self.graph.num_nodes}']
        if self.own_relations:
            shown.append(f'num_relations={self.own_relations}')
        if self._undirected:
            shown.append('directed=False')
        if settings.horizon:
            shown.append(f'horizon={settings.horizon:g}')
        if self._takes_time != bool(settings.repeats):
            shown.append(f'repeats={bool(settings.repeats)}')
        if settings.heuristic >= 0:
            name = list(HEURISTICS)[int(settings.heuristic)]
            shown.append(f'heuristic={name!r}')
        return ', '.join(shown)


def _check_typed(edge_type: Any, typed: bool) -> None:
    if edge_type is not None and not typed:
        raise TypeError(
            "'edge_type' was given, but a 'HistoryDecoder' reads types only "
            "if it is built with 'num_relations'; pass that, or leave it out"
        )
