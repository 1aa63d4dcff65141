"""Counted rules as evidence. Labels are those of :mod:`.arrays`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ...edges.keys import decode, encode
from ...kernels.pairs import offsets
from ..base import Evidence, Reason, shift_of
from ..head import Head
from .counts import TOTAL_WALKS, Counts, count_rules, rule_table
from .layout import TypedGraph
from .reasons import describe, strongest

_DEGREES = (
    'source_answers target_answers source_has_none target_has_none '
    'source_degree target_degree other_relations is_loop'
).split()
_FAMILY = (
    'best_from_source best_from_target second_from_source second_from_target '
    'sum_from_source sum_from_target sum_by_paths sum_by_degrees'
).split()


def rule_names(max_length: int) -> list[str]:
    """Returns the names of the columns."""
    families = ['source_shares', 'target_shares']
    families += [f'length_{k + 1}' for k in range(max_length)]
    names = _DEGREES + [f'{a}_{b}' for a in families for b in _FAMILY]
    return [f'rules.{name}' for name in names]


class Rules(Evidence):
    """The confidences of the rules that a triple fits, the edges that its ends
    share with other nodes, and its degrees. The triple itself is left out.

    Args:
        graph: The triples.
        backend: The kernels.
        num_relations: The number of relations.
        limits: See :class:`TypedGraph`, which chooses them for ``max_length``.
        turned: For each relation, 1 if the columns take it from target to
            source. By default all lead from many nodes to few, as relations
            then teach each other more.
        counts: The :class:`Counts` of the rules. By default they are counted
            on ``graph``, within a budget of ``walks``.
    """

    kind = 'rules'

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        num_relations: int,
        limits: Tensor | None = None,
        turned: Tensor | None = None,
        counts: Sequence[Tensor] | None = None,
        max_length: int | None = None,
        walks: float = TOTAL_WALKS,
    ) -> None:
        super().__init__(graph, backend)
        self.num_relations = num_relations
        self.shift = shift_of(graph)
        links = graph.without_dislikes(False, typed=True)
        assert links.edge_type is not None
        source, target = links.edge_index
        triples = torch.stack([source, target + self.shift, links.edge_type])
        size = self.shift + graph.shape[1]
        layout = TypedGraph(triples, size, num_relations, limits, max_length)
        if turned is None:
            runs = layout.arcs.label_ptr.diff().view(-1, 2)
            turned = (runs[:, 0] < runs[:, 1]).long()
        if counts is None:
            counts = count_rules(layout, backend, walks)
        self.layout = layout
        self.turned = turned
        self.counts = Counts(*counts)
        self.table = rule_table(self.counts, layout.place, turned)
        self.names = rule_names(len(layout.limits) + 1)
        # The best rules count, and so does the popularity of each end.
        used = '_answers', 'best_from_source', 'best_from_target'
        self.start = {name: 0.3 for name in self.names if name.endswith(used)}
        if not torch.eq(source, target + self.shift).any():
            # A fit would see too few loops to learn that there are none.
            self.start['rules.is_loop'] = -15
        self.walks = walks

    def recounted(self, graph: EdgeSet) -> 'Rules':
        settings = self.state()
        settings.update(counts=None, walks=self.walks)
        return Rules(graph, self.backend, **settings)

    def state(self) -> dict[str, Any]:
        return {
            'num_relations': self.num_relations,
            'limits': self.layout.limits,
            'turned': self.turned,
            'counts': list(self.counts),
        }

    def _distinct(self, nodes: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        """Returns the distinct queries by label, the one of each given query,
        and how often each is given."""
        size = self.layout.num_nodes
        keys, *rest = encode(labels, nodes, size).unique(True, True, True)
        return torch.stack(decode(keys, size)[::-1]), *rest

    def _run(self, name: str, *args: Head | Tensor) -> Tensor:
        return self.layout.run(self.backend, name, self.table, *args)

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        each, targets = query.each(nodes)
        source, relation = each.node, each.edge_type
        target = targets[:, 0] + self.shift
        assert relation is not None
        # A query's walk serves all of its triples, so each triple is asked for
        # at the end that it shares with more others.
        uses = []
        for end in source, target:
            _, owner, sizes = self._distinct(end, relation)
            uses.append(sizes[owner])
        back = uses[1] > uses[0]
        asked = target.where(back, source), 2 * relation + back
        queries, owner, sizes = self._distinct(*asked)
        order = owner.argsort()
        args = queries, offsets(sizes), source.where(back, target)[order]
        found = self._run('columns', *args)
        found = torch.empty_like(found).index_copy_(0, order, found)
        return found.unflatten(0, nodes.shape)

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        assert query.edge_type is not None
        nodes = query.node + self.shift * query.reverse
        labels = 2 * query.edge_type + query.reverse
        queries, owner, _ = self._distinct(nodes, labels)
        blocks = head.to(torch.float32).blocks(self.num_relations)
        first, *rest = (self._run('rows', block, queries) for block in blocks)
        start = self.shift * (not query.reverse)
        stop = start + self.graph.shape[not query.reverse]
        return sum(rest, first)[owner, start:stop]

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        assert relation is not None
        triple = source, relation, target + self.shift
        found = strongest(self.layout, self.counts, *triple, k)
        return [describe(self.graph, match) for match in found]
