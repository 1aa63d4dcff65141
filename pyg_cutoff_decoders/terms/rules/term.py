"""The rule term: a graph, its counted rules, and the head that scores them."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...edges.keys import encode
from ...kernels.pairs import offsets
from ...kernels.rules import Rules
from ...ops.rules import TypedGraph
from ..head import Head

# The most triples whose features are held at once.
_CHUNK = 1 << 18


class RuleTerm(NamedTuple):
    """Scores triples on the CPU. Labels are those of ``kernels.rules``."""

    graph: TypedGraph
    rules: Rules
    head: Head

    def rows(self, nodes: Tensor, labels: Tensor, backend: str) -> Tensor:
        """Returns the ``[Q, N]`` scores of all answers to some queries."""
        queries = torch.stack([nodes, labels])
        return self.graph.run(backend, 'rows', self.rules, self.head, queries)

    def features(self, triples: Tensor, backend: str) -> Tensor:
        """Returns the features of triples, as :meth:`scores` takes them."""
        i, j, r = triples
        # A query's walk serves all of its triples, so each triple is asked for
        # at the end that it shares with more others.
        uses = [
            counts[inverse]
            for _, inverse, counts in (
                self._distinct(i, r),
                self._distinct(j, r),
            )
        ]
        back = uses[1] > uses[0]
        queries, inverse, counts = self._distinct(
            j.where(back, i), 2 * r + back
        )
        order = inverse.argsort()
        args = queries, offsets(counts), i.where(back, j)[order]
        found = self.graph.run(
            backend, 'features', self.rules, self.head, *args
        )
        return torch.empty_like(found).index_copy_(0, order, found)

    def scores(self, triples: Tensor, backend: str) -> Tensor:
        """Returns the scores of ``[3, E]`` sources, targets and relations."""
        scores = self.head.linear.new_empty(triples.size(1))
        for part in triples[2].argsort(stable=True).split(_CHUNK):
            x = self.features(triples[:, part], backend)[:, None]
            scores[part] = self.head.score(x, triples[2, part], backend)[
                :, 0
            ].float()
        return scores

    def _distinct(self, nodes: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        n = max(1, self.graph.num_nodes)
        keys, *rest = encode(labels, nodes, n).unique(
            return_inverse=True, return_counts=True
        )
        return torch.stack([keys % n, keys // n]), *rest
