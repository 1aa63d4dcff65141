"""The small network that turns the counts of a pair into its score.

The history term and the rule term both use it. It is a linear function of the
features plus one hidden layer. It is fitted on the CPU, under a softmax over
each query's true answer and a sample of the other candidates.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.backend import run_kernel

HIDDEN = 32
#: How many wrong candidates are drawn for each query of a fit.
NUM_NEGATIVES = 95

_BATCH_SIZE = 64
# A softmax ignores a constant that is added to all scores of a query. This
# weak penalty on the log of its denominator settles that constant, so that
# the scores of different queries can be compared.
NORMALISATION = 0.01


class Head(NamedTuple):
    """Scores the features ``x`` of a pair whose query is in group ``g`` as
    ``bias + x @ linear + relu(x @ hidden + offset[g]) @ out``.

    A fitted score is roughly the log of the chance that the candidate is the
    answer to its query. The weights take features as they are, because the
    fit folds its standardisation into them.
    """

    bias: Tensor  # []
    linear: Tensor  # [F]
    hidden: Tensor  # [F, HIDDEN]
    offset: Tensor  # [G, HIDDEN]
    out: Tensor  # [HIDDEN]

    @staticmethod
    def from_linear(linear: Tensor, num_groups: int = 1) -> 'Head':
        """Returns the head that scores ``x @ linear``."""
        return Head(
            linear.new_zeros(()),
            linear.clone(),
            linear.new_zeros(len(linear), HIDDEN),
            linear.new_zeros(num_groups, HIDDEN),
            linear.new_zeros(HIDDEN),
        )

    def to(self, like: Tensor) -> 'Head':
        """Returns the head with the dtype and the device of ``like``."""
        return Head(*(weight.to(like) for weight in self))

    def score(
        self, x: Tensor, group: Tensor | None = None, backend: str = 'auto'
    ) -> Tensor:
        """Returns the ``[Q, C]`` scores of ``[Q, C, F]`` features on the CPU,
        in their dtype. ``group`` has one entry for each query.

        Equal features in one group get exactly equal scores, wherever they
        stand and whatever the shape of ``x``.
        """
        if group is None:
            group = x.new_zeros(len(x), dtype=torch.long)
        head = self.to(x)
        return run_kernel(
            backend, x, 'head', lambda kernels: kernels.score(x, group, head)
        )


def draw_negatives(
    rough: Tensor, generator: torch.Generator, count: int = NUM_NEGATIVES
) -> tuple[Tensor, Tensor]:
    """Draws ``count`` distinct columns from each row of the ``[Q, M]`` weights
    ``rough``, by priority sampling (Duffield, Lund and Thorup, 2007).

    A column is drawn with a chance in proportion to its weight, up to 1. Give
    a weight of 0 to the true answer and to whatever does not compete with it.

    Returns the ``[Q, count]`` columns, and the log of the number of candidates
    that each stands for. That is ``-inf`` where a row has too few candidates.
    """
    missing = max(0, count + 1 - rough.size(1))
    weight = torch.nn.functional.pad(rough, (0, missing)) if missing else rough
    noise = torch.empty_like(weight).uniform_(1e-9, 1, generator=generator)
    priority, column = (weight / noise).topk(count + 1)
    column, threshold = column[:, :-1], priority[:, -1:]
    weight = weight.gather(1, column)
    log_count = (threshold / weight).clamp(min=1).log()
    drawn = weight > 0
    return column * drawn, log_count.where(drawn, -math.inf)


@torch.no_grad()
@torch.autocast('cpu', enabled=False)
def fit_head(
    x: Tensor,
    log_count: Tensor,
    group: Tensor | None = None,
    num_groups: int = 1,
    *,
    prior: Head | None = None,
    epochs: int = 12,
    decay: float = 2.0,
    lr: float = 0.02,
    backend: str = 'auto',
) -> Head:
    """Fits a float32 head with Adam. It uses its own random numbers.

    Args:
        x: The ``[Q, 1 + C, F]`` features of each query's true answer, followed
            by those of its negatives. They must all be finite.
        log_count: The ``[Q, C]`` corrections from :func:`draw_negatives`.
        group: The group of each query.
        num_groups: The number of groups.
        prior: The head that the fit starts from. With few queries it stays
            near that head, and with none it returns it.
        epochs: The passes over the queries. A small sample gets more.
        decay: The weight of the L2 penalty, against the sum of the losses.
        lr: The first learning rate. It falls to 0 in a straight line.
        backend: The kernels that score the prior.
    """
    x = x.float()
    num_queries, _, num_features = x.shape
    if prior is None:
        prior = Head.from_linear(x.new_zeros(num_features), num_groups)
    prior = prior.to(x)
    if num_queries == 0:
        return prior
    if group is None:
        group = x.new_zeros(num_queries, dtype=torch.long)
    log_count = torch.nn.functional.pad(log_count.to(x), (1, 0))

    every = slice(None, None, 1 + num_queries // 2048)
    sample = x[every][log_count[every].isfinite()]
    mean = sample.mean(dim=0)
    std = sample.std(dim=0, correction=0).clamp(min=0.1)

    # All weights are views of one vector, so a step of Adam is a few calls.
    # The last row of `shifts` is the offset that all groups share.
    sizes = [1, num_features, num_features * HIDDEN, HIDDEN]
    sizes.append((num_groups + 1) * HIDDEN)
    point = x.new_zeros(sum(sizes))
    bias, linear, hidden, out, shifts = point.split(sizes)
    hidden, shifts = hidden.view(-1, HIDDEN), shifts.view(-1, HIDDEN)
    linear.copy_(prior.linear * std)
    hidden.copy_(prior.hidden * std[:, None])
    shifts[:-1] = prior.offset + mean @ prior.hidden
    out.copy_(prior.out)
    centre = point.clone()
    penalty = torch.full_like(point, decay / num_queries)
    penalty[0] = 0
    generator = torch.Generator('cpu').manual_seed(0)
    if not hidden.any():
        hidden.normal_(std=num_features**-0.5, generator=generator)
    first = prior.score(x[every], group[every], backend) + log_count[every]
    bias += prior.bias + mean @ prior.linear - first.logsumexp(dim=1).mean()

    def gradient(batch: Tensor) -> Tensor:
        inputs = x.index_select(0, batch).sub_(mean).div_(std)
        offset = shifts[group[batch]] + shifts[-1]
        units = (inputs @ hidden).add_(offset[:, None]).relu_()
        scores = inputs @ linear + units @ out + bias + log_count[batch]
        log_total = scores.logsumexp(dim=1, keepdim=True)
        # The floor keeps denormal numbers, which are slow, out of the sums.
        slope = (scores - log_total).clamp_(min=-30).exp_()
        slope *= 1 + 2 * NORMALISATION * log_total.clamp(min=-20)
        slope[:, 0] -= 1
        slope /= len(batch)
        flat, inputs = slope.flatten(), inputs.flatten(0, 1)
        to_out = flat @ units.flatten(0, 1)
        to_units = units.sign_().mul_(slope[..., None])
        to_offset = to_units.sum(dim=1) * out
        to_shifts = torch.zeros_like(shifts)
        to_shifts.index_add_(0, group[batch], to_offset)
        to_shifts[-1] = to_offset.sum(dim=0)
        to_hidden = (inputs.T @ to_units.flatten(0, 1)) * out
        parts = flat.sum(), flat @ inputs, to_hidden, to_out, to_shifts
        return torch.cat([part.flatten() for part in parts])

    per_epoch = math.ceil(num_queries / _BATCH_SIZE)
    batches = [
        batch
        for _ in range(max(epochs, math.ceil(200 / per_epoch)))
        for batch in torch.randperm(
            num_queries, generator=generator, device='cpu'
        ).tensor_split(per_epoch)
    ]
    momentum, square = torch.zeros_like(point), torch.zeros_like(point)
    for step, batch in enumerate(batches):
        grad = gradient(batch).addcmul_(penalty, point - centre)
        momentum.lerp_(grad, 0.1)
        square.lerp_(grad * grad, 0.01)
        size = (square / (1 - 0.99 ** (step + 1))).sqrt_().add_(1e-6)
        point.addcdiv_(momentum, size, value=-lr * (1 - step / len(batches)))
        point.masked_fill_(point.abs() < 1e-12, 0)

    linear, hidden = linear / std, hidden / std[:, None]
    offset = shifts[:-1] + shifts[-1] - mean @ hidden
    return Head(bias[0] - mean @ linear, linear, hidden, offset, out.clone())
