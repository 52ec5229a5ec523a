"""`run`, `plant` and `controller` as a user starts them, and what happens when a process fails."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from paceloop_controller.registry import parse_controller
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError
from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.verdict import Verdict
from paceloop_tools.verification.replay.controller import replay_controller
from paceloop_tools.verification.replay.plant import replay_plant

from support.cli import TIMEOUT_S, run_cli, run_cli_json, run_lockstep, start_cli, wait_until
from support.live_plant import CONSTANT_CONTROLLER
from support.log_queries import (
    SAMPLE_CONTROLLERS,
    open_live_log,
    read_column,
    read_events,
    read_statuses,
)
from support.processes import is_alive

STATEFUL_CONTROLLER = f"{SAMPLE_CONTROLLERS}:StatefulController"
FAULTS = (
    'fault=[{kind="latency", delay_ms=0.5, jitter_ms=5}, {kind="noise", sd=2}, '
    '{kind="drop", probability=0.1, messages="both"}, {kind="weak", gain=0.5, start_ms=300}, '
    '{kind="reorder", probability=0.05, messages="both"}, {kind="duplicate", probability=0.2}]'
)
LONG_WATCHDOG = "--set", "loop.watchdog_s=120"


class RunProcess:
    """`run`, once its log has ticks."""

    def __init__(self, directory, *options):
        self.directory, self.temporary_directory = directory / "run", directory / "tmp"
        self.temporary_directory.mkdir()
        self.process = start_cli(
            *("run", "vdp", "--controller", CONSTANT_CONTROLLER, "--seconds", 3600, "--json"),
            *("--out", self.directory, *options),
            env=os.environ | {"TMPDIR": str(self.temporary_directory)},
        )
        wait_until(lambda: open_live_log(self.directory) or self.process.poll() is not None)
        pid = self.process.pid
        self.children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        self.plant, _reaper, self.controller, *_ = self.children

    def wait_and_check(self, status):
        """Assert that no process or file remains. Return the summary and the last error line."""
        output, errors = self.process.communicate(timeout=TIMEOUT_S)
        assert "Traceback" not in errors
        assert self.process.returncode == status, errors
        assert not any(map(is_alive, self.children))
        assert list(self.temporary_directory.iterdir()) == []
        assert not (self.directory / "live.json").exists()
        return json.loads(output), errors.splitlines()[-1]


@pytest.fixture
def start_run(tmp_path):
    started = []
    yield lambda *options: started.append(RunProcess(tmp_path, *options)) or started[0]
    for run in started:
        run.process.kill()  # its plant then stops, and sends a bye to the controller
        run.process.wait()


def test_lockstep_repeats_bit_for_bit_in_one_process_or_two(tmp_path):
    options = "--seconds", 1, "--seed", 3, "--set", FAULTS, "--out", tmp_path / "two"
    options += LONG_WATCHDOG
    summary = run_cli_json(
        "run", "reentry", "--controller", STATEFUL_CONTROLLER, "--lockstep", *options
    )
    two = RunLog(tmp_path / "two")
    one = run_lockstep(tmp_path / "one", two.directory / "scenario.toml", STATEFUL_CONTROLLER, 1, 3)
    assert (summary["completed"], summary["ticks"], summary["overruns"]) == (True, 100, 0)
    assert summary["missed"] > 10
    for name in ("sensors", "currents", "delay_ms"):
        assert read_column(one, name).tobytes() == read_column(two, name).tobytes()
    assert read_statuses(one) == read_statuses(two)
    for stream in ("frames", "pulses", "beats", "cells"):
        assert list(one.iter_rows(stream)) == list(two.iter_rows(stream))


def test_real_time_run_with_faults_replays_bit_for_bit(tmp_path):
    endpoint, out = create_private_endpoint(tmp_path), tmp_path / "run"
    controller = start_cli("controller", STATEFUL_CONTROLLER, "--connect", endpoint)
    options = "--rate", 50, "--set", "loop.budget_ms=15", "--set", FAULTS, *LONG_WATCHDOG
    options += "--bind", endpoint, "--seconds", 2, "--out", out
    plant = run_cli("plant", "reentry", "--json", *options, status=(0, 1, 3))
    summary = json.loads(plant.stdout)
    assert plant.returncode == Verdict(summary["verdict"]).exit_status  # depends on the load
    assert controller.communicate(timeout=TIMEOUT_S) == ("", "")
    assert controller.returncode == 0
    assert (summary["completed"], summary["ticks"], summary["clock"]) == (True, 100, "real_time")
    ticks = (log := RunLog(out)).read_columns("ticks")
    assert ticks["woke_ns"][-1] - ticks["due_ns"][0] >= 99 * 20e6
    replayed = replay_plant(log)
    assert (replayed["ticks"], replayed["first_difference"]) == (100, None)
    assert replay_controller(log, parse_controller(STATEFUL_CONTROLLER))["matches"]


def test_sigint_stops_all_processes_and_prints_partial_summary(start_run):
    cpu = max(os.sched_getaffinity(0))
    run = start_run(
        *LONG_WATCHDOG, "--standby", "none", "--plant-cpu", cpu, "--controller-cpu", cpu
    )
    assert os.sched_getaffinity(run.plant) == os.sched_getaffinity(run.controller) == {cpu}
    run.process.send_signal(signal.SIGINT)
    summary, _ = run.wait_and_check(130)
    assert (summary["completed"], summary["ending"]) == (False, "interrupted")
    assert summary["ticks"] > 0
    assert summary["events"]["joined"] == 2


def test_killed_plant_is_reported_and_its_log_replays(start_run):
    run = start_run(*LONG_WATCHDOG)
    logged = len(read_statuses(RunLog(run.directory)))
    os.kill(run.plant, signal.SIGKILL)
    summary, error = run.wait_and_check(1)
    assert error == "error: the plant was killed by signal 9"
    assert not summary["completed"]
    assert summary["ticks"] >= logged
    assert replay_plant(RunLog(run.directory))["matches"]


def test_hung_plant_is_reported_and_killed(start_run):
    run = start_run("--set", "loop.watchdog_s=1")
    os.kill(run.plant, signal.SIGSTOP)
    assert run.wait_and_check(1)[1].startswith("error: the plant hung")


def test_full_disk_stops_run_with_readable_log(start_run):
    run = start_run(*LONG_WATCHDOG)
    size = (run.directory / "ticks.arrows").stat().st_size + 1000  # in the middle of a batch
    resource.prlimit(run.plant, resource.RLIMIT_FSIZE, (size, size))
    summary, error = run.wait_and_check(1)
    assert error.startswith(f"error: cannot write the log in {run.directory}")
    assert (summary["ending"], summary["ticks"] > 0) == ("failed", True)


def test_children_exit_when_launcher_is_killed(start_run):
    run = start_run(*LONG_WATCHDOG)
    run.process.kill()
    wait_until(lambda: not any(map(is_alive, run.children)))
    assert RunLog(run.directory).end["ending"] == "interrupted"


def test_real_time_plant_completes_without_controller(tmp_path):
    options = "--param", "how=exit", "--param", "at_tick=0", "--seconds", 3, "--out", tmp_path
    result = run_cli(
        "run", "vdp", "--controller", f"{SAMPLE_CONTROLLERS}:FailingController", *options, status=1
    )
    assert re.search(
        r"error: the controller .*FailingController (exited with status 3|hung)", result.stderr
    )
    summary = summarise_run(RunLog(tmp_path))
    assert (summary["completed"], summary["mean_current"]) == (True, 0)
    assert summary["missed"] + summary["overruns"] == 300


def test_rejecting_controller_fails_before_tick_0(tmp_path):
    controller = f"{SAMPLE_CONTROLLERS}:RejectingController"
    result = run_cli("run", "vdp", "--controller", controller, status=2, cwd=tmp_path)
    assert re.fullmatch(r"error: .*3 sensors are too few \(.*, line \d+\)\n", result.stderr)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("watchdog_s", "cause"), [(120, "hung up"), (0.5, "sent nothing for")])
def test_controller_detects_dead_or_hung_plant(tmp_path, watchdog_s, cause):
    endpoint = create_private_endpoint(tmp_path)
    options = "--seconds", 3600, "--out", tmp_path / "run", "--set", f"loop.watchdog_s={watchdog_s}"
    plant = start_cli("plant", "vdp", "--bind", endpoint, *options)
    controller = start_cli("controller", "none", "--connect", endpoint)
    try:
        wait_until(lambda: (log := open_live_log(tmp_path / "run")) and read_events(log, "joined"))
        plant.send_signal(signal.SIGKILL if cause == "hung up" else signal.SIGSTOP)
        errors = controller.communicate(timeout=TIMEOUT_S)[1]
    finally:
        plant.kill()
        plant.communicate()
    assert controller.returncode == 1
    # On a busy machine, the short watchdog may have fired on the plant's side first.
    assert f"the plant at {endpoint} {cause}" in errors or "gave no answer for 0.5 s" in errors


def test_pinning_to_missing_cpu_is_refused():
    with pytest.raises(InputError, match="refuses to pin to CPU 60000; this process runs on"):
        SchedulingOptions(cpu=60_000).apply_to_process()


def test_real_time_priority_is_granted_or_refused():
    script = """
import os, resource, sys
from paceloop_protocol.errors import exit_on_error
from paceloop_protocol.runtime.scheduler import SchedulingOptions
with exit_on_error():
    if sys.argv[1] == "unprivileged":
        resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
        os.getuid() or os.setuid(65534)
    SchedulingOptions(priority=1).apply_to_process()
    print(os.sched_getscheduler(0) == os.SCHED_FIFO)
"""
    for privileges in ("unprivileged", "current"):
        result = subprocess.run(
            [sys.executable, "-c", script, privileges], capture_output=True, text=True
        )
        refused = (
            result.returncode == 2 and "refuses real-time priority 1: it needs" in result.stderr
        )
        assert refused or (privileges == "current" and result.stdout == "True\n"), result.stderr


def test_controller_process_imports_no_large_library():
    script = "import sys, paceloop_controller.client.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pyarrow", "matplotlib", "typer", "numba", "pydantic"} & set(loaded)
