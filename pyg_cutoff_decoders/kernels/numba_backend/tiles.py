"""Register-blocked products of tiles.

A tile is ``TILE`` lanes wide. A factor is packed as ``[tiles, depth, TILE]``,
with one node to a lane. As in :mod:`.simd`, offsets count elements.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from ..pairs import TILE
from .runtime import kernel, zeros
from .simd import I64, address, fused, shuffle, spread
from .threads import num_parts, run, share

# Six rows of accumulators fill the registers: four each of AVX-512's 32, or
# two each of AVX2's 16.
_ROWS = 6
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
_ROW_BITS = 2048 if '+avx512f' in _FEATURES else 512


@kernel
def _pack(
    tiles: ndarray, rows: ndarray, scale: ndarray, start: int, stop: int
) -> None:
    for t in range(start, stop):
        for i in range(t * TILE, min((t + 1) * TILE, len(rows))):
            lane, factor = np.uint64(i % TILE), scale[min(i, len(scale) - 1)]
            for k in range(rows.shape[1]):
                tiles[np.uint64(t), k, lane] = rows[np.uint64(i), k] * factor


@kernel
def _unpack(tiles: ndarray, rows: ndarray, start: int, stop: int) -> None:
    for t in range(start, stop):
        for i in range(t * TILE, min((t + 1) * TILE, len(rows))):
            lane = np.uint64(i % TILE)
            for k in range(rows.shape[1]):
                rows[np.uint64(i), k] = tiles[np.uint64(t), k, lane]


def _by_tile(function: Any, tiles: ndarray, *args: ndarray) -> None:
    parts = num_parts(tiles.size, 1 << 18)
    run(lambda p: function(tiles, *args, *share(len(tiles), p, parts)), parts)


def pack(x: Tensor, scale: Tensor | None = None) -> ndarray:
    """Cuts an ``[n, r]`` matrix into tiles. Zeros fill the last tile, and make
    ``r`` even. With a ``scale``, for all rows or for each, the tiles are in
    float32."""
    rows, (n, r) = x.contiguous().numpy(force=True), x.shape
    dtype = rows.dtype if scale is None else np.float32
    out = zeros((-(-n // TILE), r + r % 2, TILE), dtype)
    factor = np.ones(1, dtype) if scale is None else scale.view(-1).numpy()
    _by_tile(_pack, out, rows, factor)
    return out


def unpack(tiles: ndarray, like: Tensor) -> Tensor:
    """Undoes :func:`pack`. The result has the shape and dtype of ``like``."""
    rows = like.new_empty(like.shape)
    _by_tile(_unpack, tiles, rows.numpy())
    return rows


def _vector_at(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())


def _product(row_step: int, depth_step: int, add: bool) -> Any:
    # out[row] = sum over d of a[row * row_step + d * depth_step] * b[d]
    def define(
        _: Any, out: Any, out_at: Any, a: Any, a_at: Any, b: Any, b_at: Any,
        rows: Any, depth: Any,
    ) -> Any:  # fmt: skip
        lanes = min(TILE, _ROW_BITS // a.dtype.bitwidth)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            to, scalars, vectors = (
                address(context, builder, array, *args[k : k + 2])
                for array, k in [(out, 0), (a, 2), (b, 4)]
            )
            vector = ir.VectorType(context.get_value_type(a.dtype), lanes)
            stored = ir.VectorType(context.get_value_type(out.dtype), lanes)

            def at(index: Any, step: int, offset: Any) -> Any:
                return builder.add(builder.mul(index, I64(step)), offset)

            def block(row: Any, height: int, lane: Any) -> None:
                sums = [
                    cgutils.alloca_once_value(builder, vector(None))
                    for _ in range(height)
                ]
                with cgutils.for_range(builder, args[7]) as loop:
                    source = at(loop.index, TILE, lane)
                    y = _vector_at(builder, vectors, source, vector)
                    y = builder.load(y, align=1)
                    first = at(row, row_step, I64(0))
                    corner = at(loop.index, depth_step, first)
                    column = builder.gep(scalars, [corner])
                    for h, slot in enumerate(sums):
                        scalar = builder.gep(column, [I64(h * row_step)])
                        x = spread(builder, builder.load(scalar), lanes)
                        value = fused(builder, x, y, builder.load(slot))
                        builder.store(value, slot)
                for h, slot in enumerate(sums):
                    offset = at(builder.add(row, I64(h)), TILE, lane)
                    target = _vector_at(builder, to, offset, stored)
                    value = builder.fpext(builder.load(slot), stored)
                    if add:
                        so_far = builder.load(target, align=1)
                        value = builder.fadd(value, so_far)
                    builder.store(value, target, align=1)

            # Two rows alone would wait for their own sums, so four go first.
            end = args[6]
            rest = builder.srem(end, I64(_ROWS))
            split = builder.sub(end, rest)
            last = builder.sub(end, builder.srem(rest, I64(4)))
            spans = (I64(0), split, _ROWS), (split, last, 4), (last, end, 2)
            panels = I64(0), I64(TILE), I64(lanes)
            with cgutils.for_range_slice(builder, *panels) as (lane, _):
                for start, stop, height in spans:
                    span = start, stop, I64(height)
                    with cgutils.for_range_slice(builder, *span) as (row, _):
                        block(row, height, lane)

        i = types.int64
        return types.none(out, i, a, i, b, i, i, i), emit

    return intrinsic(define)


#: ``out = a.T @ b``, for tiles ``a`` and ``b`` of ``depth`` rows.
multiply = _product(row_step=1, depth_step=TILE, add=False)
#: ``out += a @ b``, for a tile ``a`` of ``rows`` rows and a square ``b``.
accumulate = _product(row_step=TILE, depth_step=1, add=True)


@intrinsic
def transpose(_: Any, out: Any, tile: Any) -> Any:
    """Writes the transpose of a square tile to ``out``."""
    # Shuffles are cheapest within 128 bits. So a line joins such pieces of
    # several rows, and the small squares in it are transposed side by side.
    side = 128 // tile.dtype.bitwidth
    lanes = (512 if _ROW_BITS > 512 else 256) // tile.dtype.bitwidth
    low = [k - k % side + k % side // 2 + k % 2 * lanes for k in range(lanes)]
    zips = low, [k + side // 2 for k in low]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to = address(context, builder, out, args[0], I64(0))
        source = address(context, builder, tile, args[1], I64(0))
        element = context.get_value_type(tile.dtype)

        def at(base: Any, row: Any, col: Any, k: int, count: int) -> Any:
            row = builder.mul(builder.add(row, I64(k)), I64(TILE))
            vector = ir.VectorType(element, count)
            return _vector_at(builder, base, builder.add(row, col), vector)

        def line(i: Any, j: Any, k: int, count: int) -> Any:
            if count == side:
                return builder.load(at(source, i, j, k, side), align=1)
            low = line(i, j, k, count // 2)
            high = line(i, j, k + count // 2, count // 2)
            return shuffle(builder, low, high, list(range(count)))

        span = builder, I64(0), I64(TILE)
        columns = cgutils.for_range_slice(*span, I64(side))
        rows = cgutils.for_range_slice(*span, I64(lanes))
        with columns as (j, _), rows as (i, _):
            lines = [line(i, j, k, lanes) for k in range(side)]
            # Zipping the halves log2(side) times transposes a square.
            for _ in range(side.bit_length() - 1):
                lines = [
                    shuffle(builder, lines[k], lines[k + side // 2], picks)
                    for k in range(side // 2)
                    for picks in zips
                ]
            for k, value in enumerate(lines):
                builder.store(value, at(to, j, i, k, lanes), align=1)

    return types.none(out, tile), emit
