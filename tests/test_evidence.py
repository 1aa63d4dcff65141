"""The laws that every kind of evidence keeps."""

import functools

import pytest
import torch
from cases import perturb
from toy_evidence import Gaps

from pyg_cutoff_decoders import CutoffDecoder, EdgeSet
from pyg_cutoff_decoders.decoders.scores import Query
from pyg_cutoff_decoders.evidence.base import KINDS, Reason, all_nodes
from pyg_cutoff_decoders.evidence.head import Head
from pyg_cutoff_decoders.evidence.history.evidence import History
from pyg_cutoff_decoders.evidence.neighbours.features import Features, Side
from pyg_cutoff_decoders.evidence.neighbours.links import Neighbours
from pyg_cutoff_decoders.evidence.neighbours.scaling import FeatureMap
from pyg_cutoff_decoders.evidence.paths.evidence import (
    PathHeuristic,
    Paths,
    Popularity,
)
from pyg_cutoff_decoders.evidence.rules.evidence import Rules
from pyg_cutoff_decoders.evidence.sampling import known_in
from pyg_cutoff_decoders.evidence.scorer import Scorer
from pyg_cutoff_decoders.evidence.spectrum.evidence import Spectrum
from pyg_cutoff_decoders.evidence.spectrum.fit import Settings
from pyg_cutoff_decoders.predictor.embeddings import Embeddings, SparseTerm
from pyg_cutoff_decoders.predictor.features import read_features
from pyg_cutoff_decoders.storage import Format, moved

CPU = torch.device('cpu')
SHAPES = ['undirected', 'directed', 'bipartite']
RELATIONS, NOW = 2, 30


def random_graph(shape, seed=0):
    """Has distinct pairs, types, weights and times. Its last node has no
    link."""
    rng = torch.Generator().manual_seed(seed)
    n, m = (17, 20) if shape == 'bipartite' else (18, 18)
    linked = torch.rand(n, m - 1, generator=rng) < 0.2
    linked[-1] = False
    if shape == 'undirected':
        linked = (linked | linked.roll(1, 0)).triu(1)
    index = linked.fill_diagonal_(False).nonzero().T
    count = index.size(1)
    return EdgeSet(
        index,
        (n, m) if shape == 'bipartite' else n,
        edge_type=torch.randint(RELATIONS, [count], generator=rng),
        edge_weight=1 + torch.rand(count, generator=rng),
        time=torch.randint(40, [count], generator=rng),
        directed=shape == 'directed',
    )


def by_side(graph, make):
    n, m = graph.shape
    return (make(n), make(m)) if graph.bipartite else make(n)


def features(graph, backend):
    x = by_side(graph, lambda size: (torch.rand(size, 40) < 0.1).float())
    sides = [
        Side.fit(rows, FeatureMap.fit(rows), 4, 1e6, backend)
        for rows in read_features(x, graph, False)
    ]
    return Features(graph, backend, sides=sides, walks=1e6)


def embeddings(graph, backend):
    z = by_side(graph, lambda size: torch.randn(size, 3))
    return Embeddings(graph, perturb(CutoffDecoder(3)), z, False, CPU)


def sparse_term(graph, backend):
    row, column = (torch.rand(graph.shape) < 0.2).nonzero().T
    entries = row, column, torch.randn(len(row)).double()
    return SparseTerm(graph, backend, entries=entries)


#: How to build each kind, from a graph and a backend.
CASES = {
    'paths': Paths,
    'path heuristic': functools.partial(
        PathHeuristic, heuristic='three_paths'
    ),
    'popularity': Popularity,
    'history': History,
    'rules': functools.partial(Rules, num_relations=RELATIONS, max_length=3),
    'neighbours': Neighbours,
    'features': features,
    'spectrum': functools.partial(Spectrum, settings=Settings(8)),
    'embeddings': embeddings,
    'sparse term': sparse_term,
    'gaps': Gaps,
}
#: These can be fitted on the links of their own graph.
BLIND = ['paths', 'path heuristic', 'history', 'rules']

pytestmark = pytest.mark.parametrize('shape', SHAPES)
every_kind = pytest.mark.parametrize('kind', CASES)


@functools.cache
def make(kind, shape, backend='numba'):
    torch.manual_seed(0)
    return CASES[kind](random_graph(shape), backend)


def ask(graph, reverse=False):
    """Returns a query of every node, and all candidates of each."""
    node = torch.arange(graph.shape[reverse])
    types = torch.ones_like(node)
    query = Query(node, reverse, types, torch.full_like(node, NOW))
    return query, all_nodes(graph, query)


