"""The live view of a run. It reads the log, so that the loop never waits for it."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from paceloop_protocol.errors import InputError
from paceloop_tools.infrastructure.terminal import CLEAR_BELOW, can_draw, write_stderr

if TYPE_CHECKING:
    from paceloop_tools.visualization.terminal.log_monitor import LogMonitor

_FRAME_INTERVAL_S = 0.1
_STATUS_INTERVAL_S = 2.0
_MAX_LAG_S = 0.6  # the log is flushed in batches, which the view plays at a constant rate
_CLEAR_RIGHT = "\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


@contextmanager
def open_live_view() -> Iterator[Callable[[Path], None]]:
    """Yield a callback that starts the view of a run directory on stderr.

    The view is drawn by a thread, because a write to the terminal can block.
    """
    directories: SimpleQueue[Path | None] = SimpleQueue()
    stop = threading.Event()
    thread = threading.Thread(target=_run_view, args=[directories, stop], daemon=True)
    thread.start()
    try:
        yield directories.put  # only the first item is read
    finally:
        stop.set()
        directories.put(None)
        thread.join()


def _run_view(directories: "SimpleQueue[Path | None]", stop: threading.Event) -> None:
    # The imports are slow, so they overlap with the start of the plant.
    from paceloop_tools.visualization.terminal.log_monitor import LogMonitor
    from paceloop_tools.visualization.terminal.renderer import format_status_line

    if (directory := directories.get()) is None:
        return
    with suppress(OSError, InputError):  # the run must survive a lost terminal or directory
        write_stderr(f"running; the log is in {directory}\n")
        monitor = LogMonitor(directory)
        _lower_thread_priority()
        if can_draw():
            _run_render_loop(monitor, stop)
        while not stop.wait(_STATUS_INTERVAL_S):
            monitor.update(with_frames=False)
            write_stderr(f"{format_status_line(monitor)}\n")


def _lower_thread_priority() -> None:
    """On Linux, let the plant and the controller preempt this thread immediately."""
    if hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):  # some sandboxes forbid it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _run_render_loop(monitor: "LogMonitor", stop: threading.Event) -> None:
    """Redraw the view until `stop` is set.

    The cursor stays on a blank line above the view, so that a message from the plant or the
    controller is written there and the next frame starts below it.
    """
    from paceloop_tools.visualization.terminal.renderer import render_screen

    rate_hz, lag_ticks, drawn_s = monitor.log.leads.rate_hz, 0.0, time.monotonic()
    try:
        while not stop.wait(_FRAME_INTERVAL_S):
            previous_count = monitor.tick_count
            monitor.update(with_frames=True)
            elapsed_s, drawn_s = time.monotonic() - drawn_s, time.monotonic()
            # New ticks add to the lag, and playback reduces it.
            lag_ticks += monitor.tick_count - previous_count - elapsed_s * rate_hz
            lag_ticks = min(max(lag_ticks, 0), _MAX_LAG_S * rate_hz)
            width, height = os.get_terminal_size(sys.stderr.fileno())
            lines = render_screen(monitor, round(lag_ticks), width or 80, (height or 24) - 1)
            frame = "".join(f"{_CLEAR_RIGHT}\n{line}" for line in lines)
            write_stderr(f"{_NO_WRAP}{frame}{CLEAR_BELOW}\r\x1b[{len(lines)}A{_WRAP}")
    finally:
        write_stderr(CLEAR_BELOW)
