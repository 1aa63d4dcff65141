"""What is particular to each decoder."""

import copy
import itertools
import math

import pytest
import torch
from cases import F, N, close, formula, in_float64, inputs, make, perturb
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import spectral_norm
from torch_geometric.nn import ARGVA, GAE, GCN, InnerProductDecoder
from torch_geometric.utils import stochastic_blockmodel_graph

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    GraphiteDecoder,
    MultiPivotDecoder,
    RelationalDecoder,
    all_pairs_loss,
    decode_edges,
    factors,
    reconstruction_report,
    sample_edges,
    sampled_loss,
    softmax_loss,
    squared_loss,
    top_links,
)

BANDS = ['identity', 'diagonal', 'upper', 'lower', 'tridiagonal']


def test_cutoff_by_hand():
    decoder = CutoffDecoder(2)
    decoder.weight, decoder.cone, decoder.bias = [2.0, -1.0], 0.5, -3.0
    z = torch.tensor([[3.0, 4.0], [0.0, 2.0]])
    out = decoder(z, [[0, 0], [1, 0]], sigmoid=False)
    assert out.tolist() == pytest.approx([-8 - 5 - 3, 2 - 12.5 - 3])
    with pytest.raises(ValueError, match='cone=False'):
        CutoffDecoder(2, cone=False).cone = 1.0


def test_an_assigned_value_is_the_start():
    decoder = CutoffDecoder(2)
    decoder.weight, decoder.cone = torch.tensor([2.0, -1.0]), 0.5
    decoder.bias = -2.0
    decoder.bias -= 1
    perturb(decoder).to('meta').to_empty(device='cpu')
    model = GAE(torch.nn.Identity(), decoder)
    loaded = CutoffDecoder(2)
    loaded.load_state_dict(decoder.state_dict())
    for x in model.decoder, loaded:
        assert (x.weight.tolist(), x.cone, x.bias) == ([2, -1], 0.5, -3)


@pytest.mark.parametrize('learn_weight', [True, False])
@pytest.mark.parametrize(
    'edit',
    [
        'torch.nn.init.constant_(d.bias, -3)',
        'torch.nn.init.zeros_(d.cone)',
        'torch.nn.init.uniform_(d.weight)',
        'd.weight.data[-1] = -1',
        'd.weight[1:].detach().neg_()',
        'd.weight[0] -= 1',
        'd.bias.data = torch.tensor(-3.0)',
        'torch.neg(torch.ones(2), out=d.weight.detach())',
    ],
)
def test_an_edit_in_place_raises(edit, learn_weight):
    d = CutoffDecoder(2, learn_weight=learn_weight)
    with pytest.raises(RuntimeError, match='assign to them'):
        exec(edit, {'d': d, 'torch': torch})


def test_values_can_be_read_as_plain_tensors(tmp_path):
    decoder = make('cutoff')
    weight = decoder.weight
    for x in weight.clone(), weight * 2, 2 - weight, torch.cat([weight] * 2):
        assert type(x) is torch.Tensor and x.requires_grad
    assert torch.zeros(F).copy_(weight).equal(weight)
    assert repr(decoder.bias).startswith('tensor(')
    assert f'{decoder.bias:.2f}' == f'{decoder.bias.item():.2f}'
    torch.save(weight.detach(), tmp_path / 'weight.pt')
    assert torch.load(tmp_path / 'weight.pt', weights_only=True).equal(weight)
    assert copy.deepcopy(weight.detach()).tolist() == weight.tolist()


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
    'optimizer, mean, speeds',
    [
        (torch.optim.Adam, 0, (0.543, 1, 1)),
        (torch.optim.Adam, -0.5, (30.5, 1, 1)),
        (torch.optim.SGD, 0, (1 / 4, 1 / 16, 1 / 16)),
        (torch.optim.SGD, -0.5, (5 / 4, 1 / 16, 1 / 16)),
    ],
)
def test_learning_speeds(optimizer, mean, speeds):
    decoder = CutoffDecoder(1).double()
    torch.nn.init.constant_(decoder.bias_copies, mean)

    def values():
        return torch.stack([decoder.bias, decoder.cone, decoder.weight[0]])

    (before := values()).sum().backward()
    optimizer(decoder.parameters(), lr=1e-3).step()
    moved = 1000 * (before - values())
    assert moved.tolist() == pytest.approx(speeds, rel=2e-3)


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


