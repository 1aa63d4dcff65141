"""The path kernels beside SciPy and SuiteSparse:GraphBLAS.

All three sum the paths of length 3, in which an inner node weighs one over the
root of its degree. The last column is our fitted term, which takes several
such sums and applies its hidden layer to them.
"""

import graphblas as gb
import numpy as np
import torch
from scipy.sparse import csr_array, diags_array

from pyg_cutoff_decoders import EdgeSet, PathDecoder, top_links

from .common import arguments, header, race, row, run_parts
from .data import gowalla, load

COLUMNS = 'Graph', 'Ours (ms)', 'SciPy', 'GraphBLAS', 'One thread', 'Fitted'


def problems(args):
    """Yields each graph's name, its two decoders, and three matrices whose
    product is the count."""
    gb.ss.config['nthreads'] = args.threads
    for name in 'PubMed', 'ca-HepPh', 'Gowalla':
        if name == 'Gowalla':
            index, _, size = gowalla(args.root)
            graph = EdgeSet(index, size)
        else:
            graph = EdgeSet(load(args.root, name))
        a = csr_array(
            (np.ones(len(graph)), graph.edge_index.numpy()), graph.shape
        )
        rows, columns = (diags_array(a.sum(k).clip(1) ** -0.5) for k in (1, 0))
        steps = a, (columns @ a.T @ rows).tocsr(), a
        ours = PathDecoder(graph, heuristic='three_paths').double()
        yield name, ours, PathDecoder(graph), steps


def compare(args, name, ours, scipy, graphblas, fitted):
    """Prints our time, and each other time as a multiple of it."""

    def one_thread():
        torch.set_num_threads(1)
        ours()
        torch.set_num_threads(args.threads)

    for rival in scipy, graphblas:
        np.testing.assert_allclose(rival(), ours(), rtol=1e-6, atol=1e-9)
    own, *others = race(ours, scipy, graphblas, one_thread, fitted, rounds=2)
    row(name, f'{1e3 * own:.0f}', *(f'{x / own:.1f}×' for x in others))


def listed(args):
    """10,000 random pairs that are not edges."""
    header(*COLUMNS)
    for name, ours, fitted, (first, second, third) in problems(args):
        n, m = first.shape
        keys = np.unique(torch.randint(n * m, [10_000]).numpy())
        i, j = np.divmod(keys, m)
        kept = (first[i, j] == 0) & (i != j)
        i, j = i[kept], j[kept]
        pairs, ends = torch.from_numpy(np.stack([i, j])), third.T.tocsr()
        a, b, c = map(gb.io.from_scipy_sparse, (first, second, ends))
        sources, row_of = np.unique(i, return_inverse=True)

        def scipy():
            parts = np.array_split(np.stack([i, j]), 10, axis=1)
            sums = [
                (first[p] @ second).multiply(ends[q]).sum(1) for p, q in parts
            ]
            return np.concatenate(sums)

        def graphblas():
            mask = gb.Matrix.from_coo(
                row_of, j, 0.0, nrows=len(sources), ncols=m
            )
            near = (a[sources, :].new() @ b).new()
            mask(gb.binary.plus, mask=mask.S) << near @ c.T
            return mask.to_coo(rows=False, columns=False)[2]

        compare(
            args, name, lambda: ours(None, pairs, False), scipy, graphblas,
            lambda: fitted(None, pairs, False),
        )  # fmt: skip


def rows(args):
    """The ten best new links of 250 random sources."""
    header(*COLUMNS)
    for name, ours, fitted, (first, second, third) in problems(args):
        nodes = torch.randperm(first.shape[0])[:250].numpy()
        a, b, c = map(gb.io.from_scipy_sparse, (first, second, third))

        def best(scores):
            scores[first[nodes].nonzero()] = -np.inf
            if name != 'Gowalla':
                scores[np.arange(len(nodes)), nodes] = -np.inf
            return torch.from_numpy(scores).topk(10).values

        def graphblas():
            near = (a[nodes, :].new() @ b).new()
            return best((near @ c).new().to_dense(fill_value=0))

        compare(
            args,
            name,
            lambda: top_links(ours, None, 10, nodes=nodes)[0],
            lambda: best((first[nodes] @ second @ third).toarray()),
            graphblas,
            lambda: top_links(fitted, None, 10, nodes=nodes),
        )


if __name__ == '__main__':
    parts = {'listed': listed, 'rows': rows}
    run_parts(arguments(__doc__, parts), parts)
