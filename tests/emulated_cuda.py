"""A CUDA device for machines without one.

Tensors stay in the CPU's memory. Those whose storage is tagged say that they
are on `cuda:0`, and torch's functions refuse them where CUDA would. Triton's
kernels run in its interpreter. So this finds a mix of devices. It cannot find
a race, an operator that CUDA lacks or a shortage of memory. It does not reach
into `vmap`, TorchScript, `torch.compile` or `torch.export`.
"""

import contextlib
import importlib.util
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

CARD = torch.device('cuda', 0)

# These read only the shape or the type of their other operand, or copy it.
ACROSS_DEVICES = {
    '__set__', '_has_compatible_shallow_copy_type', 'copy_', 'expand_as',
    'reshape_as', 'view_as',
}  # fmt: skip
# CUDA has no kernel for these on integers.
PRODUCTS = {
    '__matmul__', '__rmatmul__', 'addmm', 'addmm_', 'addmv', 'baddbmm', 'bmm',
    'dot', 'inner', 'linear', 'matmul', 'mm', 'mv', 'tensordot',
}  # fmt: skip
# Most functions take a CPU tensor without dimensions as a number. These don't.
JOINS = {'cat', 'equal', 'hstack', 'stack', 'vstack'}


def _storage(x):
    if x.layout == torch.sparse_coo:
        x = x._values()
    elif x.layout != torch.strided:
        x = x.detach().values()
    return x.untyped_storage()


def _on_card(x):
    return getattr(_storage(x), 'on_card', False)


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for part in value:
            yield from _tensors(part)


def _placed(x, on_card):
    """Returns `x` if it is on that side already, and otherwise a copy."""
    if x is None or _on_card(x) == on_card:
        return x
    x = x.clone()
    _storage(x).on_card = on_card
    return x


def _is_cuda(device):
    return torch.device(device).type == 'cuda'


def _mixed(name):
    return RuntimeError(
        f'Expected all tensors to be on the same device, but {name} found '
        f'cuda:0 and cpu'
    )


class Generator(torch.Generator):
    """A CPU's generator that can stand for a card's."""

    def __new__(cls, device='cpu'):
        self = super().__new__(cls)
        self.on_card = _is_cuda(device)
        return self

    def __init__(self, device='cpu'):
        pass

    @property
    def device(self):
        return CARD if self.on_card else torch.device('cpu')


def _parse_to(*args, **kwargs):
    """Returns the device, the dtype and the rest that `to` is asked for."""
    device, *rest = torch._C._nn._parse_to(*args, **kwargs)
    like_card = any(map(_on_card, _tensors(args)))
    return CARD if like_card else device, *rest


def _move(name, x, *args, **kwargs):
    """Does the work of `to`, `cpu`, `cuda` and `type_as`."""
    if name in ('cpu', 'cuda'):
        return _placed(x, name == 'cuda')
    copy = kwargs.pop('copy', False)
    device, dtype, *_ = _parse_to(*args, **kwargs)
    on_card = _on_card(x) if device is None else _is_cuda(device)
    out = x.to(dtype or x.dtype, copy=copy or on_card != _on_card(x))
    _storage(out).on_card = on_card
    return out


def _check_indexing(name, x, index, value=None):
    """Indices may be on the CPU. A slice takes values from any device."""
    lists = [i for i in _tensors(index) if i.dim() or i.dtype == torch.bool]
    if not _on_card(x) and any(map(_on_card, lists)):
        raise RuntimeError(
            'indices should be either on cpu or on the same device as the '
            'indexed tensor (cpu)'
        )
    parts = index if isinstance(index, tuple) else [index]
    if lists or any(isinstance(part, list) for part in parts):
        if isinstance(value, Tensor) and value.dim():
            if _on_card(value) != _on_card(x):
                raise _mixed(name)


def _check_operands(name, operands):
    """Returns whether an ordinary function runs on the card."""
    if not any(map(_on_card, operands)):
        return False
    in_place = name.endswith('_') and not name.endswith('__')
    for at, x in enumerate(operands):
        is_number = not (x.dim() or name in JOINS or (in_place and at == 0))
        if not (is_number or _on_card(x)):
            raise _mixed(name)
    inexact = operands[0].is_floating_point() or operands[0].is_complex()
    if name in PRODUCTS and not inexact:
        raise RuntimeError(f'{name} is not implemented for integers on CUDA')
    return True


