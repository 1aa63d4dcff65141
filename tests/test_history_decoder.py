"""`HistoryDecoder`, as its users meet it."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import conversations, fashions, strong_ties
from torch_geometric.data import TemporalData
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    HistoryDecoder,
    evaluate_links,
    rank_links,
    top_links,
)

EVENTS = conversations()
TRAIN, TEST = EVENTS.split(0.2)
PAIRS = torch.cartesian_prod(torch.arange(60), torch.arange(60)).T
SMALL = EVENTS.select(slice(200))


@pytest.fixture(scope='module')
def fitted():
    return HistoryDecoder(TRAIN)


@pytest.fixture
def decoder(fitted):
    return copy.deepcopy(fitted).set_graph(EVENTS)


def logits(decoder, pairs=PAIRS, time=None):
    return decoder(None, pairs, sigmoid=False, time=time)


def test_it_learns_that_people_answer(decoder):
    rule = HistoryDecoder(EVENTS, heuristic='last_contact')
    mrr = evaluate_links(decoder, None, TEST).mrr
    assert mrr > evaluate_links(rule, None, TEST).mrr + 0.08


def test_a_horizon_learns_what_is_in_fashion():
    train, test = fashions().split(0.02)
    decoder = HistoryDecoder(train, horizon=60, repeats=False)
    known = train.row_keys(False)
    new = test.edge_index[:, ~torch.isin(test.row_keys(False), known)]
    assert evaluate_links(decoder, None, new).hits[50] > 0.7  # Chance is 0.25.
    best = top_links(decoder, None, 20)[1]
    assert not torch.isin(torch.arange(300)[:, None] * 200 + best, known).any()
    with pytest.raises(ValueError, match='leak'):
        evaluate_links(decoder, None, train.edge_index)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.integers(0, 199), st.booleans())
def test_no_event_at_or_after_a_time_changes_its_scores(
    weighted, seed, place, period
):
    decoder, graph = weighted[period]
    rng = torch.Generator().manual_seed(seed)
    now = graph.time[place]
    before = logits(decoder.set_graph(graph), time=now)
    later = graph.time >= now
    index = torch.randint(60, [2, 200], generator=rng)
    time = now + torch.randint(3, [200], generator=rng) ** 9
    weight = torch.randn(200, generator=rng) * 100
    kept = ~later | (torch.rand(200, generator=rng) < seed % 3 / 2)
    other = EdgeSet(
        index.where(later, graph.edge_index),
        60,
        time=time.where(later, graph.time),
        edge_weight=weight.where(later, graph.edge_weight),
    )
    decoder.set_graph(other.select(kept))
    assert torch.equal(logits(decoder, time=now), before)


@pytest.fixture(scope='module')
def weighted():
    graph = EdgeSet(SMALL, edge_weight=torch.arange(200.0) % 5 - 1)
    undirected = EdgeSet(graph, directed=False)
    return [
        (HistoryDecoder(graph), graph),
        (HistoryDecoder(undirected, horizon=30), undirected),
    ]


@pytest.mark.parametrize('horizon', [None, 30])
def test_the_origin_the_unit_and_the_order_of_rows_change_nothing(horizon):
    order = torch.randperm(200, generator=torch.Generator().manual_seed(0))
    found = []
    for unit, shift, rows in [
        (1, 0, slice(None)),
        (10**9, 2**60 + 1, order),
        (0.25, -7.5, slice(None)),
    ]:
        time = (SMALL.time.double() if unit < 1 else SMALL.time) * unit + shift
        decoder = HistoryDecoder(
            SMALL.edge_index[:, rows],
            60,
            time=time[rows],
            horizon=horizon and horizon * unit,
        )
        found.append([logits(decoder), logits(decoder, time=time[150])])
    torch.testing.assert_close(found[1:], [found[0]] * 2, rtol=0, atol=0)


def test_rankings_agree_with_forward(decoder):
    (i, j), t = TEST.edge_index[:, :20], TEST.time[:20]
    for side, own, other in ('destination', i, j), ('source', j, i):
        ranks = rank_links(
            decoder, None, torch.stack([i, j]), time=t, side=side
        )
        best = top_links(decoder, None, 1, nodes=own, time=t, side=side)[0]
        for k in range(20):
            pairs = torch.stack([own[k].repeat(60), torch.arange(60)])
            pairs = pairs.flip(0) if side == 'source' else pairs
            row = logits(decoder, pairs, t[k])
            mine, row[own[k]] = row[other[k]].clone(), -torch.inf
            assert best[k] == row.max()
            row[other[(own == own[k]) & (t == t[k])]] = -torch.inf
            assert ranks[k] == 1 + (row > mine).sum() + (row == mine).sum() / 2


def test_a_temporal_data_means_the_same(decoder):
    (src, dst), t = EVENTS.edge_index, EVENTS.time
    data = TemporalData(src=src, dst=dst, t=t, msg=torch.zeros(len(t), 1))
    other = HistoryDecoder(data[: len(TRAIN)]).set_graph(data)
    expected = rank_links(decoder, None, TEST)
    assert torch.equal(rank_links(other, None, data[len(TRAIN) :]), expected)


def test_leaks_are_errors(fitted, decoder):
    with pytest.raises(ValueError, match='leak.*was fitted on'):
        evaluate_links(decoder, None, TRAIN.select(slice(-5, None)))
    for judge in evaluate_links, HistoryDecoder.calibrate:
        with pytest.raises(ValueError, match="no times.*pass 'time'"):
            judge(decoder, None, TEST.edge_index)
    assert evaluate_links(fitted, None, TEST.edge_index).mrr > 0


def test_an_instant_may_be_cut_by_the_split():
    index, time = torch.tensor([[0, 1, 1], [1, 2, 0]]), torch.tensor([0, 1, 1])
    decoder = HistoryDecoder(index[:, :2], time=time[:2])
    decoder.set_graph(index, time=time)
    assert len(rank_links(decoder, None, index[:, 2:], time=1)) == 1
    with pytest.raises(ValueError, match='leak'):
        rank_links(decoder, None, index[:, 2:])


def test_calibration_weighs_a_decoder_by_what_it_knows(decoder):
    table = torch.zeros(60, 60)
    table[tuple(TEST.edge_index)] = 1
    decoder.decoder = lambda z, index: 2 * z[index[0], index[1]]
    alone = evaluate_links(decoder, 0 * table, TEST).mrr
    assert decoder.calibrate(table, TEST).mix > 1
    assert evaluate_links(decoder, table, TEST).mrr > alone + 0.1
    noise = torch.randn(60, 60, generator=torch.Generator().manual_seed(0))
    assert decoder.calibrate(noise, TEST).mix < 0.05
    assert 0.7 < decoder.scale < 1.3


@pytest.mark.parametrize('inner', [InnerProductDecoder(), CutoffDecoder(4)])
def test_a_wrapped_decoder_is_added_and_gets_gradients(inner):
    options = {'heuristic': 'recently_popular'}
    both = HistoryDecoder(SMALL, decoder=inner, **options)
    z = torch.linspace(-1, 1, 240).view(60, 4).requires_grad_()
    found = both(z, PAIRS, sigmoid=False, time=100)
    term = logits(HistoryDecoder(SMALL, **options), time=100)
    torch.testing.assert_close(found, 0.3 * inner(z, PAIRS, False) + term)
    assert torch.autograd.grad(found.sum(), z)[0].any()


@pytest.mark.slow
@pytest.mark.parametrize('timed', [False, True])
def test_weights_win_where_only_they_tell(timed):
    train, test = strong_ties(timed).split()
    blind = train.replace(edge_weight=torch.ones(len(train)))
    options = {'horizon': len(test), 'repeats': False} if timed else {}
    with_weights, without = (
        evaluate_links(HistoryDecoder(x, **options), None, test.edge_index).mrr
        for x in (train, blind)
    )
    assert with_weights > 1.5 * without


@pytest.mark.slow
def test_dislikes_count_against_a_node_and_are_never_suggested():
    rng = np.random.default_rng(0)
    keys = rng.permutation(100 * 100)[:3000]
    index = torch.from_numpy(np.stack(divmod(keys, 100)))
    weight = torch.where(index[1] < 20, -1.0, 1.0)
    graph = EdgeSet(index, (100, 100), edge_weight=weight, time=range(3000))
    decoder = HistoryDecoder(graph, horizon=300)
    scores = decoder.forward_all(None, sigmoid=False).mean(dim=0)
    assert scores[:20].max() < scores[20:].min()
    listed = top_links(decoder, None, 100)[1]
    shown = (listed[index[0]] == index[1, :, None]).any(dim=1)
    assert torch.equal(shown, weight > 0)


def test_events_of_one_time_are_ranked_by_their_structure():
    train, test = strong_ties(False).split()
    strong = train.select(train.edge_weight > 1).edge_index
    decoder = HistoryDecoder(
        strong, 150, time=5, directed=False, repeats=False
    )
    held = test.edge_index[:, test.edge_weight > 1]
    assert evaluate_links(decoder, None, held).hits[10] > 0.95
    assert logits(decoder, time=5).unique().numel() == 1


@pytest.mark.parametrize('horizon', [None, 3])
@pytest.mark.parametrize('count', [0, 1, 2])
def test_a_history_of_hardly_any_events(count, horizon):
    index = torch.tensor([[0, 0], [1, 1]])[:, :count]
    decoder = HistoryDecoder(index, 4, time=range(count), horizon=horizon)
    row = decoder.forward_all(None, sigmoid=False)[0]
    assert row.isfinite().all() and row[2] == row[3]
    assert (row[1] > row[2]) == (count > 0)


def test_before_the_first_event_all_pairs_tie(decoder):
    assert logits(decoder, time=-1e9).unique().numel() == 1
    assert logits(decoder, time=1e300).isfinite().all()


def test_a_checkpoint_holds_the_fit_and_the_events(decoder):
    file = io.BytesIO()
    torch.save(decoder.state_dict(), file)
    other = HistoryDecoder(SMALL, horizon=9, heuristic='last_contact').double()
    other.load_state_dict(
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    )
    assert repr(other) == repr(decoder) == 'HistoryDecoder(num_nodes=60)'
    assert torch.equal(logits(other.float()), logits(decoder))
    with pytest.raises(ValueError, match='leak'):
        evaluate_links(other, None, TRAIN)


def test_the_twin_gives_the_same_fit():
    graph = conversations(60, 8)
    found = [
        HistoryDecoder(graph, horizon=10, backend=x).forward_all(None, False)
        for x in ('torch', 'numba')
    ]
    torch.testing.assert_close(*found, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    'options, message',
    [
        ({'time': None}, 'times or weights'),
        ({'time': [0, np.nan]}, 'finite'),
        ({'horizon': 0}, 'above 0'),
        ({'horizon': np.timedelta64(1, 'D')}, 'unit of the times'),
        ({'horizon': 1, 'time': None, 'edge_weight': 1}, 'no times'),
        ({'heuristic': 'jaccard'}, 'last_contact'),
        ({'repeats': 'no'}, 'True, False'),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HistoryDecoder(
            torch.tensor([[0, 1], [1, 2]]), **{'time': [0, 1]} | options
        )


def test_bad_calls_change_nothing(decoder, weighted):
    before = logits(decoder)
    with pytest.raises(ValueError, match='must have times'):
        decoder.set_graph(TRAIN.edge_index)
    with pytest.raises(ValueError, match='must have weights'):
        weighted[0][0].set_graph(TRAIN)
    with pytest.raises(ValueError, match='finite'):
        logits(decoder, time=np.nan)
    assert torch.equal(logits(decoder), before)
