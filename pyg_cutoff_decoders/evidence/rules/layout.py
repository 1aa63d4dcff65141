"""A typed graph, laid out for walking within a budget.

The budget is spent on nodes and arcs, never on the order in which a walk meets
them. So a triple has the same evidence whichever of its ends asks.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...edges.keys import decode, encode, union
from ...kernels.pairs import offsets, pointers
from ...ops.backend import call_kernel
from .arrays import Arcs

MAX_LENGTH = 6
#: The walks of each length from an average node. Long paths keep to nodes of
#: low degree, so that there are no more than this.
MEAN_WALKS = 1 << 13
#: A path of two steps may always pass through a node of this degree.
MIN_HUB = 1 << 13
#: The most steps of any one query. A node with more ends no paths that long.
MAX_WALKS = 1 << 21
#: The most steps that the shared ends of any one node may take.
MAX_SHARED = 1 << 19


class TypedGraph:
    """Holds ``[3, E]`` checked sources, targets and relations on the CPU.

    ``limits[k]`` is the largest degree inside a path of ``k + 2`` steps. If it
    is ``None``, the budget sets it, for paths of up to ``max_length`` steps.
    """

    def __init__(
        self,
        triples: Tensor,
        num_nodes: int,
        num_relations: int,
        limits: Tensor | None = None,
        max_length: int | None = None,
    ) -> None:
        self.num_nodes, self.num_labels = num_nodes, 2 * num_relations
        i, j, r = triples[:, triples[0] != triples[1]]
        label = torch.cat([2 * r, 2 * r + 1])
        runs = encode(torch.cat([i, j]), label, self.num_labels)
        runs, run = runs.unique(return_inverse=True)
        keys = union(encode(run, torch.cat([j, i]), num_nodes))
        run, to = decode(keys, num_nodes)
        node, label = decode(runs, self.num_labels)
        start = node[run]
        turned = encode(to, label[run] ^ 1, self.num_labels)
        group = torch.searchsorted(runs, turned)
        degree = start.bincount(minlength=num_nodes)
        size = run.bincount(minlength=len(runs))

        def walks(length: int, limit: int) -> Tensor:
            count, passes = degree.double(), degree <= limit
            for _ in range(length - 1):
                onward = (count * passes)[to]
                count = torch.zeros_like(count).index_add_(0, start, onward)
            return count

        if limits is None:
            limits = self._choose_limits(degree, walks, max_length)
        self.limits = limits
        inner, outer = torch.ones_like(degree), torch.ones_like(degree)
        reach, total = degree, degree.double()
        for length, limit in enumerate(limits.tolist(), start=2):
            total += walks(length, limit)
            inner += degree <= limit
            outer += total <= MAX_WALKS
            reach = total.where(total <= MAX_WALKS, reach).long()

        # A shared end costs at most the longest run of each node that has it.
        # A node keeps its cheapest ones, and all or none of equal cost.
        longest = torch.zeros_like(degree)
        longest.scatter_reduce_(0, node, size, 'amax')
        cost = torch.zeros_like(size).index_add_(0, run, longest[to])[group]
        cost = cost.clamp(max=MAX_SHARED + 1)
        ranked = encode(start, cost, MAX_SHARED + 2)
        ordered, order = ranked.sort()
        spent = offsets(cost[order])
        last = torch.searchsorted(ordered, ranked, right=True)
        shared = spent[last] - spent[offsets(degree)[start]] <= MAX_SHARED
        reverse = torch.searchsorted(keys, encode(group, start, num_nodes))

        labels, by_label = label.sort(stable=True)
        self.arcs = Arcs(
            pointers(node, num_nodes), offsets(size), node, label,
            pointers(labels, self.num_labels), by_label, to.int(), group.int(),
            (shared + 2 * shared[reverse]).byte(), degree.int(), inner.byte(),
            outer.byte(), reach,
        )  # fmt: skip

    def _choose_limits(
        self, degree: Tensor, walks: Any, max_length: int | None
    ) -> Tensor:
        limits, limit = [], MAX_WALKS
        # A small graph gets fewer walks, and a length that was asked for more.
        mean = min(MEAN_WALKS, max(256, int(degree.sum())))
        mean = mean if max_length is None else 8 * MEAN_WALKS
        budget = mean * int(degree.count_nonzero())
        longest = max_length or longest_body(self.num_labels)
        for length in range(2, longest + 1):
            while limit > (MIN_HUB if length == 2 else 2):
                if walks(length, limit).clamp(max=MAX_WALKS).sum() <= budget:
                    break
                top = int(degree.where(degree <= limit, 0).max())
                limit = max(2, top * 3 // 4)
            limit = max(limit, MIN_HUB) if length == 2 else limit
            # A length is not worth its columns if few arcs can take part.
            is_rare = degree[degree <= limit].sum() < degree.sum() / 4
            if max_length is None and length > 2 and is_rare:
                break
            limits.append(limit)
        return degree.new_tensor(limits)

    @property
    def place(self) -> Tensor:
        """The value of each digit in the key of a rule."""
        powers = torch.arange(len(self.limits) + 1, -1, -1, device='cpu')
        return (self.num_labels + 1) ** powers

    def run(self, backend: str, name: str, *args: Any) -> Any:
        """Calls the kernel ``name`` with the arcs and ``args``."""
        args = self.arcs, *args
        return call_kernel(backend, self.limits, __package__, name, *args)


def longest_body(num_labels: int) -> int:
    """Returns the most steps for which the key of a rule fits in 63 bits."""
    return min(MAX_LENGTH, int(63 / math.log2(num_labels + 1)) - 1)
