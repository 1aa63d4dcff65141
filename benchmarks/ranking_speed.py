"""The speed of ranking, of `softmax_loss` and of the path term."""

import networkx as nx
import numpy as np
import torch
from torch_geometric.utils import to_scipy_sparse_matrix

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    PathDecoder,
    evaluate_links,
    rank_links,
    sampled_loss,
    softmax_loss,
    top_links,
)

from .all_pairs import problem, training
from .common import (
    arguments,
    header,
    peak_megabytes,
    race,
    row,
    run_parts,
    seconds,
)
from .data import gowalla, load


def versus(name, ours, rival, theirs):
    mine, other = race(ours, theirs, turn=0.5)
    row(
        name,
        f'{mine * 1e3:,.1f}',
        rival,
        f'{other * 1e3:,.1f}',
        f'{other / mine:.2f}×',
    )


COLUMNS = 'Work', 'Ours (ms)', 'Beside', 'Its time (ms)', 'Ratio'


def softmax(args):
    header(*COLUMNS)
    decoder, z, index = problem(10_000, args.device)
    taken = torch.eye(len(z), dtype=torch.bool, device=z.device)
    taken[tuple(index)] = True

    def masked():
        logits = z @ z.T
        rivals = logits.masked_fill(taken, -torch.inf).logsumexp(dim=1)
        return torch.nn.functional.softplus(
            rivals[index[0]] - logits[tuple(index)]
        ).mean()

    versus(
        '`softmax_loss`, all of 10,000 nodes, width 16',
        training(lambda: softmax_loss(decoder, z, index), z),
        'Dense masked `logsumexp`',
        training(masked, z),
    )

    q, m, f = 1024, 40_000, 128
    src, dst = (
        torch.randn(n, f).to(z).div_(3).requires_grad_() for n in (q, m)
    )
    links = torch.stack([torch.arange(q), torch.randint(m, [q])]).to(z.device)
    wide, a = CutoffDecoder(f).to(z), torch.randn(2048, 2048).to(z)
    mine, dense, gemm = race(
        training(lambda: softmax_loss(wide, (src, dst), links), dst),
        training(
            lambda: torch.nn.functional.cross_entropy(src @ dst.T, links[1]),
            dst,
        ),
        lambda: a @ a,
        turn=1.0,
    )
    floor = 6 * q * m * f / (2 * len(a) ** 3 / gemm)
    for name, other in (
        ('Dense cross entropy', dense),
        ('Three products at the rate of sgemm', floor),
    ):
        work = '`softmax_loss`, 1,024 against 40,000, width 128'
        row(
            work,
            f'{mine * 1e3:,.1f}',
            name,
            f'{other * 1e3:,.1f}',
            f'{other / mine:.2f}×',
        )

    decoder, z, index = problem(100_000, args.device)
    step = training(lambda: softmax_loss(decoder, z, index), z)
    print(
        f'\nAll of 100,000 nodes: {peak_megabytes(step, args.device):.0f} MB'
    )


def known(args):
    header(*COLUMNS)
    for n in 20_000, 200_000:
        decoder, z, _ = problem(n, args.device)
        edges = torch.randint(n, (2, 2_000_000), device=z.device)
        whole, few = EdgeSet(edges, n), edges[:, :1000]
        versus(
            f'`sampled_loss`, 1,000 edges and 2,000,000 known, {n:,} nodes',
            training(lambda: sampled_loss(decoder, z, few, known=whole), z),
            'Without `known`',
            training(lambda: sampled_loss(decoder, z, few), z),
        )


def ranks(args):
    header(*COLUMNS)
    train, test, size = gowalla(args.root)
    z, decoder = tuple(torch.randn(n, 64) for n in size), CutoffDecoder(64)
    versus(
        '`evaluate_links`, all users of Gowalla, width 64',
        lambda: evaluate_links(decoder, z, test, exclude=train),
        'Chunked `torch.topk`, k = 20',
        lambda: [(rows @ z[1].T).topk(20) for rows in z[0].split(128)],
    )
    decoder, z = CutoffDecoder(16), torch.randn(20_000, 16)
    z[:, 0] = 10 + torch.arange(len(z)) / 20
    shuffled = z[torch.randperm(len(z))]
    versus(
        '`top_links`, scores that rise with the id',
        lambda: top_links(decoder, z, 10),
        'The same nodes, shuffled',
        lambda: top_links(decoder, shuffled, 10),
    )
    z, leaves = torch.randn(100_001, 16), torch.arange(1, 100_001)
    (took,) = race(lambda: rank_links(decoder, z, [0 * leaves, leaves]))
    print(f'\n`rank_links`, 100,000 links of one hub: {took:.2f} s')
    decoder, z = CutoffDecoder(64), torch.randn(1_000_000, 64)

    def query():
        top_links(decoder, z, 10, nodes=[0])

    peak = peak_megabytes(query, 'cpu')
    print(
        f'One query on a `z` of 256 MB: {race(query)[0]:.2f} s, {peak:.0f} MB'
    )


def paths(args):
    header(*COLUMNS)
    for name in 'PubMed', 'ca-HepPh':
        data = load(args.root, name)
        n, edges = data.num_nodes, data.edge_index
        drawn = edges[:, torch.randint(edges.size(1), [50_000])]
        pairs = torch.cat([drawn, torch.randint(n, (2, 50_000))], dim=1)
        pairs[1, pairs[0] == pairs[1]] -= 1
        pairs %= n
        a = to_scipy_sparse_matrix(edges, num_nodes=n).tocsr()
        graph, listed = nx.from_scipy_sparse_array(a), pairs.T.tolist()

        def counts():
            for i, j in np.array_split(pairs.numpy(), 10, axis=1):
                near, ends = a[i], a[j]
                near.multiply(ends).sum(1), (near @ a).multiply(ends).sum(1)

        fitted, counted = (
            PathDecoder(data),
            PathDecoder(data, heuristic='adamic_adar'),
        )
        versus(
            f'Fitted logits of 100,000 pairs, {name}',
            lambda: fitted(None, pairs, False),
            "SciPy's bare counts",
            counts,
        )
        versus(
            f'Adamic-Adar of 100,000 pairs, {name}',
            lambda: counted(None, pairs, False),
            'NetworkX',
            lambda: list(nx.adamic_adar_index(graph, listed)),
        )
    data, inner = load(args.root, 'PubMed'), CutoffDecoder(16)
    z, both = torch.randn(data.num_nodes, 16), PathDecoder(data, decoder=inner)
    versus(
        '`top_links` with paths, all of PubMed',
        lambda: top_links(both, z, 10, exclude=data),
        'Without paths',
        lambda: top_links(inner, z, 10, exclude=data),
    )
    print()
    for name in 'Cora', 'com-DBLP':
        data, took = load(args.root, name), []
        peak = peak_megabytes(
            lambda: took.append(seconds(lambda: PathDecoder(data))), 'cpu'
        )
        print(f'Construction on {name}: {took[0]:.1f} s, {peak:.0f} MB')


if __name__ == '__main__':
    parts = {f.__name__: f for f in (softmax, known, ranks, paths)}
    run_parts(arguments(__doc__, parts), parts)
