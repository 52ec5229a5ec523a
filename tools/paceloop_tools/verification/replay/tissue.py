"""Measurement of a run's tissue during a replay, so that the run itself records nothing extra."""

import math

import numpy as np

from paceloop_plant.leads.electrogram import compute_pseudo_ecg_weights
from paceloop_plant.log.reader import RunLog
from paceloop_plant.solver.sheet import CELL_CM, Sheet
from paceloop_plant.solver.stepping import BEAT_MV, REARM_MV
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_tools.analysis.tissue_measurement import (
    MAX_DELAY_MS,
    TissueMeasurement,
    measure_activations,
)
from paceloop_tools.verification.replay.plant import create_rig, find_first_difference

MAX_CROSSINGS = 15_000_000  # three per activation
_SAMPLE_MS = 1.0  # of the pseudo-ECG, at a time scale of 1
_UPSTROKE, _REARMING, _REPOLARISATION = range(3)  # threshold indices
_FINAL_SPAN_MS, _FINAL_SPAN_CELL_MS = 60_000.0, 2e8  # limits of `measure_final_span`


def measure_tissue(
    log: RunLog,
    start_ms: float = 0.0,
    end_ms: float | None = None,
    repolarisation_mv: float = -70.0,
    electrode: tuple[float, float, float] | None = None,
) -> TissueMeasurement:
    """Replay `log` and return its measurement, as `Run.measure_tissue` describes."""
    if not log.capabilities.has_tissue:
        raise InputError(f"{log.directory}: the plant has no tissue, so it has no maps")
    (rows, cols), duration_ms = log.shape, _read_duration_ms(log)
    if not 0 <= start_ms < duration_ms:
        detail = f" must be at least 0 and below the run's duration of {duration_ms:g} ms"
        raise InputError(Parameter("start_ms", start_ms), detail)
    if end_ms is not None and not end_ms > start_ms:
        raise InputError(Parameter("end_ms", end_ms), " must exceed ", Parameter("start_ms"))
    if not -200 <= repolarisation_mv < BEAT_MV:
        detail = f" must be at least -200 and below {BEAT_MV:g}"
        raise InputError(Parameter("repolarisation_mv", repolarisation_mv), detail)
    if electrode is None:
        electrode = 1.5 * (rows - 1), 1.5 * (cols - 1), max(rows, cols) / 4
    if np.shape(electrode) != (3,) or not np.isfinite(electrode).all() or electrode[2] <= 0:
        detail = " must be a row, a column and a positive height, in cells"
        raise InputError(Parameter("electrode", repr(electrode)), detail)
    end_ms = min(end_ms or math.inf, duration_ms)

    rig = create_rig(log)
    sheet, time_scale = rig.plant.sheet, rig.scenario.draw_member(log.seed).time_scale
    assert sheet
    weights = compute_pseudo_ecg_weights(sheet.tissue, electrode) / time_scale
    recorder = _SheetRecorder(sheet, time_scale, start_ms, repolarisation_mv, weights)
    if first := find_first_difference(log, rig, math.ceil(end_ms / log.leads.tick_ms)):
        raise RunError(
            f"{log.directory}: the replay differs from the log in {first['what']} at tick "
            f"{first['tick']}, so its maps would not be those of the run"
        )
    has_units, max_delay_ms = sheet.tissue.has_physical_units, MAX_DELAY_MS * time_scale
    cell_size = (sheet.tissue.dx_cm or CELL_CM) if has_units else 1.0
    events = recorder.collect_events(end_ms)
    samples = np.reshape(recorder.samples, (-1, 2))
    return TissueMeasurement(
        (rows, cols),
        measure_activations(sheet.tissue, *events, cell_size, max_delay_ms),
        "cm/s" if has_units else "cells/s",
        repolarisation_mv,
        max_delay_ms,
        electrode,
        *samples[samples[:, 0] < end_ms].T,
    )


