"""Holding links back, so that a model can learn to find them."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .edge_set import EdgeSet
from .keys import encode


def is_ordered(graph: EdgeSet) -> bool:
    """Returns whether the links have more than one time."""
    time = graph.time
    return time is not None and bool((time != time[:1]).any())


def hold_back(
    graph: EdgeSet,
    share: float,
    num_folds: int,
    generator: torch.Generator,
    repeats: bool = False,
) -> Iterator[tuple[EdgeSet, EdgeSet]]:
    """Yields splits of a graph on the CPU, as the rest and the held links.

    If there are times, the first split holds the latest ``share``, and each
    next one holds as many of the latest among the rest of the one before.
    Otherwise each fold holds another random ``share`` of the links, and at
    least one. A link takes along whatever would give it away. That is often
    its reverse, and it is its other rows unless ``repeats`` are predicted.
    """
    if is_ordered(graph):
        rest = graph
        for _ in range(num_folds):
            # The earliest events have too little past to resemble the future.
            if not is_ordered(rest) or len(rest) < 0.35 * len(graph):
                break
            rest, held = rest.split(share * len(graph) / len(rest))
            yield rest, held
        return
    link, count = graph.link_ids()
    if repeats:  # An undirected row still stays with its reverse.
        repeat = _occurrences(graph.row_keys(False, typed=True))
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


def _occurrences(keys: Tensor) -> Tensor:
    """Returns how many equal keys precede each key."""
    ordered, order = keys.sort(stable=True)
    place = torch.arange(len(keys), device='cpu')
    return (place - torch.searchsorted(ordered, ordered))[order.argsort()]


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
    surplus = lone[_occurrences(_types(graph)[lone]) >= quota[lone]]
    own, other = place[surplus], place[reverse[surplus]]
    added = torch.isin(place, other[own < other])
    return (hidden & ~torch.isin(place, own[own > other])) | added
