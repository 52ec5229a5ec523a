"""Local maxima of an image or of scattered points."""

import numpy as np
from scipy import ndimage

from paceloop_protocol.array_types import Bools, Floats, Ints


def find_peaks(heights: Floats, threshold: float, radius_px: int) -> Ints:
    """Return the pixels (peaks, 2) where `heights` exceeds `threshold` and is a local maximum.

    `radius_px` is the radius of the neighbourhood.
    """
    local_maxima = ndimage.maximum_filter(heights, 2 * radius_px + 1)
    pixels = np.argwhere((heights == local_maxima) & (heights > threshold))
    return pixels[suppress_non_maxima(pixels, heights[tuple(pixels.T)], radius_px)]  # breaks ties


def refine_peak_positions(heights: Floats, peaks: Ints) -> Floats:
    """Return the subpixel positions of `peaks` in `heights`, from a parabola along each axis."""
    padded = np.pad(heights, 1, mode="reflect")
    positions = peaks.astype(float)
    for axis, step in enumerate(np.eye(2, dtype=int)):
        before, centre, after = (padded[tuple((peaks + 1 + side * step).T)] for side in (-1, 0, 1))
        positions[:, axis] += (after - before) / np.maximum(
            2 * (2 * centre - before - after), 1e-30
        )
    return positions


def suppress_non_maxima(pixels: Ints, strength: Floats, radius_px: int) -> Bools:
    """Return a mask of the `pixels` with the highest `strength` within `radius_px`.

    No pairwise distances are computed, so the cost does not grow quadratically.
    """
    ranks = (np.argsort(np.argsort(strength)) + 1).astype(np.int32)
    rows, cols = pixels.max(axis=0, initial=0) + 2 * radius_px + 1
    rank_image = np.zeros(rows * cols, np.int32)
    indices = (pixels[:, 0] + radius_px) * cols + pixels[:, 1] + radius_px
    np.maximum.at(rank_image, indices, ranks)
    steps = np.arange(-radius_px, radius_px + 1)
    neighbour_offsets = (steps[:, None] * cols + steps).ravel()
    return np.asarray(rank_image[indices[:, None] + neighbour_offsets].max(axis=1) == ranks)
