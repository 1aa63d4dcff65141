"""From a model's logits to the log odds that a pair is among the next
links."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch import Tensor


class Scale(NamedTuple):
    """A rising function that is linear between its knots, and beyond them."""

    knots: Tensor
    values: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        knots, values = self.knots.numpy(), self.values.numpy()
        x = scores.cpu().double().numpy()
        at = knots[1:-1].searchsorted(x)
        slope = np.diff(values) / np.diff(knots)
        return torch.as_tensor(values[at] + (x - knots[at]) * slope[at])

    @staticmethod
    def adding_up_to(
        expected: float, logits: Tensor, count: Tensor
    ) -> 'Scale':
        """Returns the shift under which the chances of all pairs add up to
        ``expected``, or to nearly all of them if they are fewer. Each of the
        ``logits`` stands for ``count`` pairs."""
        x = logits[count > 0].numpy()
        weight = count[count > 0].double().numpy()
        expected = min(expected, 0.99 * weight.sum())
        shift = 0.0
        if expected > 0:
            shift = brentq(
                lambda shift: weight @ expit(x + shift) - expected,
                -x.max() - 100,
                -x.min() + 100,
            )
        knots = logits.new_tensor([0.0, 1.0])
        return Scale(knots, knots + shift)
