"""The figures by which link prediction is reported."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..decoders.stock import has_factors
from ..edges.keys import contains, union
from ..inputs.checks import as_indices, check_count
from ..inputs.embeddings import Embedding
from ..pairs.queries import Queries, by_side, check_side
from ..pairs.space import PairSpace
from .callable_matrix import CallableMatrix
from .exact_matrix import ExactMatrix
from .logit_matrix import open_matrix
from .ranking import read_candidates, to_ranks

Matrix = ExactMatrix | CallableMatrix
ByK = dict[int, float]


@dataclass(frozen=True, eq=False, repr=False)
class LinkMetrics:
    r"""What :func:`evaluate_links` returns, as fractions. What its protocol
    does not define is :obj:`None`. It prints as a table."""

    #: The mean of one over the ranks.
    mrr: float
    #: For each k, the share of the links that rank within it.
    hits: ByK
    #: The rank of each link, from 1. With both ends, the destinations' come
    #: first, and then the sources'.
    ranks: Tensor
    #: The area under the ROC curve.
    auc: float | None = None
    #: The average precision, as in scikit-learn.
    average_precision: float | None = None
    #: For each k, the share of a node's links among its first k suggestions.
    recall: ByK | None = None
    #: For each k, a node's links among its first k suggestions, over k.
    precision: ByK | None = None
    #: For each k, the normalised discounted cumulative gain of a node.
    ndcg: ByK | None = None

    def __repr__(self) -> str:
        single = {
            'MRR': self.mrr,
            'AUC': self.auc,
            'AP': self.average_precision,
        }
        by_k = {
            'Hits': self.hits,
            'Recall': self.recall,
            'Precision': self.precision,
            'NDCG': self.ndcg,
        }
        lines = [
            f'{k:<9} {v:7.4f}' for k, v in single.items() if v is not None
        ]
        if self.hits:
            lines.append(
                ' ' * 9 + ''.join(f' {f"@{k}":>7}' for k in self.hits)
            )
        for name, values in by_k.items():
            if values:
                cells = ''.join(f' {x:7.4f}' for x in values.values())
                lines.append(f'{name:<9}{cells}')
        return '\n'.join(lines)


@torch.compiler.disable
def evaluate_links(
    decoder: Any,
    z: Embedding,
    edge_index: Any,
    *,
    exclude: Any = None,
    neg_edge_index: Any = None,
    candidates: Any = None,
    k: int | Iterable[int] = (1, 10, 20, 50, 100),
    side: str = 'auto',
    edge_type: Tensor | None = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> LinkMetrics:
    r"""Judges a decoder on held-out links, by one of three protocols.

    * **No negatives.** Each link is ranked among all candidates but
      :obj:`exclude` and the other held-out links. Recall, precision and NDCG
      judge the lists that :func:`top_links` gives, as PyG's metrics do, over
      the nodes that have a held-out link.
    * **Negatives of shape** :obj:`[2, M]`. Each link meets them all. This
      adds AUC and average precision. In Hits@k a tie is a miss, as in OGB.
    * **Negatives of shape** :obj:`[2, E, K]`. Each link meets its own.

    In a rank a tie counts half. Only the first protocol uses :obj:`exclude`,
    :obj:`candidates` and :obj:`side`. See :doc:`/conventions` for the shared
    arguments.

    Args:
        decoder (FactorDecoder or callable): A decoder, or any callable
            :obj:`(z, edge_index) -> scores`. That is called on chunks of
            pairs, in evaluation mode if it is a module, and with
            :obj:`sigmoid=False` if it takes that. It counts as symmetric if it
            scores the links and their reverses alike.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The held-out links, of shape :obj:`[2, E]`.
        exclude (torch.Tensor or EdgeSet, optional): Pairs that do not compete,
            such as the training edges. A link is judged even if it is among
            them. (default: :obj:`None`)
        neg_edge_index (torch.Tensor, optional): The non-edges to compare with.
            (default: all candidates)
        candidates (torch.Tensor, optional): The destinations that compete, as
            indices or a mask. (default: all)
        k (int or List[int], optional): The lengths of list to report.
            (default: :obj:`(1, 10, 20, 50, 100)`)
        side (str, optional): As in :func:`rank_links`. :obj:`"auto"` is both
            ends, or the destination on a bipartite graph or with
            :obj:`candidates`. (default: :obj:`"auto"`)
        edge_type (torch.Tensor, optional): The relation of each link, for a
            :class:`RelationalDecoder`. A callable gets the types as its third
            argument. (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)
    """
    matrix: Matrix
    if has_factors(decoder):
        matrix = ExactMatrix(open_matrix(decoder, z, batch, backend), progress)
    else:
        matrix = CallableMatrix(decoder, z, batch, edge_index, edge_type)
    return evaluate(
        matrix,
        edge_index,
        [exclude],
        neg_edge_index,
        candidates,
        k,
        side,
        edge_type,
    )


def evaluate(
    matrix: Matrix,
    edge_index: Any,
    exclude: list[Any],
    neg_edge_index: Any = None,
    candidates: Any = None,
    k: Any = (1, 10, 20, 50, 100),
    side: str = 'auto',
    edge_type: Tensor | None = None,
) -> LinkMetrics:
    """:func:`evaluate_links`, without the pairs of several graphs."""
    space = matrix.space
    listed = isinstance(k, Iterable) and getattr(k, 'shape', None) != ()
    ks = [check_count(x, 'k', 1, 2**53) for x in (k if listed else [k])]
    if side == 'auto' and candidates is not None:
        side = 'destination'
    side = check_side(side, space, auto=True)
    links = space.links(edge_index, 'edge_index', edge_type)
    if links.size(1) == 0:
        raise ValueError("'edge_index' must hold at least one link (got none)")
    if neg_edge_index is not None:
        return _against_negatives(matrix, links, neg_edge_index, ks)
    among = read_candidates(space, candidates)
    views = by_side(space, links, side, merge=among is None)
    found = [_among_all(matrix, *view, exclude, among, ks) for view in views]
    ranks = torch.cat([ranks for ranks, _ in found])
    means = torch.cat([by_node for _, by_node in found], dim=2).mean(dim=2)
    lists = (dict(zip(ks, row, strict=True)) for row in means.tolist())
    names = 'recall', 'precision', 'ndcg'
    return _metrics(
        matrix, ranks, ranks, ks, **dict(zip(names, lists, strict=True))
    )


def _metrics(
    matrix: Matrix, ranks: Tensor, places: Tensor, ks: list[int], **rest: Any
) -> LinkMetrics:
    hits = {k: float((places <= k).double().mean()) for k in ks}
    return LinkMetrics(
        float((1 / ranks).mean()), hits, matrix.result(ranks), **rest
    )


def _among_all(
    matrix: Matrix,
    space: PairSpace,
    links: Tensor,
    exclude: list[Any],
    among: Tensor | None,
    ks: list[int],
) -> tuple[Tensor, Tensor]:
    """The ranks of one side, and ``[3, k, nodes]`` figures of the lists."""
    queries, owner = Queries.of(space, links)
    among = None if space.is_reversed else among
    excluded = union(*(queries.joined(graph, 'exclude') for graph in exclude))
    asked, held = queries.key(owner, links[1]), queries.among(links)
    row, column = space.split(held)
    pairs = queries.pairs(held, excluded)
    logits, places = matrix.places(queries, pairs, among, row, column)
    ranks = to_ranks(places)[torch.searchsorted(held, asked)]

    # In a list the held-out links do compete, and so does the reverse of one.
    wanted = contains(union(asked), held)
    shown = ~contains(excluded, held)
    if among is not None:
        shown &= contains(among, column)
    order = logits.argsort(descending=True, stable=True)
    order = order[(wanted | shown)[order]]
    order = order[row[order].argsort(stable=True)]
    row = row[order]
    ahead = torch.arange(len(row), device=row.device) - torch.searchsorted(
        row, row
    )
    place = (1 + ahead + places[0, order] + places[1, order])[wanted[order]]
    return ranks, _list_figures(row[wanted[order]], place, len(queries), ks)


def _list_figures(
    row: Tensor, place: Tensor, size: int, ks: list[int]
) -> Tensor:
    count = row.bincount(minlength=size)
    steps = torch.arange(int(count.max()), device=row.device)
    ideal = (1 / (steps + 2).double().log2()).cumsum(0)
    gain = 1 / (place + 1).double().log2()
    out = gain.new_zeros(3, len(ks), size)
    for (hits, precision, ndcg), k in zip(out.unbind(1), ks, strict=True):
        inside = (place <= k).double()
        precision += hits.index_add_(0, row, inside) / k
        hits /= count
        ndcg.index_add_(0, row, inside * gain).div_(
            ideal[count.clamp(max=k) - 1]
        )
    return out


def _read_negatives(space: PairSpace, links: Tensor, negatives: Any) -> Tensor:
    """``[2 or 3, M]``, or ``[2 or 3, E, K]``."""
    name, count = 'neg_edge_index', links.size(1)
    if isinstance(negatives, (tuple, list)):
        negatives = as_indices(negatives, name, space.home)
    if getattr(negatives, 'ndim', 2) != 3:
        found = space.typed(negatives, name)
        if len(found) < len(links):
            raise ValueError(
                f"Shared negatives need types of their own: pass '{name}' as "
                f"an 'EdgeSet' with 'edge_type', or with shape [2, {count}, K]"
            )
    elif tuple(negatives.shape[:2]) == (2, count):
        found = space.listed(negatives.reshape(2, -1), name).view(
            negatives.shape
        )
        found = torch.cat(
            [found, links[2:, :, None].expand(-1, *found.shape[1:])]
        )
    else:
        last = negatives.shape[2] == 2
        hint = f"; pass '{name}.permute(2, 0, 1)'" if last else ''
        raise ValueError(
            f"'{name}' must have shape [2, M] or [2, {count}, K] (got "
            f'{list(negatives.shape)}){hint}'
        )
    if found.numel() == 0:
        raise ValueError(f"'{name}' must hold at least one pair (got none)")
    return found


def _against_negatives(
    matrix: Matrix, links: Tensor, negatives: Any, ks: list[int]
) -> LinkMetrics:
    negatives = _read_negatives(matrix.space, links, negatives)
    scores = matrix.scores(torch.cat([links, negatives.flatten(1)], dim=1))
    pos, neg = scores[: links.size(1)], scores[links.size(1) :]
    if negatives.dim() == 3:
        neg, pos = neg.view(len(pos), -1), pos[:, None]
        ranks = (
            1 + ((neg > pos).sum(dim=1) + (neg >= pos).sum(dim=1)).double() / 2
        )
        return _metrics(matrix, ranks, ranks, ks)

    def at_least(scores: Tensor, right: bool = False) -> Tensor:
        below = torch.searchsorted(scores, pos, right=right)
        return len(scores) - below.double()

    neg = neg.sort().values
    false, true = at_least(neg), at_least(pos.sort().values)
    ahead = (false + at_least(neg, right=True)) / 2
    return _metrics(
        matrix, 1 + ahead, 1 + false, ks,
        auc=1 - float(ahead.mean()) / len(neg),
        average_precision=float((true / (true + false)).mean()),
    )  # fmt: skip
