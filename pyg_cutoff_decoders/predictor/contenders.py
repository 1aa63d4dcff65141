"""What ``fit_links`` tries on any graph: counts, and encoders beside them."""

import math
from time import monotonic

import torch

from ..decoders.path import PathDecoder
from ..decoders.replica import snapshot
from ..decoders.term import fitting
from ..edges.edge_set import EdgeSet
from ..edges.splits import are_edges
from ..terms.paths.fit import fit_paths
from ..terms.paths.small import fit_small
from ..terms.paths.term import HEURISTICS
from .encoder import Recipe, layout
from .model import Model, Popularity, backend_for
from .selection import SMALL, Trial
from .training import RECIPES, STEP_VALUES, Inputs, Training

#: The steps between two validations, and the most links in a calibration.
STEPS, MAX_CALIBRATION = 20, 10_000


def heuristic(graph: EdgeSet, name: str | None, backend: str) -> Model:
    """Returns a heuristic, whose ties go to the popular nodes. Without a
    ``name`` it is popularity alone."""
    symmetric = not (graph.directed or graph.bipartite)
    decoder: torch.nn.Module = Popularity(symmetric, backend)
    if name is not None:
        paths = PathDecoder(graph, decoder=decoder, heuristic=name)
        paths.mix, decoder = 1e-9, paths
    return Model(decoder, Popularity.embed(graph))


