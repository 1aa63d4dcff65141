"""Reruns the experiments of the cutoff paper, and writes the tables and the
figures of "Reproducing the paper". An interrupted run resumes."""

from pathlib import Path

from matplotlib.figure import Figure

from pyg_cutoff_decoders import graphs
from pyg_cutoff_decoders.plots import plot_graph, plot_wrong_pairs

from .common import arguments, header, row, run_parts
from .data import MOLECULES
from .jobs import run_jobs, select
from .paper_runs import molecule_widths, reconstruct

HIDDEN = {
    '8×8×2 grid': 30,
    '27×27 grid': 120,
    'Chain of 6-cycles': 120,
    'Mixed chain': 120,
}
WIDTHS = 10, 20, 40
#: The paper's best count of wrong entries at those widths.
PUBLISHED = {'Cora': (6300, 1594, 356), 'CiteSeer': (6512, 3120, 1336)}
GALLERY = {
    2: [
        (30, 0, 50, 1000),
        (15, 0, 50, 1000),
        (50, 0, 100, 2000),
        (30, 0, 100, 5000),
    ],
    3: [
        (15, 0, 50, 1000),
        (20, 0, 50, 5000),
        (10, 0, 150, 5000),
        (50, 0, 150, 500),
    ],
}


def steps(args, full):
    return full // 50 if args.quick else full


def train(args, jobs, full, timed=False):
    jobs = [job | {'steps': steps(args, full)} for job in jobs]
    return run_jobs(args, reconstruct, jobs, timed)


def panels(rows, columns, height=3.2):
    figure = Figure(figsize=(11.5, height * rows), layout='constrained')
    return figure, figure.subplots(rows, columns, squeeze=False)


def save(args, figure, name):
    args.pages.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.pages / f'{name}.png', dpi=80)


def outcome(r):
    if r['wrong_pairs']:
        return f'{r["wrong_pairs"]:,} wrong'
    return f'{r["history"]["step"][-1]:,} steps, {r["seconds"]:.1f} s'


def synthetic(args):
    def jobs(*models):
        return [
            {'graph': graph, 'model': model, 'hidden': hidden, 'width': width}
            for graph, hidden in HIDDEN.items()
            for model, width in models
        ]

    ours = [(m, 8) for m in ('DGAE', '2GAE', '4GAE', 'CGAE', 'Default')]
    stock = [('GAE', 8), ('GAE', 100)]
    results = train(args, jobs(*stock), 5000)
    results += train(args, jobs(*ours), 5000, timed=True)
    header('Model', 'h₂', *HIDDEN)
    for model in stock + ours:
        found = [r for r in results if (r['model'], r['width']) == model]
        row(*model, *(f'{outcome(r)} ({r["bernoulli"]:,})' for r in found))
    figure, axes = panels(2, 2)
    for ax, graph in zip(axes.flat, HIDDEN, strict=True):
        fields = (
            select(results, f, graph=graph, width=8)
            for f in ('model', 'history')
        )
        plot_wrong_pairs(dict(zip(*fields, strict=True)), ax=ax)
        ax.set_xscale('symlog', linthresh=100, linscale=0.3)
        ax.set(title=graph, xlim=(0, None))
    save(args, figure, 'synthetic')


def molecule(args):
    jobs = [
        {'model': 'DGAE', 'source': source, 'widths': [4, 6, 8, 10]}
        for source in reversed(MOLECULES)
    ]
    jobs.append({'model': 'GAE', 'source': None, 'widths': [10, 20, 40, 80]})
    jobs = [job | {'steps': steps(args, 2000)} for job in jobs]
    results = run_jobs(args, molecule_widths, jobs)
    header('Model', 'Graphs', 'Widths tried', 'First exact at each', 'Never')
    figure, axes = panels(1, 5, 2.6)
    for ax, r in zip(axes.flat, results, strict=True):
        counts = [r['first'].count(width) for width in [*r['widths'], None]]
        name = f'{r["source"] or "A sample"} ({len(r["first"])})'
        lists = (', '.join(map(str, x)) for x in (r['widths'], counts[:-1]))
        row(r['model'], name, *lists, counts[-1])
        ax.bar([*map(str, r['widths']), 'none'], counts)
        ax.set(title=f'{r["model"]}\n{name}', xlabel='first exact at h₂')
    save(args, figure, 'molecules')


