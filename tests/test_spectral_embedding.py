"""`spectral_embedding`, against its formula and as its users meet it."""

import networkx as nx
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    evaluate_links,
    spectral_embedding,
)
from pyg_cutoff_decoders.evidence.spectrum import embedding, fit

SHAPES = ['undirected', 'directed', 'bipartite']


def blocks(shape, n=120, shift=0):
    """Each of six groups links to the group that is ``shift`` further."""
    rng = torch.Generator().manual_seed(0)
    m = n - 6 if shape == 'bipartite' else n
    fits = (torch.arange(n)[:, None] + shift) % 6 == torch.arange(m) % 6
    linked = torch.rand(n, m, generator=rng) < 0.5 * fits + 0.01
    if shape != 'bipartite':
        linked.fill_diagonal_(False)
    linked = linked.triu() if shape == 'undirected' else linked
    size = (n, m) if shape == 'bipartite' else n
    return EdgeSet(linked.nonzero().T, size, directed=shape == 'directed')


def formula(graph, settings):
    """Returns the scores of all pairs at full rank, in float64."""
    a = torch.zeros(graph.shape, dtype=torch.float64)
    a[tuple(graph.edge_index)] = 1
    is_symmetric = not (graph.directed or graph.bipartite)
    a = a.maximum(a.T) if is_symmetric else a
    scales = [a.sum(dim).clamp(min=1) ** settings.power for dim in (1, 0)]
    a = a / scales[0].outer(scales[1])
    if is_symmetric:
        values, u = torch.linalg.eigh(a)
        v = u
    else:
        u, values, v = torch.linalg.svd(a, full_matrices=False)
        v = v.T
    ridge = values.square().quantile(settings.ridge).clamp(min=0.01)
    kept = values.square() / (values.square() + ridge)
    weight = values + settings.two_steps * values.abs() * is_symmetric
    left, right = (
        x * (scale / (1 - x.square() @ kept).clamp(min=0.05).sqrt())[:, None]
        for x, scale in zip((u, v), scales, strict=True)
    )
    return left * weight * kept @ right.T


@pytest.mark.parametrize('shape', SHAPES)
@pytest.mark.parametrize('power, two_steps', [(0.0, 0.0), (0.3, 1.5)])
def test_at_full_rank_it_equals_its_formula(
    shape, power, two_steps, monkeypatch
):
    graph = blocks(shape, 36, shift=3)
    settings = fit.Settings(99, power=power, ridge=0.8, two_steps=two_steps)

    def chosen(rest, held, start, backend):
        return settings, fit.fit_spectrum(rest, settings, backend)

    monkeypatch.setattr(embedding, 'choose_settings', chosen)
    decoder, z = spectral_embedding(graph, 99)
    assert type(decoder) is CutoffDecoder
    assert decoder.channels == min(graph.shape)
    assert isinstance(z, tuple) == (shape != 'undirected')
    # The links that were held back are in the result again.
    expected = formula(graph, settings)
    found = (decoder.forward_all(z, False) - decoder.bias).detach().double()
    scale = found.norm() / expected.norm()
    torch.testing.assert_close(found / scale, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize('shape', SHAPES)
@pytest.mark.parametrize('validated', [False, True])
def test_it_finds_groups_and_gives_balanced_odds(shape, validated):
    rest, test = blocks(shape, shift=shape == 'directed').split(0.1)
    train, val = rest.split(0.1)
    given = {'val_edge_index': val} if validated else {}
    decoder, z = spectral_embedding(train, 8, **given)
    others = torch.randint(114, (2, 2000))
    assert evaluate_links(decoder, z, test, neg_edge_index=others).auc > 0.8
    means = [decoder(z, x).mean().item() for x in (test.edge_index, others)]
    assert means[0] > 0.6 and sum(means) == pytest.approx(1, abs=0.15)


def test_negative_channels_join_unlike_nodes():
    train, test = blocks('undirected', shift=3).split(0.1)
    decoder, z = spectral_embedding(train, 6)
    assert decoder.negative_channels == 3
    positive = z * (decoder.weight.detach() > 0)
    whole, without = (
        evaluate_links(decoder, x, test, exclude=train).hits[10]
        for x in (z, positive)
    )
    assert whole > without + 0.2


def test_a_split_is_read_as_everywhere():
    edges = to_undirected(blocks('undirected').edge_index)
    data = Data(edge_index=edges, num_nodes=120)
    train, val, _ = RandomLinkSplit(is_undirected=True)(data)
    links = val.edge_label_index[:, val.edge_label > 0]
    found = spectral_embedding(train, 8, val_edge_index=val)[1]
    graph = EdgeSet(train.edge_index, 120)
    assert found.equal(spectral_embedding(graph, 8, val_edge_index=links)[1])


def test_a_seed_fixes_the_result_and_leaves_torch_alone():
    graph = blocks('undirected')
    state = torch.get_rng_state()
    decoder, z = spectral_embedding(graph, 8, seed=3)
    assert torch.get_rng_state().equal(state)
    torch.manual_seed(1)
    with torch.inference_mode(), torch.autocast('cpu'):
        again = spectral_embedding(graph, 8, seed=3)
    assert again[1].equal(z) and again[0].bias.equal(decoder.bias)
    assert not spectral_embedding(graph, 8, seed=4)[1].equal(z)


def test_a_dislike_is_no_link():
    graph = blocks('directed', 36)
    weight = torch.arange(len(graph)) % 4 - 0.5
    val = {'val_edge_index': [[0, 1], [1, 2]]}
    found = spectral_embedding(EdgeSet(graph, edge_weight=weight), 8, **val)
    liked = spectral_embedding(graph.select(weight > 0), 8, **val)
    assert found[1][0].equal(liked[1][0])


@pytest.mark.parametrize(
    'graph',
    [
        nx.path_graph(2),
        nx.path_graph(3),
        nx.complete_graph(4),
        nx.star_graph(5),
        nx.DiGraph([(0, 1)]),
        nx.DiGraph([(0, 1), (1, 0), (1, 1), (1, 2)]),
        EdgeSet([[0], [1]], 9),
        EdgeSet([[0], [0]], (1, 1)),
        EdgeSet([[0, 0], [0, 2]], (1, 3)),
    ],
    ids=str,
)
def test_tiny_graphs(graph):
    decoder, z = spectral_embedding(graph)
    logits = decoder.forward_all(z, False)
    assert logits.shape == EdgeSet(graph).shape and logits.isfinite().all()


GRAPH = blocks('undirected', 36)
SOME = GRAPH.edge_index[:, :5]


@pytest.mark.parametrize(
    'options, error, message',
    [
        ({'val_edge_index': SOME}, ValueError, 'leak'),
        ({'val_edge_index': SOME.flip(0)}, ValueError, 'leak'),
        ({'val_edge_index': [[0], [36]]}, IndexError, 'val_edge_index'),
        ({'val_edge_index': [[], []]}, ValueError, 'got none'),
        ({'channels': 0}, ValueError, 'channels'),
        ({'channels': 2.5}, TypeError, 'channels'),
        ({'seed': -1}, ValueError, 'seed'),
        ({'graph': EdgeSet([[], []], 3)}, ValueError, 'must have an edge'),
        ({'graph': [[1], [1]]}, ValueError, 'must have an edge'),
        ({'graph': [[0], [-2]]}, IndexError, 'graph'),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        spectral_embedding(**{'graph': GRAPH} | options)
