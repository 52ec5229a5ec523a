"""Each design's connectivity on a small sheet, against an explicit matrix."""

from dataclasses import replace

import numpy as np
import pytest

from paceloop_protocol.errors import InputError
from paceloop_tools.training.designs import load_design
from paceloop_tools.training.designs.thesis import compute_principal_components

H, T = 1 / 2, 1 / 3


class ConstantGenerator:
    """A generator whose normal samples are all 1, so that a weight equals its scale."""

    def standard_normal(self, shape):
        return np.ones(shape)

    def __getattr__(self, name):
        return getattr(np.random.default_rng(0), name)


def build_heart_weights(rows, cols, wrap, **params):
    design = load_design("full-state", {"positive_sd": 0, "units_per_cell": 1} | params)
    return design.build_heart_weights(rows, cols, wrap, np.random.default_rng(0))


def move_to_sheet(data, rows, cols, wrap, injectors, sensors=None):
    """Return `data` with its leads replaced by those of a `rows` × `cols` sheet."""
    data = data.select_sensors(sensors or [(r, c) for r in range(rows) for c in range(cols)])
    limits = {"low": (0.0,) * len(injectors), "high": (60.0,) * len(injectors)}
    moved = replace(data.leads.injectors, positions=tuple(injectors), **limits)
    return replace(data, leads=replace(data.leads, injectors=moved, sheet=(rows, cols), wrap=wrap))


def test_voltages_link_to_themselves_and_both_ways_to_neighbours():
    assert build_heart_weights(2, 3, wrap=False, reach=1) == pytest.approx(
        np.array(
            [
                [1, H, 0, H, 0, 0],
                [H, 1, H, 0, H, 0],
                [0, H, 1, 0, 0, H],
                [H, 0, 0, 1, H, 0],
                [0, H, 0, H, 1, H],
                [0, 0, H, 0, H, 1],
            ]
        )
    )


def test_wrap_connects_last_row_to_first_only():
    assert build_heart_weights(4, 1, wrap=True, reach=1).tolist() == [
        [1, H, 0, 0],
        [H, 1, H, 0],
        [0, H, 1, H],
        [H, 0, H, 1],
    ]


def test_links_weaken_with_distance_across_the_wrap_too():
    assert build_heart_weights(5, 1, wrap=True, reach=2) == pytest.approx(
        np.array(
            [
                [1, H, T, 0, 0],
                [H, 1, H, T, 0],
                [T, H, 1, H, T],
                [T, T, H, 1, H],
                [H, T, T, H, 1],
            ]
        )
    )


