"""The Jacobian and phase methods.

Each needs a second field that lags the first: an earlier frame or a recovery variable. NaN marks
pixels outside the tissue.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.filters import compute_interior_mask
from paceloop_controller.tips.peaks import find_peaks, refine_peak_positions, suppress_non_maxima
from paceloop_protocol.array_types import Bools, Floats, Ints

BORDER_PX = 5
_MIN_PEAK_FRACTION = 0.5
# These two thresholds reject waves without a tip, whose isolines are nearly parallel.
_MIN_SLOPE_FRACTION = 0.05  # of the squared maximum slope
_MIN_CROSSING_SINE = 0.3
_SIDE_LOBE_PX = 12  # a sharp front gives a second, lower peak of the same sign within this distance


def find_jacobian_tips(field: Floats, lagging: Floats) -> Tips:
    """Return the peaks of |u_x v_y − u_y v_x|, with u = `field` and v = `lagging`.

    Peaks within `BORDER_PX` of an edge are omitted. Confidence is relative to the highest peak.
    """
    (u_y, u_x), (v_y, v_x) = np.array([np.gradient(field), np.gradient(lagging)])
    # The slight blur keeps the grid from moving a peak along its ridge.
    determinant = ndimage.gaussian_filter(np.nan_to_num(u_y * v_x - u_x * v_y), 0.6)
    heights = np.abs(determinant)
    interior = compute_interior_mask(np.isfinite(field + lagging), BORDER_PX)
    if not interior.any():
        return Tips.create_empty()
    max_height, slope = heights[interior].max(), np.hypot(u_x, u_y)
    threshold = max(
        _MIN_PEAK_FRACTION * max_height, _MIN_SLOPE_FRACTION * slope[interior].max() ** 2
    )
    peaks = find_peaks(heights, threshold, 2)
    indices = tuple(peaks.T)
    is_transversal = heights[indices] > _MIN_CROSSING_SINE * slope[indices] * np.hypot(
        v_x[indices], v_y[indices]
    )
    peaks = peaks[is_transversal & interior[indices]]
    signed = determinant[tuple(peaks.T)]
    is_kept = np.zeros(len(peaks), bool)
    for same_sign in (signed > 0, signed < 0):
        is_kept[same_sign] = suppress_non_maxima(
            peaks[same_sign], np.abs(signed[same_sign]), _SIDE_LOBE_PX
        )
    return Tips(
        refine_peak_positions(heights, peaks),
        np.abs(signed) / max_height,
        np.sign(signed).astype(int),
    )[is_kept]


def find_phase_tips(field: Floats, lagging: Floats, centre: tuple[float, float] = (0, 0)) -> Tips:
    """Return the 2×2 plaquettes around which the phase of (`field`, `lagging`) winds by ±2π.

    The phase is measured about `centre`. A tip lies where both bilinear interpolants equal it.
    """
    u, v = field - centre[0], lagging - centre[1]
    rows, cols = np.divmod(
        np.flatnonzero(_find_sign_changes(u) & _find_sign_changes(v)), field.shape[1] - 1
    )
    indices = (np.add.outer([0, 1, 1, 0], rows), np.add.outer([0, 0, 1, 1], cols))
    corners = u[indices].astype(float) + 1j * v[indices]
    winding = _compute_winding_numbers(corners)
    has_tip = winding != 0
    rows, cols, winding = rows[has_tip], cols[has_tip], winding[has_tip]
    top_left, bottom_left, bottom_right, top_right = corners[:, has_tip]
    along_row, along_col = bottom_left - top_left, top_right - top_left
    cross_term = bottom_right - top_left - along_row - along_col
    y, x = np.full((2, len(rows)), 0.5)
    for _ in range(4):  # Newton's method on the bilinear patch
        value = top_left + along_row * y + along_col * x + cross_term * x * y
        slope_y, slope_x = along_row + cross_term * x, along_col + cross_term * y
        determinant = (slope_y.conj() * slope_x).imag
        determinant[determinant == 0] = np.inf
        y = np.clip(y - (value.conj() * slope_x).imag / determinant, 0, 1)
        x = np.clip(x - (slope_y.conj() * value).imag / determinant, 0, 1)
    positions = np.column_stack([rows + y, cols + x])
    return Tips(positions, np.ones(len(rows)), winding)


def _compute_winding_numbers(corners: NDArray[np.complex128]) -> Ints:
    """Count the signed crossings of the positive real axis.

    Unlike a sum of angles, this assigns a tip that lies exactly on an edge to only one plaquette.
    Integer pixel values can produce such tips.
    """
    following = np.roll(corners, -1, axis=0)
    rises = (following.imag >= 0).astype(int) - (corners.imag >= 0)
    is_positive_side = rises * (corners.real * following.imag - corners.imag * following.real) >= 0
    return np.asarray((rises * is_positive_side).sum(axis=0) * np.isfinite(corners).all(axis=0))


def _find_sign_changes(levels: Floats) -> Bools:
    """Return the plaquettes with corners of both signs. Only these can contain a tip."""
    above = levels >= 0
    first = above[:-1, :-1]
    has_sign_change: Bools = (
        (first ^ above[1:, :-1]) | (first ^ above[:-1, 1:]) | (first ^ above[1:, 1:])
    )
    return has_sign_change
