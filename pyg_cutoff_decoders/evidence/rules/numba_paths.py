"""Typed simple paths on the CPU, and the counts of rules over them."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...kernels.numba_backend.runtime import arrays, inline, kernel, routine, u
from ...kernels.numba_backend.threads import run_in_turn
from .arrays import Arcs


def as_arrays(tensors: Any) -> Any:
    """Returns a named tuple of tensors as one of arrays."""
    return type(tensors)(*arrays(tensors))


@inline
def first_from(keys: ndarray, low: int, high: int, key: int) -> int:
    """Returns the first place in ``[low, high)`` with at least ``key``."""
    while low < high:
        middle = (low + high) >> 1
        if keys[u(middle)] < key:
            low = middle + 1
        else:
            high = middle
    return low


def walk_space(arcs: Any, sources: ndarray) -> Any:
    """Allocates what :func:`walk` needs for any of ``sources``."""
    room = arcs.reach[sources].max(initial=0) + 2
    return (
        np.empty((room, 3), np.int64),  # Each body's key, length and stop.
        np.empty(room, np.int32),  # The ends of each body's paths.
        np.empty((room, 2), np.float32),  # Their counts and weights.
        np.empty((room, 3), np.int32),  # A path's end, prefix, length limit.
        np.empty(room, np.float32),  # A path's weight.
        np.empty((room, 6), np.int64),  # The bodies that wait to be extended.
        np.empty((room, 3), np.int32),  # Linked lists of a path and a run.
        np.full((len(arcs.label_ptr), 2), -1, np.int32),
        np.zeros(len(arcs.degree), np.int32),
    )


@routine
def walk(
    arcs: Any, place: ndarray, keys: ndarray, i: int, head: int, space: Any
) -> int:
    """Finds the simple paths from node ``i``, and returns how many bodies they
    have. The first three arrays of ``space`` then list each body's distinct
    ends. With a ``head`` of -1 it follows every body. Otherwise it follows the
    rules of that label, and gives a rule's index in place of the key."""
    bodies, ends, amounts, paths, weights, stack, links, lists, where = space
    node_ptr, run_ptr, to = arcs.node_ptr, arcs.run_ptr, arcs.to
    paths[0, 0], paths[0, 1], paths[0, 2] = i, -1, arcs.outer[i]
    weights[0] = 1
    stack[0, 0], stack[0, 1], stack[0, 2] = max(head, 0) * place[0], 1, 0
    stack[0, 3], stack[0, 4], stack[0, 5] = 1, 0, len(keys)
    waiting, num_paths, num_bodies, num_ends = 1, 1, 0, 0
    while waiting:
        waiting -= 1
        top = stack[waiting]
        prefix, length, first = top[0], top[1], top[2]
        stop, low, high = top[3], top[4], top[5]
        # Sort the next steps of this body's paths by their label. The first
        # column of `lists` starts each label's list; the second names those.
        num_links = num_labels = 0
        for p in range(first, stop):
            for run in range(node_ptr[paths[p, 0]], node_ptr[paths[p, 0] + 1]):
                label = arcs.label[u(run)]
                if lists[label, 0] < 0:
                    lists[num_labels, 1] = label
                    num_labels += 1
                links[num_links, 0], links[num_links, 1] = p, run
                links[num_links, 2] = lists[label, 0]
                lists[label, 0] = num_links
                num_links += 1
        for k in range(num_labels):
            label = lists[k, 1]
            link, lists[label, 0] = lists[label, 0], -1
            name = key = prefix + (label + 1) * place[length]
            is_body, goes_on, below = True, length + 1 < len(place), high
            if head >= 0:
                name = first_from(keys, low, high, key)
                if name == high or keys[name] >= key + place[length]:
                    continue
                below = name + 1
                if goes_on:
                    below = first_from(keys, name, high, key + place[length])
                is_body = keys[name] == key
                goes_on = below - name > is_body
            first_path, first_end = num_paths, num_ends
            while link >= 0:
                p, run, link = links[link, 0], links[link, 1], links[link, 2]
                for arc in range(run_ptr[u(run)], run_ptr[u(run + 1)]):
                    j, before = to[u(arc)], paths[u(p), 1]
                    while before >= 0 and paths[u(before), 0] != j:
                        before = paths[u(before), 1]
                    if before >= 0:
                        continue
                    if is_body and length <= arcs.outer[u(j)]:
                        at = where[u(j)]
                        is_recent = first_end <= at < num_ends
                        if not is_recent or ends[u(at)] != j:
                            at = where[u(j)] = num_ends
                            ends[u(at)] = j
                            amounts[u(at), 0] = amounts[u(at), 1] = 0
                            num_ends += 1
                        amounts[u(at), 0] += 1
                        amounts[u(at), 1] += weights[u(p)]
                    if goes_on:
                        limit = min(paths[u(p), 2], arcs.inner[u(j)])
                        if limit > length:
                            new = u(num_paths)
                            paths[new, 0], paths[new, 1] = j, p
                            paths[new, 2] = limit
                            degree = np.float32(arcs.degree[u(j)])
                            weights[new] = weights[u(p)] / np.sqrt(degree)
                            num_paths += 1
            if num_ends > first_end:
                bodies[num_bodies, 0], bodies[num_bodies, 1] = name, length
                bodies[num_bodies, 2] = num_ends
                num_bodies += 1
            if num_paths > first_path:
                top = stack[waiting]
                top[0], top[1], top[2] = key, length + 1, first_path
                top[3], top[4], top[5] = num_paths, name, below
                waiting += 1
    return num_bodies


