"""The encoder that ``fit_links`` trains: a linear layer with rows of one
length (Ahn and Kim, 2021), and hops of personalised PageRank.

The nodes of a bipartite graph are in one range here, with the sources first.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..inputs.embeddings import Embedding
from ..kernels.pairs import expand, offsets
from ..ops.paths import PathGraph
from .features import FeatureMap, Features, Rows

# New links reach all embeddings up to this many links times channels, and
# also once their ends are more than this share of the graph's links.
_CHEAP, _FEW = 2**22, 0.02


class Recipe(NamedTuple):
    """How to build and train one encoder."""

    #: Whether a node starts from its features, or from a vector of its own.
    features: bool
    width: int
    lr: float
    init_std: float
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

    def rescale(self, z: Tensor) -> Tensor:
        length = z.norm(dim=1, keepdim=True).clamp(min=1e-6)
        return z * (self.radius * length**-self.power)


def _sums(column: Tensor, ptr: Tensor, values: Any, dense: Tensor) -> Tensor:
    """Returns the product of a CSR matrix and a dense one."""
    return F.embedding_bag(
        column,
        dense.detach().contiguous(),
        ptr,
        mode='sum',
        per_sample_weights=values,
        include_last_offset=True,
    )


class Pattern:
    """The entries of a CSR matrix. A product takes their values, and neither
    it nor its gradient sorts anything. A ``symmetric`` one needs symmetric
    values."""

    def __init__(
        self, matrix: Any, device: torch.device, symmetric: bool = False
    ) -> None:
        def put(*arrays: np.ndarray) -> list[Tensor]:
            return [torch.from_numpy(x).to(device).long() for x in arrays]

        self.column, self.ptr = put(matrix.indices, matrix.indptr)
        self.turned = None
        if not symmetric:
            parts = np.arange(matrix.nnz), matrix.indices, matrix.indptr
            turned = csr_array(parts, matrix.shape).tocsc()
            self.turned = put(turned.indices, turned.indptr, turned.data)

    def times(self, values: Tensor, dense: Tensor) -> Tensor:
        return _Product.apply(self, values, dense)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, values: Tensor, dense: Tensor
    ) -> Tensor:
        ctx.pattern, ctx.values = pattern, values
        return _sums(pattern.column, pattern.ptr, values, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, values = ctx.pattern, ctx.values
        column, ptr = pattern.column, pattern.ptr
        if pattern.turned is not None:
            column, ptr, order = pattern.turned
            values = values.index_select(0, order)
        return None, None, _sums(column, ptr, values, grad)


def drop(x: Tensor, share: float, rng: torch.Generator | None) -> Tensor:
    if rng is None or share == 0:
        return x
    draws = torch.empty_like(x).uniform_(generator=rng)
    return x * draws.ge_(share).div_(1 - share)


class Layer:
    """The first layer on one side's features, which it holds on a device."""

    def __init__(self, x: Features, device: torch.device) -> None:
        self.dense = torch.from_numpy(x.dense).to(device)
        self.values = torch.from_numpy(x.sparse.data).to(device)
        self.pattern = Pattern(x.sparse, device)

    def __call__(
        self, weight: Tensor, share: float = 0, rng: Any = None
    ) -> Tensor:
        count = self.dense.size(1)
        if count == len(weight):
            return 4 * F.normalize(drop(self.dense, share, rng) @ weight)
        own = weight[count:] if count else weight
        out = self.pattern.times(drop(self.values, share, rng), own)
        if count:
            out = out.addmm(drop(self.dense, share, rng), weight[:count])
        return 4 * F.normalize(out)


def layout(graph: EdgeSet) -> PathGraph:
    """Returns each node's neighbours, which the paths have laid out too."""
    return PathGraph.of(graph, bool(graph.directed))


def by_side(z: Tensor, graph: EdgeSet) -> Embedding:
    n = graph.shape[0]
    return (z[:n], z[n:]) if graph.bipartite else z


