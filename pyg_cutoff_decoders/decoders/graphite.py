import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..inputs.embeddings import Embedding
from ..ops.factors import Factors
from .base import FactorDecoder
from .refinement import GraphiteRefinement
from .stock import InnerProduct, as_factor_decoder


class GraphiteDecoder(FactorDecoder):
    r""":class:`GraphiteRefinement` without features, and then a decoder.

    It takes :obj:`z` of shape :obj:`[N, channels]`. Every score depends on
    every node of its graph, so several graphs need :obj:`batch`, and a
    bipartite :obj:`z` is refused.

    Args:
        channels (int): The width of :obj:`z`.
        hidden_channels, num_iterations, mix: See :class:`GraphiteRefinement`.
        decoder (FactorDecoder or InnerProductDecoder, optional): The last
            step. (default: the plain inner product)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: that of :obj:`decoder`)
    """

    def __init__(
        self,
        channels: int,
        hidden_channels: int = 32,
        *,
        decoder: InnerProductDecoder | None = None,
        num_iterations: int = 1,
        mix: float = 0.5,
        backend: str = 'auto',
    ) -> None:
        last = InnerProductDecoder() if decoder is None else decoder
        last = as_factor_decoder(last)
        last.refuse_sparse_term("'GraphiteDecoder'")
        refinement = GraphiteRefinement(
            channels, hidden_channels, num_iterations=num_iterations, mix=mix
        )
        if last.channels not in (None, channels):
            raise ValueError(
                f"'decoder' must be built with channels={channels}, the width "
                f'of the refined embeddings (got {last.channels})'
            )
        backend = last.backend if backend == 'auto' else backend
        super().__init__(refinement.channels, backend=backend)
        self.refinement, self.decoder = refinement, last
        self.symmetric = last.symmetric

    def compute_factors(self, z: Tensor) -> Factors:
        return self.pair_factors(z, None, None)

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        self._check_whole(dst, None)
        refined = self.refinement._refined(src, None, batch)
        return self.decoder.pair_factors(refined, None, batch)

    @torch.jit.unused
    def expect_odds(self, edges: Tensor, non_edges: Tensor) -> None:
        self.decoder.expect_odds(edges, non_edges)

    def forward(
        self,
        z: Embedding,
        edge_index: Tensor,
        sigmoid: bool = True,
        batch: Tensor | None = None,
    ) -> Tensor:
        r"""Works as :meth:`FactorDecoder.forward`. :obj:`batch`, of shape
        :obj:`[N]`, gives the graph of each node."""
        return self._score(z, edge_index, sigmoid, batch)

    def forward_all(
        self, z: Embedding, sigmoid: bool = True, batch: Tensor | None = None
    ) -> Tensor:
        r"""Works as :meth:`FactorDecoder.forward_all`. :obj:`batch`, of shape
        :obj:`[N]`, gives the graph of each node. Entries between two graphs
        then mean nothing."""
        return self._score_all(z, sigmoid, batch)

    def __repr__(self) -> str:
        refinement = self.refinement
        plain = isinstance(self.decoder, InnerProduct)
        options = self._describe(
            hidden_channels=(refinement.hidden_channels, 32),
            decoder=(None if plain else self.decoder, None),
            num_iterations=(refinement.num_iterations, 1),
            mix=(refinement.mix, 0.5),
        )
        return f'{type(self).__name__}({options})'
