"""The cell's voltage-dependent functions as piecewise cubics, fitted to `luo_rudy_1991`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from paceloop_plant.cells.builtin import luo_rudy_1991
from paceloop_plant.solver.simd.cubic_lookup import INTERVALS, pack_coefficients
from paceloop_plant.solver.simd.float_vector import maximum, minimum
from paceloop_protocol.array_types import Floats

# The sodium gates are saturated outside their range, and so is I_K1 outside its own. The rates
# of h and j jump at −40 mV and X_i at −100 mV, so both are knots.
_SODIUM_KNOTS_MV = np.linspace(-100, 60, INTERVALS + 1)
_K1_KNOTS_MV = np.linspace(-32, 96, INTERVALS + 1)
_SLOW_KNOTS_MV = np.r_[-140:-100:20, -100:0:5, 0:60:10, 60:261:50]

# A gate has two tables: its increment, then the fraction of its value that it loses.
M, H, J, D, F, X = range(0, 12, 2)
X_I, KP, K1 = 12, 13, 14

# Keeps closed gates, and the product m³hj, clear of denormal numbers, which are slow.
_GAIN_FLOOR = 1e-9


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def compute_sodium_position(v: Any) -> Any:
    """Return the position of `v` (mV) in the tables of m and h."""
    return _clamp_position(v * 0.2 + 20.0)


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def compute_k1_position(drive_mv: Any) -> Any:
    """Return the position of `drive_mv` = V − E_K1 in the table of K1."""
    return _clamp_position(drive_mv * 0.25 + 8.0)


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def compute_slow_position(v: Any) -> Any:
    """Return the position of `v` (mV) in the tables of the slow gates, X_i and Kp."""
    low = maximum(v * 0.05 + 7.0, v * 0.2 + 22.0)
    return _clamp_position(minimum(low, minimum(v * 0.1 + 22.0, v * 0.02 + 26.8)))


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _clamp_position(position: Any) -> Any:
    return minimum(maximum(position, 0.0), INTERVALS - 1e-4)


@lru_cache(maxsize=8)
def fit_tables(step_ms: float) -> Floats:
    """Return the tables of `evaluate_cubic` for the time step `step_ms`.

    For m and h the tables hold one exact exponential step. For the slow gates they hold α and
    α + β, so that a rate factor can differ from cell to cell.
    """
    tables = []
    for gate, rates in luo_rudy_1991.GATE_RATES.items():
        is_sodium = gate in "mh"
        alpha, beta = rates(_compute_fit_nodes(_SODIUM_KNOTS_MV if is_sodium else _SLOW_KNOTS_MV))
        loss = -np.expm1(-(alpha + beta) * step_ms) if is_sodium else alpha + beta
        tables += [loss * alpha / (alpha + beta) + _GAIN_FLOOR, loss]
    instant: list[tuple[Callable[[Any], Any], Any]] = [
        (luo_rudy_1991.compute_x_i, _SLOW_KNOTS_MV),
        (luo_rudy_1991.compute_kp, _SLOW_KNOTS_MV),
        (luo_rudy_1991.compute_k1, _K1_KNOTS_MV),
    ]
    tables += [function(_compute_fit_nodes(knots)) for function, knots in instant]
    return pack_coefficients(np.array([np.polyfit(_NODE_FRACTIONS, table, 3) for table in tables]))


_NODE_FRACTIONS = (np.polynomial.chebyshev.chebpts1(8) + 1) / 2


def _compute_fit_nodes(knots_mv: Any) -> Any:
    return knots_mv[:-1] + np.outer(_NODE_FRACTIONS, np.diff(knots_mv))
