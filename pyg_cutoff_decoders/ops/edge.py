"""The edge operator: logits of listed pairs, and their gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..inputs.checks import check_edge_index, check_range
from ..kernels.torch_backend.edge import reference
from .backend import check_runs, is_transformed, run_kernel
from .factors import Factors, check_factors, full_dtype

# Registered operators are what `torch.compile` can put in a graph.
_library = torch.library.Library('pyg_cutoff_decoders', 'DEF')
_library.define(
    'edge_forward(Tensor left, Tensor? right, Tensor weight, Tensor? cone, '
    'Tensor? bias, Tensor index, str backend) -> Tensor'
)
_library.define(
    'edge_backward(Tensor grad, Tensor left, Tensor? right, Tensor weight, '
    'Tensor? cone, Tensor index, str backend) '
    '-> (Tensor, Tensor, Tensor, Tensor)'
)


def _dense(tensors: list[Any]) -> list[Any]:
    return [None if t is None else t.contiguous() for t in tensors]


def _forward(*args: Any) -> Tensor:
    *tensors, backend = args
    dense = _dense(tensors)
    return run_kernel(backend, dense[0], 'edge', lambda k: k.forward(*dense))


def _backward(*args: Any) -> tuple[Tensor, ...]:
    *tensors, backend = args
    dense = _dense(tensors)
    left, right, *rest = run_kernel(
        backend, dense[0], 'edge', lambda k: k.backward(*dense)
    )
    # An operator's outputs may not share memory.
    return left, left.new_empty(0) if tensors[2] is None else right, *rest


_library.impl('edge_forward', _forward, 'CompositeExplicitAutograd')
_library.impl('edge_backward', _backward, 'CompositeExplicitAutograd')
_forward_op = torch.ops.pyg_cutoff_decoders.edge_forward.default
_backward_op = torch.ops.pyg_cutoff_decoders.edge_backward.default


@torch.library.register_fake(_forward_op, lib=_library)
def _fake_forward(left: Tensor, *rest: Any) -> Tensor:
    return left.new_empty(rest[-2].size(1))


@torch.library.register_fake(_backward_op, lib=_library)
def _fake_backward(
    grad: Tensor, left: Tensor, right: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    shapes = [left.shape, 0 if right is None else right.shape]
    shapes += [rest[0].shape, rest[0].shape[:-1]]
    return tuple(left.new_empty(shape) for shape in shapes)


class _EdgeLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        *tensors, ctx.backend = args
        ctx.save_for_backward(*tensors)
        return _forward_op(*args)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled() or is_transformed(grad):
            return differentiable_backward(reference, grad, saved, needed)
        left, right, weight, cone, _, index = saved
        grads = _backward_op(
            grad, left, right, weight, cone, index, ctx.backend
        )
        grads = (*grads, grad.sum() if needed[4] else None, None, None)
        return tuple(g if needed[k] else None for k, g in enumerate(grads))


def differentiable_backward(
    twin: Callable[..., Tensor],
    grad: Tensor,
    saved: tuple[Any, ...],
    needed: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    """The gradients of ``twin(*saved)``, through plain torch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, or an input computed from another would count twice.
        inputs: list[Any] = [t if t is None else t.view_as(t) for t in saved]
        out = twin(*inputs)
    wanted = [t for k, t in enumerate(inputs) if needed[k]]
    found = torch.autograd.grad(out, wanted, grad, create_graph=create_graph)
    grads = iter(found)
    return tuple(next(grads) if need else None for need in needed)


def explain_index_error(index: Tensor, n: int, m: int) -> None:
    """Raises an ``IndexError`` that names the culprit, if there is one."""
    check_range(index[0], 'edge_index[0]', n, lowest=-n)
    check_range(index[1], 'edge_index[1]', m, lowest=-m)


