"""How well a model draws its graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.keys import difference, union
from ..inputs.checks import check_number
from ..inputs.embeddings import Embedding
from ..kernels.torch_backend.scan import exact_logits
from ..ops.scan import Scan, probabilities
from ..pairs.space import PairSpace
from .exact_matrix import ExactMatrix
from .logit_matrix import LogitMatrix


@dataclass
class ReconstructionReport:
    r"""A decoded graph against the true one, in Python numbers. A ratio of
    0/0 is 1."""

    #: Edges that were predicted.
    true_positives: int
    #: Non-edges that were predicted.
    false_positives: int
    #: Edges that were not predicted.
    false_negatives: int
    #: False positives plus false negatives.
    wrong_pairs: int
    #: The share of the predicted pairs that are edges.
    precision: float
    #: The share of the edges that were predicted.
    recall: float
    #: The harmonic mean of precision and recall.
    f1: float
    #: Whether no pair is wrong.
    exact: bool
    #: The mean of :math:`(A_{ij} - \sigma(\mathrm{logit}))^2` over the pairs.
    #: It takes a slower sweep, which runs in this process when it is first
    #: read. Until then the report holds a copy of the factors.
    distance: float = field(
        default=cached_property(lambda self: self._distance()),  # type: ignore[assignment]
        init=False,
        repr=False,
        compare=False,
    )
    #: With :obj:`batch`, the report of each graph.
    per_graph: 'list[ReconstructionReport] | None' = field(
        default=None, repr=False
    )


def _report(
    hits: int, false: int, missed: int, distance: Callable[[], float]
) -> ReconstructionReport:
    def share(part: int, rest: int) -> float:
        return part / (part + rest) if rest else 1.0

    wrong = false + missed
    ratios = share(hits, false), share(hits, missed), share(2 * hits, wrong)
    report = ReconstructionReport(
        hits, false, missed, wrong, *ratios, not wrong
    )
    vars(report)['_distance'] = distance
    return report


class _Distances:
    """Every graph's squared error, from one sweep on first use."""

    def __init__(
        self, scan: Scan, space: PairSpace, edges: Tensor, counts: Tensor
    ) -> None:
        self.inputs = scan.left, scan.right, scan.pairs, space, edges
        self.counts, self.progress = counts.tolist(), scan.progress

    @cached_property
    def squares(self) -> list[float]:
        left, right, non_edges, space, edges = self.inputs
        i, j = space.split(edges)
        misses = (-exact_logits(left, right, i, j)).sigmoid().square()
        rows = left.new_zeros(len(left)).index_add_(0, i, misses)
        for top, _, p in probabilities(left, right, non_edges, self.progress):
            rows[top : top + len(p)] += p.square_().sum(dim=1)
        del self.inputs
        return space.per_graph(rows).tolist()

    def mean(self, graphs: slice) -> float:
        return sum(self.squares[graphs]) / max(1, sum(self.counts[graphs]))


@torch.compiler.disable
def reconstruction_report(
    decoder: InnerProductDecoder,
    z: Embedding,
    edge_index: Any,
    *,
    logit_threshold: float = 0.0,
    exclude: Any = None,
    batch: Any = None,
    group: Any = None,
    progress: bool = False,
    backend: str = 'auto',
) -> ReconstructionReport:
    r"""Compares the decoded graph with the true one, over every pair.

    The counts are those of a float64 computation. Time is quadratic in the
    nodes of a graph, and memory linear. See :doc:`/conventions` for the shared
    arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The true edges, of shape :obj:`[2, E]`.
        logit_threshold (float, optional): A pair is predicted when its logit
            is above this. (default: :obj:`0.0`)
        exclude (torch.Tensor, optional): Pairs to leave out.
            (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node. The report
            then holds totals, and each graph's in :obj:`per_graph`.
            (default: :obj:`None`)
        group (ProcessGroup, optional): Processes that share the work. Each
            passes the same input, and gets the whole report.
            (default: :obj:`None`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)
    """
    threshold = check_number(logit_threshold, 'logit_threshold')
    matrix = LogitMatrix(decoder, z, batch, backend)
    space = matrix.space
    matrix.refuse_sparse('reconstruction_report')
    excluded = space.keys(exclude, 'exclude')
    edges = difference(space.keys(edge_index, 'edge_index'), excluded)
    non_edges = space.pairs(union(edges, excluded))
    scan = ExactMatrix(matrix, progress).scan(non_edges)

    false = space.per_graph(scan.tally(threshold, group))
    hits = space.sizes(edges[scan.logits(edges) > threshold])
    counts = torch.stack([hits, false, space.sizes(edges) - hits], dim=1)
    num_pairs = space.num_pairs() - space.sizes(excluded)
    distance = _Distances(scan, space, edges, num_pairs).mean

    a, b, c = counts.sum(dim=0).tolist()
    report = _report(a, b, c, partial(distance, slice(None)))
    if space.batched:
        report.per_graph = [
            _report(a, b, c, partial(distance, slice(g, g + 1)))
            for g, (a, b, c) in enumerate(counts.tolist())
        ]
    return report
