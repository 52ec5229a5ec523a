"""Serves one run of a plant at a socket."""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure.preload import preload_arrow, preload_numba
from paceloop_tools.infrastructure.terminal import write_notice

if TYPE_CHECKING:
    from paceloop_protocol.transport.plant_socket import PlantSocket

_logger = logging.getLogger(__name__)


class PlantJob(NamedTuple):
    """Everything that a plant process needs for one run."""

    request: RunRequest
    lockstep: bool
    scheduling: SchedulingOptions = SchedulingOptions()
    directory_path_file: Path | None = None  # receives the path of the run directory
    token: str = ""  # empty: the plant generates one
    standby_count: int = 0  # tick 0 waits for this many


class ServeResult(NamedTuple):
    """The outcome of a served run."""

    directory: Path
    interrupted: bool


def serve_endpoint(
    request: RunRequest,
    bind: str,
    lockstep: bool,
    scheduling: SchedulingOptions,
    key: Path | None = None,
    allow: Iterable[Path] = (),
) -> ServeResult:
    """Serve `request` in this process at the endpoint `bind`, once a controller is ready.

    `key` is the plant's CURVE secret key file, and `allow` the public key files to admit. Raise
    `InputError` for invalid input, and `KeyboardInterrupt` if stopped before tick 0.
    """
    from paceloop_protocol.transport.curve_keys import load_key_pair, load_public_key
    from paceloop_protocol.transport.plant_socket import PlantSocket

    request.validate()
    allowed_keys = set(map(load_public_key, allow))
    with request.lock_output(), stop_on_signals() as stop:
        preload_numba()
        preload_arrow()
        socket = PlantSocket(bind, load_key_pair(key) if key else None, allowed_keys)
        _logger.info("waiting for a controller at %s", bind)
        directory = serve_job(PlantJob(request, lockstep, scheduling), socket, stop)
    if directory is None:
        raise KeyboardInterrupt
    return ServeResult(directory, stop.is_set())


def serve_job(job: PlantJob, socket: "PlantSocket", stop: threading.Event) -> Path | None:
    """Serve `job` and close `socket`. Return the run directory, or None if stopped at start-up."""
    from paceloop_plant.loop.server import serve_plant

    def open_directory() -> Path:
        directory = job.request.open_directory()
        if job.directory_path_file:
            job.directory_path_file.write_bytes(os.fsencode(directory))
        return directory

    with closing(socket):
        rig, config = job.request.prepare_rig("lockstep" if job.lockstep else "real_time")
        job.scheduling.apply_to_process()  # after compilation, which would monopolize a core
        return serve_plant(
            rig, socket, config, open_directory, stop, write_notice, job.token, job.standby_count
        )
