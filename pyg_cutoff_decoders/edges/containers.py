"""The one place that knows the containers in which people hold graphs.

A reader returns what its container states, under the names of the fields of
:class:`EdgeSet`. Nothing is checked against anything else here.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.typing import SparseTensor

from ..inputs.checks import as_indices
from ..inputs.indices import read_numbers
from .labels import Labels

Fields = dict[str, Any]


def read_container(graph: Any, name: str, labels: Any, typed: bool) -> Fields:
    """Returns the edges of ``graph``, and what it states about them. A
    NetworkX graph is numbered by ``labels``, if those are given. If the call
    is ``typed``, the integers in an ``adj_t`` are edge types."""
    if type(graph) is Tensor and graph.layout == torch.strided:
        return {'edge_index': graph}
    if isinstance(graph, TemporalData):
        index = graph.src, graph.dst
        found = _attributes(graph._store, len(graph.src), name)
        found['time'] = graph._store.get('t')
        return found | {'edge_index': index, 'directed': True}
    if isinstance(graph, (Data, EdgeStorage)):
        return _read_store(graph, name, typed)
    if is_networkx(graph):
        whole = graph if hasattr(graph, 'nodes') else graph._graph
        return _read_networkx(whole, name, labels)
    if isinstance(graph, EdgeIndex):
        return _read_edge_index(graph)
    if (entries := matrix_entries(graph, name)) is not None:
        return _read_matrix(*entries, hasattr(graph, 'tocoo'))
    if graph is None:
        raise _no_edges(name, 'None')
    if is_table(graph):
        raise TypeError(
            f"'{name}' is a table, so its columns must be named; pass "
            f"'EdgeSet.from_table(table, source, target)'"
        )
    return {'edge_index': graph}


def _no_edges(name: str, got: str) -> ValueError:
    return ValueError(
        f"No edges were given as '{name}' (got {got}); pass an 'edge_index', "
        f"or a 'Data' that has one or an 'adj_t'"
    )


def _shape(n: int, m: int) -> Fields:
    # A square matrix can be of one set of nodes or of two.
    return {'stated_size': (n, m), 'bipartite': None if n == m else True}


def matrix_entries(
    matrix: Any, name: str
) -> tuple[Tensor, Tensor | None, tuple[int, int]] | None:
    """Returns the stored entries of a sparse matrix as their ``[2, E]``
    indices, their values and the shape. Anything else gives ``None``."""
    if isinstance(matrix, SparseTensor):
        row, column, values = matrix.coo()
        index = torch.stack([row, column])
        shape = matrix.sparse_sizes()
    elif isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        # Coalescing would add the values of a repeated edge together.
        coo = matrix.detach().to_sparse_coo()
        index, values = coo._indices(), coo._values()
        shape = coo.shape[: len(index)]
    elif hasattr(matrix, 'tocoo'):  # SciPy's.
        coo = matrix.tocoo()
        index = torch.from_numpy(np.stack([coo.row, coo.col])).long()
        values = torch.from_numpy(coo.data.astype(np.float64))
        shape = coo.shape
    else:
        return None
    if len(shape) != 2:
        raise ValueError(
            f"A sparse '{name}' must have two sparse dimensions (got "
            f'{len(shape)})'
        )
    values = None if values is None else values.detach()
    return index, values, (shape[0], shape[1])


def _read_edge_index(index: EdgeIndex) -> Fields:
    n, m = index.sparse_size()
    if n is None or m is None:
        return {'edge_index': index}
    if n != m and index.numel() > 0:
        # PyG also caches this as the size of an index that was given none.
        if (index.as_tensor().amax(dim=1) + 1).tolist() == [n, m]:
            return {'edge_index': index, 'may_be_bipartite': True}
    return {'edge_index': index} | _shape(n, m)


def _read_matrix(
    index: Tensor, values: Tensor | None, shape: tuple[int, int], scipy: bool
) -> Fields:
    # PyG's `adj_t` has the sources as columns, and looks like any other.
    unclear = not scipy and shape[0] == shape[1]
    found = {'edge_index': index, 'may_be_transposed': unclear}
    if values is not None and values.dim() == 1:
        stored = values != 0
        found['edge_index'] = index[:, stored]
        if not (values[stored] == 1).all():
            found['edge_weight'] = values[stored]
    return found | _shape(*shape)


def _read_values(values: Tensor, types: Any, typed: bool) -> Fields:
    """Returns what the values of an ``adj_t`` are, beside its store's own
    ``types``. ``ToSparseTensor`` puts types there as well as weights."""
    whole = not (values.is_floating_point() or values.dtype == torch.bool)
    if whole and len(values) > 0:
        if types is None and (values.min() == 0 or typed):
            return {'edge_type': values}
        if isinstance(types, Tensor) and types.equal(values):
            return {}
    if (values == 1).all():
        return {}
    # The values may be types even so, and then a stored 0 is an edge.
    return {'edge_weight': values.masked_fill(values == 0, 1)}


def _read_store(graph: Any, name: str, typed: bool) -> Fields:
    store = graph._store if isinstance(graph, Data) else graph
    keys = 'edge_index', 'adj_t', 'adj'
    key = next((x for x in keys if store.get(x) is not None), None)
    nodes = _read_nodes(graph)
    if key is None:
        if labelled_pairs(graph, name) is None:
            raise _no_edges(name, _describe(graph))
        return nodes | {'edge_index': [[], []]}
    if (entries := matrix_entries(store[key], name)) is None:
        found = {'edge_index': store[key]}
        if isinstance(store[key], EdgeIndex):
            found = _read_edge_index(store[key])
        count = np.shape(store[key][0])[-1] if len(store[key]) else 0
        return found | _attributes(store, count, name) | nodes

    index, values, shape = entries
    if key == 'adj_t':
        index, shape = index.flip(0), shape[::-1]
    # Making the matrix can merge edges, and the attributes then fit no edge.
    found = _attributes(store, index.size(1), None)
    if values is not None and values.dim() == 1:
        found |= _read_values(values, found.get('edge_type'), typed)
    if None in nodes.get('stated_size', [None]):
        nodes = _shape(*shape) | nodes | {'stated_size': shape}
    return found | nodes | {'edge_index': index}


def _describe(graph: Any) -> str:
    if isinstance(graph, Data):
        return f"a 'Data' with the keys {sorted(graph.keys())}"
    parent = graph._parent()
    types = [] if parent is None else parent.edge_items()
    filled = [kind for kind, store in types if len(store) > 0]
    return f'the empty edge type {graph._key}, beside {filled}'


def _attributes(store: Any, count: int, name: str | None) -> Fields:
    """Returns the types, weights and times of ``count`` edges. One of the
    wrong length is an error, unless ``name`` is ``None``."""
    found = {}
    for key in 'edge_type', 'edge_weight':
        if (value := store.get(key)) is None:
            continue
        if np.shape(value) in ((count,), (count, 1)):
            found[key] = value[:, 0] if np.ndim(value) == 2 else value
        elif name is not None and np.shape(value)[:1] != (count,):
            raise ValueError(
                f"'{name}.{key}' must have shape [{count}], one entry for "
                f'each edge (got {list(np.shape(value))})'
            )
    for key in 'edge_time', 'time', 't':
        value = store.get(key)
        if value is not None and np.shape(value) == (count,):
            # PyG gives nodes a `time` too, and prefers that reading.
            if key == 'edge_time' or _count_nodes(store) != count:
                return found | {'time': value}
    return found


def _count_nodes(store: Any) -> int | None:
    """Returns the nodes that a store states, and not PyG's guess of them."""
    if not hasattr(type(store), 'can_infer_num_nodes'):
        return None
    known = {'num_nodes', 'x', 'pos', 'batch', 'n_id', 'tf', 'feat'}
    stated = any(key in known or 'node' in key for key in store.keys())
    return store.num_nodes if stated else None


