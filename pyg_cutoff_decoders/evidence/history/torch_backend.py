"""Decayed counts and recent walks in a stream of events, in plain PyTorch.

:mod:`.arrays` describes the arrays. This reads the whole history for each
distinct moment that is asked about, so it suits small streams.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels.pairs import expand
from ..torch_backend import score
from . import arrays as events
from .arrays import LANES, SUMS, Events, Moments, Recipe


def accumulate(
    start: Tensor, clock: Tensor, rate: Tensor, values: Tensor
) -> Tensor:
    """Turns ``values`` into the decayed sums of each series so far."""
    sums, entry, stop = values.double(), start[:-1] + 1, start[1:]
    while (inside := entry < stop).any():
        entry, stop = entry[inside], stop[inside]
        gap = clock[entry] - clock[entry - 1]
        sums[entry] += sums[entry - 1] * (-gap[:, None] * rate).exp()
        entry = entry + 1
    return values.copy_(sums)


def _blocks(past: Events, recipe: Recipe, end: Tensor, now: Tensor) -> Tensor:
    """Returns the block of each series, and then one of zeros."""
    series = (end > past.start[:-1]).nonzero()[:, 0]
    last, first = end[series] - 1, past.start[series]
    ages = now - torch.stack([past.contact[last], past.clock[first]], dim=1)
    sums = (
        past.sums[last] * ((past.clock[last, None] - now) * recipe.rate).exp()
    )
    blocks = past.sums.new_zeros(len(end) + 1, LANES)
    found = torch.cat([sums, 1 / (ages + recipe.min_age)], dim=1)
    blocks[series, : SUMS + 2] = found.to(blocks)
    return blocks


def _steps(
    past: Events, recipe: Recipe, end: Tensor, position: Tensor, now: Tensor,
    step: int,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """Returns the start, the end and the weights of every possible step."""
    n = len(past.ptr) - 1
    high = end[: 2 * n]
    low = past.start[: 2 * n].maximum(high - recipe.depth[step])
    series, entry = expand(low, high)
    latest = past.successor[entry] >= position
    series, entry = series[latest], entry[latest]
    stop = torch.searchsorted(series, series, right=True)
    instant = past.clock[entry].unique(return_inverse=True)[1]
    keys = series * len(entry) + instant
    later = stop - torch.searchsorted(keys, keys, right=True)
    taken = stop - torch.arange(len(entry)) <= recipe.width[step]
    series, entry, later = series[taken], entry[taken], later[taken]
    strength, age = past.strength[entry], now - past.clock[entry]
    weight = (
        recipe.way[step, series // n, (strength <= 0).long()]
        * recipe.by_place[later]
        * (1 + recipe.by_strength * (strength.abs()[:, None] - 1))
        / (1 + recipe.by_age * age[:, None].to(strength))
    )
    return series % n, past.partner[entry].long(), weight


def _find(keys: Tensor, wanted: Tensor) -> Tensor:
    """Returns the place of each of ``wanted`` in the sorted keys, or -1."""
    place = torch.searchsorted(keys, wanted)
    return place.where(F.pad(keys, (0, 1), value=-1)[place] == wanted, -1)


def _latest(
    past: Events, end: Tensor, series: Tensor, depth: int
) -> tuple[Tensor, Tensor]:
    """Returns the contacts among the last ``depth`` entries of each series,
    as the series' place and the entry. The series -1 has none."""
    high = F.pad(end, (0, 1))[series]
    low = past.start[series].where(series >= 0, 0).maximum(high - depth)
    place, entry = expand(low, high)
    liked = past.event_type[past.event[entry]] >= 0
    return place[liked], entry[liked]


def _typed_blocks(
    past: Events, recipe: Recipe, end: Tensor, now: Tensor, blocks: Tensor,
    triples: tuple[Tensor, ...], pairs: list[Tensor], onward: Tensor,
) -> Tensor:  # fmt: skip
    """Returns the blocks that depend on the relation, for flat ``triples``.
    Their last entry is the row of ``onward``, which holds the walks of one and
    two steps. ``pairs`` are the series between their ends."""
    source, relation, target, row = triples
    n, count = len(past.ptr) - 1, len(recipe.group)
    keys = torch.repeat_interleave(past.split.diff()) * count + past.part_type
    parts = []
    for series in source, n + target, pairs[0]:
        part = _find(keys, (series * count + relation).clamp(min=-2))
        parts.append((len(past.split) - 1 + part).where(part >= 0, -1))

    related = blocks.new_zeros(len(source), LANES)
    for side, series in enumerate(pairs):
        k, entry = _latest(past, end, series, events.RELATED_DEPTH)
        other = recipe.group[past.event_type[past.event[entry]]]
        weight = recipe.related[recipe.group[relation[k]], other, side]
        kept = ((past.clock[entry, None] - now) * recipe.related_rate).exp()
        related.index_add_(0, k, weight * kept.to(weight))
    related[:, -1] = source == target

    k, entry = _latest(past, end, parts[1], events.ENDING_DEPTH)
    age = (now - past.clock[entry, None]).to(blocks) / events.ENDING_AGE
    walks = onward[row[k], past.origin[past.event[entry]]] / (1 + age)
    endings = blocks.new_zeros(len(source), 2 * LANES).index_add_(0, k, walks)
    return torch.cat([*(blocks[x] for x in parts), related, endings], dim=1)


