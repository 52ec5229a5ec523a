"""Starts a plant process and its controller processes, and supervises them."""

import os
import pickle
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.log.schema import LIVE_FILE, STREAM_FILES
from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Role
from paceloop_protocol.runtime.directories import create_socket_directory
from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_protocol.session.peer_registry import STARTUP_TIMEOUT_S
from paceloop_protocol.session.successor_token import SuccessorToken
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.execution.scheduled_swaps import ScheduledSwap
from paceloop_tools.execution.service import PlantJob
from paceloop_tools.execution.subprocesses import (
    EXIT_TIMEOUT_S,
    ChildProcess,
    start_controller,
    start_plant,
)

_POLL_INTERVAL_S = 0.05


class ProcessOptions(NamedTuple):
    """The standby, the swaps and the scheduling of a run's processes."""

    standby: ControllerSpec | None = None
    priority: int | None = None  # SCHED_FIFO, for every process
    plant_cpu: int | None = None
    controller_cpu: int | None = None  # only the first controller, so that it cannot starve others
    swaps: tuple[ScheduledSwap, ...] | None = None

    def list_controllers(self) -> list[ControllerSpec]:
        """Return the standby and the controllers of the swaps."""
        successors = [swap.controller for swap in self.swaps or ()]
        return [self.standby, *successors] if self.standby else successors


class LaunchResult(NamedTuple):
    """The outcome of a run that reached tick 0. The log is readable even after a `failure`."""

    directory: Path
    failure: PaceloopError | None
    interrupted: bool


