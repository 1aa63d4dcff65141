"""The rows that a predictor reads and stores, with all that they state."""

import copy
import dataclasses
import io
import itertools
import uuid
from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    fit_links,
)
from pyg_cutoff_decoders.edges.table import ROLES
from pyg_cutoff_decoders.predictor.graphs import pack_graph, unpack_graph
from pyg_cutoff_decoders.predictor.reading import (
    in_order,
    joined,
    read_graph,
    read_links,
    with_attributes,
)

COLUMNS = dict(zip(ROLES, ['user', 'item', 'action', 'n', 'day'], strict=True))


def events(count=120):
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(3, size=count), 'D')
    return pd.DataFrame({
        'user': rng.choice([*'abc'], count),
        'item': rng.choice([*'xyz'], count),
        'action': rng.choice(['buy', 'view'], count),
        'n': rng.choice([-1.0, 2.5], count),
        'day': pd.Timestamp('2024-01-01') + days,
    })  # fmt: skip


@pytest.mark.parametrize('repeats', [False, True])
@pytest.mark.parametrize('used', [*itertools.product([False, True], repeat=3)])
def test_any_mix_of_attributes_is_kept(used, repeats):
    roles = [*ROLES[:2], *itertools.compress(ROLES[2:], used)]
    columns = {role: COLUMNS[role] for role in roles}
    table = events()[[*columns.values()]]
    table.loc[119, 'user'] = 'new'
    graph = in_order(read_graph(table[:60], columns, *[None] * 3)[0], repeats)
    graph = unpack_graph(pack_graph(graph, True))
    links = read_links(table[60:], graph, 'graph', ('weight', 'time')).edges
    graph = joined(graph, with_attributes(links, graph, 'graph'), repeats)
    if not (repeats or any(used[1:])):
        table = table.drop_duplicates()
    found = unpack_graph(pack_graph(graph, True)).to_frame()
    assert sorted(found.values.tolist()) == sorted(table.values.tolist())


def test_the_horizon_is_stored(tmp_path):
    decoder = PathDecoder([[0, 1], [1, 2]], heuristic='jaccard')
    predictor = LinkPredictor(decoder, None)
    predictor._state = dataclasses.replace(predictor._state, horizon=2.5)
    predictor.save(tmp_path / 'file.pt')
    assert LinkPredictor.load(tmp_path / 'file.pt').horizon == 2.5


def shop(**columns):
    """Returns a predictor of a table with a weight and a time."""
    table = events().assign(**columns)
    graph = EdgeSet.from_table(table, 'user', 'item', weight='n', time='day')
    decoder = HistoryDecoder(graph, heuristic='last_contact')
    return LinkPredictor(decoder, None), table


def test_add_needs_the_columns_that_were_read():
    predictor, table = shop()
    with pytest.raises(ValueError, match=r"\['n', 'day'\].*'Day'"):
        predictor.add(table.rename(columns={'n': 'count', 'day': 'Day'}))
    with pytest.raises(ValueError, match=r"\['day'\].*did you mean 'Day'"):
        predictor.add(table.rename(columns={'day': 'Day'}))
    predictor.add(torch.tensor([[0], [1]])).add(table[['user', 'item']][:0])
    assert len(predictor._state.graph) == len(table) + 1


@pytest.mark.parametrize(
    'codes, new',
    [
        (['0021', '0022'], '0021'),
        (['0021', 'A7'], '0041'),
        (['1.10', '1.20'], '1.10'),
        ([21, 22], '0021\na,1,2024-01-05,A7'),
    ],
)
def test_codes_that_lose_their_zeros_are_refused(codes, new):
    predictor, _ = shop(item=codes * 60)
    text = io.StringIO(f'user,n,day,item\na,1,2024-01-05,{new}\n')
    with pytest.raises(ValueError, match='the number.*dtype=str'):
        predictor.add(pd.read_csv(text, parse_dates=['day']))
    assert predictor.labels[1] == codes


def test_codes_of_two_types_in_one_table():
    table = pd.DataFrame({'a': [21, 22], 'b': ['0021', '0023']})
    with pytest.raises(ValueError, match="number 21 and the text '0021'"):
        EdgeSet.from_table(table, 'a', 'b', directed=True)
    assert EdgeSet.from_table(table, 'a', 'b').num_nodes == (2, 2)


