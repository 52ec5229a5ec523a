"""Detect and correct a camera's artefacts: background, bleaching and uneven staining.

Each correction applies only where its artefact is detected, so a clean movie is unchanged.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import ndimage

from paceloop_controller.tips.local.calibration import CLEAR_UPSTROKE_SKEW
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.errors import InputError, Parameter

MIN_FRAME_COUNT = 10  # for bleaching, staining and polarity
# Fractions of the waves' amplitude:
_INACTIVE_RANGE = 0.15
_MIN_DRIFT = 0.1
_MAX_UNEVENNESS = 0.25
_MIN_CYCLE_RANGE = 0.6
_CORE_WIDTH_PX = 15


@dataclass
class Correction:
    """The corrections of one movie, and a note on each. A field is None if it is not needed."""

    background: Bools | None = None
    drift: Floats | None = None  # for each frame, relative to the mean over the movie
    brightness: float = 0.0  # the mean that `drift` scales; 0 if `drift` is an offset
    pixel_range: tuple[Floats, Floats] | None = None  # each pixel's baseline and amplitude
    upstroke_skew: float = 0.0  # of the changes between frames: positive if rises are steeper
    notes: list[str] = field(default_factory=list)

    def apply_to_frame(self, index: int, frame: Floats) -> Floats:
        """Return the corrected `frame`, which is number `index` of the movie."""
        if self.background is not None:
            frame = np.where(self.background, np.nan, frame)
        if self.drift is not None:
            drift = float(self.drift[index])
            frame = frame / (1 + drift / self.brightness) if self.brightness else frame - drift
        if self.pixel_range is not None:
            frame = (frame - self.pixel_range[0]) / self.pixel_range[1]
        return frame


class PixelStatistics:
    """Statistics over time for each pixel, in one pass. They are NaN outside the tissue."""

    def __init__(self, frames: Iterable[Floats]) -> None:
        iterator = iter(frames)
        previous = self.low = self.high = next(iterator).astype(float)
        self.rise, self.fall, total, count, squares, cubes = np.zeros((6, *previous.shape))
        blurred_low, blurred_high = np.full((2, *previous.shape), np.nan)
        for frame in iterator:
            blurred = ndimage.uniform_filter(np.nan_to_num(frame), 3)
            np.fmin(blurred_low, blurred, out=blurred_low)
            np.fmax(blurred_high, blurred, out=blurred_high)
            self.low, self.high = np.fmin(self.low, frame), np.fmax(self.high, frame)
            np.fmax(self.rise, frame - self.low, out=self.rise)
            np.fmax(self.fall, self.high - frame, out=self.fall)
            is_finite, step = np.isfinite(frame), frame - previous
            np.add(total, frame, out=total, where=is_finite)
            count += is_finite
            step[np.isnan(step)] = 0
            squares += step * step
            cubes += step * step * step
            previous = frame.astype(float)
        self.range, self.mean = self.high - self.low, total / np.where(count, count, np.nan)
        self.amplitude = _compute_percentile(self.range[self.range > 0], 90)
        # Noise has a range too, but a blur reduces it, and it passes only in isolated pixels.
        wave_range = np.minimum(self.range, blurred_high - blurred_low)
        self.is_active = wave_range > _INACTIVE_RANGE * self.amplitude
        # The blur also carries the waves one pixel into the background.
        self.is_active &= 3 * self.range > ndimage.maximum_filter(np.nan_to_num(self.range), 3)
        self.is_active = ndimage.binary_opening(self.is_active, np.ones((2, 2)))
        skews = (cubes * np.sqrt(count))[self.is_active] / (squares[self.is_active] ** 1.5 + 1e-300)
        self.is_cycling = np.minimum(self.rise, self.fall) > _MIN_CYCLE_RANGE * self.range
        self.has_cycle = self.is_cycling[self.is_active].sum() > 0.5 * self.is_active.sum()
        self.skew = _compute_percentile(skews[self.is_cycling[self.is_active]], 50)


def estimate_correction(
    name: str, read_frames: Callable[[], Iterable[Floats]], count: int
) -> Correction:
    """Estimate the corrections for the `count` frames that each call of `read_frames` yields.

    Raises InputError, naming the movie `name`, if uneven staining is detected but not correctable.
    """
    correction, is_long = Correction(), count >= MIN_FRAME_COUNT

    def measure_pixels() -> PixelStatistics:
        frames = (correction.apply_to_frame(*item) for item in enumerate(read_frames()))
        return PixelStatistics(_apply_temporal_median(frames) if is_long else frames)

    pixels = measure_pixels()
    if not pixels.amplitude:
        return correction
    if is_long and (drift := _fit_drift(read_frames(), pixels)) is not None:
        correction.drift, level = drift, float(np.nanmean(pixels.mean[pixels.is_active]))
        if np.nanmin(pixels.low[pixels.is_active]) > 0 and level > 2 * np.abs(drift).max():
            correction.brightness = level
        correction.notes.append(
            f"its baseline drifts by {drift[-1] - drift[0]:.3g}, as in bleaching; it was levelled"
        )
        pixels = measure_pixels()
    background = _find_background(pixels, is_long and pixels.has_cycle)
    is_tissue = pixels.is_active & ~background
    if is_long and is_tissue.any():
        correction.upstroke_skew = pixels.skew if pixels.has_cycle else 0.0
        amplitude = np.median(pixels.range[is_tissue])
        low_spread, high_spread, mean_spread = (
            np.ptp(np.percentile(image[is_tissue], [10, 90]))
            for image in (pixels.low, pixels.high, pixels.mean)
        )
        if pixels.has_cycle and max(low_spread, high_spread) > _MAX_UNEVENNESS * amplitude:
            correction.pixel_range = _estimate_pixel_range(pixels, is_tissue)
            correction.notes.append("its staining is uneven, so each pixel was normalised")
        elif not pixels.has_cycle and mean_spread > 2 * _compute_percentile(pixels.range, 99):
            raise InputError(
                f"{name} is dominated by a static image, as from uneven staining, and holds no "
                "full cycle of the waves to normalise it by; give a longer movie, or set ",
                Parameter("raw"),
            )
    if background.any():
        correction.background = background
        correction.notes.append(f"{background.sum()} pixels show no waves, and were masked")
    return correction


def _estimate_pixel_range(pixels: PixelStatistics, is_tissue: Bools) -> tuple[Floats, Floats]:
    """Return each pixel's baseline and amplitude.

    The low amplitude of a spiral's core is no artefact, so the core is assigned the amplitude of
    its surroundings, relative to its brightness.
    """
    baseline = (pixels.low + pixels.high) / 2
    if abs(pixels.skew) > CLEAR_UPSTROKE_SKEW:
        baseline = pixels.low if pixels.skew > 0 else pixels.high
    is_fluorescence = (pixels.low > pixels.range)[is_tissue].all()
    brightness = np.where(baseline > 0, baseline, np.nan) if is_fluorescence else 1.0
    contrast = np.where(is_tissue, pixels.range / brightness, 0)
    minimum = _INACTIVE_RANGE * np.median(contrast[is_tissue])
    return baseline, ndimage.grey_closing(contrast, _CORE_WIDTH_PX).clip(minimum) * brightness


def _apply_temporal_median(frames: Iterable[Floats]) -> Iterator[Floats]:
    """Yield the median of each three consecutive frames."""
    for (first, second), (_, third) in pairwise(pairwise(frames)):
        yield np.clip(third, np.fmin(first, second), np.fmax(first, second))


def _fit_drift(frames: Iterable[Floats], pixels: PixelStatistics) -> Floats | None:
    """Return a smooth trend, if the darkest and the brightest parts of the waves share it.

    Waves that start or end move only one of these envelopes.
    """
    rows = []
    for index, frame in enumerate(frames):
        values = (frame - pixels.mean)[pixels.is_active]
        if len(values := values[np.isfinite(values)]):
            rows.append((index, *np.percentile(values, [2, 98]), values.mean()))
    if len(rows) < MIN_FRAME_COUNT:
        return None
    times, series = np.array(rows)[:, 0] / index, np.array(rows)[:, 1:]
    slopes = np.polyfit(times, series[:, :2], 1)[0]
    amplitude = np.median(series[:, 1] - series[:, 0])
    if slopes.prod() <= 0 or np.abs(slopes).min() < _MIN_DRIFT * amplitude:
        return None
    # A low degree keeps the fit from following the waves.
    coefficients = np.polyfit(times, series[:, 2], 2 if len(rows) < 200 else 4)
    residual = series[:, 2] - np.polyval(coefficients, times)
    min_fraction = _MIN_DRIFT if pixels.has_cycle else 0.5
    if np.abs(slopes).min() < min_fraction * max(amplitude, np.ptp(residual)):
        return None
    return np.polyval(coefficients, np.linspace(0, 1, index + 1))


def _find_background(pixels: PixelStatistics, has_cycle: bool) -> Bools:
    """Return the inactive regions, except a spiral's core and tissue that awaits a wave."""
    is_inactive: Bools = ~pixels.is_active & np.isfinite(pixels.range)
    if not pixels.is_active.any():
        return np.zeros_like(is_inactive)
    margin = _INACTIVE_RANGE * pixels.amplitude
    low = _compute_percentile(pixels.low[pixels.is_active], 1) - margin
    high = _compute_percentile(pixels.high[pixels.is_active], 99) + margin
    background: Bools = is_inactive & ((pixels.mean < low) | (pixels.mean > high))
    if has_cycle:  # every region that touches the outside
        is_enclosed: Bools = ndimage.binary_fill_holes(pixels.is_active)
        background |= is_inactive & (~is_enclosed | (pixels.range == 0))
        return background
    # Resting tissue is constant too, but the pixels beside it have hardly changed.
    is_constant: Bools = pixels.range == 0
    is_adjacent = ndimage.binary_dilation(is_constant) & ~is_constant
    if _compute_percentile(pixels.range[is_adjacent], 95) > 0.5 * pixels.amplitude:
        return background | is_constant
    return background


def _compute_percentile(values: Floats, percent: float) -> float:
    """Return 0 if no value is finite."""
    values = values[np.isfinite(values)]
    return float(np.percentile(values, percent)) if len(values) else 0.0
