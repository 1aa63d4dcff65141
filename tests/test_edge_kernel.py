import pytest
import torch
from cases import TOLERANCE, Largest, close, formula, inputs, make, run_python
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch_geometric.nn import GAE, InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    Factors,
    RelationalDecoder,
    edge_logits,
)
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
    copies, start = [*make('cutoff').parameters()], torch.randn(12)
    copies, wide = [x.detach() for x in copies], torch.randn(9, 10)
    grad = torch.rand(20)
    for op, args in [
        (ops.edge_forward, (z, None, w, w[0], None, index, None, False)),
        (ops.edge_forward, (wide, 2 * wide, *copies, index, start, True)),
        (ops.edge_backward, (z, None, w, w[0], None, index, grad, None, None)),
        (
            ops.edge_backward,
            (z, 2 * z, w, None, w[1], index, grad, None, grad),
        ),
    ]:
        report = torch.library.opcheck(op, (*args, 'numba'))
        assert set(report.values()) == {'SUCCESS'}


@pytest.mark.parametrize('mean', [0.0, 0.2, -0.35])
@pytest.mark.parametrize('sigmoid', [False, True])
@pytest.mark.parametrize('width', [3, 30, 64])
def test_stored_parameters_on_every_part_of_the_ramp(
    target, mean, sigmoid, width
):
    decoder = CutoffDecoder(width, backend=target[0]).to(target[1]).double()
    decoder.cone, decoder.bias = 0.2, -0.5
    for copies in decoder.parameters():
        copies.data.normal_(mean, 0.01)
    z = torch.randn(20, width).to(decoder.start).div(3).requires_grad_()
    index = torch.randint(20, (2, 1100 if width == 3 else 40)).to(z.device)
    out, expected = decoder(z, index, sigmoid), formula(decoder, z, z)
    expected = (expected.sigmoid() if sigmoid else expected)[tuple(index)]
    grad = torch.rand_like(out)
    close(out, expected, torch.float64)
    for create_graph in False, True:
        leaves = [z, *decoder.parameters()]
        close(
            torch.autograd.grad(out, leaves, grad, True, create_graph),
            torch.autograd.grad(expected, leaves, grad, True),
            torch.float64,
        )


def one_edge(target, rows):
    decoder = CutoffDecoder(2, backend=target[0]).to(target[1])
    z = torch.tensor(rows, device=target[1], requires_grad=True)
    return decoder, z, torch.tensor([[0], [1]], device=target[1])


@pytest.mark.parametrize('create_graph', [False, True])
def test_a_gradient_after_a_step_is_that_of_the_forward_pass(
    target, create_graph
):
    decoder, z, index = one_edge(target, [[1.0, 0.0], [1.0, 1.0]])
    loss = decoder(z, index, False).sum()
    loss.backward(retain_graph=True)
    torch.optim.SGD(decoder.parameters(), lr=16).step()
    (grad,) = torch.autograd.grad(loss, z, create_graph=create_graph)
    assert grad.tolist() == [[1, 1], [1, 0]]


def test_hooks_that_change_the_layout_of_saved_tensors(target):
    decoder, z, index = one_edge(target, [[1.0, 2.0], [3.0, 4.0]])
    hooks = lambda x: x.t().contiguous(), lambda x: x.t()
    with torch.autograd.graph.saved_tensors_hooks(*hooks):
        decoder(z, index, False).sum().backward()
    assert z.grad.tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize('sigmoid', [False, True])
@pytest.mark.parametrize(
    'derive',
    [
        lambda f, z: torch.autograd.functional.jacobian(f, z, vectorize=True),
        lambda f, z: torch.autograd.grad(
            f(z), z, torch.eye(5).to(z), is_grads_batched=True
        )[0],
        lambda f, z: torch.autograd.grad(f(z).sgn().sum(), z)[0],
        lambda f, z: torch.autograd.grad(
            f(z), z, torch._neg_view(torch.ones(5).to(z))
        )[0],
    ],
    ids=['jacobian', 'batched', 'lazy zeros', 'lazy negation'],
)
def test_gradients_that_are_not_plain_tensors(target, derive, sigmoid):
    z, index = inputs(target[1], edges=5)
    ours = CutoffDecoder(z.size(1), backend=target[0]).to(target[1])
    found = [
        derive(lambda z, d=d: d(z, index, sigmoid), z.requires_grad_())
        for d in (ours, InnerProductDecoder())
    ]
    close(*found)


