"""Ridge regression from streamed normal equations: memory does not grow with the data."""

import numpy as np
from scipy import linalg

from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError


class SingularError(InputError):
    """The regularised Gram matrix is not numerically positive definite."""


class NormalEquations:
    """XᵀX and XᵀY, summed in float64 over blocks of samples."""

    def __init__(self, features: int, outputs: int) -> None:
        self.gram = np.zeros((features, features), order="F")  # the lower triangle only
        self.moments = np.zeros((features, outputs))
        self.sample_count = 0

    def add(self, features: Floats, targets: Floats) -> None:
        """Add `features` (samples, features) and their `targets` (samples, outputs)."""
        if not len(features):
            return
        # The transpose of a C array is a Fortran array, which BLAS takes without a copy.
        columns = np.ascontiguousarray(features, np.float64).T
        linalg.blas.dsyrk(1.0, columns, beta=1.0, c=self.gram, lower=True, overwrite_c=True)
        self.moments += columns @ targets.astype(np.float64)
        self.sample_count += len(features)

    def solve_ridge(self, ridge: float | Floats) -> Floats:
        """Return the readout (XᵀX + ridge·I)⁻¹ XᵀY, (features, outputs), leaving the sums intact.

        `ridge` is a scalar or one value per feature. Raises `SingularError` if it is too small.
        """
        regularised = self.gram.copy(order="F")
        regularised[np.diag_indices_from(regularised)] += ridge
        try:
            factor = linalg.cho_factor(regularised, lower=True, overwrite_a=True)
        except linalg.LinAlgError:
            raise SingularError(
                f"ridge = {np.max(ridge):g} is too small for these features, which are nearly "
                "dependent; raise it"
            ) from None
        readout: Floats = linalg.cho_solve(factor, self.moments)
        return readout
