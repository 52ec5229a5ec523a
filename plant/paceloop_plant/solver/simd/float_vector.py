"""A numba type for 32 float32 values that the CPU processes as a vector.

The operations are portable LLVM. Array types are checked at compile time; bounds are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 32

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


LANES = _Lanes("float32_lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def shuffle_vectors(builder: Any, low: Any, high: Any, order: Any) -> Any:
    """Emit the elements at the indices `order` of `low` concatenated with `high`."""
    return builder.shuffle_vector(low, high, ir.VectorType(_INT, len(order))(list(order)))


def _as_lanes(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == LANES:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(None), scalar, _INT(0))
    return shuffle_vectors(builder, first, first, [0] * WIDTH)


def _make_elementwise_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator for `emit(builder, *operands)` that broadcasts scalar operands."""

    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return generate_ir


def _define_operator(function: Any, instruction: str) -> None:
    def infer_result_type(left: Any, right: Any) -> Any:
        return LANES if LANES in (left, right) else None

    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(function)(lambda context: infer_result_type)
    for operands in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *operands)(_make_elementwise_codegen(emit_instruction))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _define_binary_intrinsic(result_type: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: (result_type(a, b), _make_elementwise_codegen(emit)))


def _define_unary_intrinsic(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a: (LANES(a), _make_elementwise_codegen(emit)))


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _INTS), _INTS([23] * WIDTH))
    return builder.sitofp(builder.sub(biased, _INTS([127] * WIDTH)), _FLOATS)


def _emit_mantissa(builder: Any, x: Any) -> Any:
    fraction = builder.and_(builder.bitcast(x, _INTS), _INTS([0x007FFFFF] * WIDTH))
    return builder.bitcast(builder.or_(fraction, _INTS([0x3F800000] * WIDTH)), _FLOATS)


# Both give their second operand for a NaN, which keeps table positions in range.
maximum = _define_binary_intrinsic(
    LANES, lambda build, a, b: build.select(build.fcmp_ordered(">", a, b), a, b)
)
minimum = _define_binary_intrinsic(
    LANES, lambda build, a, b: build.select(build.fcmp_ordered("<", a, b), a, b)
)
# Bit i is set where a < b in lane i.
compare_less = _define_binary_intrinsic(
    types.uint32, lambda build, a, b: build.bitcast(build.fcmp_ordered("<", a, b), _INT)
)
# A positive x is mantissa · 2^exponent, with the mantissa in [1, 2).
extract_exponent = _define_unary_intrinsic(_emit_exponent)
extract_mantissa = _define_unary_intrinsic(_emit_mantissa)


def load_floats(builder: Any, data: Any, start: Any, count: int) -> Any:
    """Emit a load of `count` floats from the index `start` of the pointer `data`."""
    return builder.load(_get_vector_pointer(builder, data, start, count), align=4)


def _get_vector_pointer(builder: Any, data: Any, start: Any, count: int) -> Any:
    kind = ir.VectorType(ir.FloatType(), count)
    return builder.bitcast(builder.gep(data, [start]), kind.as_pointer())


def check_array_type(array: Any) -> None:
    """Fail the compilation unless the numba type `array` is a C-contiguous float32 array."""
    if array.dtype != types.float32 or array.layout != "C":
        raise TypingError(f"vector access needs a C-contiguous float32 array, not {array}")


def _define_load(typing: Any, array: Any, start: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return load_floats(builder, data, values[1], WIDTH)

    check_array_type(array)
    return LANES(array, types.intp), generate_ir


def _define_store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], _get_vector_pointer(builder, data, values[1], WIDTH), align=4)

    check_array_type(array)
    return types.none(array, types.intp, LANES), generate_ir


# Each takes a contiguous float32 array and the flat index of its first element.
load: Any = intrinsic(_define_load)
store: Any = intrinsic(_define_store)
