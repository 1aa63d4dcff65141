"""Why a pair has its logit."""

from dataclasses import dataclass
from typing import Any

import torch
from scipy.special import expit
from torch import Tensor

from ..decoders.path import PathDecoder
from ..decoders.term import TermDecoder
from .frozen import Frozen
from .kinds import TERMS, Evidence, Words, term_of
from .model import Model, Popularity
from .state import State


@dataclass(frozen=True, repr=False)
class Explanation:
    r"""What :meth:`LinkPredictor.explain` returns. It prints readably."""

    #: The label of the source.
    source: Any
    #: The label of the destination.
    target: Any
    #: The logit of the pair.
    logit: float
    #: Its sigmoid, if the predictor came from :func:`fit_links`.
    probability: float | None
    #: Shares that add up to the logit. :obj:`"base rate"` is the logit of a
    #: typical pair, and each other share is what this pair has beyond that.
    terms: dict[str, float]
    #: The strongest paths, as tuples of labels from source to destination.
    #: On a directed graph a step may go against its arc.
    paths: list[tuple[Any, ...]]
    #: A line about each of those paths.
    evidence: list[str]

    def __repr__(self) -> str:
        head = f'{self.source} and {self.target}: logit {self.logit:.2f}'
        if self.probability is not None:
            head += f', probability {self.probability:.3g}'
        shares = [f'{x:+7.2f}  {name}' for name, x in self.terms.items()]
        return '\n'.join([head, *shares, *(f'  {x}' for x in self.evidence)])


def _counting(model: Model) -> list[TermDecoder]:
    """Returns the decoders that count on a graph."""
    if isinstance(model.decoder, Frozen):
        return Model(model.decoder.term).terms
    return model.terms


def _parts(
    state: State, index: Tensor, relation: int | None
) -> dict[str, Any]:
    """Returns the score of each pair, as parts that add up to it."""
    (matrix, space, _), model = state.ranker, state.model
    ends = index.to(space.device)
    links = [space.src.positions(ends[0]), space.dst.positions(ends[1])]
    types = None if relation is None else torch.full_like(index[0], relation)
    links += [] if types is None else [types.to(space.device)]
    rest, parts = matrix.scores(space, torch.stack(links)).cpu(), {}
    mix = 1.0
    for counting in _counting(model):
        if isinstance(model.decoder, Frozen):  # Its factors hold the rest.
            parts['paths'] = counting.sparse_logits(index)
            continue
        term = counting.term_logits(index, types).double()
        term = term * (mix * counting.scale)
        if isinstance(counting, PathDecoder) and not counting.heuristic:
            parts['paths'] = mix * counting.sparse_logits(index)
            parts['popularity'] = term - parts['paths']
        else:
            parts[term_of(counting) or 'counts'] = term
        mix *= counting.mix
    rest = rest - sum(parts.values())
    name = 'popularity' if isinstance(model.inner, Popularity) else 'embedding'
    if model.inner is None:  # Only the offset is left.
        name = [*parts][-1]
    return parts | {name: rest + parts.get(name, 0)}


@torch.no_grad()
def explain(
    state: State, source: int, target: int, relation: int | None, k: int
) -> Explanation:
    """Explains a pair that is given by its indices."""
    if relation not in state.typical:
        rng, shape = torch.Generator('cpu').manual_seed(0), state.graph.shape
        draws = torch.randint(2**62, [2, 15], generator=rng, device='cpu')
        found = _parts(
            state, draws % draws.new_tensor(shape)[:, None], relation
        )
        state.typical[relation] = {
            name: float(x.median()) for name, x in found.items()
        }
    typical = state.typical[relation]
    pair = torch.tensor([[source], [target]], device='cpu')
    gains = {
        name: float(x) - typical[name]
        for name, x in _parts(state, pair, relation).items()
    }
    usual, gain = sum(typical.values()), sum(gains.values())
    # The map to probabilities bends, so each gain is taken at its mean slope.
    points = pair.new_tensor([usual, usual + gain], dtype=torch.float64)
    base, logit = (state.scale(points) if state.scale else points).tolist()
    slope = (logit - base) / gain if gain else 1.0
    terms = {'base rate': base} | {k: x * slope for k, x in gains.items()}

    evidence: Evidence = []
    for counting in _counting(state.model):
        if (name := term_of(counting)) is not None and len(evidence) < k:
            args = counting, source, target, relation, k, Words(state.graph)
            shown = {nodes for nodes, _ in evidence}
            more = TERMS[name].evidence(*args)
            evidence = (evidence + [x for x in more if x[0] not in shown])[:k]
    return Explanation(
        state.names[0][source],
        state.names[1][target],
        logit,
        None if state.scale is None else float(expit(logit)),
        terms,
        [
            tuple(state.names[place % 2][x] for place, x in enumerate(nodes))
            for nodes, _ in evidence
        ],
        [line for _, line in evidence],
    )
