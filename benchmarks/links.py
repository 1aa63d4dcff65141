"""Held-out links: which decoder pays, on which graph, with which encoder. An
interrupted run resumes."""

import argparse
import sys
from pathlib import Path
from statistics import mean

from common import arguments, header, row, run_parts, spread, writing
from data import load
from jobs import product, run_jobs, select
from link_runs import DECODERS, DIRECTED, link_scores, link_seconds

sys.path.append(str(Path(__file__).parents[1] / 'examples'))
import link_recipe  # noqa: E402

GRAPHS = [
    'Cora', 'CiteSeer', 'Actor', 'chameleon_filtered', 'squirrel_filtered',
    'ca-GrQc', 'PPI', 'DBLP-author-venue',
]  # fmt: skip
ENCODERS = 'GAE', 'VGAE', 'Linear'
SYMMETRIC = [name for name in DECODERS if name != 'Directed']
METRICS = {'auc': 'AUC', 'ap': 'AP', 'hits': 'Hits@100', 'mrr': 'MRR'}
SEEDS = range(5)
CHANGES = {
    'The default': {'negatives': 1},
    'Bias at the plain rate': {'decoder.bias_copies': 1 / 30},
    'Bias 3 times as fast': {'decoder.bias_copies': 3},
    'Cone 10 times as fast': {'decoder.cone_copies': 10},
    'No cone': {'decoder.cone_copies': 0},
    'Weights 10 times as fast': {'decoder.weight_copies': 10},
    'Five negatives an edge': {'negatives': 5},
    '`all_pairs_loss`': {'all_pairs': True},
    'Dropout 0.2 on `z`': {'dropout': 0.2},
    '`noise=0.3`': {'noise': 0.3},
}


def scores(args, graphs=GRAPHS, encoders=ENCODERS, decoders=SYMMETRIC):
    jobs = product(
        graph=graphs, seed=SEEDS, encoder=encoders, decoder=decoders
    )
    return run_jobs(args, link_scores, jobs)


def gains(results, field, decoders, **wanted):
    stock, *others = (
        100 * mean(select(results, field, decoder=name, **wanted))
        for name in ['Stock', *decoders]
    )
    return [f'{round(x - stock, 1) + 0:+.1f}' for x in others]


def cells(results, fields, **wanted):
    found = [r for r in results if wanted.items() <= r.items()]
    return [spread(select(found, f)) if f in found[0] else '' for f in fields]


def summary(args):
    results, ours = scores(args), SYMMETRIC[1:3]
    late = [f'{name}†' for name in ours]
    header('Encoder', 'Graph', *SYMMETRIC[1:], *late)
    for encoder in ENCODERS:
        for graph in *GRAPHS, None:
            wanted = {'encoder': encoder} | ({'graph': graph} if graph else {})
            row(
                encoder,
                graph or '**Mean**',
                *gains(results, 'auc', SYMMETRIC[1:], **wanted),
                *gains(results, 'late_auc', ours, **wanted),
            )


def full(args):
    results = scores(args)
    header('Graph', 'Encoder', 'Decoder', *METRICS.values())
    for case in product(graph=GRAPHS, encoder=ENCODERS, decoder=SYMMETRIC):
        row(*case.values(), *cells(results, METRICS, **case))


def directed(args):
    results = scores(args, [DIRECTED], ['GAE'], DECODERS)
    header('Decoder', *METRICS.values(), 'Arc against reverse, AUC')
    for name in DECODERS:
        row(name, *cells(results, [*METRICS, 'direction'], decoder=name))
    jobs = product(
        graph=[DIRECTED],
        seed=SEEDS,
        encoder=['GAE'],
        decoder=['Directed'],
        reverse=[True],
    )
    found = cells(run_jobs(args, link_scores, jobs), [*METRICS, 'direction'])
    row('Directed, with reversed arcs as negatives', *found)


def sparse(args):
    results = scores(args, ['PubMed'], ['GAE'], SYMMETRIC[:3])
    header('Decoder', *METRICS.values(), 'AUC, every tenth epoch')
    for name in SYMMETRIC[:3]:
        row(name, *cells(results, [*METRICS, 'late_auc'], decoder=name))


def settings(args):
    base = product(
        graph=GRAPHS, seed=[100, 101], encoder=['GAE'], decoder=['Default']
    )
    jobs = [
        job | change | {'name': name}
        for job in base
        for name, change in CHANGES.items()
    ]
    results = run_jobs(args, link_scores, jobs)
    default, *changed = (
        [100 * mean(select(results, 'val', name=n, graph=g)) for g in GRAPHS]
        for n in CHANGES
    )
    header('Change', 'Mean', 'Worst graph', 'Best graph')
    for name, found in zip(list(CHANGES)[1:], changed, strict=True):
        gain = [a - b for a, b in zip(found, default, strict=True)]
        row(name, *(f'{f(gain):+.1f}' for f in (mean, min, max)))


def seconds(args):
    graphs = [*GRAPHS, DIRECTED]
    jobs = product(graph=graphs, seed=SEEDS, decoder=SYMMETRIC)
    results = run_jobs(args, link_seconds, jobs, timed=True)
    header('Graph', *SYMMETRIC)
    for graph in graphs:
        found = (
            select(results, 'seconds', graph=graph, decoder=name)
            for name in SYMMETRIC
        )
        row(graph, *(spread(values, 1, 2) for values in found))


def recipe_hits(root, graph, **changes):
    options = vars(link_recipe.parser.parse_args([])) | changes
    return link_recipe.main(argparse.Namespace(**options), load(root, graph))


def recipe(args):
    jobs = product(graph=GRAPHS[:2], stock=[True, False], seed=SEEDS)
    results = run_jobs(args, recipe_hits, jobs)
    header('Graph', 'Stock', '`CutoffDecoder`')
    for graph in GRAPHS[:2]:
        found = (
            select(results, 'hits', graph=graph, stock=stock)
            for stock in (True, False)
        )
        row(graph, *map(spread, found))


if __name__ == '__main__':
    tables = summary, full, directed, sparse, settings, seconds, recipe
    parts = {f.__name__: writing(f) for f in tables}
    parser = arguments(__doc__, parts)
    parser.add_argument('--pages', type=Path, default='out/links')
    run_parts(parser, parts)