def test_a_recorded_graph_holds_the_operator():
    decoder, (z, index) = make('cutoff'), inputs()
    close(
        make_fx(lambda z: decoder(z, index))(z)(2 * z), decoder(2 * z, index)
    )


@pytest.mark.slow
def test_fully_sharded_parameters(tmp_path):
    fsdp = pytest.importorskip('torch.distributed.fsdp')
    if not hasattr(fsdp, 'fully_shard'):
        pytest.skip('This torch has no FSDP2')
    code = """
        import sys, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from pyg_cutoff_decoders import CutoffDecoder
        dist.init_process_group(
            'gloo', f'file://{sys.argv[1]}', rank=0, world_size=1
        )
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.z = torch.nn.Parameter(torch.tensor([[1., 2.], [3., 4.]]))
                self.decoder = CutoffDecoder(2, backend='numba')
            def forward(self):
                return self.decoder(self.z, [[0], [1]], False).sum()
        mesh = dist.device_mesh.init_device_mesh('cpu', (1,))
        model = fully_shard(Model(), mesh=mesh)
        for _ in range(2):
            model().backward()
        print(model.z.grad.full_tensor().tolist())
    """
    assert eval(run_python(code, tmp_path / 'store')) == [[6, 8], [2, 4]]


@pytest.mark.parametrize('pair', [False, True])
@pytest.mark.parametrize('typed', [False, True])
def test_frozen_embeddings_get_no_gradient_buffer(pair, typed):
    z, index = inputs(n=100_000, edges=256)
    decoder, args = make('cutoff'), [index]
    if typed:
        decoder, args = RelationalDecoder(3, z.size(1)), [index, index[0] % 3]

    def step(z):
        out = decoder((z, z.detach()) if pair else z, *args).sum()
        return torch.autograd.grad(out, [*decoder.parameters()])

    with Largest() as largest:
        found = step(z)
    assert largest.size < 10_000
    close(found, step(z.requires_grad_()))


@pytest.mark.parametrize('name', ['cutoff', 'pivots'])
@pytest.mark.parametrize('logit', [20.0, 200.0])
@pytest.mark.parametrize(
    'dtype', [torch.float64, torch.float32, torch.float16, torch.bfloat16]
)
def test_recon_loss_keeps_its_gradient(target, name, logit, dtype):
    model = GAE(torch.nn.Identity(), make(name, *target))
    z = torch.zeros(4, 10, device=target[1], dtype=dtype)
    z[:, 0] = z.new_tensor([1, -logit, 1, logit])
    edge, non_edge = torch.arange(4, device=z.device).view(2, 2, 1)
    loss = model.recon_loss(z.requires_grad_(), edge, non_edge)
    assert loss.isfinite()
    slopes = torch.autograd.grad(loss, z)[0][1::2, 0].tolist()
    tolerance = max(1e-6, TOLERANCE[dtype])
    assert slopes == pytest.approx([-1, 1], abs=tolerance)


@pytest.mark.parametrize('dense', [False, True])
@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
def test_a_pair_that_is_right_is_pushed_no_further(device, dtype, dense):
    decoder = make('cutoff', 'auto', device)
    z = torch.zeros(4, 10, device=device, dtype=dtype)
    z[:, 0] = z.new_tensor([1, 20, 1, -20])
    index = torch.tensor([[0, 2], [1, 3]], device=device)
    z.requires_grad_()
    p = decoder.forward_all(z)[tuple(index)] if dense else decoder(z, index)
    (grad,) = torch.autograd.grad(-p[0].log() - (1 - p[1]).log(), z)
    assert grad.abs().max() < 1e-6
