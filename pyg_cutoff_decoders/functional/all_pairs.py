"""The exact loss."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.edge_set import EdgeSet
from ..edges.keys import difference, union
from ..inputs.checks import check_choice, check_number
from ..inputs.embeddings import Embedding
from ..kernels.pairs import Pairs
from ..kernels.torch_backend.loss import softplus
from ..ops.edge import score_edges
from ..ops.factors import Factors
from ..ops.loss import pair_sums
from ..pairs.space import PairSpace
from .arguments import check_not_all_excluded, open_training
from .logit_matrix import LogitMatrix


@torch.compiler.disable
def all_pairs_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    pos_weight: float | str = 'balanced',
    known: Any = None,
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
    first derivatives only.

    Args:
        decoder, z, backend: See :doc:`/conventions`.
        edge_index (torch.Tensor or Data): The training edges, of shape
            :obj:`[2, E]`. A split stands for its labelled links.
        pos_weight (float or str, optional): :obj:`"balanced"` gives the mean
            over edges plus the mean over non-edges, which
            :meth:`GAE.recon_loss` estimates. A number gives the mean over
            pairs with edges so weighted, as in
            :class:`~torch.nn.BCEWithLogitsLoss`. (default: :obj:`"balanced"`)
        known (torch.Tensor or EdgeSet, optional): Further training edges,
            which count neither as edges nor as non-edges.
            (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs to leave out. Held-out links
            belong in neither argument: they would be the only non-edges that
            the model is never taught to reject. (default: :obj:`None`)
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

    Returns:
        A scalar, or :obj:`[num_graphs]` losses with :obj:`reduction="none"`,
        in float32, or float64 if :obj:`z` is.
    """
    check_choice(reduction, 'reduction', ('mean', 'sum', 'none'))
    if not isinstance(pos_weight, str):
        pos_weight = check_number(pos_weight, 'pos_weight', 0)
    elif pos_weight != 'balanced':
        raise ValueError(
            f"'pos_weight' must be 'balanced' or a number (got {pos_weight!r})"
        )
    regularization = check_number(regularization, 'regularization', 0)
    matrix, links, known, exclude = open_training(
        decoder, z, edge_index, 'edge_index', known, exclude, batch, backend,
        open_with=LogitMatrix,
    )  # fmt: skip
    matrix.refuse_sparse('all_pairs_loss')
    space = matrix.space
    graphs = [links, exclude, *known]
    given, index, pairs, num_edges, num_others = space.prepared(
        'all pairs', graphs, lambda: _plan(space, *graphs)
    )
    check_not_all_excluded(given, index.size(1), 'edge_index')
    if not isinstance(pos_weight, str) and regularization == 0:
        matrix.decoder.expect_odds(pos_weight * num_edges, num_others)
    with torch.autocast(matrix.src.device.type, enabled=False):
        structure = matrix.structure()
        left, right, taint = _quarantine(*matrix.factors(structure), space)
        sweep = left, right, space, pairs, matrix.backend, group, progress
        negative = pair_sums(*sweep)
        if space.batched or space.device != space.home:
            logits = score_edges(Factors(left, right), index, matrix.backend)
        else:
            logits = score_edges(structure, index, matrix.backend)
        positive = space.per_graph(softplus(-logits).double(), index[0])
        if isinstance(pos_weight, str):
            loss = positive / num_edges.clamp(min=1)
            loss = loss + negative / num_others.clamp(min=1)
        else:
            num_pairs = (num_edges + num_others).clamp(min=1)
            loss = (pos_weight * positive + negative) / num_pairs
        if regularization > 0:
            # A sweep of its own: Gram matrices would include the pairs that do
            # not count, and subtracting a large one leaves only its rounding.
            squares = pair_sums(*sweep, square=True)
            misses = (1 - logits.double()).square()
            squares = squares + space.per_graph(misses, index[0])
            norm = _root(squares * (1 + space.unordered))
            loss = loss + regularization * norm
        loss = loss * taint
    if reduction != 'none':
        loss = loss.sum() / (max(1, len(loss)) if reduction == 'mean' else 1)
    return matrix.result(loss)


def _plan(
    space: PairSpace, links: EdgeSet, exclude: EdgeSet | None, *known: EdgeSet
) -> tuple[int, Tensor, Pairs, Tensor, Tensor]:
    """Returns how many edges were given, the edges that count, the non-edges,
    and how many edges and non-edges each graph has."""
    given = space.keys(links, 'edge_index')
    edges = taken = given
    if known or exclude is not None:
        excluded = space.keys(exclude, 'exclude')
        edges = difference(given, excluded)
        others = (space.keys(x, 'known') for x in known)
        taken = union(given, excluded, *others)
    counts = space.sizes(edges), space.num_pairs() - space.sizes(taken)
    index = torch.stack(space.split(edges))
    return len(given), index, space.pairs(taken), *counts


def _root(x: Tensor) -> Tensor:
    """Returns the square root, with a derivative of 0 at 0."""
    return x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0)


def _quarantine(
    left: Tensor, right: Tensor, space: PairSpace
) -> tuple[Tensor, Tensor, Tensor | float]:
    """Returns the factors without NaN, and a multiplier for each graph's loss
    that is NaN if its factors were. Inside a tile, a NaN would reach the
    gradients of other graphs."""
    total = left.detach().sum() + right.detach().sum()
    if not space.batched:
        return left, right, 1 + 0 * total
    if total.isfinite():
        return left, right, 1.0
    taint = left.new_ones(space.num_graphs)
    for x, side in (left, space.src), (right, space.dst):
        taint[side.graph[~x.isfinite().all(dim=1)]] = torch.nan
    return left.nan_to_num(0, 0, 0), right.nan_to_num(0, 0, 0), taint