def grown(x: Tensor, old: EdgeSet, new: EdgeSet) -> Tensor:
    """Returns a copy of ``x`` with a row of zeros for each new node."""
    sides = x.split(list(old.shape)) if old.bipartite else [x]
    parts = []
    for side, size in zip(sides, new.shape, strict=False):
        parts += [side, side.new_zeros(size - len(side), side.size(1))]
    return torch.cat(parts)


class Encoder(NamedTuple):
    """A trained encoder, with what it needs to embed new links and nodes."""

    recipe: Recipe
    #: For each side, the map and the weights of its features, or ``None``.
    maps: list[FeatureMap | None]
    weights: list[Tensor | None]
    #: Each node's vector before the hops. It is zero if the node has neither
    #: features nor a trained vector.
    start: Tensor
    #: The vectors before the last hop, as of the last pass over all nodes.
    inner: Tensor

    def _hop(self, graph: EdgeSet, h: Tensor, nodes: Tensor | None) -> Tensor:
        """Returns the rows ``nodes``, or all, of one hop from ``h``."""
        (ptr, to, *_), recipe = layout(graph).steps, self.recipe
        scale, own = (ptr.diff() + 1).float().rsqrt().to(h.device), slice(None)
        if nodes is not None:
            to = to[expand(ptr[nodes], ptr[nodes + 1])[1]]
            ptr, own = offsets(ptr.diff()[nodes]), nodes.to(h.device)  # type: ignore[assignment]
        to, ptr, start = to.to(h.device), ptr.to(h.device), self.start[own]
        sums = _sums(to, ptr.to(to.dtype), scale.index_select(0, to), h)
        if recipe.hops == 0:
            # A node without a vector takes the direction in which its
            # neighbours score highest, and the length of a typical vector.
            negative = int(recipe.negative * h.size(1))
            sums[:, h.size(1) - negative :] *= -1
            length = h[:: 1 + len(h) // 1000].norm(dim=1).mean()
            guess = F.normalize(sums) * length
            return start.where(start.any(dim=1, keepdim=True), guess)
        scale = scale[own, None]
        sums.addcmul_(h[own], scale).mul_(scale * (1 - recipe.restart))
        return sums.add_(start, alpha=recipe.restart)

    def embed(self, graph: EdgeSet) -> tuple['Encoder', Embedding]:
        """Passes over the whole graph."""
        inner = self.start
        for _ in range(self.recipe.hops - 1):
            inner = self._hop(graph, inner, None)
        z = self.recipe.rescale(self._hop(graph, inner, None))
        return self._replace(inner=inner), by_side(z, graph)

    def update(
        self, z: Any, old: EdgeSet, new: EdgeSet, x: list[Rows | None]
    ) -> tuple['Encoder', Embedding]:
        """Embeds ``new``, which is ``old`` and then more. After a few links on
        a large graph, only their ends are embedded again."""
        shift, self_ = layout(new).shift, self
        i, j = new.edge_index[:, len(old) :]
        changed = [i, j + shift]
        if new.shape != old.shape or any(x):
            start, inner = (grown(h, old, new) for h in self[3:])
            for end, rows in enumerate(x):
                scaling, weight = self.maps[end], self.weights[end]
                if rows and scaling and weight is not None:
                    layer = Layer(scaling.apply(rows), weight.device)
                    changed.append(nodes := rows.nodes + end * shift)
                    start[nodes] = layer(weight)
            self_ = self._replace(start=start, inner=inner)
        cheap = len(new) * self.start.size(1) <= _CHEAP
        if cheap or len(nodes := torch.cat(changed)) > _FEW * len(new):
            return self_.embed(new)
        z, nodes = torch.cat(z) if old.bipartite else z, nodes.unique()
        z = grown(z, old, new)
        z[nodes] = self.recipe.rescale(self_._hop(new, self_.inner, nodes))
        return self_, by_side(z, new)
