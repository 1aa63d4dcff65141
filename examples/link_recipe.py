"""A strong recipe for link prediction on citation graphs: a wide, normalised
linear encoder that learns to predict edges which it is not shown."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import APPNP, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import CutoffDecoder, sampled_loss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data/Planetoid')
parser.add_argument('--dataset', default='Cora', choices=['Cora', 'CiteSeer'])
parser.add_argument('--stock', action='store_true')
parser.add_argument('--channels', type=int, default=256)
parser.add_argument('--epochs', type=int, default=150)
parser.add_argument('--seed', type=int, default=0)


class Encoder(torch.nn.Module):
    def __init__(self, x: torch.Tensor, channels: int):
        super().__init__()
        self.words = x.nonzero()[:, 1]  # The features are bags of words.
        counts = x.count_nonzero(dim=1)
        self.offsets = counts.cumsum(0) - counts
        self.bag = torch.nn.EmbeddingBag(x.size(1), channels, mode='sum')
        torch.nn.init.normal_(self.bag.weight, std=0.1)
        self.propagate = APPNP(K=2, alpha=0.2)

    def forward(self, edge_index: torch.Tensor) -> torch.Tensor:
        kept = F.dropout(torch.ones(len(self.words)), 0.5, self.training)
        h = self.bag(self.words, self.offsets, kept)
        return self.propagate(4 * F.normalize(h), edge_index)


def hits(decoder, z: torch.Tensor, part: Data, k: int) -> float:
    """The share of held-out edges above the k-th best sampled non-edge."""
    pos = decoder(z, part.pos_edge_label_index, sigmoid=False)
    neg = decoder(z, part.neg_edge_label_index, sigmoid=False)
    return float((pos > neg.topk(min(k, len(neg))).values[-1]).float().mean())


def main(args: argparse.Namespace, data: Data) -> dict:
    seed_everything(args.seed)
    train, val, test = RandomLinkSplit(
        num_val=0.1,
        num_test=0.2,
        is_undirected=True,
        split_labels=True,
        add_negative_train_samples=False,
    )(data)
    edges = train.pos_edge_label_index
    encoder = Encoder(data.x, args.channels)
    decoder = CutoffDecoder(args.channels)
    if args.stock:
        decoder = InnerProductDecoder()
    parameters = [*encoder.parameters(), *decoder.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.01)

    best = {'val': -1.0}
    for epoch in range(1, args.epochs + 1):
        hidden = torch.rand(edges.size(1)) < 0.5
        shown = to_undirected(edges[:, ~hidden])
        z = encoder.train()(shown)
        optimizer.zero_grad()
        sampled_loss(
            decoder, z, edges[:, hidden], num_negatives=6, known=shown
        ).backward()
        optimizer.step()
        if epoch % 10 == 0:
            with torch.no_grad():
                z = encoder.eval()(train.edge_index)
                # Half as many non-edges as in the test, so half the rank.
                if (score := hits(decoder, z, val, 50)) > best['val']:
                    best = {'val': score, 'hits': hits(decoder, z, test, 100)}
    return best


if __name__ == '__main__':
    args = parser.parse_args()
    print(main(args, Planetoid(args.root, args.dataset)[0]))
