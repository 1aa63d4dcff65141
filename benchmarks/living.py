"""A predictor in service: `add` beside a new fit, its probabilities, and the
speed of `add`, `suggest_all` and `explain`."""

import resource
import statistics

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import EdgeSet, LinkPredictor, PathDecoder, fit_links

from .common import arguments, header, race, row, run_parts, seconds
from .data import gowalla, load

GRAPHS = 'Cora', 'ca-GrQc', 'PPI', 'wiki-Vote', 'MovieLens'


def ratings(root):
    path = root / 'tables/ml-latest-small/ratings.tsv.xz'
    return pd.read_csv(path, sep='\t', names=['user', 'film', 'stars', 'time'])


def problem(root, name):
    """Returns a graph of indices, and its features."""
    if name == 'MovieLens':
        table = ratings(root)
        found = EdgeSet.from_table(table, 'user', 'film', bipartite=True)
        return EdgeSet(found.edge_index, found.num_nodes), None
    if name == 'wiki-Vote':
        path = root / 'edge_lists/directed/wiki-Vote.txt.gz'
        return EdgeSet(np.loadtxt(path, dtype=int).T, directed=True), None
    data = load(root, name)
    return EdgeSet(data.edge_index, data.num_nodes, directed=False), data.x


def probabilities(predictor, test):
    """Returns the chances of all unknown pairs and of the top tens, added up,
    and the hits of those lists."""
    (n, m), total = test.shape, 0
    for nodes in torch.arange(n).split(256):
        logits = predictor.top_links(nodes, m)[0]
        total += float(logits.double().sigmoid().sum())
    logits, index = predictor.top_links(None, 10)
    keys = torch.arange(n)[:, None] * (m + 1) + index
    hits = torch.isin(keys, test.edge_index[0] * (m + 1) + test.edge_index[1])
    ends = 2 if test.directed is False else 1
    return total / ends, float(logits.sigmoid().sum()), int(hits.sum())


def adding(args):
    """The new fit also gives the probabilities, for the 10% held out."""
    header(
        'Graph', 'MRR on 80%', 'With `add`', 'New fit', 'Held out',
        'All chances', 'Top tens', 'Their hits',
    )  # fmt: skip
    for name in args.graphs:
        graph, x = problem(args.root, name)
        train, test = graph.split(0.1)
        first, more = train.split(1 / 9)
        count = len(test) // (2 if graph.directed is False else 1)
        options = {'time_limit': args.seconds, 'num_new_links': count}
        old, new = (fit_links(part, x, **options) for part in (first, train))
        found = [old.evaluate(test, exclude=more)]
        found += [old.add(more).evaluate(test), new.evaluate(test)]
        figures = (f'{x:,.0f}' for x in probabilities(new, test))
        mrr = (f'{100 * x.mrr:.1f}' for x in found)
        row(name, *mrr, count, *figures)


def new_users(args):
    """A tenth of the users come only through `add`, with 80% of their rows."""
    path = args.root / 'edge_lists/DBLP-author-venue.txt.gz'
    tables = {
        'MovieLens': ratings(args.root)[['user', 'film']],
        'DBLP-author-venue': pd.read_csv(
            path, sep=' ', names=['user', 'film']
        ),
    }
    header('Table', 'Recall@10 with `add`', 'New fit')
    for name, table in tables.items():
        late = table.user % 10 == 0
        held = late & (np.random.default_rng(0).random(len(table)) < 0.2)
        options = {'source': 'user', 'target': 'film', 'bipartite': True}
        old, new = (
            fit_links(table[~left_out], **options, time_limit=args.seconds)
            for left_out in (late, held)
        )
        old.add(table[late & ~held])
        found = (x.evaluate(table[held], k=10).recall[10] for x in (old, new))
        row(name, *(f'{100 * x:.1f}' for x in found))


def _megabytes():
    with open('/proc/self/statm') as file:
        return int(file.read().split()[1]) * resource.getpagesize() // 10**6


