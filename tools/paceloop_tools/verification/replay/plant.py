"""Replay of a plant from the logged currents and delays."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypedDict

from paceloop_plant.log.reader import RunLog
from paceloop_plant.rig import NotFiniteError, Rig
from paceloop_plant.scenario.loader import change_scenario
from paceloop_protocol.errors import InputError
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.verification.replay.differences import compare_arrays, compare_readings
from paceloop_tools.verification.replay.log_messages import (
    Difference,
    get_logged_answer,
    iter_logged_ticks,
)


class PlantReplay(TypedDict):
    """The result of a replay."""

    run: str
    ticks: int  # the number compared
    matches: bool
    first_difference: Difference | None


def replay_plant(log: RunLog, plant: str | None = None) -> PlantReplay:
    """Compare the sensors, beats, delivered currents and frames of `log` with a rerun, bit for bit.

    `plant` is the `file.py:Class` of a user's plant, which is never loaded from a log. Raise
    `InputError` if the log has no ticks or does not match its scenario.
    """
    rig = create_rig(log, plant)
    first = find_first_difference(log, rig)
    run = str(log.directory)
    return PlantReplay(run=run, ticks=rig.tick, matches=not first, first_difference=first)


def create_rig(log: RunLog, plant: str | None = None) -> Rig:
    """Return the rig of `log` at tick 0. `plant` and the errors are those of `replay_plant`."""
    scenario = change_scenario(log.scenario, {"plant.source": plant}) if plant else log.scenario
    rig = Rig(scenario, log.seed, log.header["free_run"])
    if mismatch := rig.leads.find_mismatch(log.leads):
        raise InputError(f"{log.directory}: the scenario does not fit the log: {mismatch}")
    rig.enable_frame_capture(log.header["frame_ms"])
    return rig


def find_first_difference(log: RunLog, rig: Rig, max_ticks: int | None = None) -> Difference | None:
    """Advance `rig` through `log` until they differ, or for `max_ticks`; return the difference."""
    with track_progress("replaying", max_ticks or log.header["planned_ticks"]) as advance:
        first = next(_iter_differences(log, rig, max_ticks, advance), None)
    if first is None and not rig.tick:
        raise InputError(f"{log.directory} holds no ticks to compare with")
    return first


def _iter_differences(
    log: RunLog, rig: Rig, max_ticks: int | None, advance: Callable[[float], None]
) -> Iterator[Difference]:
    frames = log.frames()
    for reading, row in islice(iter_logged_ticks(log), max_ticks):
        tick = reading.tick
        yield from compare_readings(reading, rig.reading)
        try:
            if answer := get_logged_answer(log, row):
                delivery = rig.step(answer, row["round_trip_ms"])
            else:
                delivery = rig.step_without_command(row["status"])
        except NotFiniteError as error:
            yield Difference(tick=tick, what="field", logged="finite", replayed=str(error))
            return
        yield from compare_arrays(tick, "currents", row["currents"], delivery.currents)
        # A killed plant may have logged a tick and not its frames.
        for (_, field), (_, logged) in zip(rig.frames, frames, strict=False):
            yield from compare_arrays(tick, "field", logged, field.reshape(logged.shape))
        buffers = rig.frames, rig.injectors.finished_pulses, rig.plant.events, rig.plant.activations
        for buffer in (*buffers, rig.state_frames):
            buffer.clear()
        advance(1)
