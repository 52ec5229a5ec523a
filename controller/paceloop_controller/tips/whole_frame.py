"""The whole-frame reservoir, with one input and one output per pixel."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from paceloop_controller.model_file import ModelFile
from paceloop_controller.network.reservoir import Reservoir
from paceloop_controller.tips.detections import Tips, sample_pixels
from paceloop_controller.tips.peaks import find_peaks
from paceloop_protocol.array_types import Floats, Ints

_READOUT_KEYS = ("tip_pixels", "basis", "mixing")


@dataclass
class WholeFrameFinder:
    """A stateful finder for frames of one `shape`, in the units of its training run."""

    kind: ClassVar[str] = "tips-whole-frame"

    reservoir: Reservoir
    shape: tuple[int, int]
    # Pixels that had no tip in training have zero readout weights, which are not stored.
    tip_pixels: Ints  # flat indices
    # The readout is basis @ mixing, as its rank is at most the number of training frames.
    basis: Floats  # (units + pixels + 1, rank)
    mixing: Floats  # (rank, tip_pixels)
    system: str
    state: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.state = self.reservoir.create_zero_state()

    def find(self, frame: Floats) -> Tips:
        """Advance the reservoir by `frame`, and return the peaks of the readout above 0.5."""
        heights = np.zeros(self.shape)
        features = compute_frame_features(self.reservoir, self.state, frame[None])
        heights.flat[self.tip_pixels] = features[0] @ self.basis @ self.mixing
        positions = find_peaks(heights, 0.5, 1).astype(float)
        confidence = np.minimum(sample_pixels(heights, positions), 1)
        return Tips(positions, confidence, np.zeros(len(positions), int))

    def to_file(self) -> ModelFile:
        """Return the finder as a model file, without its state."""
        parts = vars(self.reservoir) | {name: getattr(self, name) for name in _READOUT_KEYS}
        return ModelFile(self.kind, {"system": self.system, "shape": self.shape}, parts)

    @classmethod
    def from_file(cls, file: ModelFile) -> "WholeFrameFinder":
        """Return the finder in `file`. Raises ValueError or KeyError if it is inconsistent."""
        arrays, (rows, cols) = file.arrays, file.settings["shape"]
        parts = (arrays[name] for name in ("input_weights", "weights", "leak", "bias"))
        reservoir, system = Reservoir(*parts), str(file.settings["system"])
        if rows * cols != len(reservoir.input_weights):
            raise ValueError(f"shape = {[rows, cols]} does not fit input_weights")
        pixels, basis, mixing = (arrays[name] for name in _READOUT_KEYS)
        finder = cls(reservoir, (rows, cols), pixels.astype(int), basis, mixing, system)
        finder.find(np.zeros((rows, cols)))  # raises if the array shapes are inconsistent
        finder.state[:] = 0
        return finder


def compute_frame_features(reservoir: Reservoir, state: Floats, frames: Floats) -> Floats:
    """Return a row [state; frame; 1] for each of `frames`, advancing `state` in place."""
    pixels = np.nan_to_num(frames.reshape(len(frames), -1), posinf=0, neginf=0).astype(np.float32)
    return np.hstack([reservoir.run(state, pixels), pixels, np.ones((len(frames), 1), np.float32)])
