"""Values, gradients and input, for every decoder, backend and dtype."""

import copy
import pickle

import numpy as np
import pytest
import torch
from cases import (
    CASES,
    ROW_WISE,
    TOLERANCE,
    F,
    Largest,
    N,
    close,
    gradients,
    in_float64,
    inputs,
    make,
)
from torch_geometric import EdgeIndex
from torch_geometric.nn import ARGA, ARGVA, GAE, VGAE, InnerProductDecoder

import pyg_cutoff_decoders as package

every_decoder = pytest.mark.parametrize('name', CASES)


def test_no_decoder_is_left_out():
    exported = [getattr(package, name) for name in package.__all__]
    decoders = {
        cls
        for cls in exported
        if isinstance(cls, type) and issubclass(cls, package.FactorDecoder)
    }
    covered = {type(case()) for case in CASES.values()}
    # A decoder that holds a graph has a file of its own.
    assert {cls.__name__ for cls in decoders - covered} == {
        'FactorDecoder',
        'HistoryDecoder',
        'PathDecoder',
        'RuleDecoder',
    }
    assert issubclass(package.FactorDecoder, InnerProductDecoder)


def check_against_formula(decoder, z, index, dtype):
    out = decoder(z, index, sigmoid=False)
    twin, z64, logits = in_float64(decoder, z)
    expected = logits[index[0], index[1]]
    assert out.dtype == dtype
    close(out, expected, dtype)
    grad = torch.randn_like(out)
    close(
        gradients(out, decoder, z, grad),
        gradients(expected, twin, z64, grad.double()),
        dtype,
    )


@every_decoder
@pytest.mark.parametrize('dtype', TOLERANCE, ids=str)
def test_values_and_gradients(name, target, dtype):
    decoder = make(name, *target)
    if dtype == torch.float64:
        decoder.double()
    z, index = inputs(target[1], dtype=dtype)
    check_against_formula(decoder, z.requires_grad_(), index, dtype)


@pytest.mark.parametrize('name', ROW_WISE)
@pytest.mark.parametrize('sources', [N, 1500])
def test_bipartite(name, target, sources):
    decoder = make(name, *target)
    src, index = inputs(target[1], n=sources, edges=60)
    dst = torch.randn_like(src[:5])
    index[1] %= 5
    z = src.requires_grad_(), dst.requires_grad_()
    check_against_formula(decoder, z, index, torch.float32)
    close(decoder.forward_all(z, False), in_float64(decoder, z)[2])


@every_decoder
@pytest.mark.parametrize('dtype', TOLERANCE, ids=str)
def test_dense_forms_agree(name, device, dtype):
    decoder = make(name, device=device).to(dtype)
    z, index = inputs(device, dtype=dtype)
    logits = in_float64(decoder, z)[2]
    left, right = package.factors(decoder, z)
    assert decoder.forward_all(z).dtype == decoder(z, index).dtype == dtype
    close(left @ right.T, logits, dtype)
    close(decoder.forward_all(z, sigmoid=False), logits, dtype)
    close(
        decoder.forward_all(z / 4),
        in_float64(decoder, z / 4)[2].sigmoid(),
        dtype,
    )
    close(decoder(z, index), decoder(z, index, False).sigmoid(), dtype)


@every_decoder
def test_symmetry_is_exact_and_declared(name, target):
    decoder = make(name, *target)
    z, index = inputs(target[1])
    same = decoder(z, index, False).equal(decoder(z, index.flip(0), False))
    assert same == decoder.symmetric


FORMS = {
    'int32': lambda i: i.int(),
    'negative': lambda i: i - N,
    'tuple': lambda i: (i[0], i[1]),
    'list of tensors': lambda i: [i[0].int(), i[1]],
    'lists': lambda i: i.tolist(),
    'numpy': lambda i: i.cpu().numpy(),
    'numpy, reversed strides': lambda i: i.flip(1).cpu().numpy()[:, ::-1],
    'numpy rows': lambda i: tuple(i.cpu().numpy().astype(np.int32)),
    'EdgeIndex': lambda i: EdgeIndex(i, sparse_size=(N, N)),
    'EdgeIndex rows': lambda i: tuple(EdgeIndex(i)[k] for k in (0, 1)),
    'strided': lambda i: i.T.contiguous().T,
    'on the CPU': lambda i: i.cpu(),
}


