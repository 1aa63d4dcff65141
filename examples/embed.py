"""Embeds a graph exactly, saves the embedding, and draws what it decodes."""

import argparse
from pathlib import Path

import networkx as nx
from matplotlib.figure import Figure
from torch_geometric.utils import from_networkx

from pyg_cutoff_decoders import GraphEmbedding, bounds, embed
from pyg_cutoff_decoders.plots import plot_reconstruction

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--out', type=Path, default=Path('out'))
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

data = from_networkx(nx.hexagonal_lattice_graph(7, 8))
print(bounds.lower_bound(data))
embed(data).save(args.out / 'embedding.pt')
smallest = GraphEmbedding.load(args.out / 'embedding.pt')
too_narrow = embed(data, channels=smallest.channels - 1)

figure = Figure(figsize=(10.5, 4), layout='constrained')
first, second, third = figure.subplots(1, 3)
for e, axes in (smallest, (first, second)), (too_narrow, (None, third)):
    print(e)
    plot_reconstruction(
        e.decoder, e.z, data.edge_index, pos=data.pos, axes=axes
    )
    axes[1].set_title(f'Decoded from {e.channels} floats a node')
figure.savefig(args.out / 'embed.png', dpi=90)
print(f'Saved {args.out / "embed.png"}')
