import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_plant.solver.simd.cubic_lookup import INTERVALS, evaluate_cubic, pack_coefficients
from paceloop_plant.solver.simd.float_vector import WIDTH, load, store


@numba.njit
def evaluate_positions(tables, function, positions):
    values = np.empty_like(positions)
    store(values, 0, evaluate_cubic(tables, function, load(positions, 0)))
    return values


@given(seed=st.integers(0, 2**32), function=st.integers(0, 2))
def test_each_lane_evaluates_cubic_of_its_interval(seed, function):
    rng = np.random.default_rng(seed)
    coefficients = rng.uniform(-1, 1, (3, 4, INTERVALS))
    positions = rng.uniform(0, INTERVALS - 1e-4, WIDTH).astype(np.float32)
    expected = np.polyval(coefficients[function][:, positions.astype(int)], positions % 1)
    actual = evaluate_positions(pack_coefficients(coefficients), function, positions)
    assert abs(actual - expected).max() < 1e-6


@pytest.mark.parametrize("positions", [np.zeros(WIDTH), np.zeros(2 * WIDTH, np.float32)[::2]])
def test_vector_load_refuses_other_dtype_or_strided_array(positions):
    with pytest.raises(numba.TypingError, match="C-contiguous float32"):
        evaluate_positions(pack_coefficients(np.zeros((1, 4, INTERVALS))), 0, positions)
