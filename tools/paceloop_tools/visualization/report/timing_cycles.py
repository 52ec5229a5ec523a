"""The data of the timing-cycle view: senses and paces, periods, annotations and violations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from paceloop_controller.pacemakers.settings import resolve_settings
from paceloop_controller.pacemakers.state_machine import Pacemaker
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE
from paceloop_tools.analysis.metrics.marker_channel import read_markers
from paceloop_tools.visualization.report.time_series import (
    Span,
    encode_json,
    is_within_spans,
    iter_span_rows,
)

MAX_VIOLATIONS = 50
_CONTEXT_MS = 3000.0  # kept on each side of a violation
_MAX_VALUE_NAMES = 8
_MATCH_MS = 1.0  # an annotation this near to a sense or pace describes it
_CHAMBERS_BY_LETTER = {"A": ATRIUM, "V": VENTRICLE}
# How a sense or pace is shown, by the label of the annotation that describes it.
_DISPLAY_LABELS = {
    "AS": {"AS": "AS", "AR": "(AS)", "AB": "[AS]", "AN": "AN"},
    "AP": {"AP": "AP"},
    "VS": {"VS": "VS", "VR": "(VS)", "VB": "[VS]", "VN": "VN", "PVC": "PVC"},
    "VP": {"VP": "VP", "VSP": "VSP"},
}


class _Annotation(NamedTuple):
    time_ms: float
    duration_ms: float
    label: str
    lead: str  # a sensor's name, or empty


def build_timing_cycles(
    log: RunLog, spans: Sequence[Span], violations: Sequence[Mapping[str, Any]], max_bytes: int
) -> dict[str, Any] | None:
    """Return the view of `log` within `spans` and around `violations`, or None if it is empty.

    Each of its four lists is cut to `max_bytes` of JSON, and rows near a violation are kept first.
    """
    violations = violations[:MAX_VIOLATIONS]
    contexts = _merge_spans(
        (v["time_ms"] - _CONTEXT_MS, v["time_ms"] + _CONTEXT_MS) for v in violations
    )
    # A period or a marker may begin before the span in which it shows.
    windows = _merge_spans([*contexts, *((start - 1000, end) for start, end in spans)])
    times_ms, labels = read_markers(log)
    events = list(zip(times_ms.tolist(), labels.tolist(), strict=True))
    own, declared = _read_annotations(log, windows), _derive_annotations(log, events)
    values, value_names = _read_values(log, windows)
    if not (log.capabilities.has_chambers or own or values):
        return None
    source = own if declared is None else declared
    shown_events, used = _label_events(events, source)
    periods = [one for one in source if one.duration_ms and one.lead in CHAMBERS]
    drawn = {_round_annotation(one) for one in (*used, *periods)}
    lists: dict[str, list[Any]] = {
        "events": [(round(time_ms, 1), label) for time_ms, label in shown_events],
        "periods": list(map(_round_annotation, periods)),
        "annotations": [one for one in map(_round_annotation, own) if one not in drawn],
        "values": values,
    }
    lists = {key: _select_rows(rows, windows) for key, rows in lists.items()}
    kept = {key: _limit_rows(rows, contexts, max_bytes) for key, rows in lists.items()}
    return kept | {
        "isCut": any(len(kept[key]) < len(set(rows)) for key, rows in lists.items()),
        "hasChambers": log.capabilities.has_chambers,
        "isDeclared": declared is not None,
        "valueNames": value_names[:_MAX_VALUE_NAMES],
        "valueCount": len(value_names),
        "violations": [(v["time_ms"], v["rule"]) for v in violations],
    }


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _select_rows(rows: Sequence[Any], spans: Sequence[Span]) -> list[Any]:
    """Return the `rows` whose first item, a time, is within `spans`."""
    mask = is_within_spans(np.array([row[0] for row in rows]), spans)
    return [rows[index] for index in np.flatnonzero(mask).tolist()]


def _limit_rows(rows: list[Any], contexts: Sequence[Span], max_bytes: int) -> list[Any]:
    kept = []
    for row in dict.fromkeys([*_select_rows(rows, contexts), *rows]):
        if (max_bytes := max_bytes - len(encode_json(row)) - 1) < 0:
            break
        kept.append(row)
    return sorted(kept, key=lambda row: row[0])


def _round_annotation(annotation: _Annotation) -> _Annotation:
    time_ms, duration_ms, label, lead = annotation
    return _Annotation(round(time_ms, 1), round(duration_ms, 1), label, lead)


def _read_annotations(log: RunLog, windows: Sequence[Span]) -> list[_Annotation]:
    """Return the controller's own markers."""
    names, columns = dict(enumerate(log.leads.sensors.names)), [*_Annotation._fields[:3], "sensor"]
    return [
        _Annotation(time_ms, duration_ms, label, names.get(sensor, ""))
        for _, rows in iter_span_rows(log, "markers", columns, windows)
        for time_ms, duration_ms, label, sensor in zip(
            *(rows[c].tolist() for c in columns), strict=True
        )
    ]


def _derive_annotations(log: RunLog, events: list[tuple[float, str]]) -> list[_Annotation] | None:
    """Return the markers that the declared settings give `events`, or None if there are none."""
    if log.capabilities.has_chambers and (score := log.scenario.score).mode:
        with suppress(InputError):  # the leads do not fit the declared mode
            observer = Pacemaker(log.leads, resolve_settings(score.mode, score.settings))
            markers = observer.iter_observed_markers(
                (time_ms, _CHAMBERS_BY_LETTER[label[0]], label[1] == "P")
                for time_ms, label in events
            )
            names = log.leads.sensors.names
            return [
                _Annotation(m.offset_ms, m.duration_ms, m.label, names[m.sensor or 0])
                for m in markers
            ]
    return None


def _label_events(
    events: list[tuple[float, str]], annotations: list[_Annotation]
) -> tuple[list[tuple[float, str]], list[_Annotation]]:
    """Return `events` with their display labels, and the `annotations` that supplied those."""
    instants = sorted(one for one in annotations if not one.duration_ms)
    times_ms = np.array([one.time_ms for one in instants])
    labelled, used = [], []
    for time_ms, label in events:
        first, last = np.searchsorted(times_ms, [time_ms - _MATCH_MS, time_ms + _MATCH_MS])
        matches = [one for one in instants[first:last] if one.label in _DISPLAY_LABELS[label]]
        used += matches[:1]
        labelled.append((time_ms, _DISPLAY_LABELS[label][matches[0].label] if matches else label))
    return labelled, used


def _read_values(log: RunLog, windows: Sequence[Span]) -> tuple[list[Any], list[str]]:
    """Return the changes of the first named values, as (time, index, value), and all the names."""
    indices: dict[str, int] = {}
    latest: dict[int, tuple[float | None, int]] = {}
    changes, starts_ms = [], [start for start, _ in windows]
    for times_ms, rows in iter_span_rows(log, "values", ["tick", "name", "value"], windows):
        window_indices = np.searchsorted(starts_ms, times_ms, "right")
        columns = times_ms, window_indices, rows["name"], rows["value"]
        for time_ms, window, name, number in zip(*(c.tolist() for c in columns), strict=True):
            index = indices.setdefault(name, len(indices))
            value = float(f"{number:.7g}") if math.isfinite(number) else None
            if index < _MAX_VALUE_NAMES and latest.get(index) != (value, window):
                latest[index] = value, window
                changes.append((round(time_ms, 1), index, value))
    return changes, list(indices)
