"""The experiments of the cutoff paper, with their figures."""

import threading

from matplotlib.figure import Figure

from pyg_cutoff_decoders import graphs
from pyg_cutoff_decoders.plots import plot_graph, plot_wrong_pairs

from .data import MOLECULES
from .paper_runs import molecule_widths, reconstruct
from .tables import select, table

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
# Tables are made in threads, and Matplotlib's text layout is shared.
_DRAWING = threading.Lock()


def panels(rows, columns, height=3.2):
    figure = Figure(figsize=(11.5, height * rows), layout='constrained')
    return figure, figure.subplots(rows, columns, squeeze=False)


def save(run, figure, name):
    folder = run.pages / 'paper'
    folder.mkdir(parents=True, exist_ok=True)
    with _DRAWING:
        figure.savefig(folder / f'{name}.png', dpi=80)


def outcome(found):
    if found['wrong_pairs']:
        return f'{found["wrong_pairs"]:,} wrong'
    return found['history']['step'][-1]


@table('papers')
def paper_grids(run):
    yield 'Steps', *HIDDEN
    sizes = [{'graph': graph, 'hidden': h} for graph, h in HIDDEN.items()]
    models = 'GAE', 'DGAE', '2GAE', '4GAE', 'CGAE'
    narrow = run(reconstruct, *sizes, model=models, width=[8], steps=[5000])
    wide = run(reconstruct, *sizes, model=['GAE'], width=[100], steps=[5000])
    yield 'GAE, h₂=100', *map(outcome, wide)
    for model in models:
        yield model, *(outcome(x) for x in narrow if x['model'] == model)

    figure, axes = panels(2, 2)
    for ax, graph in zip(axes.flat, HIDDEN, strict=True):
        histories = select(narrow, 'history', graph=graph)
        plot_wrong_pairs(dict(zip(models, histories, strict=True)), ax=ax)
        ax.set_xscale('symlog', linthresh=100, linscale=0.3)
        ax.set(title=graph, xlim=(0, None))
    save(run, figure, 'synthetic')


@table('papers')
def paper_molecules(run):
    yield 'Model', 'Graphs', 'h₂', 'First exact'
    jobs = [
        {'model': 'DGAE', 'source': source, 'widths': [4, 6, 8, 10]}
        for source in reversed(MOLECULES)
    ]
    jobs.append({'model': 'GAE', 'source': None, 'widths': [10, 20, 40, 80]})
    found = run(molecule_widths, *jobs, steps=[2000])
    for model in 'DGAE', 'GAE':
        first = sum(select(found, 'first', model=model), [])
        widths = select(found, 'widths', model=model)[0]
        counts = [first.count(width) for width in widths]
        lists = (', '.join(map(str, x)) for x in (widths, counts))
        yield model, len(first), *lists

    figure, axes = panels(1, 5, 2.6)
    for ax, x in zip(axes.flat, found, strict=True):
        counts = [x['first'].count(width) for width in [*x['widths'], None]]
        name = f'{x["source"] or "A sample"} ({len(x["first"])})'
        ax.bar([*map(str, x['widths']), 'none'], counts)
        ax.set(title=f'{x["model"]}\n{name}', xlabel='first exact at h₂')
    save(run, figure, 'molecules')


def wrong_pairs(run, graph, model, **options):
    """Returns a model's wrong pairs at each of the ``WIDTHS``."""
    job = {'graph': graph, 'model': model, 'steps': 3000} | options
    jobs = [job | {'hidden': 2 * width, 'width': width} for width in WIDTHS]
    return select(run(reconstruct, *jobs), 'wrong_pairs')


@table('papers')
def paper_citations(run):
    yield 'Model', 'Cora', 'Cora, variational', 'CiteSeer'

    def entries(pairs):
        return '; '.join(f'{round(2 * count):,}' for count in pairs)

    best = "The paper's best"
    curves = {
        graph: {best: [count / 2 for count in counts]}
        for graph, counts in PUBLISHED.items()
    }
    yield best, '', *(entries(curves[graph][best]) for graph in PUBLISHED)
    for model in 'GAE', 'DGAE', 'CGAE':
        cora = curves['Cora'][model] = wrong_pairs(run, 'Cora', model)
        other = curves['CiteSeer'][model] = wrong_pairs(run, 'CiteSeer', model)
        twin = wrong_pairs(
            run, 'Cora', model, variational=True, kl_weight=1e-7
        )
        yield model, *map(entries, (cora, twin, other))

    figure, axes = panels(1, 2, 3.6)
    for ax, (graph, counts) in zip(axes.flat, curves.items(), strict=True):
        lines = {
            k: {'h₂': WIDTHS, 'wrong_pairs': v} for k, v in counts.items()
        }
        plot_wrong_pairs(lines, 'h₂', ax=ax)
        ax.set(title=graph, xticks=WIDTHS)
        ax.get_legend().remove()
    figure.legend(*ax.get_legend_handles_labels(), loc='outside right center')
    save(run, figure, 'citation')


@table('papers')
def paper_regularization(run):
    base = {'graph': '27×27 grid', 'model': 'DGAE', 'hidden': 120, 'width': 8}
    changes = {
        'λ=1': {'regularization': 1.0},
        'λ=1e-7': {'regularization': 1e-7},
        'λ=1e-14': {'regularization': 1e-14},
        'λ=1e-7, norm squared': {'squared': 1e-7},
        'λ=1e-7, h₁=h₂': {'regularization': 1e-7, 'hidden': 8},
    }
    found = run(
        reconstruct, *(base | x for x in changes.values()), steps=[3000]
    )
    yield tuple(changes)
    yield tuple(map(outcome, found))


@table('papers')
def paper_gallery(run):
    yield 'Rank', 'Distinct graphs'
    figure, axes = panels(8, 8, 1.3)
    lines = iter(axes)
    for rank, settings in GALLERY.items():
        counts = []
        for setting, line in zip(settings, lines, strict=False):
            found = graphs.low_rank_graphs(rank, *setting)
            counts.append(f'{len(found):,}')
            for k, ax in enumerate(line, start=1):
                plot_graph(found[k * (len(found) - 1) // 8], ax=ax)
            title = f'Rank {rank}, n = {setting[0]}'
            line[0].set_title(title, size=9, loc='left')
        yield rank, '; '.join(counts)
    save(run, figure, 'gallery')
