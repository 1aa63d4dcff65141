"""Fitting the path term, and mixing it with a decoder.

Both are logistic regressions of edges against *all* non-edges. The few
non-edges that decide a ranking are close pairs, so most are drawn by random
walks, with weights that undo that bias. All of it runs on the CPU.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels import walks
from ...kernels.torch_backend.loss import softplus
from ...kernels.torch_backend.paths import features
from ...ops.lbfgs import minimize
from ...ops.paths import PathGraph
from .features import FEATURES, Lane, end_features, lane_weights
from .term import lessened

HIDDEN = 16
#: The most edges in a fit, and the fewest non-edges.
MAX_EDGES, NON_EDGES = 30_000, 30_000
# The weight of all non-edges against all edges. At 1 the fit would not care
# about the top of a ranking.
ODDS = 300.0
STEPS = 200


class Sample(NamedTuple):
    """Edges and then non-edges. The edges' weights add up to 1."""

    index: Tensor  # type: ignore[assignment]
    sign: Tensor
    weight: Tensor

    def loss(self, logits: Tensor) -> tuple[float, Tensor]:
        """Returns the weighted logistic loss, and its gradient with respect to
        the logits. A logit of 0 is even odds in a balanced sample."""
        wrong = (math.log(ODDS) - logits) * self.sign
        weight = self.weight.to(logits.dtype)
        slope = wrong.sigmoid() * weight * -self.sign
        return float(softplus(wrong).double() @ self.weight), slope


def _pick(high: Tensor | int, count: int, rng: torch.Generator) -> Tensor:
    return torch.randint(2**62, [count], generator=rng, device='cpu') % high


def _walks(
    graph: PathGraph, length: int, count: int, rng: torch.Generator
) -> Tensor:
    # The ends of those random walks that are simple paths.
    ptr, to = graph.steps[:2]
    first = _pick(int(ptr[graph.shape[0]]), count, rng)
    nodes = [torch.searchsorted(ptr, first, right=True) - 1, to[first].long()]
    simple = torch.ones_like(first, dtype=torch.bool)
    for _ in range(length - 1):
        low = ptr[nodes[-1]]
        nodes.append(
            to[low + _pick(ptr[nodes[-1] + 1] - low, count, rng)].long()
        )
        simple &= nodes[-1] != nodes[-3]
    simple &= nodes[-1] != nodes[0]
    return torch.stack([nodes[0], nodes[-1] - graph.shift])[:, simple]


def draw(graph: PathGraph, edges: Tensor, backend: str) -> Sample:
    """Draws some of ``edges``, and pairs that are not in the graph."""
    rng, (n, m) = torch.Generator('cpu').manual_seed(0), graph.shape
    if edges.size(1) > MAX_EDGES:
        order = torch.randperm(edges.size(1), generator=rng, device='cpu')
        edges = edges[:, order[:MAX_EDGES]]
    steps = int(graph.steps.ptr[n])
    by_kind = {
        walks.SYMMETRIC: [2, 3],
        walks.DIRECTED: [1, 2, 3],
        walks.BIPARTITE: [3],
    }
    lengths = by_kind[graph.kind] if steps else []
    count = max(NON_EDGES, 3 * edges.size(1)) // (1 + len(lengths))
    drawn = [torch.stack([_pick(n, count, rng), _pick(m, count, rng)])]
    others = torch.cat(
        drawn + [_walks(graph, k, count, rng) for k in lengths], 1
    )
    # These two sums are the chances of a walk, but for its first step.
    weights = lane_weights(graph.levels, [Lane((1,)), Lane((1, 1))])
    found = graph.records(others, weights, backend)
    walked = found[:, [walks.TWO, walks.THREE, walks.REVERSE]].sum(dim=1)
    weight = ODDS / count / (1 + walked * (n * m / max(1, steps)))
    keep = (found[:, walks.JOINED] == 0) & (
        others[0] != others[1] + graph.shift
    )
    share = weight.new_full([edges.size(1)], 1 / edges.size(1))
    sign = torch.cat([torch.ones_like(share), -torch.ones_like(weight[keep])])
    index = torch.cat([edges, others[:, keep]], dim=1)
    return Sample(index, sign.float(), torch.cat([share, weight[keep]]))


