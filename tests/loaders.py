"""PyG's own link loader, on a sampler that needs no compiled extension."""

import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkLoader
from torch_geometric.sampler import (
    BaseSampler,
    HeteroSamplerOutput,
    SamplerOutput,
)
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample


class OneHop(BaseSampler):
    """Samples half of the edges into the seeds, and puts the seeds first."""

    def __init__(self, data):
        self.data = data

    @property
    def edge_permutation(self):
        return {} if isinstance(self.data, HeteroData) else None

    def sample_from_nodes(self, inputs):
        return node_sample(inputs, self.sample)

    def sample_from_edges(self, inputs, neg_sampling=None):
        if isinstance(self.data, HeteroData):
            sizes, sample = self.data.num_nodes_dict, self.sample_types
        else:
            sizes, sample = self.data.num_nodes, self.sample
        return edge_sample(inputs, sample, sizes, False, None, neg_sampling)

    def sample(self, seeds, _):
        kind = 'v', 'to', 'v'
        parts = hop({kind: self.data.edge_index}, {'v': seeds})
        return SamplerOutput(*(next(iter(x.values())) for x in parts))

    def sample_types(self, seeds, _):
        return HeteroSamplerOutput(*hop(self.data.edge_index_dict, seeds))


def hop(indices, seeds):
    nodes, edges, rows, columns = dict(seeds), {}, {}, {}
    for kind, (i, j) in indices.items():
        taken = torch.isin(j, seeds[kind[2]]) & (torch.rand(len(j)) < 0.5)
        edges[kind], old = taken.nonzero()[:, 0], nodes[kind[0]]
        new = i[taken].unique()
        nodes[kind[0]] = torch.cat([old, new[~torch.isin(new, old)]])
    for kind, index in indices.items():
        rows[kind], columns[kind] = (
            (ids[:, None] == nodes[end]).nonzero()[:, 1]
            for ids, end in zip(index[:, edges[kind]], kind[::2], strict=True)
        )
    return nodes, rows, columns, edges


def link_batch(data, links, kind=None, **options):
    """Returns one batch that is labelled with all ``links``."""
    asked = links if kind is None else (kind, links)
    options['batch_size'] = links.size(1)
    return next(iter(LinkLoader(data, OneHop(data), asked, **options)))
