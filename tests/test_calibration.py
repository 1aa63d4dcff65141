"""Calibration on labelled pairs."""

import networkx as nx
import pytest
import torch

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    PathDecoder,
    RuleDecoder,
)


@pytest.mark.parametrize('kind', ['paths', 'history', 'rules'])
def test_given_negatives_set_the_base_rate(kind):
    index = torch.tensor([*nx.planted_partition_graph(6, 10, 0.6, 0, 0).edges])
    train, val = index[torch.randperm(len(index))].T.tensor_split([-30], 1)
    others = torch.stack(
        [val[0, :, None].expand(30, 19), torch.randint(60, (30, 19))]
    )
    given = {}
    if kind == 'paths':
        decoder = PathDecoder(train, 60, heuristic='jaccard')
    elif kind == 'history':
        time = torch.arange(train.size(1))
        decoder = HistoryDecoder(
            train, 60, time=time, heuristic='last_contact'
        )
        given = {'time': 1000}
    else:
        decoder = RuleDecoder(EdgeSet(train, 60, edge_type=0), max_length=2)
        given = {'edge_type': 0}
    pairs = torch.cat([val, others.flatten(1)], dim=1)
    shared = EdgeSet(others.flatten(1), **given)
    for negatives in others, shared:
        decoder.calibrate(None, val, neg_edge_index=negatives, **given)
        found = decoder(None, pairs, sigmoid=True, **given)
        assert float(found.mean()) == pytest.approx(0.05, abs=1e-3)
    with pytest.raises(ValueError, match='must hold a pair'):
        decoder.calibrate(None, val, neg_edge_index=others[..., :0], **given)
