"""Normal equations summed in integers, at four times the rate of float64.

Features rounded to 16 bits would be too coarse, since a readout depends on small differences
between units. But a few directions B carry nearly all of the features' energy. So each sample, with
its targets, is decomposed as c B + r. The coordinates c and the small residual r are rounded, their
products are summed exactly, and the decomposition is inverted in float64. The error of each sample
is about 1/4000 of its residual.
"""

import numpy as np
from scipy.linalg import blas

from paceloop_controller.kernels.int16_gemm import PANEL_COLUMNS, TILE_ROWS
from paceloop_controller.kernels.ir_builder import round_up
from paceloop_protocol.array_types import Floats
from paceloop_protocol.runtime.aligned_arrays import allocate_aligned
from paceloop_tools.training.regression import gram_kernels
from paceloop_tools.training.regression.ridge import NormalEquations

_DIRECTIONS = 24
_COLUMN_NORM = 32_000  # so each entry fits in 16 bits, and each sum of products in 32
_MIN_ENERGY = 1e-30  # gives a column of zeros a finite scale


class QuantizedGramAccumulator:
    """Write samples into `rows`, the features and then the targets, and call `add`."""

    def __init__(self, features: int, outputs: int, max_samples: int) -> None:
        self._features, self._width = features, features + outputs
        size = round_up(self._width + _DIRECTIONS, PANEL_COLUMNS)
        count, padded_rank = round_up(max_samples, TILE_ROWS), round_up(_DIRECTIONS, PANEL_COLUMNS)
        self._coordinates = slice(self._width, self._width + _DIRECTIONS)
        self.rows = allocate_aligned((count, size), np.float32)
        self._basis = allocate_aligned((_DIRECTIONS, size), np.float32)
        self._transposed = allocate_aligned((size, padded_rank), np.float32)
        self._gram = allocate_aligned((size, size), np.float64)  # the upper triangle, for [r, c]
        self._scales = np.ones(size, np.float32)  # from a column to its integers
        self._max_residual_ratio = 0.0  # above it, the directions are recomputed
        panel_shape = size // PANEL_COLUMNS, count // 2, PANEL_COLUMNS, 2
        self._panels = allocate_aligned(panel_shape, np.int16)

    def add(self, samples: int) -> None:
        """Accumulate and overwrite the first `samples` of `rows`; `ValueError` if out of range."""
        if not 1 <= samples <= len(self.rows):
            raise ValueError(f"samples = {samples} should be from 1 to {len(self.rows)}")
        rows = self.rows[: round_up(samples, TILE_ROWS)]
        rows[:, self._width :], rows[samples:] = 0, 0
        if self._split_rows(rows) > self._max_residual_ratio:
            gram_kernels.subtract_projection(rows, -rows[:, self._coordinates], self._basis)
            rows[:, self._coordinates] = 0
            self._restore_gram()
            self._basis[:] = _compute_principal_directions(rows)
            self._transposed[:, :_DIRECTIONS] = self._basis.T
            # The threshold at least doubles, which bounds the number of recomputations.
            ratio = self._split_rows(rows)
            self._max_residual_ratio = max(10 * ratio, 2 * self._max_residual_ratio)
        gram_kernels.add_gram(rows, self._scales, self._panels, self._gram)

    def get_equations(self) -> NormalEquations:
        """Return the normal equations of all samples, without their `sample_count`."""
        self._restore_gram()
        features, width = self._features, self._width
        equations = NormalEquations(features, width - features)
        equations.gram[:] = self._gram[:features, :features].T
        equations.moments[:] = self._gram[:features, features:width]
        return equations

    def _split_rows(self, rows: Floats) -> float:
        """Decompose `rows` into [r, c] in place, and return the energy of r over that of c."""
        coordinates = gram_kernels.project_rows(rows, self._transposed)[:, :_DIRECTIONS]
        energies = np.square(coordinates).sum(axis=0) + _MIN_ENERGY
        scales = _COLUMN_NORM / np.sqrt(energies)
        coordinates = np.rint(coordinates * scales) / scales  # so r absorbs the rounding error
        residuals = gram_kernels.subtract_projection(rows, coordinates, self._basis) + _MIN_ENERGY
        self._scales[:] = _COLUMN_NORM / np.sqrt(residuals)
        rows[:, self._coordinates], self._scales[self._coordinates] = coordinates, scales
        return float(residuals.sum()) / float(energies.sum())

    def _restore_gram(self) -> None:
        """xᵀx = rᵀr + H B + (H B)ᵀ, with H = rᵀc + ½ Bᵀ cᵀc."""
        basis, columns = self._basis.astype(float), self._gram[:, self._coordinates]
        upper = np.triu(columns[self._coordinates])
        half = columns + basis.T @ (upper + np.triu(upper, 1).T) / 2
        blas.dsyr2k(1.0, half, basis.T, 1.0, self._gram.T, lower=True, overwrite_c=True)
        columns[:] = 0


def _compute_principal_directions(rows: Floats) -> Floats:
    """Return an orthonormal basis, as rows, from two rounds of subspace iteration."""
    directions = np.linalg.qr(rows[np.linspace(0, len(rows) - 1, _DIRECTIONS, dtype=int)].T).Q
    for _ in range(2):
        directions = np.linalg.qr(rows.T @ (rows @ directions)).Q
    return np.ascontiguousarray(directions.T)
