"""The counts of the history term, against their definition and their twin."""

import math

import pytest
import torch

from pyg_cutoff_decoders import EdgeSet
from pyg_cutoff_decoders.evidence.head import Head
from pyg_cutoff_decoders.evidence.history import arrays as at
from pyg_cutoff_decoders.evidence.history.columns import (
    recipe,
    relation_weights,
)
from pyg_cutoff_decoders.evidence.history.layout import RATES, Timeline
from pyg_cutoff_decoders.evidence.history.relations import count_confidence


def stream(size=12, count=150, directed=True):
    """Has ties in time, repeats, loops, dislikes and a node without events."""
    rng = torch.Generator().manual_seed(0)
    n, m = size if isinstance(size, tuple) else (size, size)
    ends = [torch.randint(k - 1, [count], generator=rng) for k in (n, m)]
    return EdgeSet(
        torch.stack(ends),
        size,
        time=torch.randint(40, [count], generator=rng),
        edge_weight=torch.randint(-2, 5, [count], generator=rng).double(),
        edge_type=torch.randint(3, [count], generator=rng),
        directed=directed,
    )


def recipe_for(line, period=False):
    found = recipe(period, line.typed, torch.float64)
    if not line.typed:
        return found
    group, confidence = count_confidence(line, 4, 100)
    related = relation_weights(confidence.double())
    return found._replace(group=group, related=related)


def records(line, source, time, backend, relation=0, **changes):
    """Returns the whole records of the sources with every node."""
    size = (at.BLOCKS if line.typed else at.SOURCE_AS) * at.LANES
    whole = recipe_for(line)._replace(
        column=torch.arange(size), gain=torch.ones(size).double(), **changes
    )
    queries = line.moments(source, time, False)
    nodes = torch.arange(line.num_nodes)[None]
    types = (0 * source + relation)[:, None]
    found = line.rows(whole, queries, nodes, types, backend).expm1()
    return found.unflatten(2, (-1, at.LANES)), queries


@pytest.mark.parametrize(
    'graph', [stream(), stream((7, 45)), stream(directed=False), stream(3, 1)]
)
@pytest.mark.parametrize('typed', [False, True])
def test_the_kernel_equals_its_twin(graph, typed):
    source = torch.arange(30) % graph.shape[0]
    time = torch.arange(30) * 7 % 15 * 3 - 1
    narrow = {
        'width': torch.tensor([4, 3, 2]),
        'depth': torch.tensor([9, 4, 3]),
    }
    rng = torch.Generator().manual_seed(0)
    width = len(recipe(True, typed, torch.float64).column)
    shapes = [(), (width,), (width, 32), (4, 32), (32,)]
    head = Head(*(torch.randn(x, generator=rng).double() for x in shapes))
    found = []
    for backend in 'torch', 'numba':
        line = Timeline(graph, None, backend, torch.float64, typed)
        args = source, time, backend, torch.arange(30) % 4
        every, queries = records(line, *args, **narrow)
        own = torch.arange(30 * 5).view(30, 5) * 7 % line.num_nodes
        types = torch.tensor([[2, 2, 0, 3, 1]])
        args = queries, own, types, backend, head
        scores = line.rows(recipe_for(line, True), *args)
        args = queries, own[:1], types, backend, head
        shared = line.rows(recipe_for(line, True), *args)
        found.append([line.events.sums, every, scores, shared])
    torch.testing.assert_close(*found, rtol=1e-9, atol=1e-9)


def test_the_counts_follow_their_definition():
    graph = stream()
    line = Timeline(graph, None, 'numba', torch.float64, typed=True)
    (i, j), t, w = graph.edge_index, graph.time, graph.edge_weight
    now, unit = 25, w[w > 0].mean()

    def clock(time):
        before = (t < time[:, None]).double().mean(dim=1)
        return ((time - t.min()).double() / (t.max() - t.min()) + before) / 2

    age, past = clock(torch.tensor([now])) - clock(t), t < now
    asked = torch.tensor([3]), torch.tensor([now])
    found = records(line, *asked, 'numba', relation=1)[0][0]
    blocks = [*range(6), at.SOURCE_AS, at.TARGET_AS, at.TRIPLE]
    for target in range(12):
        masks = [i == 3, j == 3, i == target, j == target]
        masks += [masks[0] & masks[3], masks[1] & masks[2]]
        masks += [masks[k] & (graph.edge_type == 1) for k in (0, 3, 4)]
        for block, mask in zip(found[target, blocks], masks, strict=True):
            mask = mask & past
            values = {0: w > 0, 2: w > 0, 8: w.relu() / unit, 11: w <= 0}
            for lane, value in values.items():
                total = (value * (-RATES[lane] * age).exp())[mask].sum()
                assert block[lane] == pytest.approx(float(total), abs=1e-6)
            last = min(age[mask & (w > 0)].tolist(), default=math.inf)
            assert block[at.LAST] == pytest.approx(1 / (last + 1e-7))
        pairs = len(i[masks[3] & past].unique())
        assert found[target, at.TARGET_IN, at.PAIRS] == pytest.approx(pairs)
        assert found[target, at.RELATED, -1] == pytest.approx(int(target == 3))


def test_a_relation_that_announces_another_has_its_confidence():
    # Each day a new pair has a 0, and on the next a 2. The 1s are at random.
    day = torch.arange(400)
    rng = torch.Generator().manual_seed(0)
    i, j, k = torch.randint(40, (3, 400), generator=rng)
    index = torch.stack([i.repeat(3), torch.cat([j, k, j]) + 40])
    graph = EdgeSet(
        index,
        time=torch.cat([day, day, day + 1]),
        edge_type=torch.arange(1200) // 400,
        directed=True,
    )
    line = Timeline(graph, None, 'numba', typed=True)
    group, confidence = count_confidence(line, 3, 2000)
    announcing, noise = confidence[group[2], group[:2], 0, 0]
    assert announcing > 0.5 and noise < 0.1


def test_a_walk_passes_likes_and_may_end_in_a_dislike():
    # 0 likes 1 and dislikes 4. Both like 2, and 1 dislikes 3.
    index = torch.tensor([[0, 0, 1, 4, 1], [1, 4, 2, 2, 3]])
    weight = torch.tensor([1.0, -1, 1, 1, -1])
    graph = EdgeSet(index, edge_weight=weight, directed=True)
    line = Timeline(graph, None, 'numba', torch.float64)
    two = records(line, torch.tensor([0]), None, 'numba')[0][
        0, :, at.WALKS + 1
    ]
    assert two[2:, 0].tolist() == pytest.approx([(1 + 3) ** -0.5, 0, 0])
    assert two[2:, 9].tolist() == pytest.approx([0, 1, 0])


def test_an_undirected_event_that_is_listed_both_ways_counts_once():
    index, time = torch.tensor([[0, 0, 2], [1, 1, 1]]), torch.tensor([1, 1, 2])
    both = torch.cat([index, index.flip(0)], dim=1), time.repeat(2)
    once, twice = (
        Timeline(EdgeSet(x, time=t, directed=False), None, 'torch')
        for x, t in [(index, time), both]
    )
    assert len(once) == 6 and torch.equal(once.index, twice.index)
