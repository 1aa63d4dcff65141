"""Fitting the weights with which a counted term and a decoder add up."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from .head import NORMALISATION

#: The mix, the scale and the offset before calibration.
START = 0.3, 1.0, 0.0

#: From the logits of a sample to its mean loss, and the gradient of that.
Loss = Callable[[Tensor], tuple[float, Tensor]]


def fit_mix(loss: Loss, terms: Tensor, num_links: int) -> Tensor:
    """Returns a weight for each of the two columns of ``terms``, neither below
    0, and an offset. With few links they stay near :obj:`START`."""
    spread = terms.std(dim=0).nan_to_num().clamp(min=1e-30)
    mean = terms.mean(dim=0) / spread
    x = torch.cat([terms / spread - mean, torch.ones_like(terms[:, :1])], 1)
    prior = x.new_tensor(START)
    prior[:2] *= spread
    pull = x.new_tensor([0.1, 0.1, 1e-3]) / num_links

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        gap = torch.from_numpy(point) - prior
        value, slope = loss(x @ torch.from_numpy(point))
        value += float(gap @ (pull * gap)) / 2
        return value, (slope.to(x) @ x + pull * gap).numpy()

    bounds = [(0, None), (0, None), (None, None)]
    found = minimize(
        objective, np.zeros(3), jac=True, method='L-BFGS-B', bounds=bounds
    )
    weights = torch.from_numpy(found.x)
    weights[2] -= mean @ weights[:2]
    weights[:2] /= spread
    return weights


def softmax_loss(log_count: Tensor) -> Loss:
    """Returns the sampled softmax that a head is fitted under. It takes the
    logit of each query's answer, followed by those of its negatives, whose
    ``[Q, C]`` corrections are ``log_count``."""
    log_count = torch.nn.functional.pad(log_count.double(), (1, 0))

    def loss(logits: Tensor) -> tuple[float, Tensor]:
        scores = logits.view_as(log_count) + log_count
        log_total = scores.logsumexp(dim=1, keepdim=True)
        value = log_total - scores[:, :1] + NORMALISATION * log_total.square()
        slope = (scores - log_total).exp() * (
            1 + 2 * NORMALISATION * log_total
        )
        slope[:, 0] -= 1
        return float(value.mean()), slope.flatten() / len(scores)

    return loss
