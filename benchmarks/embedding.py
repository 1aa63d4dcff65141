"""The widths and the seconds of exact embeddings."""

import time
from collections import Counter
from unittest.mock import patch

from pyg_cutoff_decoders import bounds, embed, reconstruction_report
from pyg_cutoff_decoders.embedding.search import Search

from .common import arguments, header, peak_megabytes, row, run_parts
from .data import load, molecules
from .jobs import run_jobs

GRAPHS = ['27×27 grid', 'Cora', 'CiteSeer', 'PubMed']


def search(root, graph, **options):
    """Embeds, checks the claim, and notes when each record was set."""
    data, records, offer = load(root, graph), {}, Search._offer
    embed(load(root, '3×3×3×3 grid'), channels=8)  # Loads the kernels.

    def noting(self, seen):
        offer(self, seen)
        key = self.best[0], self.best[1].width
        records.setdefault(key, time.perf_counter() - start)

    found, start = [], time.perf_counter()
    with patch.object(Search, '_offer', noting):
        peak = peak_megabytes(
            lambda: found.append(embed(data, **options)), 'cpu'
        )
    took, (e,) = time.perf_counter() - start, found
    report = reconstruction_report(e.decoder, e.z, data.edge_index)
    assert report.wrong_pairs == e.wrong_pairs
    errors = f' ({e.wrong_pairs:,} wrong)'
    return {
        'size': f'{data.num_nodes:,}; {data.num_edges // 2:,}',
        'width': f'{e.channels}' + ('' if e.exact else errors),
        'negative': e.negative_channels,
        'reached': min(
            (t for (wrong, width), t in records.items()
             if wrong == e.wrong_pairs and width <= e.channels),
            default=took,
        ),
        'first': next((t for k, t in records.items() if k[0] == 0), None),
        'seconds': took,
        'megabytes': round(peak),
        'bound': bounds.lower_bound(data).channels,
        'records': [[*key, t] for key, t in records.items()],
    }  # fmt: skip


def table(results):
    header(
        'Graph', 'Nodes; edges', 'First exact after (s)', 'Channels',
        'Reached after (s)', 'MB', 'Inner product needs',
    )  # fmt: skip
    for r in results:
        row(
            r['graph'], r['size'], r['first'] and f'{r["first"]:.1f}',
            r['width'], f'{r["reached"]:.1f}', r['megabytes'],
            r['bound'],
        )  # fmt: skip


def widths(args):
    jobs = [{'graph': graph} for graph in args.graphs]
    table(run_jobs(args, search, jobs, timed=True))


def molecule(args):
    graphs, start = molecules(args.root), time.perf_counter()
    found = [embed(data, progress=False) for data in graphs]
    took = time.perf_counter() - start
    counts = Counter(e.channels for e in found if e.exact)
    print(f'{counts.total()} of {len(graphs)} exact in {took:.0f} s')
    print('Graphs by width:', dict(sorted(counts.items())))


def dblp(args):
    job = {
        'graph': 'com-DBLP',
        'channels': 32,
        'time_limit': args.dblp_seconds,
    }
    results = run_jobs(args, search, [job], timed=True)
    table(results)
    for wrong, width, seconds in results[0]['records']:
        print(f'{seconds:.0f} s: {wrong:,} wrong pairs at {width} channels')


if __name__ == '__main__':
    parts = {f.__name__: f for f in (widths, molecule, dblp)}
    parser = arguments(__doc__, parts)
    parser.add_argument('--graphs', nargs='+', default=GRAPHS)
    parser.add_argument('--dblp-seconds', type=int, default=1200)
    run_parts(parser, parts)
