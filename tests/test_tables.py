"""`EdgeSet.from_table`, `to_frame` and `split`."""

import datetime
import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from pyg_cutoff_decoders import EdgeSet, PathDecoder, evaluate_links
from pyg_cutoff_decoders.edges.labels import from_json, to_json


def read(a, b, **options):
    columns = {k: options.pop(k) for k in 'rwt' if k in options}
    roles = {'r': 'relation', 'w': 'weight', 't': 'time'}
    table = pd.DataFrame({'a': a, 'b': b} | columns)
    named = {roles[k]: k for k in columns}
    return EdgeSet.from_table(table, 'a', 'b', **named, **options)


def test_two_sides_or_one():
    graph = read(['bo', 'al', 'bo'], ['y', 'y', 'x'])
    assert graph.labels == (['al', 'bo'], ['x', 'y'])
    assert graph.edge_index.tolist() == [[1, 0, 1], [1, 1, 0]]
    assert read([1, 2], [2, 3], bipartite=True).num_nodes == (2, 2)
    graph = read([1, 2], [2, 3], directed=False)
    assert graph.labels == [1, 2, 3] and graph.directed is False
    graph = read(['a', 'b'], ['b', 'c'], r=['son', 'aunt'])
    assert graph.directed and graph.relations == ['aunt', 'son']
    assert graph.edge_type.tolist() == [1, 0]


@pytest.mark.parametrize(
    'labels',
    [
        ['007', '7', ' é\n', 'a\0b', 'a\0c'],
        [2**70, -1, 0, 5, 2**63],
        np.array([2**63 + k for k in range(5)], np.uint64),
        pd.array([2**60 + k for k in range(5)], 'Int64'),
        pd.Categorical(list('edcba'), list('zabcde')[::-1]),
        pd.date_range('2020', periods=5, tz='Asia/Tokyo'),
        [datetime.date(2020, 1, k + 1) for k in range(5)],
        [(0, 1), (0, 'a'), 1.5, 'x', 3],
    ],
    ids=range(8),
)
def test_labels_come_back(labels):
    table = pd.DataFrame({'from': labels, 'to': labels[::-1]})
    graph = EdgeSet.from_table(table, 'from', 'to', directed=True)
    assert graph.num_nodes == 5
    assert graph.to_frame().to_dict('list') == table.to_dict('list')
    stored = from_json(to_json(graph.labels))
    assert [tuple(x) if type(x) is list else x for x in stored] == graph.labels


@pytest.mark.parametrize(
    'times',
    [
        [2**60 + 1, 2**60],
        [0.5, -1.25],
        pd.to_datetime(['2021-03-01', '1960-01-01']),
        pd.to_datetime(['2021-03-01', '2020-01-01']).tz_localize('Asia/Tokyo'),
    ],
    ids=range(4),
)
def test_times_and_weights_come_back(times):
    graph = read(['a', 'b'], ['x', 'y'], t=times, w=[0.1, -2])
    assert graph.time[0] > graph.time[1] and graph.time.element_size() == 8
    frame = graph.to_frame()
    assert frame.t.tolist() == list(times) and frame.w.tolist() == [0.1, -2]


def test_a_column_of_datetimes_keeps_its_zone_and_may_be_empty():
    days = pd.Series(pd.date_range('2020', periods=2, tz='Asia/Tokyo'))
    graph = read(['a', 'b'], ['x', 'y'], t=days)
    assert graph.to_frame().t.dtype == days.dtype
    assert len(read([], [], t=days[:0], like=graph).time) == 0
    mixed = pd.Series([days[0], days[1].tz_convert('UTC')], dtype=object)
    assert read(['a', 'b'], ['x', 'y'], t=mixed).time.equal(graph.time)


def test_empty_rows_leave_integers_whole():
    table = pd.read_csv(io.StringIO('a,b,t\n1,7,5\n,,\n2,8,6\n,,\n'))
    graph = EdgeSet.from_table(table, 'a', 'b', time='t')
    assert repr(graph.labels) == '([1, 2], [7, 8])'
    assert graph.time.dtype == torch.int64


