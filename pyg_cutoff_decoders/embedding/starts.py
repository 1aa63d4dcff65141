"""Where a fit begins."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Generator, Tensor

from .problem import Point, Problem


def one_channel(problem: Problem) -> Point | None:
    """Returns the solution in one channel, if there is one: only one or two
    cliques, and complete bipartite graphs, have it."""
    (i, j), n = problem.edges, problem.n
    for sign in 1.0, -1.0:
        z = torch.full([n, 1], -1.0, dtype=torch.float32, device=i.device)
        z[j[i == 0]], z[0] = 1.0, sign
        across = (side := int((z > 0).sum())) * (n - side)
        predicted = across if sign < 0 else n * (n - 1) // 2 - across
        if predicted == len(i) and (z[i] * z[j] == sign).all():
            return Point(z, z.new_tensor([sign]))
    return None


def _noise(like: Tensor, n: int, width: int, rng: Generator) -> Tensor:
    noise = torch.randn(
        n, width, generator=rng, dtype=torch.float32, device='cpu'
    )
    return noise.to(like.device)


def _signs(like: Tensor, width: int, negative: int) -> Tensor:
    return like.new_tensor([1.0] * (width - negative) + [-1.0] * negative)


def scattered(
    problem: Problem, width: int, negative: int, rng: Generator
) -> Point:
    """Returns random vectors, at which no pair is an edge."""
    z = _noise(problem.edges, problem.n, width, rng) * 0.4 / width**0.5
    if negative > 0:
        z[:, -1] = 1.0
    return Point(z, _signs(z, width, negative))


def smoothed(
    problem: Problem, width: int, negative: int, rng: Generator
) -> Point:
    """Returns random directions that are averaged over the graph. Two nodes
    are joined if theirs are within 45 degrees."""
    (z, sign), edges = scattered(problem, width, negative, rng), problem.edges
    x, ones = z[:, : width - negative], z.new_ones(edges.size(1))
    scale = edges.flatten().bincount().to(z).rsqrt()[:, None]
    for _ in range(8):
        # The gradient of the edges' logits is the sum over the neighbours.
        point = Point(x * scale, sign[: x.size(1)])
        near = problem.gradient(point, edges, ones)
        x = torch.addcmul(x, near, scale)
        x = torch.nn.functional.normalize(x - x.mean(dim=0))
    # Some noise stays, or twins would be one point.
    z[:, : width - negative].mul_(0.2).add_(x, alpha=2)
    z[:, -1] = 2 * 0.7**0.5
    return Point(z, sign)


def lift(x: Tensor, reach: float, unit: float) -> Point:
    """Returns vectors with ``2 * logit(i, j) = reach - |x[i] - x[j]|^2``. A
    ``unit`` near the radius of ``x`` keeps them short."""
    height = (reach / 2 - x.square().sum(dim=1, keepdim=True)) / unit
    z = torch.cat([x, (height + unit) / 2, (height - unit) / 2], dim=1)
    return Point(z, _signs(z, z.size(1), 1))


def laid_out(problem: Problem, width: int, rng: Generator) -> Point:
    """Lays the graph out by pivot MDS (Brandes and Pich, 2006), and joins near
    nodes. That all but solves grids and meshes, which a random start leaves
    folded."""
    (i, j), n = problem.edges.cpu().numpy().astype(np.int32), problem.n
    graph = csr_array((np.ones(len(i)), (i, j)), shape=(n, n))
    nearest, columns = np.full(n, np.inf), []
    for _ in range(min(n, max(50, width))):
        hops = dijkstra(graph, directed=False, indices=nearest.argmax())
        nearest = np.minimum(nearest, hops)
        columns.append(np.minimum(hops, hops[hops < np.inf].max() + 1))
        problem.tick()
    squares = torch.from_numpy(np.stack(columns, axis=1)).square()
    squares = squares - squares.mean(dim=0)
    squares = squares - squares.mean(dim=1, keepdim=True)
    u, s, _ = torch.linalg.svd(squares, full_matrices=False)
    x = (u * s.sqrt())[:, : width - 2].float().to(problem.edges.device)
    a, b = x[problem.edges]
    x = x * 2 / (a - b).norm(dim=1).mean().clamp(min=1e-3 * float(x.std()))
    x = x + 0.01 * _noise(x, n, width - 2, rng)
    return lift(x, 6.0, float(x.norm(dim=1).mean()))


def principal(point: Point) -> Point:
    """Returns the same logits, from columns in order of strength."""
    z, sign = point
    q, r = torch.linalg.qr(z.double())
    values, vectors = torch.linalg.eigh((r * sign) @ r.T)
    order = values.abs().argsort(descending=True)
    values, vectors = values[order], vectors[:, order]
    z = q @ (vectors * values.abs().sqrt())
    return Point(z.float(), torch.where(values < 0, -1, 1).to(sign))


def take(point: Point, columns: list[int]) -> Point:
    return Point(point.z[:, columns], point.sign[columns])


def widen(point: Point, signs: list[float], rng: Generator) -> Point:
    """Returns ``point`` with faint new columns."""
    z, sign = point
    extra = 0.03 * _noise(z, len(z), len(signs), rng)
    sign = torch.cat([sign, z.new_tensor(signs)])
    return Point(torch.cat([z, extra], dim=1), sign)
