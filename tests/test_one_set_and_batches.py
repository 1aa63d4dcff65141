"""How many sets of nodes, and how many graphs, a call is about."""

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    PathDecoder,
    all_pairs_loss,
    decode_edges,
    reconstruction_report,
    squared_loss,
    top_links,
)
from pyg_cutoff_decoders.models import GCNEncoder, train_reconstruction

STOCK = InnerProductDecoder()
EDGE = torch.tensor([[0], [1]])


@pytest.mark.parametrize(
    'decoder',
    [STOCK, lambda z, index: (z[0][index[0]] * z[1][index[1]]).sum(1)],
)
def test_views_of_one_tensor_are_one_set_of_nodes(decoder):
    z = torch.tensor([[3.0, 0], [2, 1], [0, 1]], requires_grad=True)
    for pair in (z.detach(), z.detach()), (z, z.detach()), (z[:], z[:]):
        assert top_links(decoder, pair, 1)[1].tolist() == [[1], [0], [1]]
        two_sets = EdgeSet([[], []], (3, 3))
        best = top_links(decoder, pair, 1, exclude=two_sets)[1]
        assert best.tolist() == [[0], [0], [1]]


def test_one_tensor_twice_in_losses_and_paths():
    z = torch.randn(4, 2, requires_grad=True)
    pair = z.detach(), z.detach()
    assert all_pairs_loss(STOCK, pair, EDGE) == all_pairs_loss(STOCK, z, EDGE)
    paths = PathDecoder(EDGE, 4, STOCK, heuristic='jaccard', backend='torch')
    assert paths(pair, EDGE) == paths(z, EDGE)
    # A side that is detached on purpose gets no gradient.
    loss = squared_loss(STOCK, (z.detach(), z), EDGE, reduction='node')[0]
    (grad,) = torch.autograd.grad(loss, z)
    assert grad[0].abs().max() < 1e-6 < grad[1:].abs().min()


def test_the_halves_of_one_tensor_are_two_sets():
    assert decode_edges(STOCK, torch.ones(4, 1).chunk(2)).size(1) == 4


def graph(n):
    return Data(torch.eye(2)[:n], EDGE[:, :n])


def store(n):
    data = HeteroData()
    data['u'].x, data['v'].x = torch.ones(n, 2), torch.ones(n, 2)
    data['u', 'v'].edge_index = EDGE[:, :n]
    return data


@pytest.mark.parametrize('kind', ['plain', 'store', 'whole'])
def test_the_last_graph_of_a_batch_has_no_nodes(kind):
    build = graph if kind == 'plain' else store
    batch = Batch.from_data_list([build(n) for n in (2, 0, 2, 0)])
    z = torch.ones(8 if kind == 'whole' else 4, 2)
    edges = batch['u', 'v'] if kind == 'store' else batch
    z = (z, z.clone()) if kind == 'store' else z
    assert len(reconstruction_report(STOCK, z, edges).per_graph) == 4
    losses = all_pairs_loss(STOCK, z, edges, reduction='none')
    assert (losses > 0).tolist() == [True, False, True, False]
    assert all_pairs_loss(STOCK, z, edges) == pytest.approx(losses.mean())
    assert not decode_edges(STOCK, z, num_edges=[0] * 4, exclude=edges).numel()


def test_training_reports_the_empty_graphs_of_a_loader():
    loader = DataLoader([graph(n) for n in (2, 2, 0, 2, 2, 0)], batch_size=3)
    model = GAE(GCNEncoder(2, 4, 2), CutoffDecoder(2))
    per_graph = train_reconstruction(model, loader, steps=0).report.per_graph
    edges = [x.true_positives + x.false_negatives for x in per_graph]
    assert edges == [1, 1, 0, 1, 1, 0]