def _node_stores(graph: Any) -> tuple[Any, list[Any]]:
    """Returns the whole container, and the stores of the two ends."""
    if isinstance(graph, Data):
        return graph, [graph._store] * 2
    parent = graph._parent()  # A store can outlive its `HeteroData`.
    stores = {} if parent is None else dict(parent.node_items())
    return parent, [stores.get(kind, {}) for kind in graph._key[::2]]


def _node_vectors(whole: Any, stores: Iterable[Any]) -> dict[str, list[Any]]:
    """Returns the ``batch`` and the ``node_ids`` of each of the node
    ``stores``, if they all have them."""
    found = {}
    if isinstance(whole, Batch):  # A loader's `batch` numbers its seeds.
        found['batch'] = [store.get('batch') for store in stores]
    # People give a whole graph an `n_id` too. A loader also adds `input_id`.
    if whole is not None and any('input_id' in x for x in whole.stores):
        found['node_ids'] = [store.get('n_id') for store in stores]
    return {k: v for k, v in found.items() if all(x is not None for x in v)}


def has_own_ids(stores: Iterable[Any]) -> bool:
    """Returns whether an ``n_id`` in these node ``stores`` is not their rows'
    numbers. A loader passes such ids on, in place of the rows."""
    ids = (x['n_id'] for x in stores if isinstance(x.get('n_id'), Tensor))
    return any(
        not x.equal(torch.arange(len(x), device='cpu').to(x)) for x in ids
    )


