"""Negatives for held-out triples, under a sampled softmax."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...edges.keys import encode
from ...kernels.pairs import expand
from ..head import draw_negatives
from .term import RuleTerm

#: The negatives of each query.
NEGATIVES = 63
# The scores that are held at a time, unless one row has more.
_BAND = 1 << 20


class Sampler:
    """Draws the negatives of held-out triples.

    Args:
        known: The ``[3, E]`` triples that are no negatives.
        candidates: The first and the stop of the answers to each label.
        backend: The kernels that score the candidates.
    """

    def __init__(
        self, known: Tensor, candidates: Tensor, backend: str
    ) -> None:
        self.known, self.candidates, self.backend = known, candidates, backend
        self.generator = torch.Generator('cpu').manual_seed(0)
        nodes, labels, answers = _both_ends(known)
        self._asked, order = encode(nodes, labels, len(candidates)).sort()
        self._answers = answers[order]

    def shuffled(self, triples: Tensor) -> Tensor:
        """Returns the distinct ``triples`` in a random order."""
        triples = triples.unique(dim=1)
        return triples[
            :,
            torch.randperm(
                triples.size(1), generator=self.generator, device='cpu'
            ),
        ]

    def draw(
        self,
        term: RuleTerm,
        held: Tensor,
        rival: Callable[..., Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns each triple of ``held`` followed by its negatives, once for
        each end, and the corrections of :func:`draw_negatives`. A negative is
        likelier the higher ``term`` scores it, or ``rival`` if it is given."""
        n = term.graph.num_nodes
        queries, columns = _both_ends(held), torch.arange(n, device='cpu')
        order = encode(queries[1], queries[0], n).argsort(stable=True)
        queries = queries[:, order]
        answers = queries[2, :, None].repeat(1, 1 + NEGATIVES)
        log_count = torch.empty_like(answers[:, 1:], dtype=torch.float32)
        step = max(1, _BAND // n)
        for first in range(0, len(answers), step):
            part = slice(first, first + step)
            nodes, labels, _ = queries[:, part]
            start, stop = self.candidates[labels, :, None].unbind(1)
            competes = (columns >= start) & (columns < stop)
            key = encode(nodes, labels, len(self.candidates))
            row, at = expand(
                torch.searchsorted(self._asked, key),
                torch.searchsorted(self._asked, key, right=True),
            )
            competes[row, self._answers[at]] = False
            _, row, repeats = key.unique_consecutive(True, True)
            new = repeats.cumsum(0) - 1
            rows = term.rows(nodes[new], labels[new], self.backend)
            rough = _flattened(rows, competes[new])[row]
            if rival is not None:
                rough += _flattened(rival(nodes, labels, competes), competes)
            answers[part, 1:], log_count[part] = draw_negatives(
                rough, self.generator, NEGATIVES
            )
        # A column of padding repeats the true answer, which any decoder takes.
        answers[:, 1:] = answers[:, 1:].where(
            log_count.isfinite(), answers[:, :1]
        )
        nodes, labels = (x[:, None].expand_as(answers) for x in queries[:2])
        back = labels % 2 == 1
        triples = (
            answers.where(back, nodes),
            nodes.where(back, answers),
            labels // 2,
        )
        return torch.stack(triples).flatten(1), log_count


def _both_ends(triples: Tensor) -> Tensor:
    """Returns the node, label and answer of the queries at both ends."""
    i, j, r = triples
    return torch.cat(
        [torch.stack([i, 2 * r, j]), torch.stack([j, 2 * r + 1, i])], dim=1
    )


def _flattened(scores: Tensor, competes: Tensor) -> Tensor:
    """Returns weights that follow a softmax loosely, and leave none out."""
    scores = scores.float().nan_to_num_().masked_fill_(~competes, -1e30)
    scores -= scores.amax(dim=1, keepdim=True)
    return scores.mul_(0.75).clamp_(min=-9).exp_().mul_(competes)
