from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import pad

from ..edges.undirected import read_graph
from ..inputs.checks import check_count, check_number, check_width
from ..inputs.embeddings import Embedding
from ..kernels.copies import BIAS_COPIES, COPIES, bias_as_copies, from_copies
from ..ops.edge import dispatch, score_if_ready
from ..ops.factors import Factors, full_dtype
from .base import FactorDecoder
from .read_only import read_only
from .spectrum import negative_share

_STORED = 'weight_copies', 'cone_copies', 'bias_copies'
#: A bias cannot learn its way to log odds below this before an encoder dies.
_FAR = -2.0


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
    parameters, so an edit in place raises an error. Assign to them, as in
    :obj:`decoder.bias = -3.0`. That value is then the start, which
    :meth:`reset_parameters` restores and weight decay pulls toward.

    :func:`all_pairs_loss` with a numeric :obj:`pos_weight` can need a bias far
    below 0. If that loss takes the first step, and the bias was not assigned,
    the bias then jumps to the log odds of an edge.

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
            mode and with gradients enabled, each row of :obj:`z` gets Gaussian
            noise of this many times its own root mean square.
            (default: :obj:`0.0`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: :obj:`"auto"`)
    """

    __jit_unused_properties__ = ['weight', 'cone', 'bias']

    # Its metadata tells a checkpoint of this class from the stock decoder's.
    _version = 2

    symmetric = True
    row_wise = True
    # With noise too: a node must get one draw, however few edges are scored.
    factors_in_place = True

    start: Tensor
    _bias_assigned = False
    # Whether the last loss that stated its odds found the bias untrained.
    _bias_waits = False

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
        # The starts of the weights, the cone and the bias. The list outlives
        # what overwrites a buffer, such as `to_empty` or a checkpoint.
        self._start = _default_start(channels, negative)
        self.register_buffer('start', torch.empty(channels + 2))
        for name, wanted, shape in [
            ('weight_copies', learn_weight, (COPIES, channels)),
            ('cone_copies', cone, (COPIES,)),
            ('bias_copies', bias, (BIAS_COPIES,)),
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
        self.start.copy_(self.start.new_tensor(self._start))
        self._bias_waits = False

    @torch.jit.unused
    def expect_odds(self, edges: Tensor, non_edges: Tensor) -> None:
        # While the bias is too high, nearly all pairs push `z` to zero, and
        # Adam turns every ReLU of an encoder off within 15 steps. The jump
        # waits for the first step, so that a loss alone changes no score.
        copies = self.bias_copies
        if self._bias_assigned or type(copies) is not Parameter:
            return
        if not (torch.is_grad_enabled() and copies.requires_grad):
            return
        waited = self._bias_waits
        self._bias_waits = not copies.any()
        if waited and not self._bias_waits and self.start[-1] == 0:
            log_odds = float((edges.sum() / non_edges.sum()).log())
            if -torch.inf < log_odds < _FAR:
                # Another loss of this step may hold `start` for its backward.
                self.start.data[-1] = log_odds

    def compute_factors(self, z: Tensor) -> Factors:
        weight, cone, bias = self._values()
        return Factors(self._noisy(z), None, weight, None, None, bias, cone)

    def _noisy(self, z: Tensor) -> Tensor:
        if self.training and self.noise > 0 and torch.is_grad_enabled():
            # Detached: it regularises better as a constant of the step.
            length = torch.linalg.vector_norm(z.detach(), dim=1, keepdim=True)
            scale = length * (self.noise / z.size(1) ** 0.5)
            z = torch.addcmul(z, torch.randn_like(z), scale)
        return z

    def _values(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return from_copies(
            self.start, self.weight_copies, self.cone_copies, self.bias_copies
        )

    def forward(
        self, z: Embedding, edge_index: Tensor, sigmoid: bool = True
    ) -> Tensor:
        r"""See :meth:`FactorDecoder.forward`."""
        if not torch.jit.is_scripting():
            if type(sigmoid) is bool and not (self.training and self.noise):
                stored = self._stored()  # TorchScript cannot parse `:=`.
                if stored is not None:
                    start, held = stored
                    out = score_if_ready(
                        z, edge_index, start, held, sigmoid, self.backend
                    )
                    if out is not None:
                        return out
        return self._score(z, edge_index, sigmoid, None)

    @torch.jit.unused
    def _stored(self) -> Any:
        # A subclass or a pruning hook may compute other values from them.
        held, start = self._parameters, self._buffers.get('start')
        if type(self) is not CutoffDecoder or tuple(held) != _STORED:
            return None
        for x in held.values():  # FSDP may cast the parameters alone.
            if x is not None and start is not None:
                if x.dtype is not start.dtype or not x.is_contiguous():
                    return None
        return start, held.values()

    @torch.jit.unused
    def _score_stored(
        self, src: Any, dst: Any, index: Any, backend: str, sigmoid: bool
    ) -> Tensor | None:
        if not (isinstance(src, Tensor) and (stored := self._stored())):
            return None
        start, copies = stored
        if (start.dtype, start.device) != (full_dtype(src, dst), src.device):
            return None
        src, dst = self._noisy(src), dst if dst is None else self._noisy(dst)
        return dispatch(src, dst, copies, index, start, sigmoid, backend)

    @property
    def weight(self) -> Tensor:
        r"""The formula's weights, of shape :obj:`[channels]`."""
        return read_only(self._values()[0].clone())

    @weight.setter
    def weight(self, value: Tensor) -> None:
        self._assign('weight', slice(-2), value)

    @property
    def cone(self) -> Tensor:
        r"""The formula's cone, a scalar."""
        return self._scalar(self._values()[1])

    @cone.setter
    def cone(self, value: Tensor | float) -> None:
        self._assign('cone', slice(-2, -1), value)

    @property
    def bias(self) -> Tensor:
        r"""The formula's bias, a scalar."""
        return self._scalar(self._values()[2])

    @bias.setter
    def bias(self, value: Tensor | float) -> None:
        self._assign('bias', slice(-1, None), value)
        self._bias_assigned = True

    def _scalar(self, value: Tensor | None) -> Tensor:
        return read_only(self.start.new_zeros(()) if value is None else value)

    @torch.no_grad()
    def _assign(self, name: str, place: slice, value: Any) -> None:
        copies = getattr(self, f'{name}_copies')
        if copies is None and name != 'weight':
            raise ValueError(
                f"Cannot set '{name}' of a decoder built with {name}=False; "
                f'build it with {name}=True'
            )
        start = torch.tensor(self._start, dtype=torch.float64, device='cpu')
        start[place] = torch.as_tensor(value, dtype=start.dtype, device='cpu')
        self._start = start.tolist()
        self.start[place] = start[place].to(self.start)
        if copies is not None:
            copies.zero_()

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Any, *args: Any
    ) -> None:
        self._bias_waits = False
        if prefix + 'weight_start' in state:
            _upgrade(state, prefix)
        elif not any(key.startswith(prefix) for key in state):
            # A checkpoint of the stock decoder has no keys for it, and stands
            # for the plain inner product. So does one of an encoder alone, but
            # its metadata lists no decoder or lists ours.
            stock = metadata.get('version') == 1
            if self.negative_channels == 0 and (stock or self._is_plain()):
                for name, x in self.state_dict(prefix=prefix).items():
                    device = 'cpu' if x.is_meta else None
                    state[name] = torch.zeros_like(x, device=device)
                state[prefix + 'start'][:-2] = 1
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def _is_plain(self) -> bool:
        """Returns whether the decoder is still the plain inner product."""
        rest = self.start[:-2] - 1, self.start[-2:], *self.parameters()
        return self.start.is_meta or not any(x.any() for x in rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if 'weight_start' in self._buffers:
            stored = {**self._parameters, **self._buffers}
            _upgrade(stored, '')
            del self.weight_start
            self.register_buffer('start', stored['start'])
            if self.bias_copies is not None:
                self.bias_copies.data = stored['bias_copies']
            channels = len(self.start) - 2
            self._start = _default_start(channels, self.negative_channels)

    def extra_repr(self) -> str:
        return self._describe(
            negative_channels=(self.negative_channels, 0),
            cone=(self.cone_copies is not None, True),
            bias=(self.bias_copies is not None, True),
            learn_weight=(self.weight_copies is not None, True),
            noise=(self.noise, 0.0),
        )


def _default_start(channels: int, negative: int) -> list[float]:
    return [1.0] * (channels - negative) + [-1.0] * negative + [0.0, 0.0]


def _upgrade(state: dict[str, Any], prefix: str) -> None:
    """Rewrites what was stored up to release 0.2.0. Only the weights had a
    start then, and the bias was the sum of its copies over 30."""
    state[prefix + 'start'] = pad(state.pop(prefix + 'weight_start'), [0, 2])
    if (copies := state.get(prefix + 'bias_copies')) is not None:
        bias = copies.detach().cpu().double().sum() / 30
        state[prefix + 'bias_copies'] = bias_as_copies(bias, copies)
