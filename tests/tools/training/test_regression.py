"""Streaming, lanes and segments must not change what a direct solve gives."""

import tracemalloc
from itertools import starmap
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_controller.kernels.int16_gemm import PANEL_COLUMNS, TILE_ROWS
from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.reservoir import CascadeReservoir, Reservoir
from paceloop_protocol.errors import InputError
from paceloop_tools.training.designs.thesis import compute_principal_components
from paceloop_tools.training.regression import batches, gram_kernels, readouts
from paceloop_tools.training.regression.quantized_gram import QuantizedGramAccumulator
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.reservoir_factory import create_random_weights

SEEDS = st.integers(0, 2**32)
CUTS = st.lists(st.integers(0, 60), max_size=6).map(sorted)


def solve_ridge_directly(features, targets, ridge):
    """Least squares on the samples themselves, with a row for each penalty."""
    penalties = np.diag(np.sqrt(np.broadcast_to(ridge, features.shape[1])))
    zeros = np.zeros((len(penalties), targets.shape[1]))
    return np.linalg.lstsq(np.vstack([features, penalties]), np.vstack([targets, zeros]))[0]


def compute_reference_states(reservoir, inputs):
    state, states = np.zeros(reservoir.units), []
    for row in inputs.astype(float):
        drive = row @ reservoir.input_weights + state @ reservoir.weights + reservoir.bias
        states.append(state := (1 - reservoir.leak) * state + reservoir.leak * np.tanh(drive))
    return np.array(states)


def create_small_reservoir(rng, units=12):
    return Reservoir(
        rng.normal(size=(3, units)).astype(np.float32),
        create_random_weights(rng, units, 0.5, 0.5),
        rng.uniform(0.6, 1, units).astype(np.float32),
        rng.normal(size=units).astype(np.float32),
    )


def generate_examples(rng, ticks):
    inputs = rng.normal(size=(ticks, 3)).astype(np.float32)
    return inputs, np.sin(inputs[:, :2]) + np.roll(inputs[:, 1:], 1, axis=0)


@given(seed=SEEDS, cuts=CUTS, ridge=st.sampled_from([1e-6, 1.0, np.arange(1.0, 8)]))
def test_chunked_sums_match_direct_solve(seed, cuts, ridge):
    rng = np.random.default_rng(seed)
    features, targets = rng.normal(size=(60, 7)).astype(np.float32), rng.normal(size=(60, 2))
    sums = NormalEquations(7, 2)
    for chunk in zip(np.split(features, cuts), np.split(targets, cuts), strict=True):
        sums.add(*chunk)
    sums.solve_ridge(100.0)  # leaves the sums as they were
    assert sums.solve_ridge(ridge) == pytest.approx(
        solve_ridge_directly(features, targets, ridge), abs=1e-10
    )


def test_gram_kernels_refuse_mismatched_operands():
    size = PANEL_COLUMNS
    rows, square = np.ones((2 * TILE_ROWS, size), np.float32), np.eye(size, dtype=np.float32)
    scales, gram = np.ones(size, np.float32), np.zeros((size, size))
    panels = np.zeros((1, TILE_ROWS, size, 2), np.int16)
    assert np.array_equal(gram_kernels.project_rows(rows, square), rows)
    gram_kernels.add_gram(rows, scales, panels, gram)
    assert gram[0].tolist() == [len(rows)] * size

    for kernel, *operands in [
        (gram_kernels.project_rows, rows[1:], square),
        (gram_kernels.project_rows, rows, square[1:]),
        (gram_kernels.project_rows, rows, square[:, 1:].copy()),
        (gram_kernels.subtract_projection, rows, rows[1:], square),
        (gram_kernels.add_gram, rows, scales[1:], panels, gram),
        (gram_kernels.add_gram, rows, scales, panels[:, 1:], gram),
        (gram_kernels.add_gram, rows, scales, panels, gram[1:]),
        (gram_kernels.add_gram, rows, scales, panels, square),
    ]:
        with pytest.raises(ValueError, match="but the kernel needs"):
            kernel(*operands)
    with pytest.raises((TypeError, ValueError), match="float64"):
        gram_kernels.project_rows(rows.astype(float), square)
    with pytest.raises((TypeError, ValueError), match="contiguous"):
        gram_kernels.project_rows(rows[::2], square)
    with pytest.raises(ValueError, match="samples = 1000 should be from 1 to"):
        QuantizedGramAccumulator(70, 2, 99).add(1000)


def test_singular_system_error_names_the_ridge():
    sums = NormalEquations(2, 1)
    sums.add(np.ones((4, 2)), np.ones((4, 1)))
    with pytest.raises(InputError, match="ridge = 1e-30 is too small"):
        sums.solve_ridge(1e-30)


