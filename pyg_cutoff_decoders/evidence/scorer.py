"""Some evidence and one head."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.scores import Query, Scores
from ..kernels.pairs import offsets
from ..ops.sparse import SparseRows
from .base import Evidence, Known, Reason, all_nodes, score_columns
from .head import Head
from .logits import Logits


class Scorer(Scores):
    """Scores pairs by a head that reads the columns of all its evidence, side
    by side. It takes queries on any device, and answers in float64 on the CPU.
    """

    def __init__(self, evidence: Sequence[Evidence], head: Head) -> None:
        self.evidence = tuple(evidence)
        self.head = head
        self.graph = evidence[0].graph

    @staticmethod
    def sum(*scorers: 'Scorer') -> 'Scorer':
        """Returns the scorer that adds up the logits of ``scorers``."""
        evidence = [x for scorer in scorers for x in scorer.evidence]
        return Scorer(evidence, Head.side_by_side([x.head for x in scorers]))

    def times(self, factor: float, plus: float = 0.0) -> 'Scorer':
        """Returns the scorer that gives ``factor * logit + plus``."""
        return Scorer(self.evidence, self.head.times(factor, plus))

    def map(self, change: Callable[[Evidence], Evidence]) -> 'Scorer':
        """Returns the same head, with ``change`` applied to all evidence."""
        return Scorer([change(x) for x in self.evidence], self.head)

    @property
    def names(self) -> list[str]:
        return [name for x in self.evidence for name in x.names]

    @cached_property
    def parts(self) -> list[tuple[Evidence, Head]]:
        """The evidence that counts, each with a head of its own, such that
        their scores add up to the logit. Each can then use its own kernels.
        This is empty if a hidden unit reads more than one evidence, or if none
        counts."""
        head = self.head
        if len(self.evidence) == 1:
            return [(self.evidence[0], head)]
        sizes = [len(x.names) for x in self.evidence]
        reads = torch.stack([x.any(dim=0) for x in head.hidden.split(sizes)])
        reads[0] |= ~reads.any(dim=0)
        reads &= head.out != 0
        if (reads.sum(dim=0) > 1).any():
            return []
        ptr = offsets(reads.new_tensor(sizes, dtype=torch.long)).tolist()
        parts: list[tuple[Evidence, Head]] = []
        for k, evidence in enumerate(self.evidence):
            own = head.select(slice(ptr[k], ptr[k + 1]), reads[k])
            if own.linear.any() or len(own.out) > 0:
                bias = torch.zeros_like(own.bias) if parts else own.bias
                parts.append((evidence, own._replace(bias=bias)))
        return parts

    @property
    def has_factors(self) -> bool:
        """Whether its logits are factors plus at most one sparse term."""
        sparse = sum(evidence.has_sparse_term for evidence, _ in self.parts)
        factored = [x.has_factors(head) for x, head in self.parts]
        return bool(factored) and all(factored) and sparse <= 1

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        """Returns the ``[Q, C, F]`` columns of all its evidence."""
        found = [x.columns(query, nodes) for x in self.evidence]
        if len(found) == 1:
            return found[0]
        return torch.cat([x.float() for x in found], dim=2)

    def scores(self, query: Query, nodes: Tensor) -> Tensor:
        query = query.cpu()
        nodes = nodes.cpu()
        if not self.parts:
            backend = self.evidence[0].backend
            return score_columns(
                self.columns, query, nodes, self.head, backend
            )
        first, *rest = (x.scores(query, nodes, head) for x, head in self.parts)
        return sum(rest, first.double())

    def rows(self, query: Query, needed: Tensor | None = None) -> Tensor:
        query = query.cpu()
        if not self.parts:
            return self.scores(query, all_nodes(self.graph, query))
        needed = None if needed is None else needed.cpu()
        first, *rest = (x.rows(query, head, needed) for x, head in self.parts)
        return sum(rest, first.double())

    def factors(self) -> tuple[Tensor, Tensor]:
        """Returns the factors, if it :attr:`has_factors`."""
        found = [evidence.factors(head) for evidence, head in self.parts]
        if len(found) == 1:
            return found[0]
        home = max(
            (left.device for left, _ in found), key=lambda x: x.type != 'cpu'
        )
        left, right = (
            torch.cat([x.to(home) for x in side], dim=1)
            for side in zip(*found, strict=True)
        )
        return left, right

    @property
    def sparse_part(self) -> tuple[Evidence, Head] | None:
        return next((x for x in self.parts if x[0].has_sparse_term), None)

    def sparse_logits(self, index: Tensor) -> Tensor:
        """Returns what the :meth:`factors` lack, for listed pairs."""
        assert self.sparse_part is not None
        evidence, head = self.sparse_part
        return evidence.sparse_logits(index.cpu(), head)

    def sparse_rows(self, nodes: Tensor, reverse: bool) -> SparseRows:
        """Returns what the :meth:`factors` lack, for whole rows."""
        assert self.sparse_part is not None
        evidence, head = self.sparse_part
        return evidence.sparse_rows(nodes.cpu(), reverse, head)

    def check_logits(self) -> None:
        # Other evidence would break the ties of a saturated decoder.
        if len(self.evidence) == 1 and isinstance(self.evidence[0], Logits):
            self.evidence[0].source.check_logits()

    def near(self, query: Query, count: int, is_known: Known) -> Tensor:
        """Returns ``[Q, count]`` distinct candidates that its evidence finds
        likely and that are not known, padded with -1. A candidate gets a vote
        from each list that has it, and a larger one for a higher place."""
        lists = [
            nodes
            for evidence in self.evidence
            for nodes in evidence.near(query, count, is_known)
        ]
        places = torch.cat(
            [torch.arange(x.size(1), device='cpu') for x in lists]
        )
        longest = max(x.size(1) for x in lists)
        keys = torch.cat(lists, dim=1) * longest + places
        keys.numpy().sort(axis=1)
        nodes = keys // longest
        is_first = F.pad(nodes.diff() > 0, (1, 0), value=True)
        run = is_first.cumsum(dim=1) - 1
        each = (nodes >= 0) / (10.0 + keys - nodes * longest)
        votes = torch.zeros_like(each).scatter_add_(1, run, each)
        distinct = torch.zeros_like(nodes).scatter_(1, run, nodes.clamp(min=0))
        votes[is_known(query, distinct)] = 0
        best = F.pad(votes, (0, count)).topk(count)
        return (
            F.pad(distinct, (0, count))
            .gather(1, best.indices)
            .where(best.values > 0, -1)
        )

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        """Returns the reasons for a link, without a path that an earlier kind
        of evidence has given."""
        found: list[Reason] = []
        # Rules and events say more about a path than its nodes do.
        for evidence in sorted(self.evidence, key=lambda x: x.kind == 'paths'):
            shown = {reason.nodes for reason in found if reason.nodes}
            more = evidence.reasons(source, target, relation, k)
            found += [x for x in more if x.nodes not in shown]
        return found

    def shares(
        self, columns: Tensor, usual: Tensor, relation: int | None
    ) -> tuple[float, dict[str, float]]:
        """Returns the logit of the ``[F]`` columns ``usual``, and what each
        group of the ``[F]`` ``columns`` adds to it.

        The change of a hidden unit is split by each column's part in the
        change of its input.
        """
        head = self.head.to(torch.float64)
        change = columns.double() - usual
        offset = head.offset[(relation or 0) if len(head.offset) > 1 else 0]
        before = usual @ head.hidden + offset
        moved = change @ head.hidden
        slope = ((before + moved).relu() - before.relu()) / moved
        slope = slope.where(moved.abs() > 1e-9, before > 0)
        gains = change * (head.linear + head.hidden @ (slope * head.out))
        shares: dict[str, float] = {}
        for name, gain in zip(self.names, gains.tolist(), strict=True):
            group = name.partition('.')[0]
            shares[group] = shares.get(group, 0.0) + gain
        base = head.bias + usual @ head.linear + before.relu() @ head.out
        return float(base), shares
