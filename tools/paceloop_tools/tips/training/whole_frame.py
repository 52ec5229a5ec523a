"""Train the whole-frame reservoir by the published method."""

import numpy as np
from scipy import linalg

from paceloop_controller.tips.detections import Tips, round_to_pixels
from paceloop_controller.tips.whole_frame import WholeFrameFinder, compute_frame_features
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.reservoir_factory import create_reservoir

TRAINING_FRAMES = 1000
TEST_FRAMES = 100
_UNITS = 300
_CONNECTIVITY = 0.02
_SPECTRAL_RADIUS = 0.9
_LEAK = 0.5
_RIDGE = 0.1


def fit_whole_frame(
    frames: Floats, labels: list[Tips], system: str, rng: np.random.Generator
) -> WholeFrameFinder:
    """Return a finder fitted to consecutive `frames` of `system`, in its state after the last.

    Raises InputError if `labels` has no tip.
    """
    count, rows, cols = frames.shape
    indices = [round_to_pixels(tips.positions, (rows, cols)) @ [cols, 1] for tips in labels]
    tip_pixels = np.unique(np.concatenate(indices)).astype(int)
    if not len(tip_pixels):
        raise InputError(f"{system}: no spiral in {count} frames, so there is nothing to learn")
    targets = np.array([np.isin(tip_pixels, each) for each in indices], np.float32)

    inputs = rng.uniform(-1, 1, (rows * cols, _UNITS)).astype(np.float32)
    leak, bias = np.full(_UNITS, _LEAK), inputs.sum(axis=0)  # the bias adds ξ = 1 to every pixel
    reservoir = create_reservoir(
        inputs,
        rng,
        connectivity=_CONNECTIVITY,
        spectral_radius=_SPECTRAL_RADIUS,
        leak=leak,
        bias=bias,
    )
    state = reservoir.create_zero_state()
    features = compute_frame_features(reservoir, state, frames)
    # The ridge solution lies in the span of the training rows. Solving there gives the same
    # readout from a matrix of frames², not pixels².
    basis, coordinates = linalg.qr(features.T, mode="economic", overwrite_a=True)
    sums = NormalEquations(len(coordinates), len(tip_pixels))
    sums.add(coordinates.T, targets)
    mixing = sums.solve_ridge(_RIDGE).astype(np.float32)
    if len(tip_pixels) < len(mixing):  # then the product is the smaller form
        basis, mixing = basis @ mixing, np.eye(len(tip_pixels), dtype=np.float32)
    finder = WholeFrameFinder(reservoir, (rows, cols), tip_pixels, basis, mixing, system)
    finder.state = state
    return finder
