"""Which fits to try. No decision depends on the clock, so a seed repeats."""

import math
from collections.abc import Callable, Iterator

import torch

from . import large, starts
from .problem import Point, Problem
from .solver import Fit

#: One channel in this many is kept negative, however weak.
SPARE = 6


class Search:
    """Solves at a generous width, then sheds channels until it stalls.

    A narrow fit does far better from a wider solution than from noise.

    Args:
        problem: The graph.
        channels: A width to stop at. Wider points are then not results.
        seed: For the starts.
        show: Is told the width and the wrong pairs after each scan.
    """

    def __init__(
        self,
        problem: Problem,
        channels: int | None,
        seed: int,
        show: Callable[[int, int], None],
    ) -> None:
        self.problem, self.channels, self.show = problem, channels, show
        kind = large.LargeFit if problem.n >= large.LARGE else Fit
        self.fit = kind(problem, seed)
        self.rng = self.fit.rng
        zeros = problem.edges.new_zeros(problem.n, 1, dtype=torch.float32)
        #: The fewest wrong pairs, then the narrowest point. Always true.
        self.best = problem.edges.size(1), Point(zeros, zeros.new_ones(1))

    def run(self, start: Point | None = None) -> None:
        if (point := starts.one_channel(self.problem)) is not None:
            self.best = 0, point
            return
        n, edges = self.problem.n, self.problem.edges.size(1)
        # A graph and its complement are equally hard.
        degree = 2 * min(edges, n * (n - 1) // 2 - edges) / n
        # Spare channels save rounds, which on a large graph are dear.
        width = min(n, max(12 + int(2 * degree), min(32, n // 50)), 256)
        target = self.channels or 2
        if start is None and (self.channels or width) < width:
            if self._solve(self._scattered(target)):
                return
        point = self._scattered(width) if start is None else start
        while not self._solve(point):
            if point.width > n:
                return
            signs = [1.0, -1.0] * math.ceil(point.width / 4)
            point = starts.widen(self.fit.point, signs, self.rng)
        point = self._descend(target)
        if self.channels is not None and point.width > target:
            self._solve(starts.take(point, list(range(target))))

    def _scattered(self, width: int) -> Point:
        # The more channels a graph needs, the more of them are negative. A
        # surplus goes as the weakest channels are shed.
        negative = max(1, int(width * min(0.45, 0.25 + width / 640)))
        make = starts.smoothed if width >= 12 else starts.scattered
        return make(self.problem, width, negative, self.rng)

    def _descend(self, target: int) -> Point:
        point = starts.principal(self.fit.point)
        stride = max(1, point.width // 8)
        while point.width > target:
            width = max(target, point.width - stride)
            if any(map(self._solve, self._narrower(point, width))):
                point = starts.principal(self.fit.point)
                if self.fit.rounds > 8:
                    stride //= 2
            elif width == point.width - 1:
                break
            else:
                stride = (point.width - width) // 2
            stride = max(1, min(stride, point.width // 8))
        return point

    def _narrower(self, point: Point, width: int) -> Iterator[Point]:
        # A wide fit hardly uses negative channels, but a narrow one may need
        # them, and no fit grows a new one. So a few are spared for later.
        spared = (point.sign < 0).nonzero().flatten().tolist()
        spared = spared[: width // SPARE if width > 12 else 0]
        order = sorted(range(point.width), key=lambda k: k not in spared)
        point = starts.take(point, order)
        strongest = list(range(width))
        yield starts.take(point, strongest)
        if width < point.width - 1:
            return
        # The weakest column of the other sign goes instead.
        others = (point.sign != point.sign[-1]).nonzero().flatten().tolist()
        if len(others) > 1:
            strongest[others[-1]] = width
            yield starts.take(point, strongest)
        if 3 <= width <= min(16, self.problem.n):
            yield starts.laid_out(self.problem, width, self.rng)

    def _solve(self, start: Point) -> bool:
        fit, record, since = self.fit, math.inf, 0
        fit.restart(start)
        while True:
            wrong, clear = fit.scan()
            self.show(start.width, wrong)
            self._offer(wrong)
            if clear:
                return True
            since += 1
            if fit.rounds > 0 and wrong < 0.9 * record:
                record, since = wrong, 0
            # The last few pairs take longest, and are the most likely to give.
            near = record <= 4 + self.problem.edges.size(1) / 100
            if since >= (25 if near else 8):
                return wrong == 0
            fit.advance(wrong, self.show)

    def _offer(self, seen: int) -> None:
        point, best = self.fit.point, (self.best[0], self.best[1].width)
        if point.width > (self.channels or math.inf):
            return
        if (seen, point.width) <= best:
            wrong = seen + self.fit.unseen()
            if (wrong, point.width) <= best:
                self.best = wrong, point
