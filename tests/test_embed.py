"""The solver, judged by dense float64 products."""

import itertools
import math
import sys

import networkx as nx
import pytest
import scipy.sparse
import torch
from cases import run_python
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from pyg_cutoff_decoders import (
    EdgeSet,
    GraphEmbedding,
    decode_edges,
    embed,
    graphs,
)
from pyg_cutoff_decoders.embedding import embed as entry
from pyg_cutoff_decoders.embedding import large, lbfgs, search, solver
from pyg_cutoff_decoders.embedding.problem import Point, Problem


def edges_of(graph):
    pairs = list(nx.convert_node_labels_to_integers(graph).edges)
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


# Six arcs, of which two are each other's reverse.
MIXED = torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 2, 3, 4, 5]])


def check(e, edges):
    """That `e` says what is true."""
    z, edges = e.z.double().cpu(), edges.cpu()
    true = torch.zeros(len(z), len(z), dtype=torch.bool)
    true[edges[0], edges[1]] = true[edges[1], edges[0]] = True
    weight = e.decoder.weight.cpu()
    assert e.z.dtype == torch.float32 and weight.abs().eq(1).all()
    assert e.decoder.cone == 0 and e.decoder.bias == 0
    wrong = ((z * weight @ z.T > 0) != true).triu(1).sum()
    assert e.wrong_pairs == wrong and e.exact == (wrong == 0)
    if e.exact:
        expected = true.fill_diagonal_(False).nonzero().T
        assert decode_edges(e.decoder, e.z).cpu().equal(expected)


KARATE = edges_of(nx.karate_club_graph())
K = nx.complete_graph
SHAPES = {
    'no nodes': (nx.empty_graph(0), 1),
    'one node': (nx.empty_graph(1), 1),
    'edgeless': (nx.empty_graph(9), 1),
    'complete': (K(40), 1),
    'two cliques': (nx.disjoint_union(K(3), K(7)), 1),
    'star': (nx.star_graph(1000), 1),
    'isolated': (nx.disjoint_union_all([K(1), nx.star_graph(4), K(1)]), 1),
    'path': (nx.path_graph(4), 2),
    'matching': (nx.disjoint_union_all([K(2)] * 12), 3),
    'disconnected': (
        nx.disjoint_union_all([nx.cycle_graph(9), K(1), K(5), K(2)]),
        4,
    ),
    'bipartite': (nx.bipartite.random_graph(15, 20, 0.2, seed=0), 8),
    'nearly complete': (nx.complement(nx.path_graph(30)), 5),
    'grid': (nx.grid_2d_graph(12, 12), 4),
}


@pytest.mark.parametrize('shape', SHAPES)
def test_finds_a_narrow_exact_embedding(shape, device):
    graph, most = SHAPES[shape]
    e = embed(edges := edges_of(graph).to(device), len(graph))
    check(e, edges)
    assert e.exact and e.stop_reason == 'exact' and e.channels <= most
    assert e.z.shape == (len(graph), e.channels) and e.z.device.type == device


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(2, 14), st.floats(0, 1), st.integers(0, 99))
def test_any_small_graph(n, density, seed):
    edges = edges_of(nx.gnp_random_graph(n, density, seed))
    e = embed(edges, n, seed=seed)
    check(e, edges)
    assert e.exact


@pytest.mark.parametrize('channels', [1, 2, 5, 8, 100])
def test_a_given_width(channels):
    e = embed(KARATE, channels=channels)
    check(e, KARATE)
    assert e.channels == channels and e.exact == (channels >= 5)
    assert e.stop_reason == ('exact' if e.exact else 'stalled')
    assert channels == 1 or e.wrong_pairs < KARATE.size(1)


def test_counts_wrong_pairs_that_a_scan_has_no_room_for():
    edges = edges_of(nx.path_graph(200))
    fit = solver.Fit(solver.Problem(edges, 200, lambda: None))
    fit.restart(solver.Point(torch.ones(200, 1), torch.ones(1)))
    seen = fit.scan()[0]
    assert seen < seen + fit.unseen() == math.comb(200, 2) - 199


