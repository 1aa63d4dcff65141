"""A predictor's state as plain values, and back. See ``docs/files.md``."""

import json
from typing import Any

import torch
from torch import Tensor

from ..decoders.cutoff import CutoffDecoder
from ..decoders.relational import RelationalDecoder
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..edges.labels import from_json, plain, read_labels, to_json
from ..edges.state import from_tensors, to_tensors
from ..inputs.devices import workplace
from ..storage import Format
from .encoder import Encoder, Recipe
from .features import FeatureMap
from .frozen import Frozen, ListedTerm
from .kinds import TERMS, is_plainly, term_of
from .model import ArcDecoder, Model, Popularity
from .scale import Scale
from .state import State

Content = dict[str, Any]

# The decoders that are stored as their arguments and their `state_dict`.
_MODULES: dict[str, tuple[Any, tuple[str, ...]]] = {
    'cutoff': (CutoffDecoder, ('channels', 'negative_channels')),
    'arcs': (ArcDecoder, ('channels', 'negative_channels')),
    'popularity': (Popularity, ('symmetric',)),
    'relational': (RelationalDecoder, ('num_relations', 'channels', 'form')),
}


def moved(value: Any, device: torch.device) -> Any:
    """Returns nested containers, with their tensors on ``device``."""
    if isinstance(value, Tensor):
        return value.detach().to(device)
    if isinstance(value, dict):
        return {key: moved(x, device) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [moved(x, device) for x in value]
    return value


def _pack_graph(graph: EdgeSet, named: bool) -> Content:
    if not named:
        return {'tensors': to_tensors(graph), 'names': None}
    ranges = (graph.node_types or {}).items()
    names = {
        'labels': None if ranges else graph.labels,
        'relations': graph.relations,
        'node_types': [(kind, x.start, x.stop) for kind, x in ranges],
        'columns': [*(graph.columns or {}).items()],
        'time_dtype': graph.time_dtype and str(graph.time_dtype),
        'sides_inferred': graph.sides_inferred,
    }
    return {'tensors': to_tensors(graph), 'names': to_json(names)}


def _unpack_graph(saved: Content) -> EdgeSet:
    blank = EdgeSet.of(edge_index=saved['tensors']['edge_index'][:, :0])
    graph = from_tensors(saved['tensors'], blank)
    if saved['names'] is None:
        return graph
    names = from_json(saved['names'])
    if names['labels'] is not None:  # Those of a `HeteroData` are derived.
        graph = graph.replace(labels=labels_for(graph, names['labels']))
    return graph.replace(
        relations=names['relations'] and [*map(plain, names['relations'])],
        node_types={k: range(a, b) for k, a, b in names['node_types']} or None,
        columns={role: plain(x) for role, x in names['columns']} or None,
        time_dtype=names['time_dtype'],
        sides_inferred=names['sides_inferred'],
    )


def labels_for(graph: EdgeSet, labels: Any) -> Any:
    """Returns a caller's labels, checked, as an ``EdgeSet`` holds them."""
    if labels is None:
        return None
    if not graph.bipartite:
        return read_labels(labels, graph.shape[0], 'labels')
    if len(labels) != 2:
        raise ValueError(
            f"On a bipartite graph, 'labels' must be a pair of lists, for the "
            f'sources and the destinations (got {len(labels)} entries)'
        )
    if all(side is None for side in labels):
        return None
    return tuple(
        read_labels(range(n) if side is None else side, n, f'labels[{end}]')
        for end, (side, n) in enumerate(zip(labels, graph.shape, strict=True))
    )


def _pack_decoder(decoder: Any) -> Content | None:
    if decoder is None:
        return None
    if (kind := term_of(decoder)) is not None:
        return {
            'kind': kind,
            'options': {x: getattr(decoder, x) for x in TERMS[kind].options},
            'buffers': dict(decoder.named_buffers(recurse=False)),
            'decoder': _pack_decoder(decoder.decoder),
        }
    if isinstance(decoder, Frozen):
        paths = entries = None
        if term_of(term := decoder.term) is not None:
            paths = _pack_decoder(term), _pack_graph(term.graph, False)
        elif term is not None:
            entries = decoder.entries()
        sides = {
            x: getattr(decoder, x) for x in ('left', 'right', 'symmetric')
        }
        return {'kind': 'factors', 'paths': paths, 'entries': entries} | sides
    for kind, (cls, names) in _MODULES.items():
        if is_plainly(decoder, cls):
            options = {name: getattr(decoder, name) for name in names}
            if cls is RelationalDecoder:
                options['cone'] = decoder.cone is not None
            state = dict(decoder.state_dict())
            return {'kind': kind, 'options': options, 'state': state}
    raise TypeError(
        f"A predictor of a '{type(decoder).__name__}' cannot be saved, as its "
        f"scores are code; save that model and 'z' yourself"
    )


def _unpack_decoder(saved: Any, graph: EdgeSet, device: torch.device) -> Any:
    if saved is None:
        return None
    if saved['kind'] in TERMS:
        # The constructor would fit the term again.
        cls, options, _ = TERMS[saved['kind']]
        decoder: Any = object.__new__(cls)
        inner = _unpack_decoder(saved['decoder'], graph, device)
        vars(decoder).update({x: saved['options'][x] for x in options})
        TermDecoder.__init__(decoder, Model(inner).inner, 'auto', device)
        decoder.decoder = inner
        for name, x in saved['buffers'].items():
            where = workplace(device) if x.dtype == torch.float64 else device
            decoder.register_buffer(name, x.to(where))
        decoder.hold(graph)
        return decoder.eval()
    if saved['kind'] == 'factors':
        saved, term = moved(saved, device := workplace(device)), None
        left, right = saved['left'], saved['right']
        if (len(left), len(right)) != graph.shape:
            raise ValueError('The factors do not fit the graph')
        if saved['paths'] is not None:
            paths, own = saved['paths']
            term = _unpack_decoder(paths, _unpack_graph(own), device)
        elif saved['entries'] is not None:
            term = ListedTerm(saved['entries'], *graph.shape)
        return Frozen(left, right, saved['symmetric'], term)
    with torch.random.fork_rng([]):
        decoder = _MODULES[saved['kind']][0](**saved['options'])
    dtypes = [x.dtype for x in saved['state'].values()]
    decoder.to(dtypes[0] if dtypes else None).load_state_dict(saved['state'])
    return decoder.to(device).eval()


def pack(state: State) -> Content:
    """Returns the sources of a state. Factors are computed again."""
    decoder, z, encoder = state.model
    stored = None
    if encoder is not None:
        stored = encoder._asdict() | {
            'recipe': encoder.recipe._asdict(),
            'maps': [x and x._asdict() for x in encoder.maps],
        }
    shared = state.known is state.graph
    return {
        'graph': _pack_graph(state.graph, True),
        'known': None if shared else _pack_graph(state.known, False),
        'decoder': _pack_decoder(decoder),
        'z': z,
        'encoder': stored,
        'scale': state.scale and state.scale._asdict(),
        'double': state.like.dtype == torch.float64,
        'repeats': state.repeats,
        'only': state.only,
    }


def unpack(saved: Content, device: torch.device) -> State:
    """Reverses :func:`pack`."""
    graph = known = _unpack_graph(saved['graph'])
    if saved['known'] is not None:
        known = _unpack_graph(saved['known'])
    dtype = torch.float64 if saved['double'] else torch.float32
    like = torch.empty(0, dtype=dtype, device=device)
    decoder = _unpack_decoder(saved['decoder'], graph, device)
    inner, encoder = Model(decoder).inner, None
    on_host = isinstance(inner, (Popularity, Frozen))  # They need float64.
    z = moved(saved['z'], workplace(device) if on_host else device)
    if (stored := saved['encoder']) is not None:
        encoder = Encoder(
            Recipe(**stored['recipe']),
            [x and FeatureMap(**x) for x in stored['maps']],
            *moved([stored[x] for x in Encoder._fields[2:]], device),
        )
    model = Model(decoder, tuple(z) if isinstance(z, list) else z, encoder)
    scale = saved['scale'] and Scale(**saved['scale'])
    return State(
        graph, known, model, like, saved['repeats'], scale, saved['only']
    )


def _from_version_1(saved: Content) -> Content:
    """Upgrades a file of version 1, which has factors and perhaps paths, but
    no ``z`` or encoder."""
    left, right, paths = saved['left'], saved['right'], saved['paths']
    labels = [x and json.loads(x) for x in saved['labels']]
    bipartite = len(labels) == 2
    size = (len(left), len(right)) if bipartite else len(left)
    known = EdgeSet(saved['known'], size)
    known = known.replace(
        labels=labels_for(known, labels if bipartite else labels[0])
    )
    if paths is not None:
        graph = EdgeSet(paths['edge_index'], size, directed=paths['directed'])
        term = {
            'kind': 'paths',
            'options': {'heuristic': paths['heuristic']},
            'buffers': paths['fitted'] | {'blend': paths['fitted']['blend']},
            'decoder': None,
        }
        paths = term, _pack_graph(graph, False)
    z = left[:, :0], right[:, :0]
    kept = {x: saved[x] for x in ('left', 'right', 'symmetric', 'entries')}
    return {
        'graph': _pack_graph(known, True),
        'decoder': {'kind': 'factors', 'paths': paths} | kept,
        'z': z if bipartite else z[0],
        'double': saved['double'],
        'repeats': False,
        'validation': saved['validation'],
    } | dict.fromkeys(['known', 'encoder', 'scale', 'only', 'chosen'])


FORMAT = Format('LinkPredictor', 'link predictor', (_from_version_1,))
