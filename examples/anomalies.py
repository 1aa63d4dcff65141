"""Plants odd nodes and spurious edges in a graph, and finds them again.

Each figure is an AUC: the chance that a planted item scores above a real one.
"""

import argparse
from pathlib import Path

import networkx as nx
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.nn import GAE, GCN, InnerProductDecoder
from torch_geometric.utils import (
    degree,
    from_networkx,
    negative_sampling,
    to_undirected,
)

from pyg_cutoff_decoders import (
    CutoffDecoder,
    PathDecoder,
    all_pairs_loss,
    squared_loss,
)


def made_up_graph() -> Data:
    """Returns points that are joined if they are near, with noisy features."""
    graph = from_networkx(nx.random_geometric_graph(600, 0.07, seed=0))
    x = (graph.pos @ torch.randn(2, 32) * 8).sin() + torch.randn(600, 32)
    return Data(x, graph.edge_index)


def train(decoder, x, edge_index, loss_function, epochs: int):
    """Returns the embeddings of a GAE with this decoder."""
    model = GAE(GCN(x.size(1), 32, 2, 16, cached=True), decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        optimizer.zero_grad()
        z = model.encode(x, edge_index)
        loss_function(decoder, z, edge_index).backward()
        optimizer.step()
    return model.eval().encode(x, edge_index).detach()


def odd_nodes(data: Data, epochs: int) -> dict[str, float]:
    """Joins 3% of the nodes into cliques of ten."""
    n = data.num_nodes
    odd = torch.randperm(n)[: max(1, round(0.003 * n)) * 10]
    cliques = [torch.combinations(nodes).T for nodes in odd.split(10)]
    edges = to_undirected(torch.cat([data.edge_index, *cliques], dim=1))
    scores = {'degree': degree(edges[0], n)}
    for decoder in InnerProductDecoder(), CutoffDecoder(16):
        z = train(decoder, data.x, edges, squared_loss, epochs)
        error = squared_loss(decoder, z, edges, reduction='node')
        scores[type(decoder).__name__] = error.detach()
    is_odd = torch.isin(torch.arange(n), odd)
    return {name: roc_auc_score(is_odd, x) for name, x in scores.items()}


def spurious_edges(data: Data, epochs: int) -> dict[str, float]:
    """Adds a random edge for every ten real ones."""
    n, real = data.num_nodes, data.edge_index
    fake = negative_sampling(
        real, n, data.num_edges // 10, force_undirected=True
    )
    edges, logits = torch.cat([real, fake], dim=1), {}
    for decoder in InnerProductDecoder(), CutoffDecoder(16):
        z = train(decoder, data.x, edges, all_pairs_loss, epochs)
        logits[type(decoder).__name__] = decoder(z, edges, sigmoid=False)
    # These score each edge as if it were not there, and need no encoder.
    for heuristic in 'adamic_adar', None:
        decoder = PathDecoder(edges, n, heuristic=heuristic)
        name = heuristic or 'PathDecoder'
        logits[name] = decoder(None, edges, sigmoid=False)
    is_fake = torch.arange(edges.size(1)) >= data.num_edges
    return {k: roc_auc_score(is_fake, -x.detach()) for k, x in logits.items()}


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--dataset', help='such as Cora (default: made up)')
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--epochs', type=int, default=200)
    args = parser.parse_args()

    torch.manual_seed(0)
    if args.dataset is None:
        data = made_up_graph()
    else:
        data = datasets.Planetoid(args.root / 'Planetoid', args.dataset)[0]
    for task in odd_nodes, spurious_edges:
        for name, auc in task(data, args.epochs).items():
            print(f'{task.__name__}, {name}: {auc:.3f}')
