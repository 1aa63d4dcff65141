"""Choosing among heuristics, paths and models, within a time limit."""

import math
from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.path import PathDecoder
from ..decoders.replica import snapshot
from ..edges.edge_set import EdgeSet
from ..functional.evaluation import LinkMetrics, evaluate_links
from ..terms.paths.term import HEURISTICS
from . import costs
from .training import RECIPES, Inputs, Model, train

#: The most sources whose validation edges are ranked, the most edges in a
#: calibration, and the steps between two validations.
MAX_SOURCES, MAX_CALIBRATION, STEPS = 3000, 10_000, 20


def merit(metrics: LinkMetrics) -> float:
    """The MRR, steadied: on few edges, the log rank is far less noisy."""
    return metrics.mrr - 0.1 * float(metrics.ranks.log().mean())


class Choice(NamedTuple):
    """A decoder, and the model that gives its embeddings."""

    decoder: InnerProductDecoder
    model: Model | None
    metrics: LinkMetrics


class _Trial:
    def __init__(self, name: str, steps: Iterator[Model], pace: float) -> None:
        self.name, self.steps, self.pace = name, steps, pace
        self.count = self.last_gain = 0
        self.best: Choice | None = None
        self.merit = -math.inf

    @property
    def done(self) -> bool:
        return self.count >= 1.5 * self.last_gain + 3 * STEPS


class Selection:
    """Call :meth:`run`. At any time after its first step, :meth:`best` holds.

    Args:
        inputs: The training graph.
        held: The validation edges.
        deadline: When to be done, by ``monotonic``.
        rng: For all draws.
        show: Is told what is going on.
    """

    def __init__(
        self,
        inputs: Inputs,
        held: Tensor,
        deadline: float,
        rng: torch.Generator,
        show: Callable[[str], None],
    ) -> None:
        self.inputs, self.deadline, self.rng, self.show = (
            inputs,
            deadline,
            rng,
            show,
        )
        self.choices: dict[str, Choice] = {}
        graph, links = inputs.graph, inputs.graph.arcs(held)
        self.held = self._some(held, MAX_CALIBRATION)
        self.seen = EdgeSet(torch.cat([graph.edges, held], dim=1), graph.size)
        nodes = links[0].unique()
        affordable = 0.025 * self._left() / costs.row(inputs, nodes)
        # A power of two, so that the clock seldom changes the result.
        count = min(
            MAX_SOURCES, 2 ** int(math.log2(min(max(affordable, 16), 1e6)))
        )
        self.links = links[:, torch.isin(links[0], self._some(nodes, count))]

    def _some(self, x: Tensor, count: int) -> Tensor:
        order = torch.randperm(x.size(-1), generator=self.rng, device=x.device)
        return x[..., order[:count]]

    def _left(self) -> float:
        return self.deadline - monotonic()

    def _judge(
        self, decoder: InnerProductDecoder, model: Model | None = None
    ) -> Choice:
        z = None if model is None else model.embed(self.inputs)
        metrics = evaluate_links(
            decoder, z, self.links, exclude=self.seen, side='destination'
        )
        return Choice(decoder, model, metrics)

    def _offer(self, name: str, choice: Choice) -> None:
        old = self.choices.get(name)
        if old is None or merit(choice.metrics) > merit(old.metrics):
            self.choices[name] = choice

    def best(self) -> Choice:
        """What has no fitted paths has to win by more than chance."""
        doubt = 0.2 * self.links.size(1) ** -0.5
        fitted = 'paths', 'encoder + paths'
        return max(
            self.choices.items(),
            key=lambda x: merit(x[1].metrics) + doubt * (x[0] in fitted),
        )[1]

    def run(self) -> None:
        graph, start = self.inputs.graph, monotonic()
        edges = graph.edges, graph.size
        # A bipartite graph has no common neighbours.
        names = ['three_paths'] if graph.bipartite else sorted(HEURISTICS)
        first = PathDecoder(
            *edges, heuristic=names[0], directed=graph.directed
        )
        self._offer(names[0], self._judge(first))
        each, start = monotonic() - start, monotonic()

        self.show('Fitting the paths')
        paths = PathDecoder(*edges, directed=graph.directed)
        self._offer('paths', self._judge(snapshot(paths)))
        blending = monotonic() - start
        for name in names[1:]:
            if self._left() > 4 * each:
                self._offer(
                    name,
                    self._judge(
                        PathDecoder(
                            *edges, heuristic=name, directed=graph.directed
                        )
                    ),
                )

        trials = [
            _Trial(
                name,
                train(recipe, self.inputs, self.rng),
                costs.step(self.inputs, recipe),
            )
            for name, recipe in RECIPES.items()
            if self.inputs.x or not recipe.features
        ]
        # Each gets a turn, and then the best get the rest of the time.
        shares = [0.5 / (len(trials) - k / 2) for k in range(len(trials))]
        for trial, share in zip(trials, shares, strict=True):
            spare = self._left() - blending
            blending = self._turn(trial, paths, share * spare) or blending
        for trial in sorted(trials, key=lambda trial: -trial.merit):
            blending = (
                self._turn(trial, paths, self._left() - blending) or blending
            )

    def _turn(
        self, trial: _Trial, paths: PathDecoder, seconds: float
    ) -> float:
        """Trains, adds the paths if that gained, and returns their seconds."""
        end, before = monotonic() + seconds, trial.best
        if seconds < 8 * trial.pace:
            return 0.0
        while not trial.done and monotonic() + 3 * trial.pace < end:
            start, count = monotonic(), 0
            for count, model in enumerate(trial.steps, start=1):  # noqa: B007
                trial.pace = (monotonic() - start) / count
                if count == STEPS or monotonic() + 2 * trial.pace > end:
                    break
            trial.count, model = trial.count + count, model.copy()
            found = self._judge(model.decoder, model)
            gain = merit(found.metrics) - (
                -math.inf if trial.best is None else merit(trial.best.metrics)
            )
            if gain > 0:
                trial.best = found
                self._offer('encoder', found)
            if gain > 1e-3 or count < STEPS:
                trial.last_gain = trial.count
            self.show(f'Training on {trial.name}, step {trial.count}')
        if trial.done:
            trial.steps = iter(())  # Frees the optimiser.
        if trial.best is before or not trial.best or not trial.best.model:
            return 0.0
        start, model = monotonic(), trial.best.model
        paths.decoder = model.decoder
        paths.calibrate(model.embed(self.inputs), self.held)
        found = self._judge(snapshot(paths), model)
        trial.merit = merit(found.metrics)
        self._offer('encoder + paths', found)
        return monotonic() - start
