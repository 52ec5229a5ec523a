"""Runs whose plant is in this process."""

from collections.abc import Callable
from pathlib import Path

from paceloop_controller.interface import ControllerFactory
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.loop.command_source import NoController
from paceloop_plant.loop.recorder import Recorder
from paceloop_plant.loop.server import serve_plant
from paceloop_plant.loop.tick_loop import run_ticks
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_protocol.transport.plant_socket import Link
from paceloop_tools.execution.links import LocalLink
from paceloop_tools.execution.request import RunRequest


def simulate(request: RunRequest, on_progress: Callable[[float], None] | None = None) -> Path:
    """Run the plant of `request` without a controller or a clock, and return the run directory.

    `on_progress` is called with the number of ticks completed since its previous call.
    """
    with request.lock_output():
        rig, config = request.prepare_rig("none")
        with stop_on_signals() as stop:
            directory, source = request.open_directory(), NoController()
            run_ticks(rig, source, Recorder(directory, rig, source, config), stop, on_progress)
    return directory


def run_in_process(request: RunRequest, factory: ControllerFactory, name: str) -> Path:
    """Run `request` in lockstep with the controller `factory(leads)`, logged as `name`.

    Return the run directory. The log equals that of a two-process run, bit for bit.
    """
    return run_with_link(request, LocalLink(factory, name))


def run_with_link(
    request: RunRequest, link: Link, controller: ControllerSpec | None = None
) -> Path:
    """Run `request` in lockstep over `link`, and return the run directory.

    The files of `controller` count as inputs, which the output must not replace.
    """
    with request.lock_output(controller):
        rig, config = request.prepare_rig("lockstep")
        with stop_on_signals() as stop:
            directory = serve_plant(rig, link, config, request.open_directory, stop)
    if directory is None or stop.is_set():
        raise KeyboardInterrupt
    return directory
