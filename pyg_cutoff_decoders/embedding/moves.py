"""How the variables of a minimisation move the nodes."""

import torch
from torch import Tensor


class Shifts:
    """Row ``i`` goes from ``start[i]`` by ``scale[i]`` times its variables."""

    def __init__(self, start: Tensor, scale: Tensor) -> None:
        self.start, self.scale = start, scale

    def place(self, u: Tensor) -> Tensor:
        return torch.addcmul(self.start, u.view_as(self.start), self.scale)

    def pull_back(self, grad: Tensor) -> Tensor:
        """From the gradient for the rows last placed, which is overwritten,
        to that for their variables."""
        return grad.mul_(self.scale).view(-1)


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
