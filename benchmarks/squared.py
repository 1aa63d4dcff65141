"""The cost of the squared loss, and what it finds in Cora."""

import torch
from torch_geometric import seed_everything
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.utils import to_undirected

from examples import anomalies as example
from pyg_cutoff_decoders import CutoffDecoder, squared_loss

from .common import (
    arguments,
    header,
    peak_megabytes,
    race,
    row,
    run_parts,
    spread,
)
from .data import load
from .jobs import product, run_jobs


def step(decoder, z, edges):
    return lambda: squared_loss(decoder, z, edges).backward()


def speed(args):
    """The dense loss gets its adjacency matrix for free."""
    data = load(args.root, 'PubMed').to(args.device)
    n, edges = data.num_nodes, data.edge_index
    z = torch.randn(n, 16, device=args.device, requires_grad=True)
    adjacency = z.new_zeros(n, n).index_put_(tuple(edges), z.new_ones(()))
    decoders = InnerProductDecoder(), CutoffDecoder(16).to(args.device)
    dense, *ours = race(
        lambda: torch.nn.functional.mse_loss(z @ z.T, adjacency).backward(),
        *(step(decoder, z, edges) for decoder in decoders),
    )
    header('Loss', 'Forward and backward (ms)', 'Times as fast')
    row('Dense', round(1e3 * dense), 1)
    for decoder, took in zip(decoders, ours, strict=True):
        row(type(decoder).__name__, f'{1e3 * took:.1f}', round(dense / took))


def memory(args):
    n = 1_000_000
    z = torch.randn(n, 16, device=args.device, requires_grad=True)
    header('Decoder', 'Edges', 'Forward and backward (ms)', 'Peak (MB)')
    for decoder in InnerProductDecoder(), CutoffDecoder(16).to(args.device):
        for count in 2_000_000, 5_000_000:
            edges = to_undirected(torch.randint(n, (2, count))).to(args.device)
            (took,) = race(run := step(decoder, z, edges), rounds=1)
            peak = round(peak_megabytes(run, args.device))
            row(type(decoder).__name__, count, round(1e3 * took), peak)


def planted(root, task, seed):
    seed_everything(seed)
    return {'auc': getattr(example, task)(load(root, 'Cora'), epochs=200)}


def anomalies(args):
    header('Task', 'Score', 'AUC')
    for task in 'odd_nodes', 'spurious_edges':
        found = run_jobs(args, planted, product(task=[task], seed=range(3)))
        for name in found[0]['auc']:
            row(task, name, spread([result['auc'][name] for result in found]))


if __name__ == '__main__':
    parts = {f.__name__: f for f in (speed, memory, anomalies)}
    run_parts(arguments(__doc__, parts), parts)
