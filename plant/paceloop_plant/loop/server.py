"""A plant that serves controllers over a link, from the handshake to the bye."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from paceloop_plant.log.schema import LIVE_FILE
from paceloop_plant.loop.lockstep import LockstepChannel
from paceloop_plant.loop.real_time import RealTimeChannel
from paceloop_plant.loop.recorder import Recorder, RunConfig
from paceloop_plant.loop.tick_loop import run_ticks
from paceloop_plant.rig import Rig
from paceloop_protocol.errors import PaceloopError
from paceloop_protocol.runtime.garbage_collection import pause_garbage_collection
from paceloop_protocol.transport.endpoints import get_local_connect_endpoint
from paceloop_protocol.transport.plant_socket import Link


def serve_plant(
    rig: Rig,
    link: Link,
    config: RunConfig,
    open_directory: Callable[[], Path],
    stop: threading.Event,
    announce: Callable[[str], None] | None = None,
    token: str = "",
    standbys: int = 0,
) -> Path | None:
    """Run `rig` against the controllers on `link`, and return the run directory.

    Returns None if `stop` is set before a controller is ready. `open_directory` is called only
    once one is, so a refused controller leaves no output. Tick 0 also waits for `standbys`
    controllers, which were given `token` beforehand. `announce` receives console messages.
    """
    channel_class = RealTimeChannel if config.clock == "real_time" else LockstepChannel
    channel = channel_class(rig.scenario, rig.leads, rig.seed, link, stop, token)
    if (controller := channel.await_controller(standbys)) is None:
        return None
    reason = ""
    try:
        directory = open_directory()
        config = config._replace(controller=controller)
        recorder = Recorder(directory, rig, channel, config, announce)
        gc_context = nullcontext() if channel.lockstep else pause_garbage_collection()
        with _publish_live_file(directory, link.endpoint, channel.token), gc_context:
            run_ticks(rig, channel, recorder, stop)
    except (PaceloopError, OSError) as error:
        reason = str(error)
        raise
    finally:
        channel.send_bye(reason)
    return directory


@contextmanager
def _publish_live_file(directory: Path, endpoint: str, token: str) -> Iterator[None]:
    """Write the live file with mode 0600, since `token` allows replacing the controller."""
    path = directory / LIVE_FILE
    staging_path = path.with_suffix(".new")
    with os.fdopen(os.open(staging_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump({"endpoint": get_local_connect_endpoint(endpoint), "token": token}, file)
    staging_path.replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
