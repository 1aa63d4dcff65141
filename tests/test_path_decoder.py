"""`PathDecoder`, and the sparse term in every function."""

import copy
import math
import pickle
import sys

import networkx as nx
import pytest
import scipy.sparse
import torch
from cases import CASES, F, close, gradients, make, run_python, sides
from problems import dense_losses, problem, with_ties
from test_decoding import check_decoding
from test_evaluation import check as check_evaluation
from test_ranking import check_ranks, check_top
from torch_geometric.nn import GAE, GCN, VGAE, InnerProductDecoder

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import (
    CutoffDecoder,
    FactorDecoder,
    Factors,
    PathDecoder,
    SparseRows,
    evaluate_links,
    sampled_loss,
    top_links,
)
from pyg_cutoff_decoders.evidence.paths import layout
from pyg_cutoff_decoders.evidence.paths.evidence import HEURISTICS
from pyg_cutoff_decoders.ops import ranks


class Outside(FactorDecoder):
    """An inner product plus a matrix, given three rows at a time."""

    row_wise = True

    def __init__(self, matrix, symmetric):
        super().__init__()
        self.matrix, self.symmetric = torch.nn.Parameter(matrix), symmetric

    def compute_factors(self, z):
        return Factors(z)

    def sparse_logits(self, edge_index):
        return self.matrix[edge_index[0], edge_index[1]]

    def sparse_rows(self, nodes, transpose):
        matrix = self.matrix.T if transpose else self.matrix
        rows = scipy.sparse.csr_array(matrix[nodes[:3]].numpy(force=True))
        return SparseRows(rows.indptr, rows.indices, rows.data)


def with_term(term, kind, device, n=40):
    p = problem(
        'directed' if term == 'directed' else 'stock',
        kind,
        device,
        n,
        torch.float64,
    )
    size = p.logits.shape if 'bipartite' in kind else n
    if term == 'outside':
        p = with_ties(p)
        matrix = (torch.randn_like(p.logits) * 0.6).round()
        p.decoder = Outside(
            matrix + matrix.T if p.unordered else matrix, p.unordered
        )
    else:
        heuristic = term if term == 'common_neighbors' else None
        inner = None if heuristic else p.decoder
        free = p.candidates & ~p.adjacency  # The edges are held out.
        graph = (free & (torch.rand_like(p.logits) < 2 / n)).nonzero().T
        p.decoder = PathDecoder(
            graph, size, inner, heuristic=heuristic,
            directed=term == 'directed',
        ).double()  # fmt: skip
        p.decoder.offset = 0.25
    everyone = torch.ones_like(p.allowed).nonzero().T
    if term == 'outside':
        p.logits = p.decoder.matrix + sides(p.z)[0] @ sides(p.z)[-1].T
    else:
        p.logits = p.decoder(p.z, everyone, False).view_as(p.allowed)
    return p


TERMS = [
    (term, kind)
    for term in ('outside', 'fitted', 'common_neighbors')
    for kind in ('plain', 'shuffled', 'bipartite')
] + [('directed', 'plain')]


@pytest.mark.parametrize('term, kind', TERMS)
def test_every_function_sees_the_whole_logit(term, kind, target, monkeypatch):
    monkeypatch.setattr(layout, '_ROOM', 300)
    p = with_term(term, kind, target[1])
    close(p.decoder.forward_all(p.z, False), p.logits, torch.float64)
    listed = p.decoder(
        p.z,
        p.edge_index - p.edge_index.new_tensor(p.logits.shape)[:, None],
        False,
    )
    close(listed, p.logits[tuple(p.edge_index)], torch.float64)
    check_decoding(p, target[0], 30)
    if term != 'outside':  # A ranking leaves the decoder's graph out too.
        p.allowed = p.allowed.clone()
        p.allowed[tuple(p.decoder.edge_index)] = False
    check_top(p, target[0], 5)
    check_top(p, target[0], 5, [9])
    check_ranks(p, target[0])
    check_evaluation(p, p.decoder, 'both', backend=target[0])
    chosen = torch.rand_like(p.logits[0]) < 0.5
    check_evaluation(p, p.decoder, 'destination', chosen, backend=target[0])
    monkeypatch.setattr(ranks, '_CROWD', 1)
    check_ranks(p, target[0])

    neg = (p.counted & ~p.adjacency).nonzero().T
    loss = sampled_loss(p.decoder, p.z, p.edge_index, neg, **p.options)
    p.graph, p.graphs = p.graph * 0, [0]
    close(loss, expected := dense_losses(p)[0], torch.float64)
    if term != 'common_neighbors':
        found, wanted = (
            gradients(x, p.decoder, p.z) for x in (loss, expected)
        )
        close(found, wanted, torch.float64)


