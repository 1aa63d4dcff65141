"""The loss that looks at the top of each node's ranking."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.keys import difference, union
from ..inputs.checks import check_number
from ..inputs.embeddings import Embedding
from ..kernels.pairs import pointers
from ..ops.edge import score_edges
from ..ops.factors import Factors
from ..ops.loss import Contest, softmax_sum
from ..pairs.queries import Queries, by_side, check_side
from ..pairs.space import PairSpace
from .arguments import check_not_all_excluded, open_training
from .logit_matrix import taint


@torch.compiler.disable
def softmax_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    known: Any = None,
    exclude: Any = None,
    temperature: float = 1.0,
    filtered: bool = True,
    side: str = 'auto',
    edge_type: Tensor | None = None,
    batch: Any = None,
    backend: str = 'auto',
) -> Tensor:
    r"""The cross entropy of each link against all negatives of its source.

    .. math::
        \operatorname*{mean}_{(i, j)} \; \mathrm{softplus} \Big(
        \log \sum_k e^{\mathrm{logit}(i, k) / T} - \mathrm{logit}(i, j) / T
        \Big)

    :math:`k` runs over the candidates of :math:`i` that are in none of
    :obj:`edge_index`, :obj:`known` and :obj:`exclude`. Each distinct row is
    swept once, so :math:`Q` sources among :math:`M` destinations take time
    :math:`Q M`, and linear memory. A bias has no gradient, so the logits are
    no probabilities afterwards. The loss has first derivatives only.

    Args:
        decoder, z, batch, backend: See :doc:`/conventions`.
        edge_index (torch.Tensor or Data): The training edges, of shape
            :obj:`[2, E]`. A split stands for its labelled links.
        known (torch.Tensor or EdgeSet, optional): Further training edges,
            which are no negatives, such as the whole graph of a mini-batch.
            (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs that are neither links nor
            negatives. (default: :obj:`None`)
        temperature (float, optional): :math:`T`. (default: :obj:`1.0`)
        filtered (bool, optional): If set to :obj:`False`, the other edges are
            negatives too, which gives the ordinary cross entropy.
            (default: :obj:`True`)
        side (str, optional): The end of a link that competes:
            :obj:`"destination"`, :obj:`"source"` or :obj:`"both"`.
            :obj:`"auto"` is both, or the destination on a bipartite graph.
            A mini-batch of sources wants :obj:`"destination"`.
            (default: :obj:`"auto"`)
        edge_type (torch.Tensor, optional): The relation of each link, for a
            :class:`RelationalDecoder`. (default: :obj:`None`)

    Returns:
        A scalar in float32, or float64 if :obj:`z` is.
    """
    if not 0 < check_number(temperature, 'temperature') < math.inf:
        raise ValueError(
            f"'temperature' must be positive and finite (got {temperature})"
        )
    matrix, graph, known, exclude = open_training(
        decoder, z, edge_index, 'edge_index', known, exclude, batch, backend,
        edge_type,
    )  # fmt: skip
    matrix.refuse_sparse('softmax_loss')
    space, backend = matrix.space, matrix.backend
    side = check_side(side, space, auto=True)

    def plan() -> tuple[int, list[_View]]:
        links = space.links(graph, 'edge_index')
        if graph.directed is False and space.mirrors(graph):
            links = torch.cat([links, links.flip(0)], dim=1)
        if not space.has_loops:
            links = links[:, links[0] != links[1]]
        others = (links, known) if filtered else None
        views = by_side(space, links, side)
        return links.size(1), [_view(*view, exclude, others) for view in views]

    graphs = [graph, exclude, *known]
    given, views = space.prepared(('softmax', side, filtered), graphs, plan)
    count = sum(view.index.size(1) for view in views)
    check_not_all_excluded(given, count, 'edge_index')
    with torch.autocast(matrix.src.device.type, enabled=False):
        structure, terms = matrix.structure(), []
        for queries, index, contest in views:
            left, right = matrix.factors(structure, queries)
            left = left / temperature
            logits = score_edges(Factors(left, right), index, backend)
            anchor = logits = logits.double()
            if not filtered:
                # A row's links stay out of the sweep, and join here. Their
                # own logits then cancel exactly.
                anchor = _log_sum_exp(logits, index[0], len(left))[index[0]]
                terms.append((anchor - logits).sum())
            terms.append(softmax_sum(left, right, anchor, contest, backend))
    loss = torch.stack(terms).sum() / max(1, count)
    return matrix.result(loss) + taint(structure)


class _View(NamedTuple):
    """The queries of one side, with its distinct links as rows and columns."""

    queries: Queries
    index: Tensor  # type: ignore[assignment]
    contest: Contest


def _view(space: PairSpace, links: Tensor, exclude: Any, others: Any) -> _View:
    queries, owner = Queries.of(space, links)
    excluded = queries.joined(exclude, 'exclude')
    own = difference(union(queries.key(owner, links[1])), excluded)
    skipped = [own, excluded]
    if others is not None:
        skipped += [queries.joined(x, 'known') for x in others[1]]
        if space.unordered:  # A link is an edge of its other end too.
            skipped.append(queries.among(others[0]))
    row, column = space.split(own)
    ptr = pointers(row, len(queries)).cpu().numpy()
    contest = Contest(queries.pairs(*skipped), row, ptr)
    return _View(queries, torch.stack([row, column]), contest)


def _log_sum_exp(x: Tensor, row: Tensor, size: int) -> Tensor:
    peak = x.new_zeros(size)
    peak.scatter_reduce_(0, row, x.detach(), 'amax', include_self=False)
    sums = x.new_zeros(size).index_add(0, row, (x - peak[row]).exp())
    # A row with a link has at least 1.
    return sums.clamp(min=0.5).log() + peak
