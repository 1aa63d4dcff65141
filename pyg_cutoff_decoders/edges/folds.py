"""Holding links back, so that a model can learn to find them."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from .edge_set import EdgeSet
from .keys import encode, occurrences

# The share of the events, from the latest back, that periods may end in.
_USED = 0.65


def is_ordered(graph: EdgeSet) -> bool:
    """Returns whether the links have more than one time."""
    time = graph.time
    return time is not None and bool((time != time[:1]).any())


def ages(graph: EdgeSet) -> Tensor:
    """Returns how long before the last event each one happened. A few stray
    dates far after the others count as the last of those."""
    assert graph.time is not None
    time = (graph.time - graph.time.median()).double()
    ordered = time.sort().values
    cut = min(2 + len(time) // 200, (len(time) - 1) // 4)
    low, high = ordered[cut], ordered[-1 - cut]
    if high > low:
        # After a gap of a quarter of the rest, the stream is taken to be over.
        is_end = F.pad(ordered.diff() > (high - low) / 4, (0, 1), value=True)
        time = time.clamp(max=ordered[-1 - cut :][is_end[-1 - cut :]][0])
    return time.max() - time


def hold_back(
    graph: EdgeSet,
    share: float,
    num_folds: int,
    generator: torch.Generator,
    repeats: bool = False,
    horizon: float | None = None,
) -> Iterator[tuple[EdgeSet, EdgeSet]]:
    """Yields splits of a graph on the CPU, as the rest and the held links.

    If there are times, the first split holds the latest ``share``, or the
    last ``horizon``. Each next one holds as much from an earlier period.
    Otherwise each fold holds another random ``share`` of the links, and at
    least one. A link takes along whatever would give it away. That is often
    its reverse, and it is its other rows unless ``repeats`` are predicted.
    """
    if is_ordered(graph):
        yield from _periods(graph, share, num_folds, horizon)
        return
    link, count = graph.link_ids()
    if repeats:  # An undirected row still stays with its reverse.
        repeat = occurrences(graph.row_keys(False, typed=True))
        rows, link = encode(link, repeat, len(link)).unique(True, True)
        count = len(rows)
    if count < 2:
        return
    place = torch.randperm(count, generator=generator, device='cpu')[link]
    size = max(1.0, share * count)
    fold = (place.double() / size).long()
    has_arcs = not (repeats or graph.bipartite or graph.is_undirected())
    reverses = _reverses(graph) if has_arcs else None
    for k in range(min(num_folds, round(count / size))):
        hidden = fold == k
        if reverses is not None:
            hidden = _in_pairs(graph, hidden, place, *reverses)
        if hidden.any() and not hidden.all():
            yield graph.select(~hidden), graph.select(hidden)


def _periods(
    graph: EdgeSet, share: float, num_folds: int, horizon: float | None
) -> Iterator[tuple[EdgeSet, EdgeSet]]:
    """Yields the events before a period, and those in it, from the latest
    period back. If there are folds to spare, the earlier periods overlap."""
    graph = graph.replace(stated_size=graph.shape)
    age = ages(graph)
    instants, sizes = age.unique(return_counts=True)
    later = sizes.cumsum(0)

    def start_of(stop: int, part: float) -> int:
        """Goes back by a ``part`` of a period, from one instant to another."""
        if horizon is None:
            wanted = later[stop] - sizes[stop] + part * share * len(graph)
            return 1 + stop + int((later[stop:-1] - wanted).abs().argmin())
        # The margin keeps rounding from moving an event at the border.
        border = instants[stop] + part * horizon * (1 - 1e-9)
        return max(stop + 1, int(torch.searchsorted(instants, border)))

    stop, step = 0, 1.0
    for fold in range(num_folds):
        # The earliest events have too little past to resemble the future.
        left = float((age >= instants[stop]).double().mean())
        if stop == len(instants) - 1 or left < 1 - _USED:
            return
        if (start := start_of(stop, 1)) == len(instants):
            return
        is_past = age >= instants[start]
        held = graph.select(~is_past & (age >= instants[stop]))
        yield graph.select(is_past), held
        if fold == 0:  # Its links validate, so no other period has them.
            step = _USED * len(graph) / len(held) / num_folds
        stop = start_of(stop, min(1, max(step, 0.25))) if fold else start


def _types(graph: EdgeSet) -> Tensor:
    types = graph.edge_type
    return torch.zeros_like(graph.edge_index[0]) if types is None else types


def _reverses(graph: EdgeSet) -> tuple[Tensor, Tensor]:
    """Returns a row with the reverse of each arc, or -1. It also returns, for
    each arc, how many new links of its relation could be reverses of old arcs.
    Those old arcs must still be unanswered.

    The reverse of a typed arc has the relation that answers most arcs of its
    own, which is often that relation itself.
    """
    index = graph.edge_index
    relation = _types(graph).unique(return_inverse=True)[1]
    keys = encode(index, index.flip(0), graph.shape[0])
    pairs, (pair, turned) = keys.unique(return_inverse=True)
    shape = int(relation.max()) + 1, len(pairs)
    is_arc = (index[0] != index[1]).long().numpy()
    arcs, reverses = (
        csr_array((is_arc, (relation.numpy(), x.numpy())), shape).sign()
        for x in (pair, turned)
    )
    answers = arcs @ reverses.T
    opposite = np.ravel(answers.argmax(axis=1))
    answered = answers[np.arange(shape[0]), opposite].ravel()
    unanswered = torch.from_numpy(arcs.sum(axis=1)[opposite] - answered)

    own, row = encode(relation, pair, len(pairs)).sort()
    wanted = encode(torch.from_numpy(opposite)[relation], turned, len(pairs))
    at = torch.searchsorted(own, wanted).clamp(max=len(own) - 1)
    return row[at].where(own[at] == wanted, -1), unanswered[relation]


def _in_pairs(
    graph: EdgeSet,
    hidden: Tensor,
    place: Tensor,
    reverse: Tensor,
    quota: Tensor,
) -> Tensor:
    """Returns the mask ``hidden``, changed so that at most ``quota`` arcs of a
    relation are hidden while their reverse stays. Any other such pair of arcs
    is hidden whole, in the fold of the one with the lower ``place``."""
    lone = (hidden & (reverse >= 0) & ~hidden[reverse]).nonzero()[:, 0]
    lone = lone[place[lone].argsort()]
    surplus = lone[occurrences(_types(graph)[lone]) >= quota[lone]]
    own, other = place[surplus], place[reverse[surplus]]
    added = torch.isin(place, other[own < other])
    return (hidden & ~torch.isin(place, own[own > other])) | added
