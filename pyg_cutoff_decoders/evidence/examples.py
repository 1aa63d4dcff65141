"""Links for a head to find, each among a sample of its negatives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..edges.keys import encode
from .base import Known
from .sampling import Proposal, draw_negatives
from .scorer import Scorer

#: The negatives in a list that has one true link.
NEGATIVES = 63
#: The true links in a list that has several.
ANSWERS = 4
# The candidates whose columns are computed at a time.
_BAND = 1 << 16


class Lists(NamedTuple):
    """The candidates of some queries: true links, and then negatives."""

    #: It has not counted those links.
    scorer: Scorer
    query: Query
    nodes: Tensor
    #: The log of how many candidates each stands for. Padding has ``-inf``.
    #: A row of it may span several queries.
    log_count: Tensor
    #: How many queries each list's negatives stand for, if that matters.
    weight: Tensor | None = None
    #: Which candidates a ranking would score, if not all.
    is_near: Tensor | None = None

    @staticmethod
    def around(
        scorer: Scorer,
        query: Query,
        answer: Tensor,
        is_known: Known,
        generator: torch.Generator,
        propose: Callable[[Query], Proposal] | None = None,
        others: Sequence[Scorer] = (),
    ) -> 'Lists':
        """Returns each ``answer`` followed by negatives that are hard for
        ``scorer``, or for ``others``. See :func:`draw_negatives`."""
        args = is_known, generator, NEGATIVES, propose
        nodes, log_count = draw_negatives(query, [scorer, *others], *args)
        # Padding repeats the true answer, which any decoder can score.
        nodes = nodes.where(log_count.isfinite(), answer[:, None])
        nodes = torch.cat([answer[:, None], nodes], dim=1)
        return Lists(scorer, query, nodes, F.pad(log_count, (1, 0)))


class Sample(NamedTuple):
    """What a head is fitted on: :class:`Lists` with their columns."""

    columns: Tensor  # [Q, C, F]
    log_count: Tensor  # [Q, C]
    relation: Tensor | None = None
    weight: Tensor | None = None
    is_near: Tensor | None = None

    def select(self, rows: Tensor | slice) -> 'Sample':
        if isinstance(rows, slice):
            return Sample._make(x if x is None else x[rows] for x in self)
        return Sample._make(
            x if x is None else x.index_select(0, rows) for x in self
        )

    @staticmethod
    def of(
        lists: Sequence[Lists],
        columns: Callable[[Scorer, Query, Tensor], Tensor] = Scorer.columns,
    ) -> 'Sample':
        """Takes the ``columns`` of all ``lists``, which have one length. It
        works in bands, so that the result is held only once."""
        size = sum(len(x.nodes) for x in lists)
        out = None
        stop = 0
        for scorer, query, nodes, *_ in lists:
            step = max(1, _BAND // nodes.size(1))
            for first in range(0, len(nodes), step):
                band = slice(first, first + step)
                found = columns(scorer, query.select(band), nodes[band])
                if out is None:
                    out = found.new_empty(
                        size, *found.shape[1:], dtype=torch.float32
                    )
                out[stop : stop + len(found)] = found
                stop += len(found)
        if out is None:
            return Sample(*torch.empty(2, 0, 0, device='cpu'))
        fixed = [name for x in scorer.evidence for name in x.fixed]
        if columns is Scorer.columns:
            out[..., [scorer.names.index(name) for name in fixed]] = 0
        parts = ((x.log_count, x.query.edge_type, *x[4:]) for x in lists)
        log_count, *rest = (
            x[0] if x[0] is None else torch.cat(x)
            for x in zip(*parts, strict=True)
        )
        assert log_count is not None
        return Sample(out.view(*log_count.shape, -1), log_count, *rest)


def shuffled(links: EdgeSet, typed: bool) -> EdgeSet:
    """Returns one row of each link, in a random order that does not depend on
    the given one. An undirected link starts at its lower end."""
    links = links.without_dislikes(False, typed)
    if not (typed or links.bipartite):
        links = links.select(links.edge_index[0] != links.edge_index[1])
        if links.directed is False:
            links = links.replace(edge_index=links.edge_index.sort(0).values)
    keys, link = links.row_keys(False, typed).unique(return_inverse=True)
    rows = torch.arange(len(links), device='cpu')
    first = keys.scatter_reduce(0, link, rows, 'amin', include_self=False)
    generator = torch.Generator('cpu').manual_seed(0)
    order = torch.randperm(len(keys), generator=generator, device='cpu')
    return links.select(first[order])


def by_end(links: EdgeSet) -> list[tuple[Query, Tensor]]:
    """Returns ``links`` as queries with an answer each, from the sources and
    then from the destinations. Undirected links give one set of queries. Equal
    queries are next to each other, and so can share their walks."""
    ends = [0, 1]
    if (
        links.directed is False
        and not links.bipartite
        and links.edge_type is None
    ):
        twice = links.select(torch.arange(len(links), device='cpu').repeat(2))
        index = torch.cat([links.edge_index, links.edge_index.flip(0)], dim=1)
        links = twice.replace(edge_index=index)
        ends = [0]
    found = []
    for end in ends:
        keys = links.edge_index[end]
        if links.edge_type is not None:
            keys = encode(links.edge_type, keys, links.shape[end])
        rows = links.select(keys.argsort(stable=True))
        query = Query(
            rows.edge_index[end], end == 1, rows.edge_type, rows.time
        )
        found.append((query, rows.edge_index[1 - end]))
    return found
