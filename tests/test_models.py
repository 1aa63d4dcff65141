"""The encoders against their formulas, and the training function."""

import pytest
import torch
from cases import Largest, close
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, VGAE
from torch_geometric.utils import to_dense_adj

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    MultiPivotDecoder,
    graphs,
    reconstruction_report,
)
from pyg_cutoff_decoders.models import (
    ComplexGCNEncoder,
    GCNEncoder,
    MultiPivotEncoder,
    train_reconstruction,
)

GRID = graphs.grid([4, 5])
MODELS = {
    'DGAE': (
        GCNEncoder,
        lambda: CutoffDecoder(8, negative_channels=2, cone=False, bias=False),
    ),
    '2GAE': (
        MultiPivotEncoder,
        lambda: MultiPivotDecoder(8, inner='identity'),
    ),
    'CGAE': (ComplexGCNEncoder, ComplexInnerProductDecoder),
}


def build(name='DGAE', n=20, variational=False):
    encoder, decoder = MODELS[name]
    encoder = encoder(n, 16, 8, variational=variational)
    return (VGAE if variational else GAE)(encoder, decoder())


def formula(encoder, a, x):
    if isinstance(encoder, MultiPivotEncoder):
        return torch.cat([formula(e, a, x) for e in encoder.encoders], dim=1)
    w0, w1 = encoder.weight_in, encoder.weight_out
    if not isinstance(encoder, ComplexGCNEncoder):
        return a @ (a @ x @ w0).relu() @ w1
    w0, w1 = (torch.complex(*w.chunk(2, dim=1)) for w in (w0, w1))
    h = (a @ x).cdouble() @ w0
    z = a.cdouble() @ torch.complex(h.real.relu(), h.imag.relu()) @ w1
    return torch.cat([z.real, z.imag], dim=1)


@pytest.mark.parametrize('name', MODELS)
@pytest.mark.parametrize('normalize', [False, True])
@pytest.mark.parametrize('features', ['none', 'dense', 'sparse'])
def test_encoders(name, normalize, features, device):
    encoder = MODELS[name][0](20, 6, 4, normalize=normalize)
    encoder.to(device, torch.float64)
    edges = GRID.edge_index.to(device)
    a = to_dense_adj(edges)[0].double()
    x = eye = torch.eye(20).to(a)
    if normalize:
        scale = (a + eye).sum(dim=1).rsqrt()
        a = scale[:, None] * (a + eye) * scale
    given = None
    if features != 'none':
        x = torch.randn_like(eye)
        given = x if features == 'dense' else x.to_sparse()
    messy = torch.cat([edges.flip(1), edges[:, :3], edges[[0, 0], :3]], 1)
    close(encoder(given, messy.int()), formula(encoder, a, x), torch.float64)


def test_blocks_match_the_decoder():
    encoder = MultiPivotEncoder(20, 6, 10, 4)
    widths = [part.out_channels for part in encoder.encoders]
    assert widths == MultiPivotDecoder(10, 4).widths == [3, 3, 2, 2]


@pytest.mark.parametrize('name', MODELS)
def test_no_dense_identity(name):
    with Largest() as largest:
        build(name, 3000, True).encode(None, GRID.edge_index).sum().backward()
    assert 0 < largest.size < 3000 * 20


@pytest.mark.parametrize('name', MODELS)
@pytest.mark.parametrize('variational', [False, True])
def test_trains_until_exact(name, variational, device):
    model = build(name, variational=variational).to(device)
    data = GRID.clone().to(device)
    report, history = train_reconstruction(model, data, kl_weight=1e-4)
    assert report.exact and not model.training
    assert history['step'] == list(range(0, 25 * len(history['loss']), 25))
    assert history['wrong_pairs'].index(0) == len(history['step']) - 1 > 0


def test_a_batch():
    batch = Batch.from_data_list(
        [graphs.star(6), graphs.star(0), graphs.chain_of_cycles([5, 3])]
    )
    report, _ = train_reconstruction(build(n=batch.num_nodes), batch)
    assert [own.true_positives for own in report.per_graph] == [6, 0, 9]
    assert report.exact


def wrong_pairs(model):
    z = model.encode(None, GRID.edge_index)
    return reconstruction_report(model.decoder, z, GRID.edge_index).wrong_pairs


@pytest.mark.parametrize('in_loader', [False, True])
def test_a_dislike_is_no_edge(in_loader):
    data, model = GRID.clone(), build()
    data.edge_weight = 1 - 2 * (data.edge_index == 0).any(dim=0).float()
    given = DataLoader([data]) if in_loader else data
    result = train_reconstruction(model, given, lr=0.01)
    z = model.encode(data.x, data.edge_index)
    report = reconstruction_report(model.decoder, z, data)
    assert result.report.exact and report.exact
    assert result.report.true_positives == report.true_positives == 29


def test_keeps_the_best_state():
    model = build()
    uphill = torch.optim.Adam(model.parameters(), 0.05, maximize=True)
    report, history = train_reconstruction(
        model, GRID, steps=30, optimizer=uphill
    )
    counts = history['wrong_pairs']
    assert history['step'] == [0, 25, 30]
    assert wrong_pairs(model) == report.wrong_pairs == min(counts) < counts[-1]


def test_ctrl_c_keeps_the_best_state():
    model, seen = build(), []

    def penalty(z):
        seen.append(wrong_pairs(model))
        if len(seen) == 40:
            raise KeyboardInterrupt
        return 0

    with pytest.raises(KeyboardInterrupt):
        train_reconstruction(model, GRID, penalty=penalty)
    assert wrong_pairs(model) == seen[25] != seen[-1]


def test_further_terms_reach_the_loss():
    def first(**options):
        torch.manual_seed(0)
        model = build(variational=True)
        history = train_reconstruction(model, GRID, steps=0, **options)[1]
        return history['loss'][0], model.kl_loss().item()

    plain, kl = first(kl_weight=0)
    assert first()[0] == pytest.approx(plain + kl / 20)
    assert first(kl_weight=0, penalty=lambda z: 3)[0] == pytest.approx(
        plain + 3
    )
    assert first(kl_weight=0, regularization=1)[0] > plain + 1


@pytest.mark.parametrize(
    'call, error, message',
    [
        (lambda: ComplexGCNEncoder(5, 4, 3), ValueError, 'must be even'),
        (lambda: MultiPivotEncoder(5, 4, 3, 4), ValueError, "'out_channels'"),
        (lambda: build().encode(torch.ones(20, 3), []), ValueError, "'x'"),
        (
            lambda: build(n=9).encode(None, GRID.edge_index),
            IndexError,
            '9 nodes',
        ),
        (
            lambda: train_reconstruction(build(), GRID.edge_index),
            TypeError,
            "'data'",
        ),
        (
            lambda: train_reconstruction(build(), Data()),
            TypeError,
            "'edge_index'",
        ),
        (
            lambda: train_reconstruction(build(), GRID, steps=-1),
            ValueError,
            "'steps'",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
