"""Each node's candidates, in order."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.keys import union
from ..inputs.checks import check_count, warn
from ..inputs.embeddings import Embedding
from ..inputs.indices import read_nodes, read_subset
from ..pairs.queries import Queries, by_side, check_side
from ..pairs.space import PairSpace, refuse_types
from .exact_matrix import ExactMatrix
from .logit_matrix import open_matrix

#: The most entries in the result of `top_links`, and the most that are padding
#: past the last destination.
MAX_ENTRIES, MAX_PADDING = 2**32, 10**8


@torch.compiler.disable
def top_links(
    decoder: InnerProductDecoder,
    z: Embedding,
    k: int,
    *,
    nodes: Any = None,
    exclude: Any = None,
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Tensor | None = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> tuple[Tensor, Tensor]:
    r"""The :obj:`k` best links of each node, among all of its candidates.

    The order is that of a float64 computation, with ties to the lower index.
    See :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        k (int): The number of links a node.
        nodes (torch.Tensor, optional): The indices of the sources, of shape
            :obj:`[Q]`. (default: all)
        exclude (torch.Tensor, optional): Pairs never to suggest, such as the
            known edges. (default: :obj:`None`)
        candidates (torch.Tensor, optional): The nodes to choose from, as
            indices or a mask. Results keep the global indices. (default: all)
        side (str, optional): With :obj:`"source"`, :obj:`nodes` are
            destinations, and get their best sources.
            (default: :obj:`"destination"`)
        edge_type (torch.Tensor, optional): The relation of each of
            :obj:`nodes`, for a :class:`RelationalDecoder`.
            (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        :obj:`logits` and :obj:`index`, each of shape :obj:`[Q, k]`, best
        first. A node with fewer than :obj:`k` candidates is padded with
        :obj:`-inf` and -1, with a warning.
    """
    matrix = ExactMatrix(open_matrix(decoder, z, batch, backend), progress)
    return best_links(matrix, k, nodes, [exclude], candidates, side, edge_type)


def best_links(
    matrix: ExactMatrix,
    k: int,
    nodes: Any,
    exclude: list[Any],
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Tensor | None = None,
    quiet: bool = False,
) -> tuple[Tensor, Tensor]:
    """:func:`top_links`, without the pairs of several graphs."""
    k, space = check_count(k, 'k', 1), matrix.space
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
    queries = Queries(space, rows)
    if space.relations:
        queries.relation = space.types(edge_type, 'edge_type', len(rows))[
            order
        ]
    else:
        refuse_types(edge_type)
    pairs = queries.pairs(*(queries.joined(x, 'exclude') for x in exclude))

    dtype = matrix.result(rows[:0].double()).dtype
    logits = rows.new_full((len(rows), k), -torch.inf, dtype=dtype)
    index = rows.new_full((len(rows), k), -1)
    for part, best, found in matrix.top(
        queries, pairs, among, min(k, space.m)
    ):
        at = order[part], slice(best.size(1))
        logits[at] = best.to(dtype)
        index[at] = torch.where(found < 0, -1, space.dst.ids(found))
    if not quiet and (short := int((index[:, -1] < 0).sum())):
        warn(
            f'{short} of {len(rows)} nodes have fewer than k={k} candidates, '
            f"and are padded with the index -1, which PyG's metrics can count "
            f"as a hit; mask 'index < 0' or lower 'k'",
        )
    return matrix.result(logits), matrix.result(index)


def _check_size(queries: int, k: int, m: int) -> None:
    most = min(MAX_ENTRIES // queries, m + MAX_PADDING // queries)
    if k > most:
        raise ValueError(
            f"'k' must be at most {most:,} for {queries:,} nodes with {m:,} "
            f"destinations (got {k:,}); lower it, or ask for fewer 'nodes'"
        )


def read_candidates(space: PairSpace, candidates: Any) -> Tensor | None:
    """The sorted positions of the columns that compete, unless all do."""
    if candidates is None:
        return None
    ids = read_subset(candidates, 'candidates', space.dst.size, space.home)
    return union(space.dst.positions(ids.to(space.device)))


def to_ranks(places: Tensor) -> Tensor:
    return 1 + places[0] + (places[1] + places[2]).double() / 2


@torch.compiler.disable
def rank_links(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    exclude: Any = None,
    candidates: Any = None,
    side: str = 'destination',
    edge_type: Tensor | None = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""The rank of each link among all candidates.

    Ranks start at 1, a tie counts half, and they are those of a float64
    computation. :obj:`(1 / rank).mean()` is the exact MRR, and
    :obj:`(rank <= k).float().mean()` the exact Hits@k. See
    :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The links to rank, of shape :obj:`[2, E]`.
        exclude (torch.Tensor, optional): Pairs that do not compete, such as
            the known edges. A link is still ranked if it is among them.
            (default: :obj:`None`)
        candidates (torch.Tensor, optional): The destinations that compete, as
            indices or a mask. A link is still ranked if its own is not among
            them. (default: all)
        side (str, optional): :obj:`"destination"` ranks the destination among
            the candidates of the source, and :obj:`"source"` the source among
            all sources of the destination. :obj:`"both"` gives the two, one
            after the other. (default: :obj:`"destination"`)
        edge_type (torch.Tensor, optional): The relation of each link, for a
            :class:`RelationalDecoder`. (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        Floats of shape :obj:`[E]`, or :obj:`[2 * E]` for both sides.
    """
    matrix = ExactMatrix(open_matrix(decoder, z, batch, backend), progress)
    side = check_side(side, matrix.space, auto=False)
    links = matrix.space.links(edge_index, 'edge_index', edge_type)
    among, ranks = read_candidates(matrix.space, candidates), []
    for space, view in by_side(matrix.space, links, side, merge=among is None):
        queries, owner = Queries.of(space, view)
        keys, at = queries.key(owner, view[1]).unique(return_inverse=True)
        pairs = queries.pairs(queries.joined(exclude, 'exclude'))
        allowed = None if space.is_reversed else among
        places = matrix.places(queries, pairs, allowed, *space.split(keys))[1]
        ranks.append(to_ranks(places)[at])
    return matrix.result(torch.cat(ranks))
