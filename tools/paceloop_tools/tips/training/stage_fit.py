"""Fit one stage: initialise its layers, tune them, then solve the readout by ridge regression."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from paceloop_controller.network.reservoir import Reservoir
from paceloop_controller.tips.local.filter_bank import FeatureExtractor
from paceloop_controller.tips.local.stage import OUTPUT_COUNT, Stage, compute_activations
from paceloop_protocol.array_types import Floats
from paceloop_tools.tips.training.optimizer import PreconditionedAdam
from paceloop_tools.tips.training.samples import Samples
from paceloop_tools.training.regression.ridge import NormalEquations

_BATCH_SIZE = 1024
_VARIANCE_FLOOR = 1e-3
_RIDGE = 1e-5  # per sample
_RIDGE_SAMPLES = 150_000
_LEARNING_RATE = 1e-2
_HUBER_DELTA_PX = 0.15  # bounds the position gradient, so that noisy frames do not dominate
_LOSS_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.1], np.float32)


def fit_stage(
    extractor: FeatureExtractor,
    samples: Samples,
    units: tuple[int, ...],
    steps: int,
    rng: np.random.Generator,
) -> Stage:
    """Return a stage with layers of the widths `units`, fitted to `samples` of `extractor`.

    With `steps` = 0 the layers stay random, as in a classical reservoir.
    """
    mean, whitening = _compute_whitening(samples.features[:: len(samples.features) // 50_000 + 1])
    scaled = Samples(samples.features @ whitening, samples.targets)
    scaled.features[:] -= mean @ whitening
    matrices = [
        np.vstack([rng.normal(0, 0.7 / inputs**0.5, (inputs, width)), rng.normal(0, 0.5, width)])
        for inputs, width in pairwise((extractor.feature_count, *units))
    ]
    matrices = [
        each.astype(np.float32) for each in (*matrices, np.zeros((units[-1] + 1, OUTPUT_COUNT)))
    ]
    layers = tuple(Reservoir(matrix[:-1], bias=matrix[-1]) for matrix in matrices[:-1])

    optimizers = [PreconditionedAdam(matrix) for matrix in matrices]
    for step in range(steps):
        rows = rng.integers(len(scaled.features), size=_BATCH_SIZE)
        batch = Samples(scaled.features.take(rows, axis=0), scaled.targets.take(rows, axis=0))
        rate = _LEARNING_RATE * min((step + 1) / 50, 1 - step / steps)
        gradients = compute_gradients(layers, matrices[-1], batch)
        for optimizer, gradient in zip(optimizers, gradients, strict=True):
            optimizer.step(gradient, rate)

    readout = _solve_readout(layers, scaled, rng)
    first = whitening @ matrices[0][:-1]  # folds the whitening into the first layer
    unscaled = replace(layers[0], input_weights=first, bias=matrices[0][-1] - mean @ first)
    return Stage(extractor, (unscaled, *layers[1:]), readout)


def compute_gradients(
    layers: tuple[Reservoir, ...], readout: Floats, batch: Samples
) -> list[Floats]:
    """Return the gradients of the loss on `batch`, for each of `layers` and then for `readout`.

    The last row of each is the gradient of the bias.
    """
    states = compute_activations(layers, batch.features)
    error = states[-1] @ readout[:-1] + readout[-1] - batch.targets
    error[:, 1:3] /= np.hypot(np.hypot(error[:, 1], error[:, 2]) / _HUBER_DELTA_PX, 1)[:, None]
    error[:, 1:] *= batch.targets[:, :1]  # position and chirality are undefined far from a tip
    error *= _LOSS_WEIGHTS
    weights = [*(layer.input_weights for layer in layers), readout[:-1]]
    gradients = []
    for index in reversed(range(len(states))):
        gradients.append(np.vstack([states[index].T @ error, np.ones_like(error[:, 0]) @ error]))
        if index:
            error = error @ weights[index].T
            error *= 1 - states[index] ** 2
    return gradients[::-1]


def _compute_whitening(features: Floats) -> tuple[Floats, Floats]:
    """Return the mean of `features`, and a matrix that whitens them."""
    variances, axes = np.linalg.eigh(np.cov(features.T))
    matrix = axes / np.sqrt(variances + _VARIANCE_FLOOR)
    return features.mean(axis=0), matrix.astype(np.float32)


def _solve_readout(
    layers: tuple[Reservoir, ...], samples: Samples, rng: np.random.Generator
) -> Floats:
    inputs = layers[-1].units + 1
    presence, geometry = NormalEquations(inputs, 1), NormalEquations(inputs, OUTPUT_COUNT - 1)
    indices = rng.permutation(len(samples.features))[:_RIDGE_SAMPLES]
    for rows in np.array_split(indices, len(indices) // 4096 + 1):
        states = np.ones((len(rows), inputs), np.float32)
        states[:, :-1] = compute_activations(layers, samples.features[rows])[-1]
        targets = samples.targets[rows]
        presence.add(states, targets[:, :1])
        weight = targets[:, :1]
        is_near_tip = weight[:, 0] > 0
        geometry.add((states * weight)[is_near_tip], (targets[:, 1:] * weight)[is_near_tip])
    parts = [sums.solve_ridge(_RIDGE * len(indices)) for sums in (presence, geometry)]
    return np.hstack(parts).astype(np.float32)
