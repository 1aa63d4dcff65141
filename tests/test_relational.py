"""`RelationalDecoder`: the drop-in contract, and the functions with types."""

import copy
import math

import pytest
import torch
from cases import TOLERANCE, F, Largest, N, close, gradients, perturb, sides
from problems import dense_ranks
from test_transforms import RECORDERS
from torch.export import Dim
from torch_geometric.data import Data
from torch_geometric.nn import GAE

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import EdgeSet, RelationalDecoder

R = 3
every_form = pytest.mark.parametrize('form', ['diagonal', 'complex'])


def make(form, backend='auto', device='cpu', cone=True, width=F):
    decoder = RelationalDecoder(
        R, width, form=form, cone=cone, backend=backend
    )
    return perturb(decoder).to(device)


def inputs(device='cpu', n=N, m=None, edges=150, dtype=torch.float32, width=F):
    src, dst = (
        torch.randn(k, width).to(device, dtype).requires_grad_()
        for k in (n, m or n)
    )
    ends = [torch.randint(k, [edges]).to(device) for k in (n, m or n, R)]
    return (src, dst) if m else src, torch.stack(ends[:2]), ends[2]


def formula(decoder, z):
    """Float64 copies, and their `[R, N, M]` logits."""
    twin = copy.deepcopy(decoder).double()
    z = tuple(x.detach().double().requires_grad_() for x in sides(z))
    a, w, b = z[0], twin.rel_emb, z[-1]
    lengths = a.norm(dim=1)[:, None] * b.norm(dim=1)
    if twin.form == 'complex':
        a, w, b = (torch.complex(*x.chunk(2, dim=1)) for x in (a, w, b))
    logits = torch.einsum('ik,rk,jk->rij', a, w, b.conj()).real
    if twin.cone is not None:
        logits = logits - twin.cone[:, None, None] * lengths
    return twin, z, logits


def check(decoder, z, index, types, dtype=torch.float32):
    out, (twin, z64, logits) = decoder(z, index, types), formula(decoder, z)
    expected, grad = logits[types, index[0], index[1]], torch.randn_like(out)
    assert out.dtype == dtype
    close(out, expected, dtype)
    found = gradients(out, decoder, z, grad)
    close(found, gradients(expected, twin, z64, grad.double()), dtype)


@every_form
@pytest.mark.parametrize('dtype', TOLERANCE, ids=str)
@pytest.mark.parametrize('m, cone', [(None, True), (None, False), (9, True)])
def test_values_and_gradients(form, dtype, m, cone, target):
    decoder = make(form, *target, cone).to(
        torch.promote_types(dtype, torch.float32)
    )
    check(decoder, *inputs(target[1], m=m, dtype=dtype), dtype)


@pytest.mark.parametrize('width', [1, 16, 33, 64, 130])
def test_widths_in_deterministic_mode(width, target, deterministic):
    decoder = make('diagonal', *target, width=width)
    check(decoder, *inputs(target[1], width=width))


def test_threads_and_no_gathered_rows(threads):
    threads(3)
    decoder, args = make('complex', width=40), inputs(edges=60_000, width=40)
    check(decoder, *args)
    with Largest() as largest:
        decoder(*args).sum().backward()
    assert largest.size <= 3 * 60_000


class DistMult(torch.nn.Module):
    """What PyG's `rgcn_link_pred.py` computes and stores."""

    def __init__(self):
        super().__init__()
        self.rel_emb = torch.nn.Parameter(torch.randn(R, F))

    def forward(self, z, edge_index, edge_type):
        return (z[edge_index].prod(dim=0) * self.rel_emb[edge_type]).sum(dim=1)


@pytest.mark.parametrize('cone', [False, True])
def test_it_takes_the_place_of_the_examples_decoder(cone):
    old, new = (
        GAE(torch.nn.Identity(), x)
        for x in (DistMult(), make('diagonal', cone=cone))
    )
    new.load_state_dict(old.state_dict(), strict=True)
    z, *edges = inputs()
    a, b = new.decode(z, *edges), old.decode(z, *edges)
    close(a, b)
    close(gradients(a.sum(), new, z)[:2], gradients(b.sum(), old, z))
    close(new.decode(z, *edges, sigmoid=True), b.sigmoid())


@every_form
def test_autocast_and_higher_derivatives(form, device):
    decoder, (z, *edges) = make(form, device=device), inputs(device)
    with torch.autocast(device, torch.bfloat16):
        check(decoder, z, *edges)
    z, options = z.double(), {'fast_mode': True, 'nondet_tol': 1e-12}

    def score(z, weight):
        return torch.func.functional_call(
            decoder.double(), {'rel_emb': weight}, (z, *edges)
        )

    args = z, decoder.rel_emb.double()
    assert torch.autograd.gradcheck(
        score, args, check_forward_ad=True, **options
    )
    assert torch.autograd.gradgradcheck(score, args, **options)


