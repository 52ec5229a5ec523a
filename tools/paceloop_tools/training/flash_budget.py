"""The largest network whose C export fits a flash budget."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

from paceloop_controller.network.network import Block
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import Leads
from paceloop_tools.infrastructure.packed_weights import (
    count_bytes,
    pack_matrix,
    quantize_reservoir,
)

MIN_UNITS = 8
_BYTES_PER_LEAD = 26  # limits, position, width, channel and shortest interval
_FIXED_BYTES = 512  # time constants, and the electrode block of an array model


def select_unit_count(
    create_blocks: Callable[[int], Sequence[Block]],
    units: int,
    output_count: int,
    flash_bytes: int,
    leads: Leads,
    extra_bytes: int = 0,
) -> int:
    """Return the largest unit count, up to `units`, for which `create_blocks` fits `flash_bytes`.

    The size is that of quantised reservoirs and dense readouts, plus `extra_bytes`. Raises
    `InputError` if even `MIN_UNITS` units do not fit.
    """
    lead_count = len(leads.sensors) + len(leads.injectors)

    def compute_size(count: int) -> int:
        blocks = create_blocks(count)
        size = _FIXED_BYTES + _BYTES_PER_LEAD * lead_count + extra_bytes
        for block in map(quantize_reservoir, blocks):
            reservoir = block.reservoir
            size += sum(
                map(count_bytes, map(pack_matrix, (reservoir.input_weights, reservoir.weights)))
            )
            size += 4 * block.feature_count * -(-output_count // len(blocks))
            vectors = reservoir.leak, reservoir.bias, block.columns
            size += 4 * sum(vector.size for vector in vectors if vector is not None)
        return size

    counts = range(min(MIN_UNITS, units), units + 1)
    if not (index := bisect_right(counts, flash_bytes, key=compute_size)):
        detail = f"{counts[0]} units on these leads need {compute_size(counts[0]) / 1000:g} kB"
        raise InputError(Parameter("flash_kb", flash_bytes / 1000), f" is too small: {detail}")
    return counts[index - 1]


def limit_block(
    create_block: Callable[[int], Block],
    units: int,
    output_count: int,
    flash_bytes: int | None,
    leads: Leads,
) -> Block:
    """Return `create_block(units)`, or with `flash_bytes` the largest quantised block that fits."""
    if flash_bytes is None:
        return create_block(units)
    units = select_unit_count(lambda n: [create_block(n)], units, output_count, flash_bytes, leads)
    return quantize_reservoir(create_block(units))
