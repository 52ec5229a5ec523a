"""A naive implementation of `healthy`: float64, forward Euler, the library's exponential."""

from math import exp, log, sqrt

import numpy as np
from numba import njit

STEP_MS = 0.015
_COUPLING_PER_MS = 1 / (2400 * 0.02**2 * 7)
_POTASSIUM_SCALE = sqrt(3 / 5.4)


@njit
def _compute_rates(v: float) -> tuple[tuple[float, float], ...]:
    if v < -40:
        h = 0.135 * exp((80 + v) / -6.8), 3.56 * exp(0.079 * v) + 3.1e5 * exp(0.35 * v)
        j_alpha = (-1.2714e5 * exp(0.2444 * v) - 3.474e-5 * exp(-0.04391 * v)) * (v + 37.78)
        j_beta = 0.1212 * exp(-0.01052 * v) / (1 + exp(-0.1378 * (v + 40.14)))
        j = j_alpha / (1 + exp(0.311 * (v + 79.23))), j_beta
    else:
        h = 0.0, 1 / (0.13 * (1 + exp((v + 10.66) / -11.1)))
        j = 0.0, 0.3 * exp(-2.535e-7 * v) / (1 + exp(-0.1 * (v + 32)))
    m = 0.32 * (v + 47.13) / (1 - exp(-0.1 * (v + 47.13))), 0.08 * exp(-v / 11)
    d_alpha = 0.095 * exp(-0.01 * (v - 5)) / (1 + exp(-0.072 * (v - 5)))
    d_beta = 0.07 * exp(-0.017 * (v + 44)) / (1 + exp(0.05 * (v + 44)))
    f_alpha = 0.012 * exp(-0.008 * (v + 28)) / (1 + exp(0.15 * (v + 28)))
    f_beta = 0.0065 * exp(-0.02 * (v + 30)) / (1 + exp(-0.2 * (v + 30)))
    x_alpha = 0.0005 * exp(0.083 * (v + 50)) / (1 + exp(0.057 * (v + 50)))
    x_beta = 0.0013 * exp(-0.06 * (v + 20)) / (1 + exp(-0.04 * (v + 20)))
    return m, h, j, (d_alpha, d_beta), (f_alpha, f_beta), (5 * x_alpha, 5 * x_beta)


@njit
def _compute_potassium_currents(v: float, x: float) -> float:
    u = v + 84
    alpha = 1.02 / (1 + exp(0.2385 * (u - 59.215)))
    beta = 0.49124 * exp(0.08032 * (u + 5.476)) + exp(0.06175 * (u - 594.31))
    beta /= 1 + exp(-0.5143 * (u + 4.753))
    i_k = 0.282 * x * 2.837 * (exp(0.04 * (v + 77)) - 1) / exp(0.04 * (v + 35))
    i_kp = 0.0183 * u / (1 + exp((7.488 - v) / 5.98))
    return _POTASSIUM_SCALE * (i_k + 0.6047 * alpha / (alpha + beta) * u) + i_kp


@njit
def simulate_healthy(duration_ms: float) -> np.ndarray:
    """Return the voltage of the last cell at every step."""
    rows, cols, steps = 40, 8, round(duration_ms / STEP_MS)
    voltage, calcium = np.full((rows, cols), -81.1014), np.full((rows, cols), 2e-4)
    gates, trace = np.empty((rows, cols, 6)), np.empty(steps)
    for gate, (alpha, beta) in enumerate(_compute_rates(-81.1014)):
        gates[:, :, gate] = alpha / (alpha + beta)
    for step in range(steps):
        old = voltage.copy()
        for row in range(rows):
            for col in range(cols):
                v, cell_gates = old[row, col], gates[row, col]
                along = old[row - 1, col] + old[min(row + 1, rows - 1), col]
                across = old[row, max(col - 1, 0)] + old[row, min(col + 1, cols - 1)]
                i_si = (
                    0.018
                    * cell_gates[3]
                    * cell_gates[4]
                    * (v - 7.7 + 13.0287 * log(calcium[row, col]))
                )
                i_ion = (
                    29.9 * cell_gates[0] ** 3 * cell_gates[1] * cell_gates[2] * (v - 54.4) + i_si
                )
                i_ion += _compute_potassium_currents(v, cell_gates[5]) + 0.03921 * (v + 59.87)
                stimulus = 40.0 * (row == col == 0 and 1 <= step * STEP_MS < 40)
                coupled = _COUPLING_PER_MS * (along + across - 4 * v)
                voltage[row, col] += STEP_MS * (coupled - i_ion + stimulus)
                calcium[row, col] += STEP_MS * (-1e-4 * i_si + 0.07 * (1e-4 - calcium[row, col]))
                for gate, (alpha, beta) in enumerate(_compute_rates(v)):
                    cell_gates[gate] += STEP_MS * (alpha - (alpha + beta) * cell_gates[gate])
        trace[step] = voltage[-1, -1]
    return trace
