"""Finding what makes a decoder's scores differ from its factors."""

from typing import Any, TypeVar

from torch.nn import Module
from torch_geometric.nn import InnerProductDecoder

M = TypeVar('M', bound=Module)

_HOMES = __name__.partition('.')[0] + '.', InnerProductDecoder.__module__


def alteration(decoder: Module) -> str | None:
    """Names what a call of ``decoder`` would run and its factors would not."""
    if decoder._forward_hooks or decoder._forward_pre_hooks:
        return 'a forward hook'
    forward = getattr(decoder.forward, '__func__', None)
    if not getattr(forward, '__module__', '').startswith(_HOMES):
        return "its own 'forward'"
    # One relation of a `RelationalDecoder` stands for that decoder.
    whole: Any = decoder._modules.get('relations')
    return alteration(whole) if hasattr(whole, 'rel_emb') else None


def refuse_altered(decoder: M) -> M:
    """Returns ``decoder``, if its factors give its scores."""
    if (cause := alteration(decoder)) is not None:
        raise TypeError(
            f"'decoder' must score by its factors alone here (got a "
            f"'{type(decoder).__name__}' with {cause}, which they would "
            f"ignore); make the change in 'compute_factors', or through "
            f"'torch.nn.utils.parametrize'"
        )
    return decoder
