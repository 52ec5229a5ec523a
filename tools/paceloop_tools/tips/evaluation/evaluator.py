"""Score detection methods on generated sequences."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle
from typing import TypeAlias

from paceloop_controller.tips.classical_detectors import find_jacobian_tips
from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.filters import smooth_frame
from paceloop_protocol.array_types import Floats
from paceloop_tools.tips.datasets.augmentation import add_noise
from paceloop_tools.tips.datasets.sequence import (
    TIPLESS_SCENES,
    LabelledSequence,
    RandomStream,
    Scene,
    SequenceSource,
    create_rng,
)
from paceloop_tools.tips.evaluation.metrics import DetectionMetrics

DetectionMethod: TypeAlias = Callable[[Floats, Floats], Tips]  # takes a frame and a lagged one


def wrap_single_frame_finder(find: Callable[[Floats], Tips]) -> DetectionMethod:
    """Return a method that calls `find` and ignores the lagged frame."""
    return lambda frame, lagged: find(frame)


def create_jacobian_method(smoothing_px: float) -> DetectionMethod:
    """Return the Jacobian method, applied after a Gaussian blur of `smoothing_px`."""
    return lambda *pair: find_jacobian_tips(*(smooth_frame(frame, smoothing_px) for frame in pair))


class Evaluator:
    """Scores methods on runs of `source`, which are drawn from `stream` of `seed`."""

    def __init__(self, source: SequenceSource, seed: int, stream: RandomStream) -> None:
        self.source, self._create_rng = source, partial(create_rng, seed, stream)
        self.reset_noise()

    def reset_noise(self) -> None:
        """Restart the noise of `score_method`, so that several methods get the same noise."""
        self._noise_rng = self._create_rng()

    def generate_sequences(self, scene: Scene, run_count: int) -> list[LabelledSequence]:
        """Return `run_count` runs of `scene`, of ten frames each."""
        rngs = (self._create_rng(0, run) for run in range(run_count))
        return [self.source.generate_sequence(scene, rng, 10, 7) for rng in rngs]

    def score_method(
        self, method: DetectionMethod, sequences: Iterable[LabelledSequence], noise: float = 0.0
    ) -> DetectionMetrics:
        """Return the metrics of `method` on `sequences`, with white noise of the level `noise`."""
        metrics, deviation = DetectionMetrics(self.source.tolerance), noise * self.source.noise_unit
        for sequence in sequences:
            for *pair, labels in sequence.iter_examples():
                frame, lagged = (add_noise(each, deviation, self._noise_rng) for each in pair)
                metrics.add_frame(method(frame, lagged), labels, frame.shape)
        return metrics

    def count_false_tips(
        self, methods: Mapping[str, DetectionMethod], run_count: int
    ) -> dict[str, int]:
        """Count the tips that each of `methods` reports in `run_count` runs without spirals.

        Each frame is used clean and with noise; the key "frames" holds the total. Waves can break,
        so frames with a true tip are skipped.
        """
        counts = dict.fromkeys(["frames", *methods], 0)
        for run, scene in zip(range(run_count), cycle(TIPLESS_SCENES)):
            rng = self._create_rng(1, run)
            for *pair, labels in self.source.generate_sequence(scene, rng, 10, 3).iter_examples():
                for noise in () if len(labels) else (0.0, 0.1):
                    noisy = [add_noise(each, noise * self.source.noise_unit, rng) for each in pair]
                    counts["frames"] += 1
                    for name, method in methods.items():
                        counts[name] += len(method(*noisy))
        return counts