def table(evidence, reverse=False):
    return evidence.columns(*ask(evidence.graph, reverse))


def close(actual, expected):
    options = {'rtol': 1e-4, 'atol': 1e-4, 'check_dtype': False}
    torch.testing.assert_close(actual, expected.detach(), **options)


def heads(evidence):
    """Yields heads that between them take every fast path."""
    yield evidence.first_head
    width = len(evidence.names)
    for units, relations in (0, 1), (5, 1), (40, 1), (7, RELATIONS):
        idle = Head.from_linear([0.0] * width, units, relations)
        head = Head(*(torch.randn_like(x) / 4 for x in idle))
        if units == 5:  # The paths then have factors.
            head.hidden[2:] = 0
        yield head


def test_no_kind_is_left_out(shape):
    assert {kind: type(make(kind, shape)) for kind in CASES} == KINDS


@every_kind
def test_names_are_distinct_and_match_the_columns(kind, shape):
    evidence = make(kind, shape)
    names = evidence.names
    columns = table(evidence)
    assert columns.shape == (*evidence.graph.shape, len(names))
    assert columns.isfinite().all() and columns.flatten(0, 1).std(0).any()
    assert len(set(names)) == len(names)
    assert all(all(name.partition('.')) for name in names)


@every_kind
def test_a_pair_has_the_same_columns_however_it_is_asked(kind, shape):
    evidence = make(kind, shape)
    expected = table(evidence)
    query, nodes = ask(evidence.graph)
    close(evidence.columns(*query.each(nodes)).view_as(expected), expected)
    # An undirected event is scored from the end that asks.
    is_turned = (kind, shape) != ('history', 'undirected')
    found = table(evidence, reverse=True)
    close(found.transpose(0, 1) if is_turned else found, expected)


@every_kind
@pytest.mark.parametrize('reverse', [False, True])
def test_fast_paths_equal_the_head_on_the_columns(kind, shape, reverse):
    evidence = make(kind, shape)
    query, nodes = ask(evidence.graph, reverse)
    query = query._replace(edge_type=query.node % RELATIONS)
    columns = evidence.columns(query, nodes).double()
    for head in heads(evidence):
        expected = head.score(columns, query.edge_type, 'torch')
        close(evidence.scores(query, nodes, head), expected)
        close(evidence.rows(query, head, None), expected)
        if evidence.has_factors(head):
            left, right = evidence.factors(head)
            index = query.pairs(nodes)
            found = (left[index[0]] * right[index[1]]).sum(dim=1)
            if evidence.has_sparse_term:
                found = found + evidence.sparse_logits(index, head)
            close(found.view_as(expected), expected)


@every_kind
def test_kernels_equal_their_twins(kind, shape):
    kernels = make(kind, shape)
    twin = make(kind, shape, 'torch')
    close(table(kernels), table(twin))
    query = ask(kernels.graph, reverse=True)[0].select(slice(4))
    for head in list(heads(kernels))[2:4]:
        close(kernels.rows(query, head, None), twin.rows(query, head, None))


@pytest.mark.parametrize('kind', BLIND)
def test_a_column_never_sees_the_link_that_is_asked_about(kind, shape):
    evidence = make(kind, shape)
    graph = evidence.graph
    source, target = graph.edge_index
    query = Query(source, False, graph.edge_type, graph.time)
    own = evidence.columns(query, target[:, None])
    assert own.any()
    for k in range(0, len(graph), 4):
        without = evidence.on(graph.select(torch.arange(len(graph)) != k))
        row = slice(k, k + 1)
        close(without.columns(query.select(row), target[row, None]), own[row])