@pytest.mark.parametrize('form', FORMS)
def test_forms_of_edge_index(form, target):
    decoder = make('cutoff', *target)
    z, index = inputs(target[1])
    z.requires_grad_()
    out, expected = decoder(z, FORMS[form](index)), decoder(z, index)
    assert type(out) is torch.Tensor and out.equal(expected)
    close(
        gradients(out.sum(), decoder, z), gradients(expected.sum(), decoder, z)
    )


def test_one_node_against_many():
    z, index = inputs()
    pair = index[0, :1], index[1]
    close(CASES['cutoff']()(z, pair), InnerProductDecoder()(z, pair))


@every_decoder
def test_empty_and_strided_input(name, target):
    decoder = make(name, *target)
    z, index = inputs(target[1])
    strided = z.repeat_interleave(2, dim=1)[:, ::2].requires_grad_()
    check_against_formula(decoder, strided, index, torch.float32)
    for empty in (index[:, :0], [[], []]):
        out = decoder(strided, empty)
        assert out.shape == (0,)
        assert not any(g.any() for g in gradients(out.sum(), decoder, strided))


@every_decoder
def test_zero_row_has_finite_derivatives(name, target):
    decoder = make(name, *target)
    z, index = inputs(target[1])
    z[index[:, 0]] = 0
    z.requires_grad_()
    first = gradients(decoder(z, index).sum(), decoder, z)
    (again,) = torch.autograd.grad(
        decoder(z, index).sum(), z, create_graph=True
    )
    second = gradients(again.square().sum(), decoder, z)
    assert all(g.isfinite().all() for g in first + second)
    close(again, first[0])


def test_nan_reaches_its_own_edges_only(target):
    decoder = make('cutoff', *target)
    z, index = inputs(target[1])
    z[3] = torch.nan
    touched = (index == 3).any(dim=0)
    assert touched.any() and decoder(z, index).isnan().equal(touched)
    out = decoder(z.requires_grad_(), index[:, ~touched])
    assert all(g.isfinite().all() for g in gradients(out.sum(), decoder, z))


def test_lengths_do_not_overflow_before_the_logits(target):
    z = torch.zeros(3, 600, device=target[1])
    z[0, ::2], z[1, 1::2], z[2] = 1e18, 1e25, 1e-20
    index, z = [[0, 0, 1], [1, 2, 2]], z.requires_grad_()
    decoder = package.CutoffDecoder(600, backend=target[0]).to(z.device)
    stock = InnerProductDecoder()
    out, expected = decoder(z, index, False), stock(z, index, False)
    close(out, expected)
    close(decoder.forward_all(z, False)[index[0], index[1]], expected)
    close(*(torch.autograd.grad(x.sum(), z) for x in (out, expected)))
    decoder.cone, z = (
        0.5,
        z.detach().index_fill(0, z.new_tensor([2]).long(), 1e-9),
    )
    close(decoder(z, [[1], [2]], False), in_float64(decoder, z)[2][1, 2:])


@pytest.mark.parametrize('dense', [False, True])
@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16], ids=str)
def test_a_saturated_half_probability_keeps_its_gradient(device, dtype, dense):
    z = torch.full((3, 4), 1.5, device=device, dtype=dtype, requires_grad=True)
    model = GAE(torch.nn.Identity(), package.CutoffDecoder(4)).to(device)
    loss = model.recon_loss(
        z, *torch.tensor([[[0], [1]], [[0], [2]]], device=device)
    )
    if dense:
        p = model.decoder.forward_all(z)
        loss = -p[0, 1].log() - (1 - p[0, 2]).log()
    expected = torch.tensor([[1.5], [0], [1.5]], device=device).expand(3, 4)
    close(torch.autograd.grad(loss, z)[0], expected, dtype)


