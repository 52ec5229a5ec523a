"""The float32 kernel against a plain float64 solver.

The reference shares only the cell model's rate functions and constants with the kernel. It has no
lookup tables, vectors or split steps, and builds its own coupling matrix.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from paceloop_plant.cells.builtin import luo_rudy_1991 as model
from paceloop_plant.solver.sheet import Sheet
from paceloop_plant.solver.tissue import CELL_CM, SURFACE_TO_VOLUME_PER_CM, Tissue

ROWS, COLS = 6, 2
STIMULATED_CELLS, STIMULUS, STIMULUS_MS = [0, 1, 2], 80.0, 2
DURATION_MS = {"lr91-short": 100, "lr91": 420}  # until all cells have repolarised


def create_tissue(cell):
    rng = np.random.default_rng(0)
    resistivity, potassium = rng.uniform(4, 9, (ROWS, COLS)), rng.uniform(4.5, 6, (ROWS, COLS))
    return Tissue(cell, ROWS, COLS, cell == "lr91-short", resistivity, potassium)


def build_coupling_matrix(tissue):
    matrix = np.zeros((ROWS * COLS, ROWS * COLS))
    conductances = 1 / (SURFACE_TO_VOLUME_PER_CM * CELL_CM**2 * tissue.resistivity.ravel())
    for cell, conductance in enumerate(conductances):
        if cell >= COLS:
            matrix[cell, cell - COLS] = matrix[cell - COLS, cell] = conductance
        elif tissue.wrap:
            matrix[cell, cell - COLS] = conductance
        if cell % COLS:
            matrix[cell, cell - 1] = matrix[cell - 1, cell] = conductance
    return matrix - np.diag(matrix.sum(axis=1))


@cache
def solve_float64(cell):
    """Return the voltages (ms, cells) at the end of each millisecond."""
    tissue, cell_type = create_tissue(cell), model.CELL_TYPES[cell]
    coupling, potassium = build_coupling_matrix(tissue), tissue.potassium.reshape(-1, 1)
    e_na, e_k, e_k1 = cell_type.compute_reversals_mv(potassium)
    scale = np.sqrt(potassium / 5.4)

    def compute_derivatives(time_ms, state, stimulus):
        v, *gates, calcium = state.reshape(8, ROWS * COLS, -1)
        m, h, j, d, f, x = gates
        i_si = cell_type.g_si * d * f * (v - 7.7 + 13.0287 * np.log(calcium))
        i_ion = (
            cell_type.g_na * m**3 * h * j * (v - e_na)
            + i_si
            + cell_type.g_k * scale * x * model.compute_x_i(v) * (v - e_k)
            + cell_type.g_k1 * scale * model.compute_k1(v - e_k1) * (v - e_k1)
            + model.G_KP * model.compute_kp(v) * (v - e_k1)
            + model.G_B * (v - model.E_B_MV)
        )
        derivatives = [coupling @ v - i_ion]
        derivatives[0][STIMULATED_CELLS] += stimulus
        for (name, compute_rates), gate in zip(model.GATE_RATES.items(), gates, strict=True):
            alpha, beta = compute_rates(v)
            factor = cell_type.x_rate if name == "x" else 1
            derivatives.append(factor * (alpha * (1 - gate) - beta * gate))
        return np.concatenate([*derivatives, -1e-4 * i_si + 0.07 * (1e-4 - calcium)])

    gates = cell_type.compute_initial_gates().values()
    state = np.repeat([cell_type.start_mv, *gates, model.START_CALCIUM_MM], ROWS * COLS)
    voltages = []
    for start_ms, end_ms, stimulus in (
        (0, STIMULUS_MS, STIMULUS),
        (STIMULUS_MS, DURATION_MS[cell], 0),
    ):
        options = {"vectorized": True, "args": (stimulus,), "rtol": 1e-5, "atol": 1e-7}
        times_ms = np.arange(start_ms, end_ms) + 1
        solution = solve_ivp(
            compute_derivatives, (start_ms, end_ms), state, "BDF", times_ms, **options
        )
        assert solution.success
        state = solution.y[:, -1]
        voltages.extend(solution.y[: ROWS * COLS].T)
    return np.array(voltages)


def measure_errors_mv(tissue, step_ms):
    sheet, voltages = Sheet(tissue, step_ms, [STIMULATED_CELLS]), []
    for time_ms in range(DURATION_MS[tissue.cell]):
        current = STIMULUS * (time_ms < STIMULUS_MS)
        sheet.advance(np.full((round(1 / step_ms), 1), current, np.float32))
        voltages.append(sheet.voltage_mv.copy())
    return abs(np.array(voltages) - solve_float64(tissue.cell))


@pytest.mark.parametrize("cell", DURATION_MS)
def test_kernel_matches_float64_solver(cell):
    reference = solve_float64(cell)
    assert reference.max(axis=0).min() > 0
    assert reference[-1].max() < -70
    errors_mv = measure_errors_mv(create_tissue(cell), 0.05)
    fine_errors_mv = measure_errors_mv(create_tissue(cell), 0.0125)
    assert errors_mv.mean() < 0.1
    assert fine_errors_mv.mean() < 0.02
    # At an upstroke a small time shift is a large error, which must converge faster than linearly.
    assert fine_errors_mv.max() < errors_mv.max() / 4


def test_comparison_detects_five_percent_conductance_error():
    tissue = replace(create_tissue("lr91-short"), g_k=0.282 * 1.05)
    assert measure_errors_mv(tissue, 0.05).mean() > 0.1
