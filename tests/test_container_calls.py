"""What a container means where the decoder has a say in that."""

import pandas as pd
import pytest
import torch
from cases import close
from test_containers import data, friends, sampled
from torch_geometric.transforms import ToSparseTensor

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    RelationalDecoder,
    RuleDecoder,
    rank_links,
    softmax_loss,
    top_links,
)

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')


def test_types_from_one_in_an_adj_t():
    index = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
    listed = data(index, 5, edge_type=torch.tensor([1, 2, 1, 2]))
    matrix = ToSparseTensor('edge_type')(listed)
    decoder, z = RelationalDecoder(3, 4), torch.randn(5, 4)
    close(softmax_loss(decoder, z, matrix), softmax_loss(decoder, z, listed))
    rules = RuleDecoder(matrix)
    assert rules.graph.edge_type.equal(listed.edge_type)
    assert rules.set_graph(matrix).graph.edge_type.equal(listed.edge_type)


def test_a_loader_batch_of_a_hetero_data_beside_the_whole_graph():
    whole = friends()
    edges = [[1], [0]], [[1], [0]], [[], []]
    ids = {'u': [2, 1], 'm': [2, 1]}
    batch = sampled(whole, ids, edges, 'likes', [[0], [0]])
    decoder = RuleDecoder(whole)
    expected = rank_links(decoder, None, [[2], [6]], edge_type=0)
    assert rank_links(decoder, None, batch).equal(expected)
    with pytest.raises(ValueError, match="batch's own nodes"):
        rank_links(RelationalDecoder(2, 4), torch.randn(7, 4), batch)


def events(days):
    table = pd.DataFrame({'a': ['u', 'v'], 'b': ['x', 'y'], 't': days})
    graph = EdgeSet.from_table(table, 'a', 'b', time='t')
    return HistoryDecoder(graph, heuristic='last_contact')


DAYS = pd.Series(pd.to_datetime(['2024-01-01', '2024-01-05'])).dt.as_unit('us')
PAIRS = torch.tensor([[0, 1], [0, 1]])


def test_a_timestamp_is_a_time():
    decoder, day = events(DAYS), pd.Timestamp('2024-01-03')
    found = decoder(None, PAIRS, time=day)
    assert found[0] > found[1]  # The second event has not happened yet.
    assert found.equal(decoder(None, PAIRS, time=day.value))
    best = top_links(decoder, None, 1, time=day)
    close(best, top_links(decoder, None, 1, time=day.to_datetime64()))


@pytest.mark.parametrize(
    'own, asked, message',
    [
        (DAYS, DAYS.astype('int64'), 'datetimes.*got numbers'),
        (DAYS, torch.tensor([17 * 10**8] * 2), 'datetimes.*got numbers'),
        (DAYS.astype('int64'), DAYS, 'numbers.*got datetimes'),
        (DAYS.dt.tz_localize('Asia/Tokyo'), DAYS, 'with a zone.*without'),
    ],
)
def test_times_of_another_clock(own, asked, message):
    decoder = events(own)
    for call in (
        lambda: decoder(None, PAIRS, time=asked),
        lambda: top_links(decoder, None, 1, time=asked),
        lambda: rank_links(decoder, None, PAIRS, time=asked),
        lambda: decoder.set_graph(PAIRS, time=asked),
    ):
        with pytest.raises(ValueError, match=message):
            call()
