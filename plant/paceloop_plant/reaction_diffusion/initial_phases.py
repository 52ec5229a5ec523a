"""Phase maps, in radians, for initial conditions."""

from collections.abc import Iterable

import numpy as np

from paceloop_protocol.array_types import Floats

Shape = tuple[int, int]
Core = tuple[float, float, int]  # row, col, charge


def create_spiral_phase(shape: Shape, cores: Iterable[Core]) -> Floats:
    """Return a map of `shape`: the sum of the polar angles about `cores`, times their charges."""
    rows, cols = np.indices(shape)
    phase = np.zeros(shape)
    for row, col, charge in cores:
        phase += charge * np.arctan2(rows - row, cols - col)
    return phase


def create_plane_wave_phase(shape: Shape, wavelength_px: float, heading_rad: float) -> Floats:
    """Return a map of `shape` that gains 2π per `wavelength_px` in the direction `heading_rad`."""
    rows, cols = np.indices(shape)
    distance: Floats = rows * np.sin(heading_rad) + cols * np.cos(heading_rad)
    return 2 * np.pi * distance / wavelength_px


def create_target_wave_phase(shape: Shape, wavelength_px: float, row: float, col: float) -> Floats:
    """Return concentric waves about (`row`, `col`). Negating `wavelength_px` reverses them."""
    rows, cols = np.indices(shape)
    radius: Floats = np.hypot(rows - row, cols - col)
    return 2 * np.pi * radius / wavelength_px
