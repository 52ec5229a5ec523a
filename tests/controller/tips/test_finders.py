"""The local finder on held-out runs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.spatial.distance import cdist

from paceloop_controller.model_file import ModelFile
from paceloop_controller.tips import load_finder
from paceloop_controller.tips.local.calibration import calibrate_finder
from paceloop_controller.tips.local.stage import TipPredictions
from paceloop_protocol.errors import InputError

pytestmark = pytest.mark.slow  # the `finder` fixture trains a model


def assert_same_positions(positions, expected, within_px):
    assert len(positions) == len(expected) > 0
    assert cdist(expected, positions).min(axis=1).max() < within_px


def test_training_reports_held_out_scores(learned):
    assert learned["f1"] > 0.9
    assert learned["f1_noise_0.1"] > 0.9
    assert learned["false_tips"]["found"] < learned["false_tips"]["frames"] / 10


def test_single_frame_gives_position_and_chirality(finder, pair):
    for frame, labels in zip(pair.frames, pair.labels, strict=True):
        tips = finder.find(frame)
        assert_same_positions(tips.positions, labels.positions, 1)
        nearest = cdist(tips.positions, labels.positions).argmin(axis=1)
        assert tips.chirality.tolist() == labels.chirality[nearest].tolist()


@settings(max_examples=20)
@given(st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_finder_is_invariant_to_scale_and_offset(finder, pair, exponent, offset):
    frame = pair.frames[0].astype(float)
    tips = finder.find((frame + offset) * 10**exponent)
    assert_same_positions(tips.positions, finder.find(frame).positions, 0.05)


def test_reflection_transposes_positions_and_negates_chirality(finder, pair):
    tips, mirrored = finder.find(pair.frames[0]), finder.find(pair.frames[0].T)
    np.testing.assert_allclose(mirrored.positions[:, ::-1], tips.positions, atol=0.01)
    assert mirrored.chirality.tolist() == (-tips.chirality).tolist()


@pytest.mark.parametrize(
    ("row", "presence", "is_reported"), [(1, 0.8, False), (1, 0.95, True), (2, 0.8, True)]
)
def test_edge_tip_needs_higher_confidence(finder, pair, row, presence, is_reported):
    class ConstantStage:
        def predict_tips(self, normalized, pixels):
            each = np.ones(len(pixels))
            return TipPredictions(presence * each, np.outer(each, [row, 40]), each)

    constant_finder = replace(finder, for_clean=ConstantStage(), for_noisy=ConstantStage())
    assert constant_finder.find(pair.frames[0]).positions.tolist() == [[row, 40]] * is_reported


def test_masked_tip_is_not_reported(finder, pair):
    frame, positions = pair.frames[0].copy(), pair.labels[0].positions
    frame[:, int(positions[:, 1].mean()) :] = np.nan
    frame[::9, ::11] = np.nan  # dead pixels
    assert_same_positions(finder.find(frame).positions, positions[[positions[:, 1].argmin()]], 1)


@pytest.mark.parametrize("value", [0.0, -85.0, np.nan, np.inf])
def test_flat_or_empty_frame_has_no_tips(finder, value):
    assert not finder.find(np.full((30, 40), value))


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_arbitrary_frame_gives_tips_in_bounds(finder, frame):
    tips = finder.find(frame)
    assert ((tips.positions >= 0) & (tips.positions <= np.subtract(frame.shape, 1))).all()
    assert ((tips.confidence > 0) & (tips.confidence <= 1)).all()


@pytest.mark.parametrize("zoom", [0.5, 3])
def test_calibration_resamples_and_warns(finder, pair, zoom):
    frames = [ndimage.zoom(each, zoom, grid_mode=True, mode="nearest") for each in pair.frames[:3]]
    calibrated, [note] = calibrate_finder(finder, frames)
    assert "resampled" in note
    expected = (pair.labels[0].positions + 0.5) * zoom - 0.5
    assert_same_positions(calibrated.find(frames[0]).positions, expected, 1.5 * zoom)


def test_calibration_negates_inverted_movie(finder, pair):
    calibrated, [note] = calibrate_finder(finder, -pair.frames[:3])
    assert "negated" in note
    assert_same_positions(calibrated.find(-pair.frames[0]).positions, pair.labels[0].positions, 1)


def test_corrupt_model_error_names_file(finder, tmp_path):
    file, path = finder.to_file(), tmp_path / "bad.npz"
    for damaged, message in [
        (ModelFile("network", {}, {}), "kind = 'network' is not a tip model"),
        (replace(file, arrays={}), "screen_layer_0"),
        (replace(file, arrays=file.arrays | {"screen_readout": np.ones((3, 4))}), "shape"),
        (replace(file, settings=file.settings | {"size_px": 0}), "size_px = 0"),
    ]:
        damaged.save(path)
        with pytest.raises(InputError, match=f"bad.npz.*{message}"):
            load_finder(path)
