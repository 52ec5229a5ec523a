"""Each monitor detects a controller with the matching fault, and passes a correct one."""

from functools import cache

import numpy as np
import pytest

from paceloop_controller.pacemakers.modes import Ddd, Vvi
from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.metrics.chamber_events import ChamberEvents
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.tachycardia import compute_tachycardia_scores

from support.cli import run_lockstep

FAST_SINUS = {"sinus.rate_bpm": 140}


class WrongChamberSensing(Vvi):
    def step(self, reading):
        beats = tuple(beat._replace(sensor=1) for beat in reading.beats)
        return super().step(reading._replace(beats=beats))


class NoSensing(Vvi):
    def step(self, reading):
        return super().step(reading._replace(beats=()))


class NoPvarp(Ddd):
    def _start_cycle(self, time_us, *arguments, **options):
        super()._start_cycle(time_us, *arguments, **options)
        self._pvarp_end_us = time_us


class HeldCurrentPacer:
    """Paces with held currents instead of pulses, three times a second."""

    def __init__(self, leads):
        pass

    def step(self, reading):
        return Currents((0.0, 20.0 if reading.tick % 33 in (5, 6) else 0.0))


@pytest.fixture(scope="module")
def score_run(tmp_path_factory):
    """Return a function that summarises a 5 s run, and reuses the result for equal arguments."""

    @cache
    def score(scenario, factory, *settings):
        directory = tmp_path_factory.mktemp("run")
        return summarise_run(run_lockstep(directory, scenario, factory, 5, 1, dict(settings)))

    return score


def create_long_pvarp_factory(kind):
    return lambda leads: kind(leads, pvarp_ms=400)


@pytest.mark.parametrize(
    ("key", "limit", "scenario", "settings", "correct", "faulty"),
    [
        ("longest_pause_ms", 1050, "av-block", {}, Vvi, WrongChamberSensing),
        ("upper_rate_paces", 0, "av-block", FAST_SINUS, Ddd, lambda x: Ddd(x, upper_rate_bpm=160)),
        ("upper_rate_paces", 0, "av-block", {}, Vvi, HeldCurrentPacer),
        ("t_wave_paces", 0, "sinus", {}, Vvi, NoSensing),
        ("lost_captures", 0, "av-block", {}, Vvi, lambda x: Vvi(x, amplitude_share=0.3)),
        (
            "pmt_beats",
            2,
            "retrograde",
            {},
            create_long_pvarp_factory(Ddd),
            create_long_pvarp_factory(NoPvarp),
        ),
        ("paced_share", 0, "sinus", {}, Vvi, NoSensing),
    ],
)
def test_monitor_separates_correct_from_faulty_controller(
    score_run, key, limit, scenario, settings, correct, faulty
):
    passed, failed = (
        score_run(scenario, factory, *settings.items()) for factory in (correct, faulty)
    )
    assert passed[key] <= limit < failed[key]


def test_refractory_pace_is_not_a_lost_capture(score_run):
    scores = score_run("sinus", NoSensing)
    assert scores["t_wave_paces"] > 0
    assert scores["lost_captures"] == 0


def test_endless_loop_is_counted_on_event_heart(run):
    heart = {
        "event_heart": {},
        "av_node": {
            "forward": False,
            "retrograde": True,
            "retrograde_delay_ms": 270,
            "decrement_ms": 0,
        },
        "script": [{"chamber": "ventricle", "time_ms": 1600}],
    }
    assert run(heart, "ddd", 8).scores["pmt_beats"] == 7


def test_fast_sinus_tracking_is_not_an_endless_loop(run):
    scores = run("retrograde", "ddd", settings={"sinus.rate_bpm": 115}).scores
    assert scores["cycle_ms"] < 560
    assert scores["pmt_beats"] == 0


@pytest.mark.parametrize(
    ("after_ms", "accelerations", "terminated"), [(360, 0, False), (280, 1, False), (800, 0, True)]
)
def test_burst_outcome_is_classified(after_ms, accelerations, terminated):
    intrinsic = 360.0 * np.arange(12)
    paces = intrinsic[-1] + 310 * np.arange(1, 9)
    beats = np.concatenate([intrinsic, paces + 10, paces[-1] + after_ms * np.arange(1, 13)])
    ventricle = ChamberEvents(
        beats, beats + 200, np.zeros(0), beats, paces, np.isin(beats, paces + 10)
    )
    scores = compute_tachycardia_scores(ventricle, 460, beats[-1])
    assert (scores["atp_attempts"], scores["atp_accelerations"]) == (1, accelerations)
    assert scores["terminated"] == terminated
