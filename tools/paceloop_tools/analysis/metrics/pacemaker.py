"""Scores of any controller on a heart with chambers. `docs/scores.md` defines them."""

from typing import Any

import numpy as np

from paceloop_tools.analysis.metrics.chamber_events import ChamberEvents
from paceloop_tools.analysis.metrics.marker_channel import (
    CAPTURE_MS,
    Markers,
    find_earliest_after,
    find_latest_before,
    is_preceded_by,
)
from paceloop_tools.analysis.metrics.run_data import RunData
from paceloop_tools.analysis.metrics.tachycardia import find_true_runs

TOLERANCE_MS = 8.0  # of a device's timers
QRS_MS = 100.0
RELATIVE_REFRACTORY_MS = 40.0  # after recovery
_CROSSTALK_MS = 20.0  # a sense this soon after the other chamber's pace is that pace's artefact
_RETURN_MS, _TRACKING_MS = 600.0, 400.0  # the maximum pace-to-echo and echo-to-pace times


def score_pacing(run: RunData) -> dict[str, Any]:
    """Return the cycle lengths, pace counts, pacing rates and AV delay."""
    atrium, ventricle = run.chambers
    scores = _compute_rate_scores(ventricle, 6e4 / run.log.scenario.score.upper_rate_bpm)
    settled_ms = run.first_scored_tick * run.log.leads.tick_ms
    for prefix, chamber in (("", ventricle), ("atrial_", atrium)):
        scores[f"{prefix}paces"] = len(chamber.paces)
        if len(intervals_ms := np.diff(chamber.beats)[chamber.beats[1:] >= settled_ms]):
            scores[f"{prefix}cycle_ms"] = float(intervals_ms.mean())
            scores[f"{prefix}cycle_sd_ms"] = float(intervals_ms.std())
    return scores | _compute_av_delay(run.markers)


def score_response(run: RunData) -> dict[str, Any]:
    """Return the scores that depend on the heart's response: pauses, captures and unsafe paces."""
    atrium, ventricle = run.chambers
    is_in_qrs = is_preceded_by(ventricle.paces, ventricle.beats, QRS_MS)
    is_refractory = ventricle.compute_time_since_recovery_ms() <= RELATIVE_REFRACTORY_MS
    scores: dict[str, Any] = {
        "t_wave_paces": int((is_refractory & ~is_in_qrs).sum()),
        "pmt_beats": _count_pmt_beats(atrium, ventricle),
    }
    for prefix, chamber in (("", ventricle), ("atrial_", atrium)):
        is_excitable = chamber.compute_time_since_recovery_ms() > RELATIVE_REFRACTORY_MS
        has_failed = ~chamber.has_captured() & (run.end_ms - chamber.paces > CAPTURE_MS)
        pauses_ms = np.diff(chamber.beats, prepend=0, append=run.end_ms)
        scores[f"{prefix}longest_pause_ms"] = float(pauses_ms.max())
        scores[f"{prefix}paced_share"] = float(chamber.is_paced.sum() / max(len(chamber.beats), 1))
        scores[f"{prefix}lost_captures"] = int((is_excitable & has_failed).sum())
    return scores


def _compute_rate_scores(ventricle: ChamberEvents, upper_interval_ms: float) -> dict[str, Any]:
    """A pace within `CAPTURE_MS` of a beat is a fusion, and is timed from the previous beat."""
    paces = ventricle.paces
    intrinsic_ms = find_latest_before(paces - CAPTURE_MS, ventricle.get_intrinsic_beats())
    intervals_ms = paces - np.maximum(intrinsic_ms, find_latest_before(paces, paces))
    return {
        "upper_rate_paces": int((intervals_ms < upper_interval_ms - TOLERANCE_MS).sum()),
        "fastest_paced_bpm": float(6e4 / intervals_ms.min(initial=np.inf)),
    }


def _compute_av_delay(markers: Markers) -> dict[str, Any]:
    time_ms, labels = markers
    is_crosstalk = np.zeros(len(labels), bool)
    for sense, pace in (("VS", "AP"), ("AS", "VP")):
        paces_ms = markers.get_times_ms(pace)
        is_crosstalk |= (labels == sense) & is_preceded_by(time_ms, paces_ms, _CROSSTALK_MS)
    time_ms, labels = time_ms[~is_crosstalk], labels[~is_crosstalk]
    follows_atrium = (labels[1:] == "VP") & np.isin(labels[:-1], ("AS", "AP"))
    if not len(delays_ms := np.diff(time_ms)[follows_atrium]):
        return {}
    levels = np.percentile(delays_ms, (0, 50, 100)).tolist()
    return {"av_delay_ms": dict(zip(("min", "p50", "max"), levels, strict=True))}


def _count_pmt_beats(atrium: ChamberEvents, ventricle: ChamberEvents) -> int:
    """Return the longest sequence of cycles of pace, retrograde atrial beat and tracking pace."""
    waves_ms = np.nextafter(atrium.retrograde, -np.inf)  # without tissue, the beat is simultaneous
    echoes = atrium.beats[is_preceded_by(atrium.beats, waves_ms, CAPTURE_MS)]
    before, after = ventricle.paces[:-1], ventricle.paces[1:]
    echo = find_earliest_after(before, echoes)
    is_loop_cycle = (echo < after) & (echo - before <= _RETURN_MS) & (after - echo <= _TRACKING_MS)
    return int(np.diff(find_true_runs(is_loop_cycle)).max(initial=0))
