"""A predictor in service: tables, `add`, reasons, probabilities and files."""

import copy
import datetime
import functools
import itertools
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from cases import close
from fitting import fit
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
    top_links,
)
from pyg_cutoff_decoders.evidence.scorer import Scorer
from pyg_cutoff_decoders.plots import plot_explanation
from pyg_cutoff_decoders.predictor import encoder
from pyg_cutoff_decoders.predictor.training import Training

DATA = Path(__file__).parent / 'data'
KINDS = {
    'undirected': {'directed': False},
    'directed': {'directed': True},
    'bipartite': {'bipartite': True},
}


def table_of(kind):
    """Five communities of 12, and the features that tell them."""
    rng = np.random.default_rng(0)
    i, j = np.nonzero(rng.random((60, 60)) < 0.3)
    kept = (i // 12 == j // 12) & ((i < j) if kind == 'undirected' else i != j)
    table = pd.DataFrame({'a': i[kept], 'b': j[kept]}).map('n{}'.format)
    names = [f'n{k}' for k in range(60)]
    return table, pd.DataFrame(np.eye(5).repeat(12, axis=0), names)


def rows(*pairs):
    return pd.DataFrame(pairs, columns=['a', 'b'])


@functools.cache
def _fitted(kind, features):
    table, x = table_of(kind)
    x = ((None, x) if kind == 'bipartite' else x) if features else None
    return fit(table, x, source='a', target='b', **KINDS[kind])


def fitted(kind, features=False):
    return copy.copy(_fitted(kind, features))


every_kind = pytest.mark.parametrize('kind', KINDS)
with_and_without = pytest.mark.parametrize('features', [False, True])


def test_only_the_named_columns_count():
    table = table_of('undirected')[0]
    other = table.sample(frac=1, random_state=1).assign(note=np.nan)[::-1]
    other = other[['note', 'b', 'a']].astype({'a': 'category'})
    other.index = [7] * len(other)
    first, second = (
        fit(x, source='a', target='b', directed=False).suggest_all()
        for x in (table, other)
    )
    pd.testing.assert_frame_equal(first, second)


@every_kind
@with_and_without
def test_the_members_agree(kind, features):
    predictor = fitted(kind, features)
    found = predictor.suggest_all(4)
    assert [*found] == ['a', 'b', 'rank', 'logit', 'probability']
    for label, own in found.groupby('a'):
        names, logits = zip(*predictor.suggest(label, 4), strict=True)
        assert [*own.b] == [*names] and [*own['rank']] == [1, 2, 3, 4]
        assert [*own.logit] == pytest.approx(logits, abs=1e-5)
    np.testing.assert_allclose(predictor.score(found), found.logit, atol=1e-4)
    np.testing.assert_allclose(
        found.probability, 1 / (1 + np.exp(-found.logit)), rtol=1e-5
    )
    assert found.merge(table_of(kind)[0]).empty

    some = predictor.suggest_all(sources=['n3'], candidates={'n50', 'n20'})
    assert {*some.a} == {'n3'} and {*some.b} == {'n20', 'n50'}
    names, logits = zip(*predictor.suggest('n3', side='source'), strict=True)
    scores = predictor.score(pd.DataFrame({'a': names, 'b': 'n3'}))
    assert scores.tolist() == pytest.approx(logits, abs=1e-4)


@every_kind
@with_and_without
def test_the_chances_add_up_to_the_new_links(kind, features):
    total = fitted(kind, features).suggest_all(60).probability.sum()
    ends = 2 if kind == 'undirected' else 1
    assert total == pytest.approx(ends * len(table_of(kind)[0]) / 10, rel=0.01)


def test_the_best_suggestions_come_true_as_often_as_said():
    graph = EdgeSet(nx.planted_partition_graph(40, 20, 0.3, 0.002, seed=0))
    train, test = graph.split(0.15)
    predictor = fit(train, num_new_links=len(test) // 2, time_limit=10)
    found = predictor.suggest_all(10)
    hits = len(found.merge(test.to_frame()))
    assert found.probability.sum() == pytest.approx(hits, rel=0.2)


@every_kind
@with_and_without
def test_explanations(kind, features):
    predictor, table = fitted(kind, features), table_of(kind)[0]
    ends = 'ab' if kind == 'bipartite' else 'aa'
    graph = nx.Graph(
        ((ends[0], a), (ends[1], b)) for a, b in table.itertuples(index=False)
    )
    for a, b in ('n0', 'n5'), ('n13', 'n20'), ('n1', 'n40'), table.iloc[9]:
        found = predictor.explain(a, b, k=10**6)
        total = sum(found.terms.values())
        assert total == pytest.approx(found.logit, abs=1e-4)
        assert found.logit == pytest.approx(
            predictor.score(rows((a, b))), 1e-4
        )
        assert ('features' in found.terms) == features
        simple = nx.all_simple_paths(graph, (ends[0], a), (ends[1], b), 3)
        simple = {
            tuple(x for _, x in path) for path in simple if len(path) > 2
        }
        assert {x for x in found.paths if len(x) > 2} == simple
        assert len(found.evidence) == len(found.paths)
        assert all(line in str(found) for line in found.evidence + found.alike)
        assert len(predictor.explain(a, b, k=2).paths) == len(found.paths[:2])


@pytest.mark.parametrize('term', ['paths', 'neighbours', 'features'])
def test_no_share_is_the_remainder(term, monkeypatch):
    predictor = fitted('undirected', True)
    target, logit = predictor.suggest('n0', 1)[0]
    right = predictor.explain('n0', target).terms
    assert sum(right.values()) == pytest.approx(logit, abs=1e-4)
    shares = Scorer.shares

    def scaled_wrongly(*args):
        base, found = shares(*args)
        return base, found | {term: 2 * found[term]}

    monkeypatch.setattr(Scorer, 'shares', scaled_wrongly)
    wrong = predictor.explain('n0', target).terms
    assert wrong == right | {term: 2 * right[term]}
    assert sum(wrong.values()) != pytest.approx(logit, abs=1e-3)


def test_an_explanation_names_the_alike_nodes():
    links = [(user, film) for user in ('Ann', 'Bob') for film in 'uvw']
    links += [('Bob', 'x'), ('Cy', 'y'), ('Cy', 'z'), ('Cy', 'u')]
    taste = pd.DataFrame([[1, 0], [0, 1], [1, 0]], ['Ann', 'Bob', 'Cy'])
    predictor = fit(rows(*links), (taste, None), source='a', target='b')
    by_links = 'Ann has links like those of Bob (cosine 0.87), which is linked'
    assert f'{by_links} to x' in predictor.explain('Ann', 'x').alike
    by_features = 'Ann has features like those of Cy (cosine 1.00), which is'
    assert f'{by_features} linked to y' in predictor.explain('Ann', 'y').alike
    assert predictor.explain('Ann', 'x', k=0).alike == []


def test_the_strongest_path_avoids_the_hub_and_shows_its_arcs():
    arcs = [('$a_b_c$', 'hub'), ('hub', 'z'), ('m', '$a_b_c$'), ('m', 'z')]
    graph = EdgeSet(nx.DiGraph(arcs + [('hub', k) for k in range(5)]))
    found = LinkPredictor(PathDecoder(graph), None).explain('$a_b_c$', 'z')
    assert found.evidence == ['$a_b_c$ <- m -> z', '$a_b_c$ -> hub -> z']
    assert found.probability is None
    figure = plot_explanation(found)
    figure.canvas.draw()
    texts = {x.get_text() for x in figure.axes[0].texts}
    assert texts == {'$a_b_c$', 'm', 'hub', 'z'}


@every_kind
@with_and_without
def test_a_loaded_predictor_adds_as_the_saved_one(kind, features, tmp_path):
    predictor = fitted(kind, features).add(rows(('early', 'n30')))
    predictor.save(tmp_path / 'p.pt')
    loaded = LinkPredictor.load(tmp_path / 'p.pt')
    assert repr(loaded) == repr(predictor)
    new = rows(*[('zoe', f'n{k}') for k in range(4)], ('n5', 'late'))
    pickled = pickle.loads(pickle.dumps(predictor))
    for x in predictor, loaded, pickled:
        assert x.add(new) is x
    assert pickled.suggest('zoe') == predictor.suggest('zoe')
    pd.testing.assert_frame_equal(
        loaded.suggest_all(), predictor.suggest_all()
    )
    assert str(loaded.explain('zoe', 'n7')) == str(
        predictor.explain('zoe', 'n7')
    )
    found = [x for x, _ in loaded.suggest('zoe', 99)]
    assert found[0] in [f'n{k}' for k in range(4, 12)] and 'n0' not in found
    assert 'late' in found
    assert 'zoe' not in [*itertools.chain(*fitted(kind, features).labels)]


@every_kind
def test_counts_after_add_are_those_of_the_whole_graph(kind):
    table, options = table_of(kind)[0], KINDS[kind]
    first = EdgeSet.from_table(table[:40], 'a', 'b', **options)
    decoder = PathDecoder(first)
    predictor = LinkPredictor(decoder, None)
    for start in range(30, len(table), 25):
        predictor.add(table[start : start + 25]).suggest(table.a[0])
    labels = predictor.labels
    sides = labels if kind == 'bipartite' else (labels, labels)
    index = [
        [*map(x.index, table[k])] for x, k in zip(sides, 'ab', strict=True)
    ]
    decoder.set_graph(index, predictor.num_nodes)
    close(predictor.top_links(None, 5)[0], top_links(decoder, None, 5)[0])


def test_a_new_node_by_its_features_or_by_what_is_popular():
    x = pd.DataFrame([[0, 0, 1, 0, 0]], ['cold'])
    predictor = fitted('undirected', True).add(rows(), x[x.columns[::-1]])
    assert all(24 <= int(x[1:]) < 36 for x, _ in predictor.suggest('cold', 3))
    graph = EdgeSet(nx.barabasi_albert_graph(30, 2, 0))
    predictor = fit(graph, time_limit=0).add(nx.empty_graph(['cold']))
    assert predictor.suggest('cold')[0][0] == graph.edge_index[0].mode().values


@pytest.mark.parametrize('kind', ['features', 'cosine_of_features'])
def test_a_stored_encoder_embeds_only_the_ends_again(kind, monkeypatch):
    def embeddings(*new):
        file = DATA / '0.3.0' / f'encoder_paths_{kind}.pt'
        predictor = LinkPredictor.load(file)
        for target in new:
            predictor.add(pd.DataFrame({'source': ['a01'], 'target': target}))
        z = predictor._state.model.scorer.evidence[-1].z
        return z if kind == 'features' else torch.cat(z)

    target = 'a20' if kind == 'features' else 'b20'
    old = embeddings()
    whole = embeddings(target)
    monkeypatch.setattr(encoder, '_CHEAP', 0)
    monkeypatch.setattr(encoder, '_FEW', 1)
    local = embeddings(target)
    moved = (local != old).any(dim=1)
    assert moved.sum() == 2
    assert (local - whole)[moved].norm() < (old - whole)[moved].norm() / 2


@pytest.mark.parametrize(
    'call, error, message',
    [
        (lambda p: p.add(rows(('n1', None))), ValueError, 'no value in row 0'),
        (lambda p: p.add(rows(('x', 'y')).a), Exception, "'graph'"),
        (lambda p: p.add([[0], [60]]), ValueError, 'has no label'),
        (lambda p: p.add(rows(), np.eye(5)), TypeError, 'indexed by'),
        (
            lambda p: p.add(rows(('x', 'y')), pd.DataFrame([[1]], ['x'])),
            ValueError,
            'the 5 columns',
        ),
        (lambda p: p.suggest('N17 '), KeyError, "did you mean 'n17'"),
        (lambda p: p.suggest('n1', candidates='n2'), TypeError, 'must list'),
        (lambda p: p.suggest('n1', candidates=['x']), KeyError, 'candidates'),
        (lambda p: p.suggest('n1', relation='r'), TypeError, 'no relations'),
        (lambda p: p.suggest('n1', side='both'), ValueError, "'side'"),
        (lambda p: p.score(rows(('n1', 'm2'))), KeyError, "got 'm2'"),
        (
            lambda p: p.score(rows().rename(columns=str.upper)),
            ValueError,
            "'A'",
        ),
        (lambda p: p.explain('n1', 'x'), KeyError, "'target'"),
        (
            lambda p: p.evaluate(rows(('x', 'n1'))),
            ValueError,
            '1 with a label',
        ),
    ],
)
def test_bad_input_changes_nothing(call, error, message):
    predictor = fitted('undirected', True)
    before = predictor.suggest('n1', 99)
    with pytest.raises(error, match=message):
        call(predictor)
    assert predictor.suggest('n1', 99) == before


def test_features_that_a_model_cannot_read_are_refused():
    x = table_of('bipartite')[1]
    with pytest.raises(ValueError, match="'x' must be left out"):
        fitted('undirected').add(rows(), x)
    with pytest.raises(ValueError, match=r"'x\[0\]' must be left out"):
        fitted('bipartite', True).add(rows(), (x, x))


def test_a_label_cannot_change_sides():
    table = rows(('ann', 'bob'), ('cy', 'di'))
    predictor = fit(table, source='a', target='b')
    with pytest.raises(ValueError, match="'bob' on both sides"):
        predictor.add(rows(('bob', 'di')))


def test_integer_labels_refuse_bare_indices():
    graph = nx.relabel_nodes(
        nx.Graph(nx.karate_club_graph().edges), (1).__add__
    )
    predictor, pair = fit(graph, time_limit=0), [[1], [10]]
    for call in predictor.score, predictor.evaluate, predictor.add:
        with pytest.raises(ValueError, match='pass a table'):
            call(pair)
    with pytest.raises(ValueError, match='pass a table'):
        fit(graph, val_edge_index=pair)
    table = pd.DataFrame({'source': [1], 'target': [10]})
    assert predictor.score(table) == pytest.approx(
        dict(predictor.suggest(1, 99))[10], abs=1e-5
    )


@every_kind
def test_evaluate_judges_the_lists_and_counts_the_rest(kind):
    predictor, known = fitted(kind), table_of(kind)[0][:7]
    names = [x for x, _ in predictor.suggest('n1', 40)]
    new = rows(*[('n1', names[k]) for k in (0, 2, 30)], ('who', 'n1'))
    found = predictor.evaluate(
        pd.concat([known, new]), k=3, side='destination'
    )
    assert found.skipped == {'known': 7, 'unseen': 1} and '7 known' in str(
        found
    )
    assert found.recall[3] == pytest.approx(2 / 3) and len(found.ranks) == 3


def test_splits_as_validation_and_as_test_links():
    graph = EdgeSet(nx.planted_partition_graph(4, 10, 0.6, 0.02, seed=0))
    data = Data(edge_index=graph.edge_index, num_nodes=40)
    train, val, test = RandomLinkSplit(0.1, 0.2, is_undirected=True)(data)
    predictor = fit(train, val_edge_index=val)
    links = test.edge_label_index[:, test.edge_label > 0]
    assert predictor.evaluate(test).ranks.equal(
        predictor.evaluate(links).ranks
    )
    with pytest.raises(ValueError, match='knows already'):
        predictor.evaluate(val)


def test_the_reported_links_have_no_part_in_the_fit(monkeypatch):
    """On a graph of noise, a decoder knows the links that weigh it."""
    train, val = EdgeSet(nx.gnm_random_graph(100, 500, 0)).split(0.3)
    known = torch.zeros(100, 100)
    weigh = Training._with_decoder

    def leak(self, decoder, given, links):
        decoder.evidence[0].z[tuple(links.edge_index)] = 5
        return weigh(self, decoder, given, links)

    def cheat(z, index):
        return (z + z.T)[tuple(index)] - 1

    monkeypatch.setattr(Training, '_with_decoder', leak)
    predictor = fit(train, decoder=cheat, z=known, val_edge_index=val)
    assert predictor.score(val).max() > predictor.score(train).max()
    assert max(x.mrr for x in predictor.validation.values()) < 0.13


def test_repeats_suggests_known_pairs():
    table = pd.concat([table_of('directed')[0]] * 2)
    options = {'source': 'a', 'target': 'b', 'directed': True, 'time_limit': 0}
    predictor = fit(table, repeats=True, **options)
    assert len(predictor.suggest('n1', 99)) == 59
    assert predictor.evaluate(table).skipped['known'] == 0


def test_threads_see_the_old_state_or_the_new():
    predictor = LinkPredictor(
        PathDecoder(EdgeSet(nx.star_graph('ha')), heuristic='jaccard'), None
    )

    def work(k):
        if k % 4 == 0:
            new = {'source': 'h', 'target': [f'{k}x', f'{k}y']}
            return predictor.add(pd.DataFrame(new)) is predictor
        found = predictor.suggest_all(999, sources=['a'])
        return len(found) % 2 == 0 and (found.logit == 1).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(120)))
    assert predictor.num_nodes == 62


