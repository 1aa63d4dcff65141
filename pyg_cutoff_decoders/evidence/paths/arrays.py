"""What the path kernels read and write.

A pair's *record* has several weighted sums over its simple paths, and its
degrees. The pair's own edge is in no such path, and is taken out of the
degrees. Each way of weighing paths has one SIMD *lane*.
"""

from typing import NamedTuple

import torch
from torch import Tensor

#: The sums over paths of each length, which differ in their weights.
LANES = 8
#: The fields of a record. The first two begin the sums over 2- and 3-paths.
TWO, THREE = 0, LANES
SOURCE_OUT, TARGET_IN, SOURCE_IN, TARGET_OUT, REVERSE, JOINED, CLOSE = range(
    2 * LANES, 2 * LANES + 7
)
FIELDS = CLOSE + 1
#: The kinds of graph. A symmetric record has its lower degree first.
SYMMETRIC, DIRECTED, BIPARTITE = range(3)


class Steps(NamedTuple):
    """A graph without self-loops, with both sides in one range of nodes.

    Node ``i`` has the sorted neighbours ``to[ptr[i]:ptr[i + 1]]``, whichever
    way their arcs point.
    """

    ptr: Tensor
    to: Tensor
    #: For each step, 1 if an arc goes along it, plus 2 if one goes against it.
    way: Tensor
    #: ``[N, 2]``: the arcs out of and into each node.
    degree: Tensor
    #: For each node, the place of its degree among the graph's distinct
    #: degrees. Weights depend on the degree alone, and are stored once for
    #: each.
    level: Tensor


class Weights(NamedTuple):
    """The weight of a path in each lane is the product of the weights of its
    inner nodes and its steps. The first axis is 0 for walks that start at the
    source, and 1 for those that start at the target."""

    #: ``[2, levels, 3, LANES]``: the middle of a 2-path, and the first and the
    #: second inner node of a 3-path.
    node: Tensor
    #: ``[2, 5, 4, LANES]``, zeros and ones: the two steps of a 2-path and the
    #: three of a 3-path, by their way.
    step: Tensor

    @staticmethod
    def both_ways(node: Tensor, step: Tensor) -> 'Weights':
        back = step[[1, 0, 4, 3, 2]][:, [0, 2, 1, 3]]
        return Weights(
            torch.stack([node, node[:, [0, 2, 1]]]), torch.stack([step, back])
        )


class PathHead(NamedTuple):
    """From a record to a logit, which is zero unless the pair is ``CLOSE``.

    Column ``f`` is ``log1p(record[field[f]] @ scale[f])``. Each row of
    ``layer`` has weights for them, and then a bias. The first row is added as
    it is, and the others, an even number, after a ReLU and times ``out``. A
    head without columns gives the first lanes of the two lengths.
    """

    field: Tensor
    scale: Tensor
    layer: Tensor
    out: Tensor

    @staticmethod
    def plain(like: Tensor) -> 'PathHead':
        none = like.new_empty(0, 2)
        return PathHead(none.long(), none, none, none.flatten())
