"""The scores of a callable whose factors are unknown."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..decoders.relational import MAX_RELATIONS
from ..decoders.replica import evaluating
from ..inputs.embeddings import check_pair
from ..kernels.pairs import Pairs, pointers
from ..ops.ranks import dense_places, live_pairs
from ..pairs.queries import Queries, turn
from ..pairs.space import PairSpace
from .logit_matrix import warn_if_twice

# The pairs of one call, and the scores that are held at a time.
_CHUNK, _HELD = 1 << 16, 1 << 21


class CallableMatrix:
    """What :class:`ExactMatrix` offers to an evaluation, from listed pairs."""

    def __init__(
        self, decoder: Any, z: Any, batch: Any, links: Any, edge_type: Any
    ) -> None:
        if not callable(decoder) or hasattr(decoder, 'encode'):
            hint = (
                "; pass 'model.decoder'" if hasattr(decoder, 'decoder') else ''
            )
            raise TypeError(
                f"'decoder' must be a decoder, or a callable '(z, edge_index) "
                f"-> scores' (got '{type(decoder).__name__}'){hint}"
            )
        pair = check_pair(z)
        src, dst = pair if isinstance(pair, tuple) else (z, None)
        if not all(
            isinstance(x, Tensor) for x in (src, src if dst is None else dst)
        ):
            raise TypeError(
                f"'z' must be a tensor with a row for each node, or a pair of "
                f'them (got {type(src).__name__})'
            )
        warn_if_twice(z)
        self.z, self.home = z, src.device
        self.dtype = torch.promote_types(src.real.dtype, torch.float32)
        self.decoder = evaluating(decoder) if _is_plain(decoder) else decoder
        # Probabilities would round to 1, and tie.
        self.options = (
            {'sigmoid': False} if _takes_sigmoid(self.decoder) else {}
        )
        relations = 0 if edge_type is None else _most_relations(src, dst)
        self.space = PairSpace(src, dst, batch, False, relations)
        if not self.space.has_loops:
            self.space.unordered = self._is_symmetric(links)

    def _is_symmetric(self, graph: Any) -> bool:
        links = self.space.listed(graph, 'edge_index')[:, :1024]
        a, b = self.scores(links), self.scores(turn(links))
        return bool(
            ((a == b) | ((a - b).abs() <= 1e-5 * a.abs().mean())).all()
        )

    def result(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).to(self.home)

    @torch.no_grad()
    def scores(self, links: Tensor) -> Tensor:
        found = []
        for chunk in self.space.ids(links).split(_CHUNK, dim=1):
            args = chunk[:2].contiguous(), *chunk[2:]
            out = self.decoder(self.z, *args, **self.options)
            count = chunk.size(1)
            if not isinstance(out, Tensor) or out.numel() != count:
                got = list(out.shape) if isinstance(out, Tensor) else type(out)
                raise ValueError(
                    f"'decoder' must return a tensor with one score for each "
                    f'of the {count} pairs that it is given (got {got})'
                )
            found.append(out.reshape(-1).to(self.space.device).double())
        if (scores := torch.cat(found)).isnan().any():
            raise ValueError(
                "'decoder' returned NaN, so pairs cannot be compared; check "
                'whether training has diverged'
            )
        return scores

    def places(
        self,
        queries: Queries,
        pairs: Pairs,
        among: Tensor | None,
        row: Tensor,
        column: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """See :meth:`ExactMatrix.places`."""
        m, ptr = queries.space.m, pointers(row, len(queries)).tolist()
        allowed = row.new_full([m], among is None, dtype=torch.bool)
        allowed[row[:0] if among is None else among] = True
        logits, places, step = [], [], max(1, _HELD // m)
        for first in range(0, len(queries), step):
            part = slice(first, min(first + step, len(queries)))
            links = slice(ptr[part.start], ptr[part.stop])
            i, j = row[links] - first, column[links]
            live = live_pairs(pairs.select(part), m) & allowed
            needed = live.clone()
            needed[i, j] = True
            query, other = needed.nonzero().T
            listed = queries.links(query + first, other)
            x = torch.zeros_like(live, dtype=torch.float64)
            x[query, other] = self.scores(
                turn(listed) if queries.space.is_reversed else listed
            )
            logits.append(x[i, j])
            places.append(dense_places(x, live, i, j))
        return torch.cat(logits), torch.cat(places, dim=1)


def _most_relations(src: Tensor, dst: Tensor | None) -> int:
    pairs = len(src) * len(src if dst is None else dst)
    return min(MAX_RELATIONS, 2**62 // max(1, pairs))


def _is_plain(decoder: Any) -> bool:
    return isinstance(decoder, Module) and not isinstance(
        decoder, (torch.jit.ScriptModule, torch.fx.GraphModule)
    )


def _takes_sigmoid(decoder: Any) -> bool:
    function = getattr(decoder, 'forward', decoder)
    if (schema := getattr(function, 'schema', None)) is not None:
        return any(argument.name == 'sigmoid' for argument in schema.arguments)
    return 'sigmoid' in inspect.signature(function).parameters
