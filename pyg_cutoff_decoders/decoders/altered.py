"""Finding what makes a decoder's scores differ from its factors."""

from typing import Any, TypeVar

import torch
from torch.nn import Module
from torch_geometric.nn import InnerProductDecoder

M = TypeVar('M', bound=Module)

_HOMES = __name__.partition('.')[0] + '.', InnerProductDecoder.__module__


@torch.compiler.disable
@torch.inference_mode(False)  # Or tensors would not count their edits.
def _hooks_only_watch(decoder: Module) -> bool:
    """Returns whether no forward hook replaces or edits what it is given.
    Only a call can tell, so each hook is called on a made-up pair of nodes."""
    z = torch.ones(2, getattr(decoder, 'channels', None) or 2)
    args = [z, torch.tensor([[0], [1]])]
    if hasattr(decoder, 'rel_emb'):
        args.append(torch.tensor([0]))
    inputs = tuple(args)
    kwargs: dict[str, Any] = {}
    output = torch.tensor([0.5])

    def state() -> list[tuple[int, list[Any]]]:
        return [(x._version, x.tolist()) for x in (*inputs, output)]

    before = state()
    try:
        for key, hook in decoder._forward_pre_hooks.items():
            # Pruning and the old weight norms compute a parameter in a hook.
            if type(hook).__module__.startswith('torch.nn.utils'):
                return False
            named = [kwargs] * (key in decoder._forward_pre_hooks_with_kwargs)
            result = hook(decoder, inputs, *named)
            if result is not None and result is not inputs:
                return False
        for key, hook in decoder._forward_hooks.items():
            named = [kwargs] * (key in decoder._forward_hooks_with_kwargs)
            result = hook(decoder, inputs, *named, output)
            if result is not None and result is not output:
                return False
    except Exception:  # A hook that needs the real pairs may change them.
        return False
    return not kwargs and state() == before


def alteration(decoder: Module) -> str | None:
    """Names what a call of ``decoder`` would run and its factors would not."""
    hooked = decoder._forward_hooks or decoder._forward_pre_hooks
    if hooked and not _hooks_only_watch(decoder):
        return 'a forward hook that changes its scores'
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
