import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.functional import pad

from ..inputs.checks import check_device
from ..pickles import Portable

torch.fx.wrap('check_device')

STRUCTURES = {
    'identity': (),
    'diagonal': ('main',),
    'upper': ('main', 'upper'),
    'lower': ('main', 'lower'),
    'tridiagonal': ('main', 'upper', 'lower'),
}


class Band(Module, Portable):
    """A banded square matrix, stored as its difference from the identity,
    to which weight decay therefore pulls it."""

    def __init__(self, size: int, structure: str) -> None:
        super().__init__()
        lengths = {'main': size, 'upper': size - 1, 'lower': size - 1}
        for name, length in lengths.items():
            wanted = name in STRUCTURES[structure] and length > 0
            value = Parameter(torch.zeros(length)) if wanted else None
            self.register_parameter(name, value)

    main: Tensor | None
    upper: Tensor | None
    lower: Tensor | None

    def reset_parameters(self) -> None:
        for band in self.parameters():
            torch.nn.init.zeros_(band)

    def forward(self, x: Tensor, transpose: bool = False) -> Tensor:
        """Returns ``x @ self``, or ``x @ self.T``."""
        main, above, below = self.main, self.upper, self.lower
        if transpose:
            above, below = below, above
        if main is None:
            return x
        # torch 2.11 cannot export an integer plus a parameter to ONNX.
        out = check_device(main, 'band', x) * (1.0 + main.to(x.dtype))
        if above is not None:
            out = out + pad(x[:, :-1] * above, [1, 0])
        if below is not None:
            out = out + pad(x[:, 1:] * below, [0, 1])
        return out
