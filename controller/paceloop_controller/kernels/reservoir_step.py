"""The update of a reservoir with int8 weights, as compiled kernels."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import Polynomial, polyval

from paceloop_controller.kernels.int8_weights import Int8Weights
from paceloop_controller.kernels.int16_gemm import TILE_ROWS
from paceloop_controller.kernels.ir_builder import (
    WIDTH,
    Kernel,
    KernelBuilder,
    Pointer,
    Value,
    get_buffer_pointer,
    round_up,
)
from paceloop_controller.kernels.update import compute_next_state
from paceloop_protocol.array_types import Floats
from paceloop_protocol.runtime.aligned_arrays import allocate_aligned

_FLOAT32 = np.dtype(np.float32)
_TANH_SATURATION = 9.0  # beyond this, tanh is ±1 in float32
_TANH_TERMS = 14  # of its continued fraction, for float32's precision up to the saturation


class KernelStepper:
    """The `Stepper` for int8 `weights`. `leak` and `bias` have one element per unit.

    `lanes` is the shape of a batch of independent states, or empty for a single state.
    """

    def __init__(self, weights: Int8Weights, leak: Floats, bias: Floats, *lanes: int) -> None:
        self._units, self._lanes, lane_count = len(leak), lanes, math.prod(lanes)
        constants = np.stack([leak, bias], dtype=np.float32)
        if not 0 < self._units <= weights.size:
            raise ValueError(f"leak has {self._units} units, outside 1 to {weights.size}")
        shape = 2, round_up(lane_count, TILE_ROWS), weights.size
        states, products = allocate_aligned(shape, np.float32)
        if lanes:
            self._multiply = weights.bind_batch_product(states, products)
        else:
            self._multiply = weights.bind_single_product(states[0], products[0])
        kernel = _compile_update_kernel(self._units, weights.size)
        self._update = kernel.bind_arguments(constants, states, products, lane_count)
        self._is_precomputed = True  # x W is zero for the zero state

    def precompute_recurrent_input(self) -> None:
        """Compute x W, unless it is up to date."""
        if not self._is_precomputed:
            self._multiply()
            self._is_precomputed = True

    def step(self, rows: Floats) -> None:
        """As `Stepper.step`. Raise `ValueError` unless `rows` is float32 (*lanes, ≥ units)."""
        shape = rows.shape
        if shape[-1] < self._units or shape[:-1] != self._lanes or rows.dtype != _FLOAT32:
            raise ValueError(f"{rows.dtype} rows of shape {shape} do not fit the reservoir")
        self.precompute_recurrent_input()
        self._update(get_buffer_pointer(rows), shape[-1])
        self._is_precomputed = False


@cache
def _compile_update_kernel(units: int, size: int) -> Kernel:
    return Kernel(partial(_emit_update, units, size), "f4", "f4", "f4", int, "f4", int)


def _emit_update(
    units: int,
    size: int,
    builder: KernelBuilder,
    constants: Pointer,
    states: Pointer,
    products: Pointer,
    lane_count: Value,
    rows: Pointer,
    row_length: Value,
) -> None:
    with builder.emit_loop(0, lane_count) as lane:
        state, product, row = states + lane * size, products + lane * size, rows + lane * row_length
        for unit, count in builder.iter_spans(units, WIDTH):
            leak, bias = (constants.load_vector(unit + start, count) for start in (0, units))
            drive = row.load_vector(unit, count) + product.load_vector(unit, count) + bias
            updated = compute_next_state(state.load_vector(unit, count), drive, leak, _emit_tanh)
            state.store_vector(unit, updated)
            row.store_vector(unit, updated)


def _emit_tanh(x: Any) -> Any:
    """Emit Lambert's x / (1 + x² / (3 + x² / (5 + …))), expanded to a rational function."""
    numerator, denominator = Polynomial([1.0]), Polynomial([2.0 * _TANH_TERMS - 1])
    for odd in range(2 * _TANH_TERMS - 3, 0, -2):
        numerator, denominator = denominator, odd * denominator + Polynomial([0, 1]) * numerator
    x, scale = x.clip_magnitude(_TANH_SATURATION), denominator.coef[0]
    return x * polyval(x * x, numerator.coef / scale) / polyval(x * x, denominator.coef / scale)
