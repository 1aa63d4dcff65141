"""The negatives that a caller gives to an evaluation."""

from typing import Any

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, union
from ..edges.splits import Reader
from ..inputs.checks import as_indices
from ..pairs.queries import Queries
from .ranker import Ranker

_NAME = 'neg_edge_index'


def read_negatives(
    ranker: Ranker, links: Tensor, negatives: Any
) -> tuple[Tensor, Tensor | None]:
    """Returns the positions of the negatives that are not excluded, and the
    link that each belongs to. That is ``None`` if all links share them."""
    space, owner = ranker.space, None
    if (own := _of_each_link(space.ids(links[:2]), negatives)) is not None:
        index, owner = own[0], own[1].to(space.device)
        pairs = space.listed(EdgeSet.of(edge_index=index), _NAME)
        pairs = torch.cat([pairs, links[2:, owner]])
    else:
        pairs = space.typed(Reader().negatives(negatives, _NAME), _NAME)
    if len(pairs) < len(links):
        remedy = "as an 'EdgeSet' with 'edge_type', or " * space.has_types
        raise ValueError(
            f'Shared negatives need types or times of their own: pass '
            f"'{_NAME}' {remedy}with shape [2, {links.size(1)}, K]"
        )
    if ranker.exclude:
        queries, row = Queries.of(space, pairs)
        excluded = union(
            *(queries.joined(x, 'exclude') for x in ranker.exclude)
        )
        kept = ~contains(excluded, queries.key(row, pairs[1]))
        pairs, owner = pairs[:, kept], None if owner is None else owner[kept]
    if pairs.size(1) == 0:
        raise ValueError(
            f"'{_NAME}' must hold at least one pair that is not excluded (got "
            f'none)'
        )
    return pairs, owner


def _of_each_link(
    links: Tensor, negatives: Any
) -> tuple[Tensor, Tensor] | None:
    """Returns the ``[2, M]`` negatives and their links, if each link has its
    own."""
    count, device = links.size(1), links.device
    if isinstance(negatives, (tuple, list)):
        if all(getattr(x, 'ndim', hasattr(x, '__len__')) for x in negatives):
            # Two equally long lists are the rows of an `edge_index`.
            two_rows = len(negatives) == 2 and len({*map(len, negatives)}) == 1
            if len(negatives) == count and not two_rows:
                parts = [as_indices(x, _NAME, device) for x in negatives]
                if any(part.dim() != 1 for part in parts):
                    raise ValueError(
                        f"A list as '{_NAME}' must hold some destinations "
                        f'for each of the {count} links (got more dimensions)'
                    )
                sizes = links.new_tensor([len(part) for part in parts])
                owner = torch.repeat_interleave(sizes)
                return torch.stack([links[0, owner], torch.cat(parts)]), owner
        negatives = as_indices(negatives, _NAME, device)
    if getattr(negatives, 'ndim', 2) != 3:
        return None
    if tuple(negatives.shape[:2]) != (2, count):
        last = negatives.shape[2] == 2
        hint = f"; pass '{_NAME}.permute(2, 0, 1)'" if last else ''
        raise ValueError(
            f"'{_NAME}' must have shape [2, M] or [2, {count}, K] (got "
            f'{list(negatives.shape)}){hint}'
        )
    owner = torch.arange(count, device=device).repeat_interleave(
        negatives.shape[2]
    )
    return as_indices(negatives, _NAME, device).flatten(1), owner
