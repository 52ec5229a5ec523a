"""Error and rhythm scores over every cell, from the per-cell sums that the plant logs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from paceloop_plant.statistics.rhythm import RESTORED_FRACTION, find_regular_cells, is_restored
from paceloop_plant.statistics.window import RESTORED_S, StatisticsWindow
from paceloop_protocol.array_types import Bools, Floats
from paceloop_tools.analysis.metrics.registry import Summary

if TYPE_CHECKING:  # training uses this module without pyarrow
    from paceloop_tools.analysis.metrics.run_data import RunData


def score_rhythm(run: "RunData") -> Summary:
    """Return the cycle scores at the sensors and, if the run has a reference, `restored`."""
    if not run.windows:
        return {}
    (scored, final), log = run.windows, run.log
    scores: Summary = {}
    cells = np.array([row * log.shape[1] + col for row, col in log.leads.sensors.positions], int)
    if len(cells := cells[scored.intervals[cells] > 0]):
        scores["cycle_ms"] = float(np.median(scored.compute_interval_mean_ms()[cells]))
        scores["cycle_sd_ms"] = float(scored.compute_interval_sd_ms()[cells].max())
    if log.reference:
        # Only `score.demand` gives a run both a reference and `induced`.
        if (is_induced := log.header.get("induced")) is not None:
            scores["induced"] = bool(is_induced)
            if not is_induced:
                return scores
        last_current_ms = run.last_current_ms if is_induced else 0.0
        # Without a controller, the run itself shows which cells beat.
        beating = scored.intervals > 0 if log.beating_mask is None else log.beating_mask
        beating = beating if beating.any() else ~beating  # after an arrest, every cell must beat
        beating = beating | (final.intervals > 0)  # pacing can recruit further cells
        is_in_rhythm = is_restored(final, beating, log.reference, log.leads.tick_ms)
        unpaced_from_ms = max(run.end_ms - RESTORED_S * 1000, 0.0)
        scores["restored"] = is_in_rhythm and last_current_ms <= unpaced_from_ms
        if scores["restored"]:
            last_ms = np.maximum(final.last_irregular_ms[beating], 0)
            restored_ms = np.quantile(last_ms, RESTORED_FRACTION, method="inverted_cdf")
            scores["restored_ms"] = max(float(restored_ms), last_current_ms)
    return scores


def compute_nrmse(
    squared_error: Floats, target_sum: Floats, target_squares: Floats, count: int
) -> Any:
    """Return RMSE divided by the target's standard deviation, averaged over the last axis.

    The arrays are sums over `count` samples. This is equation 4.1 of the thesis.
    """
    variance = target_squares / count - (target_sum / count) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.maximum(squared_error, 0) / count / variance).mean(axis=-1)


def compute_window_nrmse(window: StatisticsWindow) -> float:
    """Return the mean NRMSE of all cells over `window`."""
    by_channel = window.squared_error.astype(float).reshape(len(window.reference_sum), -1).T
    tick_count = window.end_tick - window.first_tick
    return float(
        compute_nrmse(by_channel, window.reference_sum, window.reference_squares, tick_count).mean()
    )


def compute_fraction_in_rhythm(
    window: StatisticsWindow, beating: Bools, period_ms: float, end_ms: float
) -> float:
    """Return the fraction of the `beating` cells that beat at `period_ms` until `end_ms`."""
    in_rhythm = find_regular_cells(window, period_ms, end_ms)
    return float(in_rhythm[beating].mean()) if beating.any() else 0.0
