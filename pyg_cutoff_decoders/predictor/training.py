"""The one fit of ``fit_links``: count a part of the graph, and learn to find
the rest."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller

import torch

from ..edges.edge_set import EdgeSet
from ..edges.folds import hold_back, is_ordered
from ..edges.seen import dislikes
from ..edges.splits import are_edges
from ..evidence.base import Evidence
from ..evidence.calibration import weigh
from ..evidence.examples import Sample, shuffled
from ..evidence.fit import BATCH_SIZE, START, Schedule, fit_head, joint_loss
from ..evidence.head import Head
from ..evidence.history.evidence import History
from ..evidence.neighbours.features import Features, Side
from ..evidence.neighbours.links import Neighbours
from ..evidence.neighbours.scaling import FeatureMap, FeatureRows, TypedMap
from ..evidence.paths.evidence import Paths
from ..evidence.rules.evidence import Rules
from ..evidence.scorer import Scorer
from ..evidence.spectrum.evidence import Spectrum
from ..evidence.spectrum.fit import Settings, choose_settings
from ..functional.evaluation import LinkMetrics
from .lists import Lister
from .model import Model, backend_for
from .plan import Plan
from .scale import Scale
from .validation import Report, pooled

#: For each side, its features and their scaling, or ``None``.
Sides = Sequence[tuple[FeatureRows, FeatureMap | TypedMap] | None]

# A fold hides all links of some nodes that have features. Their share is this
# times the fold's share of the links.
_COLD = 0.2


class Training:
    """One fit. Its attributes hold what is fitted so far, at any moment.

    Args:
        graph: All links that the model reads.
        plan: The plan.
        repeats: Whether known pairs can be links again.
        generator: For all draws.
    """

    def __init__(
        self,
        graph: EdgeSet,
        plan: Plan,
        repeats: bool,
        generator: torch.Generator,
    ) -> None:
        self.graph = graph
        self.plan = plan
        self.repeats = repeats
        self.generator = generator
        self.typed = graph.edge_type is not None
        self.num_relations = len(graph.relation_names()) if self.typed else 0
        self.backend = backend_for(graph)
        paths = Paths(graph, self.backend, max_degree=plan.max_degree)
        self.scorer = Scorer([paths], paths.first_head)
        self.validation: dict[str, LinkMetrics] = {}
        # Whether the given validation links avoid the pairs that are joined
        # under another relation or in reverse. Then so must the hidden links.
        self._only_new_pairs = False

    @property
    def name(self) -> str:
        kinds = (x.kind for x in self.scorer.evidence)
        named = {'embeddings': 'decoder', 'sparse term': 'decoder'}
        return ' + '.join(dict.fromkeys(named.get(x, x) for x in kinds))

    def model(self, scorer: Scorer) -> Model:
        return Model(scorer, self.num_relations, ranks_near=True)

    def add(self, evidence: Evidence) -> None:
        """Adds evidence, under its simple rule."""
        self.scorer = Scorer.sum(
            self.scorer, Scorer([evidence], evidence.first_head)
        )

    def run(
        self,
        x: Sides,
        given: EdgeSet | None,
        decoder: Scorer | None,
        begin: Callable[[str], None],
    ) -> None:
        """Fits the model. Links that are ``given`` for validation choose
        settings and weigh the ``decoder``, and fit no other weight."""
        plan = self.plan
        folds = self._folds(x)
        first = next(folds, None)
        reports = []
        choice = None
        if given is not None:
            links = self._suggestible(self.graph, given)
            joined = are_edges(links, self.graph, undirected=True)
            self._only_new_pairs = 100 * int(joined.sum()) < len(links) - 100
            half = len(links) // 2
            choice = self.graph, links
            reported = links.select(slice(half, half + plan.reported))
        elif first is not None:
            choice = first[0], self._parts(*first, 0)[0]
        self._count(x, choice, begin)

        if first is not None:
            hidden = itertools.chain([first], folds)
            reports = self._learn(hidden, given is None, begin)
        if given is not None and len(reported) > 0:
            reports = [Report(self.scorer, reported, given, self.repeats)]
        if decoder is not None and given is not None:
            begin('Weighing the decoder')
            alone = self.scorer
            first_half = links.select(slice(half))
            self.scorer = self._with_decoder(decoder, given, first_half)
            for name, scorer in (
                ('decoder', decoder),
                ('without decoder', alone),
            ):
                model = self.model(scorer)._replace(ranks_near=scorer is alone)
                for report in reports:
                    self.validation[name] = report.judge(model)
            reports = [x._replace(scorer=self.scorer) for x in reports]
        self._validate(reports, begin)

    def _folds(self, x: Sides) -> Iterator[tuple[EdgeSet, EdgeSet]]:
        graph = self.graph
        share = self.plan.share
        folds = hold_back(
            graph, share, self.plan.folds, self.generator, self.repeats
        )
        for rest, held in folds:
            if any(x) and not is_ordered(graph):
                # Only a node without links shows what its features are worth.
                draws = torch.rand(
                    2, max(graph.shape), generator=self.generator, device='cpu'
                )
                sides = draws if graph.bipartite else [draws[0]] * 2
                hide = rest.edge_index.new_zeros(len(rest), dtype=torch.bool)
                for end, nodes in enumerate(rest.edge_index):
                    if x[-end]:
                        hide |= sides[end][nodes] < _COLD * share
                if not hide.all():
                    held = held.followed_by(rest.select(hide))
                    rest = rest.select(~hide)
            yield rest, held

    def _suggestible(self, past: EdgeSet, held: EdgeSet) -> EdgeSet:
        """Returns the distinct links that are not known, in a random order."""
        known = dislikes(past) if self.repeats else past
        links = shuffled(held, self.typed)
        return links.select(
            ~are_edges(links, known, past.directed is False, self.typed)
        )

    def _parts(
        self, past: EdgeSet, held: EdgeSet, done: int
    ) -> tuple[EdgeSet, EdgeSet]:
        """Returns a fold's links to fit on, and those to report on, after so
        many are ``done``. With times, only the latest period is reported."""
        links = self._suggestible(past, held)
        if self._only_new_pairs:
            links = links.select(~are_edges(links, past, undirected=True))
        count = min(self.plan.reported - done, math.ceil(len(links) / 3))
        count = 0 if done and is_ordered(self.graph) else count
        reported = links.select(slice(count))
        if is_ordered(self.graph):  # A predictor cannot know of later nodes.
            ends = past.edge_index
            seen = ends if past.bipartite else [ends.flatten()] * 2
            old = torch.isin(reported.edge_index[0], seen[0])
            old &= torch.isin(reported.edge_index[1], seen[1])
            reported = reported.select(old) if old.any() else reported
        return links.select(slice(count, None)), reported

    def _count(
        self,
        x: Sides,
        choice: tuple[EdgeSet, EdgeSet] | None,
        begin: Callable[[str], None],
    ) -> None:
        """Adds the evidence of the whole graph. ``choice`` has a graph and its
        held-out links, on which the settings of the spectrum are chosen."""
        graph, plan = self.graph, self.plan
        args = graph, self.backend
        if self.typed:
            begin('Counting rules')
            self.add(
                Rules(
                    *args,
                    num_relations=self.num_relations,
                    walks=plan.walks / 2,
                )
            )
        if plan.has_history:
            begin('Counting events')
            self.add(
                History(
                    *args,
                    horizon=1.0,
                    repeats=self.repeats,
                    num_relations=self.num_relations,
                )
            )
        begin('Finding neighbours')
        self.add(Neighbours(*args, size=plan.alike, walks=plan.walks))
        if any(x):
            begin('Comparing features')
            sides = [
                side
                and Side.fit(
                    *side, plan.components, 4 * plan.walks, self.backend
                )
                for side in x
            ]
            self.add(Features(*args, sides=sides, walks=4 * plan.walks))
        if plan.channels:
            begin('Taking the spectrum')
            settings = Settings(plan.channels, self.generator.initial_seed())
            pairs = None
            if plan.units and choice is not None and len(choice[1]) > 0:
                most = settings._replace(refits=plan.refits)
                settings, pairs = choose_settings(*choice, most, self.backend)
                pairs = pairs if choice[0] is graph else None
            self.add(Spectrum(*args, settings=settings, pairs=pairs))

    def lister(self, scorer: Scorer, future: EdgeSet) -> Lister:
        future = future.without_dislikes(False, self.typed)
        args = self.repeats, self.num_relations, self.generator
        return Lister(scorer, scorer.graph, future, *args)

    def _learn(
        self,
        folds: Iterator[tuple[EdgeSet, EdgeSet]],
        reporting: bool,
        begin: Callable[[str], None],
    ) -> list[Report]:
        """Fits the head on hidden links. If it is ``reporting``, it returns
        links that the head has not seen, each with a scorer of their fold."""
        plan = self.plan
        samples = []
        spare = []
        reports: list[Report] = []
        room = plan.lists
        for fold, (past, held) in enumerate(folds, start=1):
            begin(f'Hiding links, fold {fold}')
            scorer = self.scorer.map(methodcaller('recounted', past))
            done = (
                sum(len(x.links) for x in reports)
                if reporting
                else plan.reported
            )
            links, reported = self._parts(past, held, done)
            lister = self.lister(scorer, held)
            most = room if not is_ordered(self.graph) else max(room // 2, 64)
            if len(links) > 0:
                samples.append(Sample.of(lister.lists(links, most)))
                room -= len(samples[-1].columns)
            if len(reported) > 0:
                reports.append(Report(scorer, reported, held, self.repeats))
                if not plan.units:
                    spare.append(Sample.of(lister.lists(reported, plan.lists)))
            if room < 64:
                break
        begin('Fitting the head')
        start = self.scorer.head.linear
        prior = Head.from_linear(start, plan.units, max(1, self.num_relations))
        head = self._fit(prior, samples if plan.units else list(samples))
        reports = [
            x._replace(scorer=Scorer(x.scorer.evidence, head)) for x in reports
        ]
        if spare:  # On a small graph, every link counts.
            head = self._fit(prior, samples + spare)
        self.scorer = Scorer(self.scorer.evidence, head)
        return reports

    def _fit(self, prior: Head, samples: list[Sample]) -> Head:
        if not samples:
            return prior
        parts = zip(*samples, strict=True)
        sample = Sample._make(
            None if x[0] is None else torch.cat(x) for x in parts
        )
        samples.clear()
        if not self.plan.units:
            # A handful of links must not overturn the simple rule.
            decay = 30 * max(1, 40 / len(self.graph)) ** 2
            schedule = Schedule(decay, 40, loss=joint_loss)
            return fit_head(sample, prior, schedule)
        passes = math.ceil(self.plan.steps * BATCH_SIZE / len(sample.columns))
        schedule = Schedule(self.plan.decay, passes, 0.01, joint_loss)
        return fit_head(sample, prior, schedule)

    def _with_decoder(
        self, decoder: Scorer, given: EdgeSet, links: EdgeSet
    ) -> Scorer:
        """Returns the model plus ``decoder``, weighed on some of the ``given``
        validation links."""
        both = Scorer.sum(self.scorer, decoder)
        if len(links) == 0:
            return Scorer.sum(self.scorer, decoder.times(START[0]))
        lists = self.lister(both, given).lists(links, self.plan.lists // 4)
        mix, scale, _ = weigh(lists, joint_loss, decoder, self.scorer)
        # Only the evidence can score a node that comes later.
        return Scorer.sum(
            self.scorer.times(max(scale, 1e-3)), decoder.times(mix)
        )

    def _validate(
        self, reports: list[Report], begin: Callable[[str], None]
    ) -> None:
        found = collections.defaultdict(list)
        for report in reports:
            begin('Validating')
            found['chosen'].append(report.judge(self.model(report.scorer)))
            for name, rule in report.baselines(self.num_relations):
                begin('Validating')
                found[name].append(report.judge(rule))
        metrics = {name: pooled(parts) for name, parts in found.items()}
        if metrics:
            own = dict.fromkeys(['chosen', self.name], metrics['chosen'])
            self.validation = own | self.validation | metrics

    def scale(self, expected: float) -> Scale:
        """Returns the map under which the chances of all unknown pairs add up
        to so many new links."""
        graph = self.graph
        lister = self.lister(self.scorer, graph.select(slice(0)))
        query, queries = lister.sample_queries(self.plan.scaled)
        _, _, nodes, log_count, *_ = lister.around(
            query, query.node[:, None][:, :0]
        )
        count = (log_count + queries[:, None]).exp()
        # Each end asks for an undirected link.
        ends = 1 if graph.directed or graph.bipartite else 2
        return Scale.adding_up_to(
            ends * expected, self.scorer.scores(query, nodes), count
        )
