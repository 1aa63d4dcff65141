import pytest
import torch
from cases import Largest, close, make
from problems import GRID, dense_ranks, problem, with_ties
from torch_geometric.metrics import LinkPredRecall
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import EdgeSet, rank_links, top_links
from pyg_cutoff_decoders.functional import exact_matrix
from pyg_cutoff_decoders.ops import ranks as ranks_module

STOCK = InnerProductDecoder()


def check_top(p, backend, k, nodes=None):
    logits, index = top_links(
        p.decoder, p.z, k, nodes=nodes, backend=backend, **p.options
    )
    scores = p.logits.detach().masked_fill(~p.allowed, -torch.inf)
    scores = scores if nodes is None else scores[nodes]
    best, expected = (
        x[:, :k] for x in scores.sort(descending=True, stable=True)
    )
    short = best.isinf()
    assert index.equal(expected.masked_fill(short, scores.size(1)))
    assert logits.isinf().equal(short)
    close(logits[~short], best[~short])


def check_ranks(p, backend):
    ranks = rank_links(
        p.decoder, p.z, p.edge_index, backend=backend, **p.options
    )
    expected = dense_ranks(p.logits, p.allowed, p.edge_index, p.unordered)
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
    logits, index = top_links(STOCK, z, 5, backend=target[0])
    assert index[0].tolist() == [2, 1, 3, 3, 3]
    assert logits[0].tolist() == [3, 2] + [-torch.inf] * 3
    assert top_links(STOCK, (z, z[:0]), 1, backend=target[0])[1].eq(0).all()
    recall = LinkPredRecall(5)
    recall.update(index[1:2].cpu(), torch.tensor([[0, 0], [1, 2]]))
    assert recall.compute() == 0.5


@pytest.mark.parametrize('name, kind', [GRID[0], *GRID[-8:]])
@pytest.mark.parametrize('mask', [False, True])
def test_sides_and_candidates(name, kind, mask, target):
    p = problem(name, kind, target[1], 40)
    chosen = torch.rand(p.logits.size(1), device=target[1]) < 0.6
    options = p.options | {'backend': target[0]}
    args, links = (p.decoder, p.z), p.edge_index[:, :50]
    among = chosen if mask else chosen.nonzero()[:, 0].flip(0).tolist() * 2
    ranks = rank_links(
        *args, links, side='both', candidates=(None, among), **options
    )
    expected = [
        dense_ranks(p.logits, p.allowed & chosen, links, p.unordered),
        dense_ranks(p.logits.T, p.allowed.T, links.flip(0), p.unordered),
    ]
    expected[0][~chosen[links[1]]] = torch.inf
    assert ranks.equal(torch.cat(expected))
    assert rank_links(*args, links, side='source', **options).equal(
        expected[1]
    )
    for more, logits, allowed in [
        ({'candidates': among}, p.logits, p.allowed & chosen),
        ({'side': 'source'}, p.logits.T, p.allowed.T),
    ]:
        best, index = logits.masked_fill(~allowed, -torch.inf).topk(3)
        found = top_links(*args, 3, **more, **options)[1]
        assert found.equal(index.masked_fill(best.isinf(), logits.size(1)))


def test_no_candidates_and_no_links():
    z = torch.randn(5, 2)
    assert rank_links(STOCK, z, [[0], [1]], candidates=[]) == torch.inf
    assert rank_links(STOCK, z, [[], []], side='both').shape == (0,)
    assert top_links(STOCK, z, 1, candidates=[])[1].eq(5).all()


def test_both_ends_of_a_directed_cycle():
    eye, cycle = torch.eye(5), torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
    ranks = rank_links(STOCK, (eye, eye.roll(1, 0)), cycle, side='both')
    assert ranks.tolist() == [1] * 10


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite'])
@pytest.mark.parametrize('crowd', [2, 256])
def test_hubs_and_blocks_of_columns(kind, crowd, target, monkeypatch):
    monkeypatch.setattr(ranks_module, '_CROWD', crowd)
    monkeypatch.setattr(exact_matrix, '_BLOCK', 1)
    p = with_ties(problem('stock', kind, target[1], 150))
    p.edge_index = p.edge_index[:, p.edge_index[0] < 12]
    check_ranks(p, target[0])
    check_top(p, target[0], 9, [7, 100, 3])


def test_a_hub_is_one_row():
    z = torch.randn(100_000, 4).double()
    links = torch.stack([torch.zeros(50_000), torch.arange(1, 50_001)]).long()
    rivals = (z[50_001:] @ z[0]).sort().values
    above = len(rivals) - torch.searchsorted(rivals, z[1:50_001] @ z[0])
    assert rank_links(STOCK, z, links).equal(1 + above.double())


@pytest.mark.parametrize('name', ['cutoff', 'banded'])
def test_one_query_copies_no_whole_z(name):
    decoder, z = make(name), torch.randn(1_000_000, 10)
    with Largest() as largest:
        best = top_links(decoder, z, 3, nodes=[5])[1]
        rank = rank_links(decoder, z, [[5], [best[0, 2].item()]])
    assert rank.tolist() == [3] and largest.size < z.numel() / 4


def test_one_tensor_twice_is_one_set_of_nodes():
    z = torch.tensor([[3.0, 0], [2, 1], [0, 1]])
    assert top_links(STOCK, (z, z), 1)[1].tolist() == [[1], [0], [1]]
    says_so = EdgeSet([[], []], 3)
    best = top_links(STOCK, (z, z.clone()), 1, exclude=says_so)[1]
    assert best.tolist() == [[1], [0], [1]]
    assert top_links(STOCK, (z, z.clone()), 1)[1].tolist() == [[0], [0], [1]]


def test_candidates_are_of_the_side_that_is_ranked():
    z, link = torch.tensor([[2.0], [1], [4], [3]]), [[0], [2]]
    assert rank_links(STOCK, z, link, side='source', candidates=[0, 1]) == 1
    both = rank_links(STOCK, z, link, side='both', candidates=([0, 3], [1, 2]))
    assert both.tolist() == [1, 2]
    with pytest.raises(ValueError, match='must be a pair'):
        rank_links(STOCK, z, link, side='both', candidates=[0, 1])
