"""From what a container states to the checked fields of an ``EdgeSet``."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.checks import check_edge_index, check_range
from ..inputs.dates import read_dates
from ..inputs.indices import read_times, read_types, read_weights
from .containers import (
    Fields,
    edge_stores,
    has_own_ids,
    labelled_pairs,
    read_container,
    read_node_types,
)
from .keys import encode, union
from .schema import Schema, type_ranges

_READERS = {
    'edge_type': read_types,
    'edge_weight': read_weights,
    'time': read_times,
}
_ON_CPU = torch.from_numpy(np.empty(0))


def read_fields(
    graph: Any, name: str, given: Fields, labels: Any, typed: bool
) -> Fields:
    """Returns the checked fields of a container, of which the ``given`` ones
    take the place of its own."""
    if (stores := edge_stores(graph)) is None:
        fields = read_container(graph, name, labels, typed)
    else:
        fields = _join_types(graph, stores, name)
    return check_fields(fields, name, given)


def check_fields(fields: Fields, name: str, given: Fields) -> Fields:
    """Returns ``fields`` and the ``given`` ones, with the edges and their
    attributes as tensors that fit each other."""
    fields = fields | given
    if 'directed' in given:  # Only one set of nodes has a direction.
        fields.pop('may_be_bipartite', None)
    fields['edge_index'] = index = read_index(fields['edge_index'], name)
    if not isinstance(time := fields.get('time'), Tensor) or 'time' in given:
        fields['time'], fields['time_dtype'] = read_dates(time, 'time')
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


def _join_types(graph: Any, stores: dict[Any, Any], name: str) -> Fields:
    """Numbers all node types of a ``HeteroData`` in one range. Each edge type
    is a relation, unless it is the exact reverse of another."""
    if not stores:
        raise ValueError(
            f"No edges were given as '{name}' (got a 'HeteroData' without an "
            f'edge type)'
        )
    parts = {
        kind: read_fields(store, name, {}, labels=None, typed=False)
        for kind, store in stores.items()
    }
    ends = [end for kind in parts for end in kind[::2]]
    stated, vectors = read_node_types(graph, ends)
    sizes = {kind: size or 0 for kind, size in stated.items()}
    for kind, part in parts.items():
        for end, ids in zip(kind[::2], part['edge_index'], strict=True):
            if stated[end] is None and len(ids) > 0:
                sizes[end] = max(sizes[end], int(ids.max()) + 1)
            check_range(ids, f'{name}[{kind}]', sizes[end])
    n = sum(sizes.values())
    if 'node_ids' in vectors:
        relations = _relations_of_sample([*parts], name)
    else:
        relations = _relations(parts, n)
    listed = {kind: parts[kind]['edge_index'] for kind in relations}
    ranges = type_ranges(sizes)
    found = typed_pairs(listed, relations, ranges) | {
        'stated_size': (n, n),
        'bipartite': False,
        'directed': True,
        'relations': relations,
        'node_types': ranges,
        'has_own_ids': has_own_ids(graph.node_stores),
    }
    if any('edge_weight' in parts[kind] for kind in relations):
        found['edge_weight'] = torch.cat([
            parts[kind].get('edge_weight', torch.ones_like(index[0])).float()
            for kind, index in listed.items()
        ])  # fmt: skip
    if all(parts[kind]['time'] is not None for kind in relations):
        found['time'] = torch.cat([parts[kind]['time'] for kind in relations])
        found['time_dtype'] = parts[relations[0]].get('time_dtype')
    if 'batch' in vectors:
        found['num_graphs'] = graph.num_graphs
    return found | {key: torch.cat(x) for key, x in vectors.items()}


def _relations(parts: dict[Any, Fields], n: int) -> list[Any]:
    """Returns the edge types that are not the exact reverse of another."""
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
    return [kind for kind in parts if kind in kept]


def _relations_of_sample(kinds: list[Any], name: str) -> list[Any]:
    """Returns the relations of the graph that a loader's batch is from. The
    sampled edges cannot tell which types are reverses there, so names do."""
    reverses = {(target, f'rev_{x}', source) for source, x, target in kinds}
    relations = [kind for kind in kinds if kind not in reverses]
    for kind, other in combinations(relations, 2):
        if other[::-2] == kind[::2]:
            raise ValueError(
                f"'{name}' is a loader's batch, which does not show whether "
                f'{other} is the reverse of {kind} in the whole graph, and so '
                f"no relation; name a reverse 'rev_{kind[1]}', or else pass "
                f"one edge store with 'decoder.relation(r)'"
            )
    return relations


def typed_pairs(
    pairs: dict[Any, Tensor], relations: list[Any], ranges: dict[str, range]
) -> Fields:
    """Joins the ``pairs`` of each edge type, in one range of nodes."""
    indices = []
    types = []
    for kind, index in pairs.items():
        starts = [[ranges[end].start] for end in kind[::2]]
        indices.append(index + index.new_tensor(starts))
        types.append(torch.full_like(index[0], relations.index(kind)))
    return {'edge_index': torch.cat(indices, 1), 'edge_type': torch.cat(types)}


def read_labelled(
    graph: Any, schema: Schema, name: str, positive: bool = True
) -> Fields | None:
    """Returns the labelled links or negatives of a split, whose own edges
    have the ``schema``. A graph that is no split gives ``None``."""
    if (stores := edge_stores(graph)) is None:
        if (pairs := labelled_pairs(graph, name, positive)) is None:
            return None
        flat = pairs.flatten(1) if isinstance(pairs, Tensor) else pairs
        return {'edge_index': read_index(flat, name)}
    found = {}
    for kind, store in stores.items():
        part = read_labelled(store, schema, name, positive)
        if part is not None and kind in schema.relations:
            found[kind] = part['edge_index']
        elif part is not None:
            raise ValueError(
                f"'{name}' has labelled links of the type {kind}, which is "
                f'merged with its reverse; split that reverse, or pass one '
                f'edge store'
            )
    if not (found and schema.node_types):
        return None
    return typed_pairs(found, schema.relations, schema.node_types)
