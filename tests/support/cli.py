"""Ways for tests to drive the product as a user does."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from paceloop_controller.registry import load_controller
from paceloop_plant.log.reader import RunLog
from paceloop_plant.scenario.loader import load_scenario
from paceloop_tools.execution.in_process import run_in_process
from paceloop_tools.execution.request import RunRequest

ROOT = Path(__file__).parents[2]
PACELOOP = [sys.executable, "-m", "paceloop_tools"]
TIMEOUT_S = 600  # reached only on a hang, even on a busy machine


@cache
def get_fork_server():
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)


def run_cli(*arguments, status=0, cwd=None):
    """Run a command in a forked process, which saves the second that the imports take.

    Asserts that it exits with `status` (a number or a tuple of them), without a traceback. It has
    this process's environment, but variables that are read on import have no effect. Use
    `start_cli` for those, and where start-up or signals are the subject.
    """
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as directory:
        outputs = [Path(directory, name) for name in ("stdout", "stderr")]
        request = {
            "arguments": arguments,
            "cwd": str(Path(cwd or ".").absolute()),
            "environment": dict(os.environ),
            "stream_paths": [os.devnull, *map(str, outputs)],
            "timeout_s": TIMEOUT_S,
        }
        server = get_fork_server()
        print(json.dumps(request), file=server.stdin)
        return_code = int(server.stdout.readline())
        result = subprocess.CompletedProcess(arguments, return_code, *map(Path.read_text, outputs))
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode in (status if isinstance(status, tuple) else (status,)), result.stderr
    return result


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def start_cli(*arguments, **options):
    command = [*PACELOOP, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def wait_until(condition):
    until_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < until_s, "it never happened"
        time.sleep(0.02)
    return result


def run_lockstep(out, scenario, controller, seconds=1.0, seed=0, settings=None, params=None):
    """A lockstep run in this process. `controller` is a name, or takes leads and makes one."""
    request = RunRequest(load_scenario(scenario, settings), seconds, seed, out)
    if callable(controller):
        return RunLog(run_in_process(request, controller, "test"))
    return RunLog(run_in_process(request, load_controller(controller, params), controller))
