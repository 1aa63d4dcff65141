"""Whole epochs: the encoder, the drawing of negatives, the loss and Adam."""

import torch
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import NormalizeFeatures, RandomLinkSplit

from pyg_cutoff_decoders import CutoffDecoder, sampled_loss

from .common import race
from .data import fixed_split, load
from .tables import table

WIDTH = 16


def epoch(data, decoder, loss):
    """Returns a step of the two layers of PyG's ``autoencoder.py``."""
    model = GAE(GCN(data.num_features, 2 * WIDTH, 2, WIDTH), decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        loss(model, model.encode(data.x, data.edge_index)).backward()
        optimizer.step()

    return step


def epochs(root, name):
    data = load(root, name) if name == 'Cora' else fixed_split(root, name)[0]
    split = RandomLinkSplit(
        0.05, 0.1, True, split_labels=True, add_negative_train_samples=False
    )
    data = split(NormalizeFeatures()(data))[0]
    edges = data.pos_edge_label_index
    cutoffs = CutoffDecoder(WIDTH), CutoffDecoder(WIDTH)
    steps = [
        epoch(data, None, lambda m, z: z.square().mean()),
        epoch(data, None, lambda m, z: m.recon_loss(z, edges)),
        epoch(data, cutoffs[0], lambda m, z: m.recon_loss(z, edges)),
        epoch(
            data, cutoffs[1], lambda m, z: sampled_loss(m.decoder, z, edges)
        ),
    ]
    return {'seconds': race(*steps, turn=0.2, rounds=10)}


@table('speed')
def whole_epochs(run):
    yield 'ms', 'Encoder alone', 'Stock', 'Cutoff', 'And `sampled_loss`'
    for found in run(epochs, name=['Cora', 'HeaRT/PubMed']):
        times = (f'{1e3 * x:.1f}' for x in found['seconds'])
        yield found['name'].removeprefix('HeaRT/'), *times
