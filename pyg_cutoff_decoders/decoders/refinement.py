"""Message passing over the graph that the embeddings imply."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.nn.inits import glorot

from ..inputs.checks import (
    check_count,
    check_device,
    check_embedding,
    check_number,
    check_width,
)
from ..inputs.indices import MAX_NODES
from ..ops.factors import full_dtype
from ..ops.refine import refine
from ..pickles import Portable


class GraphiteRefinement(Module, Portable):
    r"""The iterative refinement from the `"Graphite: Iterative Generative
    Modeling of Graphs" <https://arxiv.org/abs/1803.10459>`_ paper.

    .. math::
        \mathbf{\hat{A}} &= \mathbf{\hat{Z}} \mathbf{\hat{Z}}^{\top} +
        \mathbf{1} \mathbf{1}^{\top}, \qquad
        \mathbf{\bar{A}} = \mathbf{D}^{-1/2} \mathbf{\hat{A}} \mathbf{D}^{-1/2}

        \mathbf{H} &= \mathrm{ReLU}(\mathbf{\bar{A}} \mathbf{Z} \mathbf{W}_1) +
        \mathrm{ReLU}(\mathbf{\bar{A}} \mathbf{X} \mathbf{W}_2)

        \mathbf{Z} &\leftarrow (1 - \mathrm{mix}) \, \mathbf{Z} +
        \mathrm{mix} \cdot \mathbf{\bar{A}} \mathbf{H} \mathbf{W}_3

    :math:`\mathbf{\hat{Z}}` has the rows of :math:`\mathbf{Z}` at unit length,
    and :math:`\mathbf{D}` the row sums of :math:`\mathbf{\hat{A}}`. That
    matrix is never formed, so time and memory are linear in the nodes. It
    takes and returns :obj:`z` of shape :obj:`[N, channels]`.

    Args:
        channels (int): The width of :obj:`z`.
        hidden_channels (int, optional): The width of :math:`\mathbf{H}`.
            (default: :obj:`32`)
        in_channels (int, optional): The number of node features, if any.
            (default: :obj:`0`)
        num_iterations (int, optional): The rounds, which share their weights.
            (default: :obj:`1`)
        mix (float, optional): A round's share in the new :obj:`z`, from 0 to
            1. (default: :obj:`0.5`)
    """

    def __init__(
        self,
        channels: int,
        hidden_channels: int = 32,
        *,
        in_channels: int = 0,
        num_iterations: int = 1,
        mix: float = 0.5,
    ) -> None:
        super().__init__()
        self.channels = check_width(channels, 'channels')
        hidden = check_width(hidden_channels, 'hidden_channels')
        self.hidden_channels = hidden
        self.in_channels = check_count(
            in_channels, 'in_channels', 0, MAX_NODES
        )
        self.num_iterations = check_count(num_iterations, 'num_iterations', 0)
        self.mix = check_number(mix, 'mix', 0)
        if self.mix > 1:
            raise ValueError(f"'mix' must be from 0 to 1 (got {mix})")
        self.weight_z = Parameter(torch.empty(self.channels, hidden))
        weight_x = Parameter(torch.empty(self.in_channels, hidden))
        self.weight_x = weight_x if in_channels else None
        self.weight_out = Parameter(torch.empty(hidden, self.channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for weight in self.parameters():
            glorot(weight)

    def forward(
        self, z: Tensor, x: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        r"""Refines :obj:`z`, for any decoder to score.

        Args:
            z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
            x (torch.Tensor, optional): Dense or sparse features, of shape
                :obj:`[N, in_channels]`. (default: :obj:`None`)
            batch (torch.Tensor, optional): The graph of each node, of shape
                :obj:`[N]`. No message passes between two graphs.
                (default: :obj:`None`)

        Returns:
            A tensor with the shape and the dtype of :obj:`z`.
        """
        z = _check_z(z, self.channels)
        return self._refined(z, x, batch).to(z.dtype)

    def _refined(
        self, z: Tensor, x: Tensor | None, batch: Tensor | None
    ) -> Tensor:
        z = check_device(self.weight_z, 'weight', z)
        projected = _project(x, self.weight_x, z)
        w1, w3, rounds = self.weight_z, self.weight_out, self.num_iterations
        return refine(z, projected, batch, w1, w3, rounds, self.mix)

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.channels}, {self.hidden_channels}, '
            f'in_channels={self.in_channels}, '
            f'num_iterations={self.num_iterations}, mix={self.mix})'
        )


def _check_z(z: Tensor, channels: int) -> Tensor:
    if not torch.jit.is_scripting():
        _refuse_pair(z)
    return check_embedding(z, 'z', channels, False)


def _refuse_pair(z: Any) -> None:
    if isinstance(z, (tuple, list)):
        raise ValueError(
            "Graphite cannot take a bipartite 'z': it passes messages among "
            'one set of nodes, given as one tensor'
        )


def _project(
    x: Tensor | None, weight: Tensor | None, z: Tensor
) -> Tensor | None:
    if weight is None:
        if x is not None:
            raise ValueError(
                f"'x' has shape {list(x.shape)}, but the refinement was built "
                f'with in_channels=0; set it to the number of features'
            )
        return None
    if x is None:
        raise ValueError(
            f"'x' is missing, but the refinement was built with "
            f'in_channels={len(weight)}'
        )
    if not torch.jit.is_tracing():
        if list(x.shape) != [z.size(0), weight.size(0)]:
            raise ValueError(
                f"'x' must have shape [{len(z)}, {len(weight)}] (got "
                f'{list(x.shape)})'
            )
    dtype = full_dtype(z)
    return x.to(dtype) @ weight.to(dtype)


torch.fx.wrap('_check_z')
torch.fx.wrap('_project')
torch.fx.wrap('check_device')
torch.fx.wrap('refine')
