"""The form in which ``CutoffDecoder`` stores its weight, cone and bias.

An optimiser has one rate for all parameters, and these three need their own.
So each is its start plus a function of several stored copies, which begin at
zero. Adam moves every copy at its full rate, and SGD moves each by its small
share of the gradient. ``docs/method.md`` gives the reason for each speed.

    weight, cone = start + mean(copies)
    bias = start + copies[0] / 2 + ramp(mean(copies[1:]))
"""

from torch import Tensor
from torch.nn.functional import softplus

COPIES, BIAS_COPIES = 16, 900
#: The ramp is nearly flat within ``OFFSET / SHARPNESS`` of zero. Beyond that
#: its slope is ``SLOPE``.
SLOPE, SHARPNESS, OFFSET = 30.0, 32.0, 7.25


def ramp(
    mean: Tensor,
    slope: float = SLOPE,
    sharpness: float = SHARPNESS,
    offset: float = OFFSET,
) -> Tensor:
    # TorchScript cannot read global constants, and so they are defaults.
    up = softplus(sharpness * mean - offset, threshold=40)
    down = softplus(-sharpness * mean - offset, threshold=40)
    return (up - down) * (slope / sharpness)


def ramp_slope(mean: Tensor) -> Tensor:
    """Returns the derivative of :func:`ramp`."""
    up, down = SHARPNESS * mean - OFFSET, -SHARPNESS * mean - OFFSET
    return SLOPE * (up.sigmoid() + down.sigmoid())


def from_copies(
    start: Tensor,
    weights: Tensor | None,
    cones: Tensor | None,
    biases: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Returns the weight, the cone and the bias. ``start`` holds the starts of
    all three, in that order."""
    weight = start[:-2] if weights is None else start[:-2] + weights.mean(0)
    cone = None if cones is None else start[-2] + cones.mean()
    if biases is None:
        return weight, cone, None
    return weight, cone, start[-1] + biases[0] / 2 + ramp(biases[1:].mean())


def bias_as_copies(bias: Tensor, like: Tensor) -> Tensor:
    """Returns copies that stand for a float64 ``bias``, from a start of 0."""
    mean = (bias / SLOPE + bias.sign() * (OFFSET / SHARPNESS)).to(like.dtype)
    copies = mean.repeat(BIAS_COPIES)
    copies[0] = 2 * (bias - ramp(mean.double()))
    return copies.to(like.device)