@pytest.mark.parametrize('term', ['outside', 'fitted'])
def test_no_function_drops_the_term(term):
    p = with_term(term, 'plain', 'cpu')
    for call in (
        lambda: p.decoder.factors(p.z),
        lambda: package.factors(p.decoder, p.z),
        lambda: package.all_pairs_loss(p.decoder, p.z, p.edge_index),
        lambda: package.softmax_loss(p.decoder, p.z, p.edge_index),
        lambda: package.reconstruction_report(p.decoder, p.z, p.edge_index),
        lambda: package.sample_edges(p.decoder, p.z),
        lambda: package.GraphiteDecoder(F, decoder=p.decoder),
    ):
        with pytest.raises(TypeError, match='decoder.decoder'):
            call()


def test_a_wrapper_does_not_drop_the_term_of_a_user():
    p = with_term('outside', 'plain', 'cpu')
    with pytest.raises(TypeError, match='decoder.decoder'):
        PathDecoder(p.edge_index, 40, p.decoder, directed=False)


@pytest.mark.parametrize(
    'rows',
    [([0], [], []), ([0, 2], [1], [1.0]), ([0, 2], [1, 1], [1.0, 1]),
     ([0, 1], [40], [1.0]), ([0, 1], [1], [math.nan])],
)  # fmt: skip
def test_bad_sparse_rows_reach_no_kernel(rows):
    p = with_term('outside', 'plain', 'cpu')
    p.decoder.sparse_rows = lambda *_: SparseRows(*rows)
    with pytest.raises((ValueError, IndexError), match='(?i)sparse_?rows'):
        top_links(p.decoder, p.z, 1)


@pytest.fixture(scope='module')
def split():
    """Training, validation and test edges of 300 nodes in a plane."""
    edges = torch.tensor(
        list(nx.random_geometric_graph(300, 0.1, seed=0).edges)
    )
    order = torch.randperm(
        len(edges), generator=torch.Generator().manual_seed(0)
    )
    return edges[order].T.tensor_split([-300, -150], dim=1)


@pytest.fixture(scope='module')
def alone(split):
    return PathDecoder(split[0], 300)


def test_a_training_edge_looks_like_a_held_out_one(split, alone):
    train = split[0]
    for k in range(5):
        without = copy.deepcopy(alone).set_graph(train[:, k + 1 :])
        within = copy.deepcopy(alone).set_graph(train[:, k:])
        assert without(None, train[:, k : k + 1]) == within(
            None, train[:, k : k + 1]
        )


def test_the_fit_is_near_the_best_heuristic_and_balanced(split, alone):
    train, _, test = split
    simple = [PathDecoder(train, 300, heuristic=x) for x in HEURISTICS]
    ours, *theirs = (
        evaluate_links(x, None, test).mrr for x in [alone, *simple]
    )
    # On a geometric graph Jaccard's index is nearly the best that can be done.
    assert ours > sorted(theirs)[-2] and ours > max(theirs) - 0.03
    assert alone(None, test).round().mean() > 0.9
    assert alone(None, torch.randint(300, (2, 999))).round().mean() < 0.1


@pytest.mark.parametrize('useful', [False, True])
def test_calibration_switches_either_term_off(split, useful):
    train, val, _ = split
    z = torch.randn(300, 16)
    if useful:  # It knows the validation edges, which have no short path.
        val = torch.arange(150) + torch.tensor([[0], [150]])
        val = val[:, PathDecoder(train, 300)(None, val) < 0.01]
        z[val[1]] = z[val[0]]
    decoder = PathDecoder(train, 300, InnerProductDecoder())
    assert decoder.calibrate(z, val) is decoder
    shares = decoder.mix * 16**0.5, decoder.scale
    assert 0 <= shares[useful] < 0.2 and shares[not useful] > 0.7


