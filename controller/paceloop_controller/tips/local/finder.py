"""Two-stage tip detector.

A screening stage on a 4-pixel grid proposes candidates, and a locator refines their positions.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from paceloop_controller.model_file import ModelFile
from paceloop_controller.tips.detections import Tips, round_to_pixels, sample_pixels
from paceloop_controller.tips.local import filter_bank
from paceloop_controller.tips.local.frame_statistics import FrameStatistics
from paceloop_controller.tips.local.preprocess import NormalizedFrame, normalize_frame
from paceloop_controller.tips.local.stage import Stage, TipPredictions
from paceloop_controller.tips.peaks import suppress_non_maxima
from paceloop_protocol.array_types import Floats, Ints

_CANDIDATE_THRESHOLD = 0.15
_MAX_CLEAN_NOISE = 0.004  # of the frame's range
_MIN_CONFIDENCE = 0.6
_MIN_EDGE_CONFIDENCE = 0.9  # a wavefront that crosses the edge resembles one that ends there
_CHIRALITY_THRESHOLD = 0.7
_MIN_SAME_CHIRALITY_DISTANCE_PX = 5
_STAGE_EXTRACTORS = {
    "screen": filter_bank.SCREENING_EXTRACTOR,
    "for_clean": filter_bank.CLEAN_EXTRACTOR,
    "for_noisy": filter_bank.NOISY_EXTRACTOR,
}
_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass(frozen=True)
class LocalFinder:
    """A stateless finder: a screening stage, and locators for clean and for noisy frames."""

    kind: ClassVar[str] = "tips-local"

    screen: Stage
    for_clean: Stage  # uses fine detail, which training on noisy frames suppresses
    for_noisy: Stage
    system: str  # the source of the training data
    frame_statistics: FrameStatistics  # of its training runs

    def find(self, frame: Floats) -> Tips:
        """Return the tips of `frame` (rows, cols), by descending confidence.

        The frame may have any size, scale and offset. NaN marks pixels outside the tissue.
        """
        normalized = normalize_frame(np.asarray(frame))
        if normalized is None or not len(pixels := find_candidates(self.screen, normalized)):
            return Tips.create_empty()
        shape = normalized.mask.tissue.shape
        locator = self.for_clean if normalized.noise < _MAX_CLEAN_NOISE else self.for_noisy
        predictions = locator.predict_tips(normalized, pixels)
        estimates = predictions.positions[_select_candidates(predictions, shape)]
        # Average the predictions of the four pixels around each estimate to reduce the error.
        corners = round_to_pixels(np.floor(estimates)[:, None] + _CORNERS, shape).reshape(-1, 2)
        presence, positions, chirality = (
            part.reshape(len(estimates), 4, *part.shape[1:]).mean(axis=1)
            for part in locator.predict_tips(normalized, corners)
        )
        signs = (np.sign(chirality) * (np.abs(chirality) > _CHIRALITY_THRESHOLD)).astype(int)
        positions = np.clip(positions, 0, np.subtract(shape, 1))
        tips = Tips(positions, np.minimum(presence, 1).astype(float), signs)
        is_at_edge = sample_pixels(normalized.mask.rim, positions)
        is_kept = presence > np.where(is_at_edge, _MIN_EDGE_CONFIDENCE, _MIN_CONFIDENCE)
        is_kept &= sample_pixels(normalized.mask.tissue, positions)
        pixels = round_to_pixels(positions, shape)
        is_kept &= suppress_non_maxima(pixels, presence, 3)
        for has_sign in (signs > 0, signs < 0):  # only tips of opposite chirality can be close
            is_kept[has_sign] &= suppress_non_maxima(
                pixels[has_sign], presence[has_sign], _MIN_SAME_CHIRALITY_DISTANCE_PX
            )
        order = np.argsort(-presence)
        return tips[order[is_kept[order]]]

    def to_file(self) -> ModelFile:
        """Return the finder as a model file."""
        arrays: dict[str, Floats] = {}
        for name in _STAGE_EXTRACTORS:
            arrays |= getattr(self, name).to_arrays(name)
        settings = {"system": self.system, **self.frame_statistics._asdict()}
        return ModelFile(self.kind, settings, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "LocalFinder":
        """Return the finder in `file`. Raises ValueError or KeyError if it is inconsistent."""
        size_px, skew = (float(file.settings[name]) for name in FrameStatistics._fields)
        if not 0 < size_px < np.inf:
            raise ValueError(f"size_px = {size_px} must be positive and finite")
        stages = {
            name: Stage.from_arrays(extractor, file.arrays, name)
            for name, extractor in _STAGE_EXTRACTORS.items()
        }
        statistics = FrameStatistics(size_px, skew)
        return cls(**stages, system=str(file.settings["system"]), frame_statistics=statistics)


def find_candidates(screen: Stage, normalized: NormalizedFrame) -> Ints:
    """Return the pixels of `normalized` at which the stage `screen` predicts a possible tip."""
    predictions = screen.predict_tips(normalized, normalized.mask.grid)
    shape = normalized.mask.tissue.shape
    return round_to_pixels(predictions.positions[_select_candidates(predictions, shape)], shape)


def _select_candidates(predictions: TipPredictions, shape: tuple[int, ...]) -> Ints:
    """Return the indices of the predictions above the threshold, one per predicted position."""
    indices = np.flatnonzero(predictions.presence > _CANDIDATE_THRESHOLD)
    pixels = round_to_pixels(predictions.positions[indices], shape)
    return indices[suppress_non_maxima(pixels, predictions.presence[indices], 1)]
