"""The older versions of a predictor's file, turned into the next as data."""

import json
from typing import Any

from ..edges.edge_set import EdgeSet
from ..evidence.head import Head
from ..evidence.history.columns import COLUMNS
from ..evidence.history.settings import Settings
from ..evidence.paths.arrays import BIPARTITE, DIRECTED, SYMMETRIC
from ..evidence.paths.evidence import Paths, Popularity
from ..evidence.rules.counts import Counts
from ..evidence.rules.evidence import rule_names
from .graphs import Content, labels_for, pack_graph

#: The entry of some evidence in a file, and its own head.
_Part = tuple[Content, Head]


def from_version_1(saved: Content) -> Content:
    """Version 1 has factors and perhaps paths, but no ``z`` or encoder."""
    left, right, paths = saved['left'], saved['right'], saved['paths']
    labels = [x and json.loads(x) for x in saved['labels']]
    bipartite = len(labels) == 2
    size = (len(left), len(right)) if bipartite else len(left)
    known = EdgeSet(saved['known'], size)
    labels = labels_for(known, labels if bipartite else labels[0])
    known = known.replace(labels=labels)
    if paths is not None:
        graph = EdgeSet(paths['edge_index'], size, directed=paths['directed'])
        term = {
            'kind': 'paths',
            'options': {'heuristic': paths['heuristic']},
            'buffers': paths['fitted'],
            'decoder': None,
        }
        paths = term, pack_graph(graph, False)
    kept = {x: saved[x] for x in ('left', 'right', 'symmetric', 'entries')}
    return {
        'graph': pack_graph(known, True),
        'decoder': {'kind': 'factors', 'paths': paths} | kept,
        'double': saved['double'],
        'repeats': False,
        'validation': saved['validation'],
    } | dict.fromkeys(['known', 'z', 'encoder', 'scale', 'only', 'chosen'])


def from_version_2(saved: Content) -> Content:
    """Version 2 has decoders that wrap one another, each with a head of its
    own. Their columns go side by side, under one head that adds them up."""
    saved = dict(saved)
    decoder, z, encoder = (saved.pop(x) for x in ('decoder', 'z', 'encoder'))
    tensors = saved['graph']['tensors']
    kind = _kind_of(tensors)
    parts: list[_Part] = []
    weight = 1.0
    num_relations = 0
    symmetric = True
    while decoder is not None and 'buffers' in decoder:
        mix, scale, offset = decoder['buffers']['blend'].tolist()
        entry, head = _counted(decoder, kind)
        parts.append((entry, head.times(weight * scale, plus=weight * offset)))
        weight *= mix
        num_relations = entry['state'].get('num_relations', num_relations)
        symmetric &= decoder['kind'] == 'paths' and kind != DIRECTED
        decoder = decoder['decoder']
    if decoder is not None:
        for entry, head in _innermost(decoder, z, encoder, kind):
            parts.append((entry, head.times(weight)))
        options = decoder.get('options', decoder)
        num_relations = num_relations or options.get('num_relations', 0)
        symmetric &= options.get('symmetric', decoder['kind'] == 'cutoff')
    return saved | {
        'evidence': [entry for entry, _ in parts],
        'head': Head.side_by_side([head for _, head in parts])._asdict(),
        'num_relations': num_relations,
        'symmetric': symmetric,
        'ranks_near': False,
        'scores_from_asker': True,
        'featureless': [],
    }


def _kind_of(tensors: Content) -> int:
    if tensors['num_nodes'].dim() > 0:
        return BIPARTITE
    return DIRECTED if tensors.get('directed', False) else SYMMETRIC


def _entry(kind: str, names: list[str], **state: Any) -> Content:
    return {'kind': kind, 'names': names, 'state': state, 'graph': None}


def _column(kind: str, name: str, **state: Any) -> _Part:
    """Returns evidence whose one column is its logit."""
    return _entry(kind, [name], **state), Head.from_linear([1.0])


def _counted(decoder: Content, kind: int) -> _Part:
    """Returns the paths, the history or the rules of a decoder."""
    buffers, options = decoder['buffers'], decoder['options']
    if (heuristic := options.get('heuristic')) is not None:
        name = f'paths.{heuristic}'
        return _column('path heuristic', name, heuristic=heuristic)
    if decoder['kind'] == 'paths':
        fitted = (buffers[x].double() for x in ('between', 'layer', 'out'))
        return _entry('paths', Paths.names_for(kind)), Paths.join(*fitted)
    head = Head(*(buffers[f'head_{x}'] for x in Head._fields))
    if decoder['kind'] == 'history':
        settings = Settings.from_tensor(buffers['settings'])
        state = {'units': list(settings.units), 'horizon': settings.horizon}
        return _entry('history', list(COLUMNS), **state), head
    entry = _entry(
        'rules',
        rule_names(len(buffers['limits']) + 1),
        num_relations=options['num_relations'],
        limits=buffers['limits'],
        turned=buffers['turned'],
        counts=[buffers[f'rule_{x}'] for x in Counts._fields],
    )
    return entry, Head(*(x[1] for x in head))  # The second is calibrated.


def _innermost(
    decoder: Content, z: Any, encoder: Any, kind: int
) -> list[_Part]:
    """Returns the decoder that the counting ones wrap."""
    if decoder['kind'] == 'popularity':
        entry = _entry('popularity', Popularity.names_for(kind))
        return [(entry, Popularity.rule(kind))]
    if decoder['kind'] == 'factors':
        product = {'kind': 'product', 'options': {}, 'state': {}}
        z = decoder['left'], decoder['right']
        return _innermost(product, z, None, kind) + _sparse_terms(decoder)
    if encoder is not None:
        recipe = encoder['recipe']
        used = 'hops', 'restart', 'negative', 'power', 'radius'
        encoder = {x: encoder[x] for x in encoder if x != 'recipe'}
        encoder |= {x: recipe[x] for x in used}
    state = {'decoder': decoder, 'z': z, 'encoder': encoder}
    return [_column('embeddings', 'embedding.logit', **state)]


def _sparse_terms(factors: Content) -> list[_Part]:
    """Returns what is added to the stored factors of a user's decoder."""
    parts = []
    if (entries := factors['entries']) is not None:
        name = 'embedding.sparse_term'
        parts.append(_column('sparse term', name, entries=entries))
    if factors['paths'] is not None:
        term, graph = factors['paths']
        buffers = term['buffers']
        kind = _kind_of(graph['tensors'])
        scale = float(buffers['blend'][1])
        entry, head = _counted(term, kind)
        parts.append((entry | {'graph': graph}, head.times(scale)))
        if 'between' in buffers:  # The factors have these already.
            entry = _entry('popularity', Popularity.names_for(kind))
            head = Head.from_linear(buffers['between'].flatten())
            parts.append((entry | {'graph': graph}, head.times(-scale)))
    return parts