def test_half_precision_accumulates_in_float32(target):
    decoder = CASES['cutoff'](backend=target[0]).to(target[1]).half()
    decoder.cone = 2**-10
    z = 512 * torch.eye(F).half().to(target[1])  # 512 ** 2 overflows.
    assert decoder(z, [[0], [1]], sigmoid=False).item() == -256
    assert decoder.forward_all(z, sigmoid=False)[0, 1].item() == -256


@every_decoder
@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16], ids=str)
def test_autocast(name, target, dtype):
    decoder, stock = make(name, *target), InnerProductDecoder()
    z, index = inputs(target[1], dtype=dtype)
    with torch.autocast(target[1], torch.bfloat16):
        out = decoder(z.requires_grad_(), index, False)
        assert out.dtype == stock(z, index).dtype
        assert decoder.forward_all(z).dtype == stock.forward_all(z).dtype
    close(out, in_float64(decoder, z)[2][index[0], index[1]], torch.bfloat16)
    assert gradients(out.sum(), decoder, z)[0].dtype == dtype


@every_decoder
def test_deterministic_mode(name, target, deterministic):
    decoder = make(name, *target)
    z, index = inputs(target[1])
    check_against_formula(decoder, z.requires_grad_(), index, torch.float32)
    a, b = (gradients(decoder(z, index).sum(), decoder, z) for _ in range(2))
    assert all(map(torch.equal, a, b))


@every_decoder
def test_copies_and_checkpoints(name):
    decoder, fresh = make(name), CASES[name]()
    z, index = inputs()
    expected = decoder(z, index)
    fresh.load_state_dict(decoder.state_dict())
    for other in (
        fresh,
        copy.deepcopy(decoder),
        pickle.loads(pickle.dumps(decoder)),
    ):
        assert other(z, index).equal(expected)


@pytest.mark.parametrize('name', [name for name in CASES if name != 'user'])
def test_reset_restores_the_start(name):
    torch.manual_seed(1)
    start = CASES[name]()
    decoder = make(name).to('meta').to_empty(device='cpu')
    for value in decoder.state_dict().values():
        value.fill_(7)
    torch.manual_seed(1)
    decoder.reset_parameters()
    z, index = inputs()
    assert decoder(z, index).equal(start(z, index))


@every_decoder
def test_meta_device(name):
    decoder = make(name, device='meta')
    z, index = inputs('meta')
    assert decoder(z, index).shape == (150,) and decoder(z, index).is_meta
    assert decoder.forward_all(z).shape == (N, N)


@pytest.mark.parametrize('name', ROW_WISE)
@pytest.mark.parametrize('dtype', [torch.float32, torch.float16], ids=str)
def test_few_edges_do_not_touch_every_row(name, dtype):
    decoder = make(name)
    z, index = inputs(n=100_000, edges=100, dtype=dtype)
    with torch.no_grad(), Largest() as largest:
        out = decoder(z, index, False)
    assert 0 < largest.size < 10_000
    rows = z[index[0]], z[index[1]]
    close(out, in_float64(decoder, rows)[2].diag(), dtype)


class _Encoder(torch.nn.Linear):
    def __init__(self, variational):
        super().__init__(N, F)
        self.variational = variational

    def forward(self, x):
        z = super().forward(x)
        return (z, torch.full_like(z, -3)) if self.variational else z


@pytest.mark.slow
@every_decoder
@pytest.mark.parametrize('cls', [GAE, VGAE, ARGA, ARGVA])
def test_trains_in_pyg_models(name, cls, device):
    extra = [torch.nn.Linear(F, 1)] if cls in (ARGA, ARGVA) else []
    encoder = _Encoder(cls in (VGAE, ARGVA))
    model = cls(encoder, *extra, decoder=CASES[name]()).to(device)
    x = torch.eye(N, device=device)
    pos, neg = torch.randint(N, (2, 2, 60), device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(30):
        optimizer.zero_grad()
        model.recon_loss(model.encode(x), pos, neg).backward()
        optimizer.step()
    assert all(p.grad.any() for p in model.decoder.parameters())
    assert model.test(model.eval().encode(x), pos, neg)[0] > 0.9
