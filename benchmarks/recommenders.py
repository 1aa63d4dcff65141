"""`fit_links` beside tuned recommenders, on MovieLens and on new articles of
CiteULike."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer

from pyg_cutoff_decoders import EdgeSet, LinkPredictor, PathDecoder, fit_links

from .data import ratings
from .tables import percent, table


def scores_of(predictor, test, **options):
    found = predictor.evaluate(test, k=10, **options)
    return {'ndcg': found.ndcg[10], 'mrr': found.mrr}


def from_matrix(scores, graph):
    """Returns a predictor that looks its scores up."""
    return LinkPredictor(lambda z, pairs: z[0][tuple(pairs)], [scores], graph)


def as_matrix(graph):
    index = tuple(graph.edge_index.numpy())
    return csr_matrix((np.ones(len(graph)), index), graph.shape)


def last_fifth(rows):
    """Returns the graph of each user's earlier ratings, and the other rows."""
    late = rows.groupby('user').time.rank(method='first', pct=True) > 0.8
    graph = EdgeSet.from_table(rows[~late], 'user', 'film', bipartite=True)
    return graph, rows[late]


def ease(graph, penalty):
    """Steck's closed form, by Woodbury's identity, as there are few users."""
    x = as_matrix(graph).toarray()
    fitted = np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), x)
    scores = penalty * fitted / ((x * fitted).sum(axis=0) - 1)
    return from_matrix(torch.tensor(scores), graph)


def movielens(root, method):
    """Holds out each user's last fifth, and tunes EASE on the fifth before.
    That is no split at one time, so `fit_links` gets no times."""
    rows = ratings(root)
    graph, test = last_fifth(rows)
    if method == 'fit_links':
        return scores_of(fit_links(graph), test)
    if method == 'paths':
        return scores_of(LinkPredictor(PathDecoder(graph), None), test)
    first, validation = last_fifth(rows.drop(test.index))
    penalty = max(
        [30, 100, 300, 1000, 3000],
        key=lambda x: scores_of(ease(first, x), validation)['ndcg'],
    )
    return scores_of(ease(graph, penalty), test)


def citeulike(root, method):
    """Holds out a fifth of the articles with all their links, and ranks them
    among themselves. The rival is a power of the cosine of two articles' tags,
    summed over a user's articles."""
    links, tags = (
        np.loadtxt(root / f'tables/citeulike/{name}.tsv.xz', np.int64).T
        for name in ('edges', 'tags')
    )
    links = torch.from_numpy(links)
    n, m = (links.amax(dim=1) + 1).tolist()
    x = csr_matrix((np.ones(tags.shape[1]), tuple(tags)), (m, tags.max() + 1))
    new = torch.randperm(m)[: m // 5].sort().values
    is_new = torch.isin(links[1], new)
    graph, test = EdgeSet(links[:, ~is_new], (n, m)), links[:, is_new]
    if method == 'fit_links':
        return scores_of(fit_links(graph, (None, x)), test, candidates=new)
    rows = TfidfTransformer().fit_transform(x)
    cosines = rows @ rows[new.numpy()].T
    found = []
    for power in 1, 2, 3, 4:
        sums = as_matrix(graph) @ cosines.power(power)
        scores = torch.zeros(n, m)
        scores[:, new] = torch.tensor(sums.toarray()).float()
        rival = from_matrix(scores, graph)
        found.append(scores_of(rival, test, candidates=new))
    return max(found, key=lambda x: x['ndcg'])


@table('results')
def recommending(run):
    yield 'NDCG@10 / MRR', 'Rival', 'Paths alone', '`fit_links`'

    def cells(cell, *methods):
        found = run(cell, method=methods)
        return [f'{percent(x["ndcg"])} / {percent(x["mrr"])}' for x in found]

    yield 'MovieLens', *cells(movielens, 'rival', 'paths', 'fit_links')
    rival, ours = cells(citeulike, 'rival', 'fit_links')
    yield 'CiteULike', rival, '', ours
