"""The integer kernels must give what float64 gives, on any processor."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding

from paceloop_controller.kernels import ir_builder, reservoir_step
from paceloop_controller.kernels.int8_weights import Int8Weights
from paceloop_controller.kernels.int16_gemm import TILE_ROWS
from paceloop_controller.kernels.reservoir_step import KernelStepper
from paceloop_controller.network.controller import OnlineNetwork
from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.reservoir import Reservoir
from paceloop_tools.training.regression import readouts
from paceloop_tools.training.regression.quantized_gram import QuantizedGramAccumulator
from paceloop_tools.training.reservoir_factory import create_random_weights

UNITS = 301  # fills neither a vector nor a panel


@pytest.fixture(scope="module")
def reservoir():
    rng = np.random.default_rng(0)
    return Reservoir(
        rng.uniform(-0.1, 0.1, (3, UNITS)).astype(np.float32),
        create_random_weights(rng, UNITS, 0.45, 0.7, quantized=True),
        rng.uniform(0.4, 0.7, UNITS).astype(np.float32),
        rng.normal(0, 0.02, UNITS).astype(np.float32),
    )


def compute_exact_features(reservoir, inputs):
    state, states = np.zeros((*inputs.shape[1:-1], reservoir.units)), []
    for row in inputs.astype(float):
        drive = row @ reservoir.input_weights + state @ reservoir.weights + reservoir.bias
        states.append(state := (1 - reservoir.leak) * state + reservoir.leak * np.tanh(drive))
    return np.concatenate([states, inputs, np.ones((*inputs.shape[:-1], 1))], axis=-1)


def generate_smooth_inputs(rng, ticks):
    angles = np.arange(ticks)[:, None, None] * rng.uniform(0.02, 0.2, (3, 6))
    return np.sin(angles + rng.uniform(0, 7, (3, 6))).mean(axis=-1).astype(np.float32)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), lanes=st.integers(1, 19), size=st.sampled_from([0, 1, 1e4]))
def test_single_and_batch_steps_match_equation(reservoir, seed, lanes, size):
    inputs = np.random.default_rng(seed).normal(0, size, (20, lanes, 3)).astype(np.float32)
    exact = compute_exact_features(reservoir, inputs)
    assert isinstance(reservoir.create_stepper(lanes), KernelStepper)
    rounding = 5e-7 + 5e-9 * size  # of float32, the second in u W_in
    assert abs(Block(reservoir).compute_features(inputs[:, 0]) - exact[:, 0]).max() < rounding
    change = abs(np.diff(exact[..., :UNITS], axis=0, prepend=0)).max()
    assert abs(Block(reservoir).compute_features(inputs) - exact).max() < rounding + 4e-5 * change


def test_batch_rounding_error_does_not_accumulate(reservoir):
    inputs = generate_smooth_inputs(np.random.default_rng(0), 5000)[:, None]
    errors = Block(reservoir).compute_features(inputs) - compute_exact_features(reservoir, inputs)
    assert abs(errors[-500:]).max() < 2e-6


def test_tanh_has_float32_precision_and_propagates_nan(reservoir):
    stepper = replace(reservoir, leak=None, bias=None).create_stepper(1000)
    magnitudes = np.geomspace(1e-20, 1e3, 500 * UNITS)
    drives = np.concatenate([magnitudes, -magnitudes]).astype(np.float32).reshape(1000, UNITS)
    drives[0, :3] = np.nan, np.inf, 0
    stepper.step(states := drives.copy())
    assert np.allclose(states, np.tanh(drives.astype(float)), rtol=5e-7, atol=0, equal_nan=True)


def test_precomputation_does_not_change_outputs(reservoir):
    rng = np.random.default_rng(0)
    readout = rng.normal(size=(2 * UNITS + 4, 2)).astype(np.float32)
    network, inputs = (
        Network([Block(reservoir, None, True, readout)]),
        generate_smooth_inputs(rng, 30),
    )
    direct, precomputing = OnlineNetwork(network), OnlineNetwork(network)
    for row, offline in zip(inputs, network.run(inputs), strict=True):
        for _ in range(rng.integers(3)):
            precomputing.precompute_recurrent_input()
        assert (precomputing.step(row) == (outputs := direct.step(row))).all()
        assert outputs == pytest.approx(offline, abs=1e-5)


@pytest.mark.parametrize("kind", ["between steps", "would overflow", "zero"])
def test_unquantizable_weights_are_not_rounded(kind):
    rng, units = np.random.default_rng(0), 520
    weights = {
        "between steps": rng.normal(0, 0.02, (units, units)),
        "would overflow": np.full((units, units), 1e-3),
        "zero": np.zeros((units, units)),
    }[kind]
    parts = np.ones((3, units)), weights, np.ones(units), np.zeros(units)
    reservoir, inputs = (
        Reservoir(*(part.astype(np.float32) for part in parts)),
        generate_smooth_inputs(rng, 9),
    )
    assert (
        abs(
            Block(reservoir).compute_features(inputs) - compute_exact_features(reservoir, inputs)
        ).max()
        < 5e-6
    )


@pytest.mark.parametrize(
    "rows",
    [
        np.zeros(UNITS),
        np.zeros(UNITS, ">f4"),
        np.zeros(UNITS - 1, np.float32),
        np.zeros((2, UNITS), np.float32),
    ],
)
def test_invalid_rows_are_refused_before_kernel_call(reservoir, rows):
    with pytest.raises(ValueError, match="do not fit"):
        reservoir.create_stepper().step(rows)


def test_strided_rows_are_refused_before_kernel_call(reservoir):
    with pytest.raises(TypeError, match="contiguous"):
        reservoir.create_stepper().step(np.zeros(2 * UNITS, np.float32)[::2])


def test_product_refuses_arrays_of_other_size_or_dtype(reservoir):
    weights = Int8Weights.from_floats(reservoir.weights)
    batch = np.zeros((TILE_ROWS, weights.size), np.float32)
    for invalid in batch[0, :-1], batch[0].astype(float):
        with pytest.raises(ValueError, match="product is float"):
            weights.bind_single_product(batch[0], invalid)
    for invalid in batch[:0], batch[:-1], batch[:, :-1].copy():
        with pytest.raises(ValueError, match="states is float32"):
            weights.bind_batch_product(invalid, invalid.copy())
    with pytest.raises(ValueError, match="leak has"):
        KernelStepper(weights, np.ones(weights.size + 1), np.ones(weights.size + 1))


def test_compilation_failure_falls_back_to_numpy(reservoir, monkeypatch, caplog):
    def fail_compilation(text):
        raise RuntimeError("LLVM IR parsing error")

    monkeypatch.setattr(ir_builder, "_compile_ir", fail_compilation)
    reservoir_step._compile_update_kernel.cache_clear()
    inputs = generate_smooth_inputs(np.random.default_rng(0), 20)
    errors = Block(reservoir).compute_features(inputs) - compute_exact_features(reservoir, inputs)
    assert abs(errors).max() < 1e-6
    assert "numpy is used" in caplog.text
    assert "LLVM IR parsing error" in caplog.text


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), counts=st.lists(st.integers(1, 99), min_size=1, max_size=5))
def test_quantized_gram_handles_spikes_zeros_and_scale_changes(seed, counts):
    rng, sums, chunks = np.random.default_rng(seed), QuantizedGramAccumulator(70, 2, 99), []
    for count in counts:
        chunk = rng.normal(size=(count, 72)) * rng.choice([0, 1e-6, 1, 1e3], 72)
        chunk[:, 0], chunk[0, 1] = 1, 1e4
        chunks.append(chunk.astype(np.float32))
        sums.rows[:count, :72] = chunk
        sums.add(count)
    samples, equations = np.concatenate(chunks, dtype=float), sums.get_equations()
    exact = samples.T @ samples
    assert abs(np.tril(equations.gram - exact[:70, :70])).max() < 1e-4 * exact.max()
    assert abs(equations.moments - exact[:70, 70:]).max() < 1e-4 * exact.max()


@pytest.mark.parametrize("zero_ticks", [0, 140_000], ids=["no_zero_prefix", "zero_prefix"])
def test_nearly_singular_fit_matches_float64(reservoir, zero_ticks):
    """A difference of slow inputs needs the units' finest detail."""
    rng, washout, ridge = np.random.default_rng(0), 60, 1e-6
    inputs = generate_smooth_inputs(rng, 9000)
    targets = np.roll(inputs[:, :1], 1, axis=0) - np.roll(inputs[:, :1], 2, axis=0)
    features, training, validation = (
        compute_exact_features(reservoir, inputs),
        slice(washout, 8000),
        slice(8000, None),
    )
    gram = features[training].T @ features[training] + ridge * np.eye(UNITS + 4)
    exact = np.linalg.solve(gram, features[training].T @ targets[training])

    network = Network([Block(reservoir)])
    zeros = np.zeros((zero_ticks, 3), np.float32), np.zeros((zero_ticks, 1), np.float32)
    runs = [[zeros], [(inputs[:8000], targets[:8000])]]
    sums = readouts.accumulate_equations(network, [np.arange(1)], runs, washout)
    rounded = readouts.solve_readouts(network, sums, ridge).blocks[0].readout
    best, error = (np.std(features[validation] @ w - targets[validation]) for w in (exact, rounded))
    assert best < 1e-3 * targets.std()
    assert error < 1.02 * best


OLDER_CPU_SCRIPT = """
import sys, pytest
from llvmlite import binding
name, enabled = sys.argv[1], sys.argv[2].split(",")
features = binding.get_host_cpu_features()
features.update({feature: feature in enabled for feature in features})
binding.get_host_cpu_name, binding.get_host_cpu_features = lambda: name, lambda: features
sys.exit(pytest.main([sys.argv[3], "-n0", "-k", "equation or tanh or spikes"]))
"""
SSE2 = "64bit,cmov,cx8,fxsr,sse,sse2"
AVX2 = f"{SSE2},sse3,ssse3,sse4.1,sse4.2,crc32,avx,avx2,fma"


@pytest.mark.slow  # starts pytest and compiles every kernel again
@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="needs AVX2")
@pytest.mark.parametrize(
    ("name", "features"), [("x86-64", SSE2), ("haswell", AVX2)], ids=["sse2", "avx2"]
)
def test_kernels_pass_with_narrower_vectors(name, features):
    command = [sys.executable, "-c", OLDER_CPU_SCRIPT, name, features, __file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
