"""The upgrade on a graph that is held as a `torch_sparse.SparseTensor`."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GAE, VGAE, GCNConv
from torch_geometric.transforms import RandomLinkSplit, ToSparseTensor
from torch_geometric.utils import stochastic_blockmodel_graph

from pyg_cutoff_decoders import CutoffDecoder, all_pairs_loss, sampled_loss

torch_sparse = pytest.importorskip('torch_sparse')


class Encoder(torch.nn.Module):
    def __init__(self, variational):
        super().__init__()
        self.variational = variational
        self.first = GCNConv(8, 32)
        self.second = GCNConv(32, 32 if variational else 16)

    def forward(self, x, adj_t):
        out = self.second(self.first(x, adj_t).relu(), adj_t)
        return out.chunk(2, dim=1) if self.variational else out


@pytest.mark.parametrize('cls', [GAE, VGAE])
@pytest.mark.parametrize('loss', [None, sampled_loss, all_pairs_loss])
def test_autoencoders_train_on_an_adj_t(cls, loss):
    edges = stochastic_blockmodel_graph([20] * 8, 0.5 * torch.eye(8))
    data = Data(torch.eye(8).repeat_interleave(20, dim=0), edges)
    split = RandomLinkSplit(is_undirected=True, split_labels=True)
    train, _, test = split(data)
    adj_t = ToSparseTensor()(Data(train.x, train.edge_index)).adj_t
    assert isinstance(adj_t, torch_sparse.SparseTensor)
    # A named backend raises where it cannot run.
    model = cls(Encoder(cls is VGAE), CutoffDecoder(16, backend='numba'))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        z = model.encode(train.x, adj_t)
        if loss is None:
            model.recon_loss(z, train.pos_edge_label_index).backward()
        else:
            loss(model.decoder, z, adj_t).backward()
        optimizer.step()
    z = model.eval().encode(train.x, adj_t)
    pairs = test.pos_edge_label_index, test.neg_edge_label_index
    assert model.test(z, *pairs)[0] > 0.9
    assert model.decoder.bias < -0.5
