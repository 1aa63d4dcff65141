"""`fit_links` beside the heuristics on small graphs, and its first call."""

import os
import subprocess
import sys
import tempfile
from statistics import mean

import networkx as nx

from pyg_cutoff_decoders import (
    EdgeSet,
    PathDecoder,
    evaluate_links,
    fit_links,
)

from .common import arguments, header, row, run_parts

#: The defaults for small graphs were developed on these.
DEVELOPED = {
    'Karate club': lambda seed: nx.karate_club_graph(),
    'Les Misérables': lambda seed: nx.les_miserables_graph(),
    'Davis': lambda seed: nx.davis_southern_women_graph(),
    '6 × 5 grid': lambda seed: nx.grid_2d_graph(6, 5),
    'Barabási–Albert': lambda seed: nx.barabasi_albert_graph(80, 3, seed),
    'Watts–Strogatz': lambda seed: nx.watts_strogatz_graph(60, 6, 0.1, seed),
    'Random bipartite': lambda seed: nx.bipartite.random_graph(
        25, 30, 0.15, seed
    ),
}
UNSEEN = {
    'Caves': lambda seed: nx.relaxed_caveman_graph(8, 6, 0.2, seed),
    'Four blocks': lambda seed: nx.planted_partition_graph(
        4, 16, 0.35, 0.02, seed
    ),
    'Triangular lattice': lambda seed: nx.triangular_lattice_graph(6, 10),
    'Duplication': lambda seed: nx.duplication_divergence_graph(70, 0.5, seed),
    'Dorogovtsev': lambda seed: nx.dorogovtsev_goltsev_mendes_graph(4),
}
HEURISTICS = {
    'common_neighbors': 'Common',
    'jaccard': 'Jaccard',
    'adamic_adar': 'Adamic-Adar',
    'resource_allocation': 'Resource',
    'three_paths': '3-paths',
}


def one_split(graph, seed):
    """Returns the test MRR of each method, and what `validation` said."""
    graph = nx.convert_node_labels_to_integers(graph)
    edges = EdgeSet(EdgeSet(graph).edge_index, len(graph), directed=False)
    train, test = edges.split(0.2, seed=seed)
    degree = train.edge_index[0].bincount(minlength=len(graph)).float()

    def attachment(z, index):
        return z[index[0]] * z[index[1]]

    found = [
        evaluate_links(
            PathDecoder(train, heuristic=name, backend='torch'), None, test
        ).mrr
        for name in HEURISTICS
    ]
    found.append(evaluate_links(attachment, degree, test, exclude=train).mrr)
    predictor = fit_links(train)
    said = predictor.validation['chosen'].mrr
    return [*found, predictor.evaluate(test).mrr, said]


def table(graphs, splits):
    names = *HEURISTICS.values(), 'Attachment', '`fit_links`', '`validation`'
    header('MRR', *names)
    means = []
    for name, make in graphs.items():
        runs = [one_split(make(seed), seed) for seed in range(splits)]
        means.append([100 * mean(x) for x in zip(*runs, strict=True)])
        row(name, *(f'{x:.1f}' for x in means[-1]))
    row('Mean', *(f'{mean(x):.1f}' for x in zip(*means, strict=True)))


def developed(args):
    table(DEVELOPED, args.splits)


def unseen(args):
    table(UNSEEN, args.splits)


def first_call(args):
    """Times the README's call in new processes, from an empty cache on."""
    code = (
        'import time, networkx; from pyg_cutoff_decoders import fit_links\n'
        'start = time.perf_counter()\n'
        "fit_links(networkx.les_miserables_graph()).suggest('Cosette')\n"
        'print(round(time.perf_counter() - start, 2))'
    )
    header('Kernel cache', 'Seconds')
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {'NUMBA_CACHE_DIR': folder}
        for name in 'Empty', 'Warm':
            out = subprocess.check_output(
                [sys.executable, '-c', code], env=env
            )
            row(name, out.decode().strip())


if __name__ == '__main__':
    parts = {f.__name__: f for f in (developed, unseen, first_call)}
    parser = arguments(__doc__, parts)
    parser.add_argument('--splits', type=int, default=20)
    run_parts(parser, parts)
