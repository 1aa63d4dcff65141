"""The rules that one triple fits, each with a path that shows it."""

from typing import NamedTuple

import torch

from ...kernels.rules import look_up
from ...kernels.torch_backend.rules import paths, shared_ends
from ...ops.rules import TypedGraph
from .counts import Counts, body_labels


class Fit(NamedTuple):
    """A rule, and a path from the triple's source to its target."""

    confidence: float
    support: int
    nodes: list[int]
    labels: list[int]
    #: For a rule of shared ends, the place of the shared node in the path.
    shared: int | None = None


def strongest(
    graph: TypedGraph, counts: Counts, i: int, r: int, j: int, k: int
) -> list[Fit]:
    """Returns the ``k`` most confident rules of the triple ``(i, r, j)``."""
    arcs, place, found = graph.arcs, graph.place, []
    for nodes, body in paths(arcs, place, i):
        # Of a rule's paths, the one through the rarest nodes says most.
        nodes, body = (x[nodes[:, -1] == j] for x in (nodes, body))
        order = arcs.degree[nodes].sum(dim=1).argsort(stable=True)
        order = order[body[order].argsort(stable=True)]
        sizes = body[order].unique_consecutive(return_counts=True)[1]
        first = order[sizes.cumsum(0) - sizes]
        key = 2 * r * place[0] + body[first]
        own = Counts(key, *(look_up(counts.key, x, key) for x in counts[1:]))
        labels = body_labels(key, place)[:, : nodes.size(1) - 1]
        columns = own.confidence, own.support, nodes[first], labels
        rows = zip(
            *(x[own.support > 0].tolist() for x in columns), strict=True
        )
        found += [Fit(*row) for row in rows]

    for a, label, b in (i, 2 * r, j), (j, 2 * r + 1, i):
        ends = shared_ends(
            arcs, place.new_tensor([a]), label, place.new_tensor([b])
        )
        back = arcs.label[arcs.group[ends.arc]]
        figures = ends.confidence[:, 0], ends.support
        columns = (
            *figures,
            back,
            torch.stack([arcs.to[ends.arc], ends.witness], 1),
        )
        for confidence, support, step, (end, other) in zip(
            *(x.tolist() for x in columns), strict=True
        ):
            if label == 2 * r:
                path = [i, end, other, j], [step ^ 1, step, label], 1
            else:
                path = [i, other, end, j], [2 * r, step ^ 1, step], 2
            found.append(Fit(confidence, support, *path))
    return sorted(found, key=lambda fit: -fit.confidence)[:k]
