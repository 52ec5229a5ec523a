"""Support for device tests: C builds, and a plant on a thread."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.execution.service import PlantJob, serve_job

from support.cli import ROOT, TIMEOUT_S

LEADS = Leads(
    LeadGroup("mV", (-90.0,) * 3, (50.0,) * 3, ((0, 0), (4, 1), (9, 3))),
    LeadGroup("uA/cm2", (0.0,) * 2, (40.0,) * 2, ((1, 1), (8, 2))),
    rate_hz=100.0,
    budget_ms=5.0,
    sheet=(10, 4),
)


@cache
def _find_missing_c_tools():
    if missing := [tool for tool in ("cc", "make") if not shutil.which(tool)]:
        return " and ".join(missing)
    probe = ["cc", "-E", "-include", "zmq.h", "-"]
    failed = subprocess.run(probe, input=b"", capture_output=True).returncode
    return "libzmq3-dev" if failed else ""


def require_c():
    if missing := _find_missing_c_tools():
        pytest.skip(f"the C example needs {missing}")


def build_c_example(directory, *arguments):
    """Make examples/c, with warnings as errors."""
    require_c()
    command = ["make", "-C", ROOT / "examples/c", f"BUILD={directory}", "CFLAGS=-O1 -Werror"]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return directory


@contextmanager
def run_in_background(function, *arguments):
    """Yield a future. The function's last argument is a flag, which tells it to stop."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(function, *arguments, stop)
        finally:
            stop.set()


@contextmanager
def serve_plant_at(socket, out, scenario="vdp", seconds=0.5, lockstep=True):
    """Yield a function that waits for the run's end, and gives its log."""
    socket = PlantSocket(socket) if isinstance(socket, str) else socket
    loaded = load_scenario(scenario, {"loop.watchdog_s": TIMEOUT_S})
    service = PlantJob(RunRequest(loaded, seconds, 0, out), lockstep)
    with run_in_background(serve_job, service, socket) as run:
        yield lambda: RunLog(run.result(TIMEOUT_S))


@contextmanager
def start_process(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_statuses(log):
    return log.read_columns("ticks", ["status"])["status"].tolist()
