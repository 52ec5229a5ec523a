"""`profile`, its trace, and the latency sweep."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest

from paceloop_protocol.messages import Currents

from support.cli import run_cli, run_cli_json, run_lockstep
from support.fake_clock import FakePeer, run_on_fake_time
from support.log_queries import SAMPLE_CONTROLLERS


class ComputeTimeReporter:
    def __init__(self, leads):
        pass

    def step(self, reading):
        return Currents((0.0,), compute_us=300.0)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run(faults):
        peer = FakePeer(ComputeTimeReporter, lambda tick: 8 if tick == 50 else 0.5)
        options = {"ticks": 100, "settings": {"fault": faults}, "oversleeps_ms": {70: 7}}
        return run_on_fake_time(tmp_path_factory.mktemp("run"), peer, **options).directory

    return run([]), run([{"kind": "latency", "delay_ms": 2}])


def test_profile_reports_each_phase(runs):
    actual = run_cli_json("profile", runs[0])
    assert actual["controller_compute_us"]["p50"] == 300
    assert actual["transport_us"]["p50"] == pytest.approx(200, abs=2)
    assert actual["round_trip_us"]["max"] == pytest.approx(8000, abs=2)  # the late answer counts
    assert actual["wake_late_us"]["max"] == pytest.approx(6300, abs=2)
    assert list(actual["plant_step_us"]) == ["p50", "p99", "p99.9", "max"]
    assert actual["missed_by_cause"] == {"timeout": 1}
    assert actual["overruns_by_cause"] == {"overrun_wake": 1}
    nonempty_bins = [entry for entry in actual["histogram"] if entry["ticks"]]
    assert [entry["ticks"] for entry in nonempty_bins] == [98, 1]
    assert nonempty_bins[0]["from_us"] < 500 < nonempty_bins[0]["to_us"]


def test_two_runs_differ_by_the_injected_delay(runs):
    difference = run_cli_json("profile", *runs)["difference"]
    assert difference["transport_us"]["p50"] == pytest.approx(2000, abs=2)
    assert difference["controller_compute_us"]["p50"] == 0
    assert "2,000." in run_cli("profile", *runs).stdout


def test_trace_slices_do_not_overlap_on_a_track(runs, tmp_path):
    run_cli("profile", runs[1], "--trace", trace := tmp_path / "trace.json")
    entries, tracks = json.loads(trace.read_text())["traceEvents"], defaultdict(list)
    for entry in entries:
        if entry["ph"] == "X":
            tracks[entry["tid"]].append((entry["ts"], entry["dur"]))
    for slices in tracks.values():
        assert all(0 <= dur <= b - a + 1e-3 for (a, dur), (b, _) in pairwise(sorted(slices)))
    assert sum(entry["name"] == "step" for entry in entries) == 100
    assert {"timeout", "overrun_wake", "fault_on"} <= {e["name"] for e in entries if e["ph"] == "i"}
    result = run_cli("profile", runs[0], "--trace", trace, status=2)
    assert "name another --trace" in result.stderr


def test_latency_sweep_finds_first_delay_without_control(tmp_path):
    reference = run_lockstep(tmp_path, "vdp", "none", 0.1).directory / "reference.npz"
    controller = (
        "--controller",
        f"{SAMPLE_CONTROLLERS}:TrackingController",
        f"--param=reference_file={reference}",
    )
    options = "--delays", "3,500", "--seconds", 6, "--workers", 1, "--set", "loop.watchdog_s=120"
    actual = run_cli_json("latency", "vdp", *controller, *options)
    assert [row["controls"] for row in actual["delays"]] == [True, True, False]
    assert actual["stops_at_ms"] == 500
    result = run_cli("latency", "vdp", "--controller", "none", "--delays", "1,x", status=2)
    assert "--delays 1,x" in result.stderr
    assert "numbers" in result.stderr
