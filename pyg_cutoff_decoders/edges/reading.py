"""From what a container states to the checked fields of an ``EdgeSet``."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.checks import check_edge_index, check_range
from ..inputs.indices import read_times, read_types, read_weights
from .containers import (
    Fields,
    labelled_pairs,
    read_container,
    read_types_of,
)
from .keys import encode, union
from .schema import type_ranges

_READERS = {
    'edge_type': read_types,
    'edge_weight': read_weights,
    'time': read_times,
}
_ON_CPU = torch.from_numpy(np.empty(0))


def read_fields(
    graph: Any, name: str, given: Fields, labels: Any = None
) -> Fields:
    """Returns the checked fields of a container, of which the ``given`` ones
    take the place of its own."""
    if (types := read_types_of(graph)) is not None:
        return check_fields(_join_types(*types, name), name, given)
    return check_fields(read_container(graph, name, labels), name, given)


def check_fields(fields: Fields, name: str, given: Fields) -> Fields:
    """Returns ``fields`` and the ``given`` ones, with the edges and their
    attributes as tensors that fit each other."""
    fields = fields | given
    fields['edge_index'] = index = read_index(fields['edge_index'], name)
    for key, read in _READERS.items():
        if fields.get(key) is not None:
            title = key if key in given else f'{name}.{key}'
            fields[key] = read(fields[key], title, index.size(1), index.device)
    return fields


def read_index(index: Any, name: str) -> Tensor:
    """Returns listed pairs as a ``[2, E]`` tensor, on their own device."""
    parts = index if isinstance(index, (tuple, list)) else [index]
    like = next((x for x in parts[:2] if isinstance(x, Tensor)), _ON_CPU)
    return check_edge_index(index, name, like)


def _join_types(
    nodes: dict[str, Fields], stores: dict[Any, Any], name: str
) -> Fields:
    """Numbers all node types of a ``HeteroData`` in one range. Each edge type
    is a relation, unless it is the exact reverse of another."""
    if not stores:
        raise ValueError(
            f"No edges were given as '{name}' (got a 'HeteroData' without an "
            f'edge type)'
        )
    parts = {k: read_fields(x, name, {}) for k, x in stores.items()}
    sizes = {kind: x['size'] or 0 for kind, x in nodes.items()}
    for kind, part in parts.items():
        for end, ids in zip(kind[::2], part['edge_index'], strict=True):
            if nodes.get(end, {}).get('size') is None and len(ids) > 0:
                sizes[end] = max(sizes.get(end, 0), int(ids.max()) + 1)
            check_range(ids, f'{name}[{kind}]', sizes.setdefault(end, 0))
    ranges = type_ranges(sizes)
    n = sum(sizes.values())

    kept: dict[Any, Tensor] = {}
    # Of two reverse types, the one that `ToUndirected` added gives way.
    for kind in sorted(parts, key=lambda kind: kind[1].startswith('rev_')):
        i, j = parts[kind]['edge_index']
        reverse = union(encode(j, i, n))
        if not any(
            other[::-2] == kind[::2] and keys.equal(reverse)
            for other, keys in kept.items()
        ):
            kept[kind] = union(encode(i, j, n))
    relations = [kind for kind in parts if kind in kept]
    found = {
        'stated_size': (n, n),
        'bipartite': False,
        'directed': True,
        'relations': relations,
        'node_types': ranges,
    }
    listed = {kind: parts[kind]['edge_index'] for kind in relations}
    found |= typed_pairs(listed, relations, ranges)
    if any('edge_weight' in parts[kind] for kind in relations):
        found['edge_weight'] = torch.cat([
            parts[kind].get('edge_weight', torch.ones_like(index[0])).float()
            for kind, index in listed.items()
        ])  # fmt: skip
    if all('time' in parts[kind] for kind in relations):
        found['time'] = torch.cat([parts[kind]['time'] for kind in relations])
    batches: list[Any] = [nodes.get(kind, {}).get('batch') for kind in ranges]
    if all(batch is not None for batch in batches):
        found['batch'] = torch.cat(batches)
    return found


def typed_pairs(
    pairs: dict[Any, Tensor], relations: list[Any], ranges: dict[str, range]
) -> Fields:
    """Joins the ``pairs`` of each edge type, in one range of nodes."""
    indices, types = [], []
    for kind, index in pairs.items():
        starts = [[ranges[end].start] for end in kind[::2]]
        indices.append(index + index.new_tensor(starts))
        types.append(torch.full_like(index[0], relations.index(kind)))
    return {'edge_index': torch.cat(indices, 1), 'edge_type': torch.cat(types)}


def read_labelled(
    graph: Any, fields: Fields, name: str, positive: bool = True
) -> Fields | None:
    """Returns the labelled links or negatives of a split, whose own edges
    have the ``fields``. A graph that is no split gives ``None``."""
    if (types := read_types_of(graph)) is None:
        if (pairs := labelled_pairs(graph, name, positive)) is None:
            return None
        flat = pairs.flatten(1) if isinstance(pairs, Tensor) else pairs
        return {'edge_index': read_index(flat, name)}
    schema = fields['schema']
    found = {}
    for kind, store in types[1].items():
        part = read_labelled(store, fields, name, positive)
        if part is not None and kind in schema.relations:
            found[kind] = part['edge_index']
        elif part is not None:
            raise ValueError(
                f"'{name}' has labelled links of the type {kind}, which is "
                f'merged with its reverse; split that reverse, or pass one '
                f'edge store'
            )
    if not found:
        return None
    return typed_pairs(found, schema.relations, schema.node_types)
