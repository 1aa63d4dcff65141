"""Single runs of the link-prediction benchmark. Trained models are kept, so
that the path term can be measured again without them."""

import copy
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GAE, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    MultiPivotDecoder,
    PathDecoder,
    evaluate_links,
    softmax_loss,
)

from .data import load
from .link_models import GCN, NormalisedLinear

WIDTH = 16
#: How many sources a step of `softmax_loss` takes, each with all of its edges.
SOURCES = 400
DIRECTED = 'directed/wiki-Vote'
DECODERS = {
    'Stock': lambda edges: InnerProductDecoder(),
    'Cutoff': lambda edges: CutoffDecoder(WIDTH),
    'from_graph': lambda edges: CutoffDecoder.from_graph(edges, WIDTH),
    'Directed': lambda edges: MultiPivotDecoder(
        WIDTH, inner='tridiagonal', symmetric=False
    ),
}
HEURISTICS = {
    'common_neighbors': 'Common neighbours',
    'jaccard': 'Jaccard',
    'adamic_adar': 'Adamic-Adar',
    'resource_allocation': 'Resource allocation',
    'three_paths': '3-paths',
}
ENCODERS = {'GCN': GCN, 'Linear': NormalisedLinear}


def among(pairs, edges):
    return torch.isin(pairs[0] << 32 | pairs[1], edges[0] << 32 | edges[1])


@lru_cache(1)
def split(root, graph, seed):
    """An 85/5/10 split of the joined pairs, so that an arc and its reverse
    stay together, and a pool of pairs that are no training edge."""
    data = load(root, graph)
    seed_everything(seed)
    parts = RandomLinkSplit(
        num_val=0.05,
        num_test=0.1,
        is_undirected=True,
        split_labels=True,
        add_negative_train_samples=False,
    )(data)
    pos = [part.pos_edge_label_index for part in parts]
    neg = [part.neg_edge_label_index for part in parts[1:]]
    known = data.edge_index
    if graph == DIRECTED:
        path = root / 'edge_lists' / f'{graph}.txt.gz'
        known = torch.from_numpy(np.loadtxt(path, dtype=np.int64)).T
        pos = [known[:, among(known, to_undirected(x))] for x in pos]
    train = pos[0] if graph == DIRECTED else parts[0].edge_index
    pool = torch.randint(data.num_nodes, (2, 2_000_000))
    return Data(
        x=None if data.x is None else data.x.to_sparse(),
        num_nodes=data.num_nodes,
        edge_index=parts[0].edge_index,
        known=known,
        train=pos[0],
        val=(pos[1], neg[0]),
        test=(pos[2], neg[1]),
        pool=pool[:, (pool[0] != pool[1]) & ~among(pool, train)],
    )


def logits(decoder, z, parts):
    return [decoder(z, pairs, sigmoid=False) for pairs in parts]


def training(data, encoder, decoder, softmax):
    """Yields the model after each epoch, for ever."""
    model = GAE(ENCODERS[encoder](data, data.edge_index, WIDTH), decoder)
    rate = 0.005 if encoder == 'Linear' else 0.01
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, fused=True)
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
            pos, neg = logits(decoder, z, (data.train, drawn))
            loss = F.softplus(-pos).mean() + F.softplus(neg).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield model.eval()


def _file(folder, graph, seed, encoder, model):
    return Path(folder) / f'{graph}-{seed}-{encoder}-{model}.pt'.replace(
        '/', '-'
    )


def train(root, folder, graph, seed, encoder, model):
    """Keeps the best epoch by validation AUC, and the best by MRR."""
    data, (name, _, softmax) = split(root, graph, seed), model.partition(', ')
    torch.manual_seed(seed)
    seen = EdgeSet(torch.cat([data.edge_index, data.val[0]], dim=1))
    best = {name: {'val': -1, 'epoch': 0} for name in ('auc', 'mrr')}
    models = training(data, encoder, DECODERS[name](data.train), softmax)
    most, patience, judge = (600, 100, 'mrr') if softmax else (400, 100, 'auc')
    for epoch, gae in zip(range(1, most + 1), models, strict=False):
        if epoch >= 10 and epoch % (20 if softmax else 5):
            continue
        with torch.no_grad():
            z = gae.encode()
            found = {'auc': auc(gae.decoder, z, *data.val)}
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


def auc(decoder, z, pos, neg):
    return evaluate_links(decoder, z, pos, neg_edge_index=neg).auc


def judge(decoder, z, data, directed=False):
    pos, side = data.test[0], 'destination' if directed else 'both'
    # No decoder ranks the reverse of a known arc, so all compare alike.
    ranked = evaluate_links(
        decoder, z, pos, exclude=to_undirected(data.known), k=10, side=side
    )
    found = {
        'auc': auc(decoder, z, *data.test),
        'mrr': ranked.mrr,
        'recall': ranked.recall[10],
    }
    if directed:
        arcs = pos[:, ~among(pos.flip(0), data.known)]
        found['direction'] = auc(decoder, z, arcs, arcs.flip(0))
    return found


@lru_cache(1)
def fitted(root, graph, seed):
    """The fit depends on the graph alone, so all decoders share one."""
    data = split(root, graph, seed)
    return PathDecoder(
        data.train, data.num_nodes, DECODERS['Stock'](None), directed=False
    )


def untrained(root, graph, seed, column):
    """A heuristic, or the paths alone."""
    data = split(root, graph, seed)
    if column in HEURISTICS:
        decoder = PathDecoder(
            data.train, data.num_nodes, directed=False, heuristic=column
        )
    else:
        directed = column == 'directed'
        decoder = PathDecoder(data.train, data.num_nodes, directed=directed)
    return judge(decoder, None, data, graph == DIRECTED)


def trained(root, folder, graph, seed, encoder, model):
    """A model alone, with each metric at its own best epoch, and with paths
    at the best epoch for its loss."""
    data, found = split(root, graph, seed), {}
    name, _, softmax = model.partition(', ')
    best = torch.load(_file(folder, graph, seed, encoder, model))
    decoder = DECODERS[name](data.train)
    for metric in ('auc', 'mrr') if softmax else ('mrr', 'auc'):
        decoder.load_state_dict(best[metric]['state'])
        z = best[metric]['z']
        scores = judge(decoder, z, data, graph == DIRECTED)
        found |= {
            k: v
            for k, v in scores.items()
            if (k in ('mrr', 'recall')) == (metric == 'mrr')
        }
    if graph == DIRECTED:
        return found
    mixed = fitted(root, graph, seed)
    mixed.decoder = decoder
    mixed.calibrate(z, data.val[0])
    return found | {f'paths_{k}': v for k, v in judge(mixed, z, data).items()}
