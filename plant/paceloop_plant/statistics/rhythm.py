"""Whether the cells of a sheet follow a reference rhythm."""

import numpy as np

from paceloop_plant.statistics.window import RHYTHM_TOLERANCE, StatisticsWindow
from paceloop_protocol.array_types import Bools, Floats, Ints
from paceloop_protocol.reference import Reference

RESTORED_FRACTION = 0.98  # below 1, because a cell beside an injector can fire twice
RESTORED_SD_MS = 5.0
# In cycles from the reference's order of activation. A wave takes time to spread sideways from an
# injector or around a scar, so a single cell may deviate more than the mean of its row.
CELL_PHASE_TOLERANCE, ROW_PHASE_TOLERANCE = 1 / 4, 1 / 6


def is_restored(
    window: StatisticsWindow, beating: Bools, reference: Reference, tick_ms: float
) -> bool:
    """Return whether the `beating` cells follow `reference` throughout `window`.

    They must keep both its period and its order of activation.
    """
    period_ms, start_ms = reference.period_ms, window.first_tick * tick_ms
    first_beat_ms = window.last_beat_ms - window.interval_sum_ms
    is_regular = (
        beating
        & find_regular_cells(window, period_ms, window.end_tick * tick_ms)
        & (window.intervals >= 2)  # one interval has no deviation
        & (first_beat_ms < start_ms + 2 * period_ms)
    )
    cells = np.flatnonzero(is_regular)
    required_count = max(RESTORED_FRACTION * beating.sum(), 1)
    if len(cells) < required_count:
        return False
    # A channel of the reference is a row of the sheet, and beats at its steepest rise.
    upstrokes = (np.roll(reference.cycle, -1, axis=0) - reference.cycle).argmax(axis=0)
    rows = cells * len(upstrokes) // len(beating)
    cycle_ms = np.median(window.compute_interval_mean_ms()[cells])
    # Check both ends of the window: regions that drift apart can be in order at one of them.
    for beats_ms in (first_beat_ms, window.last_beat_ms):
        phases = beats_ms[cells] / cycle_ms - upstrokes[rows] / len(reference.cycle)
        cell_errors, row_errors = compute_phase_errors(phases, rows)
        is_in_order = (cell_errors <= CELL_PHASE_TOLERANCE) & (row_errors <= ROW_PHASE_TOLERANCE)
        if is_in_order.sum() < required_count:
            return False
    return True


def compute_phase_errors(phases: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """Return, for each cell, how far its phase and its row's mean phase lie from the mean of all.

    `phases` and the results are in cycles, and the means are circular.
    """
    phasors = np.exp(2j * np.pi * phases)
    phasors *= np.exp(-1j * np.angle(phasors.sum()))
    row_sums = np.bincount(rows, phasors.real) + 1j * np.bincount(rows, phasors.imag)
    return abs(np.angle(phasors)) / (2 * np.pi), abs(np.angle(row_sums[rows])) / (2 * np.pi)


def find_regular_cells(window: StatisticsWindow, period_ms: float, end_ms: float) -> Bools:
    """Return a mask of the cells that beat regularly at `period_ms` until `end_ms`."""
    return (
        (abs(window.compute_interval_mean_ms() - period_ms) <= RHYTHM_TOLERANCE * period_ms)
        & (window.compute_interval_sd_ms() <= RESTORED_SD_MS)
        & (window.last_beat_ms > end_ms - 2 * period_ms)  # it is still beating
    )
