"""The rules that one triple fits, each with a path that shows it."""

from typing import NamedTuple

import torch

from ...edges.edge_set import EdgeSet
from ..base import Reason
from ..words import node_text, path_reason, relation_text
from .arrays import look_up
from .counts import Counts, body_labels
from .layout import TypedGraph
from .torch_backend import paths, shared_ends


class Match(NamedTuple):
    """A rule, and a path from the triple's source to its target."""

    confidence: float
    support: int
    nodes: list[int]
    labels: list[int]
    #: For a rule of shared ends, the place of the shared node in the path.
    shared: int | None = None


def strongest(
    graph: TypedGraph, counts: Counts, i: int, r: int, j: int, k: int
) -> list[Match]:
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
        kept = (x[own.support > 0].tolist() for x in columns)
        found += [Match(*row) for row in zip(*kept, strict=True)]

    for a, label, b in (i, 2 * r, j), (j, 2 * r + 1, i):
        own, answer = place.new_tensor([[a], [b]])
        ends = shared_ends(arcs, own, label, answer)
        back = arcs.label[arcs.group[ends.arc]]
        inner = torch.stack([arcs.to[ends.arc], ends.witness], dim=1)
        columns = ends.confidence[:, 0], ends.support, back, inner
        rows = zip(*(x.tolist() for x in columns), strict=True)
        for confidence, support, step, (end, other) in rows:
            if label == 2 * r:
                path = [i, end, other, j], [step ^ 1, step, label], 1
            else:
                path = [i, other, end, j], [2 * r, step ^ 1, step], 2
            found.append(Match(confidence, support, *path))
    return sorted(found, key=lambda match: -match.confidence)[:k]


def describe(graph: EdgeSet, match: Match) -> Reason:
    """Returns a rule and its path in words."""
    steps = []
    body = []
    for label in match.labels:
        relation = relation_text(graph, label // 2)
        steps.append(f'<-{relation}-' if label % 2 else f'-{relation}->')
        body.append(f'reverse of {relation}' if label % 2 else relation)
    rule = ', then '.join(body)
    if match.shared is not None:
        kind = 'sources' if match.shared == 1 else 'targets'
        shared = node_text(graph, match.nodes[match.shared])
        rule = f'{kind} that share {shared} are alike'
    figures = f'confidence {match.confidence:.2f}, support {match.support}'
    return path_reason(graph, match.nodes, steps, f'rule: {rule}; {figures}')
