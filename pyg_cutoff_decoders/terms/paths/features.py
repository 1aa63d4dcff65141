"""What the path term looks at, for each kind of graph."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels import walks
from ...kernels.walks import (
    LANES,
    REVERSE,
    SOURCE_IN,
    SOURCE_OUT,
    TARGET_IN,
    TARGET_OUT,
    THREE,
    TWO,
    Weights,
)

#: The arcs that a step of a path may follow: either, along it, or against it.
_WAYS = {'-': [0, 1, 1, 1], '>': [0, 1, 0, 1], '<': [0, 0, 1, 1]}


class Lane(NamedTuple):
    """A sum over paths, in which an inner node weighs ``degree ** -power``."""

    powers: tuple[float, ...]
    ways: str = '---'


def lane_weights(levels: Tensor, lanes: list[Lane]) -> Weights:
    """Returns the weights of nodes with the degrees in ``levels``."""
    degree = levels.double().clamp(min=1)
    node, step = (
        degree.new_zeros(len(degree), 3, LANES),
        degree.new_zeros(5, 4, LANES),
    )
    for inner in 1, 2:
        mine = [lane for lane in lanes if len(lane.powers) == inner]
        for k, (powers, ways) in enumerate(mine):
            for role, power in enumerate(powers, start=inner - 1):
                node[:, role, k] = degree**-power
            for place, way in enumerate(
                ways[: inner + 1], start=2 * inner - 2
            ):
                step[place, :, k] = step.new_tensor(_WAYS[way])
    return Weights.both_ways(node, step)


class Features(NamedTuple):
    """The sums over paths, and which fields of a pair's record each feature
    adds up. See ``Head``."""

    lanes: list[Lane]
    terms: list[dict[int, float]]

    def table(self, like: Tensor) -> tuple[Tensor, Tensor]:
        rows = [[*term.items(), (0, 0)][:2] for term in self.terms]
        table = torch.tensor(rows, dtype=torch.float64, device=like.device)
        return table[..., 0].long(), table[..., 1].contiguous()


def _logs(first: int, *scales: float) -> list[dict[int, float]]:
    # A scale is about one over the least sum that matters.
    return [{first + k: scale} for k, scale in enumerate(scales)]


_ENDS = _logs(SOURCE_OUT, 1, 1)
_UNDIRECTED = [
    Lane((0,)),
    Lane((1,)),
    Lane((0, 0)),
    Lane((0.5, 0.5)),
    Lane((1, 1)),
]
# The neighbours of each end that are not common.
_LONE = [{SOURCE_OUT: 1.0, TWO: -1.0}, {TARGET_IN: 1.0, TWO: -1.0}]

FEATURES = {
    walks.SYMMETRIC: Features(
        _UNDIRECTED,
        _logs(TWO, 1, 100)
        + _logs(THREE, 1, 100, 1000)
        + [{TWO + 1: 2}]
        + _ENDS
        + _LONE,
    ),
    walks.DIRECTED: Features(
        [Lane((0,)), Lane((1,))]
        + [Lane((1,), ''.join(x)) for x in itertools.product('><', repeat=2)]
        + [
            Lane((0.5, 0.5), ''.join(x))
            for x in itertools.product('><', repeat=3)
        ],
        _logs(TWO, 1, *[100] * 5)
        + _logs(THREE, *[100] * 8)
        + _ENDS
        + [{SOURCE_IN: 1}, {TARGET_OUT: 1}, {REVERSE: 1}],
    ),
    walks.BIPARTITE: Features(
        [Lane(x) for x in itertools.product([0, 0.5, 1], repeat=2)][1:],
        _logs(THREE, 10, 100, 10, 100, 1000, 100, 1000, 10_000) + _ENDS,
    ),
}


def end_features(degree: Tensor, kind: int, end: int) -> Tensor:
    """Returns the features of sources (``end=0``) or targets (``end=1``), from
    their degrees. A pair without a path has a logit that is bilinear in
    these."""
    used = degree if kind == walks.DIRECTED else degree[:, end : end + 1]
    return torch.cat(
        [torch.ones_like(used[:, :1]), used.log1p(), 1 / (1 + used)], 1
    )
