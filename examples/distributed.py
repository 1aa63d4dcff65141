"""Shares the all-pairs loss of one graph among processes, under DDP, and then
the suggestions for its nodes. It needs the extra `tables`.

torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import argparse
import os

import pandas as pd
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GAE, GCN
from torch_geometric.utils import grid, remove_self_loops

from pyg_cutoff_decoders import (
    CutoffDecoder,
    LinkPredictor,
    all_pairs_loss,
    reconstruction_report,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--side', type=int, default=30)
parser.add_argument('--steps', type=int, default=500)
args = parser.parse_args()

device = torch.device('cpu')
if torch.cuda.is_available():
    device = torch.device('cuda', int(os.environ['LOCAL_RANK']))
    torch.cuda.set_device(device)
dist.init_process_group('nccl' if device.type == 'cuda' else 'gloo')
group = dist.group.WORLD

torch.manual_seed(0)  # The same on every rank: all must compute the same `z`.
edge_index = remove_self_loops(grid(args.side, args.side)[0])[0].to(device)
x = torch.randn(args.side**2, 256).to(device)
model = GAE(GCN(256, 64, 2, 8, cached=True), CutoffDecoder(8)).to(device)
# With find_unused_parameters=True, the loss has to move inside `forward`.
encode = DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for step in range(1, args.steps + 1):
    optimizer.zero_grad()
    z = encode(x, edge_index)
    loss = all_pairs_loss(model.decoder, z, edge_index, group=group)
    if step % 50 == 0 or step == args.steps:
        report = reconstruction_report(
            model.decoder, z, edge_index, group=group
        )
        if dist.get_rank() == 0:
            wrong = report.wrong_pairs
            print(f'Step {step}: loss {loss:.4f}, {wrong:,} wrong pairs')
    loss.backward()
    optimizer.step()

# Each process serves its own share of the sources, and the first joins them.
predictor = LinkPredictor(model.decoder, model(x, edge_index), edge_index)
sources = predictor.labels[dist.get_rank() :: dist.get_world_size()]
tables = [None] * dist.get_world_size()
dist.all_gather_object(tables, predictor.suggest_all(3, sources=sources))
if dist.get_rank() == 0:
    table = pd.concat(tables)
    print(f'{len(table):,} suggestions for {table.source.nunique():,} nodes')

dist.destroy_process_group()