def test_a_round_agrees_on_every_backend(target, monkeypatch):
    def one_round(backend, device):
        fit = solver.Fit(
            solver.Problem(KARATE.to(device), 34, lambda: None, backend)
        )
        fit.restart(solver.Point(z.to(device), sign.to(device)))
        wrong = fit.scan()[0] + fit.unseen()
        fit.improve()
        return wrong, fit.keys.cpu(), fit.point.z.cpu()

    monkeypatch.setattr(solver, 'STEPS', 3)
    z, sign = (
        torch.randn(34, 4).double(),
        torch.tensor([1.0, 1, 1, -1]).double(),
    )
    expected = one_round('torch', 'cpu')
    torch.testing.assert_close(one_round(*target), expected)
    assert (expected[2] - z).norm() > 1


def test_widens_a_start_that_is_too_narrow(monkeypatch):
    scattered = entry.Search._scattered
    monkeypatch.setattr(
        entry.Search, '_scattered', lambda self, _: scattered(self, 2)
    )
    assert embed(KARATE).exact


def stop_after(monkeypatch, calls, how):
    """Makes the clock jump, or raise, when it is read once too often."""
    reads = itertools.count()
    clock = lambda: how() if next(reads) > calls else 0  # noqa: E731
    monkeypatch.setattr(entry, 'monotonic', clock)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize('channels', [None, 3])
@pytest.mark.parametrize('calls', [0, 1, 50, 600])
@pytest.mark.parametrize(
    'reason, how', [('time_limit', lambda: 1e9), ('interrupted', interrupt)]
)
def test_stopping_keeps_the_best(monkeypatch, channels, calls, reason, how):
    stop_after(monkeypatch, calls, how)
    e = embed(KARATE, channels=channels)
    check(e, KARATE)
    assert e.stop_reason == reason and channels in (None, e.channels)
    if calls == 600:
        assert e.wrong_pairs < (1 if channels is None else KARATE.size(1))


def test_repeats_and_leaves_the_global_seed_alone(device, deterministic):
    state, edges = torch.get_rng_state(), KARATE.to(device)
    a, b, c = (embed(edges, channels=6, seed=seed).z for seed in (1, 1, 2))
    assert a.equal(b) and not a.equal(c)
    assert torch.get_rng_state().equal(state)


def test_the_callers_modes_change_nothing():
    expected = embed(KARATE, channels=6).z
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast('cpu'):
            assert embed(KARATE, channels=6).z.equal(expected)
    finally:
        torch.set_default_dtype(torch.float32)


def _matrix(i, size=36):
    ones = torch.ones(i.size(1))
    return torch.sparse_coo_tensor(i, ones, [size] * 2, check_invariants=True)


FORMS = {
    'messy': lambda i: (
        torch.cat([i.flip(1), i[:, :9], i[:1].expand(2, -1)], 1).int(),
        36,
    ),
    'mixed': lambda i: (
        EdgeSet(torch.cat([i.flip(0), i[:, :9]], 1), 36, directed=False),
    ),
    'lists': lambda i: (i.tolist(), 36),
    'Data': lambda i: (Data(edge_index=i, x=torch.ones(36, 1)),),
    'adj_t': lambda i: (Data(adj_t=_matrix(i), num_nodes=36),),
    'EdgeIndex': lambda i: (EdgeIndex(i.contiguous(), sparse_size=(36, 36)),),
    'sparse': lambda i: (_matrix(i),),
    'SciPy': lambda i: (scipy.sparse.csr_array(_matrix(i).to_dense()),),
}


@pytest.mark.parametrize('form', FORMS)
def test_graphs_as_people_hold_them(form):
    expected = embed(KARATE, 36, channels=8).z
    assert embed(*FORMS[form](KARATE), channels=8).z.equal(expected)


@pytest.mark.parametrize(
    'graph, options, error, message',
    [
        (KARATE.T, {}, ValueError, 'each row is an edge'),
        (KARATE.float(), {}, TypeError, 'integer indices'),
        (KARATE - 1, {}, IndexError, 'index -1'),
        (KARATE * 10**9, {}, ValueError, 'number the nodes from 0'),
        (KARATE, {'num_nodes': 33}, IndexError, 'index 33'),
        (KARATE, {'channels': 0}, ValueError, "'channels'"),
        (KARATE, {'time_limit': math.nan}, ValueError, "'time_limit'"),
        (KARATE, {'seed': 1.5}, TypeError, "'seed'"),
        (torch.ones(2, 3).to_sparse(), {}, ValueError, 'square'),
        (HeteroData(), {}, ValueError, 'No edges'),
        (nx.DiGraph([(0, 1), (1, 2)]), {}, ValueError, 'to_undirected'),
        (Data(edge_index=MIXED), {}, ValueError, 'only some.*to_undirected'),
    ],
)
def test_bad_input(graph, options, error, message):
    with pytest.raises(error, match=message):
        embed(graph, **options)


