"""The rows that a predictor reads and stores, with all that they state."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

from pyg_cutoff_decoders import LinkPredictor, PathDecoder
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
