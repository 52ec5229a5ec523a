"""Series that cover the whole run in a bounded number of points."""

from typing import Any

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.status import NON_MISS_STATUSES, OVERRUN_STATUSES
from paceloop_tools.analysis.metrics.sheet import compute_window_nrmse
from paceloop_tools.analysis.metrics.timing import merge_late_answers
from paceloop_tools.visualization.lead_selection import select_displayed_leads

_BIN_COUNT = 500

Points = list[list[float]]  # of [time in ms, value]


def build_overview(log: RunLog) -> dict[str, Any]:
    """Return the beat intervals, errors and latencies of `log`, as the page's script reads them."""
    ticks = log.read_columns("ticks", ["tick", "status", "round_trip_ms", "compute_us"])
    time_ms = ticks["tick"] * log.leads.tick_ms
    round_trips_ms, compute_us = merge_late_answers(log, ticks)
    is_overrun = np.isin(ticks["status"], OVERRUN_STATUSES)
    is_missed = ~np.isin(ticks["status"], NON_MISS_STATUSES)
    return {
        "intervals": _compute_interval_series(log),
        "periodMs": log.reference.period_ms if log.reference else None,
        "errors": _compute_error_series(log) if log.reference else [],
        "budgetMs": log.leads.budget_ms,
        "roundTrips": downsample_extremes(time_ms, round_trips_ms),
        "computes": downsample_extremes(time_ms, compute_us / 1000),
        "misses": downsample_extremes(time_ms[is_missed], np.zeros(is_missed.sum())),
        "overruns": downsample_extremes(time_ms[is_overrun], np.zeros(is_overrun.sum())),
    }


def downsample_extremes(time_ms: Floats, values: Floats) -> Points:
    """Return the finite points; above 1,000, only the minimum and maximum of each time bin."""
    is_finite = np.isfinite(values)
    time_ms, values = time_ms[is_finite], values[is_finite]
    if len(values) > 2 * _BIN_COUNT:
        bins = (time_ms * (_BIN_COUNT / (time_ms.max() + 1))).astype(int)
        order = np.lexsort((values, bins))
        starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
        indices = np.union1d(order[starts], order[starts - 1])
        time_ms, values = time_ms[indices], values[indices]
    points: Points = np.stack([time_ms.round(1), values.round(4)], axis=1).tolist()
    return points


def _compute_interval_series(log: RunLog) -> list[Points]:
    """Return the beat intervals of each plotted sensor."""
    parts = {index: [np.zeros(0)] for index in select_displayed_leads(log.leads.sensors)}
    for chunk in log.chunks("beats", ["sensor", "time_ms"]):
        for index, times_ms in parts.items():
            times_ms.append(chunk["time_ms"][chunk["sensor"] == index])
    beats_ms = map(np.concatenate, parts.values())
    return [downsample_extremes(time_ms[1:], np.diff(time_ms)) for time_ms in beats_ms]


def _compute_error_series(log: RunLog) -> Points:
    """Return the NRMSE of each statistics window that is long enough to have a variance."""
    leads = log.leads
    points = [
        ((window.first_tick + window.end_tick) / 2 * leads.tick_ms, compute_window_nrmse(window))
        for window in log.iter_windows()
        if window.end_tick - window.first_tick >= leads.rate_hz // 4
    ]
    return downsample_extremes(*np.reshape(points, (-1, 2)).T)