def measure_final_span(log: RunLog) -> TissueMeasurement:
    """Return the measurement of all of `log`, or of its end if it is long for its sheet's size."""
    span_ms = min(_FINAL_SPAN_MS, _FINAL_SPAN_CELL_MS / math.prod(log.shape))
    return measure_tissue(log, max(_read_duration_ms(log) - span_ms, 0.0))


def _read_duration_ms(log: RunLog) -> float:
    return len(log.read_columns("ticks", ["tick"])["tick"]) * log.leads.tick_ms


class _SheetRecorder:
    """Wraps `sheet.advance`, to record crossings and the dot product of `weights` and the field.

    Splitting the steps at this level leaves the plant's own calls, and so its bits, unchanged.
    """

    def __init__(
        self,
        sheet: Sheet,
        time_scale: float,
        start_ms: float,
        repolarisation_mv: float,
        weights: Floats,
    ) -> None:
        self._sheet, self._time_scale, self._weights = sheet, time_scale, weights
        self._step_ms, self._origin_step = sheet.step_ms * time_scale, sheet.step_count
        self._next_step = sheet.step_count + round(start_ms / self._step_ms)
        self._sample_steps = max(round(_SAMPLE_MS / sheet.step_ms), 1)
        self._thresholds_mv = BEAT_MV, REARM_MV, repolarisation_mv
        self.samples: list[tuple[float, float]] = []  # time and value
        self._crossings = [np.zeros((3, 0))]  # cell, threshold index and time in ms
        self._crossing_count = 0
        self._advance_sheet, vars(sheet)["advance"] = sheet.advance, self._advance

    def collect_events(self, end_ms: float) -> tuple[tuple[Ints, Floats], tuple[Ints, Floats]]:
        """Return the cells and times of the upstrokes and of the repolarisations until `end_ms`."""
        crossings = np.hstack(self._crossings)
        cells, kinds, times_ms = crossings[:, crossings[2] < end_ms]
        order = np.argsort(cells, kind="stable")
        cells, kinds, times_ms = cells[order].astype(np.int64), kinds[order], times_ms[order]
        ends, others = (np.flatnonzero((kinds == _REPOLARISATION) == x) for x in (True, False))
        # As for a logged beat, a second upstroke counts only after re-arming.
        is_armed = (np.diff(cells[others], prepend=-1) != 0) | (
            np.roll(kinds[others], 1) == _REARMING
        )
        starts = others[is_armed & (kinds[others] == _UPSTROKE)]
        return (cells[starts], times_ms[starts]), (cells[ends], times_ms[ends])

    def _advance(self, currents: Floats) -> tuple[Ints, Floats]:
        sheet = self._sheet
        beats: list[tuple[Ints, Floats]] = []
        while len(currents) or not beats:
            if sheet.step_count == self._next_step:
                if not self.samples:
                    sheet.watch_thresholds(self._thresholds_mv)
                time_ms = (sheet.step_count - self._origin_step) * self._step_ms
                self.samples.append((time_ms, float(self._weights @ sheet.voltage_mv)))
                self._next_step += self._sample_steps
            step_count = self._next_step - sheet.step_count
            beats.append(self._advance_sheet(currents[:step_count]))
            currents = currents[step_count:]
        self._store_crossings()
        cells, times_ms = map(np.concatenate, zip(*beats, strict=True))
        return cells, times_ms

    def _store_crossings(self) -> None:
        cells, kinds, is_rising, times_ms = self._sheet.pop_crossings()
        if len(kept := np.flatnonzero(is_rising == (kinds == _UPSTROKE))):
            times_ms = times_ms * self._time_scale - self._origin_step * self._step_ms
            self._crossings.append(np.array([cells, kinds, times_ms.clip(0)])[:, kept])
            self._crossing_count += len(kept)
        if self._crossing_count > MAX_CROSSINGS:
            detail = f"over {MAX_CROSSINGS:,} crossings by {self.samples[-1][0]:g} ms; narrow "
            raise InputError(detail, Parameter("start_ms"), " and ", Parameter("end_ms"))
