from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from ..inputs.checks import check_count, check_width
from ..inputs.indices import MAX_NODES
from ..ops.factors import Factors, full_dtype
from ..pickles import Portable
from .band import STRUCTURES, Band
from .base import FactorDecoder


class MultiPivotDecoder(FactorDecoder):
    r"""The multi-pivot decoder from the `"Sign Rank Limitations for Inner
    Product Graph Decoders" <https://arxiv.org/abs/2402.06662>`_ paper.

    .. math::
        \mathbf{L} = \sum_{n \ge 0} (-1)^n \, \mathbf{P}_n \mathbf{Z}_n
        \mathbf{Q}_n \mathbf{R}_n \mathbf{Z}_n^{\top} \mathbf{S}_n

    :math:`\mathbf{Z}_n` is the :math:`n`-th block of columns of :obj:`z`,
    which has shape :obj:`[N, channels]`. The other matrices are learned, are
    stored as bands, and start as the identity. Each is :obj:`"identity"`,
    :obj:`"diagonal"`, :obj:`"upper"` or :obj:`"lower"` (bidiagonal), or
    :obj:`"tridiagonal"`.

    Args:
        channels (int or List[int]): The width of :obj:`z`, split evenly with
            the remainder going to the first blocks, or the blocks' widths.
        num_pivots (int, optional): The number of blocks. A list of widths
            overrides the default. (default: :obj:`2`)
        inner (str or (str, str), optional): The structure of
            :math:`\mathbf{Q}` and :math:`\mathbf{R}`. A single
            :obj:`"diagonal"` learns one matrix, not two.
            (default: :obj:`"diagonal"`)
        outer (str or (str, str), optional): The structure of
            :math:`\mathbf{P}` and :math:`\mathbf{S}`. Any but the identity
            ties the decoder to one graph and its node order, so it refuses
            batches and bipartite graphs. (default: :obj:`"identity"`)
        num_nodes (int, optional): The size of the outer matrices.
            (default: :obj:`None`)
        symmetric (bool, optional): If set to :obj:`True`, scores
            :math:`(\mathbf{L} + \mathbf{L}^{\top}) / 2`. Otherwise scores
            :math:`\mathbf{L}`, for directed graphs. (default: :obj:`True`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: :obj:`"auto"`)
    """

    __constants__ = [*FactorDecoder.__constants__, '_in_place']
    __jit_unused_properties__ = ['factors_in_place']

    def __init__(
        self,
        channels: int | Sequence[int],
        num_pivots: int = 2,
        *,
        inner: str | tuple[str, str] = 'diagonal',
        outer: str | tuple[str, str] = 'identity',
        num_nodes: int | None = None,
        symmetric: bool = True,
        backend: str = 'auto',
    ) -> None:
        widths = block_widths(channels, num_pivots)
        super().__init__(sum(widths), backend=backend)
        q, r = _structures(inner, 'inner')
        p, s = _structures(outer, 'outer')
        if inner == 'diagonal':
            r = 'identity'
        self.widths, self.num_pivots = widths, len(widths)
        self.inner, self.outer = inner, outer
        self.symmetric = bool(symmetric)
        self.row_wise = p == s == 'identity'
        if num_nodes is not None:
            num_nodes = check_count(num_nodes, 'num_nodes', 1, MAX_NODES)
        elif not self.row_wise:
            raise ValueError(
                f"outer={outer!r} needs 'num_nodes', the size of its matrices"
            )
        self.num_nodes = num_nodes
        self._in_place = self.row_wise and (
            {q, r} <= {'identity', 'diagonal'} or max(widths) == 1
        )
        if self._in_place and not symmetric:
            raise ValueError(
                f'symmetric=False cannot learn a direction with '
                f'inner={inner!r}, outer={outer!r} and blocks of widths '
                f"{widths}; use inner='tridiagonal', with blocks at least "
                f'two wide'
            )
        self.pivots: Any = ModuleList(
            _Pivot((-1.0) ** k, width, num_nodes or 0, (p, q, r, s))
            for k, width in enumerate(widths)
        )

    @property
    def factors_in_place(self) -> bool:  # type: ignore[override]
        return self._in_place

    def compute_factors(self, z: Tensor) -> Factors:
        if self._in_place:
            like = _ones(z)
            weights = [pivot.diagonal(like) for pivot in self.pivots]
            return Factors(z, None, torch.cat(weights))
        z = _prepare(z, None if self.row_wise else self.num_nodes)
        blocks = z.split(self.widths, dim=1)
        lefts, rights, signs = [], [], []
        for k, pivot in enumerate(self.pivots):
            left, right = pivot(blocks[k])
            lefts.append(left)
            rights.append(right)
            signs.append(z.new_full([pivot.width], pivot.sign))
        a = torch.cat(lefts, 1)
        b = torch.cat(rights, 1)
        sign = torch.cat(signs)
        if not self.symmetric:
            return Factors(a, b, sign)
        # (a b' + b a') / 2 as a difference of squares: one factor serves both
        # ends, so the two directions of a pair agree bit for bit.
        both = torch.cat([a + b, a - b], dim=1)
        return Factors(both, None, torch.cat([sign, -sign]) / 4)

    def __repr__(self) -> str:
        even = block_widths(sum(self.widths), self.num_pivots)
        options = self._describe(
            num_pivots=(self.num_pivots, None),
            inner=(self.inner, 'diagonal'),
            outer=(self.outer, 'identity'),
            num_nodes=(self.num_nodes, None),
            symmetric=(self.symmetric, True),
        ).partition(', ')[2]
        channels = self.channels if self.widths == even else self.widths
        return f'{type(self).__name__}({channels}, {options})'