@given(seed=SEEDS, sparse_units=st.integers(1, 11))
def test_update_matches_equation_for_lanes_and_cascades(seed, sparse_units):
    rng = np.random.default_rng(seed)
    reservoir, inputs = create_small_reservoir(rng), rng.normal(size=(9, 2, 3)).astype(np.float32)
    expected = np.stack(
        [compute_reference_states(reservoir, inputs[:, lane]) for lane in (0, 1)], axis=1
    )
    for form in (reservoir, CascadeReservoir(**vars(reservoir), sparse_units=sparse_units)):
        assert np.allclose(form.run(form.create_zero_state(2), inputs), expected, atol=1e-5)
        state = form.create_zero_state()
        steps = [form.run(state, row[None])[0] for row in inputs[:, 0]]
        assert np.allclose(steps, expected[:, 0], atol=1e-5)


@pytest.mark.parametrize("squared", [False, True])
def test_ragged_runs_in_lanes_give_the_direct_solve_and_error(squared):
    rng, washout = np.random.default_rng(0), 40
    network = Network([Block(reservoir := create_small_reservoir(rng), squared=squared)])
    runs = [generate_examples(rng, ticks) for ticks in (1500, 41, 40, 490, 491, 3)]
    streams = [[(x[i : i + 97], y[i : i + 97]) for i in range(0, len(x), 97)] for x, y in runs]

    def compute_features(inputs):
        states = compute_reference_states(reservoir, inputs)
        return np.hstack([states, *[states**2] * squared, inputs, np.ones((len(inputs), 1))])

    features = np.vstack([compute_features(inputs)[washout:] for inputs, _ in runs])
    targets = np.vstack([targets[washout:] for _, targets in runs])
    readout = solve_ridge_directly(features, targets, 1e-3)

    sums = readouts.accumulate_equations(network, [np.arange(2)], streams, washout)
    fitted = readouts.solve_readouts(network, sums, 1e-3)
    assert sums[0].sample_count == len(features)
    assert fitted.blocks[0].readout == pytest.approx(readout, abs=1e-4)
    error = np.sqrt(((features @ readout - targets) ** 2).mean(0) / targets.var(0)).mean()
    [actual] = readouts.compute_validation_errors([fitted], streams, washout)
    assert actual == pytest.approx(error, rel=1e-4)


@given(
    lengths=st.lists(st.integers(0, 900), min_size=1, max_size=8),
    washout=st.integers(0, 120),
    chunk=st.integers(1, 700),
)
def test_batches_include_each_tick_once_after_washout(lengths, washout, chunk):
    def generate_run(number, length):
        ticks = 1000 * number + np.arange(length, dtype=np.float32)[:, None]
        return [(ticks[i : i + chunk], -ticks[i : i + chunk]) for i in range(0, length, chunk)]

    actual = []
    with patch.object(batches, "_MAX_TICKS", 500):
        for inputs, targets, mask in batches.iter_batches(
            starmap(generate_run, enumerate(lengths)), washout
        ):
            steps, lanes = np.nonzero(mask)
            assert (steps >= washout).all()
            assert (inputs[steps, lanes] - inputs[steps - washout, lanes] == washout).all()
            assert (targets == -inputs).all()
            actual += inputs[mask].ravel().tolist()
    expected = [
        1000 * i + tick for i, length in enumerate(lengths) for tick in range(washout, length)
    ]
    assert sorted(actual) == expected


def test_peak_memory_is_independent_of_data_size():
    rng = np.random.default_rng(0)
    network = Network([Block(create_small_reservoir(rng))])

    def measure_peak_bytes(chunks):
        run = (generate_examples(rng, 1000) for _ in range(chunks))
        tracemalloc.start()
        readouts.accumulate_equations(network, [np.arange(2)], [run], 50)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(1400) < 1.05 * measure_peak_bytes(280)


@pytest.mark.parametrize("units", [40, 320])  # either side of the switch to an iterative solver
def test_random_weights_have_requested_radius_and_connectivity(units):
    weights = create_random_weights(np.random.default_rng(0), units, 0.3, 0.9)
    assert abs(np.linalg.eigvals(weights)).max() == pytest.approx(0.9, rel=1e-3)
    assert np.mean(weights != 0) == pytest.approx(0.3, abs=0.03)
    assert create_random_weights(np.random.default_rng(0), units, 0.3, 0) is None


@given(seed=SEEDS, cuts=CUTS)
def test_streamed_components_are_those_of_an_svd(seed, cuts):
    rng = np.random.default_rng(seed)
    samples = 5 + rng.normal(size=(60, 5)) * [1, 27, 3, 9, 0.1]
    mean, axes, variances = compute_principal_components(np.split(samples, cuts), 5, 3)
    _, singular, directions = np.linalg.svd(samples - samples.mean(0), full_matrices=False)
    assert mean == pytest.approx(samples.mean(0))
    assert variances == pytest.approx(singular[:3] ** 2 / 60)
    assert abs(directions[:3] @ axes) == pytest.approx(np.eye(3), abs=1e-6)
    assert (axes.max(0) == abs(axes).max(0)).all()  # the signs do not depend on LAPACK