@pytest.mark.parametrize(
    'make', [lambda k: uuid.UUID(int=k), lambda k: ('x', Decimal(k) / 10)]
)
def test_uuids_and_decimals_are_saved(make):
    predictor, table = shop(item=[make(k % 5) for k in range(120)])
    file = io.BytesIO()
    predictor.add(table[:1].assign(item=[make(9)])).save(file)
    file.seek(0)
    loaded = LinkPredictor.load(file)
    assert loaded.labels[1] == [make(k) for k in (0, 1, 2, 3, 4, 9)]
    assert loaded.suggest('a') == predictor.suggest('a')


def test_labels_that_cannot_be_saved_are_refused_at_once():
    predictor, table = shop()
    odd = table.assign(item=[frozenset(x) for x in table.item])
    ends = {'source': 'user', 'target': 'item'}
    for call in (
        lambda: fit_links(odd, **ends),
        lambda: fit_links(table.assign(r=odd.item), **ends, relation='r'),
        lambda: fit_links(nx.Graph([(1, (2, frozenset()))])),
        lambda: predictor.add(odd),
    ):
        with pytest.raises(TypeError, match="saved.*'frozenset'"):
            call()


def test_no_guess_among_numbers():
    for codes in [17999, 21], ['17999', '0021'], [(1, 17999), (1, 21)]:
        predictor, _ = shop(user=codes * 60)
        for label in 99999, '99999', 179, (1, 99999):
            with pytest.raises(KeyError, match=r'\)["\']$'):
                predictor.suggest(label)
    with pytest.raises(KeyError, match="did you mean '0021'"):
        shop(user=['17999', '0021'] * 60)[0].suggest(21)


def test_a_negative_index_is_told_the_true_size():
    decoder = PathDecoder([[0, 1], [1, 2]], heuristic='jaccard')
    predictor = LinkPredictor(decoder, None)
    pair = torch.tensor([[0], [-1]])
    for call in predictor.score, predictor.add, predictor.evaluate:
        with pytest.raises(IndexError, match='-1.*for 3 nodes'):
            call(pair)
    with pytest.raises(IndexError, match='-1, which is out of range;'):
        EdgeSet(pair)


def test_relations_are_not_given_a_direction_in_silence():
    table = pd.DataFrame({'a': [*'pq'], 'b': [*'qp'], 'r': ['son', 'wife']})
    columns = {'source': 'a', 'target': 'b', 'relation': 'r'}
    with pytest.raises(ValueError, match="'directed' must be True"):
        fit_links(table, **columns, directed=False)
    both, _ = read_graph(table.assign(r='kin'), columns, None, False, None)
    assert len(both) == 2


@pytest.mark.parametrize('weighted', [False, True])
def test_undirected_events_count_alike_in_any_batches(weighted):
    rng = np.random.default_rng(1)
    table = events(200).assign(item=rng.choice([*'abcd'], 200))
    columns = {'source': 'user', 'target': 'item', 'time': 'day'}
    columns |= {'weight': 'n'} if weighted else {}
    past = table[:60].assign(day=table.day - pd.Timedelta(days=9))
    first = fit(past, **columns, directed=False, repeats=True)
    pairs = torch.combinations(torch.arange(4)).T

    def scores(*batches):
        predictor = copy.deepcopy(first)
        for batch in batches:
            predictor.add(batch)
        return predictor.score(pairs)

    whole = scores(table)
    parts = [table[k::7] for k in range(7)]
    torch.testing.assert_close(scores(*parts), whole)
    row = table[table.user != table.item][:1].assign(n=2.5)
    mirror = row.assign(user=row.item, item=row.user)
    once = scores(row)
    torch.testing.assert_close(scores(row, mirror), once)
    torch.testing.assert_close(scores(pd.concat([row, mirror])), once)
    assert not scores(row, row).allclose(once)


def test_a_mirror_is_no_second_dislike():
    index = torch.tensor([[0, 0, 1], [1, 1, 0]])
    values = {'edge_weight': [5, -3, -3], 'directed': False}
    for times, liked in ([1, 2, 2], 3), ([1, 2, 3], 0):
        graph = EdgeSet(index, time=times, **values)
        assert len(graph.without_dislikes(True)) == liked
