"""The exact loss."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.base import Embedding
from ..inputs.checks import check_number
from ..kernels.torch_backend.loss import softplus
from ..ops.edge import score_edges
from ..ops.factors import Factors
from ..ops.loss import softplus_sums
from ..pairs.keys import union
from ..pairs.space import NodeOrder, PairSpace
from .logit_matrix import LogitMatrix


@torch.compiler.disable
def all_pairs_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    pos_weight: float | str = 'balanced',
    exclude: Any = None,
    batch: Any = None,
    reduction: str = 'mean',
    regularization: float = 0.0,
    group: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""The binary cross entropy of every pair of nodes.

    Time is quadratic in the nodes of a graph, and memory linear. The loss has
    first derivatives only. See :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The edges, of shape :obj:`[2, E]`.
        pos_weight (float or str, optional): :obj:`"balanced"` gives the mean
            over edges plus the mean over non-edges, which
            :meth:`GAE.recon_loss` estimates. A number gives the mean over
            pairs with edges so weighted, as in
            :class:`~torch.nn.BCEWithLogitsLoss`. (default: :obj:`"balanced"`)
        exclude (torch.Tensor, optional): Pairs to leave out, such as held-out
            edges. (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node. The loss is
            taken for each graph. (default: :obj:`None`)
        reduction (str, optional): :obj:`"mean"`, :obj:`"sum"` or
            :obj:`"none"`, over the graphs. (default: :obj:`"mean"`)
        regularization (float, optional): Adds this times
            :math:`\lVert \mathbf{A} - \mathrm{logits} \rVert_F`, taken over
            both directions of the pairs that count. (default: :obj:`0.0`)
        group (ProcessGroup, optional): Processes that share the work. Each
            passes the same input, and gets the whole value and gradient.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        A scalar, or :obj:`[num_graphs]` losses with :obj:`reduction="none"`,
        in float32, or float64 if :obj:`z` is.
    """
    if reduction not in ('mean', 'sum', 'none'):
        raise ValueError(
            f"'reduction' must be 'mean', 'sum' or 'none' (got {reduction!r})"
        )
    if not isinstance(pos_weight, str):
        pos_weight = check_number(pos_weight, 'pos_weight', 0)
    elif pos_weight != 'balanced':
        raise ValueError(
            f"'pos_weight' must be 'balanced' or a number (got {pos_weight!r})"
        )
    regularization = check_number(regularization, 'regularization', 0)
    matrix = LogitMatrix(decoder, z, batch, backend)
    space = matrix.space
    excluded = space.excluded(exclude)
    edges = space.edges(edge_index, excluded)
    with torch.autocast(matrix.src.device.type, enabled=False):
        left, right, taint = _quarantine(*matrix.factors(), space)
        pairs = space.pairs(union(edges, excluded) if len(excluded) else edges)
        negative = softplus_sums(
            left, right, space, pairs, matrix.backend, group, progress
        )
        index = torch.stack(space.split(edges))
        logits = score_edges(Factors(left, right), index, matrix.backend)
        positive = space.per_graph(softplus(-logits).double(), index[0])

        num_edges = space.sizes(edges)
        num_pairs = space.num_pairs() - space.sizes(excluded)
        if isinstance(pos_weight, str):
            loss = positive / num_edges.clamp(min=1)
            loss = loss + negative / (num_pairs - num_edges).clamp(min=1)
        else:
            loss = (pos_weight * positive + negative) / num_pairs.clamp(min=1)
        if regularization > 0:
            loss = loss + regularization * _frobenius(
                left.double(),
                right.double(),
                space,
                edges,
                excluded,
                matrix.backend,
            )
        if taint is not None:
            loss = loss * taint
    if reduction != 'none':
        loss = loss.sum() / (max(1, len(loss)) if reduction == 'mean' else 1)
    return loss.to(left.dtype)


def _quarantine(
    left: Tensor, right: Tensor, space: PairSpace
) -> tuple[Tensor, Tensor, Tensor | None]:
    # Inside a tile, a NaN would reach the gradients of other graphs. So it is
    # taken out, and its own graph's loss is multiplied by NaN.
    if (left.detach().sum() + right.detach().sum()).isfinite():
        return left, right, None
    taint = left.new_ones(space.num_graphs)
    for x, side in (left, space.src), (right, space.dst):
        taint[side.graph[~x.isfinite().all(dim=1)]] = torch.nan
    return left.nan_to_num(0, 0, 0), right.nan_to_num(0, 0, 0), taint


def _frobenius(
    left: Tensor,
    right: Tensor,
    space: PairSpace,
    edges: Tensor,
    excluded: Tensor,
    backend: str,
) -> Tensor:
    def listed(keys: Tensor, term: Any) -> Tensor:
        index = torch.stack(space.split(keys))
        logits = score_edges(Factors(left, right), index, backend)
        return space.per_graph(term(logits), index[0])

    # The sum of all squared logits is the inner product of two Gram matrices.
    grams = _gram(left, space.src, space), _gram(right, space.dst, space)
    squares = (grams[0] * grams[1]).sum(dim=(1, 2))
    absent = space.with_diagonal(space.both_directions(excluded), once=False)
    squares = squares - listed(absent, torch.square)
    squares = squares + listed(
        space.both_directions(edges), lambda x: 1 - 2 * x
    )
    # The root has no derivative at zero, which is also what no pairs give.
    zero = (squares <= 0) | (space.num_pairs() == space.sizes(excluded))
    return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def _gram(x: Tensor, side: NodeOrder, space: PairSpace) -> Tensor:
    if not space.batched:
        return (x.T @ x).unsqueeze(0)
    # A column at a time, by an operator that does not keep its source.
    empty = x.new_zeros(space.num_graphs, x.size(1))
    index = side.graph.unsqueeze(1).expand_as(x)
    columns = x.split(1, dim=1)
    return torch.stack(
        [empty.scatter_add(0, index, x * c) for c in columns], 1
    )
