"""Hidden links in lists of their sources, among likely and random
negatives."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..edges.seen import dislikes
from ..evidence.examples import ANSWERS, Lists, by_end
from ..evidence.sampling import (
    Proposal,
    draw_negatives,
    draw_queries,
    known_in,
)
from ..evidence.scorer import Scorer
from .model import NEAR, WHOLE_ROW

#: The negatives in a list that are drawn at random.
OTHERS = 16


class Lister:
    """Draws lists for a scorer that has counted the graph ``past``.

    Args:
        scorer: The scorer.
        past: The links that it has counted, which are no candidates. With
            ``repeats``, only the dislikes among them are none.
        future: The true links, which are no negatives.
        num_relations: The relations of a typed graph, or 0.
        generator: For all draws.
    """

    def __init__(
        self,
        scorer: Scorer,
        past: EdgeSet,
        future: EdgeSet,
        repeats: bool,
        num_relations: int,
        generator: torch.Generator,
    ) -> None:
        self.scorer = scorer
        self.past = past
        self.future = future
        self.num_relations = num_relations
        self.generator = generator
        known = dislikes(past) if repeats else past
        self.is_old = known_in(known, typed=num_relations > 0)
        self.is_known = known_in(known, future, typed=num_relations > 0)

    def around(self, query: Query, answers: Tensor) -> Lists:
        """Returns ``answers``, which are padded with -1, and negatives."""
        bands = []

        def propose(some: Query) -> Proposal:
            bands.append(self.scorer.near(some, NEAR, self.is_old))
            return Proposal(bands[-1], others=OTHERS)

        args = self.is_known, self.generator, NEAR + OTHERS, propose
        nodes, log_count = draw_negatives(query, [self.scorer], *args)
        nodes = torch.cat([answers.clamp(min=0), nodes], dim=1)
        log_count = torch.cat([(answers >= 0).float().log(), log_count], dim=1)
        is_near = torch.ones_like(nodes, dtype=torch.bool)
        if self.past.shape[not query.reverse] > WHOLE_ROW:
            near = torch.cat(bands).sort().values
            at = torch.searchsorted(near, nodes).clamp(max=NEAR - 1)
            is_near = near.gather(1, at) == nodes
        return Lists(self.scorer, query, nodes, log_count, None, is_near)

    def sample_queries(
        self, count: int, like: EdgeSet
    ) -> tuple[Query, Tensor]:
        args = self.num_relations, self.generator
        return draw_queries(like, count, *args, or_all=True)

    def lists(self, links: EdgeSet, most: int) -> list[Lists]:
        """Returns about ``most`` lists, each with some of the ``links`` of one
        query. A few more have no link, as most queries will get none."""
        # A history would walk from every source for a destination that asks.
        walks = any(x.kind == 'history' for x in self.scorer.evidence)
        both = self.num_relations and not walks
        ends = by_end(links.replace(time=None))[: 2 if both else 1]
        found = []
        for query, answer in ends:
            grouped, answers, shared = _grouped(query, answer)
            order = torch.randperm(
                len(answers), generator=self.generator, device='cpu'
            )
            kept = order[: most // len(ends)].sort().values
            # The logistic loss counts each pair once, in its source's list.
            weight = (not query.reverse) / shared[kept]
            found.append(
                self._lists(grouped.select(kept), answers[kept], weight)
            )
            if not query.reverse:
                others, log_count = self.sample_queries(
                    1 + len(kept) // 8, self.past
                )
                idle = ~torch.isin(self._keys(others), self._keys(query))
                none = answers.new_full((len(idle), ANSWERS), -1)
                weight = log_count.exp() * idle * len(kept) / len(answers)
                found.append(self._lists(others, none, weight))
        return found

    def _keys(self, query: Query) -> Tensor:
        types = 0 if query.edge_type is None else query.edge_type
        return query.node * max(1, self.num_relations) + types

    def _lists(self, query: Query, answers: Tensor, weight: Tensor) -> Lists:
        return self.around(query, answers)._replace(weight=weight.float())


def _grouped(query: Query, answer: Tensor) -> tuple[Query, Tensor, Tensor]:
    """Joins equal queries, which are next to each other, into groups. Returns
    each group's query, its answers padded with -1, and how many groups its
    query has."""
    is_new = query.node.diff() != 0
    if query.edge_type is not None:
        is_new |= query.edge_type.diff() != 0
    run = F.pad(is_new, (1, 0)).cumsum(0)
    place = torch.arange(len(run), device='cpu') - torch.searchsorted(run, run)
    starts = place % ANSWERS == 0
    answers = answer.new_full((int(starts.sum()), ANSWERS), -1)
    answers[starts.cumsum(0) - 1, place % ANSWERS] = answer
    return query.select(starts), answers, run[starts].bincount()[run[starts]]
