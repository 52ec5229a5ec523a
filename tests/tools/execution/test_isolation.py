"""A user's code cannot harm the command that runs it, and nothing outlives that command."""

import os
import signal
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from paceloop_controller.registry import parse_controller
from paceloop_protocol.errors import InputError, RunError
from paceloop_tools import api
from paceloop_tools.execution.inspection import inspect_controller
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.links import open_link
from paceloop_tools.execution.request import RunRequest

from support.cli import TIMEOUT_S, run_cli_json, start_cli, wait_until
from support.log_queries import SLOW_PLANT
from support.processes import is_alive

TEMPLATE = """
import os, pathlib, resource, subprocess, sys, time
from paceloop_controller import Currents
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print("import output")
{on_import}

class Controller:
    def __init__(self, leads, gain=1.0):
        pass

    def step(self, reading):
        {on_step}
        return Currents.held([0.0])
"""
# One grandchild in its own session, and one orphan in its own process group
SPAWN_AND_HANG = """
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        orphan = subprocess.run("sleep 600 & echo $! > orphan", shell=True, process_group=0)
        pids = f"{os.getpid()} {child.pid} {pathlib.Path('orphan').read_text()}"
        pathlib.Path("pids").write_text(pids)
        time.sleep(600)
"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_controller(on_step="pass", on_import=""):
    Path("user.py").write_text(TEMPLATE.format(on_step=on_step, on_import=on_import))
    return "user.py:Controller"


def run_isolated(controller, watchdog_s=120):
    scenario = api.load_scenario("vdp", {"loop.watchdog_s": watchdog_s})
    return run_job(RunJob(RunRequest(scenario, 0.1), parse_controller(controller)))


@pytest.mark.parametrize(
    ("on_step", "watchdog_s", "message"),
    [
        ("sys.exit()", 120, "tick 0"),
        ("os.abort()", 120, "was killed by signal 6"),
        ("time.sleep(600)", 0.2, "no answer for 0.2 s"),
    ],
)
def test_controller_failure_raises_run_error(on_step, watchdog_s, message, capfd):
    with pytest.raises(RunError, match=message):
        run_isolated(write_controller(on_step), watchdog_s)
    assert capfd.readouterr().out == ""


def test_inspection_imports_in_a_child(capfd):
    Path("neighbour.py").touch()
    spec = inspect_controller(write_controller(on_import="import neighbour"))
    assert (spec.has_parameter("gain"), spec.has_parameter("gian")) == (True, False)
    assert {"user.py", "neighbour.py"} <= {Path(file).name for file in spec.source_files}
    assert capfd.readouterr() == ("", "import output\n")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        inspect_controller(write_controller(on_import="1 / 0"))


def test_abort_during_import_fails_only_the_run():
    controller = write_controller(on_import="os.abort()")
    assert inspect_controller(controller).has_parameter("gain")
    with pytest.raises(RunError, match="was killed by signal 6"):
        run_isolated(controller)


@pytest.mark.parametrize(
    ("command", "number", "send_signal"),
    [
        (["run", "--lockstep"], signal.SIGHUP, os.kill),
        (["sweep", "--workers", 1, "--out", "table.csv"], signal.SIGTERM, os.kill),
        (["sweep", "--workers", 1, "--out", "table.csv"], signal.SIGHUP, os.killpg),
    ],
)
def test_signal_leaves_no_process_or_temporary_file(tmp_path, command, number, send_signal):
    (temporary_directory := tmp_path / "tmp").mkdir()
    program = f"exec:{sys.executable} -m paceloop_controller {write_controller(SPAWN_AND_HANG)}"
    options = "vdp", "--controller", program, "--set", "loop.watchdog_s=600"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    process, pids = start_cli(*command, *options, env=environment, start_new_session=True), []
    try:
        pids = wait_until(lambda: Path("pids").exists() and Path("pids").read_text().split())
        send_signal(process.pid, number)
        errors = process.communicate(timeout=TIMEOUT_S)[1]  # all descendants share this pipe
        assert (process.returncode, "Traceback" in errors) == (130, False), errors
        wait_until(lambda: not any(map(is_alive, pids)))
    finally:
        process.kill()
        for pid in filter(is_alive, pids):
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    assert not [*temporary_directory.iterdir(), *tmp_path.glob(".table.csv.lock")]


def test_long_tmpdir_keeps_a_private_socket_file(tmp_path, monkeypatch):
    (long_directory := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long_directory))
    program = parse_controller("exec:sleep 600")
    with pytest.raises(KeyboardInterrupt), open_link(program) as link:  # noqa: PT012
        socket_file = Path(link.endpoint.removeprefix("ipc://"))
        assert socket_file.is_socket()
        assert stat.S_IMODE(socket_file.parent.stat().st_mode) == 0o700
        raise KeyboardInterrupt
    assert not socket_file.parent.exists()


def test_run_exits_with_the_verdict():
    controller = write_controller("return Currents.held([float('nan')])")
    options = "--controller", controller, "--lockstep", "--seconds", 0.1
    assert run_cli_json("run", "vdp", *options, status=1)["verdict"] == "failed"


def test_inconclusive_run_exits_3():
    options = "--controller", "none", "--seconds", 0.1, "--set", "loop.watchdog_s=120"
    summary = run_cli_json("run", SLOW_PLANT, *options, status=3)
    assert [reason["cause"] for reason in summary["verdict_reasons"]] == ["overruns"]


def test_plant_exits_with_the_verdict():
    controller = write_controller("return Currents.held([float('nan')])")
    with start_cli("controller", controller, "--connect", "ipc://socket") as process:
        options = "--bind", "ipc://socket", "--lockstep", "--seconds", 0.1
        assert run_cli_json("plant", "vdp", *options, status=1)["verdict"] == "failed"
        process.communicate(timeout=TIMEOUT_S)
