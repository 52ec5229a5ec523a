"""The tick loop of real-time, lockstep, replay and in-process runs."""

import threading
from collections.abc import Callable

from paceloop_plant.loop.command_source import CommandSource
from paceloop_plant.loop.recorder import Recorder
from paceloop_plant.rig import NotFiniteError, Rig
from paceloop_protocol.errors import RunError

_PROGRESS_TICKS = 20


def run_ticks(
    rig: Rig,
    source: CommandSource,
    recorder: Recorder,
    stop: threading.Event,
    on_progress: Callable[[float], None] | None = None,
) -> None:
    """Step `rig` with the currents of `source` for the planned ticks, or until `stop` is set.

    `recorder` is closed however the run ends. `on_progress` receives increments in ticks.
    """
    end_status, error_message = "failed", ""
    try:
        for tick in range(recorder.planned_ticks):
            if stop.is_set():
                raise KeyboardInterrupt
            reading = rig.reading
            result, timestamps = source.request_command(reading)
            if result.currents:
                delivery = rig.step(result.currents, result.round_trip_ms or 0.0)
            else:
                delivery = rig.step_without_command(result.status)
            recorder.add(reading, result, timestamps, delivery)
            if on_progress and tick % _PROGRESS_TICKS == 0:
                on_progress(_PROGRESS_TICKS)
        end_status = "completed"
    except KeyboardInterrupt:
        end_status = "interrupted"
    except RunError as error:
        end_status = "not_finite" if isinstance(error, NotFiniteError) else "failed"
        error_message = str(error)
        raise
    finally:
        recorder.close(end_status, error_message)
