"""The one function through which every held-out link passes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .containers import reverse_stores
from .edge_set import EdgeSet, as_edge_set
from .keys import encode
from .seen import Seen
from .splits import Split, are_edges, labelled_part
from .twins import twin_keys

# Fewer links than this can all have their reverses by chance.
_WHOLE_SPLIT = 20
_REASONS = {
    'known': 'that it knows already',
    'unseen': 'with a label that it has not seen',
    'dislike': 'with a weight of 0 or less',
    'negative': 'labelled as negatives',
    'loop': 'from a node to itself',
    'relation': 'of another relation',
}
_SPLIT_IN_PAIRS = (
    "split an undirected graph with 'is_undirected=True' in 'RandomLinkSplit'"
)


class LinkKind(NamedTuple):
    """How a model reads a link."""

    #: Whether a link stands for its reverse too.
    undirected: bool
    #: Whether the model cannot tell a link from its reverse.
    symmetric: bool
    typed: bool
    bipartite: bool

    @classmethod
    def of(cls, graph: EdgeSet, typed: bool) -> 'LinkKind':
        """Returns the kind of a model that counts on ``graph``."""
        undirected = graph.directed is False and not typed
        return cls(undirected, undirected, typed, bool(graph.bipartite))


class HeldOut(NamedTuple):
    """The links that can be judged, and what became of the other rows."""

    links: EdgeSet
    #: Which of the split's links those are.
    kept: Tensor
    #: For each reason, how many rows it took out.
    skipped: dict[str, int]


def admit(
    split: Split,
    name: str,
    seen: Seen,
    kind: LinkKind,
    *,
    known: Sequence[EdgeSet] = (),
    unseen: Tensor | None = None,
    every_row: bool = False,
) -> HeldOut:
    """Refuses held-out links that leak, and accounts for every row.

    Args:
        split: The links, in the model's indices.
        name: The argument that they came from.
        seen: What the model has seen.
        kind: How the model reads a link.
        known: Edges that a predictor never suggests. A link among them is
            skipped, and so is no leak.
        unseen: Which links have a node or a relation that the model lacks.
        every_row: Whether the caller answers row by row. Loops then stay, and
            there may be no link at all.
    """
    links = split.links
    loops = torch.eq(*links.edge_index) & (not (kind.typed or kind.bipartite))
    kept = torch.ones_like(loops)
    skipped = {'known': 0, 'unseen': 0}
    skipped |= {why: count for why, count in split.skipped.items() if count}

    def skip(why: str, rows: Tensor) -> None:
        if count := int((rows & kept).sum()):
            skipped[why] = skipped.get(why, 0) + count
            kept.logical_and_(~rows)

    if unseen is not None:
        skip('unseen', unseen)
    liked = links.without_dislikes(kind.undirected, kind.typed)
    if liked is not links:
        skip('dislike', ~are_edges(links, liked, False, kind.typed))
    if not every_row:
        skip('loop', loops)

    whole = links.select(kept)
    context = split.context
    # A training split has all of its links among its edges.
    training = context is not None and bool(
        are_edges(whole, context, False, kind.typed).all()
    )
    if context is not None and not training:
        _check_split(split._replace(links=whole), name, seen.repeats, kind)
    models = [x for x in (seen, *seen.others) if x.graph is not None]
    for model in models:
        _check_events(whole, name, model, kind)
    for edges in known:
        skip('known', are_edges(links, edges, kind.undirected, kind.typed))
    links = links.select(kept)

    in_time = links.time is not None and seen.fit is not None
    for model in [] if in_time or seen.repeats else models:
        assert model.graph is not None
        undirected = model.graph.directed is False
        leaked = are_edges(links, model.graph, undirected, kind.typed)
        remedy = 'give it the training edges alone'
        if undirected and not (kind.typed or kind.bipartite):
            remedy += (
                f", and {_SPLIT_IN_PAIRS}, or pass 'directed=True' for a "
                f'directed one'
            )
        _refuse(links, leaked, name, f'the graph of {model.owner}', remedy)
    timed = seen.graph is not None and seen.graph.time is not None
    if not (training or split.is_batch or timed or seen.repeats):
        graphs = [x for x in (seen.graph, context) if x is not None]
        _check_reverses(links, name, graphs, kind)
    if len(links) == 0 and not every_row:
        got = [f'{n:,} {_REASONS[why]}' for why, n in skipped.items() if n]
        raise ValueError(
            f"'{name}' must hold at least one link that {seen.owner} could "
            f'suggest (got {", ".join(got) or "none"})'
        )
    return HeldOut(links, kept, skipped)


def _refuse(
    links: EdgeSet, leaked: Tensor, name: str, where: str, remedy: str
) -> None:
    """Raises if any of the held-out ``links`` has ``leaked``."""
    if count := int(leaked.sum()):
        ends = enumerate(links.edge_index[:, leaked][:, 0].tolist())
        pair = [links.names(end)[k] for end, k in ends]
        raise ValueError(
            f"{count:,} of the {len(links):,} held-out links in '{name}' "
            f'leak: they are in {where}, such as {pair}; {remedy}'
        )


def _check_split(
    split: Split, name: str, repeats: bool, kind: LinkKind
) -> None:
    """Raises if messages pass along the held-out links of a split."""
    links = split.links
    assert split.context is not None
    where = "the split's own 'edge_index'"
    forward = are_edges(links, split.context, False, kind.typed)
    if not repeats:
        remedy = (
            'merge repeated edges before the split, and give a loader a graph '
            'without the held-out links'
        )
        _refuse(links, forward, name, where, remedy)
    for store, other in reverse_stores(split.container):
        edges = as_edge_set(store, name)
        if (held := labelled_part(store, edges, name)) is None:
            continue
        index = as_edge_set(other, name).edge_index.flip(0)
        twins = EdgeSet.of(edge_index=index, bipartite=True)
        # A reverse type has the twin of every edge that the split kept. A
        # loader samples the two types apart, which leaves only the name.
        named = other._key[1] == f'rev_{store._key[1]}'
        if named if split.is_batch else are_edges(edges, twins, False).all():
            reverse_type = f'the reverse edge type {other._key}'
            remedy = "pass it to 'RandomLinkSplit' as 'rev_edge_types'"
            leaked = are_edges(held, twins, False)
            _refuse(held, leaked, name, reverse_type, remedy)
    if kind.symmetric and not (kind.typed or kind.bipartite):
        remedy = (
            f'{_SPLIT_IN_PAIRS}, or judge a directed one with a decoder that '
            f"tells directions apart, such as one with 'directed=True'"
        )
        reverse = are_edges(links, split.context, True) & ~forward
        _refuse(links, reverse, name, f'{where} in reverse', remedy)


def _check_events(
    links: EdgeSet, name: str, seen: Seen, kind: LinkKind
) -> None:
    """Raises if a model would score events from those very events."""
    graph = seen.graph
    fit = seen.fit
    assert graph is not None
    if links.time is None:
        if fit is not None and (count := int(fit.is_later().sum())):
            raise ValueError(
                f"The links in '{name}' have no times, so they would be "
                f"scored after the {count:,} later events that 'set_graph' "
                f"added, which can leak them; pass 'time'"
            )
    elif fit is not None and fit.has_seen is not None:
        where = f'the events that {seen.owner} was fitted on'
        remedy = (
            'build it from the training events alone, and then pass all '
            "events to 'set_graph'"
        )
        _refuse(links, fit.has_seen(links), name, where, remedy)
    elif fit is None and graph.time is not None and len(links) > 0:
        recent = graph.select(graph.time >= links.time.min())
        assert recent.time is not None
        shaped = links.replace(stated_size=graph.shape)
        both = shaped, recent
        keys = [x.row_keys(kind.undirected, kind.typed) for x in both]
        pair = torch.cat(keys).unique(return_inverse=True)[1]
        times = torch.cat([links.time, recent.time])
        event = encode(pair, times.unique(return_inverse=True)[1], len(times))
        leaked = torch.isin(event[: len(links)], event[len(links) :])
        remedy = 'split by time, and judge events before it is given them'
        where = f'the events that {seen.owner} holds'
        _refuse(links, leaked, name, where, remedy)


def _check_reverses(
    links: EdgeSet, name: str, graphs: list[EdgeSet], kind: LinkKind
) -> None:
    """Raises if ``links`` were split off an undirected graph arc by arc.

    A model that tells directions apart may use a link's reverse. But only such
    a split gives *every* link a reverse, among ``graphs`` or among ``links``.
    """
    if kind.bipartite or len(links) < _WHOLE_SPLIT or not graphs:
        return
    turned = links.replace(edge_index=links.edge_index.flip(0))

    def found(typed: bool) -> tuple[Tensor, Tensor]:
        old = [are_edges(turned, x, False, typed) for x in graphs]
        return torch.stack(old).any(0), are_edges(turned, links, False, typed)

    old, new = found(typed=False)
    if kind.typed and (old | new).all():
        old, new = found(typed=True)
        if links.edge_type is not None:
            parts = [
                torch.vstack([x.edge_index, x.edge_type]).to(old.device)
                for x in (links, *graphs)
                if x.edge_type is not None
            ]
            triples = torch.cat(parts, dim=1)
            keys = twin_keys(triples, int(triples[:2].max()) + 1)
            own = keys[: len(links)]
            owner, counts = own.unique(True, True, True)[1:]
            old |= torch.isin(own, keys[len(links) :])
            new |= counts[owner] > 1
    if (old | new).all():
        where = 'the edges that the model has seen in reverse'
        twins = "and reverse edge types with 'rev_edge_types'"
        _refuse(links, old, name, where, f'{_SPLIT_IN_PAIRS}, {twins}')
