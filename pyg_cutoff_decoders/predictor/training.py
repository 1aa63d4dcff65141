"""The encoders that ``fit_links`` tries, and their training."""

import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, identity
from torch import Tensor

from ..decoders.cutoff import CutoffDecoder
from ..edges.edge_set import EdgeSet
from ..functional.sampled import sampled_loss
from ..functional.softmax import softmax_loss
from ..inputs.embeddings import Embedding
from .encoder import Encoder, Layer, Pattern, Recipe, by_side, drop, layout
from .features import FeatureMap, Features
from .model import ArcDecoder, Model

_SMOOTH = Recipe(
    features=True, width=256, lr=0.01, init_std=0.1, hidden=0.5,
    dropout=(0.7, 0.2), hops=3, restart=0.2, negative=0, power=0.5, radius=2,
    sampled=1, softmax=0.1,
)  # fmt: skip
_COSINE = _SMOOTH._replace(
    width=128, lr=0.03, dropout=(0.3, 0), power=1, radius=3, sampled=0,
    softmax=1,
)  # fmt: skip
RECIPES = {
    # Where the features say more than the paths do.
    'features': _SMOOTH,
    # Angles alone, which leave popularity to the paths.
    'cosine of features': _COSINE,
    'cosine of free vectors': _COSINE._replace(
        features=False, width=64, lr=0.3, init_std=1, hidden=0, restart=0.1,
        radius=2.5,
    ),
    # Where nodes join others that are unlike them.
    'signed free vectors': _SMOOTH._replace(
        features=False, lr=0.03, hidden=0, dropout=(0, 0.3), hops=0,
        negative=0.5, power=0, radius=1, softmax=0,
    ),
}  # fmt: skip

#: The most values in the embeddings of one step, and of the whole graph.
STEP_VALUES, MAX_VALUES = 2**23, 2**26
#: The most edges in a sampled loss.
MAX_EDGES = 50_000

#: For each side, its scaled features and their map, or ``None``.
Sides = list[tuple[FeatureMap, Features] | None]


