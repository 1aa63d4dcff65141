"""What only graphs of 100,000 nodes or more use.

There a scan of all pairs costs more than the rest of a round. So cheaper
searches for wrong pairs stand between the scans.
"""

import math
from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..edges.keys import encode, union
from ..kernels.pairs import Pairs, Rows
from ..ops import ranks
from ..ops.scan import Columns, Scan
from ..pairs.space import PairSpace
from .guesses import draw
from .problem import Point
from .solver import CLEARANCE, WATCH, Fit, Shifts

#: The least nodes of a large graph.
LARGE = 100_000
#: Glances follow a scan that saw this many wrong pairs for each node.
GLANCE = 4
#: The clusters of a glance, and how many of them each one meets.
CLUSTERS, NEAREST = 200, 20
#: The most times that a fit is mended between two scans.
MENDS = 4
# Mending frees the nodes of the pairs that have a smaller margin than this.
LOOSE = 0.3
# The share of the nodes that is followed. Once a fit has settled, the few that
# moved farthest are in nearly all of the pairs that went wrong unwatched.
MOVERS = 0.04
# The first fit gives all rows one length. That grows by this
# factor each round, up to a limit, so that ever fewer pairs are within the
# margin. Past its first rounds, a row moves by a share of its length at most.
GROWTH, RADIUS, REACH = 1.25, 24.0, 0.12


