"""Neighbours by features, and the cosines of smoothed features."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from ...decoders.scores import Query
from ...edges.edge_set import EdgeSet
from ..base import Edit, Known, row_products, shift_of
from ..paths.layout import PathGraph
from ..sparse.matrix import (
    Sparse,
    identity_rows,
    listed,
    longest_within,
    main_directions,
)
from .alike import Alike, AlikeEvidence
from .scaling import FeatureMap, FeatureRows, TypedMap, stored_scaling

_HOPS = 0, 1, 3, 8
# So many products of dense rows cost as much as one step of a sparse product.
_DENSE_SPEED = 40


class Side(NamedTuple):
    """The features of one side, as rows of length 1, and what follows from
    them whatever the links are."""

    scaling: FeatureMap | TypedMap
    rows: Sparse
    alike: Alike
    #: The main components of the rows, and the rows' mean along them.
    basis: Tensor
    centre: Tensor

    @staticmethod
    def fit(
        given: FeatureRows,
        scaling: FeatureMap | TypedMap,
        channels: int,
        walks: float,
        backend: str,
    ) -> 'Side':
        """Reads the features of all nodes. ``walks`` is a budget for finding
        the alike ones."""
        rows = Sparse.of(_unit_rows(scaling, given))
        turned = Sparse.of(rows.scipy().T)
        mean = (
            turned.times(rows.value.new_ones(turned.width, 1))[:, 0]
            / turned.width
        )
        # Measurements are centred already, and their column of ones must stay.
        mean[: rows.width - len(scaling.counted)] = 0

        def covariance(x: Tensor) -> Tensor:
            centred = rows.times(x) - mean @ x
            return turned.times(centred) - mean[:, None] * centred.sum(dim=0)

        count = min(channels, rows.width, turned.width)
        basis = main_directions(covariance, rows.width, count, 3, seed=0)
        nodes = torch.arange(turned.width, device='cpu')
        alike = _most_alike(rows, nodes, walks, backend)
        return Side(scaling, rows, alike, basis, mean @ basis)

    def with_rows(
        self, given: FeatureRows | None, size: int, walks: float, backend: str
    ) -> 'Side':
        """Returns the side with ``size`` nodes, of which some have new rows.
        Their lists are renewed, and so are those of the nodes in their
        lists."""
        old = len(self.alike.node)
        ptr = F.pad(
            self.rows.ptr, (0, size - old), value=len(self.rows.column)
        )
        rows = self.rows._replace(ptr=ptr)
        nodes = ptr[:0]
        if given is not None:
            new = Sparse.of(_unit_rows(self.scaling, given))
            order = torch.arange(size, device='cpu')
            order[given.nodes] = size + torch.arange(
                len(given.nodes), device='cpu'
            )
            rows = Sparse(
                torch.cat([ptr, ptr[-1] + new.ptr[1:]]),
                torch.cat([rows.column, new.column]),
                torch.cat([rows.value, new.value]),
                rows.width,
            ).rows(order)
            near = _most_alike(rows, given.nodes, walks, backend).node
            nodes = torch.cat([given.nodes, near.flatten()]).unique()
        found = _most_alike(rows, nodes, walks, backend)
        return self._replace(
            rows=rows, alike=self.alike.renewed(size, nodes, found)
        )

    def edited(
        self, edit: Edit, end: int, walks: float, backend: str
    ) -> 'Side':
        """Returns the side after an ``edit``, with the lists renewed that lost
        a node."""
        if not edit.moves(end):
            return self
        # A new node takes an empty row, which is put after the others.
        ptr = torch.cat([self.rows.ptr, self.rows.ptr[-1:]])
        order = edit.origins[end] % (len(ptr) - 1)
        rows = self.rows._replace(ptr=ptr).rows(order)
        alike, nodes = self.alike.edited(edit, end)
        found = _most_alike(rows, nodes, walks, backend)
        alike = alike.renewed(len(order), nodes, found)
        uses = rows.column.bincount(minlength=rows.width)
        first_count = rows.width - len(self.scaling.counted)
        scaling = self.scaling.forgetting(uses[first_count:] == 0)
        return self._replace(scaling=scaling, rows=rows, alike=alike)


def _unit_rows(scaling: FeatureMap | TypedMap, given: Any) -> csr_array:
    matrix = scaling.apply(given)
    length = np.sqrt(np.ravel(matrix.multiply(matrix).sum(axis=1)))
    matrix.data /= length.clip(1e-12).repeat(np.diff(matrix.indptr))
    return matrix


def _most_alike(
    rows: Sparse, nodes: Tensor, walks: float, backend: str, k: int = 64
) -> Alike:
    """Returns the lists of ``nodes``, by the cheaper of two ways."""
    size = len(rows.ptr) - 1
    uses = rows.column.bincount(minlength=rows.width)
    if len(nodes) == 0:
        return Alike.of(
            rows.column.new_empty(0, k), rows.value.new_empty(0, k)
        )
    sparse_cost = float(uses.double().square().sum())
    dense_cost = size * size * rows.width / _DENSE_SPEED
    is_full = len(rows.column) > size * rows.width / 4
    if backend == 'torch' or is_full or dense_cost < min(sparse_cost, walks):
        return _by_dense_rows(rows, nodes, walks, k)
    # The commonest words say least, and cost most.
    args = identity_rows(nodes, size), longest_within(uses, walks), backend
    node, value = rows.rows(nodes).top_products(
        Sparse.of(rows.scipy().T), k, *args
    )
    cosine = rows.dots(nodes, rows, node.long(), backend)[..., 0] * (value > 0)
    cosine, order = cosine.clamp(min=0).sort(descending=True, stable=True)
    return Alike.of(node.gather(1, order), cosine)


def _by_dense_rows(rows: Sparse, nodes: Tensor, walks: float, k: int) -> Alike:
    """Compares dense rows. If that is too much, it first halves the nodes at
    the median along random directions, and compares only within each part."""
    x = torch.from_numpy(rows.scipy().toarray())
    largest = max(
        16 * k, _DENSE_SPEED * walks / (len(nodes) * (x.size(1) + 64))
    )
    generator = torch.Generator('cpu').manual_seed(0)
    parts = [torch.arange(len(x), device='cpu')]
    while len(parts[0]) > largest:
        along = x @ torch.empty_like(x[0]).normal_(generator=generator)
        parts = [
            half for p in parts for half in p[along[p].argsort()].chunk(2)
        ]
    place = torch.full_like(rows.ptr[1:], -1)
    place[nodes] = torch.arange(len(nodes), device='cpu')
    node = rows.column.new_zeros(len(nodes), k)
    cosine = x.new_zeros(len(nodes), k)
    for part in parts:
        others = x[part].T
        for own in (place[part] >= 0).nonzero()[:, 0].split(512):
            products = x[part[own]] @ others
            products[torch.arange(len(own), device='cpu'), own] = 0
            best = products.topk(min(k, len(part)))
            at = place[part[own]], slice(best.values.size(1))
            cosine[at] = best.values.clamp(min=0)
            node[at] = part[best.indices].int() * (best.values > 0)
    return Alike.of(node, cosine)


class Features(AlikeEvidence):
    """See :class:`AlikeEvidence`, for the cosine of the nodes' features.

    More columns have that cosine itself, and those of the features' main
    components after some hops along the links. The last two compare one end
    with what the other end and its alike nodes are linked to. So the features
    of two kinds of node meet through links.

    Args:
        graph: The links.
        backend: The kernels.
        sides: The features of each side, or ``None``.
        walks: A budget for finding the alike nodes.
    """

    kind = 'features'
    likeness = 'has features like those of'

    def __init__(
        self,
        graph: EdgeSet,
        backend: str = 'auto',
        *,
        sides: Sequence[Side | None],
        walks: float,
    ) -> None:
        super().__init__(
            graph, backend, [side and side.alike for side in sides]
        )
        self.sides = list(sides)
        self.walks = walks
        self.hops = _HOPS[1:] if graph.bipartite else _HOPS
        cosines = [f'cosine_after_{hops}_hops' for hops in self.hops]
        ends = (
            ['higher', 'lower'] if self.is_symmetric else ['source', 'target']
        )
        cosines += [f'{end}_taste' for end in ends]
        cosines += [] if graph.bipartite else ['cosine']
        self.names = [*self.names, *(f'features.{x}' for x in cosines)]
        self.start = {
            **self.start,
            **{f'features.{x}_taste': 1.0 for x in ends},
        }

    @cached_property
    def _vectors(self) -> tuple[list[Tensor], Tensor, Tensor]:
        """Rows of length 1 for all nodes in one range: the components after
        each number of hops, those before any, and each node's taste."""
        blocks = [
            torch.empty(size, 0, dtype=torch.float32, device='cpu')
            if side is None
            else F.normalize(side.rows.times(side.basis) - side.centre)
            * (side.rows.ptr.diff() > 0)[:, None]
            for side, size in zip(self.sides, self.graph.shape, strict=False)
        ]
        own = torch.block_diag(*blocks)
        ptr, to = PathGraph.of(self.graph).steps[:2]
        links = Sparse(ptr, to, own.new_empty(0), len(own))
        taste = F.normalize(links.times(own))
        for side, rows in zip(
            self.sides, taste.split([len(x) for x in blocks]), strict=True
        ):
            if side is not None:
                alike = side.alike.matrix
                alike = alike._replace(value=alike.value.square())
                rows += F.normalize(alike.times(rows))
        scale = (ptr.diff() + 1).float().rsqrt()[:, None]
        smooth = own
        found = []
        for hops in range(self.hops[-1] + 1):
            if hops in self.hops:
                found.append(F.normalize(smooth) if hops else own)
            if hops < self.hops[-1]:
                smooth = smooth * scale
                smooth = links.times(smooth).add_(smooth).mul_(scale)
        return found, own, F.normalize(taste)

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        smooth, own, taste = self._vectors
        index = query.pairs(nodes)
        index[1] += shift_of(self.graph)
        pairs = [*((x, x) for x in smooth), (taste, own), (own, taste)]
        found = [
            row_products(*x, index, self.backend).view_as(nodes) for x in pairs
        ]
        if self.is_symmetric:
            found[-2:] = torch.maximum(*found[-2:]), torch.minimum(*found[-2:])
        if not self.graph.bipartite and self.sides[0] is not None:
            rows = self.sides[0].rows
            found.append(
                rows.dots(query.node, rows, nodes, self.backend)[..., 0]
            )
        sums = super().columns(query, nodes)
        return torch.cat([sums, torch.stack(found, dim=2)], dim=2)

    def near(self, query: Query, count: int, is_known: Known) -> list[Tensor]:
        found = super().near(query, count, is_known)
        if not self.graph.bipartite:
            found.append(
                listed(*(x[query.node, :count] for x in self.ends[0][:2]))
            )
        return found

    def state(self) -> dict[str, Any]:
        sides = [x and [x.scaling._asdict(), *x[1:]] for x in self.sides]
        return {'sides': sides, 'walks': self.walks}

    @classmethod
    def from_state(
        cls,
        graph: EdgeSet,
        backend: str,
        state: dict[str, Any],
        device: torch.device,
    ) -> 'Features':
        sides = [
            x
            and Side(stored_scaling(x[0]), Sparse(*x[1]), Alike(*x[2]), *x[3:])
            for x in state['sides']
        ]
        return cls(graph, backend, sides=sides, walks=state['walks'])

    def _with(
        self, graph: EdgeSet, sides: Sequence[Side | None]
    ) -> 'Features':
        return Features(graph, self.backend, sides=sides, walks=self.walks)

    def on(self, graph: EdgeSet) -> 'Features':
        return self._with(graph, self.sides)

    def extended(self, graph: EdgeSet, x: Sequence[Any]) -> 'Features':
        sides = [
            side and side.with_rows(rows, size, self.walks, self.backend)
            for side, rows, size in zip(
                self.sides, x, graph.shape, strict=False
            )
        ]
        return self._with(graph, sides)

    def edited(self, graph: EdgeSet, edit: Edit) -> 'Features':
        sides = [
            side and side.edited(edit, end, self.walks, self.backend)
            for end, side in enumerate(self.sides)
        ]
        return self._with(graph, sides)
