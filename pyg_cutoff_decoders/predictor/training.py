"""The one fit of ``fit_links``: count a part of the graph, and learn to find
the rest."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller

import torch

from ..edges.edge_set import EdgeSet
from ..edges.folds import ages, hold_back, is_ordered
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
from .period import Period
from .plan import Plan
from .scale import Scale, are_old, fit_scale, fit_slope
from .validation import Report, pooled

#: For each side, its features and their scaling, or ``None``.
Sides = Sequence[tuple[FeatureRows, FeatureMap | TypedMap] | None]

# A fold hides all links of some nodes that have features. Their share is this
# times the fold's share of the links.
_COLD = 0.2
# Without features, a period keeps this many links of new nodes for each link
# between old ones.
_NEW = 0.05


class Training:
    """One fit. Its attributes hold what is fitted so far, at any moment.

    Args:
        graph: All links that the model reads.
        plan: The plan.
        period: How far to look ahead.
        repeats: Whether known pairs can be links again.
        generator: For all draws.
    """

    def __init__(
        self,
        graph: EdgeSet,
        plan: Plan,
        period: Period,
        repeats: bool,
        generator: torch.Generator,
    ) -> None:
        self.graph = graph
        self.plan = plan
        self.period = period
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
        #: With times, the length of the period that is predicted.
        self.horizon = period.horizon
        # The latest period's links, and the fitted model of the time before.
        self._latest: Report | None = None
        self._new_share = _NEW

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
        self._new_share = 1.0 if any(x) else _NEW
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
        share = self.period.share or self.plan.share
        args = self.generator, self.repeats, self.period.horizon
        for rest, held in hold_back(graph, share, self.plan.folds, *args):
            if self.horizon is None and is_ordered(graph):
                age = ages(graph).sort().values
                self.horizon = float(age[len(held)]) or None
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
        new = links.select(slice(0))
        if is_ordered(self.graph):  # A predictor cannot know of later nodes.
            old = are_old(past, *links.edge_index)
            if old.any():
                # A few of theirs show what a node without links can expect.
                most = int(old.sum() * self._new_share)
                new = links.select((~old).nonzero()[:most, 0])
                links = links.select(old)
        count = min(self.plan.reported - done, math.ceil(len(links) / 3))
        count = 0 if done and is_ordered(self.graph) else count
        reported = links.select(slice(count))
        rest = links.select(slice(count, None))
        return rest.followed_by(new), reported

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
        if plan.has_rules:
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
        latest = None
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
            if fold == 1 and is_ordered(self.graph):
                latest = Report(
                    scorer, self._suggestible(past, held), held, self.repeats
                )
            most = (
                room
                if not is_ordered(self.graph)
                else max(room // min(4, plan.folds - fold + 1), 64)
            )
            if len(links) > 0:
                samples.append(Sample.of(lister.lists(links, most)))
                room -= len(samples[-1].columns)
            if len(reported) > 0:
                reports.append(Report(scorer, reported, held, self.repeats))
                if not plan.units or is_ordered(self.graph):
                    spare.append(Sample.of(lister.lists(reported, plan.lists)))
            if room < 64:
                break
        # Where links are scarce, a second fit takes the reported ones too.
        if plan.units and room < plan.lists // 8:
            spare.clear()
        begin('Fitting the head')
        start = self.scorer.head.linear
        prior = Head.from_linear(start, plan.units, max(1, self.num_relations))
        head = self._fit(prior, list(samples) if spare else samples)
        reports = [
            x._replace(scorer=Scorer(x.scorer.evidence, head)) for x in reports
        ]
        if spare:
            head = self._fit(prior, samples + spare)
        self.scorer = Scorer(self.scorer.evidence, head)
        if latest is not None:
            self._latest = latest._replace(
                scorer=Scorer(latest.scorer.evidence, head)
            )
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

    def scale(self, num_links: int) -> Scale:
        """Returns the map from the model's logits to the log odds of a link
        in the period. The graph has so many distinct links."""
        none, count = self.graph.select(slice(0)), self.plan.scaled
        expected, slope, busy = self.period.num_links, 1.0, self.graph
        if self._latest is not None:
            # The next period is taken to be as busy as the latest, and to have
            # the same share of links with new nodes, which cannot be listed.
            before, links, *_ = self._latest
            old = links.select(are_old(before.graph, *links.edge_index))
            if len(old) > 0:
                busy = links
                expected = len(old) * (expected or len(links)) / len(links)
                if before.names == self.scorer.names:  # No decoder was added.
                    slope = fit_slope(self.lister(before, none), count, old)
        if expected is None and self.period.horizon is not None:
            recent = ages(self.graph) < self.period.horizon
            expected = self.graph.select(recent).link_ids()[1]
        lister = self.lister(self.scorer, none)
        return fit_scale(
            lister, count, busy, expected or num_links / 10, slope
        )
