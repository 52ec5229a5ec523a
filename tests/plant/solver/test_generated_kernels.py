"""Generated kernels, their calibration, and what both kinds of kernel share."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from paceloop_plant.cells.expression import VOLTAGE, Source, create_input, evaluate, select
from paceloop_plant.cells.model import CellModel
from paceloop_plant.cells.registry import BUILTIN_CELLS
from paceloop_plant.models.sheet.stimulated_sheet import StimulusGenerator
from paceloop_plant.scenario.tissue_schema import Stimulus
from paceloop_plant.solver import calibration, threads
from paceloop_plant.solver.generator.reference import iter_cable_states
from paceloop_plant.solver.membranes import KernelPlan
from paceloop_plant.solver.sheet import Sheet
from paceloop_plant.solver.tissue import Tissue
from paceloop_protocol.errors import InputError

UNITS = {"dx_cm": 0.02, "diffusivity_cm2_per_ms": 0.001}
STATE, PARAMETER = create_input(Source.STATE, 1), create_input(Source.PARAMETER, 0)


@cache
def get_plan():
    return calibration.calibrate(Tissue("mitchell-schaeffer", 2, 2, **UNITS)).plan


def stimulate(sheet, duration_ms):
    currents = np.zeros((round(duration_ms / sheet.step_ms), 1), np.float32)
    currents[: round(2 / sheet.step_ms)] = 40
    return sheet.advance(currents)


def measure_beats_ms(tissue, stimulated, duration_ms=20):
    sheet = Sheet(tissue, 0.025, [np.flatnonzero(stimulated).tolist()], get_plan())
    cells, times_ms = stimulate(sheet, duration_ms)
    beats_ms = np.full(stimulated.size, np.inf)
    beats_ms[cells] = times_ms
    return beats_ms.reshape(stimulated.shape)


def create_test_sheet(derivatives, states, values=0.0, size=1):
    model = CellModel(states, {"p": 0.0}, derivatives)
    plan = KernelPlan(1, np.array(list(states.values()))[:, None])
    tissue = Tissue(model, 1, size, params={"p": values}, diffusivity_cm2_per_ms=0.0)
    return Sheet(tissue, 0.05, [[0]], plan)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "mitchell-schaeffer" else pytest.mark.slow)
        for name in BUILTIN_CELLS
    ],
)
def test_builtin_matches_float64_solution(name):
    """The contract of a built-in: it rests, beats once, recovers, and its kernel is accurate."""
    tissue = Tissue(name, 1, 1, **UNITS)
    model, sheet = tissue.model, calibration.create_sheet(tissue, 1.0, [[0]])
    stimuli = [(2.0, np.array([40.0])), (800.0, np.zeros(1))]  # not that of the convergence check
    solution = iter_cable_states(model, model.parameters, 0.0, stimuli)
    times_ms = np.arange(10, 800, 10)
    expected = np.interp(times_ms, *np.transpose([(t, states[0, 0]) for t, states in solution]))
    assert len(stimulate(sheet, 10)[0]) == 1
    voltages = []
    for _ in times_ms:
        voltages.append(sheet.voltage_mv[0])
        assert not len(sheet.advance(np.zeros((round(10 / sheet.step_ms), 1), np.float32))[0])
    assert voltages == pytest.approx(expected, abs=1)
    assert voltages[-1] == pytest.approx(model.states["V"], abs=5)


def test_vector_functions_match_numpy():
    """The parameter is a map and the state is no gate, so nothing is tabulated or precomputed."""
    x = PARAMETER + STATE * STATE
    rate = np.exp(-x) + np.log(x) * np.tanh(x - 2) + x**1.7 + np.sin(x) / (np.exp(x) - 1)
    rate += select(x < 1, np.sqrt(x), np.floor(x))
    values = np.random.default_rng(0).uniform(0.01, 6, (1, 50))
    sheet = create_test_sheet([rate, STATE * STATE], {"V": 0.0, "y": 0.0}, values, 50)
    sheet.advance(np.zeros((1, 1), np.float32))
    (expected,) = evaluate([rate], {PARAMETER: values[0], STATE: 0.0})
    assert sheet.voltage_mv / 0.05 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("centre_mv", [-40.0, np.array([[-40.0, -30.0]])], ids=["table", "inline"])
def test_removable_singularity_gives_its_limit(centre_mv):
    rate = (VOLTAGE - PARAMETER) * STATE / (1 - np.exp(-(VOLTAGE - PARAMETER) / 10))
    sheet = create_test_sheet([rate, STATE * 0], {"V": -40.0, "y": 1.0}, centre_mv, 2)
    sheet.advance(np.zeros((1, 1), np.float32))
    assert sheet.voltage_mv[0] == pytest.approx(-40 + 10 * 0.05, abs=1e-3)


def test_slow_concentration_keeps_changes_below_float32_resolution():
    sheet = create_test_sheet([VOLTAGE * 0, STATE * STATE * 1e-9], {"V": 0.0, "K": 140.0})
    sheet.advance(np.zeros((20_000, 1), np.float32))
    assert sheet.read_state("K")[0] - 140 == pytest.approx(140**2 * 1e-9 * 1000, rel=0.01)


def test_parameter_map_matches_scalars():
    def simulate(tau_close, cols):
        params = {"tau_close": tau_close}
        tissue = Tissue("mitchell-schaeffer", 1, cols, params=params, diffusivity_cm2_per_ms=0.0)
        stimulate(sheet := Sheet(tissue, 0.05, [range(cols)], get_plan()), 150)
        return sheet.voltage_mv.tolist()

    expected = simulate(70.0, 1) + simulate(150.0, 1)
    assert simulate(np.array([[70.0, 150.0]]), 2) == pytest.approx(expected, abs=0.01)
    assert expected[0] < expected[1] - 10


@pytest.mark.parametrize("angle_deg", [0, 45, 90, 135])
def test_wave_is_fastest_along_fibres(angle_deg):
    fibres = {"diffusivity_across_cm2_per_ms": 0.00025, "fibre_angle_deg": angle_deg}
    rows, cols = np.indices((81, 81)) - 40
    tissue = Tissue("mitchell-schaeffer", 81, 81, **UNITS, **fibres)
    beats_ms = measure_beats_ms(tissue, np.hypot(rows, cols) < 6, 50)

    def measure_delay_ms(direction_deg, near, far):
        step = np.round([np.sin(np.radians(direction_deg)), np.cos(np.radians(direction_deg))])
        first, last = (tuple((40 + step * distance).astype(int)) for distance in (near, far))
        return (beats_ms[last] - beats_ms[first]) / (far - near)

    ratio = measure_delay_ms(angle_deg + 90, 14, 22) / measure_delay_ms(angle_deg, 26, 36)
    assert ratio == pytest.approx(2, rel=0.1)


def test_symmetric_tissue_activates_symmetrically_and_scar_stays_at_rest():
    diffusivity, excitable = np.full((9, 21), 0.001), np.ones((9, 21))
    diffusivity[:, 7:14], excitable[4, 8:13] = 0.0002, 0
    tissue = Tissue("mitchell-schaeffer", 9, 21, excitable=excitable, **UNITS)
    tissue = replace(tissue, diffusivity_cm2_per_ms=diffusivity)
    beats_ms = measure_beats_ms(tissue, np.indices((9, 21))[0] < 5)
    assert beats_ms == pytest.approx(beats_ms[:, ::-1], abs=1e-3)
    assert np.array_equal(np.isinf(beats_ms), excitable == 0)


@pytest.mark.parametrize("cell", ["lr91-short", "mitchell-schaeffer"])
def test_threads_and_copies_give_same_bits(cell):
    tissue = Tissue(cell, 13, 11, True, np.random.default_rng(1).uniform(1, 3, (13, 11)))
    results = []
    for thread_count in (1, 3):
        plan = get_plan() if tissue.needs_generated_kernel else None
        sheet = Sheet(tissue, 0.05, [range(40, 80)], plan, thread_count)
        sheet.watch_thresholds([-60.0, -10.0])
        beats = stimulate(sheet, 3)
        sheet = copy.deepcopy(sheet)
        results.append([*beats, *stimulate(sheet, 12), *sheet.pop_crossings(), sheet.voltage_mv])
    assert len(results[0][2]) > 40
    for single, threaded in zip(*results, strict=True):
        assert np.array_equal(single, threaded)


def test_reserved_core_is_not_used():
    cores = threads.count_threads(10**9, 10**6)
    with threads.reserve_cores(1):
        assert threads.count_threads(10**9, 10**6) == max(cores - 1, 1)
    assert threads.count_threads(320, 8) == 1


def test_crossings_are_interpolated_and_none_is_lost():
    """V = −40 − 30 cos t, so one call has more events than the buffers hold."""
    sheet = create_test_sheet([STATE, -(VOLTAGE + 40)], {"V": -70.0, "y": -0.75}, size=32)
    sheet.watch_thresholds([-40.0])
    sheet.advance(np.zeros((1000, 1), np.float32))
    crossings = sheet.pop_crossings()
    is_selected = crossings.cells == 31
    assert crossings.is_rising[is_selected].tolist() == [True, False] * 8
    assert np.diff(crossings.times_ms[is_selected]) == pytest.approx(np.pi, abs=0.005)


def test_lattice_that_blocks_the_wave_is_refused():
    with pytest.raises(InputError, match=r"tissue\.dx_cm = 1 blocks the wave"):
        calibration.calibrate(Tissue("mitchell-schaeffer", 8, 8, **UNITS | {"dx_cm": 1.0}))


def test_model_that_misses_the_bound_is_refused():
    """Float32 cannot resolve the state, on whose last digits the voltage depends."""
    derivatives = [(STATE - 1e9) * 0.1 - (VOLTAGE + 80), -(STATE - 1e9) * 0.01]
    model = CellModel({"V": -80.0, "y": 1e9 + 30}, {}, derivatives)
    with pytest.raises(InputError, match="differs from its float64 solution"):
        calibration.calibrate(Tissue(model, 1, 1))


def test_s1_s2_is_one_table():
    table = {"start_ms": 5.0, "period_ms": 10.0, "count": 3, "extra_ms": [7.0, 4.0]}
    stimulus = Stimulus(cells=[(0, 0)], duration_ms=1.0, amplitude=1.0, **table)
    buffer = np.zeros((100, 1), np.float32)
    StimulusGenerator([stimulus], 1.0).write(buffer, 0, 100)
    assert np.flatnonzero(buffer).tolist() == [5, 15, 25, 32, 36]
    assert stimulus.end_ms == 37
