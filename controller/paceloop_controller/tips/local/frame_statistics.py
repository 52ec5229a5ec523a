"""Statistics of a wave pattern that are invariant to the scale and offset of its values."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from paceloop_controller.tips.filters import compute_semivariance, has_pattern, smooth_frame
from paceloop_protocol.array_types import Floats


class FrameStatistics(NamedTuple):
    """The correlation length and the skewness of a frame."""

    size_px: float  # the distance over which the correlation halves
    skew: float  # above 0 where crests are narrower than troughs, as in excitable media


def compute_frame_statistics(frames: Iterable[Floats]) -> FrameStatistics | None:
    """Return the median statistics of `frames`, or None if all are flat or pure noise."""
    statistics = []
    for frame in frames:
        values = frame[np.isfinite(frame)].astype(float)
        if len(values) and (span := np.ptp(values)):
            levels = (frame - values.mean()) / span
            if size_px := _estimate_correlation_length(levels):
                smoothed = smooth_frame(levels, 1.0)
                statistics.append(
                    (size_px, np.nanmean(smoothed * smoothed * smoothed) / np.nanstd(smoothed) ** 3)
                )
    return FrameStatistics(*np.median(statistics, axis=0).tolist()) if statistics else None


def _estimate_correlation_length(levels: Floats) -> float | None:
    """Return the lag at which the covariance is half that at lag 1, which excludes white noise."""
    if not has_pattern(levels):
        return None
    variance = float(np.nanvar(levels))
    lag, previous = 1, variance - compute_semivariance(levels, 1)
    half = previous / 2
    while (step := max(lag // 4, 1)) + lag < max(levels.shape):
        covariance = variance - compute_semivariance(levels, lag + step)
        if covariance <= half:
            return lag + step * (previous - half) / (previous - covariance)
        lag, previous = lag + step, covariance
    return None
