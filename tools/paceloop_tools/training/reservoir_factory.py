"""Construction of random reservoirs."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from paceloop_controller.kernels.update import WEIGHT_LEVELS
from paceloop_controller.network.reservoir import Reservoir
from paceloop_protocol.array_types import Floats

_LINEAR_GAIN = 0.02  # tanh is linear to within 0.02% this close to 0


def create_reservoir(
    input_weights: Floats,
    rng: np.random.Generator,
    *,
    connectivity: float,
    spectral_radius: float,
    leak: Floats | tuple[float, float] | None = None,
    bias: Floats | None = None,
    quantized: bool = False,
) -> Reservoir:
    """Return a float32 reservoir with `input_weights` (inputs, units) and random recurrence.

    `connectivity`, `spectral_radius` and `quantized` are those of `create_random_weights`.
    `leak` and `bias` have one value per unit. A tuple `leak` is a range to sample uniformly.
    """
    units = input_weights.shape[1]
    weights = create_random_weights(rng, units, connectivity, spectral_radius, quantized)
    leaks = rng.uniform(leak[0], leak[1], units) if isinstance(leak, tuple) else leak
    leak, bias = (None if v is None else np.array(v, np.float32) for v in (leaks, bias))
    return Reservoir(np.ascontiguousarray(input_weights, np.float32), weights, leak, bias)


def create_delay_line(input_count: int, tap_count: int) -> Reservoir:
    """Return a linear reservoir whose state is the last `tap_count` inputs."""
    units = input_count * tap_count
    first = np.eye(input_count, units, dtype=np.float32) * np.float32(_LINEAR_GAIN)
    return Reservoir(first, np.eye(units, k=input_count, dtype=np.float32))


def create_random_weights(
    rng: np.random.Generator,
    units: int,
    connectivity: float,
    spectral_radius: float,
    quantized: bool = False,
) -> Floats | None:
    """Return a (units, units) matrix with `spectral_radius`, or None if that is 0.

    Each entry is uniformly distributed with probability `connectivity`, and otherwise zero.
    `quantized` makes the entries multiples of one step, so that the faster int8 kernel applies.
    """
    if not spectral_radius:
        return None
    weights = rng.uniform(-1, 1, (units, units)) * (rng.random((units, units)) < connectivity)
    return scale_to_spectral_radius(
        np.rint(weights * WEIGHT_LEVELS) if quantized else weights, spectral_radius
    )


def scale_to_spectral_radius(weights: Floats, spectral_radius: float) -> Floats | None:
    """Return `weights` scaled to `spectral_radius` as float32, or None if either radius is 0."""
    if not spectral_radius or not (radius := compute_spectral_radius(weights)):
        return None
    return (weights * (spectral_radius / radius)).astype(np.float32)


def compute_spectral_radius(weights: Floats) -> float:
    """Return the largest eigenvalue magnitude of the square matrix `weights`.

    Above 300 rows it is estimated with ARPACK, to a relative tolerance of 1e-4.
    """
    if len(weights) <= 300:
        return float(np.abs(np.linalg.eigvals(weights)).max())
    # The spectrum fills a disc, so with k = 1 ARPACK may converge to a slightly smaller eigenvalue.
    start = np.ones(len(weights))
    operator = sparse.csr_array(weights) if np.mean(weights != 0) < 0.05 else weights
    values = linalg.eigs(operator, 6, ncv=60, v0=start, tol=1e-4, return_eigenvectors=False)
    return float(np.abs(values).max())