def test_a_graph_that_says_it_is_undirected_may_list_some_reverses():
    check(embed(EdgeSet(MIXED, directed=False), channels=4), MIXED)


def test_progress(capsys):
    embed(graphs.grid([3, 3]))
    assert capsys.readouterr().err == ''  # This is no terminal.
    embed(graphs.grid([3, 3]), progress=True)
    assert 'wrong pairs' in capsys.readouterr().err


def test_lbfgs_solves_an_ill_conditioned_quadratic():
    basis = torch.linalg.qr(torch.randn(30, 30).double())[0]
    hessian = basis * torch.logspace(-3, 0, 30).double() @ basis.T
    best = torch.randn(30).double()

    def objective(x):
        grad = hessian @ (x - best)
        return float(grad @ (x - best)) / 2, lambda: grad

    found = lbfgs.minimize(objective, torch.zeros_like(best), 300)
    assert (found - best).norm() < 1e-3  # Gradient descent leaves over 1.


def test_the_default_device_does_not_matter(tmp_path):
    expected = embed(KARATE, channels=8)
    with torch.device('meta'):
        e = embed(KARATE, channels=8)
        e.save(tmp_path / 'e.pt')
        e = type(e).load(tmp_path / 'e.pt')
        found = decode_edges(e.decoder, e.z)
    assert e.z.equal(expected.z) and found.equal(decode_edges(e.decoder, e.z))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='reads Linux counters')
