"""The product x W for an int8 W, which is a quarter of float32's size and fits the L2 cache.

A state is quantised to rows of int16, each with its own scale. Each row encodes the residual of
the rows before it, so that their products with W sum to x W.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from paceloop_controller.kernels.int16_gemm import PANEL_COLUMNS, TILE_ROWS, multiply_tile
from paceloop_controller.kernels.ir_builder import (
    Kernel,
    KernelBuilder,
    Pointer,
    Value,
    check_array,
    round_up,
)
from paceloop_controller.kernels.update import WEIGHT_LEVELS
from paceloop_protocol.array_types import Floats
from paceloop_protocol.runtime.aligned_arrays import allocate_aligned, copy_aligned

_INT16_MAX = 32767


class Int8Weights:
    """W = `levels` × `step`, zero-padded to `size` units and stored in panels."""

    def __init__(self, levels: NDArray[np.int8], step: float) -> None:
        check_array("levels", levels, np.int8, (len(levels), len(levels)))
        self.size = size = round_up(len(levels), PANEL_COLUMNS)
        self._step = np.full(1, step, np.float32)
        pairs = np.pad(levels, (0, size - len(levels))).reshape(size // 2, 2, -1, PANEL_COLUMNS)
        self._panels = copy_aligned(pairs.transpose(2, 0, 3, 1))

    @classmethod
    def from_floats(cls, weights: Floats) -> "Int8Weights | None":
        """Return None unless all `weights` are multiples of one step and no sum can overflow."""
        if not (step := float(abs(weights).max()) / WEIGHT_LEVELS):
            return None
        levels = np.rint(steps := weights / step)
        is_integral = abs(steps - levels).max() <= 2 * WEIGHT_LEVELS * np.finfo(np.float32).eps
        fits_int32 = float(abs(levels).sum(axis=0).max()) * _INT16_MAX < 2**31
        return cls(levels.astype(np.int8), step) if is_integral and fits_int32 else None

    def bind_single_product(self, state: Floats, product: Floats) -> Callable[[], None]:
        """Return a call that writes `state` W to `product`, both float32 of shape (size,).

        Two int16 rows encode the state with the precision of float32.
        """
        check_array("state", state, np.float32, (self.size,))
        check_array("product", product, np.float32, (self.size,))
        encoded, rows = allocate_aligned(state.shape, "f4"), allocate_aligned((2, self.size), "i2")
        arrays = self._panels, self._step, state, encoded, rows, product
        return _compile_single_kernel(self.size).bind_arguments(*arrays)

    def bind_batch_product(self, states: Floats, products: Floats) -> Callable[[], None]:
        """Return a call that updates `products`, initially zero, to `states` W.

        Both are float32 of shape (a positive multiple of TILE_ROWS, size). Each call encodes one
        row per lane: the change since the previous call. Its error is at most 2⁻¹⁶ of the lane's
        largest change, and is corrected by the next call.
        """
        shape = round_up(max(len(states), 1), TILE_ROWS), self.size
        check_array("states", states, np.float32, shape)
        check_array("products", products, np.float32, shape)
        encoded, rows = allocate_aligned(shape, "f4"), allocate_aligned(shape, "i2")
        scales = np.zeros(len(states), np.float32)
        arrays = self._panels, self._step, states, encoded, rows, scales, products
        return _compile_batch_kernel(self.size).bind_arguments(*arrays, len(states))


@cache
def _compile_single_kernel(size: int) -> Kernel:
    return Kernel(partial(_emit_single_product, size), "i1", "f4", "f4", "f4", "i2", "f4")


@cache
def _compile_batch_kernel(size: int) -> Kernel:
    return Kernel(partial(_emit_batch_product, size), "i1", "f4", "f4", "f4", "i2", "f4", "f4", int)


def _emit_single_product(size: int, builder: KernelBuilder, *arguments: Pointer) -> None:
    panels, step, state, encoded, rows, product = arguments
    with builder.emit_loop(0, size, PANEL_COLUMNS) as unit:
        encoded.store_vector(unit, builder.create_variable(np.float32, PANEL_COLUMNS).value)
    row_pair = [rows, rows + size]
    coarse_scale, fine_scale = (
        _emit_quantize_row(builder, size, state, encoded, row)
        * step.broadcast_element(0, PANEL_COLUMNS)
        for row in row_pair
    )
    for first, count in builder.iter_spans(size, TILE_ROWS // len(row_pair) * PANEL_COLUMNS):
        units = [first + offset for offset in range(0, count, PANEL_COLUMNS)]
        sums = multiply_tile(builder, row_pair, 1, [panels + unit * size for unit in units], size)
        for unit, coarse, fine in zip(units, *sums, strict=True):
            total = coarse.to_dtype("f4") * coarse_scale + fine.to_dtype("f4") * fine_scale
            product.store_vector(unit, total)


def _emit_batch_product(
    size: int,
    builder: KernelBuilder,
    panels: Pointer,
    step: Pointer,
    states: Pointer,
    encoded: Pointer,
    rows: Pointer,
    scales: Pointer,
    products: Pointer,
    lane_count: Value,
) -> None:
    with builder.emit_loop(0, lane_count) as lane:
        start = lane * size
        scale = _emit_quantize_row(builder, size, states + start, encoded + start, rows + start)
        scales.store_vector(lane, scale.shuffle_elements([0]) * step.load_vector(0, 1))
    with (
        builder.emit_loop(0, size, PANEL_COLUMNS) as unit,
        builder.emit_loop(0, lane_count, TILE_ROWS) as first,
    ):
        tile = [first + row for row in range(TILE_ROWS)]
        starts = [rows + lane * size for lane in tile]
        sums = multiply_tile(builder, starts, 1, [panels + unit * size], size)
        for lane, [total] in zip(tile, sums, strict=True):
            change = total.to_dtype(np.float32) * scales.broadcast_element(lane, PANEL_COLUMNS)
            products.add(lane * size + unit, change)


def _emit_quantize_row(
    builder: KernelBuilder, size: int, state: Pointer, encoded: Pointer, row: Pointer
) -> Value:
    """Quantise `state` − `encoded` into `row`, update `encoded`, and return the row's scale."""

    def load_residual(unit: Value) -> Value:
        return state.load_vector(unit, PANEL_COLUMNS) - encoded.load_vector(unit, PANEL_COLUMNS)

    largest = builder.create_variable(np.float32, PANEL_COLUMNS)
    with builder.emit_loop(0, size, PANEL_COLUMNS) as unit:
        largest.value = largest.value.select_maximum(abs(load_residual(unit)))
    peak = largest.value
    for bit in range(PANEL_COLUMNS.bit_length() - 1):
        swapped = peak.shuffle_elements(index ^ (1 << bit) for index in range(PANEL_COLUMNS))
        peak = peak.select_maximum(swapped)
    scale = peak * (1 / _INT16_MAX) + 1e-20  # never zero, nor a slow subnormal
    inverse = 1 / scale
    with builder.emit_loop(0, size, PANEL_COLUMNS) as unit:
        codes = (load_residual(unit) * inverse).to_dtype(np.int32)
        row.store_vector(unit, codes.to_dtype(np.int16))
        encoded.add(unit, codes.to_dtype(np.float32) * scale)
    return scale
