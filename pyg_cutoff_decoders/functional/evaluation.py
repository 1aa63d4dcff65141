"""The figures by which link prediction is reported."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..edges.held_out import HeldOut
from ..edges.keys import contains, place_in_run, union
from ..edges.negatives import NAME, Negatives, read_negatives
from ..edges.splits import Reader
from ..inputs.checks import check_count
from ..pairs.queries import Queries, check_side
from .ranker import Matrix, Options, Ranker, open_held_out
from .ranking import Ranked, rank_sides

ByK = dict[int, float]
KS = (1, 10, 20, 50, 100)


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
    #: How many rows were not ranked, for each :doc:`reason </conventions>`.
    #: With those that were, they add up to the rows given.
    skipped: dict[str, int] | None = None

    def __repr__(self) -> str:
        single = dict(MRR=self.mrr, AUC=self.auc, AP=self.average_precision)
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
            cells = ''.join(f' {f"@{k}":>7}' for k in self.hits)
            lines.append(' ' * 9 + cells)
        for name, values in by_k.items():
            if values:
                cells = ''.join(f' {x:7.4f}' for x in values.values())
                lines.append(f'{name:<9}{cells}')
        if self.skipped and any(self.skipped.values()):
            counts = (f'{x:,} {why}' for why, x in self.skipped.items() if x)
            lines.append(f'Skipped   {", ".join(counts)}')
        return '\n'.join(lines)


@torch.compiler.disable
def evaluate_links(
    decoder: Any,
    z: Any,
    edge_index: Any,
    *,
    exclude: Any = None,
    neg_edge_index: Any = None,
    candidates: Any = None,
    k: int | Iterable[int] = (1, 10, 20, 50, 100),
    side: str = 'auto',
    edge_type: Any = None,
    time: Any = None,
    batch: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> LinkMetrics:
    r"""Judges a decoder on held-out links, by one of three protocols.

    * **No negatives.** Each link is ranked among all candidates but the known
      edges, :obj:`exclude` and the other held-out links. Recall, precision and
      NDCG judge the lists that :func:`top_links` gives, as PyG's metrics do,
      over the nodes that have a held-out link.
    * **Negatives of shape** :obj:`[2, M]`. Each link meets them all. This
      adds AUC and average precision. In Hits@k a tie is a miss, as in OGB.
    * **Negatives of shape** :obj:`[2, E, K]`, or a list with some destinations
      for each link. Each link meets its own.

    In a rank a tie counts half. MRR and Hits@k are means over the links, as in
    OGB, where PyG's metrics take means over the nodes. A held-out link that
    the model could see is an error. See :doc:`/conventions` for that, and for
    the shared arguments.

    Args:
        decoder (FactorDecoder or callable): A decoder, or any callable
            :obj:`(z, edge_index) -> logits`.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor or Data): The held-out links, of shape
            :obj:`[2, E]`, or a split that is labelled with them.
        exclude (torch.Tensor or EdgeSet, optional): Pairs that do not compete.
            Without negatives, neither do the graph that the decoder holds and
            a split's :obj:`edge_index`, unless this is :obj:`False`. A link is
            judged even if it is excluded. (default: :obj:`None`)
        neg_edge_index (torch.Tensor or Data, optional): The non-edges to
            compare with, or a split that is labelled with them.
            (default: all candidates)
        candidates (torch.Tensor, optional): As in :func:`rank_links`.
            (default: all)
        k (int or List[int], optional): The lengths of list to report.
            (default: :obj:`(1, 10, 20, 50, 100)`)
        side (str, optional): As in :func:`rank_links`. :obj:`"auto"` is both
            ends, or the destination on a bipartite graph, in a directed stream
            or with :obj:`candidates`. (default: :obj:`"auto"`)
        edge_type (torch.Tensor, optional): The relation of each link, for a
            decoder with relations. A callable gets the types as its third
            argument. (default: that of the graph)
        time (torch.Tensor, optional): The time of each link, for a
            :class:`HistoryDecoder`. (default: that of the graph)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)
    """
    options = Options(exclude, edge_type, time, batch, progress, backend)
    against_all = neg_edge_index is None
    opened = open_held_out(decoder, z, edge_index, options, against_all)
    return judge(*opened, neg_edge_index, candidates, k, side)


def judge(
    ranker: Ranker,
    held: HeldOut,
    reader: Reader,
    neg_edge_index: Any = None,
    candidates: Any = None,
    k: Any = KS,
    side: str = 'auto',
) -> LinkMetrics:
    """Returns the result of :func:`evaluate_links`, from a prepared decoder
    and the links that were admitted."""
    if neg_edge_index is None:
        ranker, links = ranker.links((held.links, 'edge_index'))
        found = evaluate(ranker, links, candidates, k, side)
    elif candidates is None and side == 'auto':
        negatives = read_negatives(neg_edge_index, held, reader)
        found = _against_negatives(ranker, held, negatives, _read_k(k))
    else:
        raise ValueError(
            "'candidates' and 'side' choose the negatives of a link, and so "
            "does 'neg_edge_index' (got both); leave one of them out"
        )
    return replace(found, skipped=held.skipped)


def _read_k(k: Any) -> list[int]:
    listed = isinstance(k, Iterable) and getattr(k, 'shape', None) != ()
    return [check_count(x, 'k', 1, 2**53) for x in (k if listed else [k])]


def evaluate(
    ranker: Ranker,
    links: Tensor,
    candidates: Any = None,
    k: Any = KS,
    side: str = 'auto',
) -> LinkMetrics:
    """Ranks the positions ``links`` among all candidates. It does not look
    for leaks."""
    matrix, ks = ranker.matrix, _read_k(k)
    if side == 'auto' and candidates is not None:
        side = 'destination'
    side = check_side(side, ranker.space, auto=True)
    found = rank_sides(ranker, links, side, candidates)
    ranks = torch.cat([x.ranks() for x in found])
    means = torch.cat([_judge_lists(x, ks) for x in found], dim=2).mean(dim=2)
    recall, precision, ndcg = (
        dict(zip(ks, row, strict=True)) for row in means.tolist()
    )
    metrics = _metrics(matrix, ranks, ranks, ks)
    return replace(metrics, recall=recall, precision=precision, ndcg=ndcg)


def _metrics(
    matrix: Matrix, ranks: Tensor, places: Tensor, ks: list[int]
) -> LinkMetrics:
    hits = {k: float((places <= k).double().mean()) for k in ks}
    return LinkMetrics(float((1 / ranks).mean()), hits, matrix.result(ranks))


def _judge_lists(found: Ranked, ks: list[int]) -> Tensor:
    """Returns the recall, precision and NDCG of each query's first ``ks``
    suggestions, with shape ``[3, len(ks), queries]``."""
    queries, asked, held, excluded, inside, logits, places = found
    row = queries.space.split(held)[0]
    # In a list the held-out links do compete, and so does the reverse of one.
    wanted = contains(union(asked), held)
    count = row[wanted].bincount(minlength=len(queries))
    order = logits.argsort(descending=True, stable=True)
    order = order[(inside & (wanted | ~excluded))[order]]
    order = order[row[order].argsort(stable=True)]
    row = row[order]
    ahead = place_in_run(row)
    place = (1 + ahead + places[0, order] + places[1, order])[wanted[order]]
    return _list_figures(row[wanted[order]], place, count, ks)


def _list_figures(
    row: Tensor, place: Tensor, count: Tensor, ks: list[int]
) -> Tensor:
    steps = torch.arange(int(count.max()), device=row.device)
    ideal = (1 / (steps + 2).double().log2()).cumsum(0)
    gain = 1 / (place + 1).double().log2()
    out = gain.new_zeros(3, len(ks), len(count))
    for (hits, precision, ndcg), k in zip(out.unbind(1), ks, strict=True):
        inside = (place <= k).double()
        precision += hits.index_add_(0, row, inside) / k
        hits /= count
        ndcg.index_add_(0, row, inside * gain)
        ndcg /= ideal[count.clamp(max=k) - 1]
    return out


def _against_negatives(
    ranker: Ranker, held: HeldOut, negatives: Negatives, ks: list[int]
) -> LinkMetrics:
    matrix, count, owner = ranker.matrix, len(held.links), negatives.owner
    graphs = (held.links, 'edge_index'), (negatives.pairs, NAME)
    ranker, pairs = ranker.links(*graphs)
    owner = None if owner is None else owner.to(pairs.device)
    if ranker.exclude:
        queries, row = Queries.of(ranker.space, pairs)
        joined = (queries.joined(x, 'exclude') for x in ranker.exclude)
        kept = ~contains(union(*joined), queries.key(row, pairs[1]))
        kept[:count] = True
        pairs = pairs[:, kept]
        owner = None if owner is None else owner[kept[count:]]
    if pairs.size(1) == count:
        raise ValueError(
            f"'{NAME}' must hold at least one pair that is not excluded (got "
            f'none)'
        )
    scores = matrix.scores(ranker.space, pairs)
    pos, neg = scores[:count], scores[count:]
    if owner is not None:
        ahead = ((neg > pos[owner]).double() + (neg >= pos[owner])) / 2
        ranks = torch.ones_like(pos).index_add_(0, owner, ahead)
        return _metrics(matrix, ranks, ranks, ks)

    def at_least(scores: Tensor, right: bool = False) -> Tensor:
        below = torch.searchsorted(scores, pos, right=right)
        return len(scores) - below.double()

    neg = neg.sort().values
    false, true = at_least(neg), at_least(pos.sort().values)
    ahead = (false + at_least(neg, right=True)) / 2
    auc = 1 - float(ahead.mean()) / len(neg)
    precision = float((true / (true + false)).mean())
    metrics = _metrics(matrix, 1 + ahead, 1 + false, ks)
    return replace(metrics, auc=auc, average_precision=precision)
