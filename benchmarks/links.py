"""Held-out links: heuristics, decoders, losses and paths. An interrupted run
resumes."""

from statistics import mean

from .common import arguments, header, row, run_parts, spread
from .jobs import product, run_jobs, select
from .link_runs import DIRECTED, HEURISTICS, train, trained, untrained

GRAPHS = [
    'Cora', 'CiteSeer', 'Actor', 'chameleon_filtered', 'squirrel_filtered',
    'Amazon-Photo', 'ca-GrQc', 'PPI', 'DBLP-author-venue', 'Facebook',
    'PubMed',
]  # fmt: skip
SEEDS = range(5)
MODELS = ['Stock', 'Cutoff', 'from_graph', 'Stock, softmax', 'Cutoff, softmax']
ENCODERS = {'GCN': MODELS, 'Linear': ['Stock', 'Cutoff']}
UNTRAINED = HEURISTICS | {'paths': 'Paths alone'}


def model_jobs(args, encoder, seeds=SEEDS):
    return product(
        folder=[str(args.out / 'models')],
        graph=GRAPHS,
        seed=seeds,
        encoder=[encoder],
        model=ENCODERS[encoder],
    )


def columns(args, encoder, seeds=SEEDS):
    """For each column, graph and metric, the mean over the splits."""
    run_jobs(args, train, jobs := model_jobs(args, encoder, seeds))
    models = run_jobs(args, trained, jobs)
    jobs = product(graph=GRAPHS, seed=seeds, column=UNTRAINED)
    plain = run_jobs(args, untrained, jobs)
    sources = {
        name: (plain, '', {'column': key}) for key, name in UNTRAINED.items()
    }
    for prefix, suffix in ('', ''), ('paths_', ' + paths'):
        for name in ENCODERS[encoder]:
            sources[name + suffix] = models, prefix, {'model': name}
    return {
        name: {
            metric: [
                100
                * mean(select(results, prefix + metric, graph=graph, **wanted))
                for graph in GRAPHS
            ]
            for metric in ('auc', 'mrr', 'recall')
        }
        for name, (results, prefix, wanted) in sources.items()
    }


def tables(found, names):
    header('Mean of the graphs', 'AUC', 'MRR', 'Recall@10')
    for name, metrics in found.items():
        row(name, *(f'{mean(values):.1f}' for values in metrics.values()))
    print()
    header('AUC / MRR', *names)
    for k, graph in enumerate(GRAPHS):
        row(
            graph,
            *(
                f'{found[n]["auc"][k]:.1f} / {found[n]["mrr"][k]:.1f}'
                for n in names
            ),
        )
    rivals = [*UNTRAINED.values(), 'Stock', 'Cutoff']
    for metric in 'auc', 'mrr':
        gap, graph = min(
            (
                found['Cutoff + paths'][metric][k]
                - max(found[n][metric][k] for n in rivals),
                graph,
            )
            for k, graph in enumerate(GRAPHS)
        )
        print(
            f'\nCutoff + paths, least lead in {metric}: {gap:+.1f} ({graph})'
        )


def gcn(args):
    names = [
        'Adamic-Adar',
        '3-paths',
        *MODELS,
        'Paths alone',
        'Cutoff + paths',
    ]
    tables(columns(args, 'GCN'), [*names, 'Cutoff, softmax + paths'])


def linear(args):
    names = ['Adamic-Adar', 'Stock', 'Cutoff', 'Paths alone', 'Cutoff + paths']
    tables(columns(args, 'Linear'), names)


def directed(args):
    names = {
        'adamic_adar': 'Adamic-Adar',
        'paths': 'Paths alone',
        'directed': 'Paths alone, `directed=True`',
    }
    results = run_jobs(
        args, untrained, product(graph=[DIRECTED], seed=SEEDS, column=names)
    )
    jobs = product(
        folder=[str(args.out / 'models')],
        graph=[DIRECTED],
        seed=SEEDS,
        encoder=['GCN'],
        model=['Stock', 'Directed'],
    )
    run_jobs(args, train, jobs)
    results += [
        r | {'column': r['model']} for r in run_jobs(args, trained, jobs)
    ]
    header('Decoder', 'AUC', 'MRR', 'Arc against reverse, AUC')
    for key, name in (
        {'Stock': 'Stock', 'Directed': '`MultiPivotDecoder`'} | names
    ).items():
        fields = 'auc', 'mrr', 'direction'
        row(name, *(spread(select(results, f, column=key)) for f in fields))


if __name__ == '__main__':
    parts = {f.__name__: f for f in (gcn, linear, directed)}
    run_parts(arguments(__doc__, parts), parts)
