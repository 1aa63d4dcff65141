"""What the one-line change does to a model that is otherwise left alone."""

import math
from functools import partial
from statistics import mean

import networkx as nx
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from torch.optim import SGD, Adam, AdamW
from torch_geometric import seed_everything
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import from_networkx, to_dense_adj

from examples import link_prediction as example
from pyg_cutoff_decoders import (
    CutoffDecoder,
    all_pairs_loss,
    decode_edges,
    reconstruction_report,
)

from .common import arguments, header, row, run_parts, spread
from .data import load
from .jobs import product, run_jobs, select

OPTIMIZERS = {
    'Adam 0.001': partial(Adam, lr=0.001),
    'Adam 0.01': partial(Adam, lr=0.01),
    'Adam 0.1': partial(Adam, lr=0.1),
    'Adam 0.01, weight decay 5e-4': partial(Adam, lr=0.01, weight_decay=5e-4),
    'AdamW 0.01': partial(AdamW, lr=0.01),
    'SGD 0.1': partial(SGD, lr=0.1),
    'SGD 0.1, momentum 0.9': partial(SGD, lr=0.1, momentum=0.9),
}
PAIR = 'stock', 'cutoff'


def train_grid(decoder, seed, optimizer='Adam 0.01'):
    """The wrong pairs after 1,000 steps, or the step that left none."""
    seed_everything(seed)
    edge_index = from_networkx(nx.grid_2d_graph(10, 10)).edge_index
    x, encoder = torch.eye(100), GCN(100, 32, 2, 8, cached=True)
    model = GAE(encoder, example.DECODERS[decoder](8))
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    for step in range(1000):
        optimizer.zero_grad()
        z = model.encode(x, edge_index)
        if step % 10 == 9:
            report = reconstruction_report(model.decoder, z, edge_index)
            if report.exact:
                return f'0 at step {step}'
        model.recon_loss(z, edge_index).backward()
        optimizer.step()
    return report.wrong_pairs


def test_auc(root, dataset, decoder, seed, raw, optimizer):
    options = example.parser.parse_args(['--raw-features'] if raw else [])
    options.root, options.dataset = root / 'Planetoid', dataset
    options.decoder, options.seed = decoder, seed
    found = example.main(options, OPTIMIZERS[optimizer], log=lambda _: None)
    return {'auc': found}


def settings(args):
    """PyG's `autoencoder.py`, with and without two common changes."""
    header('Graph', 'Features', 'Optimiser', 'Stock', '`CutoffDecoder`')
    for job in product(
        dataset=['Cora', 'CiteSeer'],
        raw=[False, True],
        optimizer=['Adam 0.01', 'Adam 0.01, weight decay 5e-4'],
    ):
        jobs = [job | x for x in product(decoder=PAIR, seed=range(5))]
        found = run_jobs(args, test_auc, jobs)
        cells = (spread(select(found, 'auc', decoder=x)) for x in PAIR)
        features = 'Raw' if job['raw'] else 'Normalised'
        row(job['dataset'], features, job['optimizer'], *cells)


def grid(args):
    header('Seed', 'Stock', '`CutoffDecoder`')
    for seed in range(3):
        row(seed, *(train_grid(decoder, seed) for decoder in PAIR))


def optimizers(args):
    header('Optimiser', 'Grid: stock', 'ours', 'Cora AUC: stock', 'ours')
    for name in OPTIMIZERS:
        wrong = [train_grid(decoder, 0, name) for decoder in PAIR]
        aucs = [
            test_auc(args.root, 'Cora', decoder, 0, True, name)['auc']
            for decoder in PAIR
        ]
        row(name, *wrong, *(f'{100 * value:.1f}' for value in aucs))


def calibration(args):
    """`pos_weight=1` on Cora, with the default bias and the log density."""
    seed_everything(0)
    data = load(args.root, 'Cora')
    n, split = (
        data.num_nodes,
        RandomLinkSplit(0.05, 0.1, True, split_labels=True),
    )
    train, _, test = split(data)
    edges, held = train.edge_index, test.pos_edge_label_index
    header(
        'Start of the bias',
        'Test AUC',
        'Training edges',
        'Sum of probabilities',
        'Non-edges above 0.5',
        'Their mean probability',
        'Share that is true',
    )
    for bias in None, math.log(edges.size(1) / n**2):
        model = GAE(
            example.Encoder(data.num_features, 16, False), CutoffDecoder(16)
        )
        if bias is not None:
            model.decoder.bias = bias
        optimizer = Adam(model.parameters(), lr=0.01)
        for _ in range(200):
            optimizer.zero_grad()
            z = model.encode(data.x, edges)
            all_pairs_loss(model.decoder, z, edges, pos_weight=1).backward()
            optimizer.step()
        with torch.no_grad():
            auc = model.test(z, held, test.neg_edge_label_index)[0]
            p = model.decoder.forward_all(z).triu(1)
        new = (p > 0.5).index_put_(tuple(edges), torch.tensor(False))
        true = to_dense_adj(data.edge_index)[0][new]
        row(
            'Default' if bias is None else f'{bias:.1f}',
            f'{100 * auc:.1f}',
            edges.size(1) // 2,
            round(float(p.sum())),
            len(true),
            f'{p[new].mean():.2f}',
            f'{true.mean():.2f}',
        )


def whole_graph(root, dataset, decoder, seed):
    seed_everything(seed)
    data = load(root, dataset)
    encoder = example.Encoder(data.num_features, 16, False)
    model = GAE(encoder, example.DECODERS[decoder](16))
    optimizer = Adam(model.parameters(), lr=0.01)
    for _ in range(400):
        optimizer.zero_grad()
        z = model.encode(data.x, data.edge_index)
        model.recon_loss(z, data.edge_index).backward()
        optimizer.step()
    z = model.encode(data.x, data.edge_index).detach()
    clusters = KMeans(len(data.y.unique()), n_init=10, random_state=seed)
    return {
        'edges': decode_edges(model.decoder, z).size(1) // 2,
        'nmi': normalized_mutual_info_score(data.y, clusters.fit_predict(z)),
    }


def decoded(args):
    """The pairs with a logit above zero, and how well `z` clusters."""
    header('Graph', 'Decoder', 'Decoded edges', 'NMI')
    for job in product(dataset=['Cora', 'CiteSeer'], decoder=PAIR):
        jobs = [job | {'seed': seed} for seed in range(3)]
        found = run_jobs(args, whole_graph, jobs)
        edges = round(mean(select(found, 'edges')))
        row(*job.values(), edges, spread(select(found, 'nmi')))


if __name__ == '__main__':
    every = settings, grid, optimizers, calibration, decoded
    parts = {f.__name__: f for f in every}
    run_parts(arguments(__doc__, parts), parts)
