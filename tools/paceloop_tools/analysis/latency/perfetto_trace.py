"""A run's ticks in the Trace Event format, which https://ui.perfetto.dev opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError
from paceloop_protocol.status import TickStatus

MAX_TICKS = 400_000  # about 300 MB
_TRACKS = ("plant", "wire", "controller", "wake-up", "events")
# The track, the name, and the timestamps at which a slice starts and ends.
_SLICES = (
    ("plant", "encode", "encoding_ns", "encoded_ns"),
    ("wake-up", "wake late", "due_ns", "woke_ns"),
    ("plant", "send", "woke_ns", "sent_ns"),
    ("wire", "round trip", "woke_ns", "received_ns"),
    ("plant", "decode", "received_ns", "decoded_ns"),
    ("plant", "step", "closed_ns", "stepped_ns"),
)


def write_trace(log: RunLog, path: Path) -> None:
    """Write the ticks of `log` to `path` as JSON.

    Raises InputError if the run had no controller, or has more than `MAX_TICKS` ticks.
    """
    if log.clock == "none":
        raise InputError(f"{log.directory} had no controller, so there is no loop to trace")
    if (tick_count := sum(map(len, log.iter_batches("ticks")))) > MAX_TICKS:
        raise InputError(f"{log.directory} has {tick_count} ticks; the trace limit is {MAX_TICKS}")
    with path.open("w", encoding="utf-8") as file:
        process = _create_trace_event("M", "plant", "process_name", args={"name": "paceloop"})
        file.write('{"traceEvents": [\n' + json.dumps(process))
        for entry in _iter_trace_events(log):
            file.write(",\n" + json.dumps(entry))
        file.write("\n]}\n")


def _iter_trace_events(log: RunLog) -> Iterator[dict[str, Any]]:
    for track in _TRACKS:
        yield _create_trace_event("M", track, "thread_name", args={"name": track})
    events, origin_ns = log.iter_rows("events"), 0
    event = next(events, None)
    for row in log.iter_rows("ticks"):
        origin_ns = origin_ns or row["encoding_ns"]
        yield from _iter_tick_events(row, origin_ns)
        while event and event["tick"] <= row["tick"]:
            time_us = (row["woke_ns"] - origin_ns) / 1000
            yield _create_trace_event("i", "events", event["kind"], ts=time_us, args=event)
            event = next(events, None)


def _iter_tick_events(row: dict[str, Any], origin_ns: int) -> Iterator[dict[str, Any]]:
    arguments = {"tick": row["tick"]}

    def create_slice(track: str, name: str, start_ns: float, end_ns: float) -> dict[str, Any]:
        times = {"ts": (start_ns - origin_ns) / 1000, "dur": (end_ns - start_ns) / 1000}
        return _create_trace_event("X", track, name, args=arguments, **times)

    # An injected delay past the budget is not slept, so its timestamps are after the tick's end.
    row = {k: 0 if k.endswith("_ns") and v > row["stepped_ns"] else v for k, v in row.items()}
    for track, name, start, end in _SLICES:
        if row[start] and row[end] and not (name == "wake late" and not row["sent_ns"]):
            yield create_slice(track, name, row[start], row[end])
    if row["received_ns"] and row["compute_us"] is not None:
        # Only the duration of the computation is known, so it is centred in the round trip.
        margin_ns = max(row["received_ns"] - row["woke_ns"] - row["compute_us"] * 1000, 0) // 2
        ends_ns = row["woke_ns"] + margin_ns, row["received_ns"] - margin_ns
        yield create_slice("controller", "compute", *ends_ns)
    if row["status"] != TickStatus.APPLIED:
        time_us = (row["closed_ns"] - origin_ns) / 1000
        yield _create_trace_event("i", "events", row["status"], ts=time_us, args=arguments)


def _create_trace_event(phase: str, track: str, name: str, **fields: Any) -> dict[str, Any]:
    return {"ph": phase, "pid": 1, "tid": _TRACKS.index(track) + 1, "name": name, **fields}
