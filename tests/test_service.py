"""A predictor in service, on every kind of graph: new labels, block lists,
removal and pickles."""

import copy
import functools
import inspect
import io
import pickle
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import InnerProductDecoder

import pyg_cutoff_decoders
from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
)
from pyg_cutoff_decoders.decoders.scores import Query
from pyg_cutoff_decoders.predictor import model

RELEASE = Path(__file__).parent / 'data' / '0.3.0'
TYPED = {'relation': 'relation'}
EVENTS = {'time': 'time', 'weight': 'weight', 'repeats': True}
KINDS = {
    'undirected': {'directed': False},
    'directed': {'directed': True},
    'bipartite': {'bipartite': True},
    'features': {'bipartite': True},
    'typed': TYPED,
    'timed': {'directed': False, 'time': 'time'},
    'repeats': {'directed': True, 'repeats': True},
    'events': {'bipartite': True, **EVENTS},
    'log': {'bipartite': True, **TYPED, **EVENTS, 'horizon': 20},
}
ENDS = ['source', 'target']
every_kind = pytest.mark.parametrize('kind', KINDS)


def name(k):
    return f'node {k:03d}'


def columns_of(kind):
    roles = 'relation', 'weight', 'time'
    return ENDS + [x for x in roles if x in KINDS[kind]]


def counts_rows(kind):
    return bool({'time', 'repeats'} & KINDS[kind].keys())


