"""Whole epochs: the encoder, the drawing of negatives, the loss and Adam."""

import torch
from torch_geometric.nn import GAE, GCNConv
from torch_geometric.transforms import NormalizeFeatures, RandomLinkSplit

from pyg_cutoff_decoders import CutoffDecoder, EdgeSet, sampled_loss

from .common import arguments, header, race, row, run_parts
from .data import fixed_split, load

WIDTH = 16


class Encoder(torch.nn.Module):
    """The two layers of PyG's ``autoencoder.py``."""

    def __init__(self, in_channels):
        super().__init__()
        self.first = GCNConv(in_channels, 2 * WIDTH)
        self.second = GCNConv(2 * WIDTH, WIDTH)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def training_graph(root, name):
    data = load(root, name) if name == 'Cora' else fixed_split(root, name)[0]
    if data.x is None:
        data.x = torch.eye(data.num_nodes)
    split = RandomLinkSplit(
        0.05, 0.1, True, split_labels=True, add_negative_train_samples=False
    )
    return split(NormalizeFeatures()(data))[0]


def epoch(data, decoder, loss):
    model = GAE(Encoder(data.num_features), decoder).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        loss(model, model.encode(data.x, data.edge_index)).backward()
        optimizer.step()

    return step


def epochs(args):
    header(
        'Graph', 'Encoder alone (ms)', "PyG's example", 'With `CutoffDecoder`',
        'And `sampled_loss`', 'On an `EdgeSet`',
    )  # fmt: skip
    for name in 'Cora', 'HeaRT/PubMed', 'ogbl-ddi':
        data = training_graph(args.root, name).to(args.device)
        edges = data.pos_edge_label_index
        prepared = EdgeSet(edges, data.num_nodes)
        alone, *others = race(
            epoch(data, None, lambda _, z: z.square().mean()),
            epoch(data, None, lambda m, z: m.recon_loss(z, edges)),
            *(
                epoch(data, CutoffDecoder(WIDTH), loss)
                for loss in [
                    lambda m, z: m.recon_loss(z, edges),
                    lambda m, z: sampled_loss(m.decoder, z, edges),
                    lambda m, z: sampled_loss(m.decoder, z, prepared),
                ]
            ),
            turn=0.2,
            rounds=3 if name == 'ogbl-ddi' else 12,
        )
        cells = (f'{t * 1e3:,.1f} ({t / alone:.2f}×)' for t in others)
        row(name.removeprefix('HeaRT/'), f'{alone * 1e3:,.1f}', *cells)


if __name__ == '__main__':
    run_parts(arguments(__doc__, {'epochs': epochs}), {'epochs': epochs})