def test_threads_share_a_fitted_predictor():
    predictor = fitted('undirected', True)
    alone = fitted('undirected', True)
    new = [rows((f'new {k}', f'n{k}')) for k in range(4)]
    lists = [alone.suggest('n1')] + [alone.add(x).suggest('n1') for x in new]
    with ThreadPoolExecutor(4) as pool:
        found = []
        for links in new:
            found += [pool.submit(predictor.suggest, 'n1') for _ in range(4)]
            predictor.add(links)
    assert all(x.result() in lists for x in found)
    assert predictor.suggest('n1') == lists[-1]


def test_any_decoder(tmp_path):
    z, types = torch.randn(9, 4), torch.tensor([0, 1])
    triples = EdgeSet([[0, 0], [1, 2]], 9, edge_type=types)
    decoder = RelationalDecoder(2, 4, form='complex', cone=True)
    expected = top_links(decoder, z, 9, exclude=triples, edge_type=1)
    LinkPredictor(decoder, z, triples).save(tmp_path / 'p.pt')
    loaded = LinkPredictor.load(tmp_path / 'p.pt')
    close(loaded.top_links(None, 9, edge_type=1), expected)
    found = [x for x, _ in loaded.suggest(0, relation=1)]
    assert 1 in found and 2 not in found
    loaded.add(pd.DataFrame({'source': [0], 'target': [9], 'relation': [0]}))
    assert len(loaded.suggest(0, relation=0)) == 8

    def mlp(z, index):
        return (z[index[0]] - 2 * z[index[1]]).tanh().sum(dim=1)

    known = triples.edge_index
    for decoder in mlp, PathDecoder(known, 9, mlp, heuristic='jaccard'):
        predictor = LinkPredictor(decoder, z, known)
        expected = top_links(decoder, z, 3, exclude=known)
        close(predictor.top_links(None, 3), expected)
        assert len(predictor.add([[0], [9]]).suggest(0)) == 6
        with pytest.raises(TypeError, match='cannot be saved'):
            predictor.save(tmp_path / 'p.pt')


