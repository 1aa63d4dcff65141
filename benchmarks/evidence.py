"""What each kind of evidence earns in `fit_links`."""

import contextlib
from unittest import mock

import torch

from pyg_cutoff_decoders import fit_links
from pyg_cutoff_decoders.evidence.base import KINDS

from .links import GRAPHS, counted, split
from .tables import percent, select, table

ABLATED = 'Cora', 'Actor', 'PPI'


def silenced(kind):
    """Makes one kind of evidence all zeros, and lets it find no candidate."""

    def columns(self, query, nodes):
        return torch.zeros(*nodes.shape, len(self.names))

    return mock.patch.multiple(
        KINDS[kind], columns=columns, near=lambda *args: []
    )


def one_call(root, graph, without):
    data = split(root, graph, 0)
    if without == 'features' and data.x is None:
        return {'mrr': None}
    with silenced(without) if without else contextlib.nullcontext():
        predictor = fit_links(
            data.edge_index,
            data.x,
            num_nodes=data.num_nodes,
            val_edge_index=data.val[0],
        )
        found = predictor.evaluate(data.test[0], exclude=data.known)
    return {'mrr': found.mrr}


@table('results')
def kinds_of_evidence(run):
    yield 'MRR', 'Eleven graphs', *ABLATED

    def cells(found):
        for graph in ABLATED:
            (mrr,) = select(found, 'mrr', graph=graph)
            yield '' if mrr is None else percent(mrr)

    for name, found in [
        ('Simple rule', run(counted, seed=[0], graph=GRAPHS, method=['rule'])),
        (
            'Paths alone',
            run(counted, seed=[0], graph=GRAPHS, method=['paths']),
        ),
        ('`fit_links`', run(one_call, graph=GRAPHS, without=[None])),
    ]:
        yield name, percent(select(found, 'mrr')), *cells(found)
    for kind in 'paths', 'neighbours', 'features', 'spectrum':
        found = run(one_call, graph=ABLATED, without=[kind])
        yield f'Without {kind}', '', *cells(found)
