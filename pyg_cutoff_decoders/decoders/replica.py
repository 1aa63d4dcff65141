"""A decoder as it is in evaluation mode, which leaves the original alone."""

from collections.abc import Callable
from types import MethodType
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from ..inputs.devices import workplace

M = TypeVar('M', bound=Module)


def uncompiled(module: M) -> M:
    """Returns the module inside what ``torch.compile`` returned."""
    return getattr(module, '_orig_mod', module)


def evaluating(module: M) -> M:
    """Returns ``module`` in evaluation mode, with the same parameters."""
    return _replica(module, lambda x: x).eval()


def snapshot(module: M) -> M:
    """Returns ``module`` with constant copies of its parameters."""
    return _replica(module, lambda x: x.detach().clone())


def in_float64(module: M, device: torch.device) -> M:
    """Returns ``module`` in evaluation mode, with constant float64
    parameters."""

    def convert(x: Tensor) -> Tensor:
        # A decoder on another device than `z` must still be refused.
        is_moved = x.device == device != workplace(device)
        x = x.detach().cpu() if is_moved else x.detach()
        if x.is_complex():
            return x.to(torch.complex128)
        return x.double() if x.is_floating_point() else x

    return _replica(module, convert).eval()


def _replica(module: M, convert: Callable[[Tensor], Tensor]) -> M:
    # Only the tree of modules is copied. A deep copy would fail on a kept
    # output or a lock. It would also copy a graph that the decoder holds. That
    # takes 3.4 ms for a million edges against 0.02 here.
    module = uncompiled(module)
    twin = object.__new__(type(module))
    state = vars(twin)
    for name, value in vars(module).items():
        if isinstance(value, MethodType) and value.__self__ is module:
            value = MethodType(value.__func__, twin)
        state[name] = value
    state.pop('_compiled_call_impl', None)
    for name in '_parameters', '_buffers':
        held = state[name].items()
        state[name] = {k: v if v is None else convert(v) for k, v in held}
    held = state['_modules'].items()
    state['_modules'] = {
        k: v if v is None else _replica(v, convert) for k, v in held
    }
    return twin
