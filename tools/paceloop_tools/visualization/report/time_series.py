"""The frames and traces that fit in the page: the whole run, or evenly spaced spans of it."""

import base64
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from paceloop_plant.log.reader import Columns, RunLog
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.reference import Reference
from paceloop_tools.analysis.metrics.marker_channel import read_markers
from paceloop_tools.visualization.colormap import to_colour_indices
from paceloop_tools.visualization.lead_selection import (
    MAX_TRACES,
    compute_plot_range,
    format_lead_label,
    select_displayed_leads,
)

_PAGE_BYTES = 6_000_000  # for the time series of all runs
_MAX_CELLS = 4096
_MIN_FRAME_MS = 2.0
_MAX_SPANS = 8
_PREFERRED_SPAN_MS = 5000.0
_MAX_MARKERS_PER_TICK = 1
_MARKER_BYTES = 20
_ECG_BYTES_PER_MS = 3.0
_GENERIC_MARKERS = (("beats", "sensor", 0, "S"), ("pulses", "fate", "delivered", "P"))

Span = tuple[float, float]  # start and end in ms


def encode_json(value: Any) -> str:
    """Return `value` as compact JSON that is safe inside a script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def select_spans(logs: Sequence[RunLog], end_ms: float) -> list[Span]:
    """Return the spans from 0 to `end_ms`, both ends included, at which all `logs` fit the page."""
    capacity_ms = _PAGE_BYTES / sum(map(_estimate_bytes_per_ms, logs))
    if capacity_ms >= end_ms:
        return [(0.0, end_ms)]
    count = min(max(int(capacity_ms / _PREFERRED_SPAN_MS), 2), _MAX_SPANS)
    length_ms = capacity_ms / count
    starts_ms = np.linspace(0, end_ms - length_ms, count).tolist()
    return [(start_ms, start_ms + length_ms) for start_ms in starts_ms]


def build_time_series(log: RunLog, spans: Sequence[Span]) -> dict[str, Any]:
    """Return the traces, markers and frames of `log` within `spans`, for the page's script."""
    leads, plant = log.leads, log.capabilities
    sensors, injectors = map(select_displayed_leads, (leads.sensors, leads.injectors))
    parts = [(np.zeros(0), *(np.zeros((0, len(i)), np.float32) for i in (sensors, injectors)))]
    for time_ms, rows in iter_span_rows(log, "ticks", ["tick", "sensors", "currents"], spans):
        parts.append((time_ms, rows["sensors"][:, sensors], rows["currents"][:, injectors]))
    time_ms, readings, currents = map(np.concatenate, zip(*parts, strict=True))
    targets = readings[:, :0]
    if log.reference:
        reference = log.reference.select_sensors(leads)  # it may cover only the first sensors
        cycle = reference.cycle[:, [index for index in sensors if index < reference.cycle.shape[1]]]
        targets = Reference(reference.period_ms, cycle).at(time_ms)
    return {
        "timeMs": time_ms.round(2).tolist(),
        "sensors": _build_traces(leads.sensors, sensors, readings, targets),
        "currents": _build_traces(leads.injectors, injectors, currents, targets[:, :0]),
        "ecg": _build_ecg(log, spans),
        "markers": _build_markers(log, spans),
        "tissue": _build_tissue_frames(log, spans) if plant.has_tissue else None,
        "hasOrbit": len(sensors) > 1 and not (plant.has_tissue or plant.has_chambers),
    }


def _estimate_bytes_per_ms(log: RunLog) -> float:
    stride, frame_stride = _compute_strides(log)
    cells = math.prod(math.ceil(side / stride) for side in log.shape)
    per_tick = 4.0 * MAX_TRACES + 12 + _MAX_MARKERS_PER_TICK * _MARKER_BYTES  # base64 adds a third
    per_tick += _ECG_BYTES_PER_MS * log.leads.tick_ms * log.capabilities.has_chambers
    per_frame = cells * 4 / 3 + 12
    return float(per_tick / log.leads.tick_ms + per_frame / (log.header["frame_ms"] * frame_stride))


def _compute_strides(log: RunLog) -> tuple[int, int]:
    """Return the subsampling strides of the cells along each axis, and of the frames."""
    stride = math.ceil(math.sqrt(math.prod(log.shape) / _MAX_CELLS))
    return stride, math.ceil(_MIN_FRAME_MS / log.header["frame_ms"])


def is_within_spans(time_ms: Floats, spans: Sequence[Span]) -> Bools:
    """Return which of `time_ms` are within `spans`, which are ascending and disjoint."""
    is_inside: Bools = np.searchsorted(np.ravel(spans), time_ms, "right") % 2 == 1
    return is_inside


