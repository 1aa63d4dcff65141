"""From a graph to a predictor, in one call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..decoders.holder import seen_by
from ..decoders.scores import resolve
from ..edges.containers import is_table, node_features
from ..edges.edge_set import EdgeSet
from ..edges.held_out import LinkKind, admit
from ..edges.labels import find
from ..edges.seen import Seen
from ..edges.table import ROLES
from ..evidence.fit import fitting
from ..evidence.neighbours.scaling import fit_scaling
from ..evidence.scorer import Scorer
from ..functional.ranker import open_ranked_matrix
from ..inputs.checks import check_count, check_number
from .clock import run_within
from .features import read_features, with_nodes_of
from .period import read_period
from .plan import make_plan
from .predictor import LinkPredictor
from .reading import (
    CPU,
    in_order,
    joined,
    read_graph,
    read_links,
    refuse_new_nodes,
    with_attributes,
    with_dense_types,
)
from .state import State
from .training import Sides, Training
from .wrapping import constant, takes_types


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
    horizon: Any = None,
    num_new_links: float | None = None,
    val_edge_index: Any = None,
    decoder: Any = None,
    z: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> LinkPredictor:
    r"""Learns to suggest new links for a graph or a table, with nothing to
    tune.

    It fits one model on all that it is given: short paths, alike nodes, the
    spectrum, and any features, times, weights and types. The model learns to
    find links that are hidden from it, which are the latest if they have
    times. The same input, seed and number of threads give the same predictor.
    See :doc:`/recommending`.

    Args:
        graph (pandas.DataFrame, torch.Tensor, Data or networkx.Graph): A table
            with a row for each link, or a graph in any
            :doc:`form </conventions>`. NetworkX nodes may have any labels.
        x (torch.Tensor or pandas.DataFrame, optional): Dense or sparse
            features with a row for each node, or a table that is indexed by
            the labels. A table may lack some nodes, and may hold categories,
            booleans, dates and missing values. Its text is taken as categories
            if a column has at most half as many values as rows. If a NetworkX
            graph has the nodes 0 to N - 1, those are the rows of a matrix.
            Otherwise the rows follow the order in which it lists its
            nodes. Beside other integers that are listed out of order, or a
            table of links, it must be a table. On a bipartite graph it is a
            pair, in which one may be :obj:`None`. On a :obj:`HeteroData` it
            may be a :obj:`dict` with the features of some node types.
            (default: those of a PyG :obj:`graph`)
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
        horizon (str, timedelta or float, optional): The period to predict, as
            a duration such as :obj:`"30D"`, or as a number where the times are
            numbers. The sigmoid of a logit is the chance of its link within
            that period, and :attr:`~LinkPredictor.validation` is on the last
            such period. (default: the time that the last tenth of the rows
            took)
        num_new_links (int, optional): In place of a :obj:`horizon`, the
            sigmoid of a logit is the chance that its pair is among the next so
            many distinct links. (default: without times, a tenth of the
            graph's)
        val_edge_index (torch.Tensor or pandas.DataFrame, optional): Links
            outside the graph to validate on, or a split that is labelled with
            them. They choose settings and fit no weight, except that of the
            :obj:`decoder`. They are never suggested.
            (default: some of the graph's)
        decoder (FactorDecoder or callable, optional): Your own model, which
            was trained on :obj:`graph`. Its logit is added, and
            :attr:`~LinkPredictor.validation` says what that earns. It needs
            :obj:`val_edge_index`. (default: :obj:`None`)
        z (torch.Tensor, optional): Its embeddings. (default: :obj:`None`)
        time_limit (float, optional): The work is planned to take a third of
            these seconds on two cores, or less if more would gain nothing. If
            the limit is reached all the same, or on Ctrl-C, the call warns and
            returns what it has fitted. Reading the graph and compiling kernels
            do not count. (default: :obj:`60.0`)
        seed (int, optional): The seed of all draws. Torch's own generator is
            left alone. (default: :obj:`0`)
        device (torch.device or str, optional): Where to answer. The fit runs
            on the CPU. (default: that of the graph or of :obj:`x`)
        progress (bool, optional): Shows what is going on.
            (default: in a terminal or a notebook)
    """
    time_limit = check_number(time_limit, 'time_limit', 0)
    seed = check_count(seed, 'seed', 0, 2**63)
    if repeats not in (True, False):
        raise TypeError(f"'repeats' must be True or False (got {repeats!r})")
    if num_new_links is not None:
        check_number(num_new_links, 'num_new_links', 1)
        if horizon is not None:
            raise ValueError(
                "'horizon' and 'num_new_links' each say how far to look ahead "
                '(got both); pass one of them'
            )
    names = source, target, relation, weight, time
    columns = dict(zip(ROLES, names, strict=True))
    with fitting():
        args = columns, num_nodes, directed, bipartite
        whole, home = read_graph(graph, *args)
        if decoder is None:  # A decoder takes the caller's own edge types.
            whole = with_dense_types(whole)
        x = node_features(graph) if x is None else x
        device = device or _home(x, home)
        like = torch.empty(0, dtype=torch.float32, device=device)
        whole = in_order(with_nodes_of(x, whole), repeats)
        typed = whole.edge_type is not None
        count = whole.without_dislikes(False, typed).link_ids()[1]
        if count == 0:
            raise ValueError(
                "'graph' must have an edge between two nodes, to learn from "
                '(got none)'
            )
        period = read_period(whole, repeats, horizon, num_new_links)
        rows = read_features(x, whole, is_table(graph))
        sides = _scaled(rows)
        own = _read_decoder(decoder, z, val_edge_index, whole)
        given = None
        known = whole
        if val_edge_index is not None:
            given = _read_validation(val_edge_index, whole, repeats, decoder)
            known = joined(whole, given, repeats)

        plan = make_plan(whole, count, any(sides), repeats, time_limit)
        generator = torch.Generator(CPU).manual_seed(seed)
        training = Training(whole, plan, period, repeats, generator)
        work = partial(training.run, sides, given, own)
        run_within(time_limit, progress, work)
        scale = training.scale(count)
        model = training.model(training.scorer)
        bare = [end for end, side in enumerate(rows) if side is None]
        state = State(
            whole, known, model, like, repeats, scale, None, bare,
            training.horizon,
        )  # fmt: skip
        return LinkPredictor.of(state, training.name, training.validation)


def _home(x: Any, device: torch.device) -> torch.device:
    sides = x if isinstance(x, (tuple, list)) else [x]
    found = (x.device for x in sides[:2] if isinstance(x, Tensor))
    return next((x for x in found if x.type != 'cpu'), device)


def _scaled(sides: list[Any]) -> Sides:
    scaled = (rows and (rows, fit_scaling(rows)) for rows in sides)
    return [side if side and not side[1].is_empty else None for side in scaled]


def _read_decoder(
    decoder: Any, z: Any, validation: Any, graph: EdgeSet
) -> Scorer | None:
    if decoder is None:
        if z is not None:
            raise TypeError(
                "'z' was given without a 'decoder'; pass both, or pass it "
                "as 'x'"
            )
        return None
    if validation is None:
        raise TypeError(
            "'decoder' needs 'val_edge_index' (got none), as it has seen the "
            "links of 'graph'; pass links that it was not trained on"
        )
    decoder = resolve(decoder)
    typed = takes_types(decoder, [graph])
    space = open_ranked_matrix(decoder, z, None, 'auto', [graph], typed).space
    if (rows := (space.src.size, space.dst.size)) != graph.shape:
        raise ValueError(
            f"'z' must have a row for each of the graph's {graph.num_nodes} "
            f'nodes (got {rows if graph.bipartite else rows[0]}); pass '
            f"'num_nodes'"
        )
    if space.has_types:
        space.links(graph.select(slice(1)).owned('graph', space.home), 'graph')
    return constant(decoder, z, graph, space.has_types, space.home)


def _read_validation(
    given: Any, graph: EdgeSet, repeats: bool, decoder: Any
) -> EdgeSet:
    name = 'val_edge_index'
    typed = graph.edge_type is not None
    split = read_links(given, graph, name, ('weight', 'time'))
    refuse_new_nodes(split.links, graph, name)
    links = with_attributes(split.links, graph, name)
    if typed:
        find(graph.relation_names(), links.relation_names(), 'relation')
    # A later event is no leak, even if its pair is known.
    known = [graph] if graph.time is not None and not repeats else []
    own = seen_by(decoder)._replace(fit=None, repeats=False)
    seen = Seen(graph, "'fit_links'", repeats).beside(own)
    split = split._replace(links=links.replace(time=split.links.time))
    admit(split, name, seen, LinkKind.of(graph, typed), known=known)
    return in_order(links, repeats)  # Its dislikes are never suggested either.
