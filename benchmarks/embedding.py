"""The widths of exact embeddings. The search has a time limit, so the table is
among the timed ones."""

import time

from pyg_cutoff_decoders import bounds, embed, reconstruction_report

from .data import load
from .tables import table


def search(root, graph):
    data = load(root, graph)
    embed(load(root, '3×3×3×3 grid'), channels=8)  # Loads the kernels.
    start = time.perf_counter()
    found = embed(data)
    took = time.perf_counter() - start
    report = reconstruction_report(found.decoder, found.z, data.edge_index)
    if not report.exact:
        raise RuntimeError(f'{graph} has {report.wrong_pairs} wrong pairs')
    return {
        'channels': found.channels,
        'seconds': took,
        'bound': bounds.lower_bound(data).channels,
    }


@table('speed')
def exact_embeddings(run):
    yield 'Graph', '`embed`', 'Seconds', 'Inner product'
    for found in run(search, graph=['27×27 grid', 'Cora', 'CiteSeer']):
        took = round(found['seconds'])
        yield found['graph'], found['channels'], took, f'≥{found["bound"]:,}'
