"""`induced`, `restored` and `charge` with `score.demand`."""

import pytest

from paceloop_controller.baselines.pulse_train import PulseTrain
from paceloop_protocol.messages import Pulse
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep

SEED = 0
SETTINGS = {"tissue.time_scale": [0.9, 1.5], "start.free_run_ms": [500, 500]}


def run_train(directory, create_pulses, period_ms, stop_ms):
    def create_controller(leads):
        return PulseTrain(leads, period_ms, create_pulses(leads), stop_ms)

    log = run_lockstep(directory, "reentry-demand", create_controller, 4, SEED, SETTINGS)
    return summarise_run(log)


def create_travelling_pulses(leads):
    rows = [row for row, _ in leads.injectors.positions]
    return [Pulse(index, 60, 8, 10 + row * 140 / 40) for index, row in enumerate(rows)]


def test_own_rhythm_without_current_is_restored(tmp_path):
    summary = run_train(tmp_path, create_travelling_pulses, 140, 8 * 140)
    assert summary["draws"] == {"time_scale": 1.2}
    assert summary["cycle_ms"] == pytest.approx(1.2 * 137, abs=1)
    assert (summary["induced"], summary["restored"]) == (True, True)
    assert summary["charge"] == pytest.approx(8 * 8 * 60 * 8)


def test_own_rhythm_with_a_subthreshold_pulse_in_the_last_2_s_is_not_restored(tmp_path):
    def create_pulses(leads):
        cycle = create_travelling_pulses(leads)
        train = [p._replace(offset_ms=p.offset_ms + 140 * n) for n in range(8) for p in cycle]
        return [*train, Pulse(0, 0.01, 1, 2010)]

    summary = run_train(tmp_path, create_pulses, 4000, 4000)
    assert summary["cycle_sd_ms"] < 1
    assert summary["restored"] is False


@pytest.mark.slow
def test_silent_ring_is_not_restored(tmp_path):
    settings = SETTINGS | {"leads.injectors": [{"rows": [0, 39]}]}

    def create_shock(leads):
        return PulseTrain(leads, 100, [Pulse(0, 60, 5, 10)], 100)

    log = run_lockstep(tmp_path, "reentry-demand", create_shock, 3, SEED, settings)
    summary = summarise_run(log)
    assert "cycle_ms" not in summary
    assert (summary["induced"], summary["restored"]) == (True, False)


@pytest.mark.slow
def test_heart_that_starts_healthy_earns_no_success(tmp_path):
    log = run_lockstep(tmp_path, "reentry-demand", "none", 0.5, SEED, SETTINGS | {"reset": []})
    summary = summarise_run(log)
    assert summary["induced"] is False
    assert "restored" not in summary
