"""Events with types, periods, stray dates and dislikes."""

import copy
import functools
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import conversations
from torch_geometric.data import HeteroData

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    RelationalDecoder,
    evaluate_links,
    rank_links,
    top_links,
)

SHOP = {'source': 'user', 'target': 'item', 'bipartite': True, 'time': 'when'}
START = pd.Timestamp('2024-01-01')


def shop(count=3000, users=60, items=80, seed=0):
    """An event in each hour. Users return to a few items, and to fashions."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=count)
    habit = rng.integers(items, size=(users, 3))
    habit = habit[user, rng.integers(3, size=count)]
    fashion = (
        np.arange(count) // 150 * 7 + rng.integers(3, size=count)
    ) % items
    item = np.where(rng.random(count) < 0.5, habit, fashion)
    when = START + pd.to_timedelta(np.arange(count), 'h')
    return pd.DataFrame({'user': user, 'item': item, 'when': when})


def funnel(count=700, size=40, seed=0):
    """Each 0 is followed by a 2 on the same pair. The 1s are as many, and at
    random. So only the types tell where a 2 goes."""
    rng = np.random.default_rng(seed)
    i, j, k = rng.integers(size, size=(3, count))
    day = np.arange(count) // 8
    return EdgeSet(
        torch.tensor(np.stack([np.tile(i, 3), np.concatenate([j, k, j])])),
        size,
        edge_type=torch.arange(3 * count) // count,
        time=torch.tensor(np.concatenate([day, day, day + 1])),
        directed=True,
    )


EVENTS = funnel()
TRAIN, TEST = EVENTS.split(0.2)
LAST = TEST.select(TEST.edge_type == 2)


@functools.cache
def _typed():
    return HistoryDecoder(TRAIN, num_relations=3)


@pytest.fixture
def typed():
    return copy.deepcopy(_typed()).set_graph(EVENTS)


@pytest.mark.parametrize('side', ['destination', 'source'])
def test_types_tell_what_comes_next(typed, side):
    blind = HistoryDecoder(TRAIN).set_graph(EVENTS)
    found = [evaluate_links(x, None, LAST, side=side) for x in (typed, blind)]
    assert found[0].mrr > max(0.85, found[1].mrr + 0.05)


@pytest.mark.parametrize('end', [0, 1])
def test_only_answers_of_the_same_relation_and_instant_do_not_compete(
    typed, end
):
    side = 'destination' if end else 'source'
    ranks = rank_links(typed, None, TEST, side=side)
    index, types, time = TEST.edge_index, TEST.edge_type, TEST.time
    for k in range(0, len(TEST), 9):
        pairs = index[:, k, None].repeat(1, 40)
        pairs[end] = torch.arange(40)
        x = typed(None, pairs, False, edge_type=types[k], time=time[k])
        own = float(x[index[end, k]])
        same = (types == types[k]) & (time == time[k])
        same &= index[1 - end] == index[1 - end, k]
        x[index[end, same]] = -torch.inf
        assert ranks[k] == 1 + ((x > own).sum() + (x >= own).sum()) / 2


@functools.cache
def _weighted(repeats, horizon):
    small = EVENTS.select(EVENTS.time < 12)
    graph = EdgeSet(small, edge_weight=torch.arange(len(small)) % 5 - 1.0)
    options = {'repeats': repeats, 'horizon': horizon, 'num_relations': 3}
    return HistoryDecoder(graph.split(0.3)[0], **options), graph


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 12), st.integers(0, 2), st.booleans(), st.booleans())
def test_deleting_the_future_changes_no_score_and_no_list(
    now, relation, repeats, period
):
    decoder, graph = _weighted(repeats, 2 if period else None)
    pairs = torch.cartesian_prod(torch.arange(40), torch.arange(40)).T
    asked = {'edge_type': relation, 'time': now}
    found = []
    for events in graph, graph.select(graph.time < now):
        decoder.set_graph(events)
        lists = top_links(decoder, None, 40, **asked)
        found.append([decoder(None, pairs, False, **asked), *lists])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_typed_history_is_stored_whole(typed):
    other = HistoryDecoder(EVENTS.select(slice(50)), num_relations=3)
    other.load_state_dict(typed.state_dict())
    expected = rank_links(typed, None, TEST)
    for twin in other, pickle.loads(pickle.dumps(typed)):
        assert torch.equal(rank_links(twin, None, TEST), expected)
    with pytest.raises(ValueError, match='num_relations'):
        HistoryDecoder(TRAIN).load_state_dict(typed.state_dict())


def test_a_typed_history_wraps_a_decoder_with_relations():
    inner, z = RelationalDecoder(3, 8), torch.randn(40, 8)
    options = {'num_relations': 3, 'heuristic': 'recent_triples'}
    alone, both = (
        HistoryDecoder(TRAIN, None, x, **options) for x in (None, inner)
    )
    index, types = TEST.edge_index, TEST.edge_type
    added = both(z, index, False, edge_type=types)
    added = added - alone(None, index, False, edge_type=types)
    torch.testing.assert_close(added, 0.3 * inner(z, index, types))
    both.set_graph(EVENTS).calibrate(z, TEST)
    assert both.mix < 0.1  # Its embeddings are noise.


def test_types_are_used_or_refused(typed):
    with pytest.raises(TypeError, match='num_relations'):
        HistoryDecoder(TRAIN, edge_type=TRAIN.edge_type)
    with pytest.raises(TypeError, match='num_relations'):
        HistoryDecoder(TRAIN).set_graph(TRAIN, edge_type=TRAIN.edge_type)
    with pytest.raises(IndexError, match='edge_type'):
        HistoryDecoder(TRAIN, num_relations=2)
    with pytest.raises((TypeError, ValueError), match='edge_type'):
        typed(None, TEST.edge_index)
    with pytest.raises(ValueError, match='leak'):
        evaluate_links(typed, None, TRAIN)


def test_a_log_of_actions():
    log = shop().assign(action=lambda x: np.where(x.item % 4, 'view', 'buy'))
    log = pd.concat([log, log[log.action == 'buy'].assign(action='cart')])
    options = SHOP | {'relation': 'action', 'repeats': True, 'horizon': '10D'}
    predictor = fit(log, **options)
    assert predictor.horizon == pd.Timedelta(days=10)
    found = predictor.validation
    assert found['chosen'].mrr > found['recent_triples'].mrr
    top = predictor.suggest_all(k=3, relation='buy')
    assert (top['item'] % 4 == 0).mean() > 0.95
    user, item, when, _ = log.iloc[-1]
    lines = predictor.explain(user, item, relation='buy').evidence
    assert any(f'-[buy, {when}]->' in x for x in lines)
    assert any(f'-[cart, {when}]->' in x for x in lines)
    predictor.save(file := io.BytesIO())
    loaded = LinkPredictor.load(io.BytesIO(file.getvalue()))
    assert loaded.suggest_all(k=3, relation='buy').equals(top)


@pytest.mark.parametrize('days', [10, 25])
@pytest.mark.parametrize('by_count', [False, True])
def test_the_chances_of_the_top_tens_add_up_to_their_hits(days, by_count):
    rows = shop(3000 + 24 * days)
    past, future = rows[:3000], rows[3000:].copy()
    future.loc[::7, 'user'] += 1000  # New customers bring some of the links.
    past = past.assign(
        user=past.user.where(past.index % 7 > 0, past.index + 2000)
    )
    future = future.drop_duplicates(['user', 'item'])
    period = (
        {'num_new_links': len(future)} if by_count else {'horizon': f'{days}D'}
    )
    predictor = fit(past, **SHOP, repeats=True, time_limit=10, **period)
    assert predictor.horizon / pd.Timedelta(days=days) == pytest.approx(
        1, abs=0.2
    )
    top = predictor.suggest_all(k=10)
    assert top.probability.sum() == pytest.approx(
        len(top.merge(future)), rel=0.25
    )


@pytest.mark.parametrize(
    'options, message',
    [
        ({'horizon': '5D', 'num_new_links': 9}, 'got both'),
        ({'horizon': 30}, "such as '30D'"),
        ({'horizon': '30'}, 'fixed length'),
        ({'horizon': '1M'}, 'fixed length'),
        ({'horizon': 'soon'}, 'fixed length'),
        ({'horizon': '-1D'}, 'above 0'),
        ({'horizon': '90D'}, 'at most half'),
        ({'horizon': '5D', 'time': None}, 'no times'),
    ],
)
def test_bad_horizons(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(shop(), **SHOP | options)


@pytest.mark.parametrize('stray', ['2042-01-01', '1970-01-01'])
@pytest.mark.parametrize('horizon', [None, '10D'])
def test_a_stray_date_costs_nothing(stray, horizon):
    rows = shop(3240)
    past, future = rows[:3000], rows[3000:].drop(columns='when')
    row = past[:1].assign(when=pd.Timestamp(stray))
    options = SHOP | {'repeats': True, 'horizon': horizon}
    clean, fitted = (fit(x, **options) for x in (past, pd.concat([past, row])))
    expected = clean.evaluate(future).mrr
    assert fitted.horizon / clean.horizon == pytest.approx(1, abs=0.02)
    for predictor in fitted, clean.add(row):
        assert predictor.evaluate(future).mrr > 0.95 * expected


def test_a_stray_time_costs_the_next_event_nothing():
    events = conversations()
    time = events.time.clone()
    time[500] *= 1000
    train, test = events.time < 1800, events.select(events.time >= 1800)
    found = []
    for graph in events, EdgeSet(events, time=time):
        decoder = HistoryDecoder(graph.select(train)).set_graph(graph)
        found.append(evaluate_links(decoder, None, test).mrr)
    assert found[1] > 0.95 * found[0]


@pytest.mark.parametrize('returns', [0, 0.1])
@pytest.mark.parametrize('kind', [{}, {'relation': 'action'}])
@pytest.mark.parametrize('repeats', [False, True])
def test_a_dislike_never_raises_its_pair(returns, kind, repeats):
    rows = shop().assign(quantity=1, action='buy')
    # In the fit, a return may well announce another purchase.
    back = rows.sample(frac=returns, random_state=0)
    back = back.assign(quantity=-1, when=back.when - pd.Timedelta('30min'))
    rows = pd.concat([rows, back])
    predictor = fit(rows, **SHOP, **kind, weight='quantity', repeats=repeats)
    sizes = rows.groupby(['user', 'item', 'action']).quantity.sum()
    pairs = sizes.sample(40, random_state=0).reset_index()
    pairs['item'] = pairs.item.where(pairs.index % 4 > 0, pairs.index)
    for k in range(len(pairs)):
        pair = pairs[k : k + 1].assign(quantity=-1, when=rows.when.max())
        before = predictor.score(pair)
        assert copy.copy(predictor).add(pair).score(pair) < before


def test_times_count_after_a_fit_on_one_instant():
    first = conversations(300)
    decoder = HistoryDecoder(first.edge_index, 62, time=0 * first.time)
    pairs = torch.tensor([[0, 0], [60, 61]])
    noise = conversations(200, seed=1).edge_index
    index = torch.cat([first.edge_index, pairs[:, :1], noise, pairs[:, 1:]], 1)
    time = (torch.arange(index.size(1)) - 299).clamp(min=0)
    old, new = decoder.set_graph(index, time=time)(None, pairs, False)
    assert new > old + 0.1


def test_times_on_some_edge_types_are_not_dropped():
    data = HeteroData(user={'num_nodes': 40}, film={'num_nodes': 40})
    for name in 'likes', 'skips':
        data['user', name, 'film'].edge_index = TRAIN.edge_index
    data['user', 'likes', 'film'].time = TRAIN.time
    with pytest.raises(ValueError, match='only on .*likes'):
        fit(data)
    data['user', 'skips', 'film'].time = 0 * TRAIN.time
    assert 'history' in fit(data).chosen
