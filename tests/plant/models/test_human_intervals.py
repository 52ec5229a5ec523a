"""The built-in tissue heart has human intervals, measured on its cells and on its ECG."""

import copy

import numpy as np
import pytest

from paceloop_plant.models.factory import create_plant
from paceloop_plant.scenario.loader import load_scenario

ATRIAL_CELL_COUNT = 8 * 16


def create_heart(**settings):
    settings = {"sinus.rate_bpm": 0, "escape.rate_bpm": 0} | settings
    return create_plant(load_scenario("sinus", settings), 0, free_run=False).plant


def advance_heart(heart, duration_ms, lead=0, amplitude=0.0, width_ms=0.4):
    """Return the beat times of atrial cells and of ventricular cells, and the first senses."""
    currents = np.zeros((duration_ms * 20, 2), np.float32)
    currents[: round(width_ms * 20), lead] = amplitude
    parts = [heart.advance(tick) for tick in np.split(currents, duration_ms // 10)]
    cells, times_ms = (np.concatenate([part[index] for part in parts]) for index in (0, 1))
    senses_ms = dict(reversed([beat for part in parts for beat in part.sensed]))
    return times_ms[cells < ATRIAL_CELL_COUNT], times_ms[cells >= ATRIAL_CELL_COUNT], senses_ms


def test_intervals_at_60_beats_a_minute():
    heart = create_heart(script=[{"chamber": "atrium", "time_ms": 0, "count": 4, "period_ms": 1e3}])
    advance_heart(heart, 3000)
    heart.samples_ecg = True
    atrium_ms, ventricle_ms, senses_ms = advance_heart(heart, 1000)
    ecg_ms, ecg_mv = np.transpose(heart.ecg)
    t_wave_mv = ecg_mv[ecg_ms > ventricle_ms.max() + 50].max()
    t_end_ms = ecg_ms[ecg_mv > 0.1 * t_wave_mv].max()
    paced_av_ms = advance_heart(heart, 1000, 0, 150)[2][1] - 4000
    intervals_ms = {
        "pr": ventricle_ms.min() - atrium_ms.min(),
        "qrs": np.ptp(ventricle_ms),
        "qt": t_end_ms - ventricle_ms.min(),
        "paced_av_excess": paced_av_ms - (senses_ms[1] - senses_ms[0]),
        "paced_qrs": np.ptp(advance_heart(heart, 300, 1, 150)[1]),
    }
    ranges_ms = [(120, 200), (70, 110), (360, 440), (20, 60), (130, 180)]
    for (name, value_ms), (low, high) in zip(intervals_ms.items(), ranges_ms, strict=True):
        assert low <= value_ms <= high, name
    assert 0.1 < t_wave_mv < 0.5 < ecg_mv.max() < 2


def test_pace_300_ms_after_the_r_wave_falls_on_the_t_wave(run):
    def count_t_wave_paces(delay_ms):
        settings = {
            "sinus.rate_bpm": 0,
            "escape.rate_bpm": 0,
            "start.free_run_ms": [0, 0],
            "script": [{"chamber": "atrium", "time_ms": 1000 - 134 - delay_ms}],  # PR is 134 ms
        }
        return run("sinus", "voo", 1.1, settings=settings).scores["t_wave_paces"]

    assert (count_t_wave_paces(300), count_t_wave_paces(600)) == (1, 0)


def test_summary_has_energy_and_log_has_ecg(run):
    settings = {"leads.unit": "V", "leads.ventricle.impedance_ohm": 500}
    result = run("av-block", "voo", 1.5, settings=settings)
    assert result.scores["energy_uj"] == pytest.approx(3.5**2 / 500 * 400)
    assert len(result.log.read_columns("ecg")["voltage_mv"]) == 375
    assert run("event-sinus", "voo", 1.5).scores["energy_uj"] == pytest.approx(3.5**2 / 750 * 400)


def test_chronaxie_is_between_300_and_600_us():
    heart = create_heart()

    def is_captured(amplitude, width_ms):
        return len(advance_heart(copy.deepcopy(heart), 40, 1, amplitude, width_ms)[1]) > 9

    rheobase = next(amplitude for amplitude in range(20, 60, 2) if is_captured(amplitude, 5))
    assert is_captured(2 * rheobase, 0.6)
    assert not is_captured(2 * rheobase, 0.3)
