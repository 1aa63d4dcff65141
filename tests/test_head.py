"""The head that the history and rule terms share."""

import pytest
import torch

from pyg_cutoff_decoders.terms.head import Head, draw_negatives, fit_head


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_head(width):
    shapes = [(), (width,), (width, 32), (3, 32), (32,)]
    rng = seeded()
    return Head(*(torch.randn(s, generator=rng).double() for s in shapes))


@pytest.mark.parametrize('backend', ['torch', 'numba'])
@pytest.mark.parametrize('shape', [(5, 7, 37), (2, 1, 3), (0, 4, 2)])
def test_scores_follow_the_formula(backend, shape):
    head = random_head(shape[2])
    x = torch.randn(shape, generator=seeded(1)).double()
    group = torch.arange(len(x)) % 3
    units = (x @ head.hidden + head.offset[group, None]).relu()
    expected = head.bias + x @ head.linear + units @ head.out
    torch.testing.assert_close(head.score(x, group, backend), expected)


@pytest.mark.parametrize('backend', ['torch', 'numba'])
def test_equal_features_tie_wherever_they_stand(backend):
    head, row = random_head(37), torch.randn(37, generator=seeded(1))
    alone = head.score(row.view(1, 1, -1), backend=backend)
    assert (head.score(row.repeat(3, 71, 1), backend=backend) == alone).all()


def test_the_drawn_negatives_estimate_a_sum_without_bias():
    rough = torch.arange(40.0).square()
    value = torch.rand(40, generator=seeded())
    column, log_count = draw_negatives(rough.repeat(40_000, 1), seeded(), 20)
    assert (column > 0).all() and (column.sort().values.diff() > 0).all()
    estimate = (value[column] * log_count.exp()).sum(dim=1).mean()
    assert abs(estimate / value[1:].sum() - 1) < 0.02


def test_a_short_row_is_drawn_whole():
    column, log_count = draw_negatives(torch.tensor([[2.0, 0, 1]]), seeded())
    assert sorted(column[log_count == 0].tolist()) == [0, 2]
    assert (log_count == -torch.inf).sum() == 93


def problem(num_queries):
    """Group 0 prefers a large first feature and group 1 a small one. Both
    prefer a second feature near 100, which no linear function can say."""
    rng = seeded()
    x = torch.randn(num_queries, 60, 2, generator=rng)
    group = torch.arange(num_queries) % 2
    logits = x[..., 0] * (2 - 4 * group[:, None]) - 2 * x[..., 1].abs()
    truth = logits.softmax(dim=1).multinomial(1, generator=rng)
    # The draw is biased, so the fit is right only with the correction.
    rough = (1.5 * x[..., 1]).exp().clamp(0.3, 3).scatter(1, truth, 0)
    column, log_count = draw_negatives(rough, rng, 30)
    x[..., 1] = 100 + 5 * x[..., 1]
    drawn = x.take_along_dim(torch.cat([truth, column], 1)[..., None], 1)
    return x, group, logits.log_softmax(dim=1), drawn, log_count


def test_the_fit_recovers_the_log_probabilities():
    x, group, expected, drawn, log_count = problem(3000)
    scores = fit_head(drawn, log_count, group, 2).score(x, group)
    gap = expected.exp() * (expected - scores.log_softmax(dim=1))
    assert gap.sum(dim=1).mean() < 0.05
    assert scores.logsumexp(dim=1).mean().abs() < 0.5


def test_the_fit_ignores_the_global_state_and_keeps_it():
    _, group, _, drawn, log_count = problem(50)
    state = torch.get_rng_state()
    first = fit_head(drawn, log_count, group, 2)
    assert torch.equal(state, torch.get_rng_state())
    with torch.inference_mode(), torch.autocast('cpu'):
        second = fit_head(drawn, log_count, group, 2)
    assert all(map(torch.equal, first, second))


def test_without_evidence_the_fit_is_its_prior():
    prior = Head.from_linear(torch.tensor([1.0, -2.0]))
    x = torch.eye(2)[None]
    none = fit_head(torch.zeros(0, 3, 2), torch.zeros(0, 2), prior=prior)
    assert none.score(x).tolist() == [[1, -2]]
    no_rival = torch.full((1, 2), -torch.inf)
    head = fit_head(torch.ones(1, 3, 2), no_rival, prior=prior)
    assert head.score(x).diff().item() == pytest.approx(-3, abs=0.1)


def test_a_fit_to_few_queries_keeps_what_its_prior_knows():
    x, group, expected, drawn, log_count = problem(1000)
    prior = fit_head(drawn, log_count, group, 2)
    few = drawn[:4], log_count[:4], group[:4], 2
    kept, fresh = (
        -(expected.exp() * head.score(x, group).log_softmax(dim=1)).sum()
        for head in (fit_head(*few, prior=prior), fit_head(*few))
    )
    assert kept < fresh - 0.5 * len(x)
