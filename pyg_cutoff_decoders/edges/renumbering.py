"""Giving a labelled graph the numbering of another."""

from typing import Any

from torch import Tensor

from .edge_set import EdgeSet

renumber = EdgeSet.numbered_as
relation_names = EdgeSet.relation_names


def grouped_by_type(
    graph: EdgeSet, old: EdgeSet
) -> tuple[dict[str, range], Tensor]:
    return old.schema.grouped_by_type(graph.names(0))


def full_relation(graph: EdgeSet, relation: Any) -> Any:
    return graph.schema.full_relation(relation)
