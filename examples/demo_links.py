"""Hides some edges of two small graphs, and sees who finds them again."""

import argparse
from pathlib import Path

import networkx as nx
import torch
from matplotlib.figure import Figure
from torch_geometric import seed_everything
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import from_networkx, to_networkx

from pyg_cutoff_decoders import LinkPredictor, PathDecoder, fit_links

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--out', type=Path, default=Path('out/links.png'))
args = parser.parse_args()


def stock(train) -> LinkPredictor:
    x = torch.eye(train.num_nodes)
    edges = train.edge_index
    model = GAE(GCN(len(x), 32, 2, 16))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        z = model.encode(x, edges)
        model.recon_loss(z, edges).backward()
        optimizer.step()
    return LinkPredictor(model.decoder, z, train)


def adamic_adar(train) -> LinkPredictor:
    counts = PathDecoder(train, heuristic='adamic_adar')
    return LinkPredictor(counts, None, train)


METHODS = {
    'Stock decoder': stock,
    'Adamic-Adar': adamic_adar,
    'fit_links': fit_links,
}


def compare(title: str, graph: nx.Graph, layout: dict, axes) -> None:
    seed_everything(0)
    split = RandomLinkSplit(0, 0.2, True, split_labels=True)
    train, _, test = split(from_networkx(graph))
    held, others = test.pos_edge_label_index, test.neg_edge_label_index
    hidden = nx.Graph(held.T.tolist())
    pos = [layout[node] for node in graph]
    shown = to_networkx(train, to_undirected=True)
    print(f'\n{title}, {held.size(1)} hidden edges')
    print(f'{"":14}  AUC   MRR  Hits@10')
    for ax, (name, method) in zip(axes, METHODS.items(), strict=True):
        predictor = method(train)
        auc = predictor.evaluate(held, neg_edge_index=others).auc
        found = predictor.evaluate(held, k=10)
        auc, mrr, hits = (100 * x for x in (auc, found.mrr, found.hits[10]))
        print(f'{name:14}{auc:5.1f}{mrr:6.1f}{hits:9.1f}')
        best = [(node, predictor.suggest(node, 1)[0][0]) for node in hidden]
        right = [hidden.has_edge(*pair) for pair in best]
        colours = ['tab:green' if x else 'tab:red' for x in right]
        nx.draw(shown, pos, ax, node_size=9, node_color='0.3', edge_color='.9')
        nx.draw_networkx_edges(shown, pos, best, 1.6, colours, ax=ax)
        ax.set_title(f'{name}: {sum(right)} of {len(right)}')


figure = Figure(figsize=(12, 8.4), layout='constrained')
figure.suptitle('Best suggestions: a hidden edge (green), or not (red)')
top, bottom = figure.subplots(2, 3)
# The first has no triangles. The second is so full of them, and so small, that
# counting them is hard to beat.
grid = nx.grid_2d_graph(12, 12)
compare('A grid', grid, {node: node for node in grid}, top)
novel = nx.Graph(nx.les_miserables_graph().edges)
layout = nx.spring_layout(novel, k=0.4, seed=0)
compare('Les Misérables', novel, layout, bottom)

args.out.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out, dpi=90)
print(f'Saved {args.out}')
