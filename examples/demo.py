"""Trains one GAE with two decoders, and draws the graphs that they decode."""

import argparse
from pathlib import Path

import networkx as nx
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch_geometric.nn import GAE, GCN, InnerProductDecoder
from tqdm.auto import trange

from pyg_cutoff_decoders import (
    CutoffDecoder,
    all_pairs_loss,
    decode_edges,
    reconstruction_report,
)

CHANNELS = 8


def train(graph: nx.Graph, decoder: torch.nn.Module, steps: int, label: str):
    """Returns the decoded graph's edges, and its report."""
    torch.manual_seed(0)
    edge_index = torch.tensor(list(graph.to_directed().edges)).t()
    x = torch.eye(len(graph))
    model = GAE(GCN(len(graph), 32, 2, CHANNELS, cached=True), decoder=decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with trange(steps + 1, desc=label, leave=False) as bar:
        for step in bar:
            z = model.encode(x, edge_index)
            if step % 25 == 0 or step == steps:
                report = reconstruction_report(decoder, z, edge_index)
                bar.set_postfix(wrong_pairs=report.wrong_pairs)
                if report.exact or step == steps:
                    break
            optimizer.zero_grad()
            all_pairs_loss(decoder, z, edge_index).backward()
            optimizer.step()
    print(f'{label}: {report.wrong_pairs:,} wrong pairs after {step:,} steps')
    return nx.Graph(decode_edges(decoder, z).t().tolist()), report


def draw(axes, graph: nx.Graph, decoded: nx.Graph, pos: dict, title: str):
    true, found = ({frozenset(e) for e in g.edges} for g in (graph, decoded))
    for edges, color, width in [
        (found - true, '#d55e0066', 0.6),
        (found & true, '#222222', 1.0),
        (true - found, '#0072b2', 2.0),
    ]:
        lines = [(pos[u], pos[v]) for u, v in edges]
        axes.add_collection(
            LineCollection(lines, colors=color, linewidths=width)
        )
    axes.scatter(*zip(*pos.values(), strict=True), s=12, c='#222222', zorder=3)
    axes.set_title(title)
    axes.set_axis_off()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--out', type=Path, default=Path('out/demo.png'))
    parser.add_argument('--steps', type=int, default=1500)
    args = parser.parse_args()

    karate = nx.karate_club_graph()
    grid = nx.convert_node_labels_to_integers(
        nx.grid_2d_graph(10, 10), label_attribute='xy'
    )
    graphs = [
        ('Karate club', karate, nx.kamada_kawai_layout(karate, weight=None)),
        ('10×10 grid', grid, dict(grid.nodes(data='xy'))),
    ]
    figure = Figure(figsize=(10.5, 7), layout='constrained')
    for row, (name, graph, pos) in zip(
        figure.subplots(2, 3), graphs, strict=True
    ):
        draw(row[0], graph, graph, pos, name)
        decoders = InnerProductDecoder(), CutoffDecoder(CHANNELS)
        for axes, decoder in zip(row[1:], decoders, strict=True):
            kind = type(decoder).__name__
            decoded, report = train(
                graph, decoder, args.steps, f'{name}, {kind}'
            )
            draw(
                axes,
                graph,
                decoded,
                pos,
                f'{kind}\n{report.wrong_pairs:,} wrong pairs',
            )
    figure.supxlabel('Black: right. Orange: false edge. Blue: missing edge.')
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=90)
    print(f'Saved {args.out}')


if __name__ == '__main__':
    main()
