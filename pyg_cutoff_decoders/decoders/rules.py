"""A decoder of typed edges plus the rules that its graph follows."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.labels import find, plain
from ..inputs.checks import check_count, check_edge_index, check_range
from ..ops.rules import TypedGraph, longest_body
from ..terms.head import Head
from ..terms.mix import START, softmax_loss
from ..terms.rules.counts import Counts, body_labels, count_rules, rule_table
from ..terms.rules.evidence import Fit, strongest
from ..terms.rules.fit import fit_term, refit_head
from ..terms.rules.sampler import Sampler
from ..terms.rules.term import RuleTerm
from ..terms.rules.triples import (
    candidates_of,
    checked_types,
    shift_of,
    size_of,
    triples_of,
)
from .relational import MAX_RELATIONS, RelationalDecoder
from .scores import resolve
from .stock import has_factors
from .term import TermDecoder, fitting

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


class RuleDecoder(TermDecoder):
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
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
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
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    #: The largest degree inside a path of each length from 2.
    limits: Tensor
    #: For each relation, 1 if the network sees it from target to source.
    turned: Tensor
    # The time that a fit may take. Only `fit_links` sets it.
    seconds = math.inf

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
        graph = as_edge_set(
            edge_index, 'edge_index', num_nodes, edge_type=edge_type
        )
        device = graph.edge_index.device
        graph = graph.owned('edge_index', torch.device('cpu'))
        graph.check_direction('edge_index')
        decoder = None if decoder is None else resolve(decoder)
        count = _count_relations(graph, decoder, num_relations)
        if max_length is not None:
            longest = longest_body(2 * count)
            max_length = check_count(max_length, 'max_length', 1, longest)
        self.num_relations = count
        super().__init__(decoder, backend, device)
        with fitting(), torch.inference_mode(False):
            triples = triples_of(graph, count)
            walked = TypedGraph(
                triples, size_of(graph), count, None, max_length
            )
            sampler = self._sampler(graph, triples)
            turned, counts, head = fit_term(walked, sampler, self.seconds)
            # Each weight is kept twice: as fitted here, and as calibrated.
            heads = [torch.stack([x, x]) for x in head]
            self._store(_FITTED, [walked.limits, turned, *counts, *heads])
        self.hold(graph)

    @classmethod
    def fitted_within(cls, seconds: float, *args: Any, **kwargs: Any) -> Any:
        """Builds a decoder, on less of the graph if time runs short.

        :meta private:
        """
        decoder = object.__new__(cls)
        decoder.seconds = seconds
        cls.__init__(decoder, *args, **kwargs)
        del decoder.seconds
        return decoder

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
    ) -> Tensor:
        r"""See :meth:`RelationalDecoder.forward`."""
        src, _ = self.check_embeddings(z)
        count = check_edge_index(edge_index, 'edge_index', src).size(1)
        types = checked_types(edge_type, count, self.num_relations)
        return self.score(z, edge_index, sigmoid, types)

    def calibrate(
        self,
        z: Any,
        edge_index: Any,
        edge_type: Tensor | None = None,
        *,
        neg_edge_index: Any = None,
    ) -> 'RuleDecoder':
        r"""Refits the network on validation triples, then fits :attr:`mix`,
        :attr:`scale` and :attr:`offset`, and returns the decoder. Each call
        starts from the constructor's fit.

        Args:
            z (torch.Tensor): The embeddings, computed from the training edges.
            edge_index (torch.Tensor or Data): The validation links, or a split
                that is labelled with them. None may be in the training graph.
            edge_type (torch.Tensor, optional): Their relations.
                (default: those of :obj:`edge_index`)
            neg_edge_index (torch.Tensor or Data, optional): Non-edges, as in
                :func:`evaluate_links`. Probabilities then have the base rate
                of the links among all these pairs. (default: :obj:`None`)
        """
        return self.calibrate_on(
            z, edge_index, neg_edge_index, edge_type=edge_type
        )

    def fit_on(self, z: Any, links: EdgeSet) -> None:
        held, known = (
            triples_of(x, self.num_relations) for x in (links, self.graph)
        )
        with torch.inference_mode(False), torch.no_grad():
            sampler = self._sampler(
                self.graph, torch.cat([known, held], dim=1)
            )
            held, start = sampler.shuffled(held), self._term(calibrated=False)
            # The mix gets triples of its own, as the network looks better than
            # it is on those that it was fitted on.
            count = max(100, _MIX_SCORES // (2 * size_of(self.graph)))
            count = min(count, _MIX_TRIPLES, math.ceil(held.size(1) / 3))
            count *= self.decoder is not None
            term = refit_head(start, held[:, count:], sampler, self.seconds)
            if self.decoder is None:
                self.blend.copy_(self.blend.new_tensor(START))
            else:
                self._fit_mix(z, term, held[:, :count], sampler)
            both = zip(start.head, term.head, strict=True)
            self._store(_HEAD, [torch.stack(x) for x in both])

    def _fit_mix(
        self, z: Any, term: RuleTerm, held: Tensor, sampler: Sampler
    ) -> None:
        scores = self.wrapped_scores(z, self.graph.batch)
        shift = shift_of(self.graph)

        def rival(nodes: Tensor, labels: Tensor, needed: Tensor) -> Tensor:
            out = torch.zeros_like(needed, dtype=torch.float32)
            for back in False, True:
                mine, ends = labels % 2 == back, self._answers(back)
                if mine.any():
                    args = nodes[mine] - back * shift, back, labels[mine] // 2
                    rows = scores.rows(*args, needed[mine, ends])
                    out[mine, ends] = rows.to(out)
            return out

        triples, log_count = sampler.draw(term, held, rival)
        index = triples[:2] - triples.new_tensor([[0], [shift]])
        own = term.scores(triples, self.host_backend)
        loss = softmax_loss(log_count)
        self.fit_blend(z, index, triples[2], own, loss, held.size(1))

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
            num_nodes (int or (int, int), optional): The number of nodes.
                (default: what the graph states, or else the old number, or
                more if the indices need that)
            edge_type (torch.Tensor, optional): Their relations.
                (default: those of the graph)
            recount (bool, optional): If set to :obj:`True`, adds this graph's
                counts to those of the rules. That is for a graph of other
                nodes, as a triple of the old graph would count twice.
                (default: :obj:`False`)
        """
        graph = self.next_graph(edge_index, num_nodes, edge_type=edge_type)
        names = self.graph.relations
        if names is not None and graph.edge_type is not None:
            types = graph.edge_type
            if graph.relations is not None:
                wanted = [
                    self.graph.schema.full_relation(x) for x in graph.relations
                ]
                types = find(names, wanted, 'relation').to(types)[types]
            graph = graph.replace(edge_type=types, relations=names)
        self.hold(graph)
        if recount:
            with fitting(), torch.inference_mode(False):
                args = self._layout.graph, self.host_backend
                counts, _ = count_rules(*args, earlier=self._counts())
                self._store(_COUNTS, counts)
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
        label, k = (
            2 * find(names, [wanted], 'relation'),
            check_count(k, 'k', 1),
        )
        counts, place = self._counts(), self._layout.rules.place
        counts = Counts(*(x[counts.key // place[0] == label] for x in counts))
        order = counts.confidence.argsort(descending=True, stable=True)
        best = Counts(*(x[order[:k]] for x in counts))
        bodies = [
            tuple((names[x // 2], x % 2 == 1) for x in body if x >= 0)
            for body in body_labels(best.key, place).tolist()
        ]
        figures = best.confidence.tolist(), best.support.tolist()
        return [Rule(*x) for x in zip(bodies, *figures, strict=True)]

    def strongest(self, i: int, r: int, j: int, k: int) -> list[Fit]:
        """Returns the ``k`` most confident rules of a triple, with paths.

        :meta private:
        """
        shift = shift_of(self.graph)
        found = strongest(
            self._layout.graph, self._counts(), i, r, j + shift, k
        )
        return [
            fit._replace(nodes=[x - shift * (x >= shift) for x in fit.nodes])
            for fit in found
        ]

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._store(_HEAD, [getattr(self, name)[[0, 0]] for name in _HEAD])

    def _store(self, names: list[str], values: Any) -> None:
        for name, x in zip(names, values, strict=True):
            self.register_buffer(name, x.to(self.blend.device))

    def _counts(self) -> Counts:
        return Counts(*(getattr(self, name).cpu() for name in _COUNTS))

    def _head(self, calibrated: bool) -> Head:
        weights = (getattr(self, name)[int(calibrated)] for name in _HEAD)
        return Head(*(x.cpu().float() for x in weights))

    def _term(self, calibrated: bool = True) -> RuleTerm:
        return self._layout._replace(head=self._head(calibrated))

    def _sampler(self, graph: EdgeSet, known: Tensor) -> Sampler:
        candidates = candidates_of(graph, self.num_relations)
        return Sampler(known, candidates, self.host_backend)

    def _answers(self, transpose: bool) -> slice:
        """Returns the destinations among all nodes, or else the sources."""
        if transpose:
            return slice(self.graph.shape[0])
        return slice(shift_of(self.graph), None)

    def lay_out(self, graph: EdgeSet) -> None:
        triples, count = (
            triples_of(graph, self.num_relations),
            self.num_relations,
        )
        walked = TypedGraph(triples, size_of(graph), count, self.limits.cpu())
        rules = rule_table(self._counts(), walked.place, self.turned.cpu())
        self._layout = RuleTerm(walked, rules, self._head(calibrated=True))

    def term_logits(self, index: Tensor, condition: Tensor | None) -> Tensor:
        types = checked_types(condition, index.size(1), self.num_relations)
        for end, size in enumerate(self.graph.shape):
            check_range(index[end], f'edge_index[{end}]', size)
        triples = index[0], index[1] + shift_of(self.graph), types
        return self._term().scores(torch.stack(triples), self.host_backend)

    def term_rows(
        self, nodes: Tensor, transpose: bool, condition: Tensor | None
    ) -> Tensor:
        types = checked_types(condition, len(nodes), self.num_relations)
        nodes = nodes + transpose * shift_of(self.graph)
        rows = self._term().rows(
            nodes, 2 * types + transpose, self.host_backend
        )
        return rows[:, self._answers(transpose)]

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
            self._store(_FITTED, [buffers[name].clone() for name in _FITTED])
        self.hold(self.graph if graph is None else graph)

    def extra_repr(self) -> str:
        return (
            f'num_nodes={self.graph.num_nodes}, num_relations='
            f'{self.num_relations}, max_length={self.max_length}'
        )


def _count_relations(graph: EdgeSet, decoder: Any, given: Any) -> int:
    checked_types(graph.edge_type, len(graph), MAX_RELATIONS)
    own = (
        decoder.num_relations if isinstance(decoder, RelationalDecoder) else 0
    )
    if not own and decoder is not None and has_factors(decoder):
        raise TypeError(
            f"'decoder' must take edge types, as 'RelationalDecoder' or a "
            f"callable '(z, edge_index, edge_type) -> logits' does (got "
            f"'{type(decoder).__name__}')"
        )
    if given is None:
        given = max(1, len(graph.relation_names()))
        given = given if graph.relations else max(given, own)
    count = check_count(given, 'num_relations', 1, MAX_RELATIONS)
    if 0 < own < count:
        raise ValueError(
            f"'decoder' must have the graph's {count} relations (got {own})"
        )
    return count
