"""The colour map of a field, from rest to excitation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

TOP_LEVEL = 254
NO_VALUE = 255
_STOPS = [(13, 20, 48), (72, 33, 115), (168, 50, 110), (240, 112, 60), (253, 231, 160)]

_STEPS = np.linspace(0, len(_STOPS) - 1, TOP_LEVEL + 1)
_RAMP = np.stack([np.interp(_STEPS, range(len(_STOPS)), c) for c in np.transpose(_STOPS)], axis=1)
PALETTE: NDArray[np.uint8] = np.vstack([_RAMP, (200, 200, 200)]).round().astype(np.uint8)


def to_colour_indices(values: ArrayLike, low: float, high: float) -> NDArray[np.uint8]:
    """Map `values` from `low` to `high` onto indices of `PALETTE`; NaN becomes `NO_VALUE`."""
    scaled = (np.asarray(values, np.float32) - low) * (TOP_LEVEL / ((high - low) or 1))
    indices: NDArray[np.uint8] = np.nan_to_num(scaled.clip(0, TOP_LEVEL).round(), nan=NO_VALUE)
    return indices.astype(np.uint8)