class Inputs:
    """A graph and its features, laid out on a device for training."""

    def __init__(self, graph: EdgeSet, x: Sides, device: torch.device) -> None:
        self.graph, self.x, self.device = graph, x, device
        paths = layout(graph)
        ptr, to = (part.numpy() for part in paths.steps[:2])
        self.n, self.shift = len(ptr) - 1, paths.shift
        ones = np.ones(len(to), np.int8)
        self.matrix = csr_array((ones, to, ptr), (self.n, self.n))
        self.layers = [side and Layer(side[1], device) for side in x]
        self._laid_out: Any = None

    def _lay_out(self) -> tuple[Pattern, Tensor, Tensor]:
        """Returns the adjacency with loops, its rows, and the links."""
        if self._laid_out is None:
            loops = identity(self.n, np.int8, 'csr')
            pattern = Pattern(self.matrix + loops, self.device, True)
            row = torch.repeat_interleave(pattern.ptr.diff())
            links = layout(self.graph).arcs().to(self.device)
            self._laid_out = pattern, row, links
        return self._laid_out

    def sample(self, size: int, rng: Any) -> tuple['Inputs', list[Tensor]]:
        """Returns the subgraph of about ``size`` nodes, and those of each
        side. It has random nodes together with their neighbours."""
        order = torch.randperm(self.n, generator=rng, device=rng.device)
        seeds, ptr = order[:size].cpu().numpy(), self.matrix.indptr
        reach = (1 + ptr[seeds + 1] - ptr[seeds]).cumsum()
        seeds = seeds[: 1 + reach.searchsorted(size)]
        nodes = np.union1d(seeds, self.matrix[seeds].indices[:size])
        n = int(nodes.searchsorted(self.graph.shape[0]))
        ids = [nodes[:n], nodes[n:] - self.shift][: len(self.x)]
        ptr, to, way = (x.numpy() for x in layout(self.graph).steps[:3])
        arcs = csr_array((way, to, ptr), self.matrix.shape)[nodes][:, nodes]
        arcs = arcs.tocoo()
        index = np.stack([arcs.row, arcs.col - n * bool(self.shift)])
        graph = EdgeSet(
            index[:, arcs.data & 1 > 0],
            (n, len(nodes) - n) if self.shift else n,
            directed=self.graph.directed,
        )
        x: Sides = [
            side and (side[0], Features._make(part[own] for part in side[1]))
            for side, own in zip(self.x, ids, strict=True)
        ]
        rows = [torch.from_numpy(own).long().to(self.device) for own in ids]
        return Inputs(graph, x, self.device), rows

    def start(
        self, recipe: Recipe, weights: list[Tensor], rng: Any = None
    ) -> Tensor:
        """Returns each node's vector before the hops."""
        share, parts = recipe.dropout[0], []
        for layer, weight in zip(self.layers, weights, strict=True):
            if recipe.features and layer:
                weight = layer(weight, share, rng)
            elif recipe.features:
                kept = drop(weight.new_ones(len(weight), 1), share, rng)
                weight = 4 * F.normalize(weight * kept)
            parts.append(weight)
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def encode(
        self, recipe: Recipe, weights: list[Tensor], rng: Any
    ) -> tuple[Embedding, Tensor]:
        """Returns the embeddings in training, and the links to predict."""
        pattern, row, links = self._lay_out()
        z = start = self.start(recipe, weights, rng)
        values = torch.ones_like(row, dtype=torch.float32)
        if recipe.hidden:
            # The sum of two nodes' draws is the same in both directions.
            draws = start.new_empty(self.n).uniform_(generator=rng)

            def is_hidden(i: Tensor, j: Tensor) -> Tensor:
                total = draws.index_select(0, i) + draws.index_select(0, j)
                return total.frac_() < recipe.hidden

            hidden = is_hidden(row, pattern.column) & (row != pattern.column)
            values.masked_fill_(hidden, 0)
            links = links[:, is_hidden(links[0], links[1] + self.shift)]
        if recipe.hops:
            scale = values.new_zeros(self.n).index_add_(0, row, values).rsqrt()
            values *= scale.index_select(0, row) * (1 - recipe.restart)
            values *= scale.index_select(0, pattern.column)
        for _ in range(recipe.hops):
            z = pattern.times(values, z).add(start, alpha=recipe.restart)
        z = recipe.rescale(drop(z, recipe.dropout[1], rng))
        return by_side(z, self.graph), links

    def loss(
        self, recipe: Recipe, weights: list[Tensor], decoder: Any, rng: Any
    ) -> Tensor:
        def some(count: int, wanted: float) -> Tensor:
            draws = torch.rand(count, generator=rng, device=self.device)
            return draws * count < wanted

        (z, links), graph = self.encode(recipe, weights, rng), self.graph
        known, loss = graph.without_dislikes(False), weights[0].new_zeros(())
        if recipe.sampled:
            few = links
            if not (graph.directed or graph.bipartite):
                few = links[:, links[0] < links[1]]
            few = few[:, some(few.size(1), MAX_EDGES)]
            loss = recipe.sampled * sampled_loss(
                decoder, z, few, num_negatives=4, known=known, generator=rng
            )
        if recipe.softmax:
            rows = some(graph.shape[0], min(max(self.n // 16, 512), 2048))
            few = links[:, rows[links[0]]]
            loss = loss + recipe.softmax * softmax_loss(
                decoder, z, few, known=known, side='destination'
            )
        return loss


class Training:
    """One encoder in training. Its model has a running mean of the weights.

    A graph whose embeddings are too large for one step is trained on
    subgraphs, and a step then touches only their nodes' vectors.
    """

    def __init__(
        self, recipe: Recipe, inputs: Inputs, backend: str, rng: Any
    ) -> None:
        self.free = [not (recipe.features and side) for side in inputs.x]
        sizes = [
            n if free or not side else sum(x.shape[1] for x in side[1])
            for n, free, side in zip(
                inputs.graph.shape, self.free, inputs.x, strict=False
            )
        ]
        most = max(64, MAX_VALUES // max(inputs.n, *sizes) // 16 * 16)
        self.recipe = recipe = recipe._replace(width=min(recipe.width, most))
        self.inputs, self.rng, self.steps = inputs, rng, 0
        self.weights = [
            torch.empty(
                n, recipe.width, dtype=torch.float32, device=rng.device
            )
            .normal_(std=recipe.init_std, generator=rng)
            .requires_grad_()
            for n in sizes
        ]
        self.means = [weight.detach().clone() for weight in self.weights]
        directed = inputs.graph.directed and not inputs.graph.bipartite
        self.decoder = (ArcDecoder if directed else CutoffDecoder)(
            recipe.width,
            negative_channels=int(recipe.negative * recipe.width),
            backend=backend,
        ).to(self.means[0])
        #: The steps that it takes to visit each node about once.
        self.batches = max(1, inputs.n * recipe.width // STEP_VALUES)
        self.in_batches = self.batches > 1
        sparse: list[Tensor] = []
        dense: list[Tensor] = []
        for weight, free in zip(self.weights, self.free, strict=True):
            (sparse if free and self.in_batches else dense).append(weight)
        groups: Any = [{'params': self.decoder.parameters()}]
        groups += [{'params': dense, 'lr': recipe.lr}] * bool(dense)
        self.optimizers: Any = [torch.optim.Adam(groups, 0.01, fused=True)]
        if sparse:
            self.optimizers.append(torch.optim.SparseAdam(sparse, recipe.lr))

    def step(self) -> None:
        inputs, weights = self.inputs, self.weights
        if self.in_batches:
            size = STEP_VALUES // self.recipe.width
            inputs, rows = inputs.sample(size, self.rng)
            weights = [
                F.embedding(own, weight, sparse=True) if free else weight
                for own, weight, free in zip(
                    rows, weights, self.free, strict=True
                )
            ]
        inputs.loss(self.recipe, weights, self.decoder, self.rng).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.steps += 1
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.lerp_(weight.detach(), max(0.02, self.steps**-0.6))

    @torch.no_grad()
    def model(self) -> Model:
        inputs, means = self.inputs, [mean.clone() for mean in self.means]
        maps: Any = [None] * len(means)
        weights: Any = [None] * len(means)
        alone = torch.from_numpy(np.diff(inputs.matrix.indptr) == 0)
        for end, side in enumerate(inputs.x):
            if side and not self.free[end]:
                maps[end], weights[end] = side[0], means[end]
            else:  # Nothing has trained the vector of a node without links.
                means[end][alone[end * inputs.shift :][: len(means[end])]] = 0
        start = inputs.start(self.recipe, means)
        encoder = Encoder(self.recipe, maps, weights, start, start)
        encoder, z = encoder.embed(inputs.graph)
        return Model(copy.deepcopy(self.decoder).eval(), z, encoder)
