"""From a graph as it is given to the search, and back."""

import math
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..edges.edge_set import EdgeSet, as_edge_set
from ..edges.keys import sort_
from ..edges.undirected import read_graph
from ..inputs.checks import check_count, check_number, check_width
from ..inputs.devices import workplace
from .problem import Point, Problem
from .result import GraphEmbedding
from .search import Search

#: The most floats in a result.
MAX_VALUES = 2**32


class _OutOfTime(Exception):
    pass


@torch.compiler.disable
def embed(
    edge_index: Any,
    num_nodes: int | None = None,
    *,
    channels: int | None = None,
    time_limit: float = 60.0,
    seed: int = 0,
    start: GraphEmbedding | None = None,
    progress: bool | None = None,
) -> GraphEmbedding:
    r"""Finds vectors and a diagonal :math:`\mathbf{C}` of :math:`\pm 1`, such
    that the graph's edges are the positive entries of
    :math:`\mathbf{Z} \mathbf{C} \mathbf{Z}^{\top}` off the diagonal.

    It runs on the device of the graph. Memory is linear in nodes plus edges,
    and time quadratic in the nodes. At the time limit, or on Ctrl-C, it
    returns the best embedding so far. See :doc:`/drawing`.

    Args:
        edge_index (torch.Tensor or Data): The graph, as edges of shape
            :obj:`[2, E]`, a sparse matrix or a
            :class:`~torch_geometric.data.Data`. Each edge stands for both
            directions. A graph that says it is directed is refused, and so is
            one that does not say and lists only some edges in reverse too.
        num_nodes (int, optional): The number of nodes. (default: what the
            graph states, or its largest index plus one)
        channels (int, optional): The width of the result. If set to
            :obj:`None`, searches for the smallest. (default: :obj:`None`)
        time_limit (float, optional): The most seconds to spend.
            (default: :obj:`60.0`)
        seed (int, optional): The seed of the starts. Torch's own generator is
            left alone. (default: :obj:`0`)
        start (GraphEmbedding, optional): An earlier result to go on from. It
            may be of a slightly different graph on the same nodes. Unless it
            needs more than :obj:`channels`, the result is never worse. To
            promise that, its wrong pairs are counted even past the limit.
            (default: :obj:`None`)
        progress (bool, optional): Shows the width and the wrong pairs.
            (default: in a terminal or a notebook)
    """
    began, limit = monotonic(), check_number(time_limit, 'time_limit', 0)
    if channels is not None:
        channels = check_width(channels, 'channels')
    seed = check_count(seed, 'seed', 0)
    edges, n = read_graph(edge_index, num_nodes)
    _check_undirected(as_edge_set(edge_index, 'edge_index'))
    if n * (channels or 1) > MAX_VALUES:
        raise ValueError(
            f"'channels' times the {n:,} nodes must be at most "
            f'{MAX_VALUES:,} (got {channels:,}); leave it out to search for '
            f'the smallest'
        )
    _check_start(start, n)
    home = edges.device
    if edges.numel() == 0:
        return GraphEmbedding(_zeros(n, channels or 1, home), 0, 0, 'exact')

    # The clock is read between steps, so the last must begin a little early.
    deadline = began + limit - min(0.1 * limit, 1.0)

    def tick() -> None:
        if monotonic() > deadline:
            raise _OutOfTime

    def show(width: int, wrong: int) -> None:
        errors, best = search.best
        exact = '' if errors else f'Exact at {best.width} channels. '
        bar.set_description_str(
            f'{exact}Trying {width}: {wrong:,} wrong pairs', refresh=False
        )
        bar.update()

    nodes, edges = _by_degree(edges.to(workplace(home)))
    problem = Problem(edges, len(nodes), tick)
    search = Search(problem, channels, seed, show)
    given, first = _resumed(start, nodes, edges)
    if given is not None and given.width > (channels or math.inf):
        given = None
    counted = None
    hide = None if progress is None else not progress
    with tqdm(bar_format='{desc} [{elapsed}]', disable=hide) as bar:
        try:
            if given is not None:
                counted = problem.count_wrong(given)
            with torch.autocast(edges.device.type, enabled=False):
                search.run(first)
            reason = ''
        except _OutOfTime:
            reason = 'time_limit'
        except KeyboardInterrupt:
            reason = 'interrupted'

    wrong, best = search.best
    if given is not None:
        counted = problem.count_wrong(given) if counted is None else counted
        if (counted, given.width) <= (wrong, best.width):
            wrong, best = counted, given

    def spread(point: Point, width: int) -> Tensor:
        # Columns of zeros go first, as positive channels that add nothing.
        z = _zeros(n, width, home)
        z[nodes, -point.width :] = point.z.to(home)
        return z

    z, negative = spread(best, channels or best.width), (best.sign < 0).sum()
    ending = reason or ('stalled' if wrong else 'exact')
    result = GraphEmbedding(z, int(negative), wrong, ending)
    last = getattr(search.fit, 'point', first)
    if reason and last is not None:
        vars(result)['_pending'] = spread(last, last.width), last.sign
    return result


