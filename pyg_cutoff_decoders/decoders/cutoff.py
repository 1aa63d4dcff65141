from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..edges.undirected import read_graph
from ..inputs.checks import check_count, check_number, check_width
from ..kernels.torch_backend.edge import from_copies
from ..ops.direct import direct_logits
from ..ops.factors import Factors
from .base import FactorDecoder
from .spectrum import negative_share

# The user's optimiser has one rate for everything, but the bias has to travel
# far before the encoder settles, and the cone and the weights diverge under
# SGD at the full rate. So each value is its start plus `s` times the sum of
# `m` stored copies. Adam then moves it at `s * m` times the rate and SGD at
# `s * s * m` times, with exact gradients, and weight decay pulls it home.
#
#     bias:          s = 1/30, m = 900    Adam 30, SGD 1
#     cone, weight:  s = 1/16, m = 16     Adam 1,  SGD 1/16
_BIAS_COPIES = 900
_COPIES = 16
_STORED = ('weight_copies', 'cone_copies', 'bias_copies')


class CutoffDecoder(FactorDecoder):
    r"""An inner product decoder with a learned cutoff, after the `"Sign Rank
    Limitations for Inner Product Graph Decoders"
    <https://arxiv.org/abs/2402.06662>`_ paper.

    .. math::
        \mathrm{logit}(i, j) = \sum_k \mathrm{weight}_k \, z_{ik} z_{jk}
        - \mathrm{cone} \cdot \lVert \mathbf{z}_i \rVert
        \lVert \mathbf{z}_j \rVert + \mathrm{bias}

    With the default arguments it starts as
    :class:`~torch_geometric.nn.models.InnerProductDecoder`, and loads that
    decoder's checkpoints. It takes :obj:`z` of shape :obj:`[N, channels]`.

    :attr:`weight`, :attr:`cone` and :attr:`bias` are computed from the stored
    parameters. Assign to them, as in :obj:`decoder.bias = -3.0`: an in-place
    edit changes only a temporary.

    Args:
        channels (int): The width of :obj:`z`.
        negative_channels (int, optional): How many of the last weights start
            at -1 and not at +1. (default: :obj:`0`)
        cone (bool, optional): If set to :obj:`False`, the cone stays zero.
            (default: :obj:`True`)
        bias (bool, optional): If set to :obj:`False`, the bias stays zero.
            (default: :obj:`True`)
        learn_weight (bool, optional): If set to :obj:`False`, the weights
            keep their start. (default: :obj:`True`)
        noise (float, optional): A regulariser for link prediction. In training
            mode, each row of :obj:`z` gets Gaussian noise of this many times
            its own root mean square. As with dropout, call :meth:`eval`
            before you predict. (default: :obj:`0.0`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: :obj:`"auto"`)
    """

    __jit_unused_properties__ = ['weight', 'cone', 'bias']

    symmetric = True
    row_wise = True
    # With noise too: a node must get one draw, however few edges are scored.
    factors_in_place = True

    def __init__(
        self,
        channels: int,
        *,
        negative_channels: int = 0,
        cone: bool = True,
        bias: bool = True,
        learn_weight: bool = True,
        noise: float = 0.0,
        backend: str = 'auto',
    ) -> None:
        channels = check_width(channels, 'channels')
        super().__init__(channels, backend=backend)
        negative = check_count(negative_channels, 'negative_channels', 0)
        if negative > channels:
            raise ValueError(
                f"'negative_channels' must be at most channels={channels} "
                f'(got {negative})'
            )
        self.negative_channels = negative
        self.noise = check_number(noise, 'noise', 0)
        self.register_buffer('weight_start', torch.empty(channels))
        for name, wanted, shape in [
            ('weight_copies', learn_weight, (_COPIES, channels)),
            ('cone_copies', cone, (_COPIES,)),
            ('bias_copies', bias, (_BIAS_COPIES,)),
        ]:
            if wanted not in (True, False):
                raise TypeError(
                    f"'cone', 'bias' and 'learn_weight' must be True or False "
                    f'(got {wanted!r}); set a value by assigning to it later'
                )
            value = Parameter(torch.empty(shape)) if wanted else None
            self.register_parameter(name, value)
        self.reset_parameters()

    @classmethod
    def from_graph(
        cls, edge_index: Any, channels: int, **kwargs: Any
    ) -> 'CutoffDecoder':
        r"""Returns a decoder with the arguments that suit link prediction on
        a graph.

        It has :obj:`noise=0.3`, and :obj:`negative_channels` by the negative
        end of the graph's spectrum: from none for a graph of communities, to
        a quarter of the channels for a bipartite one.

        Args:
            edge_index (torch.Tensor or Data): The *training* edges, of shape
                :obj:`[2, E]`, with all nodes numbered in one range. They are
                taken as undirected.
            channels (int): The width of :obj:`z`.
            **kwargs (optional): Further arguments of :class:`CutoffDecoder`.
                They win over the chosen ones.
        """
        channels = check_width(channels, 'channels')
        share = min(negative_share(read_graph(edge_index, None)[0]), 0.5)
        # A graph with a trace of a negative end is better off with none.
        negative = int(channels * share / 2 + 0.25)
        kwargs.setdefault('negative_channels', negative)
        kwargs.setdefault('noise', 0.3)
        return cls(channels, **kwargs)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for copies in self.parameters(recurse=False):
            torch.nn.init.zeros_(copies)
        self.weight_start.fill_(1.0)
        positive = len(self.weight_start) - self.negative_channels
        self.weight_start[positive:] = -1.0

    def compute_factors(self, z: Tensor) -> Factors:
        weight, cone, bias = self._values()
        if self.training and self.noise > 0:
            # Detached: it regularises better as a constant of the step.
            length = torch.linalg.vector_norm(z.detach(), dim=1, keepdim=True)
            scale = length * (self.noise / weight.size(0) ** 0.5)
            z = torch.addcmul(z, torch.randn_like(z), scale)
        return Factors(z, None, weight, None, None, bias, cone)

    def _values(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return from_copies(
            self.weight_start,
            self.weight_copies,
            self.cone_copies,
            self.bias_copies,
        )

    @torch.jit.unused
    def direct_logits(self, z: Any, edge_index: Any) -> Tensor | None:
        if type(self) is not CutoffDecoder or (
            self.training and self.noise > 0
        ):
            return None
        held = self._parameters  # An attribute of a module is slow to find.
        stored = self._buffers.get('weight_start'), *map(held.get, _STORED)
        return direct_logits(z, edge_index, stored, self.backend)

    @property
    def weight(self) -> Tensor:
        r"""The formula's weights, of shape :obj:`[channels]`."""
        return self._values()[0]

    @weight.setter
    def weight(self, value: Tensor) -> None:
        with torch.no_grad():
            self.weight_start.copy_(
                torch.as_tensor(value, device=self.weight_start.device)
            )
            if self.weight_copies is not None:
                self.weight_copies.zero_()

    @property
    def cone(self) -> Tensor:
        r"""The formula's cone, a scalar."""
        return self._or_zero(self._values()[1])

    @cone.setter
    def cone(self, value: Tensor | float) -> None:
        _fill(self.cone_copies, 'cone', value)

    @property
    def bias(self) -> Tensor:
        r"""The formula's bias, a scalar."""
        return self._or_zero(self._values()[2])

    @bias.setter
    def bias(self, value: Tensor | float) -> None:
        _fill(self.bias_copies, 'bias', value / 30.0)

    def _or_zero(self, value: Tensor | None) -> Tensor:
        return self.weight_start.new_zeros(()) if value is None else value

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any
    ) -> None:
        # A checkpoint of the stock decoder has no keys for it. It stands for
        # our start, unless that has negative channels.
        stock = not any(key.startswith(prefix) for key in state_dict)
        if stock and self.negative_channels == 0:
            for name in ('weight_start', *_STORED):
                if (value := getattr(self, name)) is None:
                    continue
                state_dict[prefix + name] = torch.full_like(
                    value,
                    1.0 if name == 'weight_start' else 0.0,
                    device='cpu' if value.is_meta else None,
                )
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return self._describe(
            negative_channels=(self.negative_channels, 0),
            cone=(self.cone_copies is not None, True),
            bias=(self.bias_copies is not None, True),
            learn_weight=(self.weight_copies is not None, True),
            noise=(self.noise, 0.0),
        )


def _fill(copies: Tensor | None, name: str, value: Tensor | float) -> None:
    if copies is None:
        raise ValueError(
            f"Cannot set '{name}' of a decoder built with {name}=False; "
            f'build it with {name}=True'
        )
    with torch.no_grad():
        copies.copy_(
            torch.as_tensor(value, dtype=copies.dtype, device=copies.device)
        )
