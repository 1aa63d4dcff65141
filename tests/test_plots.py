import io

import matplotlib.pyplot as plt
import pytest
import torch
from torch_geometric.nn import InnerProductDecoder

from pyg_cutoff_decoders import CutoffDecoder, FactorDecoder, Factors, plots


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close('all')


def test_marks_false_and_missing_edges():
    z = torch.tensor([[1.0], [1.0], [1.0], [-1.0]])  # A triangle.
    pos = {k: (k, k * k) for k in range(4)}
    edges = [[0, 2, 2], [1, 1, 3]]
    figure = plots.plot_reconstruction(
        InnerProductDecoder(), z, edges, pos=pos
    )
    true, decoded = (
        {
            lines.get_label(): [s[:, 0].tolist() for s in lines.get_segments()]
            for lines in ax.collections
            if hasattr(lines, 'get_segments')
        }
        for ax in figure.axes
    )
    assert true == {'right': [[0, 1], [1, 2], [2, 3]]}
    assert decoded == {
        'right': [[0, 1], [1, 2]],
        'false': [[0, 2]],
        'missing': [[2, 3]],
    }
    assert '2 wrong pairs' in figure.axes[1].get_title()


@pytest.mark.parametrize('n', [0, 1, 5])
def test_lays_out_edgeless_graphs(n):
    (ax,) = plots.plot_graph([[], []], n).axes
    assert len(ax.collections[-1].get_offsets()) == n


def test_curves_keep_their_zeros_and_labels():
    label = r'_$\nonsense$'
    curves = {label: {'width': [2, 4], 'wrong_pairs': [900, 0]}}
    figure = plots.plot_wrong_pairs(curves, 'width')
    figure.savefig(io.BytesIO())
    (ax,) = figure.axes
    assert ax.lines[0].get_xydata().tolist() == [[2, 900], [4, 0]]
    assert ax.get_ylim()[0] == 0
    assert ax.get_legend().get_texts()[0].get_text() == label


def test_a_second_call_adds_its_curves():
    low, high = ({'$a_b_c$': [0, 1], 'wrong_pairs': [n, 0]} for n in (5, 900))
    (ax,) = plots.plot_wrong_pairs({'low': low}, '$a_b_c$').axes
    figure = plots.plot_wrong_pairs({'high': high}, '$a_b_c$', ax=ax)
    figure.savefig(io.BytesIO())
    assert ax.get_ylim()[0] == 0 and ax.get_ylim()[1] >= 900
    assert [x.get_text() for x in ax.get_legend().texts] == ['low', 'high']


def test_arcs_that_are_decoded_backwards_are_wrong():
    class Backwards(FactorDecoder):
        def compute_factors(self, z):
            return Factors(z, z.roll(1, dims=1))

    cycle = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
    for edges, expected in (cycle, [5, 0, 5]), (cycle.flip(0), [0, 5, 0]):
        ax = plots.plot_reconstruction(Backwards(), torch.eye(5), edges).axes[
            1
        ]
        drawn = {x.get_label(): len(x.get_paths()) for x in ax.collections}
        assert [drawn[x] for x in ('false', 'right', 'missing')] == expected


def test_regions():
    decoder = CutoffDecoder(2)
    decoder.cone = 0.9
    (ax,) = plots.plot_regions(decoder, torch.tensor([[1.0, 0.0]])).axes
    (region,) = ax.collections[0].get_paths()
    inside = region.contains_points([(1, 0.4), (1, 0.6), (0, 1), (-1, 0)])
    assert inside.tolist() == [True, False, False, False]


def test_bad_input():
    stock, ones = InnerProductDecoder(), torch.ones(2001, 3)
    for call, message in [
        (lambda: plots.plot_regions(stock, ones), r'\[K, 2\]'),
        (lambda: plots.plot_graph([[0], [1]], pos=ones), r'\[2, 2\]'),
        (lambda: plots.plot_graph([[0], [5000]]), "'pos' is needed"),
        (
            lambda: plots.plot_reconstruction(stock, ones, [[0], [1]]),
            'at most',
        ),
        (lambda: plots.plot_wrong_pairs({'step': [0]}), "'curves'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
