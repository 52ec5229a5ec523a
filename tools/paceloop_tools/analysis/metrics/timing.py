"""Scores of the loop's timing: misses, overruns and latencies."""

from collections import Counter

import numpy as np

from paceloop_plant.log.reader import Columns, RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.status import OVERRUN_STATUSES, TickStatus, is_miss
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData


def score_timing(run: RunData) -> Summary:
    """Return the counts of failed ticks, clamps and events, the speed and the latencies."""
    log, ticks, count = run.log, run.ticks, run.tick_count
    scores = count_failed_ticks(ticks["status"].tolist())
    scores["clamps"] = int(ticks["clamps"].sum())
    tick_s, stepped_ns = 1 / log.leads.rate_hz, ticks["stepped_ns"]
    if log.clock != "real_time" and log.end.get("wall_s"):  # includes the final flush of the log
        scores["realtime_factor"] = float(count * tick_s / log.end["wall_s"])
    elif count > 1:
        elapsed_ns = stepped_ns[-1] - stepped_ns[0]
        scores["realtime_factor"] = float((count - 1) * tick_s * 1e9 / elapsed_ns)
    round_trips_ms, _ = merge_late_answers(log, ticks)
    if len(round_trips_ms := round_trips_ms[np.isfinite(round_trips_ms)]):
        scores["round_trip_us"] = compute_percentiles(round_trips_ms * 1000)
    if log.clock == "real_time" and count:
        scores["wake_late_us"] = compute_percentiles((ticks["woke_ns"] - ticks["due_ns"]) / 1000)
    events = scores["events"] = {}
    for event in run.events:
        events[event["kind"]] = events.get(event["kind"], 0) + event["count"]
    return scores


def count_failed_ticks(statuses: list[str]) -> Summary:
    """Return the numbers of misses and of overruns in `statuses`, in total and by cause."""
    counts = Counter(statuses)
    overruns = {status.value: counts[status] for status in OVERRUN_STATUSES if counts[status]}
    misses = {status: count for status, count in counts.items() if is_miss(status)}
    return {
        "missed": sum(misses.values()),
        "overruns": sum(overruns.values()),
        "missed_by_cause": misses,
        "overruns_by_cause": overruns,
    }


def merge_late_answers(log: RunLog, ticks: Columns) -> tuple[Floats, Floats]:
    """Return the columns `round_trip_ms` and `compute_us` of `ticks`, with late answers filled in.

    Late answers are the tail of the latency distribution. A tick without an answer has NaN.
    """
    round_trip_ms, compute_us = ticks["round_trip_ms"].copy(), ticks["compute_us"].copy()
    answers = log.read_columns("unapplied", ["tick", "reason", "round_trip_ms", "compute_us"])
    is_late = (answers["reason"] == TickStatus.LATE) & (answers["tick"] < len(compute_us))
    round_trip_ms[answers["tick"][is_late]] = answers["round_trip_ms"][is_late]
    compute_us[answers["tick"][is_late]] = answers["compute_us"][is_late]
    return round_trip_ms, compute_us


def compute_percentiles(values: Floats, levels: tuple[float, ...] = (50, 99)) -> dict[str, float]:
    """Return the percentiles `levels` of the non-empty `values` as `p<level>`, and `max`."""
    level_values = zip(levels, np.percentile(values, levels).tolist(), strict=True)
    return {f"p{level:g}": value for level, value in level_values} | {"max": float(values.max())}