def _read_nodes(graph: Any) -> Fields:
    whole, stores = _node_stores(graph)
    found: Fields = {}
    if any(size := tuple(map(_count_nodes, stores))):
        found = {'stated_size': size, 'bipartite': False}
    if isinstance(graph, EdgeStorage):
        found['bipartite'] = graph.is_bipartite()
    for field, ends in _node_vectors(whole, stores).items():
        found[field] = tuple(ends) if found.get('bipartite') else ends[0]
    if 'batch' in found:
        found['num_graphs'] = whole.num_graphs
    return found | {'has_own_ids': has_own_ids(stores)}


def _read_networkx(graph: Any, name: str, labels: Any) -> Fields:
    if labels is None and set(graph) != set(range(len(graph))):
        labels = Labels(graph)
    ids = {x: k for k, x in enumerate(labels or range(len(graph)))}
    rows = list(graph.edges(data='weight'))
    try:
        pairs = [(ids[u], ids[v]) for u, v, _ in rows]
    except KeyError as error:
        raise ValueError(
            f"'{name}' has the node {error}, which the other graph of this "
            f'call lacks; give both the same nodes'
        ) from None
    index = np.array(pairs, np.int64).reshape(-1, 2).T
    order = np.arange(len(rows))
    if not graph.is_directed():
        proper = index[0] != index[1]
        index = np.concatenate([index, index[::-1, proper]], axis=1)
        order = np.concatenate([order, order[proper]])
    found = {
        'edge_index': index,
        'stated_size': (len(ids), len(ids)),
        'bipartite': False,
        'directed': graph.is_directed(),
        'labels': labels,
    }
    if any(weight is not None for *_, weight in rows):
        weights = [1 if weight is None else weight for *_, weight in rows]
        numbers = read_numbers(weights, f'{name}.weight', len(rows))
        found['edge_weight'] = numbers.double()[order]
    return found


def list_graphs(graphs: Any) -> list[Any]:
    """Returns the graphs in an argument that takes none, one or a list."""
    kinds = Data, HeteroData, TemporalData, EdgeStorage
    if isinstance(graphs, (tuple, list)) and all(
        isinstance(x, kinds)
        or is_networkx(x)
        or hasattr(x, 'edge_index')
        or getattr(x, 'ndim', 1) == 2
        for x in graphs
    ):
        return list(graphs)
    return [] if graphs is None else [graphs]


def is_networkx(graph: Any) -> bool:
    """Returns whether ``graph`` is one of NetworkX, or a view of its edges."""
    nx = sys.modules.get('networkx')  # Whoever holds a graph imported it.
    kinds = () if nx is None else (nx.Graph, nx.reportviews.OutEdgeView)
    return isinstance(graph, kinds)


def is_table(x: Any) -> bool:
    """Returns whether ``x`` is a table of pandas. That of another library is
    an error, as NumPy would take it for a matrix."""
    if hasattr(type(x), 'to_pandas') and hasattr(type(x), 'columns'):
        library = type(x).__module__.partition('.')[0]
        raise TypeError(
            f"A table must be a pandas 'DataFrame' (got a {library} "
            f"'{type(x).__name__}'); call 'to_pandas()' on it"
        )
    pandas = sys.modules.get('pandas')  # Whoever holds a table imported it.
    return pandas is not None and isinstance(x, pandas.DataFrame)


