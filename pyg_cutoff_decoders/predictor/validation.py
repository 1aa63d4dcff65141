"""The figures of a model and of the simple rules, on held-back links."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import encode
from ..edges.seen import dislikes
from ..edges.splits import are_edges
from ..evidence.head import Head
from ..evidence.history.columns import HEURISTICS as RECENCY
from ..evidence.history.evidence import History
from ..evidence.logits import Logits
from ..evidence.paths.evidence import HEURISTICS, PathHeuristic, Popularity
from ..evidence.rules.arrays import look_up
from ..evidence.scorer import Scorer
from ..functional.evaluation import LinkMetrics, evaluate
from .model import Model

_CPU = torch.device('cpu')


class Report(NamedTuple):
    """Some links that are held back from ``scorer``, and from its head."""

    scorer: Scorer
    links: EdgeSet
    #: All links of its fold. The others among them do not compete.
    held: EdgeSet
    repeats: bool

    def judge(self, model: Model) -> LinkMetrics:
        """Ranks each link from every end that can ask for it."""
        graph = self.scorer.graph
        typed = model.num_relations > 0
        known = dislikes(graph) if self.repeats else graph
        like = torch.empty(0, dtype=torch.float32, device=_CPU)
        ranker = model.ranker(graph, known, like)
        undirected = ranker.space.undirected
        others = self.held.select(
            ~are_edges(self.held, self.links, undirected, typed)
        )
        ranker = ranker._replace(exclude=[known, others])
        links = ranker.space.links(self.links, 'links')
        return evaluate(
            ranker, links, side='both' if undirected else 'destination'
        )

    def baselines(self, num_relations: int) -> Iterator[tuple[str, Model]]:
        """Yields the simple rules, by name."""
        graph = self.scorer.graph
        backend = self.scorer.evidence[0].backend
        for history in self.scorer.evidence:
            if isinstance(history, History):
                count = 1 + self.repeats + (self.repeats and num_relations > 0)
                for name in list(RECENCY)[not history.is_ordered : count]:
                    head = history.linear_head(RECENCY[name])
                    yield name, Model(Scorer([history], head), num_relations)
        if num_relations:
            yield 'popular', Model(_popular_answers(graph), num_relations)
            return
        symmetric = not (graph.directed or graph.bipartite)
        degrees = Popularity(graph, backend)
        popular = Scorer([degrees], Popularity.rule(degrees.layout.kind))
        yield 'popular', Model(popular, symmetric=symmetric)
        # A bipartite graph has no common neighbours.
        for name in HEURISTICS[-1:] if graph.bipartite else HEURISTICS:
            paths = PathHeuristic(graph, backend, heuristic=name)
            # Ties go to the popular nodes.
            rule = (
                Scorer([paths], Head.from_linear([1.0])),
                popular.times(1e-9),
            )
            yield name, Model(Scorer.sum(*rule), symmetric=symmetric)


def _popular_answers(graph: EdgeSet) -> Scorer:
    """Scores a triple by how often its relation has its destination."""
    links = graph.without_dislikes(False, typed=True)
    assert links.edge_type is not None
    size = graph.shape[1]
    ends = encode(links.edge_type, links.edge_index[1], size)
    keys, counts = ends.unique(return_counts=True)

    def score(z: None, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        return look_up(keys, counts, encode(edge_type, edge_index[1], size))

    return Scorer(
        [Logits(graph, score, None, True, _CPU)], Head.from_linear([1.0])
    )


def pooled(parts: Sequence[LinkMetrics]) -> LinkMetrics:
    """Returns the figures of several folds together."""
    ranks = torch.cat([x.ranks for x in parts])
    shares = [(len(x.ranks) / len(ranks), x) for x in parts]
    by_k: Any = {
        name: {
            k: sum(share * getattr(x, name)[k] for share, x in shares)
            for k in parts[0].hits
        }
        for name in ('hits', 'recall', 'precision', 'ndcg')
    }
    return LinkMetrics(
        sum(share * x.mrr for share, x in shares), ranks=ranks, **by_k
    )
