"""The share of unseen graphs that an autoencoder gives back exactly."""

import gzip
import json
import time
import warnings
from statistics import mean

import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, InnerProductDecoder
from torch_geometric.utils import (
    to_dense_adj,
    to_scipy_sparse_matrix,
    to_undirected,
)

from examples import molecules as example
from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    GraphiteDecoder,
    MultiPivotDecoder,
    bounds,
    decode_edges,
    reconstruction_report,
)
from pyg_cutoff_decoders.models import ResidualEncoder, train_reconstruction
from pyg_cutoff_decoders.transforms import AddNodePositions

from .common import arguments, header, row, run_parts, spread
from .jobs import product, run_jobs, select

DECODERS = {
    'stock': InnerProductDecoder,
    'cutoff': lambda: CutoffDecoder(16),
    'bias': lambda: CutoffDecoder(16, cone=False, learn_weight=False),
    'pivots': lambda: MultiPivotDecoder(16),
    'complex': ComplexInnerProductDecoder,
    'graphite': lambda: GraphiteDecoder(16),
    'graphite-cutoff': lambda: GraphiteDecoder(16, decoder=CutoffDecoder(16)),
}
#: The decoders without a bias get a threshold, tuned on the training graphs.
TUNED = 'stock', 'pivots', 'complex', 'graphite'


def split(root, name):
    """Returns the training and the test graphs, and the most nodes of one
    that does not count as large."""
    if name == 'PROTEINS':
        graphs = TUDataset(root / 'TUDataset', name)
        seeded = torch.Generator().manual_seed(0)
        graphs = list(graphs[torch.randperm(len(graphs), generator=seeded)])
        return graphs[:-200], graphs[-200:], 60
    graphs = []
    with gzip.open(root / 'NCI.jsonl.gz') as file:
        for molecule in map(json.loads, file):
            x = F.one_hot(torch.tensor(molecule['atoms']), 9).float()
            bonds = torch.tensor(molecule['bonds']).T
            types = F.one_hot(bonds[2], 4)
            graphs.append(Data(x, *to_undirected(bonds[:2], types)))
    return graphs[:-500], graphs[-500:], 24


def shuffled(data):
    order = torch.randperm(data.num_nodes)
    return Data(data.x[order], order.argsort()[data.edge_index])


def add_eigenvectors(data):
    """Appends 16 eigenvectors of the Laplacian, or as many as there are."""
    a = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
    vectors = torch.linalg.eigh(a.sum(dim=1).diag() - a)[1][:, 1:17]
    vectors = F.pad(vectors * len(a) ** 0.5, (0, 16 - vectors.size(1)))
    return Data(torch.cat([data.x, vectors], dim=1), data.edge_index)


def share(flags):
    return flags.float().mean().item()


def autoencode(root, name, decoder, positions, seed):
    torch.manual_seed(seed)
    train, test, small = split(root, name)
    tests = {'all': test, 'shuffled': [shuffled(data) for data in test]}
    tests['large'] = [data for data in test if data.num_nodes > small]
    if name == 'NCI':  # Its first four elements are those of ZINC.
        tests['ZINC'] = [
            Data(F.pad(data.x, (0, 5)), data.edge_index)
            for data in TUDataset(root / 'TUDataset', 'ZINC_gt36')
        ]
    transform = AddNodePositions() if positions else lambda data: data
    transform = add_eigenvectors if positions == 'Laplacian' else transform
    train = [transform(Data(data.x, data.edge_index)) for data in train]
    encoder = ResidualEncoder(train[0].num_features, 16)
    model, start = GAE(encoder, DECODERS[decoder]()), time.process_time()
    warnings.filterwarnings('ignore', 'No exact reconstruction')
    loader = DataLoader(train, batch_size=32, shuffle=True)
    train_reconstruction(model, loader, progress=False)
    result = {'seconds': time.process_time() - start, 'threshold': 0.0}
    if decoder in TUNED:
        result['threshold'] = example.best_threshold(model, train)
    for key, graphs in tests.items():
        batch = Batch.from_data_list([transform(data) for data in graphs])
        z = model.encode(batch.x, batch.edge_index)
        report = reconstruction_report(
            model.decoder, z, batch, logit_threshold=result['threshold']
        )
        result[key] = share(torch.tensor([x.exact for x in report.per_graph]))
        result[f'F1 {key}'] = report.f1
    return result


