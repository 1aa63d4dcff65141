"""Fitting vectors of one width and signature to a graph.

A round scans all pairs for the non-edges that are nearly wrong, and then
minimises a squared hinge over those and the edges.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..edges.keys import encode, union
from . import guesses
from .lbfgs import minimize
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


class Shifts:
    """How the variables of a minimisation move the nodes: row ``i`` goes from
    ``start[i]`` by ``scale[i]`` times its variables."""

    def __init__(self, start: Tensor, scale: Tensor) -> None:
        self.start, self.scale = start, scale

    def place(self, u: Tensor) -> Tensor:
        return torch.addcmul(self.start, u.view_as(self.start), self.scale)

    def pull_back(self, grad: Tensor) -> Tensor:
        """Turns the gradient for the rows that were last placed into that for
        their variables. It overwrites its input."""
        return grad.mul_(self.scale).view(-1)


class Fit:
    """Call :meth:`restart`, then :meth:`scan` and :meth:`advance` in turn."""

    def __init__(self, problem: Problem, seed: int = 0) -> None:
        self.problem = problem
        self.rng = torch.Generator('cpu').manual_seed(seed)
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
        edges = self.problem.edges.size(1)
        #: What is added to the margin of each edge, then of each watched pair.
        self.shift = start.z.new_zeros(edges + len(self.keys))

    def scan(self) -> tuple[int, bool]:
        """Scans the pairs. Returns how many were wrong, and whether every sign
        is beyond doubt."""
        problem = self.problem
        scan = problem.scan(self.point)
        edges = (x for _, x in problem.steps(problem.edges, self.point.z))
        keys = (problem.space.key(*pairs) for pairs in edges)
        margins = torch.cat([scan.logits(x) for x in keys])
        wrong, least = int((margins <= 0).sum()), float(margins.min())
        found, crowded = [], []
        for band, logits, columns in scan.top(problem.room, WATCH):
            rows = problem.space.rows[band]
            pairs = encode(rows[:, None], columns, problem.n)
            found.append(pairs[columns >= 0])
            crowded.append(rows[logits[:, -1] > 0])
            wrong += int((logits > 0).sum())
            least = min(least, -float(logits[:, 0].max()))
            problem.tick()
        self._found, self._crowded = union(*found), torch.cat(crowded)
        self._scanned = self.point.z
        return wrong, least > CLEARANCE

    def unseen(self) -> int:
        """Returns the wrong pairs for which the last scan had no room."""
        problem = self.problem
        count = -problem.room * len(self._crowded)
        step = max(1024, 2**32 // self.point.z.numel())
        for rows in self._crowded.split(step):
            count += int(problem.scan(self.point, rows).tally(0.0).sum())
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
            least = self._least_proximity()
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
        self._minimize(*watched, 1 + self.shift)

    def advance(self, wrong: int, show: Callable[[int, int], None]) -> None:
        """Does the work between two scans. The last saw ``wrong`` pairs."""
        self.improve()

    def _least_proximity(self) -> float:
        # The more nodes there are, the more unwatched pairs a move breaks.
        return 1e-4 * max(1, self.problem.n / 20_000)

    def _moves(self, start: Tensor, scale: Tensor) -> Shifts:
        return Shifts(start, scale)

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
        moves, moved = self._moves(z[rows], scale), Point(z.clone(), sign)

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
