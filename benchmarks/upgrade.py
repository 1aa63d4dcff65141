"""What the one-line change does to a model that is otherwise left alone."""

import sys
from functools import partial
from pathlib import Path

import networkx as nx
import torch
from common import arguments, header, row, run_parts, spread
from torch.optim import SGD, Adam, AdamW
from torch_geometric import seed_everything
from torch_geometric.nn import GAE, GCN
from torch_geometric.utils import from_networkx

from pyg_cutoff_decoders import reconstruction_report

sys.path.append(str(Path(__file__).parents[1] / 'examples'))
import link_prediction as example  # noqa: E402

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


def auc(args, dataset, decoder, seed, raw, optimizer='Adam 0.01'):
    options = example.parser.parse_args(['--raw-features'] if raw else [])
    options.root, options.dataset = args.root / 'Planetoid', dataset
    options.decoder, options.seed = decoder, seed
    return example.main(options, OPTIMIZERS[optimizer], log=lambda _: None)


def grid(args):
    header('Seed', 'Stock', '`CutoffDecoder`')
    for seed in range(3):
        row(seed, *(train_grid(decoder, seed) for decoder in PAIR))


def planetoid(args):
    header('Graph', 'Features', 'Stock', '`CutoffDecoder`', 'Gain')
    for dataset in 'Cora', 'CiteSeer':
        for raw in True, False:
            stock, ours = (
                [auc(args, dataset, decoder, seed, raw) for seed in range(5)]
                for decoder in PAIR
            )
            gain = f'{20 * (sum(ours) - sum(stock)):+.1f}'
            features = 'raw' if raw else 'row-normalised'
            row(dataset, features, spread(stock), spread(ours), gain)


def optimizers(args):
    header('Optimiser', 'Grid: stock', 'ours', 'Cora AUC: stock', 'ours')
    for name in OPTIMIZERS:
        wrong = [train_grid(decoder, 0, name) for decoder in PAIR]
        aucs = [auc(args, 'Cora', decoder, 0, True, name) for decoder in PAIR]
        row(name, *wrong, *(f'{100 * value:.1f}' for value in aucs))


if __name__ == '__main__':
    parts = {f.__name__: f for f in (grid, planetoid, optimizers)}
    run_parts(arguments(__doc__, parts), parts)
