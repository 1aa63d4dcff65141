"""The columns of the paths, for each kind of graph."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from ..base import exact_product
from . import arrays as record
from .arrays import BIPARTITE, DIRECTED, LANES, SYMMETRIC, Weights
from .layout import PathGraph

#: The arcs that a step of a path may follow: either, along it, or against it.
_WAYS = {'-': [0, 1, 1, 1], '>': [0, 1, 0, 1], '<': [0, 0, 1, 1]}


class Lane(NamedTuple):
    """A sum over paths, in which an inner node weighs ``degree ** -power``."""

    powers: tuple[float, ...]
    ways: str = '---'

    @property
    def name(self) -> str:
        ways = self.ways[: len(self.powers) + 1]
        return f'walk{ways}power_{"_".join(map(str, self.powers))}'


def lane_weights(levels: Tensor, lanes: list[Lane]) -> Weights:
    """Returns the weights of nodes with the degrees in ``levels``."""
    degree = levels.double().clamp(min=1)
    node = degree.new_zeros(len(degree), 3, LANES)
    step = degree.new_zeros(5, 4, LANES)
    for inner in 1, 2:
        mine = [lane for lane in lanes if len(lane.powers) == inner]
        for k, (powers, ways) in enumerate(mine):
            for role, power in enumerate(powers, start=inner - 1):
                node[:, role, k] = degree**-power
            for place, way in enumerate(ways[: inner + 1]):
                step[2 * inner - 2 + place, :, k] = step.new_tensor(_WAYS[way])
    return Weights.both_ways(node, step)


#: A column is the log of 1 plus these multiples of fields of a pair's record.
Terms = dict[int, float]


class Counts(NamedTuple):
    """The sums over paths that a kind of graph has, and its named columns."""

    lanes: list[Lane]
    columns: dict[str, Terms]

    @staticmethod
    def of(gains: dict[Lane, float], more: dict[str, Terms]) -> 'Counts':
        """Returns a column for each lane, and then ``more``. A lane's gain is
        about one over the least sum that matters."""
        fields = [itertools.count(x) for x in (record.TWO, record.THREE)]
        columns = {
            lane.name: {next(fields[len(lane.powers) - 1]): gain}
            for lane, gain in gains.items()
        }
        return Counts(list(gains), columns | more)

    def table(self) -> tuple[Tensor, Tensor]:
        """Returns the ``field`` and the ``scale`` of a :class:`PathHead`."""
        rows = [[*x.items(), (0, 0)][:2] for x in self.columns.values()]
        table = torch.tensor(rows, dtype=torch.float64, device='cpu')
        return table[..., 0].long(), table[..., 1].contiguous()


def _ways(length: int) -> list[str]:
    return [''.join(x) for x in itertools.product('><', repeat=length)]


_ENDS: dict[str, Terms] = {
    'source_degree': {record.SOURCE_OUT: 1},
    'target_degree': {record.TARGET_IN: 1},
}
COUNTS = {
    SYMMETRIC: Counts.of(
        {
            Lane((0,)): 1,
            Lane((1,)): 100,
            Lane((0, 0)): 1,
            Lane((0.5, 0.5)): 100,
            Lane((1, 1)): 1000,
        },
        {
            'large_resource_allocation': {record.TWO + 1: 2},
            **_ENDS,
            'source_only_neighbors': {record.SOURCE_OUT: 1, record.TWO: -1},
            'target_only_neighbors': {record.TARGET_IN: 1, record.TWO: -1},
        },
    ),
    DIRECTED: Counts.of(
        {Lane((0,)): 1, Lane((1,)): 100}
        | {Lane((1,), ways): 100 for ways in _ways(2)}
        | {Lane((0.5, 0.5), ways): 100 for ways in _ways(3)},
        {
            **_ENDS,
            'source_in_degree': {record.SOURCE_IN: 1},
            'target_out_degree': {record.TARGET_OUT: 1},
            'reverse_arc': {record.REVERSE: 1},
        },
    ),
    BIPARTITE: Counts.of(
        {
            Lane(powers): 100 ** sum(powers)
            for powers in itertools.product([0, 0.5, 1], repeat=2)
            if any(powers)
        },
        _ENDS,
    ),
}


def degree_names(kind: int) -> list[str]:
    """Returns the names of :func:`degree_columns`."""
    degrees = ['out_degree', 'in_degree'] if kind == DIRECTED else ['degree']
    ends = ['one', *(f'{f}_{x}' for f in ('log', 'inverse') for x in degrees)]
    return [f'{source}*{target}' for source in ends for target in ends]


def _of_end(degree: Tensor, kind: int, end: int) -> Tensor:
    """Returns functions of the degrees of sources (``end=0``) or of targets.
    A pair without a path has a logit that is bilinear in these."""
    used = degree if kind == DIRECTED else degree[:, end : end + 1]
    ones = torch.ones_like(used[:, :1])
    return torch.cat([ones, used.log1p(), 1 / (1 + used)], dim=1)


def degree_columns(graph: PathGraph, index: Tensor, joined: Tensor) -> Tensor:
    """Returns the products of a function of each end's degrees. The edge of a
    pair that is ``joined`` does not count."""
    source = graph.degrees(index[0], 0)
    target = graph.degrees(index[1], 1)
    source[:, 0] -= joined.double()
    target[:, 1] -= joined.double()
    source = _of_end(source, graph.kind, 0)
    products = source[:, :, None] * _of_end(target, graph.kind, 1)[:, None]
    if graph.kind == SYMMETRIC:
        products = (products + products.transpose(1, 2)) / 2
    return products.flatten(1)


def degree_factors(graph: PathGraph, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Returns factors of ``weight`` times the :func:`degree_columns` of pairs
    that are not joined."""
    left = _of_end(graph.degrees(slice(None), 0), graph.kind, 0)
    right = _of_end(graph.degrees(slice(None), 1), graph.kind, 1)
    between = weight.view(left.size(1), -1)
    if graph.kind == SYMMETRIC:
        between = (between + between.T) / 2
    return exact_product(left, between), right
