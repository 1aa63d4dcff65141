"""`fit_links` on links with times, weights and repeats."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from streams import conversations, fashions, strong_ties

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
)

COLUMNS = {'source': 'user', 'target': 'item', 'time': 'day'}


@functools.cache
def purchases():
    stream = fashions()
    user, item = stream.edge_index.numpy()
    hours = pd.to_timedelta(stream.time.numpy(), 'h')
    return pd.DataFrame({
        'user': [f'u{x}' for x in user],
        'item': [f'i{x}' for x in item],
        'day': pd.Timestamp('2024-01-01') + hours,
    })  # fmt: skip


@functools.cache
def shop():
    """Returns a predictor of the first 2,700 purchases."""
    return fit(purchases()[:2700], **COLUMNS)


def copy_of(predictor, folder):
    predictor.save(folder / 'shop.pt')
    return LinkPredictor.load(folder / 'shop.pt')


def test_times_are_used_and_the_estimate_holds():
    past, future = purchases()[:2700], purchases()[2700:]
    predictor = shop()
    assert 'history' in predictor.chosen
    assert {'recently_popular', 'three_paths'} < set(predictor.validation)
    mrr = predictor.evaluate(future).mrr
    timeless = fit(past, source='user', target='item')
    assert mrr > 1.5 * timeless.evaluate(future).mrr
    assert 1 / 2 < predictor.validation['chosen'].mrr / mrr < 2


def test_a_history_is_stored_extended_and_explained(tmp_path):
    predictor, table = shop(), purchases()
    loaded = copy_of(predictor, tmp_path)
    pd.testing.assert_frame_equal(
        loaded.suggest_all(3), predictor.suggest_all(3)
    )

    # New events move the present, and a late row leaves it where it is.
    late = table[:1].assign(user='late', item='old')

    def share_near(fashion):
        ids = np.array([int(x[1:]) for x, _ in loaded.suggest('late', 10)])
        return ((ids - fashion + 30) % 200 < 90).mean()

    loaded.add(late)
    assert share_near(140) > 0.6
    loaded.add(table[2700:]).add(late)
    assert share_near(0) > 0.6
    assert copy_of(loaded, tmp_path).suggest('u7') == loaded.suggest('u7')

    item, logit = predictor.suggest('u7', 1)[0]
    why = predictor.explain('u7', item)
    assert sum(why.terms.values()) == pytest.approx(logit, abs=1e-4)
    assert 'history' in why.terms
    day = table[:2700].groupby(['user', 'item']).day.max()
    assert len(why.paths) > 0
    for (a, b, c, d), line in zip(why.paths, why.evidence, strict=True):
        days = [str(day[pair].date()) for pair in [(a, b), (c, b), (c, d)]]
        assert '[' not in line or all(x in line for x in days)
    assert '[2024-' in why.evidence[0]


def test_a_history_wraps_paths(tmp_path):
    events = conversations(300, 30)
    paths = PathDecoder(events, heuristic='jaccard')
    decoder = HistoryDecoder(events, decoder=paths, heuristic='last_contact')
    index = torch.tensor([[0, 5, 9], [3, 7, 20]])
    inner = decoder.mix * paths(None, index, sigmoid=False)
    assert inner.any()
    alone = HistoryDecoder(events, heuristic='last_contact')
    expected = inner + decoder.scale * alone(None, index, sigmoid=False)
    predictor = copy_of(LinkPredictor(decoder, None), tmp_path)
    torch.testing.assert_close(predictor.score(index), expected)
    why = predictor.explain(0, 3)
    assert {'history', 'paths'} < {*why.terms}
    assert sum(why.terms.values()) == pytest.approx(float(expected[0]))


def test_repeats_suggests_known_pairs_and_names_their_events():
    past, future = conversations().split(0.05)
    predictor = fit(past, repeats=True)
    assert 'last_contact' in predictor.validation
    assert predictor.evaluate(future).skipped['known'] == 0
    i, j = past.edge_index[:, -1].tolist()
    assert len(predictor.suggest(i, 100)) == 59
    why = predictor.explain(i, j)
    assert why.paths[0] == (i, j)
    assert why.evidence[0].startswith(f'{i} -[{int(past.time[-1])}]-> {j}')


def test_repeats_are_learnt_without_times():
    rng = np.random.default_rng(0)
    habits = rng.integers([[280], [90]], size=(2, 400))
    past, future = (
        EdgeSet(habits[:, rng.integers(400, size=count)], (280, 90))
        for count in (2500, 200)
    )
    ranks = fit(past, repeats=True).evaluate(future).ranks
    # A user's habits are equally likely, and come before all other items.
    own = np.bincount(habits[0])[future.edge_index[0]]
    assert (ranks.numpy() <= own).mean() > 0.98


@pytest.mark.slow
@pytest.mark.parametrize('timed', [False, True])
def test_weights_win_where_only_they_tell(timed):
    past, future = strong_ties(timed, size=260).split(0.1)
    future = future.select(future.edge_weight > 1)
    with_weights, without = (
        fit(graph).evaluate(future).mrr
        for graph in (past, past.replace(edge_weight=None))
    )
    assert with_weights > 1.15 * without


@pytest.mark.parametrize('times', [[5], [5, 5, 5], [1, 2, 3], [1, 1, 2]])
def test_a_handful_of_events_gets_an_answer(times):
    index = torch.tensor([[0, 1, 2], [1, 2, 3]])[:, : len(times)]
    graph = EdgeSet(index, 5, time=torch.tensor(times), directed=True)
    for repeats, count in (False, 3), (True, 4):
        assert len(fit(graph, repeats=repeats).suggest(0)) == count


def test_a_users_own_history_is_stored(tmp_path):
    decoder = HistoryDecoder(conversations(), heuristic='last_contact')
    predictor = LinkPredictor(decoder, None)
    assert copy_of(predictor, tmp_path).suggest(3) == predictor.suggest(3)
