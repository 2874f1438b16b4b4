"""A numba type for `WIDTH` floats that are computed on together.

The search holds one query, or one anchor, in each lane. numba's own vectorizer gives up on loops as short as these, so
this module states the vector operations in LLVM's terms, and LLVM fits them to the processor.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

WIDTH = 16

Lanes = Any
"""`WIDTH` floats inside a kernel. Arithmetic works on them, and a float stands for itself in every lane."""

VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT32 = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="lipopt.Lanes")


LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def broadcast(builder: Any, number: Any) -> Any:
    """The instructions that put `number` in every lane."""
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WIDTH)([0] * WIDTH))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == LANES else broadcast(builder, context.cast(builder, value, kind, types.float64))


def _operation(emit: Callable[..., Any], arity: int, result: Any = LANES) -> Any:
    """A function for kernels, whose arguments reach `emit(builder, ...)` as vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_vector(context, builder, *each) for each in zip(values, signature.args, strict=True)))

    typers = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        4: lambda _, a, b, c, d: (result(a, b, c, d), generate),
    }
    return intrinsic(typers[arity])


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any) -> Any:
        signature = ir.FunctionType(VECTOR, [VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64"), [a])

    return emit


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _which_less(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))


def _extreme(order: str, builder: Any, a: Any) -> Any:
    while (half := a.type.count // 2) > 0:
        picks = (ir.VectorType(_INT32, half)(list(range(first, first + half))) for first in (0, half))
        left, right = (builder.shuffle_vector(a, a, pick) for pick in picks)
        a = builder.select(builder.fcmp_ordered(order, left, right), left, right)
    return builder.extract_element(a, _INT32(0))


spread = _operation(lambda builder, a: a, 1)
sqrt = _operation(_llvm("sqrt"), 1)
absolute = _operation(_llvm("fabs"), 1)
# Where either argument is NaN, both of these give the second.
minimum = _operation(lambda builder, a, b: _if_less(builder, a, b, a, b), 2)
maximum = _operation(lambda builder, a, b: _if_less(builder, b, a, a, b), 2)
if_less = _operation(_if_less, 4)
which_less = _operation(_which_less, 2, types.int64)
"""The lanes in which the first argument is less than the second, as the bits of an integer."""
smallest = _operation(partial(_extreme, "<"), 1, types.float64)
largest = _operation(partial(_extreme, ">"), 1, types.float64)


def _overload(symbols: tuple[Any, ...], instruction: str) -> None:
    apply = _operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)), 2)
    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: apply(a, b)) if LANES in (a, b) else None
        )


_overload((operator.add, operator.iadd), "fadd")
_overload((operator.sub, operator.isub), "fsub")
_overload((operator.mul, operator.imul), "fmul")
_overload((operator.truediv,), "fdiv")


def _row_address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [builder.mul(row, row.type(WIDTH))]), VECTOR.as_pointer())


def _load(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_address(context, builder, signature.args[0], *values), align=8)

    return LANES(array, types.intp), generate


def _store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row_address(context, builder, signature.args[0], *values[:2]), align=8)

    return types.none(array, types.intp, LANES), generate


load = intrinsic(_load)
"""`load(array, row)` reads one row of a contiguous float array of shape (rows, WIDTH)."""
store = intrinsic(_store)
"""`store(array, row, lanes)` writes one."""


def _first_lane(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


first_lane = intrinsic(_first_lane)
"""The lowest lane in a non-empty result of `which_less`."""


def aligned(*shape: int, dtype: type[np.floating[Any]] = np.float64) -> NDArray[Any]:
    """An empty array of shape (*shape, WIDTH), none of whose rows straddles more cache lines than it must."""
    size = math.prod(shape) * WIDTH
    buffer = np.empty(size + WIDTH, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(*shape, WIDTH)
