"""Trains one GAE with two decoders, and draws the graphs that they decode."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GAE, GCN, InnerProductDecoder

from pyg_cutoff_decoders import CutoffDecoder, graphs
from pyg_cutoff_decoders.models import train_reconstruction
from pyg_cutoff_decoders.plots import plot_reconstruction

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--out', type=Path, default=Path('out/demo.png'))
parser.add_argument('--steps', type=int, default=1500)
args = parser.parse_args()

figure = Figure(figsize=(10.5, 7.5), layout='constrained')
tasks = {'Karate club': KarateClub()[0], '10×10 grid': graphs.grid([10, 10])}
for row, (name, data) in zip(
    figure.subplots(2, 3), tasks.items(), strict=True
):
    data.x = torch.eye(data.num_nodes)
    for axes, decoder in [
        ((row[0], row[1]), InnerProductDecoder()),
        ((None, row[2]), CutoffDecoder(8)),
    ]:
        torch.manual_seed(0)
        model = GAE(GCN(data.num_nodes, 32, 2, 8, cached=True), decoder)
        report, history = train_reconstruction(
            model, data, steps=args.steps, pos_weight='balanced', progress=True
        )
        kind, wrong = type(decoder).__name__, report.wrong_pairs
        print(
            f'{name}, {kind}: {wrong:,} wrong pairs after '
            f'{history["step"][-1]:,} steps'
        )
        z = model.encode(data.x, data.edge_index)
        plot_reconstruction(
            decoder, z, data.edge_index, pos=data.pos, axes=axes
        )
        axes[1].set_title(kind)
    row[0].set_title(name)

args.out.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out, dpi=90)
print(f'Saved {args.out}')
