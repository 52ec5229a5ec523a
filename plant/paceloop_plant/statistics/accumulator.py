"""Running per-cell sums from which the scores are computed."""

import importlib
import math
from functools import cache
from typing import Any

import numpy as np

from paceloop_plant.statistics.window import StatisticsWindow
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.reference import Reference

_WINDOW_ROW_COUNT = 4  # the rows of per-cell values that are reset for each window
_LAST, _IRREGULAR = 4, 5


class CellAccumulator:
    """Accumulates the beat intervals of `cells` cells, and their error against `reference`."""

    def __init__(self, cells: int, reference: Reference | None) -> None:
        self._cycle = reference.cycle if reference else np.zeros((1, 0), np.float32)
        self._period_ms = reference.period_ms if reference else math.inf
        self._cells = np.zeros((6, cells))
        self._cells[_WINDOW_ROW_COUNT:] = -np.inf
        self._channels = np.zeros((2, self._cycle.shape[1]))
        self._first_tick = 0
        self._active_ms = np.zeros(1)

    def add_field(self, field: Floats, time_ms: float) -> int:
        """Add the error of `field` at `time_ms`. Return the first non-finite cell, or -1."""
        cycles = time_ms / self._period_ms
        cell: int = _load_kernels().add_field(
            field, self._cycle, cycles, self._cells, self._channels, time_ms, self._active_ms
        )
        return cell

    def add_beats(self, cells: Ints, times_ms: Floats) -> None:
        """Add a beat of each of `cells`, at the corresponding `times_ms`."""
        if len(cells):
            _load_kernels().add_beats(cells, times_ms, self._period_ms, self._cells)

    @property
    def last_beat_ms(self) -> Floats:
        """The time of each cell's last beat; −∞ before its first."""
        times_ms: Floats = self._cells[_LAST]
        return times_ms

    @property
    def last_irregular_ms(self) -> Floats:
        """The time of each cell's last beat whose interval was outside `RHYTHM_TOLERANCE`."""
        times_ms: Floats = self._cells[_IRREGULAR]
        return times_ms

    @property
    def last_active_ms(self) -> float:
        """The last tick at which any cell was at or above `RESTING_MV`; 0 if none was."""
        return float(self._active_ms[0])

    def close_window(self, end_tick: int) -> StatisticsWindow:
        """Return the sums up to `end_tick`, and start a new window."""
        window = StatisticsWindow(
            self._first_tick, end_tick, *self._channels.copy(), *self._cells.copy()
        )
        self._cells[:_WINDOW_ROW_COUNT] = self._channels[:] = 0
        self._first_tick = end_tick
        return window


@cache
def _load_kernels() -> Any:
    """Import on first use, so that a plant without cells never loads numba."""
    return importlib.import_module("paceloop_plant.statistics.kernels")
