"""Single runs of the link-prediction benchmark."""

import copy
import time
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from data import load
from link_models import GCN, MLP, DistMult, NormalisedLinear
from sklearn.metrics import average_precision_score
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GAE, VGAE, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    MultiPivotDecoder,
    all_pairs_loss,
    rank_links,
    softmax_loss,
)

WIDTH = 16
#: How many sources a step of `softmax_loss` takes, each with all of its edges.
SOURCES = 400
DIRECTED = 'directed/wiki-Vote'
DECODERS = {
    'Stock': lambda edges: InnerProductDecoder(),
    'Default': lambda edges: CutoffDecoder(WIDTH),
    'from_graph': lambda edges: CutoffDecoder.from_graph(edges, WIDTH),
    'DistMult': lambda edges: DistMult(WIDTH),
    'MLP': lambda edges: MLP(WIDTH),
    'Directed': lambda edges: MultiPivotDecoder(
        WIDTH, inner='tridiagonal', symmetric=False
    ),
}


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


def auc(pos, neg):
    neg = neg.sort().values
    below = sum(torch.searchsorted(neg, pos, right=x) for x in (False, True))
    return float(below.sum()) / (2 * len(pos) * len(neg))


def logits(decoder, z, parts):
    return [decoder(z, pairs, sigmoid=False) for pairs in parts]


def training(data, encoder, decoder, change):
    """Yields the model after each epoch, for ever."""
    decoder = DECODERS[decoder](data.train)
    if 'noise' in change:
        decoder = CutoffDecoder(WIDTH, noise=change['noise'])
    if encoder == 'Linear':
        model = GAE(NormalisedLinear(data, data.edge_index, WIDTH), decoder)
    else:
        gcn = GCN(data, data.edge_index, WIDTH, encoder == 'VGAE')
        model = (VGAE if encoder == 'VGAE' else GAE)(gcn, decoder)
    rate = 0.005 if encoder == 'Linear' else 0.01
    groups = [
        {'params': [value], 'lr': rate * change.get(name, 1)}
        for name, value in model.named_parameters()
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    count = data.train.size(1) * change.get('negatives', 1)
    reverse = data.train.flip(0)
    reverse = reverse[:, ~among(reverse, data.train)]
    while True:
        z = F.dropout(model.train().encode(), change.get('dropout', 0.0))
        if change.get('all_pairs'):
            loss = all_pairs_loss(decoder, z, data.train)
        elif change.get('softmax'):
            chosen = torch.rand(data.num_nodes) < SOURCES / data.num_nodes
            links = data.edge_index[:, chosen[data.edge_index[0]]]
            loss = softmax_loss(decoder, z, links, side='destination')
        else:
            start = int(torch.randint(data.pool.size(1) - count, ()))
            drawn = data.pool[:, start : start + count]
            if change.get('reverse'):
                drawn = torch.cat([drawn, reverse], dim=1)
            pos, neg = logits(decoder, z, (data.train, drawn))
            loss = F.softplus(-pos).mean() + F.softplus(neg).mean()
        if encoder == 'VGAE':
            loss = loss + model.kl_loss() / data.num_nodes
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield model.eval()


def link_scores(root, graph, seed, encoder, decoder, **change):
    """Test scores at the best validation epoch. ``late_auc`` is what a loop
    that validates every tenth epoch would find."""
    data = split(root, graph, seed)
    torch.manual_seed(seed)
    best = late = (-1, 0)
    models = training(data, encoder, decoder, change)
    for epoch, model in zip(range(1, 401), models, strict=False):
        if epoch >= 10 and epoch % 5:
            continue
        with torch.no_grad():
            z = model.encode()
            found = auc(*logits(model.decoder, z, data.val)), epoch
        found += copy.deepcopy(model.decoder), z
        if found[0] > best[0]:
            best = found
        if found[0] > late[0] and epoch % 10 == 0:
            late = found
        if epoch >= max(200, best[1] + 100, late[1] + 100):
            break
    with torch.no_grad():
        return test_scores(*best[2:], data, graph == DIRECTED) | {
            'val': best[0],
            'epoch': best[1],
            'late_auc': auc(*logits(*late[2:], data.test)),
        }


def test_scores(decoder, z, data, directed):
    pos, neg = logits(decoder, z, data.test)
    labels = torch.arange(len(pos) + len(neg)) < len(pos)
    scores = {
        'auc': auc(pos, neg),
        'ap': average_precision_score(labels, torch.cat([pos, neg])),
        'hits': float((pos > neg.topk(100).values[-1]).float().mean()),
    }
    links = data.test[0] if directed else to_undirected(data.test[0])
    if not isinstance(decoder, MLP):
        # No decoder ranks the reverse of a known arc, so all compare alike.
        rank = rank_links(decoder, z, links, exclude=to_undirected(data.known))
        scores['mrr'] = float((1 / rank).mean())
    if directed:
        arcs = links[:, ~among(links.flip(0), data.known)]
        scores['direction'] = auc(*logits(decoder, z, (arcs, arcs.flip(0))))
    return scores


def link_seconds(root, graph, seed, decoder):
    """Seconds for 100 epochs, from 20."""
    models = training(split(root, graph, seed), 'GAE', decoder, {})
    next(models)
    start = time.perf_counter()
    for _ in range(20):
        next(models)
    return {'seconds': 5 * (time.perf_counter() - start)}