@pytest.mark.parametrize(
    'call, message',
    [
        (lambda: read([1, 2], [2, 3]), "such as 2; pass 'bipartite=True'"),
        (lambda: read([1, 2], [2, 3], r=['p', 'q']), 'share labels'),
        (lambda: read(['1', 'a'], ['1', 'b'], r=['p', 'q']), "such as '1'"),
        (lambda: read(['a', ''], ['x', 'y']), "'a' has blank"),
        (lambda: read(['a'], ['x'], r=[' ']), "'r' has blank"),
        (lambda: read(pd.Categorical(np.float32([2**24])), [1]), 'too large'),
        (lambda: read([1], [2], t=[datetime.date(1, 1, 1)]), '"t".*1677'),
        (lambda: read([1], [2], t=np.array(['9999'], 'M8[s]')), '"t".*2262'),
        (lambda: read([1], [2], t=np.uint64([2**63])), r'"t".*2\*\*63'),
        (lambda: read([1], [2], t=[pd.Period('2020')]), '"t".*to_timestamp'),
        (lambda: read([1], [2], t=[pd.Timedelta(1)]), '"t".*total_seconds'),
        (lambda: read([1, 2], ['1', '3']), 'print alike'),
        (lambda: read(['Ann', ' Ann '], ['x', 'y']), 'print alike'),
        (lambda: read(['Zo\xeb'], ['Zoe\u0308']), 'print alike'),
        (lambda: read(['a'], ['x'], like=read(['a '], ['x'])), 'print alike'),
        (lambda: read(["O'Neil", 'O\u2019Neil'], [1, 2]), 'print alike'),
        (lambda: read(['a b', 'a\xa0b'], [1, 2]), 'print alike'),
        (lambda: read([1, 2], [3, 4], w=['3', '#N/A']), "got '#N/A'"),
        (lambda: read([1, '1'], [2, 3], bipartite=True), 'print alike'),
        (lambda: read([1, None], [2, 3]), "'a' has no value in row 1"),
        (lambda: read([2.0**60, 1], [2, 3]), 'too large'),
        (
            lambda: EdgeSet.from_table(
                pd.DataFrame({'to': ['1', 'to'], 'by': ['2', 'by']}),
                'to',
                'by',
            ),
            'header',
        ),
        (lambda: read([1], [2], t=['2020-01-01']), 'pandas.to_datetime'),
        (lambda: read([1], [2], w=['3']), 'pandas.to_numeric'),
        (lambda: read([1], [2], w=[np.inf]), 'finite'),
        (lambda: read([1], [2], directed='no'), "'directed'"),
        (lambda: read([2], [3], like=read([1], [2])), 'both sides'),
        (lambda: read(['1'], ['x'], like=read([1], ['x'])), 'print alike'),
        (
            lambda: read(
                [1], [2], t=[pd.Timestamp(0)], like=read([1], [2], t=[0])
            ),
            'must be numbers',
        ),
        (
            lambda: EdgeSet.from_table(pd.DataFrame({'User': []}), 'user', 0),
            "did you mean 'User'",
        ),
        (lambda: EdgeSet.from_table({}, 'a', 'b'), 'DataFrame'),
        (lambda: EdgeSet(pd.DataFrame([[0, 1], [1, 2]])), 'from_table'),
        (lambda: read([1], [2]).split(), 'two distinct links'),
        (lambda: read([1, 3], [2, 4]).split(1), 'between 0 and 1'),
    ],
)
def test_bad_tables(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_labels_that_were_taken_do_not_bar_new_ones():
    like = EdgeSet(nx.DiGraph([('a', 'a '), (1, '2')]))
    assert read(['a'], ['b'], like=like).labels[-1] == 'b'


def test_shared_labels_that_are_not_all_digits_are_one_kind():
    graph = read(['1', 'a'], ['a', '1'], r=['p', 'q'])
    assert graph.num_nodes == 2 and graph.directed


@pytest.mark.parametrize('dtype', ['Int64', 'UInt8', 'Float32', object])
def test_numbers_in_the_dtypes_of_pandas(dtype):
    column = pd.Series([3, 1], dtype=dtype)
    graph = read(['a', 'b'], ['x', 'y'], w=column, t=column)
    bare = EdgeSet(graph.edge_index, edge_weight=column, time=column)
    for edges in graph, bare:
        assert edges.edge_weight.tolist() == edges.time.tolist() == [3, 1]


def test_columns_of_pyarrow():
    pytest.importorskip('pyarrow')
    ids = pd.Series([2.0**24, 1], dtype='float[pyarrow]')
    with pytest.raises(ValueError, match="'a' holds floats too large"):
        read(ids, [1, 2])
    days = pd.Series([datetime.date(1970, 1, 2)], dtype='date32[pyarrow]')
    graph = read(pd.Series([7], dtype='double[pyarrow]'), [1], t=days)
    assert repr(graph.labels) == '([7], [1])' and graph.time == 86_400 * 10**9


@pytest.mark.parametrize(
    'library, kind', [('polars', 'DataFrame'), ('pyarrow', 'table')]
)
def test_tables_of_other_libraries(library, kind):
    build = getattr(pytest.importorskip(library), kind)
    table = build({'a': [0, 1], 'b': [2, 3]})
    for call in EdgeSet, lambda x: EdgeSet.from_table(x, 'a', 'b'):
        with pytest.raises(TypeError, match=f'got a {library}.*to_pandas'):
            call(table)


NOON = pd.Timestamp('2024-03-01 12:00')


@pytest.mark.parametrize(
    'time',
    [
        NOON,
        NOON.to_pydatetime(),
        NOON.to_datetime64(),
        NOON.tz_localize('UTC').tz_convert('Asia/Tokyo'),
        [NOON, NOON],
        pd.Series([NOON, NOON], index=[5, 6]).dt.tz_localize('UTC'),
        pd.Categorical([NOON, NOON]),
    ],
    ids=range(7),
)
def test_datetimes_beside_bare_edges(time):
    graph = EdgeSet([[0, 1], [1, 2]], time=time)
    assert graph.time.tolist() == [NOON.value] * 2
    assert [x.value for x in graph.to_frame().time] == [NOON.value] * 2


@pytest.mark.parametrize(
    'time, message',
    [
        (np.datetime64('9999-12-31'), 'to 2262.*got 9999'),
        (datetime.datetime(9999, 12, 31), 'to 2262'),
        ([datetime.date(1, 1, 1)], 'from 1677'),
        (np.array(['NaT'], 'M8[s]'), 'got NaT'),
        (np.uint64([2**63]), r'below 2\*\*63'),
        (torch.from_numpy(np.uint64([2**63])), r'below 2\*\*63'),
    ],
)
def test_times_that_do_not_fit_in_64_bits(time, message):
    with pytest.raises(ValueError, match=f"'time' must.*{message}"):
        EdgeSet([[0], [1]], time=time)


def test_like_takes_a_numbering():
    first = read(['b', 'c'], ['c', 'd'], r=['q', 'q'])
    second = read(['d', 'a'], ['b', 'd'], r=['q', 'p'], like=first)
    assert second.labels == ['b', 'c', 'd', 'a'] and first.labels == [*'bcd']
    assert second.edge_index.tolist() == [[2, 3], [0, 2]]
    assert second.relations == ['q', 'p'] and second.directed
    decoder = PathDecoder(first, heuristic='jaccard')
    with pytest.raises(ValueError, match='like='):
        evaluate_links(decoder, None, read(['d'], ['b'], directed=True))


def test_a_random_split_keeps_links_whole():
    graph = EdgeSet(nx.MultiGraph([*nx.karate_club_graph().edges] * 2))
    rest, held = graph.split(0.25, seed=1)
    a, b = ({*map(frozenset, x.edge_index.T.tolist())} for x in (rest, held))
    assert (len(a), len(b), len(a | b), len(held)) == (58, 20, 78, 80)
    assert rest.num_nodes == held.num_nodes == 34
    assert not graph.split(0.25)[1].edge_index.equal(held.edge_index)


def test_a_split_by_time_keeps_instants_whole():
    times = [9, 1, 7, 2, 7, 3, 4, 7, 5, 6]
    rest, held = read(range(10), range(10, 20), t=times).split(0.3)
    assert held.time.tolist() == [9, 7, 7, 7] and len(rest) == 6


@pytest.mark.parametrize('size', [(9, 9), (7, 5)])
def test_joined_sets_keep_their_keys(size):
    def graph(count, more):
        n, m = (x + more for x in size)
        index = torch.stack([torch.randint(x, [count]) for x in (n, m)])
        return EdgeSet(index, n if n == m else (n, m))

    old, new, kinds = graph(30, 0), graph(20, 2), [(0, 0), (0, 1), (1, 0)]
    for kind in kinds:
        old.pair_keys(*kind)
    both = old.followed_by(new)
    for kind in kinds:
        assert both.pair_keys(*kind).equal(both.replace().pair_keys(*kind))
