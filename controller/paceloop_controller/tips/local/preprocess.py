"""Normalise the scale and offset of a frame, and fill its holes and margins."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paceloop_protocol.array_types import Bools, Floats, Ints

MARGIN_PX = 25  # the radius of the widest filter, plus one pixel for the blur
GRID_PX = 4
_EDGE_DECAY_PX = 6.0
_RIM_PX = 2
_CLIPPED_FRACTION = 0.005  # at each end of the range, so that a hot pixel does not set it
_NOISE_KERNEL = np.outer([1, -2, 1], [1, -2, 1]).ravel().astype(np.float32) / 6
_CLIP_LIMIT = 2.5  # in multiples of the range, from its centre


@dataclass(frozen=True)
class TissueMask:
    """The arrays that depend only on which pixels are finite. They are cached across frames."""

    tissue: Bools  # including isolated dead pixels
    sources: Ints  # for each pixel of the padded frame, the flat index of the nearest finite one
    edge: NDArray[np.complex64]  # points at the nearest edge, as col + i·row; longer when nearer
    rim: Bools  # the tissue's outermost pixels, and all beyond
    grid: Ints  # (points, 2): every fourth row and column of the tissue


@dataclass(frozen=True)
class NormalizedFrame:
    """A frame in the form that the filter banks read."""

    sharp: Floats  # padded by MARGIN_PX, with the tissue's range moved to about −0.5..0.5
    blurred: Floats  # the means of 3×3 pixels
    noise: float  # the standard deviation of white noise, in the same units
    mask: TissueMask


def normalize_frame(frame: Floats) -> NormalizedFrame | None:
    """Return `frame` (rows, cols) normalised, or None if it is flat or has no tissue."""
    is_finite = np.isfinite(frame)
    if not is_finite.any():
        return None
    mask = _build_tissue_mask(is_finite.tobytes(), is_finite.shape)
    padded = frame.ravel().take(mask.sources)
    low, high = float(padded.min()), float(padded.max())
    # Differences in the last few bits are rounding, not a pattern.
    if not len(mask.grid) or high - low <= 16 * np.spacing(np.abs(padded[0, 0])):
        return None
    sharp = ((padded - low) / (high - low)).astype(np.float32, copy=False)
    indices = (mask.grid + MARGIN_PX) @ [sharp.shape[1], 1]
    levels = np.sort(_apply_box_blur(sharp).take(indices))
    clipped = int(_CLIPPED_FRACTION * len(levels))
    bottom, top = levels[clipped], levels[-1 - clipped]
    if top - bottom < 1e-6:
        return None
    sharp -= (bottom + top) / 2
    sharp /= top - bottom
    np.clip(sharp, -_CLIP_LIMIT, _CLIP_LIMIT, out=sharp)
    return NormalizedFrame(sharp, _apply_box_blur(sharp), _estimate_noise(sharp, indices), mask)


def _estimate_noise(image: Floats, indices: Ints) -> float:
    """Estimate σ from the mixed second differences, which suppress a smooth pattern."""
    steps = np.add.outer(np.arange(-1, 2) * image.shape[1], np.arange(-1, 2)).reshape(9, 1)
    responses = np.sort(np.abs(_NOISE_KERNEL @ image.take(steps + indices)))
    return float(responses[len(responses) // 2]) / 0.6745  # the median of |N(0, 1)|


def _apply_box_blur(image: Floats) -> Floats:
    """Return the 3×3 mean. It is invalid in the outermost pixels, which no filter reads."""
    flat, cols = image.ravel(), image.shape[1]
    across = flat[:-2] + flat[1:-1] + flat[2:]
    total = np.zeros_like(flat)
    total[cols + 1 : -cols - 1] = across[: -2 * cols] + across[cols:-cols] + across[2 * cols :]
    total /= 9
    return total.reshape(image.shape)


@lru_cache(maxsize=4)
def _build_tissue_mask(mask_bytes: bytes, shape: tuple[int, int]) -> TissueMask:
    is_finite = np.frombuffer(mask_bytes, bool).reshape(shape)
    nearest = ndimage.distance_transform_edt(
        ~is_finite, return_distances=False, return_indices=True
    )
    sources = np.pad(np.ravel_multi_index(nearest, shape), MARGIN_PX, mode="edge")
    tissue = ndimage.minimum_filter(ndimage.maximum_filter(is_finite, 3), 3)
    padded = np.pad(tissue, 1)
    distance, outside = ndimage.distance_transform_edt(padded, return_indices=True)
    row_offset, col_offset = outside - np.indices(padded.shape)
    edge = (
        (col_offset + 1j * row_offset)
        / np.maximum(distance, 1)
        * np.exp(-distance / _EDGE_DECAY_PX)
    )
    start = GRID_PX // 2
    grid = np.argwhere(tissue[start::GRID_PX, start::GRID_PX]) * GRID_PX + start
    rim = distance[1:-1, 1:-1] <= _RIM_PX
    return TissueMask(tissue, sources, edge[1:-1, 1:-1].astype(np.complex64), rim, grid)