def node_features(graph: Any) -> Any:
    """Returns the ``x`` that a PyG container brings. That is a pair for a
    bipartite edge store, and a ``dict`` by type for a ``HeteroData``."""
    if isinstance(graph, HeteroData):
        return graph.collect('x', allow_empty=True) or None
    if not isinstance(graph, (Data, EdgeStorage)):
        return None
    x = tuple(store.get('x') for store in _node_stores(graph)[1])
    is_pair = isinstance(graph, EdgeStorage) and graph.is_bipartite()
    return x if is_pair else x[0]


def bipartite_marks(graph: Any, labels: Any, name: str) -> Tensor:
    """Returns which nodes of a NetworkX graph are marked as destinations."""
    marks = [graph.nodes[x].get('bipartite') for x in labels]
    for label, mark in zip(labels, marks, strict=True):
        if mark not in (0, 1):
            raise ValueError(
                f"With 'bipartite=True', each node of '{name}' needs the "
                f"attribute 'bipartite', as 0 or 1 (got {mark!r} for "
                f'{label!r})'
            )
    return torch.tensor(marks, dtype=torch.bool, device='cpu')


def edge_stores(graph: Any) -> dict[Any, Any] | None:
    """Returns the edge stores of a ``HeteroData`` that hold anything, by type.
    Any other graph gives ``None``."""
    if not isinstance(graph, HeteroData):
        return None
    return {kind: x for kind, x in graph.edge_items() if len(x) > 0}


def read_node_types(graph: Any, ends: list[str]) -> tuple[Fields, Fields]:
    """Returns the number of nodes that each type of a ``HeteroData`` states,
    and what a batch says about them. The types at the ``ends`` of its edges
    count even if they have no store."""
    stores = dict(graph.node_items())
    stores |= {kind: {} for kind in ends if kind not in stores}
    sizes = {kind: _count_nodes(store) for kind, store in stores.items()}
    return sizes, _node_vectors(graph, stores.values())


def reverse_stores(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each edge store of ``graph``, beside each other store of its
    ``HeteroData`` that joins the same node types the other way."""
    stores = graph.edge_stores if isinstance(graph, HeteroData) else [graph]
    for store in stores:
        if type(store) is EdgeStorage and store._parent() is not None:
            for kind, other in store._parent().edge_items():
                if kind != store._key and kind[::-2] == store._key[::2]:
                    if len(other) > 0:
                        yield store, other


def _label_key(store: Any) -> str:
    """Returns the ``key`` that ``RandomLinkSplit`` was given. It stores labels
    under that name, beside their pairs as ``key_index``."""
    if 'edge_label_index' not in store and 'pos_edge_label_index' not in store:
        for key, label in store.items():
            index = store.get(f'{key}_index')
            if isinstance(label, Tensor) and isinstance(index, Tensor):
                if index.shape == (2, *label.shape[:1]):
                    return key.removeprefix('pos_').removeprefix('neg_')
    return 'edge_label'


def labelled_pairs(graph: Any, name: str, positive: bool = True) -> Any:
    """Returns the links, or the negatives, that a split or a batch of a link
    loader is labelled with. A graph that is neither gives ``None``."""
    if not isinstance(graph, (Data, EdgeStorage)):
        return None
    store = graph._store if isinstance(graph, Data) else graph
    key = _label_key(store)
    if (index := store.get(f'pos_{key}_index')) is not None:
        return index if positive else store.get(f'neg_{key}_index', [[], []])
    if (index := store.get(f'{key}_index')) is not None:
        index = as_indices(index, name, index.device)
        if (label := store.get(key)) is None:
            return index if positive else index[:, :0]
        label = label.squeeze(1) if label.dim() == 2 else label
        if label.shape != index.shape[1:]:
            got = f'shape {list(label.shape)}'
        elif (label == 0).any() and (label > 1).any():
            # PyG shifts a data set's classes up only if it adds negatives.
            got = 'both 0 and a value above 1'
        else:
            return index[:, (label > 0) == positive]
        raise ValueError(
            f"'{name}.{key}' does not say which pairs are links (got "
            f'{got}); pass the links as a tensor, such as '
            f"'{key}_index[:, {key} > 0]'"
        )
    source, target = _node_stores(graph)[1]
    if 'input_id' not in store or 'src_index' not in source:
        return None
    ends = target['dst_pos_index' if positive else 'dst_neg_index']
    starts = source['src_index'].view(-1, *[1] * (ends.dim() - 1))
    return torch.stack([starts.expand_as(ends), ends])
