"""What the rule kernels read and write.

A triple ``(i, r, j)`` is two *arcs*: one from ``i`` to ``j`` with the *label*
``2 * r``, and one back with the label ``2 * r + 1``. A query is a node and a
label, so both ends of a triple are asked for in the same way.

The columns of a triple are the same whichever end asks. They come in
*families* of eight: the two kinds of shared ends, and then the paths of each
length. One more family holds the degrees of the two ends.
"""

from typing import NamedTuple

import torch
from torch import Tensor

#: A family has the best, the second best and the sum of its rules' two
#: confidences, then a sum weighted by the count of paths, and one weighted by
#: the degrees along them.
FAMILY = 8
#: The families between that of the degrees and those of the paths.
SOURCE_SHARES, TARGET_SHARES = 1, 2
#: This is added to a confidence's denominator, so a rare rule counts less.
SMOOTHING = 5
#: A sum of confidences ``x`` becomes the column ``log1p(GAIN * x)``.
GAIN = 100


class Arcs(NamedTuple):
    """Distinct arcs without loops, sorted by node, label and other end. The
    arcs of one node and label are a *run*."""

    #: The first run of each node, and the first arc of each run.
    node_ptr: Tensor
    run_ptr: Tensor
    #: The node and the label of each run.
    node: Tensor
    label: Tensor
    #: ``by_label[label_ptr[q]:label_ptr[q + 1]]`` are the runs of label ``q``.
    label_ptr: Tensor
    by_label: Tensor
    #: For each arc, its other end, and the run that holds its reverse. That
    #: run leads to all nodes that share the arc's label and end.
    to: Tensor
    group: Tensor
    #: For each arc, 1 if it may be a shared end, plus 2 if its reverse may.
    shared: Tensor
    #: The number of arcs out of each node.
    degree: Tensor
    #: The longest path that may pass through each node, or end there.
    inner: Tensor
    outer: Tensor
    #: A bound on the number of paths from each node.
    reach: Tensor


class RuleTable(NamedTuple):
    """Rules in the order of their keys.

    The digits of a key are the label of the rule's head, and then 1 plus each
    label of its body. Zeros pad a short body. So the rules whose bodies begin
    alike are neighbours, and a walk can stop where no rule goes on.
    """

    key: Tensor
    #: ``[K, 2]``: the confidence seen from the source, and from the target.
    confidence: Tensor
    #: The value of each digit of a key, from the head's down to 1.
    place: Tensor
    #: For each label, 1 if the columns take its queries' nodes as targets.
    back: Tensor

    @property
    def num_columns(self) -> int:
        return FAMILY * (TARGET_SHARES + len(self.place))


def look_up(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Returns the value of each ``wanted`` among the sorted ``keys``, or 0."""
    if len(keys) == 0:
        return values.new_zeros(len(wanted))
    at = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return values[at] * (keys[at] == wanted)