def test_ids_that_are_far_apart_cost_nothing():
    out = run_python("""
        import resource
        from pyg_cutoff_decoders import embed
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        e = embed([[0], [10**8 - 1]])
        assert e.exact and e.decoder(e.z, [[0], [-1]]) > 0.5
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(out) < 300_000


@pytest.mark.slow
def test_a_run_goes_on_from_an_embedding(monkeypatch):
    wide = embed(KARATE, channels=12)
    assert embed(KARATE, channels=12, start=wide, seed=5).z.equal(wide.z)
    monkeypatch.setattr(entry.Search, '_scattered', None)
    for edges in KARATE, KARATE[:, 3:]:
        e = embed(edges, start=wide)
        check(e, edges)
        assert e.exact and e.channels <= 5


@pytest.mark.slow
@pytest.mark.parametrize('first', [{'channels': 2}, {'time_limit': 0}])
def test_a_run_goes_on_from_a_failure(first):
    failed = embed(KARATE, **first)
    assert not failed.exact and embed(KARATE, start=failed).exact
    with pytest.raises(ValueError, match='each of the 35 nodes'):
        embed(KARATE, 35, start=failed)
    with pytest.raises(TypeError, match="got 'Tensor'"):
        embed(KARATE, start=failed.z)


@pytest.mark.slow
@pytest.mark.parametrize('channels', [None, 12])
@pytest.mark.parametrize('how', [lambda: 1e9, interrupt])
def test_a_result_is_never_worse_than_its_start(monkeypatch, channels, how):
    starts = embed(KARATE, channels=12), embed(KARATE, channels=3)
    for start, calls in itertools.product(starts, [0, 3, 30]):
        stop_after(monkeypatch, calls, how)
        e = embed(KARATE, channels=channels, start=start)
        check(e, KARATE)
        assert e.wrong_pairs <= start.wrong_pairs


def test_resumed_calls_advance(monkeypatch, tmp_path):
    edges = edges_of(nx.powerlaw_cluster_graph(1000, 2, 0.3, seed=0))
    e, counts = None, []
    while len(counts) < 30 and not (e and e.exact):
        stop_after(monkeypatch, 70, lambda: 1e9)  # About one round.
        embed(edges, channels=16, start=e).save(tmp_path / 'e.pt')
        e = GraphEmbedding.load(tmp_path / 'e.pt')
        counts.append(e.wrong_pairs)
    check(e, edges)
    assert len(counts) > 2 and e.exact
    assert counts == sorted(counts, reverse=True)


@pytest.mark.parametrize('scale', [1e-200, 1e-6, 1e4, 1e40, 1e300])
def test_the_scale_of_a_start_makes_no_difference(scale):
    start = GraphEmbedding(torch.randn(34, 8).double() * scale, 2, 0, 'exact')
    e = embed(KARATE, channels=8, start=start)
    check(e, KARATE)
    scaled = GraphEmbedding(e.z.double() * scale, e.negative_channels, 9, '')
    kept = embed(KARATE, start=scaled, time_limit=0)
    check(kept, KARATE)
    assert e.exact and kept.exact


def test_glances_find_wrong_pairs_and_scans_certify(monkeypatch):
    def compared(fit):
        wrong = fit.scan()[0]
        counts.append((seen := glance(fit), wrong))
        return seen

    counts, glance = [], large.LargeFit.glance
    monkeypatch.setattr(large, 'LARGE', 0)
    monkeypatch.setattr(large, 'GLANCE', 1)
    monkeypatch.setattr(large.LargeFit, 'glance', compared)
    edges = edges_of(nx.powerlaw_cluster_graph(1500, 3, 0.7, seed=0))
    e = embed(edges, channels=20)
    check(e, edges)
    seen, wrong = map(sum, zip(*counts, strict=True))
    assert e.exact and wrong / 5 < seen <= wrong  # From a tenth of the pairs.


def test_a_node_that_moved_is_followed_and_mended():
    edges = edges_of(nx.powerlaw_cluster_graph(300, 3, 0.7, seed=0))
    e = embed(edges, channels=20)
    pairs = edges.sort(dim=0).values.unique(dim=1)
    fit = large.LargeFit(Problem(pairs, 300, lambda: None))
    z, sign = e.z.clone(), e.decoder.weight.detach()
    fit.restart(Point(z, sign))
    assert fit.scan() == (0, True)
    fit.improve()
    assert fit.scan() == (0, True)

    before = fit.point.z.clone()
    before[150] = before[200]  # It has wrong pairs on both of its sides.
    fit.point = Point(before, sign)
    wrong = (before[150] * sign) @ before.T > 0
    wrong[pairs[:, (pairs == 150).any(dim=0)]] = False
    assert wrong[:150].any() and wrong[151:].any()
    assert fit.follow() == wrong.sum()
    for _ in range(10):
        fit.mend(), fit.follow()
    assert fit.scan()[0] == 0
    assert 1 <= (fit.point.z != before).any(dim=1).sum() < 100


@pytest.mark.parametrize('reach', [0.3, float('inf')])
def test_turns_keep_their_bounds_and_have_the_right_gradient(reach):
    start, u, grad = torch.randn(3, 9, 4, dtype=torch.float64)
    start, scale = 2 * start / start.norm(dim=1, keepdim=True), u[:, :1].abs()
    turns = large.Turns(start, scale, 2.0, reach)
    rows = turns.place(u)
    torch.testing.assert_close(rows.norm(dim=1), start.norm(dim=1))
    assert (rows - start).norm(dim=1).max() < 1.01 * reach
    found, step = turns.pull_back(grad.clone()), 1e-6 * torch.randn_like(u)
    change = (turns.place(u + step) - turns.place(u - step)) * grad / 2
    torch.testing.assert_close(
        found @ step.flatten(), change.sum(), rtol=1e-6, atol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize('graph', [nx.karate_club_graph(), nx.path_graph(50)])
def test_the_way_of_large_graphs_narrows_and_resumes(graph, monkeypatch):
    edges = edges_of(graph)
    usual = embed(edges)
    monkeypatch.setattr(large, 'LARGE', 0)
    e = embed(edges)
    check(e, edges)
    assert e.exact and e.channels <= usual.channels + 1
    e.z[:30] = 0
    assert embed(edges, channels=12, start=e).exact


def test_narrowing_spares_some_weak_negative_channels():
    edges = torch.tensor([[0, 1], [1, 2]])
    found = search.Search(Problem(edges, 3, lambda: None), None, 0, print)
    wide = Point(torch.randn(3, 32), torch.tensor([1.0] * 24 + [-1.0] * 8))
    narrow = next(found._narrower(wide, 24))
    assert narrow.width == 24 and (narrow.sign < 0).sum() == 4
    assert narrow.z[:, narrow.sign > 0].equal(wide.z[:, :20])