def test_history_sees_no_later_event(shape):
    history = make('history', shape)
    graph = history.graph
    past = graph.select(graph.time < NOW)
    other = random_graph(shape, seed=1)
    future = other.replace(time=NOW + other.time // 20)
    assert table(history.on(past)).equal(table(history))
    assert table(history.on(past.followed_by(future))).equal(table(history))
    earlier = past.followed_by(other.replace(time=future.time - 1))
    assert not table(history.on(earlier)).equal(table(history))


@pytest.mark.parametrize('kind', [*BLIND, 'popularity', 'neighbours', 'gaps'])
def test_on_another_graph_it_equals_a_fresh_layout(kind, shape):
    evidence = make(kind, shape)
    before = table(evidence)
    kept = {}
    if kind == 'history':
        kept = {'units': evidence.timeline.units}
    elif kind == 'rules':
        kept = {'turned': evidence.turned, 'counts': evidence.counts}
        kept['limits'] = evidence.layout.limits
    fresh = CASES[kind](random_graph(shape, seed=1), 'numba', **kept)
    other = evidence.on(random_graph(shape, seed=1))
    assert table(other).equal(table(fresh))
    assert not table(other).equal(before)
    assert table(evidence).equal(before)


@every_kind
def test_the_state_goes_through_a_file(kind, shape, tmp_path):
    evidence = make(kind, shape)
    files = Format('Evidence', 'evidence')
    files.write(tmp_path / 'state.pt', {'state': moved(evidence.state(), CPU)})
    state = files.read(tmp_path / 'state.pt')['state']
    loaded = KINDS[kind].from_state(random_graph(shape), 'numba', state, CPU)
    assert list(loaded.names) == list(evidence.names)
    assert table(loaded).equal(table(evidence))


@every_kind
def test_it_takes_new_links_and_nodes(kind, shape):
    evidence = make(kind, shape)
    before = table(evidence)
    graph = evidence.graph
    n, m = graph.shape
    size = (n + 1, m + 1) if graph.bipartite else n + 1
    index = [[0, n, n - 1], [m, 1, 2]]
    given = {'edge_type': 1, 'edge_weight': 1.0, 'time': NOW - 1}
    grown = graph.followed_by(EdgeSet(index, size, **given))
    columns = table(evidence.extended(grown, [None, None]))
    assert columns.shape == (n + 1, m + 1, len(evidence.names))
    assert columns.isfinite().all()
    if kind in BLIND:
        assert columns.equal(table(evidence.on(grown)))
    assert table(evidence).equal(before)


@every_kind
@pytest.mark.parametrize('reverse', [False, True])
def test_near_nodes_are_distinct_and_unknown(kind, shape, reverse):
    evidence = make(kind, shape)
    query = ask(evidence.graph, reverse)[0]
    is_known = known_in(evidence.graph)
    size = evidence.graph.shape[not reverse]
    for nodes in evidence.near(query, 5, is_known):
        assert len(nodes) == len(query.node)
        assert -1 <= nodes.min() and nodes.max() < size
    # A kind may list nothing, as a model always has the paths too.
    both = make('paths', shape), evidence
    scorer = Scorer.sum(*(Scorer([x], x.first_head) for x in both))
    near = scorer.near(query, 5, is_known)
    is_listed = near >= 0
    assert near.shape == (len(query.node), 5) and is_listed.any()
    assert not is_known(query, near.clamp(min=0))[is_listed].any()
    ordered = near.sort().values
    assert ((ordered.diff() > 0) | (ordered[:, 1:] < 0)).all()


@every_kind
def test_reasons_lead_from_the_source_to_the_target(kind, shape):
    evidence = make(kind, shape)
    reasons = 0
    for pair in evidence.graph.edge_index.T[:12].tolist():
        found = evidence.reasons(*pair, 1, 2)
        assert len(found) <= 2
        for nodes, text in found:
            assert text and (not nodes or [nodes[0], nodes[-1]] == pair)
        reasons += sum(isinstance(x, Reason) for x in found)
    silent = 'popularity', 'spectrum', 'embeddings', 'sparse term'
    assert (reasons == 0) == (kind in silent)


def test_a_scorer_is_the_head_on_all_columns_and_its_shares_add_up(shape):
    evidence = [make(kind, shape) for kind in CASES]
    apart = Scorer.sum(*(Scorer([x], list(heads(x))[2]) for x in evidence))
    hidden = torch.randn_like(apart.head.hidden) / 20
    joint = Scorer(evidence, apart.head._replace(hidden=hidden))
    assert len(apart.parts) == len(CASES) and not joint.parts
    query, nodes = ask(apart.graph)
    columns = torch.cat([table(x).double() for x in evidence], dim=2).detach()
    for scorer in apart, joint:
        expected = scorer.head.score(columns, None, 'torch')
        close(scorer.scores(query, nodes), expected)
        close(scorer.rows(query), expected)
        base, shares = scorer.shares(columns[0, 1], columns[2, 3], 1)
        assert base == pytest.approx(float(expected[2, 3]))
        total = base + sum(shares.values())
        assert total == pytest.approx(float(expected[0, 1]))
