"""The native kernels of `quantized_gram`. Each call checks the shapes and dtypes of its arrays."""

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
)
from paceloop_protocol.array_types import Floats

_TILE_SHAPE = TILE_ROWS, PANEL_COLUMNS


def project_rows(rows: Floats, directions: Floats) -> Floats:
    """Return `rows` (count, size) × `directions` (size, width)."""
    (count, size), width = _get_tiled_shape(rows), directions.shape[1]
    coordinates = np.empty((count, width), np.float32)
    check_array("directions", directions, "f4", (size, width - width % PANEL_COLUMNS))
    kernel = _compile_kernel(_emit_projection, size, width, "f4", "f4", "f4")
    kernel.bind_arguments(rows, directions, coordinates, count)()
    return coordinates


def subtract_projection(rows: Floats, coordinates: Floats, basis: Floats) -> Floats:
    """Subtract `coordinates` × `basis` from `rows`, and return each column's sum of squares."""
    (count, size), rank = _get_tiled_shape(rows), len(basis)
    energies = np.zeros(size, np.float32)
    check_array("coordinates", coordinates, "f4", (count, rank))
    check_array("basis", basis, "f4", (rank, size))
    kernel = _compile_kernel(_emit_subtraction, rank, size, "f4", "f4", "f4", "f4")
    kernel.bind_arguments(rows, coordinates, basis, energies, count)()
    return energies


def add_gram(rows: Floats, scales: Floats, panels: NDArray[np.int16], gram: Floats) -> None:
    """Add ZᵀZ to the upper triangle of `gram`, where Z = round(`rows` × `scales`) / `scales`.

    `panels` is a scratch buffer, with capacity for at least as many rows as `rows` has.
    """
    count, size = _get_tiled_shape(rows)
    max_rows = max(2 * panels.shape[1], count)
    check_array("scales", scales, "f4", (size,))
    check_array("panels", panels, "i2", (size // PANEL_COLUMNS, max_rows // 2, PANEL_COLUMNS, 2))
    check_array("gram", gram, "f8", (size, size))
    kernel = _compile_kernel(_emit_gram, size, max_rows, "f4", "f4", "f8", "i2", "f8")
    kernel.bind_arguments(rows, scales, 1 / scales.astype(float), panels, gram, count)()


def _get_tiled_shape(rows: Floats) -> tuple[int, int]:
    count, size = rows.shape
    if not rows.size or count % TILE_ROWS or size % PANEL_COLUMNS:
        raise ValueError(f"rows is {rows.shape}, but the kernel needs multiples of {_TILE_SHAPE}")
    return count, size


@cache
def _compile_kernel(emit_body: Callable[..., None], rows: int, cols: int, *dtypes: str) -> Kernel:
    return Kernel(partial(emit_body, rows, cols), *dtypes, int)


def _emit_projection(
    size: int,
    width: int,
    builder: KernelBuilder,
    rows: Pointer,
    directions: Pointer,
    coordinates: Pointer,
    count: Value,
) -> None:
    with (
        builder.emit_loop(0, count, TILE_ROWS) as first,
        builder.emit_loop(0, width, PANEL_COLUMNS) as column,
    ):
        tile = _emit_float_tile(builder, rows + first * size, size, directions + column, width)
        for row, product in enumerate(tile):
            coordinates.store_vector((first + row) * width + column, product)


def _emit_subtraction(
    directions: int,
    size: int,
    builder: KernelBuilder,
    rows: Pointer,
    coordinates: Pointer,
    basis: Pointer,
    energies: Pointer,
    count: Value,
) -> None:
    with (
        builder.emit_loop(0, count, TILE_ROWS) as first,
        builder.emit_loop(0, size, PANEL_COLUMNS) as column,
    ):
        left = coordinates + first * directions
        tile = _emit_float_tile(builder, left, directions, basis + column, size)
        energy = energies.load_vector(column, PANEL_COLUMNS)
        for row, product in enumerate(tile):
            index = (first + row) * size + column
            residual = rows.load_vector(index, PANEL_COLUMNS) - product
            rows.store_vector(index, residual)
            energy += residual * residual
        energies.store_vector(column, energy)


def _emit_float_tile(
    builder: KernelBuilder, left: Pointer, terms: int, right: Pointer, width: int
) -> list[Value]:
    """Multiply `TILE_ROWS` rows of `left` by `PANEL_COLUMNS` columns of `right` (terms, width)."""
    sums = [builder.create_variable(np.float32, PANEL_COLUMNS) for _ in range(TILE_ROWS)]
    with builder.emit_loop(0, terms) as term:
        columns = right.load_vector(term * width, PANEL_COLUMNS)
        for row, total in enumerate(sums):
            total.value += left.broadcast_element(term + row * terms, PANEL_COLUMNS) * columns
    return [total.value for total in sums]


def _emit_gram(
    size: int,
    max_rows: int,
    builder: KernelBuilder,
    rows: Pointer,
    scales: Pointer,
    steps: Pointer,
    panels: Pointer,
    gram: Pointer,
    count: Value,
) -> None:
    with builder.emit_loop(0, count, 2) as row, builder.emit_loop(0, size, PANEL_COLUMNS) as column:
        pair = (
            rows.load_vector((row + index) * size + column, PANEL_COLUMNS) for index in range(2)
        )
        even, odd = (
            (x * scales.load_vector(column, PANEL_COLUMNS)).to_dtype(np.int32).to_dtype(np.int16)
            for x in pair
        )
        panels.store_vector(column * max_rows + row * PANEL_COLUMNS, even.interleave_with(odd))
    with (
        builder.emit_loop(0, size, PANEL_COLUMNS) as top,
        builder.emit_loop(top, size, PANEL_COLUMNS) as column,
        builder.emit_loop(0, PANEL_COLUMNS, TILE_ROWS) as first,
    ):
        tile = [first + row for row in range(TILE_ROWS)]
        for row in tile:
            gram.prefetch_bytes((top + row) * size + column, PANEL_COLUMNS * np.float64().itemsize)
        starts = [panels + top * max_rows + row * 2 for row in tile]
        sums = multiply_tile(builder, starts, PANEL_COLUMNS, [panels + column * max_rows], count)
        for row, [total] in zip(tile, sums, strict=True):
            column_steps = steps.load_vector(column, PANEL_COLUMNS)
            step = column_steps * steps.broadcast_element(top + row, PANEL_COLUMNS)
            gram.add((top + row) * size + column, total.to_dtype(np.float64) * step)