def test_stock_checkpoint_without_metadata_loads_into_an_untrained_decoder():
    stock, model = _gae(), _gae(CutoffDecoder(F))
    model.load_state_dict(dict(stock.state_dict()))
    assert model.encoder.weight.equal(stock.encoder.weight)


@pytest.mark.parametrize('metadata', [False, True])
@pytest.mark.parametrize('assigned', [False, True])
def test_an_encoders_checkpoint_leaves_the_decoder_alone(metadata, assigned):
    model, (z, index) = _gae(CutoffDecoder(F)), inputs()
    if assigned:
        model.decoder.bias = -3.0
    else:
        perturb(model.decoder)
    state, expected = model.state_dict(), model.decode(z, index)
    keys = [key for key in state if key.startswith('decoder.')]
    for key in keys:
        del state[key]
    state = state if metadata else dict(state)
    assert model.load_state_dict(state, strict=False).missing_keys == keys
    with pytest.raises(RuntimeError, match='Missing key'):
        model.load_state_dict(state)
    assert model.decode(z, index).equal(expected)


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


@pytest.mark.parametrize('bias', [0.0, 1e-3, -0.3, -3.75, 1e4])
def test_the_form_that_was_released_keeps_its_meaning(bias):
    decoder = CutoffDecoder(2)
    decoder.load_state_dict(
        {
            'weight_start': torch.tensor([1.0, -1.0]),
            'weight_copies': torch.full((16, 2), 0.25),
            'cone_copies': torch.full((16,), 0.5),
            'bias_copies': torch.full((900,), bias / 30),
        }
    )
    assert decoder.weight.tolist() == [1.25, -0.75] and decoder.cone == 0.5
    assert decoder.bias.item() == pytest.approx(bias, rel=1e-6, abs=1e-6)


def test_the_stored_form_keeps_its_meaning():
    decoder = CutoffDecoder(2)
    decoder.load_state_dict(
        {
            'start': torch.tensor([1.0, -1.0, 0.25, -2.0]),
            'weight_copies': torch.full((16, 2), 0.25),
            'cone_copies': torch.full((16,), 0.5),
            'bias_copies': torch.full((900,), -0.25),
        }
    )
    assert decoder.weight.tolist() == [1.25, -0.75] and decoder.cone == 0.75
    assert decoder.bias.item() == pytest.approx(-3.190816)


def test_no_noise_without_a_gradient_or_in_factors():
    clean, noisy = CutoffDecoder(F), CutoffDecoder(F, noise=0.3)
    z, index = inputs()
    assert not noisy(z, index).equal(clean(z, index))
    close(noisy.factors(z), clean.factors(z))
    wrapped = GraphiteDecoder(F, decoder=noisy)
    assert wrapped.factors(z)[0].equal(wrapped.factors(z)[0])
    with torch.no_grad():
        assert noisy(z, index).equal(clean(z, index))
        assert noisy.forward_all(z).equal(clean.forward_all(z))
    assert noisy.training


class Lowered(CutoffDecoder):
    def forward(self, z, edge_index, sigmoid=True):
        return super().forward(z, edge_index, False) - 5


def hooked(decoder):
    decoder.register_forward_hook(lambda *args: args[-1] - 5)
    return decoder


