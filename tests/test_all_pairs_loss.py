import math

import pytest
import torch
from cases import Largest, close, gradients, joined, make
from hypothesis import given
from hypothesis import strategies as st
from problems import GRID, dense_losses, problem
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import CutoffDecoder, all_pairs_loss

STOCK = InnerProductDecoder()


def check(p, backend, dtype=torch.float32, **options):
    losses = all_pairs_loss(
        p.decoder, p.z, p.edge_index, reduction='none', backend=backend,
        **p.options, **options,
    )  # fmt: skip
    expected = dense_losses(p, **options)
    assert losses.dtype == torch.promote_types(dtype, torch.float32)
    close(losses, expected, dtype)
    grad = torch.rand_like(losses)
    close(
        joined(gradients(losses, p.decoder, p.z, grad), p.z),
        joined(gradients(expected, p.twin, p.z64, grad.double()), p.z),
        dtype,
    )


@pytest.mark.parametrize('name, kind', GRID)
def test_value_and_gradient(name, kind, target):
    check(problem(name, kind, target[1]), target[0])


@pytest.mark.parametrize('name, kind', GRID[-8:])
def test_options_in_float64(name, kind, target):
    p = problem(name, kind, target[1], 70, torch.float64)
    check(p, target[0], torch.float64, pos_weight=3.5, regularization=0.01)


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_and_autocast(target, dtype):
    p = problem('cutoff', 'plain', target[1], 40, dtype)
    with torch.autocast(target[1], torch.bfloat16):
        loss = all_pairs_loss(p.decoder, p.z, p.edge_index, **p.options)
    # Tensor cores round the factors to the precision of float16.
    close(loss, dense_losses(p)[0], dtype if loss.is_cuda else torch.float32)
    check(p, target[0], dtype)


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite batch'])
def test_deterministic_mode(kind, target, deterministic):
    check(problem('cutoff', kind, target[1]), target[0])


@pytest.mark.parametrize('count', [1, 2, 3])
@pytest.mark.parametrize('kind', ['plain', 'batch', 'bipartite'])
def test_threads(kind, count, threads):
    threads(count)
    check(problem('cutoff', kind, n=2300), 'numba')


@given(n=st.integers(1, 150), m=st.integers(1, 150), width=st.integers(1, 70))
def test_any_shape_matches_the_twin(target, n, m, width):
    # Triton leaves float64 to the twin.
    dtype = torch.float32 if target[0] == 'triton' else torch.float64
    z = tuple(
        torch.randn(k, width).to(target[1], dtype).requires_grad_()
        for k in (n, m)
    )
    z64 = tuple(x.detach().double().requires_grad_() for x in z)
    edges = (torch.rand(n, m) < 0.1).nonzero().T
    loss = all_pairs_loss(STOCK, z, edges, backend=target[0])
    expected = all_pairs_loss(STOCK, z64, edges, backend='torch')
    close(loss, expected, dtype)
    close(gradients(loss, STOCK, z), gradients(expected, STOCK, z64), dtype)


def test_reductions_and_no_grad(target):
    p = problem('cutoff', 'batch', target[1], 50)
    expected = dense_losses(p)
    for reduction in 'mean', 'sum':
        with torch.no_grad():
            loss = all_pairs_loss(
                p.decoder, p.z, p.edge_index, reduction=reduction,
                backend=target[0], **p.options,
            )  # fmt: skip
        close(loss, getattr(expected, reduction)())


@pytest.mark.parametrize('bias', [-40.0, -12.0, 0.0, 30.0, 1e4])
def test_relative_accuracy_at_any_logit(target, bias):
    decoder = CutoffDecoder(2, cone=False).to(target[1])
    decoder.bias = bias
    # At zero, each pair doubles the CPU kernel's running product.
    z = torch.zeros(1100 if target[0] == 'numba' else 70, 2, device=target[1])
    loss = all_pairs_loss(decoder, z, [[], []], backend=target[0])
    x = decoder.bias.double()
    close(loss, -torch.nn.functional.logsigmoid(-x))
    close(
        torch.autograd.grad(loss, decoder.bias_copies)[0][0] * 2,
        x.sigmoid(),
    )


