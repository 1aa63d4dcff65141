"""Non-edges that may go wrong, found without a scan of all pairs."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from ..edges.keys import decode, difference, encode, sort_, union
from ..kernels.pairs import Rows, pointers
from ..ops import ranks
from ..ops.scan import Columns, Scan
from .problem import Point, Problem

#: The pairs of each kind that are drawn for a node.
DRAWS = 8
#: The clusters of a glance, and how many of them each one meets.
CLUSTERS, NEAREST = 200, 20


def _draw(high: int, count: int, like: Tensor, rng: Generator) -> Tensor:
    return torch.randint(high, [count], generator=rng, device='cpu').to(
        like.device
    )


def by_structure(problem: Problem, rng: Generator) -> Tensor:
    """Pairs with a common neighbour, and random pairs that favour hubs. An
    early fit that watched only its worst pairs would break all others."""
    n, edges, count = problem.n, problem.edges, DRAWS * problem.n
    arcs = sort_(torch.cat([problem.keys, encode(edges[1], edges[0], n)]))
    source, target = decode(arcs, n)
    ptr = pointers(source, n)
    first, second = _draw(len(arcs), 2 * count, arcs, rng).chunk(2)
    middle = source[first]
    onward = ptr[middle] + _draw(2**62, count, arcs, rng) % ptr.diff()[middle]
    i = torch.cat([target[first], _draw(n, count, arcs, rng)])
    j = target[torch.cat([onward, second])]
    problem.tick()
    return difference(
        problem.space.distinct(torch.stack([i, j])), problem.keys
    )


def by_clusters(
    problem: Problem, point: Point, floor: float, rng: Generator
) -> tuple[Tensor, int]:
    """What a scan finds above ``floor`` between nodes of like directions, and
    how many of those pairs are wrong."""
    unit = F.normalize(point.z)
    centres = unit[_draw(problem.n, CLUSTERS, unit, rng)]
    for _ in range(4):
        owner = torch.cat(
            [(x @ centres.T).argmax(dim=1) for x in unit.split(4096)]
        )
        centres = F.normalize(
            torch.zeros_like(centres).index_add_(0, owner, unit)
        )
        problem.tick()
    nearest = (centres * point.sign @ centres.T).topk(NEAREST).indices
    z, found, wrong = point.z.double(), [], 0
    for cluster in owner.unique().tolist():
        rows = (owner == cluster).nonzero()[:, 0]
        near = torch.zeros_like(centres[:, 0], dtype=torch.bool)
        near[nearest[cluster]] = near[cluster] = True
        columns = near[owner].nonzero()[:, 0]
        block = Columns(z.index_select(0, columns), problem.backend, columns)
        mine = Rows(z[rows] * point.sign, problem.non_edges.select(rows))
        logits, index = ranks.top(mine, [block], problem.room, floor)
        found.append(encode(rows[:, None], index, problem.n)[index >= 0])
        wrong += int((logits > 0).sum())
        problem.tick()
    return union(*found), wrong


def by_nodes(
    problem: Problem, point: Point, floor: float, rows: Tensor
) -> tuple[Tensor, int]:
    """What a scan finds above ``floor`` between ``rows`` and all nodes, and
    how many of those pairs are wrong."""
    z, found, wrong = point.z.double(), [], []
    pairs = problem.non_neighbours.select(rows)
    scan = Scan(z[rows] * point.sign, z, pairs, problem.backend)
    for band, logits, j in scan.top(3 * problem.room, floor):
        i, kept = rows[band, None], logits > floor
        kept[:, problem.room :] &= logits[:, problem.room :] > floor / 2
        keys = problem.space.key(i, j)
        found.append(keys[kept])
        wrong.append(keys[logits > 0])
        problem.tick()
    return union(*found), len(union(*wrong))
