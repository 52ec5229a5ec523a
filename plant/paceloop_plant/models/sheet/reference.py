"""The target rhythms of a sheet: that of a uniform ring, and a heart's own."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from paceloop_plant.models.sheet.stimulated_sheet import StimulatedSheet
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.solver.sheet import DEFAULT_STEP_MS, Sheet, Tissue
from paceloop_plant.statistics.accumulator import CellAccumulator
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.reference import Reference

_SAMPLE_MS = 0.1
_MAX_SAMPLES = 4096
_SETTLING_BEATS, _TIMED_BEATS = 16, 24
_SETTLING_MS, _TIMED_MS = 2000, 1000  # of a heart's own rhythm, at time scale 1


@lru_cache(maxsize=4)
def compute_ring_reference(rows: int, cols: int) -> Reference | None:
    """Return the steady planar wave on a uniform ring of `rows` by `cols`, a channel per row.

    Row 0 beats at time 0. Returns None if the ring is too short to sustain a wave.
    """
    sheet = Sheet(Tissue("lr91-short", rows, cols, True, 7.0, 3.0), DEFAULT_STEP_MS, [[0]])
    sheet.advance(np.full((round(39 / DEFAULT_STEP_MS), 1), 40, np.float32))
    # Longer than a period, so no beat at row 0 means that the wave has terminated.
    no_current = np.zeros((round((4 * rows + 40) / DEFAULT_STEP_MS), 1), np.float32)
    beats_ms: list[float] = []
    while len(beats_ms) <= _SETTLING_BEATS + _TIMED_BEATS:
        cells, times_ms = sheet.advance(no_current)
        if 0 not in cells:
            return None
        beats_ms += times_ms[cells == 0].tolist()
    # Rounded, so that machines whose last bits differ still agree on the phase an hour later.
    period_ms = round((beats_ms[-1] - beats_ms[-1 - _TIMED_BEATS]) / _TIMED_BEATS, 3)

    return _sample_cycle(
        lambda steps: sheet.advance(no_current[:steps]),
        lambda: sheet.voltage_mv[::cols],
        sheet.step_count,
        DEFAULT_STEP_MS,
        beats_ms[-1],
        period_ms,
    )


def compute_own_reference(scenario: Scenario, seed: int) -> Reference:
    """Return the steady rhythm of the tissue without its resets, as the mean of each row.

    Raises InputError unless that rhythm is regular enough to count as `restored`.
    """
    healthy = scenario.model_copy(update={"reset": []})
    tissue, tick_ms = StimulatedSheet(healthy, [], seed, None), scenario.loop.tick_ms
    sheet, steps_per_tick = tissue.sheet, tissue.steps_per_tick
    accumulator = CellAccumulator(len(sheet.voltage_mv), None)
    no_current = np.zeros((steps_per_tick, 0), np.float32)

    def advance(steps: int) -> None:
        for step in range(0, steps, steps_per_tick):
            accumulator.add_beats(*tissue.advance(no_current[: steps - step]))

    for duration_ms in (_SETTLING_MS, _TIMED_MS):
        advance(math.ceil(duration_ms * scenario.time_scale / tick_ms) * steps_per_tick)
        window = accumulator.close_window(sheet.step_count // steps_per_tick)
    if (beating := window.intervals > 0).any():
        reference = _sample_cycle(
            advance,
            lambda: sheet.voltage_mv.reshape(tissue.shape).mean(axis=1),
            sheet.step_count,
            tissue.step_ms,
            float(window.last_beat_ms[beating][0]),
            round(float(np.median(window.compute_interval_mean_ms()[beating])), 3),
        )
        if is_restored(window, beating, reference, tick_ms):
            return reference
    raise InputError(
        f"{scenario.name}: score.demand needs a regular rhythm that travels along the rows, and "
        f"without its resets the tissue of seed {seed} has none"
    )


def _sample_cycle(
    advance: Callable[[int], object],
    read_rows: Callable[[], Floats],
    step: int,
    step_ms: float,
    beat_ms: float,
    period_ms: float,
) -> Reference:
    """Sample the first whole cycle after the present `step` that is in phase with `beat_ms`."""
    samples = min(math.ceil(period_ms / _SAMPLE_MS), _MAX_SAMPLES)
    period_count = math.ceil((step * step_ms - beat_ms) / period_ms)
    positions = (beat_ms + period_ms * (period_count + np.arange(samples) / samples)) / step_ms
    cycle = np.empty((samples, len(read_rows())), np.float32)
    for sample, position in zip(cycle, positions.tolist(), strict=True):
        advance(max(int(position) - step, 0))
        sample[:] = read_rows()
        advance(1)
        sample += (position % 1) * (read_rows() - sample)
        step = max(int(position), step) + 1
    return Reference(period_ms, cycle)
