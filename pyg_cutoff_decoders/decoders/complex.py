import torch
from torch import Tensor

from ..ops.factors import Factors
from .base import FactorDecoder


class ComplexInnerProductDecoder(FactorDecoder):
    r"""The complex decoder from the `"Sign Rank Limitations for Inner Product
    Graph Decoders" <https://arxiv.org/abs/2402.06662>`_ paper.

    .. math::
        \mathrm{Re}(\mathbf{Z} \mathbf{Z}^{\top}) =
        \mathrm{Re}\,\mathbf{Z} \, \mathrm{Re}\,\mathbf{Z}^{\top} -
        \mathrm{Im}\,\mathbf{Z} \, \mathrm{Im}\,\mathbf{Z}^{\top}

    There is no conjugate, and there are no parameters. :obj:`z` is complex of
    shape :obj:`[N, f]`, or real of shape :obj:`[N, 2 * f]` and laid out as
    :obj:`[real | imaginary]`. :meth:`GAE.test` and :meth:`VGAE.encode` need
    the real form.

    Args:
        backend (str, optional): See :class:`FactorDecoder`.
            (default: :obj:`"auto"`)
    """

    symmetric = True
    row_wise = True
    factors_in_place = True
    accepts_complex = True

    def __init__(self, *, backend: str = 'auto') -> None:
        super().__init__(backend=backend)

    def compute_factors(self, z: Tensor) -> Factors:
        parts = _real_form(z)
        return Factors(parts[0], None, parts[1])


def _real_form(z: Tensor) -> tuple[Tensor, Tensor]:
    if z.is_complex():  # A view, in which the two parts alternate.
        real = torch.view_as_real(z.resolve_conj()).flatten(1)
        ones = real.new_ones([z.size(1)])
        return real, torch.stack([ones, -ones], dim=1).flatten()
    if not torch.jit.is_tracing() and z.size(1) % 2 != 0:
        raise ValueError(
            f"A real 'z' must have an even width, laid out as [real | "
            f'imaginary] (got {z.size(1)} columns)'
        )
    ones = z.new_ones([z.size(1) // 2])
    return z, torch.cat([ones, -ones])


torch.fx.wrap('_real_form')
