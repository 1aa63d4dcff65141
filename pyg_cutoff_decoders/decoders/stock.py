"""PyG's own decoder, seen as factors."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..inputs.embeddings import Embedding
from ..ops.factors import Factors
from .altered import alteration, refuse_altered
from .base import FactorDecoder
from .relational import RelationalDecoder
from .replica import uncompiled


class InnerProduct(FactorDecoder):
    symmetric = True
    row_wise = True
    factors_in_place = True

    def compute_factors(self, z: Tensor) -> Factors:
        return Factors(z)


def has_factors(decoder: Any) -> bool:
    """Returns whether ``decoder`` has factors, and they give its scores."""
    decoder = uncompiled(decoder)
    stock = type(decoder) is InnerProductDecoder
    ours = isinstance(decoder, (FactorDecoder, RelationalDecoder))
    return (stock or ours) and alteration(decoder) is None


def as_factor_decoder(decoder: Any) -> FactorDecoder:
    """Returns ``decoder`` itself, or the equal of the stock one."""
    decoder = uncompiled(decoder)
    if isinstance(decoder, FactorDecoder):
        return refuse_altered(decoder)
    # A subclass of the stock decoder could score anything.
    if type(decoder) is InnerProductDecoder:
        refuse_altered(decoder)
        return InnerProduct()
    if isinstance(decoder, RelationalDecoder):
        raise TypeError(
            "'decoder' must be one without edge types here (got a "
            "'RelationalDecoder'); pass 'decoder.relation(r)'"
        )
    hint = "; pass 'model.decoder'" if hasattr(decoder, 'decoder') else ''
    raise TypeError(
        f"'decoder' must be a 'FactorDecoder' or PyG's own "
        f"'InnerProductDecoder' (got '{type(decoder).__name__}', whose "
        f'factors are unknown){hint}'
    )


def factors(
    decoder: InnerProductDecoder, z: Embedding, batch: Any = None
) -> tuple[Tensor, Tensor]:
    r"""Calls :meth:`FactorDecoder.factors` on :obj:`z` and :obj:`batch`.
    :obj:`decoder` may also be PyG's own :class:`InnerProductDecoder`."""
    return as_factor_decoder(decoder).factors(z, batch)