@kernel
def _supports(
    arcs: Any, place: ndarray, sources: ndarray, scratch: Any, found: ndarray
) -> Any:
    # Lists a rule's key once for each pair that supports it, until `found` is
    # full. Returns how many sources are done, and how many keys they gave.
    space, last, earlier = scratch
    bodies, ends, count = space[0], space[1], 0
    to, label, group = arcs.to, arcs.label, arcs.group
    for done in range(len(sources)):
        # Link the arcs from the source that have the same end.
        i, before, start = sources[done], count, 0
        first = arcs.run_ptr[arcs.node_ptr[i]]
        for k in range(arcs.degree[i]):
            earlier[k], last[to[first + k]] = last[to[first + k]], k
        for b in range(walk(arcs, place, place, i, np.int64(-1), space)):
            for at in range(start, bodies[b, 2]):
                k = last[u(ends[u(at)])]
                while k >= 0:
                    head = label[group[first + k]] ^ 1
                    if count == len(found):
                        return done, before
                    if bodies[b, 0] != (head + 1) * place[1]:
                        found[count] = head * place[0] + bodies[b, 0]
                        count += 1
                    k = earlier[k]
            start = bodies[b, 2]
        for k in range(arcs.degree[i]):
            last[to[first + k]] = -1
    return len(sources), count


@kernel
def _bodies(
    arcs: Any, place: ndarray, sources: ndarray, space: Any, owner: ndarray,
    body: ndarray, head: ndarray, counts: ndarray,
) -> None:  # fmt: skip
    # The rules are sorted by `body`.
    bodies = space[0]
    for i in sources:
        for run in range(arcs.node_ptr[i], arcs.node_ptr[i + 1]):
            owner[arcs.label[run]] = i
        start = 0
        for b in range(walk(arcs, place, place, i, np.int64(-1), space)):
            k = first_from(body, np.int64(0), len(body), bodies[b, 0])
            pairs, start = bodies[b, 2] - start, bodies[b, 2]
            while k < len(body) and body[u(k)] == bodies[b, 0]:
                counts[u(k)] += (owner[u(head[u(k)])] == i) * pairs
                k += 1


def supports(arcs: Arcs, place: Tensor, sources: Tensor) -> Tensor:
    """See :func:`.torch_backend.supports`."""
    graph, (digits, nodes) = as_arrays(arcs), arrays([place, sources])
    found = [np.empty(0, np.int64)]

    def count(part: slice) -> None:
        todo, size = nodes[part], 1 << 16
        space = walk_space(graph, todo)
        earlier = np.empty(graph.degree[todo].max(), np.int64)
        while len(todo):
            last = np.full(len(graph.degree), -1)
            keys = np.empty(size, np.int64)
            scratch = space, last, earlier
            done, used = _supports(graph, digits, todo, scratch, keys)
            found.append(keys[:used])
            todo, size = todo[done:], 4 * size

    run_in_turn(count, len(nodes), grain=16)
    return torch.from_numpy(np.concatenate(found))


def body_counts(
    arcs: Arcs, place: Tensor, sources: Tensor, key: Tensor
) -> Tensor:
    """See :func:`.torch_backend.body_counts`."""
    body, order = (key % place[0]).sort()
    head = key[order] // place[0]
    digits, nodes, *rules = arrays([place, sources, body, head])
    graph, found = as_arrays(arcs), [np.zeros(len(key), np.int64)]

    def count(part: slice) -> None:
        counts = np.zeros_like(found[0])
        space = walk_space(graph, nodes[part])
        owner = np.full(len(graph.label_ptr), -1)
        _bodies(graph, digits, nodes[part], space, owner, *rules, counts)
        found.append(counts)

    run_in_turn(count, len(nodes), grain=16)
    counts = torch.from_numpy(sum(found))
    return torch.empty_like(key).index_copy_(0, order, counts)
