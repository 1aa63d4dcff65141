"""From a model to a graph."""

from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..decoders.scores import resolve
from ..edges.keys import decode, place_in_run
from ..inputs.checks import as_indices, check_count, check_number
from ..inputs.embeddings import Embedding
from ..kernels.pairs import Pairs
from ..ops.scan import probabilities
from ..pairs.queries import Queries
from ..pairs.space import PairSpace
from .arguments import reader_for
from .dense_matrix import DenseMatrix
from .exact_matrix import ExactMatrix
from .logit_matrix import LogitMatrix
from .ranker import open_ranked_matrix
from .ranking import read_candidates


def _too_many(max_edges: float, remedy: str) -> ValueError:
    return ValueError(
        f'The graph has more than max_edges={max_edges:,.0f} edges, counting '
        f"each direction; {remedy}, or raise 'max_edges' (16 bytes an edge)"
    )


def _read_counts(num_edges: Any, space: PairSpace) -> Tensor:
    """Returns the number of pairs that each graph is to get."""
    if not isinstance(num_edges, (list, tuple)):
        if getattr(num_edges, 'ndim', 0) == 0:
            count = min(check_count(num_edges, 'num_edges', 0), 2**62)
            return space.rows.new_full([space.num_graphs], count)
    counts = as_indices(num_edges, 'num_edges', space.home).to(space.device)
    if counts.shape != (space.num_graphs,) or (counts < 0).any():
        raise ValueError(
            f"'num_edges' must be a number of at least 0, or one for each of "
            f"the {space.num_graphs} graphs of 'batch' (got {counts}, of "
            f'shape {list(counts.shape)})'
        )
    return counts


def _read_ends(
    candidates: Any, space: PairSpace
) -> tuple[Tensor, Tensor | None]:
    """Returns the positions of the sources, and those of the destinations
    unless all compete."""
    pair = isinstance(candidates, (tuple, list)) and len(candidates) == 2
    if not pair or any(isinstance(x, Number) for x in candidates):
        candidates = None, candidates
    sources = read_candidates(space.reversed(), candidates[0])
    among = read_candidates(space, candidates[1])
    return space.rows if sources is None else sources, among


class _Wanted(NamedTuple):
    """The pairs that compete, and which of them to take."""

    queries: Queries
    among: Tensor | None
    pairs: Pairs
    threshold: float
    #: How many of its best each graph gets, in place of the threshold.
    quota: Tensor | None
    #: The most pairs above the threshold. More give ``None`` for the keys.
    room: float

    def from_factors(self, matrix: ExactMatrix) -> list[Tensor] | None:
        space, sources = self.queries.space, self.queries.node
        if self.among is not None and len(self.among) == 0:
            return []
        scan = matrix.scan(self.pairs, sources, self.among)
        if self.quota is None:
            pieces = scan.above(self.threshold, self.room)
        else:
            pieces = [scan.best(self.quota, space.src.graph[sources])]
        for keys in pieces or []:  # From the scan's numbers to positions.
            i, j = decode(keys, scan.m)
            j = j if self.among is None else self.among[j]
            keys.copy_(space.key(sources[i], j))
        return pieces

    def from_rows(self, matrix: DenseMatrix) -> list[Tensor] | None:
        space, sources = self.queries.space, self.queries.node
        k, floor = space.m, self.threshold
        if self.quota is not None:
            k = max([1, *self.quota.tolist()])
            floor = -torch.inf
        keys = sources[:0]
        logits = keys.double()
        pairs = self.pairs.select(sources)
        bands = matrix.top(self.queries, pairs, self.among, k)
        for part, best, found in bands:
            row, at = (best > floor).nonzero().T
            new = space.key(sources[part][row], found[row, at])
            keys = torch.cat([keys, new])
            if self.quota is not None:
                logits = torch.cat([logits, best[row, at]])
                order = logits.argsort(descending=True, stable=True)
                graph = space.src.graph[space.split(keys[order])[0]]
                graph, by_graph = graph.sort(stable=True)
                is_wanted = place_in_run(graph) < self.quota[graph]
                kept = order[by_graph[is_wanted]]
                keys, logits = keys[kept], logits[kept]
            if len(keys) > self.room:
                return None
        return [keys]


