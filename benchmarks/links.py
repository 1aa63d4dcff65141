"""Held-out links of eleven graphs: rules, decoders, losses and paths."""

import copy
from functools import lru_cache
from statistics import mean

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GAE, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    PathDecoder,
    evaluate_links,
    softmax_loss,
    spectral_embedding,
)

from .data import load
from .link_models import GCN
from .tables import percent, select, table

GRAPHS = [
    'Cora', 'CiteSeer', 'Actor', 'chameleon_filtered', 'squirrel_filtered',
    'Amazon-Photo', 'ca-GrQc', 'PPI', 'DBLP-author-venue', 'Facebook',
    'PubMed',
]  # fmt: skip
HEURISTICS = [
    'common_neighbors', 'jaccard', 'adamic_adar', 'resource_allocation',
    'three_paths',
]  # fmt: skip
SEEDS = range(1)
WIDTH = 16
#: How many sources a step of `softmax_loss` takes, each with all of its edges.
SOURCES = 400
DECODERS = {
    'stock': InnerProductDecoder,
    'cutoff': lambda: CutoffDecoder(WIDTH),
}


def among(pairs, edges):
    return torch.isin(pairs[0] << 32 | pairs[1], edges[0] << 32 | edges[1])


@lru_cache(1)
def split(root, graph, seed):
    """Returns an 85/5/10 split, with a pool of pairs that are no training
    edge."""
    data = load(root, graph)
    seed_everything(seed)
    train, val, test = RandomLinkSplit(
        num_val=0.05,
        num_test=0.1,
        is_undirected=True,
        split_labels=True,
        add_negative_train_samples=False,
    )(data)
    pool = torch.randint(data.num_nodes, (2, 2_000_000))
    return Data(
        x=None if data.x is None else data.x.to_sparse(),
        num_nodes=data.num_nodes,
        edge_index=train.edge_index,
        known=data.edge_index,
        train=train.pos_edge_label_index,
        val=(val.pos_edge_label_index, val.neg_edge_label_index),
        test=(test.pos_edge_label_index, test.neg_edge_label_index),
        pool=pool[:, (pool[0] != pool[1]) & ~among(pool, train.edge_index)],
    )


def auc(decoder, z, pos, neg):
    return evaluate_links(decoder, z, pos, neg_edge_index=neg).auc


def judge(decoder, z, data):
    ranked = evaluate_links(
        decoder, z, data.test[0], exclude=data.known, side='both'
    )
    return {'auc': auc(decoder, z, *data.test), 'mrr': ranked.mrr}


def training(data, decoder, softmax):
    """Yields the model after each epoch, for ever."""
    model = GAE(GCN(data, WIDTH), decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    count = data.train.size(1)
    while True:
        z = model.train().encode()
        if softmax:
            chosen = torch.rand(data.num_nodes) < SOURCES / data.num_nodes
            links = data.edge_index[:, chosen[data.edge_index[0]]]
            loss = softmax_loss(decoder, z, links, side='destination')
        else:
            start = int(torch.randint(data.pool.size(1) - count, ()))
            drawn = data.pool[:, start : start + count]
            pos = decoder(z, data.train, sigmoid=False)
            neg = decoder(z, drawn, sigmoid=False)
            loss = F.softplus(-pos).mean() + F.softplus(neg).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield model.eval()


def best_epochs(data, decoder, softmax):
    """Returns the decoder and ``z`` of the best epoch by validation AUC, and
    of the best by validation MRR."""
    seen = EdgeSet(torch.cat([data.edge_index, data.val[0]], dim=1))
    records = {'auc': -1, 'mrr': -1}
    best, best_epoch = {}, {}
    most, watched = (600, 'mrr') if softmax else (400, 'auc')
    models = training(data, decoder, softmax)
    for epoch, model in zip(range(1, most + 1), models, strict=False):
        if epoch >= 10 and epoch % (20 if softmax else 5):
            continue
        with torch.no_grad():
            z = model.encode()
            found = {'auc': auc(decoder, z, *data.val)}
        if epoch % 20 == 0:
            asked = data.val[0][:, :1000]
            found['mrr'] = evaluate_links(decoder, z, asked, exclude=seen).mrr
        for metric, value in found.items():
            if value > records[metric]:
                records[metric] = value
                best[metric] = copy.deepcopy(decoder), z
                best_epoch[metric] = epoch
        if epoch >= 200 and epoch >= best_epoch[watched] + 100:
            break
    return best


def trained(root, graph, seed, decoder, softmax):
    """Judges a model by each metric at that metric's best epoch. Under the
    sampled loss, it also judges the model with paths."""
    data = split(root, graph, seed)
    torch.manual_seed(seed)
    best = best_epochs(data, DECODERS[decoder](), softmax)
    found = {metric: judge(*best[metric], data)[metric] for metric in best}
    if not softmax:
        inner, z = best['auc']
        mixed = PathDecoder(data.train, data.num_nodes, inner, directed=False)
        scores = judge(mixed.calibrate(z, data.val[0]), z, data)
        found |= {f'paths_{metric}': x for metric, x in scores.items()}
    return found


def counted(root, graph, seed, method):
    """Judges the spectrum, the paths, or each metric's best simple rule."""
    data = split(root, graph, seed)
    edges = EdgeSet(data.train, data.num_nodes, directed=False)
    if method == 'spectrum':
        model = spectral_embedding(edges, val_edge_index=data.val[0])
        return judge(*model, data)
    found = [
        judge(PathDecoder(edges, heuristic=name), None, data)
        for name in (HEURISTICS if method == 'rule' else [None])
    ]
    return {metric: max(select(found, metric)) for metric in ('auc', 'mrr')}


@table('results')
def eleven_graphs(run):
    shown = 'Cora', 'squirrel_filtered'
    yield 'Method', 'Mean AUC', 'Mean MRR', 'MRR, Cora', 'MRR, squirrel'
    splits = {'seed': SEEDS, 'graph': GRAPHS}
    plain = run(counted, **splits, method=['rule', 'paths', 'spectrum'])
    sampled = run(trained, **splits, decoder=DECODERS, softmax=[False])
    softmax = run(trained, **splits, decoder=['cutoff'], softmax=[True])

    def row(name, found, prefix='', **wanted):
        aucs = select(found, f'{prefix}auc', **wanted)
        mrrs = [
            select(found, f'{prefix}mrr', **wanted, **graph)
            for graph in ({}, *({'graph': graph} for graph in shown))
        ]
        return name, *(percent(mean(x)) for x in (aucs, *mrrs))

    yield row('Simple rule', plain, method='rule')
    yield row('Stock', sampled, decoder='stock')
    yield row('Cutoff', sampled, decoder='cutoff')
    yield row('Cutoff, `softmax_loss`', softmax)
    yield row('`spectral_embedding`', plain, method='spectrum')
    yield row('Paths alone', plain, method='paths')
    yield row('Stock + paths', sampled, 'paths_', decoder='stock')
    yield row('Cutoff + paths', sampled, 'paths_', decoder='cutoff')