@pytest.mark.parametrize(
    'build, cause',
    [
        (lambda: Lowered(F), "its own 'forward'"),
        (lambda: hooked(CutoffDecoder(F)), 'a forward hook'),
        (lambda: hooked(InnerProductDecoder()), 'a forward hook'),
    ],
)
def test_a_changed_forward_is_ranked_and_otherwise_refused(build, cause):
    decoder, (z, index) = build(), inputs()
    for function in sampled_loss, all_pairs_loss, softmax_loss:
        with pytest.raises(TypeError, match=cause):
            function(decoder, z, index)
    for function in sample_edges, factors:
        with pytest.raises(TypeError, match=cause):
            function(decoder, z)
    expected = (z @ z.T > 5).fill_diagonal_(False).nonzero().T
    assert decode_edges(decoder, z).equal(expected)
    close(
        top_links(decoder, z, 3)[0], top_links(CutoffDecoder(F), z, 3)[0] - 5
    )


@pytest.mark.parametrize(
    'build',
    [
        InnerProductDecoder,
        lambda: make('cutoff'),
        lambda: RelationalDecoder(3, F).relation(1),
    ],
)
def test_a_hook_that_only_watches_changes_nothing(build):
    decoder, (z, index) = build(), inputs()

    def results():
        torch.manual_seed(0)
        losses = all_pairs_loss, sampled_loss, softmax_loss, squared_loss
        return (
            [loss(decoder, z, index) for loss in losses],
            [f(decoder, z) for f in (factors, decode_edges, sample_edges)],
            reconstruction_report(decoder, z, index).wrong_pairs,
        )

    expected, seen = results(), []
    for module in decoder.modules():
        module.register_forward_pre_hook(lambda _, args: seen.append(args))
        module.register_forward_hook(lambda *args: seen.append(args[2].max()))
        module.register_forward_hook(lambda *args: args[3], with_kwargs=True)
    with torch.inference_mode():
        factors(decoder, z)
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    'kind, hook',
    [
        ('hook', lambda m, args, kwargs, out: [out.clamp_(max=9), None][1]),
        ('hook', lambda m, args, kwargs, out: [out.data.mul_(2), None][1]),
        ('hook', lambda m, args, kwargs, out: out - args[0][N - 1, 0]),
        ('pre_hook', lambda m, args, kwargs: [args[0].relu_(), None][1]),
        ('pre_hook', lambda m, args, kwargs: ((-args[0], args[1]), kwargs)),
        ('pre_hook', lambda m, args, kwargs: kwargs.update(sigmoid=False)),
    ],
)
def test_a_hook_that_changes_a_result_is_refused(kind, hook):
    decoder = CutoffDecoder(F)
    getattr(decoder, f'register_forward_{kind}')(hook, with_kwargs=True)
    with pytest.raises(TypeError, match='a forward hook'):
        all_pairs_loss(decoder, *inputs())


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize('logit', [-40.0, -3.0, 20.0, 40.0])
def test_forward_all_saturates_as_forward_does(logit, dtype):
    decoder = CutoffDecoder(2).to(dtype)
    z = torch.tensor([[5, 0], [logit / 5, 0]], dtype=dtype, requires_grad=True)

    def wrong(p):
        return -((1 - p if logit > 0 else p) + 1e-15).log()

    def dense(z):
        return wrong(decoder.forward_all(z)[0, 1])

    expected = wrong(decoder(z, [[0], [1]])[0])
    (grad,) = torch.autograd.grad(expected, z)
    assert grad[1, 0].abs() > 4
    close(dense(z), expected, dtype)
    close(torch.autograd.grad(dense(z), z)[0], grad, dtype)
    close(torch.func.grad(dense)(z), grad, dtype)


def test_forward_all_has_second_derivatives():
    z = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(CutoffDecoder(2).forward_all, [z])


