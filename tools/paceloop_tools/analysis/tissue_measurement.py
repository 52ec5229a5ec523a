"""Activation times, APDs and conduction velocities of a sheet, from its threshold crossings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paceloop_protocol.array_types import Bools, Floats, Ints
from paceloop_protocol.errors import InputError, Parameter

if TYPE_CHECKING:
    from paceloop_plant.solver.tissue import Tissue

MAX_DELAY_MS = 30.0  # between linked cells in one wave, at a time scale of 1
_MIN_DELAY_MS = 1e-3  # per cell; below it, activation is simultaneous rather than conducted


class Activations(NamedTuple):
    """One entry per activation, ordered by cell and then by time. An unknown value is NaN."""

    cell: Ints  # row × cols + col
    time_ms: Floats
    apd_ms: Floats
    diastolic_interval_ms: Floats  # since the end of the cell's previous action potential
    velocity: Floats


class Maps(NamedTuple):
    """One activation of each cell, as (rows, cols) arrays. A cell without one has NaN."""

    activation_ms: Floats
    apd_ms: Floats
    velocity: Floats


class Restitution(NamedTuple):
    """APD and velocity against the preceding diastolic interval, which ascends."""

    diastolic_interval_ms: Floats
    apd_ms: Floats
    velocity: Floats


@dataclass(frozen=True)
class TissueMeasurement:
    """The activations and the pseudo-ECG of a time span of a run. Times count from tick 0."""

    shape: tuple[int, int]
    activations: Activations
    velocity_unit: str  # "cm/s", or "cells/s" for a tissue without physical units
    repolarisation_mv: float
    max_delay_ms: float  # a longer time without any activation separates two waves
    electrode: tuple[float, float, float]
    ecg_time_ms: Floats
    ecg: Floats  # in mV·cm/ms

    def compute_maps(self, start_ms: float | None = None, end_ms: float = math.inf) -> Maps:
        """Return each cell's first activation from `start_ms` to `end_ms`.

        By default, `start_ms` is the start of the last wave from which the sheet has repolarised.
        """
        table = self.activations
        start_ms = self._find_last_wave_ms(end_ms) if start_ms is None else start_ms
        indices = np.flatnonzero((table.time_ms >= start_ms) & (table.time_ms < end_ms))
        cells, first = np.unique(table.cell[indices], return_index=True)
        maps = np.full((3, math.prod(self.shape)), np.nan)
        maps[:, cells] = [x[indices[first]] for x in (table.time_ms, table.apd_ms, table.velocity)]
        return Maps(*maps.reshape(3, *self.shape))

    def compute_restitution(self, cell: tuple[int, int] | None = None) -> Restitution:
        """Return the restitution curve of `cell`, a row and a column, or by default of all."""
        table = self.activations
        is_selected = np.isfinite(table.diastolic_interval_ms + table.apd_ms)
        if cell is not None:
            try:
                is_selected &= table.cell == np.ravel_multi_index(tuple(cell), self.shape)
            except (TypeError, ValueError):
                detail = " must be a row and a column of the {} x {} sheet".format(*self.shape)
                raise InputError(Parameter("cell", repr(cell)), detail) from None
        columns = np.array([table.diastolic_interval_ms, table.apd_ms, table.velocity])
        columns = columns[:, is_selected]
        return Restitution(*columns[:, np.argsort(columns[0])])

    def _find_last_wave_ms(self, end_ms: float) -> float:
        cells, times_ms, apds_ms, *_ = self.activations
        is_complete = np.isfinite(apds_ms) & (times_ms < end_ms)
        if not is_complete.any():
            return -math.inf
        is_last = np.diff(cells[is_complete], append=-1) != 0
        # A quantile, so that a few cells that stopped beating do not select an early wave.
        time_ms = np.quantile(times_ms[is_complete][is_last], 0.05, method="lower")
        earlier_ms = np.sort(times_ms[times_ms <= time_ms])
        onset_ms = earlier_ms[np.diff(earlier_ms, prepend=-np.inf) > self.max_delay_ms][-1]
        is_reentry = np.bincount(cells[(times_ms >= onset_ms) & (times_ms <= time_ms)]).max() > 1
        return float(time_ms if is_reentry else onset_ms)


def measure_activations(
    tissue: Tissue,
    upstrokes: tuple[Ints, Floats],
    repolarisations: tuple[Ints, Floats],
    cell_size: float,
    max_delay_ms: float,
) -> Activations:
    """Return the table of `upstrokes`, with velocities in the unit of `cell_size` per second.

    `upstrokes` and `repolarisations` hold cells and non-negative times in ms, in any order.
    """
    # The key cell × stride + time orders events by cell, and puts different cells far apart.
    stride_ms = 2 * (max(x[1].max(initial=0) for x in (upstrokes, repolarisations)) + max_delay_ms)
    order = np.lexsort(upstrokes[::-1])
    cells, times_ms = upstrokes[0][order], upstrokes[1][order]
    keys = cells * stride_ms + times_ms
    end_keys = np.append(np.sort(repolarisations[0] * stride_ms + repolarisations[1]), np.inf)
    ends = end_keys[np.searchsorted(end_keys, keys)]
    is_complete = ends < np.minimum(np.append(keys[1:], np.inf), (cells + 1) * stride_ms)
    apds_ms = np.where(is_complete, ends - keys, np.nan)
    intervals_ms = times_ms - np.roll(times_ms + apds_ms, 1)
    intervals_ms[np.diff(cells, prepend=-1) != 0] = np.nan

    def measure_delays_ms(neighbours: Ints, is_linked: Bools) -> Floats:
        """Return the time to the nearest activation of each cell's neighbour, or NaN."""
        targets = neighbours.ravel()[cells] * stride_ms + times_ms
        indices = np.searchsorted(keys, targets - max_delay_ms)
        delays_ms = np.append(keys, np.inf)[indices] - targets
        return np.where(is_linked.ravel()[cells] & (delays_ms <= max_delay_ms), delays_ms, np.nan)

    grid, gradients = np.arange(tissue.rows * tissue.cols).reshape(tissue.rows, tissue.cols), []
    for axis, has_previous in enumerate(tissue.compute_links()[:2] != 0):
        has_next = np.roll(has_previous, -1, axis)
        backward = -measure_delays_ms(np.roll(grid, 1, axis), has_previous)
        forward = measure_delays_ms(np.roll(grid, -1, axis), has_next)
        # The central difference, or the one-sided one where the other is NaN.
        gradient = (np.fmin(backward, forward) + np.fmax(backward, forward)) / 2
        gradients.append(np.where((has_previous | has_next).ravel()[cells], gradient, 0))
    delays_ms = np.hypot(*gradients)
    velocities = 1000 * cell_size / np.where(delays_ms >= _MIN_DELAY_MS, delays_ms, np.nan)
    return Activations(cells, times_ms, apds_ms, intervals_ms, velocities)
