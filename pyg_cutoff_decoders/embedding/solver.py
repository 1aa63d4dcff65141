"""Fitting vectors of one width and signature to a graph.

A round scans all pairs for the non-edges that are nearly wrong, and then
minimises a squared hinge over those and the edges.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..edges.keys import encode, union
from ..ops.lbfgs import minimize
from ..ops.scan import Scan
from . import guesses
from .moves import Shifts, Turns
from .problem import Point, Problem

# The hinge asks each pair for a margin of 1. Non-edges above this are watched.
WATCH = -2.0
# For how many rounds a pair is still watched after a scan last found it.
LINGER = 3
# The steps of L-BFGS in a round. The first rounds from noise take fewer, as
# the pairs that they watch are soon outdated.
STEPS, EARLY_STEPS, EARLY_ROUNDS = 40, 25, 5
# A fit goes on until the signs are this clear, so that they hold in float32.
CLEARANCE = 0.01
# Mending frees the nodes of the pairs that have a smaller margin than this.
LOOSE = 0.3
# The share of the nodes that is followed. Once a fit has settled, the few that
# moved farthest are in nearly all of the pairs that went wrong unwatched.
MOVERS = 0.04
# The first fit of a large graph gives all rows one length. That grows by this
# factor each round, up to a limit, so that ever fewer pairs are within the
# margin. Past its first rounds, a row moves by a share of its length at most.
GROWTH, RADIUS, REACH = 1.25, 24.0, 0.12


class Fit:
    """Call :meth:`restart`, then :meth:`scan` and :meth:`improve` in turn. A
    :meth:`glance` may stand in for a later scan, and :meth:`follow` and
    :meth:`mend` for a whole round."""

    def __init__(self, problem: Problem, seed: int = 0) -> None:
        self.problem, self.rng = (
            problem,
            torch.Generator('cpu').manual_seed(seed),
        )
        #: The watched non-edges, and the rounds since a scan found each.
        self.keys = self.age = problem.edges.new_empty(0)

    def restart(self, start: Point) -> None:
        """Moves to ``start``, and goes on watching the same pairs."""
        # Negative channels go last, as in the decoder: a float64 sum in
        # another order could round to another sign.
        order = start.sign.argsort(descending=True, stable=True)
        self.point = Point(start.z[:, order].contiguous(), start.sign[order])
        self.rounds, self.fresh = 0, len(self.keys) == 0
        #: The weight of a term that keeps nodes near where they were scanned.
        self.proximity = 0.02 if self.fresh else 0.003
        #: The length of all rows, or 0 while each has its own.
        self.radius = 0.0
        #: What is added to the margin of each edge, then of each watched pair.
        self.shift = start.z.new_zeros(
            self.problem.edges.size(1) + len(self.keys)
        )

    def scan(self) -> tuple[int, bool]:
        """The wrong pairs that it saw, and whether every sign is clear."""
        problem, (z, sign) = self.problem, self.point
        scan = Scan(
            z.double() * sign, z.double(), problem.non_edges, problem.backend
        )
        margins = torch.cat(
            [
                scan.logits(problem.space.key(*pairs))
                for _, pairs in problem.steps(problem.edges, z)
            ]
        )
        wrong, least = int((margins <= 0).sum()), float(margins.min())
        found, crowded = [], []
        for band, logits, columns in scan.top(problem.room, WATCH):
            rows = problem.space.rows[band]
            found.append(
                encode(rows[:, None], columns, problem.n)[columns >= 0]
            )
            crowded.append(rows[logits[:, -1] > 0])
            wrong += int((logits > 0).sum())
            least = min(least, -float(logits[:, 0].max()))
            problem.tick()
        self._found, self._crowded = union(*found), torch.cat(crowded)
        self._scanned = z
        return wrong, least > CLEARANCE

    def glance(self) -> int:
        """The wrong non-edges that it saw, among a tenth of the pairs."""
        args = self.problem, self.point, WATCH, self.rng
        self._found, wrong = guesses.by_clusters(*args)
        return wrong

    def follow(self) -> int:
        """The wrong non-edges that it saw, at the nodes that have moved
        farthest since they were last scanned."""
        z, count = self.point.z, math.ceil(MOVERS * self.problem.n)
        turned = (F.normalize(z) - F.normalize(self._scanned)).norm(dim=1)
        rows = turned.topk(count).indices.sort().values
        self._scanned = self._scanned.index_copy(0, rows, z[rows])
        args = self.problem, self.point, WATCH, rows
        self._found, wrong = guesses.by_nodes(*args)
        return wrong

    def unseen(self) -> int:
        """The wrong pairs for which the last scan had no room."""
        problem, (z, sign) = self.problem, self.point
        count = -problem.room * len(self._crowded)
        for rows in self._crowded.split(max(1024, 2**32 // z.numel())):
            pairs = problem.non_edges.select(rows)
            left, right = z[rows].double() * sign, z.double()
            scan = Scan(left, right, pairs, problem.backend)
            count += int(scan.tally(0.0).sum())
            problem.tick()
        return count

    def _merge(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Watches what was found. Returns the edges and the watched pairs,
        # their labels of 1 or -1, their margins, and the places of the old.
        problem, edges = self.problem, self.problem.edges.size(1)
        keys = union(self.keys, self._found)
        problem.tick()
        old = torch.searchsorted(keys, self.keys)
        self.age = torch.zeros_like(keys).index_put_((old,), self.age)
        self.age[torch.searchsorted(keys, self._found)] = 0
        old = torch.cat([torch.arange(edges, device=old.device), old + edges])
        shift = self.shift.new_zeros(edges + len(keys))
        self.keys, self.shift = keys, shift.index_put_((old,), self.shift)

        index = torch.stack(problem.space.split(keys))
        index = torch.cat([problem.edges, index], dim=1)
        label = torch.ones_like(shift)
        label[edges:] = -1
        return index, label, problem.logits(self.point, index) * label, old

    def _raised(self, wrong: int) -> Tensor:
        # A node can shrink to nothing, and give up all of its edges for a
        # small loss. So a pair is asked for more each round it is wrong. That
        # only unsettles a fit in which many pairs still are.
        urge = min(1.0, 0.1 * self.problem.n / max(1, wrong))
        return (self.shift + urge * (1 + 0.2 * self.shift)).clamp(max=300)

    def _watch(self) -> tuple[Tensor, Tensor, Tensor]:
        problem, edges = self.problem, self.problem.edges.size(1)
        swamped = self.rounds == 0 or len(self._crowded) > problem.n / 20
        if self.fresh and swamped and self.rounds < EARLY_ROUNDS:
            drawn = guesses.by_structure(problem, self.rng)
            self._found = union(self._found, drawn)
        self.age = self.age + 1
        index, label, margins, old = self._merge()
        if self.rounds > 0:
            wrong = margins < CLEARANCE
            count = int(wrong.sum())
            self.shift = self._raised(count).where(wrong, 0.9 * self.shift)
            # If the last round broke many pairs unawares, it went too far.
            known = int(wrong[old].sum())
            rash = count > 3 * known + problem.n / 20
            self.proximity *= 3 if rash else 0.5
            # The more nodes there are, the more unwatched pairs a move breaks.
            least = 0.012 if self.radius else 1e-4 * max(1, problem.n / 20_000)
            self.proximity = min(max(self.proximity, least), 0.1)

        slack, count = (margins - self.shift)[edges:], len(self.keys)
        keep = (self.age < LINGER) | (slack < 1.1)
        if count > (most := (LINGER + 1) * problem.room * problem.n):
            keep[slack.topk(count - most, sorted=False).indices] = False
        self.keys, self.age = self.keys[keep], self.age[keep]
        keep = torch.cat([keep.new_ones(edges), keep]).nonzero()[:, 0]
        self.shift = self.shift[keep]
        return index[:, keep], label[keep], margins[keep]

    def improve(self) -> None:
        """Moves all nodes."""
        watched = self._watch()
        self.rounds += 1
        if self.rounds == 1 and self.fresh and self.problem.large:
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

    def _minimize(
        self,
        index: Tensor,
        label: Tensor,
        margins: Tensor,
        wanted: Tensor,
        rows: Tensor | slice = slice(None),
    ) -> None:
        problem, (z, sign) = self.problem, self.point
        problem.tick()
        scale = _step_sizes(z, index[:, margins < wanted + 0.5])[rows]
        moves, moved = Shifts(z[rows], scale), Point(z.clone(), sign)
        if self.radius:
            reach = REACH * self.radius if self.radius > 4 else math.inf
            moves = Turns(moves.start, scale, self.radius, reach)

        def objective(u: Tensor) -> tuple[float, Callable[[], Tensor]]:
            moved.z[rows] = moves.place(u)
            logits = problem.logits(moved, index)
            short = torch.addcmul(wanted, logits, label, value=-1).relu_()

            def gradient() -> Tensor:
                at = short.nonzero()[:, 0]
                pull = -short.index_select(0, at) * label.index_select(0, at)
                pairs = torch.stack([row.index_select(0, at) for row in index])
                grad = problem.gradient(moved, pairs, pull)[rows]
                return moves.pull_back(grad).add_(u, alpha=self.proximity)

            value = float(short @ short) + self.proximity * float(u @ u)
            return value / 2, gradient

        early = self.fresh and self.rounds <= EARLY_ROUNDS
        steps = min(STEPS, EARLY_STEPS) if early else STEPS
        u = minimize(objective, z.new_zeros(moves.start.numel()), steps)
        moved.z[rows] = moves.place(u)
        self.point = moved


def _step_sizes(z: Tensor, index: Tensor) -> Tensor:
    # One over the root of each node's curvature. Hubs and leaves differ by
    # orders of magnitude, and L-BFGS does not learn that in a few steps.
    squares = z.square().mean(dim=1)
    curvature = torch.zeros_like(squares)
    curvature.index_add_(0, index.flatten(), squares[index.flip(0).flatten()])
    floor = 0.1 * torch.maximum(curvature.median(), squares.median())
    return (curvature + floor + 1e-12).rsqrt()[:, None]
