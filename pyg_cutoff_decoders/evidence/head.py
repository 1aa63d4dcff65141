"""The small network that turns the columns of a pair into its logit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.backend import run_kernel

#: The hidden units that a kernel takes at a time.
UNITS = 32


class Head(NamedTuple):
    """Scores the columns ``x`` of a pair as
    ``bias + x @ linear + relu(x @ hidden + offset[relation]) @ out``.

    An ``offset`` of one row serves every relation.
    """

    bias: Tensor  # []
    linear: Tensor  # [F]
    hidden: Tensor  # [F, H]
    offset: Tensor  # [R, H]
    out: Tensor  # [H]

    @staticmethod
    def from_linear(
        linear: Tensor | Sequence[float], units: int = 0, relations: int = 1
    ) -> 'Head':
        """Returns the head that scores ``x @ linear``, with idle units."""
        linear = torch.as_tensor(linear, dtype=torch.float64, device='cpu')
        return Head(
            linear.new_zeros(()),
            linear.clone(),
            linear.new_zeros(len(linear), units),
            linear.new_zeros(relations, units),
            linear.new_zeros(units),
        )

    @staticmethod
    def side_by_side(heads: Sequence['Head']) -> 'Head':
        """Returns the sum of ``heads``, which each read their own columns."""
        relations = max(len(head.offset) for head in heads)
        heads = [head.to(torch.float64) for head in heads]
        return Head(
            torch.stack([head.bias for head in heads]).sum(),
            torch.cat([head.linear for head in heads]),
            torch.block_diag(*(head.hidden for head in heads)),
            torch.cat([x.offset.expand(relations, -1) for x in heads], dim=1),
            torch.cat([head.out for head in heads]),
        )

    @property
    def is_linear(self) -> bool:
        return not self.out.any()

    def to(self, dtype: torch.dtype) -> 'Head':
        """Returns the head in ``dtype``, on the CPU."""
        return Head(*(weight.to('cpu', dtype) for weight in self))

    def times(self, factor: float, plus: float = 0.0) -> 'Head':
        """Returns the head that gives ``factor * logit + plus``."""
        head = self.to(torch.float64)
        return head._replace(
            bias=factor * head.bias + plus,
            linear=factor * head.linear,
            out=factor * head.out,
        )

    def select(self, columns: Tensor | slice, units: Tensor | slice) -> 'Head':
        """Returns the weights of some columns and units."""
        offset = self.offset[:, units]
        if (offset == offset[0]).all():
            offset = offset[:1]
        hidden = self.hidden[columns][:, units]
        return Head(
            self.bias, self.linear[columns], hidden, offset, self.out[units]
        )

    def blocks(self, relations: int = 1) -> Iterator['Head']:
        """Yields heads of exactly :obj:`UNITS` units that add up to this one.
        Each has an offset for at least so many ``relations``."""
        bias = self.bias
        linear = self.linear
        offset = self.offset.expand(max(relations, len(self.offset)), -1)
        for first in range(0, max(1, len(self.out)), UNITS):
            padding = 0, first + UNITS - len(self.out)
            units = (
                F.pad(x, padding)[..., first:]
                for x in (self.hidden, offset, self.out)
            )
            yield Head(bias, linear, *units)
            bias = torch.zeros_like(bias)
            linear = torch.zeros_like(linear)

    def score(
        self, x: Tensor, relation: Tensor | None = None, backend: str = 'auto'
    ) -> Tensor:
        """Returns the ``[Q, C]`` logits of ``[Q, C, F]`` columns, in their
        dtype. ``relation`` has an entry for each query.

        Equal columns under one relation get exactly equal logits, wherever
        they stand and whatever the shape of ``x``.
        """
        if relation is None or len(self.offset) == 1:
            relation = x.new_zeros(len(x), dtype=torch.long)
        first, *rest = self.to(x.dtype).blocks()
        return run_kernel(
            backend,
            x,
            __package__,
            lambda k: sum(
                (k.score(x, relation, block) for block in rest),
                k.score(x, relation, first),
            ),
        )
