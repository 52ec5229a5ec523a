"""Scores of detected tips against labels."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from paceloop_controller.tips.detections import Tips
from paceloop_protocol.array_types import Floats, Ints
from paceloop_tools.tips.datasets.sequence import MatchTolerance


@dataclass
class DetectionMetrics:
    """Counts accumulated over frames. Each label matches at most one detected tip."""

    tolerance: MatchTolerance
    frames: int = 0
    pixels: int = 0
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    chirality_given: int = 0
    chirality_wrong: int = 0
    _distance_px: float = 0.0

    def add_frame(self, detected: Tips, labels: Tips, shape: tuple[int, ...]) -> None:
        """Match `detected` to `labels` in one frame of `shape`, and update the counts."""
        distances = cdist(detected.positions, labels.positions, self.tolerance.metric)
        matched, matched_labels = _match_pairs(distances, self.tolerance.distance_px)
        self.frames += 1
        self.pixels += shape[0] * shape[1]
        self.true_positives += len(matched)
        self.false_positives += self._count_unmatched(detected, matched, shape)
        self.false_negatives += self._count_unmatched(labels, matched_labels, shape)
        self.chirality_given += int(np.count_nonzero(detected.chirality[matched]))
        signs = detected.chirality[matched] * labels.chirality[matched_labels]
        self.chirality_wrong += int(np.sum(signs < 0))
        errors = detected.positions[matched] - labels.positions[matched_labels]
        self._distance_px += float(np.linalg.norm(errors, axis=1).sum())

    @property
    def f1(self) -> float | None:
        """The F1 score, or None if there was neither a label nor a detection."""
        total = 2 * self.true_positives + self.false_positives + self.false_negatives
        return 2 * self.true_positives / total if total else None

    @property
    def accuracy_percent(self) -> float:
        """AC: the percentage of pixels that are neither a false positive nor a false negative."""
        return 100 * (1 - (self.false_positives + self.false_negatives) / self.pixels)

    @property
    def distance_error_px(self) -> float | None:
        """DE: the mean distance between matched tips."""
        return self._distance_px / self.true_positives if self.true_positives else None

    def _count_unmatched(self, tips: Tips, matched: Ints, shape: tuple[int, ...]) -> int:
        positions = np.delete(tips.positions, matched, axis=0)
        to_edge = np.minimum(positions, np.subtract(shape, 1) - positions)
        return int(np.sum(np.rint(to_edge).min(axis=1) >= self.tolerance.border_px))


def _match_pairs(distances: Floats, limit: float) -> tuple[Ints, Ints]:
    """Return the rows and columns of the shortest maximum matching within `limit`."""
    allowed = distances <= limit
    penalty = (limit + 1) * (min(distances.shape) + 1)
    rows, cols = linear_sum_assignment(np.where(allowed, distances, penalty))
    return rows[allowed[rows, cols]], cols[allowed[rows, cols]]
