"""Everything that a decoder gets in return for stating its factors."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.nn.inits import reset

from ..inputs.checks import check_edge_index, check_embedding
from ..ops.backend import check_backend
from ..ops.edge import explain_index_error, score_edges
from ..ops.factors import Factors, join, multiply_out

Embedding = Tensor | tuple[Tensor, Tensor]


class FactorDecoder(InnerProductDecoder):
    r"""The base class of decoders whose logits are a product of two thin
    matrices.

    A subclass implements :meth:`compute_factors` and states which of the
    attributes below hold. Everything else is derived, for :obj:`z` of shape
    :obj:`[N, channels]`.

    Args:
        channels (int, optional): The width that :obj:`z` must have. If set to
            :obj:`None`, any width is accepted. (default: :obj:`None`)
        backend (str, optional): :obj:`"auto"`, :obj:`"torch"`,
            :obj:`"numba"` or :obj:`"triton"`. A named backend runs or raises.
            (default: :obj:`"auto"`)
    """

    __constants__ = ['symmetric', 'row_wise', 'accepts_complex']

    #: Whether :obj:`logit(i, j) == logit(j, i)` for every :obj:`z`. A pair is
    #: then unordered, and functions over all pairs do half the work.
    symmetric: bool = False
    #: Whether a node's factors depend on its own row of :obj:`z` alone, and
    #: the weight, bias and cone on no row. Bipartite graphs and batches need
    #: this, and a few edges are then scored without touching every node.
    row_wise: bool = False
    #: Whether :obj:`z` may have a complex dtype.
    accepts_complex: bool = False
    #: Whether the factors are :obj:`z` itself, with a weight at most. Unused
    #: rows then cost nothing, and are not dropped before edges are scored.
    factors_in_place: bool = False

    def __init__(
        self, channels: int | None = None, *, backend: str = 'auto'
    ) -> None:
        super().__init__()
        self.channels = channels
        self.backend = check_backend(backend)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for child in self.children():
            reset(child)

    def compute_factors(self, z: Tensor) -> Factors:
        r"""States the logits of all pairs as :class:`Factors`.

        Args:
            z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        """
        raise NotImplementedError(
            "A 'FactorDecoder' must implement 'compute_factors(z)'"
        )

    def forward(
        self, z: Embedding, edge_index: Tensor, sigmoid: bool = True
    ) -> Tensor:
        r"""Decodes :obj:`z` into probabilities for the given node pairs.

        Args:
            z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings,
                of shape :obj:`[N, channels]`, or those of the sources and the
                destinations of a bipartite graph.
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, E]`.
            sigmoid (bool, optional): If set to :obj:`False`, returns logits.
                (default: :obj:`True`)

        Returns:
            A tensor of shape :obj:`[E]`, in the dtype of :obj:`z`.
        """
        return self._score(z, edge_index, sigmoid, None)

    def _score(
        self,
        z: Embedding,
        edge_index: Tensor,
        sigmoid: bool,
        batch: Tensor | None,
    ) -> Tensor:
        src, dst = self.check_embeddings(z)
        index = check_edge_index(edge_index, 'edge_index', src)
        if not torch.jit.is_scripting():
            if self.row_wise and not self.factors_in_place:
                src, dst, index = _keep_used_rows(src, dst, index)
        factors = self.pair_factors(src, dst, batch)
        logits = score_edges(factors, index, self.backend)
        return _edge_output(logits, src, sigmoid)

    def forward_all(self, z: Embedding, sigmoid: bool = True) -> Tensor:
        r"""Decodes :obj:`z` into a dense matrix of probabilities.

        Args:
            z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings,
                as in :meth:`forward`.
            sigmoid (bool, optional): If set to :obj:`False`, returns logits.
                (default: :obj:`True`)

        Returns:
            A tensor of shape :obj:`[N, N]`, or :obj:`[N_src, N_dst]`.
        """
        return self._score_all(z, sigmoid, None)

    def _score_all(
        self, z: Embedding, sigmoid: bool, batch: Tensor | None
    ) -> Tensor:
        src, dst = self.check_embeddings(z)
        return _dense_output(self.pair_factors(src, dst, batch), src, sigmoid)

    def factors(
        self, z: Embedding, batch: Any = None
    ) -> tuple[Tensor, Tensor]:
        r"""Returns plain matrices with :obj:`logits = left @ right.T`.

        For a maximum inner product search, index :obj:`right` and query with
        :obj:`left`.

        Args:
            z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings,
                as in :meth:`forward`.
            batch (torch.Tensor, optional): The graph of each node, of shape
                :obj:`[N]`. It does not change the factors of a
                :attr:`row_wise` decoder. (default: :obj:`None`)

        Returns:
            :obj:`left` of shape :obj:`[N, r]` and :obj:`right` of shape
            :obj:`[M, r]`, in float32, or float64 if :obj:`z` is.
        """
        src, dst = self.check_embeddings(z)
        return multiply_out(self.pair_factors(src, dst, batch))

    def check_embeddings(self, z: Embedding) -> tuple[Tensor, Tensor | None]:
        r"""Checks :obj:`z`, and returns its sources and its destinations.
        The latter are :obj:`None` unless :obj:`z` is a bipartite pair."""
        width, allow = self.channels, self.accepts_complex
        if not torch.jit.is_scripting():
            z = _check_pair(z)
        if isinstance(z, tuple):
            src = check_embedding(z[0], 'z[0]', width, allow)
            dst = check_embedding(z[1], 'z[1]', width, allow)
            return src, _check_sides(src, dst)
        return check_embedding(z, 'z', width, allow), None

    def _check_whole(self, dst: Tensor | None, batch: Tensor | None) -> None:
        batched = batch is not None
        if not self.row_wise and (batched or dst is not None):
            what = "'batch'" if batched else "a bipartite 'z'"
            raise ValueError(
                f'This decoder cannot take {what}, because it is not '
                f"'row_wise': it scores one whole graph, given as one tensor"
            )

    def pair_factors(
        self, src: Tensor, dst: Tensor | None, batch: Tensor | None = None
    ) -> Factors:
        r"""The :class:`Factors` of :obj:`src` against :obj:`dst`, as
        :meth:`check_embeddings` gives them. Every function calls this, and it
        calls :meth:`compute_factors` on each side. Override it if the factors
        depend on both sides, or on :obj:`batch`."""
        self._check_whole(dst, batch)
        factors = self.compute_factors(src)
        if dst is None:
            return factors
        return join(factors, self.compute_factors(dst))

    def extra_repr(self) -> str:
        return self._describe()

    def _describe(self, **options: tuple[Any, Any]) -> str:
        # Each option is (value, default), and shows if the two differ.
        options['backend'] = (self.backend, 'auto')
        shown = [f'{k}={v!r}' for k, (v, d) in options.items() if v != d]
        width = [] if self.channels is None else [str(self.channels)]
        return ', '.join(width + shown)


def _check_pair(z: Any) -> Any:
    if not isinstance(z, (tuple, list)):
        return z
    if len(z) != 2:
        raise ValueError(
            f"'z' must be a tensor or a pair '(z_src, z_dst)' (got a "
            f'sequence of {len(z)})'
        )
    return z[0], z[1]


def _check_sides(src: Tensor, dst: Tensor) -> Tensor:
    if src.device != dst.device or src.is_complex() != dst.is_complex():
        raise ValueError(
            f"The two sides of 'z' must be on one device, and both real or "
            f'both complex (got {src.dtype} on {src.device} and {dst.dtype} '
            f'on {dst.device})'
        )
    if not torch.jit.is_tracing() and src.size(1) != dst.size(1):
        raise ValueError(
            f"The two sides of 'z' must be equally wide (got {src.size(1)} "
            f'and {dst.size(1)} columns)'
        )
    return dst


def _keep_used_rows(
    src: Tensor, dst: Tensor | None, index: Tensor
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Drops the rows without an edge, if that is nearly all of them."""
    # A recorded graph must not depend on the sizes that it was recorded at.
    if (
        isinstance(src, torch.fx.Proxy)
        or isinstance(index, torch.fx.Proxy)
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
    ):
        return src, dst, index
    count, n = index.size(1), src.size(0)
    m = n if dst is None else dst.size(0)
    if 16 * count >= max(n, m) or max(n, m) < 1024:
        return src, dst, index
    try:
        if dst is None:
            ids = torch.arange(2 * count, device=index.device).view(2, count)
            return src[index.reshape(-1)], None, ids
        ids = torch.arange(count, device=index.device).expand(2, count)
        return src[index[0]], dst[index[1]], ids
    except IndexError:
        explain_index_error(index, n, m)
        raise


def _real_dtype(z: Tensor) -> torch.dtype:
    return torch.real(z).dtype if z.is_complex() else z.dtype


def _edge_output(logits: Tensor, z: Tensor, sigmoid: bool) -> Tensor:
    out = torch.sigmoid(logits) if sigmoid else logits
    if not torch.jit.is_scripting():
        # CUDA's autocast runs the stock decoder's sum in float32.
        if z.is_cuda and torch.is_autocast_enabled('cuda'):
            return out
    return out.to(_real_dtype(z))


def _dense_output(factors: Factors, z: Tensor, sigmoid: bool) -> Tensor:
    left, right = multiply_out(factors)
    logits = left @ right.t()
    out = torch.sigmoid(logits) if sigmoid else logits
    # Where autocast has picked the product's dtype, it stands.
    return out.to(_real_dtype(z)) if logits.dtype == left.dtype else out


# These branch on shapes or dtypes, so `torch.fx` records each as one call.
torch.fx.wrap('check_edge_index')
torch.fx.wrap('check_embedding')
torch.fx.wrap('score_edges')
torch.fx.wrap('_check_sides')
torch.fx.wrap('_dense_output')
torch.fx.wrap('_edge_output')
