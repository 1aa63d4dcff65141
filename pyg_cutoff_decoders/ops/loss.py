"""The loss operator: each graph's sum of ``softplus(logit)`` over pairs."""

from typing import Any

import torch
from torch import Tensor

from ..kernels.pairs import Pairs
from ..pairs.bands import bands
from ..pairs.space import PairSpace
from .backend import choose_backend, kernels
from .distributed import check_same_problem, sum_over_ranks


class _SoftplusSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, *rest: Any) -> Tensor:
        space, pairs, need_grad, backend, group, progress = rest
        rows = bands(pairs, left.size(1), progress=progress, group=group)
        out = kernels(backend, 'loss').softplus_sums(
            left, right, pairs, rows, need_grad
        )
        if group is not None:
            out = sum_over_ranks(out, group)
        ctx.save_for_backward(*(x.to(left.dtype) for x in out[1:]))
        ctx.graphs = space.src.graph, space.dst.graph
        return space.per_graph(out[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "'all_pairs_loss' has first derivatives only; with "
                "create_graph=True use 'sampled_loss' or 'forward_all'"
            )
        # No two graphs share a node, so each row has one factor.
        left, right = (
            saved * grad.to(saved.dtype)[graph].unsqueeze(1)
            for saved, graph in zip(ctx.saved_tensors, ctx.graphs, strict=True)
        )
        return left, right, *[None] * 6


def softplus_sums(
    left: Tensor,
    right: Tensor,
    space: PairSpace,
    pairs: Pairs,
    backend: str,
    group: Any,
    progress: bool,
) -> Tensor:
    """The float64 sums. The gradient is found in the same sweep and kept."""
    backend = choose_backend(backend, left)
    if group is not None:
        check_same_problem(left, right, pairs, group)
    need_grad = left.requires_grad or right.requires_grad
    options = need_grad and torch.is_grad_enabled(), backend, group, progress
    return _SoftplusSums.apply(left, right, space, pairs, *options)