def counts(trial: Trial) -> None:
    """Offers the popular nodes, the heuristics and the fitted paths."""
    graph, backend = trial.graph, trial.backend
    trial.show('Counting paths')
    first = heuristic(graph, 'three_paths', backend)
    trial.size_up(first)
    trial.offer('popular', heuristic(graph, None, backend), 'baseline')
    trial.offer('three_paths', first, 'baseline')
    # A bipartite graph has no common neighbours.
    for name in () if graph.bipartite else reversed(HEURISTICS[:-1]):
        if trial.left() > 2 * trial.pace:
            trial.offer(name, heuristic(graph, name, backend), 'baseline')

    if is_small(graph):
        if trial.left() > 20 * trial.pace:
            trial.show('Fitting the paths')
            # On a handful of links, a fit deserves no more trust than a rule.
            role = 'fitted' if len(graph) >= 30 else 'baseline'
            trial.offer('paths', small_paths(graph), role)
        return
    # The fit counts the paths of up to 120,000 pairs, twice.
    some = graph.edge_index[:, :: 1 + len(graph) // 256]
    first.decoder.term_logits(some[:, :1], None)  # This may compile.
    start = monotonic()
    first.decoder.term_logits(some, None)
    counting = (monotonic() - start) / 256 * 2 * min(len(graph), 30_000)
    if trial.left() > counting + 2 * trial.pace:
        trial.show('Fitting the paths')
        with fitting():
            fitted = fit_paths(
                layout(graph), backend, lambda: trial.left() > trial.pace
            )
        trial.offer(
            'paths', Model(PathDecoder.with_fit(graph, fitted, backend))
        )


def is_small(graph: EdgeSet) -> bool:
    """Returns whether there are too few links for the usual fits."""
    steps = len(layout(graph).steps.to)  # Each link is a step of both ends.
    return steps < 2 * 0.85 * SMALL


def small_paths(graph: EdgeSet) -> Model:
    """Returns the paths under the linear head that suits a small graph."""
    backend = backend_for(graph)
    with fitting():
        fitted = fit_small(graph, backend)
    return Model(PathDecoder.with_fit(graph, fitted, backend))


class _Run:
    """An encoder's training, and the best that it has given."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name, self.recipe = name, recipe
        self.training: Training | None = None
        self.steps = self.last_gain = 0
        #: The best merits alone, and beside the paths.
        self.alone = self.merit = -math.inf

    @property
    def done(self) -> bool:
        return self.steps >= 1.5 * self.last_gain + 3 * STEPS


class _Encoders:
    def __init__(self, trial: Trial, held: EdgeSet) -> None:
        self.trial, self.held = trial, held
        self.inputs = Inputs(trial.graph, trial.x, trial.device)
        seed = int(torch.randint(2**62, [], generator=trial.rng, device='cpu'))
        self.rng = torch.Generator(trial.device).manual_seed(seed)
        # The seconds of a step, a validation and a blend, as last measured.
        self.step = self.check = trial.pace
        self.blend = 3 * trial.pace

    def turn(self, run: _Run, share: float) -> None:
        """Trains for a ``share`` of the time that is left, and offers the
        result together with the paths if it gained."""
        trial, best = self.trial, None
        end = monotonic() + share * (trial.left() - self.blend)

        def has_time(steps: int) -> bool:
            return monotonic() + steps * self.step + self.check < end

        while not run.done and has_time(4):
            trial.show(f'Training on {run.name}, step {run.steps}')
            if run.training is None:
                run.training = Training(
                    run.recipe, self.inputs, trial.backend, self.rng
                )
            # A validation costs as much as several passes over the graph.
            wanted, first = STEPS * run.training.batches, run.training.steps
            while run.training.steps < first + wanted and has_time(1):
                start = monotonic()
                run.training.step()
                self.step = monotonic() - start
            run.steps, start = run.steps + STEPS, monotonic()
            merit = trial.judge(model := run.training.model())
            self.check = monotonic() - start
            if merit > run.alone + 1e-3 or run.training.steps < first + wanted:
                run.last_gain = run.steps
            if merit > run.alone:
                run.alone, best = merit, model
        if run.done:
            run.training = None  # This frees the optimiser.
        if best is not None:
            start = monotonic()
            trial.offer('encoder', best, 'shown')
            paths = snapshot(trial.models['paths'].decoder).to(trial.device)
            paths.decoder = best.decoder
            paths.calibrate(best.z, self.held)
            # The paths alone say what is popular, to a node without links.
            paths.scale = max(paths.scale, 1e-3)
            blended = best._replace(decoder=paths)
            run.merit = trial.offer('encoder + paths', blended)
            self.blend = monotonic() - start


def encoders(trial: Trial) -> None:
    """Offers encoders beside the fitted paths. Each gets a turn, the best get
    the rest of the time, and the winner is widened while that gains."""
    graph, held = trial.graph, trial.held
    held = held.select(~are_edges(held, graph, graph.directed is False))
    held = held.select(slice(None, None, 1 + len(held) // MAX_CALIBRATION))
    runs = [
        _Run(name, recipe)
        for name, recipe in RECIPES.items()
        # A few links cannot train a vector for each node.
        if (any(trial.x) if recipe.features else not is_small(graph))
    ]
    n, m = graph.shape
    pairs = (
        n * m
        if graph.bipartite
        else n * (n - 1) // (1 if graph.directed else 2)
    )
    if not (runs and len(held) and 'paths' in trial.models):
        return
    if len(graph) + len(trial.links) > 0.9 * pairs:  # Nothing to calibrate on.
        return
    work = _Encoders(trial, held)
    if work.inputs.n * 64 > STEP_VALUES:
        # A graph that is trained in batches has time and memory for one.
        work.turn(next(run for run in runs if run.recipe.power == 1), 1)
        return
    for k, run in enumerate(runs):
        work.turn(run, 0.5 / (len(runs) - k / 2))
    for run in sorted(runs, key=lambda run: -run.merit):
        work.turn(run, 1)
    best = max(runs, key=lambda run: run.merit)
    beaten = trial.judge(trial.models['paths'])
    while best.merit > beaten + 2e-3 and best.recipe.width < min(1024, n / 4):
        width, beaten = 2 * best.recipe.width, best.merit
        best = _Run(best.name, best.recipe._replace(width=width))
        work.turn(best, 1)
