"""Knowledge graphs: filtered ranks at both ends of all test triples."""

from pyg_cutoff_decoders import RuleDecoder, evaluate_links, fit_links

from .data import triples
from .tables import percent, table

#: The published MRR of AnyBURL, a rule miner, and of the best model.
PUBLISHED = {
    'FB15k-237': ('34.8', '41.7, AdaProp'),
    'WN18RR': ('49.8', '56.2, AdaProp'),
}
TIME_LIMITS = {'UMLS': 60, 'Kinship': 60, 'WN18RR': 300}


def rules_alone(root, graph):
    train, valid, test = every = triples(root, graph)
    decoder = RuleDecoder(train)
    built = evaluate_links(decoder, None, test, exclude=every).mrr
    decoder.calibrate(None, valid)
    calibrated = evaluate_links(decoder, None, test, exclude=every).mrr
    return {'built': built, 'calibrated': calibrated}


def one_call(root, graph, time_limit):
    train, valid, test = triples(root, graph)
    predictor = fit_links(train, val_edge_index=valid, time_limit=time_limit)
    return {'mrr': predictor.evaluate(test).mrr}


@table('results')
def knowledge_graphs(run):
    yield 'MRR', 'As built', 'Calibrated', 'AnyBURL', 'Best published'
    for found in run(rules_alone, graph=PUBLISHED):
        ours = percent(found['built']), percent(found['calibrated'])
        yield found['graph'], *ours, *PUBLISHED[found['graph']]


@table('results')
def typed_links(run):
    yield 'MRR', '`time_limit`', '`RuleDecoder`', '`fit_links`'
    jobs = [{'graph': x, 'time_limit': t} for x, t in TIME_LIMITS.items()]
    fits = run(one_call, *jobs)
    rules = run(rules_alone, graph=TIME_LIMITS)
    for fit, alone in zip(fits, rules, strict=True):
        scores = percent(alone['built']), percent(fit['mrr'])
        yield fit['graph'], fit['time_limit'], *scores
