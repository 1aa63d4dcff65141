"""The best columns of rows, and the places of links among them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..edges.keys import encode
from ..kernels.pairs import Addends, Marks, Pairs, Rows, pointers
from .scan import Columns, exact_logits, locate, restrict

# A row with more links than this is sorted, and not compared with each.
_CROWD = 256


def top(
    rows: Rows, blocks: Iterable[Columns], k: int, floor: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """Returns each row's ``k`` best logits above ``floor`` and their
    positions, ties to the lower one, padded with ``floor`` and -1. Blocks come
    in order."""
    best = rows.left.new_full((len(rows.left), k), floor)
    index = torch.full_like(best, -1, dtype=torch.long)
    for number, block in enumerate(blocks):
        mine = restrict(rows, block.positions)
        logits, found = block.run('top', mine, k, best[:, -1].contiguous())
        if block.positions is not None:
            found = block.positions[found].masked_fill_(found < 0, -1)
        if number > 0:
            logits = torch.cat([best, logits], dim=1)
            logits, order = logits.sort(dim=1, descending=True, stable=True)
            found = torch.cat([index, found], dim=1).gather(1, order)
        best, index = logits[:, :k], found[:, :k]
    return best, index


def look_up(addends: Addends, row: Tensor, column: Tensor, m: int) -> Tensor:
    """Returns the sparse term of listed pairs, by a binary search in each
    row's sorted columns. One ``searchsorted`` would need a key for every
    entry, which takes 12 times as long on 250 rows of 4,000."""
    if len(addends.value) == 0:
        return addends.value.new_zeros(len(row))
    low, count = addends.start[row], (addends.stop - addends.start)[row]
    stop, last = low + count, len(addends.value) - 1
    for _ in range(m.bit_length()):
        half = count // 2
        middle = addends.column[(low + half).clamp(max=last)]
        before = (middle < column) & (count > 0)
        low = low + before * (half + 1)
        count = torch.where(before, count - half - 1, half)
    at = low.clamp(max=last)
    return addends.value[at] * ((low < stop) & (addends.column[at] == column))


def places(
    rows: Rows,
    blocks: Iterable[Columns],
    row: Tensor,
    column: Tensor,
    logit: Tensor,
) -> Tensor:
    """Returns three counts for each link, as ``[3, links]``. They are the
    other pairs of its row that are above it, that tie in a lower column, and
    that tie in a higher one."""
    out = row.new_zeros(3, len(row))
    order = logit.argsort()
    order = order[row[order].argsort(stable=True)]
    crowded = row.bincount(minlength=len(rows.left)) > _CROWD
    few = order[~crowded[row[order]]]
    ptr = pointers(row[order], len(rows.left))
    ids = crowded.nonzero()[:, 0].tolist()
    hubs = [(i, order[ptr[i] : ptr[i + 1]]) for i in ids]
    for block in blocks:
        mine = restrict(rows, block.positions)
        low, high = column, column + 1
        if block.positions is not None:
            low, high = locate(block.positions, column)
        ptr = pointers(row[few], len(rows.left))
        marks = Marks(ptr, logit[few], low[few], high[few])
        if len(few) > 0:
            out[:, few] += block.run('tally', mine, marks)
        for i, links in hubs:
            x, live = _whole_row(mine.select(slice(i, i + 1)), block)
            ends = low[links], high[links]
            out[:, links] += _by_sorting(x, live, logit[links], *ends)
    return out


def live_pairs(pairs: Pairs, m: int) -> Tensor:
    """Returns ``pairs`` as a mask with ``m`` columns."""
    j = torch.arange(m, device=pairs.start.device)
    live = (j >= pairs.start[:, None]) & (j < pairs.stop[:, None])
    live[pairs.skipped()] = False
    return live


def _whole_row(rows: Rows, block: Columns) -> tuple[Tensor, Tensor]:
    j = torch.arange(len(block.right), device=block.right.device)
    x = exact_logits(rows.left, block.right, 0 * j, j, block.backend)
    if rows.addends is not None:
        _, column, value = rows.addends.entries()
        x[column] += value
    return x, live_pairs(rows.pairs, len(j))[0]


def _by_sorting(
    x: Tensor, live: Tensor, logit: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    # A link that is among the columns takes its logit from there.
    logit = torch.where(low < high, x[low.clamp(max=len(x) - 1)], logit)
    values, order = x[live].sort(stable=True)
    first = torch.searchsorted(values, logit)
    last = torch.searchsorted(values, logit, right=True)
    # Among equal values the columns rise, so these keys are sorted.
    m, columns = len(x) + 1, live.nonzero()[order, 0]
    keys = encode(torch.searchsorted(values, values), columns, m)
    before, after = (
        torch.searchsorted(keys, encode(first, end, m)).clamp(max=last)
        for end in (low, high)
    )
    return torch.stack([len(values) - last, before - first, last - after])


def dense_places(
    x: Tensor, live: Tensor, row: Tensor, column: Tensor
) -> Tensor:
    """Works as :func:`places`, from whole rows of scores and a mask of their
    pairs."""
    out, logit = row.new_zeros(3, len(row)), x[row, column]
    crowded = row.bincount(minlength=len(x)) > 32
    for i in crowded.nonzero()[:, 0].tolist():
        links = (row == i).nonzero()[:, 0]
        ends = column[links], column[links] + 1
        out[:, links] = _by_sorting(x[i], live[i], logit[links], *ends)
    j = torch.arange(x.size(1), device=x.device)
    for links in (~crowded[row]).nonzero()[:, 0].split(len(x)):
        scores, mine = x[row[links]], column[links, None]
        others = live[row[links]] & (j != mine)
        ties = others & (scores == logit[links, None])
        above = others & (scores > logit[links, None])
        found = torch.stack([above, ties & (j < mine), ties & (j > mine)])
        out[:, links] = found.sum(dim=2)
    return out
