"""Float32 vector code for expressions: inline exp and log, and tables of the voltage."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from paceloop_plant.cells.expression import Expression, create_input, evaluate
from paceloop_plant.solver.generator.native import INT32, INT64, Emitter
from paceloop_plant.solver.simd.cubic_lookup import join_vectors, transpose_groups
from paceloop_plant.solver.simd.float_vector import load_floats, shuffle_vectors
from paceloop_protocol.array_types import Floats

LANES = 8
FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)

# A tabulated function is linear in each interval, and constant outside the table. The knots
# include every whole millivolt, at which rate functions commonly jump.
_TABLE_START_MV, _ROWS_PER_MV, _TABLE_ROWS = -200.0, 4, 2048
_FIT_FRACTIONS = np.array([[0.00618], [0.99382]])  # inside the interval, so never at a 0/0 point
_MAX_TABLE_VALUE = 1e30
GROUP = 4  # functions that are loaded and transposed together


def build_table(functions: Sequence[Expression]) -> Floats:
    """Return (rows, groups, value or slope, GROUP) for `functions` of one and the same voltage."""
    (voltage,) = functions[0].inputs
    points_mv = _TABLE_START_MV + (np.arange(_TABLE_ROWS) + _FIT_FRACTIONS) / _ROWS_PER_MV
    samples = np.zeros((-(-len(functions) // GROUP) * GROUP, *points_mv.shape))
    samples[: len(functions)] = evaluate(functions, {create_input(*voltage): points_mv})
    low, high = np.clip(samples, -_MAX_TABLE_VALUE, _MAX_TABLE_VALUE).swapaxes(0, 1)
    slopes = (high - low) / np.ptp(_FIT_FRACTIONS)
    table = np.array([low - slopes * _FIT_FRACTIONS[0], slopes], np.float32)
    return table.reshape(2, -1, GROUP, _TABLE_ROWS).transpose(3, 1, 0, 2)


class VectorEmitter(Emitter):
    """Emits expressions on `LANES` float32 values, accurate to a few units in the last place."""

    def __init__(self, builder: Any) -> None:
        super().__init__(builder, FLOATS)

    def emit_operator(self, operator: str, *operands: Any) -> Any:
        """Emit `operator`, without a library call unless it is trigonometric."""
        emit = self.emit_operator
        match operator, operands:
            case "exp", [x]:
                return self._emit_exp(x)
            case "log", [x]:
                return self._emit_log(x)
            case "power", [base, exponent]:
                return emit("exp", emit("multiply", exponent, emit("log", base)))
            case "tanh", [x]:
                growth = emit("exp", emit("multiply", x, 2))
                return emit("subtract", 1, emit("divide", 2, emit("add", growth, 1)))
        return super().emit_operator(operator, *operands)

    def _emit_exp(self, x: Any) -> Any:
        builder, emit = self.builder, self.emit_operator
        x = emit("minimum", 80, emit("maximum", -80, x))
        exponent = self.call_intrinsic("rint", emit("multiply", x, 1 / math.log(2)))
        for part in (0.693359375, math.log(2) - 0.693359375):  # the first product is exact
            x = emit("subtract", x, emit("multiply", exponent, part))
        series = self.emit_polynomial([1 / math.factorial(n) for n in range(6, -1, -1)], x)
        biased = builder.add(builder.fptosi(exponent, _INTS), _INTS(127))
        return emit("multiply", series, builder.bitcast(builder.shl(biased, _INTS(23)), FLOATS))

    def _emit_log(self, x: Any) -> Any:
        """Emit ln x, from the series of artanh for a mantissa between √½ and √2."""
        builder, emit = self.builder, self.emit_operator
        bits = builder.bitcast(emit("maximum", 1e-37, x), _INTS)
        exponent = builder.ashr(builder.sub(bits, _INTS(0x3F3504F3)), _INTS(23))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTS(23))), FLOATS)
        ratio = emit("divide", emit("subtract", mantissa, 1), emit("add", mantissa, 1))
        series = self.emit_polynomial([2 / 7, 2 / 5, 2 / 3, 2], emit("multiply", ratio, ratio))
        octaves = emit("multiply", builder.sitofp(exponent, FLOATS), math.log(2))
        return emit("add", octaves, emit("multiply", series, ratio))

    def emit_table_rows(self, table: Any, row_length: int, voltage: Any) -> tuple[list[Any], Any]:
        """Emit a pointer to each lane's row of `table`, and the lanes' fractions of an interval."""
        builder, emit = self.builder, self.emit_operator
        position = emit(
            "add", emit("multiply", voltage, _ROWS_PER_MV), -_TABLE_START_MV * _ROWS_PER_MV
        )
        position = emit("minimum", emit("maximum", position, 0), _TABLE_ROWS - 1)  # NaN gives 0
        rows = builder.fptosi(position, _INTS)
        offsets = builder.mul(rows, _INTS(row_length))
        lanes = [builder.extract_element(offsets, INT32(lane)) for lane in range(LANES)]
        pointers = [builder.gep(table, [builder.zext(offset, INT64)]) for offset in lanes]
        return pointers, emit("subtract", position, builder.sitofp(rows, FLOATS))

    def emit_table_group(self, pointers: Sequence[Any], fractions: Any, group: int) -> list[Any]:
        """Emit the `GROUP` interpolated functions of `group`, given `emit_table_rows`' results."""
        builder, vectors = self.builder, []
        for first in range(GROUP):
            lanes = range(first, LANES, GROUP)
            values, slopes = (
                join_vectors(
                    builder, [load_floats(builder, pointers[x], start, GROUP) for x in lanes]
                )
                for start in (INT64(2 * GROUP * group), INT64(2 * GROUP * group + GROUP))
            )
            order = np.repeat(lanes, GROUP).tolist()
            rise = self.emit_operator(
                "multiply", slopes, shuffle_vectors(builder, fractions, fractions, order)
            )
            vectors.append(self.emit_operator("add", values, rise))
        return transpose_groups(builder, vectors)
