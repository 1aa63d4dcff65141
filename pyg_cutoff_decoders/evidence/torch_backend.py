"""The head, in plain PyTorch."""

from torch import Tensor


def score(x: Tensor, group: Tensor, head: tuple[Tensor, ...]) -> Tensor:
    """Returns the ``[Q, C]`` scores of ``[Q, C, F]`` columns."""
    bias, linear, hidden, offset, out = head
    # The rounding of a matrix product could differ between equal rows.
    units = offset[group, None].repeat(1, x.size(1), 1)
    scores = bias.repeat(x.shape[:2])
    for k, column in enumerate(x.unbind(dim=2)):
        scores += column * linear[k]
        units += column[..., None] * hidden[k]
    for k, unit in enumerate(units.relu_().unbind(dim=2)):
        scores += unit * out[k]
    return scores
