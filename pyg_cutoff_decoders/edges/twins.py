"""Triples that state the same fact."""

import torch
from torch import Tensor

from .keys import decode, encode, union


def twin_keys(triples: Tensor, num_nodes: int) -> Tensor:
    """Returns a number for each of ``[3, E]`` sources, targets and relations,
    which its repeats and its twins share.

    Triples are *twins* if their relations have exactly the same pairs, in the
    same or the reverse direction. A symmetric relation is its own reverse. A
    held-out triple must take its twins along, or they would give it away.
    """
    i, j, r = triples
    both = torch.cat([encode(i, j, num_nodes), encode(j, i, num_nodes)])
    pairs, pair = both.unique(return_inverse=True)
    labels, label = torch.cat([2 * r, 2 * r + 1]).unique(return_inverse=True)
    # Equal sets of pairs have equal sums of random numbers.
    rng = torch.Generator('cpu').manual_seed(0)
    noise = torch.randint(1 << 62, [len(pairs)], generator=rng, device='cpu')
    owner, member = decode(union(encode(label, pair, len(pairs))), len(pairs))
    sums = torch.zeros_like(labels).index_add_(0, owner, noise.to(r)[member])
    kind = sums.unique(return_inverse=True)[1]
    return encode(kind[label], pair, len(pairs)).view(2, len(r)).amin(dim=0)
