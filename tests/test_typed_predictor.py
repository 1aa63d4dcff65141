"""`fit_links` and its predictor on typed graphs."""

import copy

import pandas
import pytest
import torch
from fitting import fit
from test_rule_decoder import CITIES, PEOPLE, TEST, TRAIN, VALID
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from pyg_cutoff_decoders import (
    EdgeSet,
    LinkPredictor,
    RelationalDecoder,
    RuleDecoder,
)
from pyg_cutoff_decoders.evidence.rules.reasons import strongest

COLUMNS = {'source': 'head', 'relation': 'relation', 'target': 'tail'}


def table(*rows):
    return pandas.DataFrame(rows, columns=['head', 'relation', 'tail'])


def named(graph):
    def name(k):
        kind = (k >= PEOPLE) + (k >= PEOPLE + CITIES)
        return f'{["person", "city", "country"][kind]} {k}'

    relations = 'born in', 'lies in', 'citizen of'
    rows = zip(
        *graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True
    )
    return table(*[(name(i), relations[r], name(j)) for i, j, r in rows])


FACTS, HELD = named(TRAIN), named(TEST)


@pytest.fixture(scope='module')
def fitted():
    return fit(FACTS, **COLUMNS, val_edge_index=named(VALID))


def test_it_suggests_by_name_from_either_end(fitted):
    assert 'rules' in fitted.chosen
    assert fitted.validation['chosen'].mrr > fitted.validation['popular'].mrr
    assert fitted.evaluate(HELD, side='destination').mrr == 1
    person, relation, country = HELD.iloc[0]
    ((best, logit),) = fitted.suggest(person, 1, relation=relation)
    assert best == country
    people = dict(fitted.suggest(country, relation=relation, side='source'))
    assert people[person] == pytest.approx(logit, abs=1e-3)
    assert float(fitted.score(HELD)[0]) == pytest.approx(logit, abs=1e-3)
    found = fitted.suggest_all(1, sources=[person], relation=relation)
    assert found['tail'][0] == country and 0.05 < found['probability'][0] < 1


def test_an_explanation_shows_the_rule_and_its_path(fitted):
    person, relation, country = HELD.iloc[0]
    (city,) = FACTS['tail'][FACTS['head'] == person]
    why = fitted.explain(person, country, relation=relation, k=20)
    assert why.paths[0] == (person, city, country)
    assert why.evidence[0] == (
        f'{person} -born in-> {city} -lies in-> {country} (rule: born in, '
        f'then lies in; confidence 0.92, support 60)'
    )
    assert sum(why.terms.values()) == pytest.approx(why.logit, abs=1e-4)
    assert why.terms['rules'] > 0
    assert any('sources that share' in x for x in why.evidence)


