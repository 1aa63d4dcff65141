"""An encoder for data sets of graphs."""

from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, Sequential, SiLU
from torch_geometric.nn import SimpleConv
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj

from ..inputs.checks import check_count, check_width
from .encoders import Encoded


class ResidualEncoder(Module):
    r"""An encoder whose layers each add an MLP of a node and of the sum of
    its neighbours.

    .. math::
        \mathbf{h}_i \leftarrow \mathbf{h}_i + \mathrm{MLP} \Big(
        \bar{\mathbf{h}}_i \, \Vert \sum_{j \in \mathcal{N}(i)}
        \bar{\mathbf{h}}_j \Big), \qquad
        \bar{\mathbf{h}} = \mathrm{LayerNorm}(\mathbf{h})

    Unlike a GCN, it keeps a node's own features apart from its neighbours'.
    Use it after :class:`~pyg_cutoff_decoders.transforms.AddNodePositions`, to
    encode graphs that it was not trained on.

    Args:
        in_channels (int): The number of features.
        out_channels (int): The width of :obj:`z`, which has shape
            :obj:`[N, out_channels]`.
        hidden_channels (int, optional): The width of the layers.
            (default: :obj:`64`)
        num_layers (int, optional): The number of layers. (default: :obj:`3`)
        variational (bool, optional): If set to :obj:`True`, returns the
            :obj:`mu` and :obj:`logstd` that
            :class:`~torch_geometric.nn.models.VGAE` needs.
            (default: :obj:`False`)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        num_layers: int = 3,
        variational: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = check_width(in_channels, 'in_channels')
        self.out_channels = check_width(out_channels, 'out_channels')
        width = check_width(hidden_channels, 'hidden_channels')
        layers = range(check_count(num_layers, 'num_layers', 1))
        self.lin_in = Linear(self.in_channels, width)
        self.norms = ModuleList(LayerNorm(width) for _ in layers)
        self.conv = SimpleConv('sum', combine_root='cat')
        self.mlps = ModuleList(
            Sequential(Linear(2 * width, width), SiLU(), Linear(width, width))
            for _ in layers
        )
        self.norm_out = LayerNorm(width)
        self.lin_out = Linear(width, self.out_channels)
        self.lin_logstd = Linear(width, out_channels) if variational else None

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for child in self.children():
            reset(child)

    def forward(self, x: Tensor, edge_index: Adj) -> Encoded:
        r"""Encodes a graph, or a batch of graphs.

        Args:
            x (torch.Tensor): The features, of shape :obj:`[N, in_channels]`.
            edge_index (torch.Tensor): The edges, of shape :obj:`[2, E]`. An
                undirected graph lists both directions.
        """
        if x is None or x.dim() != 2 or x.size(1) != self.in_channels:
            raise ValueError(
                f"'x' must have shape [num_nodes, {self.in_channels}] (got "
                f'{x if x is None else list(x.shape)}); apply '
                f"'AddNodePositions', and count its columns in 'in_channels'"
            )
        h = self.lin_in(x.to(self.lin_in.weight.dtype))
        for norm, mlp in zip(self.norms, self.mlps, strict=True):
            h = h + mlp(self.conv(norm(h), edge_index))
        h = self.norm_out(h)
        if self.lin_logstd is None:
            return self.lin_out(h)
        return self.lin_out(h), self.lin_logstd(h)
