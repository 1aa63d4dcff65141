import pytest
import torch
from cases import close
from hypothesis import given
from hypothesis import strategies as st

from pyg_cutoff_decoders import Factors, edge_logits
from pyg_cutoff_decoders.kernels.torch_backend.edge import reference


def check(backend, device, n, m, width, edges, parts, dtype):
    shapes = {
        'left': (n, width),
        'right': (m, width),
        'weight': (width,),
        'cone': (),
        'bias': (),
    }
    values = {
        name: torch.randn(shape, dtype=dtype).to(device).requires_grad_()
        for name, shape in shapes.items()
        if name in {'left', 'weight', *parts}
    }
    m = m if 'right' in parts else n
    index = torch.stack(
        [torch.randint(-n, n, (edges,)), torch.randint(-m, m, (edges,))]
    ).to(device)
    out = edge_logits(Factors(**values), index, backend)
    exact = {name: x.double() for name, x in values.items()}
    expected = reference(*(exact.get(name) for name in shapes), index)
    close(out, expected, dtype)
    # Positive, so that no sum is small beside its terms by chance.
    grad = torch.rand_like(out)
    close(
        torch.autograd.grad(out, list(values.values()), grad),
        torch.autograd.grad(expected, list(values.values()), grad.double()),
        dtype,
    )


@given(
    n=st.integers(1, 70),
    m=st.integers(1, 70),
    width=st.sampled_from([1, 3, 15, 16, 17, 32, 47, 130]),
    edges=st.integers(1, 300),
    parts=st.sets(st.sampled_from(['right', 'cone', 'bias'])),
)
def test_any_shape_matches_the_twin(target, n, m, width, edges, parts):
    check(*target, n, m, width, edges, parts, torch.float64)


@pytest.mark.parametrize('backend', ['numba', 'torch'])
@pytest.mark.parametrize('count', [1, 2, 5])
@pytest.mark.parametrize('parts', [['cone'], ['right', 'cone', 'bias']])
def test_threads_and_chunks(backend, count, parts, threads):
    threads(count)
    check(backend, 'cpu', 1001, 333, 37, 80_003, parts, torch.float32)


def test_gradient_of_z_does_not_depend_on_the_thread_count(threads):
    z = torch.randn(500, 32, requires_grad=True)
    index = torch.randint(500, (2, 100_000))
    grads = []
    for count in 1, 3:
        threads(count)
        out = edge_logits(Factors(z, cone=0.3), index)
        grads += torch.autograd.grad(out.sum(), z)
    assert grads[0].equal(grads[1])


def test_defaults_and_plain_numbers(target):
    z = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=target[1])
    factors = Factors(z, left_scale=z[:, 0], bias=-1)
    out = edge_logits(factors, [[0, 1], [1, 1]], backend=target[0])
    assert out.tolist() == [11 + 3 - 1, 25 + 9 - 1]


def test_the_registered_operators_are_well_formed():
    z, w = torch.randn(9, 5), torch.randn(5)
    index, ops = torch.randint(9, (2, 20)), torch.ops.pyg_cutoff_decoders
    for right in None, torch.randn(9, 5):
        for op, args in [
            (ops.edge_forward, (z, right, w, w[0], None)),
            (ops.edge_backward, (torch.randn(20), z, right, w, w[0])),
        ]:
            report = torch.library.opcheck(op, (*args, index, 'numba'))
            assert set(report.values()) == {'SUCCESS'}
