"""Ridge regression for an output whose sign decides, and whose value matters only near zero."""

import numpy as np
from scipy.optimize import minimize_scalar

from paceloop_protocol.array_types import Floats
from paceloop_tools.training.regression.ridge import NormalEquations

_NEWTON_ITERATIONS = 30
_TOLERANCE = 1e-5  # of the cost, in one iteration


def compute_bounds(expected: Floats, band: float) -> tuple[Floats, Floats]:
    """Return the lowest and highest outputs that have no error. A NaN target allows any."""
    is_free = np.isnan(expected)
    low = np.where(is_free | (expected < -band), -np.inf, np.minimum(expected, band))
    high = np.where(is_free | (expected > band), np.inf, np.maximum(expected, -band))
    return low, high


def fit_within_band(features: Floats, expected: Floats, band: float, ridge: float) -> Floats:
    """Return the weights of a fit in which a target beyond ±`band` is an inequality constraint.

    Only the values near zero time a pulse, so this concentrates the accuracy there.
    """
    low, high = compute_bounds(expected, band)
    weights = np.zeros(features.shape[1])
    outputs, cost = np.zeros(len(expected)), np.inf

    def compute_cost(step_size: float, step: Floats, change: Floats) -> float:
        trial = outputs + step_size * change
        errors, candidate = trial - trial.clip(low, high), weights + step_size * step
        return float(errors @ errors + ridge * candidate @ candidate)

    for _ in range(_NEWTON_ITERATIONS):  # Newton's method, with a line search
        targets, equations = outputs.clip(low, high), NormalEquations(len(weights), 1)
        in_error = np.flatnonzero((outputs <= low) | (outputs >= high))
        for rows in np.array_split(in_error, len(in_error) // 10_000 + 1):
            equations.add(features[rows], targets[rows, None])
        step = equations.solve_ridge(ridge)[:, 0] - weights
        change = features @ step.astype(np.float32)
        best = minimize_scalar(compute_cost, bounds=(0, 1.5), args=(step, change))
        weights += best.x * step
        outputs += best.x * change
        if best.fun > (1 - _TOLERANCE) * cost:
            break
        cost = best.fun
    return weights
