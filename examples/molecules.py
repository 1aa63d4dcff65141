"""Autoencodes molecules with their bond types, and draws unseen ones beside
what the stock decoder and the cutoff give back."""

import argparse
import random
from itertools import chain, islice, repeat
from pathlib import Path

import networkx as nx
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, MLP, VGAE, InnerProductDecoder
from torch_geometric.utils import (
    coalesce,
    from_networkx,
    remove_self_loops,
    scatter,
    to_dense_adj,
)

from pyg_cutoff_decoders import (
    CutoffDecoder,
    all_pairs_loss,
    decode_edges,
    reconstruction_report,
)
from pyg_cutoff_decoders.models import ResidualEncoder
from pyg_cutoff_decoders.plots import plot_reconstruction
from pyg_cutoff_decoders.transforms import AddNodePositions


def made_up_molecule(rng: random.Random) -> Data:
    """Returns a tree of atoms and rings, with three types of bond."""
    graph, size = nx.empty_graph(1), rng.randint(6, 28)
    while (new := len(graph)) < size:
        old = rng.choice([v for v, degree in graph.degree if degree < 3])
        if rng.random() < 0.2:
            nx.add_cycle(graph, range(new, new + rng.choice([5, 6])), bond=2)
        double = new not in graph and graph.degree(old) == 1
        graph.add_edge(old, new, bond=int(double and rng.random() < 0.2))
    data = from_networkx(graph)
    bonds = F.one_hot(data.bond, 3)
    return Data(edge_index=data.edge_index, edge_attr=bonds, num_nodes=new)


def prepare(data: Data) -> Data:
    """Gives each atom its position, and its number of bonds of each type."""
    bonds, n = data.edge_attr, data.num_nodes
    if bonds is None:
        bonds = torch.ones(data.num_edges, 1)
    edges, bonds = remove_self_loops(data.edge_index, bonds.float())
    edges, bonds = coalesce(edges, bonds, n, reduce='max')
    x = scatter(bonds, edges[0], dim_size=n)
    x = x if data.x is None else torch.cat([data.x, x], dim=1)
    return AddNodePositions()(Data(x, edges, bond=bonds.argmax(dim=1)))


def bond_logits(model: GAE, z: torch.Tensor, edges: torch.Tensor):
    a, b = z[edges[0]], z[edges[1]]
    return model.head(torch.cat([a + b, a * b], dim=1))


def fit(decoder, graphs: list[Data], steps: int, variational=False) -> GAE:
    """Without bond types, `train_reconstruction(model, loader)` does this."""
    width = graphs[0].num_features
    encoder = ResidualEncoder(width, 16, variational=variational)
    model = (VGAE if variational else GAE)(encoder, decoder)
    num_types = 1 + int(torch.cat([data.bond for data in graphs]).max())
    model.head = MLP([32, 64, num_types], norm=None)
    optimizer = torch.optim.Adam(model.parameters(), 0.003, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 2 - 2 * step / steps)
    )
    loader = DataLoader(graphs, batch_size=32, shuffle=True)
    for batch in islice(chain.from_iterable(repeat(loader)), steps):
        z = model.encode(batch.x, batch.edge_index)
        loss = all_pairs_loss(decoder, z, batch, pos_weight=3)
        logits = bond_logits(model, z, batch.edge_index)
        loss = loss + 0.1 * F.cross_entropy(logits, batch.bond)
        if variational:
            loss = loss + 1e-4 * model.kl_loss()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def best_threshold(model: GAE, graphs: list[Data]) -> float:
    """Returns the threshold at which most of the graphs are exact."""
    ranges = []
    for data in graphs:
        z = model.encode(data.x, data.edge_index)
        logits = model.decoder.forward_all(z, sigmoid=False)
        is_edge = to_dense_adj(data.edge_index, max_num_nodes=len(z))[0] > 0
        low = logits.masked_fill(is_edge, -1e9).fill_diagonal_(-1e9).max()
        ranges.append((low, logits.masked_fill(~is_edge, 1e9).min()))
    low, high = torch.tensor(ranges).T
    tried = (low + high) / 2
    exact = (low <= tried[:, None]) & (tried[:, None] < high)
    return float(tried[exact.sum(dim=1).argmax()])


@torch.no_grad()
def evaluate(model: GAE, graphs: list[Data], threshold: float = 0.0):
    """Returns which graphs are exact, and which with all bond types too."""
    batch = Batch.from_data_list(graphs)
    z, decoder = model.encode(batch.x, batch.edge_index), model.decoder
    report = reconstruction_report(
        decoder, z, batch, logit_threshold=threshold
    )
    exact = torch.tensor([own.exact for own in report.per_graph])

    edges = decode_edges(
        decoder, z, batch=batch.batch, logit_threshold=threshold
    )
    bond = bond_logits(model, z, edges).argmax(dim=1)
    # The decoded edges of an exact graph are its own, in the same order.
    owner, true_owner = batch.batch[edges[0]], batch.batch[batch.edge_index[0]]
    wrong = bond[exact[owner]] != batch.bond[exact[true_owner]]
    with_bonds = exact.clone()
    with_bonds[owner[exact[owner]][wrong]] = False
    return exact, with_bonds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--dataset', help='a TUDataset (default: made up)')
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--out', type=Path, default=Path('out/molecules.png'))
    parser.add_argument('--graphs', type=int, default=2000, help='if made up')
    parser.add_argument('--steps', type=int, default=1500)
    parser.add_argument('--variational', action='store_true')
    args = parser.parse_args()

    rng = random.Random(0)
    if args.dataset is None:
        graphs = [made_up_molecule(rng) for _ in range(args.graphs)]
    else:
        graphs = TUDataset(args.root / 'TUDataset', args.dataset)
    graphs = [prepare(data) for data in graphs]
    rng.shuffle(graphs)
    num_test = max(3, len(graphs) // 8)
    train, test = graphs[:-num_test], graphs[-num_test:]
    by_size = sorted(test, key=lambda data: data.num_nodes)
    shown = [by_size[int(share * num_test)] for share in (0.5, 0.75, 0.95)]

    figure = Figure(figsize=(10, 9.5), layout='constrained')
    axes = figure.subplots(3, 3)
    for column, decoder in (1, InnerProductDecoder()), (2, CutoffDecoder(16)):
        torch.manual_seed(0)
        model = fit(decoder, train, args.steps, args.variational)
        # The stock decoder has no bias, so a threshold stands in for one.
        threshold = best_threshold(model, train[:1000]) if column == 1 else 0
        exact, with_bonds = evaluate(model, test, threshold)
        name = type(decoder).__name__
        print(
            f'{name}: {exact.float().mean():.1%} of {num_test} unseen graphs '
            f'are exact, {with_bonds.float().mean():.1%} with all bond types'
        )
        for row, data in zip(axes, shown, strict=True):
            plot_reconstruction(
                decoder,
                model.encode(data.x, data.edge_index),
                data,
                logit_threshold=threshold,
                axes=(row[0] if column == 1 else None, row[column]),
            )
            row[column].set_title(name)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=80)
    print(f'Saved {args.out}')


if __name__ == '__main__':
    main()