@pytest.mark.parametrize('n', [0, 1, 2, 5])
@pytest.mark.parametrize('complete', [False, True])
def test_an_empty_class_adds_zero(target, n, complete):
    z = torch.zeros(n, 3, device=target[1], requires_grad=True)
    edges = torch.full((n, n), complete).nonzero().T
    loss = all_pairs_loss(STOCK, z, edges, backend=target[0])
    assert loss.item() == pytest.approx(math.log(2) if n > 1 else 0)
    loss = all_pairs_loss(STOCK, z, edges, regularization=1, backend=target[0])
    assert torch.autograd.grad(loss, z)[0].isfinite().all()


@pytest.mark.parametrize('bad', [math.nan, math.inf])
def test_nan_shows_in_its_own_graph_only(target, bad):
    decoder = make('cutoff', *target)
    z = torch.randn(7, 10, device=target[1])
    args = [[0, 3], [1, 4]]
    options = {'batch': [0, 0, 0, 1, 1, 1, 2], 'reduction': 'none'}
    clean = all_pairs_loss(decoder, z.requires_grad_(), args, **options)
    spoilt = z.detach().clone()
    spoilt[[2, 6]] = bad  # The last is in no pair at all.
    losses = all_pairs_loss(decoder, spoilt.requires_grad_(), args, **options)
    assert losses.isnan().tolist() == [True, False, True]
    close(losses[1], clean[1])
    (grad,) = torch.autograd.grad(losses.sum(), spoilt)
    close(grad[3:6], torch.autograd.grad(clean.sum(), z)[0][3:6])
    assert grad[:3].isnan().any()


def test_a_row_whose_squares_overflow():
    decoder = CutoffDecoder(2)
    decoder.cone = 0.5
    z = torch.tensor([[3e19, 4e19], [0, 2e-19]])
    loss = all_pairs_loss(decoder, z, [[], []])
    assert loss.item() == pytest.approx(math.log1p(math.exp(8 - 5)), 1e-5)


def test_second_derivatives_are_refused():
    z = torch.randn(4, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match='first derivatives only'):
        torch.autograd.grad(
            all_pairs_loss(STOCK, z, [[0], [1]]), z, create_graph=True
        )


def test_inside_a_compiled_step():
    p = problem('cutoff', n=20)

    def step(z):
        return all_pairs_loss(p.decoder, 1 * z, p.edge_index, **p.options)

    close(torch.compile(step, backend='aot_eager')(p.z), dense_losses(p)[0])


@pytest.mark.parametrize('size', [1e5, 1e8])
def test_regularization_beside_one_huge_row(target, size):
    p = problem('stock', 'plain', target[1], 30)
    with torch.no_grad():
        p.z[3] *= size
    everyone = torch.arange(30, device=target[1])
    p.exclude = torch.stack([everyone * 0 + 3, everyone])
    p.__post_init__()
    check(p, target[0], regularization=1.0)


def test_regularization_of_many_wide_graphs_is_small():
    z, batch = torch.randn(2048, 300).requires_grad_(), torch.arange(2048) // 4
    with Largest() as largest:
        all_pairs_loss(
            STOCK, z, [[0], [1]], batch=batch, regularization=1
        ).backward()
    assert largest.size <= 2 * z.numel()


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite'])
def test_known_edges_are_in_neither_class(kind):
    p = problem('cutoff', kind, n=40)
    known, p.edge_index = p.edge_index, p.edge_index[:, :30]
    loss = all_pairs_loss(
        p.decoder, p.z, p.edge_index, known=known, **p.options
    )
    others = (p.dense(known) & ~p.dense(p.edge_index)).nonzero().T
    p.exclude = torch.cat([p.exclude, others], dim=1)
    p.__post_init__()
    close(loss, dense_losses(p).mean())
