"""Scores of listed pairs and of whole rows, from any kind of decoder.

Everything here is in float64 and in evaluation mode, and takes no gradient.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import GAE

from ..inputs.devices import workplace
from ..ops.edge import score_edges
from ..ops.factors import multiply_out
from .relational import RelationalDecoder
from .replica import evaluating, in_float64, uncompiled
from .stock import as_factor_decoder, has_factors

# The pairs that a callable gets at once. Its hidden layers then stay small.
_CHUNK = 1 << 14
_CPU = torch.device('cpu')
# The ranges of probabilities, of percentages, of log-probabilities, of a tanh
# and of stars.
_SQUASHED = (0, 1), (0, 100), (-math.inf, 0), (-1, 1), (0, 5)


class Query(NamedTuple):
    """Nodes that each ask for their destinations, or with ``reverse`` for
    their sources. Each may ask under a relation, and at a time."""

    node: Tensor
    reverse: bool = False
    edge_type: Tensor | None = None
    time: Tensor | None = None

    def _map(self, change: Callable[[Tensor], Tensor]) -> 'Query':
        return Query._make(
            change(x) if isinstance(x, Tensor) else x for x in self
        )

    def select(self, rows: Tensor | slice) -> 'Query':
        return self._map(lambda x: x[rows])

    def cpu(self) -> 'Query':
        return self._map(Tensor.cpu)

    def pairs(self, nodes: Tensor) -> Tensor:
        """Returns the sources and the destinations of ``[Q, C]`` candidates,
        as ``[2, Q * C]``."""
        ends = [self.node[:, None].expand_as(nodes), nodes]
        return torch.stack(ends[::-1] if self.reverse else ends).flatten(1)

    def each(self, nodes: Tensor) -> tuple['Query', Tensor]:
        """Returns the same :meth:`pairs`, each as a query of its source with
        one candidate."""
        source, target = self.pairs(nodes)
        each = self._map(lambda x: x.repeat_interleave(nodes.size(1)))
        return each._replace(node=source, reverse=False), target[:, None]


class Scores:
    """A decoder together with its embeddings. A subclass implements
    :meth:`rows`, and either :meth:`listed` or :meth:`scores`."""

    def listed(
        self, index: Tensor, edge_type: Tensor | None, time: Tensor | None
    ) -> Tensor:
        """Returns the ``[E]`` scores of the pairs in ``index``."""
        query = Query(index[0], False, edge_type, time)
        return self.scores(query, index[1, :, None])[:, 0]

    def scores(self, query: Query, nodes: Tensor) -> Tensor:
        """Returns the scores of each query's ``[Q, C]`` candidates."""
        each = query.each(nodes)[0]
        found = self.listed(query.pairs(nodes), each.edge_type, each.time)
        return found.view(nodes.shape)

    def rows(self, query: Query, needed: Tensor) -> Tensor:
        """Returns the ``[Q, M]`` scores of all candidates. Entries outside the
        mask ``needed`` may hold any finite value."""
        raise NotImplementedError

    def check_logits(self) -> None:
        """Raises if the scores so far cannot be logits."""


def resolve(decoder: Any) -> Any:
    """Returns the decoder that ``decoder`` stands for, if it is one at all."""
    if getattr(decoder, '__func__', None) is GAE.decode:
        decoder = decoder.__self__.decoder
    decoder = uncompiled(decoder)
    if not callable(decoder) or isinstance(decoder, GAE):
        hint = "; pass 'model.decoder'" if hasattr(decoder, 'decoder') else ''
        raise TypeError(
            f"'decoder' must be a decoder, or a callable '(z, edge_index) -> "
            f"logits' (got '{type(decoder).__name__}'){hint}"
        )
    return decoder


def open_scores(
    decoder: Any, z: Any, batch: Any = None, device: torch.device = _CPU
) -> Scores:
    """Returns the scores of a decoder that holds no graph. ``device`` is as in
    :func:`home_of`."""
    if not has_factors(decoder):
        return CallableScores(decoder, z, device)
    if isinstance(decoder, RelationalDecoder):
        return _RelationScores(decoder, z)
    return FactorScores(as_factor_decoder(decoder), z, batch)


def _in_float64(decoder: Any, z: Any) -> tuple[Any, Tensor, Tensor | None]:
    src, dst = decoder.check_embeddings(z)
    dtype = torch.complex128 if src.is_complex() else torch.float64

    def convert(x: Tensor) -> Tensor:
        return x.detach().to(workplace(x.device)).to(dtype)

    twin = in_float64(decoder, src.device)
    return twin, convert(src), None if dst is None else convert(dst)


class FactorScores(Scores):
    """The scores of a decoder that has factors."""

    def __init__(self, decoder: Any, z: Any, batch: Any) -> None:
        decoder, src, dst = _in_float64(decoder, z)
        self.factors = decoder.pair_factors(src, dst, batch)
        self.sides, self.backend = multiply_out(self.factors), decoder.backend

    def listed(self, index: Tensor, *_: Any) -> Tensor:
        index = index.to(self.sides[0].device)
        return score_edges(self.factors, index, self.backend)

    def rows(self, query: Query, needed: Tensor) -> Tensor:
        own = self.sides[query.reverse]
        return own[query.node.to(own.device)] @ self.sides[not query.reverse].T


