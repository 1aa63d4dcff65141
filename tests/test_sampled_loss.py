import math

import pytest
import torch
from cases import close, gradients, joined, make
from problems import GRID, dense_losses, problem
from torch_geometric.nn import GAE, InnerProductDecoder

from pyg_cutoff_decoders import (
    EdgeSet,
    all_pairs_loss,
    sampled_loss,
    softmax_loss,
)
from pyg_cutoff_decoders.functional import logit_matrix

STOCK = InnerProductDecoder()


def watch_links(monkeypatch, seen):
    first = logit_matrix.LogitMatrix.logits
    monkeypatch.setattr(
        logit_matrix.LogitMatrix,
        'logits',
        lambda *a: seen.append(a[0].space.ids(a[1])) or first(*a),
    )


@pytest.mark.parametrize('name, kind', GRID)
def test_all_non_edges_as_negatives(name, kind, target):
    p = problem(name, kind, target[1], 30)
    neg = torch.cat([(p.counted & ~p.adjacency).nonzero().T, p.exclude], 1)
    loss = sampled_loss(
        p.decoder, p.z, p.edge_index, neg, backend=target[0], **p.options
    )
    p.graph, p.graphs = p.graph * 0, [0]  # The means are over the whole batch.
    expected = dense_losses(p)[0]
    close(loss, expected)
    close(
        joined(gradients(loss, p.decoder, p.z), p.z),
        joined(gradients(expected, p.twin, p.z64), p.z),
    )


def test_equals_recon_loss():
    model = GAE(torch.nn.Identity())
    z = torch.randn(5, 3)
    pos, neg = (
        torch.tensor([[0, 1], [1, 2]]),
        torch.tensor([[0, 0, 3], [4, 4, 1]]),
    )
    expected = model.recon_loss(z, pos, neg)
    close(sampled_loss(STOCK, z, pos, neg), expected)
    mixed, label = torch.cat([neg, pos], 1), torch.tensor([0.0, 0, 0, 1, 1])
    close(sampled_loss(STOCK, z, mixed, edge_label=label), expected)


@pytest.mark.parametrize('name, kind', [GRID[0], *GRID[-8:]])
def test_negatives_are_uniform_over_each_graphs_free_pairs(
    name, kind, device, monkeypatch
):
    p, seen = problem(name, kind, device, 24), []
    watch_links(monkeypatch, seen)
    sampled_loss(p.decoder, p.z, p.edge_index, num_negatives=2000, **p.options)
    edges, free = p.counted & p.adjacency, p.counted & ~p.adjacency
    i, j = seen[0][:, int(edges.sum()) :]
    drawn = torch.zeros_like(p.logits).index_put(
        (i, j), p.logits.new_ones(()), True
    )
    assert drawn.any() and not drawn[~free].any()
    for g in p.graphs:
        if len(mine := drawn[p.of_graph(free, g)]):
            assert mine.sum() == 2000 * p.of_graph(edges, g).sum()
            assert (mine - mine.mean()).abs().max() <= 5 * mine.mean().sqrt()


def test_repeats_under_a_seed():
    p = problem('cutoff', n=2000)

    def step(**options):
        loss = sampled_loss(
            p.decoder, p.z, p.edge_index, num_negatives=9, **options
        )
        return loss, *gradients(loss, p.decoder, p.z)

    torch.manual_seed(5)
    first, second = step(), step()
    state = torch.get_rng_state()
    again = step(generator=torch.Generator().manual_seed(5))
    assert all(map(torch.equal, first, again)) and first[0] != second[0]
    assert torch.get_rng_state().equal(state)


def test_labels_without_zeros_draw_negatives():
    z = torch.zeros(3, 2)
    loss = sampled_loss(STOCK, z, [[0], [1]], edge_label=torch.ones(1))
    assert loss.item() == pytest.approx(2 * math.log(2))


@pytest.mark.parametrize('n, complete', [(0, 0), (1, 1), (4, 0), (4, 1)])
def test_degenerate_graphs(n, complete):
    z = torch.zeros(n, 2, requires_grad=True)
    loss = sampled_loss(STOCK, z, torch.full((n, n), complete).nonzero().T)
    assert loss.item() == pytest.approx(math.log(2) * (n > 1 and complete))
    assert torch.autograd.grad(loss, z)[0].isfinite().all()


def test_huge_logits_keep_their_gradient():
    z = torch.tensor([[300.0], [-300.0], [300.0]]).half().requires_grad_()
    loss = sampled_loss(STOCK, z, [[0], [1]], [[0], [2]])
    assert loss.dtype == torch.float32 and loss.item() == 180_000
    assert torch.autograd.grad(loss, z)[0].flatten().tolist() == [
        600,
        -300,
        300,
    ]


def test_nan_in_an_untouched_row_is_not_hidden():
    z = torch.randn(9, 10)
    z[8, 0] = math.nan
    assert sampled_loss(make('cutoff'), z, [[0], [1]], [[0], [2]]).isnan()


@pytest.mark.parametrize('prepared', [(), (0,), (1,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize('name, kind', [GRID[0], ('directed', 'bipartite')])
def test_known_edges_are_never_drawn(name, kind, prepared, monkeypatch):
    p, seen = problem(name, kind, n=24), []
    watch_links(monkeypatch, seen)
    graphs = [p.edge_index[:, :20], p.edge_index[:, 10:], p.exclude]
    count = int((p.dense(graphs[0]) & p.counted).sum())
    pos, known, exclude = (
        EdgeSet(x) if k in prepared else x for k, x in enumerate(graphs)
    )
    for _ in range(2):
        sampled_loss(
            p.decoder,
            p.z,
            pos,
            known=known,
            exclude=exclude,
            num_negatives=500,
        )
        assert seen[-1].size(1) == 501 * count
        drawn = p.dense(seen[-1][:, count:])
        assert drawn.equal(p.allowed & ~p.adjacency)


def test_a_mini_batch_wants_known_and_not_exclude():
    z, edges = torch.zeros(50, 4), torch.randint(50, (2, 200))
    loss = sampled_loss(STOCK, z, edges[:, :32], known=edges)
    assert loss.item() == pytest.approx(2 * math.log(2))
    loss = sampled_loss(STOCK, z, edges[:, :32], edges[:, 32:], known=edges)
    assert loss.item() == pytest.approx(math.log(2))
    for function in sampled_loss, softmax_loss, all_pairs_loss:
        with pytest.raises(ValueError, match="as 'known'"):
            function(STOCK, z, edges[:, :32], exclude=edges)
