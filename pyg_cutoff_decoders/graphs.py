"""The synthetic graphs of the cutoff paper. Each is an undirected
:class:`~torch_geometric.data.Data` without features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from .inputs.checks import check_choice, check_count, check_number

__all__ = ['chain_of_cycles', 'grid', 'low_rank_graphs', 'star']


def _data(edges: Tensor, num_nodes: int, **extra: Tensor) -> Data:
    edge_index = to_undirected(edges, num_nodes=num_nodes)
    return Data(edge_index=edge_index, num_nodes=num_nodes, **extra)


def check_sizes(values: Sequence[int], name: str, least: int) -> list[int]:
    if not hasattr(values, '__len__') or len(values) == 0:
        raise ValueError(
            f"'{name}' must list one or more integers, such as [6, 6] (got "
            f'{values!r})'
        )
    return [check_count(value, name, least) for value in values]


def coordinates(sides: list[int]) -> Tensor:
    points = torch.cartesian_prod(*map(torch.arange, sides))
    return points.view(-1, len(sides)).float()


def grid(sides: Sequence[int]) -> Data:
    r"""A grid of any dimension, without diagonals.

    Args:
        sides (List[int]): The nodes along each of the :obj:`d` axes.

    Returns:
        A graph whose nodes are in row-major order, with their coordinates in
        :obj:`pos`, of shape :obj:`[N, d]`.
    """
    sides = check_sizes(sides, 'sides', 1)
    nodes = torch.arange(math.prod(sides)).view(sides)
    axes = (nodes.movedim(axis, 0) for axis in range(len(sides)))
    edges = [torch.stack([x[:-1], x[1:]]).flatten(1) for x in axes]
    return _data(torch.cat(edges, 1), nodes.numel(), pos=coordinates(sides))


def star(num_leaves: int) -> Data:
    r"""Node 0, joined to each of :obj:`num_leaves` others.

    Args:
        num_leaves (int): The number of leaves.

    Returns:
        A graph with an :obj:`edge_index` of shape :obj:`[2, 2 * num_leaves]`.
    """
    leaves = 1 + torch.arange(check_count(num_leaves, 'num_leaves', 0))
    return _data(torch.stack([0 * leaves, leaves]), 1 + len(leaves))


def chain_of_cycles(lengths: Sequence[int]) -> Data:
    r"""Cycles in a row. A bridge enters each at its first node, and the next
    bridge leaves from the opposite one.

    Args:
        lengths (List[int]): The nodes of each cycle, such as :obj:`[6] * 140`.
    """
    edges = []
    bridges = []
    first = 0
    for length in check_sizes(lengths, 'lengths', 3):
        edges += [(first + k, first + (k + 1) % length) for k in range(length)]
        bridges.append((first + length // 2, first + length))
        first += length
    return _data(torch.tensor(edges + bridges[:-1]).T, first)


def low_rank_graphs(
    rank: int, num_nodes: int, start: float, end: float, steps: int
) -> list[Data]:
    r"""Graphs that the plain inner product draws in two or three dimensions.

    Node :math:`i = 1, \dots, n` has the frequency :math:`k = i / n`. At time
    :math:`x` its vector is :math:`(\cos kx, \sin kx)`, or
    :math:`(\cos kx \sin \frac{kx}{2}, \cos kx \cos \frac{kx}{2}, \sin kx)`.

    Args:
        rank (int): 2 or 3.
        num_nodes (int): :math:`n`.
        start (float): The first time.
        end (float): The last time.
        steps (int): The number of evenly spaced times.

    Returns:
        The distinct graphs in order of time, each with its float64 vectors in
        :obj:`pos`, of shape :obj:`[num_nodes, rank]`.
    """
    check_choice(rank, 'rank', (2, 3))
    n = check_count(num_nodes, 'num_nodes', 1)
    span = check_number(start, 'start'), check_number(end, 'end')
    count, found = check_count(steps, 'steps', 1), {}
    for x in torch.linspace(*span, count, dtype=torch.float64):
        angle = torch.arange(1, n + 1, dtype=torch.float64) / n * x
        cos, half = angle.cos(), angle / 2
        first = [cos] if rank == 2 else [cos * half.sin(), cos * half.cos()]
        z = torch.stack([*first, angle.sin()], dim=1)
        upper = (z @ z.T > 0).triu(1)
        if (key := upper.numpy().tobytes()) not in found:
            edge_index = (upper | upper.T).nonzero().T.contiguous()
            found[key] = Data(edge_index=edge_index, num_nodes=n, pos=z)
    return list(found.values())
