"""A whole kind of evidence, as a newcomer would write it."""

import torch

from pyg_cutoff_decoders.evidence.base import Evidence, Reason


class Gaps(Evidence):
    """How many links span the same gap between their nodes' indices."""

    kind = 'gaps'
    names = ['gaps.log_count', 'gaps.is_new']
    start = {'gaps.log_count': 1.0}

    def __init__(self, graph, backend='auto', *, most=1000):
        super().__init__(graph, backend)
        self.most = most
        self.size = max(graph.shape)
        source, target = graph.edge_index
        self.counts = (target - source).abs().bincount(minlength=self.size)

    def state(self):
        return {'most': self.most}

    def columns(self, query, nodes):
        gaps = (nodes - query.node[:, None]).abs()
        counts = self.counts[gaps].clamp(max=self.most).float()
        return torch.stack([counts.log1p(), counts == 0], dim=2)

    def reasons(self, source, target, relation, k):
        gap = abs(target - source)
        return [Reason((), f'{self.counts[gap]} links span {gap} nodes')]
