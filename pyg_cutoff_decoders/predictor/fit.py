"""From a graph to a predictor, in one call."""

import contextlib
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..decoders.rules import RuleDecoder
from ..edges.containers import is_table, node_features
from ..edges.edge_set import EdgeSet
from ..edges.held_out import LinkKind, admit
from ..edges.labels import find
from ..edges.seen import Seen
from ..edges.table import ROLES
from ..inputs.checks import check_count, check_number
from . import contenders, timed
from .features import FeatureMap, read_features, with_nodes_of
from .model import Model, backend_for
from .predictor import LinkPredictor
from .reading import (
    CPU,
    in_order,
    joined,
    read_graph,
    read_links,
    with_attributes,
)
from .scale import Pairs, Scale, unknown_pairs
from .selection import Trial, choose, hold_back, report
from .state import State
from .training import Sides
from .typed import contend as contend_typed


def contend(trial: Trial) -> None:
    """Offers the contenders that suit the graph."""
    if trial.graph.edge_type is not None:
        contend_typed(trial)
    elif timed.has_history(trial):
        timed.contend(trial)
    else:
        contenders.counts(trial)
        contenders.encoders(trial)


@torch.compiler.disable
def fit_links(
    graph: Any,
    x: Any = None,
    *,
    source: Any = None,
    target: Any = None,
    relation: Any = None,
    weight: Any = None,
    time: Any = None,
    num_nodes: int | tuple[int, int] | None = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    repeats: bool = False,
    num_new_links: float | None = None,
    val_edge_index: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> LinkPredictor:
    r"""Learns to suggest new links for a graph or a table, with nothing to
    tune.

    It holds back some links, which are the latest if they have times. It tries
    heuristics, fitted counts and a few encoders, and keeps the model that
    ranks those links highest. Then it puts them back. At the time limit, or on
    Ctrl-C, it returns the best so far. See :doc:`/recommending`.

    Args:
        graph (pandas.DataFrame, torch.Tensor, Data or networkx.Graph): A table
            with a row for each link, or a graph in any
            :doc:`form </conventions>`. NetworkX nodes may have any labels.
        x (torch.Tensor or pandas.DataFrame, optional): Dense or sparse
            features with a row for each node, in the order of the labels, or
            a table that is indexed by them. Beside a table of links it must be
            a table. On a bipartite graph it is a pair, in which one may be
            :obj:`None`. (default: those of a PyG :obj:`graph`)
        source (str, optional): A table's column of sources. This and the next
            four are as in :meth:`EdgeSet.from_table`. (default: :obj:`None`)
        target (str, optional): Its column of destinations.
            (default: :obj:`None`)
        relation (str, optional): Its column of relations.
            (default: :obj:`None`)
        weight (str, optional): Its column of weights. (default: :obj:`None`)
        time (str, optional): Its column of times. (default: :obj:`None`)
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
        directed (bool, optional): Whether links have a direction. (default:
            what the graph states, or else whether only some links are listed
            both ways. If none is, that is an error.)
        bipartite (bool, optional): Whether sources and destinations are two
            kinds of node. A NetworkX graph then needs its :obj:`bipartite`
            marks. (default: what the graph states)
        repeats (bool, optional): If set to :obj:`True`, links can happen
            again, so known pairs are suggested and judged too.
            (default: :obj:`False`)
        num_new_links (int, optional): The sigmoid of a logit is the chance
            that its pair is among the next so many links.
            (default: a tenth of the graph's)
        val_edge_index (torch.Tensor or pandas.DataFrame, optional): Links
            outside the graph to validate on, or a split that is labelled with
            them. They are never an input, and never suggested.
            (default: some of the graph's)
        time_limit (float, optional): The seconds to spend at most. Reading the
            graph and fitting one heuristic cannot be cut short.
            (default: :obj:`60.0`)
        seed (int, optional): The seed of all draws. Torch's own generator is
            left alone. (default: :obj:`0`)
        device (torch.device or str, optional): Where to train and answer.
            (default: that of the graph or of :obj:`x`)
        progress (bool, optional): Shows what is going on.
            (default: in a terminal or a notebook)
    """
    began, limit = monotonic(), check_number(time_limit, 'time_limit', 0)
    rng = torch.Generator(CPU).manual_seed(check_count(seed, 'seed', 0, 2**63))
    if repeats not in (True, False):
        raise TypeError(f"'repeats' must be True or False (got {repeats!r})")
    if num_new_links is not None:
        check_number(num_new_links, 'num_new_links', 1)
    columns = dict(
        zip(ROLES, (source, target, relation, weight, time), strict=True)
    )
    with torch.inference_mode(False), torch.enable_grad():
        whole, home = read_graph(
            graph, columns, num_nodes, directed, bipartite
        )
        x = node_features(graph) if x is None else x
        like = torch.empty(
            0, dtype=torch.float32, device=device or _home(x, home)
        )
        whole = in_order(with_nodes_of(x, whole), repeats)
        typed = whole.edge_type is not None
        if typed and repeats:
            raise ValueError(
                "'repeats' must be False for a graph with relations, as rules "
                'only predict new triples; pass the links of one relation'
            )
        count = whole.without_dislikes(False, typed).link_ids()[1]
        if count == 0:
            raise ValueError(
                "'graph' must have an edge between two nodes, to learn from "
                '(got none)'
            )
        sides, known = _scaled(x, whole, is_table(graph)), whole
        if val_edge_index is None:
            splits = hold_back(whole, repeats, rng)
        else:
            splits = [
                (whole, _read_validation(val_edge_index, whole, repeats))
            ]
            known = joined(whole, splits[0][1], repeats)
        with (
            torch.autocast(like.device.type, enabled=False),
            _progress(progress) as show,
        ):
            trials = [
                Trial(*split, repeats, sides, like.device, rng, show)
                for split in splits
                if len(split[0].without_dislikes(False, typed)) > 0
            ]
            trials = [trial for trial in trials if len(trial.held) > 0]
            # Putting the links back takes about as long as reading them did.
            trials = _run(trials, began + limit - (monotonic() - began))
            name, model = _winner(trials, whole)
            state = State(whole, known, model, like, repeats)
            expected = float(num_new_links or count / 10)
            scale = _fit_scale(state, trials, name, expected, rng)
    validation = report(trials)
    if name in validation:
        validation = {'chosen': validation[name]} | validation
    return LinkPredictor.of(state.with_scale(scale), name, validation)


def _home(x: Any, device: torch.device) -> torch.device:
    sides = x if isinstance(x, (tuple, list)) else [x]
    found = (x.device for x in sides[:2] if isinstance(x, Tensor))
    return next((x for x in found if x.type != 'cpu'), device)


def _scaled(x: Any, graph: EdgeSet, by_label: bool) -> Sides:
    sides: Sides = []
    for rows in read_features(x, graph, by_label):
        if rows is None or (scaling := FeatureMap.fit(rows)).is_empty:
            sides.append(None)
        else:
            sides.append((scaling, scaling.apply(rows)))
    return sides


def _read_validation(given: Any, graph: EdgeSet, repeats: bool) -> EdgeSet:
    name, typed = 'val_edge_index', graph.edge_type is not None
    split = read_links(given, graph, name, ('weight', 'time'))
    State.refuse_new_nodes(split.links, graph, name)
    links = with_attributes(split.links, graph, name)
    if typed:
        find(graph.relation_names(), links.relation_names(), 'relation')
    # A later event is no leak, even if its pair is known.
    known = [graph] if graph.time is not None and not repeats else []
    admit(
        split._replace(links=links.replace(time=split.links.time)),
        name,
        Seen(graph, "'fit_links'", repeats),
        LinkKind.of(graph, typed),
        known=known,
    )
    return in_order(links, repeats)  # Its dislikes are never suggested either.


@contextlib.contextmanager
def _progress(wanted: bool | None) -> Iterator[Callable[[str], None]]:
    hide = None if wanted is None else not wanted  # None asks the terminal.
    with tqdm(bar_format='{desc} [{elapsed}]', disable=hide) as bar:
        yield bar.set_description_str


def _run(trials: list[Trial], deadline: float) -> list[Trial]:
    """Gives each trial its share of the time. Returns those that finished, or
    else the first."""
    done = 0
    with contextlib.suppress(KeyboardInterrupt):
        for trial in trials:
            left = deadline - monotonic()
            if done > 0 and left < 0:
                break
            trial.deadline = deadline - left + left / (len(trials) - done)
            contend(trial)
            done += 1
    return trials[: max(1, done)]


def _winner(trials: list[Trial], whole: EdgeSet) -> tuple[str, Model]:
    """Returns the best contender, with the held-back links put back."""
    if (name := choose(trials)) is not None:
        model, graph = trials[0].models[name], trials[0].graph
        if name == 'paths' and len(trials) > 1:  # Every link counts here.
            return name, contenders.small_paths(whole)
        return name, model if graph is whole else model.on(whole, graph)
    if whole.edge_type is not None:
        return 'rules', Model(RuleDecoder.fitted_within(0, whole))
    name = 'three_paths' if whole.bipartite else 'resource_allocation'
    return name, contenders.heuristic(whole, name, backend_for(whole))


def _fit_scale(
    state: State,
    trials: list[Trial],
    name: str,
    expected: float,
    rng: torch.Generator,
) -> Scale:
    """Fits the map's shape on the held-back links, and then its level on the
    whole graph."""
    expected *= 1 + state.ranker.space.undirected  # Each end asks for a link.
    trials = [trial for trial in trials if name in trial.models]
    sources = min([1024] + [max(16, trial.sources // 2) for trial in trials])
    final = unknown_pairs(state.ranker, state.graph, sources, rng)
    links, samples = [np.empty(0)], []
    for trial in trials:
        # The whole graph lacks the next links of a stream, as the trial's
        # graph does. Links that were held back at random it does not lack.
        held = [trial.links] if trial.span is None else []
        ranker = trial.models[name].ranker(trial.graph, [trial.known, *held])
        asked = trial.queries(trial.links)
        asked = asked.select(
            slice(None, None, 1 + len(asked) // (16 * sources))
        )
        positions = ranker.space.links(asked, 'links')
        links.append(
            ranker.matrix.scores(ranker.space, positions).cpu().numpy()
        )
        found = unknown_pairs(ranker, trial.graph, sources, rng)
        samples.append(Pairs(found.score, found.weight / len(trials)))
    pairs = Pairs(*map(np.concatenate, zip(*samples or [final], strict=True)))
    scale = Scale.fit(np.concatenate(links), pairs, expected)
    return scale.adding_up_to(expected, final)
