"""The gradients of a stage, and the readout of the whole-frame reservoir."""

import numpy as np
import pytest

from paceloop_controller.network.reservoir import Reservoir
from paceloop_controller.tips import load_finder
from paceloop_controller.tips.local.stage import compute_activations
from paceloop_controller.tips.whole_frame import compute_frame_features
from paceloop_tools.tips.datasets.factory import open_source
from paceloop_tools.tips.training.samples import Samples
from paceloop_tools.tips.training.stage_fit import compute_gradients
from paceloop_tools.tips.training.whole_frame import fit_whole_frame


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    matrices = [rng.normal(0, 0.5, shape) for shape in [(4, 5), (6, 3), (4, 4)]]
    batch = Samples(rng.normal(size=(20, 3)), rng.random((20, 4)))
    layers = tuple(Reservoir(matrix[:-1], bias=matrix[-1]) for matrix in matrices[:-1])

    def compute_loss():
        outputs = (
            compute_activations(layers, batch.features)[-1] @ matrices[-1][:-1] + matrices[-1][-1]
        )
        presence, along, across, chirality = (outputs - batch.targets).T
        position = 0.15 * np.sqrt(along**2 + across**2 + 0.15**2)
        return np.sum(presence**2 / 2 + batch.targets[:, 0] * (position + 0.1 * chirality**2 / 2))

    for matrix, gradient in zip(
        matrices, compute_gradients(layers, matrices[-1], batch), strict=True
    ):
        before, step = compute_loss(), rng.normal(0, 1e-7, matrix.shape)
        matrix += step
        assert compute_loss() - before == pytest.approx(np.sum(gradient * step), rel=1e-3)


def test_whole_frame_readout_is_ridge_solution_after_reload(tmp_path):
    sequence = open_source("bar").generate_sequence("single", np.random.default_rng(0), 30, 1)
    labels = [tips.scale_positions((128, 128), (16, 16)) for tips in sequence.labels]
    frames = sequence.frames[:, ::8, ::8]
    fit_whole_frame(frames, labels, "bar", np.random.default_rng(0)).to_file().save(tmp_path / "m")
    whole = load_finder(tmp_path / "m")
    features = compute_frame_features(
        whole.reservoir, whole.reservoir.create_zero_state(), frames
    ).astype(float)
    positions = [np.rint(tips.positions) @ [16, 1] for tips in labels]
    targets = np.array([np.isin(whole.tip_pixels, each) for each in positions])
    gram = features.T @ features + 0.1 * np.eye(features.shape[1])
    expected = np.linalg.solve(gram, features.T @ targets)
    np.testing.assert_allclose(whole.basis @ whole.mixing, expected, atol=1e-3)
    assert whole.find(frames[0]).positions.tolist() == np.rint(labels[0].positions).tolist()
