"""`run` on a terminal, on a stalled one, and on none."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import termios
from contextlib import suppress

import numpy as np
import pytest

from paceloop_tools import api
from paceloop_tools.visualization.terminal.log_monitor import KEPT_TICKS, LogMonitor
from paceloop_tools.visualization.terminal.renderer import render_screen

from support.cli import PACELOOP, TIMEOUT_S, start_cli, wait_until

LONG_RUN = ["run", "reentry", "--controller", "threshold", "--seconds", "3600"]
TERMINAL = {"TERM": "xterm-256color", "NO_COLOR": "", "PYTHONIOENCODING": "utf-8"}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    faults = [{"kind": "drop", "probability": 0.2}]
    scenario = api.load_scenario("reentry", {"name": "a\x1b[2Jb", "fault": faults})
    return api.run(scenario, "threshold", 5, out=tmp_path_factory.mktemp("live"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_terminal_shows_live_view_then_only_the_summary(tmp_path):
    def run_tmux(*arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", "tmux", *arguments]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | TERMINAL, encoding="utf-8"
        )

    def wait_for_screen(pattern, *options):
        def capture_screen():
            return (
                text if re.search(pattern, text := run_tmux("capture-pane", "-p", *options)) else ""
            )

        return wait_until(capture_screen)

    command = f"trap : INT; {shlex.join([*PACELOOP, *LONG_RUN])}; echo status $?; sleep {TIMEOUT_S}"
    run_tmux("new-session", "-d", "-x", "100", "-y", "40", "sh", "-c", command)
    try:
        first = wait_for_screen(r"(?s)o▀\+▀.*\[29, 11\] [▁-█]{60}.*latency [▁-█×]{60}.* of 3600 s")
        assert "reentry · threshold · 100 Hz" in first
        wait_for_screen(r"\x1b\[48;5;\d+m", "-e")
        wait_until(lambda: wait_for_screen(" of 3600 s") != first)
        run_tmux("send-keys", "C-c")
        last = wait_for_screen("status 130", "-S", "-")
    finally:
        run_tmux("kill-server")
    assert re.search(r"^ending +interrupted$", last, re.MULTILINE)
    assert not re.search("[▀-█]", last)


def test_pipe_gets_plain_status_lines_and_valid_json(tmp_path):
    with start_cli(*LONG_RUN, "--json", cwd=tmp_path) as process:
        lines = []
        for line in process.stderr:
            lines.append(line)
            if re.match(r"[\d.]+ of 3600 s, \d+ missed, \d+ overruns", line):
                break
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.stdout.read())["ending"] == "interrupted"
    assert " of 3600 s" in lines[-1]
    assert "\x1b" not in "".join(lines)


def test_blocked_terminal_does_not_block_the_loop(tmp_path):
    reader, terminal = os.openpty()
    termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
    command = [*PACELOOP, "run", "vdp", "--controller", "none", "--seconds", "1", "--out", "run"]
    command += [
        "--set",
        'fault=[{kind="drop", probability=0.5}]',
    ]  # the plant then writes notices too
    streams = {"stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | TERMINAL, **streams) as process:
        try:
            wait_until((tmp_path / "run" / "end.json").exists)
            assert process.poll() is None
        finally:
            termios.tcflow(terminal, termios.TCOON)
            os.close(terminal)
            with suppress(OSError):  # Linux ends a terminal's output with an error
                while os.read(reader, 65536):
                    pass
            os.close(reader)
    assert process.returncode in (0, 1, 3)  # the verdict depends on the machine's load
    assert api.score(tmp_path / "run")["ticks"] == 100


def test_monitor_resumes_after_partial_writes(finished_run, tmp_path):
    growing = shutil.copytree(finished_run.directory, tmp_path / "growing")
    contents = {name: (growing / name).read_bytes() for name in ("ticks.arrows", "frames.arrows")}
    monitor = LogMonitor(growing)
    for fraction in (0, *sorted(np.random.default_rng(0).random(40)), 1):
        for name, content in contents.items():
            (growing / name).write_bytes(content[: round(fraction * len(content))])
        monitor.update(with_frames=True)
    assert (monitor.tick_count, monitor.missed) == (500, finished_run.summary["missed"])
    np.testing.assert_array_equal(monitor.recent.sensors, finished_run.sensors[-KEPT_TICKS:])
    np.testing.assert_array_equal(monitor.get_nearest_frame(4900), finished_run.field[490])


@pytest.mark.parametrize(("width", "height"), [(80, 23), (300, 90), (30, 6), (1, 2)])
@pytest.mark.parametrize("has_data", [False, True])
def test_screen_fits_and_names_inject_no_escape_sequences(finished_run, width, height, has_data):
    monitor = LogMonitor(finished_run.directory)
    if has_data:
        monitor.update(with_frames=True)
    lines = [
        re.sub(r"\x1b\[[\d;]*m", "", line) for line in render_screen(monitor, 0, width, height)
    ]
    assert len(lines) <= height
    assert "\x1b" not in "".join(lines)
    assert width < 80 or max(map(len, lines)) <= width
