"""Each fault does what it says, when it says, on both clocks."""

import numpy as np
import pytest

from paceloop_protocol.messages import Currents

from support.cli import run_lockstep
from support.fake_clock import FakePeer, create_constant_factory, run_on_fake_time
from support.log_queries import read_column, read_events, read_statuses

WINDOW = {"start_ms": 100, "duration_ms": 200}
DURING = slice(10, 30)


@pytest.fixture(params=["lockstep", "real_time"])
def run(request, tmp_path_factory):
    def run_with_faults(*faults, level=0.0, scenario="vdp", seed=0):
        out, settings = tmp_path_factory.mktemp("run"), {"fault": [WINDOW | f for f in faults]}
        if request.param == "lockstep":
            return run_lockstep(out, scenario, create_constant_factory(level), 0.4, seed, settings)
        peer = FakePeer(create_constant_factory(level), lambda tick: 0.001)
        return run_on_fake_time(
            out, peer, ticks=40, scenario=scenario, settings=settings, seed=seed
        )

    return run_with_faults


def test_latency_and_jitter_count_against_the_budget(run):
    log = run({"kind": "latency", "delay_ms": 3, "jitter_ms": 4})
    ticks, late = log.read_columns("ticks"), log.read_columns("unapplied")
    assert set(ticks["status"][DURING]) == {"applied", "late"}
    assert 3 <= np.nanmin(ticks["round_trip_ms"][DURING]) < np.nanmax(ticks["round_trip_ms"]) <= 5
    assert ((late["round_trip_ms"] > 5) & (late["round_trip_ms"] < 7.1)).all()
    assert np.delete(ticks["round_trip_ms"], DURING).max() < 0.01
    assert [read_events(log, kind)[0]["tick"] for kind in ("fault_on", "fault_off")] == [10, 30]


@pytest.mark.parametrize(
    ("kind", "messages", "status"),
    [
        ("drop", "readings", "reading_dropped"),
        ("drop", "currents", "currents_dropped"),
        ("reorder", "readings", "reading_reordered"),
        ("reorder", "currents", "currents_reordered"),
        ("duplicate", "both", "applied"),
    ],
)
def test_message_fault_sets_miss_status(run, kind, messages, status):
    log = run({"kind": kind, "messages": messages}, level=4)
    assert read_statuses(log) == ["applied"] * 10 + [status] * 20 + ["applied"] * 10
    assert read_column(log, "currents")[11:30, 0] == pytest.approx(4 * (status == "applied"))
    assert sum(event["count"] for event in read_events(log, "stale")) == 20 * (kind == "duplicate")


def test_random_faults_follow_the_seed_and_not_the_clock(run, tmp_path):
    drop = {"kind": "drop", "probability": 0.5}
    in_lockstep = run_lockstep(tmp_path, "vdp", "none", 0.4, 1, {"fault": [WINDOW | drop]})
    assert (
        read_statuses(run(drop, seed=1))
        == read_statuses(in_lockstep)
        != read_statuses(run(drop, seed=2))
    )


@pytest.mark.parametrize(
    ("fault", "holds"),
    [
        ({"kind": "noise", "sd": 0.1}, lambda read, true: 0.05 < np.std(read - true) < 0.2),
        (
            {"kind": "drift", "per_s": 2},
            lambda read, true: np.allclose(read - true, np.arange(20) * 0.02, atol=1e-5),
        ),
        (
            {"kind": "quantisation", "step": 0.5},
            lambda r, true: (r == np.round(true * 2) / 2).all(),
        ),
        ({"kind": "stuck"}, lambda read, true: (read == true[0]).all()),
        ({"kind": "detached"}, lambda read, true: true.all() and not read.any()),
    ],
)
def test_sensor_fault_affects_only_its_lead_and_interval(run, fault, holds):
    read, true = (
        read_column(run(fault | {"sensors": [0]}), "sensors"),
        read_column(run(), "sensors"),
    )
    assert holds(read[DURING, 0], true[DURING, 0])
    assert (read[:, 1:] == true[:, 1:]).all()
    assert (np.delete(read, DURING, 0) == np.delete(true, DURING, 0)).all()


def test_detached_lead_senses_no_beats(run):
    def get_beats_in_window(log):
        beats = log.read_columns("beats")
        return set(beats["sensor"][(beats["time_ms"] >= 100) & (beats["time_ms"] < 300)])

    whole = get_beats_in_window(run(scenario="reentry"))
    assert 0 in whole
    assert get_beats_in_window(
        run({"kind": "detached", "sensors": [0]}, scenario="reentry")
    ) == whole - {0}


@pytest.mark.parametrize(
    ("fault", "left"), [({"kind": "weak", "gain": 0.25}, 2), ({"kind": "dead"}, 0)]
)
def test_injector_fault_reduces_current(run, fault, left):
    currents = read_column(run(fault, level=8), "currents")[:, 0]
    assert currents == pytest.approx([8] * 10 + [left] * 20 + [8] * 10)


def test_reported_compute_time_counts_as_latency_on_request(tmp_path):
    class ComputeTimeReporter:
        def __init__(self, leads):
            pass

        def step(self, reading):
            return Currents((1.0,), compute_us=2000.0 * reading.tick)

    log = run_lockstep(
        tmp_path / "a", "vdp", ComputeTimeReporter, 0.04, settings={"loop.count_compute": True}
    )
    assert read_statuses(log) == ["applied", "applied", "applied", "late"]
    assert read_column(log, "delay_ms")[:3].tolist() == [0, 2, 4]
    assert (
        read_column(
            run_lockstep(tmp_path / "b", "vdp", ComputeTimeReporter, 0.04), "delay_ms"
        ).tolist()
        == [0] * 4
    )
