"""Scripts in the shapes of PyG's examples, changed as the guide says.

``examples/link_prediction.py`` is the one for ``GAE`` and ``VGAE``.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch_geometric import seed_everything
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import ARGVA, GAE, GCN, MLP, GraphSAGE, to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import stochastic_blockmodel_graph

from pyg_cutoff_decoders import (
    CutoffDecoder,
    all_pairs_loss,
    graphs,
    reconstruction_report,
    sampled_loss,
    top_links,
)


@pytest.fixture
def data():
    edges = stochastic_blockmodel_graph([20] * 8, 0.5 * torch.eye(8))
    return Data(torch.eye(8).repeat_interleave(20, dim=0), edges)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class TwoHeads(GCN):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).chunk(2, dim=1)


@pytest.mark.slow
def test_argva(data):
    train, _, test = RandomLinkSplit(is_undirected=True, split_labels=True)(
        data
    )
    critic = MLP([16, 32, 1], norm=None)
    model = ARGVA(TwoHeads(8, 32, 2, 32), critic, CutoffDecoder(16))
    parameters = [*model.encoder.parameters(), *model.decoder.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.005)
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=0.001)
    for _ in range(150):
        z = model.encode(train.x, train.edge_index)
        descend(critic_optimizer, model.discriminator_loss(z))
        loss = model.recon_loss(z, train.pos_edge_label_index)
        loss = loss + model.reg_loss(z) + model.kl_loss() / train.num_nodes
        descend(optimizer, loss)
    z = model.eval().encode(test.x, test.edge_index)
    pairs = test.pos_edge_label_index, test.neg_edge_label_index
    assert model.test(z, *pairs)[0] > 0.9
    assert model.decoder.bias < -0.5


def test_a_model_with_a_hand_written_decoder(data):
    train, _, test = RandomLinkSplit(is_undirected=True)(data)
    model = GCN(8, 32, 2, 16)
    model.decoder = CutoffDecoder.from_graph(train.edge_index, 16)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        z = model(train.x, train.edge_index)
        out = model.decoder(z, train.edge_label_index, sigmoid=False)
        loss = F.binary_cross_entropy_with_logits(out, train.edge_label)
        descend(optimizer, loss)
    z = model.eval()(test.x, test.edge_index).detach()
    out = model.decoder(z, test.edge_label_index).detach()
    assert roc_auc_score(test.edge_label, out) > 0.9
    i, j = (model.decoder.forward_all(z, sigmoid=False) > 0).nonzero().T
    assert (i // 20 == j // 20).float().mean() > 0.9


@pytest.mark.slow
def test_users_and_items():
    likes = 'user', 'likes', 'item'
    taste, kind = torch.arange(120) % 4, torch.arange(40) % 4
    edges = ((taste[:, None] == kind) & (torch.rand(120, 40) < 0.6)).nonzero()
    data = HeteroData(user={'x': torch.eye(120)}, item={'x': torch.eye(40)})
    data[likes].edge_index = edges.T
    train, _, test = RandomLinkSplit(
        edge_types=likes, rev_edge_types=('item', 'rev_likes', 'user')
    )(ToUndirected()(data))
    encoder = to_hetero(GraphSAGE((-1, -1), 16, 2), train.metadata())
    decoder = CutoffDecoder(16, noise=0.3)

    def encode(part):
        z = encoder(part.x_dict, part.edge_index_dict)
        return z['user'], z['item']

    encode(train)  # Gives the lazy layers their sizes.
    model = torch.nn.ModuleList([encoder, decoder])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    pairs, label = train[likes].edge_label_index, train[likes].edge_label
    for _ in range(30):
        loss = sampled_loss(decoder, encode(train), pairs, edge_label=label)
        descend(optimizer, loss)
    model.eval()
    z, test = encode(test), test[likes]
    out = decoder(z, test.edge_label_index).detach()
    assert roc_auc_score(test.edge_label, out) > 0.8
    best = top_links(decoder, z, 1, exclude=test.edge_index)[1].squeeze(1)
    assert (kind[best] == taste).float().mean() > 0.8


@pytest.mark.slow
def test_plain_cross_entropy_learns_from_the_log_density():
    blocks = stochastic_blockmodel_graph([25] * 20, 0.15 * torch.eye(20))
    x = torch.eye(20).repeat_interleave(25, dim=0)
    model = GAE(GCN(20, 16, 2), CutoffDecoder(16))
    model.decoder.bias = math.log(blocks.size(1) / 500**2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        z = model.encode(x, blocks)
        all_pairs_loss(model.decoder, z, blocks, pos_weight=1).backward()
        optimizer.step()
    assert model.test(z, blocks, torch.randint(500, (2, 2000)))[0] > 0.95
    expected = model.decoder.forward_all(z).detach().fill_diagonal_(0).sum()
    assert float(expected) == pytest.approx(blocks.size(1), rel=0.1)


@pytest.mark.slow
def test_bfloat16_draws_the_grid():
    seed_everything(0)
    edges, x = graphs.grid([10, 10]).edge_index, torch.eye(100)
    model = GAE(GCN(100, 32, 2, 8, cached=True), CutoffDecoder(8))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(800):
        optimizer.zero_grad()
        with torch.autocast('cpu', torch.bfloat16):
            z = model.encode(x, edges).bfloat16()
            loss = model.recon_loss(z, edges)
        loss.backward()
        optimizer.step()
    assert reconstruction_report(model.decoder, z, edges).wrong_pairs < 10
