"""The edge operator: logits of listed pairs, and their gradients."""

from typing import Any

import torch
from torch import Tensor

from ..inputs.checks import check_edge_index, check_range
from ..kernels.copies import from_copies
from ..kernels.pairs import Edges
from ..kernels.torch_backend.edge import probabilities, reference
from .backend import call_kernel, check_runs, is_plain, is_transformed
from .factors import Factors, check_factors, full_dtype

# Registered operators are what `torch.compile` can put in a graph. Torch also
# turns its lazy zeros, negations and batches into plain tensors for them.
_library = torch.library.Library('pyg_cutoff_decoders', 'DEF')
_library.define(
    'edge_forward(Tensor left, Tensor? right, Tensor? weight, Tensor? cone, '
    'Tensor? bias, Tensor index, Tensor? start, bool sigmoid, str backend) '
    '-> (Tensor, Tensor)'
)
_library.define(
    'edge_backward(Tensor left, Tensor? right, Tensor? weight, Tensor? cone, '
    'Tensor? bias, Tensor index, Tensor grad, Tensor? values, Tensor? p, '
    'str backend) -> (Tensor, Tensor, Tensor, Tensor, Tensor)'
)


def _forward(*args: Any) -> tuple[Tensor, Tensor | None]:
    edges, (sigmoid, backend) = Edges._make(args[:7]), args[7:]
    left, values = edges.left, None
    if edges.start is not None:
        values = left.new_empty(left.shape[1] + 3)
    out = call_kernel(backend, left, 'edge', 'forward', edges, values, sigmoid)
    return out, values


def _backward(*args: Any) -> tuple[Tensor | None, ...]:
    *parts, grad, values, p = _dense(args[:9])
    given = Edges(*parts), grad, values, p
    grads = call_kernel(args[9], grad, 'edge', 'backward', *given)
    return tuple(x if x is None else grads[k] for k, x in enumerate(parts[:5]))


def _dense(args: Any) -> list[Any]:
    return [x if x is None else x.contiguous() for x in args]


_library.impl(
    'edge_forward',
    lambda *args: _forward(*_dense(args[:7]), *args[7:]),
    'CompositeExplicitAutograd',
)
_library.impl('edge_backward', _backward, 'CompositeExplicitAutograd')
_forward_op = torch.ops.pyg_cutoff_decoders.edge_forward.default
_backward_op = torch.ops.pyg_cutoff_decoders.edge_backward.default


@torch.library.register_fake(_forward_op, lib=_library)
def _fake_forward(left: Tensor, *rest: Any) -> tuple[Tensor, Tensor | None]:
    index, start = rest[4:6]
    values = None if start is None else left.new_empty(left.size(1) + 3)
    return left.new_empty(index.size(1)), values


@torch.library.register_fake(_backward_op, lib=_library)
def _fake_backward(*args: Any) -> tuple[Tensor | None, ...]:
    return tuple(x if x is None else x.new_empty(x.shape) for x in args[:5])


class _EdgeScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        left, right, weight, cone, bias, index, start, sigmoid, _, ready = args
        out, values = (_forward if ready else _forward_op)(*args[:9])
        p, ctx.options = out if sigmoid else None, args[8:]
        if start is None:
            ctx.save_for_backward(left, right, index, None, p, *args[2:5])
        else:
            # An optimiser may step before the backward pass, which therefore
            # reads `values` and not the copies.
            ctx.save_for_backward(left, right, index, values, p)
            ctx.copies = weight, cone, bias
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right, index, values, p, *parts = ctx.saved_tensors
        weight, cone, bias = parts or ctx.copies
        backend, ready = ctx.options
        inputs = left, right, weight, cone, bias
        ready = ready and is_plain(grad)
        if torch.is_grad_enabled() or (not ready and is_transformed(grad)):
            grads = _through_twin(grad, inputs, index, values, p is not None)
        else:
            backward = _backward if ready else _backward_op
            grads = backward(*inputs, index, grad, values, p, backend)
        return *grads, None, None, None, None, None


