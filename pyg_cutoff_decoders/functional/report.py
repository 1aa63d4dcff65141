"""How well a model draws its graph."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.keys import difference, union
from ..inputs.checks import check_number
from ..inputs.embeddings import Embedding
from ..kernels.pairs import Pairs
from ..kernels.torch_backend.scan import exact_logits
from ..ops.scan import Scan, probabilities
from ..pairs.space import PairSpace
from .arguments import reader_for
from .exact_matrix import ExactMatrix
from .logit_matrix import LogitMatrix


@dataclass
class ReconstructionReport:
    r"""A decoded graph against the true one, in Python numbers. A ratio of
    0/0 is 1, but predicting none of a graph's edges has a precision of 0."""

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
    #: read. For that, the report holds a copy of the factors.
    distance: float = field(
        default=cached_property(
            lambda self: self._later.distance(self._graph)
        ),  # type: ignore[assignment]
        init=False,
        repr=False,
        compare=False,
    )
    #: With :obj:`batch`, the report of each graph.
    per_graph: 'list[ReconstructionReport] | None' = field(
        default=None, repr=False
    )

    @cached_property
    def per_node(self) -> Tensor | tuple[Tensor, Tensor]:
        r"""The wrong pairs that each node is an end of, of shape :obj:`[N]`.
        A bipartite graph has a pair, for its sources and its destinations.
        It takes another sweep, which runs when it is first read."""
        return vars(self)['_later'].per_node(vars(self)['_graph'])


def _report(
    counts: list[int], later: '_Later', graph: int | None
) -> ReconstructionReport:
    def share(part: int, rest: int) -> float:
        return part / (part + rest) if rest else 1.0

    hits, false, missed = counts
    wrong = false + missed
    precision = share(hits, false) if hits or not missed else 0.0
    ratios = precision, share(hits, missed), share(2 * hits, wrong)
    report = ReconstructionReport(
        hits, false, missed, wrong, *ratios, not wrong
    )
    vars(report).update(_later=later, _graph=graph)
    return report


def _by_column(pairs: Pairs, m: int) -> Pairs:
    """Returns the same pairs for each of ``m`` columns. The rows' ranges must
    never move left."""
    ids = torch.arange(m, device=pairs.start.device)
    start = torch.searchsorted(pairs.stop, ids, right=True)
    stop = torch.searchsorted(pairs.start, ids, right=True)
    row, column = pairs.skipped()
    column, order = column.sort(stable=True)
    return Pairs.skipping(start, stop, column, row[order])


@dataclass
class _Later:
    """The figures that take a further sweep, which serves all graphs. A
    ``graph`` of ``None`` stands for all of them."""

    scan: Scan
    space: PairSpace
    threshold: float
    edges: Tensor
    #: Which of the edges were predicted.
    hit: Tensor
    #: The false edges in each row.
    false: Tensor
    #: The pairs of each graph that count.
    num_pairs: Tensor

    @cached_property
    def squares(self) -> Tensor:
        scan, (i, j) = self.scan, self.space.split(self.edges)
        left, right = scan.left, scan.right
        misses = (-exact_logits(left, right, i, j)).sigmoid().square()
        rows = left.new_zeros(len(left)).index_add_(0, i, misses)
        for top, _, p in probabilities(left, right, scan.pairs, scan.progress):
            rows[top : top + len(p)] += p.square_().sum(dim=1)
        return self.space.per_graph(rows)

    def distance(self, graph: int | None) -> float:
        at = slice(None) if graph is None else graph
        count = max(1, int(self.num_pairs[at].sum()))
        return float(self.squares[at].sum()) / count

    @cached_property
    def wrong(self) -> list[Tensor]:
        """The wrong pairs at each position, for each set of nodes."""
        scan, (i, j) = self.scan, self.space.split(self.edges[~self.hit])
        pairs = _by_column(scan.pairs, len(scan.right))
        options = scan.columns.backend, scan.progress
        columns = Scan(scan.right, scan.left, pairs, *options)
        a = self.false + i.bincount(minlength=len(scan.left))
        b = columns.tally(self.threshold)
        b = b + j.bincount(minlength=len(b))
        return [a, b] if self.space.bipartite else [a + b]

    def per_node(self, graph: int | None) -> Any:
        space, found = self.space, []
        sides = (space.src, space.row_ptr), (space.dst, space.col_ptr)
        for wrong, (side, ptr) in zip(self.wrong, sides, strict=False):
            if graph is not None:
                wrong = wrong[ptr[graph] : ptr[graph + 1]]
            elif side.order is not None:
                wrong = wrong[side.inverse]
            found.append(wrong.to(space.home, copy=True))
        return tuple(found) if space.bipartite else found[0]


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
    nodes of a graph, and memory linear. If the graph says that it is directed
    and has a one-way arc, both directions of a pair count, even under a
    symmetric decoder.

    Args:
        decoder, z, backend: See :doc:`/conventions`.
        edge_index (torch.Tensor or Data): The true edges, of shape
            :obj:`[2, E]`.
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
    """
    threshold = check_number(logit_threshold, 'logit_threshold')
    reader = reader_for(decoder)
    graph = reader.edges(edge_index, 'edge_index')
    exclude = reader.optional(exclude, 'exclude')
    matrix = LogitMatrix(decoder, z, batch, backend, reader.graphs)
    space = matrix.space
    matrix.refuse_sparse('reconstruction_report')
    if space.unordered and graph.directed:
        # A symmetric decoder gets an arc wrong, or its absent reverse.
        space.checked(graph, 'edge_index')
        if not graph.without_dislikes(False).has_reverse().all():
            space.unordered = space.undirected = False
    excluded = space.keys(exclude, 'exclude')
    edges = difference(space.keys(space.liked(graph), 'edge_index'), excluded)
    non_edges = space.pairs(union(edges, excluded))
    scan = ExactMatrix(matrix, progress).scan(non_edges)

    false, hit = scan.tally(threshold, group), scan.logits(edges) > threshold
    hits, missed = space.sizes(edges[hit]), space.sizes(edges[~hit])
    counts = torch.stack([hits, space.per_graph(false), missed], dim=1)
    num_pairs = space.num_pairs() - space.sizes(excluded)
    # A new scan holds neither the kernel's copy of the factors nor a decoder.
    scan = Scan(scan.left, scan.right, non_edges, matrix.backend, progress)
    later = _Later(scan, space, threshold, edges, hit, false, num_pairs)

    report = _report(counts.sum(dim=0).tolist(), later, None)
    if space.batched:
        report.per_graph = [
            _report(own, later, g) for g, own in enumerate(counts.tolist())
        ]
    return report
