"""Hides some edges of a small graph, and sees who finds them again."""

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

seed_everything(0)
data = from_networkx(nx.Graph(nx.les_miserables_graph().edges))
train, _, test = RandomLinkSplit(0, 0.2, True, split_labels=True)(data)
edges, held, n = train.edge_index, test.pos_edge_label_index, data.num_nodes

model = GAE(GCN(n, 32, 2, 16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(200):
    optimizer.zero_grad()
    z = model.encode(torch.eye(n), edges)
    model.recon_loss(z, edges).backward()
    optimizer.step()
counts = PathDecoder(train, heuristic='adamic_adar')
predictors = {
    'Stock decoder': LinkPredictor(model.decoder, z, train),
    'Adamic-Adar': LinkPredictor(counts, None, train),
    'fit_links': fit_links(train),
}

graph, hidden = (
    to_networkx(train, to_undirected=True),
    nx.Graph(held.T.tolist()),
)
pos = nx.spring_layout(to_networkx(data, to_undirected=True), k=0.4, seed=0)
figure = Figure(figsize=(12, 4.4), layout='constrained')
figure.suptitle('Best suggestions: a hidden edge (green), or not (red)')
print(f'Les Misérables, {held.size(1)} hidden edges')
print(f'{"":14}  AUC   MRR  Hits@10')
for ax, (name, predictor) in zip(
    figure.subplots(1, 3), predictors.items(), strict=True
):
    auc = predictor.evaluate(
        held, neg_edge_index=test.neg_edge_label_index
    ).auc
    found = predictor.evaluate(held, k=10)
    auc, mrr, hits = (100 * x for x in (auc, found.mrr, found.hits[10]))
    print(f'{name:14}{auc:5.1f}{mrr:6.1f}{hits:9.1f}')
    best = [(node, predictor.suggest(node, 1)[0][0]) for node in hidden]
    right = [hidden.has_edge(*pair) for pair in best]
    colours = ['tab:green' if x else 'tab:red' for x in right]
    nx.draw(graph, pos, ax, node_size=12, node_color='0.3', edge_color='0.88')
    nx.draw_networkx_edges(graph, pos, best, 1.6, colours, ax=ax)
    ax.set_title(f'{name}: {sum(right)} of {len(right)}')

args.out.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out, dpi=90)
print(f'Saved {args.out}')
