"""Callables whose scores have gone through a sigmoid, and true ties."""

import pytest
import torch
import torch.nn.functional as F

from pyg_cutoff_decoders import PathDecoder, evaluate_links, top_links

LINKS = [[0], [1]]
SQUASHES = {
    'percent': lambda x: 100 * x.sigmoid(),
    'log of a probability': lambda x: x.sigmoid().log(),
    'log, with a guard': lambda x: (x.sigmoid() + 1e-15).log(),
    'logsigmoid': F.logsigmoid,
}


def products(z, index):
    return (z[index[0]] * z[index[1]]).sum(dim=1)


@pytest.mark.parametrize('squash', SQUASHES)
def test_saturated_scores_are_refused_on_any_scale(squash):
    def decoder(z, index):
        return SQUASHES[squash](products(z, index))

    z = 9 * torch.randn(60, 4)
    ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
    paths = PathDecoder(ring, 60, decoder, heuristic='adamic_adar')
    for call in (
        lambda: evaluate_links(decoder, z, LINKS),
        lambda: top_links(decoder, z, 3),
        lambda: paths.calibrate(z, [[0, 5], [7, 30]]),
    ):
        with pytest.raises(ValueError, match='must return logits.*sigmoid'):
            call()
    expected = top_links(products, z / 9, 3)[1]
    assert top_links(decoder, z / 9, 3)[1].equal(expected)


def test_a_negated_distance_may_tie_between_equal_rows():
    def decoder(z, index):
        return -(z[index[0]] - z[index[1]]).norm(dim=1)

    z = torch.randn(9, 4)
    z[1:3] = z[0]
    assert top_links(decoder, z, 2)[1][0].tolist() == [1, 2]


@pytest.mark.parametrize('top', [0, 100])
def test_counts_may_tie(top):
    def decoder(z, index):
        return top - (index[1] // 3).float()

    assert top_links(decoder, torch.randn(9, 4), 2)[1][0].tolist() == [1, 2]


def test_the_advice_for_a_true_similarity_works():
    scores = -torch.rand(9, 9)
    scores[0, 1:3] = 0
    with pytest.raises(ValueError, match='subtract 1 from'):
        top_links(lambda z, i: z[i[0], i[1]], scores, 2)
    best = top_links(lambda z, i: z[i[0], i[1]] - 1, scores, 2)[1]
    assert best[0].tolist() == [1, 2]
