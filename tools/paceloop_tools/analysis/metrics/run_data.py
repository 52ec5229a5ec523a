"""The input of every scorer: a run log, with the intermediate results that scorers share."""

from collections import deque
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_plant.statistics.window import RESTORED_S, StatisticsWindow, get_first_scored_tick
from paceloop_tools.analysis.metrics.chamber_events import ChamberEvents, read_chamber_events
from paceloop_tools.analysis.metrics.marker_channel import Markers, read_markers
from paceloop_tools.analysis.metrics.registry import Summary

_TICK_COLUMNS = (
    *("status", "round_trip_ms", "compute_us", "magnitude", "clamps"),
    *("due_ns", "woke_ns", "stepped_ns"),
)


class ScoreWindows(NamedTuple):
    """The plant's per-cell sums, merged over the periods that are scored."""

    scored: StatisticsWindow  # everything after the settling time
    final: StatisticsWindow  # the last `RESTORED_S` seconds of that


class RunData:
    """Reads each part of `log` at most once. `ticks` holds the scalar columns of every tick."""

    def __init__(self, log: RunLog) -> None:
        self.log, self.ticks = log, log.read_columns("ticks", _TICK_COLUMNS)
        self.events = list(log.iter_rows("events"))
        self.tick_count = len(self.ticks["status"])
        self.end_ms = self.tick_count * log.leads.tick_ms
        self.first_scored_tick = get_first_scored_tick(self.tick_count, log.leads.rate_hz)

    @cached_property
    def windows(self) -> ScoreWindows | None:
        """The merged sums, or None. A truncated run uses the nearest complete windows."""
        scored, final = None, deque[StatisticsWindow]()
        final_tick_count = round(RESTORED_S * self.log.leads.rate_hz)
        for window in self.log.iter_windows():
            if window.end_tick > self.first_scored_tick:
                scored = scored.merge_with(window) if scored else window
                final.append(window)
                while window.end_tick - final[0].end_tick >= final_tick_count:
                    final.popleft()
        return ScoreWindows(scored, reduce(StatisticsWindow.merge_with, final)) if scored else None

    @cached_property
    def last_current_ms(self) -> float:
        """The end of the last tick with any current, or 0."""
        last_tick = np.flatnonzero(self.ticks["magnitude"]).max(initial=-1)
        return float((last_tick + 1) * self.log.leads.tick_ms)

    @cached_property
    def markers(self) -> Markers:
        """The marker channel."""
        return read_markers(self.log)

    @cached_property
    def chambers(self) -> list[ChamberEvents]:
        """The events of the atrium and of the ventricle."""
        return read_chamber_events(self.log, self.markers)


def score_current(run: RunData) -> Summary:
    """Return `mean_current` and, if the log has it, `charge`."""
    scores: Summary = {"mean_current": float(run.ticks["magnitude"].mean())}
    if "charge" in run.log.end:
        scores["charge"] = float(run.log.end["charge"])
    return scores
