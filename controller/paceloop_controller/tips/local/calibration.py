"""Match a movie's spatial scale and polarity to those of a model's training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.filters import resample_frame
from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_controller.tips.local.frame_statistics import compute_frame_statistics
from paceloop_protocol.array_types import Floats

_SCALE_TOLERANCE = 1.2  # about the range of the zoom augmentation in training
_MAX_ZOOM = 8.0
_MIN_SKEW = 0.1
CLEAR_UPSTROKE_SKEW = 1.2  # action potentials exceed it; upright FitzHugh-Nagumo waves give -0.8
_CONFIDENCE_MARGIN = 0.1
_HIGH_CONFIDENCE = 0.85
_MIN_TIP_FRAME_FRACTION = 0.3  # of the frames


@dataclass(frozen=True)
class CalibratedFinder:
    """Applies `finder` to frames that are resampled by `zoom`, and negated if `inverted`."""

    finder: LocalFinder
    zoom: float = 1.0
    inverted: bool = False

    def find(self, frame: Floats) -> Tips:
        """Return the tips of `frame`, in its own pixel coordinates."""
        resampled = resample_frame(-frame if self.inverted else frame, self.zoom)
        return self.finder.find(resampled).scale_positions(resampled.shape, frame.shape)

    def compute_mean_confidence(self, frames: Sequence[Floats]) -> float:
        """Return the mean confidence over the `frames` that have tips, or 0 if too few do."""
        means = [tips.confidence.mean() for tips in map(self.find, frames) if tips]
        return float(np.mean(means)) if len(means) >= _MIN_TIP_FRAME_FRACTION * len(frames) else 0.0


def calibrate_finder(
    finder: LocalFinder,
    sample: Sequence[Floats],
    zoom: float | None = None,
    inverted: bool | None = None,
    max_zoom: float = _MAX_ZOOM,
    upstroke_skew: float = 0.0,
) -> tuple[CalibratedFinder, list[str]]:
    """Estimate whichever of `zoom` and `inverted` is None from the frames in `sample`.

    The zoom is at most `max_zoom`. `upstroke_skew` is the skewness of the differences between
    frames, or 0 if unknown. Returns the calibrated `finder`, and a warning for each adjustment.
    """
    calibrated, notes = CalibratedFinder(finder, zoom or 1.0, bool(inverted)), []
    trained, observed = finder.frame_statistics, compute_frame_statistics(sample)
    if observed is None:
        return calibrated, ["it shows no pattern: it is flat, noise, or too fine for its pixels"]
    ratio = trained.size_px / observed.size_px
    rescaled = zoom is None and not 1 / _SCALE_TOLERANCE <= ratio <= _SCALE_TOLERANCE
    if rescaled:
        calibrated = replace(calibrated, zoom=max(round(min(ratio, max_zoom, _MAX_ZOOM), 3), 0.001))

    def is_more_confident(other: CalibratedFinder, margin: float) -> bool:
        threshold = max(calibrated.compute_mean_confidence(sample) + margin, _HIGH_CONFIDENCE)
        return other.compute_mean_confidence(sample) > threshold

    if inverted is None:
        negated, skews = replace(calibrated, inverted=True), sorted([trained.skew, observed.skew])
        if abs(upstroke_skew) > CLEAR_UPSTROKE_SKEW:
            # Excitation is faster than recovery, whether the crests are narrow or broad.
            inverted = upstroke_skew < 0
        else:
            is_opposite = skews[0] < -_MIN_SKEW and skews[1] > _MIN_SKEW
            inverted = is_more_confident(negated, _CONFIDENCE_MARGIN * (-1 if is_opposite else 1))
        if inverted:
            calibrated = negated
            notes.append("its polarity is inverted, so it was negated; see the inverted option")
    if rescaled:
        action = f"it was resampled by {calibrated.zoom:.3g}"
        # A wide sheet or uneven lighting biases the scale estimate, so confidence overrides it.
        if is_more_confident(unscaled := replace(calibrated, zoom=1.0), _CONFIDENCE_MARGIN):
            calibrated, action = unscaled, "resampling lowers its confidence, so none was applied"
        elif calibrated.compute_mean_confidence(sample) <= _HIGH_CONFIDENCE:
            action += ", and tips may be missed or misplaced"
        notes.append(
            f"the scale of its pattern is {observed.size_px:.3g} px and the model's is "
            f"{trained.size_px:.3g} px; {action}; the zoom option sets the factor"
        )
    return calibrated, notes
