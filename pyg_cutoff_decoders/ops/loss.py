"""The loss operators. Each finds its gradient in its sweep, and keeps it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..kernels.pairs import Pairs, Sweep
from ..kernels.torch_backend.loss import softplus
from ..pairs.bands import bands
from ..pairs.space import PairSpace
from .backend import run_kernel
from .distributed import check_same_problem, sum_over_ranks


def _needs_grad(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def _refuse_second(name: str) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"'{name}' has first derivatives only; with create_graph=True use "
            f"'sampled_loss' or 'forward_all'"
        )


class _PairSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, *rest: Any) -> Tensor:
        space, pairs, need_grad, square, backend, group, progress = rest

        def work(kernels: Any) -> Any:
            rows = bands(pairs, left.size(1), progress=progress, group=group)
            sweep = Sweep(left, right, pairs, rows)
            return kernels.row_sums(sweep, need_grad, square)

        out = run_kernel(backend, left, 'loss', work)
        if group is not None:
            out = sum_over_ranks(out, group)
        ctx.save_for_backward(*(x.to(left.dtype) for x in out[1:]))
        ctx.space = space
        return space.per_graph(out[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second('all_pairs_loss')
        (left, right), space = ctx.saved_tensors, ctx.space
        a = b = grad.to(left.dtype)
        if space.batched:  # No two graphs share a node.
            a, b = a[space.src.graph, None], b[space.dst.graph, None]
        return left * a, right * b, *[None] * 7


def pair_sums(
    left: Tensor,
    right: Tensor,
    space: PairSpace,
    pairs: Pairs,
    backend: str,
    group: Any,
    progress: bool,
    square: bool = False,
) -> Tensor:
    """Returns each graph's float64 sum of the softplus, or the square, of its
    pairs' logits."""
    if group is not None:
        check_same_problem(left, right, pairs, group)
    options = _needs_grad(left, right), square, backend, group, progress
    return _PairSums.apply(left, right, space, pairs, *options)


class Contest(NamedTuple):
    """Links, in order of row, and the negatives of each row."""

    negatives: Pairs
    owner: Tensor
    #: Where each row's links begin. On the host, which cuts the rows.
    ptr: np.ndarray


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, anchor: Tensor, *rest: Any
    ) -> Tensor:
        (negatives, owner, ptr), need_grad, backend = rest

        def weigh(rows: slice, sums: Tensor) -> Tensor:
            links = slice(ptr[rows.start], ptr[rows.stop])
            row = owner[links] - rows.start
            lost = (sums[row] - anchor[links]).sigmoid_()
            return torch.zeros_like(sums).index_add_(0, row, lost)

        def work(kernels: Any) -> Any:
            rows = bands(negatives, left.size(1), least=512)
            sweep = Sweep(left, right, negatives, rows)
            return kernels.log_sum_exp(sweep, weigh if need_grad else None)

        sums, *grads = run_kernel(backend, left, 'loss', work)
        gap = sums[owner] - anchor
        ctx.save_for_backward(*grads, -gap.sigmoid())
        return softplus(gap).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second('softmax_loss')
        return *(x * grad.to(x.dtype) for x in ctx.saved_tensors), *[None] * 3


def softmax_sum(
    left: Tensor, right: Tensor, anchor: Tensor, contest: Contest, backend: str
) -> Tensor:
    """Returns the sum over links of ``softplus(logsumexp(negatives) -
    anchor)``."""
    options = contest, _needs_grad(left, right), backend
    return _Softmax.apply(left, right, anchor.double(), *options)