def updates(args):
    """Gowalla's million links take random rows, one in 100 by a new user."""
    *parts, (n, m) = gowalla(args.root)
    index, rng = torch.cat(parts, dim=1).numpy(), np.random.default_rng(0)
    table = pd.DataFrame({'user': index[0], 'place': index[1]}).astype(str)
    predictor = fit_links(
        table, source='user', target='place', bipartite=True,
        time_limit=args.seconds,
    )  # fmt: skip
    print(f'{len(table):,} links\n')
    header('Calls', '`add`, ms', 'Slowest', 'Next request', 'Later ones', 'MB')
    times = []
    for call in range(1, args.calls + 1):
        users = rng.integers(n, size=1000)
        users[:10] = n + 10 * call + np.arange(10)
        rows = {'user': users, 'place': rng.integers(m, size=1000)}
        rows = pd.DataFrame(rows).astype(str)
        times.append(1e3 * seconds(lambda: predictor.add(rows)))  # noqa: B023
        if call in (20, args.calls):
            asked = [
                1e3 * seconds(lambda: predictor.suggest(str(user)))  # noqa: B023
                for user in range(200)
            ]
            found = times[-20:], [max(times[-20:])], asked[:1], asked[1:]
            cells = (f'{statistics.median(x):.1f}' for x in found)
            row(call, *cells, _megabytes())


def lists(args):
    from implicit.cpu.als import AlternatingLeastSquares

    train, _, (n, m) = gowalla(args.root)
    matrix = csr_matrix((np.ones(train.size(1)), tuple(train.numpy())), (n, m))
    rival = AlternatingLeastSquares(64, iterations=3, num_threads=args.threads)
    rival.fit(matrix, show_progress=False)
    z = torch.tensor(rival.user_factors), torch.tensor(rival.item_factors)
    plain = LinkPredictor(InnerProductDecoder(), z, train)
    paths = PathDecoder(train, (n, m), InnerProductDecoder())
    paths = LinkPredictor(paths, z)

    def recommend(blas_threads):
        with threadpool_limits(blas_threads, 'blas'):
            rival.recommend(np.arange(n), matrix)

    # `implicit` advises one thread for BLAS, and gets the faster setting.
    *rivals, ours = race(
        lambda: recommend(1),
        lambda: recommend(args.threads),
        plain.suggest_all,
        rounds=2,
    )
    took = min(rivals), ours
    header("Ten places for each of Gowalla's users, width 64", 'Seconds')
    row("`implicit`'s batch `recommend`", f'{took[0]:.2f}')
    row('`suggest_all`', f'{took[1]:.2f}')
    row('`suggest_all`, with paths', f'{seconds(paths.suggest_all):.2f}')
    fitted = fit_links(train, num_nodes=(n, m), time_limit=args.seconds)
    fitted.suggest(0)
    row('`suggest_all` of `fit_links`', f'{seconds(fitted.suggest_all):.2f}')


def explaining(args):
    header('Graph', 'Pair', '`suggest`, ms', '`explain`, ms')
    for name in 'Cora', 'BlogCatalog':
        data = load(args.root, name)
        predictor = LinkPredictor(PathDecoder(data), None)
        order = data.edge_index[0].bincount().argsort(descending=True).tolist()
        middle = order[len(order) // 2]
        for title, (a, b) in {
            'Two hubs': order[:2],
            'A median node and the hub': (middle, order[0]),
            'The last node and the hub': (order[-1], order[0]),
        }.items():
            took = race(
                lambda: predictor.suggest(a),  # noqa: B023
                lambda: predictor.explain(a, b),  # noqa: B023
            )
            row(name, title, *(f'{1e3 * x:.2f}' for x in took))


if __name__ == '__main__':
    every = adding, new_users, updates, lists, explaining
    parts = {f.__name__: f for f in every}
    parser = arguments(__doc__, parts)
    parser.add_argument('--graphs', nargs='+', default=GRAPHS, choices=GRAPHS)
    parser.add_argument('--seconds', type=int, default=60, help='for each fit')
    parser.add_argument('--calls', type=int, default=1000, help='of `add`')
    run_parts(parser, parts)
