"""The hand-written kernel: one second-order step of Luo-Rudy cells, in float32.

The gates are half a step ahead of V. V takes a trapezoid step in every conductance, its own
side of the coupling included, with the neighbours extrapolated to the middle of the step. Only
m and h are updated on every step; the other gates, calcium and their conductances on every fourth.
"""

from typing import Any

from numba.extending import register_jitable

from paceloop_plant.cells.builtin import luo_rudy_1991
from paceloop_plant.solver import rate_tables as rates
from paceloop_plant.solver.simd.cubic_lookup import evaluate_cubic
from paceloop_plant.solver.simd.float_vector import (
    WIDTH,
    extract_exponent,
    extract_mantissa,
    load,
    maximum,
    store,
)

SLOW_EVERY = 4

# `cells` is (blocks, FIELDS, WIDTH): the data of a block of cells is contiguous.
FIELDS = 20
(M, H, J, D, F, X, CALCIUM) = range(7)
(UP, DOWN, LEFT, RIGHT) = range(7, 11)  # conductance to each neighbour
(G_NA, G_SI, G_K, G_K1, E_K, E_K1, X_RATE) = range(11, 18)
(G_SLOW, GE_SLOW) = range(18, 20)  # Σ g and Σ g·E of all but the sodium current

_e_si_mv = register_jitable(inline="always")(luo_rudy_1991.compute_e_si_mv)
_calcium_rate = register_jitable(inline="always")(luo_rudy_1991.compute_calcium_rate)


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def step_cells(arrays: Any, indices: Any, constants: Any) -> None:
    """Take one step. `arrays` and `indices` are the arguments of a generated kernel."""
    voltage, source, target, drive, cells, tables = arrays
    first_cell, end_cell, _, cols, halo, is_slow_step = indices
    step_ms, e_na, df_rate = constants[0], constants[1], constants[2]
    for block in range(first_cell // WIDTH, end_cell // WIDTH):
        first = block * WIDTH
        v, centre = load(voltage, first), halo + first
        if is_slow_step:
            v_ahead = v + (load(source, centre) - v) * SLOW_EVERY
            _step_slow_variables(cells, block, tables, v, v_ahead, step_ms * SLOW_EVERY, df_rate)
        position = rates.compute_sodium_position(v)
        m = _step_sodium_gate(cells, block, M, tables, rates.M, position)
        h = _step_sodium_gate(cells, block, H, tables, rates.H, position)
        available = _load_field(cells, block, J) * _load_field(cells, block, G_NA)
        g_na = (m * m) * (m * h) * available
        inflow = (
            load(drive, first)
            + _load_field(cells, block, GE_SLOW)
            + _load_field(cells, block, UP) * load(source, centre - cols)
            + _load_field(cells, block, DOWN) * load(source, centre + cols)
            + _load_field(cells, block, LEFT) * load(source, centre - 1)
            + _load_field(cells, block, RIGHT) * load(source, centre + 1)
        )
        g = g_na + _load_field(cells, block, G_SLOW)
        change = (inflow + g_na * e_na - g * v) / (g * 0.5 + 1 / step_ms)
        v = v + change
        store(voltage, first, v)
        store(target, centre, v + change * 0.5)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _step_slow_variables(
    cells: Any, block: int, tables: Any, v: Any, v_ahead: Any, step_ms: float, df_rate: float
) -> None:
    position = rates.compute_slow_position(v)
    _step_slow_gate(cells, block, J, tables, rates.J, position, step_ms)
    d = _step_slow_gate(cells, block, D, tables, rates.D, position, step_ms * df_rate)
    f = _step_slow_gate(cells, block, F, tables, rates.F, position, step_ms * df_rate)
    x_step_ms = _load_field(cells, block, X_RATE) * step_ms
    x = _step_slow_gate(cells, block, X, tables, rates.X, position, x_step_ms)

    calcium = _load_field(cells, block, CALCIUM)
    g_si, e_si = _load_field(cells, block, G_SI) * d * f, _e_si_mv(_compute_log(calcium))
    # Implicit in E_si, whose slope 13/Ca is stiff when a held injector has emptied the cell.
    damping = calcium / (calcium + g_si * (1.3e-3 * step_ms))
    calcium = calcium + _calcium_rate(calcium, g_si * (v - e_si)) * damping * step_ms
    _store_field(cells, block, CALCIUM, maximum(calcium, luo_rudy_1991.MIN_CALCIUM_MM))

    e_k, e_k1 = _load_field(cells, block, E_K), _load_field(cells, block, E_K1)
    g_k = _load_field(cells, block, G_K) * x * evaluate_cubic(tables, rates.X_I, position)
    k1_position = rates.compute_k1_position(v_ahead - e_k1)
    g_k1 = _load_field(cells, block, G_K1) * evaluate_cubic(tables, rates.K1, k1_position)
    g_k1 = g_k1 + evaluate_cubic(tables, rates.KP, position) * luo_rudy_1991.G_KP
    vertical = _load_field(cells, block, UP) + _load_field(cells, block, DOWN)
    coupling = vertical + _load_field(cells, block, LEFT) + _load_field(cells, block, RIGHT)
    _store_field(cells, block, G_SLOW, coupling + luo_rudy_1991.G_B + g_si + g_k + g_k1)
    background = luo_rudy_1991.G_B * luo_rudy_1991.E_B_MV
    _store_field(cells, block, GE_SLOW, g_si * e_si + background + g_k * e_k + g_k1 * e_k1)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _step_sodium_gate(
    cells: Any, block: int, field: int, tables: Any, table: int, position: Any
) -> Any:
    gate, loss = _load_field(cells, block, field), evaluate_cubic(tables, table + 1, position)
    gate = gate - loss * gate + evaluate_cubic(tables, table, position)
    _store_field(cells, block, field, gate)
    return gate


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _step_slow_gate(
    cells: Any, block: int, field: int, tables: Any, table: int, position: Any, step_ms: Any
) -> Any:
    gate, loss = _load_field(cells, block, field), evaluate_cubic(tables, table + 1, position)
    slope = evaluate_cubic(tables, table, position) - loss * gate
    gate = gate + slope * step_ms / (loss * (step_ms * 0.5) + 1.0)
    _store_field(cells, block, field, gate)
    return gate


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _compute_log(x: Any) -> Any:
    """Return ln x to within 1e-5, from the series of artanh around √2."""
    ratio = (extract_mantissa(x) - 2**0.5) / (extract_mantissa(x) + 2**0.5)
    square = ratio * ratio
    return (extract_exponent(x) + 0.5) * 0.6931472 + ratio * ((square * 0.4 + 2 / 3) * square + 2.0)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _load_field(cells: Any, block: int, field: int) -> Any:
    return load(cells, (block * FIELDS + field) * WIDTH)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _store_field(cells: Any, block: int, field: int, value: Any) -> None:
    store(cells, (block * FIELDS + field) * WIDTH, value)
