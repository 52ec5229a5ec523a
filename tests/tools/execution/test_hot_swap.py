"""`swap` and standbys, with real processes."""

import json
import shlex
import sys

import numpy as np
import pytest

from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.messages import Role

from support.cli import TIMEOUT_S, run_lockstep
from support.live_plant import CONSTANT_CONTROLLER, LivePlant
from support.log_queries import (
    SAMPLE_CONTROLLERS,
    invoke_command,
    invoke_command_json,
    read_column,
    read_events,
    read_statuses,
)


@pytest.fixture
def plant(tmp_path):
    with LivePlant(tmp_path) as live:
        live.first = live.start_controller()
        live.await_level(1)
        yield live


def test_successor_warms_up_then_takes_over_at_one_tick(plant, capsys):
    options = "--param", "level=2", "--warmup-ticks", 3
    result = invoke_command_json(capsys, "swap", plant.directory, CONSTANT_CONTROLLER, *options)
    tick = result["tick"]
    plant.await_level(2)
    assert plant.first.has_exited(TIMEOUT_S)
    assert plant.first.get_failure() is None
    log = plant.stop_and_check()
    applied = [row for row in log.iter_rows("ticks") if row["amplitudes"]]
    assert all(row["amplitudes"] == [1 if row["tick"] < tick else 2] for row in applied)
    assert "no_controller" not in read_statuses(log)
    shadowed = log.read_columns("unapplied")
    assert (shadowed["tick"][shadowed["reason"] == "successor"] < tick).sum() >= 3


def test_failed_swap_keeps_old_controller_active(plant):
    program = f"exec:{shlex.quote(sys.executable)} -c 'raise SystemExit(4)'"
    with pytest.raises(InputError, match=r"missing\.npz is not a model file"):
        invoke_command("swap", plant.directory, "missing.npz")
    for arguments, error_type, cause in [
        (["missing.py:Class"], InputError, "missing.py does not exist"),
        ([f"{SAMPLE_CONTROLLERS}:RejectingController"], InputError, "3 sensors are too few"),
        (
            [f"{SAMPLE_CONTROLLERS}:FailingController", "--param=at_tick=0"],
            RunError,
            "ValueError: out of",
        ),
        ([program], RunError, "exited with status 4"),
        (
            ["none", "--warmup-ticks=100000", "--timeout=0.3"],
            RunError,
            "did not finish its warm-up",
        ),
    ]:
        with pytest.raises(error_type, match=f"{cause}.*the old controller stays active"):
            invoke_command("swap", plant.directory, *arguments)
    plant.await_level(1)
    assert not read_events(plant.stop_and_check(), "promoted")
    assert not list(plant.directory.glob("successor-*"))


def test_finished_run_cannot_be_swapped(tmp_path):
    run_lockstep(tmp_path, "vdp", "none", 0.1)
    with pytest.raises(InputError, match="is not a live run"):
        invoke_command("swap", tmp_path, "none")


def test_standby_takes_over_from_killed_controller(plant):
    token = json.loads((plant.directory / "live.json").read_text())["token"]
    plant.start_controller(params={"level": 2}, role=Role.STANDBY, token=token)
    plant.await_log(lambda log: "standby" in read_column(log, "reason", "unapplied"))
    plant.first.kill_group()
    plant.await_level(2)
    log = plant.stop_and_check()
    assert read_events(log, "promoted")[-1]["role"] == Role.STANDBY
    # The plant was never without a controller while the standby's answers came in time.
    unapplied = log.read_columns("unapplied")
    timely_ticks = unapplied["tick"][
        (unapplied["reason"] == "standby") & (unapplied["round_trip_ms"] < 25)
    ]
    uncontrolled_ticks = np.flatnonzero(read_column(log, "status") == "no_controller")
    assert not set(uncontrolled_ticks) & set(timely_ticks)
