"""A new kind of evidence needs one class, and no change to the package."""

import inspect

import pytest
import torch
import toy_evidence
from toy_evidence import Gaps

from pyg_cutoff_decoders import EdgeSet, LinkPredictor, fit_links
from pyg_cutoff_decoders.predictor.training import Training

N = 400


class WithGaps(Training):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.add(Gaps(self.graph, self.backend))


def spanning(sources, gap):
    return EdgeSet(torch.stack([sources, sources + gap]), N, directed=True)


@pytest.fixture(scope='module')
def split():
    """Each link spans 190 nodes, and no path shows that."""
    return spanning(torch.arange(N - 190), 190).split(0.2)


@pytest.fixture(scope='module')
def predictor(split):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('pyg_cutoff_decoders.predictor.fit.Training', WithGaps)
        return fit_links(split[0])


def test_it_is_short():
    assert len(inspect.getsourcelines(toy_evidence)[0]) < 60


def test_it_is_fitted_and_ranked(predictor, split):
    train, test = split
    assert 'gaps' in predictor.chosen.split(' + ')
    assert predictor.evaluate(test).mrr > 0.8
    assert fit_links(train).evaluate(test).mrr < 0.3
    source, target = test.edge_index[:, 0].tolist()
    assert target in [node for node, _ in predictor.suggest(source, 2)]


def test_it_is_explained(predictor, split):
    train, test = split
    found = predictor.explain(*test.edge_index[:, 0].tolist())
    assert max(found.terms, key=found.terms.get) == 'gaps'
    assert sum(found.terms.values()) == pytest.approx(found.logit, abs=1e-4)
    assert f'{len(train)} links span 190 nodes' in str(found)


def test_it_is_stored_and_updated(predictor, split, tmp_path):
    predictor.save(tmp_path / 'gaps.pt')
    loaded = LinkPredictor.load(tmp_path / 'gaps.pt')
    assert loaded.score(split[1]).equal(predictor.score(split[1]))
    loaded.add(spanning(torch.arange(100, 250), 77))
    found = loaded.explain(0, 77)
    assert '150 links span 77 nodes' in str(found)
    assert found.terms['gaps'] > predictor.explain(0, 77).terms['gaps'] + 2
