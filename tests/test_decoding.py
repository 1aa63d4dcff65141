import pytest
import torch
from problems import GRID, problem, with_ties
from torch_geometric.data import Batch, Data
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    PathDecoder,
    decode_edges,
    graphs,
    rank_links,
    sample_edges,
    top_links,
)
from pyg_cutoff_decoders.functional import dense_matrix
from pyg_cutoff_decoders.ops import scan

STOCK = InnerProductDecoder()


def best_pairs(p, count):
    out = torch.zeros_like(p.counted)
    for g in p.graphs:
        i, j = p.of_graph(p.counted, g).nonzero().T
        best = p.logits[i, j].argsort(descending=True, stable=True)
        best = best[: count if isinstance(count, int) else count[g]]
        out[i[best], j[best]] = True
    return p.dense(out.nonzero().T).nonzero().T


def check_decoding(p, backend, count):
    options = {**p.options, 'backend': backend}
    found = decode_edges(p.decoder, p.z, logit_threshold=1.0, **options)
    assert found.equal(((p.logits > 1) & p.allowed).nonzero().T)
    found = decode_edges(p.decoder, p.z, num_edges=count, **options)
    assert found.equal(best_pairs(p, count))


@pytest.mark.parametrize('name, kind', GRID)
def test_against_dense(name, kind, target):
    check_decoding(problem(name, kind, target[1]), target[0], 200)


@pytest.mark.parametrize('backend', ['numba', 'torch'])
@pytest.mark.parametrize('kind', ['plain', 'shuffled'])
def test_in_many_pieces(backend, kind, monkeypatch, threads):
    threads(3)
    check_decoding(problem('cutoff', kind, n=2100), backend, 50_000)
    monkeypatch.setattr(scan, 'ROOM', 100)
    check_decoding(problem('cutoff', kind, n=300), backend, 10)


@pytest.mark.parametrize('kind', ['shuffled', 'bipartite batch'])
def test_a_number_of_edges_for_each_graph(kind, target):
    p = problem('cutoff', kind, target[1])
    check_decoding(p, target[0], torch.tensor([40, 3, 5, 0, 10**9]))
    for counts in [1, 2], [1, 2, 3, 4, -1]:
        with pytest.raises(ValueError, match='each of the 5 graphs'):
            decode_edges(p.decoder, p.z, num_edges=counts, batch=p.batch)


def check_candidates(p, decoder, backend):
    n, m = p.logits.shape
    sources, among = torch.rand(n) < 0.6, (torch.rand(m) < 0.5).nonzero()[:, 0]
    rows = sources.to(p.counted.device)[:, None]
    columns = torch.isin(torch.arange(m), among).to(rows.device)
    cases = [(among, columns), ((sources, among), rows & columns)]
    cases += [((sources, None), rows), ([], rows & False)]
    if p.unordered:
        cases += [((sources, sources), rows & rows.T)]
    allowed, unordered = p.allowed, p.unordered
    for k, (candidates, mask) in enumerate(cases):
        p.unordered = unordered and k == 4
        p.allowed = allowed & mask
        p.counted = p.allowed.triu() if p.unordered else p.allowed
        p.options['candidates'] = candidates
        p.decoder = decoder
        check_decoding(p, backend, 20)


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite batch'])
def test_candidates(kind, target):
    p = problem('cutoff', kind, target[1], n=70)
    if p.unordered:  # Or a pair could tie with its reverse, up to rounding.
        with_ties(p := problem('stock', kind, target[1], n=70))
    check_candidates(p, p.decoder, target[0])


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite batch'])
def test_a_callable(kind, monkeypatch):
    monkeypatch.setattr(dense_matrix, '_HELD', 1000)
    p = problem('directed', kind, n=70)
    p.decoder = lambda z, index: p.logits[index[0], index[1]]
    check_decoding(p, 'auto', 20)
    with pytest.raises(ValueError, match='max_edges=9'):
        decode_edges(p.decoder, p.z, max_edges=9)
    check_candidates(p, p.decoder, 'auto')


@pytest.mark.parametrize(
    'inner', [STOCK, lambda z, index: STOCK(z, index, False)]
)
@pytest.mark.parametrize('candidates', [None, [1, 4], [0, 5, 6, 11]])
def test_paths_around_any_decoder(inner, candidates):
    grid, z = graphs.grid([3, 4]), torch.randn(12, 2).double()
    decoder = PathDecoder(
        grid, decoder=inner, heuristic='jaccard', backend='torch'
    )
    wanted = (decoder.forward_all(z, False) > 0.1).fill_diagonal_(False)
    wanted[tuple(grid.edge_index)] = False
    if candidates is not None:
        wanted &= torch.isin(torch.arange(12), torch.tensor(candidates))
    once = grid.edge_index[:, grid.edge_index[0] < grid.edge_index[1]]
    found = decode_edges(
        decoder, z, logit_threshold=0.1, exclude=once, candidates=candidates
    )
    assert found.equal(wanted.nonzero().T)


