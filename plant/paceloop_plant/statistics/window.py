"""A row of the `cells` stream, and the time spans that the scores use."""

from typing import NamedTuple

import numpy as np

from paceloop_protocol.array_types import Floats

SETTLING_S = 2.0  # scores skip this much of a run, or its first half if that is shorter
RESTORED_S = 2.0  # the final spans that `restored` and `terminated` judge
TERMINATED_S = 1.0
RHYTHM_TOLERANCE = 0.05  # of the reference's period
RESTING_MV = -60.0  # tissue is at rest while every cell is below this


class StatisticsWindow(NamedTuple):
    """Sums over a range of ticks. An interval belongs to the window of the beat that ends it."""

    first_tick: int
    end_tick: int
    reference_sum: Floats  # per channel of the reference
    reference_squares: Floats
    squared_error: Floats  # per cell, as is all below
    intervals: Floats  # the count
    interval_sum_ms: Floats
    interval_squares: Floats
    last_beat_ms: Floats  # of the run so far; -inf if none
    last_irregular_ms: Floats  # the last beat whose interval was not the reference's

    def merge_with(self, later: "StatisticsWindow") -> "StatisticsWindow":
        """Return the window that spans this one and the adjacent window `later`."""
        sums = (np.add(*pair, dtype=float) for pair in zip(self[2:-2], later[2:-2], strict=True))
        return StatisticsWindow._make((self.first_tick, later.end_tick, *sums, *later[-2:]))

    def compute_interval_mean_ms(self) -> Floats:
        """Return each cell's mean beat interval, or 0 if it has none."""
        return self.interval_sum_ms / np.maximum(self.intervals, 1)

    def compute_interval_sd_ms(self) -> Floats:
        """Return the standard deviation of each cell's beat intervals, or 0 if it has none."""
        mean_square = self.interval_squares / np.maximum(self.intervals, 1)
        return np.sqrt(np.maximum(mean_square - self.compute_interval_mean_ms() ** 2, 0))


def get_first_scored_tick(ticks: int, rate_hz: float) -> int:
    """Return the first tick after the settling time, for a run of `ticks` at `rate_hz`."""
    return min(round(SETTLING_S * rate_hz), ticks // 2)
