"""Piecewise cubics on lanes, which are most of the solver's work.

LLVM would load each coefficient of each lane separately. AVX-512 selects them from registers, and
other processors load a lane's four at once. Both give the same bits. Positions are not checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from paceloop_plant.solver.simd.float_vector import (
    LANES,
    WIDTH,
    check_array_type,
    load_floats,
    shuffle_vectors,
)
from paceloop_protocol.array_types import Floats

INTERVALS = 32  # one coefficient of each fills two AVX-512 registers
_TERMS = 4
_TABLE_LENGTH = _TERMS * INTERVALS
_GROUP = 8  # lanes transposed together: more would not stay in AVX2's registers
_INT, _INDEX = ir.IntType(32), ir.IntType(64)


def pack_coefficients(coefficients: Floats) -> Floats:
    """Flatten `coefficients` (functions, descending powers, intervals) into lookup tables.

    Each function is stored twice: ordered by power, then ordered by interval.
    """
    return np.array([[c.ravel(), c.T.ravel()] for c in coefficients], np.float32).ravel()


def _define_evaluate_cubic(typing: Any, tables: Any, function: Any, position: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(tables)(context, builder, values[0]).data
        table = builder.gep(data, [builder.mul(values[1], _INDEX(2 * _TABLE_LENGTH))])
        intervals = builder.fptosi(values[2], ir.VectorType(_INT, WIDTH))
        fractions = builder.fsub(values[2], builder.sitofp(intervals, values[2].type))
        if "+avx512f" in context.codegen().magic_tuple()[2]:
            return _emit_horner(builder, _emit_permute_lookup(builder, table, intervals), fractions)
        groups = zip(
            *(_split_vector(builder, v, _GROUP) for v in (intervals, fractions)), strict=True
        )
        parts = [
            _emit_horner(builder, _emit_transpose_lookup(builder, table, group), x)
            for group, x in groups
        ]
        return join_vectors(builder, parts)

    check_array_type(tables)
    return LANES(tables, types.intp, LANES), generate_ir


# A position's integer part is the interval, and its fraction is the cubic's argument.
evaluate_cubic: Any = intrinsic(_define_evaluate_cubic)


def _emit_horner(builder: Any, coefficients: list[Any], x: Any) -> Any:
    total, *lower = coefficients
    for coefficient in lower:
        product = builder.fmul(total, x, flags=["contract"])
        total = builder.fadd(product, coefficient, flags=["contract"])
    return total


def _emit_permute_lookup(builder: Any, table: Any, intervals: Any) -> list[Any]:
    floats, ints = ir.VectorType(ir.FloatType(), 16), ir.VectorType(_INT, 16)
    instruction = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(floats, [floats, ints, floats]),
        "llvm.x86.avx512.vpermi2var.ps.512",
    )
    coefficients, halves = [], _split_vector(builder, intervals, 16)
    for start in map(_INDEX, range(0, _TABLE_LENGTH, INTERVALS)):
        low, high = _split_vector(builder, load_floats(builder, table, start, INTERVALS), 16)
        selected = [builder.call(instruction, [low, half, high]) for half in halves]
        coefficients.append(join_vectors(builder, selected))
    return coefficients


def _emit_transpose_lookup(builder: Any, table: Any, intervals: Any) -> list[Any]:
    by_interval = builder.gep(table, [_INDEX(_TABLE_LENGTH)])
    starts, rows = builder.mul(intervals, intervals.type(_TERMS)), []
    for lane in map(_INT, range(_GROUP)):
        start = builder.zext(builder.extract_element(starts, lane), _INDEX)
        rows.append(load_floats(builder, by_interval, start, _TERMS))
    vectors = [join_vectors(builder, rows[first::_TERMS]) for first in range(_TERMS)]
    return transpose_groups(builder, vectors)


def transpose_groups(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit a 4 × 4 transposition in each 128 bits of the four float32 `vectors`."""
    width = vectors[0].type.count
    order = np.add.outer(range(0, width, 4), [0, width, 1, width + 1]).ravel()
    for _ in range(2):  # rounds of interleaving
        pairs = zip(vectors[:2], vectors[2:], strict=True)
        vectors = [
            shuffle_vectors(builder, *pair, (order + offset).tolist())
            for pair in pairs
            for offset in (0, 2)
        ]
    return vectors


def _split_vector(builder: Any, vector: Any, count: int) -> list[Any]:
    orders = np.arange(vector.type.count).reshape(-1, count).tolist()
    return [shuffle_vectors(builder, vector, vector, order) for order in orders]


def join_vectors(builder: Any, parts: list[Any]) -> Any:
    """Emit the concatenation of `parts`, whose count is a power of two."""
    while len(parts) > 1:
        pairs, order = zip(parts[::2], parts[1::2], strict=True), range(2 * parts[0].type.count)
        parts = [shuffle_vectors(builder, low, high, order) for low, high in pairs]
    return parts[0]
