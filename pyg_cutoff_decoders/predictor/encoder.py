"""The encoder that ``fit_links`` trains."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.pairs import pointers


class Pattern:
    """The entries of a sparse matrix. A product takes their values, and
    neither it nor its gradient sorts them again."""

    def __init__(self, index: Tensor, shape: tuple[int, int]) -> None:
        self.index, self.shape, self.sides = index, shape, []
        for end in 0, 1:
            owner, order = index[end].sort(stable=True)
            ptr = pointers(owner, shape[end])
            self.sides.append((index[1 - end, order], ptr, order))

    def product(self, values: Tensor, dense: Tensor, side: int) -> Tensor:
        column, ptr, order = self.sides[side]
        return F.embedding_bag(
            column,
            dense.detach().contiguous(),
            ptr,
            mode='sum',
            per_sample_weights=values.index_select(0, order),
            include_last_offset=True,
        )

    def times(self, values: Tensor, dense: Tensor) -> Tensor:
        return _Product.apply(self, values, dense)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, values: Tensor, dense: Tensor
    ) -> Tensor:
        ctx.pattern, ctx.values = pattern, values
        return pattern.product(values, dense, 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.pattern.product(ctx.values, grad, 1)


class Features(NamedTuple):
    """A row for each node, as entries."""

    pattern: Pattern
    values: Tensor


def adjacency(edges: Tensor, n: int) -> Pattern:
    """The edges, then their reverses, then a loop for each node."""
    loops = torch.arange(n, device=edges.device).expand(2, n)
    return Pattern(torch.cat([edges, edges.flip(0), loops], dim=1), (n, n))


class Recipe(NamedTuple):
    """How to build and train one model."""

    #: Whether a node starts from its features, or from a vector of its own.
    features: bool
    width: int
    #: Of Adam, and the deviation of the first weights.
    rate: float
    spread: float
    #: The share of the edges that a step hides and predicts. At 0 it shows
    #: and predicts all.
    hidden: float
    #: The shares of the features, and of the result, that a step drops.
    dropout: tuple[float, float]
    hops: int
    #: The share of a node's start that each hop gives back.
    restart: float
    #: The share of the channels that count negatively.
    negative: float
    #: A row is divided by its length to this power, and then scaled.
    power: float
    radius: float
    #: The weights of the two losses.
    sampled: float
    softmax: float


def encode(
    recipe: Recipe,
    weight: Tensor,
    x: Features | None,
    graph: Pattern,
    shown: Tensor | None = None,
    rng: torch.Generator | None = None,
) -> Tensor:
    """A linear layer with rows of one length (Ahn and Kim, 2021), and hops of
    personalised PageRank over the edges that are ``shown``. With ``rng`` it
    is in training."""
    z = start = weight
    if recipe.features:
        assert x is not None
        values = _drop(x.values, recipe.dropout[0], rng)
        z = start = 4 * F.normalize(x.pattern.times(values, weight))
    if recipe.hops:
        values = _normalised(graph, shown) * (1 - recipe.restart)
        for _ in range(recipe.hops):
            z = graph.times(values, z).add(start, alpha=recipe.restart)
    z = _drop(z, recipe.dropout[1], rng)
    length = z.norm(dim=1, keepdim=True).clamp(min=1e-6)
    return z * (recipe.radius * length**-recipe.power)


def _normalised(graph: Pattern, shown: Tensor | None) -> Tensor:
    (i, j), n = graph.index, graph.shape[0]
    values = torch.ones_like(i, dtype=torch.float32)
    if shown is not None:
        values[: len(i) - n] = shown.repeat(2)
    scale = values.new_zeros(n).index_add_(0, i, values).rsqrt()
    return values * scale.index_select(0, i) * scale.index_select(0, j)


def _drop(x: Tensor, share: float, rng: torch.Generator | None) -> Tensor:
    if rng is None or share == 0:
        return x
    draws = torch.empty_like(x).uniform_(generator=rng)
    return x * draws.ge_(share).div_(1 - share)
