"""The messages of a run, rebuilt from its log."""

from collections.abc import Iterator
from itertools import count
from typing import Any, TypedDict

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_plant.rig import shift_clock
from paceloop_protocol.codec import BadMessageError, check_currents
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Beat, Currents, Outcome, Pulse, Reading
from paceloop_protocol.session.session import TickResult
from paceloop_protocol.status import CURRENTS_LOST_STATUSES, READING_LOST_STATUSES, TickStatus

Row = dict[str, Any]

_SKIPPED_BY_PLANT = (TickStatus.OVERRUN_STEP, TickStatus.OVERRUN_WAKE)
_UNDELIVERED = (TickStatus.NO_CONTROLLER, *READING_LOST_STATUSES)
_UNANSWERED = (TickStatus.TIMEOUT, TickStatus.LATE, TickStatus.OVERRUN_STALL)


class Difference(TypedDict):
    """A value, named by `what`, that differs between a log and its replay."""

    tick: int
    what: str
    logged: Any
    replayed: Any


def iter_logged_ticks(log: RunLog) -> Iterator[tuple[Reading, Row]]:
    """Yield each tick's reading as the plant produced it, and its row in `log`."""
    streams = [_iter_rows_by_tick(log, name) for name in ("beats", "activity", "electrogram")]
    last, start_ms = None, log.scenario.loop.clock_start_ms
    for row, beats, levels, samples in zip(log.iter_rows("ticks"), *streams, strict=False):
        tick = row["tick"]
        reading = Reading(
            tick,
            tick * log.leads.tick_ms,
            np.array(row["sensors"], np.float32),
            tuple(Beat(beat["sensor"], beat["time_ms"]) for beat in beats),
            last,
            levels[-1]["activity"] if levels else None,
            np.array([sample["samples"] for sample in samples], np.float32).T if samples else None,
        )
        yield shift_clock(reading, start_ms), row
        last = Outcome(tick, row["status"], row["delay_ms"])


def _iter_rows_by_tick(log: RunLog, stream: str) -> Iterator[list[Row]]:
    """Yield the rows of `stream` for tick 0, 1, 2 and so on, without end."""
    rows = log.iter_rows(stream)
    row = next(rows, None)
    for tick in count():
        group = []
        while row and row["tick"] <= tick:
            group.append(row)
            row = next(rows, None)
        yield group


def get_logged_answer(log: RunLog, row: Row) -> Currents | None:
    """Return the answer in `row` of `log`, if any. Raise `InputError` if it is invalid."""
    if row["amplitudes"] is None:
        return None
    currents = Currents(tuple(row["amplitudes"]), tuple(map(_decode_pulse, row["pulses"])))
    try:
        check_currents(currents, log.leads)
    except BadMessageError as error:
        reason = f"tick {row['tick']}: {error}"
        raise InputError(f"{log.directory}: not a usable log: {reason}") from None
    return currents


def _decode_pulse(row: Row) -> Pulse:
    fields: Row = {key: tuple(v) if isinstance(v, list) else v for key, v in row.items()}
    return Pulse(**{key: value for key, value in fields.items() if value is not None})


def iter_logged_exchanges(log: RunLog) -> Iterator[tuple[Reading, TickResult]]:
    """Yield each reading that the active controller processed, and its answer, even if late.

    The beats of a reading that the plant skipped went with the next one sent. Those of one that
    the controller skipped, as it caught up, went into its next step.
    """
    late_rows = (row for row in log.iter_rows("unapplied") if row["reason"] == TickStatus.LATE)
    late = next(late_rows, None)
    unsent: Reading | None = None
    queued: Reading | None = None
    for reading, row in iter_logged_ticks(log):
        while late and late["tick"] < reading.tick:
            late = next(late_rows, None)
        status = row["status"]
        sent = reading.merge_skipped(unsent) if unsent else reading
        unsent = sent if status in _SKIPPED_BY_PLANT else None
        if unsent or status in _UNDELIVERED:
            continue
        queued = sent.merge_skipped(queued) if queued else sent
        is_late = status != TickStatus.APPLIED and late and late["tick"] == reading.tick
        answer = get_logged_answer(log, late if late and is_late else row)
        if answer or status not in _UNANSWERED + CURRENTS_LOST_STATUSES:
            result = TickResult(TickStatus.APPLIED if answer else status, answer)
            yield queued, result
            queued = None
