"""Graphite on the three tasks of its paper, and the cost of a round."""

import torch

from examples import (
    graphite_classification,
    graphite_density,
    graphite_link_prediction,
)
from pyg_cutoff_decoders import GraphiteRefinement

from .common import (
    arguments,
    header,
    peak_megabytes,
    race,
    row,
    run_parts,
    spread,
)
from .data import load
from .jobs import product, run_jobs, select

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
    return graphite_density.main(options(graphite_density, **changes), id)[1]


def link_table(args, cases, seeds):
    jobs = [
        case | job
        for case in cases
        for job in product(model=MODELS, seed=seeds)
    ]
    results = run_jobs(args, links, jobs)
    header('Graph', 'Features', 'Split', *MODELS.values())
    for case in cases:
        row(
            case['graph'],
            'no' if case['no_features'] else 'yes',
            'random' if case['random_split'] else 'connected',
            *(spread(select(results, 'auc', model=m, **case)) for m in MODELS),
        )
    return results


def link_prediction(args):
    cases = product(
        graph=['Cora', 'CiteSeer'],
        no_features=[False, True],
        random_split=[False, True],
    )
    results = link_table(args, cases, SEEDS)
    nmi = [select(results, 'nmi', model=m, **cases[0]) for m in MODELS]
    print('\nk-means on Cora, NMI:', *map(spread, nmi), sep='  ')


def pubmed(args):
    both = [False, True]
    cases = product(graph=['PubMed'], no_features=[True], random_split=both)
    link_table(args, cases, range(2))


def classification(args):
    graphs, models = ['Cora', 'CiteSeer'], {'gcn': 'GCN'} | MODELS
    jobs = product(graph=graphs, model=models, seed=SEEDS)
    results = run_jobs(args, classes, jobs)
    header('Graph', *models.values())
    for graph in graphs:
        cells = (
            select(results, 'accuracy', graph=graph, model=m) for m in models
        )
        row(graph, *map(spread, cells))


def density(args):
    families = graphite_density.FAMILIES
    jobs = product(family=families, model=MODELS, seed=SEEDS)
    results = run_jobs(args, densities, jobs)
    header('Family', *MODELS.values(), 'Seeds in which Graphite beats VGAE')
    for family in families:
        nll, elbo = (
            [select(results, field, family=family, model=m) for m in MODELS]
            for field in ('nll', 'negative_elbo')
        )
        cells = (
            f'{spread(a, 1)} ({sum(b) / len(b):.1f})'
            for a, b in zip(nll, elbo, strict=True)
        )
        row(family, *cells, sum(map(float.__gt__, *nll[:2])))


def scaling(args):
    refinement, steps = GraphiteRefinement(16).to(args.device), []
    sizes = 100_000, 300_000, 1_000_000, 3_000_000
    for n in sizes:
        z = torch.randn(n, 16, device=args.device, requires_grad=True)
        steps.append(
            lambda z=z: torch.autograd.grad(
                refinement(z), [z, *refinement.parameters()], z
            )
        )
    header('Nodes', 'Forward and backward (ms)', 'Extra memory (MB)')
    times = race(*steps, turn=1)
    for n, step, took in zip(sizes, steps, times, strict=True):
        row(n, round(took * 1e3), round(peak_megabytes(step, args.device)))


def batches(args):
    refinement = GraphiteRefinement(256).to(args.device)
    z = torch.randn(20_000, 256, device=args.device, requires_grad=True)
    nodes = torch.arange(len(z), device=args.device)
    steps = {
        name: lambda batch=batch: torch.autograd.grad(
            refinement(z, batch=batch), [z, *refinement.parameters()], z
        )
        for name, batch in [(1, None), (4, nodes // 5000), (1000, nodes // 20)]
    }
    header('Graphs', 'Forward and backward (ms)', 'Extra memory (MB)')
    times = race(*steps.values())
    for (name, step), took in zip(steps.items(), times, strict=True):
        row(name, round(took * 1e3), round(peak_megabytes(step, args.device)))


if __name__ == '__main__':
    parts = {
        f.__name__: f
        for f in (link_prediction, pubmed, classification, density, scaling)
    }
    parts['batches'] = batches
    run_parts(arguments(__doc__, parts), parts)
