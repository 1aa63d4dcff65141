"""A matrix C for each relation."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..inputs.checks import (
    check_choice,
    check_count,
    check_device,
    check_edge_index,
    check_width,
)
from ..inputs.embeddings import Embedding, split_embeddings
from ..inputs.indices import read_types
from ..kernels.torch_backend.edge import row_norm
from ..ops.backend import check_backend
from ..ops.edge import score_parts
from ..ops.factors import Factors, full_dtype
from ..pickles import Portable
from .base import FactorDecoder
from .output import edge_output

#: More are a mistake, such as a count of triples in their place.
MAX_RELATIONS = 10**6


class RelationalDecoder(Module, Portable):
    r"""A decoder of typed edges, with a matrix for each relation.

    .. math::
        \mathrm{logit}(i, r, j) = \mathbf{z}_i \mathbf{C}_r \mathbf{z}_j^{\top}
        - \mathrm{cone}_r \lVert \mathbf{z}_i \rVert \lVert \mathbf{z}_j \rVert

    It replaces the decoder of PyG's :obj:`rgcn_link_pred.py`, and loads its
    checkpoints. Like that one it returns **logits**. See :doc:`/relations`.

    Args:
        num_relations (int): The number of edge types.
        channels (int): The width of :obj:`z`.
        form (str, optional): :obj:`"diagonal"` is `DistMult
            <https://arxiv.org/abs/1412.6575>`_. :obj:`"complex"` is `ComplEx
            <https://arxiv.org/abs/1606.06357>`_, which tells a triple from its
            reverse, with :obj:`z` and :obj:`rel_emb` laid out as
            :obj:`[real | imaginary]`. (default: :obj:`"diagonal"`)
        cone (bool, optional): If set to :obj:`True`, learns a cutoff for each
            relation, which starts at 0. (default: :obj:`False`)
        backend (str, optional): See :class:`FactorDecoder`.
            (default: :obj:`"auto"`)
    """

    def __init__(
        self,
        num_relations: int,
        channels: int,
        *,
        form: str = 'diagonal',
        cone: bool = False,
        backend: str = 'auto',
    ) -> None:
        super().__init__()
        count = check_count(num_relations, 'num_relations', 1, MAX_RELATIONS)
        self.num_relations = count
        self.channels = check_width(channels, 'channels')
        check_choice(form, 'form', ('diagonal', 'complex'))
        if form == 'complex' and channels % 2:
            raise ValueError(
                f"'channels' must be even for form='complex', which lays them "
                f'out as [real | imaginary] (got {channels})'
            )
        if cone not in (True, False):
            raise TypeError(f"'cone' must be True or False (got {cone!r})")
        self.form, self.backend = form, check_backend(backend)
        self.rel_emb = Parameter(torch.empty(count, self.channels))
        self.cone = Parameter(torch.empty(count)) if cone else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        torch.nn.init.xavier_uniform_(self.rel_emb)
        if self.cone is not None:
            torch.nn.init.zeros_(self.cone)

    def forward(
        self,
        z: Embedding,
        edge_index: Tensor,
        edge_type: Tensor | None = None,
        sigmoid: bool = False,
    ) -> Tensor:
        r"""Scores triples, with no :obj:`[E, channels]` intermediate.

        Args:
            z, edge_index: See :meth:`FactorDecoder.forward`.
            edge_type (torch.Tensor or int): Their relations, of shape
                :obj:`[E]`, or one relation for all.
            sigmoid (bool, optional): If set to :obj:`True`, returns
                probabilities. (default: :obj:`False`)

        Returns:
            A tensor of shape :obj:`[E]`, in the dtype of :obj:`z`.
        """
        src, dst = self.check_embeddings(z)
        triples = _triples(edge_index, edge_type, src)
        logits = self.triple_logits(src, dst, triples, self.backend)
        return edge_output(logits, src, sigmoid)

    def relation(self, r: int) -> FactorDecoder:
        r"""One relation as an ordinary decoder, which shares the parameters.
        It is symmetric in the diagonal form, and returns probabilities unless
        told otherwise.

        Args:
            r (int): The relation.
        """
        return Relation(self, check_count(r, 'r', 0, self.num_relations - 1))

    def check_embeddings(self, z: Embedding) -> tuple[Tensor, Tensor | None]:
        r"""See :meth:`FactorDecoder.check_embeddings`."""
        src, dst = split_embeddings(z, self.channels, False)
        return check_device(self.rel_emb, 'rel_emb', src), dst

    def triple_logits(
        self, src: Tensor, dst: Tensor | None, triples: Tensor, backend: str
    ) -> Tensor:
        r"""Returns the logits of :obj:`[3, E]` sources, destinations and
        relations, in at least float32.

        :meta private:
        """
        weight, rest = self.rel_emb, (None, triples, backend)
        if self.form == 'diagonal':
            return score_parts(src, dst, weight, self.cone, *rest)
        # Two diagonal forms: against `dst`, and against its halves swapped.
        half = self.channels // 2
        real, imag = weight[:, :half], weight[:, half:]
        right = src if dst is None else dst
        swapped = torch.cat([right[:, half:], right[:, :half]], dim=1)
        same, across = torch.cat([real, real], 1), torch.cat([imag, -imag], 1)
        logits = score_parts(src, dst, same, self.cone, *rest)
        return logits + score_parts(src, swapped, across, None, *rest)

    def query_factors(
        self, z: Tensor, edge_type: Tensor, reverse: bool
    ) -> Tensor:
        r"""A row for each query, whose products with :meth:`candidate_factors`
        are the logits of its candidates.

        Args:
            z (torch.Tensor): The embedding of each query's node.
            edge_type (torch.Tensor): The relation of each query.
            reverse (bool): Whether the nodes are destinations.
        """
        z = z.to(full_dtype(z))
        weight = self.rel_emb.index_select(0, edge_type).to(z.dtype)
        if self.form == 'diagonal':
            rows = z * weight
        else:
            (a, b), (real, imag) = z.chunk(2, dim=1), weight.chunk(2, dim=1)
            imag = -imag if reverse else imag
            rows = torch.cat([a * real - b * imag, a * imag + b * real], dim=1)
        if self.cone is None:
            return rows
        cone = self.cone.index_select(0, edge_type).to(z.dtype)
        return torch.cat([rows, (row_norm(z) * -cone)[:, None]], dim=1)

    def candidate_factors(self, z: Tensor) -> Tensor:
        r"""A row for each candidate, whatever the relation.

        Args:
            z (torch.Tensor): The embeddings of the candidates.
        """
        z = z.to(full_dtype(z))
        if self.cone is None:
            return z
        return torch.cat([z, row_norm(z)[:, None]], dim=1)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any
    ) -> None:
        # A checkpoint without a cone stands for its start.
        stored = state_dict.get(prefix + 'rel_emb')
        if self.cone is not None and stored is not None:
            start = stored.new_zeros(self.cone.shape)
            state_dict.setdefault(prefix + 'cone', start)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        shown = [f'{self.num_relations}, {self.channels}']
        shown += [f'form={self.form!r}'] * (self.form != 'diagonal')
        shown += ['cone=True'] * (self.cone is not None)
        shown += [f'backend={self.backend!r}'] * (self.backend != 'auto')
        return ', '.join(shown)


class Relation(FactorDecoder):
    """What :meth:`RelationalDecoder.relation` returns."""

    row_wise = True

    def __init__(self, relations: RelationalDecoder, r: int) -> None:
        super().__init__(relations.channels, backend=relations.backend)
        self.relations, self.r = relations, r
        self.symmetric = self.factors_in_place = relations.form == 'diagonal'

    def compute_factors(self, z: Tensor) -> Factors:
        weight, cone = self.relations.rel_emb[self.r], self.relations.cone
        z = check_device(weight, 'rel_emb', z)
        if self.symmetric:
            own = None if cone is None else cone[self.r]
            return Factors(z, None, weight, None, None, None, own)
        types = _constant(z, self.r)
        left = self.relations.query_factors(z, types, False)
        return Factors(left, self.relations.candidate_factors(z))

    def extra_repr(self) -> str:
        return f'r={self.r}'


def _constant(z: Tensor, r: int) -> Tensor:
    return z.new_full([z.size(0)], r, dtype=torch.long)


def _triples(
    edge_index: Tensor, edge_type: Tensor | None, z: Tensor
) -> Tensor:
    index = check_edge_index(edge_index, 'edge_index', z)
    if not torch.jit.is_scripting():
        edge_type = read_types(edge_type, 'edge_type', index.size(1), z.device)
    if edge_type is None:
        raise TypeError("'edge_type' is missing")
    return torch.cat([index, edge_type.unsqueeze(0)])


# These branch on shapes or dtypes, so `torch.fx` records each as one call.
torch.fx.wrap('check_device')
torch.fx.wrap('edge_output')
torch.fx.wrap('score_parts')
torch.fx.wrap('_triples')
