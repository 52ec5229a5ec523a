"""Scores of antitachycardia pacing (ATP)."""

import numpy as np

from paceloop_protocol.array_types import Bools, Floats, Ints
from paceloop_tools.analysis.metrics.chamber_events import ChamberEvents
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData

RUN_INTERVALS = 4  # consecutive fast intervals that define a tachycardia
ENDED_MS = 3000.0  # the time without tachycardia that counts as termination
ACCELERATION_RATIO = 0.9  # of the cycle length before the train


def score_tachycardia(run: RunData) -> Summary:
    """Return the ventricle's `compute_tachycardia_scores` at `score.tachycardia_bpm`."""
    fast_ms = 6e4 / run.log.scenario.score.tachycardia_bpm
    return compute_tachycardia_scores(run.chambers[1], fast_ms, run.end_ms)


def find_true_runs(flags: Bools) -> Ints:
    """Return the start and stop index of each run of true `flags`, with the shape (runs, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def compute_tachycardia_scores(ventricle: ChamberEvents, fast_ms: float, end_ms: float) -> Summary:
    """Return the ATP scores and `terminated`, or nothing if there was no intrinsic tachycardia.

    An interval below `fast_ms` is fast. The run ended at `end_ms`.
    """
    beats, paces = ventricle.beats, ventricle.paces
    is_fast = np.diff(beats) < fast_ms
    if not len(_find_sustained_runs(is_fast & ~ventricle.is_paced[1:])):
        return {}
    # A train of paces starts after every interval of at least `fast_ms`.
    trains = np.split(paces, np.flatnonzero(np.diff(paces) >= fast_ms) + 1) if len(paces) else []
    attempts = accelerations = pace_count = 0
    for train in trains:
        first, last = np.searchsorted(beats, train[[0, -1]]).tolist()
        before_ms = _compute_intrinsic_cycle_ms(ventricle, first - RUN_INTERVALS - 1, fast_ms)
        if before_ms and train[0] - beats[first - 1] < fast_ms:
            after_ms = _compute_intrinsic_cycle_ms(ventricle, last + 1, fast_ms)
            attempts += 1
            pace_count += len(train)
            accelerations += bool(after_ms and after_ms < ACCELERATION_RATIO * before_ms)
    last_fast_ms = float(beats[_find_sustained_runs(is_fast)[-1, 1]])
    scores = Summary(atp_attempts=attempts, atp_accelerations=accelerations, atp_paces=pace_count)
    scores["terminated"] = last_fast_ms <= end_ms - ENDED_MS
    if scores["terminated"]:
        scores["terminated_ms"] = last_fast_ms
    return scores


def _find_sustained_runs(flags: Bools) -> Ints:
    runs = find_true_runs(flags)
    return runs[runs[:, 1] - runs[:, 0] >= RUN_INTERVALS]


def _compute_intrinsic_cycle_ms(
    ventricle: ChamberEvents, first: int, fast_ms: float
) -> float | None:
    """Return the mean interval from beat `first` on, or None unless it is unpaced tachycardia."""
    span = slice(first, first + RUN_INTERVALS + 1)
    intervals_ms: Floats = np.diff(ventricle.beats[span])
    if first < 0 or len(intervals_ms) < RUN_INTERVALS or ventricle.is_paced[span][1:].any():
        return None
    return float(intervals_ms.mean()) if intervals_ms.max() < fast_ms else None
