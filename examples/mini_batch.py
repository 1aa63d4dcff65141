"""Mini-batch training on a graph too large for all pairs, then new links.

The graph is synthetic: nodes are joined to others near them on a ring, and
their features are noisy positions. The encoder smooths the features over the
graph once, so a batch needs no neighbour sampler.
"""

import argparse
import math

import torch
from torch_geometric.nn import GAE, MLP, SimpleConv
from torch_geometric.utils import coalesce, subgraph, to_undirected
from tqdm.auto import tqdm

from pyg_cutoff_decoders import (
    CutoffDecoder,
    rank_links,
    sampled_loss,
    top_links,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--nodes', type=int, default=1_000_000)
parser.add_argument('--batch-size', type=int, default=8192)
parser.add_argument('--epochs', type=int, default=1)
args = parser.parse_args()

torch.manual_seed(0)
n = args.nodes
source = torch.arange(n).repeat(3)
edges = torch.stack([source, (source + torch.randint_like(source, 1, 50)) % n])
edges = coalesce(edges)
edges = edges[:, torch.randperm(edges.size(1))]
held_out, train = edges[:, :200], edges[:, 200:]

angle = torch.arange(n)[:, None] * (2 * math.pi / n) * 4.0 ** torch.arange(8)
x = torch.cat([angle.cos(), angle.sin()], dim=1) + 0.1 * torch.randn(n, 16)
x = SimpleConv('mean', combine_root='self_loop')(x, to_undirected(train))

model = GAE(MLP([16, 64, 16], norm=None), CutoffDecoder(16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, args.epochs + 1):
    order = torch.randperm(train.size(1)).split(args.batch_size)
    for batch in (bar := tqdm(order, desc=f'Epoch {epoch}', disable=None)):
        # Every edge among the batch's nodes, so none is drawn as a negative.
        nodes = train[:, batch].unique()
        among, _ = subgraph(nodes, train, relabel_nodes=True, num_nodes=n)
        optimizer.zero_grad()
        z = model.encode(x[nodes])
        loss = sampled_loss(model.decoder, z, among, num_negatives=4)
        loss.backward()
        optimizer.step()
        bar.set_postfix(loss=f'{loss:.4f}', refresh=False)

with torch.no_grad():
    z = model.encode(x)
rank = rank_links(model.decoder, z, held_out, exclude=train, side='both')
print(f'Median rank of a held-out link among {n:,}: {rank.median():,.0f}')
_, index = top_links(model.decoder, z, 5, nodes=[n // 2], exclude=train)
print(f'New links for node {n // 2}: {index[0].tolist()}')