def test_first_cell_has_the_sources_listed_in_the_thesis():
    sources = np.argwhere(build_heart_weights(40, 8, wrap=True, reach=2)[:, 0].reshape(40, 8)) + 1
    listed = [(1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (3, 1), (39, 1), (40, 1), (40, 2)]
    assert list(map(tuple, sources.tolist())) == listed


def test_units_connect_within_cells_and_voltages_between_cells():
    links = build_heart_weights(2, 1, wrap=False, units_per_cell=3)
    x = np.nan  # a random weight
    expected = np.array(
        [
            [1, x, x, H, 0, 0],
            [x, 1, x, 0, 0, 0],
            [x, x, 1, 0, 0, 0],
            [H, 0, 0, 1, x, x],
            [0, 0, 0, x, 1, x],
            [0, 0, 0, x, x, 1],
        ]
    )
    is_random = np.isnan(expected)
    assert links[~is_random].tolist() == expected[~is_random].tolist()
    assert len(set(links[is_random]) - {0}) == 12
    assert links[is_random].min() < 0 < links[is_random].max()


def test_sheet_reservoir_takes_only_sensors_and_drives_general_reservoir_one_way(scarred):
    data = move_to_sheet(scarred, 3, 1, False, [(0, 0)], sensors=[(2, 0), (0, 0)])
    params = {"units": 5, "units_per_cell": 2, "heart_input_sd": 0, "connectivity": 1}
    reservoir = load_design("full-state", params).build_network(data, 0).blocks[0].reservoir
    assert reservoir.input_weights[:, :6] == pytest.approx(
        np.array(
            [
                [0, 0, 0, 0, 0.2, 0],
                [0.2, 0, 0, 0, 0, 0],
                [0, 0, 0, 0, 0, 0],
                [0, 0, 0, 0, 0, 0],
            ]
        )
    )
    assert reservoir.input_weights[:, 6:].all()
    assert reservoir.weights[:6, 6:].all()
    assert not reservoir.weights[6:, :6].any()
    for part in (slice(6), slice(6, None)):
        assert abs(np.linalg.eigvals(reservoir.weights[part, part])).max() == pytest.approx(0.5)
    assert reservoir.leak[0:6:2] == pytest.approx([0.87] * 3)
    assert len({leak for leak in reservoir.leak[1:6:2] if 0.7 <= leak <= 0.9}) == 3


@pytest.mark.parametrize(
    ("wrap", "first"),
    [
        (False, [[1, H], [H, 0], [0, 0], [0, 0]]),
        (True, [[1, H], [H, 0], [0, 0], [H, 0]]),
    ],
)
def test_local_block_inputs_are_cells_within_reach(scarred, wrap, first):
    data = move_to_sheet(scarred, 4, 2, wrap, [(0, 0), (2, 1)])
    second = [[0, 0], [0, H], [H, 1], [0, H]]
    design = load_design("local", {"units": 3, "reach": 1, "input_scale": 0.4})
    blocks = design.blocks(design.create_task(data), ConstantGenerator())
    for block, near in zip(blocks, (first, second), strict=True):
        weights = np.zeros(16)
        weights[block.columns] = block.reservoir.input_weights[:, 0]
        assert weights.reshape(2, 4, 2).tolist() == [near, near]  # the sensors, then the goals


def test_components_enter_by_their_variance_and_the_readout_sees_every_cell(scarred):
    design = load_design("pca", {"units": 4000, "components": 3})
    block = design.build_network(scarred, 0).blocks[0]
    readings = [
        inputs[:, :320] for run in design.create_task(scarred).iter_runs() for inputs, _ in run
    ]
    mean, axes, variances = compute_principal_components(readings, 320, 3)
    for weights in np.split(block.reservoir.input_weights, 2):
        assert np.allclose(axes @ (axes.T @ weights), weights, atol=1e-6)
        scales = (axes.T @ weights).std(axis=1)
        assert scales == pytest.approx(0.08 * 2 * variances / variances[0], rel=0.05)
    at_mean = np.tile(mean, 2).astype(np.float32)[None]
    features = block.compute_features(at_mean)[0]
    assert abs(features[:4000]).max() < 1e-5
    assert features[4000:].tolist() == [*at_mean[0], 1]


def test_difference_modifier_adds_third_input(vdp):
    without, with_difference = (
        load_design("plain", {"units": 6, "difference": on}) for on in (False, True)
    )
    inputs, changed = (
        next(next(design.create_task(vdp).iter_runs()))[0] for design in (without, with_difference)
    )
    errors = inputs[:, 3:] - inputs[:, :2]
    assert np.allclose(changed, np.hstack([inputs[:, :3], errors]), atol=1e-6)
    before, after = (
        design.build_network(vdp, 0).blocks[0].reservoir.input_weights
        for design in (without, with_difference)
    )
    third = after[3:] - before[3:]
    assert np.allclose(changed @ after, inputs @ before + errors @ third, atol=1e-6)
    assert np.allclose(np.sort(third), np.sort(before[3:]), atol=1e-6)
    assert not np.allclose(third, before[3:])


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("deep", {}, "none of plain, pca, local, full-state"),
        ("plain", {"unit": 3}, "did you mean units"),
        ("plain", {"objective": "guess"}, "objective .*should be one of inverse"),
        ("plain", {"units": 0}, "units"),
        ("plain", {"leak": [0.9, 0.1]}, "lowest, highest"),
        ("plain", {"ridge": float("nan")}, "ridge"),
        ("pca", {"units": 5000, "squared": True}, "10,641 features for one readout"),
    ],
)
def test_invalid_hyperparameters_are_refused(scarred, name, params, message):
    with pytest.raises(InputError, match=message):
        load_design(name, params).build_network(scarred, 0)