def _records(
    past: Events, recipe: Recipe, source: Tensor, target: Tensor,
    types: Tensor, position: Tensor, now: Tensor,
) -> Tensor:  # fmt: skip
    """Returns the ``[Q, C, RECORD]`` records of queries at one moment."""
    n, series = len(past.ptr) - 1, torch.repeat_interleave(past.start.diff())
    seen = series[past.event < position].bincount(minlength=len(past.start))
    end = past.start[:-1] + seen[:-1]
    blocks = _blocks(past, recipe, end, now)
    i, j, types = torch.broadcast_tensors(source[:, None], target, types)
    slots = torch.repeat_interleave(past.ptr.diff()) * n + past.neighbor
    parts = [blocks[x] for x in (i, n + i, j, n + j)]

    # An instant is a distinct time, by its rank. A series without one has -1.
    instants, instant = past.clock.unique(return_inverse=True)
    keys, last, pairs = series * len(series) + instant, [], []
    instant = torch.searchsorted(instants, past.contact, right=True) - 1
    instant = F.pad(instant, (0, 1), value=-1)
    latest = instant[torch.cat([end.where(seen[:-1] > 0, 0), seen[-1:]]) - 1]
    for key in i * n + j, j * n + i:
        slot = _find(slots, key)
        pair = (2 * n + slot).where(slot >= 0, -1)
        pairs.append(pair.flatten())
        parts.append(blocks[pair])
        last.append(latest[pair])
        for k, node in enumerate([i, j]):
            upto = node * len(series) + last[-1]
            since = end[node] - torch.searchsorted(keys, upto, right=True)
            value = (last[-1] >= 0) / (1 + since.clamp(min=0).to(blocks))
            parts[-1][..., events.SINCE + k] = value

    degree = blocks[: 2 * n, events.PAIRS].view(2, n, 1).sum(dim=0)
    sources, owner = source.unique(return_inverse=True)
    own = torch.arange(len(sources)), sources
    carried = blocks.new_zeros(len(sources), n, LANES)
    carried[own] = 1
    onward = []
    for step in range(3):
        start, stop, weight = _steps(past, recipe, end, position, now, step)
        walks = torch.zeros_like(carried)
        walks.index_add_(1, stop, carried[:, start] * weight)
        parts.append(walks[owner[:, None], j])
        walks[own] = 0
        onward.append(walks)
        carried = walks / (1 + degree) ** recipe.by_degree
    if len(past.split) > 0:
        row = owner[:, None].expand_as(i)
        triples = tuple(x.flatten() for x in (i, types, j, row))
        args = blocks, triples, pairs, torch.cat(onward[:2], dim=2)
        typed = _typed_blocks(past, recipe, end, now, *args)
        parts.append(typed.unflatten(0, i.shape))
    records = torch.cat(parts, dim=2)
    records[..., events.UNANSWERED] = last[1] > last[0]
    return records


def rows(
    past: Events,
    recipe: Recipe,
    queries: Moments,
    candidates: Tensor,
    types: Tensor,
    head: tuple[Tensor, ...] | None,
) -> Tensor:
    """Returns the ``[Q, C, F]`` columns of ``[Q, C]`` or ``[1, C]``
    candidates, under the relations ``types``, which broadcast to ``[Q, C]``.
    With a ``head``, it returns their ``[Q, C, 1]`` scores."""
    source, position, now = queries
    candidates = candidates.expand(len(source), -1)
    types = types.expand_as(candidates)
    width = len(recipe.column) if head is None else 1
    out = past.sums.new_empty(*candidates.shape, width)
    moments = torch.stack([position.double(), now], dim=1)
    size = 1 + 2**18 // (len(past.start) + 9 * candidates.size(1))
    for moment in moments.unique(dim=0):
        for band in (moments == moment).all(dim=1).nonzero()[:, 0].split(size):
            asked = source[band], candidates[band], types[band]
            with torch.device('cpu'):
                x = _records(
                    past, recipe, *asked, position[band[0]], moment[1]
                )
            x = (x[..., recipe.column] * recipe.gain).log1p()
            if head is not None:
                row = types[band].flatten().clamp(max=len(head[3]) - 1)
                x = score(x.flatten(0, 1)[:, None], row, head)
                x = x.view(len(band), -1, 1)
            out[band] = x
    return out
