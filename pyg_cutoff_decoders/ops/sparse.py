"""The sparse term that a decoder may add to its factors."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..inputs.checks import as_indices, check_range
from ..inputs.devices import workplace
from ..kernels.pairs import Addends


class SparseRows(NamedTuple):
    r"""Rows of a sparse term, in compressed form, as SciPy's :obj:`indptr`,
    :obj:`indices` and :obj:`data`. Arrays will do for tensors.

    Args:
        ptr (torch.Tensor): Row :obj:`q` has the entries from :obj:`ptr[q]` to
            :obj:`ptr[q + 1]`.
        column (torch.Tensor): The column of each entry, rising within a row.
        value (torch.Tensor): What each entry adds to its logit.
    """

    ptr: Tensor
    column: Tensor
    value: Tensor


@torch.jit.unused
def from_the_start(index: Tensor, src: Tensor, dst: Tensor | None) -> Tensor:
    """Returns checked pairs, with negative indices counted from the start."""
    sizes = len(src), len(src if dst is None else dst)
    rows = []
    for end, size in enumerate(sizes):
        check_range(index[end], f'edge_index[{end}]', size, lowest=-size)
        rows.append(index[end] + size * (index[end] < 0))
    return torch.stack(rows)


def read_rows(rows: Any, asked: Tensor, m: int) -> Addends:
    """Checks what a decoder gave for the nodes ``asked``, in ``m`` columns,
    and moves it to where their pairs are swept."""
    # Rows that were counted on the host are checked there, without a wait.
    value = torch.as_tensor(rows[2], device=getattr(rows[2], 'device', 'cpu'))
    ptr = as_indices(rows[0], 'SparseRows.ptr', value.device)
    index = as_indices(rows[1], 'SparseRows.column', value.device)
    if not (
        ptr.dim() == index.dim() == 1
        and 1 < len(ptr) <= len(asked) + 1
        and index.shape == value.shape
        and ptr[0] == 0
        and ptr[-1] == len(index)
        and (ptr.diff() >= 0).all()
    ):
        raise ValueError(
            f"'sparse_rows' must return 1 to {len(asked)} rows, with 'ptr' "
            f"rising from 0 to the length of 'column' and 'value' (got shapes "
            f'{list(ptr.shape)}, {list(index.shape)} and {list(value.shape)})'
        )
    check_range(index, 'SparseRows.column', m)
    rising = index.new_ones(len(index) + 1, dtype=torch.bool)
    torch.gt(index[1:], index[:-1], out=rising[1:-1])
    rising[ptr] = True
    if not rising.all() or not value.sum().isfinite():
        raise ValueError(
            "'sparse_rows' must return finite values, and each row's columns "
            "in rising order without repeats, as after SciPy's "
            "'sum_duplicates()'"
        )
    device = workplace(asked.device)
    ptr, index, value = (x.to(device) for x in (ptr, index, value))
    return Addends(ptr[:-1], ptr[1:], index, value)


def _entries(
    sparse_rows: Callable[[Tensor], Any], left: Tensor, right: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    nodes, first = torch.arange(len(left), device=left.device), 0
    while first < len(nodes):
        rows = read_rows(sparse_rows(nodes[first:]), nodes[first:], len(right))
        row, column, value = rows.entries()
        value = value.to(left.dtype).to(left.device)
        yield (row + first).to(left.device), column.to(left.device), value
        first += len(rows.start)


def term_entries(
    sparse_rows: Callable[[Tensor], Any], left: Tensor, right: Tensor
) -> list[Tensor]:
    """Returns the rows, the columns and the values of the whole term that goes
    with ``left @ right.T``."""
    none = left.new_empty(0, dtype=torch.long)
    empty = none, none, left.new_empty(0)
    runs = empty, *_entries(sparse_rows, left, right)
    return [torch.cat(parts) for parts in zip(*runs, strict=True)]


def dense_term(
    sparse_rows: Callable[[Tensor], Any], left: Tensor, right: Tensor
) -> Tensor:
    """Returns the whole term, to go with ``left @ right.T``."""
    out = left.new_zeros(len(left), len(right))
    for row, column, value in _entries(sparse_rows, left, right):
        out[row, column] = value
    return out