class Model(torch.nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decoder = decoder

    def forward(self, z, edge_index, edge_type):
        return self.decoder(z, edge_index, edge_type)


def _export(model, args, _):
    edges = Dim('edges')
    shapes = {0: Dim('nodes', min=4)}, {1: edges}, {0: edges}
    return torch.export.export(model, args, dynamic_shapes=shapes).module()


def _compile(model, *_):
    torch.compiler.reset()
    return torch.compile(
        model, fullgraph=True, dynamic=True, backend='aot_eager'
    )


@every_form
@pytest.mark.parametrize(
    'record',
    [*(RECORDERS[k] for k in ('script', 'trace', 'fx')), _export, _compile],
)
@pytest.mark.filterwarnings('error::torch.jit.TracerWarning')
def test_recorded_at_one_size_runs_at_another(form, record, device):
    model = Model(make(form, device=device))
    recorded, args = (
        record(model, inputs(device), None),
        inputs(device, 99, edges=21),
    )
    out, expected = recorded(*args), model(*args)
    close(out, expected)
    close(*(torch.autograd.grad(x.sum(), args[0]) for x in (out, expected)))


CALLS = [
    lambda d, z, i, t: d(z, i, t),
    lambda d, z, i, t: package.sampled_loss(d, z, i, edge_type=t),
    lambda d, z, i, t: package.softmax_loss(d, z, i, edge_type=t),
    lambda d, z, i, t: package.rank_links(d, z, i, edge_type=t),
    lambda d, z, i, t: package.evaluate_links(d, z, i, edge_type=t),
    lambda d, z, i, t: package.top_links(d, z, 1, nodes=i[0], edge_type=t),
]


@pytest.mark.parametrize('call', CALLS)
@pytest.mark.parametrize(
    'spoil, error, message',
    [
        (lambda t: t + 1, IndexError, "'edge_type'.*index 3.*3 relations"),
        (lambda t: t - 1, IndexError, "'edge_type'.*index -1"),
        (lambda t: t << 60, IndexError, "'edge_type'.*3 relations"),
        (lambda t: t.float(), TypeError, "'edge_type'.*integer"),
        (lambda t: None, TypeError, "'edge_type' is missing"),
        (lambda t: t[1:], ValueError, r"'edge_type'.*\[150\].*\[149\]"),
    ],
)
def test_bad_types(call, spoil, error, message, target):
    if target[1] == 'cuda':
        pytest.skip('a device-side assert would end the process')
    z, index, types = inputs()
    with pytest.raises(error, match=message):
        call(make('complex', target[0]), z, index, spoil(types))


def test_other_bad_input():
    decoder, (z, index, types) = make('diagonal'), inputs()
    for call, error, message in [
        (lambda: decoder(z, index + 1, types), IndexError, '37 nodes'),
        (lambda: decoder(z[:, 1:], index, types), ValueError, '9 columns'),
        (lambda: decoder.relation(R), ValueError, "'r' must be at most 2"),
        (
            lambda: package.decode_edges(decoder, z),
            TypeError,
            r'relation\(r\)',
        ),
        (lambda: RelationalDecoder(2, 3, form='complex'), ValueError, 'even'),
        (lambda: RelationalDecoder(2, 4, form='full'), ValueError, "'form'"),
        (lambda: RelationalDecoder(10**9, 4), ValueError, 'at most'),
    ]:
        with pytest.raises(error, match=message):
            call()


@every_form
@pytest.mark.parametrize('m', [None, 9])
def test_one_relation_is_an_ordinary_decoder(form, m):
    decoder, (z, index, types) = make(form), inputs(m=m)
    one, logits = decoder.relation(1), formula(decoder, z)[2][1]
    close(one.forward_all(z, False), logits)
    a, b = one(z, index, False), decoder(z, index, types * 0 + 1)
    close(gradients(a.sum(), decoder, z), gradients(b.sum(), decoder, z))
    found = package.decode_edges(one, z)
    expected = logits > 0 if m else (logits > 0).fill_diagonal_(False)
    assert found.equal(expected.nonzero().T)


class Triples:
    """Links, typed known triples and untyped excluded pairs, also as masks."""

    def __init__(self, form, m, device, batched=False):
        self.decoder = make(form, device=device)
        self.z, self.index, self.types = inputs(device, 20, m, 60)
        self.twin, self.z64, self.logits = formula(self.decoder, self.z)
        _, index, types = inputs(device, 20, m, 200)
        self.known = Data(edge_index=index, edge_type=types)
        self.exclude = inputs(device, 20, m, 9)[1]
        self.is_link = self.mask(self.index, self.types)
        self.is_known, self.excluded = (
            self.mask(index, types),
            self.mask(self.exclude),
        )

    def mask(self, index, types=slice(None)):
        out = torch.zeros_like(self.logits, dtype=torch.bool)
        out[types, index[0], index[1]] = True
        return out

    def ranks(self, allowed):
        (i, j), r, (_, n, m) = self.index, self.types, allowed.shape
        turned = (
            x.transpose(1, 2).flatten(0, 1) for x in (self.logits, allowed)
        )
        return torch.cat(
            [
                dense_ranks(
                    self.logits.flatten(0, 1),
                    allowed.flatten(0, 1),
                    (r * n + i, j),
                ),
                dense_ranks(*turned, (r * m + j, i)),
            ]
        )


@every_form
@pytest.mark.parametrize('m', [None, 13])
def test_filtered_ranks(form, m, target):
    p = Triples(form, m, target[1])
    args, options = (
        (p.decoder, p.z, p.index),
        {'edge_type': p.types, 'side': 'both'},
    )
    for exclude, gone in (p.known, p.is_known), (p.exclude, p.excluded):
        found = package.rank_links(
            *args, exclude=exclude, backend=target[0], **options
        )
        assert found.equal(p.ranks(~gone))
        for decoder in (
            p.decoder,
            lambda *args: p.twin(p.z64 if m else p.z64[0], *args[1:]),
        ):
            found = package.evaluate_links(
                decoder, *args[1:], exclude=exclude, **options
            )
            assert found.ranks.equal(p.ranks(~gone & ~p.is_link))
    found = package.top_links(
        p.decoder, p.z, 2, nodes=p.index[0], edge_type=p.types,
        exclude=EdgeSet(p.known, (20, m) if m else 20), backend=target[0],
    )  # fmt: skip
    best = p.logits.masked_fill(p.is_known, -math.inf)[
        p.types, p.index[0]
    ].topk(2)
    assert found[1].equal(best.indices)
    others = torch.randint(13, (2, 60, 5), device=target[1])
    found = package.evaluate_links(
        *args, neg_edge_index=others, edge_type=p.types
    )
    own = p.logits[p.types, p.index[0], p.index[1]][:, None]
    gap = p.logits[p.types[:, None], others[0], others[1]] - own
    if (
        form == 'complex'
    ):  # The other has ties, which rounding here would break.
        assert found.ranks.equal(1 + ((gap > 0) + (gap == 0) / 2).sum(dim=1))


@every_form
@pytest.mark.parametrize('m', [None, 13])
@pytest.mark.parametrize('filtered', [False, True])
def test_softmax_loss(form, m, filtered, target):
    p = Triples(form, m, target[1])
    loss = package.softmax_loss(
        p.decoder, p.z, p.index, edge_type=p.types, known=p.known, side='both',
        exclude=p.exclude, filtered=filtered, backend=target[0],
    )  # fmt: skip
    rivals = ~p.excluded & ~(filtered & (p.is_link | p.is_known))
    terms = []
    for dim in 1, 2:
        total = p.logits.masked_fill(~rivals, -math.inf).logsumexp(dim, True)
        total = total.logaddexp(p.logits) if filtered else total
        terms.append((total - p.logits)[p.is_link & ~p.excluded])
    close(loss, expected := torch.cat(terms).mean())
    close(gradients(loss, p.decoder, p.z), gradients(expected, p.twin, p.z64))


@pytest.mark.parametrize('m', [None, 13])
def test_sampled_loss_corrupts_either_end(m, device, monkeypatch):
    p, seen = Triples('complex', m, device), []
    score = p.decoder.triple_logits
    monkeypatch.setattr(
        p.decoder, 'triple_logits', lambda *a: seen.append(a[2]) or score(*a)
    )
    options = {'edge_type': p.types, 'known': p.known, 'exclude': p.exclude}
    loss = package.sampled_loss(
        p.decoder, p.z, p.index, num_negatives=500, **options
    )
    links = p.is_link & ~p.excluded
    i, j, r = seen[0][:, int(links.sum()) :]
    assert len(r) == 500 * links.sum()
    near = links.any(dim=1, keepdim=True) | links.any(dim=2, keepdim=True)
    free = ~(p.is_link | p.is_known | p.excluded)
    assert p.mask((i, j), r).equal(near & free)
    softplus = torch.nn.functional.softplus
    positive = softplus(-p.logits[links]).mean()
    close(loss, positive + softplus(p.logits[r, i, j]).mean())

    neg = p.index.roll(1, 1)
    loss = package.sampled_loss(p.decoder, p.z, p.index, neg, **options)
    at = p.types, *neg
    close(
        loss,
        positive
        + softplus(p.logits[at])[~(p.is_known | p.excluded)[at]].mean(),
    )