def random_rows(kind, count, seed, nodes=30):
    """Links within three groups of nodes, with the columns of the kind."""
    rng = np.random.default_rng(seed)
    i = rng.integers(nodes, size=count)
    j = (i + 3 * rng.integers(1, nodes // 3, size=count)) % nodes
    if KINDS[kind].get('directed') is False:
        i, j = np.minimum(i, j), np.maximum(i, j)
    table = pd.DataFrame({'source': i, 'target': j}).map(name)
    table['relation'] = rng.choice(['likes', 'sees', 'buys'], count)
    table['weight'] = rng.integers(1, 4, count) / 10
    table['time'] = 100 * bool(seed) + rng.integers(100, size=count)
    table = table[columns_of(kind)]
    return table if counts_rows(kind) else table.drop_duplicates()


def features(labels, seed=0):
    values = np.random.default_rng(seed).normal(size=(len(labels), 4))
    return pd.DataFrame(values, labels, [*'wxyz'])


@functools.cache
def _fitted(kind):
    x = None
    if kind == 'features':
        x = tuple(features([*map(name, range(30))], k) for k in (0, 1))
    table = random_rows(kind, 150, 0)
    return fit(table, x, source='source', target='target', **KINDS[kind])


def fitted(kind):
    return copy.copy(_fitted(kind))


def asking(kind):
    return {'relation': 'buys'} if 'relation' in KINDS[kind] else {}


def sides(predictor):
    labels = predictor.labels
    return labels if isinstance(labels, tuple) else (labels, labels)


def same_lists(found, expected):
    assert [x for x, _ in found] == [x for x, _ in expected]
    assert [x for _, x in found] == pytest.approx(
        [x for _, x in expected], abs=1e-4
    )


def with_nodes(predictor, sources=(), targets=()):
    """Returns a copy that got some nodes without links."""
    graph = nx.Graph()
    graph.add_nodes_from(sources, bipartite=0)
    graph.add_nodes_from(targets, bipartite=1)
    graph = EdgeSet(graph)
    if isinstance(predictor.labels, tuple):
        labels = [*sources], [*targets]
        size = tuple(map(len, labels))
        graph = graph.replace(labels=labels, bipartite=True, stated_size=size)
    if predictor._state.relations:
        graph = graph.replace(edge_type=graph.edge_index[0])
    return copy.copy(predictor).add(graph)


def evidence_of(predictor, kind):
    evidence = predictor._state.model.scorer.evidence
    return next(x for x in evidence if x.kind == kind)


def saved(predictor):
    file = io.BytesIO()
    predictor.save(file)
    return file.getvalue()


@functools.cache
def _shop():
    rng = np.random.default_rng(0)
    data = HeteroData()
    data['user'].x = torch.tensor(rng.normal(size=(20, 3))).float()
    data['film'].num_nodes = 15
    for relation in 'likes', 'sees':
        index = np.stack([rng.integers(n, size=50) for n in (20, 15)])
        data['user', relation, 'film'].edge_index = torch.tensor(index)
    data['user', 'knows', 'user'].edge_index = torch.tensor([[0, 1], [1, 2]])
    return fit(data)


def triple(source, relation, target):
    return pd.DataFrame(
        {'source': [source], 'target': [target], 'relation': [relation]}
    )


# Labels that were never seen.


@every_kind
def test_a_new_source_gets_the_list_of_one_without_links(kind):
    predictor, options = fitted(kind), asking(kind)
    state = predictor._state
    with pytest.raises(KeyError, match="got 'ann'"):
        predictor.suggest('ann', **options)
    expected = with_nodes(predictor, ['ann']).suggest('ann', 20, **options)
    for label in 'ann', 'bob':
        found = predictor.suggest(label, 20, unknown='new', **options)
        same_lists(found, expected)

    sources = ['bob', name(1), 'ann']
    table = predictor.suggest_all(
        99, sources=sources, unknown='new', **options
    )
    assert [*table.source.unique()] == sources
    assert not table.target.isin(sources[::2]).any()
    for label, own in table.groupby('source'):
        alone = predictor.suggest(label, 20, unknown='new', **options)
        assert [*own.logit[:20]] == pytest.approx(
            [x for _, x in alone], abs=1e-4
        )
    assert predictor._state is state


@every_kind
def test_a_new_label_as_a_candidate_and_in_a_pair(kind):
    predictor, options = fitted(kind), asking(kind)
    grown = with_nodes(predictor, ['ann'], ['hat', 'cap'])
    options['candidates'] = ['hat', name(4), 'cap']
    for label in name(0), 'ann':
        found = predictor.suggest(label, unknown='new', **options)
        assert dict(found) == pytest.approx(
            dict(grown.suggest(label, **options)), abs=1e-4
        )
    pairs = pd.DataFrame(
        {'source': ['ann', name(0), 'ann'], 'target': [name(4), 'hat', 'cap']}
    ).assign(**asking(kind))
    found = predictor.score(pairs, unknown='new')
    torch.testing.assert_close(found, grown.score(pairs), atol=1e-4, rtol=0)
    with pytest.raises(KeyError, match="got 'ann'"):
        predictor.score(pairs)


def test_new_nodes_of_a_hetero_data_and_new_indices():
    grown = copy.copy(_shop())
    grown.add(triple(('user', 20), 'sees', ('film', 0)))
    grown.remove(triple(('user', 20), 'sees', ('film', 0)))
    expected = grown.suggest(('user', 20), relation='likes')
    found = _shop().suggest(('user', 77), relation='likes', unknown='new')
    same_lists(found, expected)
    with pytest.raises(ValueError, match='not of the type'):
        _shop().suggest(('film', 77), relation='likes', unknown='new')
    with pytest.raises(ValueError, match=r'\(type, index\)'):
        _shop().suggest('ann', relation='likes', unknown='new')

    z = torch.tensor([[1.0], [2.0], [6.0]])
    predictor = LinkPredictor(InnerProductDecoder(), z)
    assert predictor.suggest(10**7, unknown='new') == [(2, 18), (1, 6), (0, 3)]
    assert predictor.score([[10**7], [1]], unknown='new').tolist() == [6]


@pytest.mark.parametrize(
    'options, message',
    [
        ({'label': None}, 'missing label'),
        ({'label': float('nan')}, 'missing label'),
        ({'label': pd.NA}, 'missing label'),
        ({'label': name(1) + ' '}, 'print alike'),
        ({'label': name(1), 'exclude': [name(2) + ' ']}, 'print alike'),
        ({'label': name(1), 'unknown': 'ignore'}, "'raise' or 'new'"),
    ],
)
def test_what_is_no_new_label(options, message):
    with pytest.raises(ValueError, match=message):
        fitted('directed').suggest(**{'unknown': 'new'} | options)


# Block lists, and tables of pairs.


@every_kind
@pytest.mark.parametrize('side', ['destination', 'source'])
def test_lists_with_exclusions_and_pairs_are_parts_of_the_whole(kind, side):
    predictor = fitted(kind)
    asker, answer = ENDS[:: 1 if side == 'destination' else -1]
    options = asking(kind) | {'side': side}
    whole = predictor.suggest_all(99, **options)
    scores = predictor.score(whole.assign(**asking(kind)))
    np.testing.assert_allclose(scores, whole.logit, atol=1e-4)

    def check(found, kept):
        expected = whole[kept].groupby(asker).head(3)
        assert [*found[asker]] == [*expected[asker]]
        np.testing.assert_allclose(found.logit, expected.logit, atol=1e-4)
        assert len(found.merge(whole[kept], on=ENDS)) == len(found)
        assert [*found['rank']] == [*found.groupby(asker).cumcount() + 1]

    blocked = [*map(name, range(0, 30, 2))]
    found = predictor.suggest_all(3, exclude=blocked, **options)
    check(found, ~whole[answer].isin(blocked))
    label = found[asker][0]
    alone = predictor.suggest(label, 3, exclude=blocked, **options)
    assert [x for x, _ in alone] == [*found[answer][:3]]

    pairs = pd.concat(
        [whole.sample(200, random_state=0), random_rows(kind, 150, 0)]
    )[ENDS]
    index = pd.MultiIndex.from_frame(whole[ENDS])
    is_listed = index.isin([*pairs.itertuples(False)])
    pairs = pairs[pairs[asker].isin(whole[asker])]
    check(predictor.suggest_all(3, candidates=pairs, **options), is_listed)
    found = predictor.suggest_all(
        3, candidates=pairs, exclude=blocked, **options
    )
    check(found, is_listed & ~whole[answer].isin(blocked))
    if KINDS[kind].get('directed') is False:
        is_listed |= index.swaplevel().isin([*pairs.itertuples(False)])
    check(predictor.suggest_all(3, exclude=pairs, **options), ~is_listed)


def test_a_pair_of_another_relation_is_not_left_out():
    predictor = fitted('typed')
    options = {'k': 1, 'sources': [name(0)], 'relation': 'buys'}
    best = predictor.suggest_all(**options)
    for relation, stays in ('sees', True), ('buys', False):
        pairs = best.assign(relation=relation)
        found = predictor.suggest_all(exclude=pairs, **options)
        assert found.equals(best) == stays
        assert (
            predictor.suggest_all(candidates=pairs, **options).empty == stays
        )


def test_an_unknown_label_in_a_block_list():
    predictor = fitted('bipartite')
    with pytest.raises(KeyError, match="'exclude'"):
        predictor.suggest(name(0), exclude=['hat'])
    found = predictor.suggest(name(0), exclude=['hat'], unknown='new')
    assert found == predictor.suggest(name(0))


@functools.cache
def _large():
    rng = np.random.default_rng(0)
    index = rng.integers(300, size=9000), 1500 * rng.random(9000) ** 2
    return fit(
        np.stack(index).astype(int), num_nodes=(301, 1500), time_limit=1
    )


@pytest.mark.parametrize('source', [0, 300])
@pytest.mark.parametrize('count', [100, 1000, 1420])
def test_a_block_list_does_not_use_up_the_near_nodes(source, count):
    predictor = _large()
    order = [x for x, _ in predictor.suggest(source, 1500)]
    pairs = pd.DataFrame({'source': source, 'target': order[:count]})
    for exclude in order[:count], pairs:
        found = predictor.suggest_all(100, sources=[source], exclude=exclude)
        assert len(found) == min(100, len(order) - count)
        assert found.target.is_unique and {*found.target} <= {*order[count:]}
    # `evaluate` judges the same list.
    ranks = predictor.evaluate(found[9:10], exclude=pairs).ranks
    tied = found['rank'][found.logit == found.logit[9]]
    assert tied.min() <= ranks <= tied.max() or tied.max() == 100


def test_popular_nodes_of_another_type_do_not_use_up_a_list():
    rng = np.random.default_rng(0)
    data = HeteroData()
    data['user'].num_nodes = 1100
    data['film'].num_nodes = 600
    friends = torch.tensor(rng.integers(1099, size=(2, 6000)))
    data['user', 'knows', 'user'].edge_index = friends
    data['user', 'likes', 'film'].edge_index = torch.arange(50).expand(2, -1)
    found = fit(data, time_limit=0).suggest(
        ('user', 1099), 100, relation='likes'
    )
    assert len(dict(found)) == 100
    assert {('film', k) for k in range(50)} <= dict(found).keys()


@pytest.mark.parametrize('few', [0, 10**6])
def test_a_block_list_in_the_scan(few, monkeypatch):
    monkeypatch.setattr(model, '_FEW_BLOCKED', few)
    z = torch.arange(1.0, 7)[:, None]
    predictor = LinkPredictor(InnerProductDecoder(), z, [[0], [3]])
    found = predictor.suggest_all(2, sources=[0, 5], exclude=[5, 4])
    assert found[ENDS].values.tolist() == [[0, 2], [0, 1], [5, 3], [5, 2]]


# Relations.


def test_the_likeliest_relations_of_a_pair():
    predictor = fitted('typed')
    known = random_rows('typed', 150, 0).drop_duplicates(ENDS, keep=False)
    source, target, relation = known.iloc[0]
    found = predictor.suggest_relations(source, target)
    assert {x for x, _ in found} == {'likes', 'sees', 'buys'} - {relation}
    assert found[0][1] >= found[1][1]
    for other, logit in found:
        expected = predictor.score(triple(source, other, target))
        assert logit == pytest.approx(float(expected), abs=1e-4)
    assert predictor.suggest_relations(source, target, 1) == found[:1]
    found = _shop().suggest_relations(('user', 5), ('user', 6))
    assert [x for x, _ in found] == [('user', 'knows', 'user')]
    assert _shop().suggest_relations(('film', 5), ('user', 6)) == []
    with pytest.raises(TypeError, match='with relations'):
        fitted('directed').suggest_relations(name(0), name(1))


def test_a_film_cannot_like_a_user():
    predictor = copy.copy(_shop())
    for film in ('film', 1), ('film', 15):
        with pytest.raises(ValueError, match='must join the types'):
            predictor.add(triple(film, 'likes', ('user', 2)))
    for call in predictor.score, predictor.evaluate:
        with pytest.raises(ValueError, match='must join the types'):
            call(triple(('film', 1), 'likes', ('user', 2)))
    with pytest.raises(ValueError, match='must join the types'):
        predictor.explain(('film', 1), ('user', 2), relation='likes')
    assert predictor._state is _shop()._state


@pytest.mark.parametrize('has_towns_as_targets', [True, False])
def test_only_persons_are_asked_for_their_citizenship(has_towns_as_targets):
    persons = [f'person {k}' for k in range(9)]
    rows = [(f'town {k}', 'lies in', f'land {k % 2}') for k in range(3)]
    for k, person in enumerate(persons):
        place = f'town {k % 3}' if has_towns_as_targets else 'a clinic'
        rows.append((person, 'born in', place))
        rows += [(person, 'citizen of', f'land {k % 2}')] * (k > 1)
    table = pd.DataFrame(rows, columns=['source', 'relation', 'target'])
    predictor = fit(table, source='source', target='target', **TYPED)
    found = predictor.suggest_all(1, relation='citizen of')
    assert [*found.source] == persons
    found = predictor.suggest_all(1, relation='citizen of', side='source')
    assert [*found.target] == ['land 0', 'land 1']


# Removal.


def all_scores(predictor, kind):
    pairs = pd.MultiIndex.from_product(
        [[*map(name, range(30))]] * 2, names=ENDS
    )
    return predictor.score(pairs.to_frame().assign(**asking(kind)))


@every_kind
@pytest.mark.parametrize('bare', [False, True])
def test_remove_undoes_add(kind, bare):
    predictor = fitted(kind)
    before = all_scores(predictor, kind)
    rows = random_rows(kind, 40, 1, nodes=33)
    if not counts_rows(kind):
        rows = pd.concat([rows, *[random_rows(kind, 150, 0)] * 2])
        rows = rows.drop_duplicates(keep=False)
    predictor.add(rows)
    assert not torch.allclose(all_scores(predictor, kind), before, atol=0.01)
    # A row without its weight and time takes out the last of its pair.
    predictor.remove(rows[ENDS + [*asking(kind)]] if bare else rows)
    torch.testing.assert_close(
        all_scores(predictor, kind), before, atol=1e-4, rtol=0
    )


@every_kind
def test_a_removed_node_leaves_no_trace(kind):
    predictor, gone = fitted(kind), name(6)
    assert gone.encode() in saved(predictor)
    predictor.suggest('ann', unknown='new', **asking(kind))
    assert predictor.remove(sources=[gone], targets=[gone]) is predictor
    assert gone.encode() not in saved(predictor) + pickle.dumps(predictor)
    for side in 'destination', 'source':
        found = predictor.suggest_all(99, side=side, **asking(kind))
        assert gone not in {*found.source, *found.target}
    assert gone not in dict(
        predictor.suggest('ann', 99, unknown='new', **asking(kind))
    )
    for k in 3, 9, 12:
        pair = name(0), name(k)
        assert gone not in str(predictor.explain(*pair, k=999, **asking(kind)))
    with pytest.raises(KeyError, match="'label'"):
        predictor.suggest(gone, **asking(kind))


@every_kind
def test_the_other_nodes_keep_their_scores_when_renumbered(kind):
    """A node without links changes no count, so neither does its removal."""
    predictor, gone = fitted(kind), name(6)
    table = random_rows(kind, 150, 0)
    predictor.remove(table[(table.source == gone) | (table.target == gone)])
    pairs = random_rows(kind, 200, 2)
    pairs = pairs[(pairs.source != gone) & (pairs.target != gone)]
    found = fitted(kind).remove(sources=[gone], targets=[gone])
    for ours, theirs in zip(
        *(x._state.model.scorer.evidence for x in (found, predictor)),
        strict=True,
    ):
        if ours.kind in ('paths', 'rules', 'spectrum'):
            columns = []
            for evidence in ours, theirs:
                links = EdgeSet.from_table(pairs, *ENDS, like=evidence.graph)
                source, target = links.edge_index
                query = Query(source, edge_type=0 * source)
                columns.append(evidence.columns(query, target[:, None]))
            torch.testing.assert_close(*columns, atol=1e-4, rtol=1e-4)


def test_the_features_of_a_removed_node_are_not_saved():
    predictor = fitted('features')
    before = all_scores(predictor, 'features')
    x = features(['ann'], 5)
    predictor.add(triple('ann', None, name(0))[ENDS], (x, None))
    evidence = evidence_of(predictor, 'features')
    row = evidence.sides[0].rows.rows(torch.tensor([30])).value
    assert row.numpy().tobytes() in saved(predictor)
    content = saved(predictor.remove(sources=['ann']))
    assert not any(x.tobytes() in content for x in row.numpy())
    torch.testing.assert_close(
        all_scores(predictor, 'features'), before, atol=1e-4, rtol=0
    )


def test_validation_links_can_be_removed():
    train, val = EdgeSet(
        nx.relabel_nodes(nx.karate_club_graph(), name)
    ).split()
    predictor = fit(train, val_edge_index=val)
    row = val.to_frame()[:1][ENDS]
    source, target = row.iloc[0]
    assert target not in dict(predictor.suggest(source, 99))
    assert target in dict(predictor.remove(row).suggest(source, 99))


def test_a_labelled_batch_loses_a_node():
    path = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=4)
    decoder = PathDecoder(
        Batch.from_data_list([path] * 2), heuristic='jaccard'
    )
    predictor = LinkPredictor(decoder, None, labels=[*'abcdefgh'])
    predictor.remove(sources=['b'])
    assert dict(predictor.suggest('a')).keys() == {'c', 'd'}
    assert dict(predictor.suggest('e')).keys() == {'g', 'h'}


@pytest.mark.parametrize('fitting', [False, True])
def test_a_bare_index_stays_but_is_in_no_list(fitting):
    graph = EdgeSet(nx.Graph(nx.karate_club_graph().edges)).edge_index
    if fitting:
        predictor = fit(graph)
    else:
        predictor = LinkPredictor(CutoffDecoder(4), torch.randn(34, 4), graph)
    predictor.remove(sources=[5]).remove(targets=[7])
    predictor = LinkPredictor.load(io.BytesIO(saved(predictor)))
    assert predictor.num_nodes == 34
    found = predictor.suggest_all(99)
    assert {*found.source} == {*found.target} == {*range(34)} - {5, 7}
    assert not torch.isin(
        predictor.top_links(None, 33)[1], torch.tensor(5)
    ).any()
    assert len(predictor.suggest(5, 99)) == 32
    assert predictor.evaluate([[20, 20], [5, 3]]).skipped['unseen'] == 1
    predictor.add([[1], [5]])
    assert {*predictor.suggest_all(99).target} == {*range(34)} - {7}


def test_a_removed_node_of_a_hetero_data_stays_out_when_others_move():
    predictor = copy.copy(_shop()).remove(targets=[('film', 3)])
    predictor.add(triple(('user', 20), 'sees', ('film', 0)))
    found = predictor.suggest_all(99, relation='likes')
    assert {*found.target} == {('film', k) for k in range(15) if k != 3}


@pytest.mark.parametrize('decoder', [PathDecoder, HistoryDecoder])
def test_an_edge_that_is_listed_both_ways_goes_whole(decoder):
    def predictor(edges):
        index = torch.tensor(edges).T
        index = torch.cat([index, index.flip(0)], dim=1)
        graph = EdgeSet(index, 5, time=index.sum(dim=0), directed=False)
        rule = 'jaccard' if decoder is PathDecoder else 'last_contact'
        return LinkPredictor(decoder(graph, heuristic=rule), None)

    edges = [(0, 1), (1, 2), (0, 3), (3, 4)]
    found = predictor([*edges, (2, 3)]).remove([[3], [2]]).suggest_all()
    assert found[ENDS].equals(predictor(edges).suggest_all()[ENDS])
    found = predictor(edges).suggest_all(side='source')
    scores = predictor(edges).score(found)
    np.testing.assert_allclose(scores, found.logit, atol=1e-4)


def distance(z, index):
    return -(z[index[0]] - z[index[1]]).square().sum(dim=1) + 1


def test_rows_of_z_move_with_their_labels():
    z = torch.randn(6, 3)
    for decoder in distance, CutoffDecoder(3):
        predictor = LinkPredictor(decoder, z, labels=[*'abcdef'])
        expected = predictor.suggest('e', exclude=['b'])
        same_lists(predictor.remove(sources=['b']).suggest('e'), expected)
    # This one has its own table, which would stay behind.
    predictor = LinkPredictor(
        lambda _, index: distance(z, index), z, labels=[*'abcdef']
    )
    with pytest.raises(ValueError, match='cannot be renumbered'):
        predictor.remove(sources=['b'])


@pytest.mark.parametrize(
    'path',
    sorted({*RELEASE.glob('*.pt')} - {RELEASE / 'answers.pt'}),
    ids=lambda x: x.stem,
)
def test_a_stored_predictor_loses_and_gains_a_node(path):
    predictor = LinkPredictor.load(path)
    relations = predictor._state.relations
    options = {'relation': relations[0]} if relations else {}
    source = predictor.suggest_all(1, **options).iloc[0, 0]
    gone = predictor.suggest(source, 1, **options)[0][0]
    predictor = pickle.loads(pickle.dumps(predictor.remove(targets=[gone])))
    found = dict(predictor.suggest(source, 999, **options))
    assert found and gone not in found
    new = 10**4 if isinstance(source, (int, np.integer)) else 'ann'
    assert predictor.suggest(new, unknown='new', **options)


@every_kind
def test_everything_can_be_removed(kind):
    predictor = fitted(kind).remove(random_rows(kind, 150, 0))
    assert len(predictor.suggest(name(0), 99, **asking(kind))) >= 29
    predictor.remove(sources=sides(predictor)[0], targets=sides(predictor)[1])
    predictor = LinkPredictor.load(io.BytesIO(saved(predictor)))
    assert predictor.suggest_all(**asking(kind)).empty
    predictor.add(random_rows(kind, 20, 1))
    assert len(predictor.suggest_all(1, **asking(kind))) > 0
    if 'time' in KINDS[kind]:
        assert predictor._state.graph.time.min() >= 100


@pytest.mark.parametrize(
    'change, message',
    [
        (lambda x: x.assign(time=-1), 'must match a row'),
        (lambda x: x.assign(weight=9.0), 'must match a row'),
        (lambda x: pd.concat([x] * 9), 'must match a row'),
        (lambda x: x.assign(target='hat'), "got 'hat'"),
        (lambda x: None, "needs 'links'"),
    ],
)
def test_what_is_not_held_cannot_be_removed(change, message):
    predictor = fitted('events')
    rows = random_rows('events', 150, 0)
    rows = (
        None
        if (odd := change(rows[:1])) is None
        else pd.concat([odd, rows[5:9]])
    )
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        predictor.remove(rows)
    assert predictor._state is _fitted('events')._state


# Pickles.


def named_in(content):
    """Returns the modules and the names of a pickle's classes and
    functions."""
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Reader(io.BytesIO(content)).load()
    return found


@pytest.mark.parametrize('kind', [*KINDS, 'hetero', 'callable'])
def test_a_pickle_names_only_what_is_public(kind):
    options = {'relation': 'likes'} if kind == 'hetero' else {}
    if kind == 'callable':
        labels = [frozenset([k]) for k in range(5)]  # No file holds these.
        predictor = LinkPredictor(distance, torch.randn(5, 2), labels=labels)
    else:
        predictor = copy.copy(_shop()) if kind == 'hetero' else fitted(kind)
        options = options if kind == 'hetero' else asking(kind)
    predictor.note = 'mine'
    content = pickle.dumps(predictor)
    package = pyg_cutoff_decoders.__name__
    own = {x for x in named_in(content) if x[0].startswith(package)}
    assert own == {(package, 'from_pickle')}
    loaded = pickle.loads(content)
    assert (loaded.note, loaded.horizon) == ('mine', predictor.horizon)
    assert loaded.validation.keys() == predictor.validation.keys()
    pd.testing.assert_frame_equal(
        loaded.suggest_all(**options), predictor.suggest_all(**options)
    )


def test_a_pickle_of_a_later_release_is_refused():
    state = fitted('directed').__getstate__()
    state['content']['version'] += 1
    with pytest.raises(ValueError, match='newer format version'):
        object.__new__(LinkPredictor).__setstate__(state)


# Any sequence of calls, against a plain table.


def interrupted(work, calls):
    """Runs ``work`` with a Ctrl-C at one of the package's function calls.
    Returns whether it got that far."""
    folder = pyg_cutoff_decoders.__path__[0]

    def trace(frame, event, _):
        nonlocal calls
        code = frame.f_code
        is_generator = code.co_flags & inspect.CO_GENERATOR
        if code.co_filename.startswith(folder) and not is_generator:
            calls -= 1
            if calls == 0:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


class PlainTable:
    """What a predictor should hold: a list of rows, and the labels."""

    def __init__(self, kind):
        self.kind = kind
        self.rows = []
        self.labels = [set(), set()]
        if not KINDS[kind].get('bipartite'):
            self.labels[1] = self.labels[0]
        self.add(random_rows(kind, 150, 0))

    def frame(self, rows):
        return pd.DataFrame(rows, columns=columns_of(self.kind))

    def add(self, table):
        for row in table.itertuples(index=False, name=None):
            if counts_rows(self.kind) or row not in self.rows:
                self.rows.append(row)
            self.labels[0].add(row[0])
            self.labels[1].add(row[1])

    def remove(self, rows, end, labels):
        for row in rows:
            self.rows.remove(row)
        self.labels[end] -= {*labels}
        sources, targets = self.labels
        self.rows = [
            x for x in self.rows if x[0] in sources and x[1] in targets
        ]

    def check(self, predictor, rng):
        options = KINDS[self.kind]
        assert [*map(set, sides(predictor))] == self.labels
        source = rng.choice(sorted(self.labels[0]))
        known = {
            x[:2] for x in self.rows if 'likes' not in x and 'sees' not in x
        }
        if options.get('directed') is False:
            known |= {x[::-1] for x in known}
        expected = {
            x
            for x in self.labels[1]
            if options.get('repeats') or (source, x) not in known
        }
        if not (options.get('bipartite') or asking(self.kind)):
            expected.remove(source)
        found = predictor.suggest(source, 99, **asking(self.kind))
        assert dict(found).keys() == expected

        state = predictor._state
        roles = {x: x for x in columns_of(self.kind)}
        table = self.frame(self.rows)
        fresh = EdgeSet.from_table(table, **roles, like=state.graph)
        held = state.graph.to_frame()[[*roles]]
        if options.get('directed') is False:
            held[ENDS] = np.sort(held[ENDS], axis=1)
        assert Counter(held.itertuples(False, None)) == Counter(self.rows)
        nodes = torch.arange(fresh.shape[1]).expand(fresh.shape[0], -1)
        sources = torch.arange(len(nodes))
        query = Query(
            sources, edge_type=0 * sources if asking(self.kind) else None
        )
        fresh = fresh.replace(directed=state.graph.directed)
        for evidence in state.model.scorer.evidence:
            if evidence.kind in ('paths', 'history', 'rules'):
                torch.testing.assert_close(
                    evidence.columns(query, nodes),
                    evidence.on(fresh).columns(query, nodes),
                )


@every_kind
def test_any_sequence_of_calls_agrees_with_a_plain_table(kind):
    rng = random.Random(kind)
    predictor, plain = fitted(kind), PlainTable(kind)
    steps = ['add', 'rows', 'nodes', 'file', 'pickle', 'fail'] * 4
    rng.shuffle(steps)
    interrupts = 0
    for step in steps:
        end = rng.randrange(2)
        rows = rng.sample(plain.rows, 6 if step in ('rows', 'fail') else 2)
        labels = rng.sample(sorted(plain.labels[end]), 2 * (step == 'nodes'))
        new = random_rows(kind, 15, rng.randrange(1, 99), nodes=36)
        if step == 'add':
            work = functools.partial(predictor.add, new)
            plain.add(new)
        elif step in ('rows', 'nodes'):
            nodes = {ENDS[end] + 's': labels}
            work = functools.partial(
                predictor.remove, plain.frame(rows), **nodes
            )
            plain.remove(rows, end, labels)
        elif step == 'file':
            predictor = LinkPredictor.load(io.BytesIO(saved(predictor)))
        elif step == 'pickle':
            predictor = pickle.loads(pickle.dumps(predictor))
        else:
            with pytest.raises(KeyError):
                predictor.remove(plain.frame(rows), sources=['nobody'])
            with pytest.raises(ValueError, match='no value'):
                predictor.add(new.assign(target=[None, *new.target[1:]]))
        if step in ('add', 'rows', 'nodes'):
            before = predictor.suggest_all(3, **asking(kind))
            calls = rng.randrange(1, 200)
            while interrupted(work, calls):
                assert predictor.suggest_all(3, **asking(kind)).equals(before)
                interrupts += 1
                calls += rng.randrange(1, 600)
        plain.check(predictor, rng)
    assert interrupts >= 12


def test_threads_see_a_whole_state_while_others_add_and_remove():
    predictor = fitted('bipartite')
    rows = pd.DataFrame({'source': name(3), 'target': ['cap', 'hat']})

    def ask():
        options = {'sources': [name(0), 'ann'], 'unknown': 'new'}
        return predictor.suggest_all(99, **options)

    old = ask()
    predictor.add(rows)
    new = ask()

    def edit():
        for _ in range(10):
            predictor.remove(targets=['cap', 'hat']).add(rows)

    with ThreadPoolExecutor(4) as pool:
        editing = pool.submit(edit)
        found = [*pool.map(lambda _: ask(), range(40))]
        editing.result()
    assert all(x.equals(old) or x.equals(new) for x in found)

    # No edit is lost to another.
    with ThreadPoolExecutor(4) as pool:
        gone = [*map(name, range(12))]
        [*pool.map(lambda x: predictor.remove(sources=[x]), gone)]
    assert predictor.labels[0] == [*map(name, range(12, 30))]
