"""`link.baud`."""

import pytest

from paceloop_protocol.messages import Currents, DeviceTiming
from paceloop_tools.analysis.latency.profile import compute_profile

from support.c_build import read_statuses
from support.cli import run_cli, run_lockstep
from support.fake_clock import FakePeer, run_on_fake_time


class Device:
    """Reports 40 bytes on the line, and 100 at tick 3."""

    def __init__(self, leads):
        pass

    def step(self, reading):
        device = DeviceTiming(10, 30, 100 if reading.tick == 3 else 40)
        return Currents((0.0,), compute_us=20.0, device=device)


def read_round_trips_ms(log):
    return log.read_columns("ticks", ["round_trip_ms"])["round_trip_ms"].tolist()


def test_python_controller_is_charged_the_compact_bytes(tmp_path):
    log = run_lockstep(tmp_path / "fast", "vdp", "none", 0.1, settings={"link.baud": 100_000})
    frame_bytes = 2 * 7 + (1 + 4 * len(log.leads.sensors)) + (1 + 3)
    assert read_round_trips_ms(log)[-1] == pytest.approx(frame_bytes / 10)
    log = run_lockstep(tmp_path / "slow", "vdp", "none", 0.1, settings={"link.baud": 9600})
    assert set(read_statuses(log)) == {"late"}


@pytest.mark.parametrize(("count_compute", "expected_ms"), [(False, 4.0), (True, 4.06)])
def test_device_is_charged_its_own_bytes(count_compute, expected_ms, tmp_path):
    settings = {"link.baud": 100_000, "loop.count_compute": count_compute}
    log = run_lockstep(tmp_path, "vdp", Device, 0.05, settings=settings)
    assert read_statuses(log) == ["applied"] * 3 + ["late", "applied"]
    assert read_round_trips_ms(log)[0] == pytest.approx(expected_ms)
    worst = compute_profile(log)["worst_tick"]
    assert (worst["tick"], worst["margin_us"]) == (3, pytest.approx(-5060))
    assert list(worst["phases_us"].values()) == [10_000, 10, 20, 30]
    assert worst["sensors"] == log.read_columns("ticks", ["sensors"])["sensors"][3].tolist()
    assert "worst_tick.margin_us" in run_cli("profile", tmp_path).stdout


def test_real_time_round_trip_is_at_least_the_modelled_one(tmp_path):
    peer = FakePeer(Device, lambda tick: 4.5 if tick == 1 else 0.5)
    log = run_on_fake_time(tmp_path, peer, ticks=5, settings={"link.baud": 100_000})
    assert read_round_trips_ms(log)[:3] == pytest.approx([4.06, 4.5, 4.06], abs=0.01)
    assert read_statuses(log)[3] == "late"
