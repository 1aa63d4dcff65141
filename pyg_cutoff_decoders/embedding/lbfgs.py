"""L-BFGS in compact form (Byrd, Nocedal and Schnabel, 1994).

A step reads the history in two matrix-vector products. ``torch.optim.LBFGS``
makes four small calls for each entry, which cost more than our objective.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

MEMORY = 8

#: From a flat point to its value, and to a function that gives its gradient.
Objective = Callable[[Tensor], tuple[float, Callable[[], Tensor]]]


def minimize(objective: Objective, x: Tensor, steps: int) -> Tensor:
    """Returns the point after at most ``steps`` steps from ``x``. The first
    step assumes that the Hessian is near the identity."""
    # Slot `k` holds a step in row `2 * k`, and the gradient's change after it.
    history = x.new_empty(2 * MEMORY, len(x))
    sy, yy = np.zeros((2, MEMORY, MEMORY))
    dots = np.zeros((MEMORY, 2))  # Of the history with the gradient.
    value, gradient = objective(x)
    grad, stored = gradient(), 0
    for _ in range(steps):
        used = min(stored, MEMORY)
        direction = -grad
        if stored:
            order = np.arange(stored - used, stored) % MEMORY
            scale, mix = _mixture(sy, yy, dots, order)
            rows, weights = history[: 2 * used], torch.from_numpy(mix).to(x)
            direction.addmv_(rows.T, weights, beta=scale, alpha=-1)
        slope, length = float(grad @ direction), 1.0
        while slope < 0 and length > 1e-6:
            moved = x.add(direction, alpha=length)
            reached, gradient = objective(moved)
            if reached <= value + 1e-4 * length * slope:
                break
            length *= 0.3
        else:
            break
        x, value, old, grad = moved, reached, grad, gradient()

        k, used = stored % MEMORY, min(stored + 1, MEMORY)
        torch.mul(direction, length, out=history[2 * k])
        change = torch.sub(grad, old, out=history[2 * k + 1])
        dots[k] = length * slope, float(change @ old)
        now = (history[: 2 * used] @ grad).view(-1, 2).numpy(force=True)
        sy[:used, k], yy[:used, k] = (now - dots[:used]).T
        yy[k], dots[:used] = yy[:, k], now
        # Where the objective curved downward, the history starts afresh.
        stored = stored + 1 if min(sy[k, k], yy[k, k]) > 0 else 0
    return x


def _mixture(
    sy: np.ndarray, yy: np.ndarray, dots: np.ndarray, order: np.ndarray
) -> tuple[float, np.ndarray]:
    # The inverse Hessian times the gradient, as a multiple of the gradient
    # and a weight for each row of the history. `order` is oldest first.
    upper, yy = np.triu(sy[order][:, order]), yy[order][:, order]
    scale, inverse = upper[-1, -1] / yy[-1, -1], np.linalg.inv(upper)
    a = inverse @ dots[order, 0]
    b = upper.diagonal() * a + scale * (yy @ a - dots[order, 1])
    mix = np.empty((len(order), 2))
    mix[order, 0], mix[order, 1] = inverse.T @ b, -scale * a
    return scale, mix.ravel()
