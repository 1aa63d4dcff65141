"""What is particular to each decoder."""

import itertools

import pytest
import torch
from cases import F, N, close, in_float64, inputs, make, perturb
from torch_geometric.nn import ARGVA, GAE, InnerProductDecoder

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    MultiPivotDecoder,
)

BANDS = ['identity', 'diagonal', 'upper', 'lower', 'tridiagonal']


def test_cutoff_by_hand():
    decoder = CutoffDecoder(2)
    decoder.weight, decoder.cone, decoder.bias = [2.0, -1.0], 0.5, -3.0
    z = torch.tensor([[3.0, 4.0], [0.0, 2.0]])
    out = decoder(z, [[0, 0], [1, 0]], sigmoid=False)
    assert out.tolist() == pytest.approx([-8 - 5 - 3, 2 - 12.5 - 3])
    decoder.reset_parameters()
    assert decoder.weight.tolist() == [1, 1]
    with pytest.raises(ValueError, match='cone=False'):
        CutoffDecoder(2, cone=False).cone = 1.0


def test_cutoff_starts_as_the_stock_decoder():
    z, index = inputs()
    state = torch.get_rng_state()
    decoder, stock = CutoffDecoder(F), InnerProductDecoder()
    assert torch.get_rng_state().equal(state)
    close(decoder(z, index), stock(z, index))
    close(decoder.forward_all(z), stock.forward_all(z))


def test_gae_restores_the_signs():
    model = GAE(torch.nn.Identity(), make('dgae'))
    assert model.decoder.weight.tolist() == [1] * 7 + [-1] * 3
    assert model.decoder.cone == model.decoder.bias == 0


@pytest.mark.parametrize(
    'optimizer, speeds',
    [(torch.optim.Adam, (30, 1, 1)), (torch.optim.SGD, (1, 1 / 16, 1 / 16))],
)
def test_learning_speeds(optimizer, speeds):
    decoder = CutoffDecoder(1)
    step = optimizer(decoder.parameters(), lr=0.01)
    (decoder.bias + decoder.cone + decoder.weight.sum()).backward()
    step.step()
    moved = -decoder.bias, -decoder.cone, 1 - decoder.weight
    assert [100 * x.item() for x in moved] == pytest.approx(speeds, rel=1e-3)


def test_weight_decay_pulls_toward_the_start():
    decoder = perturb(CutoffDecoder(2, negative_channels=1))
    optimizer = torch.optim.SGD(decoder.parameters(), 1.0, weight_decay=1.0)
    for parameter in decoder.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    assert decoder.weight.tolist() == [1, -1]
    assert decoder.cone == decoder.bias == 0


def _gae(decoder=None):
    return GAE(torch.nn.Linear(F, F), decoder)


def _argva(decoder=None):
    return ARGVA(torch.nn.Linear(F, F), torch.nn.Linear(F, 1), decoder)


@pytest.mark.parametrize('build', [_gae, _argva])
def test_stock_checkpoint_loads_and_resets_the_decoder(build):
    stock, model = build(), build(CutoffDecoder(F))
    perturb(model.decoder)
    state = stock.state_dict()
    keys = list(state)
    model.load_state_dict(state, strict=True)
    z, index = inputs()
    close(model.decode(model(z), index), stock.decode(stock(z), index))
    assert list(state) == keys


def test_stock_checkpoint_can_be_assigned_to_a_meta_model():
    model = _gae(CutoffDecoder(F)).to('meta')
    model.load_state_dict(_gae().state_dict(), assign=True)
    assert model.decoder.weight.tolist() == [1] * F


def test_checkpoints_that_must_not_load():
    with pytest.raises(RuntimeError, match='Missing key'):
        _gae(make('dgae')).load_state_dict(_gae().state_dict())
    state = _gae(CutoffDecoder(F)).state_dict()
    del state['decoder.cone_copies']
    with pytest.raises(RuntimeError, match='Missing key.*cone_copies'):
        _gae(CutoffDecoder(F)).load_state_dict(state)


def test_the_stored_form_keeps_its_meaning():
    decoder = CutoffDecoder(2)
    decoder.load_state_dict(
        {
            'weight_start': torch.tensor([1.0, -1.0]),
            'weight_copies': torch.full((16, 2), 0.25),
            'cone_copies': torch.full((16,), 0.5),
            'bias_copies': torch.full((900,), -0.125),
        }
    )
    assert decoder.weight.tolist() == [1.25, -0.75]
    assert (decoder.cone.item(), decoder.bias.item()) == (0.5, -3.75)