class _RelationScores(Scores):
    def __init__(self, decoder: Any, z: Any) -> None:
        self.decoder, self.src, self.dst = _in_float64(decoder, z)
        self.ends = self.src, self.src if self.dst is None else self.dst
        self.columns = [self.decoder.candidate_factors(x) for x in self.ends]

    def listed(self, index: Tensor, edge_type: Any, time: Any) -> Tensor:
        triples = torch.cat([index, edge_type[None]]).to(self.src.device)
        args = self.src, self.dst, triples, self.decoder.backend
        return self.decoder.triple_logits(*args)

    def rows(self, query: Query, needed: Tensor) -> Tensor:
        assert query.edge_type is not None
        own = self.ends[query.reverse][query.node.to(self.src.device)]
        types = query.edge_type.to(own.device)
        left = self.decoder.query_factors(own, types, query.reverse)
        return left @ self.columns[not query.reverse].T


def parameter_names(decoder: Any) -> list[str]:
    """Returns the names of a callable's parameters."""
    function = getattr(decoder, 'forward', decoder)
    if (schema := getattr(function, 'schema', None)) is not None:
        return [argument.name for argument in schema.arguments[1:]]
    return list(inspect.signature(function).parameters)


class Call:
    """Calls a decoder for its logits, in evaluation mode if it is a module."""

    def __init__(self, decoder: Any) -> None:
        scripted = torch.jit.ScriptModule, torch.fx.GraphModule
        if isinstance(decoder, Module) and not isinstance(decoder, scripted):
            decoder = evaluating(decoder)
        self.decoder = decoder
        takes_sigmoid = 'sigmoid' in parameter_names(decoder)
        self.options = {'sigmoid': False} if takes_sigmoid else {}

    def __call__(self, z: Any, index: Tensor, types: Tensor | None) -> Tensor:
        args = [index.contiguous()] + ([] if types is None else [types])
        out, count = self.decoder(z, *args, **self.options), index.size(1)
        if not isinstance(out, Tensor) or out.numel() != count:
            got = list(out.shape) if isinstance(out, Tensor) else type(out)
            raise ValueError(
                f"'decoder' must return a tensor with one score for each of "
                f'the {count} pairs that it is given (got {got})'
            )
        return out.reshape(-1)


class CallableScores(Scores):
    """The scores of a callable whose factors are unknown."""

    def __init__(
        self, decoder: Any, z: Any, device: torch.device = _CPU
    ) -> None:
        self.call = Call(decoder)
        self.z = z
        self.home = home_of(z, decoder, device)
        # The ranges that hold all scores so far, each with whether scores have
        # tied at its top.
        self._tied = dict.fromkeys(_SQUASHED, False)
        self._has_fractions = False

    def _scores(self, index: Tensor, types: Tensor | None) -> Tensor:
        found = []
        for first in range(0, index.size(1), _CHUNK):
            part = slice(first, first + _CHUNK)
            own = None if types is None else types[part].to(self.home)
            found.append(self.call(self.z, index[:, part].to(self.home), own))
        scores = torch.cat(found) if found else index.new_empty(0)
        if scores.isnan().any():
            raise ValueError(
                "'decoder' returned NaN, so pairs cannot be compared; check "
                'whether training has diverged'
            )
        return scores.detach().to(index.device)

    def _watch(self, scores: Tensor, index: Tensor, query: Tensor) -> Tensor:
        """Notes whether ``scores`` look like the output of a sigmoid that has
        rounded to its top twice in one ``query``."""
        if not scores.is_floating_point():
            self._tied.clear()
        for low, top in list(self._tied):
            if ((scores < low) | (scores > top)).any():
                del self._tied[low, top]
                continue
            self._has_fractions |= bool((scores != scores.round()).any())
            at_top = scores >= top * (1 - torch.finfo(scores.dtype).eps)
            near = query[at_top]
            # A negated distance or a cosine is rightly at its top between
            # equal rows.
            if low < 0 and len(near) > 1:
                near = near[~_have_equal_rows(self.z, index[:, at_top])]
            self._tied[low, top] |= len(near.unique()) < len(near)
        return scores.double()

    def check_logits(self) -> None:
        """Raises if all scores so far look like a saturated sigmoid's."""
        for (low, top), tied in self._tied.items():
            # Whole numbers up to 0 or to 100 are counts, which may tie.
            if tied and (top == 1 or self._has_fractions):
                cure = 'double' if top else 'subtract 1 from'
                raise ValueError(
                    f"'decoder' must return logits (got scores from {low} to "
                    f'{top}, of which several round to {top} and tie); leave '
                    f'out its sigmoid, or {cure} its scores if they are a '
                    f'true similarity'
                )

    def listed(self, index: Tensor, edge_type: Any, time: Any) -> Tensor:
        return self._watch(self._scores(index, edge_type), index, 0 * index[0])

    def rows(self, query: Query, needed: Tensor) -> Tensor:
        row, other = needed.nonzero().T
        each = query.select(row)
        index = each.pairs(other[:, None])
        scores = self._watch(self._scores(index, each.edge_type), index, row)
        return scores.new_zeros(needed.shape).masked_scatter_(needed, scores)


def _have_equal_rows(z: Any, index: Tensor) -> Tensor:
    """Returns whether the two ends of each pair have the same row of ``z``."""
    if not isinstance(z, Tensor) or z.dim() != 2 or (index >= len(z)).any():
        return torch.zeros_like(index[0], dtype=torch.bool)
    group = z.detach().unique(dim=0, return_inverse=True)[1].to(index.device)
    return group[index[0]] == group[index[1]]


def home_of(z: Any, decoder: Any, device: torch.device = _CPU) -> torch.device:
    """Returns the device of a callable's ``z``, or else of its parameters.

    A lambda around a model that holds its own embeddings shows neither. It
    gets its indices on ``device``, which is where its graph is.
    """
    held = list(z.values()) if isinstance(z, dict) else z
    held = list(held) if isinstance(held, (tuple, list)) else [held]
    module = getattr(decoder, '__self__', decoder)
    if isinstance(module, Module):
        held += module.parameters()
    return next((x.device for x in held if isinstance(x, Tensor)), device)