class _Pivot(Module, Portable):
    """One term of the sum."""

    def __init__(
        self, sign: float, width: int, nodes: int, forms: tuple[str, ...]
    ) -> None:
        super().__init__()
        p, q, r, s = forms
        self.sign, self.width = sign, width
        self.p, self.q = Band(nodes, p), Band(width, q)
        self.r, self.s = Band(width, r), Band(nodes, s)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the two factors, ``P Z Q`` and ``S' Z R'``."""
        return self.p(self.q(z).t(), True).t(), self.s(self.r(z, True).t()).t()

    def diagonal(self, like: Tensor) -> Tensor:
        """Returns the signed diagonal of ``Q R``, where both are diagonal."""
        return self.r(self.q(like.new_full([1, self.width], self.sign)))[0]


def _ones(z: Tensor) -> Tensor:
    return z.new_ones([1], dtype=full_dtype(z))


def _prepare(z: Tensor, num_nodes: int | None) -> Tensor:
    if num_nodes is not None and not torch.jit.is_tracing():
        if z.size(0) != num_nodes:
            raise ValueError(
                f"'z' has {z.size(0)} rows, but the outer matrices tie this "
                f'decoder to one graph of num_nodes={num_nodes}'
            )
    return z.to(full_dtype(z))


torch.fx.wrap('_ones')
torch.fx.wrap('_prepare')


def block_widths(
    channels: Any, num_pivots: int, name: str = 'channels'
) -> list[int]:
    """Returns the width of each pivot's block."""
    count = check_width(num_pivots, 'num_pivots')
    if isinstance(channels, (list, tuple)):
        if not channels or count not in (2, len(channels)):
            raise ValueError(
                f"'{name}' must list one width for each of the "
                f'num_pivots={count} blocks (got {channels})'
            )
        return [check_width(width, name) for width in channels]
    if check_width(channels, name) < count:
        raise ValueError(
            f"'{name}' must be at least num_pivots={count}, to give each "
            f'block a column (got {channels})'
        )
    width, rest = divmod(int(channels), count)
    return [width + (k < rest) for k in range(count)]


def _structures(value: Any, name: str) -> tuple[str, str]:
    pair = value if isinstance(value, (tuple, list)) else (value, value)
    if len(pair) != 2 or any(part not in list(STRUCTURES) for part in pair):
        raise ValueError(
            f"'{name}' must be one of {tuple(STRUCTURES)}, or a pair of them "
            f'(got {value!r})'
        )
    return pair[0], pair[1]
