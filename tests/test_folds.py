"""Holding links back."""

import pytest
import torch
from fitting import fit

from pyg_cutoff_decoders import EdgeSet
from pyg_cutoff_decoders.edges.folds import hold_back

N = 100


def pairs(count=400):
    """Returns distinct random pairs, each with its lower node first."""
    every = torch.triu_indices(N, N, 1)
    return every[:, torch.randperm(every.size(1))[:count]]


def folds(graph, share=0.1, count=10, repeats=False, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return list(hold_back(graph, share, count, generator, repeats))


def rows(graph):
    types = graph.edge_type
    types = [0] * len(graph) if types is None else types.tolist()
    return sorted(zip(*graph.edge_index.tolist(), types, strict=True))


def given_away(rest, held, opposite=lambda relation: relation):
    """Returns the held arcs whose reverse stays."""
    kept = set(rows(rest))
    return [(i, j, r) for i, j, r in rows(held) if (j, i, opposite(r)) in kept]


def both_ways(index, one_way=0):
    return torch.cat([index, index[:, one_way:].flip(0)], dim=1)


GRAPHS = {
    'undirected': lambda: EdgeSet(both_ways(pairs()), N, directed=False),
    'directed': lambda: EdgeSet(both_ways(pairs(), 9), N, directed=True),
    'bipartite': lambda: EdgeSet(both_ways(pairs()), (N, N)),
    'repeated': lambda: EdgeSet(pairs().repeat(1, 2), N, directed=True),
    'typed': lambda: EdgeSet(pairs(), N, edge_type=torch.arange(400) % 3),
}


@pytest.mark.parametrize('kind', GRAPHS)
def test_each_link_is_held_with_all_its_rows(kind):
    graph = GRAPHS[kind]()
    found = folds(graph)
    assert len(found) == 10
    for rest, held in found:
        assert sorted(rows(rest) + rows(held)) == rows(graph)
        assert not {*rows(rest)} & {*rows(held)}
        assert rest.num_nodes == held.num_nodes == graph.num_nodes
    # An arc misses its turn if its reverse has been held without it.
    missed = {*rows(graph)} - {x for _, held in found for x in rows(held)}
    assert len(missed) <= (9 * len(found) if kind == 'directed' else 0)
    assert len(found[0][1]) == pytest.approx(len(graph) / 10, rel=1)
    assert rows(folds(graph, count=1)[0][1]) == rows(found[0][1])
    assert rows(folds(graph, seed=1)[0][1]) != rows(found[0][1])


@pytest.mark.parametrize('unanswered', [0, 1, 5])
def test_no_more_reverses_stay_than_arcs_are_unanswered(unanswered):
    graph = EdgeSet(both_ways(pairs(), unanswered), N, directed=True)
    assert max(len(given_away(*x)) for x in folds(graph)) == unanswered


@pytest.mark.parametrize('reverse', [0, 2], ids=['symmetric', 'twins'])
def test_each_relation_has_its_own_count(reverse):
    """Relation 0 has every reverse, and relation 1 lacks a half of them."""
    index = pairs()
    types = torch.arange(400) // 200
    arcs = torch.cat([index, index[:, :300].flip(0)], dim=1)
    types = torch.cat([types, types[:300] + reverse])
    graph = EdgeSet(arcs, N, edge_type=types, directed=True)
    found = [
        relation
        for fold in folds(graph)
        for *_, relation in given_away(*fold, lambda r: r ^ reverse)
    ]
    assert found.count(0) == 0 and found.count(1 + reverse) > 50


def test_with_repeats_a_pair_keeps_its_other_rows():
    index = pairs(100).repeat(1, 4)
    graph = EdgeSet(both_ways(index), N, directed=False)
    for rest, held in folds(graph, repeats=True):
        assert {*rows(held)} & {*rows(rest)}
        assert rows(held) == sorted((j, i, r) for i, j, r in rows(held))


def test_times_hold_the_latest_links_back():
    graph = EdgeSet(pairs(), N, time=torch.randperm(400) // 4)
    found = folds(graph, count=3)
    assert [(len(a), len(b)) for a, b in found] == [
        (360, 40),
        (320, 40),
        (280, 40),
    ]
    assert all(rest.time.max() < held.time.min() for rest, held in found)


@pytest.mark.parametrize('count, expected', [(1, 0), (2, 2), (3, 3)])
def test_a_few_links(count, expected):
    found = folds(EdgeSet(pairs(count), N, directed=False))
    assert [len(held) for _, held in found] == [1] * expected


@pytest.mark.parametrize('typed', [False, True])
def test_one_missing_arc_does_not_make_noise_predictable(typed):
    types = torch.randint(2, [600]).repeat(2)[1:] if typed else None
    graph = EdgeSet(both_ways(pairs(600))[:, 1:], N, edge_type=types)
    # Chance among 100 nodes is 0.05.
    assert fit(graph).validation['chosen'].mrr < 0.12
