"""The head, on the CPU.

The 32 hidden units of a pair are the lanes of one vector. Every pair goes
through the same operations, so equal columns get equal scores.
"""

from typing import Any

from numpy import ndarray
from torch import Tensor

from ..kernels.numba_backend.runtime import arrays, inline, kernel
from ..kernels.numba_backend.simd import fma, larger, load, splat, total
from ..kernels.numba_backend.threads import run_in_turn

_UNITS = 32


@inline
def _finish(x: ndarray, at: int, units: Any, head: Any) -> float:
    linear, out = head[1], head[4]
    sums = larger(units, splat(x, 0, _UNITS)) * load(out, 0, _UNITS, _UNITS)
    for k in range(0, len(linear), _UNITS):
        left = len(linear) - k
        weights = load(linear, k, left, _UNITS)
        sums = fma(load(x, at + k, left, _UNITS), weights, sums)
    return total(sums) + head[0][()]


@inline
def score_rows(
    x: ndarray, count: int, group: int, head: Any, scores: ndarray
) -> None:
    """Writes the scores of the first ``count`` rows of the C-contiguous
    ``[C, F]`` columns into ``scores``. Other kernels may call it, with
    ``head = arrays(head.to(x))``."""
    width, hidden, last = x.shape[1], head[2], count - 1
    offset = load(head[3], group * _UNITS, _UNITS, _UNITS)
    # Four rows share each load of the weights. Near the end, some of the four
    # are the same row.
    for i in range(0, count, 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        xi, xj, xk, xm = x[i], x[j], x[k], x[m]
        a = b = c = d = offset
        for f in range(width):
            weights = load(hidden, f * _UNITS, _UNITS, _UNITS)
            a = fma(splat(x, xi[f], _UNITS), weights, a)
            b = fma(splat(x, xj[f], _UNITS), weights, b)
            c = fma(splat(x, xk[f], _UNITS), weights, c)
            d = fma(splat(x, xm[f], _UNITS), weights, d)
        scores[i] = _finish(x, i * width, a, head)
        scores[j] = _finish(x, j * width, b, head)
        scores[k] = _finish(x, k * width, c, head)
        scores[m] = _finish(x, m * width, d, head)


@kernel
def _score(x: ndarray, group: ndarray, head: Any, scores: ndarray) -> None:
    for q in range(len(x)):
        score_rows(x[q], x.shape[1], group[q], head, scores[q])


def score(x: Tensor, group: Tensor, head: tuple[Tensor, ...]) -> Tensor:
    """Returns the ``[Q, C]`` scores of ``[Q, C, F]`` columns."""
    scores = x.new_empty(x.shape[:2])
    columns, groups, out = arrays([x, group, scores])
    weights = arrays(head)
    run_in_turn(
        lambda part: _score(columns[part], groups[part], weights, out[part]),
        len(x),
        grain=1 + 4096 // max(1, x.size(1)),
    )
    return scores
