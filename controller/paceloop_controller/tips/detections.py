"""The result type of all tip detectors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceloop_protocol.array_types import Bools, Floats, Ints


@dataclass(frozen=True)
class Tips:
    """The tips of one frame. Indexing with a mask or an array of indices selects a subset."""

    positions: Floats  # (tips, 2): row and column, with the centre of the first pixel at (0, 0)
    confidence: Floats  # (tips,), 0 to 1
    chirality: Ints  # (tips,): 1 clockwise with row 0 on top, -1 anticlockwise, 0 unknown

    @classmethod
    def create_empty(cls) -> "Tips":
        """Return a result with no tips."""
        return cls(np.zeros((0, 2)), np.zeros(0), np.zeros(0, int))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, selection: Bools | Ints) -> "Tips":
        return Tips(
            self.positions[selection], self.confidence[selection], self.chirality[selection]
        )

    def scale_positions(self, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> "Tips":
        """Return the tips of the frame after it is resampled from `shape` to `new_shape`."""
        return replace(self, positions=(self.positions + 0.5) * np.divide(new_shape, shape) - 0.5)


def round_to_pixels(positions: Floats, shape: tuple[int, ...]) -> Ints:
    """Return the pixel index nearest to each of `positions`, clipped to `shape`."""
    pixels: Ints = np.rint(positions).astype(int)
    return np.minimum(np.maximum(pixels, 0), np.subtract(shape, 1))


def sample_pixels(image: NDArray[Any], positions: Floats) -> NDArray[Any]:
    """Return the value of `image` at the pixel nearest to each of `positions`."""
    rows, cols = round_to_pixels(positions, image.shape).T
    return np.asarray(image[rows, cols])