def test_only_exclude_leaves_pairs_out():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
    batch, z = Batch.from_data_list([data, data]), torch.ones(6, 1)
    found = decode_edges(STOCK, z, exclude=batch)
    assert found.tolist() == [[0, 2, 3, 5], [2, 0, 5, 3]]
    decoder = PathDecoder(data, heuristic='jaccard', backend='torch')
    assert decode_edges(decoder, None, num_edges=3).size(1) == 6


def test_ties_go_to_the_lower_indices(target):
    z = torch.ones(400 if target[0] != 'triton' else 9, 1, device=target[1])
    found = decode_edges(STOCK, z, num_edges=2, backend=target[0])
    assert found.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert decode_edges(STOCK, z, num_edges=0).shape == (2, 0)
    assert decode_edges(STOCK, z[:3], num_edges=10**12).shape == (2, 6)


@pytest.mark.parametrize('scale', [1.0, 2.0**-70, 2.0**62])
def test_pairs_at_the_threshold_are_decided_in_float64(target, scale):
    # Every logit is what is left when large terms cancel.
    a, b = torch.randn(70, 8), torch.randn(90, 8)
    src = torch.cat([a, a, 1e-7 * torch.randn(70, 1)], 1).to(target[1]) * scale
    dst = torch.cat([b, -b, torch.randn(90, 1)], 1).to(target[1]) * scale
    logits = src.double() @ dst.double().T
    assert ((src @ dst.T > 0) != (logits > 0)).any()
    z, options = (src, dst), {'backend': target[0]}
    assert decode_edges(STOCK, z, **options).equal((logits > 0).nonzero().T)
    assert top_links(STOCK, z, 3, **options)[1].equal(logits.topk(3).indices)
    links = torch.stack(
        [torch.arange(70).to(src.device), logits.argmin(dim=1)]
    )
    assert rank_links(STOCK, z, links, **options).eq(90).all()


def test_backends_agree_where_float64_itself_rounds(target):
    a, b = torch.randn(2, 70, 8, dtype=torch.float64)
    z = torch.cat([a, a], 1), torch.cat([b, -b], 1)
    logits = (z[0][:, None] * z[1]).cumsum(dim=2)[..., -1]
    z = tuple(x.to(target[1]) for x in z)
    found = decode_edges(STOCK, z, backend=target[0]).cpu()
    assert found.numel() and found.equal((logits > 0).nonzero().T)


def test_max_edges():
    z = torch.ones(4, 1) * 9
    assert decode_edges(STOCK, z, max_edges=12).size(1) == 12
    for call in (
        lambda: decode_edges(STOCK, z, max_edges=11),
        lambda: decode_edges(STOCK, z, num_edges=6, max_edges=11),
        lambda: sample_edges(STOCK, z, max_edges=11),
    ):
        with pytest.raises(ValueError, match='max_edges=11'):
            call()


@pytest.mark.parametrize('name, kind', [GRID[0], *GRID[-8:]])
@pytest.mark.parametrize('either', [False, True])
def test_sampling_frequencies(name, kind, either, device):
    p = problem(name, kind, device, 12)
    options = {'batch': p.batch, 'either_direction': either}
    if either and 'bipartite' in kind:
        with pytest.raises(ValueError, match='bipartite'):
            sample_edges(p.decoder, p.z, **options)
        return
    chance = p.logits.detach().sigmoid() * p.candidates
    chance = 1 - (1 - chance) * (1 - chance.T) if either else chance
    seen = torch.zeros_like(chance)
    for _ in range(150):
        found = sample_edges(p.decoder, p.z, **options)
        seen[found[0], found[1]] += 1
    assert not seen[~p.candidates].any()
    assert (
        (seen - 150 * chance).abs()
        <= 2 + 4 * (150 * chance * (1 - chance)).sqrt()
    ).all()
    p.unordered |= either
    assert found.equal(p.dense(found).nonzero().T)


def test_sampling_is_seeded_and_spans_tiles():
    decoder, z = CutoffDecoder(1), torch.zeros(2500, 1)
    decoder.bias = -5.0
    a, b = (
        sample_edges(decoder, z, generator=torch.Generator().manual_seed(1))
        for _ in range(2)
    )
    expected = 2500 * 2499 * decoder.bias.sigmoid().item()
    assert a.equal(b) and a.size(1) == pytest.approx(expected, rel=0.03)
    assert len(a.unique()) == 2500
