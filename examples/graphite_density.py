"""Density estimation on a family of small graphs, and new graphs from it."""

import argparse
import copy
import math
import random
from pathlib import Path

import networkx as nx
import torch
from matplotlib.figure import Figure
from torch.distributions import Normal
from torch_geometric import seed_everything
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAE, VGAE, GCNConv, InnerProductDecoder
from torch_geometric.utils import from_networkx, scatter

from pyg_cutoff_decoders import (
    CutoffDecoder,
    GraphiteDecoder,
    all_pairs_loss,
    sample_edges,
)
from pyg_cutoff_decoders.plots import plot_graph


def ego(n: int) -> nx.Graph:
    graph = nx.gnp_random_graph(n, 0.5)
    return nx.ego_graph(graph, max(graph, key=graph.degree))


FAMILIES = {
    'erdos_renyi': lambda n: nx.gnp_random_graph(n, 0.5),
    'ego': ego,
    'regular': lambda n: nx.random_regular_graph(4, n),
    'geometric': lambda n: nx.random_geometric_graph(n, 0.5),
    'power_law_tree': lambda n: nx.random_powerlaw_tree(n, 3, tries=10**5),
    'barabasi_albert': lambda n: nx.barabasi_albert_graph(n, 4),
}
DECODERS = {
    'plain': InnerProductDecoder,
    'graphite': lambda: GraphiteDecoder(16),
    'cutoff': lambda: GraphiteDecoder(16, decoder=CutoffDecoder(16)),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--family', default='geometric', choices=FAMILIES)
parser.add_argument('--model', default='graphite', choices=DECODERS)
parser.add_argument('--autoencoder', action='store_true', help='not a VAE')
parser.add_argument('--epochs', type=int, default=500)
parser.add_argument('--samples', type=int, default=100)
parser.add_argument('--seed', type=int, default=0)
parser.add_argument('--out', type=Path, default=Path('out/density.png'))


def draw_graphs(family: str, count: int) -> Batch:
    """Each node's feature is its index, as in the identity matrix."""
    found = []
    for _ in range(count):
        graph = FAMILIES[family](random.randint(10, 20))
        edge_index = from_networkx(graph).edge_index
        found.append(Data(torch.eye(len(graph), 20), edge_index))
    return Batch.from_data_list(found)


class Encoder(torch.nn.Module):
    def __init__(self, variational: bool):
        super().__init__()
        self.variational = variational
        self.hidden = GCNConv(20, 32)
        self.out = GCNConv(32, 32 if variational else 16)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        h = self.out(self.hidden(x, edge_index).relu(), edge_index)
        return h.chunk(2, dim=1) if self.variational else h


def surprise(model: GAE, z: torch.Tensor, graphs: Batch) -> torch.Tensor:
    """``-log p(A | z)`` of each graph, in nats."""
    mean = all_pairs_loss(
        model.decoder,
        z,
        graphs.edge_index,
        batch=graphs.batch,
        pos_weight=1,
        reduction='none',
    )
    n = graphs.ptr.diff()
    return mean * n * (n - 1) / 2


def objective(model: GAE, graphs: Batch) -> torch.Tensor:
    """A graph's negative ELBO, or an autoencoder's reconstruction error."""
    z = model.train().encode(graphs.x, graphs.edge_index)
    loss = surprise(model, z, graphs).mean()
    if isinstance(model, VGAE):
        loss = loss + model.kl_loss() * graphs.num_nodes / graphs.num_graphs
    return loss


def likelihood(model: VGAE, graphs: Batch, samples: int) -> dict[str, float]:
    """Two upper bounds on ``-log p(A)``, from the same importance weights."""
    mu, logstd = model.encoder(graphs.x, graphs.edge_index)
    posterior, weights = Normal(mu, logstd.exp()), []
    for _ in range(samples):
        z = posterior.sample()
        ratio = (Normal(0, 1).log_prob(z) - posterior.log_prob(z)).sum(dim=1)
        weights.append(
            scatter(ratio, graphs.batch) - surprise(model, z, graphs)
        )
    weights = torch.stack(weights)
    return {
        'negative_elbo': -weights.mean().item(),
        'nll': math.log(samples) - weights.logsumexp(dim=0).mean().item(),
    }


def main(args: argparse.Namespace, log=print) -> tuple[GAE, dict[str, float]]:
    """Returns the model at the best validation epoch, and its test scores."""
    seed_everything(args.seed)
    train, val, test = (draw_graphs(args.family, 100) for _ in range(3))
    encoder, decoder = Encoder(not args.autoencoder), DECODERS[args.model]()
    model = (GAE if args.autoencoder else VGAE)(encoder, decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    best = math.inf
    for epoch in range(1, args.epochs + 1):
        optimizer.zero_grad()
        objective(model, train).backward()
        optimizer.step()
        if epoch % 25 == 0 or epoch == args.epochs:
            with torch.no_grad():
                loss = sum(objective(model, val).item() for _ in range(4)) / 4
            if loss < best:
                best, state = loss, copy.deepcopy(model.state_dict())
            log(f'Epoch {epoch:03d}, validation loss {loss:.2f}')
    model.load_state_dict(state)
    with torch.no_grad():
        if args.autoencoder:  # It has no prior, and so no likelihood.
            scores = {'reconstruction': objective(model, test).item()}
        else:
            scores = likelihood(model, test, args.samples)
    return model, scores | {'val_loss': best}


def picture(model: VGAE, family: str, path: Path) -> None:
    figure = Figure(figsize=(10.5, 4), layout='constrained')
    real, drawn = figure.subplots(2, 6)
    graphs = draw_graphs(family, 6).to_data_list()
    for data, above, below in zip(graphs, real, drawn, strict=True):
        edges = sample_edges(model.decoder, torch.randn(data.num_nodes, 16))
        plot_graph(data, ax=above)
        plot_graph(edges, data.num_nodes, ax=below)
    real[0].set_title('From the family', loc='left')
    drawn[0].set_title('From the prior', loc='left')
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)
    print(f'Saved {path}')


if __name__ == '__main__':
    args = parser.parse_args()
    model, scores = main(args)
    print(scores)
    if not args.autoencoder:
        picture(model, args.family, args.out)
