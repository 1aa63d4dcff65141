"""Draws negatives: the *free* pairs, which are not edges, known or excluded.

The free pairs are numbered, and numbers are drawn. Nothing is rejected, so a
nearly complete graph costs no more than a sparse one.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, decode, difference, sort_, union
from ..kernels.pairs import offsets
from .queries import Queries, by_side, turn
from .space import PairSpace

#: The most negatives that one call draws. Each takes about 60 bytes.
MAX_NEGATIVES = 10**9


def _numbers(like: Tensor, generator: torch.Generator | None) -> Tensor:
    device = like.device if generator is None else generator.device
    draws = torch.randint(
        2**62, like.shape, generator=generator, device=device
    )
    return draws.to(like.device)


def _past(free_before: Tensor, numbers: Tensor) -> Tensor:
    """Converts numbers among the free pairs to numbers among all pairs."""
    return numbers + torch.searchsorted(free_before, numbers, right=True)


class FreePairs:
    """The pairs in the rows' ranges that are not among the sorted keys
    ``taken``. ``groups`` says where each group of rows begins."""

    def __init__(
        self,
        start: Tensor,
        stop: Tensor,
        taken: Tensor,
        m: int,
        groups: Tensor,
    ) -> None:
        self.taken, self.m, self.groups = taken, m, groups
        self.before = offsets(stop - start)
        self.shift = self.before[:-1] - start  # From columns to numbers.
        self.free_before, sizes = self._place(taken, 0)
        self.free = self.before[groups].diff() - sizes

    @classmethod
    def of(cls, space: PairSpace, taken: Tensor) -> 'FreePairs':
        """Returns the free pairs of each graph."""
        taken = space.with_diagonal(taken)
        return cls(*space.ranges(), taken, space.m, space.row_ptr)

    def _place(
        self, keys: Tensor, gone: Tensor | int
    ) -> tuple[Tensor, Tensor]:
        """Returns how many free pairs lie before each key, and how many of the
        keys each group has."""
        i, j = decode(keys, self.m)
        gone = gone + torch.arange(len(i), device=i.device)
        sizes = torch.searchsorted(i, self.groups).diff()
        return self.shift[i] + j - gone, sizes

    def draw(
        self,
        wanted: Tensor,
        generator: torch.Generator | None,
        also_taken: Tensor | None = None,
    ) -> Tensor:
        """Returns ``wanted`` pairs of each group that has a free one, with
        shape ``[2, K]``. The time does not depend on the size of ``taken``."""
        free, levels = self.free, [self.free_before]
        if also_taken is not None:
            keys = difference(also_taken, self.taken)
            gone = torch.searchsorted(self.taken, keys)
            level, sizes = self._place(keys, gone)
            free, levels = free - sizes, [level, *levels]
        wanted = wanted * (free > 0)
        if len(free) == 1:
            numbers = _numbers(free.expand(int(wanted)), generator) % free
        else:
            group = torch.repeat_interleave(wanted)
            numbers = _numbers(group, generator) % free[group]
            numbers += (free.cumsum(0) - free)[group]
        # Sorted, the searches below and the decoder's reads stay in cache.
        sort_(numbers)
        for level in levels:
            numbers = _past(level, numbers)
        row = torch.searchsorted(self.before[1:], numbers, right=True)
        return torch.stack([row, numbers - self.shift.index_select(0, row)])


class Sample(NamedTuple):
    """How many positives were given, those that count, and the negatives."""

    given: int
    edges: Tensor
    others: Tensor


def sample_pairs(
    space: PairSpace,
    pos: EdgeSet,
    neg: Tensor | None,
    known: list[EdgeSet],
    exclude: EdgeSet | None,
    num_negatives: int,
    generator: torch.Generator | None,
) -> Sample:
    """Returns the distinct pairs of ``pos``, with ``neg`` or else drawn pairs
    as their negatives."""
    given = space.keys(pos, 'pos_edge_index')
    excluded = space.keys(exclude, 'exclude')
    others = [(graph, space.keys(graph, 'known')) for graph in known]
    sets = [(pos, given), *others, (exclude, excluded)]

    def positives() -> tuple[Tensor, Tensor]:
        keys = difference(given, excluded)
        return torch.stack(space.split(keys)), space.sizes(keys)

    edges, sizes = space.prepared('positives', [pos, exclude], positives)
    if neg is None:
        _check_total(edges.size(1), num_negatives)
        neg = _draw(space, sets, sizes * num_negatives, generator)
    else:
        keep = (neg[0] != neg[1]) | space.bipartite
        for _, keys in sets[1:]:
            keep &= ~contains(keys, space.key(*neg))
        neg = neg[:, keep]
    return Sample(len(given), edges, neg)


def sample_triples(
    space: PairSpace,
    pos: Tensor,
    neg: Tensor | None,
    known: list[EdgeSet],
    exclude: EdgeSet | None,
    num_negatives: int,
    generator: torch.Generator | None,
) -> Sample:
    """Returns the distinct triples of ``pos``. Their negatives are ``neg``, or
    else copies in which either end is replaced."""
    queries, owner = Queries.of(space, pos)
    given = union(queries.key(owner, pos[1]))
    kept = difference(given, queries.joined(exclude, 'exclude'))
    edges = queries.links(*space.split(kept))

    def taken(queries: Queries) -> list[Tensor]:
        found = [queries.joined(graph, 'known') for graph in known]
        return [*found, queries.joined(exclude, 'exclude')]

    if neg is not None:
        queries, owner = Queries.of(space, neg)
        listed = contains(union(*taken(queries)), queries.key(owner, neg[1]))
        return Sample(len(given), edges, neg[:, ~listed])
    _check_total(len(kept), num_negatives)
    coins = _numbers(kept.new_empty(len(kept), num_negatives), generator) % 2
    counts, others = coins.sum(dim=1), []
    for view, links in by_side(space, edges, 'both'):
        queries, owner = Queries.of(view, links)
        keys = union(queries.key(owner, links[1]), *taken(queries))
        rows = torch.arange(len(queries) + 1, device=keys.device)
        free = FreePairs(*view.columns(queries.node), keys, view.m, rows)
        wanted = torch.zeros_like(queries.node).index_add_(0, owner, counts)
        drawn = queries.links(*free.draw(wanted, generator))
        others.append(turn(drawn) if view.is_reversed else drawn)
        counts = num_negatives - counts
    return Sample(len(given), edges, torch.cat(others, dim=1))


def _check_total(edges: int, num_negatives: int) -> None:
    if edges * num_negatives > MAX_NEGATIVES:
        raise ValueError(
            f"'num_negatives' times the {edges:,} edges must be at most "
            f'{MAX_NEGATIVES:,} (got {num_negatives:,}); lower it, or pass '
            f'the edges in mini-batches'
        )


def _draw(
    space: PairSpace,
    sets: list[tuple[Any, Tensor]],
    wanted: Tensor,
    generator: torch.Generator | None,
) -> Tensor:
    # The pairs that the prepared graphs leave free are numbered once, and kept
    # with the largest of those graphs. Each draw skips the others anew.
    sets = [x for x in sets if x[0] is not None]
    sets.sort(key=lambda x: -len(x[1]))
    fixed = [x for x in sets if space.is_prepared(x[0])] or sets
    graphs, keys = map(list, zip(*fixed, strict=True))
    rest = [x for graph, x in sets if graph not in graphs]
    free = space.prepared(
        'free', graphs, lambda: FreePairs.of(space, _merged(keys))
    )
    return free.draw(wanted, generator, _merged(rest) if rest else None)


def _merged(sets: list[Tensor]) -> Tensor:
    return sets[0] if len(sets) == 1 else union(*sets)
