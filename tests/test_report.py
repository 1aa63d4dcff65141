import dataclasses
import pickle

import networkx as nx
import pytest
import torch
from problems import GRID, counts, dense_counts, problem
from torch_geometric.data import Batch, Data
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import reconstruction_report
from pyg_cutoff_decoders.functional import report as module

STOCK = InnerProductDecoder()


@pytest.mark.parametrize('name, kind', GRID)
def test_against_dense(name, kind, target):
    p = problem(name, kind, target[1])
    report = reconstruction_report(
        p.decoder, p.z, p.edge_index, logit_threshold=0.3, backend=target[0],
        **p.options,
    )  # fmt: skip
    errors = (p.adjacency.double() - p.logits.detach().sigmoid()).square()
    parts = [(report, p.counted)]
    wrong = ((p.logits > 0.3) != p.adjacency) & p.counted
    if isinstance(p.z, tuple):
        assert report.per_node[0].equal(wrong.sum(dim=1))
        assert report.per_node[1].equal(wrong.sum(dim=0))
    else:
        assert report.per_node.equal(wrong.sum(dim=0) + wrong.sum(dim=1))
        for g, own in enumerate(report.per_graph or []):
            assert own.per_node.equal(report.per_node[p.graph == g])
    if p.batch is None:
        assert report.per_graph is None
    else:
        masks = [p.of_graph(p.counted, g) for g in p.graphs]
        parts += zip(report.per_graph, masks, strict=True)
    for part, mask in parts:
        assert counts(part) == dense_counts(p, mask, 0.3)
        expected = errors[mask].sum() / max(1, mask.sum())
        assert part.distance == pytest.approx(expected.item(), rel=1e-12)


def test_by_hand():
    z = torch.tensor([[1.0], [1.0], [1.0], [-1.0], [0.0]])
    report = reconstruction_report(STOCK, z, [[0, 3], [1, 0]])
    assert counts(report) == (1, 2, 1)
    assert (report.precision, report.recall, report.f1) == (1 / 3, 0.5, 0.4)
    assert report.wrong_pairs == 3 and not report.exact
    assert report.per_node.tolist() == [2, 1, 2, 1, 0]
    kinds = {type(value) for value in dataclasses.asdict(report).values()}
    assert kinds == {int, float, bool, type(None)}


@pytest.mark.parametrize('n', [0, 1, 3])
def test_nothing_to_predict(n, target):
    z = torch.zeros(n, 2, device=target[1])
    report = reconstruction_report(STOCK, z, [[], []], backend=target[0])
    assert report.exact and report.precision == report.recall == report.f1 == 1
    assert report.distance == (0.25 if n > 1 else 0)


def test_predicting_no_edge_has_no_precision():
    report = reconstruction_report(STOCK, torch.zeros(3, 2), [[0], [1]])
    assert report.precision == report.recall == report.f1 == 0


def test_a_batch_brings_its_batch():
    data = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
    batch = Batch.from_data_list([data, data])
    report = reconstruction_report(STOCK, torch.ones(4, 2), batch)
    assert report.exact and len(report.per_graph) == 2


def test_a_symmetric_decoder_cannot_draw_a_one_way_arc():
    z = torch.tensor([[1.0], [1.0], [-1.0]])
    graph = nx.empty_graph(3, nx.DiGraph)
    graph.add_edge(0, 1)
    report = reconstruction_report(STOCK, z, graph)
    assert counts(report) == (1, 1, 0) and not report.exact
    assert report.per_node.tolist() == [1, 1, 0]
    assert counts(reconstruction_report(STOCK, 0 * z, graph)) == (0, 0, 1)
    graph.add_edge(1, 0, weight=-1)
    assert counts(reconstruction_report(STOCK, z, graph)) == (1, 1, 0)
    graph.add_edge(1, 0, weight=1)
    assert counts(reconstruction_report(STOCK, z, graph)) == (1, 0, 0)


def test_distance_waits_and_describes_the_moment_of_the_call(monkeypatch):
    p = problem('cutoff', dtype=torch.float64)
    expected = reconstruction_report(p.decoder, p.z, p.edge_index).distance
    with monkeypatch.context() as patch:
        patch.delattr(module, 'probabilities')
        report = reconstruction_report(p.decoder, p.z, p.edge_index)
        assert 'wrong_pairs' in repr(report)
    p.z.data.zero_()
    p.decoder.reset_parameters()
    assert pickle.loads(pickle.dumps(report)).distance == expected
    assert report.distance == expected


def test_the_plot_of_a_one_way_arc_shows_its_false_reverse():
    plots = pytest.importorskip('pyg_cutoff_decoders.plots')
    ax = pytest.importorskip('matplotlib.figure').Figure().subplots()
    graph, z = nx.DiGraph([(0, 1)]), torch.ones(2, 1)
    plots.plot_reconstruction(STOCK, z, graph, axes=(None, ax))
    lines = {x.get_label(): len(x.get_paths()) for x in ax.collections}
    assert (lines['false'], lines['right'], lines['missing']) == (1, 0, 0)