@pytest.mark.parametrize(
    'name', [*(n for n in CASES if n != 'outer'), 'stock']
)
def test_it_wraps_any_decoder(name, split, alone, device):
    inner = InnerProductDecoder() if name == 'stock' else make(name)
    decoder = PathDecoder(split[0], 300, inner).to(device)
    z, index = (
        torch.randn(300, F).to(device).requires_grad_(),
        split[2].to(device),
    )
    found = decoder(z, index, False)
    expected = 0.3 * inner(z, index, False) + alone(None, split[2], False).to(
        device
    )
    close(found, expected)
    close(*(gradients(x.sum(), inner, z) for x in (found, expected)))
    assert decoder.decoder is inner and decoder.symmetric == getattr(
        inner, 'symmetric', True
    )
    assert decoder(z, index.flip(0), False).equal(found) == decoder.symmetric


@pytest.mark.parametrize('cls', [GAE, VGAE])
def test_the_one_line_in_a_model(cls, split):
    class Encoder(GCN):
        def forward(self, *args):
            z = super().forward(*args)
            return (z, z * 0 - 3) if cls is VGAE else z

    train, val, test = split
    model = cls(Encoder(300, 8, 1), CutoffDecoder(8, noise=0.5))
    z, before = (
        model.encode(torch.eye(300), train),
        copy.deepcopy(model.decoder),
    )
    model.decoder = PathDecoder(train, 300, model.decoder).calibrate(z, val)
    assert model.decode(z, test).equal(model.eval().decode(z, test))
    assert model.test(z, test, torch.randint(300, (2, 150)))[0] > 0.95
    close([*model.decoder.decoder.parameters()], [*before.parameters()])
    model.decoder.mix = 0.5
    model.recon_loss(z, train).backward()
    assert all(p.grad is not None for p in model.parameters())
    fitted = model.decoder.layer.clone()
    assert cls(model.encoder, model.decoder).decoder.layer.equal(fitted)


def test_the_state_has_the_fit_and_the_graph(split, alone):
    train, val, test = split
    decoder = copy.deepcopy(alone).calibrate(None, val)
    other = PathDecoder([[0], [1]], 2)
    other.load_state_dict(decoder.state_dict())
    for twin in (
        other,
        pickle.loads(pickle.dumps(decoder)),
    ):
        assert twin(None, test).equal(decoder(None, test))
    assert other.set_graph([[0], [304]]).forward_all(None).shape == (305, 305)


def test_it_repeats_in_any_context(split, alone):
    train, _, test = split
    state, listed = torch.get_rng_state(), torch.cat([train.flip(0), train], 1)
    with torch.inference_mode(), torch.autocast('cpu'), torch.device('meta'):
        again = PathDecoder(listed.flip(1), 300)
    assert again(None, test).equal(alone(None, test))
    assert torch.get_rng_state().equal(state)


def test_direction_is_learned():
    layers = torch.arange(200) // 20
    arcs = (
        (layers[:, None] + 1 == layers) & (torch.rand(200, 200) < 0.4)
    ).nonzero()
    train, test = arcs[torch.randperm(len(arcs))].T.tensor_split([-100], dim=1)
    decoder = PathDecoder(train, 200, directed=True)
    assert (
        evaluate_links(decoder, None, test, neg_edge_index=test.flip(0)).auc
        > 0.99
    )


@pytest.mark.parametrize('directed', [False, True])
@pytest.mark.parametrize(
    'graph',
    [
        nx.empty_graph(8),
        nx.complete_graph(8),
        nx.path_graph(2),
        nx.star_graph(7),
    ],
)
def test_degenerate_graphs_are_finite(graph, directed):
    z = torch.randn(14, 2)
    decoder = PathDecoder(graph, 14, CutoffDecoder(2), directed=directed)
    assert decoder.forward_all(z, False).isfinite().all()
    decoder.calibrate(z, [[0, 1, 2, 3, 4], [8, 9, 10, 11, 12]])
    assert top_links(decoder, z, 3)[0].isfinite().all()
    assert decoder(z, [[], []]).shape == (0,)


