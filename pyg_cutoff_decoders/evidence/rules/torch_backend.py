"""Rules in plain PyTorch and float64, which defines what the kernels give.

It lists every path, one source at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels.pairs import expand
from ..torch_backend import score
from .arrays import FAMILY, GAIN, SMOOTHING, Arcs, RuleTable, look_up


def _arcs_from(arcs: Arcs, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each arc out of ``nodes`` as the place of its node in that list,
    its own index, and its label."""
    ptr = arcs.node_ptr
    owner, arc = expand(arcs.run_ptr[ptr[nodes]], arcs.run_ptr[ptr[nodes + 1]])
    return owner, arc, arcs.label[arcs.group[arc]] ^ 1


def _run_of(arcs: Arcs, nodes: Tensor, label: int) -> tuple[Tensor, Tensor]:
    """Returns the first and the stop of each node's arcs with ``label``."""
    runs = arcs.by_label[arcs.label_ptr[label] : arcs.label_ptr[label + 1]]
    bounds = arcs.run_ptr[runs], arcs.run_ptr[runs + 1]
    start, stop = (look_up(arcs.node[runs], x, nodes) for x in bounds)
    return start, stop


def paths(
    arcs: Arcs, place: Tensor, source: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the simple paths from ``source`` of each length, as ``[P, length
    + 1]`` nodes and the key of each path's body."""
    nodes, body = place.new_tensor([[source]]), place.new_zeros(1)
    for length in range(1, len(place)):
        allowed = (arcs.inner[nodes[:, 1:]] >= length).all(dim=1)
        allowed &= arcs.outer[source] >= length
        nodes, body = nodes[allowed], body[allowed]
        owner, arc, label = _arcs_from(arcs, nodes[:, -1])
        nodes = torch.cat([nodes[owner], arcs.to[arc, None]], dim=1)
        simple = (nodes[:, :-1] != nodes[:, -1:]).all(dim=1)
        nodes = nodes[simple]
        body = (body[owner] + (label + 1) * place[length])[simple]
        ends = arcs.outer[nodes[:, -1]] >= length
        yield nodes[ends], body[ends]


def _pairs(
    nodes: Tensor, body: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the body and the end of each distinct such pair among some
    paths, and the pair of each path."""
    bodies, index = body.unique(return_inverse=True)
    pairs, pair = (index * n + nodes[:, -1]).unique(return_inverse=True)
    return bodies[pairs // n], pairs % n, pair


def supports(arcs: Arcs, place: Tensor, sources: Tensor) -> Tensor:
    """Lists the key of a rule for each pair from ``sources`` that has both its
    body and its head."""
    found = [place[:0]]
    for source in sources.tolist():
        _, arc, head = _arcs_from(arcs, place.new_tensor([source]))
        for nodes, body in paths(arcs, place, source):
            body, end, _ = _pairs(nodes, body, len(arcs.degree))
            pair, own = (end[:, None] == arcs.to[arc]).nonzero().T
            keys = head[own] * place[0] + body[pair]
            found.append(keys[body[pair] != (head[own] + 1) * place[1]])
    return torch.cat(found)


def body_counts(
    arcs: Arcs, place: Tensor, sources: Tensor, key: Tensor
) -> Tensor:
    """Counts the pairs that have each rule's body, from those ``sources`` that
    have an arc with the label of its head."""
    counts = torch.zeros_like(key)
    for source in sources.tolist():
        mine = torch.isin(key // place[0], arcs.label[arcs.node == source])
        for nodes, body in paths(arcs, place, source):
            body = _pairs(nodes, body, len(arcs.degree))[0]
            found, pairs = body.unique(return_counts=True)
            counts += mine * look_up(found, pairs, key % place[0])
    return counts


class SharedEnds(NamedTuple):
    """The rules "who shares this arc with the source has this target", with an
    entry for each triple and arc that has any support."""

    triple: Tensor
    arc: Tensor
    #: The other nodes with that arc which have the triple's label and target.
    support: Tensor
    #: ``[K, 2]``: their share of those with the arc and the label, and of
    #: those with the label and the target.
    confidence: Tensor
    #: One of those nodes.
    witness: Tensor


def shared_ends(arcs: Arcs, i: Tensor, label: int, j: Tensor) -> SharedEnds:
    """Returns the shared ends of the triples from ``i`` to ``j``."""
    n = len(arcs.degree)
    triple, arc, own = _arcs_from(arcs, i)
    is_itself = (own == label) & (arcs.to[arc] == j[triple])
    kept = (arcs.shared[arc] & 1 > 0) & ~is_itself
    triple, arc = triple[kept], arc[kept]
    group = arcs.group[arc]
    rule, member = expand(arcs.run_ptr[group], arcs.run_ptr[group + 1])
    other = arcs.to[member].long()
    rule, other = (x[other != i[triple[rule]]] for x in (rule, other))

    everyone = torch.arange(n, device=i.device)
    node, step = expand(*_run_of(arcs, everyone, label))
    known, ones = node * n + arcs.to[step], torch.ones_like(node)
    fits = look_up(known, ones, other * n + j[triple[rule]]) > 0
    support = rule[fits].bincount(minlength=len(arc))
    holders = rule[torch.isin(other, node)].bincount(minlength=len(arc))
    others = arcs.to[step].bincount(minlength=n)[j]
    others -= look_up(known, ones, i * n + j)
    totals = torch.stack([holders, others[triple]], dim=1).double()
    confidence = support[:, None] / (totals + SMOOTHING)
    witness = torch.zeros_like(arc)
    witness.scatter_reduce_(0, rule[fits], other[fits], 'amax')
    found = triple, arc, support, confidence, witness
    return SharedEnds(*(x[support > 0] for x in found))


def _family(
    owner: Tensor, confidence: Tensor, count: Tensor, weight: Tensor, size: int
) -> Tensor:
    """Sums up the rules of each ``owner``, as ``[size, FAMILY]``."""
    x = confidence.new_zeros(size, FAMILY)
    for k, values in enumerate(confidence.T):
        x[:, k].scatter_reduce_(0, owner, values, 'amax')
        best = values == x[owner, k]
        tied = owner[best].bincount(minlength=size)[owner] > 1
        x[:, 2 + k].scatter_reduce_(0, owner, values * (tied | ~best), 'amax')
    both = confidence.sum(dim=1)
    sums = torch.stack([*confidence.T, both * count, both * weight], dim=1)
    x[:, 4:].index_add_(0, owner, sums)
    return (GAIN * x).log1p()


def _columns(
    arcs: Arcs, rules: RuleTable, source: int, label: int, j: Tensor
) -> Tensor:
    i, n = torch.full_like(j, source), len(arcs.degree)
    order = [1, 0] if rules.back[label] else [0, 1]
    _, arc, labels = _arcs_from(arcs, j.new_tensor([source]))
    own, joined = (
        arcs.to[arc[which]].bincount(minlength=n)[j]
        for which in (labels == label, labels != label)
    )
    counts, degrees, shared = [], [], []
    for a, q, b in [[(i, label, j), (j, label ^ 1, i)][k] for k in order]:
        start, stop = _run_of(arcs, a, q)
        counts.append(stop - start - own)
        degrees.append(arcs.degree[a] - own)
        found = shared_ends(arcs, a, q, b)
        weight = arcs.run_ptr.diff()[arcs.group[found.arc]].double().rsqrt()
        figures = found.confidence, found.support, weight
        shared.append(_family(found.triple, *figures, len(j)))
    ends = [*counts, *(x == 0 for x in counts), *degrees, joined, i == j]
    families = [torch.stack(ends, dim=1).double().log1p(), *shared]
    for nodes, body in paths(arcs, rules.place, source):
        body, end, pair = _pairs(nodes, body, n)
        weight = arcs.degree[nodes[:, 1:-1]].double().rsqrt().prod(dim=1)
        key = label * rules.place[0] + body
        both = [look_up(rules.key, rules.confidence[:, k], key) for k in order]
        confidence = torch.stack(both, dim=1).double()
        sums = pair.bincount(), pair.bincount(weight)
        families.append(_family(end, confidence, *sums, n)[j])
    return torch.cat(families, dim=1)


def columns(
    arcs: Arcs, rules: RuleTable, queries: Tensor, ptr: Tensor, targets: Tensor
) -> Tensor:
    """Returns the columns of ``targets``. The ``[2, Q]`` queries are nodes
    and labels, and query ``q`` has ``targets[ptr[q]:ptr[q + 1]]``."""
    x = targets.new_empty(len(targets), rules.num_columns, dtype=torch.float64)
    for q, query in enumerate(queries.T.tolist()):
        part = slice(ptr[q], ptr[q + 1])
        x[part] = _columns(arcs, rules, query[0], query[1], targets[part])
    return x


def rows(
    arcs: Arcs, rules: RuleTable, head: tuple[Tensor, ...], queries: Tensor
) -> Tensor:
    """Returns the ``[Q, N]`` scores of all nodes for ``[2, Q]`` queries."""
    everyone = torch.arange(len(arcs.degree), device=queries.device)
    out = everyone.new_empty(queries.size(1), len(everyone)).double()
    head = tuple(x.double() for x in head)
    for q, (source, label) in enumerate(queries.T.tolist()):
        x = _columns(arcs, rules, source, label, everyone)
        out[q] = score(x[None], queries[1, q, None] // 2, head)[0]
    return out
