"""Tables of raw attributes as `x`."""

import copy
import datetime
import functools
import io

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from torch_geometric.data import HeteroData

from pyg_cutoff_decoders import EdgeSet, LinkPredictor
from pyg_cutoff_decoders.evidence.neighbours.scaling import FeatureMap
from pyg_cutoff_decoders.predictor.features import read_features, with_nodes_of

USERS = [f'u{k:02}' for k in range(60)]
ENDS = {'source': 'user', 'target': 'item'}


def attributes():
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(900, size=60), 'D')
    columns = {
        'colour': ['red', 'green', 'blue'] * 20,
        'age': np.where(np.arange(60) % 7, rng.integers(18, 80, 60), np.nan),
        'size': pd.Categorical(rng.choice([*'SM', None], 60), [*'SLM']),
        'member': rng.random(60) < 0.3,
        'since': pd.Timestamp('2020-01-01') + days,
    }
    return pd.DataFrame(columns, USERS)


def as_numbers(table):
    """Encodes some rows of `attributes` with pandas alone."""
    table = table.assign(
        colour=pd.Categorical(table.colour, ['blue', 'green', 'red']),
        age=table.age.fillna(attributes().age.mean()),
        since=(table.since - pd.Timestamp(0)).dt.days,
    )
    return pd.get_dummies(table).astype(float)


def links():
    """Users buy only items of their own colour."""
    rng = np.random.default_rng(1)
    user = np.arange(60).repeat(4)
    item = 3 * rng.integers(10, size=240) + user % 3
    return pd.DataFrame({'user': np.array(USERS)[user], 'item': item})


@functools.cache
def fitted():
    return fit(links(), (attributes(), None), **ENDS)


def rows_of(table, labels=USERS):
    pairs = pd.DataFrame({'a': labels, 'b': labels[::-1]})
    graph = EdgeSet.from_table(pairs, 'a', 'b', directed=True)
    return read_features(table, with_nodes_of(table, graph), True)[0]


def scaled(table, like=None):
    scaling = FeatureMap.fit(rows_of(table if like is None else like))
    return scaling.apply(rows_of(table)).toarray()


def test_attributes_give_the_result_of_their_numbers():
    raw = copy.deepcopy(fitted())
    plain = fit(links(), (as_numbers(attributes()), None), **ENDS)
    assert 'features' in raw.chosen
    pd.testing.assert_frame_equal(raw.suggest_all(3), plain.suggest_all(3))
    file = io.BytesIO()
    raw.save(file)
    loaded = LinkPredictor.load(io.BytesIO(file.getvalue()))
    # One row, whose gaps leave pandas no way to tell their types.
    new = attributes()[:1].set_axis(['new']).assign(size=np.nan)
    expected = as_numbers(new.astype({'size': attributes()['size'].dtype}))
    plain.add(links()[:0], (expected, None))
    for predictor in raw, loaded:
        predictor.add(links()[:0], (new.iloc[:, ::-1], None))
        assert predictor.suggest('new') == plain.suggest('new')
    assert all(item % 3 == 0 for item, _ in raw.suggest('new', 3))


def test_a_table_may_lack_nodes():
    table = attributes()[10:]
    found = scaled(table)
    assert not found[:10].any()
    own = rows_of(table, USERS[10:])
    assert (found[10:] == FeatureMap.fit(own).apply(own).toarray()).all()
    predictor = fit(links(), (table, None), **ENDS)
    assert predictor.suggest_all(3).logit.notna().all()
    assert 'features' in predictor.chosen


def test_a_new_category_is_like_a_missing_one():
    table = attributes()
    new, missing = (table.assign(colour=x) for x in ('pink', [None, ' '] * 30))
    assert (scaled(new, table) == scaled(missing, table)).all()
    assert (scaled(new, table) != scaled(table)).any(axis=1).all()


NUMBERS = np.arange(60) % 5
DAYS = pd.to_datetime(NUMBERS + 1, unit='D')
COUNTS = np.where(NUMBERS == 1, 3.0, 0)


