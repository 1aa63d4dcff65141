"""The share of unseen molecules that an autoencoder gives back exactly."""

import gzip
import json
import warnings
from statistics import mean

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE
from torch_geometric.utils import to_undirected

from examples.molecules import best_threshold
from pyg_cutoff_decoders import bounds, reconstruction_report
from pyg_cutoff_decoders.models import ResidualEncoder, train_reconstruction
from pyg_cutoff_decoders.transforms import AddNodePositions

from .links import DECODERS, WIDTH
from .tables import percent, select, spread, table


def split(root):
    """Returns the training molecules, and the last 500 for the test."""
    graphs = []
    with gzip.open(root / 'NCI.jsonl.gz') as file:
        for molecule in map(json.loads, file):
            x = F.one_hot(torch.tensor(molecule['atoms']), 9).float()
            bonds = torch.tensor(molecule['bonds']).T
            graphs.append(Data(x, to_undirected(bonds[:2])))
    return graphs[:-500], graphs[-500:]


def shares(graphs, flags):
    large = [x for g, x in zip(graphs, flags, strict=True) if len(g.x) > 24]
    return {'all': mean(flags), 'large': mean(large)}


def autoencode(root, decoder, positions, seed):
    train, test = split(root)
    if positions:
        train = [AddNodePositions()(data) for data in train]
        test = [AddNodePositions()(data) for data in test]
    encoder = ResidualEncoder(train[0].num_features, WIDTH)
    model = GAE(encoder, DECODERS[decoder]())
    warnings.filterwarnings('ignore', 'No exact reconstruction')
    loader = DataLoader(train, batch_size=32, shuffle=True)
    train_reconstruction(model, loader, progress=False)
    # The stock decoder has no bias, so a threshold stands in for one.
    threshold = best_threshold(model, train) if decoder == 'stock' else 0.0
    batch = Batch.from_data_list(test)
    z = model.encode(batch.x, batch.edge_index)
    report = reconstruction_report(
        model.decoder, z, batch, logit_threshold=threshold
    )
    return shares(test, [own.exact for own in report.per_graph])


def symmetry_bound(root):
    test = split(root)[1]
    free = [bounds.inseparable_pairs(data).numel() == 0 for data in test]
    return shares(test, free)


@table('results')
def unseen_molecules(run):
    yield 'Exact, %', 'Stock', 'Cutoff'
    placed = run(autoencode, seed=range(3), decoder=DECODERS, positions=[True])
    bare = run(autoencode, seed=[0], decoder=DECODERS, positions=[False])
    bound = percent(select(run(symmetry_bound), 'all'))
    for name, found, field in [
        ('With `AddNodePositions`', placed, 'all'),
        ('The same, over 24 atoms', placed, 'large'),
        (f'Without it (symmetry allows {bound})', bare, 'all'),
    ]:
        cells = (select(found, field, decoder=x) for x in DECODERS)
        yield name, *map(spread, cells)
