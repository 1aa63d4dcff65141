"""Two-layer GCNs, for a plain ``GAE`` or ``VGAE``."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.nn.inits import reset
from torch_geometric.utils import scatter

from ..decoders.multi_pivot import block_widths
from ..edges.edge_set import as_edge_set
from ..edges.keys import decode, encode, union
from ..inputs.checks import check_count, check_width
from ..inputs.indices import MAX_NODES

Encoded = Tensor | tuple[Tensor, Tensor]


class GCNEncoder(Module):
    r"""The encoder of the `"Sign Rank Limitations for Inner Product Graph
    Decoders" <https://arxiv.org/abs/2402.06662>`_ paper.

    .. math::
        \mathbf{Z} = \mathbf{A} \, \mathrm{ReLU}(\mathbf{A} \mathbf{X}
        \mathbf{W}_0) \, \mathbf{W}_1

    It returns :obj:`z` of shape :obj:`[N, out_channels]`.

    Args:
        in_channels (int): The number of features, or the number of nodes if
            there are none.
        hidden_channels (int): The paper's :math:`h_1`.
        out_channels (int): The width of :obj:`z`, the paper's :math:`h_2`.
        normalize (bool, optional): If set to :obj:`True`, :math:`\mathbf{A}`
            gets self-loops and is normalised as in
            :class:`~torch_geometric.nn.conv.GCNConv`. (default: :obj:`False`)
        variational (bool, optional): If set to :obj:`True`, a second
            :math:`\mathbf{W}_1` gives the :obj:`logstd` that
            :class:`~torch_geometric.nn.models.VGAE` needs.
            (default: :obj:`False`)
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        normalize: bool = False,
        variational: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = check_count(
            in_channels, 'in_channels', 1, MAX_NODES
        )
        hidden = check_width(hidden_channels, 'hidden_channels')
        self.hidden_channels = hidden
        self.out_channels = check_width(out_channels, 'out_channels')
        self.normalize, self.variational = normalize, variational
        self.weight_in = Parameter(torch.empty(self.in_channels, hidden))
        self.weight_out = Parameter(torch.empty(*self._out_shape()))
        logstd = torch.empty(hidden, self.out_channels)
        self.weight_logstd = Parameter(logstd) if variational else None
        self.reset_parameters()

    def _out_shape(self) -> tuple[int, int]:
        return self.hidden_channels, self.out_channels

    def _out_matrix(self) -> Tensor:
        return self.weight_out

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        # Not scaled by the input's width: a row of the identity has one entry.
        for weight in self.weight_in, self.weight_out:
            torch.nn.init.normal_(weight, std=self.hidden_channels**-0.5)
        if self.weight_logstd is not None:  # A hub's sum would overflow `exp`.
            torch.nn.init.zeros_(self.weight_logstd)

    def forward(self, x: Tensor | None, edge_index: Tensor) -> Encoded:
        r"""Encodes a graph.

        Args:
            x (torch.Tensor or None): Dense or sparse features, of shape
                :obj:`[N, in_channels]`. :obj:`None` stands for the identity,
                which is never built.
            edge_index (torch.Tensor): The edges, of shape :obj:`[2, E]`. As
                in PyG's layers, messages go from the first row to the second,
                so an undirected graph lists both directions. Repeats and
                self-loops are dropped.

        Returns:
            :obj:`z` of shape :obj:`[N, out_channels]`, or :obj:`mu` and
            :obj:`logstd` of that shape.
        """
        if x is not None and (x.dim() != 2 or x.size(1) != self.in_channels):
            raise ValueError(
                f"'x' must have shape [num_nodes, {self.in_channels}], or be "
                f'None for a graph of {self.in_channels} featureless nodes '
                f'(got {list(x.shape)})'
            )
        h: Tensor = self.weight_in
        h = h if x is None else x.to(h.dtype) @ h
        n = len(h)
        graph = as_edge_set(edge_index, 'edge_index').without_dislikes(False)
        graph.check_direction('edge_index')
        i, j = graph.index_within('edge_index', n, n, h.device)
        keys = union(encode(j, i, n)[i != j])
        index, weight = torch.stack(decode(keys, n)[::-1]), None
        if self.normalize:
            index, weight = gcn_norm(index, None, n, dtype=h.dtype)

        def propagate(h: Tensor) -> Tensor:
            sent = h.index_select(0, index[0])
            sent = sent if weight is None else sent * weight[:, None]
            return scatter(sent, index[1], dim_size=n)

        h = propagate(h).relu()
        z = propagate(h @ self._out_matrix())
        if self.weight_logstd is None:
            return z
        return z, propagate(h @ self.weight_logstd)

    def extra_repr(self) -> str:
        return (
            f'{self.in_channels}, {self.hidden_channels}, {self.out_channels}'
            f', normalize={self.normalize}, variational={self.variational}'
        )


class ComplexGCNEncoder(GCNEncoder):
    r""":class:`GCNEncoder` with complex weights, and with ReLU applied to the
    real and the imaginary part separately: the encoder of the paper's CGAE.

    It takes the same arguments. Widths count real numbers and must be even.
    :obj:`z` has shape :obj:`[N, out_channels]` and is laid out as
    :obj:`[real | imaginary]`, for
    :class:`~pyg_cutoff_decoders.ComplexInnerProductDecoder`. The variational
    form has a real :obj:`logstd` for each of those columns.
    """

    def _out_shape(self) -> tuple[int, int]:
        if self.hidden_channels % 2 or self.out_channels % 2:
            raise ValueError(
                f"'hidden_channels' and 'out_channels' must be even, as they "
                f'count real and imaginary parts (got {self.hidden_channels} '
                f'and {self.out_channels})'
            )
        return self.hidden_channels // 2, self.out_channels

    def _out_matrix(self) -> Tensor:
        # The features are real, so only this product mixes the two parts.
        real, imaginary = self.weight_out.chunk(2, dim=1)
        return torch.cat([self.weight_out, torch.cat([-imaginary, real], 1)])


class MultiPivotEncoder(Module):
    r"""One :class:`GCNEncoder` for each block of
    :class:`~pyg_cutoff_decoders.MultiPivotDecoder`, side by side: the encoder
    of the paper's mGAE. It is called like :class:`GCNEncoder`.

    Args:
        in_channels, hidden_channels, normalize, variational: Those of each
            :class:`GCNEncoder`.
        out_channels (int or List[int]): The width of :obj:`z`, which has shape
            :obj:`[N, out_channels]` and is split as the decoder splits it, or
            the blocks' widths.
        num_pivots (int, optional): The number of blocks. (default: :obj:`2`)
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int | Sequence[int],
        num_pivots: int = 2,
        *,
        normalize: bool = False,
        variational: bool = False,
    ) -> None:
        super().__init__()
        options = {'normalize': normalize, 'variational': variational}
        self.variational = variational
        self.encoders = ModuleList(
            GCNEncoder(in_channels, hidden_channels, width, **options)
            for width in block_widths(out_channels, num_pivots, 'out_channels')
        )

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        reset(self.encoders)

    def forward(self, x: Tensor | None, edge_index: Tensor) -> Encoded:
        r"""See :meth:`GCNEncoder.forward`."""
        blocks = [encoder(x, edge_index) for encoder in self.encoders]
        if not self.variational:
            return torch.cat(blocks, dim=1)
        mu, logstd = zip(*blocks, strict=True)
        return torch.cat(mu, dim=1), torch.cat(logstd, dim=1)
