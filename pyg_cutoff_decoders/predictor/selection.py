"""Holding links back, judging contenders on them, and choosing one."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.edge_set import ATTRIBUTES, EdgeSet
from ..edges.renumbering import relation_names
from ..edges.splits import are_edges
from ..functional.evaluation import LinkMetrics, evaluate
from ..functional.ranker import Ranker
from .model import Model, backend_for
from .reading import dislikes, in_order
from .training import Sides

#: The most sources whose held-back links are ranked.
MAX_SOURCES = 4096
#: A graph with fewer links is split several times.
SMALL, FOLDS = 1000, 5
#: By how many standard errors a contender of each role must beat the leader.
MARGINS = {'fitted': 0.5, 'baseline': 1.5, 'shown': math.inf}


def hold_back(
    graph: EdgeSet, repeats: bool, rng: torch.Generator
) -> list[tuple[EdgeSet, EdgeSet]]:
    """Returns splits into the rest and the held-back links: the latest if
    there are times, or else random ones."""
    if graph.time is not None and graph.time.min() < graph.time.max():
        return [graph.split(min(0.1, 100_000 / len(graph)))]
    owner, total = graph.link_ids()
    if repeats:
        owner, total = torch.arange(len(graph), device='cpu'), len(graph)
    place = torch.randperm(total, generator=rng, device='cpu')[owner]
    if total < 2:
        return []
    if total < SMALL:
        masks = [place % FOLDS == k for k in range(min(FOLDS, total))]
    else:
        masks = [place < min(max(total // 20, min(total // 10, 1500)), 45_000)]
    return [(graph.select(~mask), graph.select(mask)) for mask in masks]


def merits(metrics: LinkMetrics) -> Tensor:
    """Returns each link's reciprocal rank, less a tenth of its log rank. On
    few links that is far less noisy than the reciprocal alone."""
    ranks = metrics.ranks.cpu().double()
    return 1 / ranks - 0.1 * ranks.log()


class Entry(NamedTuple):
    """How a contender did on the links that choose, and on the others."""

    role: str
    choosing: LinkMetrics
    reported: LinkMetrics | None


class Trial:
    """One split of the graph, on which contenders are fitted and judged.

    Two thirds of the held-back links, :attr:`held`, stop the training,
    calibrate and choose. The others only give the figures that are reported.

    Args:
        graph: The training links.
        held: The held-back links.
        repeats: Whether known pairs can be links again.
        x: The features.
        device: Where to train.
        rng: For all draws, on the CPU.
        show: Is told what is going on.
    """

    #: When the contenders must be done, by ``monotonic``.
    deadline = math.inf

    def __init__(
        self,
        graph: EdgeSet,
        held: EdgeSet,
        repeats: bool,
        x: Sides,
        device: torch.device,
        rng: torch.Generator,
        show: Callable[[str], None],
    ) -> None:
        self.graph, self.repeats, self.x = graph, repeats, x
        self.device, self.rng, self.show = device, rng, show
        self.backend = backend_for(graph)
        self.num_relations = max(len(relation_names(x)) for x in (graph, held))
        self.models: dict[str, Model] = {}
        self.entries: dict[str, Entry] = {}
        #: How long a period was held back, if there are times.
        self.span = None
        if graph.time is not None and held.time is not None:
            if (span := (held.time.max() - graph.time.max()).item()) > 0:
                self.span = span
        self.known = dislikes(graph) if repeats else graph
        #: All held-back links that could be suggested.
        self.links = self._suggestible(held)
        owner, count = self.links.link_ids()
        place = self._shuffled(count)[owner]
        self.held = self.links.select(place % 3 < 2)
        self._reported = self.links.select(place % 3 == 2)
        #: The seconds of the last ranking, and the sources that one has.
        self.pace, self.sources = 0.0, MAX_SOURCES
        self._asked: list[EdgeSet] | None = None

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.rng, device='cpu')

    def _suggestible(self, held: EdgeSet) -> EdgeSet:
        graph, typed = self.graph, self.graph.edge_type is not None
        held = held.without_dislikes(False, typed)
        kept = ~are_edges(held, self.known, graph.directed is False, typed)
        if self.span is not None:  # A predictor cannot know of later nodes.
            seen = [*graph.edge_index]
            seen = seen if graph.bipartite else [torch.cat(seen)] * 2
            old = kept & torch.isin(held.edge_index[0], seen[0])
            old &= torch.isin(held.edge_index[1], seen[1])
            kept = old if old.any() else kept
        return held.select(kept)

    def left(self) -> float:
        """Returns the seconds that are left for contenders. Four rankings are
        kept in reserve, for the last contender and the probabilities."""
        return self.deadline - monotonic() - 4 * self.pace

    def queries(self, links: EdgeSet) -> EdgeSet:
        """Returns the distinct links, from each end that can ask for them."""
        links = links.replace(**dict.fromkeys(ATTRIBUTES[1:]))
        links = in_order(links, repeats=False)
        if links.directed or links.bipartite:
            return links
        index = links.edge_index
        return links.replace(edge_index=torch.cat([index, index.flip(0)], 1))

    def _of_sources(self, count: int) -> list[EdgeSet]:
        found = []
        for links in self.held, self._reported:
            links = self.queries(links)
            rows = links.edge_index[0]
            if links.edge_type is not None:
                rows = rows + links.edge_type * links.shape[0]
            distinct, owner = rows.unique(return_inverse=True)
            rng = torch.Generator('cpu').manual_seed(0)
            place = torch.randperm(len(distinct), generator=rng, device='cpu')
            found.append(links.select(place[owner] < count))
            count = count // 2
        return found

    def _rank(self, ranker: Ranker, links: EdgeSet, other: EdgeSet) -> Any:
        if len(links) == 0:
            return None
        ranker = ranker._replace(exclude=[self.known, other])
        return evaluate(
            ranker, ranker.space.links(links, 'links'), side='destination'
        )

    def size_up(self, model: Model) -> None:
        """Times ``model`` on a few sources, and ranks from then on as many as
        take a fiftieth of the time. Only the first call counts."""
        if self._asked is not None:
            return
        ranker, count = model.ranker(self.graph, []), 16
        if len(self.held) > 256:
            few = self._of_sources(count)[0]
            self._rank(ranker, few, self._reported)  # This may compile.
            while True:
                start = monotonic()
                self._rank(ranker, self._of_sources(count)[0], self._reported)
                room = 0.02 * self.left() / max(monotonic() - start, 1e-9)
                if room < 8 or count >= 256:
                    break
                count *= 4
            # A power of two, so that the clock seldom changes the result.
            power = int(math.log2(min(max(count * room, 32), MAX_SOURCES)))
            self.sources = 2**power
        self._asked = self._of_sources(self.sources)

    def _judge(self, model: Model, report: bool) -> tuple[Any, Any]:
        self.size_up(model)
        assert self._asked is not None
        ranker, (held, rest) = model.ranker(self.graph, []), self._asked
        return (
            self._rank(ranker, held, self._reported),
            self._rank(ranker, rest, self.held) if report else None,
        )

    def judge(self, model: Model) -> float:
        """Returns the merit of ``model`` on the links that choose."""
        return float(merits(self._judge(model, False)[0]).mean())

    def offer(self, name: str, model: Model, role: str = 'fitted') -> float:
        """Enters ``model``, unless a better one has that name. Returns its
        merit. The ``role`` is a key of :obj:`MARGINS`."""
        start, old = monotonic(), self.entries.get(name)
        entry = Entry(role, *self._judge(model, True))
        merit, self.pace = merits(entry.choosing).mean(), monotonic() - start
        if old is None or merit > merits(old.choosing).mean():
            self.models[name], self.entries[name] = model, entry
        return float(merit)


def contenders(trials: list[Trial]) -> list[str]:
    """Returns the names that every trial has judged, in order."""
    names = trials[0].entries if trials else []
    return [x for x in names if all(x in trial.entries for trial in trials)]


def choose(trials: list[Trial]) -> str | None:
    """Returns the winner. The first fitted contender leads, or else the first
    baseline. Another takes over only by more than chance."""
    roles = {x: trials[0].entries[x].role for x in contenders(trials)}
    names = [x for x, role in roles.items() if role != 'shown']
    if not names:
        return None
    found = {
        x: torch.cat([merits(trial.entries[x].choosing) for trial in trials])
        for x in names
    }
    leader = min(names, key=lambda x: MARGINS[roles[x]])
    for name in sorted(names, key=lambda x: -float(found[x].mean())):
        gain = found[name] - found[leader]
        error = float(gain.std(correction=0)) / len(gain) ** 0.5
        margin = MARGINS[roles[name]] * (roles[leader] == 'fitted')
        if gain.mean() > margin * error:
            return name
    return leader


def report(trials: list[Trial]) -> dict[str, LinkMetrics]:
    """Returns each contender's figures on the links that chose nothing."""
    found = {}
    for name in contenders(trials):
        parts = [x for t in trials if (x := t.entries[name].reported)]
        if parts:
            found[name] = _pooled(parts)
    return found


def _pooled(parts: list[LinkMetrics]) -> LinkMetrics:
    ranks = torch.cat([x.ranks.cpu().float() for x in parts])
    shares = [(len(x.ranks) / len(ranks), x) for x in parts]
    by_k: Any = {
        name: {
            k: sum(share * getattr(x, name)[k] for share, x in shares)
            for k in parts[0].hits
        }
        for name in ('hits', 'recall', 'precision', 'ndcg')
    }
    mrr = sum(share * x.mrr for share, x in shares)
    return LinkMetrics(mrr, ranks=ranks, **by_k)