def _read(name, func, x):
    """Reads an attribute."""
    if name == 'grad' and x.grad is not None:
        x.grad = _placed(x.grad, _on_card(x))
    if name in ('device', 'is_cuda', 'is_cpu') and _on_card(x):
        return {'device': CARD, 'is_cuda': True, 'is_cpu': False}[name]
    out = func(x)
    if isinstance(out, Tensor):  # The `imag` of a conjugate may be a copy.
        _storage(out).on_card = _on_card(x)
    return out


class Rules(TorchFunctionMode):
    """Applies CUDA's rules to each call, and tags what it returns."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, '__name__', '')
        kwargs = dict(kwargs or {})
        if name == '__get__':
            return _read(func.__self__.__name__, func, *args)
        operands = list(_tensors([args, list(kwargs.values())]))
        for x in operands if torch.is_grad_enabled() else []:
            if isinstance(x.grad_fn, BackwardCFunction):
                x.grad_fn.on_card = _on_card(x)

        if name in ('to', 'cpu', 'cuda', 'type_as'):
            return _move(name, *args, **kwargs)
        if name == '_parse_to':
            return _parse_to(*args, **kwargs)
        if name in ('numpy', '__array__') and _on_card(args[0]):
            if not kwargs.get('force'):
                raise TypeError("can't convert cuda:0 tensor to numpy")
            return func(*args, **kwargs).copy()
        if name in ACROSS_DEVICES:
            return func(*args, **kwargs)
        if func is torch.autograd.grad:
            grads = zip(func(*args, **kwargs), args[1], strict=True)
            return tuple(_placed(grad, _on_card(x)) for grad, x in grads)
        if getattr(func, 'namespace', 'aten') == 'pyg_cutoff_decoders':
            with self:  # Our operators are Python, and obey the rules too.
                return torch._C._dispatch_call_boxed(func._handle, *args)

        if kwargs.get('device') is not None:
            on_card = _is_cuda(kwargs['device'])
            kwargs['device'] = 'cpu'
        elif name in ('as_tensor', 'asarray', 'tensor'):
            on_card = isinstance(args[0], Tensor) and _on_card(args[0])
        elif name.startswith('new_'):
            on_card = _on_card(args[0])
        elif name in ('__getitem__', '__setitem__', 'index_put_'):
            _check_indexing(name, *args[:3])
            on_card = _on_card(args[0])
        elif func in _device_constructors() and 'sparse' not in name:
            on_card = 'out' in kwargs and _on_card(kwargs['out'])
        else:
            on_card = _check_operands(name, operands)
        generator = kwargs.get('generator')
        if generator is not None and _is_cuda(generator.device) != on_card:
            raise RuntimeError(
                f'Expected another device type for the generator of {name}, '
                f"but found '{generator.device.type}'"
            )

        out = func(*args, **kwargs)
        if name in ('as_tensor', 'asarray'):  # These may share memory.
            return _placed(out, on_card)
        if on_card:
            for x in _tensors(out):
                _storage(x).on_card = True
        return out


def _backward_under_the_rules(apply):
    """Autograd's engine knows no tags, so this puts them on the gradients that
    enter a `torch.autograd.Function`, and checks those that leave it."""

    def backward(ctx, *grads):
        on_card = getattr(ctx, 'on_card', False)
        grads = [_placed(grad, on_card) for grad in grads]
        with Rules():
            out = apply(ctx, *grads)
        if any(_on_card(x) != on_card for x in _tensors(out)):
            raise _mixed(type(ctx).__name__)
        return out

    return backward


def _launch_under_the_rules(run):
    def launch(kernel, *args, **kwargs):
        with torch._C.DisableTorchFunction():
            if not all(map(_on_card, _tensors([args, [*kwargs.values()]]))):
                raise ValueError(
                    'Pointer argument cannot be accessed from Triton (cpu '
                    'tensor?)'
                )
            return run(kernel, *args, **kwargs)

    return launch


@contextlib.contextmanager
def emulated_cuda():
    """Makes `device='cuda'` work, as a card of compute capability 8.0."""
    backward = _backward_under_the_rules(BackwardCFunction.apply)
    patches = [
        (torch, 'Generator', Generator),
        (torch.cuda, 'get_device_capability', lambda device=None: (8, 0)),
        (BackwardCFunction, 'apply', backward),
    ]
    if importlib.util.find_spec('triton'):
        from triton.runtime.interpreter import GridExecutor

        launch = _launch_under_the_rules(GridExecutor.__call__)
        patches.append((GridExecutor, '__call__', launch))
    with contextlib.ExitStack() as stack, Rules():
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield
