"""Single calls, beside plain PyTorch and the fastest rival that we know.

Each cell returns the seconds of our call, and then those of the others.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.utils import (
    coalesce,
    to_scipy_sparse_matrix,
    to_torch_csr_tensor,
    to_undirected,
)

from pyg_cutoff_decoders import (
    CutoffDecoder,
    PathDecoder,
    all_pairs_loss,
    decode_edges,
    reconstruction_report,
    sampled_loss,
    softmax_loss,
    squared_loss,
    top_links,
)

from .common import peak_megabytes, race, seconds
from .data import load
from .tables import milliseconds, table

WIDTH = 16


def problem(n, device):
    """Returns a model that predicts few edges, and random edges at a mean
    degree of 4."""
    z = torch.randn(n, WIDTH, device=device, requires_grad=True)
    index = torch.randint(n, (2, 2 * n), device=device)
    decoder = CutoffDecoder(WIDTH).to(device)
    decoder.cone, decoder.bias = 0.85, -6.0
    return decoder, z, to_undirected(index)


def training(function, z):
    def step():
        z.grad = None
        function().sum().backward()

    return step


def edge_scores(root, device, nodes, edges, width):
    z = torch.randn(nodes, width, device=device, requires_grad=True)
    index = torch.randint(nodes, (2, edges), device=device)
    ours, stock = CutoffDecoder(width).to(device), InnerProductDecoder()
    compiled = torch.compile(stock, dynamic=False)
    # The sparse matrix is sorted and built once, outside the timing.
    pattern = to_torch_csr_tensor(coalesce(index), size=nodes)

    def sparse():
        product = torch.sparse.sampled_addmm(pattern, z, z.t(), beta=0)
        return product.values().sigmoid()

    calls = [partial(x, z, index) for x in (ours, stock, compiled)]
    times = race(*(training(call, z) for call in [*calls, sparse]))
    names = 'ours', 'plain', 'compiled', '`sampled_addmm`'
    return {'seconds': dict(zip(names, times, strict=True))}


def dense_logistic(z, adjacency):
    return F.binary_cross_entropy_with_logits(z @ z.T, adjacency)


def dense_squared(z, adjacency):
    return F.mse_loss(z @ z.T, adjacency)


def dense_softmax(z, index, taken):
    logits = z @ z.T
    negatives = logits.masked_fill(taken, -torch.inf).logsumexp(dim=1)
    return F.softplus(negatives[index[0]] - logits[tuple(index)]).mean()


def losses(root, device, name):
    """The dense losses get their matrices for free."""
    decoder, z, index = problem(10_000, device)
    adjacency = z.new_zeros(len(z), len(z))
    adjacency[tuple(index)] = 1
    ours, dense, given = {
        'all_pairs_loss': (all_pairs_loss, dense_logistic, [adjacency]),
        'squared_loss': (squared_loss, dense_squared, [adjacency]),
        'softmax_loss': (
            softmax_loss,
            dense_softmax,
            [index, adjacency.bool().fill_diagonal_(True)],
        ),
    }[name]
    times = race(
        training(partial(ours, decoder, z, index), z),
        training(partial(dense, z, *given), z),
        training(partial(torch.compile(dense, dynamic=False), z, *given), z),
    )
    names = 'ours', 'plain', 'compiled'
    return {'seconds': dict(zip(names, times, strict=True))}


def best_ten(root, device):
    decoder, z, _ = problem(10_000, device)
    left, right = (x.detach() for x in decoder.factors(z))

    def flat_index():
        import faiss

        index = faiss.IndexFlatIP(right.size(1))
        index.add(right.numpy())
        index.search(left.numpy(), 11)

    calls = {
        'ours': lambda: top_links(decoder, z, 10),
        'plain': lambda: [(x @ right.T).topk(11) for x in left.split(256)],
    }
    if device == 'cpu':
        calls['FAISS'] = flat_index
    return {'seconds': dict(zip(calls, race(*calls.values()), strict=True))}


def path_scores(root):
    """Half of the pairs are edges. SciPy only counts 2- and 3-paths."""
    data = load(root, 'PubMed')
    n, edges = data.num_nodes, data.edge_index
    drawn = edges[:, torch.randint(edges.size(1), [50_000])]
    pairs = torch.cat([drawn, torch.randint(n, (2, 50_000))], dim=1)
    matrix = to_scipy_sparse_matrix(edges, num_nodes=n).tocsr()

    def counts():
        for i, j in np.array_split(pairs.numpy(), 10, axis=1):
            near, ends = matrix[i], matrix[j]
            near.multiply(ends).sum(1)
            (near @ matrix).multiply(ends).sum(1)

    ours, scipy = race(partial(PathDecoder(data), None, pairs), counts)
    return {'seconds': {'ours': ours, 'SciPy': scipy}}


@table('speed')
def single_calls(run):
    yield 'ms', 'Ours', 'Plain torch', 'Fastest rival'
    device = [run.device]
    rows = {}
    for n, e, f in (34, 10, 16), (2708, 10_000, 16), (100_000, 10**6, 64):
        sizes = {'nodes': n, 'edges': e, 'width': f}
        rows[f'{e:,} edges, width {f}'] = run(
            edge_scores, sizes, device=device
        )
    for name in 'all_pairs_loss', 'softmax_loss', 'squared_loss':
        rows[f'`{name}`'] = run(losses, device=device, name=[name])
    rows['`top_links`'] = run(best_ten, device=device)
    rows['`PathDecoder`'] = run(path_scores)
    for name, (found,) in rows.items():
        times = found['seconds']
        ours, plain = times.pop('ours'), times.pop('plain', None)
        rival = min(times, key=times.get, default=None)
        yield (
            name,
            milliseconds(ours),
            milliseconds(plain) if plain else '',
            f'{milliseconds(times[rival])}, {rival}' if rival else '',
        )


GROWING = {
    'all_pairs_loss': lambda *args: all_pairs_loss(*args).backward(),
    'sampled_loss': lambda *args: sampled_loss(*args).backward(),
    'reconstruction_report': reconstruction_report,
    'decode_edges': lambda decoder, z, index: decode_edges(decoder, z),
}


def cost(root, device, name):
    """Times one call on 100,000 nodes. The peak includes its result."""
    GROWING[name](*problem(10_000, device))  # Loads the kernels.
    call = partial(GROWING[name], *problem(100_000, device))
    took = []
    megabytes = peak_megabytes(lambda: took.append(seconds(call)), device)
    return {'seconds': took[0], 'megabytes': megabytes}


@table('speed')
def all_pairs(run):
    yield '100,000 nodes', 'ms', 'Extra MB'
    for found in run(cost, device=[run.device], name=GROWING):
        took = milliseconds(found['seconds'])
        yield f'`{found["name"]}`', took, round(found['megabytes'])
