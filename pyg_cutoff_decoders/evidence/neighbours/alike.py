"""Sums over the links of the nodes that are like each end of a pair."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ..base import Edit, Evidence, Known, Reason
from ..sparse.matrix import Sparse, adjacency, listed

# In `near`, a node follows only so many of its links, and passes over a node
# that has more.
_MOST_LINKS = 1024
# These bring the least sums of second and of sixth powers that matter to 1.
_GAINS = 100.0, 10_000.0


class Alike(NamedTuple):
    """For each node of one side, the ``K`` others of the highest cosine, best
    first. An entry with the cosine 0 is padding."""

    node: Tensor
    cosine: Tensor
    #: ``[N, 2]``: the sums of the second and of the sixth powers of a list.
    totals: Tensor

    @staticmethod
    def of(node: Tensor, cosine: Tensor) -> 'Alike':
        totals = [cosine.norm(p, dim=1).pow(p) for p in (2, 6)]
        return Alike(node, cosine, torch.stack(totals, dim=1))

    @property
    def matrix(self) -> Sparse:
        return Sparse.from_lists(self.node, self.cosine, len(self.node))

    def renewed(self, size: int, nodes: Tensor, new: 'Alike') -> 'Alike':
        """Returns the lists of ``size`` nodes, with ``new`` ones for some."""
        grown = [F.pad(x, (0, 0, 0, size - len(x))) for x in self]
        for whole, rows in zip(grown, new, strict=True):
            whole[nodes] = rows
        return Alike(*grown)

    def edited(self, edit: Edit, end: int) -> tuple['Alike', Tensor]:
        """Returns the lists of the nodes that are left, and the nodes whose
        lists lost an entry."""
        if not edit.moves(end):
            return self, edit.origins[end][:0]
        node, cosine, totals = (edit.rows(x, end) for x in self)
        place = edit.places[end].int()
        node = place.index_select(0, node.flatten()).view_as(node)
        row, column = (node < 0).nonzero().T
        owners = row[cosine[row, column] > 0].unique()
        node[row, column] = 0
        cosine[row, column] = 0
        totals[owners] = Alike.of(node[owners], cosine[owners]).totals
        return Alike(node, cosine, totals), owners


class AlikeEvidence(Evidence):
    """For a pair, the cosines of the source with those of its alike nodes that
    link to the destination, and the same from the destination (Aiolli, 2013).

    Their second and sixth powers are summed. Each sum is given as it is, and
    as a share of the node's total. This is a path of three steps that counts
    near twins far more than loose ones, and whose cost is bounded on a hub.
    """

    #: How a reason says that two nodes are alike.
    likeness: str

    def __init__(
        self, graph: EdgeSet, backend: str, lists: Sequence[Alike | None]
    ) -> None:
        super().__init__(graph, backend)
        self.lists = list(lists)
        #: The lists of the sources and of the destinations, by end.
        self.ends = {
            end: x
            for end, x in enumerate([lists[0], lists[-1]])
            if x is not None
        }
        self.matrices = {end: x.matrix for end, x in self.ends.items()}
        self.is_symmetric = not (graph.directed or graph.bipartite)
        sides = (
            ['higher', 'lower'] if self.is_symmetric else ['source', 'target']
        )
        self.names = [
            f'{self.kind}.{sides[end]}_{form}_{power}'
            for end in self.ends
            for form in ('sum', 'share')
            for power in (2, 6)
        ]
        self.start = {x: 0.1 for x in self.names if x.endswith('sum_2')}

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        found = []
        links = adjacency(self.graph, query.reverse)
        for end, alike in self.ends.items():
            if end == query.reverse:
                back = adjacency(self.graph, not query.reverse)
                sums = self.matrices[end].dots(
                    query.node, back, nodes, self.backend
                )
                totals = alike.totals[query.node, None]
            else:
                sums = links.dots(
                    query.node, self.matrices[end], nodes, self.backend
                )
                totals = alike.totals[nodes]
            sums = sums[..., 1:]
            both = [
                sums * sums.new_tensor(_GAINS),
                100 * sums / totals.clamp(min=1e-20),
            ]
            found.append(torch.cat(both, dim=2).log1p_())
        if self.is_symmetric:
            found = [torch.maximum(*found), torch.minimum(*found)]
        return torch.cat(found, dim=2)

    def near(self, query: Query, count: int, is_known: Known) -> list[Tensor]:
        links = adjacency(self.graph, query.reverse)
        own = links.rows(query.node)
        found = []
        for end, alike in self.matrices.items():
            if end == query.reverse:
                left = alike.rows(query.node)
                left = left._replace(value=left.value.square())
                right = links
            else:
                left = links.rows(query.node, _MOST_LINKS)
                right = alike
            top = left.top_products(
                right, count, own, _MOST_LINKS, self.backend
            )
            found.append(listed(*top))
        return found

    def reasons(
        self, source: int, target: int, relation: int | None, k: int
    ) -> list[Reason]:
        """Names each end's most alike node that is linked to the other end."""
        pair = source, target
        reasons = []
        for end, alike in self.ends.items():
            other = alike.node.new_tensor([pair[1 - end]])
            linked = adjacency(self.graph, not end).rows(other).column
            nodes, cosines = (x[pair[end]] for x in alike[:2])
            fits = (torch.isin(nodes, linked) & (cosines > 0)).nonzero()[:1, 0]
            names = self.graph.names(end)
            linked_to = self.graph.names(1 - end)[pair[1 - end]]
            for at in fits.tolist():
                text = (
                    f'{names[pair[end]]} {self.likeness} '
                    f'{names[int(nodes[at])]} (cosine {cosines[at]:.2f}), '
                    f'which is linked to {linked_to}'
                )
                reasons.append(Reason((), text))
        return reasons
