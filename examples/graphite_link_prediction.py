"""Link prediction with Graphite, as an autoencoder or a VAE."""

import argparse

import numpy as np
import scipy.sparse
import torch
import torch_geometric.transforms as T
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, VGAE, InnerProductDecoder, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import dropout_edge, to_undirected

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
    choices=['plain', 'graphite', 'cutoff'],
    help='the plain decoder, Graphite, or Graphite over CutoffDecoder',
)
parser.add_argument('--autoencoder', action='store_true', help='not a VAE')
parser.add_argument('--no-features', action='store_true')
parser.add_argument('--random-split', action='store_true')
parser.add_argument('--epochs', type=int, default=500)
parser.add_argument('--seed', type=int, default=0)


class Encoder(torch.nn.Module):
    """Two GCN layers. Without features, the first is a table of nodes."""

    def __init__(self, in_channels: int, variational: bool):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(in_channels, 32))
        torch.nn.init.xavier_uniform_(self.weight)
        self.out = torch.nn.Linear(32, 32 if variational else 16, bias=False)
        torch.nn.init.xavier_uniform_(self.out.weight)
        self.spread, self.variational = SimpleConv(), variational

    def forward(self, x: torch.Tensor | None, edge_index: torch.Tensor):
        h = self.weight if x is None else x @ self.weight
        graph = gcn_norm(edge_index, num_nodes=len(h))
        h = self.spread(h, *graph).relu()
        h = self.spread(self.out(h), *graph)
        return h.chunk(2, dim=1) if self.variational else h


def split(data: Data, connected: bool) -> list[Data]:
    """85/5/10. The paper holds out no edge that would part two nodes."""
    parts = T.RandomLinkSplit(
        num_val=0.05,
        num_test=0.1,
        is_undirected=True,
        split_labels=True,
        add_negative_train_samples=False,
    )(Data(edge_index=data.edge_index, num_nodes=data.num_nodes))
    if connected:
        # Removing edges in random order, unless one is a bridge by then,
        # spares exactly the spanning forest that prefers late edges.
        edges = torch.cat([part.pos_edge_label_index for part in parts], 1)
        edges = edges[:, torch.randperm(edges.size(1))]
        rank = np.arange(1, edges.size(1) + 1)
        shape = data.num_nodes, data.num_nodes
        graph = scipy.sparse.csr_matrix((rank, edges.numpy()), shape=shape)
        forest = scipy.sparse.csgraph.minimum_spanning_tree(graph).data
        order = np.isin(rank, forest, invert=True).argsort(kind='stable')
        sizes = [part.pos_edge_label_index.size(1) for part in parts]
        for part, own in zip(
            parts, edges[:, order].split(sizes, 1), strict=True
        ):
            part.pos_edge_label_index = own
    return parts


def main(args: argparse.Namespace, data: Data, log=print) -> dict[str, float]:
    """Trains, and returns the scores at the best validation epoch."""
    seed_everything(args.seed)
    train, val, test = split(data, connected=not args.random_split)
    edge_index = to_undirected(train.pos_edge_label_index)
    x = None if args.no_features else data.x.to_sparse_csr()
    features = 0 if x is None else x.size(1)

    encoder = Encoder(features or data.num_nodes, not args.autoencoder)
    last = (
        CutoffDecoder(16) if args.model == 'cutoff' else InnerProductDecoder()
    )
    model = (GAE if args.autoencoder else VGAE)(encoder, last)
    # The features go to the refinement, which any decoder can then score.
    model.refine = GraphiteRefinement(
        16, in_channels=features, num_iterations=int(args.model != 'plain')
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @torch.no_grad()
    def auc(z: torch.Tensor, part: Data) -> float:
        pairs = part.pos_edge_label_index, part.neg_edge_label_index
        return model.test(z, *pairs)[0]

    scores = {'val_auc': -1.0}
    for epoch in range(1, args.epochs + 1):
        optimizer.zero_grad()
        kept, _ = dropout_edge(edge_index, 0.5, force_undirected=True)
        z = model.refine(model.train().encode(x, kept), x)
        loss = all_pairs_loss(model.decoder, z, edge_index) / 2
        if not args.autoencoder:
            loss = loss + model.kl_loss() / data.num_nodes
        loss.backward()
        optimizer.step()
        if epoch % 5 == 0 or epoch == args.epochs:
            with torch.no_grad():
                z = model.refine(model.eval().encode(x, edge_index), x)
            if (val_auc := auc(z, val)) > scores['val_auc']:
                scores = {
                    'val_auc': val_auc,
                    'auc': auc(z, test),
                    'epoch': epoch,
                }
                best_z = z
            log(f'Epoch {epoch:03d}, loss {loss:.4f}, val AUC {val_auc:.4f}')
    if data.y is not None:
        means = KMeans(int(data.y.max()) + 1, n_init=10, random_state=0)
        clusters = means.fit_predict(best_z.numpy())
        scores['nmi'] = normalized_mutual_info_score(data.y, clusters)
    return scores


if __name__ == '__main__':
    args = parser.parse_args()
    print(main(args, Planetoid(args.root, args.dataset)[0]))
