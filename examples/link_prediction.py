"""Link prediction on a Planetoid graph with a GAE or a VGAE."""

import argparse
import copy

import torch
import torch_geometric.transforms as T
from torch_geometric import seed_everything
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, VGAE, GCNConv, InnerProductDecoder

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    MultiPivotDecoder,
    PathDecoder,
    all_pairs_loss,
    evaluate_links,
    sampled_loss,
    softmax_loss,
)

DECODERS = {
    'cutoff': CutoffDecoder,
    'stock': lambda channels: InnerProductDecoder(),
    'multi_pivot': MultiPivotDecoder,
    'complex': lambda channels: ComplexInnerProductDecoder(),
}

LOSSES = {
    'sampled': sampled_loss,
    'all_pairs': all_pairs_loss,
    'softmax': softmax_loss,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data/Planetoid')
parser.add_argument(
    '--dataset', default='Cora', choices=['Cora', 'CiteSeer', 'PubMed']
)
parser.add_argument('--decoder', default='cutoff', choices=DECODERS)
parser.add_argument('--loss', default='recon', choices=['recon', *LOSSES])
parser.add_argument('--paths', action='store_true', help='add short paths')
parser.add_argument('--variational', action='store_true')
parser.add_argument('--raw-features', action='store_true')
parser.add_argument('--channels', type=int, default=16)
parser.add_argument('--epochs', type=int, default=200)
parser.add_argument('--seed', type=int, default=0)


class Encoder(torch.nn.Module):
    def __init__(self, in_channels: int, channels: int, variational: bool):
        super().__init__()
        self.hidden = GCNConv(in_channels, 2 * channels, cached=True)
        self.heads = torch.nn.ModuleList(
            GCNConv(2 * channels, channels, cached=True)
            for _ in range(2 if variational else 1)
        )

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        x = self.hidden(x, edge_index).relu()
        out = [head(x, edge_index) for head in self.heads]
        return out[0] if len(out) == 1 else out


def main(args: argparse.Namespace, make_optimizer=None, log=print) -> float:
    """Trains, and returns the test AUC at the best validation epoch."""
    seed_everything(args.seed)
    data = Planetoid(args.root, args.dataset)[0]
    if not args.raw_features:
        data = T.NormalizeFeatures()(data)
    device = 'cuda' if torch.cuda.is_available() else 'cpu'
    train, val, test = T.RandomLinkSplit(
        num_val=0.05,
        num_test=0.1,
        is_undirected=True,
        split_labels=True,
        add_negative_train_samples=False,
    )(data.to(device))

    encoder = Encoder(data.num_features, args.channels, args.variational)
    decoder = DECODERS[args.decoder](args.channels)
    Model = VGAE if args.variational else GAE
    model = Model(encoder, decoder=decoder).to(device)  # The one-line change.
    if make_optimizer is None:
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    else:
        optimizer = make_optimizer(model.parameters())

    best_val = test_auc = 0.0
    metric = 'MRR' if args.loss == 'softmax' else 'AUC'
    for epoch in range(1, args.epochs + 1):
        model.train()
        optimizer.zero_grad()
        z = model.encode(train.x, train.edge_index)
        if args.loss == 'recon':
            loss = model.recon_loss(z, train.pos_edge_label_index)
        else:
            loss = LOSSES[args.loss](decoder, z, train)
        if args.variational:
            loss = loss + model.kl_loss() / train.num_nodes
        loss.backward()
        optimizer.step()

        model.eval()
        with torch.no_grad():
            z = model.encode(train.x, train.edge_index)
            held_out = val.pos_edge_label_index
            if metric == 'MRR':
                score = evaluate_links(decoder, z, val).mrr
            else:
                score, _ = model.test(z, held_out, val.neg_edge_label_index)
            if score > best_val:
                best_val, best = score, (copy.deepcopy(decoder), z)
                test_auc, _ = model.test(
                    z, test.pos_edge_label_index, test.neg_edge_label_index
                )
        if epoch % 10 == 0:
            log(
                f'Epoch {epoch:03d}, loss {loss:.4f}, val {metric} {score:.4f}'
            )
    log(f'Test AUC at the best validation epoch: {test_auc:.4f}')
    decoder, z = best
    rivals = {'Trained': decoder}
    if args.paths:
        rivals['Adamic-Adar'] = PathDecoder(train, heuristic='adamic_adar')
        rivals['With paths'] = PathDecoder(train, decoder=decoder).calibrate(
            z, val
        )
    for name, rival in rivals.items():
        found = evaluate_links(rival, z, test)
        log(f'{name}, among all candidates:\n{found}')
    return test_auc


if __name__ == '__main__':
    main(parser.parse_args())
