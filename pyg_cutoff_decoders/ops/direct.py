"""The edge operator's short route: float32 on the CPU, in eager mode.

On a small graph the general route's many little steps cost more than its
kernel. This one takes only input that passes every check as it stands, and
returns None for the rest, which the general route then converts or refuses.
"""

from typing import Any

import torch
from torch import Tensor

from ..kernels.torch_backend.edge import from_copies, reference
from .backend import is_transformed, run_kernel
from .edge import differentiable_backward

_PLAIN = Tensor, torch.nn.Parameter


def direct_logits(
    z: Any, index: Any, stored: tuple[Any, ...], backend: str
) -> Tensor | None:
    """The logits of a cutoff whose values are ``stored`` as copies: see
    :func:`..kernels.torch_backend.edge.from_copies`."""
    if backend not in ('auto', 'numba') or is_transformed(z):
        return None
    if not _is_plain(index, torch.int64):
        return None
    for x in z, *stored:
        if not _is_plain(x, torch.float32):
            return None
    shape, ends = z.shape, index.shape
    if not (
        len(shape) == len(ends) == ends[0] == 2
        and shape[1:] == stored[0].shape == stored[1].shape[1:]
        and stored[2].dim() == stored[3].dim() == 1
        and torch._C._len_torch_dispatch_stack() == 0
    ):
        return None
    try:
        found = run_kernel(
            backend, z, 'edge', lambda k: k.forward_copies(z, index, stored)
        )
    except IndexError:
        return None
    if not torch.is_grad_enabled():
        return found[0]
    return _Direct.apply(z, index, *stored, (backend, *found))


def _is_plain(x: Any, dtype: torch.dtype) -> bool:
    return (
        type(x) in _PLAIN
        and x.dtype is dtype
        and x.is_cpu
        and x.layout is torch.strided
        and x.is_contiguous()
    )


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        ctx.backend, logits, ctx.values = args[-1]
        ctx.save_for_backward(*args[:2])
        # Not saved with their versions: the gradient needs the sums alone.
        ctx.stored = args[2:-1]
        return logits

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (z, index), needed = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled() or is_transformed(grad):
            saved = z, index, *ctx.stored, None
            return differentiable_backward(_twin, grad, saved, needed)
        return _first_derivatives(grad.contiguous(), z, index, ctx)


@torch.compiler.disable
def _first_derivatives(
    grad: Tensor, z: Tensor, index: Tensor, ctx: Any
) -> tuple[Tensor | None, ...]:
    to_z, *to_stored = run_kernel(
        ctx.backend, z, 'edge',
        lambda k: k.backward_copies(grad, z, index, ctx.stored, ctx.values),
    )  # fmt: skip
    return to_z, None, *to_stored, None


def _twin(z: Tensor, index: Tensor, *stored: Any) -> Tensor:
    return reference(z, None, *from_copies(*stored[:4]), index)
