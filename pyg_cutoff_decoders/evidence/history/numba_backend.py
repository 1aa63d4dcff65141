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
# The bits of the blocks that depend on the target alone.
_TARGET = 3 << events.TARGET_OUT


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
) -> int:  # fmt: skip
    """Writes the block of the series that has these entries. Like the
    functions below, it returns a bit for each block that is not empty."""
    if high == low:
        return 0
    at = block * LANES
    age, min_age = now - past.clock[high - 1], recipe.min_age[()]
    kept = decay(load(recipe.rate, 0, SUMS, LANES) * splat(record, age, LANES))
    sums = load(past.sums, (high - 1) * SUMS, SUMS, LANES)
    store(record, at, LANES, sums * kept)
    record[at + LAST] = 1 / (now - past.contact[high - 1] + min_age)
    record[at + events.FIRST] = 1 / (now - past.clock[low] + min_age)
    return 1 << block


@inline
def _describe_node(
    past: Any, recipe: Any, node: int, moment: Any, record: ndarray, block: int
) -> int:
    """Writes the blocks of the events out of a node, and of those into it."""
    position, now, cursor = moment
    filled = 0
    for side in range(2):
        series = node + side * (len(cursor) // 2)
        low, high = _seen(past, series, position, cursor)
        filled |= _describe(past, recipe, low, high, now, record, block + side)
    return filled


@inline
def _before(past: Any, series: int, position: int) -> Any:
    """Works as :func:`_seen`, for any series."""
    low, high = past.start[series], past.start[series + 1]
    return low, _seek(past.event, low, high, position, high)


@inline
def _part(past: Any, series: int, relation: int, position: int) -> Any:
    """Returns :func:`_before` for the part of a series that has a relation."""
    first, stop = past.split[series], past.split[series + 1]
    part = _seek(past.part_type, first, stop, relation, first)
    if part == stop or past.part_type[part] != relation:
        return 0, 0
    return _before(past, len(past.split) - 1 + part, position)


@inline
def _describe_pair(
    past: Any, recipe: Any, slot: int, ends: Any, moment: Any, record: ndarray
) -> int:
    """Writes what a record says about the events between two neighbours."""
    position, now, cursor = moment
    forward = backward = -np.inf
    filled = 0
    for side in range(2):
        series = len(cursor) + (past.mirror[slot] if side else slot)
        low, high = _before(past, series, position)
        block = events.FORWARD + side
        filled |= _describe(past, recipe, low, high, now, record, block)
        if high == low or past.contact[high - 1] == -np.inf:
            continue
        last = past.contact[high - 1]
        forward, backward = (forward, last) if side else (last, backward)
        for k in range(2):
            low, high = _seen(past, ends[k], position, cursor)
            after = np.nextafter(last, np.inf)
            since = high - _seek(past.clock, low, high, after, high)
            record[block * LANES + events.SINCE + k] = 1 / (1 + since)
    if backward > forward:
        record[events.UNANSWERED] = 1
    return filled


@inline
def _describe_triple(
    past: Any, recipe: Any, slot: int, relation: int, moment: Any,
    record: ndarray,
) -> int:  # fmt: skip
    """Writes what the events between two neighbours say about a relation."""
    position, now, cursor = moment
    groups = len(recipe.related)
    sums, rate = splat(record, 0, LANES), _lanes(recipe.related_rate, 0)
    for side in range(2):
        series = len(cursor) + (past.mirror[slot] if side else slot)
        low, high = _before(past, series, position)
        for entry in range(max(low, high - events.RELATED_DEPTH), high):
            other = past.event_type[past.event[entry]]
            if other >= 0:
                row = recipe.group[relation] * groups + recipe.group[other]
                age = splat(record, now - past.clock[entry], LANES)
                weight = _lanes(recipe.related, 2 * row + side)
                sums = fma(weight, decay(rate * age), sums)
    store(record, events.RELATED * LANES, LANES, sums)
    low, high = _part(past, len(cursor) + slot, relation, position)
    filled = _describe(past, recipe, low, high, now, record, events.TRIPLE)
    return filled | 1 << events.RELATED


@inline
def _describe_answer(
    past: Any, recipe: Any, target: int, relation: int, moment: Any,
    found: Any, record: ndarray,
) -> int:  # fmt: skip
    """Writes the blocks of a relation's events into the target."""
    position, now, _ = moment
    place_of, _, walks = found
    low, high = _part(past, len(place_of) + target, relation, position)
    filled = _describe(past, recipe, low, high, now, record, events.TARGET_AS)
    two = three = splat(record, 0, LANES)
    for entry in range(max(low, high - events.ENDING_DEPTH), high):
        event = past.event[entry]
        place = place_of[past.origin[event]]
        if place > 1 and past.event_type[event] >= 0:
            age = (now - past.clock[entry]) / events.ENDING_AGE
            weight = splat(record, 1 / (1 + age), LANES)
            two = fma(_lanes(walks, 3 * place), weight, two)
            three = fma(_lanes(walks, 3 * place + 1), weight, three)
            filled |= 3 << events.ENDINGS
    store(record, events.ENDINGS * LANES, LANES, two)
    store(record, (events.ENDINGS + 1) * LANES, LANES, three)
    return filled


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
def _feed(record: ndarray, filled: int, head: Any, sums: Any) -> Any:
    """Adds the ``filled`` blocks to the head's linear sums and to its hidden
    units. Most blocks of most pairs are empty, which is why this does not
    gather the columns for :mod:`..numba_backend`."""
    gain, weight, hidden = head[:3]
    linear, units = sums
    block = -1
    while filled >> (block + 1):
        block += 1
        if not filled >> block & 1:
            continue
        x = _take_logs(record, block, gain)
        linear = fma(x, _lanes(weight, block), linear)
        for lane in range(LANES):
            f = block * LANES + lane
            weights = load(hidden, f * _UNITS, _UNITS, _UNITS)
            value = splat(record, record[np.uint64(f)], _UNITS)
            units = fma(value, weights, units)
    return linear, units


@inline
def _describe_target(
    past: Any, recipe: Any, triple: Any, slot: int, moment: Any, found: Any,
    record: ndarray,
) -> int:  # fmt: skip
    """Writes the blocks that depend on the target and on the source or the
    relation. ``slot`` is its slot among the source's neighbours, or -1."""
    source, relation, target = triple
    place_of, _, walks = found
    filled = 0
    if place_of[target] > 0:
        filled |= 7 << events.WALKS
        for step in range(3):
            sums = _lanes(walks, 3 * place_of[target] + step)
            store(record, (events.WALKS + step) * LANES, LANES, sums)
    if slot >= 0:
        ends = source, target
        filled |= _describe_pair(past, recipe, slot, ends, moment, record)
    if len(past.split) == 0:
        return filled
    if slot >= 0:
        filled |= _describe_triple(
            past, recipe, slot, relation, moment, record
        )
    if source == target:
        if slot < 0:
            zero = splat(record, 0, LANES)
            store(record, events.RELATED * LANES, LANES, zero)
        record[(events.RELATED + 1) * LANES - 1] = 1
        filled |= 1 << events.RELATED
    return filled | _describe_answer(
        past, recipe, target, relation, moment, found, record
    )


@kernel
def _rows(
    past: Any, recipe: Any, queries: Any, candidates: ndarray, types: ndarray,
    head: Any, scoring: bool, out: ndarray,
) -> None:  # fmt: skip
    num_nodes, most = len(past.ptr) - 1, 1
    for step in range(3):
        most = min(num_nodes, most * (1 + 2 * recipe.width[step]))
    cursor = np.zeros(2 * num_nodes, np.int32)
    place_of = np.zeros(num_nodes, np.int32)
    reached = np.empty(most + 1, np.int64)
    # The first row is zero, and stands for every node that no walk reaches.
    walks = np.empty((most + 1, 3, LANES), out.dtype)
    found = place_of, reached, walks
    records = np.empty((_BATCH, RECORD), out.dtype)
    own, filled = np.empty(RECORD, out.dtype), np.empty(_BATCH, np.int64)
    zero, idle = splat(own, 0, LANES), splat(own, 0, _UNITS)
    # Queries that share a moment and their candidates also share what each
    # target alone adds to the head. `kept_at` has the number of that moment.
    is_shared = scoring and len(candidates) == 1 and len(out) > 1
    is_shared = is_shared and queries.now[0] == queries.now[1]
    kept = np.empty((candidates.shape[1] * is_shared, 3, LANES), out.dtype)
    kept_at, is_kept = (
        np.zeros(len(kept), np.int64),
        np.empty(_BATCH, np.bool_),
    )
    count, previous, moments = 0, (-1, -1, 0.0), 0
    for q in range(len(out)):
        query = queries.source[q], queries.position[q], queries.now[q]
        source, position, now = query
        moment = position, now, cursor
        moments += query[1:] != previous[1:]
        if query != previous:
            for k in range(1, count):
                place_of[reached[k]] = 0
            previous = query
            count = _walk(past, recipe, source, moment, found)
        mine = _describe_node(past, recipe, source, moment, own, 0)
        general = start = _feed(own, mine, head, (zero, idle))
        row = candidates[min(q, len(candidates) - 1)]
        relations, current = types[min(q, len(types) - 1)], -1
        first, last, slot = past.ptr[source], past.ptr[source + 1], -1
        for begin in range(0, len(row), _BATCH):
            size = min(_BATCH, len(row) - begin)
            for c in range(size):
                target = row[begin + c]
                relation = relations[min(begin + c, len(relations) - 1)]
                slot = _seek(past.neighbor, first, last, target, slot)
                joined = slot < last and past.neighbor[slot] == target
                is_kept[c] = (
                    is_shared and not joined and kept_at[begin + c] == moments
                )
                filled[c] = (
                    0
                    if is_kept[c]
                    else _describe_node(
                        past,
                        recipe,
                        target,
                        moment,
                        records[c],
                        events.TARGET_OUT,
                    )
                )
                filled[c] |= _describe_target(
                    past, recipe, (source, relation, target),
                    slot if joined else -1, moment, found, records[c],
                )  # fmt: skip
            # A second loop lets the stores above finish before these loads.
            for c in range(size):
                relation = relations[min(begin + c, len(relations) - 1)]
                if relation != current:
                    current, low, high = relation, 0, 0
                    if len(past.split) > 0:
                        low, high = _part(past, source, relation, position)
                    block = events.SOURCE_AS
                    bit = _describe(past, recipe, low, high, now, own, block)
                    mine = mine & 3 | bit
                    at = min(relation, len(head[3]) - 1) * _UNITS
                    units = general[1] + load(head[3], at, _UNITS, _UNITS)
                    start = _feed(own, bit, head, (general[0], units))
                record = records[c]
                at = 3 * LANES * (begin + c)
                if is_kept[c]:
                    linear = load(kept, at, LANES, LANES)
                    units = load(kept, at + LANES, _UNITS, _UNITS)
                else:
                    alone = filled[c] & _TARGET
                    linear, units = _feed(record, alone, head, (zero, idle))
                    # A neighbour's blocks may say that it is unanswered.
                    if is_shared and not filled[c] >> events.BACKWARD & 1:
                        store(kept, at, LANES, linear)
                        store(kept, at + LANES, _UNITS, units)
                        kept_at[begin + c] = moments
                sums = linear + start[0], units + start[1]
                linear, units = _feed(record, filled[c] & ~_TARGET, head, sums)
                if scoring:
                    units = larger(units, idle)
                    units = units * load(head[4], 0, _UNITS, _UNITS)
                    score = total(linear) + total(units)
                    out[q, begin + c, 0] = score + head[5][()]
                    continue
                for f in range(len(recipe.column)):
                    k = recipe.column[f]
                    bit = 1 << k // LANES
                    value = own[k] if mine & bit else record[k]
                    is_filled = (mine | filled[c]) & bit
                    out[q, begin + c, f] = value if is_filled else 0


def rows(
    past: Events,
    recipe: Recipe,
    queries: Moments,
    candidates: Tensor,
    types: Tensor,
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
    *pairs, result = arrays([candidates, types, out])

    def task(part: slice) -> None:
        mine: Any = (x if len(x) == 1 else x[part] for x in pairs)
        chosen = Moments._make(x[part] for x in asked)
        args = *shared, chosen, *mine, weights, scoring, result[part]
        _rows(*args)

    least = 12 if len(candidates) == 1 else 1  # They share their targets.
    run_in_turn(task, len(out), grain=least + 4096 // (size[1] + 256))
    return out
