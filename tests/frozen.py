"""The graphs of the files in `tests/data/0.3.0`, and what is asked of them.

Release 0.3.0 wrote those files, and its answers to these questions. There is a
predictor for each model that its `fit_links` could end in.
"""

import numpy as np
import pandas
import torch

import pyg_cutoff_decoders as package

N, M = 40, 24
#: For each file, the kind of its table and the columns beside the two ends.
PREDICTORS = {
    'popular': ('directed', []),
    'three_paths': ('bipartite', []),
    'common_neighbors': ('undirected', []),
    'jaccard': ('undirected', []),
    'adamic_adar': ('directed', []),
    'resource_allocation': ('undirected', []),
    'paths': ('directed', []),
    'paths, small': ('undirected', []),
    'encoder + paths, features': ('undirected', []),
    'encoder + paths, cosine of features': ('bipartite', []),
    'encoder + paths, cosine of free vectors': ('directed', []),
    'encoder + paths, signed free vectors': ('undirected', []),
    'recently_popular': ('bipartite', ['time']),
    'last_contact': ('directed', ['time']),
    'history': ('undirected', ['time']),
    'history, weights': ('bipartite', ['weight']),
    'history + paths': ('directed', ['time', 'weight']),
    'history + encoder + paths, features': ('bipartite', ['time']),
    'rules': ('directed', ['relation']),
    'rules, bipartite': ('bipartite', ['relation']),
    'complex': ('directed', ['relation']),
    'complex + rules': ('directed', ['relation']),
    'wrapped cutoff': ('undirected', []),
    'wrapped paths': ('undirected', []),
    'wrapped history': ('directed', ['time']),
    'wrapped rules': ('directed', ['relation']),
}


def table(kind, columns, count=400, first=0):
    """Rows in which near numbers are linked. They are arithmetic, so that no
    generator can change them."""
    k = np.arange(first, first + count)
    i = (7 * k + k * k // 13) % N
    j = (i + 1 + (k * 11 + k // 7) % 9) % (M if kind == 'bipartite' else N)
    prefix = 'b' if kind == 'bipartite' else 'a'
    rows = {
        'source': [f'a{x:02}' for x in i],
        'target': [f'{prefix}{x:02}' for x in j],
        'time': 10 * (k // 2),
        'weight': k % 7 - 1.0,
        'relation': [f'r{x}' for x in (j - i) % 3],
    }
    return pandas.DataFrame(rows)[['source', 'target', *columns]]


def features(labels):
    k = np.arange(len(labels))
    x = {'size': np.sin(k / 6), 'word': k % 5 == 0, 'other': k % 7 == 0}
    return pandas.DataFrame(x, index=labels)


def features_of(name, kind, sources, targets):
    if not name.endswith('features'):
        return None
    if kind == 'bipartite':
        return features(sources), features(targets)
    return features(sources)


def _answers(predictor, kind, columns, source):
    pairs = table(kind, columns, 60, first=1000)
    pairs['target'] = np.roll(pairs['target'], 1)
    pairs.loc[:9, 'source'] = source
    asked = {'relation': 'r1'} if 'relation' in columns else {}
    target = pairs['target'][0]
    why = predictor.explain(source, target, **asked)
    lists = [
        predictor.suggest(source, 5, **asked),
        predictor.suggest(target, 5, side='source', **asked),
    ]
    return {
        'scores': predictor.score(pairs),
        'lists': torch.tensor([[x for _, x in found] for found in lists]),
        'logit': why.logit,
        'evidence': why.evidence,
    }


def predictor_answers(predictor, name):
    """Asks a predictor before and after it takes links and a new node."""
    kind, columns = PREDICTORS[name]
    before = _answers(predictor, kind, columns, 'a03')
    rows = table(kind, columns, 20, first=500)
    rows.loc[:3, 'source'] = 'new'
    x = features_of(name, 'undirected', ['new'], None)
    predictor.add(rows, (x, None) if kind == 'bipartite' else x)
    return {
        'before': before,
        'after': _answers(predictor, kind, columns, 'new'),
    }


def graph(kind, columns, count=400):
    options = {'directed': kind == 'directed'}
    if kind == 'bipartite':
        options = {'bipartite': True}
    return package.EdgeSet.from_table(
        table(kind, columns, count),
        'source',
        'target',
        **{x: x for x in columns},
        **options,
    )


def embeddings(kind):
    z = torch.arange(4.0 * (N + M)).square().sin().view(-1, 4)
    return (z[:N], z[N:]) if kind == 'bipartite' else z[:N]


#: For each checkpoint, its class, its graph and its further arguments.
DECODERS = {
    'paths': ('PathDecoder', 'undirected', [], {}),
    'directed paths': ('PathDecoder', 'directed', [], {}),
    'bipartite paths': ('PathDecoder', 'bipartite', [], {}),
    'jaccard': ('PathDecoder', 'undirected', [], {'heuristic': 'jaccard'}),
    'next event': ('HistoryDecoder', 'directed', ['time'], {}),
    'period': (
        'HistoryDecoder',
        'bipartite',
        ['time', 'weight'],
        {'horizon': 200, 'repeats': False},
    ),
    'undirected events': ('HistoryDecoder', 'undirected', ['time'], {}),
    'weights': ('HistoryDecoder', 'directed', ['weight'], {}),
    'last contact': (
        'HistoryDecoder',
        'directed',
        ['time'],
        {'heuristic': 'last_contact'},
    ),
    'rules': ('RuleDecoder', 'directed', ['relation'], {}),
    'bipartite rules': ('RuleDecoder', 'bipartite', ['relation'], {}),
}


def decoder(name, count):
    """Builds a decoder around another, on the first ``count`` rows."""
    cls, kind, columns, options = DECODERS[name]
    inner = package.CutoffDecoder(4)
    if 'relation' in columns:
        inner = package.RelationalDecoder(3, 4)
    edges = graph(kind, columns).select(slice(count))
    return getattr(package, cls)(edges, decoder=inner, **options)


@torch.no_grad()
def decoder_answers(decoder, name):
    """Asks a decoder before and after it gets a larger graph."""
    _, kind, columns, _ = DECODERS[name]
    z, k = embeddings(kind), torch.arange(50)
    index = torch.stack([7 * k % N, 5 * k % M])
    asked = {'edge_type': k % 3} if 'relation' in columns else {}
    if 'time' in columns:
        asked = {'time': 1000 + 30 * k}

    def answers():
        top = package.top_links(decoder, z, 3, nodes=index[0], **asked)
        return decoder(z, index, sigmoid=False, **asked), top[0]

    before = answers()
    decoder.set_graph(graph(kind, columns, 450))
    return {'before': before, 'after': answers()}
