"""Random camera artefacts for training frames."""

import numpy as np

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.filters import resample_frame, smooth_frame
from paceloop_protocol.array_types import Bools, Floats

_MAX_ZOOM = 1.25
_MAX_CORRELATED_NOISE = 0.3  # before the blur


def add_noise(frame: Floats, deviation: float, rng: np.random.Generator) -> Floats:
    """Return `frame` plus Gaussian white noise with the standard deviation `deviation`."""
    return frame + np.float32(deviation) * rng.standard_normal(frame.shape, np.float32)


def augment_frame(
    frame: Floats, tips: Tips, noise: float, noise_unit: float, rng: np.random.Generator
) -> tuple[Floats, Tips]:
    """Return `frame` with white noise of σ = `noise` × `noise_unit`, and its `tips`.

    At random, the frame is also resampled, given correlated noise, or masked.
    """
    if rng.random() < 0.15:
        shape, frame = frame.shape, resample_frame(frame, _MAX_ZOOM ** rng.uniform(-1, 1))
        tips = tips.scale_positions(shape, frame.shape)
    if rng.random() < 0.05:
        white_noise = add_noise(
            np.zeros_like(frame), noise_unit * rng.uniform(0, _MAX_CORRELATED_NOISE), rng
        )
        frame = frame + smooth_frame(white_noise, rng.uniform(0.6, 1.5))
    if noise:
        frame = add_noise(frame, noise * noise_unit, rng)
    if rng.random() < 0.15:
        frame = np.where(_generate_tissue_mask(frame.shape, rng), frame, np.nan)
    return frame, tips


def generate_synthetic_wave(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Return a random target or plane wave of `shape`, sinusoidal to square, with values 0 to 1."""
    rows, cols = np.indices(shape)
    row, col = np.divide(shape, 2) + rng.normal(0, rng.choice([0.25, 10]), 2) * shape
    phase = 2 * np.pi * (np.hypot(rows - row, cols - col) / rng.uniform(12, 100) + rng.random())
    wave = np.tanh(rng.uniform(0.1, 2.5) ** 2 * (np.sin(phase) - rng.uniform(0, 0.7)))
    return np.asarray((wave - wave.min()) / (np.ptp(wave) + 1e-9), np.float32)


def _generate_tissue_mask(shape: tuple[int, ...], rng: np.random.Generator) -> Bools:
    """Return an ellipse or a rectangle, with a hole and dead pixels at random."""
    rows, cols = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    (row, col), (height, width) = rng.uniform(0.35, 0.65, 2), rng.uniform(0.3, 0.6, 2)
    row_distance, col_distance = np.abs(rows - row) / height, np.abs(cols - col) / width
    inside = (
        np.hypot(row_distance, col_distance)
        if rng.random() < 0.6
        else np.maximum(row_distance, col_distance)
    ) < 1
    hole = np.hypot(rows - rng.random(), cols - rng.random()) < rng.uniform(-0.1, 0.12)
    return np.asarray(inside & ~hole & (rng.random(shape) > rng.uniform(-0.03, 0.03)))
