"""``exclude`` adds to the edges that a ranking knows of."""

import networkx as nx
import pytest

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    top_links,
)

STAR = EdgeSet(nx.star_graph(4)).edge_index


@pytest.mark.parametrize(
    'exclude, expected',
    [
        (None, {2, 3, 4}),
        ([[], []], {2, 3, 4}),
        ([[3], [1]], {2, 4}),
        (False, {0, 2, 3, 4}),
    ],
)
def test_the_graph_of_a_decoder_stays_out(exclude, expected, tmp_path):
    decoder = PathDecoder(STAR, heuristic='jaccard', backend='torch')
    LinkPredictor(decoder, None, exclude).save(tmp_path / 'p.pt')
    for _, index in (
        top_links(decoder, None, 4, nodes=[1], exclude=exclude),
        LinkPredictor.load(tmp_path / 'p.pt').top_links([1], 4),
        LinkPredictor(decoder, None).top_links([1], 4, exclude=exclude),
    ):
        assert set(index[0].tolist()) - {5} == expected


def test_with_repeats_only_dislikes_are_known():
    events = EdgeSet([[0, 0], [1, 2]], 5, time=[0, 1], edge_weight=[1, -1])
    decoder = HistoryDecoder(events, heuristic='last_contact', backend='torch')
    for exclude, expected in (None, {1, 3, 4}), ([[0], [3]], {1, 4}):
        predictor = LinkPredictor(decoder, None, exclude).add([[0, 0], [3, 4]])
        assert {x for x, _ in predictor.suggest(0)} == expected
