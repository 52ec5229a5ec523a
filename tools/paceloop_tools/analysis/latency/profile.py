"""The duration of each phase of a tick.

Every timestamp is from the plant's monotonic clock. The controller reports only a duration, so the
clocks of two hosts are never compared.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypedDict, cast

import numpy as np

from paceloop_plant.log.reader import Columns, RunLog
from paceloop_plant.log.schema import TIMESTAMP_NAMES
from paceloop_protocol.array_types import Bools, Floats
from paceloop_tools.analysis.metrics.controllers import list_active_controllers
from paceloop_tools.analysis.metrics.timing import (
    compute_percentiles,
    count_failed_ticks,
    merge_late_answers,
)

PERCENTILE_LEVELS = (50, 99, 99.9)
TIMESTAMP_COLUMNS = [f"{name}_ns" for name in TIMESTAMP_NAMES]
_BINS_PER_DECADE = 5
_ANSWER_PHASES = ("wire", "device_decoding", "controller_compute", "device_encoding")


class WorstTick(TypedDict):
    """The tick whose answer took longest, and its reading."""

    tick: int
    status: str
    latency_us: float  # the round trip, or the sum of `phases_us` if that is more
    margin_us: float  # the budget minus the latency
    phases_us: dict[str, float]
    sensors: list[float]
    beats: list[dict[str, float]]


class Profile(TypedDict, total=False):
    """A run's latencies. Each `_us` key maps `p50`, `p99`, `p99.9` and `max` to microseconds."""

    run: str
    controller: str
    clock: str
    budget_ms: float
    ticks: int
    missed: int
    overruns: int
    missed_by_cause: dict[str, int]
    overruns_by_cause: dict[str, int]
    wake_late_us: dict[str, float]
    encoding_us: dict[str, float]
    transport_us: dict[str, float]
    wire_us: dict[str, float]
    device_decoding_us: dict[str, float]
    controller_compute_us: dict[str, float]
    device_encoding_us: dict[str, float]
    round_trip_us: dict[str, float]
    plant_step_us: dict[str, float]
    logging_us: dict[str, float]
    wire_bytes: dict[str, float]  # per tick, in both directions
    controllers: list[dict[str, Any]]  # if several were active: the counts and phases of each
    worst_tick: WorstTick
    histogram: list[dict[str, float]]  # of round trips: `from_us`, `to_us` and `ticks`


class ProfileComparison(TypedDict):
    """Two profiles, and the second minus the first."""

    runs: list[Profile]
    difference: Profile


def compute_profile(log: RunLog) -> Profile:
    """Return the latency profile of `log`. A phase that occurred in no tick is omitted."""
    names = ["tick", "status", "round_trip_ms", "compute_us", *TIMESTAMP_COLUMNS]
    ticks = log.read_columns("ticks", names)
    device = _read_device_columns(log, len(ticks["tick"]))
    phases_by_tick = _compute_phases_us(log, ticks, device)
    round_trips_us = phases_by_tick["round_trip"][np.isfinite(phases_by_tick["round_trip"])]
    profile = {
        "run": str(log.directory),
        "controller": log.header["controller"],
        "clock": log.clock,
        "budget_ms": log.leads.budget_ms,
        "ticks": len(ticks["tick"]),
        **count_failed_ticks(ticks["status"].tolist()),
        **_summarise_phases(phases_by_tick, slice(None)),
        "histogram": _build_histogram(round_trips_us),
    }
    if len(controllers := list_active_controllers(log, len(ticks["tick"]))) > 1:
        profile["controllers"] = [
            one.describe_ticks(ticks["status"]) | _summarise_phases(phases_by_tick, one.tick_mask)
            for one in controllers
        ]
    if len(sizes := device["wire_bytes"][np.isfinite(device["wire_bytes"])]):
        profile["wire_bytes"] = compute_percentiles(sizes, PERCENTILE_LEVELS)
    if len(round_trips_us):
        profile["worst_tick"] = _find_worst_tick(log, ticks, phases_by_tick)
    return cast(Profile, profile)