@pytest.mark.parametrize('inner, outer', list(itertools.product(BANDS, BANDS)))
@pytest.mark.parametrize('symmetric', [True, False])
def test_every_band_structure(inner, outer, symmetric):
    options = dict(inner=inner, outer=outer, num_nodes=N, symmetric=symmetric)
    if not symmetric and outer == 'identity' and inner in BANDS[:2]:
        with pytest.raises(ValueError, match="use inner='tridiagonal'"):
            MultiPivotDecoder(F, 3, **options)
        return
    decoder = MultiPivotDecoder(F, 3, **options).double()
    z, index = inputs(dtype=torch.float64)
    sign = torch.tensor([1] * 4 + [-1] * 3 + [1] * 3)
    close(decoder.forward_all(z, False), (z * sign) @ z.T, torch.float64)
    logits = in_float64(perturb(decoder), z)[2]
    close(decoder(z, index, False), logits[index[0], index[1]], torch.float64)
    assert logits.allclose(logits.T) == symmetric


@pytest.mark.parametrize(
    'options, count',
    [
        ({'inner': 'identity'}, 0),
        ({}, 10),
        ({'inner': ('diagonal', 'diagonal')}, 20),
        ({'inner': ('upper', 'tridiagonal')}, 18 + 26),
        ({'inner': 'identity', 'outer': 'lower', 'num_nodes': 100}, 4 * 199),
    ],
)
def test_only_the_bands_are_stored(options, count):
    decoder = MultiPivotDecoder(F, **options)
    assert sum(p.numel() for p in decoder.parameters()) == count


@pytest.mark.parametrize(
    'options',
    [{'inner': 'upper'}, {'inner': 'tridiagonal'}, {'outer': 'diagonal'}],
)
def test_directed_decoder_leaves_its_symmetric_start(options):
    decoder = MultiPivotDecoder(8, num_nodes=6, symmetric=False, **options)
    z = torch.randn(6, 8, requires_grad=True)
    arcs = torch.stack([torch.arange(6), torch.arange(6).roll(1)])
    optimizer = torch.optim.Adam([z, *decoder.parameters()], lr=0.05)
    model = GAE(torch.nn.Identity(), decoder)
    for _ in range(150):
        optimizer.zero_grad()
        model.recon_loss(z, arcs, arcs.flip(0)).backward()
        optimizer.step()
    assert decoder(z, arcs).min() > 0.5 > decoder(z, arcs.flip(0)).max()


def test_single_columns_cannot_learn_a_direction():
    with pytest.raises(ValueError, match='two wide'):
        MultiPivotDecoder(2, inner='tridiagonal', symmetric=False)


def test_outer_bands_belong_to_one_graph():
    decoder, (z, index) = make('outer'), inputs()
    with pytest.raises(ValueError, match='bipartite'):
        decoder((z, z), index)
    with pytest.raises(ValueError, match="'batch'"):
        decoder.factors(z, torch.zeros(N, dtype=torch.long))
    with pytest.raises(ValueError, match=f'36 rows.*num_nodes={N}'):
        decoder(z[1:], index)


def test_complex_input_equals_packed_input_and_two_pivots(target):
    decoder = ComplexInnerProductDecoder(backend=target[0])
    z, index = inputs(target[1])
    z.requires_grad_()
    complex_z = torch.complex(*z.chunk(2, dim=1))
    expected = MultiPivotDecoder(F, inner='identity')(z, index)
    for form in z, complex_z, complex_z.conj():
        assert decoder(form, index).dtype == torch.float32
        close(decoder(form, index), expected)
    close(decoder.forward_all(complex_z), decoder.forward_all(z))
    close(
        torch.autograd.grad(decoder(complex_z, index).sum(), z),
        torch.autograd.grad(expected.sum(), z),
    )
    with pytest.raises(TypeError, match='ComplexInnerProductDecoder'):
        CutoffDecoder(F // 2)(complex_z, index)


@pytest.mark.parametrize(
    'text',
    [
        'CutoffDecoder(8)',
        "CutoffDecoder(8, negative_channels=2, cone=False, backend='torch')",
        'ComplexInnerProductDecoder()',
        'MultiPivotDecoder(8, num_pivots=4)',
        "MultiPivotDecoder([1, 5, 2], num_pivots=3, inner='upper', "
        'symmetric=False)',
    ],
)
def test_repr_rebuilds_the_decoder(text):
    assert repr(eval(text)) == text
