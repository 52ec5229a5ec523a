"""`restored`, `induced` and `terminated`, on runs that earn them and on runs that do not."""

import json
import shutil

import numpy as np
import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_plant.statistics.window import StatisticsWindow
from paceloop_protocol.messages import Currents, Pulse
from paceloop_protocol.reference import Reference
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep

ROW_COUNT, COLUMN_COUNT = 40, 4
FORWARD = np.arange(ROW_COUNT) / ROW_COUNT  # the phase of each row's beat, in cycles
STIMULUS = {"rows": [0, 0], "duration_ms": 3, "amplitude": 40}


def score_rhythm(phases, period_ms=100.0, reference_ms=100.0, reference_phases=FORWARD, start_ms=0):
    """Judge 2 s in which each row beats at its phase and period, from `start_ms` on."""
    period_ms = np.broadcast_to(period_ms, ROW_COUNT)
    last_beat_ms = 4000 - (4000 - phases * period_ms) % period_ms
    counts = np.ceil((last_beat_ms - max(start_ms, 2000)) / period_ms)
    values = counts, counts * period_ms, counts * period_ms**2, last_beat_ms, 0 * counts
    window = StatisticsWindow(200, 400, None, None, None, *(v.repeat(COLUMN_COUNT) for v in values))
    sawtooth = -((np.arange(1000)[:, None] / 1000 - reference_phases) % 1)
    beating = np.ones(ROW_COUNT * COLUMN_COUNT, bool)
    return is_restored(window, beating, Reference(reference_ms, sawtooth), 10.0)


def test_restored_is_relative_to_the_reference_at_any_phase():
    rng = np.random.default_rng(0)
    for _ in range(50):
        period_ms, shift, order = rng.uniform(80, 250), rng.random(), rng.choice([1, -1]) * FORWARD
        assert score_rhythm(order + shift, period_ms * rng.uniform(0.96, 1.04), period_ms, order)
        assert not score_rhythm(order + shift, period_ms * 1.06, period_ms, order)
        assert not score_rhythm(shift - order, period_ms, period_ms, order)


@pytest.mark.parametrize(
    "rhythm",
    [
        pytest.param({"phases": 0 * FORWARD}, id="simultaneous"),
        pytest.param({"phases": 2 * FORWARD}, id="two_waves"),
        pytest.param({"phases": np.interp(FORWARD, [0, 0.2, 1], [0, -0.2, 1])}, id="part_backward"),
        pytest.param({"phases": FORWARD, "start_ms": 3500}, id="first_beats_at_the_end"),
        pytest.param(
            {"phases": FORWARD, "period_ms": np.where(FORWARD < 0.5, 100, 4000 / 41)},
            id="dissociated_but_in_order_at_the_end",
        ),
    ],
)
def test_regular_beats_alone_are_not_restored(rhythm):
    assert not score_rhythm(**rhythm)


def test_pinned_spiral_at_the_healthy_period_is_not_restored(tmp_path):
    np.save(tmp_path / "map.npy", np.hypot(*(np.indices((40, 40)) - 20)) >= 4)
    settings = {"tissue.cols": 40, "tissue.excitable": str(tmp_path / "map.npy")}
    settings |= {"stimulus": [STIMULUS], "reset": [{"cols": [20, 39], "at_ms": 68}]}
    settings |= {"start.free_run_ms": [1000, 1000]}
    log = run_lockstep(tmp_path / "run", "healthy", "none", 4, settings=settings)
    summary = summarise_run(log)
    assert summary["cycle_ms"] == pytest.approx(log.reference.period_ms, rel=0.05)
    assert summary["cycle_sd_ms"] < 5
    assert summary["restored"] is False
    assert "restored_ms" not in summary


@pytest.mark.parametrize(("seed", "expected"), [(1, True), (3, False), (8, False)])
def test_entrained_backward_wave_is_not_restored(tmp_path, seed, expected):
    summary = summarise_run(log := run_lockstep(tmp_path, "reentry", "blind", 5, seed))
    assert summary["cycle_ms"] == pytest.approx(log.reference.period_ms, rel=0.001)
    assert summary["restored"] is expected


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"start.free_run_ms": [500, 500]}, id="at_rest"),
        pytest.param({}, id="plane_wave"),
        pytest.param(
            {"stimulus": [STIMULUS | {"start_ms": 110 * n} for n in range(5)]}, id="train"
        ),
    ],
)
def test_failed_induction_has_no_terminated_score(tmp_path, settings):
    settings = {"reset": [], "start.free_run_ms": [0, 0]} | settings
    summary = summarise_run(
        log := run_lockstep(tmp_path / "run", "spiral", "none", 2, settings=settings)
    )
    assert summary["induced"] is False
    assert not {"terminated", "terminated_ms"} & summary.keys()
    assert summarise_run(convert_to_version_1(log, tmp_path))["induced"] is False


def convert_to_version_1(log, tmp_path):
    directory = shutil.copytree(log.directory, tmp_path / "version_1")
    header = {key: value for key, value in log.header.items() if key != "induced"}
    end = {key: log.end[key] for key in ("ending", "problem", "ticks", "wall_s")}
    (directory / "run.json").write_text(json.dumps(header | {"version": 1}))
    (directory / "end.json").write_text(json.dumps(end))
    return RunLog(directory)


class Shock:
    """One pulse on every injector at tick 0, and then `held_amplitude` on each."""

    def __init__(self, leads, held_amplitude=0.0):
        self.count, self.held_amplitude = len(leads.injectors), held_amplitude

    def step(self, reading):
        pulses = [Pulse(index, 60.0, 5.0) for index in range(self.count) if reading.tick == 0]
        return Currents((self.held_amplitude,) * self.count, tuple(pulses))


def run_shock(directory, seconds, held_amplitude=0.0):
    settings = {"tissue.rows": 32, "tissue.cols": 32, "leads.sensors": [[0, 0]]}
    settings |= {"leads.injectors": [list(cell) for cell in np.ndindex(32, 32)]}
    settings |= {"reset": [{"cols": [16, 31], "at_ms": 68}], "start.free_run_ms": [300, 300]}
    return run_lockstep(
        directory, "spiral", lambda leads: Shock(leads, held_amplitude), seconds, 0, settings
    )


@pytest.mark.parametrize(("seconds", "expected"), [(1.3, True), (1.02, False)])
def test_terminated_requires_a_second_at_rest(tmp_path, seconds, expected):
    log = run_shock(tmp_path / "run", seconds)
    assert list(log.iter_windows())[-1].last_beat_ms.max() < 20  # no beat in either last second
    for summary in summarise_run(log), summarise_run(convert_to_version_1(log, tmp_path)):
        assert (summary["induced"], summary["terminated"]) == (True, expected)
        assert ("terminated_ms" in summary) == expected


def test_subthreshold_current_is_not_terminated(tmp_path):
    log = run_shock(tmp_path, 1.3, held_amplitude=0.01)
    assert log.end["last_active_ms"] < 300
    assert summarise_run(log)["terminated"] is False