def get_phases(run_profile: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Return the percentiles of each phase in `run_profile`."""
    return {key: levels for key, levels in run_profile.items() if key.endswith("_us")}


def compare_profiles(first: Profile, second: Profile) -> ProfileComparison:
    """Return both profiles, and the phases, misses and overruns of `second` minus `first`."""
    second_phases = get_phases(second)
    difference: dict[str, Any] = {
        key: {level: second_phases[key][level] - value for level, value in levels.items()}
        for key, levels in get_phases(first).items()
        if key in second
    }
    difference["missed"] = second["missed"] - first["missed"]
    difference["overruns"] = second["overruns"] - first["overruns"]
    return {"runs": [first, second], "difference": cast(Profile, difference)}


def _summarise_phases(phases: dict[str, Floats], selection: Bools | slice) -> dict[str, Any]:
    """Return the percentiles of each phase that occurs in the ticks of `selection`."""
    return {
        f"{name}_us": compute_percentiles(values, PERCENTILE_LEVELS)
        for name, us in phases.items()
        if len(values := us[selection][np.isfinite(us[selection])])
    }


def _read_device_columns(log: RunLog, tick_count: int) -> dict[str, Floats]:
    """Return the columns of the stream `device` by tick. One that is always 0 was not measured."""
    rows = log.read_columns("device")
    is_logged = (indices := rows.pop("tick")) < tick_count
    columns = {name: np.full(tick_count, np.nan) for name in rows}
    has_codec_times = rows["decoding_us"].any() or rows["encoding_us"].any()
    for name, values in rows.items():
        if values.any() or (has_codec_times and not name.startswith("wire")):
            columns[name][indices[is_logged]] = values[is_logged]
    return columns


def _find_worst_tick(log: RunLog, ticks: Columns, phases: dict[str, Floats]) -> WorstTick:
    totals_us = np.nansum([phases[name] for name in _ANSWER_PHASES], axis=0)
    latencies_us = np.maximum(phases["round_trip"], totals_us)
    tick = int(np.nanargmax(latencies_us))
    parts = {name: float(phases[name][tick]) for name in _ANSWER_PHASES}
    return WorstTick(
        tick=tick,
        status=str(ticks["status"][tick]),
        latency_us=float(latencies_us[tick]),
        margin_us=float(log.leads.budget_ms * 1000 - latencies_us[tick]),
        phases_us={name: us for name, us in parts.items() if np.isfinite(us)},
        sensors=next(islice(_iter_sensor_rows(log), tick, None)).tolist(),
        beats=[
            {"sensor": beat["sensor"], "time_ms": beat["time_ms"]}
            for beat in log.iter_rows("beats")
            if beat["tick"] == tick
        ],
    )


def _iter_sensor_rows(log: RunLog) -> Iterator[Floats]:
    for chunk in log.chunks("ticks", ["sensors"]):
        yield from chunk["sensors"]


def _compute_phases_us(log: RunLog, ticks: Columns, device: Columns) -> dict[str, Floats]:
    """Return each phase's duration per tick; NaN where the phase did not occur."""

    def compute_span_us(start: str, end: str) -> Floats:
        start_ns, end_ns = ticks[f"{start}_ns"], ticks[f"{end}_ns"]
        return np.where((start_ns > 0) & (end_ns > 0), (end_ns - start_ns) / 1000, np.nan)

    round_trip_ms, compute = merge_late_answers(log, ticks)
    round_trip = round_trip_ms * 1000
    # In lockstep, `round_trip` is the injected latency only; transport is measured in wall time.
    elapsed_us = round_trip if log.clock == "real_time" else compute_span_us("woke", "received")
    explained_us = np.nansum([compute, device["decoding_us"], device["encoding_us"]], axis=0)
    if log.clock == "real_time":
        explained_us += np.nan_to_num(device["wire_us"])
    started_ns = np.append(ticks["encoding_ns"][1:], 0)[: len(compute)]
    return {
        "wake_late": compute_span_us("due", "woke"),
        "encoding": compute_span_us("encoding", "encoded")
        + np.nan_to_num(compute_span_us("received", "decoded")),
        "transport": np.maximum(elapsed_us - explained_us, 0),
        "wire": device["wire_us"],
        "device_decoding": device["decoding_us"],
        "controller_compute": compute,
        "device_encoding": device["encoding_us"],
        "round_trip": round_trip,
        "plant_step": compute_span_us("closed", "stepped")
        if log.clock != "none"
        else np.diff(ticks["stepped_ns"]) / 1000,
        "logging": np.where(started_ns > 0, (started_ns - ticks["stepped_ns"]) / 1000, np.nan),
    }


def _build_histogram(round_trips_us: Floats) -> list[dict[str, float]]:
    """Return logarithmic bins from the shortest round trip to the longest. The first includes 0."""
    if not round_trips_us.any():
        return []
    indices = np.floor(np.log10(np.maximum(round_trips_us, 1)) * _BINS_PER_DECADE).astype(int)
    first = int(indices.min())
    return [
        {
            "from_us": 10 ** (index / _BINS_PER_DECADE) if index else 0.0,
            "to_us": 10 ** ((index + 1) / _BINS_PER_DECADE),
            "ticks": count,
        }
        for index, count in enumerate(np.bincount(indices - first).tolist(), first)
    ]