def _dispatch(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
    backend: str,
) -> Tensor:
    check_runs(backend, left)
    if is_transformed(left) or left.is_meta:
        _refuse_kernel(backend)
        return reference(left, right, weight, cone, bias, index)
    if backend in ('auto', 'torch') and not torch.compiler.is_compiling():
        # A kernel would copy every row of such an input to score a few. No
        # other input is too small: one call costs less than the twin's many.
        for x in (left,) if right is None else (left, right):
            copies = x.dtype != weight.dtype or not x.is_contiguous()
            if copies and 8 * index.size(1) < x.size(0):
                return reference(left, right, weight, cone, bias, index)
    if right is left:
        right = None
    right = None if right is None else right.to(weight.dtype)
    args = left.to(weight.dtype), right, weight, cone, bias, index, backend
    if torch.is_grad_enabled():
        return _EdgeLogits.apply(*args)
    return _forward_op(*args)


def _refuse_kernel(backend: str) -> None:
    if backend != 'auto' and backend != 'torch':
        raise RuntimeError(
            f"backend='{backend}' cannot run under scripting, tracing, "
            f'export, forward-mode AD or function transforms, or on a tensor '
            f"subclass; use backend='auto'"
        )


def _dispatch_with_reason(*args: Any) -> Tensor:
    try:
        return _dispatch(*args)
    except (IndexError, RuntimeError):  # `index_select` raises either.
        left, right, weight, *_, index, _ = args
        if not left.is_cpu or is_transformed(left):
            raise
        m = len(left if right is None else right)
        explain_index_error(index, len(left), m)
        if weight.dim() == 2:
            check_range(index[2], 'edge_type', len(weight), noun='relations')
        raise


def _score(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
    backend: str,
) -> Tensor:
    dtype = full_dtype(left, right)
    weight = weight.to(dtype)
    cone = None if cone is None else cone.to(dtype)
    bias = None if bias is None else bias.to(dtype)
    if torch.jit.is_scripting():
        _refuse_kernel(backend)
        return reference(left, right, weight, cone, bias, index)
    return _dispatch_with_reason(
        left, right, weight, cone, bias, index, backend
    )


def score_triples(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    triples: Tensor,
    backend: str,
) -> Tensor:
    """:func:`score_edges`, with a row of ``weight`` and a ``cone`` for each
    relation. ``triples`` has the relations as its third row."""
    return _score(left, right, weight, cone, None, triples, backend)


def score_edges(factors: Factors, index: Tensor, backend: str) -> Tensor:
    """:func:`edge_logits` of a checked ``index``, in at least float32."""
    if not torch.jit.is_scripting():
        factors = check_factors(factors)
    left, right, weight, left_scale, right_scale, bias, cone = factors
    dtype = full_dtype(left, right)
    if weight is None:
        weight = torch.ones(left.size(1), dtype=dtype, device=left.device)
    out = _score(left, right, weight, cone, bias, index, backend)
    if left_scale is not None:
        if right_scale is None:
            right_scale = left_scale
        a, b = left_scale[index[0]], right_scale[index[1]]
        out = out + a.to(dtype) * b.to(dtype)
    return out


def edge_logits(
    factors: Factors, edge_index: Tensor, backend: str = 'auto'
) -> Tensor:
    r"""Evaluates :obj:`factors` on the node pairs in :obj:`edge_index`.

    :obj:`edge_logits(Factors(z, weight=c), edge_index)` gives the entries of
    :math:`\mathbf{Z} \mathbf{C} \mathbf{Z}^{\top}` that
    :obj:`(z[edge_index[0]] * z[edge_index[1]] * c).sum(dim=1)` gives, with
    no :obj:`[E, r]` intermediate in either the forward or the backward pass.
    Every part of :obj:`factors` is differentiable.

    Args:
        factors (Factors): The matrix of logits.
        edge_index (torch.Tensor): The pairs, of shape :obj:`[2, E]`.
        backend (str, optional): :obj:`"auto"`, :obj:`"torch"`,
            :obj:`"numba"` or :obj:`"triton"`. (default: :obj:`"auto"`)

    Returns:
        The logits, of shape :obj:`[E]`, in the dtype of :obj:`factors.left`.
    """
    if not torch.jit.is_scripting():
        factors = check_factors(factors)
    index = check_edge_index(edge_index, 'edge_index', factors.left)
    return score_edges(factors, index, backend).to(factors.left.dtype)
