"""The rules against an enumeration in plain Python, and its budget."""

from collections import Counter, defaultdict

import pytest
import torch

from pyg_cutoff_decoders import EdgeSet
from pyg_cutoff_decoders.decoders.scores import Query
from pyg_cutoff_decoders.evidence.head import Head
from pyg_cutoff_decoders.evidence.rules import counts as counting
from pyg_cutoff_decoders.evidence.rules import layout
from pyg_cutoff_decoders.evidence.rules.counts import body_labels, count_rules
from pyg_cutoff_decoders.evidence.rules.evidence import Rules
from pyg_cutoff_decoders.evidence.rules.layout import TypedGraph

BACKENDS = 'numba', 'torch'


def random_triples(seed, nodes=14, relations=3, count=45):
    """They have repeats and loops, and the last node has no edge."""
    rng = torch.Generator().manual_seed(seed)
    ends = torch.randint(nodes - 1, (2, count), generator=rng)
    ends[1, : count // 4] = 0
    return torch.cat(
        [ends, torch.randint(relations, (1, count), generator=rng)]
    )


def enumerate_rules(triples, max_length):
    """Maps each head and body to its support and its count of bodies."""
    arcs = defaultdict(set)
    for i, j, r in triples.T.tolist():
        if i != j:
            arcs[i].add((2 * r, j))
            arcs[j].add((2 * r + 1, i))

    def walk(nodes, body):
        if body:
            yield body, nodes[-1]
        for label, j in arcs[nodes[-1]] if len(body) < max_length else ():
            if j not in nodes:
                yield from walk((*nodes, j), (*body, label))

    support, bodies = Counter(), Counter()
    for i in list(arcs):
        for body, j in set(walk((i,), ())):
            for head in {label for label, _ in arcs[i]}:
                bodies[head, body] += 1
                support[head, body] += (head, j) in arcs[i] and body != (head,)
    return {x: (n, bodies[x]) for x, n in support.items() if n >= 2}


def as_dict(counts, place):
    bodies = body_labels(counts.key, place).tolist()
    return {
        (key // int(place[0]), tuple(x for x in body if x >= 0)): (a, b)
        for body, (key, a, b) in zip(
            bodies, torch.stack(counts).T.tolist(), strict=True
        )
    }


def as_graph(triples, nodes):
    return EdgeSet(triples[:2], nodes, edge_type=triples[2], directed=True)


def rules_of(triples, nodes=14, **options):
    graph = as_graph(triples, nodes)
    turned = torch.tensor([0, 1, 0])
    return Rules(graph, 'numba', num_relations=3, turned=turned, **options)


def random_head(rules):
    rng = torch.Generator().manual_seed(0)
    head = Head.from_linear([0.0] * len(rules.names), 32, 3)
    return Head(*(torch.randn(x.shape, generator=rng) / 5 for x in head))


def columns(rules, triples, backend):
    query = Query(triples[0], edge_type=triples[2])
    rules = rules.replace(backend=backend)
    return rules.columns(query, triples[1, :, None])[:, 0]


def all_triples(nodes=14):
    return torch.cartesian_prod(
        torch.arange(nodes), torch.arange(nodes), torch.arange(3)
    ).T


@pytest.mark.parametrize('backend', BACKENDS)
@pytest.mark.parametrize('length', [1, 2, 3, 4])
def test_counts_equal_an_enumeration(backend, length):
    triples = random_triples(length)
    graph = TypedGraph(triples, 14, 3, None, length)
    expected = enumerate_rules(triples, length)
    assert expected
    assert as_dict(count_rules(graph, backend), graph.place) == expected


def test_counting_in_chunks_changes_nothing(monkeypatch):
    triples = random_triples(0)
    graph = TypedGraph(triples, 14, 3, None, 3)
    monkeypatch.setattr(counting, '_CHUNK', 100)
    assert as_dict(
        count_rules(graph, 'numba'), graph.place
    ) == enumerate_rules(triples, 3)


def test_the_weakest_rules_give_way(monkeypatch):
    graph = TypedGraph(random_triples(0), 14, 3, None, 2)
    every = count_rules(graph, 'numba')
    monkeypatch.setattr(counting, 'MAX_RULES', len(every.key) - 1)
    assert count_rules(graph, 'numba').key.equal(every.key[every.support > 2])


@pytest.mark.parametrize('tight', [False, True])
def test_kernels_equal_the_twin_from_either_end(monkeypatch, tight):
    if tight:
        monkeypatch.setattr(layout, 'MAX_WALKS', 260)
        monkeypatch.setattr(layout, 'MAX_SHARED', 20)
    limits = torch.tensor([9, 8, 7] if tight else [99] * 3)
    rules = rules_of(random_triples(1), limits=limits)
    graph = rules.layout
    for flags in graph.arcs.inner, graph.arcs.outer, graph.arcs.shared:
        assert (len(flags.unique()) > 1) == tight
    counts = [count_rules(graph, backend) for backend in BACKENDS]
    assert all(a.equal(b) for a, b in zip(*counts, strict=True))

    triples = all_triples()
    expected = columns(rules, triples, 'torch')
    assert expected.dtype == torch.float64 and expected.any(dim=0).sum() >= 48
    close = {'rtol': 1e-5, 'atol': 1e-5, 'check_dtype': False}
    found = columns(rules, triples, 'numba')
    torch.testing.assert_close(found, expected, **close)
    head = random_head(rules)
    scores = head.score(expected[:, None], triples[2], 'torch').view(14, 14, 3)
    nodes, types = torch.cartesian_prod(torch.arange(14), torch.arange(3)).T
    for backend in BACKENDS:
        for reverse, order in (False, (0, 2, 1)), (True, (2, 0, 1)):
            query = Query(nodes, reverse, types)
            rows = rules.replace(backend=backend).rows(query, head, None)
            found = rows.view(14, 3, 14).permute(order)
            torch.testing.assert_close(found, scores, **close)


def test_nodes_that_no_rule_reaches_are_scored_by_their_degree():
    rules = rules_of(random_triples(2, 150, count=170), 150, max_length=2)
    nodes = torch.arange(6)
    for reverse in False, True:
        args = Query(nodes, reverse, nodes // 2), random_head(rules), None
        twin = rules.replace(backend='torch').rows(*args).float()
        torch.testing.assert_close(
            rules.rows(*args), twin, rtol=1e-5, atol=1e-5
        )


def test_shared_ends_by_hand():
    # Nodes 0, 1, 2 and 3 live in 4. Of these, 1 and 2 speak 5, and 3 speaks 6.
    triples = torch.tensor(
        [[0, 1, 2, 3, 1, 2, 3], [4, 4, 4, 4, 5, 5, 6], [0, 0, 0, 0, 2, 2, 2]]
    )
    rules = rules_of(triples, 7, max_length=1)
    asked = torch.tensor([[0], [5], [2]])
    x = columns(rules, asked, 'numba').view(-1, 8).expm1()
    assert x[0].round().tolist() == [0, 2, 1, 0, 1, 2, 0, 0]
    torch.testing.assert_close(x[1, :2], 100 * torch.tensor([2 / 8, 2 / 7]))
    assert not x[2:].any()


def test_a_triple_is_no_evidence_for_itself():
    triples = random_triples(3).unique(dim=1)
    rules = rules_of(triples, max_length=3)
    own = columns(rules, triples, 'numba')
    for k in range(triples.size(1)):
        rest = triples[:, torch.arange(triples.size(1)) != k]
        without = rules.on(as_graph(rest, 14))
        x = columns(without, triples[:, k, None], 'numba')
        torch.testing.assert_close(own[k], x[0])


def test_a_hub_cannot_break_the_budget():
    n = 30_000
    leaves = torch.arange(1, n)
    star = torch.stack([leaves, 0 * leaves, 0 * leaves])
    chain = torch.stack([leaves[1:], leaves[:-1], 0 * leaves[1:] + 1])
    graph = TypedGraph(torch.cat([star, chain], dim=1), n, 2)
    # No path passes through the hub, and the other nodes keep their long ones.
    assert graph.arcs.inner[0] == 1 and graph.arcs.inner[1:].min() == 6
    assert graph.arcs.reach[1:].max() < 200
    assert graph.arcs.reach[0] <= layout.MAX_WALKS


def test_twins_are_one_link():
    # Relation 1 is the reverse of 0, and 2 is its own. Relation 3 is neither.
    triples = torch.tensor([
        [0, 1, 1, 2, 0, 3, 0, 1, 1, 0],
        [1, 2, 0, 1, 3, 0, 1, 0, 3, 1],
        [0, 0, 1, 1, 2, 2, 3, 3, 3, 0],
    ])  # fmt: skip
    link, count = EdgeSet(triples[:2], edge_type=triples[2]).link_ids()
    assert count == 6
    groups = {tuple((link == x).nonzero()[:, 0].tolist()) for x in link}
    assert groups == {(0, 2, 9), (1, 3), (4, 5), (6,), (7,), (8,)}
