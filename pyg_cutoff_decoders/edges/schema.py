"""What a graph states about its nodes, and the labels that it came with."""

import dataclasses
import itertools
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..inputs.checks import check_count
from .labels import Labels, Names, extend, in_order, locate


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """The part of a graph that holds for any choice of its edges."""

    #: The numbers of sources and of destinations, where the graph says.
    stated_size: tuple[int | None, int | None] = None, None
    #: Whether the two ends are numbered apart, if the graph says.
    bipartite: bool | None = None
    #: The graph of each node of a ``Batch``.
    batch: Any = None
    #: The graphs of a ``Batch``, whose last ones may have no nodes.
    num_graphs: int = 0
    #: For a sampled subgraph, each node's index in the whole graph, or among
    #: the nodes of its type there.
    node_ids: Any = None
    #: Whether the graph has an ``n_id`` that is not its nodes' indices.
    has_own_ids: bool = False
    #: The range of indices of each node type of a ``HeteroData``.
    node_types: dict[str, range] | None = None
    #: The label of each node, or a pair of such lists. Node types override it.
    labels: Any = None
    #: The name of each relation.
    relations: Any = None
    #: Whether those are the caller's bare edge types, which were renumbered.
    types_are_labels: bool = False
    #: For a table, the name of the column in each role.
    columns: dict[str, Any] | None = None
    #: The dtype of the times, if they were datetimes.
    time_dtype: Any = None
    #: Whether a table is bipartite only because its columns shared no label.
    sides_inferred: bool = False

    def replace(self, **fields: Any) -> 'Schema':
        """Returns the schema with other fields. If they are the old ones, the
        labels that it has derived are kept."""
        if fields.get('stated_size') == self.stated_size:
            del fields['stated_size']
        if all(x is getattr(self, key) for key, x in fields.items()):
            return self
        return dataclasses.replace(self, **fields)

    @cached_property
    def node_labels(self) -> Any:
        """The ``labels``, or each node's type and its index in that type."""
        if self.node_types is None:
            return self.labels
        types = self.node_types.items()
        return Labels((x, k) for x, ids in types for k in range(len(ids)))

    def names(self, end: int) -> Names:
        """Returns the labels of the sources (0) or the destinations (1)."""
        if self.node_labels is None:
            return range(self.stated_size[end] or 0)
        return self.node_labels[end] if self.bipartite else self.node_labels

    def full_relation(self, relation: Any) -> Any:
        """Returns the edge type of a ``HeteroData`` that has this middle name.
        Any other relation is returned as it is."""
        if self.node_types is None or not isinstance(relation, str):
            return relation
        found = [x for x in self.relations or [] if x[1] == relation]
        if len(found) > 1:
            raise ValueError(
                f'The relation {relation!r} is ambiguous; pass one of {found}'
            )
        return found[0] if found else relation

    def ids_in(self, whole: 'Schema', name: str) -> tuple[Tensor, Tensor]:
        """Returns the indices that the sources and the destinations of a
        sampled subgraph have in the ``whole`` graph."""
        ids = self.node_ids
        if whole.has_own_ids and whole.node_ids is None:
            raise ValueError(
                f"The whole graph beside the loader's batch has an 'n_id' of "
                f"its own, which a loader passes on in place of the nodes' "
                f"indices, so '{name}' cannot be matched with it; store those "
                f'ids under another name'
            )
        if self.node_types is not None:
            if whole.node_types is None:
                raise ValueError(
                    f"'{name}' is a loader's batch of a 'HeteroData', which "
                    f'does not show where each type of node begins in the '
                    f"whole graph; pass the 'z' of the batch's own nodes"
                )
            ids = ids.clone()
            for kind, own in self.node_types.items():
                ids[own.start : own.stop] += whole.node_types[kind].start
        return ids if isinstance(ids, tuple) else (ids, ids)

    def resized(self, num_nodes: Any, name: str, networkx: bool) -> 'Schema':
        """Returns the schema with a caller's ``num_nodes``, if that fits."""
        pair = isinstance(num_nodes, (tuple, list))
        if pair and len(num_nodes) != 2:
            raise ValueError(
                f"'num_nodes' must be a number, or a pair of them for a "
                f'bipartite graph (got {num_nodes})'
            )
        size = tuple(
            x if x is None else check_count(x, 'num_nodes', 0)
            for x in (num_nodes if pair else [num_nodes] * 2)
        )
        stated = self.stated_size
        if self.bipartite and not pair:
            raise ValueError(
                f"'num_nodes' must be a pair, as '{name}' is bipartite, of "
                f'shape {stated} (got {num_nodes}); or give the graph one set '
                f'of nodes'
            )
        changed = (size, pair) != (stated, bool(self.bipartite))
        if (networkx and pair) or (self.labels is not None and changed):
            raise ValueError(
                f"'num_nodes' must be left out, as '{name}' has its own "
                f'{stated if self.bipartite else stated[0]} nodes (got '
                f'{num_nodes}); for two sides that are numbered apart, pass '
                f"'networkx.bipartite.biadjacency_matrix' of it"
            )
        return self.replace(stated_size=size, bipartite=pair)

    def after(
        self, like: 'Schema', name: str
    ) -> tuple['Schema', Tensor, Tensor]:
        """Numbers the nodes as ``like`` does, and the new ones after those.
        Returns that schema, and the index of each source and destination."""
        if bool(self.bipartite) != bool(like.bipartite):
            kinds = 'one set of nodes', 'two sides'
            raise ValueError(
                f"'{name}' must have {kinds[bool(like.bipartite)]}, as the "
                f'graph that it goes with (got {kinds[bool(self.bipartite)]})'
            )
        where = f"With '{name}', the graph"
        sources, i = targets, j = extend(like.names(0), self.names(0), where)
        labels: Any = sources
        if like.bipartite:
            targets, j = extend(like.names(1), self.names(1), where)
            labels = tuple(
                x if isinstance(x, Labels) else Labels(x)
                for x in (sources, targets)
            )
        if isinstance(sources, range) and isinstance(targets, range):
            labels = None
        if like.sides_inferred:
            _refuse_crossing(sources[like.stated_size[0] :], targets, name)
            _refuse_crossing(targets[like.stated_size[1] :], sources, name)
        size = len(sources), len(targets)
        schema = self.replace(
            stated_size=size,
            labels=labels,
            sides_inferred=like.sides_inferred,
            node_types=like.node_types if size == like.stated_size else None,
        )
        return schema, i, j

    def grouped_by_type(self, names: Names) -> tuple[dict[str, range], Tensor]:
        """Moves the new nodes at the end of ``names`` into the ranges of their
        types. Returns the ranges, and each node's index."""
        sizes = {x: len(ids) for x, ids in (self.node_types or {}).items()}
        for label in in_order(names[self.stated_size[0] :]):
            if label not in sizes.items():
                raise ValueError(
                    f"A new node of a 'HeteroData' must be the next of its "
                    f'type, one of {[*sizes.items()]} (got {label!r})'
                )
            sizes[label[0]] += 1
        ranges = type_ranges(sizes)
        index = [ranges[kind][k] for kind, k in names]
        return ranges, torch.tensor(index, device='cpu')


def type_ranges(sizes: dict[str, int]) -> dict[str, range]:
    """Returns the indices of each node type, as they follow each other."""
    stops = [0, *itertools.accumulate(sizes.values())]
    return {x: range(stops[k], stops[k + 1]) for k, x in enumerate(sizes)}


def _refuse_crossing(new: Names, other_side: Names, name: str) -> None:
    if (crossed := locate(other_side, new) >= 0).any():
        raise ValueError(
            f"'{name}' puts {new[int(crossed.int().argmax())]!r} on both "
            f'sides of a graph that was taken as bipartite, because its two '
            f"columns shared no label; read the first table with 'directed=' "
            f"for one kind of node, or with 'bipartite=True' for two"
        )
