"""The compiled loops of `CellAccumulator`."""

import math
from typing import Any

from paceloop_plant.statistics.window import RESTING_MV, RHYTHM_TOLERANCE
from paceloop_protocol.runtime.jit import compile_kernel

# The rows of `cells`, in the order of the per-cell fields of `StatisticsWindow`.
_ERROR, _COUNT, _SUM, _SQUARES, _LAST, _IRREGULAR = range(6)


@compile_kernel()
def add_field(
    field: Any, cycle: Any, cycles: float, cells: Any, channels: Any, time_ms: float, active_ms: Any
) -> int:
    """See `CellAccumulator`. Each channel of the reference covers an equal run of cells."""
    samples, count = cycle.shape
    position = cycles % 1 * samples
    before = int(position)
    width = len(field) // max(count, 1)
    for channel in range(count):
        low = cycle[before % samples, channel]
        value = low + (position - before) * (cycle[(before + 1) % samples, channel] - low)
        channels[0, channel] += value
        channels[1, channel] += value * value
        for cell in range(channel * width, (channel + 1) * width):
            cells[_ERROR, cell] += (field[cell] - value) ** 2
    for cell in range(len(field)):
        if field[cell] >= RESTING_MV:
            active_ms[0] = time_ms
            break
    for cell in range(len(field)):
        if not math.isfinite(field[cell]):
            return cell
    return -1


@compile_kernel()
def add_beats(beat_cells: Any, times_ms: Any, period_ms: float, cells: Any) -> None:
    """Add each beat's interval to the rows of `cells`."""
    for beat in range(len(beat_cells)):
        cell, time_ms = beat_cells[beat], times_ms[beat]
        interval_ms = time_ms - cells[_LAST, cell]
        cells[_LAST, cell] = time_ms
        if interval_ms < math.inf:
            cells[_COUNT, cell] += 1
            cells[_SUM, cell] += interval_ms
            cells[_SQUARES, cell] += interval_ms * interval_ms
            if abs(interval_ms - period_ms) > RHYTHM_TOLERANCE * period_ms:
                cells[_IRREGULAR, cell] = time_ms
