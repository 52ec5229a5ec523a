"""Filters for frames in which NaN marks the pixels outside the tissue."""

import numpy as np
from scipy import ndimage

from paceloop_protocol.array_types import Bools, Floats

_MIN_PATTERN_FRACTION = 0.05  # of the variance


def compute_interior_mask(tissue: Bools, border_px: int) -> Bools:
    """Return the pixels of `tissue` that are more than `border_px` from its boundary."""
    interior: Bools = ndimage.minimum_filter(tissue, 2 * border_px + 1, mode="constant")
    return interior


def smooth_frame(frame: Floats, sigma_px: float) -> Floats:
    """Return `frame` blurred by a Gaussian of `sigma_px`, ignoring and preserving NaN pixels."""
    if not sigma_px:
        return frame
    tissue = np.isfinite(frame)
    total = ndimage.gaussian_filter(np.where(tissue, frame, 0), sigma_px)
    weight = ndimage.gaussian_filter(tissue.astype(frame.dtype), sigma_px)
    blurred: Floats = total / np.where(tissue, weight, np.nan)
    return blurred


def resample_frame(frame: Floats, zoom: float) -> Floats:
    """Return `frame` with `zoom` times as many pixels per side, ignoring NaN pixels.

    The kernel is triangular, and widens when downsampling so that it averages noise.
    """
    if zoom == 1:
        return frame
    row_matrix, col_matrix = (
        _build_resampling_matrix(length, zoom).astype(frame.dtype) for length in frame.shape
    )
    tissue = np.isfinite(frame)
    total: Floats = row_matrix @ np.where(tissue, frame, 0) @ col_matrix.T
    if tissue.all():
        return total
    weight = row_matrix @ tissue.astype(frame.dtype) @ col_matrix.T
    return np.asarray(total / np.where(weight > 0.5, weight, np.nan))


def _build_resampling_matrix(length: int, zoom: float) -> Floats:
    new_length = max(round(length * zoom), 1)
    step = length / new_length
    centres = (np.arange(new_length) + 0.5) * step - 0.5
    weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(length)) / max(step, 1), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def has_pattern(frame: Floats) -> bool:
    """Return whether adjacent pixels of `frame` correlate. False if it is flat or white noise."""
    values = frame[np.isfinite(frame)]
    if not len(values):
        return False
    noise_correlation = 4 / np.sqrt(len(values))  # four standard errors
    return bool(
        compute_semivariance(frame, 1)
        < (1 - max(_MIN_PATTERN_FRACTION, noise_correlation)) * values.var()
    )


def compute_semivariance(levels: Floats, lag: int) -> float:
    """Return half the mean squared difference of `levels` at `lag` px, over both axes."""
    differences = np.concatenate(
        [(image[lag:] - image[:-lag]).ravel() for image in (levels, levels.T)]
    )
    differences = differences[np.isfinite(differences)]
    return float(differences @ differences) / (2 * len(differences)) if len(differences) else np.nan
