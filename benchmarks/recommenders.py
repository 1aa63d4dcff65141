"""`fit_links` beside tuned recommenders on MovieLens, on new articles of
CiteULike, and on a graph with ten million links."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer

from pyg_cutoff_decoders import (
    EdgeSet,
    LinkPredictor,
    PathDecoder,
    evaluate_links,
    fit_links,
)

from .common import arguments, header, row, run_parts, seconds
from .living import ratings


def _last_fifth(table):
    late = table.groupby('user').time.rank(method='first', pct=True) > 0.8
    return table[~late], table[late]


def _als(matrix, factors, regularization, alpha):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(
        factors, regularization, alpha, random_state=0
    )
    model.fit(matrix, show_progress=False)
    return model.user_factors @ model.item_factors.T


def _bm25(matrix, *options):
    from implicit.nearest_neighbours import BM25Recommender

    model = BM25Recommender(*options)
    model.fit(matrix, show_progress=False)
    return (matrix @ model.similarity).toarray()


def _ease(matrix, penalty):
    """Steck's closed form, by Woodbury's identity, as there are few users."""
    x = matrix.toarray()
    fitted = np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), x)
    return penalty * fitted / ((x * fitted).sum(axis=0) - 1)


RIVALS = {
    "`implicit`'s ALS": (
        _als,
        [(k, c, a) for k in (16, 64) for c in (1, 30) for a in (1, 5)],
    ),
    "`implicit`'s BM25 neighbours": (
        _bm25,
        [(k, *x) for k in (20, 200) for x in ((1.2, 0.75), (100, 0.8))],
    ),
    'EASE': (_ease, [(x,) for x in (30, 100, 300, 1000, 3000)]),
}


def _judge_rival(function, options, train, test):
    graph = EdgeSet.from_table(train, 'user', 'film', bipartite=True)
    index = tuple(graph.edge_index.numpy())
    matrix = csr_matrix((np.ones(len(graph)), index), graph.shape)
    scores = torch.tensor(function(matrix, *options))
    predictor = LinkPredictor(lambda z, x: z[0][tuple(x)], [scores], graph)
    return predictor.evaluate(test, k=10)


def movielens(args):
    """Each user's last fifth is held out, and the fifth before that tunes the
    rivals. That is no split at one time, so `fit_links` gets no times."""
    train, test = _last_fifth(ratings(args.root))
    header('Method', 'NDCG@10', 'MRR', 'Settings')

    def show(name, found, chosen):
        row(
            name,
            *(f'{100 * x:.1f}' for x in (found.ndcg[10], found.mrr)),
            chosen,
        )

    first, validation = _last_fifth(train)
    for name, (function, grid) in RIVALS.items():
        best = max(
            grid,
            key=lambda x: _judge_rival(function, x, first, validation).ndcg[
                10
            ],
        )
        show(name, _judge_rival(function, best, train, test), best)
    columns = {'source': 'user', 'target': 'film', 'bipartite': True}
    paths = PathDecoder(EdgeSet.from_table(train, **columns))
    show('Paths alone', LinkPredictor(paths, None).evaluate(test, k=10), '')
    predictor = fit_links(train, **columns)
    show('`fit_links`', predictor.evaluate(test, k=10), '')


def citeulike(args):
    """A fifth of the articles are held out with all their links, and are
    ranked among themselves. The rule is a power of the cosine of two articles'
    tags, summed over a user's articles."""
    links, tags = (
        np.loadtxt(args.root / f'tables/citeulike/{name}.tsv.xz', np.int64).T
        for name in ('edges', 'tags')
    )
    links = torch.from_numpy(links)
    n, m = size = tuple((links.amax(dim=1) + 1).tolist())
    x = csr_matrix((np.ones(tags.shape[1]), tuple(tags)), (m, tags.max() + 1))
    new = torch.randperm(m)[: m // 5].sort().values
    is_new = torch.isin(links[1], new)
    train = links[:, ~is_new]
    header('Method', 'NDCG@10', 'MRR')

    def show(name, predictor):
        found = predictor.evaluate(links[:, is_new], candidates=new, k=10)
        row(name, *(f'{100 * x:.1f}' for x in (found.ndcg[10], found.mrr)))

    saved = csr_matrix((np.ones(train.size(1)), tuple(train.numpy())), size)
    rows = TfidfTransformer().fit_transform(x)
    cosines = rows @ rows[new.numpy()].T
    graph = EdgeSet(train, size)
    for power in 1, 2, 3, 4:
        scores = torch.zeros(n, m)
        scores[:, new] = torch.tensor(
            (saved @ cosines.power(power)).toarray()
        ).float()
        rule = LinkPredictor(lambda z, x: z[0][tuple(x)], [scores], graph)
        show(f'The cosine to the power {power}', rule)
    show('`fit_links`', fit_links(graph, (None, x)))


def communities(n, count):
    """Four links in five stay in a community of 50. The others' ends are drawn
    by Zipf's law."""
    rng, inside = np.random.default_rng(0), count * 4 // 5
    i = rng.integers(n, size=inside)
    near = np.stack([i, i // 50 * 50 + rng.integers(50, size=inside)])
    ranks = (n ** rng.random((2, count - inside))).astype(int) - 1
    index = np.concatenate([near, rng.permutation(n)[ranks]], axis=1)
    index = np.sort(index[:, index[0] != index[1]], axis=0)
    keys = rng.permutation(np.unique(index[0] * n + index[1]))
    return torch.from_numpy(np.stack(np.divmod(keys, n)))


def million(args):
    n = args.nodes
    index = communities(n, int(12.4 * n))  # About a fifth of them are repeats.
    test, more, train = index.tensor_split([10_000, 11_000], dim=1)
    graph, start = EdgeSet(train, n, directed=False), time.perf_counter()
    predictor = fit_links(graph, time_limit=args.seconds)
    took = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f'{len(graph):,} links: {predictor}, {took:.0f} s, {peak:.1f} GB\n')
    header('Method', 'Validation MRR', 'Test MRR')
    for name in 'chosen', 'adamic_adar', 'jaccard', 'resource_allocation':
        if name == 'chosen':
            found = predictor.evaluate(test)
        else:
            rule = PathDecoder(graph, heuristic=name)
            found = evaluate_links(rule, None, test)
        row(
            name,
            *(f'{x.mrr:.4f}' for x in (predictor.validation[name], found)),
        )
    print()
    header('Call', 'Seconds')
    with tempfile.TemporaryDirectory() as folder:
        path, sources = Path(folder) / 'predictor.pt', range(0, n, n // 200)
        predictor.suggest(1)
        for name, call in {
            '200 sources, one by one': lambda: [
                *map(predictor.suggest, sources)
            ],
            '200 sources': lambda: predictor.suggest_all(sources=sources),
            '`add`': lambda: predictor.add(more),
            '`save`': lambda: predictor.save(path),
            '`load`': lambda: LinkPredictor.load(path),
        }.items():
            row(name, f'{seconds(call):.2f}')


if __name__ == '__main__':
    parts = {f.__name__: f for f in (movielens, citeulike, million)}
    parser = arguments(__doc__, parts)
    parser.add_argument('--seconds', type=int, default=600)
    parser.add_argument('--nodes', type=int, default=1_000_000)
    run_parts(parser, parts)
