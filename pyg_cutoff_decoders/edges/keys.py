"""Sets of pairs. A pair is one integer, its *key* ``row * num_columns +
column``, and a set is a sorted tensor of keys."""

import numpy as np
import torch
from torch import Tensor


def encode(row: Tensor, column: Tensor | int, m: int) -> Tensor:
    """Returns the keys of pairs in a matrix of ``m`` columns."""
    return row * m + column


def decode(keys: Tensor, m: int) -> tuple[Tensor, Tensor]:
    """Returns the rows and the columns of ``keys``."""
    row = keys // max(1, m)
    return row, keys.sub(row, alpha=m)


def decode_into(out: Tensor, m: int) -> Tensor:
    """Turns the keys in ``out[1]`` into ``[2, E]`` pairs, with no copy."""
    torch.div(out[1], m, rounding_mode='floor', out=out[0])
    out[1].sub_(out[0], alpha=m)
    return out


def sort_(keys: Tensor) -> Tensor:
    """Sorts in place. NumPy's SIMD sort is several times as fast as torch's
    on a CPU, and allocates no permutation."""
    if keys.is_cpu:
        keys.numpy().sort()
        return keys
    return keys.copy_(keys.sort().values)


def union(*sets: Tensor) -> Tensor:
    """Returns the distinct keys of all ``sets``, which need not be sorted."""
    return sort_(torch.cat(sets)).unique_consecutive()


def merge(keys: Tensor, more: Tensor, m: int, wider: int) -> Tensor:
    """Returns the union of two sorted sets on the CPU, in linear time. The
    matrix of ``keys`` has ``m`` columns, and the other two have ``wider``."""
    old = keys.numpy()
    if wider != m:
        old = old // max(1, m) * (wider - m) + old
    new = difference(more, torch.from_numpy(old)).numpy()
    return torch.from_numpy(np.insert(old, old.searchsorted(new), new))


def place_in_run(owner: Tensor) -> Tensor:
    """Returns how many equal entries precede each of the sorted ``owner``."""
    place = torch.arange(owner.size(0), device=owner.device)
    return place - torch.searchsorted(owner, owner)


def contains(keys: Tensor, queries: Tensor) -> Tensor:
    """Returns which ``queries`` are among the sorted ``keys``."""
    if len(keys) == 0:
        return torch.zeros_like(queries, dtype=torch.bool)
    at = torch.searchsorted(keys, queries.contiguous())
    at.clamp_(max=len(keys) - 1)
    return keys[at] == queries


def difference(keys: Tensor, unwanted: Tensor) -> Tensor:
    """Returns ``keys`` without those in the sorted ``unwanted``."""
    return keys[~contains(unwanted, keys)] if len(unwanted) else keys


def occurrences(keys: Tensor) -> Tensor:
    """Returns how many equal keys precede each key. They may be unsorted."""
    ordered, order = keys.sort(stable=True)
    return torch.empty_like(order).index_copy_(0, order, place_in_run(ordered))
