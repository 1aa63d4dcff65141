"""Each node's candidates, in order."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..edges.keys import contains, union
from ..inputs.checks import check_count
from ..inputs.indices import read_nodes, read_subset, read_times
from ..pairs.queries import Queries, by_side, check_side
from ..pairs.space import PairSpace, refuse_types
from .ranker import Options, Ranker, open_held_out, open_suggestions

#: The most entries in the result of `top_links`, and the most that are padding
#: past the last destination.
MAX_ENTRIES, MAX_PADDING = 2**32, 10**8


@torch.compiler.disable
def top_links(
    decoder: Any,
    z: Any,
    k: int,
    *,
    nodes: Any = None,
    exclude: Any = None,
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Any = None,
    time: Any = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> tuple[Tensor, Tensor]:
    r"""The :obj:`k` best links of each node, among all of its candidates.

    The order is that of a float64 computation, with ties to the lower index.
    See :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or callable): A decoder, or any callable
            :obj:`(z, edge_index) -> logits`.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        k (int): The number of links a node.
        nodes (torch.Tensor, optional): The indices of the sources, of shape
            :obj:`[Q]`. (default: all)
        exclude (torch.Tensor, optional): Pairs never to suggest, beside the
            graph that the decoder holds. :obj:`False` leaves nothing out.
            (default: :obj:`None`)
        candidates (torch.Tensor, optional): The nodes to choose from, as
            indices or a mask. Results keep the global indices. (default: all)
        side (str, optional): With :obj:`"source"`, :obj:`nodes` are
            destinations, and get their best sources.
            (default: :obj:`"destination"`)
        edge_type (torch.Tensor, optional): The relation of each of
            :obj:`nodes`, or of all, for a decoder with relations.
            (default: :obj:`None`)
        time (torch.Tensor, optional): The time at which each of :obj:`nodes`
            asks, for a :class:`HistoryDecoder`. (default: after the last
            event)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        :obj:`logits` and :obj:`index`, each of shape :obj:`[Q, k]`, best
        first. A node with fewer than :obj:`k` candidates is padded with
        :obj:`-inf` and the number of destinations, which is no valid index.
    """
    options = Options(exclude, edge_type, time, batch, progress, backend)
    ranker = open_suggestions(decoder, z, options)
    return best_links(ranker, k, nodes, candidates, side, edge_type, time)


def best_links(
    ranker: Ranker,
    k: int,
    nodes: Any,
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Any = None,
    time: Any = None,
) -> tuple[Tensor, Tensor]:
    """Returns the result of :func:`top_links`, from a prepared decoder."""
    k, matrix, space = check_count(k, 'k', 1), ranker.matrix, ranker.space
    if side not in ('destination', 'source'):
        raise ValueError(
            f"'side' must be 'destination' or 'source' (got {side!r})"
        )
    space = space.reversed() if side == 'source' else space
    among = read_candidates(space, candidates)
    if nodes is not None:
        nodes = read_nodes(nodes, 'nodes', space.src.size, space.home)
    nodes = space.rows if nodes is None else nodes.to(space.device)
    _check_size(max(1, len(nodes)), k, space.m)
    # In order, so that the rows of a tile come from few graphs.
    rows, order = space.src.positions(nodes).sort()
    condition = None
    if space.has_types:
        condition = space.types(edge_type, 'edge_type', len(rows))
    else:
        refuse_types(edge_type)
    if time is not None:
        time = read_times(time, 'time', len(rows), space.device)
        space, condition = space.at_times(time, condition)
    condition = None if condition is None else condition[order]
    queries = Queries(space, rows, condition)
    if among is None and not space.has_types:
        queries.node_type = space.answer_type(rows, None)
    excluded = (queries.joined(graph, 'exclude') for graph in ranker.exclude)
    pairs = queries.pairs(*excluded, ranking=True)

    dtype = matrix.result(rows[:0].double()).dtype
    logits = rows.new_full((len(rows), k), -torch.inf, dtype=dtype)
    index = rows.new_full((len(rows), k), space.dst.size)
    count = min(k, space.m)
    for part, best, found in matrix.top(queries, pairs, among, count):
        at = order[part], slice(best.size(1))
        logits[at] = best.to(dtype)
        index[at] = space.dst.ids(found).where(found >= 0, space.dst.size)
    return matrix.result(logits), matrix.result(index)


def _check_size(queries: int, k: int, m: int) -> None:
    most = min(MAX_ENTRIES // queries, m + MAX_PADDING // queries)
    if k > most:
        raise ValueError(
            f"'k' must be at most {most:,} for {queries:,} nodes with {m:,} "
            f"destinations (got {k:,}); lower it, or ask for fewer 'nodes'"
        )


def read_candidates(space: PairSpace, candidates: Any) -> Tensor | None:
    """Returns the sorted positions of the columns that compete, or ``None`` if
    all do."""
    if candidates is None:
        return None
    ids = read_subset(candidates, 'candidates', space.dst.size, space.home)
    return union(space.dst.positions(ids.to(space.device)))


def candidates_by_side(candidates: Any, side: str) -> tuple[Any, Any]:
    """Returns the sources and the destinations that compete."""
    if side != 'both' or candidates is None:
        return candidates, candidates
    pair = isinstance(candidates, (tuple, list)) and len(candidates) == 2
    if not pair or not all(
        x is None or getattr(x, 'ndim', hasattr(x, '__len__'))
        for x in candidates
    ):
        raise ValueError(
            f"With side='both', 'candidates' must be a pair '(sources, "
            f"destinations)' of lists, either of which may be None (got one "
            f"'{type(candidates).__name__}')"
        )
    return candidates[0], candidates[1]


class Ranked(NamedTuple):
    """The links of one side among their candidates. The distinct *held* pairs
    are the links and, on an undirected graph, their reverses in those rows."""

    queries: Queries
    #: The keys of the links as they were asked about, and of the held pairs.
    asked: Tensor
    held: Tensor
    #: Which held pairs are excluded, and which are among the candidates.
    excluded: Tensor
    inside: Tensor
    #: For each held pair, its logit and its ``ops.ranks.places``.
    logits: Tensor
    places: Tensor

    def ranks(self) -> Tensor:
        above, before, after = self.places
        ranks = 1 + above + (before + after).double() / 2
        ranks[~self.inside] = torch.inf
        return ranks[torch.searchsorted(self.held, self.asked)]


def rank_sides(
    ranker: Ranker, links: Tensor, side: str, candidates: Any
) -> list[Ranked]:
    """Ranks ``links`` at their destinations, and then at their sources."""
    sources, destinations = candidates_by_side(candidates, side)
    found = []
    merge = sources is None and destinations is None
    for space, view in by_side(ranker.space, links, side, merge):
        own = sources if space.is_reversed else destinations
        among = read_candidates(space, own)
        queries, owner = Queries.of(space, view)
        if among is None:
            queries, owner = queries.by_type(owner, view[1])
        joined = (queries.joined(x, 'exclude') for x in ranker.exclude)
        excluded, held = union(view[0, :0], *joined), queries.among(view)
        pairs = queries.pairs(held, excluded, ranking=True)
        row, column = space.split(held)
        places = ranker.matrix.places(queries, pairs, among, row, column)
        inside = (pairs.start[row] <= column) & (column < pairs.stop[row])
        inside &= places[0] > -torch.inf  # Such a pair is in no list.
        if among is not None:
            inside &= contains(among, column)
        asked = queries.key(owner, view[1])
        hidden = contains(excluded, held)
        found.append(Ranked(queries, asked, held, hidden, inside, *places))
    return found


@torch.compiler.disable
def rank_links(
    decoder: Any,
    z: Any,
    edge_index: Any,
    *,
    exclude: Any = None,
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Any = None,
    time: Any = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""The rank of each link among all candidates.

    These are the ranks of :func:`evaluate_links`. They start at 1, a tie
    counts half, and the other links of :obj:`edge_index` do not compete.
    :obj:`(1 / rank).mean()` is the mean reciprocal rank (MRR). See
    :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or callable): A decoder, or any callable
            :obj:`(z, edge_index) -> logits`.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor or Data): The held-out links, of shape
            :obj:`[2, E]`, or a split that is labelled with them.
        exclude (torch.Tensor, optional): Pairs that do not compete, beside the
            graph that the decoder holds and a split's :obj:`edge_index`. A
            link is still ranked if it is among them. :obj:`False` gives raw
            ranks. (default: :obj:`None`)
        candidates (torch.Tensor, optional): The nodes that compete, as indices
            or a mask. For both sides it is a pair, of sources and of
            destinations. A link outside them has the rank :obj:`inf`.
            (default: all)
        side (str, optional): :obj:`"destination"` ranks the destination among
            the candidates of the source, and :obj:`"source"` the source among
            all sources of the destination. :obj:`"both"` gives the two, one
            after the other. (default: :obj:`"destination"`)
        edge_type (torch.Tensor, optional): The relation of each link, for a
            decoder with relations. (default: that of the graph)
        time (torch.Tensor, optional): The time of each link, for a
            :class:`HistoryDecoder`. (default: that of the graph)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        Floats of shape :obj:`[E]`, or :obj:`[2 * E]` for both sides. A
        dislike is no link, and has none.
    """
    options = Options(exclude, edge_type, time, batch, progress, backend)
    args = decoder, z, edge_index, options
    ranker, held, _ = open_held_out(*args, every_row=True)
    ranker, links = ranker.links((held.links, 'edge_index'))
    side = check_side(side, ranker.space, auto=False)
    found = rank_sides(ranker, links, side, candidates)
    return ranker.matrix.result(torch.cat([x.ranks() for x in found]))
