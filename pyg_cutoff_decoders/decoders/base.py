"""Everything that a decoder gets in return for stating its factors."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.nn.inits import reset

from ..inputs.checks import check_edge_index
from ..inputs.embeddings import Embedding, split_embeddings
from ..ops.backend import check_backend
from ..ops.edge import keep_used_rows, score_edges
from ..ops.factors import Factors, full_dtype, join, multiply_out
from ..ops.sparse import SparseRows, dense_term, from_the_start
from ..pickles import Portable
from .altered import refuse_altered
from .output import dense_output, edge_dtype, edge_output
from .replica import evaluating


class FactorDecoder(InnerProductDecoder, Portable):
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

    __constants__ = [
        'symmetric',
        'row_wise',
        'accepts_complex',
        'has_sparse_term',
    ]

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
    #: Whether the class defines :meth:`sparse_logits` and :meth:`sparse_rows`.
    #: This is set for you.
    has_sparse_term: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if {'sparse_logits', 'sparse_rows'} & {*vars(cls)}:
            cls.has_sparse_term = vars(cls).get('has_sparse_term', True)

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

    def sparse_logits(self, edge_index: Tensor) -> Tensor:
        r"""The sparse term of listed pairs. A decoder that defines this and
        :meth:`sparse_rows` has logits that are its factors' plus that term.

        Args:
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, E]`, in
                range and not negative.

        Returns:
            A tensor of shape :obj:`[E]`.
        """
        raise NotImplementedError(
            "A decoder with a sparse term must implement 'sparse_logits'"
        )

    def sparse_rows(self, nodes: Tensor, transpose: bool) -> SparseRows:
        r"""The non-zero entries of the sparse term in the rows :obj:`nodes`.
        To bound its memory it may return only the first rows, at least one.

        Args:
            nodes (torch.Tensor): The sources, of shape :obj:`[Q]`.
            transpose (bool): If :obj:`True`, :obj:`nodes` are destinations,
                and their columns are wanted as rows.
        """
        raise NotImplementedError(
            "A decoder with a sparse term must implement 'sparse_rows'"
        )

    @torch.jit.unused
    def add_sparse_term(self, logits: Tensor, index: Tensor) -> Tensor:
        r"""Returns the factors' :obj:`logits` of pairs, plus any sparse term.

        :meta private:
        """
        if not self.has_sparse_term:
            return logits
        term = self.sparse_logits(index)
        if term.shape != logits.shape:
            raise ValueError(
                f"'sparse_logits' must return shape {list(logits.shape)}, one "
                f'value for each pair (got {list(term.shape)})'
            )
        return logits + term.to(logits)

    @torch.jit.unused
    def refuse_sparse_term(self, who: str) -> None:
        r"""Raises if there is a sparse term, which :obj:`who` would drop.

        :meta private:
        """
        if self.has_sparse_term:
            raise TypeError(
                f"{who} cannot see the sparse term of a '{type(self).__name__}"
                f"'; use 'sampled_loss', 'top_links', 'rank_links' or "
                f"'decode_edges', or leave the term out by passing the "
                f"decoder under it, as 'decoder.decoder'"
            )

    @torch.jit.unused
    def expect_odds(self, edges: Tensor, non_edges: Tensor) -> None:
        r"""Takes note of the total weights that a loss gives to the edges and
        to the non-edges of each graph.

        :meta private:
        """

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
        if self.has_sparse_term:
            index = from_the_start(index, src, dst)
        elif not torch.jit.is_scripting():
            if type(sigmoid) is bool and _keeps_precision(src, dst):
                args = src, dst, index, batch, self.backend
                return self.pair_logits(*args, sigmoid)
        logits = self.pair_logits(src, dst, index, batch, self.backend)
        return edge_output(logits, src, sigmoid)

    def pair_logits(
        self,
        src: Tensor,
        dst: Tensor | None,
        index: Tensor,
        batch: Tensor | None,
        backend: str,
        sigmoid: bool = False,
    ) -> Tensor:
        r"""Returns the logits of the pairs in :obj:`index`, in at least
        float32 and with any sparse term. The arguments must have been checked.
        Without a sparse term, the kernel can apply the :obj:`sigmoid` too.

        :meta private:
        """
        used = index
        if not torch.jit.is_scripting():
            if not torch.compiler.is_compiling():
                out = self._score_stored(src, dst, index, backend, sigmoid)
                if out is not None:
                    return out
            if self.row_wise and not self.factors_in_place:
                src, dst, used = keep_used_rows(src, dst, index)
        factors = self.pair_factors(src, dst, batch)
        logits = score_edges(factors, used, backend, sigmoid)
        if self.has_sparse_term:
            logits = self.add_sparse_term(logits, index)
        return logits

    @torch.jit.unused
    def _score_stored(
        self, src: Any, dst: Any, index: Any, backend: str, sigmoid: bool
    ) -> Tensor | None:
        """Scores pairs from the parameters as they are stored, if the class
        can. That saves the small operations that turn them into factors."""
        return None

    def forward_all(self, z: Embedding, sigmoid: bool = True) -> Tensor:
        r"""Decodes :obj:`z` into a dense matrix of probabilities.
        The arguments are those of :meth:`forward`.

        Returns:
            A tensor of shape :obj:`[N, N]`, or :obj:`[N_src, N_dst]`.
        """
        return self._score_all(z, sigmoid, None)

    def _score_all(
        self, z: Embedding, sigmoid: bool, batch: Tensor | None
    ) -> Tensor:
        src, dst = self.check_embeddings(z)
        parts = multiply_out(self.pair_factors(src, dst, batch))
        added: Tensor | None = None
        if self.has_sparse_term:
            added = self._dense_term(parts[0], parts[1])
        return dense_output(parts[0], parts[1], added, src, sigmoid)

    @torch.jit.unused
    def _dense_term(self, left: Tensor, right: Tensor) -> Tensor:
        return dense_term(lambda i: self.sparse_rows(i, False), left, right)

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
        if not torch.jit.is_scripting():
            self.refuse_sparse_term("'factors'")
            refuse_altered(self)
            noisy = (x for x in self.modules() if getattr(x, 'noise', 0))
            if any(x.training for x in noisy):
                return evaluating(self).factors(z, batch)
        src, dst = self.check_embeddings(z)
        return multiply_out(self.pair_factors(src, dst, batch))

    def check_embeddings(self, z: Embedding) -> tuple[Tensor, Tensor | None]:
        r"""Checks :obj:`z`, and returns its sources and its destinations.
        The latter are :obj:`None` unless :obj:`z` is a bipartite pair."""
        return split_embeddings(z, self.channels, self.accepts_complex)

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
        r"""Returns the :class:`Factors` of :obj:`src` against :obj:`dst`, as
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


def _keeps_precision(src: Any, dst: Any) -> bool:
    """Returns whether edge scores are returned in the dtype that a kernel
    uses."""
    return isinstance(src, Tensor) and edge_dtype(src) == full_dtype(src, dst)


# These branch on shapes or dtypes, so `torch.fx` records each as one call.
torch.fx.wrap('check_edge_index')
torch.fx.wrap('score_edges')
torch.fx.wrap('dense_output')
torch.fx.wrap('multiply_out')
torch.fx.wrap('edge_output')
