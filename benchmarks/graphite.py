"""Graphite on the three tasks of its paper."""

from statistics import mean, stdev

from examples import (
    graphite_classification,
    graphite_link_prediction,
)
from examples import graphite_density as density_example

from .data import load
from .tables import product, select, spread, table

MODELS = {'plain': 'VGAE', 'graphite': 'Graphite', 'cutoff': 'Over cutoff'}
SEEDS = range(5)


def options(example, **changes):
    args = example.parser.parse_args([])
    vars(args).update(changes)
    return args


def links(root, graph, **changes):
    example = graphite_link_prediction
    return example.main(options(example, **changes), load(root, graph), id)


def classes(root, graph, **changes):
    example = graphite_classification
    return example.main(options(example, **changes), load(root, graph), id)


def densities(root, **changes):
    return density_example.main(options(density_example, **changes), id)[1]


@table('papers')
def graphite_links(run):
    yield 'Graph', 'Features', 'Split', *MODELS.values()
    both = False, True
    cases = product(
        graph=['Cora', 'CiteSeer'], no_features=both, random_split=both
    )
    cases += product(graph=['PubMed'], no_features=[True], random_split=both)
    for case in cases:
        seeds = range(2) if case['graph'] == 'PubMed' else SEEDS
        found = run(links, case, model=MODELS, seed=seeds)
        yield (
            case['graph'],
            'no' if case['no_features'] else 'yes',
            'random' if case['random_split'] else 'connected',
            *(spread(select(found, 'auc', model=m)) for m in MODELS),
        )


@table('papers')
def graphite_classes(run):
    models = {'gcn': 'GCN'} | MODELS
    yield 'Graph', *models.values()
    for graph in 'Cora', 'CiteSeer':
        found = run(classes, graph=[graph], model=models, seed=SEEDS)
        cells = (select(found, 'accuracy', model=m) for m in models)
        yield graph, *map(spread, cells)


@table('papers')
def graphite_density(run):
    yield 'Family', *MODELS.values()
    for family in density_example.FAMILIES:
        found = run(densities, family=[family], model=MODELS, seed=SEEDS)
        cells = []
        for model in MODELS:
            nll = select(found, 'nll', model=model)
            elbo = mean(select(found, 'negative_elbo', model=model))
            cells.append(f'{mean(nll):.1f} ± {stdev(nll):.1f} ({elbo:.1f})')
        yield family, *cells
