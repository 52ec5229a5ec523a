"""What a teacher asked for in a run log."""

from typing import NamedTuple

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Role
from paceloop_tools.training.dataset import TEACHER_NAME


class RequestedPulse(NamedTuple):
    """A pulse that the answer to `tick` requested for `time_ms`, delivered or not."""

    time_ms: float
    tick: int
    amplitude: float
    width_ms: float


class TeacherAnswers(NamedTuple):
    """The answers of one run. Amplitudes are fractions of each injector's upper limit."""

    held: Floats  # (ticks, injectors); NaN on a tick without an answer
    pulses: list[list[RequestedPulse]]  # per injector, in order of time


def _is_teacher_row(row: dict[str, object]) -> bool:
    return row["reason"] == Role.SHADOW and row["controller"] == TEACHER_NAME


def has_shadow_teacher(run: RunLog) -> bool:
    """Return whether noise or a student replaced the teacher's answers in `run`."""
    return any(map(_is_teacher_row, run.iter_rows("unapplied")))


def read_teacher_answers(run: RunLog) -> TeacherAnswers:
    """Return the answers of the shadow teacher of `run`, or else of its active controller.

    Raises `InputError` if an answer does not fit the leads.
    """
    injectors, tick_ms = run.leads.injectors, run.leads.tick_ms
    held = np.full((sum(map(len, run.iter_batches("ticks"))), len(injectors)), np.nan, np.float32)
    pulses: dict[int, list[RequestedPulse]] = {index: [] for index in range(len(injectors))}
    if has_shadow_teacher(run):
        rows = list(filter(_is_teacher_row, run.iter_rows("unapplied")))
    else:
        names = ["tick", "amplitudes", "pulses"]
        rows = [row for part in run.iter_batches("ticks") for row in part.select(names).to_pylist()]
    try:
        for row in rows:
            if row["amplitudes"] is not None and (tick := row["tick"]) < len(held):
                held[tick] = np.clip(row["amplitudes"], injectors.low, injectors.high)
                for pulse in row["pulses"]:
                    index, time_ms = pulse["injector"], tick * tick_ms + max(pulse["offset_ms"], 0)
                    low, high = injectors.low[index], injectors.high[index]
                    amplitude = min(max(pulse["amplitude"], low), high) / high
                    pulses[index].append(
                        RequestedPulse(time_ms, tick, amplitude, pulse["width_ms"])
                    )
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{run.directory}: an answer does not fit its leads") from None
    fractions = (held / injectors.limit).astype(np.float32)
    return TeacherAnswers(fractions, [*map(sorted, pulses.values())])
