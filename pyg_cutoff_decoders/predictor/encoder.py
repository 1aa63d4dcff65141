"""The encoder of a stored predictor, which embeds its new links and nodes.

It is a linear layer with rows of one length (Ahn and Kim, 2021), and hops of
personalised PageRank. The nodes of a bipartite graph are in one range here,
with the sources first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..edges.edge_set import EdgeSet
from ..evidence.base import shift_of
from ..evidence.neighbours.scaling import FeatureMap, FeatureRows
from ..evidence.paths.layout import PathGraph
from ..evidence.sparse.matrix import Sparse
from ..inputs.embeddings import Embedding

# New links reach all embeddings up to this many links times channels, and
# also once their ends are more than this share of the graph's links.
_CHEAP = 2**22
_FEW = 0.02


def _grown(x: Tensor, old: EdgeSet, new: EdgeSet) -> Tensor:
    """Returns a copy of ``x`` with a row of zeros for each new node."""
    sides = x.split(list(old.shape)) if old.bipartite else [x]
    sizes = zip(sides, new.shape, strict=False)
    return torch.cat([F.pad(x, (0, 0, 0, n - len(x))) for x, n in sizes])


class Encoder(NamedTuple):
    """A trained encoder, on the CPU."""

    hops: int
    #: The share of a node's start that each hop gives back.
    restart: float
    #: The share of the channels that count negatively.
    negative: float
    #: A row is divided by its length to this power, and then scaled.
    power: float
    radius: float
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
        ptr, to = PathGraph.of(graph).steps[:2]
        scale = (ptr.diff() + 1).float().rsqrt()
        links = Sparse(ptr, to, scale[:0], len(h))
        links = links if nodes is None else links.rows(nodes)
        sums = links._replace(value=scale[links.column]).times(h)
        own = slice(None) if nodes is None else nodes
        start = self.start[own]
        if self.hops == 0:
            # A node without a vector takes the direction in which its
            # neighbours score highest, and the length of a typical vector.
            sums[:, h.size(1) - int(self.negative * h.size(1)) :] *= -1
            length = h[:: 1 + len(h) // 1000].norm(dim=1).mean()
            guess = F.normalize(sums) * length
            return start.where(start.any(dim=1, keepdim=True), guess)
        scale = scale[own, None]
        sums.addcmul_(h[own], scale).mul_(scale * (1 - self.restart))
        return sums.add_(start, alpha=self.restart)

    def update(
        self,
        z: Any,
        old: EdgeSet,
        new: EdgeSet,
        x: Sequence[FeatureRows | None],
    ) -> tuple['Encoder', Embedding]:
        """Embeds ``new``, which is ``old`` and then more. After a few links on
        a large graph, only their ends are embedded again."""
        source, target = new.edge_index[:, len(old) :]
        changed = [source, target + shift_of(new)]
        if new.shape != old.shape or any(x):
            start = _grown(self.start, old, new)
            for end, rows in enumerate(x):
                scaling = self.maps[end]
                weight = self.weights[end]
                if rows and scaling and weight is not None:
                    changed.append(rows.nodes + end * shift_of(new))
                    layer = Sparse.of(scaling.apply(rows)).times(weight)
                    start[changed[-1]] = 4 * F.normalize(layer)
            inner = _grown(self.inner, old, new)
            self = self._replace(start=start, inner=inner)
        nodes: Any = torch.cat(changed)
        is_cheap = len(new) * self.start.size(1) <= _CHEAP
        if is_cheap or len(nodes) > _FEW * len(new):
            inner = self.start
            for _ in range(self.hops - 1):
                inner = self._hop(new, inner, None)
            self = self._replace(inner=inner)
            nodes = None
        h = self._hop(new, self.inner, nodes)
        length = h.norm(dim=1, keepdim=True).clamp(min=1e-6)
        z = _grown(torch.cat(z) if old.bipartite else z, old, new)
        own = slice(None) if nodes is None else nodes.to(z.device)
        z[own] = (h * (self.radius * length**-self.power)).to(z.device)
        return self, z.split(list(new.shape)) if new.bipartite else z