# `Function.apply` first looks for the transforms that `is_plain` rules out.
_apply = super(torch.autograd.Function, _EdgeScores).apply


def score_if_ready(
    z: Any, index: Any, start: Tensor, copies: Any, sigmoid: bool, backend: str
) -> Tensor | None:
    """Runs the operator on input that no check would change or refuse, and
    returns ``None`` for any other. On a small graph, the checks and torch's
    dispatcher would take longer than the kernels."""
    if not (
        is_plain(z)
        and type(index) is Tensor
        and index.dtype is torch.int64
        and z.dtype is start.dtype is torch.float32
        and z.device == index.device == start.device
        and z.dim() == index.dim() == 2
        and (index.shape[0], z.shape[1]) == (2, start.shape[0] - 2)
        and index.layout is torch.strided
        and index.is_contiguous()
        and z.is_contiguous()
        and not z.is_meta
    ):
        return None
    args = z, None, *copies, index, start, sigmoid, backend
    try:
        if not torch.is_grad_enabled():
            return _forward(*args)[0]
        return _apply(*args, True) if z.requires_grad else None
    except IndexError:  # The checked route names the index.
        return None


def _through_twin(
    grad: Tensor, inputs: Any, index: Tensor, values: Any, sigmoid: bool
) -> Any:
    """Returns gradients that can be differentiated again."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, or an input computed from another would count twice.
        inputs = [x if x is None else x.view_as(x) for x in inputs]
        left, right, weight, cone, bias = inputs
        if values is not None:
            # These zeros have the copies' derivatives, and leave the weight,
            # the cone and the bias as the forward pass had them.
            weight, cone, bias = (
                x if x is None else x - x.detach() for x in inputs[2:]
            )
            bias = None if bias is None else bias + values[-1]
            weight, cone, bias = from_copies(values[:-1], weight, cone, bias)
            bias = None if bias is None else bias - bias.detach() + values[-2]
        out = _twin(left, right, (weight, cone, bias), index, None, sigmoid)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    found = torch.autograd.grad(out, wanted, grad, create_graph=create_graph)
    by_input = dict(zip(wanted, found, strict=True))
    return [by_input.get(x) for x in inputs]


def _twin(
    left: Tensor,
    right: Tensor | None,
    parts: tuple[Tensor | None, Tensor | None, Tensor | None],
    index: Tensor,
    start: Tensor | None,
    sigmoid: bool,
) -> Tensor:
    weight, cone, bias = parts
    if start is not None:
        weight, cone, bias = from_copies(start, weight, cone, bias)
    assert weight is not None
    logits = reference(left, right, weight, cone, bias, index)
    return probabilities(logits, logits.dtype) if sigmoid else logits


def _explain_index_error(index: Tensor, n: int, m: int) -> None:
    """Raises an ``IndexError`` that names the culprit, if there is one."""
    check_range(index[0], 'edge_index[0]', n, lowest=-n)
    check_range(index[1], 'edge_index[1]', m, lowest=-m)


def keep_used_rows(
    src: Tensor, dst: Tensor | None, index: Tensor
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Drops the rows without an edge, if most rows have none."""
    # A recorded graph must not depend on the sizes that it was recorded at.
    if (
        isinstance(src, torch.fx.Proxy)
        or isinstance(index, torch.fx.Proxy)
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
    ):
        return src, dst, index
    count, n = index.size(1), src.size(0)
    m = n if dst is None else dst.size(0)
    if max(n, m) < max(1024, 4 * count):
        return src, dst, index
    ids = torch.arange(2 * count, device=index.device).view(2, count)
    try:
        if dst is None:
            src = src[index[:2].reshape(-1)]
        else:
            src, dst, ids = src[index[0]], dst[index[1]], ids[[0, 0]]
    except IndexError:
        _explain_index_error(index, n, m)
        raise
    return src, dst, torch.cat([ids, index[2:]])


