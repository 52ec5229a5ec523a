"""Replacement of the controller of a live run."""

import json
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.log.reader import RunLog
from paceloop_plant.log.schema import LIVE_FILE
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Hello, Role
from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_tools.execution.launcher import LogWatchdog
from paceloop_tools.execution.subprocesses import ChildProcess, start_controller
from paceloop_tools.infrastructure.outputs import lock_file

_POLL_INTERVAL_S = 0.1
_LOG_FLUSH_TIMEOUT_S = 1.0  # the plant writes its events more often than this
_logger = logging.getLogger(__name__)


class SwapResult(TypedDict):
    """A completed swap."""

    controller: str
    tick: int  # the first on which the new controller was active
    pid: int
    output: str  # the file that receives its stdout and stderr


def swap_controller(
    directory: Path,
    controller: ControllerSpec,
    warmup_ticks: int = Hello.warmup_ticks,
    timeout_s: float = 60.0,
    scheduling: SchedulingOptions = SchedulingOptions(),  # noqa: B008
    key: Path | None = None,
    plant_key: Path | None = None,
) -> SwapResult:
    """Make `controller` the active controller of the live run in `directory`.

    It takes over after `warmup_ticks` consecutive timely answers, and runs until the run ends.
    `key` and `plant_key` are CURVE key files. Raise `InputError` if the run is not live or the
    controller is invalid, and `RunError` if it fails or is not active within `timeout_s`.
    """
    log = RunLog(directory)
    with _lock_live_run(directory) as (endpoint, token):
        swap_count = len(_read_takeover_ticks(directory))
        # If it inherited stderr, a caller that reads that pipe would block until the run ends.
        descriptor, name = tempfile.mkstemp(".txt", "successor-", directory)
        output = directory / Path(name).name
        try:
            with start_controller(
                controller.with_scenario(log.header["scenario"]),
                endpoint,
                role=Role.SUCCESSOR,
                token=token,
                warmup_ticks=warmup_ticks,
                scheduling=scheduling,
                key=key,
                plant_key=plant_key,
                output=descriptor,
            ) as child:
                tick = _await_takeover(log, child, swap_count, timeout_s)
                child.detach_process()
        except BaseException:
            if text := output.read_text("utf-8", "replace").rstrip():
                _logger.warning("%s", text)
            output.unlink()
            raise
        finally:
            os.close(descriptor)
    pid = child.process.pid
    return SwapResult(controller=controller.name, tick=tick, pid=pid, output=str(output))


@contextmanager
def _lock_live_run(directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the endpoint and the token. The lock ensures that the next promotion is this swap's."""
    path = directory / LIVE_FILE
    if not path.exists():
        raise InputError(f"{directory} is not a live run: it has no {LIVE_FILE}")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: only the plant's user may swap its controller")
    with path.open("rb") as file:
        if not lock_file(file.fileno()):
            raise RunError(f"another swap of {directory} is in progress")
        try:
            live = json.load(file)
            endpoint, token = str(live["endpoint"]), str(live["token"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} does not hold an endpoint and a token") from None
        if not endpoint:
            raise InputError(f"{directory} runs inside one process, and has no endpoint to join")
        yield endpoint, token


def _read_takeover_ticks(directory: Path) -> list[int]:
    """Return the ticks at which a successor took over, except in a scheduled swap."""
    log, takeover = RunLog(directory), (EventKind.PROMOTED, Role.SUCCESSOR)
    ticks = [e["tick"] for e in log.iter_rows("events") if (e["kind"], e["role"]) == takeover]
    scheduled = {row["tick"] for row in log.iter_rows("controllers") if row["swap_tick"]}
    return [tick for tick in ticks if tick not in scheduled]


def _await_takeover(log: RunLog, child: ChildProcess, swap_count: int, timeout_s: float) -> int:
    """Return the tick of the first promotion of a successor after the `swap_count` earlier ones."""
    watchdog, deadline_s = LogWatchdog(log.directory), time.monotonic() + timeout_s
    live_file, suffix = log.directory / LIVE_FILE, "; the old controller stays active"
    while True:
        was_live, has_exited = live_file.exists(), child.has_exited(_POLL_INTERVAL_S)
        failure = child.get_failure()
        if was_live and has_exited and not isinstance(failure, InputError):
            time.sleep(_LOG_FLUSH_TIMEOUT_S)  # it may have been active briefly
        if ticks := _read_takeover_ticks(log.directory)[swap_count:]:
            if failure:
                raise RunError(*failure.parts, f", after it took over at tick {ticks[0]}")
            return ticks[0]
        if not (was_live and live_file.exists()):
            raise RunError(f"the run ended before {child.label} could take over")
        if watchdog.get_idle_time_s() > 2 * log.scenario.loop.watchdog_s + _LOG_FLUSH_TIMEOUT_S:
            raise RunError(f"the plant of {log.directory} is dead or hung: its log does not grow")
        if has_exited:
            failure = failure or RunError(f"{child.label} ended before it took over")
            raise type(failure)(*failure.parts, suffix)
        if time.monotonic() > deadline_s:
            timeout = Parameter("timeout", timeout_s)
            raise RunError(f"{child.label} did not finish its warm-up in ", timeout, f" s{suffix}")