@pytest.mark.parametrize(
    'column, same',
    [
        ([True, None, False] * 20, [1, 0, 0] * 20),
        (pd.array([1, None, 4] * 20, 'Int64'), [1, 2.5, 4] * 20),
        ([np.nan, *COUNTS[1:]], COUNTS),
        (pd.arrays.SparseArray(np.where(NUMBERS == 1, 3.0, np.nan)), COUNTS),
        (DAYS.tz_localize('UTC').tz_convert('Asia/Tokyo'), NUMBERS + 1),
        (DAYS.date, NUMBERS + 1),
        ([DAYS[0], pd.NaT, DAYS[2]] * 20, [1, 2, 3] * 20),
        ([datetime.timedelta(int(x)) for x in NUMBERS], NUMBERS),
        (pd.cut(NUMBERS, 5), pd.Categorical(NUMBERS)),
        ([f'00{x}' for x in NUMBERS], pd.Categorical(NUMBERS)),
    ],
    ids=range(10),
)
def test_kinds_of_column(column, same):
    found, expected = (
        scaled(pd.DataFrame({'c': x}).set_axis(USERS)) for x in (column, same)
    )
    assert found.std(axis=0).any()
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    'change, message',
    [
        (lambda x: x.assign(bio=USERS), "'bio'.*60 texts.*TfidfVectorizer"),
        (lambda x: x.assign(c=['1,5', '2'] * 30), "'c'.*as text.*to_numeric"),
        (lambda x: x.assign(c=['1', '2', '?'] * 20), r"as text.*'\?'"),
        (lambda x: x.assign(c=['01/02/2024'] * 60), 'as text.*to_datetime'),
        (lambda x: x.assign(c=['a', 'a '] * 30), "'c'.*print alike"),
        (lambda x: x.assign(c=['a', 'A.'] * 30), "'c'.*both 'A.' and 'a'"),
        (lambda x: x.assign(c=[[1]] * 60), "mixed values in the column 'c'"),
        (lambda x: x.assign(age=np.inf), "finite.*'age', row 'u00'"),
        (lambda x: x.reset_index(drop=True), 'row numbers.*set_index'),
        (lambda x: x.rename(index=str.upper), "such as 'u00'.*'U00'"),
        (lambda x: x[:0], "such as 'u00'"),
        (lambda x: x.iloc[[0, 1, 1]], "two for 'u01'"),
        (lambda x: x.set_axis([None, *USERS[1:]]), 'without a label'),
    ],
)
def test_bad_tables_in_the_fit(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(links(), (change(attributes()), None), **ENDS)


def test_row_numbers_are_not_taken_for_integer_labels():
    table = pd.DataFrame({'id': range(1, 61), 'age': NUMBERS})
    with pytest.raises(ValueError, match='no row for 60.*set_index'):
        rows_of(table, [*range(1, 61)])


@pytest.mark.parametrize(
    'change, message',
    [
        (lambda x: x.astype({'since': str}), "'since'.*must hold dates"),
        (lambda x: x.assign(since=3), "'since'.*must hold dates"),
        (lambda x: x.assign(age='old'), "'age'.*must hold numbers.*'old'"),
        (lambda x: x.assign(colour='red '), "'colour'.*print alike"),
        (lambda x: x.assign(colour='Red'), "both 'red' and 'Red'"),
        (lambda x: x.assign(age=['1', '?']), r"such as '\?'"),
        (lambda x: x.drop(columns='age'), "the 5 columns.*'age'"),
    ],
)
def test_bad_tables_in_add(change, message):
    before = fitted().suggest('u00')
    with pytest.raises((TypeError, ValueError), match=message):
        fitted().add(links()[:1], (change(attributes()[:2]), None))
    assert fitted().suggest('u00') == before


def test_categories_that_lose_their_zeros():
    table = pd.DataFrame({'zip': ['01067', '04109'] * 30}, USERS)
    with pytest.raises(ValueError, match="1067 and the text '01067'"):
        scaled(table.astype(int), table)


def test_empty_rows_are_skipped():
    text = io.StringIO('id,age\n1,30\n,\n2,50\n')
    rows = rows_of(pd.read_csv(text, index_col='id'), [1, 2])
    assert rows.nodes.equal(torch.arange(2)) and len(rows.values) == 2


def test_a_category_is_erased_with_its_last_node():
    table = attributes().assign(
        town=['Ambridge', *['Bree', 'Cranford'] * 30][:60]
    )
    predictor = fit(links(), (table, None), **ENDS)
    predictor.remove(sources=['u00', 'u01'])
    file = io.BytesIO()
    predictor.save(file)
    assert b'Ambridge' not in file.getvalue() and b'Bree' in file.getvalue()
    loaded = LinkPredictor.load(io.BytesIO(file.getvalue()))
    loaded.add(links()[:0], (table[:2], None))
    assert all(item % 3 == 1 for item, _ in loaded.suggest('u01', 3))


def test_the_types_of_a_hetero_data_have_tables_of_their_own():
    data = HeteroData()
    pairs = [np.arange(60).repeat(4), links().item]
    data['user', 'buys', 'item'].edge_index = torch.tensor(np.array(pairs))
    data['user', 'knows', 'user'].edge_index = torch.tensor([[0, 1], [3, 4]])
    table = attributes().set_axis(range(60)).rename_axis('user')
    with pytest.raises(KeyError, match='got 60'):
        fit(data, {'user': table.rename(index={0: 60})})
    predictor = fit(data, {'user': table[5:]})
    assert 'features' in predictor.chosen
    before = predictor.suggest(('user', 2), relation='buys')
    predictor.add(data, {'user': table[2:4]})
    assert predictor.suggest(('user', 2), relation='buys') != before
