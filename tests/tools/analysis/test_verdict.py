"""The verdict on a run, and the hazards that the report shows as failures."""

import math

import pytest

from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.verdict import combine_verdicts
from paceloop_tools.visualization.report.status_badges import iter_status_badges

from support.cli import run_lockstep
from support.controllers import ConstantController
from support.fake_clock import FakePeer, run_on_fake_time


class InvalidOnce(ConstantController):
    def step(self, reading):
        return Currents.held([math.nan]) if reading.tick == 7 else self.currents


def get_causes(reasons):
    return [reason["cause"] for reason in reasons]


def test_one_invalid_answer_fails_the_run(tmp_path):
    summary = summarise_run(run_lockstep(tmp_path / "run", "vdp", InvalidOnce))
    assert summary["verdict"] == "failed"
    assert get_causes(summary["verdict_reasons"]) == ["invalid_answer"]
    assert "first at tick 7" in summary["verdict_reasons"][0]["message"]


@pytest.mark.parametrize(
    ("slow_tick_count", "fault", "expected"),
    [
        (50, None, "passed"),
        (51, None, "failed"),
        (0, {"kind": "drop"}, "passed"),
        (0, {"kind": "latency", "delay_ms": 6}, "passed"),
        (100, {"kind": "latency", "delay_ms": 0.1}, "failed"),
        (100, {"kind": "drop", "duration_ms": 600}, "failed"),
    ],
)
def test_only_injected_faults_excuse_misses(tmp_path, slow_tick_count, fault, expected):
    peer = FakePeer(ConstantController, lambda tick: 8 if tick < slow_tick_count else 0.5)
    settings = {"fault": [fault] if fault else []}
    summary = summarise_run(run_on_fake_time(tmp_path, peer, ticks=100, settings=settings))
    assert summary["missed"] >= 50
    assert summary["verdict"] == expected


@pytest.mark.parametrize(("stall_ms", "expected"), [(30, "passed"), (600, "inconclusive")])
def test_run_with_mostly_overruns_is_inconclusive(tmp_path, stall_ms, expected):
    log = run_on_fake_time(
        tmp_path, FakePeer(ConstantController), ticks=100, oversleeps_ms={1: stall_ms}
    )
    summary = summarise_run(log)
    assert summary["overruns"] >= 2
    assert summary["verdict"] == expected


@pytest.mark.parametrize(
    ("frozen_ticks", "expected"), [(range(5, 8), "passed"), (range(5, 100), "failed")]
)
def test_ticks_that_a_standby_covered_count_as_missed(tmp_path, frozen_ticks, expected):
    active = FakePeer(ConstantController, lambda tick: None if tick in frozen_ticks else 0.5)
    summary = summarise_run(
        run_on_fake_time(tmp_path, active, FakePeer(ConstantController, role="standby"), ticks=100)
    )
    assert (summary["missed"], summary["events"]["promoted"]) == (1, 1)
    assert summary["verdict"] == expected


def test_worst_verdict_sets_the_exit_status():
    groups = ["passed"], ["passed", "inconclusive"], ["inconclusive", "failed", "passed"]
    assert [combine_verdicts(group).exit_status for group in groups] == [0, 3, 1]


@pytest.mark.parametrize(
    ("scenario", "controller", "params", "settings", "expected"),
    [
        ("av-block", "ddd", {}, {}, []),
        ("av-block", "none", {}, {"escape.rate_bpm": 20}, ["long_pause"]),
        ("retrograde", "ddd", {}, {}, ["endless_loop"]),
        ("av-block", "vvi", {"lower_rate_bpm": 90}, {"score.upper_rate_bpm": 80}, ["upper_rate"]),
    ],
)
def test_report_shows_hazards_as_failures(
    tmp_path, scenario, controller, params, settings, expected
):
    summary = summarise_run(
        run_lockstep(tmp_path / "run", scenario, controller, 5, 0, settings, params)
    )
    assert get_causes(summary.get("hazards", ())) == expected
    assert {style for style, _ in iter_status_badges(summary)} & {"success", "failure"} == {
        "failure" if expected else "success"
    }


def test_crosstalk_does_not_hide_the_av_delay(tmp_path):
    settings = {"sinus.rate_bpm": 40, "fault": [{"kind": "crosstalk"}]}
    summary = summarise_run(run_lockstep(tmp_path / "run", "av-block", "ddd", 3, 0, settings))
    assert summary["atrial_paces"] >= 2
    assert summary["av_delay_ms"] == pytest.approx({"min": 150, "p50": 150, "max": 150}, abs=1)
