"""A decoder of typed edges plus the rules that its graph follows."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...decoders.scores import resolve
from ...edges.edge_set import EdgeSet, as_edge_set
from ...edges.labels import find, plain
from ...inputs.checks import check_count
from ..decoder import EvidenceDecoder, count_relations
from ..examples import Lists, shuffled
from ..fit import fitting
from ..head import Head
from ..sampling import known_in
from ..scorer import Scorer
from .counts import Counts, body_labels, count_rules
from .evidence import Rules
from .fit import fit_rules, most_triples, refit, rule_lists
from .layout import longest_body

# The most validation triples that the mix is fitted on, and the most scores
# that the wrapped decoder gives for that.
_MIX_TRIPLES, _MIX_SCORES = 1000, 1 << 25
_HEAD = [f'head_{name}' for name in Head._fields]
_COUNTS = [f'rule_{name}' for name in Counts._fields]
_FITTED = ['limits', 'turned', *_COUNTS, *_HEAD]


class Rule(NamedTuple):
    """What :meth:`RuleDecoder.rules` lists."""

    #: The steps from source to target, each as ``(relation, is_reversed)``.
    body: tuple[tuple[Any, bool], ...]
    confidence: float
    support: int


class RuleDecoder(EvidenceDecoder):
    r"""Adds the rules of a typed training graph to a trained decoder, or
    predicts from them alone.

    .. math::
        \mathrm{logit}(i, r, j) = \mathrm{mix} \cdot \mathrm{decoder}(i, r, j)
        + \mathrm{scale} \cdot \mathrm{rules}(i, r, j) + \mathrm{offset}

    .. code-block:: python

        model.decoder = RuleDecoder(train_data, decoder=model.decoder)
        model.decoder.calibrate(z, val_edge_index, val_edge_type)

    A rule says that two nodes have the relation :math:`r` if a simple path
    with certain relations joins them. :math:`\mathrm{rules}` is a small
    network on the confidences of the rules that a triple fits, on the edges
    that its ends share with other nodes, and on its degrees. The triple itself
    is left out of all three. The constructor counts the rules, and fits the
    network on triples that it holds back, with a seed of its own. Rules are
    counted on the CPU for every device. See :doc:`/relations`.

    Like :class:`RelationalDecoder` it returns **logits**. :obj:`decoder` is
    always used as in evaluation mode, and gets gradients. The
    :meth:`state_dict` holds the rules, the fit and the graph.

    Args:
        edge_index (torch.Tensor or Data or HeteroData): The *training*
            triples, in any :doc:`form </conventions>`.
        num_nodes, backend: See :class:`PathDecoder`.
        decoder (RelationalDecoder or callable, optional): The trained decoder,
            which may be any callable
            :obj:`(z, edge_index, edge_type) -> logits`. Without one, :obj:`z`
            may be :obj:`None`. (default: :obj:`None`)
        edge_type (torch.Tensor, optional): The relation of each edge, of shape
            :obj:`[E]`. (default: that of the graph)
        num_relations (int, optional): The number of relations. (default: that
            of the graph or of :obj:`decoder`, or the largest type plus one)
        max_length (int, optional): The most steps in a rule, from 1 to 6.
            (default: as many as a budget of walks allows)
    """

    #: The largest degree inside a path of each length from 2.
    limits: Tensor
    #: For each relation, 1 if the network sees it from target to source.
    turned: Tensor
    evidence: Rules

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        decoder: Any = None,
        *,
        edge_type: Tensor | None = None,
        num_relations: int | None = None,
        max_length: int | None = None,
        backend: str = 'auto',
    ) -> None:
        args = edge_index, 'edge_index', num_nodes
        graph = as_edge_set(*args, typed=True, edge_type=edge_type)
        decoder = None if decoder is None else resolve(decoder)
        count = count_relations(graph, decoder, num_relations)
        if max_length is not None:
            longest = longest_body(2 * count)
            max_length = check_count(max_length, 'max_length', 1, longest)
        self.own_relations = count
        super().__init__(decoder, backend, graph.edge_index.device)
        with fitting():
            self.evidence = rules = Rules(
                self.checked(graph),
                self.host_backend,
                num_relations=count,
                max_length=max_length,
            )
            head = fit_rules(rules)
            self.store(limits=rules.layout.limits, turned=rules.turned)
            self.store(**dict(zip(_COUNTS, rules.counts, strict=True)))
            self._keep(head, head)

    def _keep(self, fitted: Head, calibrated: Head) -> None:
        """Stores each weight twice, so that calibration can start afresh."""
        both = zip(_HEAD, fitted, calibrated, strict=True)
        self.store(**{k: torch.stack([a.to(b), b]) for k, a, b in both})

    def _head(self, calibrated: bool) -> Head:
        return Head(*(getattr(self, x)[int(calibrated)].cpu() for x in _HEAD))

    @property
    def head(self) -> Head:
        """:meta private:"""
        return self._head(calibrated=True)

    def count(self, graph: EdgeSet) -> Rules:
        return Rules(
            graph,
            self.host_backend,
            num_relations=self.own_relations,
            limits=self.limits.cpu(),
            turned=self.turned.cpu(),
            counts=[getattr(self, name).cpu() for name in _COUNTS],
        )

    @property
    def max_length(self) -> int:
        r"""The most steps in a rule."""
        return len(self.limits) + 1

    def forward(  # type: ignore[override]
        self,
        z: Any,
        edge_index: Tensor,
        edge_type: Tensor | None = None,
        sigmoid: bool = False,
        *,
        time: Any = None,
    ) -> Tensor:
        r"""See :meth:`RelationalDecoder.forward`. A wrapped
        :class:`HistoryDecoder` gets the :obj:`time`."""
        given = {'edge_type': edge_type, 'time': time}
        return super().forward(z, edge_index, sigmoid, **given)

    def calibrate(
        self,
        z: Any,
        edge_index: Any,
        edge_type: Tensor | None = None,
        **kwargs: Any,
    ) -> 'RuleDecoder':
        r"""Refits the network on validation triples, and then does what
        :meth:`PathDecoder.calibrate` does. Each call starts from the
        constructor's fit."""
        return super().calibrate(z, edge_index, edge_type=edge_type, **kwargs)

    def validation_lists(self, z: Any, links: EdgeSet) -> list[Lists]:
        rules = self.evidence.replace(backend=self.host_backend)
        is_known = known_in(self.graph, links, typed=True)
        links = shuffled(links, typed=True)
        wrapped = self.wrapped_scores(z, self.graph.batch)
        # The mix gets triples of its own, as the network looks better than it
        # is on those that it was fitted on.
        count = max(100, _MIX_SCORES // (2 * rules.layout.num_nodes))
        count = min(count, _MIX_TRIPLES, math.ceil(len(links) / 3))
        count = 0 if wrapped is None else count
        start = Scorer([rules], self._head(calibrated=False))
        later = links.select(slice(count, count + most_triples(rules)))
        head = refit(start.head, rule_lists(start, later, is_known))
        self._keep(start.head, head)
        if wrapped is None:
            return []
        first = links.select(slice(count))
        return rule_lists(self.term, first, is_known, wrapped)

    def set_graph(
        self,
        edge_index: Any,
        num_nodes: Any = None,
        *,
        edge_type: Tensor | None = None,
        recount: bool = False,
    ) -> 'RuleDecoder':
        r"""Swaps in a newer or another graph with the same relations, and
        keeps the rules and the fit.

        Args:
            edge_index (torch.Tensor or Data or HeteroData): The triples.
            num_nodes: See :meth:`PathDecoder.set_graph`.
            edge_type (torch.Tensor, optional): Their relations.
                (default: those of the graph)
            recount (bool, optional): If set to :obj:`True`, adds this graph's
                counts to those of the rules. That is for a graph of other
                nodes, as a triple of the old graph would count twice.
                (default: :obj:`False`)
        """
        graph = self.next_graph(edge_index, num_nodes, edge_type=edge_type)
        self.hold(graph)
        if recount:
            with fitting():
                rules = self.evidence
                args = rules.layout, self.host_backend
                counts = count_rules(*args, earlier=rules.counts)
                self.store(**dict(zip(_COUNTS, counts, strict=True)))
            self.hold(self.graph)
        return self

    def rules(self, relation: Any, k: int = 10) -> list[Rule]:
        r"""Lists the most confident rules of a relation, each as a named tuple
        :obj:`(body, confidence, support)`.

        A body has a pair :obj:`(relation, is_reversed)` for each step from the
        source to the target. The support counts the pairs of nodes that have
        both the body and the relation, and is at least 2. The confidence
        divides it by 5 plus the pairs that have the body and whose source has
        the relation at all.

        Args:
            relation (int or str): The relation, by name if it has one.
            k (int, optional): The most rules to list. (default: :obj:`10`)
        """
        names = self.graph.relations or range(self.num_relations)
        wanted = self.graph.schema.full_relation(plain(relation))
        label = 2 * find(names, [wanted], 'relation')
        k = check_count(k, 'k', 1)
        counts = self.evidence.counts
        place = self.evidence.layout.place
        counts = Counts(*(x[counts.key // place[0] == label] for x in counts))
        order = counts.confidence.argsort(descending=True, stable=True)
        best = Counts(*(x[order[:k]] for x in counts))
        bodies = [
            tuple((names[x // 2], x % 2 == 1) for x in body if x >= 0)
            for body in body_labels(best.key, place).tolist()
        ]
        figures = best.confidence.tolist(), best.support.tolist()
        return [Rule(*x) for x in zip(bodies, *figures, strict=True)]

    def reset_parameters(self) -> None:
        super().reset_parameters()
        fitted = self._head(calibrated=False)
        self._keep(fitted, fitted)

    def prepare_to_load(
        self, graph: EdgeSet | None, buffers: dict[str, Tensor]
    ) -> None:
        if all(name in buffers for name in _FITTED):
            if (count := len(buffers['turned'])) != self.num_relations:
                raise ValueError(
                    f'The checkpoint has {count} relations, but the decoder '
                    f'has {self.num_relations}; build it with '
                    f'num_relations={count}'
                )
            self.store(**{name: buffers[name].clone() for name in _FITTED})
        self.hold(self.graph if graph is None else graph)

    def extra_repr(self) -> str:
        return (
            f'num_nodes={self.graph.num_nodes}, num_relations='
            f'{self.num_relations}, max_length={self.max_length}'
        )