def citation_jobs(names, models, **options):
    return [
        {'graph': graph, 'model': model, 'hidden': 2 * width, 'width': width}
        | options
        for graph in names
        for model in models
        for width in WIDTHS
    ]


def entries(results, **wanted):
    fields = (select(results, f, **wanted) for f in ('wrong_pairs', 'rank'))
    return [f'{2 * w:,} (rank {r})' for w, r in zip(*fields, strict=True)]


def citation(args):
    models = 'GAE', 'DGAE', 'CGAE'
    results = train(args, citation_jobs(PUBLISHED, models[:1]), 3000)
    results += train(args, citation_jobs(PUBLISHED, models[1:]), 3000, True)
    header('Graph', 'Model', *(f'h₂ = {w}' for w in WIDTHS), 'Slowest (s)')
    figure, axes = panels(1, 2, 3.6)
    for ax, (graph, best) in zip(axes.flat, PUBLISHED.items(), strict=True):
        curves = {"The paper's best": [count / 2 for count in best]}
        row(graph, "The paper's best", *best, '')
        for model in models:
            wanted = {'graph': graph, 'model': model}
            took = round(max(select(results, 'seconds', **wanted)))
            row(
                graph,
                model,
                *entries(results, **wanted),
                '' if model == 'GAE' else took,
            )
            curves[model] = select(results, 'wrong_pairs', **wanted)
        curves = {
            k: {'h₂': WIDTHS, 'wrong_pairs': v} for k, v in curves.items()
        }
        plot_wrong_pairs(curves, 'h₂', ax=ax)
        ax.set(title=graph, xticks=WIDTHS)
        ax.get_legend().remove()
    figure.legend(*ax.get_legend_handles_labels(), loc='outside right center')
    save(args, figure, 'citation')


def variational(args):
    names = {'GAE': 'VAE', 'DGAE': 'DVAE', 'CGAE': 'CVAE'}
    jobs = citation_jobs(['Cora'], names, variational=True, kl_weight=1e-7)
    results = train(args, jobs, 3000)
    header('Model', *(f'h₂ = {w}' for w in WIDTHS))
    for model, name in names.items():
        row(name, *entries(results, model=model))


def regularization(args):
    base = {'graph': '27×27 grid', 'model': 'DGAE', 'hidden': 120, 'width': 8}
    changes = {
        'λ = 1': {'regularization': 1.0},
        'λ = 1e-7': {'regularization': 1e-7},
        'λ = 1e-14': {'regularization': 1e-14},
        'λ = 1e-7, norm squared': {'squared': 1e-7},
        'λ = 1e-7, h₁ = h₂': {'regularization': 1e-7, 'hidden': 8},
    }
    results = train(args, [base | x for x in changes.values()], 3000)
    header('Setting', 'Wrong pairs', 'Steps')
    for name, r in zip(changes, results, strict=True):
        row(name, r['wrong_pairs'], r['history']['step'][-1])


def gallery(args):
    header('Rank', '(n, a, b, m)', 'Distinct graphs')
    figure, axes = panels(8, 8, 1.3)
    settings = [(rank, s) for rank in GALLERY for s in GALLERY[rank]]
    for line, (rank, setting) in zip(axes, settings, strict=True):
        found = graphs.low_rank_graphs(rank, *setting)
        row(rank, setting, len(found))
        for k, ax in enumerate(line, start=1):
            plot_graph(found[k * (len(found) - 1) // 8], ax=ax)
        line[0].set_title(f'Rank {rank}, n = {setting[0]}', size=9, loc='left')
    save(args, figure, 'gallery')


if __name__ == '__main__':
    experiments = (
        synthetic, molecule, citation, variational, regularization, gallery,
    )  # fmt: skip
    parts = {f.__name__: f for f in experiments}
    parser = arguments(__doc__, parts)
    parser.add_argument(
        '--quick', action='store_true', help='2%% of the steps'
    )
    parser.add_argument('--pages', type=Path, default='out/paper')
    run_parts(parser, parts)