def test_a_subclass_and_a_numpy_string_are_saved_plainly(tmp_path):
    class Mine(PathDecoder):
        pass

    graph, sizes = nx.barabasi_albert_graph(200, 4, 0), []
    for cls in PathDecoder, Mine:
        decoder = cls(graph, heuristic=np.str_('jaccard'))
        LinkPredictor(decoder, None).save(tmp_path / 'p.pt')
        found = LinkPredictor.load(tmp_path / 'p.pt').suggest(0, 999)
        assert len(found) == 199 - graph.degree[0]
        sizes.append((tmp_path / 'p.pt').stat().st_size)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    'labels',
    [
        np.arange(3).astype('datetime64[ns]'),
        pd.date_range('2020', periods=3, tz='UTC'),
        [datetime.date(2020, 1, k) for k in (1, 2, 3)],
    ],
    ids=range(3),
)
def test_dates_as_labels(labels, tmp_path):
    z = torch.tensor([[1.0], [2.0], [3.0]])
    LinkPredictor(CutoffDecoder(1), z, labels=labels).save(tmp_path / 'p.pt')
    [(label, _)] = LinkPredictor.load(tmp_path / 'p.pt').suggest(labels[0], 1)
    assert label == labels[2] and type(label) is type(labels[2])


def test_a_record_that_torch_would_skip_is_refused(tmp_path):
    content = bytearray((DATA / 'predictor_undirected_v1.pt').read_bytes())
    entry = content.rindex(b'PK\x01\x02', 0, content.rindex(b'/data/0'))
    assert struct.unpack_from('<H', content, entry + 38) == (0,)
    content[entry + 38] ^= 0x10
    (tmp_path / 'p.pt').write_bytes(content)
    with pytest.raises(ValueError, match='damaged'):
        LinkPredictor.load(tmp_path / 'p.pt')


def test_version_1_takes_links_and_nodes(tmp_path):
    predictor = LinkPredictor.load(DATA / 'predictor_undirected_v1.pt')
    assert predictor.chosen is None
    assert 'probability' not in predictor.suggest_all(1)
    best = predictor.suggest('n3', 1)[0][0]
    new = {'source': ['n3', 'zoe', 'zoe'], 'target': [best, 'n3', 'n9']}
    predictor.add(pd.DataFrame(new)).save(tmp_path / 'p.pt')
    loaded = LinkPredictor.load(tmp_path / 'p.pt')
    assert loaded.suggest('n3', 99) == predictor.suggest('n3', 99)
    assert best not in dict(loaded.suggest('n3', 99))
    assert ('n3', 'zoe', 'n9') in loaded.explain('n3', 'n9', k=99).paths
