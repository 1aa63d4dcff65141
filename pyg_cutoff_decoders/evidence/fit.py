"""The one fit of a head, and its losses."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from .examples import ANSWERS, Sample
from .head import Head

#: From the logits of some lists, and those lists, to their mean loss.
Loss = Callable[[Tensor, Sample], Tensor]

#: The weights of a decoder and of the evidence that is added to it, and their
#: offset, before calibration.
START = 0.3, 1.0, 0.0

# A softmax ignores a constant that is added to all logits of a query. This
# weak penalty on the log of its denominator settles that constant, so that
# the logits of different queries can be compared.
_NORMALISATION = 0.01
# The weight of the logistic loss beside a softmax.
_LOGISTIC = 0.5
BATCH_SIZE = 64


def softmax_loss(logits: Tensor, lists: Sample) -> Tensor:
    """Returns the cross entropy of the true link in each list. A fitted logit
    is roughly the log of the chance that a candidate is the answer."""
    terms = logits + lists.log_count
    # The floor keeps denormal numbers, which are slow, out of the gradient.
    floor = terms.detach().amax(dim=1, keepdim=True) - 30
    log_total = terms.clamp(min=floor).logsumexp(dim=1)
    loss = log_total - logits[:, 0] + _NORMALISATION * log_total.square()
    return loss.mean()


def rank_loss(logits: Tensor, lists: Sample) -> Tensor:
    """Returns :func:`softmax_loss`, less a smooth reciprocal rank. That spends
    more of a small head on the first places."""
    ahead = (4 * (logits[:, 1:] - logits[:, :1])).clamp(min=-30).sigmoid()
    rank = 1 + (ahead * lists.log_count[:, 1:].exp()).sum(dim=1)
    return softmax_loss(logits, lists) - 10 * rank.reciprocal().mean()


def logistic_loss(odds: float = 1.0) -> Loss:
    """Returns the binary cross entropy in which negatives weigh ``odds`` times
    their count. A logit of 0 is even odds without that factor."""

    def loss(logits: Tensor, lists: Sample) -> Tensor:
        sign = torch.ones_like(logits[0].detach())
        sign[0] = -1
        weight = lists.log_count.exp()
        weight[:, 1:] *= odds
        wrong = ((logits - math.log(odds)) * sign).clamp(min=-30)
        return (F.softplus(wrong) * weight).sum() / len(logits)

    return loss


def joint_loss(logits: Tensor, lists: Sample) -> Tensor:
    """Returns the loss of lists that start with :obj:`ANSWERS` true links.

    A logistic loss makes the logits log odds, which compare across queries. A
    softmax ranks the near links against the near negatives. It leaves out the
    others, as the log of so few draws would understate them.
    """
    assert lists.weight is not None and lists.is_near is not None
    sign = torch.ones_like(logits[0].detach())
    sign[:ANSWERS] = -1
    count = lists.log_count.exp()
    weight = lists.weight[:, None]
    weight = count * weight.where(sign > 0, weight.sign())
    logistic = (F.softplus((logits * sign).clamp(min=-30)) * weight).sum()

    sizes = [ANSWERS, logits.size(1) - ANSWERS]
    links, others = logits.split(sizes, dim=1)
    is_link, count = (count * lists.is_near).split(sizes, dim=1)
    log_total = (
        (others.clamp(-30, 30).exp() * count).sum(dim=1, keepdim=True) + 1e-15
    ).log()
    ranking = (F.softplus((log_total - links).clamp(min=-30)) * is_link).sum()
    return (ranking + _LOGISTIC * logistic) / len(logits)


class Schedule(NamedTuple):
    """How a head is fitted."""

    #: The weight of the L2 penalty, against the sum of the losses.
    decay: float
    #: The most steps of L-BFGS, or with an ``lr`` the passes of Adam over the
    #: sample. A small sample gets more passes.
    steps: int
    #: The first learning rate. It falls to 0 in a straight line.
    lr: float | None = None
    loss: Loss = softmax_loss
    #: The hidden units read only so many of the first columns.
    hidden_columns: int | None = None
    #: Under L-BFGS, whether the linear weights must stay at 0 or above.
    nonnegative: bool = False


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """Shields a fit from the caller's autograd, inference and autocast."""
    with torch.inference_mode(False), torch.no_grad():
        with torch.autocast('cpu', enabled=False):
            yield