def _is_costly(x: Tensor, dtype: torch.dtype) -> bool:
    """Returns whether a kernel would copy all of ``x``, or find a gradient of
    all of it that nobody wants."""
    frozen = not x.requires_grad and torch.is_grad_enabled()
    return frozen or x.dtype != dtype or not x.is_contiguous()


def dispatch(
    left: Tensor,
    right: Tensor | None,
    parts: Any,
    index: Tensor,
    start: Tensor | None,
    sigmoid: bool,
    backend: str,
) -> Tensor:
    """Scores edges on a kernel, or on the twin where no kernel can run.

    ``parts`` are the weight, the cone and the bias, in the dtype to compute
    in. With a ``start`` they are given as their :mod:`..kernels.copies`.
    """
    dtype = (parts[0] if start is None else start).dtype
    try:
        if is_transformed(left) or left.is_meta:
            check_runs(backend, left)
            _refuse_kernel(backend)
            return _twin(left, right, parts, index, start, sigmoid)
        if right is left:
            right = None
        if _is_costly(left, dtype) or (
            right is not None and _is_costly(right, dtype)
        ):
            left, right, index = keep_used_rows(left, right, index)
            left = left.to(dtype)
            right = None if right is None else right.to(dtype)
        tensors = left, right, *parts, index, start
        # Torch's dispatcher would take longer than a small graph's kernel.
        ready = all(
            x is None or (is_plain(x) and x.is_contiguous()) for x in tensors
        )
        args = *tensors, sigmoid, backend
        if torch.is_grad_enabled():
            return (_apply if ready else _EdgeScores.apply)(*args, ready)
        return (_forward if ready else _forward_op)(*args)[0]
    except (IndexError, RuntimeError):  # `index_select` raises either.
        if left.is_cpu and not is_transformed(left):
            m = len(left if right is None else right)
            _explain_index_error(index, len(left), m)
            if len(index) == 3:
                count = len(parts[0])
                check_range(index[2], 'edge_type', count, noun='relations')
        raise


def _refuse_kernel(backend: str) -> None:
    if backend != 'auto' and backend != 'torch':
        raise RuntimeError(
            f"backend='{backend}' cannot run under scripting, tracing, "
            f'export, forward-mode AD or function transforms, or on a tensor '
            f"subclass; use backend='auto'"
        )


def score_parts(
    left: Tensor,
    right: Tensor | None,
    weight: Tensor,
    cone: Tensor | None,
    bias: Tensor | None,
    index: Tensor,
    backend: str,
    sigmoid: bool = False,
) -> Tensor:
    """Scores a checked ``index``, in at least float32. If it has a third row
    of relations, ``weight`` and ``cone`` have an entry for each relation."""
    dtype = full_dtype(left, right)
    weight = weight.to(dtype)
    cone = None if cone is None else cone.to(dtype)
    bias = None if bias is None else bias.to(dtype)
    if torch.jit.is_scripting():
        _refuse_kernel(backend)
        return _twin(left, right, (weight, cone, bias), index, None, sigmoid)
    parts = weight, cone, bias
    return dispatch(left, right, parts, index, None, sigmoid, backend)


def score_edges(
    factors: Factors, index: Tensor, backend: str, sigmoid: bool = False
) -> Tensor:
    """Returns :func:`edge_logits` of a checked ``index``, in at least
    float32."""
    if not torch.jit.is_scripting():
        factors = check_factors(factors)
    left, right, weight, left_scale, right_scale, bias, cone = factors
    dtype = full_dtype(left, right)
    if weight is None:
        weight = torch.ones(left.size(1), dtype=dtype, device=left.device)
    fused = sigmoid and left_scale is None
    out = score_parts(left, right, weight, cone, bias, index, backend, fused)
    if left_scale is None:
        return out
    if right_scale is None:
        right_scale = left_scale
    a, b = left_scale[index[0]], right_scale[index[1]]
    out = out + a.to(dtype) * b.to(dtype)
    return probabilities(out, dtype) if sigmoid else out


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
