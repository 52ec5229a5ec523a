"""One tile of a matrix product in 16-bit integers.

x86 multiplies and adds two int16 pairs in the time of one float32 product, or half a float64
product. The sums are exact as long as the caller keeps them within int32.
"""

from collections.abc import Sequence

import numpy as np

from paceloop_controller.kernels.ir_builder import WIDTH, KernelBuilder, Pointer, Value

# A tile's sums must fit in the vector registers, with room for its operands.
TILE_ROWS = 8 if WIDTH == 16 else 4
PANEL_COLUMNS = 2 * WIDTH  # a panel has the shape (pairs of terms, PANEL_COLUMNS, 2)


def multiply_tile(
    builder: KernelBuilder,
    rows: Sequence[Pointer],
    row_step: int,
    panels: Sequence[Pointer],
    length: Value | int,
) -> list[list[Value]]:
    """Return the int32 product of each of `rows` with each of `panels`, over `length` terms.

    `length` is even. For each even i, terms i and i + 1 of a row are adjacent at i × `row_step`.
    """
    if isinstance(length, int) and (length <= 0 or length % 2):
        raise ValueError(f"length = {length} must be positive and even")
    sums = [[builder.create_variable(np.int32, PANEL_COLUMNS) for _ in panels] for _ in rows]
    with builder.emit_loop(0, length, 2) as term:
        columns = [
            panel.load_vector(term * PANEL_COLUMNS, 2 * PANEL_COLUMNS).to_dtype(np.int32)
            for panel in panels
        ]
        for row, row_sums in zip(rows, sums, strict=True):
            pair = row.load_vector(term * row_step, 2).as_dtype(np.int32, 1)
            word = pair.shuffle_elements([0] * PANEL_COLUMNS)  # a single broadcast instruction
            terms = word.as_dtype(np.int16, 2 * PANEL_COLUMNS).to_dtype(np.int32)
            for column, total in zip(columns, row_sums, strict=True):
                products = terms * column
                even, odd = (
                    products.shuffle_elements(range(first, 2 * PANEL_COLUMNS, 2))
                    for first in (0, 1)
                )
                total.value += even + odd
    return [[total.value for total in row_sums] for row_sums in sums]