@fitting()
def fit_head(sample: Sample, prior: Head, schedule: Schedule) -> Head:
    """Returns the head that fits ``sample``, with random numbers of its own.

    The fit starts from ``prior``. With few lists it stays near that head, and
    with none it returns it. It works on standardised columns, and folds that
    into the result.
    """
    size = len(sample.columns)
    if size == 0:
        return prior
    prior = prior.to(sample.columns.dtype)
    some = sample.select(slice(None, None, 1 + size // 2048))
    std, mean = torch.std_mean(
        some.columns[some.log_count.isfinite()], 0, False
    )
    is_read = std > 0
    is_read[schedule.hidden_columns or len(std) :] = False
    std = std.clamp(min=0.1)

    def standardised(lists: Sample) -> Sample:
        return lists._replace(columns=(lists.columns - mean).div_(std))

    def logits(head: Head, lists: Sample) -> Tensor:
        found = lists.columns @ head.linear + head.bias
        if len(head.out) == 0:
            return found
        # The last row of the offsets is added to all others.
        own = slice(1) if len(head.offset) == 2 else lists.relation
        units = lists.columns @ (head.hidden * is_read[:, None])
        units += (head.offset[own] + head.offset[-1])[:, None]
        return found + units.relu_() @ head.out

    offset = prior.offset + mean @ prior.hidden
    start = Head(
        prior.bias + mean @ prior.linear,
        prior.linear * std,
        prior.hidden * std[:, None],
        torch.cat([offset, torch.zeros_like(offset[:1])]),
        prior.out,
    )
    totals = (logits(start, standardised(some)) + some.log_count).logsumexp(1)
    start.bias.sub_(totals[totals.isfinite()].mean())
    # All weights are views of one vector, so an optimiser makes few calls.
    centre = torch.cat([weight.flatten() for weight in start])
    sizes = [weight.numel() for weight in start]
    penalty = torch.full_like(centre, schedule.decay / size / 2)
    penalty[0] /= 100

    def unflatten(point: Tensor) -> Head:
        parts = zip(point.split(sizes), start, strict=True)
        return Head(*(part.view_as(weight) for part, weight in parts))

    def objective(point: Tensor, lists: Sample) -> Tensor:
        loss = schedule.loss(logits(unflatten(point), lists), lists)
        return loss + penalty @ (point - centre).square()

    generator = torch.Generator('cpu').manual_seed(0)
    point = centre.clone()
    if not prior.hidden.any():
        deviation = max(1, int(is_read.sum())) ** -0.5
        unflatten(point).hidden.normal_(std=deviation, generator=generator)
    with torch.enable_grad():
        if schedule.lr is None:
            whole = partial(objective, lists=standardised(sample))
            bounded = len(std) if schedule.nonnegative else 0
            point = _lbfgs(whole, point, schedule.steps, bounded)
        else:
            point = _adam(
                lambda x, rows: objective(
                    x, standardised(sample.select(rows))
                ),
                point,
                _batches(size, schedule.steps, generator),
                schedule.lr,
            )

    bias, linear, hidden, offset, out = unflatten(point.double())
    linear = linear / std
    hidden = hidden * is_read[:, None] / std[:, None]
    offset = offset[:-1] + offset[-1] - mean.double() @ hidden
    return Head(bias - mean.double() @ linear, linear, hidden, offset, out)


def _batches(
    size: int, epochs: int, generator: torch.Generator
) -> list[Tensor]:
    """Returns the lists of each step, for at least 200 steps."""
    steps = math.ceil(size / BATCH_SIZE)
    orders = (
        torch.randperm(size, generator=generator, device='cpu')
        for _ in range(max(epochs, math.ceil(200 / steps)))
    )
    return [batch for order in orders for batch in order.tensor_split(steps)]


def _adam(
    objective: Callable[[Tensor, Tensor], Tensor],
    point: Tensor,
    batches: list[Tensor],
    lr: float,
) -> Tensor:
    point = point.requires_grad_()
    optimizer = torch.optim.Adam([point], lr, (0.9, 0.99), 1e-6, fused=True)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]['lr'] = lr * (1 - step / len(batches))
        (point.grad,) = torch.autograd.grad(objective(point, batch), point)
        optimizer.step()
        point.data[point.abs() < 1e-12] = 0  # Denormal numbers are slow.
    return point.detach()


def _lbfgs(
    objective: Callable[[Tensor], Tensor],
    start: Tensor,
    steps: int,
    nonnegative: int,
) -> Tensor:
    """Minimises ``objective``. So many entries after the first, which is the
    bias, stay ``nonnegative``."""

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = start.new_tensor(values).requires_grad_()
        loss = objective(point)
        (gradient,) = torch.autograd.grad(loss, point)
        return loss.item(), gradient.double().numpy()

    bounds: list[tuple[float | None, None]] = [(None, None)] * len(start)
    bounds[1 : 1 + nonnegative] = [(0, None)] * nonnegative
    found = minimize(
        value_and_gradient,
        start.double().numpy(),
        jac=True,
        method='L-BFGS-B',
        bounds=bounds,
        options={'maxiter': steps, 'maxfun': steps},
    )
    return start.new_tensor(found.x)


def fit_mix(sample: Sample, loss: Loss) -> list[float]:
    """Returns a weight for each of the two columns of ``sample``, neither
    below 0, and an offset. With few lists, the weights stay near
    :obj:`START`."""
    columns = sample.columns.double()
    spread = columns.flatten(0, 1).std(dim=0).nan_to_num().clamp(min=1e-30)
    prior = Head.from_linear(spread * spread.new_tensor(START[:2]))
    schedule = Schedule(decay=0.1, steps=200, loss=loss, nonnegative=True)
    head = fit_head(sample._replace(columns=columns / spread), prior, schedule)
    return [*(head.linear / spread).tolist(), float(head.bias)]
