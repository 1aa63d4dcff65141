"""Graphite's rounds, on the low-rank factor of the implied adjacency.

Rows are held as lists of pieces, each ``[tiles, rows, columns]``. A tile lies
within one graph, and ``owner`` says which, if there are several. So one
batched product serves graphs of any sizes.
"""

import torch
from torch import Tensor

from ..edges.keys import place_in_run
from ..inputs.indices import read_batch
from .backend import is_transformed
from .factors import full_dtype


def refine(
    z: Tensor,
    x: Tensor | None,
    batch: Tensor | None,
    w1: Tensor,
    w3: Tensor,
    rounds: int,
    mix: float,
) -> Tensor:
    """Returns ``z`` after the rounds, in at least float32. ``x`` is ``X @
    W2``."""
    dtype, n = full_dtype(z), z.size(0)
    z, w1, w3 = z.to(dtype), w1.to(dtype), w3.to(dtype)
    place: Tensor | None = None
    owner: Tensor | None = None
    size = 0
    if batch is not None:
        if not torch.jit.is_scripting():
            batch = read_batch(batch, 'batch', z)
        place, graph, size = _graph_tiles(batch)
        owner = torch.searchsorted(graph, graph)  # A graph's first tile.
    zs = _cut(z, place, owner, size)
    ones = _cut(z.new_ones([n, 1]), place, owner, size)
    xs = None if x is None else _cut(x, place, owner, size)
    for _ in range(rounds):
        zs = _round(zs, xs, ones, owner, w1, w3, mix)
    z = torch.cat(zs, dim=1)
    return z.squeeze(0) if place is None else z[place[0], place[1]]


def _graph_tiles(batch: Tensor) -> tuple[Tensor, Tensor, int]:
    """Pads each graph to whole tiles. Returns each node's tile and row, each
    tile's graph, and the rows of a tile."""
    graph, order = batch.sort(stable=True)
    rank = place_in_run(graph)
    # A tile costs a matrix of its own, so large graphs get large tiles. At an
    # eighth of the mean size, the padding stays small.
    size = 16
    if not torch.jit.is_tracing() and not torch.compiler.is_compiling():
        num_graphs = max(1, int((rank == 0).sum()))
        size = max(size, graph.size(0) // (8 * num_graphs) + 1)
    opens = rank % size == 0
    place = torch.stack([opens.cumsum(0) - 1, rank % size])
    return place[:, order.argsort()], graph[opens], size


def _cut(
    rows: Tensor, place: Tensor | None, owner: Tensor | None, size: int
) -> list[Tensor]:
    if place is not None and owner is not None:
        tiles = rows.new_zeros([owner.size(0), size, rows.size(1)])
        return [tiles.index_put_([place[0], place[1]], rows)]
    if not torch.jit.is_scripting():
        # A piece stays in the CPU's cache, and reuses the last one's memory.
        recorded = torch.compiler.is_compiling() or is_transformed(rows)
        if rows.is_cpu and not recorded:
            return list(rows.unsqueeze(0).split(8192, dim=1))
    return [rows.unsqueeze(0)]


def _by_graph(pieces: list[Tensor], owner: Tensor | None) -> Tensor:
    """Returns for each tile the sum over all tiles and pieces of its graph."""
    tiles = torch.stack(pieces).sum(dim=0)
    if owner is None:
        return tiles
    sums = torch.zeros_like(tiles).index_add(0, owner, tiles)
    return sums.index_select(0, owner)


def _round(
    zs: list[Tensor],
    xs: list[Tensor] | None,
    ones: list[Tensor],
    owner: Tensor | None,
    w1: Tensor,
    w3: Tensor,
    mix: float,
) -> list[Tensor]:
    # With `u = [z * scale, 1]` the implied adjacency is `u @ u.T`, and the
    # normalised one is `v @ v.T`. Only `v` is ever stored.
    scales, sums, counts = [], [], []
    for k, z in enumerate(zs):
        squares = (z * z).sum(dim=2, keepdim=True)
        # A zero row stays zero. Below this, the derivative would overflow.
        scales.append(squares.masked_fill(squares < 1e-24, 1.0).rsqrt())
        sums.append((z * scales[k]).sum(dim=1, keepdim=True))
        counts.append(ones[k].sum(dim=1, keepdim=True))
    total, count = _by_graph(sums, owner), _by_graph(counts, owner)

    # Each tile has matrices of its own. Where the hidden layer is the narrower
    # one, the weights are applied to the rows, which keeps those small.
    narrow = not torch.jit.is_tracing() and w1.size(1) < w1.size(0)
    vs, of_z, of_x = [], [], []
    for k, z in enumerate(zs):
        degree = (z * total).sum(dim=2, keepdim=True) * scales[k] + count
        # A node's own entry is at least 1, which rounding must not undo.
        root = degree.clamp(min=0.5).rsqrt() * ones[k]
        vs.append(torch.cat([z * (scales[k] * root), root], dim=2))
        of_z.append(vs[k].transpose(1, 2) @ (z @ w1 if narrow else z))
        if xs is not None:
            of_x.append(vs[k].transpose(1, 2) @ xs[k])
    message = _by_graph(of_z, owner)
    messages = [message if narrow else message @ w1]
    if xs is not None:
        messages.append(_by_graph(of_x, owner))

    of_h = []
    for v in vs:
        for message in messages:
            of_h.append(v.transpose(1, 2) @ (v @ message).relu_())
    out = mix * _by_graph(of_h, owner)
    out = out if narrow else out @ w3
    refined = []
    for k, v in enumerate(vs):
        step = (v @ out) @ w3 if narrow else v @ out
        refined.append(torch.add(step, zs[k], alpha=1 - mix))
    return refined
