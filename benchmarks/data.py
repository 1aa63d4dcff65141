"""The graphs of the benchmarks. ``README.md`` here has the layout of the
data root, and the sources."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.datasets import Actor, Planetoid, TUDataset
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_cutoff_decoders import EdgeSet, graphs

SYNTHETIC = {
    '8×8×2 grid': lambda: graphs.grid([8, 8, 2]),
    '27×27 grid': lambda: graphs.grid([27, 27]),
    '3×3×3×3 grid': lambda: graphs.grid([3, 3, 3, 3]),
    'Chain of 6-cycles': lambda: graphs.chain_of_cycles([6] * 140),
    'Mixed chain': lambda: graphs.chain_of_cycles(
        [4] * 45 + [6] * 80 + [12] * 45
    ),
}
#: The cutoff paper takes the graphs with more nodes than this.
MOLECULES = {'QM9_gt27': 27, 'ZINC_gt36': 36, 'ENZYMES': 40, 'PROTEINS': 60}


def features(file) -> torch.Tensor:
    parts = file['x_data'], file['x_indices'], file['x_indptr']
    return torch.from_numpy(
        csr_array(parts, file['x_shape']).toarray()
    ).float()


def load(root: Path, name: str) -> Data:
    """An undirected graph, with its features and labels if it has any."""
    if name in SYNTHETIC:
        return SYNTHETIC[name]()
    if name in ('Cora', 'CiteSeer'):
        return Planetoid(root / 'Planetoid', name)[0]
    if name == 'Actor':
        data = Actor(root / 'Actor')[0]
    elif name.startswith(('chameleon', 'squirrel')):
        file = np.load(root / 'heterophilous' / f'{name}.npz')
        x, edges = (torch.tensor(file[k]) for k in ('node_features', 'edges'))
        data = Data(x, edges.T)
    elif name == 'Amazon-Photo':
        file = np.load(root / f'{name}.npz')
        data = Data(features(file), torch.from_numpy(file['edges']).long())
    else:
        path = root / 'edge_lists' / f'{name}.txt.gz'
        edges = torch.from_numpy(np.loadtxt(path, dtype=np.int64))
        data = Data(edge_index=edges.T, num_nodes=int(edges.max()) + 1)
    data.edge_index = to_undirected(remove_self_loops(data.edge_index)[0])
    return data


def fixed_split(root: Path, name: str) -> tuple[Data, dict[str, torch.Tensor]]:
    """The training graph of HeaRT or OGB, and the split's lists of pairs."""
    file = np.load(root / f'{name}.npz')
    pairs = {
        key: torch.from_numpy(file[key]).long()
        for key in file
        if not key.startswith('x_')
    }
    x = features(file) if 'x_data' in file else None
    n = int(pairs['train'].max()) + 1 if x is None else len(x)
    return Data(x, to_undirected(pairs['train']), num_nodes=n), pairs


def molecules(root: Path) -> list[Data]:
    """The 491 large molecules, without features."""
    return [
        Data(edge_index=data.edge_index, num_nodes=data.num_nodes, source=name)
        for name, size in MOLECULES.items()
        for data in TUDataset(root / 'TUDataset', name)
        if data.num_nodes > size
    ]


def gowalla(root: Path) -> tuple[torch.Tensor, torch.Tensor, tuple[int, int]]:
    """LightGCN's training and test pairs, and the users and the items."""
    parts = []
    for name in 'train', 'test':
        with gzip.open(root / f'recommendation/Gowalla/{name}.txt.gz') as file:
            lines = [[*map(int, line.split())] for line in file]
        parts.append(
            torch.tensor([(u, i) for u, *rest in lines for i in rest]).T
        )
    users, items = (torch.cat(parts, dim=1).amax(dim=1) + 1).tolist()
    return parts[0], parts[1], (users, items)


def ratings(root: Path) -> pd.DataFrame:
    """MovieLens's table."""
    path = root / 'tables/ml-latest-small/ratings.tsv.xz'
    return pd.read_csv(path, sep='\t', names=['user', 'film', 'stars', 'time'])


def triples(root: Path, name: str) -> list[EdgeSet]:
    """A knowledge graph's training, validation and test triples."""
    folder = root / 'knowledge_graphs' / name
    parts = [
        torch.from_numpy(np.loadtxt(folder / f'{part}.txt.gz', np.int64)).T
        for part in ('train', 'valid', 'test')
    ]
    size = int(torch.cat(parts, dim=1)[::2].max()) + 1
    return [EdgeSet(x[::2], size, edge_type=x[1]) for x in parts]