def _standard(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ``x`` and a column of ones, and the map that standardises
    them."""
    x = torch.cat([x, x.new_ones(len(x), 1)], dim=1)
    basis = torch.eye(x.size(1), dtype=x.dtype, device=x.device)
    if len(x) > 1:
        scale = 1 / x[:, :-1].std(dim=0).clamp(min=0.1)
        basis[:-1, :-1] *= scale
        basis[-1, :-1] = -x[:, :-1].mean(dim=0) * scale
    return x, basis


def fitted_shapes(directed: bool, bipartite: bool) -> list[tuple[int, ...]]:
    """Returns the shapes of what :func:`fit_paths` returns."""
    kind = walks.DIRECTED if directed else walks.SYMMETRIC
    kind = walks.BIPARTITE if bipartite else kind
    size = end_features(torch.empty(0, 2, device='cpu'), kind, 0).size(1)
    return [
        (size, size),
        (1 + HIDDEN, len(FEATURES[kind].terms) + 1),
        (HIDDEN,),
    ]


def fit_paths(
    graph: PathGraph, backend: str, has_time: Callable[[], bool] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the matrix between the ends' features, and a head's two layers.
    It stops early once ``has_time`` says no."""
    spec, edges = FEATURES[graph.kind], graph.arcs()
    table = spec.table(graph.levels)
    shapes = fitted_shapes(
        graph.kind == walks.DIRECTED, graph.kind == walks.BIPARTITE
    )
    sizes = [math.prod(shape) for shape in shapes]
    point = torch.zeros(sum(sizes), dtype=torch.float32, device='cpu')

    def parts(x: Tensor) -> list[Tensor]:
        return [p.view(s) for p, s in zip(x.split(sizes), shapes, strict=True)]

    if graph.kind == walks.SYMMETRIC:
        edges = edges[:, edges[0] < edges[1]]
    if edges.size(1) == 0:
        between, layer, out = parts(point)
        return between, layer, out
    sample = draw(graph, edges, backend)
    found = graph.records(
        sample.index, lane_weights(graph.levels, spec.lanes), backend
    )
    close = found[:, walks.CLOSE].nonzero()[:, 0]
    x, basis = _standard(features(found[close], *table))
    x = (x @ basis).float()
    a, b = lessened(graph, sample.index, found[:, walks.JOINED])
    ends = torch.cat([a[:, 1:], b[:, 1:]])
    ends_basis = _standard(ends)[1].roll((1, 1), (0, 1))
    a, b = a @ ends_basis, b @ ends_basis
    pairs = a[:, :, None] * b[:, None]
    if graph.kind == walks.SYMMETRIC:
        pairs = (pairs + pairs.transpose(1, 2)) / 2
    pairs, decay = (
        pairs.flatten(1).float(),
        1 / min(edges.size(1), MAX_EDGES),
    )

    def objective(point: Tensor) -> tuple[float, Callable[[], Tensor]]:
        between, layer, out = parts(point)
        units = layer @ x.T
        units[1:].relu_()
        outs = torch.cat([out.new_ones(1), out])
        logits = (pairs @ between.flatten()).index_add_(0, close, outs @ units)
        value, slope = sample.loss(logits)

        def gradient() -> Tensor:
            mine = slope[close]
            active = units.sign()
            active[0] = 1
            to_layer = (active @ (x * mine[:, None])) * outs[:, None]
            grads = slope @ pairs, to_layer.flatten(), units[1:] @ mine
            return torch.cat(grads).add_(point, alpha=decay)

        return value + decay / 2 * float(point @ point), gradient

    rng = torch.Generator('cpu').manual_seed(0)
    parts(point)[1][1:].normal_(std=x.size(1) ** -0.5, generator=rng)
    point = minimize(objective, point, STEPS, has_time)
    between, layer, out = parts(point.double())
    return ends_basis @ between @ ends_basis.T, layer @ basis.T, out
