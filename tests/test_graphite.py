"""What is particular to Graphite. The contract suite has the rest."""

import copy

import pytest
import torch
from cases import (
    CASES,
    F,
    Largest,
    N,
    close,
    formula,
    gradients,
    inputs,
    refined,
)
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    GraphiteDecoder,
    GraphiteRefinement,
    all_pairs_loss,
)

FEATURES = {
    'none': lambda x: None,
    'dense': lambda x: x,
    'coo': torch.Tensor.to_sparse_coo,
    'csr': torch.Tensor.to_sparse_csr,
    'integers': torch.Tensor.long,
}


def uneven_batch(n=N):
    """Unsorted, with a gap, a lone node and a graph of several tiles."""
    batch = 7 * (torch.arange(n) % 5 == 0).long()
    batch[1] = 3
    return batch


@pytest.mark.filterwarnings('ignore:Sparse CSR')
@pytest.mark.parametrize('features', FEATURES)
@pytest.mark.parametrize('rounds', [0, 1, 3])
@pytest.mark.parametrize('batched', [False, True])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64], ids=str)
def test_matches_the_dense_twin(features, rounds, batched, dtype, device):
    x = torch.rand(N, 6).round().to(device)
    given, width = FEATURES[features](x), 6 * (features != 'none')
    module = GraphiteRefinement(
        F, 7, in_channels=width, num_iterations=rounds, mix=0.3
    ).to(device, dtype)
    twin = copy.deepcopy(module).double()
    z = inputs(device, dtype=dtype)[0].requires_grad_()
    z64 = z.detach().double().requires_grad_()
    batch = uneven_batch().to(device) if batched else None
    out = module(z, given, batch)
    expected = refined(twin, z64, x.double() if width else None, batch)
    close(out, expected, dtype)
    grad = torch.randn_like(out)
    close(
        gradients(out, module, z, grad),
        gradients(expected, twin, z64, grad.double()),
        dtype,
    )


@pytest.mark.parametrize('name', [*CASES, 'stock'])
def test_any_decoder_as_the_last_step(name):
    last = InnerProductDecoder() if name == 'stock' else CASES[name]()
    decoder = GraphiteDecoder(F, decoder=last)
    z, index = inputs()
    close(decoder(z, index), last(decoder.refinement(z), index))
    assert decoder.symmetric == getattr(last, 'symmetric', True)


def test_batch_mates_do_not_matter():
    decoder, batch = CASES['graphite'](), uneven_batch()
    z, mine = inputs()[0], batch == 7
    expected = decoder.forward_all(z[mine])
    z[~mine] = torch.nan
    close(decoder.forward_all(z, batch=batch)[mine][:, mine], expected)
    close(decoder(z, [[0], [5]], batch=batch), expected[0, 1:2])


@pytest.mark.parametrize(
    'rows',
    [[1, 1, 1], [1, -1], [1, *[-1] * 5000], [0, 0], [0, 1], [1e-20, 1], []],
    ids=lambda rows: str(rows[:3]),
)
@pytest.mark.parametrize('batched', [False, True])
def test_degenerate_rows_stay_finite(rows, batched):
    module = GraphiteRefinement(F, num_iterations=2)
    z = (torch.tensor(rows)[:, None] * torch.randn(F)).requires_grad_()
    out = module(z, batch=torch.zeros(len(z)).long() if batched else None)
    grads = gradients(out.square().sum(), module, z)
    assert out.shape == z.shape
    assert all(x.isfinite().all() for x in (out, *grads))


def test_permuting_the_nodes_permutes_the_result():
    module = GraphiteRefinement(F, in_channels=3, num_iterations=2)
    args = inputs()[0], torch.randn(N, 3), uneven_batch()
    order = torch.randperm(N)
    close(module(*(x[order] for x in args)), module(*args)[order])


@pytest.mark.parametrize('batched', [False, True])
def test_memory_is_linear(batched):
    n, decoder = 5000, GraphiteDecoder(F)
    z, index = inputs(n=n)
    # One large graph among many lone nodes.
    batch = torch.arange(n).clamp(min=n - 100) if batched else None
    with Largest() as largest:
        edges = index % (n - 100)
        all_pairs_loss(decoder, z, edges, batch=batch).backward()
    assert 0 < largest.size < 100 * n


def test_many_rows_match_few():
    # Copies of the nodes leave the normalised adjacency's action unchanged.
    module, z = GraphiteRefinement(F, in_channels=F), inputs()[0]
    many = z.requires_grad_().repeat(2000, 1)
    out, expected = module(many, many), module(z, z)
    close(out[-N:], expected)
    close(
        gradients(out.sum() / 2000, module, z),
        gradients(expected.sum(), module, z),
        torch.float16,
    )


def test_the_plain_form():
    decoder, z = GraphiteDecoder(F), inputs()[0]
    close(decoder.forward_all(z, False), formula(decoder, z, z))
    assert repr(decoder) == 'GraphiteDecoder(10)'
    assert repr(GraphiteDecoder(4, decoder=CutoffDecoder(4), mix=1)) == (
        'GraphiteDecoder(4, decoder=CutoffDecoder(4), mix=1.0)'
    )


Z = torch.ones(3, 4)


@pytest.mark.parametrize(
    'call, message',
    [
        (lambda: GraphiteDecoder(4)((Z, Z), [[0], [1]]), 'bipartite'),
        (lambda: GraphiteRefinement(4)((Z, Z)), 'bipartite'),
        (lambda: GraphiteRefinement(5)(Z), 'channels=5'),
        (lambda: GraphiteRefinement(4)(Z, Z), 'in_channels=0'),
        (lambda: GraphiteRefinement(4, in_channels=2)(Z), "'x' is missing"),
        (lambda: GraphiteRefinement(4, in_channels=2)(Z, Z), r'\[3, 2\]'),
        (lambda: GraphiteRefinement(4)(Z, batch=[0, 0]), "'batch'"),
        (lambda: GraphiteRefinement(4, mix=2), "'mix'"),
        (lambda: GraphiteDecoder(4, decoder=CutoffDecoder(3)), 'channels=4'),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize('size, hidden', [(1000, 32), (1000, 256), (16, 32)])
def test_a_wide_batch_holds_little_more_than_z(size, hidden):
    z, batch = torch.randn(4000, 256), torch.arange(4000) // size
    with Largest() as largest:
        GraphiteRefinement(256, hidden)(z, batch=batch).sum().backward()
    assert largest.size < 2.1 * z.numel()
