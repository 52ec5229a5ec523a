"""Adam for one matrix, in the eigenbasis of the covariances of its recent gradients."""

import numpy as np

from paceloop_protocol.array_types import Floats

_STEPS_PER_AXIS_UPDATE = 100
_STEPS_PER_SAMPLE = 4
_WEIGHT_DECAY = 0.03


class PreconditionedAdam:
    """Optimizer of the float32 matrix `weights`, with decoupled weight decay."""

    def __init__(self, weights: Floats) -> None:
        self._weights, self._steps = weights, 0
        self._momentum, self._second_moment = np.zeros((2, *weights.shape), np.float32)
        self._covariances = [np.zeros((size, size), np.float32) for size in weights.shape]
        self._axes = [np.eye(size, dtype=np.float32) for size in weights.shape]

    def step(self, gradient: Floats, rate: float) -> None:
        """Update the weights in place, from `gradient` and the learning `rate`."""
        if self._steps % _STEPS_PER_SAMPLE == 0:
            for covariance, matrix in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance += 0.02 * (matrix @ matrix.T - covariance)
        if self._steps % _STEPS_PER_AXIS_UPDATE == 0:
            self._update_axes()
        self._steps += 1
        left, right = self._axes
        rotated = left.T @ gradient @ right
        self._momentum += 0.1 * (rotated - self._momentum)
        self._second_moment += max(0.02, 1 / self._steps) * (
            rotated * rotated + 1e-12 - self._second_moment
        )
        update = left @ (self._momentum / np.sqrt(self._second_moment)) @ right.T
        self._weights -= rate * (update + _WEIGHT_DECAY * self._weights)

    def _update_axes(self) -> None:
        left, right = (np.linalg.eigh(covariance)[1] for covariance in self._covariances)
        to_left, to_right = left.T @ self._axes[0], self._axes[1].T @ right
        self._momentum = to_left @ self._momentum @ to_right
        self._second_moment = to_left**2 @ self._second_moment @ to_right**2
        self._axes = [left, right]
