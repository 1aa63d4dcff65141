"""Semi-supervised node classification, with an autoencoder beside the GCN."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, VGAE, GCNConv, InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    GraphiteRefinement,
    all_pairs_loss,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data/Planetoid')
parser.add_argument('--dataset', default='Cora')
parser.add_argument(
    '--model',
    default='graphite',
    choices=['gcn', 'plain', 'graphite', 'cutoff'],
    help='a GCN alone; or beside the plain decoder, Graphite, or Graphite '
    'over CutoffDecoder',
)
parser.add_argument('--autoencoder', action='store_true', help='not a VAE')
parser.add_argument('--epochs', type=int, default=200)
parser.add_argument('--seed', type=int, default=0)


class Encoder(torch.nn.Module):
    def __init__(self, in_channels: int, variational: bool):
        super().__init__()
        self.variational = variational
        self.hidden = GCNConv(in_channels, 32, cached=True)
        self.out = GCNConv(32, 32 if variational else 16, cached=True)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        h = self.out(self.hidden(x, edge_index).relu(), edge_index)
        return h.chunk(2, dim=1) if self.variational else h


class Classifier(torch.nn.Module):
    """A GCN whose hidden layer sees the features and, if given, ``mu``."""

    def __init__(self, in_channels: int, classes: int, with_mu: bool):
        super().__init__()
        self.of_x = GCNConv(in_channels, 64, cached=True)
        self.of_mu = GCNConv(16, 16, cached=True) if with_mu else None
        self.out = GCNConv(80 if with_mu else 64, classes, cached=True)

    def forward(self, x, mu, edge_index):
        x = x.clone()  # Dropout of sparse features.
        F.dropout(x.values(), 0.5, self.training, inplace=True)
        h = self.of_x(x, edge_index)
        if self.of_mu is not None:
            # Longer rows would crowd out the features, and be overfitted.
            mu = F.dropout(0.03 * F.normalize(mu), 0.5, self.training)
            h = torch.cat([h, self.of_mu(mu, edge_index)], dim=1)
        return self.out(F.dropout(h.relu(), 0.5, self.training), edge_index)


def main(args: argparse.Namespace, data: Data, log=print) -> dict[str, float]:
    """Trains, and returns the accuracies at the best validation epoch."""
    seed_everything(args.seed)
    x, edge_index = F.normalize(data.x, p=1).to_sparse_csr(), data.edge_index
    features, joint = data.num_features, args.model != 'gcn'
    classifier = Classifier(features, int(data.y.max()) + 1, joint)
    last = (
        CutoffDecoder(16) if args.model == 'cutoff' else InnerProductDecoder()
    )
    encoder = Encoder(features, not args.autoencoder)
    model = (GAE if args.autoencoder else VGAE)(encoder, last)
    model.refine = GraphiteRefinement(
        16, in_channels=features, num_iterations=int(args.model != 'plain')
    )
    groups = [
        {'params': classifier.parameters(), 'weight_decay': 5e-4},
        {'params': model.parameters()},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01)

    scores, mu = {'val_accuracy': -1.0}, None
    for epoch in range(1, args.epochs + 1):
        optimizer.zero_grad()
        loss = 0
        if joint:
            z = model.train().encode(x, edge_index)
            mu = z if args.autoencoder else model.__mu__
            loss = all_pairs_loss(last, model.refine(z, x), edge_index) / 2
            if not args.autoencoder:
                loss = loss + model.kl_loss() / data.num_nodes
        out = classifier.train()(x, mu, edge_index)[data.train_mask]
        loss = loss + F.cross_entropy(out, data.y[data.train_mask])
        loss.backward()
        optimizer.step()

        with torch.no_grad():
            mu = model.eval().encode(x, edge_index) if joint else None
            out = classifier.eval()(x, mu, edge_index)
        right = (out.argmax(dim=1) == data.y).float()
        val, test = (
            right[m].mean().item() for m in (data.val_mask, data.test_mask)
        )
        if val > scores['val_accuracy']:
            scores = {'val_accuracy': val, 'accuracy': test}
        if epoch % 10 == 0:
            log(f'Epoch {epoch:03d}, loss {loss:.4f}, val accuracy {val:.4f}')
    return scores


if __name__ == '__main__':
    args = parser.parse_args()
    print(main(args, Planetoid(args.root, args.dataset)[0]))