@torch.compiler.disable
def decode_edges(
    decoder: Any,
    z: Any,
    *,
    logit_threshold: float = 0.0,
    num_edges: int | Tensor | None = None,
    exclude: Any = None,
    candidates: Any = None,
    batch: Any = None,
    max_edges: int = 10**8,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""The predicted graph, as a float64 computation gives it.

    Time is quadratic in the nodes of a graph, and memory linear in the nodes
    and the result.

    Args:
        z, batch, backend: See :doc:`/conventions`.
        decoder (FactorDecoder or callable): A decoder, or any callable
            :obj:`(z, edge_index) -> logits`, which counts as directed.
        logit_threshold (float, optional): A pair is an edge when its logit is
            above this. (default: :obj:`0.0`)
        num_edges (int or torch.Tensor, optional): Takes the best this many
            pairs instead, with ties to the lower indices. Under a symmetric
            decoder a pair is two columns. With :obj:`batch`, it is a number
            for all graphs, or one for each, of shape :obj:`[num_graphs]`.
            (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs never to predict, such as the
            known edges. Without it, even the edges of a graph that the
            decoder holds can be predicted. (default: :obj:`None`)
        candidates (torch.Tensor, optional): The destinations to choose from,
            as indices or a mask, or a pair of the sources and of those. Unless
            the two are the same nodes, a pair is one column, from its source
            to its destination. (default: all)
        max_edges (int, optional): Raises a :class:`ValueError` rather than
            return more columns than this. (default: :obj:`10**8`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)

    Returns:
        A sorted :obj:`edge_index` of shape :obj:`[2, E]`, with both directions
        of each pair under a symmetric decoder.
    """
    threshold = check_number(logit_threshold, 'logit_threshold')
    limit = check_number(max_edges, 'max_edges', 0)
    decoder = resolve(decoder)
    reader = reader_for(decoder)
    exclude = reader.optional(exclude, 'exclude')
    matrix = open_ranked_matrix(
        decoder, z, batch, backend, reader.graphs, progress=progress
    )
    space = matrix.space
    if space.relations:
        raise TypeError(
            f"'decoder' must be one without edge types here (got a "
            f"'{type(decoder).__name__}'); use 'top_links', or pass "
            f"'decoder.relation(r)' of a 'RelationalDecoder'"
        )
    if isinstance(matrix, DenseMatrix):
        space = space.for_ranking(reader.graphs)
    sources, among = _read_ends(candidates, space)
    space.unordered &= sources.equal(space.rows if among is None else among)
    excluded = space.keys(exclude, 'exclude')
    room = limit / 2 if space.unordered else limit
    count = None
    remedy = "pass 'num_edges' or a higher 'logit_threshold'"
    if num_edges is not None:
        count = _read_counts(num_edges, space)
        remedy = "lower 'num_edges'"
        if threshold != 0:
            raise ValueError(
                f"Pass either 'num_edges' or 'logit_threshold' (got "
                f'{num_edges} and {threshold})'
            )
        available = space.num_pairs() - space.sizes(excluded)
        if candidates is None and available.clamp(max=count).sum() > room:
            raise _too_many(limit, remedy)
        count = count.clamp(max=int(min(room, 2**61)) + 1)
    queries = Queries(space, sources)
    pairs = space.pairs(excluded)
    wanted = _Wanted(queries, among, pairs, threshold, count, room)
    if isinstance(matrix, DenseMatrix):
        pieces = wanted.from_rows(matrix)
    else:
        pieces = wanted.from_factors(matrix)
    if pieces is None or sum(map(len, pieces)) > room:
        raise _too_many(limit, remedy)
    return matrix.result(space.edge_index(pieces, mirror=space.unordered))


@torch.compiler.disable
def sample_edges(
    decoder: InnerProductDecoder,
    z: Embedding,
    *,
    either_direction: bool = False,
    batch: Any = None,
    generator: torch.Generator | None = None,
    max_edges: int = 10**8,
    progress: bool = False,
    backend: str = 'auto',
) -> Tensor:
    r"""Draws a graph, with probability :math:`\sigma(\mathrm{logit})` a pair.

    Time is quadratic in the nodes of a graph, and memory linear in the nodes
    and the result.

    Args:
        decoder, z, batch: See :doc:`/conventions`.
        either_direction (bool, optional): If set to :obj:`True`, draws each
            direction of a pair and joins the nodes, in both directions, if
            either was drawn. (default: :obj:`False`)
        generator (torch.Generator, optional): The source of randomness, on
            the device of :obj:`z`, or the CPU for MPS. (default: torch's own)
        max_edges (int, optional): Raises a :class:`ValueError` rather than
            return more columns than this. (default: :obj:`10**8`)
        progress (bool, optional): Shows a progress bar.
            (default: :obj:`False`)
        backend (str, optional): Every backend samples in plain torch, so a
            seed gives the same graph on each. (default: :obj:`"auto"`)

    Returns:
        A sorted :obj:`edge_index` of shape :obj:`[2, E]`, with both directions
        of each pair under a symmetric decoder.
    """
    limit = check_number(max_edges, 'max_edges', 0)
    matrix = LogitMatrix(decoder, z, batch, backend)
    matrix.refuse_sparse('sample_edges')
    space = matrix.space
    if either_direction and space.bipartite:
        raise ValueError(
            "'either_direction' needs one set of nodes, but 'z' is bipartite, "
            'where a pair has one direction; leave it out'
        )
    if either_direction:
        space.unordered = space.undirected = True
    pairs = space.pairs(space.rows[:0])
    scan = ExactMatrix(matrix).scan(pairs)
    left, right = scan.left, scan.right
    reverse = probabilities(right, left, pairs)  # Lazy: directed pairs only.
    room = limit / 2 if space.unordered else limit
    # A small tensor that was kept for each block would stop the allocator from
    # using the freed blocks again. So all keys go into one that grows.
    keys = left.new_empty(0, dtype=torch.long)
    count = 0
    for top, first, p in probabilities(left, right, pairs, progress):
        if either_direction:
            back = p if matrix.decoder.symmetric else next(reverse)[2]
            p = p + (1 - p) * back
        # In float32, one draw in 17 million would pass at any probability.
        draws = torch.empty_like(p).uniform_(generator=generator)
        i, j = (draws < p).nonzero().T
        stop = count + len(i)
        if stop > room:
            raise _too_many(limit, "use 'decode_edges' with 'num_edges'")
        if stop > len(keys):
            keys = torch.cat([keys, keys.new_empty(stop)])
        keys[count:stop] = space.key(i + top, j + first)
        count = stop
    pieces = list(keys[:count].split(2**20))
    return matrix.result(space.edge_index(pieces, mirror=space.unordered))
