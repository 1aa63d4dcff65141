"""Single runs of the benchmark of rankings. Trained models are kept, so that
the path term can be measured again without them."""

import copy
import time
from pathlib import Path

import torch
from data import gowalla
from link_runs import DECODERS, DIRECTED, among, auc, logits, split, training
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import EdgeSet, PathDecoder, evaluate_links

HEURISTICS = {
    'common_neighbors': 'Common neighbours',
    'jaccard': 'Jaccard',
    'adamic_adar': 'Adamic-Adar',
    'resource_allocation': 'Resource allocation',
    'three_paths': '3-paths',
}
#: The decoder, and whether it trains with `softmax_loss`.
MODELS = {
    'Stock': ('Stock', False),
    'Cutoff': ('Default', False),
    'Stock, softmax': ('Stock', True),
    'Cutoff, softmax': ('Default', True),
}


def _file(folder, graph, seed, encoder, model):
    return Path(folder) / f'{graph}-{seed}-{encoder}-{model}.pt'.replace(
        '/', '-'
    )


def train(root, folder, graph, seed, encoder, model):
    """Keeps the best epoch by validation AUC, and the best by MRR."""
    data, (decoder, softmax) = split(root, graph, seed), MODELS[model]
    torch.manual_seed(seed)
    seen = EdgeSet(torch.cat([data.edge_index, data.val[0]], dim=1))
    best = {name: {'val': -1, 'epoch': 0} for name in ('auc', 'mrr')}
    models = training(data, encoder, decoder, {'softmax': softmax})
    most, patience, judge = (800, 160, 'mrr') if softmax else (400, 100, 'auc')
    for epoch, gae in zip(range(1, most + 1), models, strict=False):
        if epoch >= 10 and epoch % (20 if softmax else 5):
            continue
        with torch.no_grad():
            z = gae.encode()
            found = {'auc': auc(*logits(gae.decoder, z, data.val))}
        if epoch % 20 == 0:
            args = gae.decoder, z, data.val[0][:, :1000]
            found['mrr'] = evaluate_links(*args, exclude=seen, k=[]).mrr
        for name, value in found.items():
            if value > best[name]['val']:
                state = copy.deepcopy(gae.decoder.state_dict())
                best[name] = {
                    'val': value,
                    'epoch': epoch,
                    'z': z,
                    'state': state,
                }
        if epoch >= max(200, best[judge]['epoch'] + patience):
            break
    Path(folder).mkdir(exist_ok=True)
    torch.save(best, _file(folder, graph, seed, encoder, model))
    return {'epochs': epoch}


def judge(decoder, z, data, side='both'):
    pos, neg = data.test
    ranked = evaluate_links(
        decoder, z, pos, exclude=to_undirected(data.known), k=10, side=side
    )
    return {
        'auc': evaluate_links(decoder, z, pos, neg_edge_index=neg).auc,
        'mrr': ranked.mrr,
        'recall': ranked.recall[10],
    }


def untrained(root, graph, seed, column):
    """A heuristic, or the paths alone."""
    data = split(root, graph, seed)
    if column in HEURISTICS:
        decoder = PathDecoder(data.train, data.num_nodes, heuristic=column)
    else:
        directed = column == 'directed'
        decoder = PathDecoder(data.train, data.num_nodes, directed=directed)
    if graph != DIRECTED:
        return judge(decoder, None, data)
    arcs = data.test[0][:, ~among(data.test[0].flip(0), data.known)]
    turned = evaluate_links(decoder, None, arcs, neg_edge_index=arcs.flip(0))
    return judge(decoder, None, data, 'destination') | {
        'direction': turned.auc
    }


def trained(root, folder, graph, seed, encoder, model):
    """A model alone, with each metric at its own best epoch, and with paths
    at the best epoch for its loss."""
    data, (name, softmax), found = split(root, graph, seed), MODELS[model], {}
    best = torch.load(_file(folder, graph, seed, encoder, model))
    decoder = DECODERS[name](data.train)
    for metric in ('auc', 'mrr') if softmax else ('mrr', 'auc'):
        decoder.load_state_dict(best[metric]['state'])
        z = best[metric]['z']
        scores = judge(decoder, z, data)
        found |= {
            k: v
            for k, v in scores.items()
            if (k == 'auc') == (metric == 'auc')
        }
    mixed = PathDecoder(data.train, data.num_nodes, decoder).calibrate(
        z, data.val[0]
    )
    return found | {f'paths_{k}': v for k, v in judge(mixed, z, data).items()}


def recommendation(root, heuristic):
    train, test, size = gowalla(root)
    start = time.perf_counter()
    decoder = PathDecoder(train, size, heuristic=heuristic)
    found = evaluate_links(decoder, None, test, exclude=train, k=20)
    seconds = time.perf_counter() - start
    return {
        'recall': found.recall[20],
        'ndcg': found.ndcg[20],
        'seconds': seconds,
    }
