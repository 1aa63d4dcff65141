"""Published splits, each under its own protocol."""

from pyg_cutoff_decoders import (
    LinkPredictor,
    PathDecoder,
    fit_links,
    spectral_embedding,
)

from .data import fixed_split, gowalla
from .tables import select, spread, table

#: The simple rule, the time limit of `fit_links`, and its seeds.
SPLITS = {
    'HeaRT/CiteSeer': ('adamic_adar', 120, 3),
    'HeaRT/PubMed': ('adamic_adar', 120, 3),
    'Gowalla': ('three_paths', 600, 1),
    'ogbl-ddi': ('adamic_adar', 180, 3),
}
BEST = {
    ('HeaRT/CiteSeer', 'MRR'): '65.4, LPFormer',
    ('HeaRT/CiteSeer', 'hard MRR'): '28.7, NCN',
    ('HeaRT/PubMed', 'MRR'): '44.7, NBFNet',
    ('Gowalla', 'Recall@20'): '19.4, ChebyCF',
    ('Gowalla', 'NDCG@20'): '16.2, ChebyCF',
    ('ogbl-ddi', 'Hits@20'): '97.8, ELGNN',
}


def problem(root, name):
    """Returns the arguments of a fit, and the function that tests it."""
    if name == 'Gowalla':
        train, test, size = gowalla(root)

        def lists(predictor):
            found = predictor.evaluate(test, k=20)
            return {'Recall@20': found.recall[20], 'NDCG@20': found.ndcg[20]}

        return {'graph': train, 'num_nodes': size}, lists
    data, pairs = fixed_split(root, name)

    def negatives(predictor):
        test = pairs['test']
        found = predictor.evaluate(test, neg_edge_index=pairs['test_neg'])
        scores = {'MRR': found.mrr, 'Hits@20': found.hits[20]}
        if 'test_hard' in pairs:
            hard = pairs['test_hard'].permute(2, 0, 1)
            found = predictor.evaluate(test, neg_edge_index=hard)
            scores['hard MRR'] = found.mrr
        return scores

    return {'graph': data, 'val_edge_index': pairs['valid']}, negatives


def paths(root, name, heuristic):
    options, test = problem(root, name)
    size = options.get('num_nodes')
    decoder = PathDecoder(options['graph'], size, heuristic=heuristic)
    return test(LinkPredictor(decoder, None))


def spectrum(root, name, seed):
    options, test = problem(root, name)
    decoder, z = spectral_embedding(**options, seed=seed)
    edges = options['graph'].edge_index
    positive = z * (decoder.weight > 0)
    return {
        'whole': test(LinkPredictor(decoder, z, edges)),
        'positive': test(LinkPredictor(decoder, positive, edges)),
    }


def one_call(root, name, time_limit, seed):
    options, test = problem(root, name)
    return test(fit_links(**options, time_limit=time_limit, seed=seed))


def baselines(run, name):
    """Returns the scores of the simple rule, and of the paths alone."""
    return run(paths, name=[name], heuristic=[SPLITS[name][0], None])


@table('results')
def dense_graph(run):
    yield 'Method', 'Hits@20'
    rule, alone = baselines(run, 'ogbl-ddi')
    spectra = run(spectrum, name=['ogbl-ddi'], seed=range(3))
    for name, found in [
        ('Adamic-Adar', [rule]),
        ('Paths alone', [alone]),
        ('`spectral_embedding`', select(spectra, 'whole')),
        ('Its positive channels alone', select(spectra, 'positive')),
    ]:
        yield name, spread(select(found, 'Hits@20'))
    yield 'Best published', BEST['ogbl-ddi', 'Hits@20']


@table('results')
def published_splits(run):
    yield 'Data', 'Simple rule', 'Paths alone', '`fit_links`', 'Best published'
    jobs = [
        {'name': name, 'time_limit': limit, 'seed': seed}
        for name, (_, limit, seeds) in SPLITS.items()
        for seed in range(seeds)
    ]
    fits = run(one_call, *jobs)
    for (name, score), best in BEST.items():
        plain = (spread([found[score]]) for found in baselines(run, name))
        ours = spread(select(fits, score, name=name))
        yield f'{name.removeprefix("HeaRT/")}, {score}', *plain, ours, best
