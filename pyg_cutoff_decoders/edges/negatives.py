"""The negatives that a caller gives beside held-out links."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..inputs.checks import as_indices
from .edge_set import EdgeSet
from .held_out import HeldOut
from .splits import Reader

NAME = 'neg_edge_index'


class Negatives(NamedTuple):
    """Non-edges, with types and times exactly if the links have those."""

    pairs: EdgeSet
    #: The link that each belongs to, or ``None`` if all links share them.
    owner: Tensor | None


def read_negatives(negatives: Any, held: HeldOut, reader: Reader) -> Negatives:
    """Returns the negatives of the ``held`` links. Those that belong to a
    skipped link are dropped with it."""
    links, kept, _ = held
    if (own := _of_each_link(negatives, len(kept), kept.device)) is not None:
        index, owner = own
        index = index[:, kept[owner]]
        owner = (kept.cumsum(0) - 1)[owner[kept[owner]]]
        pairs = links.select(owner)
        if len(index) == 1:
            index = torch.cat([pairs.edge_index[:1], index])
        pairs = EdgeSet.of(
            edge_index=index, edge_type=pairs.edge_type, time=pairs.time
        )
        return Negatives(pairs, owner)
    pairs = reader.negatives(negatives, NAME)
    for key in 'edge_type', 'time':
        if getattr(links, key) is None:
            pairs = pairs.replace(**{key: None})
        elif getattr(pairs, key) is None:
            raise ValueError(
                f'Shared negatives need types or times of their own: pass '
                f"'{NAME}' as an 'EdgeSet' with '{key}', or with shape "
                f'[2, {len(kept)}, K]'
            )
    return Negatives(pairs, None)


def are_lists(negatives: Any, count: int) -> bool:
    """Returns whether these are some destinations for each of ``count``
    links."""
    return (
        isinstance(negatives, (tuple, list))
        and len(negatives) == count
        and all(getattr(x, 'ndim', hasattr(x, '__len__')) for x in negatives)
    )


def _of_each_link(
    negatives: Any, count: int, device: torch.device
) -> tuple[Tensor, Tensor] | None:
    """Returns the ``[2, M]`` negatives or their ``[1, M]`` destinations, and
    the link of each, if each of ``count`` links has its own."""
    if are_lists(negatives, count):
        parts = [as_indices(x, NAME, device) for x in negatives]
        if all(part.dim() == 1 for part in parts):
            sizes = torch.tensor([len(x) for x in parts], device=device)
            return torch.cat(parts)[None], torch.repeat_interleave(sizes)
    if isinstance(negatives, (tuple, list)):
        negatives = as_indices(negatives, NAME, device)
    if getattr(negatives, 'ndim', 2) != 3:
        return None
    if tuple(negatives.shape[:2]) != (2, count):
        last = negatives.shape[2] == 2
        hint = f"; pass '{NAME}.permute(2, 0, 1)'" if last else ''
        raise ValueError(
            f"'{NAME}' must have shape [2, M] or [2, {count}, K] (got "
            f'{list(negatives.shape)}){hint}'
        )
    owner = torch.arange(count, device=device)
    owner = owner.repeat_interleave(negatives.shape[2])
    return as_indices(negatives, NAME, device).flatten(1), owner
