"""Sequences of labelled frames, and the interface of their sources."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol

import numpy as np

from paceloop_controller.tips.detections import Tips
from paceloop_protocol.array_types import Floats

# "single" and "pair" follow the published protocol. In "disturbed", spirals are forming or paced.
Scene = Literal["spirals", "single", "pair", "disturbed", "plane", "target", "rest"]
TIPLESS_SCENES: tuple[Scene, ...] = ("plane", "target", "rest")
LAG_FRAMES = 2


class RandomStream(IntEnum):
    """Independent random streams, so that training and test runs differ for any two seeds."""

    TRAINING = 0
    FITTING = 1
    VALIDATION = 2
    TEST = 3
    SLIDES = 4


def create_rng(seed: int, stream: RandomStream, *key: int) -> np.random.Generator:
    """Return the generator for `seed` and `stream`. `key` selects an independent substream."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))


@dataclass(frozen=True)
class LabelledSequence:
    """Frames of one run, and the true tips of each. A slice selects frames."""

    frames: Floats  # (frames, rows, cols), free of noise
    lagged_frames: Floats  # for each of them, the field LAG_FRAMES before
    labels: list[Tips]

    def iter_examples(self) -> Iterator[tuple[Floats, Floats, Tips]]:
        """Yield each frame with its lagged frame and its labels."""
        return zip(self.frames, self.lagged_frames, self.labels, strict=True)

    def __getitem__(self, part: slice) -> "LabelledSequence":
        return LabelledSequence(self.frames[part], self.lagged_frames[part], self.labels[part])


@dataclass(frozen=True)
class MatchTolerance:
    """The largest distance at which a detected tip matches a label."""

    distance_px: float
    metric: Literal["chebyshev", "euclidean"]
    border_px: int  # an unmatched tip or label within this distance of an edge is ignored


class SequenceSource(Protocol):
    """A simulator that generates labelled sequences."""

    @property
    def name(self) -> str:
        """The name of the system or scenario."""

    @property
    def tolerance(self) -> MatchTolerance:
        """The tolerance for scoring detections."""

    @property
    def noise_unit(self) -> float:
        """The standard deviation, in the field's units, of noise of level 1."""

    @property
    def shows_chirality(self) -> bool:
        """Whether one frame determines the direction of rotation."""

    @property
    def run_frames(self) -> int:
        """The number of frames per training run; higher if runs are slow to start."""

    def generate_sequence(
        self, scene: Scene, rng: np.random.Generator, frame_count: int, stride: int
    ) -> LabelledSequence:
        """Simulate a new run of `scene`, and return `frame_count` frames, `stride` apart."""
