"""A tensor that refuses edits in place."""

from typing import Any

import torch
from torch import Tensor


class ReadOnly(Tensor):
    """A value that was computed from parameters, so that an edit of it would
    be lost. Its views are read-only too, and other results are plain."""

    # `decoder.bias -= 1` ends in an assignment, which does take effect.
    __iadd__, __isub__ = Tensor.__add__, Tensor.__sub__
    __imul__, __itruediv__ = Tensor.__mul__, Tensor.__truediv__

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        first = [*args, *kwargs.values(), None][0]
        edits = name in ('__setitem__', '__set__') or (
            name.endswith('_') and not name.endswith('__')
        )
        if isinstance(first if edits else kwargs.get('out'), cls):
            raise RuntimeError(
                "A decoder's 'weight', 'cone' and 'bias' are computed from "
                f"its parameters, so '{name}' would be lost; assign to them, "
                "as in 'decoder.bias = -3.0', or edit a 'clone()'"
            )
        with torch._C.DisableTorchFunctionSubclass():
            if not (args and isinstance(first, cls)):
                return func(*args, **kwargs)
            out = func(first.as_subclass(Tensor), *args[1:], **kwargs)
            shares = torch._C._is_alias_of  # type: ignore[attr-defined]
            is_view = type(out) is Tensor and shares(out, first)
            return out.as_subclass(cls) if is_view else out


def read_only(value: Tensor) -> Tensor:
    """Returns ``value`` as :class:`ReadOnly`, unless a graph is recorded."""
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    plain = type(value) is Tensor and not recorded
    return value.as_subclass(ReadOnly) if plain else value
