"""Eight float32 numbers as one value of a Numba kernel.

Numba's own loops do not vectorise an exponential, and on rows of 32 numbers their checks cost more than their work.
LLVM maps these values to the machine's vector registers, whatever their size. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)
Emit = Callable[..., Any]


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("heptad.Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _all(value: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    first = builder.insert_element(_all(0), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _all(0, _INTEGERS))


def _operator(function: Any, emit: Emit) -> None:
    """Define an operator on two values, of which one may be a plain number."""
    type_callable(function)(lambda context: lambda a, b: _lanes if _lanes in (a, b) else None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, v, k) for v, k in zip(values, signature.args, strict=True)))

    for pair in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *pair)(lower)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSE)


def _times(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=_FUSE)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """Return a where the two cannot be compared, so that a NaN in it stays."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


_operator(operator.add, _add)
_operator(operator.iadd, _add)
_operator(operator.mul, _times)
_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


def _exp(builder: Any, x: Any) -> Any:
    """e^x = 2^n e^r with |r| ≤ ln 2 / 2. Past ±60 it is constant, which keeps products clear of slow subnormals."""
    x = _larger(builder, x, _all(-60))
    x = builder.select(builder.fcmp_ordered(">", x, _all(60)), _all(60), x)
    # Adding 1.5·2²³ rounds to a whole number, and leaves that number in the low bits.
    rounded = _add(builder, _times(builder, x, _all(1.4426950408889634)), _all(12582912.0))
    n = builder.fsub(rounded, _all(12582912.0))
    for part in (-0.693359375, 2.12194440e-4):  # ln 2 in two parts, the first of which multiplies exactly
        x = _add(builder, _times(builder, n, _all(part)), x)
    series = _all(1 / 5040)
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = _add(builder, _times(builder, series, x), _all(coefficient))
    bits = builder.add(
        builder.shl(builder.bitcast(rounded, _INTEGERS), _all(23, _INTEGERS)), _all(127 << 23, _INTEGERS)
    )
    return builder.fmul(series, builder.bitcast(bits, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    place = [context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2)]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, place), _FLOATS.as_pointer())


def _is_table(kind: Any) -> bool:
    return (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


def _load(_: Any, table: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_lanes(table, row, column), emit) if _is_table(table) else None


def _store(_: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return (types.void(table, row, column, _lanes), emit) if _is_table(table) else None


def _add_to(_: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(_add(builder, builder.load(address, align=4), values[3]), address, align=4)

    return (types.void(table, row, column, _lanes), emit) if _is_table(table) else None


def _filled(_: Any, number: Any) -> Any:
    return _lanes(number), lambda context, builder, signature, values: _spread(context, builder, values[0], number)


def _total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (x,) = values
        for step in (4, 2, 1):
            x = builder.fadd(x, builder.shuffle_vector(x, x, ir.Constant(_INTEGERS, [k ^ step for k in range(LANES)])))
        return builder.extract_element(x, ir.IntType(32)(0))

    return types.float32(_lanes), emit


def _maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, values: _larger(builder, *values)


def _where_positive(_: Any, test: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values[0], _all(0)), values[1], _all(0))

    return _lanes(_lanes, _lanes), emit


def _exponential(_: Any, value: Any) -> Any:
    return _lanes(_lanes), lambda context, builder, signature, values: _exp(builder, values[0])


def _sigmoid(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fdiv(_all(1), _add(builder, _exp(builder, builder.fneg(values[0])), _all(1)))

    return _lanes(_lanes), emit


load, store, add_to = intrinsic(_load), intrinsic(_store), intrinsic(_add_to)
filled, total, maximum = intrinsic(_filled), intrinsic(_total), intrinsic(_maximum)
exp, sigmoid, where_positive = intrinsic(_exponential), intrinsic(_sigmoid), intrinsic(_where_positive)
