"""The functions over all pairs, against dense PyTorch and FAISS."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import GAE
from torch_geometric.utils import to_undirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    all_pairs_loss,
    decode_edges,
    rank_links,
    reconstruction_report,
    sample_edges,
    sampled_loss,
    top_links,
)

from .common import (
    arguments,
    header,
    peak_megabytes,
    race,
    row,
    run_parts,
    seconds,
)
from .data import load

WIDTH = 16


def problem(n, device, degree=4):
    """Random edges, and a model that predicts a few times as many."""
    z = torch.randn(n, WIDTH, device=device, requires_grad=True)
    index = torch.randint(n, (2, degree * n // 2), device=device)
    decoder = CutoffDecoder(WIDTH).to(device)
    decoder.cone, decoder.bias = 0.6, -6.0
    return decoder, z, to_undirected(index)


def training(loss, z):
    def step():
        z.grad = None
        loss().backward()

    return step


def dense_loss(z, adjacency):
    return binary_cross_entropy_with_logits(z @ z.T, adjacency)


def loss(args):
    a = torch.randn(2048, 2048, device=args.device)
    header(
        'Nodes',
        'Ours (ms)',
        'On an `EdgeSet` (ms)',
        'Dense',
        'Compiled dense',
        'sgemm (GFLOP/s)',
        'Floor (ms)',
        'Ours / floor',
    )
    for n in [2708, 10_000] + [30_000] * (args.device != 'cpu'):
        decoder, z, index = problem(n, args.device)
        edges = EdgeSet(index, n)
        adjacency = z.new_zeros(n, n).index_put_(tuple(index), z.new_ones(()))
        compiled = torch.compile(dense_loss, dynamic=False)
        mine, prepared, dense, fused, gemm = race(
            training(lambda: all_pairs_loss(decoder, z, index), z),
            training(lambda: all_pairs_loss(decoder, z, edges), z),
            training(lambda: dense_loss(z, adjacency), z),
            training(lambda: compiled(z, adjacency), z),
            lambda: a @ a,
        )
        rate = 2 * len(a) ** 3 / gemm
        floor = 3 * n * n * WIDTH / rate
        row(
            n, f'{mine * 1e3:.1f}', f'{prepared * 1e3:.1f}',
            f'{dense / mine:.1f}×', f'{fused / mine:.1f}×', round(rate / 1e9),
            f'{floor * 1e3:.1f}', f'{mine / floor:.2f}',
        )  # fmt: skip


def scaling(args):
    header('Nodes', '`all_pairs_loss` (ms)', '`sampled_loss` (ms)')
    sizes = [1000, 3000, 10_000, 30_000, 100_000]
    for n in sizes + [1_000_000] * (args.device != 'cpu'):
        decoder, z, index = problem(n, args.device)
        times = race(
            training(lambda: all_pairs_loss(decoder, z, index), z),
            training(lambda: sampled_loss(decoder, z, index), z),
        )
        row(n, *(f'{t * 1e3:,.1f}' for t in times))


CALLS = {
    '`all_pairs_loss`': lambda *a: all_pairs_loss(*a).backward(),
    '`sampled_loss`': lambda *a: sampled_loss(*a).backward(),
    '`reconstruction_report`': reconstruction_report,
    'with `distance`': lambda *a: reconstruction_report(*a).distance,
    '`decode_edges`': lambda d, z, _: decode_edges(d, z),
    'with `num_edges`': lambda d, z, i: decode_edges(
        d, z, num_edges=i.size(1)
    ),
    '`sample_edges`': lambda d, z, _: sample_edges(d, z),
    '`top_links`, k = 10': lambda d, z, i: top_links(d, z, 10, exclude=i),
    '`rank_links`': lambda d, z, i: rank_links(
        d, z, i[:, : len(z)], exclude=i
    ),
}


def memory(args):
    """Peaks include the result."""
    header('Function', '10,000 nodes (MB)', '100,000 (MB)')
    for name, call in CALLS.items():
        peaks = []
        for n in 1000, 10_000, 100_000:  # The first loads the kernels.
            inputs = problem(n, args.device)
            inputs[0].cone = 0.85
            peaks.append(peak_megabytes(lambda: call(*inputs), args.device))
        row(name, *map(round, peaks[1:]))


def refusal(args):
    z, took = torch.randn(100_000, WIDTH, device=args.device), []

    def refuse():
        try:
            decode_edges(CutoffDecoder(WIDTH).to(z), z)
        except ValueError:
            return
        raise AssertionError('An untrained model has billions of edges')

    refuse()
    peak = peak_megabytes(lambda: took.append(seconds(refuse)), args.device)
    print(
        f'Untrained, 100,000 nodes: refused in {took[0]:.2f} s, {peak:.0f} MB'
    )


def top(args):
    decoder, z, _ = problem(20_000, args.device)
    left, right = (x.detach() for x in decoder.factors(z))

    def ours():
        return top_links(decoder, z, 10)[1]

    def chunked():
        found = []
        for first in range(0, len(left), 256):
            logits = left[first : first + 256] @ right.T
            logits.diagonal(first).fill_(-torch.inf)
            found.append(logits.topk(10).indices)
        return torch.cat(found)

    def flat():
        import faiss

        faiss.omp_set_num_threads(args.threads)
        index = faiss.IndexFlatIP(right.size(1))
        index.add(right.cpu().numpy())
        found = torch.from_numpy(index.search(left.cpu().numpy(), 11)[1])
        itself = found == torch.arange(len(found))[:, None]
        return found.gather(1, itself.argsort(stable=True))[:, :10].to(
            z.device
        )

    header('Method', 'ms', 'Same ranks as ours', 'Largest gap in logits')
    methods = {
        '`top_links`': ours,
        'Chunked `torch.topk`': chunked,
    }
    if args.device == 'cpu':
        methods['FAISS flat index'] = flat
    for (name, method), took in zip(
        methods.items(), race(*methods.values()), strict=True
    ):
        a, b = method(), ours()
        gap = (left.double()[:, None] * (right[a].double() - right[b])).sum(2)
        row(
            name,
            round(took * 1e3),
            f'{int((a == b).sum()):,} of {a.numel():,}',
            f'{gap.abs().max():.0e}',
        )


def sampled(args):
    decoder, z, index = problem(20_000, args.device, degree=10)
    stock = GAE(torch.nn.Identity())
    header('200,000 columns', 'Ours (ms)', '`GAE.recon_loss`')
    arcs = torch.randint_like(index, len(z))
    for name, edges in ('Both directions', index), ('All distinct', arcs):
        mine, theirs = race(
            training(lambda: sampled_loss(decoder, z, edges), z),
            training(lambda: stock.recon_loss(z, edges), z),
        )
        row(name, f'{mine * 1e3:.1f}', f'{theirs / mine:.1f}×')


def dblp(args):
    index = load(args.root, 'com-DBLP').edge_index.to(args.device)
    z = torch.randn(int(index.max()) + 1, WIDTH, device=args.device)
    decoder = CutoffDecoder(WIDTH).to(z)  # Half of all pairs are above zero.
    took = seconds(lambda: print(reconstruction_report(decoder, z, index)))
    print(f'com-DBLP, {len(z):,} nodes: {took:.1f} s')


if __name__ == '__main__':
    parts = {
        f.__name__: f
        for f in (loss, scaling, memory, refusal, top, sampled, dblp)
    }
    run_parts(arguments(__doc__, parts), parts)
