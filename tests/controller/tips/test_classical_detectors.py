"""The two-frame methods on analytic fields, the tracker, and the metrics."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_controller.tips import Tips
from paceloop_controller.tips.classical_detectors import find_jacobian_tips, find_phase_tips
from paceloop_controller.tips.tracker import Tracker
from paceloop_plant.reaction_diffusion.initial_phases import (
    create_plane_wave_phase,
    create_target_wave_phase,
)
from paceloop_tools.tips.datasets.sequence import MatchTolerance
from paceloop_tools.tips.evaluation.metrics import DetectionMetrics

SHAPE = (40, 52)
each_labeller = pytest.mark.parametrize(
    "label", [find_jacobian_tips, find_phase_tips], ids=["jacobian", "phase"]
)


def create_vortex(row, col, angle_rad):
    """A crest that points from (row, col) along `angle_rad`, which grows clockwise on screen."""
    rows, cols = np.indices(SHAPE)
    z = (cols - col + 1j * (rows - row)) * np.exp(-1j * angle_rad)
    return z.real / np.hypot(abs(z), 4)


def create_tips(*positions, chirality=None):
    count = len(positions)
    return Tips(np.reshape(positions, (-1, 2)), np.ones(count), np.array(chirality or [0] * count))


@each_labeller
@given(st.floats(10, 30), st.floats(10, 40), st.floats(0, 6), st.sampled_from([1, -1]))
def test_vortex_position_and_chirality_are_recovered(label, row, col, angle_rad, clockwise):
    tips = label(create_vortex(row, col, angle_rad), create_vortex(row, col, angle_rad - clockwise))
    assert tips.chirality.tolist() == [clockwise]
    np.testing.assert_allclose(tips.positions, [[row, col]], atol=0.1)


@each_labeller
@pytest.mark.parametrize(
    "phase",
    [create_plane_wave_phase(SHAPE, 17, 0.4), create_target_wave_phase(SHAPE, 21, 19.3, 24.8)],
)
def test_waves_without_a_spiral_have_no_tip(label, phase):
    assert not label(np.cos(phase), np.cos(phase + 1))


@each_labeller
def test_masked_pixels_have_no_tips(label):
    pair = np.array([create_vortex(20.3, 20.4, 1), create_vortex(20.3, 20.4, 0)])
    pair[:, :, 40:] = np.nan
    assert len(label(*pair)) == 1
    pair[:, :, 12:] = np.nan
    assert not label(*pair)


def test_track_survives_reordering_and_gap_but_not_jump():
    link = Tracker(max_jump_px=3, max_gap_frames=1).link_tips
    assert link(create_tips((0, 0), (20, 20))) == [0, 1]
    assert link(create_tips((21, 20), (1, 1))) == [1, 0]
    assert link(create_tips()) == []
    assert link(create_tips((2, 2), (30, 30))) == [0, 2]
    assert link(create_tips((21, 20))) == [3]


def test_opposite_chiralities_are_not_linked():
    link = Tracker().link_tips
    assert link(create_tips((0, 0), (0, 4), chirality=[1, -1])) == [0, 1]
    assert link(create_tips((0, 1), (0, 3), chirality=[-1, 1])) == [1, 0]


def test_tracker_memory_is_linear_in_tip_count():
    dense_tips, tracker = create_tips(*np.argwhere(np.ones((60, 60))) * 3.0), Tracker()
    first = tracker.link_tips(dense_tips)
    tracemalloc.start()
    second = tracker.link_tips(dense_tips)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert second == first
    assert peak_bytes < 4000 * len(dense_tips)  # all pairs would take 8 bytes × 3,600 for each


def test_label_matching_is_one_to_one():
    metrics = DetectionMetrics(MatchTolerance(1, "chebyshev", 5))
    actual = create_tips((10, 10.5), (10, 11), (20, 21.1), (1, 30))
    metrics.add_frame(actual, create_tips((10, 10), (20, 20), (38, 30)), SHAPE)
    assert (metrics.true_positives, metrics.false_positives, metrics.false_negatives) == (1, 2, 1)
    assert (metrics.f1, metrics.distance_error_px) == (0.4, 0.5)


def test_empty_detection_has_high_accuracy_and_zero_f1():
    metrics = DetectionMetrics(MatchTolerance(1, "chebyshev", 5))
    metrics.add_frame(create_tips(), create_tips((64, 64)), (128, 128))
    assert (round(metrics.accuracy_percent, 4), metrics.f1) == (99.9939, 0)