def iter_span_rows(
    log: RunLog, stream: str, names: list[str], spans: Sequence[Span], stride: int = 1
) -> Iterator[tuple[Floats, Columns]]:
    """Yield, by chunk, the times and columns `names` of every `stride`-th row within `spans`."""
    row_count = 0
    for chunk in log.chunks(stream, names):
        time_ms = chunk["time_ms"] if "time_ms" in names else chunk["tick"] * log.leads.tick_ms
        mask = is_within_spans(time_ms, spans)
        mask &= (row_count + np.arange(len(mask))) % stride == 0
        row_count += len(mask)
        if mask.any():
            yield time_ms[mask], {name: column[mask] for name, column in chunk.items()}


def _build_traces(
    group: LeadGroup, indices: list[int], values: Floats, targets: Floats
) -> dict[str, Any]:
    """Cell leads share one scale. Named leads differ in amplitude, so each has its own."""
    columns = [slice(i, i + 1) if group.names else slice(None) for i in range(len(indices))]
    ranges = [compute_plot_range(np.append(values[:, c], targets[:, c])) for c in columns]
    return {
        "unit": group.unit.replace("uA/cm2", "µA/cm²"),
        "count": len(group),
        "ranges": ranges,
        "labels": [format_lead_label(group, index) for index in indices],
        "values": [_encode_values(column, *ranges[i]) for i, column in enumerate(values.T)],
        "targets": [_encode_values(column, *ranges[i]) for i, column in enumerate(targets.T)],
    }


def _build_ecg(log: RunLog, spans: Sequence[Span]) -> dict[str, Any]:
    """Return the surface ECG as a group of one trace, or of none if `log` has no samples."""
    parts = list(iter_span_rows(log, "ecg", ["time_ms", "voltage_mv"], spans))
    time_ms = np.concatenate([np.zeros(0), *(time_ms for time_ms, _ in parts)])
    values = np.concatenate([np.zeros(0), *(rows["voltage_mv"] for _, rows in parts)])[:, None]
    group = LeadGroup("mV", (-np.inf,), (np.inf,), names=("ECG",))
    indices = [0] if parts else []
    traces = _build_traces(group, indices, values[:, indices], values[:, :0])
    return traces | {"timeMs": time_ms.round(1).tolist()}


def _build_tissue_frames(log: RunLog, spans: Sequence[Span]) -> dict[str, Any]:
    (stride, frame_stride), leads = _compute_strides(log), log.leads
    times_ms, frames = [], [np.zeros(0)]
    for time_ms, rows in iter_span_rows(log, "frames", ["time_ms", "field"], spans, frame_stride):
        times_ms += time_ms.round(2).tolist()
        frames.append(rows["field"].reshape(-1, *log.shape)[:, ::stride, ::stride].ravel())
    is_dense = len(leads.sensors) > math.prod(log.shape) / 4  # symbols would hide it
    sensors = select_displayed_leads(leads.sensors, MAX_TRACES if is_dense else _MAX_CELLS // 16)
    return {
        "shape": log.shape,
        "stride": stride,
        "range": log.capabilities.field_range,
        "frameMs": log.header["frame_ms"] * frame_stride,
        "timeMs": times_ms,
        "frames": _encode_values(np.concatenate(frames), *log.capabilities.field_range),
        "sensors": [leads.sensors.positions[index] for index in sensors],
        "injectors": leads.injectors.positions,
        "tracedInjectors": select_displayed_leads(leads.injectors),
    }


def _build_markers(log: RunLog, spans: Sequence[Span]) -> list[tuple[float, str]]:
    """Without chambers, S marks a beat at the first sensor and P a delivered pulse."""
    time_ms, labels = read_markers(log)
    mask = is_within_spans(time_ms, spans)
    markers = list(zip(time_ms[mask].round(1).tolist(), labels[mask].tolist(), strict=True))
    if not log.capabilities.has_chambers:
        for stream, column, value, label in _GENERIC_MARKERS:
            for time_ms, rows in iter_span_rows(log, stream, [column, "time_ms"], spans):
                markers += [(t, label) for t in time_ms[rows[column] == value].round(1).tolist()]
        markers = sorted(set(markers))
    max_count = _MAX_MARKERS_PER_TICK * sum(end - start for start, end in spans) / log.leads.tick_ms
    return markers[:: math.ceil(len(markers) / max(max_count, 1)) or 1]


def _encode_values(values: Floats, low: float, high: float) -> str:
    return base64.b64encode(to_colour_indices(values, low, high).tobytes()).decode()
