"""Weighted by their counts, drawn negatives estimate a sum without bias."""

import pytest
import torch

from pyg_cutoff_decoders import EdgeSet
from pyg_cutoff_decoders.decoders.scores import Query
from pyg_cutoff_decoders.evidence.paths.evidence import Paths
from pyg_cutoff_decoders.evidence.paths.fit import draw_pairs
from pyg_cutoff_decoders.evidence.sampling import (
    Proposal,
    draw_negatives,
    draw_queries,
    known_in,
    priority_sample,
)
from pyg_cutoff_decoders.evidence.scorer import Scorer

N = 40


@pytest.fixture
def rng():
    return torch.Generator().manual_seed(0)


def scorer_of(kind='directed'):
    size = (N, N) if kind == 'bipartite' else N
    index = torch.randint(N, (2, 90))
    paths = Paths(EdgeSet(index, size, directed=kind == 'directed'))
    return Scorer([paths], paths.first_head)


def test_a_priority_sample_is_unbiased(rng):
    weight = torch.arange(40.0).square()
    value = torch.rand(40, generator=rng)
    column, count = priority_sample(weight.repeat(40_000, 1), 20, rng)
    assert (column > 0).all() and (column.sort().values.diff() > 0).all()
    estimate = (value[column] * count).sum(dim=1).mean()
    assert abs(estimate / value[1:].sum() - 1) < 0.02


def test_a_short_row_is_drawn_whole(rng):
    paths = Paths(EdgeSet([[0], [2]], 4, directed=True))
    scorer = Scorer([paths], paths.first_head)
    args = [scorer], known_in(paths.graph), rng, 95
    nodes, log_count = draw_negatives(Query(torch.tensor([0])), *args)
    assert sorted(nodes[log_count == 0].tolist()) == [1, 3]
    assert (log_count == -torch.inf).sum() == 93


def listed_nodes(query):
    """Proposes a repeat and padding, and draws the others unevenly."""
    nodes = torch.tensor([3, 3, 9, -1]).expand(len(query.node), -1)
    return Proposal(nodes, others=12, weight=10.0 + torch.arange(N))


def random_nodes(query):
    nodes = torch.randint(10, (len(query.node), 4))
    return Proposal(nodes, lambda x: (x < 10) * (1 - 0.9**4), others=12)


@pytest.mark.parametrize(
    'propose, count',
    [(None, 16), (listed_nodes, 8), (listed_nodes, None), (random_nodes, 8)],
)
@pytest.mark.parametrize('reverse', [False, True])
def test_each_negative_counts_once_on_average(propose, count, reverse, rng):
    scorer = scorer_of()
    is_known = known_in(scorer.graph)
    node = scorer.graph.edge_index[int(reverse)].mode().values
    query = Query(node.repeat(6000), reverse)
    # Under a flat head, no node is so rare that its mean takes long to settle.
    args = [scorer.times(0.3)], is_known, rng, count, propose
    nodes, log_count = draw_negatives(query, *args)
    counts = nodes.flatten().bincount(log_count.exp().flatten(), N) / 6000
    known = is_known(query.select(slice(1)), None)[0]
    assert known.sum() > 1 and not counts[known].any()
    assert (counts[~known] - 1).abs().max() < 0.15
    assert abs(counts[~known].mean() - 1) < 0.02


@pytest.mark.parametrize('relations', [0, 2])
def test_each_query_counts_once_on_average(relations, rng):
    index = torch.randint(5, (2, 30))
    graph = EdgeSet(index, 8, edge_type=index[1] % 2, directed=True)
    query, log_count = draw_queries(graph, 200_000, relations, rng)
    keys = query.node + 8 * query.edge_type if relations else query.node
    counts = keys.bincount(log_count.exp())
    assert len(counts) == 8 * max(1, relations)
    assert (counts - 1).abs().max() < 0.06


@pytest.mark.parametrize('kind', ['undirected', 'directed', 'bipartite'])
def test_random_walks_weigh_close_and_far_pairs_alike(kind):
    scorer = scorer_of(kind)
    links = scorer.graph.select(torch.arange(90).repeat(200))
    lists = draw_pairs(scorer, links)
    weight = lists.log_count[:, 1:].exp().flatten() * N * N / len(links)
    keys = (N * lists.query.node + lists.nodes[:, 0]).view(len(links), -1)
    counts = keys[:, 1:].flatten().bincount(weight, N * N).view(N, N)

    everyone = Query(torch.arange(N))
    known = known_in(scorer.graph)(everyone, None)
    columns = scorer.columns(everyone, everyone.node.expand(N, N))
    is_close = columns[..., scorer.names.index('paths.close')] > 0
    assert not counts[known].any()
    for pairs in is_close, ~is_close:
        assert abs(counts[pairs & ~known].mean() - 1) < 0.05
