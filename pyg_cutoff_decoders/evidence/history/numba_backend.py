"""Decayed counts and recent walks in a stream of events, on the CPU.

:mod:`.arrays` describes the arrays. The cost of a query's walks is bounded by
the recipe's widths, and each of its candidates costs a few look-ups.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from ...kernels.numba_backend.runtime import arrays, inline, kernel
from ...kernels.numba_backend.simd import (
    decay,
    fma,
    if_negative,
    larger,
    load,
    log,
    splat,
    store,
    total,
)
from ...kernels.numba_backend.threads import run_in_turn
from . import arrays as events
from .arrays import LANES, LAST, RECORD, SUMS, Events, Moments, Recipe

# The candidates whose records are held at a time. They fit the L1 cache.
_BATCH = 16
# The hidden units of the head.
_UNITS = 32
# The first blocks of a record, which depend on the source alone.
_OWN = events.TARGET_OUT


@kernel
def _accumulate(
    start: ndarray, clock: ndarray, rate: ndarray, sums: ndarray
) -> None:
    width, running = len(rate), np.zeros(LANES)
    for series in range(len(start) - 1):
        running[:] = 0
        for entry in range(start[series], start[series + 1]):
            gap = clock[entry] - clock[max(entry - 1, start[series])]
            power = load(rate, 0, width, LANES) * splat(rate, -gap, LANES)
            # Without decay the sum is exact, so weights can cancel to 0.
            kept = if_negative(power, decay(power), splat(rate, 1, LANES))
            store(running, 0, LANES, _lanes(running, 0) * kept)
            for lane in range(width):
                running[lane] += sums[entry, lane]
                sums[entry, lane] = running[lane]


def accumulate(
    start: Tensor, clock: Tensor, rate: Tensor, values: Tensor
) -> Tensor:
    """See :func:`.torch_backend.accumulate`."""
    bounds, *rest = arrays([start, clock, rate, values])
    run_in_turn(
        lambda part: _accumulate(bounds[part.start : part.stop + 1], *rest),
        len(start) - 1,
        grain=4096,
    )
    return values


@inline
def _lanes(table: ndarray, row: int) -> Any:
    return load(table, row * LANES, LANES, LANES)


@inline
def _seek(array: ndarray, low: int, high: int, value: Any, guess: int) -> int:
    """Returns the first place from ``low`` to ``high`` that holds at least
    ``value``. It costs two comparisons if ``guess`` is that place."""
    if low <= guess <= high:
        if guess > low and array[guess - 1] >= value:
            high = guess - 1
        elif guess < high and array[guess] < value:
            low = guess + 1
        else:
            return guess
    while low < high:
        middle = (low + high) >> 1
        if array[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _seen(past: Any, series: int, position: int, cursor: ndarray) -> Any:
    """Returns the range of the entries of a node's series that a query sees.
    ``cursor`` remembers its end, which the next query often shares."""
    low, high = past.start[series], past.start[series + 1]
    high = _seek(past.event, low, high, position, np.int64(cursor[series]))
    cursor[series] = high
    return low, high


@inline
def _describe(
    past: Any, recipe: Any, low: int, high: int, now: float, record: ndarray,
    block: int,
) -> None:  # fmt: skip
    """Writes the block of the series that has these entries."""
    at = block * LANES
    if high == low:
        store(record, at, LANES, splat(record, 0, LANES))
        return
    age, min_age = now - past.clock[high - 1], recipe.min_age[()]
    kept = decay(load(recipe.rate, 0, SUMS, LANES) * splat(record, age, LANES))
    sums = load(past.sums, (high - 1) * SUMS, SUMS, LANES)
    store(record, at, LANES, sums * kept)
    record[at + LAST] = 1 / (age + min_age)
    record[at + events.FIRST] = 1 / (now - past.clock[low] + min_age)


@inline
def _describe_node(
    past: Any, recipe: Any, node: int, moment: Any, record: ndarray, block: int
) -> None:
    """Writes the blocks of the events out of a node, and of those into it."""
    position, now, cursor = moment
    for side in range(2):
        series = node + side * (len(cursor) // 2)
        low, high = _seen(past, series, position, cursor)
        _describe(past, recipe, low, high, now, record, block + side)


@inline
def _describe_pair(
    past: Any, recipe: Any, slot: int, ends: Any, moment: Any, record: ndarray
) -> None:
    """Writes what a record says about the events between two neighbours."""
    position, now, cursor = moment
    forward = backward = -np.inf
    for side in range(2):
        series = len(cursor) + (past.mirror[slot] if side else slot)
        low, high = past.start[series], past.start[series + 1]
        high = _seek(past.event, low, high, position, high)
        block = events.FORWARD + side
        _describe(past, recipe, low, high, now, record, block)
        if high == low:
            continue
        last = past.clock[high - 1]
        forward, backward = (forward, last) if side else (last, backward)
        for k in range(2):
            low, high = _seen(past, ends[k], position, cursor)
            after = np.nextafter(last, np.inf)
            since = high - _seek(past.clock, low, high, after, high)
            record[block * LANES + events.SINCE + k] = 1 / (1 + since)
    if backward > forward:
        record[events.UNANSWERED] = 1


@inline
def _walk(past: Any, recipe: Any, source: int, moment: Any, found: Any) -> int:
    """Sums the walks from ``source``. Node ``reached[k]`` gets its three sums
    in ``walks[k]``, and ``k`` in ``place_of``. Returns the next free ``k``."""
    position, now, cursor = moment
    place_of, reached, walks = found
    num_nodes = len(place_of)
    zero, one = splat(walks, 0, LANES), splat(walks, 1, LANES)
    reached[1], place_of[source], count = source, 1, 2
    for row in range(6):
        store(walks, row * LANES, LANES, zero)
    for step in range(3):
        for k in range(1 + min(step, 1), count):
            sides = (
                _seen(past, reached[k], position, cursor),
                _seen(past, num_nodes + reached[k], position, cursor),
            )
            carried = one
            if step > 0:
                degree = 1.0
                for low, high in sides:
                    if high > low:
                        degree += past.sums[high - 1, events.PAIRS]
                size = log(splat(walks, degree, LANES))
                shrink = decay(_lanes(recipe.by_degree, 0) * size)
                carried = _lanes(walks, 3 * k + step - 1) * shrink
            for side in range(2):
                low, high = sides[side]
                low = max(low, high - recipe.depth[step])
                taken, later, time = 0, 0, np.inf
                for entry in range(high - 1, low - 1, -1):
                    if past.successor[entry] < position:
                        continue
                    if past.clock[entry] < time:
                        later, time = taken, past.clock[entry]
                    strength, node = past.strength[entry], past.partner[entry]
                    if place_of[node] == 0:
                        reached[count], place_of[node] = node, count
                        for row in range(3 * count, 3 * count + 3):
                            store(walks, row * LANES, LANES, zero)
                        count += 1
                    size = splat(walks, abs(strength) - 1, LANES)
                    age = splat(walks, now - time, LANES)
                    way = 4 * step + 2 * side + (strength <= 0)
                    weight = (
                        _lanes(recipe.way, way)
                        * _lanes(recipe.by_place, later)
                        * fma(_lanes(recipe.by_strength, 0), size, one)
                        / fma(_lanes(recipe.by_age, 0), age, one)
                    )
                    row = 3 * place_of[node] + step
                    sums = fma(carried, weight, _lanes(walks, row))
                    store(walks, row * LANES, LANES, sums)
                    taken += 1
                    if taken == recipe.width[step]:
                        break
    return count


@inline
def _take_logs(record: ndarray, block: int, gain: ndarray) -> Any:
    """Turns a block of a record into columns, and returns them."""
    one = splat(record, 1, LANES)
    x = log(fma(_lanes(record, block), _lanes(gain, block), one))
    store(record, block * LANES, LANES, x)
    return x


@inline
def _feed(record: ndarray, first: int, stop: int, head: Any, sums: Any) -> Any:
    """Adds some blocks to the head's linear sums and to its hidden units.
    Most blocks of most pairs are empty, which is why this does not gather the
    columns for :mod:`..numba_backend`."""
    gain, weight, hidden = head[:3]
    linear, units = sums
    for block in range(first, stop):
        if block < events.WALKS and record[block * LANES + LAST] == 0:
            continue
        x = _take_logs(record, block, gain)
        linear = fma(x, _lanes(weight, block), linear)
        for lane in range(LANES):
            f = block * LANES + lane
            weights = load(hidden, f * _UNITS, _UNITS, _UNITS)
            value = splat(record, record[np.uint64(f)], _UNITS)
            units = fma(value, weights, units)
    return linear, units


@kernel
def _rows(
    past: Any, recipe: Any, queries: Any, candidates: ndarray, head: Any,
    scoring: bool, out: ndarray,
) -> None:  # fmt: skip
    num_nodes, most = len(past.ptr) - 1, 1
    for step in range(3):
        most = min(num_nodes, most * (1 + 2 * recipe.width[step]))
    cursor = np.zeros(2 * num_nodes, np.int32)
    place_of = np.zeros(num_nodes, np.int32)
    reached = np.empty(most + 1, np.int64)
    # The first row is zero, and stands for every node that no walk reaches.
    walks = np.empty((most + 1, 3, LANES), out.dtype)
    records = np.empty((_BATCH, RECORD), out.dtype)
    own, filled = np.empty(RECORD, out.dtype), np.empty(_BATCH, np.int64)
    count, previous = 0, (-1, 0, 0.0)
    for q in range(len(out)):
        query = queries.source[q], queries.position[q], queries.now[q]
        source, position, now = query
        moment = position, now, cursor
        if query != previous:
            for k in range(1, count):
                place_of[reached[k]] = 0
            previous = query
            found = place_of, reached, walks
            count = _walk(past, recipe, source, moment, found)
        _describe_node(past, recipe, source, moment, own, events.SOURCE_OUT)
        zero, offset = splat(own, 0, LANES), load(head[3], 0, _UNITS, _UNITS)
        start = _feed(own, 0, _OWN, head, (zero, offset))
        row = candidates[min(q, len(candidates) - 1)]
        first, last, slot = past.ptr[source], past.ptr[source + 1], -1
        for begin in range(0, len(row), _BATCH):
            size = min(_BATCH, len(row) - begin)
            for c in range(size):
                target, record = row[begin + c], records[c]
                _describe_node(past, recipe, target, moment, record, _OWN)
                slot = _seek(past.neighbor, first, last, target, slot)
                joined = slot < last and past.neighbor[slot] == target
                filled[c] = events.FORWARD
                if joined or place_of[target] > 0:
                    filled[c] = RECORD // LANES
                    for block in range(events.FORWARD, events.WALKS):
                        store(record, block * LANES, LANES, zero)
                    for step in range(3):
                        sums = _lanes(walks, 3 * place_of[target] + step)
                        at = (events.WALKS + step) * LANES
                        store(record, at, LANES, sums)
                if joined:
                    ends = source, target
                    _describe_pair(past, recipe, slot, ends, moment, record)
            # A second loop lets the stores above finish before these loads.
            for c in range(size):
                record = records[c]
                linear, units = _feed(record, _OWN, filled[c], head, start)
                if scoring:
                    units = larger(units, splat(own, 0, _UNITS))
                    units = units * load(head[4], 0, _UNITS, _UNITS)
                    score = total(linear) + total(units)
                    out[q, begin + c, 0] = score + head[5][()]
                    continue
                for f in range(len(recipe.column)):
                    k = recipe.column[f]
                    value = own[k] if k < _OWN * LANES else record[k]
                    is_filled = k < filled[c] * LANES
                    out[q, begin + c, f] = value if is_filled else 0


def rows(
    past: Events,
    recipe: Recipe,
    queries: Moments,
    candidates: Tensor,
    head: tuple[Tensor, ...] | None,
) -> Tensor:
    """See :func:`.torch_backend.rows`."""
    like, column, scoring = past.sums, recipe.column, head is not None
    size, width = (len(queries.source), candidates.size(1)), len(column)
    out = like.new_empty(*size, 1 if scoring else width)
    shapes = (), (width,), (width, _UNITS), (1, _UNITS), (_UNITS,)
    bias, linear, hidden, *rest = head or map(like.new_zeros, shapes)
    by_entry = (
        x.new_zeros(RECORD, *x.shape[1:]).index_copy_(0, column, x)
        for x in (recipe.gain, linear, hidden)
    )
    weights, asked = arrays([*by_entry, *rest, bias]), arrays(queries)
    shared: Any = Events._make(arrays(past)), Recipe._make(arrays(recipe))
    targets, result = arrays([candidates, out])

    def task(part: slice) -> None:
        mine = targets if len(targets) == 1 else targets[part]
        chosen = Moments._make(x[part] for x in asked)
        _rows(*shared, chosen, mine, weights, scoring, result[part])

    run_in_turn(task, len(out), grain=1 + 4096 // (size[1] + 256))
    return out