def train_plainly(decoder, steps, n=200, **options):
    """Returns the log odds of an edge of a ring, after some steps on it."""
    ring = torch.stack([torch.arange(n), torch.arange(n).roll(1)])
    z = torch.randn(n, 2) / 10
    optimizer = torch.optim.Adam(decoder.parameters(), lr=1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        all_pairs_loss(
            decoder, z, ring, **{'pos_weight': 1} | options
        ).backward()
        optimizer.step()
    return math.log(2 / (n - 3))


@pytest.mark.parametrize('wrapped', [False, True])
def test_the_bias_jumps_to_the_log_odds_after_one_step(wrapped):
    decoder = CutoffDecoder(2)
    outer = GraphiteDecoder(2, decoder=decoder) if wrapped else decoder
    for _ in range(2):
        all_pairs_loss(outer, torch.ones(99, 2), [[0], [1]], pos_weight=1)
    assert decoder.bias == 0
    log_odds = train_plainly(outer, 2)
    assert decoder.bias.item() == pytest.approx(log_odds, abs=0.01)
    loaded = CutoffDecoder(2)
    loaded.load_state_dict(decoder.state_dict())
    assert loaded.bias == decoder.bias
    decoder.reset_parameters()
    assert decoder.bias == 0


def test_the_bias_jumps_in_no_other_case():
    assigned, trained, loaded, *fresh = (CutoffDecoder(2) for _ in range(6))
    assigned.bias = 0.0
    train_plainly(trained, 1, pos_weight='balanced')
    train_plainly(loaded, 1)
    loaded.load_state_dict(trained.state_dict())
    others = {'n': 12}, {'pos_weight': 'balanced'}, {'regularization': 0.1}
    cases = [(assigned, {}), (trained, {}), (loaded, {})]
    for decoder, options in cases + list(zip(fresh, others, strict=True)):
        train_plainly(decoder, 3, **options)
        assert decoder.bias.abs() < 0.01


@pytest.mark.slow
def test_plain_cross_entropy_does_not_kill_the_encoder():
    edges = stochastic_blockmodel_graph([25] * 20, 0.15 * torch.eye(20))
    x = torch.eye(20).repeat_interleave(25, dim=0)
    x = torch.cat([x, torch.rand(500, 200) < 0.1], dim=1)
    model = GAE(GCN(220, 16, 2), CutoffDecoder(16))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        z = model.encode(x, edges)
        all_pairs_loss(model.decoder, z, edges, pos_weight=1).backward()
        optimizer.step()
    # With its ReLUs dead, the encoder gets about 0.5.
    assert model.test(z, edges, torch.randint(500, (2, 2000)))[0] > 0.85


def test_a_hook_on_relations_is_refused():
    decoder, (z, index) = hooked(RelationalDecoder(3, F)), inputs()
    with pytest.raises(TypeError, match='a forward hook'):
        sampled_loss(decoder.relation(1), z, index)
    with pytest.raises(TypeError, match='a forward hook'):
        sampled_loss(decoder, z, index, edge_type=index[0] % 3)


def test_one_relation_for_all_edges():
    decoder, (z, index) = RelationalDecoder(3, F), inputs()
    assert decoder(z, index, 2).equal(decoder(z, index, 0 * index[0] + 2))


def test_parametrisations_and_empty_subclasses_are_honoured():
    class Empty(CutoffDecoder):
        pass

    z, index = inputs()
    normed = spectral_norm(make('cutoff'), 'weight_copies').eval()
    for decoder in normed, perturb(Empty(F)):
        logits = decoder(z, index, False)
        close(logits, formula(decoder, z, z)[tuple(index)])
        left, right = factors(decoder, z)
        close((left @ right.T)[tuple(index)], logits)
        best, ends = top_links(decoder, z, 1)
        close(best[:, 0], decoder(z, (torch.arange(N), ends[:, 0]), False))


def test_a_pruned_decoder_scores_with_its_mask():
    decoder, (z, index) = make('cutoff'), inputs()
    prune.l1_unstructured(decoder, 'weight_copies', 0.5)
    close(decoder(z, index, False), formula(decoder, z, z)[tuple(index)])
    with pytest.raises(TypeError, match='a forward hook'):
        sampled_loss(decoder, z, index)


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
