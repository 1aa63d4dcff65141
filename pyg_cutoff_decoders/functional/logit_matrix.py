"""From a decoder and ``z`` to factors in the order of their pairs."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from ..decoders.base import FactorDecoder
from ..decoders.stock import as_factor_decoder
from ..ops.backend import check_backend
from ..pairs.space import PairSpace


class LogitMatrix:
    """A checked decoder, embeddings and batch."""

    def __init__(self, decoder: Any, z: Any, batch: Any, backend: str) -> None:
        self.decoder: FactorDecoder = as_factor_decoder(decoder)
        self.src, self.dst = self.decoder.check_embeddings(z)
        self.space = PairSpace(
            self.src, self.dst, batch, self.decoder.symmetric
        )
        self.batch = batch
        named = check_backend(backend) != 'auto'
        self.backend = backend if named else self.decoder.backend

    def _factors(
        self, decoder: FactorDecoder, src: Tensor, dst: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        z = src if dst is None else (src, dst)
        left, right = decoder.factors(z, self.batch)
        return self.space.src.arrange(left), self.space.dst.arrange(right)

    def factors(self) -> tuple[Tensor, Tensor]:
        """Differentiable factors, in at least float32."""
        return self._factors(self.decoder, self.src, self.dst)

    @torch.no_grad()
    def exact_factors(self) -> tuple[Tensor, Tensor]:
        """Finite factors, computed in float64 and in evaluation mode."""
        decoder = copy.deepcopy(self.decoder).double().eval()
        dtype = torch.complex128 if self.src.is_complex() else torch.float64
        dst = None if self.dst is None else self.dst.to(dtype)
        left, right = self._factors(decoder, self.src.to(dtype), dst)
        if not math.isfinite(left.norm() + right.norm()):
            sides = [self.src] if dst is None else [self.src, dst]
            where = "The decoder's factors hold"
            for side in sides:
                if len(bad := (~side.isfinite()).nonzero()) > 0:
                    where = f"Row {int(bad[0, 0])} of 'z' holds"
            raise ValueError(
                f'{where} NaN or infinity, so pairs cannot be compared; check '
                f'whether training has diverged'
            )
        return left, right