def test_bad_input(split, alone):
    train, val, _ = split
    decoder = PathDecoder(
        train, 300, InnerProductDecoder(), heuristic='jaccard'
    )
    z = torch.randn(300, 2)
    for call, error, message in [
        (lambda: decoder(z[1:], val), ValueError, '299 rows.*num_nodes=300'),
        (
            lambda: top_links(decoder, (z, 2 * z), 1),
            ValueError,
            'num_nodes=300.*directed=True',
        ),
        (lambda: decoder(None, val), TypeError, "'z' must be a tensor"),
        (lambda: alone(None, [[0], [300]]), IndexError, '300 nodes'),
        (
            lambda: decoder.calibrate(z, train[:, :9].flip(0)),
            ValueError,
            'leak',
        ),
        (lambda: decoder.calibrate(z, [[], []]), ValueError, 'got none'),
        (lambda: decoder.calibrate(z / 0, val), ValueError, 'NaN'),
        (lambda: decoder.set_graph(train, (300, 300)), ValueError, 'a pair'),
        (lambda: PathDecoder(train, 200), IndexError, '200 nodes'),
        (lambda: PathDecoder(train, heuristic='katz'), ValueError, 'jaccard'),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert decoder.mix == pytest.approx(0.3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='reads Linux counters')
def test_a_star_takes_linear_memory():
    out = run_python("""
        import resource, torch
        from pyg_cutoff_decoders import PathDecoder, top_links
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        leaves = torch.arange(1, 200_001)
        star = torch.stack([0 * leaves, leaves])
        decoder = PathDecoder(star)
        pairs = torch.cat([star, torch.randint(200_001, (2, 100_000))], 1)
        assert decoder(None, pairs).isfinite().all()
        assert top_links(decoder, None, 10, nodes=leaves[:100])[1].min() >= 0
        after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print((after - before) // 1024)
    """)
    assert int(out) < 600


SIX_ARCS = torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 2, 3, 4, 5]])


def test_a_graph_with_some_reverses_must_state_its_direction():
    with pytest.raises(ValueError, match='directed=True.*is_undirected=True'):
        PathDecoder(SIX_ARCS, heuristic='jaccard')
    options = {'heuristic': 'jaccard', 'backend': 'torch'}
    directed = PathDecoder(SIX_ARCS, directed=True, **options)
    assert 1 in top_links(directed, None, 5, nodes=[2])[1]
    with pytest.raises(ValueError, match="leak.*'directed=True'"):
        evaluate_links(
            PathDecoder(SIX_ARCS[:, 1:], **options), None, [[2], [1]]
        )


def test_a_node_of_a_directed_graph_may_have_two_embeddings():
    z, stock = torch.randn(2, 6, 3).double().unbind(), InnerProductDecoder()
    options = {'directed': True, 'backend': 'torch'}
    decoder = PathDecoder(SIX_ARCS, 6, **options).double()
    expected = decoder.forward_all(None, False) + 0.5 * z[0] @ z[1].T
    decoder.decoder = stock
    decoder.mix = 0.5
    close(decoder.forward_all(z, False), expected)
    expected[tuple(SIX_ARCS)] = -torch.inf
    best = expected.fill_diagonal_(-torch.inf).topk(3)
    assert top_links(decoder, z, 3)[1].equal(best.indices)
    assert decoder.calibrate(z, [[0, 5], [3, 1]]).blend.isfinite().all()
    with pytest.raises(ValueError, match="'directed' must be left out"):
        PathDecoder(SIX_ARCS, (6, 6), stock, **options)


def test_an_assigned_mix_outlives_a_reset(split):
    train, val, _ = split
    decoder = PathDecoder(
        train, 300, InnerProductDecoder(), heuristic='jaccard'
    )
    decoder.mix = 2
    GAE(torch.nn.Identity(), decoder.calibrate(torch.randn(300, 2), val))
    assert (decoder.mix, decoder.scale, decoder.offset) == (2, 1, 0)