def _check_undirected(graph: EdgeSet) -> None:
    if graph.directed:
        got = 'a directed graph'
    elif graph.directed is None and graph.reciprocity() == 'some':
        got = 'a graph in which only some edges have their reverse'
    else:
        return
    raise ValueError(
        f"'edge_index' must be undirected, as an embedding cannot tell an arc "
        f"from its reverse (got {got}); call 'to_undirected' of PyG or "
        f"NetworkX on it, or pass 'EdgeSet(graph, directed=False)'"
    )


def _check_start(start: Any, n: int) -> None:
    if start is None:
        return
    if not isinstance(start, GraphEmbedding):
        raise TypeError(
            f"'start' must be a 'GraphEmbedding', as 'embed' and "
            f"'GraphEmbedding.load' return (got '{type(start).__name__}')"
        )
    if len(start.z) != n or not start.z.isfinite().all():
        raise ValueError(
            f"'start' must have a finite row for each of the {n:,} nodes (got "
            f'{len(start.z):,} rows); embed the same graph, with the same '
            f"'num_nodes'"
        )


def _resumed(
    start: GraphEmbedding | None, nodes: Tensor, edges: Tensor
) -> tuple[Point | None, Point | None]:
    """Returns ``start`` in float32, and the point to go on from."""
    if start is None:
        return None, None
    given = first = None
    z = start.z.detach().to(nodes.device)[nodes].double()
    used = z.any(dim=0)  # A column of zeros is padding, and would never move.
    if used.any():
        z, sign = z[:, used], start.decoder.weight.to(z)[used]
        # The fit asks for margins of 1, so it starts with a typical edge at a
        # logit of that size. Powers of two change no sign, even by rounding.
        power = math.frexp(z.abs().max())[1]
        unit = z * 2.0 ** -(power // 2) * 2.0 ** (power // 2 - power)
        i, j = edges[:, :: 1 + edges.size(1) // 10_000]
        logits = (unit[i] * sign * unit[j]).sum(dim=1).abs()
        typical = max(float(logits[logits > 0].median().nan_to_num(1)), 1e-30)
        unit *= 2.0 ** -math.floor(math.log(typical, 4))
        first = Point(unit.float(), sign.float())
        given = first._replace(z=z.float()) if abs(power) < 40 else first
    if start._pending is not None:
        z, sign = (x.to(nodes.device) for x in start._pending)
        first = Point(z[nodes], sign)
    return given, first


def _zeros(n: int, width: int, device: torch.device) -> Tensor:
    # NumPy's pages cost nothing until they are written, as most never are
    # where the ids are far apart.
    return torch.from_numpy(np.zeros((n, width), np.float32)).to(device)


def _by_degree(edges: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the nodes that have an edge, by degree, and the edges so
    numbered.

    A scan finds a few pairs for each row, among the later nodes. A hub is in
    many wrong pairs, so it has to be their column.
    """
    ends = sort_(edges.flatten().clone())
    nodes, degree = ends.unique_consecutive(return_counts=True)
    ends = torch.searchsorted(nodes, edges)
    order = degree.argsort(stable=True)
    return nodes[order], read_graph(order.argsort()[ends], None)[0]
