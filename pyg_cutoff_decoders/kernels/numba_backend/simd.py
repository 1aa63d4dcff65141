"""Explicit SIMD vectors for Numba.

The vectors are LLVM's portable ones, which it splits into whatever registers
the CPU has. They let one compiled kernel serve every width at the speed of a
specialised one, and need no ``fastmath``: sums keep the order written.

Offsets count elements from the start of a C-contiguous array.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)
from numpy.polynomial import Chebyshev, Polynomial

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f'Vector({dtype}, {lanes})')


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _suffix(llvm_type: Any) -> str:
    if isinstance(llvm_type, ir.VectorType):
        return f'v{llvm_type.count}{llvm_type.element.intrinsic_name}'
    return llvm_type.intrinsic_name


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emits a call to ``llvm.name``; ``{}`` is the first argument's type."""
    if '{}' in name:
        name = name.format(_suffix(args[0].type))
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f'llvm.{name}'
    )
    return builder.call(function, args)


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    """Emits a choice of ``lanes`` from ``a`` followed by ``b``."""
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), lanes)
    return builder.shuffle_vector(a, b, mask)


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emits a vector with ``scalar`` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    one = builder.insert_element(empty, scalar, I32(0))
    return shuffle(builder, one, empty, [0] * lanes)


def address(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    """Emits the address of an element."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(data, [offset])


def _by_count(
    builder: Any, count: Any, vector: Any, whole: Callable, partial: Callable
) -> None:
    # A branch, because a CPU without masked moves pays for them by the lane.
    lanes = vector.count
    full = builder.icmp_signed('>=', count, count.type(lanes))
    with builder.if_else(full) as (then, otherwise):
        with then:
            whole()
        with otherwise:
            ids = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
            limit = spread(builder, builder.trunc(count, I32), lanes)
            partial(builder.icmp_signed('<', ids, limit))


@intrinsic(prefer_literal=True)
def splat(_: Any, array: Any, value: Any, lanes: Any) -> Any:
    """Returns a vector of ``array``'s dtype with ``value`` in every lane."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[1], value, array.dtype)
        return spread(builder, scalar, lanes.literal_value)

    return Vector(array.dtype, lanes.literal_value)(array, value, lanes), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Reads ``min(count, lanes)`` elements; the other lanes are zero."""
    result = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = context.get_value_type(result)
        start = address(context, builder, array, args[0], args[1])
        source = builder.bitcast(start, vector.as_pointer())
        slot = cgutils.alloca_once(builder, vector)

        def whole() -> None:
            builder.store(builder.load(source, align=1), slot)

        def partial(mask: Any) -> None:
            name = f'masked.load.{_suffix(vector)}.p0'
            rest = (source, I32(1), mask, vector(None))
            builder.store(call(builder, name, vector, *rest), slot)

        _by_count(builder, args[2], vector, whole, partial)
        return builder.load(slot)

    return result(array, types.int64, types.int64, lanes), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Writes the first ``count`` lanes of ``value``."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = address(context, builder, array, args[0], args[1])
        target = builder.bitcast(start, args[3].type.as_pointer())

        def whole() -> None:
            builder.store(args[3], target, align=1)

        def partial(mask: Any) -> None:
            rest = (args[3], target, I32(1), mask)
            call(builder, 'masked.store.{}.p0', ir.VoidType(), *rest)

        _by_count(builder, args[2], args[3].type, whole, partial)

    return types.none(array, types.int64, types.int64, value), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts fetching a cache line. Any offset is safe: nothing is read."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = address(context, builder, array, args[0], args[1])
        line = builder.bitcast(start, cgutils.voidptr_t)
        hints = (I32(0), I32(3), I32(1))  # A read, to keep, of data.
        call(builder, 'prefetch.p0', ir.VoidType(), line, *hints)

    return types.none(array, types.int64), emit


def _operation(result: Callable[[Any], Any] = lambda kind: kind) -> Any:
    """Makes an intrinsic of a function that takes a builder and its operands,
    and emits their result. ``result`` gives the type of that from the type of
    the operands, which is the same for all."""

    def define(emit: Callable[..., Any]) -> Any:
        @functools.wraps(emit)
        def typed(_: Any, *kinds: Any) -> Any:
            signature = result(kinds[0])(*[kinds[0]] * len(kinds))
            return signature, lambda _, builder, __, args: emit(builder, *args)

        return intrinsic(typed)

    return define


def fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emits ``a * b + c``, fused where the CPU can."""
    return call(builder, 'fmuladd.{}', a.type, a, b, c)


fma = _operation()(fused)


@_operation(lambda vector: vector.dtype)
def total(builder: Any, x: Any) -> Any:
    """Sums the lanes, by adding one half to the other repeatedly."""
    while x.type.count > 1:
        ids, half = list(range(x.type.count)), x.type.count // 2
        low = shuffle(builder, x, x, ids[:half])
        x = builder.fadd(low, shuffle(builder, x, x, ids[half:]))
    return builder.extract_element(x, I32(0))


@_operation(lambda vector: Vector(types.float64, vector.lanes))
def to_double(builder: Any, x: Any) -> Any:
    """Converts the lanes to float64."""
    return builder.fpext(x, ir.VectorType(ir.DoubleType(), x.type.count))


@_operation()
def if_negative(builder: Any, x: Any, then: Any, otherwise: Any) -> Any:
    """Picks ``then`` in the lanes where ``x < 0``, and ``otherwise`` in the
    rest."""
    negative = builder.fcmp_ordered('<', x, x.type(None))
    return builder.select(negative, then, otherwise)


@_operation()
def larger(builder: Any, a: Any, b: Any) -> Any:
    """Picks ``a`` in the lanes where ``a > b``, and ``b`` in the rest."""
    return builder.select(builder.fcmp_ordered('>', a, b), a, b)


def _constant(vector: Any, value: Any) -> Any:
    return vector([value] * vector.count)


def _layout(x: Any) -> tuple[np.finfo, Any]:
    """Returns the format of the floats in ``x``, and the type of a vector of
    integers that are as wide."""
    info = np.finfo('float32' if x.type.element == ir.FloatType() else float)
    return info, ir.VectorType(ir.IntType(info.bits), x.type.count)


def _evaluate(builder: Any, series: Chebyshev, x: Any) -> Any:
    """Emits the value of a polynomial, by Horner's rule."""
    *terms, last = series.convert(kind=Polynomial).coef.tolist()
    value = _constant(x.type, last)
    for term in reversed(terms):
        value = fused(builder, value, x, _constant(x.type, term))
    return value


@_operation()
def decay(builder: Any, x: Any) -> Any:
    """Computes ``exp(-|x|)``. It gives zero in place of a denormal number,
    which would slow the CPU."""
    info, whole = _layout(x)
    constant = functools.partial(_constant, x.type)
    degree, limit = (5, 69.0) if info.bits == 32 else (11, 600.0)
    reach = [-math.log(2) / 2, math.log(2) / 2]
    series = Chebyshev.interpolate(np.exp, degree, reach)
    # exp(-size) = 2 ** n * exp(rest). Adding `magic` rounds n into the low
    # bits of a float, from where a shift moves it to the exponent.
    size = call(builder, 'fabs.{}', x.type, x)
    magic = constant(1.5 * 2**info.nmant)
    rounded = fused(builder, size, constant(-1 / math.log(2)), magic)
    n = builder.fsub(rounded, magic)
    rest = fused(builder, n, constant(-math.log(2)), builder.fneg(size))
    value = _evaluate(builder, series, rest)
    shift = _constant(whole, int(info.nmant))
    exponent = builder.shl(builder.bitcast(rounded, whole), shift)
    value = builder.add(builder.bitcast(value, whole), exponent)
    small = builder.fcmp_ordered('<', size, constant(limit))
    return builder.select(small, builder.bitcast(value, x.type), x.type(None))


@_operation()
def log(builder: Any, x: Any) -> Any:
    """Returns the logarithm of finite lanes that are about 1 or more."""
    info, whole = _layout(x)
    constant = functools.partial(_constant, x.type)
    # 2 atanh(s) / s, as a polynomial in the square of s.
    whole_series = Polynomial(2 / np.arange(1, 30, 2))
    series = whole_series.convert([0, 0.0295], Chebyshev)
    series = series.cutdeg(2 if info.bits == 32 else 6)

    def bits(value: float) -> Any:
        pattern = info.dtype.type(value).view(f'int{info.bits}')
        return _constant(whole, int(pattern))

    # x = 2 ** n * m with m near 1; log(m) = 2 atanh((m - 1) / (m + 1)).
    raw = builder.bitcast(x, whole)
    shift, magic = _constant(whole, int(info.nmant)), 2.0**info.nmant
    n = builder.lshr(builder.sub(raw, bits(0.5**0.5)), shift)
    m = builder.bitcast(builder.sub(raw, builder.shl(n, shift)), x.type)
    n = builder.bitcast(builder.or_(n, bits(magic)), x.type)
    n, one = builder.fsub(n, constant(magic)), constant(1.0)
    s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    ratio = _evaluate(builder, series, builder.fmul(s, s))
    return fused(builder, n, constant(math.log(2)), builder.fmul(s, ratio))


@_operation(lambda _: types.int64)
def greater(builder: Any, a: Any, b: Any) -> Any:
    """Returns a bit for each of 64 lanes, set where ``a > b``."""
    return builder.bitcast(builder.fcmp_ordered('>', a, b), I64)


@_operation(lambda _: types.int64)
def equal(builder: Any, a: Any, b: Any) -> Any:
    """Returns a bit for each of under 64 lanes of integers, set where ``a ==
    b``."""
    same = builder.icmp_signed('==', a, b)
    return builder.zext(builder.bitcast(same, ir.IntType(a.type.count)), I64)


@_operation()
def count_bits(builder: Any, bits: Any) -> Any:
    """Counts the bits that are set."""
    return builder.ctpop(bits)


def _define(function: Callable, instruction: str) -> None:
    @type_callable(function)
    def _type(_: Any) -> Callable:
        return lambda a, b: a if isinstance(a, Vector) and a == b else None

    @lower_builtin(function, Vector, Vector)
    def _emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)


_define(operator.add, 'fadd')
_define(operator.truediv, 'fdiv')
_define(operator.sub, 'fsub')
_define(operator.mul, 'fmul')