class LargeFit(Fit):
    """A :meth:`glance` may stand in for a later scan, and :meth:`follow` and
    :meth:`mend` for a whole round."""

    def restart(self, start: Point) -> None:
        super().restart(start)
        #: The length of all rows, or 0 while each has its own.
        self.radius = 0.0

    def advance(self, wrong: int, show: Callable[[int, int], None]) -> None:
        self.improve()
        # The wrong pairs of a start are near each other. Later ones are
        # anywhere, but have an end among the nodes that moved farthest.
        if wrong > GLANCE * self.problem.n:
            for _ in range(2):
                show(self.point.width, self.glance())
                self.improve()
            return
        for _ in range(MENDS):
            show(self.point.width, seen := self.follow())
            self.mend()
            if seen == 0:
                return

    def improve(self) -> None:
        watched = self._watch()
        self.rounds += 1
        if self.rounds == 1 and self.fresh:
            lengths = self.point.z.norm(dim=1)
            if lengths.min() > 1e-6:  # A row of zeros has no direction.
                self._resize(float(lengths.median()))
        self._minimize(*watched, 1 + self.shift)
        if self.radius:
            self._resize(min(GROWTH * self.radius, RADIUS))

    def _resize(self, radius: float) -> None:
        self.radius, (z, sign) = radius, self.point
        self.point = Point(radius * F.normalize(z), sign)

    def mend(self) -> None:
        """Moves only the nodes of pairs that are wrong, or nearly."""
        index, label, margins, old = self._merge()
        wrong = margins < CLEARANCE
        again = old[wrong[old]]
        self.shift[again] = self._raised(int(wrong.sum()))[again]
        free = torch.zeros_like(self.problem.space.rows, dtype=torch.bool)
        free[index[:, margins < LOOSE]] = True
        at = (free[index[0]] | free[index[1]]).nonzero()[:, 0]
        if len(at) > 0:
            self._minimize(
                index[:, at], label[at], margins[at], 1 + self.shift[at],
                free.nonzero()[:, 0],
            )  # fmt: skip

    def glance(self) -> int:
        """Scans the tenth of the pairs whose vectors point alike, and returns
        how many non-edges were wrong."""
        problem, point = self.problem, self.point
        unit = F.normalize(point.z)
        centres = unit[draw(problem.n, CLUSTERS, unit, self.rng)]
        for _ in range(4):
            closest = ((x @ centres.T).argmax(dim=1) for x in unit.split(4096))
            owner = torch.cat(list(closest))
            sums = torch.zeros_like(centres).index_add_(0, owner, unit)
            centres = F.normalize(sums)
            problem.tick()
        nearest = (centres * point.sign @ centres.T).topk(NEAREST).indices
        z, found, wrong = point.z.double(), [], 0
        for cluster in owner.unique().tolist():
            rows = (owner == cluster).nonzero()[:, 0]
            near = torch.zeros_like(centres[:, 0], dtype=torch.bool)
            near[nearest[cluster]] = near[cluster] = True
            columns = near[owner].nonzero()[:, 0]
            right = z.index_select(0, columns)
            block = Columns(right, problem.backend, columns)
            mine = Rows(z[rows] * point.sign, problem.non_edges.select(rows))
            logits, index = ranks.top(mine, [block], problem.room, WATCH)
            found.append(encode(rows[:, None], index, problem.n)[index >= 0])
            wrong += int((logits > 0).sum())
            problem.tick()
        self._found = union(*found)
        return wrong

    def follow(self) -> int:
        """Scans the nodes that have moved farthest since their last scan, and
        returns how many non-edges were wrong."""
        z, count = self.point.z, math.ceil(MOVERS * self.problem.n)
        turned = (F.normalize(z) - F.normalize(self._scanned)).norm(dim=1)
        rows = turned.topk(count).indices.sort().values
        self._scanned = self._scanned.index_copy(0, rows, z[rows])
        problem, found, wrong = self.problem, [], []
        z, pairs = z.double(), self._non_neighbours.select(rows)
        scan = Scan(z[rows] * self.point.sign, z, pairs, problem.backend)
        for band, logits, j in scan.top(3 * problem.room, WATCH):
            i, kept = rows[band, None], logits > WATCH
            kept[:, problem.room :] &= logits[:, problem.room :] > WATCH / 2
            keys = problem.space.key(i, j)
            found.append(keys[kept])
            wrong.append(keys[logits > 0])
            problem.tick()
        self._found = union(*found)
        return len(union(*wrong))

    @cached_property
    def _non_neighbours(self) -> Pairs:
        """The non-edges, each in the rows of both of its ends."""
        edges, keys = self.problem.edges, self.problem.keys
        nodes = edges.new_empty(self.problem.n, 0)
        space = PairSpace(nodes, None, None, False)
        return space.pairs(union(keys, space.key(*edges.flip(0))))

    def _least_proximity(self) -> float:
        return 0.012 if self.radius else super()._least_proximity()

    def _moves(self, start: Tensor, scale: Tensor) -> Shifts:
        if not self.radius:
            return Shifts(start, scale)
        reach = REACH * self.radius if self.radius > 4 else math.inf
        return Turns(start, scale, self.radius, reach)


class Turns(Shifts):
    """Each row keeps the length ``radius``, and no shift reaches ``reach``.

    A row's length changes no sign. Left free, a node that is hard to place
    shrinks until its neighbours feel no pull, and another grows until their
    least move breaks a pair.
    """

    def __init__(
        self, start: Tensor, scale: Tensor, radius: float, reach: float
    ) -> None:
        super().__init__(start, scale)
        self.radius, self.reach = radius, reach

    def place(self, u: Tensor) -> Tensor:
        shift = u.view_as(self.start) * self.scale
        length = shift.norm(dim=1, keepdim=True) / self.reach
        self._damping = (1 + length.square()).rsqrt()
        self._shift = shift.mul_(self._damping)
        rows = self.start + shift
        self._stretch = self.radius / rows.norm(dim=1, keepdim=True)
        self._rows = rows.mul_(self._stretch)
        return rows

    def pull_back(self, grad: Tensor) -> Tensor:
        for x, limit, factor in [
            (self._rows, self.radius, self._stretch),
            (self._shift, self.reach, self._damping),
        ]:
            along = (grad * x).sum(dim=1, keepdim=True)
            grad.addcmul_(x, along, value=-(limit**-2)).mul_(factor)
        return super().pull_back(grad)
