"""Infer whether time is the first or the last axis of an array. The middle axis is space."""

import numpy as np
from scipy import ndimage

from paceloop_controller.tips.filters import has_pattern
from paceloop_protocol.array_types import Floats

_STATIC_FRACTION = 0.8  # of the variance
_SAME_SLOPE, _DIFFERENT_SLOPE = 1.6, 1.7  # ratios of root-mean-square differences
_MIN_CORRELATION, _CORRELATION_MARGIN = 0.8, 0.05


def infer_time_axes(block: Floats, shape: tuple[int, ...]) -> set[int]:
    """Return the possible time axes (0, 2), from a crop `block` of an array of `shape`."""
    block = block.astype(float)
    is_finite = np.isfinite(block)
    if not is_finite.any() or not np.nanvar(block):
        return set()
    # A mask, or the image of the tissue, is constant over time.
    if (mask_axes := _find_static_axes(is_finite.astype(float))) in ([0], [2]):
        return set(mask_axes)
    static_axes = _find_static_axes(np.where(is_finite, block, np.nanmean(block)))
    if static_axes == [0]:
        return {0}
    if static_axes == [2]:  # so is a plane wave along its front, but it leaves only noise
        residual = block - block.mean(axis=2, keepdims=True)
        if not has_pattern(residual[:, :, residual.shape[2] // 2]):
            return {0}
        return {2} if set(_compare_slopes(residual)) == {2} or shape[0] == shape[1] else {0, 2}
    votes = _compare_slopes(block)
    if len(votes) < 2 and shape[0] != shape[1] == shape[2]:  # most sensors are square
        return {0}
    if shape[0] == shape[1] != shape[2] and not votes:
        return {0, 2}
    return set(votes)


def _find_static_axes(block: Floats) -> list[int]:
    limit = _STATIC_FRACTION * block.var()
    return [axis for axis in range(3) if block.mean(axis=axis).var() > limit]


def _compare_slopes(block: Floats) -> list[int]:
    """Return up to two votes for the time axis."""
    slopes = np.abs(np.gradient(ndimage.gaussian_filter(block, 0.7))).reshape(3, -1)
    slopes = slopes[:, np.isfinite(slopes).all(axis=0)]
    if not slopes.size or not slopes.std(axis=1).all():
        return []
    rms = np.sqrt(np.mean(slopes**2, axis=1))
    ratios = np.maximum(rms / rms[1], rms[1] / rms)
    slopes /= rms[:, None]
    # A wave of speed c obeys |du/dt| = c |grad u|, which holds for no other axis.
    correlations = {
        axis: np.corrcoef(slopes[axis], np.hypot(slopes[1], slopes[2 - axis]))[0, 1]
        for axis in (0, 2)
    }
    votes = []
    for axis, other in ((0, 2), (2, 0)):
        if ratios[axis] > _DIFFERENT_SLOPE * ratios[other] and ratios[other] < _SAME_SLOPE:
            votes.append(axis)  # the two axes of space have similar slopes
        if correlations[axis] > max(correlations[other] + _CORRELATION_MARGIN, _MIN_CORRELATION):
            votes.append(axis)
    return votes