class LogWatchdog:
    """Polls the ticks stream of the run in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / STREAM_FILES["ticks"]
        self._size, self._changed_s = -1, time.monotonic()

    def get_idle_time_s(self) -> float:
        """Return the seconds since the size last changed, to within the polling interval."""
        with suppress(OSError):
            if (size := self._path.stat().st_size) != self._size:
                self._size, self._changed_s = size, time.monotonic()
        return time.monotonic() - self._changed_s


def launch_run(
    request: RunRequest,
    controller: ControllerSpec,
    lockstep: bool = False,
    watch: Callable[[Path], None] | None = None,
    process_options: ProcessOptions = ProcessOptions(),  # noqa: B008
    plant: ChildProcess | None = None,
) -> LaunchResult:
    """Run `request` with the plant and `controller` in separate processes.

    `watch` is called with the run directory every 50 ms. `plant` is the result of `start_plant`,
    for a caller that starts its imports early. A failure before tick 0 raises `InputError` or
    `RunError`, and leaves no output.
    """
    standby, priority, plant_cpu, controller_cpu, swaps = process_options
    request.validate()
    with ExitStack() as stack:
        stack.enter_context(request.lock_output(controller, *process_options.list_controllers()))
        stop = stack.enter_context(stop_on_signals())
        private_directory = Path(stack.enter_context(create_socket_directory()))
        endpoint, token = create_private_endpoint(private_directory), secrets.token_hex(16)
        plant = plant or stack.enter_context(start_plant())

        def start_client(
            spec: ControllerSpec, role: Role, cpu: int | None, tick: int | None = None
        ) -> ChildProcess:
            child = start_controller(
                spec.with_scenario(request.scenario.name),
                endpoint,
                role=role,
                token="" if role == Role.ACTIVE else SuccessorToken(token, None, tick).to_text(),
                scheduling=SchedulingOptions(priority, cpu),
                owned_directory=private_directory,
            )
            return stack.enter_context(child)

        clients = [start_client(controller, Role.ACTIVE, controller_cpu)]
        if standby:
            clients.append(start_client(standby, Role.STANDBY, None))
        for swap in swaps or ():
            clients.append(start_client(swap.controller, Role.SUCCESSOR, None, swap.tick))
        scheduling, path_file = SchedulingOptions(priority, plant_cpu), private_directory / "path"
        job = PlantJob(request, lockstep, scheduling, path_file, token, len(clients) - 1)
        assert plant.process.stdin
        with suppress(BrokenPipeError):  # the plant is dead, which `_await_start` reports
            pickle.dump((job, endpoint), plant.process.stdin)
            plant.process.stdin.flush()
        watchdog_s = request.scenario.loop.watchdog_s
        directory = _await_start(plant, clients, path_file, stop, watchdog_s)
        idle_timeout_s = watchdog_s * (1 + lockstep) + EXIT_TIMEOUT_S
        failure = _await_end(plant, directory, stop, idle_timeout_s, watch)
        (directory / LIVE_FILE).unlink(missing_ok=True)  # a killed plant leaves it
        failure = failure or _find_controller_failure(clients, directory)
        return LaunchResult(directory, failure, stop.is_set())


def _await_start(
    plant: ChildProcess,
    clients: list[ChildProcess],
    path_file: Path,
    stop: threading.Event,
    watchdog_s: float,
) -> Path:
    """Return the run directory, once the plant has named it in `path_file` and opened its log."""
    deadline_s = time.monotonic() + (timeout_s := max(watchdog_s, STARTUP_TIMEOUT_S))
    while True:
        exited = next((client for client in clients if client.has_exited()), None)
        # A controller may have been ready, and have crashed before the plant wrote `path_file`.
        has_crashed = exited and not isinstance(exited.get_failure(), InputError)
        has_plant_exited = plant.has_exited(1.0 if has_crashed else _POLL_INTERVAL_S)
        if path_file.exists() and (name := path_file.read_bytes()):
            directory = Path(os.fsdecode(name))
            if (directory / STREAM_FILES["events"]).exists():
                return directory
        if stop.is_set():
            raise KeyboardInterrupt
        if has_plant_exited:
            raise plant.get_failure() or RunError("the plant was stopped before tick 0")
        if exited:
            raise exited.get_startup_failure()
        if time.monotonic() > deadline_s:
            labels = " and ".join(client.label for client in clients)
            raise RunError(f"the plant and {labels} were not ready after {timeout_s:g} s")


def _await_end(
    plant: ChildProcess,
    directory: Path,
    stop: threading.Event,
    timeout_s: float,
    watch: Callable[[Path], None] | None,
) -> PaceloopError | None:
    """Return the plant's failure, if any. Kill it if its log does not grow for `timeout_s`."""
    watchdog = LogWatchdog(directory)
    while not plant.has_exited(_POLL_INTERVAL_S):
        if stop.is_set() and plant.process.stdin and not plant.process.stdin.closed:
            plant.process.stdin.close()
            timeout_s, watchdog = EXIT_TIMEOUT_S, LogWatchdog(directory)
        if watchdog.get_idle_time_s() > timeout_s:
            plant.kill_group()
            return RunError(f"the plant hung: it logged nothing for {timeout_s:g} s")
        if watch:
            watch(directory)
    return plant.get_failure()


def _find_controller_failure(clients: list[ChildProcess], directory: Path) -> PaceloopError | None:
    """Return why the run ended without a working active controller, or None if it had one."""
    from paceloop_plant.log.reader import RunLog

    loss, was_replaced = None, False
    for event in RunLog(directory).iter_rows("events"):
        kind, is_active = event["kind"], event["role"] == Role.ACTIVE
        if kind in (EventKind.LOST, EventKind.LEFT) and is_active:
            loss = RunError(f"{event['detail']} (tick {event['tick']})")
        elif kind == EventKind.PROMOTED or (kind == EventKind.JOINED and is_active and loss):
            loss, was_replaced = None, True
    exited = [client.has_exited(0.3 if loss else EXIT_TIMEOUT_S) for client in clients]
    if was_replaced:
        return loss
    hang = None if exited[0] else RunError(f"{clients[0].label} hung: it did not end with the run")
    return clients[0].get_failure() or loss or hang
