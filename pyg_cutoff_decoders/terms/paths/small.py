"""Fitting the path term on a graph with too few links for hidden units.

Every link is hidden once, together with a tenth of the others, and is then
ranked against its ends' candidates under a softmax. The head is linear.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ...edges.edge_set import EdgeSet
from ...edges.keys import contains, decode, encode
from ...kernels import walks
from ...kernels.torch_backend.paths import features
from ...ops.lbfgs import minimize
from ...ops.paths import PathGraph
from .fit import fitted_shapes
from .term import PathTerm, lessened

FOLDS, DECAY, STEPS = 10, 8.0, 40
#: The most rivals of a node that a path reaches, and the others that it draws.
CLOSE, FAR = 128, 16


def _rivals(
    term: PathTerm,
    nodes: Tensor,
    back: bool,
    backend: str,
    rng: torch.Generator,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns candidates of ``nodes``: the place of their node, their own
    index, and how many candidates each stands for."""
    m, ids = term.graph.shape[not back], torch.arange(len(nodes), device='cpu')
    if m <= CLOSE:
        row, column = decode(torch.arange(len(ids) * m, device='cpu'), m)
        return row, column, torch.ones_like(row).double()
    ptr, column, _ = term.rows(nodes, back, [], backend)
    assert len(ptr) > len(nodes)  # The rows of so few links fit in one call.
    row = torch.repeat_interleave(ptr.diff())
    share = (ptr.diff().double() / CLOSE).clamp(min=1)[row]
    kept = torch.empty_like(share).uniform_(generator=rng) * share < 1
    others = torch.randint(m, [len(ids) * FAR], generator=rng, device='cpu')
    others = encode(ids.repeat(FAR), others, m)
    far = decode(others[~contains(encode(row, column, m), others)], m)
    return (
        torch.cat([row[kept], far[0]]),
        torch.cat([column[kept], far[1]]),
        torch.cat([share[kept], share.new_full(far[0].shape, m / FAR)]),
    )


def _inputs(term: PathTerm, index: Tensor, backend: str) -> Tensor:
    """Returns what the linear head and the ends' matrix multiply."""
    found = term.graph.records(index, term.weights, backend)
    x = torch.nn.functional.pad(features(found, *term.table), (0, 1), value=1)
    a, b = lessened(term.graph, index, found[:, walks.JOINED])
    ends = a[:, :, None] * b[:, None]
    if term.graph.kind == walks.SYMMETRIC:
        ends = (ends + ends.transpose(1, 2)) / 2
    return torch.cat([x * found[:, walks.CLOSE, None], ends.flatten(1)], 1)


def fit_small(graph: EdgeSet, backend: str) -> tuple[Tensor, Tensor, Tensor]:
    """Returns what :func:`fit_paths` does. The logits are no log odds."""
    directed, rng = bool(graph.directed), torch.Generator('cpu').manual_seed(0)
    whole = PathGraph.of(graph, directed)
    arcs, symmetric = whole.arcs(), whole.kind == walks.SYMMETRIC
    links = graph.replace(
        edge_index=arcs, edge_type=None, edge_weight=None, time=None
    )
    ids, count = links.link_ids()
    fold = torch.randperm(count, generator=rng, device='cpu')[ids] % FOLDS
    parts, first = [], 0
    for k in range(min(FOLDS, count)):
        term = PathTerm(PathGraph(links.select(fold != k), directed), None)
        for back in (False,) if symmetric else (False, True):
            own, other = arcs[:, fold == k].unbind()[:: -1 if back else 1]
            nodes, owner = own.unique(return_inverse=True)
            row, column, weight = _rivals(term, nodes, back, backend, rng)
            ends = [torch.cat([own, nodes[row]]), torch.cat([other, column])]
            index = torch.stack(ends[:: -1 if back else 1])
            keys = encode(index[0], index[1], graph.shape[1])[len(own) :]
            rival = ~contains(links.pair_keys(False), keys)
            if not graph.bipartite:
                rival &= nodes[row] != column
            x = _inputs(term, index, backend).float()
            rivals = x[len(own) :][rival], first + row[rival], weight[rival]
            parts.append((x[: len(own)], first + owner, *rivals))
            first += len(nodes)
    answers, owner, x, row, weight = map(torch.cat, zip(*parts, strict=True))

    def objective(point: Tensor) -> tuple[float, Callable[[], Tensor]]:
        mine = (answers @ point).double().clamp(-300, 300).exp()
        odds = (x @ point).double().clamp(max=300).exp() * weight
        totals = mine + odds.new_zeros(first).index_add_(0, row, odds)[owner]

        def gradient() -> Tensor:
            share = odds.new_zeros(first).index_add_(0, owner, 1 / totals)
            slope = (odds * share[row]).float() @ x
            slope += (mine / totals - 1).float() @ answers
            return (slope + DECAY * point) / len(mine)

        loss = (totals / mine).log().sum() + DECAY / 2 * point @ point
        return float(loss) / len(mine), gradient

    point = minimize(objective, x.new_zeros(x.size(1)), STEPS)
    shapes = fitted_shapes(directed, bool(graph.bipartite))
    layer, size = point.new_zeros(shapes[1]), shapes[1][1]
    layer[0] = point[:size]
    return point[size:].view(shapes[0]), layer, point.new_zeros(shapes[2])