def test_every_step_of_a_path_is_a_triple():
    torch.manual_seed(0)
    index, types = torch.randint(9, (2, 50)), torch.randint(2, [50])
    triples = {*zip(*index.tolist(), types.tolist(), strict=True)}
    decoder = RuleDecoder(index, (9, 9), edge_type=types, max_length=3)
    rules = decoder.evidence.layout, decoder.evidence.counts
    found = [x for j in range(9, 18) for x in strongest(*rules, 0, 1, j, 50)]
    assert {match.shared for match in found} == {None, 1, 2}
    for match in found:
        nodes = [node % 9 for node in match.nodes]
        for k, label in enumerate(match.labels):
            pair = nodes[k : k + 2][:: -1 if label % 2 else 1]
            assert (*pair, label // 2) in triples


def test_a_new_entity_needs_no_training(fitted, tmp_path):
    predictor = copy.copy(fitted).add(
        table(('Ada', 'born in', 'Ur'), ('Ur', 'lies in', 'Sumer'))
    )
    best = predictor.suggest('Ada', 3, relation='citizen of')
    assert best[0][0] == 'Sumer'
    predictor.save(tmp_path / 'file')
    loaded = LinkPredictor.load(tmp_path / 'file')
    assert loaded.suggest('Ada', 3, relation='citizen of') == best
    assert loaded.explain('Ada', 'Sumer', relation='citizen of').paths[0] == (
        'Ada',
        'Ur',
        'Sumer',
    )


def test_an_unknown_relation_is_named(fitted):
    odd = table(('person 0', 'died in', 'city 90'))
    for call in (
        lambda: fitted.suggest('person 0', relation='died in'),
        lambda: fitted.explain('person 0', 'city 90', relation='died in'),
        lambda: fitted.score(odd),
        lambda: fitted.add(odd),
        lambda: fit(FACTS, **COLUMNS, val_edge_index=odd),
    ):
        with pytest.raises(KeyError, match='died in'):
            call()


@pytest.mark.parametrize('count', [1, 2, 7])
def test_a_few_triples(count):
    predictor = fit(FACTS[-count:], **COLUMNS, directed=True)
    assert predictor.score(FACTS[-count:]).isfinite().all()


def test_twins_do_not_leak_into_validation(tmp_path):
    torch.manual_seed(0)
    data = HeteroData(user={'num_nodes': 100}, film={'num_nodes': 100})
    data['user', 'rates', 'film'].edge_index = torch.randint(100, (2, 500))
    data['user', 'knows', 'user'].edge_index = torch.randint(100, (2, 500))
    predictor = fit(ToUndirected()(data), time_limit=4)
    # Chance among 100 candidates is 0.05, and a leak would give over 0.5.
    assert max(x.mrr for x in predictor.validation.values()) < 0.13
    predictor.save(tmp_path / 'file')
    loaded = LinkPredictor.load(tmp_path / 'file')
    best = loaded.suggest(('user', 0), relation='rates')
    assert best == predictor.suggest(('user', 0), relation='rates')
    assert {kind for (kind, _), _ in best} == {'film'}


@pytest.mark.parametrize('bipartite', [False, True])
def test_groups_that_each_relation_joins(bipartite, tmp_path):
    # Each relation joins the nodes of one hidden group to those of another.
    torch.manual_seed(0)
    i, r = torch.randint(120, [1200]), torch.randint(3, [1200])
    j = (i + r + 1) % 12 + 12 * torch.randint(10, [1200])
    size = (120, 120) if bipartite else 120
    graph = EdgeSet(torch.stack([i, j]), size, edge_type=r)
    state = torch.get_rng_state()
    predictor = fit(graph)
    assert torch.get_rng_state().equal(state)
    found = {name: x.mrr for name, x in predictor.validation.items()}
    assert found['chosen'] > 2 * found['popular']
    predictor.add(EdgeSet(torch.tensor([[120], [1]]), edge_type=0)).save(
        tmp_path / 'file'
    )
    best = LinkPredictor.load(tmp_path / 'file').suggest(120, 5, relation=0)
    assert best == predictor.suggest(120, 5, relation=0)


def test_hetero_data_takes_new_nodes():
    torch.manual_seed(0)
    data = HeteroData(user={'num_nodes': 9}, film={'num_nodes': 8})
    data['user', 'rates', 'film'].edge_index = torch.randint(8, (2, 30))
    decoder = RuleDecoder(data, decoder=RelationalDecoder(1, 4), max_length=1)
    decoder.scale = 0  # Then an old pair must keep its logit.
    predictor = LinkPredictor(decoder, torch.randn(17, 4))
    before = dict(predictor.suggest(('user', 1), relation='rates'))

    more = HeteroData(user={'num_nodes': 11}, film={'num_nodes': 9})
    more['user', 'rates', 'film'].edge_index = torch.tensor([[10, 10], [2, 8]])
    predictor.add(ToUndirected()(more))
    after = dict(predictor.suggest(('user', 1), relation='rates'))
    assert after == pytest.approx(before | {('film', 8): after['film', 8]})
    films = {k for (_, k), _ in predictor.suggest(('user', 10))}
    assert films == {0, 1, 3, 4, 5, 6, 7}
    odd = pandas.DataFrame({'source': [('user', 99)], 'target': [('film', 0)]})
    with pytest.raises(ValueError, match='the next of its type'):
        predictor.add(odd)


def test_sparse_relation_ids_cost_nothing_and_stay_the_users(tmp_path):
    ids = torch.tensor([5, 999_999, 70])

    def sparse(graph):
        return EdgeSet(graph, edge_type=ids[graph.edge_type])

    def dense(graph):
        return EdgeSet(
            graph, edge_type=torch.tensor([0, 2, 1])[graph.edge_type]
        )

    fit(sparse(TRAIN), val_edge_index=sparse(VALID)).save(tmp_path / 'file')
    predictor = LinkPredictor.load(tmp_path / 'file')
    twin = fit(dense(TRAIN), val_edge_index=dense(VALID))
    assert predictor.score(sparse(TEST)).equal(twin.score(dense(TEST)))
    assert predictor.suggest(3, relation=70) == twin.suggest(3, relation=1)
    first, second = TEST.select(slice(5)), TEST.select(slice(5, None))
    found = []
    for each, form in (predictor, sparse), (twin, dense):
        asked = {'edge_type': form(TEST).edge_type, 'exclude': form(first)}
        found.append(
            [
                *each.top_links(TEST.edge_index[0], 3, **asked),
                each.evaluate(form(second), exclude=form(first)).ranks,
                each.evaluate(form(second), neg_edge_index=form(TRAIN)).ranks,
                each.add(form(first)).score(form(second)),
            ]
        )
    assert all(map(torch.equal, *found))
    person, country = second.edge_index[:, 0].tolist()
    why = predictor.explain(person, country, relation=70)
    assert 'rule: 5, then 999999' in why.evidence[0]

    odd = EdgeSet([[0], [1]], edge_type=1)
    for call in (
        lambda: predictor.suggest(0, relation=1),
        lambda: predictor.top_links([0], 1, edge_type=1),
        lambda: predictor.top_links([0], 1, edge_type=5, exclude=odd),
        lambda: predictor.score(odd),
        lambda: predictor.add(odd),
    ):
        with pytest.raises(KeyError, match=r'5, 70, 999999 \(got 1\)'):
            call()
