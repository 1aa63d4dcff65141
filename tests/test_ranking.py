import warnings

import pytest
import torch
from cases import close
from problems import GRID, problem
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import rank_links, top_links

STOCK = InnerProductDecoder()


def check_top(p, backend, k, nodes=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        logits, index = top_links(
            p.decoder, p.z, k, nodes=nodes, backend=backend, **p.options
        )
    scores = p.logits.detach().masked_fill(~p.allowed, -torch.inf)
    scores = scores if nodes is None else scores[nodes]
    best, expected = (
        x[:, :k] for x in scores.sort(descending=True, stable=True)
    )
    short = best.isinf()
    assert index.equal(expected.masked_fill(short, -1))
    assert logits.isinf().equal(short)
    close(logits[~short], best[~short])
    assert any('padded' in str(w.message) for w in caught) == short.any()


def check_ranks(p, backend):
    ranks = rank_links(
        p.decoder, p.z, p.edge_index, backend=backend, **p.options
    )
    i, j = p.edge_index
    rivals = p.allowed[i].scatter(1, j[:, None], False)
    gap = p.logits[i] - p.logits[i, j, None]
    expected = 1 + (rivals * ((gap > 0) + (gap == 0) / 2)).sum(dim=1)
    assert ranks.equal(expected)


@pytest.mark.parametrize('name, kind', GRID)
def test_against_dense(name, kind, target):
    p = problem(name, kind, target[1], 90)
    check_top(p, target[0], 7)
    check_ranks(p, target[0])


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite batch'])
def test_chosen_nodes(kind, target):
    p = problem('cutoff', kind, target[1])
    check_top(p, target[0], 30, [100, 3, 3, 64, 0])
    assert top_links(p.decoder, p.z, 2, nodes=[])[1].shape == (0, 2)


@pytest.mark.parametrize('order', ['ties', 'rising'])
def test_hard_orders(order, target):
    p = problem('stock', 'plain', target[1], 200)
    with torch.no_grad():
        p.z.round_().clamp_(-1, 1)
        if order == 'rising':
            p.z[:, 0] = torch.arange(200) + 9
    p.__post_init__()
    check_top(p, target[0], 4)
    check_ranks(p, target[0])


def test_threads(threads):
    threads(3)
    p = problem('cutoff', n=1600)
    check_top(p, 'numba', 700)
    check_ranks(p, 'numba')


def test_more_links_than_nodes(target):
    z = torch.tensor([[1.0], [2.0], [3.0]], device=target[1])
    with pytest.warns(UserWarning, match='3 of 3 nodes') as caught:
        logits, index = top_links(STOCK, z, 5, backend=target[0])
    assert caught[0].filename == __file__
    assert index[0].tolist() == [2, 1, -1, -1, -1]
    assert logits[0].tolist() == [3, 2] + [-torch.inf] * 3
    with pytest.warns(UserWarning):
        assert (
            top_links(STOCK, (z, z[:0]), 1, backend=target[0])[1].eq(-1).all()
        )
