"""The logit of any decoder, as evidence."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.relational import RelationalDecoder
from ..decoders.scores import FactorScores, Query, Scores, open_scores
from ..decoders.stock import has_factors
from ..edges.edge_set import EdgeSet
from .base import Evidence
from .head import Head


class Logits(Evidence):
    """One column: what a decoder that holds no graph makes of ``z``.

    Args:
        graph: The nodes, and any ``batch``.
        decoder: The decoder, which may be a callable.
        z: Its embeddings.
        typed: Whether it takes edge types.
        device: Where a callable gets its indices, if nothing else says.
    """

    names = ['embedding.logit']

    def __init__(
        self,
        graph: EdgeSet,
        decoder: Any,
        z: Any,
        typed: bool,
        device: torch.device,
    ) -> None:
        super().__init__(graph)
        self.decoder = decoder
        self.z = z
        self.typed = typed
        self.device = device

    def replace(self, **fields: Any) -> 'Logits':
        twin = super().replace(**fields)
        vars(twin).pop('source', None)
        return twin

    def _open(self) -> Scores:
        return open_scores(self.decoder, self.z, self.graph.batch, self.device)

    @cached_property
    def source(self) -> Scores:
        return self._open()

    def _asked(self, query: Query) -> Query:
        return query if self.typed else query._replace(edge_type=None)

    def columns(self, query: Query, nodes: Tensor) -> Tensor:
        return self.source.scores(self._asked(query), nodes).cpu()[..., None]

    def scores(self, query: Query, nodes: Tensor, head: Head) -> Tensor:
        if not head.is_linear:
            return super().scores(query, nodes, head)
        return self.columns(query, nodes)[..., 0] * head.linear + head.bias

    def rows(self, query: Query, head: Head, needed: Tensor | None) -> Tensor:
        if not head.is_linear:
            return super().rows(query, head, needed)
        if needed is None:
            shape = len(query.node), self.graph.shape[not query.reverse]
            needed = query.node.new_ones(shape, dtype=torch.bool)
        rows = self.source.rows(self._asked(query), needed).cpu()
        return rows.mul_(head.linear).add_(head.bias)

    def has_factors(self, head: Head) -> bool:
        typed = isinstance(self.decoder, RelationalDecoder)
        return head.is_linear and has_factors(self.decoder) and not typed

    def factors(self, head: Head) -> tuple[Tensor, Tensor]:
        source = self._open()  # Its copies in float64 are not kept.
        assert isinstance(source, FactorScores)
        left, right = source.sides
        if head.linear != 1:
            left = left * float(head.linear)
        if head.bias == 0:
            return left, right
        left = F.pad(left, (0, 1), value=float(head.bias))
        return left, F.pad(right, (0, 1), value=1)
