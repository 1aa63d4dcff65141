"""The squared error over all pairs, in linear time."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.edge_set import EdgeSet
from ..edges.keys import contains, decode, difference, encode, union
from ..inputs.checks import check_choice
from ..inputs.embeddings import Embedding
from ..kernels.pairs import Pairs, Sweep
from ..kernels.torch_backend.loss import row_sums
from ..ops.edge import score_edges
from ..ops.factors import Factors, check_factors, column_weights
from ..pairs.space import NodeOrder, PairSpace
from .arguments import reader_for
from .logit_matrix import LogitMatrix

#: A row whose error is below this share of the terms that it is the
#: difference of has lost too many digits.
CANCELLED = 1e-9
#: The most pairs of such rows that are summed one by one instead.
MAX_DIRECT = 2**28
#: The values in a piece of a factor, which keeps the temporaries small.
PIECE = 2**18


@torch.compiler.disable
def squared_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    edge_weight: Any = None,
    batch: Any = None,
    reduction: str = 'mean',
    backend: str = 'auto',
) -> Tensor:
    r"""The squared error of the logits against the adjacency matrix, over
    every pair of nodes.

    .. math::
        \sum_{i \neq j} (A_{ij} - \mathrm{logit}(i, j))^2

    Time and memory are linear in the nodes plus the edges: a row's sum of
    squared logits comes from the Gram matrix of the decoder's factors, and
    the edges correct it. That difference is taken in float64. Rows that fit
    so well that it would lose their digits are summed pair by pair, up to
    :math:`2^{28}` pairs.

    A graph is directed if it says so, or if only some of its edges have their
    reverse. Then :math:`A` has each arc in its own direction alone, even under
    a symmetric decoder.

    Args:
        decoder, z, batch, backend: See :doc:`/conventions`.
        edge_index (torch.Tensor or Data): The edges, of shape :obj:`[2, E]`.
            A split stands for its labelled links.
        edge_weight (torch.Tensor, optional): The target of each edge, of shape
            :obj:`[E]` and of any sign. Repeats add up. An undirected edge
            that is listed both ways gets the mean of the two.
            (default: the graph's own weights, or 1 for each distinct edge)
        reduction (str, optional): :obj:`"mean"` is the mean over a graph's
            pairs, and then over the graphs. :obj:`"sum"` adds up the pairs,
            each once if neither the decoder nor the graph is directed.
            :obj:`"node"` gives the sum of each row of the matrix.
            (default: :obj:`"mean"`)

    Returns:
        A scalar, or with :obj:`reduction="node"` an error for each source, of
        shape :obj:`[N]`. It is in float32, or float64 if :obj:`z` is.
    """
    check_choice(reduction, 'reduction', ('mean', 'sum', 'node'))
    reader = reader_for(decoder, z)
    split = reader.labelled(edge_index, 'edge_index', edge_weight=edge_weight)
    links, known = split.links, split.context
    matrix = LogitMatrix(decoder, z, batch, backend, reader.graphs)
    matrix.refuse_sparse('squared_loss')
    space = matrix.space
    if known is not None and known.is_undirected():
        links = links.replace(directed=False)
    elif space.unordered and _is_directed(links if known is None else known):
        space.unordered = space.undirected = False
    keys, target = space.prepared(
        'targets', [links], lambda: _targets(space, links)
    )
    ignored = difference(space.keys(known, 'edge_index'), keys)
    with torch.autocast(matrix.src.device.type, enabled=False):
        structure = _in_float64(check_factors(matrix.structure()), space)
        rows = _row_errors(structure, matrix, keys, target, ignored)
    if reduction == 'node':
        return matrix.result(rows[space.src.positions(space.rows)])
    loss = space.per_graph(rows) / (2 if space.unordered else 1)
    if reduction == 'mean':
        num_pairs = space.num_pairs() - space.sizes(ignored)
        loss = loss / num_pairs.clamp(min=1) / max(1, len(loss))
    return matrix.result(loss.sum())


def _is_directed(graph: EdgeSet) -> bool:
    if graph.directed is not None:
        return graph.directed
    if graph.node_ids is not None:  # A loader leaves out some reverses.
        return False
    return graph.remember('reciprocity', (), graph.reciprocity) == 'some'


def _targets(space: PairSpace, graph: EdgeSet) -> tuple[Tensor, Tensor | int]:
    """Returns the keys of the edges, and the target of each."""
    keys = space.keys(graph, 'edge_index')
    if graph.edge_weight is None:
        return keys, 1
    graph = graph.owned('edge_index')  # This refuses a weight of NaN.
    assert graph.edge_weight is not None
    i, j = space.listed(graph, 'edge_index')
    weight = graph.edge_weight.to(space.device).double()
    if not space.bipartite:
        i, j, weight = i[i != j], j[i != j], weight[i != j]
    if space.mirrors(graph):
        # Only an undirected list of events means both directions to add up.
        if graph.directed is not False or graph.has_reverse().all():
            arcs = union(encode(i, j, space.m))
            weight = weight / (1 + contains(arcs, encode(j, i, space.m)))
        if not space.unordered:
            i, j = torch.cat([i, j]), torch.cat([j, i])
            weight = weight.repeat(2)
    at = torch.searchsorted(keys, space.key(i, j))
    return keys, weight.new_zeros(len(keys)).index_add(0, at, weight)


def _in_float64(factors: Factors, space: PairSpace) -> Factors:
    """Returns the same logits from a left factor, a right factor and a weight
    alone, in float64 and in order of graph. Equal factors are held once."""
    parts = (x if x is None else x.to(space.device) for x in factors)
    placed = Factors._make(parts)
    left, right, _, left_scale, right_scale, bias, cone = placed

    def side(x: Tensor, scale: Tensor | None, order: NodeOrder) -> Tensor:
        parts = [x] if scale is None else [x, scale[:, None]]
        if cone is not None:
            parts.append(x.norm(dim=1, keepdim=True, dtype=torch.float64))
        if bias is not None:
            parts.append(x.new_ones(len(x), 1))
        return order.arrange(torch.cat(parts, dim=1).double())

    if right is not None or right_scale is not None:
        scale = left_scale if right_scale is None else right_scale
        right = side(left if right is None else right, scale, space.dst)
    weight = column_weights(placed, torch.float64)
    return Factors(side(left, left_scale, space.src), right, weight)


def _row_squares(factors: Factors, space: PairSpace) -> tuple[Tensor, Tensor]:
    """Returns each row's sum of squared logits within its graph, and a bound
    on the terms of that sum."""
    left, right, weight = factors[:3]
    assert weight is not None
    # Graphs of one shape are stacked, so that none needs padding.
    shape = encode(space.row_ptr.diff(), space.col_ptr.diff(), space.m + 1)
    shapes, counts = shape.unique(return_counts=True)
    order: Tensor | slice = slice(None)
    if len(shapes) > 1:
        order = shape[space.src.graph].argsort(stable=True)
        left = left.index_select(0, order)
        if right is not None:
            right = right[shape[space.dst.graph].argsort(stable=True)]
    heights, widths = decode(shapes, space.m + 1)
    lefts = left.split((counts * heights).tolist())
    sizes = (counts * widths).tolist()
    rights = lefts if right is None else right.split(sizes)
    parts = [left.new_empty(2, 0)]
    for a, b, count in zip(lefts, rights, counts.tolist(), strict=True):
        a, b = (x.unflatten(0, (count, len(x) // count)) for x in (a, b))
        step = max(1, PIECE // max(1, a[0].numel(), b[0].numel()))
        own = a.split(step)
        others = own if right is None else b.split(step)
        for x, y in zip(own, others, strict=True):
            parts.append(_stacked_squares(x, y, weight))
    found = left.new_empty(2, len(left))
    found[:, order] = torch.cat(parts, dim=1)
    return found[0], found[1].detach()


def _stacked_squares(left: Tensor, right: Tensor, weight: Tensor) -> Tensor:
    """Returns :func:`_row_squares` as ``[2, graphs * rows]``, for factors of
    shape ``[graphs, rows, channels]``."""
    step = max(1, PIECE // max(1, len(weight)))
    pieces = left.split(step, dim=1)
    if right.size(1) <= 2 * len(weight):  # A Gram matrix would cost more.
        logits = ((x * weight) @ right.mT for x in pieces)
        squares = [x.square().sum(dim=2) for x in logits]
    else:
        others = pieces if right is left else right.split(step, dim=1)
        gram = sum(x.mT @ x for x in others) * weight.outer(weight)
        squares = [(x @ gram * x).sum(dim=2) for x in pieces]
    with torch.no_grad():
        lengths = (right.norm(dim=1) * weight.abs()).unsqueeze(2)
        bound = torch.cat([x.abs() @ lengths for x in pieces], dim=1).square()
    return torch.stack([torch.cat(squares, dim=1).flatten(), bound.flatten()])


def _row_errors(
    factors: Factors,
    matrix: LogitMatrix,
    keys: Tensor,
    target: Tensor | int,
    ignored: Tensor,
) -> Tensor:
    """Returns each row's squared error, without the ``ignored`` pairs."""
    space = matrix.space
    loops = space.rows[: 0 if space.bipartite else None]
    listed = torch.cat([keys, ignored, encode(loops, loops, space.m)])
    index = torch.stack(space.split(listed))
    del listed
    logits = score_edges(factors, index, matrix.backend)

    def by_row(values: Tensor, count: int) -> Tensor:
        # The first `count` pairs are no loops, so they may be in two rows.
        rows = values.new_zeros(len(space.rows))
        rows.index_add_(0, index[0, : len(values)], values)
        if space.unordered:
            rows.index_add_(0, index[1, :count], values[:count])
        return rows

    on_edges = by_row((logits[: len(keys)] - target).square(), len(keys))
    squares, bound = _row_squares(factors, space)
    others = squares - by_row(logits.square(), len(keys) + len(ignored))
    with torch.no_grad():
        exact = others.clamp(min=0)
        rows = (others + on_edges < CANCELLED * bound).nonzero()[:, 0]
        start, stop = space.columns(rows)
        rows = rows[(stop - start).cumsum(0) <= MAX_DIRECT]
        if len(rows) > 0:
            exact[rows] = _direct_sums(factors, space, index, rows)
    # The gradient cancels only half as many digits, and needs no such care.
    return on_edges + exact + (others - others.detach())


def _direct_sums(
    factors: Factors, space: PairSpace, index: Tensor, rows: Tensor
) -> Tensor:
    """Sums the squared logits of ``rows``, over the pairs not in ``index``."""
    left, right, weight = factors[:3]
    assert weight is not None
    left, right = left[rows] * weight, left if right is None else right
    i, j = torch.cat([index, index.flip(0)], 1) if space.unordered else index
    skipped = space.split(union(encode(i, j, space.m)))
    pairs = Pairs.skipping(*space.columns(space.rows), *skipped).select(rows)
    sweep = Sweep(left, right, pairs, [slice(None)])
    return row_sums(sweep, need_grad=False, square=True)[0]
