import pytest
import torch
from cases import CASES, F, N, inputs, make
from torch_geometric.nn import GAE, InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    Factors,
    GraphiteDecoder,
    MultiPivotDecoder,
    edge_logits,
    embed,
    factors,
    top_links,
)

BAD_CALLS = [
    (lambda z, i: (z[:, 1:], i), ValueError, '9 columns'),
    (lambda z, i: (z[None], i), ValueError, r"'z' must have shape.*\[1, 37"),
    (lambda z, i: (z.numpy(), i), TypeError, "'z' must be a tensor"),
    (lambda z, i: (z.to_sparse(), i), TypeError, "'z' must be a dense"),
    (lambda z, i: ((z, z, z), i), ValueError, 'sequence of 3'),
    (lambda z, i: ((z, z[:, 2:]), i), ValueError, '8 columns'),
    (lambda z, i: ((z, z.to('meta')), i), ValueError, 'one device'),
    (lambda z, i: (z, i, i[0]), TypeError, "'sigmoid'.*RelationalDecoder"),
    (lambda z, i: (z, i.T), ValueError, r'\[150, 2\].*edge_index.T'),
    (lambda z, i: (z, i.T.tolist()), ValueError, r'\[150, 2\]'),
    (lambda z, i: (z, i[0]), ValueError, r'\[2, num_edges\]'),
    (lambda z, i: (z, i.float()), TypeError, 'integer.*float32'),
    (lambda z, i: (z, i.bool()), TypeError, 'integer.*bool'),
    (lambda z, i: (z, None), TypeError, "'edge_index'.*NoneType"),
    (lambda z, i: (z, [[0, 1], [2]]), TypeError, 'equally long'),
    (lambda z, i: (z, (i[0], i[1, 2:])), ValueError, 'equally long'),
    (lambda z, i: (z, i.to('meta')), ValueError, "'edge_index'.*'meta'"),
]


@pytest.mark.parametrize('name', CASES)
@pytest.mark.parametrize('spoil, error, message', BAD_CALLS)
def test_bad_input(name, spoil, error, message):
    with pytest.raises(error, match=message):
        make(name)(*spoil(*inputs()))


@pytest.mark.parametrize('bad', [N, -N - 1, 2**40, -(2**63), 2**63 - 1])
@pytest.mark.parametrize('end', [0, 1])
def test_index_out_of_range(target, bad, end):
    if target[1] == 'cuda':
        pytest.skip('a device-side assert would end the process')
    z, index = inputs()
    index[end, 77] = bad
    with pytest.raises(IndexError, match=rf'edge_index\[{end}\].*{bad}.*{N}'):
        make('cutoff', target[0])(z, index)


@pytest.mark.parametrize(
    'n, edges', [(N, 2), (5000, 2), (N, 300_000), (0, 99)]
)
def test_index_out_of_range_on_every_automatic_path(n, edges):
    index = torch.zeros(2, edges, dtype=torch.long)
    index[:, -1] = n
    with pytest.raises(IndexError, match=f'out of range for {n} nodes'):
        make('cutoff')(torch.randn(n, F), index)


@pytest.mark.parametrize('name', [n for n in CASES if CASES[n]().state_dict()])
@pytest.mark.parametrize(
    'decoder_on, z_on', [('meta', 'cpu'), ('cpu', 'meta')]
)
def test_decoder_on_another_device(name, decoder_on, z_on):
    decoder, (z, index) = make(name, device=decoder_on), inputs(z_on)
    with pytest.raises(ValueError, match='one device'):
        decoder(z, index)
    with pytest.raises(ValueError, match='one device'):
        decoder.forward_all(z)


@pytest.mark.parametrize(
    'build, error, message',
    [
        (lambda: CutoffDecoder(0), ValueError, "'channels'.*at least 1"),
        (lambda: CutoffDecoder(10**9), ValueError, 'at most 1,000,000'),
        (lambda: MultiPivotDecoder(10**9), ValueError, 'at most 1,000,000'),
        (lambda: GraphiteDecoder(4, 10**9), ValueError, 'at most 1,000,000'),
        (lambda: embed([[0], [1]], channels=10**9), ValueError, 'at most'),
        (lambda: embed([[0], [10**7]], channels=10**5), ValueError, 'at most'),
        (
            lambda: top_links(CutoffDecoder(2), torch.eye(2), 10**9),
            ValueError,
            "'k' must be at most",
        ),
        (lambda: CutoffDecoder(8.0), TypeError, "'channels'.*integer"),
        (lambda: CutoffDecoder(2, negative_channels=3), ValueError, 'at most'),
        (lambda: CutoffDecoder(2, bias=-3.0), TypeError, 'True or False'),
        (lambda: CutoffDecoder(2, backend='cuda'), ValueError, "'backend'"),
        (lambda: MultiPivotDecoder(3, 4), ValueError, 'at least num_pivots'),
        (lambda: MultiPivotDecoder([2, 2], 3), ValueError, 'one width for'),
        (lambda: MultiPivotDecoder(4, inner='full'), ValueError, "'inner'"),
        (lambda: MultiPivotDecoder(4, outer='upper'), ValueError, 'num_nodes'),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    'parts, message',
    [
        ({'right': torch.ones(N, F + 1)}, "'right' must have shape"),
        ({'weight': torch.ones(F - 1)}, "'weight' must have shape"),
        ({'left_scale': torch.ones(N, 1)}, "'left_scale' must have shape"),
        ({'right_scale': torch.ones(N)}, "without 'left_scale'"),
        ({'bias': torch.ones(2)}, "'bias' must have shape"),
    ],
)
def test_factors_that_do_not_fit(parts, message):
    z, index = inputs()
    with pytest.raises(ValueError, match=message):
        edge_logits(Factors(z, **parts), index)


def test_decoders_without_factors_are_refused():
    class Other(InnerProductDecoder):
        pass

    z, _ = inputs()
    assert all(x.equal(z) for x in factors(InnerProductDecoder(), z))
    with pytest.raises(TypeError, match="'Other'"):
        factors(Other(), z)
    with pytest.raises(TypeError, match='model.decoder'):
        factors(GAE(torch.nn.Identity()), z)
