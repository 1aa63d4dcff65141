"""Models whose checkpoints and results release 0.1.0 wrote to `tests/data`."""

import torch
from cases import CASES, F, N

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import models

ENCODERS = {
    'gcn': lambda: models.GCNEncoder(N, 4, 2),
    'variational': lambda: models.GCNEncoder(N, 4, 2, variational=True),
    'pivot encoder': lambda: models.MultiPivotEncoder(N, 4, 2, 2),
    'complex encoder': lambda: models.ComplexGCNEncoder(N, 4, 2),
}
MODULES = (
    CASES | ENCODERS | {'refinement': lambda: package.GraphiteRefinement(F, 3)}
)


@torch.no_grad()
def results(name, module, z, index):
    if name in ENCODERS:
        return module(None, index)
    if name == 'refinement':
        return module(z)
    args = module, z, index
    return (
        module(z, index, False),
        package.all_pairs_loss(*args),
        package.sampled_loss(
            *args, generator=torch.Generator().manual_seed(0)
        ),
        package.rank_links(*args, exclude=index),
        *package.top_links(module, z, 2, exclude=index),
        package.decode_edges(module, z, num_edges=5),
        torch.tensor(package.reconstruction_report(*args).distance),
    )
