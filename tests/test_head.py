"""The head that all evidence shares, and its fit."""

import pytest
import torch
import torch.nn.functional as F

from pyg_cutoff_decoders.evidence.examples import Sample
from pyg_cutoff_decoders.evidence.fit import Schedule, fit_head
from pyg_cutoff_decoders.evidence.head import Head
from pyg_cutoff_decoders.evidence.sampling import priority_sample

ADAM = Schedule(decay=10, steps=8, lr=0.02)
LBFGS = Schedule(decay=10, steps=60)
IDLE = Head.from_linear([0.0, 0.0], units=32, relations=2)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_head(width, units=32):
    shapes = [(), (width,), (width, units), (3, units), (units,)]
    rng = seeded()
    return Head(*(torch.randn(s, generator=rng).double() for s in shapes))


@pytest.mark.parametrize('backend', ['torch', 'numba'])
@pytest.mark.parametrize('units', [0, 5, 32, 70])
@pytest.mark.parametrize('shape', [(5, 7, 37), (2, 1, 3), (0, 4, 2)])
def test_scores_follow_the_formula(backend, shape, units):
    head = random_head(shape[2], units)
    x = torch.randn(shape, generator=seeded(1)).double()
    relation = torch.arange(len(x)) % 3
    hidden = (x @ head.hidden + head.offset[relation, None]).relu()
    expected = head.bias + x @ head.linear + hidden @ head.out
    torch.testing.assert_close(head.score(x, relation, backend), expected)


@pytest.mark.parametrize('backend', ['torch', 'numba'])
def test_equal_columns_tie_wherever_they_stand(backend):
    head = random_head(37)
    row = torch.randn(37, generator=seeded(1))
    alone = head.score(row.view(1, 1, -1), backend=backend)
    assert (head.score(row.repeat(3, 71, 1), backend=backend) == alone).all()


def test_heads_side_by_side_add_up():
    first = random_head(3, 5)
    second = random_head(4, 2)
    second = second._replace(offset=second.offset[:1])
    x = torch.randn(3, 6, 7).double()
    relation = torch.arange(3)
    both = Head.side_by_side([first, second.times(0.5, plus=2)])
    own = first.score(x[..., :3], relation)
    expected = own + 0.5 * second.score(x[..., 3:]) + 2
    torch.testing.assert_close(both.score(x, relation), expected)


def problem(num_queries):
    """Relation 0 prefers a large first column and relation 1 a small one. Both
    prefer a second column near 100, which no linear function can say."""
    rng = seeded()
    x = torch.randn(num_queries, 60, 2, generator=rng)
    relation = torch.arange(num_queries) % 2
    logits = x[..., 0] * (2 - 4 * relation[:, None]) - 2 * x[..., 1].abs()
    truth = logits.softmax(dim=1).multinomial(1, generator=rng)
    # The draw is biased, so the fit is right only with the correction.
    rough = (1.5 * x[..., 1]).exp().clamp(0.3, 3).scatter(1, truth, 0)
    column, count = priority_sample(rough, 30, rng)
    x[..., 1] = 100 + 5 * x[..., 1]
    drawn = x.take_along_dim(torch.cat([truth, column], 1)[..., None], 1)
    sample = Sample(drawn, F.pad(count.log(), (1, 0)), relation)
    return x, logits.log_softmax(dim=1), sample


@pytest.mark.parametrize('schedule', [ADAM, LBFGS], ids=['adam', 'lbfgs'])
def test_the_fit_recovers_the_log_probabilities(schedule):
    x, expected, sample = problem(3000 if schedule.lr else 1500)
    scores = fit_head(sample, IDLE, schedule).score(x, sample.relation)
    gap = expected.exp() * (expected - scores.log_softmax(dim=1))
    assert gap.sum(dim=1).mean() < 0.05
    assert scores.logsumexp(dim=1).mean().abs() < 0.5


@pytest.mark.parametrize('schedule', [ADAM, LBFGS], ids=['adam', 'lbfgs'])
def test_the_fit_ignores_the_global_state_and_keeps_it(schedule):
    sample = problem(50)[2]
    state = torch.get_rng_state()
    first = fit_head(sample, IDLE, schedule)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(1)
    with torch.inference_mode(), torch.autocast('cpu'):
        second = fit_head(sample, IDLE, schedule)
    assert all(map(torch.equal, first, second))


def test_without_evidence_the_fit_is_its_prior():
    prior = Head.from_linear([1.0, -2.0], units=32)
    x = torch.eye(2)[None]
    none = Sample(torch.zeros(0, 3, 2), torch.zeros(0, 3))
    assert fit_head(none, prior, ADAM).score(x).tolist() == [[1, -2]]
    no_negative = torch.tensor([[0, -torch.inf, -torch.inf]])
    head = fit_head(Sample(torch.ones(1, 3, 2), no_negative), prior, ADAM)
    assert head.score(x).diff().item() == pytest.approx(-3, abs=0.1)


def test_a_fit_to_few_queries_keeps_what_its_prior_knows():
    x, expected, sample = problem(1000)

    def loss(prior):
        head = fit_head(sample.select(slice(4)), prior, ADAM)
        found = head.score(x, sample.relation).log_softmax(dim=1)
        return -(expected.exp() * found).sum(dim=1).mean()

    assert loss(fit_head(sample, IDLE, ADAM)) < loss(IDLE) - 0.5
