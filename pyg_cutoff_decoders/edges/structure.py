"""What the pairs of an ``EdgeSet`` are, however its rows list them."""

from collections.abc import Hashable
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from .keys import contains, encode, merge, union
from .stored import StoredEdges, check_finite
from .twins import twin_keys

Self = TypeVar('Self', bound='KeyedEdges')


class KeyedEdges(StoredEdges):
    """Edges that find their repeats, reverses and dislikes by sorted keys."""

    def row_keys(self, undirected: bool, typed: bool = False) -> Tensor:
        """Returns a number for each edge, which its repeats share. With
        ``undirected`` its reverse shares it too."""
        i, j = self.edge_index
        n, m = self.shape
        if undirected and not self.bipartite:
            i, j = torch.minimum(i, j), torch.maximum(i, j)
        if typed and self.edge_type is not None:
            i = encode(self.edge_type, i, n)
        return encode(i, j, m)

    def pair_keys(self, undirected: bool, reverse: bool = False) -> Tensor:
        """Returns the sorted keys of the distinct pairs. With ``undirected``
        each pair is there in both directions, and with ``reverse`` the
        destinations are the rows."""
        undirected = undirected and not self.bipartite
        reverse = reverse and not undirected

        def build() -> Tensor:
            i, j = self.edge_index
            n, m = self.shape
            if undirected:
                return union(encode(i, j, m), encode(j, i, n))
            keys = encode(j, i, n) if reverse else encode(i, j, m)
            return keys if (keys[1:] > keys[:-1]).all() else union(keys)

        return self.remember(('pair keys', undirected, reverse), (), build)

    def has_reverse(self) -> Tensor:
        """Returns whether each edge is listed in the other direction too."""
        i, j = self.edge_index
        return contains(self.pair_keys(False), encode(j, i, self.shape[1]))

    def reciprocity(self) -> Literal['all', 'none', 'some']:
        """Returns how many of the edges are listed in reverse too, whatever
        direction the graph states. Loops do not count, so a graph without
        other edges gives ``'none'``, as does a bipartite one.

        A graph that states no direction is undirected if this is ``'all'``.
        If it is ``'some'``, the graph must not be taken as undirected."""
        if self.bipartite:
            return 'none'
        i, j = self.edge_index
        answered = self.has_reverse()[i != j]
        if not answered.any():
            return 'none'
        return 'all' if answered.all() else 'some'

    def is_undirected(self) -> bool:
        """Returns whether the graph says that it is undirected, or else has
        edges and lists them all in both directions."""
        if self.bipartite or self.directed is not None:
            return not (self.bipartite or self.directed)
        return self.remember(
            'undirected',
            (),
            lambda: len(self) > 0 and bool(self.has_reverse().all()),
        )

    def is_mirror(self) -> Tensor:
        """Returns which rows only list an undirected event from its other end.
        Of the rows with one pair, time and weight, those are the ones in the
        rarer direction."""
        i, j = self.edge_index
        is_undirected = self.directed is False and not self.bipartite
        if (
            self.time is None
            or self.edge_type is not None
            or not is_undirected
        ):
            return torch.zeros_like(i, dtype=torch.bool)
        values = self.edge_weight, self.time, self.row_keys(undirected=True)
        columns = [x.cpu().numpy() for x in values if x is not None]
        order = np.lexsort(columns)
        changes = [x[order[1:]] != x[order[:-1]] for x in columns]
        event = np.zeros_like(order)
        event[order[1:]] = np.any(changes, axis=0).cumsum()
        owner = torch.from_numpy(event).to(i.device)
        votes = torch.zeros_like(i).index_add_(0, owner, (j - i).sign())
        return (votes[owner] >= 0) != (i <= j)

    def without_dislikes(
        self: Self, undirected: bool, typed: bool = False
    ) -> Self:
        """Returns the edges of the pairs whose weights add up to over 0."""
        if (weight := self.edge_weight) is None:
            return self
        undirected = undirected or self.directed is False

        def build() -> Self | None:
            if (weight > 0).all():
                return None  # A set that held itself would not be freed.
            check_finite(weight, 'edge_weight')
            keys = self.row_keys(undirected, typed)
            pairs, owner = keys.unique(return_inverse=True)
            once = weight.masked_fill(self.is_mirror(), 0)
            sums = weight.new_zeros(len(pairs)).index_add_(0, owner, once)
            return self.select((sums > 0)[owner])

        liked = self.remember(('liked', undirected, typed), (), build)
        return self if liked is None else liked

    def check_direction(self, name: str) -> None:
        """Raises if it is not known which way the edges point."""
        if self.may_be_transposed and self.directed is not False:
            if self.bipartite or not self.has_reverse().all():
                raise ValueError(
                    f"'{name}' is a square sparse matrix that is not "
                    f'symmetric, so its sources may be the rows or, as in '
                    f"PyG's 'adj_t', the columns; pass 'data' itself, "
                    f"'Data(adj_t=matrix)', or 'Data(adj=matrix)' for rows"
                )

    def link_ids(self) -> tuple[Tensor, int]:
        """Numbers the distinct links in the order of their nodes. Returns the
        number of each edge's link, and how many there are."""
        if self.edge_type is None or self.directed is False:
            keys = self.row_keys(self.is_undirected(), typed=True)
        else:
            i, j = self.edge_index
            n, m = self.shape
            triples = i, j + n * bool(self.bipartite), self.edge_type
            keys = twin_keys(torch.stack(triples), n + m)
        if (keys[1:] >= keys[:-1]).all():
            links, owner = keys.unique_consecutive(return_inverse=True)
        else:
            links, owner = keys.unique(return_inverse=True)
        return owner, len(links)

    def followed_by(self: Self, more: Self) -> Self:
        """Returns these edges and then those of ``more``, which has the same
        attributes and all nodes. Sorted keys are merged, not sorted again."""
        rows = {
            name: torch.cat([x, getattr(more, name)], dim=-1)
            for name, x in self.tensors().items()
        }
        fields = 'labels', 'node_types', 'batch'
        nodes = {name: getattr(more, name) for name in fields}
        kept: dict[Hashable, Any] = {}
        for key, (_, keys) in list((self._kept or {}).items()):
            if isinstance(key, tuple) and key[0] == 'pair keys':
                end = 0 if key[2] else 1
                widths = self.shape[end], more.shape[end]
                kept[key] = (), merge(keys, more.pair_keys(*key[1:]), *widths)
        return self.replace(**rows | nodes, stated_size=more.shape, _kept=kept)
