"""The real-time clock, swaps and standbys, on a fake clock."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.verification.replay.plant import replay_plant

from support.controllers import StatefulController
from support.fake_clock import FakePeer, create_constant_factory, run_on_fake_time
from support.log_queries import read_column, read_events, read_statuses


def read_amplitudes(log):
    return [row["amplitudes"] and row["amplitudes"][0] for row in log.iter_rows("ticks")]


@pytest.mark.parametrize("rate_hz", [20, 30, 73.3, 100])
def test_tick_schedule_is_independent_of_answer_delays(tmp_path, rate_hz):
    peer = FakePeer(create_constant_factory(1), lambda tick: [0.2, 4.9, 7.0, None][tick % 4])
    log = run_on_fake_time(tmp_path, peer, ticks=600, settings={"loop.rate_hz": rate_hz})
    sent_ns = np.array([at_ns for at_ns, _ in peer.readings])
    assert np.abs(sent_ns - sent_ns[0] - np.arange(600) * 1e9 / rate_hz).max() < 2000
    assert read_statuses(log) == ["applied", "applied", "timeout", "timeout"] * 150


def test_currents_start_after_the_round_trip_and_the_actuator_delay(tmp_path):
    peer = FakePeer(create_constant_factory(10), lambda tick: 3.0)
    log = run_on_fake_time(tmp_path, peer, ticks=3, settings={"loop.actuator_delay_ms": 11})
    assert read_column(log, "delay_ms") == pytest.approx(14, abs=0.01)
    assert read_column(log, "currents")[:, 0] == pytest.approx([0, 20 / 3, 10])  # 3 steps a tick
    assert peer.readings[1][1].last == (0, "applied", pytest.approx(14, abs=0.01))


@pytest.mark.parametrize(("hold_ticks", "expected"), [(0, [9, 3, 0, 0, 0]), (2, [9, 9, 9, 3, 0])])
def test_miss_stops_current_at_end_of_budget(tmp_path, hold_ticks, expected):
    peer = FakePeer(create_constant_factory(9), lambda tick: 0.01 if tick < 2 else 6.0)
    loop = {"hold_ticks": hold_ticks, "budget_ms": 10 / 3}  # a whole solver step
    log = run_on_fake_time(tmp_path, peer, ticks=6, settings={"loop": loop})
    assert read_column(log, "currents")[1:, 0] == pytest.approx(expected, abs=0.01)
    late = log.read_columns("unapplied")
    assert late["tick"].tolist()[:3] == [2, 3, 4]
    assert late["round_trip_ms"][:3] == pytest.approx(6, abs=0.01)


def test_plant_stall_counts_as_overrun_not_miss(tmp_path):
    peer = FakePeer(create_constant_factory(10))
    log = run_on_fake_time(tmp_path, peer, ticks=10, stalls_ms={2: 32}, oversleeps_ms={7: 7})
    assert read_statuses(log)[2:9] == [
        *("overrun_stall", "overrun_step", "overrun_step"),
        *("applied", "applied", "applied", "overrun_wake"),
    ]
    assert [reading.tick for _, reading in peer.readings] == [0, 1, 2, 5, 6, 7, 9]
    assert read_column(log, "currents")[3:5].tolist() == [[0], [0]]
    summary = summarise_run(log)
    assert (summary["ticks"], summary["missed"], summary["overruns"]) == (10, 0, 4)


def test_plant_behind_schedule_logs_event_and_sends_heartbeat(tmp_path):
    peer = FakePeer(create_constant_factory(1))
    log = run_on_fake_time(tmp_path, peer, ticks=80, stalls_ms={2: 700})
    assert [reading.tick for _, reading in peer.readings][:5] == [0, 1, 2, 2, 72]
    assert "0.7 s behind real time" in read_events(log, "behind")[0]["detail"]


def test_beats_of_skipped_readings_are_sent_with_next_reading(tmp_path):
    peer = FakePeer(create_constant_factory(0))
    log = run_on_fake_time(tmp_path, peer, ticks=40, scenario="reentry", stalls_ms={5: 250})
    received = [beat.time_ms for _, reading in peer.readings for beat in reading.beats]
    beats = log.read_columns("beats")
    assert ((beats["tick"] > 5) & (beats["tick"] < 30)).any()
    assert received == beats["time_ms"][beats["tick"] < 40].tolist()


@settings(max_examples=25)
@given(
    delays_ms=st.lists(st.none() | st.floats(0.01, 25), min_size=24, max_size=24),
    stalls_ms=st.dictionaries(st.integers(0, 23), st.floats(0, 40), max_size=3),
)
def test_arbitrary_timing_keeps_invariants_and_replays(tmp_path_factory, delays_ms, stalls_ms):
    peer, output_directory = (
        FakePeer(StatefulController, delays_ms.__getitem__),
        tmp_path_factory.getbasetemp() / "any",
    )
    log = run_on_fake_time(output_directory, peer, ticks=24, stalls_ms=stalls_ms)
    ticks = log.read_columns("ticks")
    applied = ticks["status"] == "applied"
    assert ticks["tick"].tolist() == list(range(24))
    assert all(delays_ms[tick] <= 5 for tick in np.flatnonzero(applied))
    assert (ticks["round_trip_ms"][applied] <= 5).all()
    assert not ticks["currents"][1:][~applied[1:] & ~applied[:-1]].any()
    assert np.diff([at_ns for at_ns, _ in peer.readings]).min(initial=10**9) > 4.99e6  # no burst
    assert stalls_ms or not summarise_run(log)["overruns"]
    assert replay_plant(log)["matches"]


def test_hundred_swaps_miss_no_tick(tmp_path):
    successors = [
        FakePeer(create_constant_factory(n / 10), joins_at=6 * n, role="successor", warmup_ticks=3)
        for n in range(1, 101)
    ]
    log = run_on_fake_time(
        tmp_path, FakePeer(create_constant_factory(0.01)), *successors, ticks=610
    )
    assert read_statuses(log) == ["applied"] * 610
    promoted = [event["tick"] for event in read_events(log, "promoted")]
    assert promoted == [6 * n + 4 for n in range(1, 101)]
    assert (np.flatnonzero(np.diff(read_amplitudes(log))) + 1).tolist() == promoted


def test_successor_with_periodic_misses_is_not_promoted(tmp_path):
    intermittent = FakePeer(
        create_constant_factory(2), lambda t: 1 if t % 3 else 6, 0, role="successor", warmup_ticks=3
    )
    log = run_on_fake_time(
        tmp_path,
        FakePeer(create_constant_factory(1)),
        intermittent,
        FakePeer(create_constant_factory(3), role="shadow"),
    )
    assert read_amplitudes(log) == [1] * 20
    assert set(read_column(log, "reason", "unapplied")) == {"shadow", "successor"}


@pytest.mark.parametrize(
    "failing", [{"dies_at": 5}, {"delay_ms": lambda tick: 1 if tick < 5 else None}]
)
def test_standby_is_promoted_after_one_missed_tick(tmp_path, failing):
    log = run_on_fake_time(
        tmp_path,
        FakePeer(create_constant_factory(1), **failing),
        FakePeer(create_constant_factory(2), role="standby"),
    )
    assert read_amplitudes(log) == [1] * 5 + [None] + [2] * 14
    assert [event["tick"] for event in read_events(log, "promoted")] == [6]


def test_failover_requires_standby_after_consecutive_misses(tmp_path):
    active = FakePeer(
        create_constant_factory(1), lambda tick: None if tick in (2, 3, 4) or tick >= 8 else 1
    )
    standby = FakePeer(create_constant_factory(2), role="standby")
    log = run_on_fake_time(tmp_path, active, standby, ticks=13, settings={"loop.standby_after": 4})
    assert read_amplitudes(log) == [1, 1, None, None, None, 1, 1, 1, None, None, None, 2, 2]


def test_watchdog_frees_active_role_for_new_controller(tmp_path):
    silent, restarted = (
        FakePeer(create_constant_factory(1), lambda t: None if t else 1),
        FakePeer(create_constant_factory(2), joins_at=11),
    )
    shadow = FakePeer(create_constant_factory(3), role="shadow")  # advances FakeLink.tick
    log = run_on_fake_time(tmp_path, silent, restarted, shadow, settings={"loop.watchdog_s": 0.1})
    assert read_amplitudes(log) == [1] + [None] * 11 + [2] * 8
    assert "gave no answer for 0.1 s" in read_events(log, "lost")[0]["detail"]


@pytest.mark.parametrize(
    ("delay_ms", "link_options", "expected"),
    [
        (None, {"oversleeps_ms": {5: 1.5}}, "timeout"),  # no answer in a further budget either
        (None, {"stalls_ms": {5: 6}}, "timeout"),
        (None, {"stalls_ms": {5: 9}}, "overrun_stall"),  # no time remains for a further budget
        (1.0, {"stalls_ms": {5: 6}}, "overrun_stall"),
        (6.0, {"stalls_ms": {5: 3}}, "overrun_stall"),  # the send used up part of the budget
        (9.0, {"stalls_ms": {5: 3}}, "timeout"),
    ],
)
def test_stall_is_an_overrun_only_if_it_could_cause_the_miss(
    tmp_path, delay_ms, link_options, expected
):
    peer = FakePeer(create_constant_factory(1), lambda tick: delay_ms if tick == 5 else 1.0)
    log = run_on_fake_time(tmp_path, peer, ticks=8, **link_options)
    assert read_statuses(log) == ["applied"] * 5 + [expected] + ["applied"] * 2


def test_stalls_do_not_mask_misses_of_hung_controller(tmp_path):
    peer = FakePeer(create_constant_factory(1), lambda tick: None if 5 <= tick < 35 else 1.0)
    log = run_on_fake_time(tmp_path, peer, ticks=40, stalls_ms={10: 9, 20: 9, 30: 9})
    assert read_statuses(log) == ["applied"] * 5 + ["timeout"] * 30 + ["applied"] * 5


def test_stall_does_not_mask_compute_time_over_budget(tmp_path):
    slow = SimpleNamespace(step=lambda reading: Currents((0.0,), compute_us=5500))
    log = run_on_fake_time(
        tmp_path, FakePeer(lambda leads: slow, lambda tick: 5.6), stalls_ms={5: 6}
    )
    assert read_statuses(log)[5] == "late"


def test_restarted_controller_replaces_one_that_is_silent_for_a_second(tmp_path):
    silent, restarted = (
        FakePeer(create_constant_factory(1), lambda t: None if t else 1),
        FakePeer(create_constant_factory(2), joins_at=10),
    )
    log = run_on_fake_time(tmp_path, silent, restarted, ticks=110)
    assert read_amplitudes(log) == [1] + [None] * 100 + [2] * 9
    [event] = read_events(log, "lost")
    assert "was replaced by" in event["detail"]
    assert (event["role"], event["controller"], event["cause"]) == ("active", "peer", "takeover")


def test_second_controller_is_refused_once_the_silent_one_answers(tmp_path):
    paused = FakePeer(create_constant_factory(1), lambda tick: None if 5 <= tick < 50 else 1)
    with pytest.raises(InputError, match="another controller is active"):
        run_on_fake_time(
            tmp_path, paused, FakePeer(create_constant_factory(2), joins_at=10), ticks=60
        )
