"""`noise` and `from_graph`, the arguments for link prediction."""

import networkx as nx
import pytest
import torch
from cases import F, close, inputs, perturb
from torch_geometric.data import Data
from torch_geometric.nn import GAE, GCN
from torch_geometric.utils import from_networkx, to_dense_adj

from pyg_cutoff_decoders import (
    CutoffDecoder,
    GraphiteDecoder,
    all_pairs_loss,
    decode_edges,
    graphs,
    rank_links,
    reconstruction_report,
    sampled_loss,
    top_links,
)
from pyg_cutoff_decoders.decoders.spectrum import negative_share
from pyg_cutoff_decoders.models import train_reconstruction


def noisy_and_clean():
    clean, noisy = perturb(CutoffDecoder(F)), CutoffDecoder(F, noise=0.3)
    noisy.load_state_dict(clean.state_dict())
    return noisy, clean


def test_noise_follows_each_row(device):
    decoder = CutoffDecoder(4000, noise=0.3).to(device)
    z = torch.tensor([[0.0], [1.0], [-300.0]], device=device).expand(3, 4000)
    for dtype in torch.float16, torch.float32:
        added = decoder.compute_factors(z.to(dtype)).left - z
        assert added.std(dim=1).tolist() == pytest.approx([0, 0.3, 90], 0.05)


@pytest.mark.parametrize(
    'score',
    [
        lambda decoder, z, index: decoder(z, index, False),
        lambda decoder, z, index: decoder((z, z), index, False),
        lambda decoder, z, index: decoder.forward_all(z, False),
        lambda decoder, z, index: torch.jit.script(decoder)(z, index, False),
        lambda decoder, z, index: sampled_loss(decoder, z, *index.chunk(2, 1)),
        all_pairs_loss,
    ],
)
def test_noise_acts_in_training_mode_alone(score):
    (noisy, clean), (z, index) = noisy_and_clean(), inputs()
    z[0] = 0
    expected, out = (
        score(clean, z, index),
        score(noisy, z.requires_grad_(), index),
    )
    assert not out.allclose(expected)
    assert torch.autograd.grad(out.sum(), z)[0].isfinite().all()
    assert score(noisy.eval(), z, index).equal(expected)


@pytest.mark.parametrize('inside_graphite', [False, True])
def test_judging_never_sees_noise(inside_graphite):
    decoder, (z, index) = noisy_and_clean()[0], inputs()
    if inside_graphite:
        decoder = GraphiteDecoder(F, decoder=decoder)

    def judged():
        return (
            reconstruction_report(decoder, z, index),
            decode_edges(decoder, z).tolist(),
            top_links(decoder, z, 3)[1].tolist(),
            rank_links(decoder, z, index[:, index[0] != index[1]]).tolist(),
        )

    found = judged()
    assert decoder.training
    decoder.eval()
    assert found == judged()


def test_a_noisy_decoder_is_recorded_without_its_noise():
    (noisy, clean), args = noisy_and_clean(), inputs()
    exported = torch.export.export(noisy.eval(), args).module()
    close(exported(*args), clean(*args))


@pytest.mark.slow
def test_a_noisy_decoder_trains():
    data = graphs.grid([4, 4])
    data.x = torch.eye(16)
    model = GAE(GCN(16, 32, 2, 8), CutoffDecoder.from_graph(data, 8))
    assert train_reconstruction(model, data, progress=False)[0].exact


@pytest.mark.parametrize('noise', [-0.1, float('nan'), '0.3'])
def test_bad_noise(noise):
    with pytest.raises(ValueError, match="'noise' must be a"):
        CutoffDecoder(F, noise=noise)


def _edges(graph):
    return from_networkx(nx.Graph(graph.edges)).edge_index


@pytest.mark.parametrize(
    'graph, negative',
    [
        (nx.connected_caveman_graph(30, 8), 0),
        (nx.complete_graph(50), 0),
        (nx.bipartite.random_graph(200, 40, 0.1, seed=0), 4),
        (nx.star_graph(100), 4),
        (nx.path_graph(2), 4),
        # Stray pairs are bipartite too, and must not decide.
        (
            nx.disjoint_union_all(
                [nx.connected_caveman_graph(30, 8), *[nx.path_graph(2)] * 50]
            ),
            0,
        ),
    ],
)
def test_from_graph_reads_the_spectrum(graph, negative):
    decoder = CutoffDecoder.from_graph(_edges(graph), 16)
    assert (decoder.negative_channels, decoder.noise) == (negative, 0.3)


@pytest.mark.parametrize('seed', range(5))
def test_negative_share_matches_the_dense_spectrum(seed):
    edges = _edges(nx.barabasi_albert_graph(20 + 40 * seed, 3, seed=seed))
    adjacency = to_dense_adj(edges)[0].double()
    scale = (adjacency.sum(dim=1) + adjacency.sum(dim=1).mean()).rsqrt()
    values = torch.linalg.eigvalsh(scale[:, None] * adjacency * scale)
    values = values[values.abs().topk(16).indices]
    expected = values.clamp(max=0).square().sum() / values.square().sum()
    found = negative_share(edges[:, edges[0] < edges[1]])
    assert found == pytest.approx(float(expected), abs=0.01)


def test_from_graph_takes_graphs_as_people_hold_them(device):
    edges = graphs.grid([6, 6]).edge_index.to(device)
    loops = torch.arange(36, device=device).expand(2, 36)
    state = torch.get_rng_state()
    for graph in (
        edges[:, edges[0] > edges[1]].int(),
        torch.cat([edges, loops, edges], dim=1),
        edges * 1_000_000,
        to_dense_adj(edges)[0].to_sparse(),
        Data(edge_index=edges, num_nodes=100),
    ):
        assert CutoffDecoder.from_graph(graph, 8).negative_channels == 2
    assert torch.get_rng_state().equal(state)
    for edgeless in edges[:, :0], loops:
        assert CutoffDecoder.from_graph(edgeless, 8).negative_channels == 0
    with pytest.raises(ValueError, match='each row is an edge'):
        CutoffDecoder.from_graph(edges.T, 8)


def test_given_arguments_win():
    decoder = CutoffDecoder.from_graph([[0], [1]], 8, noise=0, bias=False)
    assert repr(decoder) == 'CutoffDecoder(8, negative_channels=2, bias=False)'


def test_a_node_gets_the_same_noise_however_few_edges_are_scored():
    decoder, (z, index) = CutoffDecoder(F), inputs(n=5000, edges=4000)
    decoder.noise = 0.3
    index[:, 1] = index[:, 0]
    found = []
    for count in 3, 4000:
        torch.manual_seed(1)
        found.append(decoder(z, index[:, :count], False)[:3])
    assert found[0].equal(found[1]) and found[0][0] == found[0][1]
    assert not found[0].allclose(decoder.eval()(z, index[:, :3], False))