def bond_types(root, decoder, seed):
    torch.manual_seed(seed)
    train, test = ([*map(example.prepare, x)] for x in split(root, 'NCI')[:2])
    model = example.fit(DECODERS[decoder](), train, steps=5000)
    threshold = example.best_threshold(model, train) if decoder in TUNED else 0
    exact, with_bonds = example.evaluate(model, test, threshold)
    return {'edges': share(exact), 'edges and bond types': share(with_bonds)}


def from_prior(root, decoder, seed):
    """Draws a graph of each test molecule's size from a VGAE's prior."""
    torch.manual_seed(seed)
    train, test = ([*map(example.prepare, x)] for x in split(root, 'NCI')[:2])
    model = example.fit(DECODERS[decoder](), train, 5000, variational=True)
    threshold = example.best_threshold(model, train) if decoder in TUNED else 0

    def plausible(edges, n):
        graph = to_scipy_sparse_matrix(edges, num_nodes=n)
        return connected_components(graph)[0] == 1 and graph.sum(0).max() <= 4

    real, drawn = [], []
    for data in test:
        z = torch.randn(data.num_nodes, 16)
        edges = decode_edges(model.decoder, z, logit_threshold=threshold)
        real.append(bool(plausible(data.edge_index, len(z))))
        drawn.append(bool(plausible(edges, len(z))))
    return {'real': mean(real), 'drawn': mean(drawn)}


def table(args, function, columns, usual, **fixed):
    """Runs each decoder with each seed, and prints a row for each decoder."""
    decoders = args.decoders or usual
    choices = {key: [value] for key, value in fixed.items()}
    jobs = product(seed=range(args.seeds), decoder=decoders, **choices)
    results = run_jobs(args, function, jobs)
    header('Decoder', *columns)
    for decoder in decoders:
        found = {x: select(results, x, decoder=decoder) for x in columns}
        row(decoder, *(
            spread(values, 1, 0) if key == 'seconds' else spread(values)
            for key, values in found.items()
        ))  # fmt: skip


def nci(args):
    columns = 'all', 'large', 'shuffled', 'ZINC', 'seconds'
    table(args, autoencode, columns, DECODERS, name='NCI', positions=True)


def without_positions(args):
    test = split(args.root, 'NCI')[1]
    free = torch.tensor(
        [not bounds.inseparable_pairs(x).numel() for x in test]
    )
    print(f'Symmetry lets at most {share(free):.1%} be exact.\n')
    usual, columns = ['stock', 'cutoff'], ['all', 'large']
    table(args, autoencode, columns, usual, name='NCI', positions=False)


def laplacian(args):
    usual, columns = ['stock', 'cutoff'], ['all', 'large', 'shuffled', 'ZINC']
    table(args, autoencode, columns, usual, name='NCI', positions='Laplacian')


def bonds(args):
    columns = 'edges', 'edges and bond types'
    table(args, bond_types, columns, ['stock', 'cutoff'])


def prior(args):
    """The share that is connected, with at most four neighbours an atom."""
    table(args, from_prior, ['real', 'drawn'], ['stock', 'cutoff'])


def proteins(args):
    usual, columns = ['stock', 'cutoff'], ['all', 'large', 'F1 all', 'seconds']
    table(args, autoencode, columns, usual, name='PROTEINS', positions=True)


if __name__ == '__main__':
    parts = {
        f.__name__: f
        for f in (nci, without_positions, laplacian, bonds, prior, proteins)
    }
    parser = arguments(__doc__, parts)
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--decoders', nargs='+', choices=list(DECODERS))
    run_parts(parser, parts)
