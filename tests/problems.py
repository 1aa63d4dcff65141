"""Graphs of every kind, and the conventions written out as dense masks."""

from dataclasses import dataclass

import torch
from cases import CASES, F, N, in_float64, perturb, sides
from torch_geometric.nn import InnerProductDecoder

KINDS = ['plain', 'batch', 'shuffled', 'bipartite', 'bipartite batch']
# Every decoder on a plain graph, and each symmetry on the other kinds.
GRID = [(name, 'plain') for name in [*CASES, 'stock']] + [
    (name, kind) for name in ('cutoff', 'directed') for kind in KINDS[1:]
]
GRID += [('graphite', 'batch'), ('graphite', 'shuffled')]


@dataclass
class Problem:
    decoder: torch.nn.Module
    z: object
    edge_index: torch.Tensor
    exclude: torch.Tensor
    batch: object
    graph: torch.Tensor  # Of each row.
    unordered: bool
    candidates: torch.Tensor  # Both directions, before `exclude`.

    def __post_init__(self):
        model = self.decoder, self.z, self.batch
        self.twin, self.z64, self.logits = in_float64(*model)
        self.adjacency = self.dense(self.edge_index)
        self.allowed = self.candidates & ~self.dense(self.exclude)
        self.counted = self.allowed.triu() if self.unordered else self.allowed
        self.options = {'exclude': self.exclude, 'batch': self.batch}
        self.graphs = range(int(self.graph.max()) + 1)

    def dense(self, index):
        out = torch.zeros_like(self.candidates)
        out[index[0], index[1]] = True
        return out | out.T if self.unordered else out

    def of_graph(self, mask, g):
        return mask & (self.graph == g)[:, None]


def problem(name, kind='plain', device='cpu', n=131, dtype=torch.float32):
    """Sizes that no tile divides, with repeated edges and self-loops."""
    n = N if name == 'outer' else n
    bipartite = kind.startswith('bipartite')
    m = n // 2 + 3 if bipartite else n
    decoder = InnerProductDecoder() if name == 'stock' else CASES[name]()
    decoder = perturb(decoder, 0.2).to(device)
    if dtype == torch.float64:
        decoder.double()
    src, dst = (
        torch.randn(k, F).to(device, dtype).requires_grad_() for k in (n, m)
    )
    rows, cols = torch.zeros(n).long(), torch.zeros(m).long()
    if kind not in ('plain', 'bipartite'):
        # Graph 1 is empty, and graph 2 has one node.
        sizes = torch.tensor([0, 0, 0, 0, 0, 0, 3, 4, 4])
        rows, cols = (sizes[torch.randint(9, (k,))] for k in (n, m))
        rows[0], rows[-1] = 2, 4
        if kind != 'shuffled':
            rows = rows.sort().values
    rows, cols = rows.to(device), (cols if bipartite else rows).to(device)
    batch = (rows, cols) if bipartite else rows
    same = rows[:, None] == cols
    listed = same.nonzero().T
    edge_index, exclude = (
        listed[:, torch.randint(listed.size(1), (k * n,))] for k in (4, 1)
    )
    return Problem(
        decoder,
        (src, dst) if bipartite else src,
        edge_index,
        torch.cat([exclude, edge_index[:, :5]], dim=1),
        None if kind in ('plain', 'bipartite') else batch,
        rows,
        getattr(decoder, 'symmetric', True) and not bipartite,
        same if bipartite else same.clone().fill_diagonal_(False),
    )


def dense_losses(p, pos_weight='balanced', regularization=0.0):
    losses = []
    for g in p.graphs:
        mask = p.of_graph(p.counted, g)
        pos = -torch.nn.functional.logsigmoid(p.logits[mask & p.adjacency])
        neg = -torch.nn.functional.logsigmoid(-p.logits[mask & ~p.adjacency])
        if pos_weight == 'balanced':
            loss = pos.sum() / max(1, len(pos)) + neg.sum() / max(1, len(neg))
        else:
            loss = (pos_weight * pos.sum() + neg.sum()) / max(1, mask.sum())
        errors = (p.adjacency.double() - p.logits)[p.of_graph(p.allowed, g)]
        losses.append(loss + regularization * errors.norm())
    return torch.stack(losses)


def dense_counts(p, mask, threshold=0.0):
    predicted, true = (p.logits > threshold)[mask], p.adjacency[mask]
    cells = predicted & true, predicted & ~true, ~predicted & true
    return tuple(int(cell.sum()) for cell in cells)


def counts(report):
    return (
        report.true_positives,
        report.false_positives,
        report.false_negatives,
    )


def dense_ranks(logits, allowed, links, undirected=False):
    """The links do not compete with each other."""
    (i, j), allowed = links, allowed.clone()
    allowed[i, j] = False
    if undirected:
        allowed[j, i] = False
    rivals = allowed[i]
    gap = logits[i] - logits[i, j, None]
    return 1 + (rivals * ((gap > 0) + (gap == 0) / 2)).sum(dim=1)


def with_ties(p):
    """`p` with few distinct embeddings, for the stock decoder."""
    with torch.no_grad():
        for x in sides(p.z):
            x.round_().clamp_(-1, 1)
    p.__post_init__()
    return p
