"""Each node's candidates, in order."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.base import Embedding
from ..inputs.checks import as_indices, check_count, check_range
from ..kernels.torch_backend.scan import exact_logits
from ..ops.scan import Scan
from ..pairs.keys import contains
from .logit_matrix import LogitMatrix


def _result_dtype(matrix: LogitMatrix) -> torch.dtype:
    double = matrix.src.dtype in (torch.float64, torch.complex128)
    return torch.float64 if double else torch.float32


@torch.compiler.disable
def top_links(
    decoder: InnerProductDecoder,
    z: Embedding,
    k: int,
    *,
    nodes: Any = None,
    exclude: Any = None,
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
    k = check_count(k, 'k', 1)
    matrix = LogitMatrix(decoder, z, batch, backend)
    space = matrix.space
    nodes = as_indices(
        space.rows if nodes is None else nodes, 'nodes', space.rows.device
    )
    if nodes.dim() != 1:
        raise ValueError(
            f"'nodes' must be a list of indices, of shape [num_queries] (got "
            f'shape {list(nodes.shape)})'
        )
    check_range(nodes, 'nodes', space.src.size)
    # In order, so that the rows of a tile come from few graphs.
    rows, order = space.src.positions(nodes).sort()
    pairs = space.pairs(space.excluded(exclude), once=False).select(rows)
    left, right = matrix.exact_factors()
    scan = Scan(left[rows], right, pairs, matrix.backend, progress)

    logits = left.new_full(
        (len(rows), k), -torch.inf, dtype=_result_dtype(matrix)
    )
    index = rows.new_full((len(rows), k), -1)
    for band, best, found in scan.top(min(k, space.m)):
        at = order[band], slice(best.size(1))
        logits[at] = best.to(logits.dtype)
        index[at] = torch.where(found < 0, -1, space.dst.ids(found))
    if short := int((index[:, -1] < 0).sum()):
        warnings.warn(
            f'{short} of {len(rows)} nodes have fewer than k={k} candidates, '
            f"and are padded with the index -1, which PyG's metrics can count "
            f"as a hit; mask 'index < 0' or lower 'k'",
            stacklevel=3,
        )
    return logits, index


@torch.compiler.disable
def rank_links(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    exclude: Any = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""The rank of each link among all candidates of its source.

    Ranks start at 1, a tie counts half, and they are those of a float64
    computation. :obj:`(1 / rank).mean()` is the exact MRR, and
    :obj:`(rank <= k).float().mean()` the exact Hits@k. See
    :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The links to rank, of shape :obj:`[2, E]`.
            Each is ranked as given: add the reverse to rank both ends.
        exclude (torch.Tensor, optional): Pairs that do not compete, such as
            the known edges. A link is still ranked if it is among them.
            (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        Floats of shape :obj:`[E]`.
    """
    matrix = LogitMatrix(decoder, z, batch, backend)
    space = matrix.space
    index = space.listed(edge_index, 'edge_index')
    excluded = space.excluded(exclude)
    pairs = space.pairs(excluded, once=False)
    left, right = matrix.exact_factors()
    ranks = left.new_empty(index.size(1), dtype=_result_dtype(matrix))
    # Each link brings a copy of its source's factor, so they go in parts.
    for part in index[0].argsort().split(1 << 17):
        i, j = index[:, part]
        scan = Scan(left[i], right, pairs.select(i), matrix.backend, progress)
        above, ties = scan.tally(exact_logits(left, right, i, j))
        # Where the link is itself a candidate, it tied with itself.
        itself = ~contains(excluded, space.key(i, j))
        ties = ties - (itself & (space.bipartite | (i != j))).long()
        ranks[part] = 1 + above + ties.to(ranks.dtype) / 2
    return ranks
