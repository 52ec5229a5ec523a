"""The default solver against figures from an independent one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.solver.sheet import Sheet, Tissue

from support.cli import ROOT, TIMEOUT_S

PROBES = [[0, 7], [9, 0], [19, 0], [29, 0], [39, 0], [39, 7]]
GOLDEN = {
    "healthy": ([26.3, 27.2, 52.1, 76.7, 100.7, 101.1], 105.76),
    "scarred": ([28.9, 28.9, 55.7, 82.5, 108.9, 121.2], 111.85),
}
CHASTE = ROOT.parent / "shared/data/chaste/Lr91DelayedStimValidData.dat"


def simulate_beats(name, seconds, **settings):
    rig = Rig(load_scenario(name, {"leads.sensors": PROBES} | settings), free_run=False)
    beats = [[] for _ in PROBES]
    while rig.reading.time_ms < seconds * 1000:
        rig.step_without_command("idle")
        for sensor, time_ms in rig.reading.beats:
            beats[sensor].append(time_ms)
    return beats, rig


def measure_cycle_ms(beats):
    return np.diff(beats[2])[-8:].mean()


def simulate_single_cell(duration_ms):
    sheet = Sheet(Tissue("lr91", 1, 1, False, 7.0, 5.4), 0.05, [[0]])
    trace = []
    for time_ms in range(duration_ms + 1):
        trace.append(sheet.voltage_mv[0])
        sheet.advance(np.full((20, 1), 25.5 * (50 <= time_ms < 52), np.float32))
    return np.array(trace)


@pytest.mark.parametrize("rate_hz", [20, 33, 100])
@pytest.mark.parametrize("name", GOLDEN)
def test_first_beats_and_cycle_match_golden_values(name, rate_hz):
    beats, _ = simulate_beats(name, 2.5, **{"loop.rate_hz": rate_hz})
    first_ms, steady_ms = GOLDEN[name]
    assert [times[0] for times in beats] == pytest.approx(first_ms, abs=0.5, rel=0.005)
    assert measure_cycle_ms(beats) == pytest.approx(steady_ms, rel=0.003)


def test_scarred_heart_has_166_beating_cells():
    assert Rig(load_scenario("scarred")).beating_mask.sum() == 166


def test_error_decreases_with_step_size():
    steps_ms = (0.05, 0.025, 0.00625)
    *coarse, fine = [
        measure_cycle_ms(simulate_beats("healthy", 2, **{"tissue.step_ms": s})[0]) for s in steps_ms
    ]
    errors = abs(np.array(coarse) - fine)
    assert errors[0] > 2 * errors[1]
    assert fine == pytest.approx(GOLDEN["healthy"][1], rel=0.001)


def test_single_cell_has_published_action_potential():
    assert simulate_single_cell(400)[100::100] == pytest.approx(
        [8.43, -0.97, -20.24, -81.16], abs=1
    )


@pytest.mark.skipif(not CHASTE.exists(), reason="the Chaste trace is not part of the project")
def test_single_cell_matches_chaste_trace():
    time_ms, voltage_mv = np.loadtxt(CHASTE, skiprows=1, usecols=(0, 1)).T
    errors = abs(simulate_single_cell(int(time_ms[-1]))[time_ms.astype(int)] - voltage_mv)
    assert errors[(time_ms < 50) | (time_ms > 55)].max() < 2


@pytest.mark.slow  # compiles the kernel
def test_generic_cpu_gives_same_cycle_length(tmp_path):
    script = "from test_sheet import *; print(measure_cycle_ms(simulate_beats('healthy', 2.5)[0]))"
    settings = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests/plant/solver")]),
    }
    actual = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | settings, timeout=TIMEOUT_S
    )
    assert json.loads(actual) == pytest.approx(GOLDEN["healthy"][1], rel=0.003)


@given(
    st.integers(1, 40), st.integers(1, 40), st.floats(0.5, 100), st.floats(0, 1000), st.booleans()
)
def test_voltage_stays_finite_under_constant_current(rows, cols, resistivity, current, wrap):
    tissue = Tissue("lr91-short", rows, cols, wrap, resistivity, 3.0)
    steps = tissue.count_steps_per_tick(10)
    sheet = Sheet(tissue, 10 / steps, [[0]])
    for amplitude in (current, current, 0):
        sheet.advance(np.full((steps, 1), amplitude, np.float32))
    assert np.isfinite(sheet.voltage_mv).all()


@pytest.mark.parametrize("shape", [(7, 33), (33, 7), (31, 65)])
def test_arrival_times_are_invariant_under_transposition(shape):
    def measure_arrivals_ms(rows, cols):
        sheet = Sheet(Tissue("lr91-short", rows, cols, False, 7.0, 3.0), 0.05, [[0]])
        cells, times_ms = sheet.advance(
            np.full((5000, 1), 60, np.float32) * (np.arange(5000) < 200)[:, None]
        )
        assert sorted(cells) == list(range(rows * cols))
        return times_ms[cells.argsort()].reshape(rows, cols)

    assert measure_arrivals_ms(*shape) == pytest.approx(
        measure_arrivals_ms(*shape[::-1]).T, abs=0.02
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 1), "f4"), ((5, 3), "f4"), ((2,), "f4"), ((5, 2), "f8"), ((5, 2), ">f4")],
)
def test_invalid_currents_are_refused_before_kernel_call(shape, dtype):
    sheet = Sheet(Tissue("lr91", 2, 2, False, 7.0, 5.4), 0.05, [[0], [3]])
    with pytest.raises(ValueError, match=r"needs float32 \(n, 2\)"):
        sheet.advance(np.zeros(shape, dtype))
    assert sheet.step_count == 0


@pytest.mark.parametrize("cell", [-1, 4, 10**9])
def test_channel_outside_sheet_is_refused(cell):
    with pytest.raises(ValueError, match=rf"channels\[1\]: {cell} is outside 0 to 3"):
        Sheet(Tissue("lr91", 2, 2, False, 7.0, 5.4), 0.05, [[0], [cell]])
