"""Why a pair has its logit."""

from dataclasses import dataclass
from typing import Any

import torch
from scipy.special import expit

from ..decoders.scores import Query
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
    #: A line about each node that is like one end, and linked to the other.
    alike: list[str]

    def __repr__(self) -> str:
        head = f'{self.source} and {self.target}: logit {self.logit:.2f}'
        if self.probability is not None:
            head += f', probability {self.probability:.3g}'
        shares = [f'{x:+7.2f}  {name}' for name, x in self.terms.items()]
        lines = [f'  {x}' for x in self.evidence + self.alike]
        return '\n'.join([head, *shares, *lines])


@torch.no_grad()
def explain(
    state: State, source: int, target: int, relation: int | None, k: int
) -> Explanation:
    """Explains a pair that is given by its indices."""
    scorer = state.model.scorer
    generator = torch.Generator('cpu').manual_seed(0)
    # The pair comes first. The median of the others is a typical pair.
    index = torch.randint(2**62, [2, 16], generator=generator, device='cpu')
    index %= index.new_tensor(state.graph.shape)[:, None]
    index[:, 0] = index.new_tensor([source, target])
    types = None if relation is None else torch.full_like(index[0], relation)
    query = Query(index[0], edge_type=types)
    if relation not in state.typical:
        rest = slice(1, None)
        others = scorer.columns(query.select(rest), index[1, rest, None])
        state.typical[relation] = others[:, 0].median(dim=0).values.double()
    pair = query.select(slice(1)), index[1, :1, None]
    columns = scorer.columns(*pair)[0, 0]
    usual, gains = scorer.shares(columns, state.typical[relation], relation)

    score = float(scorer.scores(*pair))
    points = index.new_tensor([usual, score], dtype=torch.float64)
    base, logit = (state.scale(points) if state.scale else points).tolist()
    # The map to probabilities may bend, so a gain is taken at its mean slope.
    slope = (logit - base) / (score - usual) if score != usual else 1.0
    reasons = scorer.reasons(source, target, relation, k) if k else []
    paths = [x for x in reasons if x.nodes][:k]
    return Explanation(
        state.names[0][source],
        state.names[1][target],
        logit,
        None if state.scale is None else float(expit(logit)),
        {'base rate': base} | {name: x * slope for name, x in gains.items()},
        [x.nodes for x in paths],
        [x.text for x in paths],
        [x.text for x in reasons if not x.nodes],
    )
