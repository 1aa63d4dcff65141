import math

import pytest
import torch
from cases import Largest, close, gradients, sides
from problems import GRID, problem
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import softmax_loss

STOCK = InnerProductDecoder()


def dense_loss(p, links, known, side, temperature=1.0, filtered=True):
    asked = torch.zeros_like(p.allowed)
    asked[links[0], links[1]] = True
    rivals = p.allowed & ~(filtered & (p.dense(links) | p.dense(known)))
    views = [(asked, p.logits, rivals, p.allowed)]
    views.append(tuple(x.T for x in views[0]))
    if side == 'auto':
        side = 'destination' if len(sides(p.z)) == 2 else 'both'
    if side == 'both' and p.unordered:
        views = [(asked | asked.T, *views[0][1:])]
    elif side != 'both':
        views = [views[side == 'source']]
    terms = []
    for asked, logits, rivals, allowed in views:
        i, j = (asked & allowed).nonzero().T
        x = logits[i] / temperature
        own = torch.zeros_like(rivals[i]).scatter(1, j[:, None], True)
        total = x.masked_fill(~(rivals[i] | own), -torch.inf).logsumexp(dim=1)
        terms.append(total - x[own])
    return torch.cat(terms).mean()


def check(p, backend, dtype=torch.float32, side='auto', count=None, **options):
    links, known = p.edge_index[:, :count], p.edge_index[:, -50:]
    loss = softmax_loss(
        p.decoder, p.z, links, known=known, side=side, backend=backend,
        **p.options, **options,
    )  # fmt: skip
    expected = dense_loss(p, links, known, side, **options)
    assert loss.dtype == torch.promote_types(dtype, torch.float32)
    close(loss, expected, dtype)
    found = gradients(loss, p.decoder, p.z)
    wanted = gradients(expected, p.twin, p.z64)
    # Together, as a bias has no gradient to measure its rounding against.
    close(
        *(torch.cat([g.flatten() for g in x]) for x in (found, wanted)), dtype
    )


@pytest.mark.parametrize('name, kind', GRID)
def test_value_and_gradient(name, kind, target):
    check(problem(name, kind, target[1], 70), target[0])


@pytest.mark.parametrize('name, kind', [GRID[0], *GRID[-8:-2]])
@pytest.mark.parametrize('side', ['destination', 'source', 'both'])
@pytest.mark.parametrize('filtered', [False, True])
def test_options_in_float64(name, kind, side, filtered, target):
    p = problem(name, kind, target[1], 24, torch.float64)
    options = {'temperature': 0.7, 'filtered': filtered}
    check(p, target[0], torch.float64, side, 30, **options)


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite batch'])
def test_deterministic_mode(kind, target, deterministic):
    check(problem('cutoff', kind, target[1]), target[0], side='both', count=90)


def test_half_precision(target):
    p = problem('cutoff', 'plain', target[1], 40, torch.bfloat16)
    with torch.autocast(target[1], torch.bfloat16):
        check(p, target[0], torch.bfloat16)


@pytest.mark.parametrize(
    'count, kind', [(1, 'plain'), (3, 'plain'), (2, 'batch')]
)
def test_threads_and_strips(count, kind, threads):
    threads(count)
    check(problem('cutoff', kind, n=2300), 'numba', count=1500)


@pytest.mark.parametrize('filtered', [False, True])
def test_huge_logits(target, filtered):
    src = torch.tensor(
        [[100.0], [-100.0]], device=target[1], requires_grad=True
    )
    dst = torch.tensor([[100.0], [-100.0], [100.0]], device=target[1])
    loss = softmax_loss(
        STOCK,
        (src, dst),
        [[0, 1], [1, 1]],
        filtered=filtered,
        backend=target[0],
    )
    assert loss.item() == pytest.approx((20_000 + math.log(2)) / 2)
    close(torch.autograd.grad(loss, src)[0], src.new_tensor([[100.0], [0.0]]))


@pytest.mark.parametrize('n, complete', [(0, 0), (1, 1), (4, 0), (4, 1)])
def test_a_row_without_rivals_adds_zero(n, complete, target):
    z = torch.ones(n, 2, device=target[1], requires_grad=True)
    edges = torch.full((n, n), complete).nonzero().T
    loss = softmax_loss(STOCK, z, edges, backend=target[0])
    assert loss == 0 and not torch.autograd.grad(loss, z)[0].any()


def test_it_is_the_cross_entropy():
    src, dst = torch.randn(9, 4), torch.randn(30, 4)
    links = torch.stack([torch.arange(9), torch.randint(30, [9])])
    expected = torch.nn.functional.cross_entropy(src @ dst.T, links[1])
    close(softmax_loss(STOCK, (src, dst), links, filtered=False), expected)


def test_no_matrix_of_logits_and_no_second_derivative():
    z = torch.randn(5000, 8, requires_grad=True)
    with Largest() as largest:
        loss = softmax_loss(STOCK, z, torch.randint(5000, (2, 5000)))
    assert largest.size < 100_000
    with pytest.raises(RuntimeError, match='first derivatives only'):
        torch.autograd.grad(loss, z, create_graph=True)
