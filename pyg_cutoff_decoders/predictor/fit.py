"""From a graph to a predictor, in one call."""

import contextlib
import math
from time import monotonic
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..decoders.path import PathDecoder
from ..inputs.checks import check_count, check_number
from . import costs
from .predictor import LinkPredictor
from .reading import (
    Graph,
    own_features,
    read_features,
    read_graph,
    read_validation,
)
from .selection import Selection
from .training import Inputs

#: A smaller graph has no edges to spare.
MIN_EDGES = 50


@torch.compiler.disable
def fit_links(
    graph: Any,
    x: Any = None,
    *,
    num_nodes: int | tuple[int, int] | None = None,
    directed: bool | None = None,
    val_edge_index: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
    progress: bool | None = None,
) -> LinkPredictor:
    r"""Learns to suggest new links for a graph, with nothing to tune.

    It holds back some edges, tries heuristics, fitted paths and a few
    encoders, and keeps what ranks those edges best. Then it puts them back.
    At the time limit, or on Ctrl-C, it returns the best so far. It trains on
    the device of the graph or of :obj:`x`. See :doc:`/links`.

    Args:
        graph (torch.Tensor, Data or networkx.Graph): The graph, in any
            :doc:`form </conventions>`. NetworkX nodes may have any labels.
        x (torch.Tensor, optional): Dense or sparse features, a row for each
            node: in the order of the labels, or of the indices if the nodes
            are 0 to N - 1. A pair on a bipartite graph, in which one may be
            :obj:`None`. (default: those of a PyG :obj:`graph`)
        num_nodes (int or (int, int), optional): The number of nodes, or of
            sources and of destinations in a bipartite graph. (default: what
            the graph states, or its largest index plus one)
        directed (bool, optional): Whether edges have a direction. (default:
            by the type of a NetworkX graph, or else if some edges are listed
            both ways and others not)
        val_edge_index (torch.Tensor, optional): Edges outside the graph to
            choose by, as indices. They are never an input.
            (default: 5 to 10% of the edges)
        time_limit (float, optional): The most seconds to spend. A graph that
            needs more raises an error at once. (default: :obj:`60.0`)
        seed (int, optional): The seed of all draws. Torch's own generator is
            left alone. (default: :obj:`0`)
        progress (bool, optional): Shows the step and the validation MRR.
            (default: in a terminal or a notebook)
    """
    began, limit = monotonic(), check_number(time_limit, 'time_limit', 0)
    seed = check_count(seed, 'seed', 0, 2**63)
    x = own_features(graph) if x is None else x
    with torch.inference_mode(False), torch.enable_grad():
        whole = read_graph(graph, num_nodes, directed)
        for side in x if isinstance(x, tuple) else [x]:
            if isinstance(side, Tensor) and not side.is_cpu:
                whole = whole._replace(edges=whole.edges.to(side.device))
        features, device = read_features(x, whole), whole.edges.device
        rng = torch.Generator(device).manual_seed(seed)
        if val_edge_index is not None:
            rest, held = whole, read_validation(whole, val_edge_index)
        elif whole.edges.size(1) >= MIN_EDGES:
            rest, held = _hold_back(whole, rng)
        else:
            return _by_heuristic(whole)

        inputs = Inputs(rest, features)
        finishing = 4 * costs.set_up(inputs)
        needed = monotonic() - began + costs.fit(inputs) + 2 * finishing
        if limit < needed:
            raise ValueError(
                f"'time_limit' must be at least {math.ceil(1.2 * needed)} "
                f'seconds for a graph of this size (got {time_limit})'
            )

        def show(work: str) -> None:
            mrr = selection.best().metrics.mrr
            bar.set_description_str(f'Validation MRR {mrr:.3f}. {work}')

        selection = Selection(
            inputs, held, began + limit - finishing, rng, show
        )
        hide = None if progress is None else not progress
        with torch.autocast(device.type, enabled=False):
            with (
                tqdm(bar_format='{desc} [{elapsed}]', disable=hide) as bar,
                contextlib.suppress(KeyboardInterrupt),
            ):
                selection.run()
            if not selection.choices:
                return _by_heuristic(whole)
            decoder, model, metrics = selection.best()
            if rest is not whole:  # The edges go back in.
                if isinstance(decoder, PathDecoder):
                    decoder.set_graph(whole.edges, whole.size)
                inputs = inputs if model is None else Inputs(whole, features)
            z = None if model is None else model.embed(inputs)
            predictor = _predictor(decoder, z, whole)
    predictor.validation = {'chosen': metrics} | {
        name: choice.metrics for name, choice in selection.choices.items()
    }
    return predictor


def _hold_back(graph: Graph, rng: torch.Generator) -> tuple[Graph, Tensor]:
    total = graph.edges.size(1)
    count = min(max(total // 20, min(total // 10, 500)), 30_000)
    order = torch.randperm(total, generator=rng, device=rng.device)
    held, rest = (
        graph.edges[:, x.sort().values] for x in order.tensor_split([count])
    )
    return graph._replace(edges=rest), held


def _by_heuristic(graph: Graph) -> LinkPredictor:
    name = 'three_paths' if graph.bipartite else 'resource_allocation'
    decoder = PathDecoder(graph.edges, graph.size, heuristic=name)
    return _predictor(decoder, None, graph)


def _predictor(decoder: Any, z: Any, graph: Graph) -> LinkPredictor:
    return LinkPredictor(
        decoder, z, graph.arcs(graph.edges), labels=graph.labels
    )
