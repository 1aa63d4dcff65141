"""The loss on sampled negatives."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.base import Embedding
from ..inputs.checks import check_count
from ..inputs.graphs import read_flags
from ..kernels.torch_backend.loss import softplus
from ..ops.edge import score_edges
from ..pairs.keys import contains, difference, sort_, union
from ..pairs.space import PairSpace
from .logit_matrix import LogitMatrix


@torch.compiler.disable
def sampled_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    pos_edge_index: Any,
    neg_edge_index: Any = None,
    *,
    num_negatives: int = 1,
    edge_label: Tensor | None = None,
    exclude: Any = None,
    batch: Any = None,
    generator: torch.Generator | None = None,
    backend: str = 'auto',
) -> Tensor:
    r""":meth:`GAE.recon_loss`, computed from logits.

    It is the mean loss of the distinct edges plus the mean loss of the
    negatives. These are drawn uniformly and with replacement from the pairs
    that are neither edges nor excluded. Time and memory are linear. See
    :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        pos_edge_index (torch.Tensor): The edges, of shape :obj:`[2, E]`.
        neg_edge_index (torch.Tensor, optional): Negatives to use in place of
            drawn ones. Being a sample, a repeated one counts again.
            (default: :obj:`None`)
        num_negatives (int, optional): How many to draw for each distinct
            edge, from that edge's graph. (default: :obj:`1`)
        edge_label (torch.Tensor, optional): Zeros and ones of shape
            :obj:`[E]`, which say that :obj:`pos_edge_index` is an
            :obj:`edge_label_index` of non-edges and edges. Negatives are drawn
            only if there is no zero. (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs to leave out, such as known
            edges that are not among the positives. (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        generator (torch.Generator, optional): The source of randomness, on
            the device of :obj:`z`. (default: torch's own)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        A scalar in float32, or float64 if :obj:`z` is.
    """
    num_negatives = check_count(num_negatives, 'num_negatives', 1)
    matrix = LogitMatrix(decoder, z, batch, backend)
    space = matrix.space
    pos, neg = space.listed(pos_edge_index, 'pos_edge_index'), None
    if neg_edge_index is not None:
        neg = space.listed(neg_edge_index, 'neg_edge_index')
    if edge_label is not None:
        pos, neg = _split_by_label(pos, neg, edge_label)
    excluded = space.excluded(exclude)
    edges = difference(space.distinct(pos), excluded)
    if neg is None:
        known = union(edges, excluded) if len(excluded) else edges
        wanted = space.sizes(edges) * num_negatives
        neg = _draw(space, known, wanted, generator)
    else:
        keep = ~contains(excluded, space.key(*neg))
        neg = neg[:, keep if space.bipartite else keep & (neg[0] != neg[1])]

    i, j = torch.cat([torch.stack(space.split(edges)), neg], dim=1)
    index = torch.stack([space.src.ids(i), space.dst.ids(j)])
    with torch.autocast(index.device.type, enabled=False):
        factors = matrix.decoder.pair_factors(matrix.src, matrix.dst, batch)
        logits = score_edges(factors, index, matrix.backend)
        a, b = logits.split([len(edges), neg.size(1)])
        loss = softplus(-a).sum() / max(1, len(a))
        loss = loss + softplus(b).sum() / max(1, len(b))
    # Zero, unless a row that no pair touched holds a NaN.
    parts = [x.detach() for x in factors if isinstance(x, Tensor)]
    return loss + 0 * sum(x.sum(dtype=loss.dtype) for x in parts)


def _split_by_label(
    index: Tensor, neg: Tensor | None, edge_label: Any
) -> tuple[Tensor, Tensor | None]:
    label = torch.as_tensor(edge_label, device=index.device)
    if label.shape != index.shape[1:]:
        raise ValueError(
            f"'edge_label' must have shape [{index.size(1)}], one entry for "
            f"each column of 'pos_edge_index' (got {list(label.shape)})"
        )
    is_edge = read_flags(label, "entries of 'edge_label'")
    if not is_edge.all():
        zeros = index[:, ~is_edge]
        neg = zeros if neg is None else torch.cat([neg, zeros], dim=1)
    return index[:, is_edge], neg


def _draw(
    space: PairSpace,
    known: Tensor,
    wanted: Tensor,
    generator: torch.Generator | None,
) -> Tensor:
    # Numbers the free pairs, draws numbers, and finds their pairs. Nothing is
    # rejected, so a nearly complete graph costs no more than a sparse one.
    start, stop = space.ranges()
    before = torch.cat([start.new_zeros(1), (stop - start).cumsum(0)])
    shift = before[:-1] - start  # From a row's columns to pairs' numbers.
    taken = space.with_diagonal(known)
    i, j = space.split(taken)
    free_before = shift[i] + j - torch.arange(len(i), device=i.device)

    free = before[space.row_ptr].diff() - space.sizes(taken)
    graph = torch.repeat_interleave(wanted * (free > 0))
    draws = torch.randint(
        2**62, graph.shape, generator=generator, device=graph.device
    )
    # Sorted, the searches below and the decoder's reads stay in cache.
    draws = sort_(draws % free[graph] + (free.cumsum(0) - free)[graph])
    number = draws + torch.searchsorted(free_before, draws, right=True)
    row = torch.searchsorted(before, number, right=True) - 1
    return torch.stack([row, number - shift[row]])
