"""Short paths between pairs, in plain PyTorch: a band of sources at a time."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ...kernels.pairs import expand, offsets
from . import arrays as record
from .arrays import DIRECTED, LANES, SYMMETRIC, PathHead, Steps, Weights


def head_logits(records: Tensor, head: PathHead) -> Tensor:
    if len(head.field) == 0:
        return records[:, record.TWO] + records[:, record.THREE]
    x = (records[:, head.field] * head.scale).sum(dim=2).log1p()
    # Not a matrix product, whose rounding would differ between equal rows.
    units = head.layer[:, -1].repeat(len(x), 1)
    for column, weight in zip(x.T, head.layer.T, strict=False):
        units += column[:, None] * weight
    logits = units[:, 0] + (units[:, 1:].relu() * head.out).sum(dim=1)
    return logits * records[:, record.CLOSE]


def _turned(way: Tensor) -> Tensor:
    return (way & 1) * 2 + (way >> 1)


def _bands(
    steps: Steps, weights: Weights, kind: int, starts: Tensor, back: bool
) -> Iterator[tuple[slice, Tensor]]:
    """Yields bands of ``starts``, each with its ``[band, N, FIELDS]`` records
    for every other end."""
    ptr, to, way, degree, level = steps
    n, to, way = len(level), to.long(), way.long()
    node, step = weights.node[int(back)][level], weights.step[int(back)]
    start, ones = torch.repeat_interleave(ptr.diff()), degree.new_ones(len(to))
    arcs = {
        k: torch.sparse_coo_tensor(
            torch.stack([to, start])[:, way == k], ones[way == k], (n, n),
            check_invariants=False,
        ).coalesce()
        for k in way.unique().tolist()
    }  # fmt: skip

    def hop(x: Tensor, place: int) -> Tensor:
        out = torch.zeros_like(x)
        for k, matrix in arcs.items():
            out += (matrix @ x.flatten(1)).view_as(x) * step[place, k]
        return out

    # A band holds about this many records, and this many walks of two steps.
    walks_from = torch.zeros_like(ptr[1:]).index_add_(0, start, ptr.diff()[to])
    cost = (walks_from[starts] + n).cumsum(0) >> 17
    ends = offsets(cost.unique_consecutive(return_counts=True)[1]).tolist()
    for first, stop in itertools.pairwise(ends):
        i = starts[first:stop]
        band, at = expand(ptr[i], ptr[i + 1])
        link = way.new_zeros(n, len(i)).index_put_((to[at], band), way[at])
        own = i, torch.arange(len(i), device=i.device)
        leaving = step[2][link] * node[:, None, 1]
        two, near = hop(step[0][link] * node[:, None, 0], 1), hop(leaving, 3)
        two[own], near[own] = 0, 0
        three = hop(near * node[:, None, 2], 4)
        # A neighbour's own sum leaves out the walks that go through it.
        j = to[at]
        pair, e = expand(ptr[j], ptr[j + 1])
        through = leaving[j, band][pair] * step[3][way[e]]
        rest = near[to[e], band[pair]] - through
        rest *= node[to[e], 2] * step[4][_turned(way[e])]
        rest[to[e] == i[band[pair]]] = 0
        sums = rest.new_zeros(len(j), LANES)
        three[j, band] = sums.index_add_(0, pair, rest)
        three[own] = 0

        source, target = torch.broadcast_tensors(degree[i], degree[:, None])
        if back:
            source, target = target, source
            link = _turned(link)
        joined = link & 1
        reverse = (link >> 1) * (kind == DIRECTED)
        a, b = source[..., 0] - joined, target[..., 1] - joined
        if kind == SYMMETRIC:
            a, b = torch.minimum(a, b), torch.maximum(a, b)
        close = (two + three).sum(dim=2) + reverse > 0
        others = [a, b, source[..., 1], target[..., 0], reverse, joined, close]
        found = torch.cat([two, three, torch.stack(others, dim=2)], dim=2)
        yield slice(first, stop), found.transpose(0, 1)


def records(
    steps: Steps,
    weights: Weights,
    kind: int,
    start: Tensor,
    end: Tensor,
    back: Tensor,
) -> tuple[Tensor]:
    """Returns the ``[E, FIELDS]`` records of pairs that are sorted by
    ``start`` and ``back``. Where ``back`` is set, ``start`` is the target and
    ``end`` the source."""
    out = steps.degree.new_empty(len(start), record.FIELDS)
    for turned in False, True:
        pairs = (back == turned).nonzero()[:, 0]
        starts, owner = start[pairs].unique(return_inverse=True)
        for band, found in _bands(steps, weights, kind, starts, turned):
            mine = (owner >= band.start) & (owner < band.stop)
            at = pairs[mine]
            out[at] = found[owner[mine] - band.start, end[at]]
    return (out,)


def listed(
    steps: Steps, weights: Weights, kind: int, head: PathHead,
    start: Tensor, end: Tensor, back: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Returns the logits of :func:`records`, and which pairs are edges."""
    (found,) = records(steps, weights, kind, start, end, back)
    return head_logits(found, head), found[:, record.JOINED] > 0


def common(steps: Steps, weight: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """Returns the sum of ``weight`` over the common neighbours of each pair.
    It has an entry for each distinct degree."""
    node = weight.new_zeros(len(weight), 3, LANES)
    node[:, 0, 0] = weight
    step = weight.new_ones(5, 4, LANES)
    step[:, 0] = 0
    weights, back = Weights.both_ways(node, step), torch.zeros_like(i).bool()
    return records(steps, weights, SYMMETRIC, i, j, back)[0][:, record.TWO]


def rows(
    steps: Steps, weights: Weights, kind: int, head: PathHead, starts: Tensor,
    back: bool, columns: tuple[int, int], bound: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Lists the nodes in the range ``columns`` that a path or an edge joins to
    each of ``starts``, which are at most ``bound``. Returns the rows' offsets,
    the columns counted from the first, the logits, and which pairs are
    edges."""
    parts = []
    for _, found in _bands(steps, weights, kind, starts, back):
        found = found[:, slice(*columns)]
        kept = found[..., record.CLOSE] + found[..., record.JOINED] > 0
        mine = found[kept]
        logits, joined = head_logits(mine, head), mine[:, record.JOINED] > 0
        parts.append((kept.sum(dim=1), kept.nonzero()[:, 1], logits, joined))
    counts, index, logits, joined = map(torch.cat, zip(*parts, strict=True))
    return offsets(counts), index, logits, joined
