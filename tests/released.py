"""Models whose checkpoints and results are frozen in `tests/data`."""

import networkx
import pandas
import torch
from cases import CASES, F, N

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import models

ENCODERS = {
    'gcn': lambda: models.GCNEncoder(N, 4, 2),
    'variational': lambda: models.GCNEncoder(N, 4, 2, variational=True),
    'pivot encoder': lambda: models.MultiPivotEncoder(N, 4, 2, 2),
    'complex encoder': lambda: models.ComplexGCNEncoder(N, 4, 2),
}
MODULES = (
    CASES | ENCODERS | {'refinement': lambda: package.GraphiteRefinement(F, 3)}
)


@torch.no_grad()
def results(name, module, z, index):
    if name in ENCODERS:
        return module(None, index)
    if name == 'refinement':
        return module(z)
    args = module, z, index
    return (
        module(z, index, False),
        package.all_pairs_loss(*args),
        package.sampled_loss(
            *args, generator=torch.Generator().manual_seed(0)
        ),
        package.rank_links(*args, exclude=index),
        *package.top_links(module, z, 2, exclude=index),
        package.decode_edges(module, z, num_edges=5),
        torch.tensor(package.reconstruction_report(*args).distance),
    )


_ids = torch.arange(N)
#: The graph of the frozen path decoders.
ARCS = torch.stack([_ids.repeat(2), torch.cat([_ids + 1, 3 * _ids + 5]) % N])
ARCS = ARCS[:, (ARCS[0] != ARCS[1]) & (ARCS[0] != (3 * ARCS[1] + 5) % N)]


def _digraph():
    graph = networkx.empty_graph(N, networkx.DiGraph)
    graph.add_edges_from(ARCS.T.tolist())
    return graph


#: The decoders that 0.2.0 added, built as its users built them.
LATER = {
    'paths': lambda: package.PathDecoder(ARCS, N, CASES['cutoff']()),
    'paths alone': lambda: package.PathDecoder(ARCS, N),
    'directed paths': lambda: package.PathDecoder(
        ARCS, N, CASES['directed'](), directed=True
    ),
    'paths of a DiGraph': lambda: package.PathDecoder(_digraph()),
    'bipartite paths': lambda: package.PathDecoder(
        ARCS, (N, N), CASES['cutoff']()
    ),
    'heuristic': lambda: package.PathDecoder(ARCS, N, heuristic='jaccard'),
    'distmult': lambda: package.RelationalDecoder(3, F),
    'complex relations': lambda: package.RelationalDecoder(
        3, F, form='complex', cone=True
    ),
}


@torch.no_grad()
def later_results(name, module, z, index):
    if isinstance(module, package.RelationalDecoder):
        types = index[0] % 3
        best = package.top_links(module, z, 2, nodes=index[0], edge_type=types)
        return module(z, index, types), *best
    if name == 'bipartite paths':
        z = z, z.flip(1)
    return (
        module(z, index, False),
        module.forward_all(z, False),
        package.top_links(module, z, 2, exclude=ARCS)[0],
    )


def predictor_answers(predictor):
    labels = predictor.labels
    first = (labels[0] if isinstance(labels, tuple) else labels)[1]
    return {
        'top': predictor.top_links(None, 3),
        'labels': labels,
        'suggested': predictor.suggest(first, 3),
        'validation': {k: v.mrr for k, v in predictor.validation.items()},
    }


def answers_after_add(predictor):
    """Asks a predictor after it takes links, and after it takes a new node."""
    labels = predictor.labels
    sources, targets = labels if isinstance(labels, tuple) else [labels] * 2
    sources, targets = sources[:6], targets[-6:]
    found = []
    for first in sources[0], 'new':
        sources[0] = first
        new = {'source': [first, first, sources[1]], 'target': targets[:3]}
        predictor.add(pandas.DataFrame(new))
        pairs = pandas.MultiIndex.from_product(
            [sources, targets], names=['source', 'target']
        )
        found.append(predictor.score(pairs.to_frame(index=False)))
        found.append(predictor.top_links(None, 3)[0][:50].clone())
    return found


def _events(seed):
    rng = torch.Generator().manual_seed(seed)
    return torch.randint(N, (2, 300), generator=rng), N, CASES['cutoff']()


#: The decoders that 0.3.0 added. A ``seed`` gives another graph and fit.
COUNTED = {
    'history': lambda seed=0: package.HistoryDecoder(
        *_events(seed), time=torch.arange(300)
    ),
    'rules': lambda seed=0: package.RuleDecoder(
        *_events(seed)[:2],
        package.RelationalDecoder(3, F),
        edge_type=torch.arange(300) % 3,
    ),
}


@torch.no_grad()
def counted_results(name, module, z, index):
    if name == 'rules':
        return module(z, index, index[0] % 3)
    return module(z, index, False, time=15 * torch.arange(index.size(1)))


def living_answers(predictor, kind):
    """Asks a predictor of a table before and after it takes a new node."""
    row = {'a': ['new'], 'b': ['u9' if kind == 'typed' else 'i9']}
    asked = {'relation': 'r1'} if kind == 'typed' else {}
    if kind == 'typed':
        row['kind'] = ['r0']
    if kind == 'timed':
        row |= {'day': [pandas.Timestamp('2024-03-01', tz='UTC')], 'stars': 4}
    before = predictor.suggest('u1', 3, **asked)
    why = predictor.explain('u1', before[0][0], **asked)
    after = predictor.add(pandas.DataFrame(row)).suggest('new', 3, **asked)
    return {
        'chosen': predictor.chosen,
        'evidence': list(why.evidence),
        'before': dict(before),
        'after': dict(after),
    }
