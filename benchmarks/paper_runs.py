"""The cutoff paper's models, and single runs of them."""

import random

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAE, VGAE, InnerProductDecoder
from torch_geometric.utils import to_dense_adj

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    MultiPivotDecoder,
)
from pyg_cutoff_decoders.models import (
    ComplexGCNEncoder,
    GCNEncoder,
    MultiPivotEncoder,
    train_reconstruction,
)

from .data import load, molecules


def build(model, n, hidden, width, variational=False):
    torch.manual_seed(0)
    sizes, kind = (n, hidden, width), GCNEncoder
    if model == 'GAE':
        decoder = InnerProductDecoder()
    elif model == 'DGAE':
        decoder = CutoffDecoder(
            width, negative_channels=width // 4, cone=False, bias=False
        )
    elif model == 'CGAE':
        kind, decoder = ComplexGCNEncoder, ComplexInnerProductDecoder()
    else:
        pivots, inner = {'2GAE': (2, 'identity'), '4GAE': (4, 'diagonal')}[
            model
        ]
        sizes, kind = (*sizes, pivots), MultiPivotEncoder
        decoder = MultiPivotDecoder(width, pivots, inner=inner)
    encoder = kind(*sizes, variational=variational)
    return (VGAE if variational else GAE)(encoder, decoder)


def reconstruct(
    root, graph, model, hidden, width, variational=False, squared=0, **options
):
    data = load(root, graph)
    n = data.num_nodes
    data = Data(edge_index=data.edge_index, num_nodes=n)
    model = build(model, n, hidden, width, variational)
    if squared:
        adjacency = to_dense_adj(data.edge_index)[0]
        options['penalty'] = lambda z: (
            squared
            * (
                (adjacency - model.decoder.forward_all(z, sigmoid=False))
                .square()
                .sum()
            )
        )
    report, history = train_reconstruction(
        model, data, progress=False, **options
    )
    return {'wrong_pairs': report.wrong_pairs, 'history': history}


def molecule_widths(root, model, source, widths, steps):
    """The first width at which each molecule is exact.

    The graphs train as one batch. Each node has its own row of the first
    matrix, so a graph's rows and the shared rest are a model of it alone. The
    graphs that are left at the last width are tried again by themselves.
    """
    graphs = molecules(root)
    if source is None:
        graphs = random.Random(0).sample(graphs, 40)
    else:
        graphs = [data for data in graphs if data.source == source]
    first = [None] * len(graphs)

    def attempt(ids, width, steps):
        batch = Batch.from_data_list([graphs[k] for k in ids])
        report, _ = train_reconstruction(
            build(model, batch.num_nodes, 2 * width, width),
            batch,
            steps=steps,
            check_every=100,
            progress=False,
        )
        for k, own in zip(ids, report.per_graph, strict=True):
            first[k] = width if own.exact else None

    def left():
        return [k for k, width in enumerate(first) if width is None]

    for width in widths:
        if left():
            attempt(left(), width, steps)
    for k in left():
        attempt([k], widths[-1], 5 * steps // 2)
    return {'first': first}
