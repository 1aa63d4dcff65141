"""The models that ``fit_links`` tries, and their training."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from ..decoders.cutoff import CutoffDecoder
from ..edges.edge_set import EdgeSet
from ..functional.sampled import sampled_loss
from ..functional.softmax import softmax_loss
from ..inputs.embeddings import Embedding
from ..ops.factors import Factors
from .encoder import Features, Recipe, adjacency, encode
from .reading import Graph

_SMOOTH = Recipe(
    features=True, width=256, rate=0.01, spread=0.1, hidden=0.5,
    dropout=(0.7, 0.2), hops=3, restart=0.2, negative=0, power=0.5, radius=2,
    sampled=1, softmax=0.1,
)  # fmt: skip
_COSINE = _SMOOTH._replace(
    width=128,
    rate=0.03,
    dropout=(0.3, 0),
    power=1,
    radius=3,
    sampled=0,
    softmax=1,
)
RECIPES = {
    # Where the features say more than the paths do.
    'features': _SMOOTH,
    # Angles alone, which leave popularity to the paths.
    'cosine of features': _COSINE,
    'cosine of free vectors': _COSINE._replace(
        features=False, width=64, rate=0.3, spread=1, hidden=0, restart=0.1,
        radius=2.5,
    ),
    # Where nodes join others that are unlike them.
    'signed free vectors': _SMOOTH._replace(
        features=False, rate=0.03, hidden=0, dropout=(0, 0.3), hops=0,
        negative=0.5, power=0, radius=1, softmax=0,
    ),
}  # fmt: skip

#: The most values in the embeddings, and the most edges in a sampled loss.
MAX_VALUES, MAX_EDGES = 2**24, 50_000


class _Arcs(CutoffDecoder):
    """A cutoff that maps the destination, and so sees directions."""

    symmetric = factors_in_place = False

    def __init__(self, channels: int, negative_channels: int) -> None:
        super().__init__(channels, negative_channels=negative_channels)
        self.turn = torch.nn.Parameter(torch.zeros(channels, channels))

    def compute_factors(self, z: Tensor) -> Factors:
        right = z + z @ self.turn * z.size(1) ** -0.5
        return super().compute_factors(z)._replace(right=right)


class Inputs:
    """A graph and its features, laid out for the encoder and the losses."""

    def __init__(self, graph: Graph, x: Features | None) -> None:
        self.graph, self.x = graph, x
        self.shift = graph.shape[0] * graph.bipartite
        self.n = self.shift + graph.shape[1]
        i, j = graph.edges
        self.adjacency = adjacency(torch.stack([i, j + self.shift]), self.n)
        self.known = EdgeSet(graph.edges, graph.size)
        #: The rows of a softmax.
        self.sources = min(max(self.n // 16, 512), 2048)

    def width(self, recipe: Recipe) -> int:
        rows = max(self.n, self.x.pattern.shape[1] if self.x else 0)
        return min(recipe.width, max(16, MAX_VALUES // rows // 16 * 16))

    def embed(
        self,
        recipe: Recipe,
        weight: Tensor,
        shown: Tensor | None = None,
        rng: torch.Generator | None = None,
    ) -> Embedding:
        z = encode(recipe, weight, self.x, self.adjacency, shown, rng)
        return (z[: self.shift], z[self.shift :]) if self.shift else z


class Model:
    """A recipe, with its weights and its decoder."""

    def __init__(
        self, recipe: Recipe, weight: Tensor, decoder: CutoffDecoder
    ) -> None:
        self.recipe, self.weight, self.decoder = recipe, weight, decoder

    def embed(self, inputs: Inputs) -> Embedding:
        return inputs.embed(self.recipe, self.weight)

    def copy(self) -> 'Model':
        return Model(
            self.recipe, self.weight.clone(), copy.deepcopy(self.decoder)
        )


def train(
    recipe: Recipe, inputs: Inputs, rng: torch.Generator
) -> Iterator[Model]:
    """Yields the model after each step, with a running mean as its weights."""
    graph, width = inputs.graph, inputs.width(recipe)
    edges, kind = graph.edges, _Arcs if graph.directed else CutoffDecoder
    rows = (
        inputs.x.pattern.shape[1] if recipe.features and inputs.x else inputs.n
    )
    weight = edges.new_empty(rows, width, dtype=torch.float32)
    weight.normal_(std=recipe.spread, generator=rng).requires_grad_()
    decoder = kind(width, negative_channels=int(recipe.negative * width)).to(
        weight
    )
    groups = [
        {'params': [weight], 'lr': recipe.rate},
        {'params': decoder.parameters()},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01, fused=True)
    model, steps = Model(recipe, weight.detach().clone(), decoder), 0

    def some(count: int, share: float) -> Tensor:
        return torch.rand(count, generator=rng, device=rng.device) < share

    while True:
        hidden = some(edges.size(1), recipe.hidden or 1)
        z = inputs.embed(
            recipe, weight, ~hidden if recipe.hidden else None, rng
        )
        links, loss = edges[:, hidden], weight.new_zeros(())
        if recipe.sampled:
            few = links[
                :, some(links.size(1), MAX_EDGES / (1 + links.size(1)))
            ]
            loss = recipe.sampled * sampled_loss(
                decoder,
                z,
                few,
                num_negatives=4,
                known=inputs.known,
                generator=rng,
            )
        if recipe.softmax:
            links, n = graph.arcs(links), graph.shape[0]
            few = links[:, some(n, inputs.sources / n)[links[0]]]
            loss = loss + recipe.softmax * softmax_loss(
                decoder, z, few, known=inputs.known, side='destination'
            )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        del z, loss
        steps += 1
        model.weight.lerp_(weight.detach(), max(0.02, steps**-0.6))
        yield model
