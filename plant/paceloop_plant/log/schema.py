"""The files of a run directory, and the columns of its streams. See `docs/logs.md`.

Importing this module does not import pyarrow, so that any command can use the file names.
"""

from functools import cache
from typing import Any

FORMAT = "paceloop-run"
FORMAT_VERSION = 2
HEADER_FILE = "run.json"
END_FILE = "end.json"  # absent if the plant was killed
LIVE_FILE = "live.json"  # exists only while the plant runs
SCENARIO_FILE = "scenario.toml"
REFERENCE_FILE = "reference.npz"
MAP_FILE_PATTERN = "scenario.tissue.*.npy"

# A type is an Arrow type name, a list of one type, or a dictionary for a struct.
_INT, _DOUBLE, _TEXT = "int64", "float64", "string"
_FLOATS, _DOUBLES = ["float32"], [_DOUBLE]
_PULSE = {  # in the order of the fields of `Pulse`
    "injector": _INT,
    "amplitude": _DOUBLE,
    "width_ms": _DOUBLE,
    "offset_ms": _DOUBLE,
    "cancel_on": [_INT],
    "cancel_from_ms": _DOUBLES,  # not in version 1
}
_ANSWER = {"amplitudes": _DOUBLES, "pulses": [_PULSE], "compute_us": _DOUBLE}
EVENT_FIELD_NAMES = ("role", "controller", "cause")  # nullable; not in version 1
TIMESTAMP_NAMES = (
    "encoding",
    "encoded",
    "due",
    "woke",
    "sent",
    "received",
    "decoded",
    "closed",
    "stepped",
)

# In write order, so that every tick in the log of a killed plant also has its beats.
STREAMS: dict[str, dict[str, Any]] = {
    "beats": {"tick": _INT, "sensor": _INT, "time_ms": _DOUBLE},
    "activity": {"tick": _INT, "activity": _DOUBLE},
    "electrogram": {"tick": _INT, "time_ms": _DOUBLE, "samples": _FLOATS},
    "ecg": {"time_ms": _DOUBLE, "voltage_mv": _DOUBLE},
    "markers": {
        "tick": _INT,
        "label": _TEXT,
        "time_ms": _DOUBLE,
        "duration_ms": _DOUBLE,
        "sensor": _INT,
    },
    "values": {"tick": _INT, "name": _TEXT, "value": _DOUBLE},
    "device": {
        "tick": _INT,
        **dict.fromkeys(("decoding_us", "encoding_us", "wire_bytes", "wire_us"), _DOUBLE),
    },
    "controllers": {
        "tick": _INT,
        "controller": _TEXT,
        "index": _INT,
        "params": _TEXT,
        "swap_tick": _INT,
    },
    "ticks": {
        "tick": _INT,
        "sensors": _FLOATS,
        "status": _TEXT,
        "round_trip_ms": _DOUBLE,
        **_ANSWER,
        "currents": _FLOATS,
        "magnitude": _DOUBLE,
        "clamps": _INT,
        "delay_ms": _DOUBLE,
        **{f"{stamp}_ns": _INT for stamp in TIMESTAMP_NAMES},
    },
    "activations": {"chamber": _TEXT, "kind": _TEXT, "time_ms": _DOUBLE},
    "pulses": {
        "tick": _INT,
        "injector": _INT,
        "amplitude": _DOUBLE,
        "time_ms": _DOUBLE,
        "width_ms": _DOUBLE,
        "fate": _TEXT,
    },
    "events": {
        "tick": _INT,
        "kind": _TEXT,
        "detail": _TEXT,
        "count": _INT,
        **dict.fromkeys(EVENT_FIELD_NAMES, _TEXT),
    },
    "unapplied": {
        "tick": _INT,
        "controller": _TEXT,
        "reason": _TEXT,
        "round_trip_ms": _DOUBLE,
        **_ANSWER,
    },
    "frames": {"time_ms": _DOUBLE, "field": _FLOATS},
    "states": {"time_ms": _DOUBLE, "name": _TEXT, "values": _FLOATS},
    "cells": {
        "first_tick": _INT,
        "end_tick": _INT,
        "reference_sum": _DOUBLES,
        "reference_squares": _DOUBLES,
        "squared_error": _FLOATS,
        "intervals": _FLOATS,
        "interval_sum_ms": _DOUBLES,
        "interval_squares": _DOUBLES,
        "last_beat_ms": _DOUBLES,
        "last_irregular_ms": _DOUBLES,
    },
}
# Older logs have no file for these, which reads as no rows.
OPTIONAL_STREAMS = (
    "activity",
    "electrogram",
    "ecg",
    "markers",
    "values",
    "device",
    "states",
    "controllers",
)
STREAM_FILES = {name: f"{name}.arrows" for name in STREAMS}


@cache
def get_arrow_schema(stream: str) -> Any:
    """Return the `pyarrow.Schema` of `stream`, a key of `STREAMS`."""
    import pyarrow as pa

    def build_type(spec: Any) -> Any:
        if isinstance(spec, dict):
            return pa.struct({name: build_type(member) for name, member in spec.items()})
        return pa.list_(build_type(*spec)) if isinstance(spec, list) else pa.type_for_alias(spec)

    return pa.schema(build_type(STREAMS[stream]))
