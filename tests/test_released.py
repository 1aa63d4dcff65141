"""What users stored with an earlier release opens whole, and scores alike."""

import re
from pathlib import Path

import frozen
import pytest
import torch
from cases import close
from released import (
    COUNTED,
    LATER,
    MODULES,
    answers_after_add,
    counted_results,
    later_results,
    living_answers,
    predictor_answers,
    results,
)

from pyg_cutoff_decoders import CutoffDecoder, LinkPredictor, all_pairs_loss

DATA = Path(__file__).parent / 'data'
SAVED = {
    release: torch.load(DATA / f'checkpoints_{release}.pt', weights_only=True)
    for release in ('0.1.0', '0.2.0')
}
ANSWERS = torch.load(DATA / 'predictor_answers_0.2.0.pt', weights_only=True)
ADDED = torch.load(DATA / 'added_to_v1_0.3.0.pt', weights_only=True)
LATEST = torch.load(DATA / 'answers_0.3.0.pt', weights_only=True)


@pytest.mark.parametrize('release', SAVED)
@pytest.mark.parametrize('name', MODULES)
def test_checkpoint(release, name):
    state, expected = SAVED[release]['modules'][name]
    module = MODULES[name]()
    module.load_state_dict(state, strict=True)
    close(results(name, module, *SAVED[release]['inputs']), expected)


@pytest.mark.parametrize('metadata', [True, False])
@pytest.mark.parametrize('name', LATER)
def test_checkpoint_of_paths_and_relations(name, metadata):
    module, (state, expected) = LATER[name](), SAVED['0.2.0']['later'][name]
    module.load_state_dict(state if metadata else dict(state), strict=True)
    close(later_results(name, module, *SAVED['0.2.0']['inputs']), expected)


@pytest.mark.parametrize('pickled', [True, False])
def test_training_resumes(pickled):
    state, moments, bias, logits = SAVED['0.2.0']['training']
    z, index = SAVED['0.2.0']['inputs']
    decoder = CutoffDecoder(z.size(1))
    if pickled:
        path = DATA / 'pickled_cutoff_0.2.0.pt'
        decoder = torch.load(path, weights_only=False)
    else:
        decoder.load_state_dict(dict(state))
    close((decoder.bias + 0, decoder(z, index, False)), (bias, logits))
    optimizer = torch.optim.Adam(decoder.parameters())
    optimizer.load_state_dict(moments)
    before = all_pairs_loss(decoder, z, index)
    before.backward()
    optimizer.step()
    assert all_pairs_loss(decoder, z, index) < before


@pytest.mark.parametrize('kind', ANSWERS)
def test_predictor(kind):
    predictor = LinkPredictor.load(DATA / f'predictor_{kind}_v1.pt')
    found, expected = predictor_answers(predictor), ANSWERS[kind]
    close(found['top'], expected['top'])
    assert found['labels'] == expected['labels']
    assert found['validation'] == expected['validation']
    suggested = pytest.approx(dict(expected['suggested']), rel=1e-5)
    assert dict(found['suggested']) == suggested
    if kind != 'fitted':  # Its integer labels differ from its indices.
        close(predictor.score([[0, 1, 2], [5, 7, 9]]), expected['scores'])


@pytest.mark.parametrize('kind', ADDED)
def test_predictor_of_version_1_after_add(kind, tmp_path):
    predictor = LinkPredictor.load(DATA / f'predictor_{kind}_v1.pt')
    predictor.save(tmp_path / 'p.pt')
    for each in predictor, LinkPredictor.load(tmp_path / 'p.pt'):
        close(answers_after_add(each), ADDED[kind])


@pytest.mark.parametrize('name', COUNTED)
def test_checkpoint_of_history_and_rules(name):
    module, (state, expected) = COUNTED[name](seed=1), LATEST['decoders'][name]
    module.load_state_dict(state, strict=True)
    close(counted_results(name, module, *LATEST['inputs']), expected)


@pytest.mark.parametrize('kind', LATEST['predictors'])
def test_predictor_of_version_2(kind):
    predictor = LinkPredictor.load(DATA / f'predictor_{kind}_v2.pt')
    found = living_answers(predictor, kind)
    for key, expected in LATEST['predictors'][kind].items():
        if isinstance(expected, dict):
            expected = pytest.approx(expected, abs=1e-4)
        assert found[key] == expected


FROZEN = torch.load(DATA / '0.3.0' / 'answers.pt', weights_only=True)


def same_answers(found, expected):
    for when in 'before', 'after':
        a, b = found[when], expected[when]
        if isinstance(b, dict):
            b = dict(b)
            # A heuristic ignores directions, and 0.3.0 drew both arrows there.
            lines = [
                [x.replace('<->', '-') for x in y.pop('evidence')]
                for y in (a, b)
            ]
            assert lines[0] == lines[1]
        torch.testing.assert_close(a, b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize('name', frozen.PREDICTORS)
def test_every_model_of_version_2(name, tmp_path):
    file = '_'.join(re.findall(r'\w+', name)) + '.pt'
    predictor = LinkPredictor.load(DATA / '0.3.0' / file)
    predictor.save(tmp_path / file)
    for each in predictor, LinkPredictor.load(tmp_path / file):
        found = frozen.predictor_answers(each, name)
        same_answers(found, FROZEN['predictors'][name])


@pytest.mark.parametrize('name', frozen.DECODERS)
def test_every_checkpoint_of_a_counting_decoder(name):
    decoder, expected = frozen.decoder(name, 30), FROZEN['decoders'][name]
    assert list(decoder.state_dict()) == list(expected['state'])
    decoder.load_state_dict(expected['state'], strict=True)
    found = frozen.decoder_answers(decoder, name)
    if name == 'period':  # Its stored lists lack the pairs of later events.
        found, expected = (
            {when: x[when][0] for when in found} for x in (found, expected)
        )
    same_answers(found, expected)
