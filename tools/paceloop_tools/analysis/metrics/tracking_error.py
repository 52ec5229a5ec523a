"""The error of a plant against its reference rhythm."""

import math

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.reference import Reference
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData
from paceloop_tools.analysis.metrics.sheet import compute_nrmse, compute_window_nrmse

MAX_SENSORS = 64  # a larger array is subsampled evenly
_PHASE_COUNT = 8192


def score_nrmse(run: RunData) -> Summary:
    """Return `nrmse` and `nrmse_aligned`, if the run has a reference."""
    if not run.windows or not (reference := run.log.reference):
        return {}
    scored = run.windows.scored
    scores: Summary = {"nrmse": compute_window_nrmse(scored)}
    if len(run.log.leads.sensors):
        scores["nrmse_aligned"] = compute_aligned_nrmse(run.log, reference, scored.first_tick)
    return scores


def compute_aligned_nrmse(log: RunLog, reference: Reference, first_tick: int) -> float:
    """Return the NRMSE at the sensors from `first_tick` on, at the best shift of `reference`.

    Readings are summed by phase, so that one circular correlation evaluates every shift.
    """
    stride = math.ceil(len(log.leads.sensors) / MAX_SENSORS)
    # An odd stride samples different columns of the sheet.
    sensors = slice(None, None, stride + (stride > 1 and stride % 2 == 0))
    cycle = reference.select_sensors(log.leads, sensors).at(
        np.arange(_PHASE_COUNT) * (reference.period_ms / _PHASE_COUNT)
    )
    cycle = cycle.astype(float)
    counts, sums, squares = (
        np.zeros((_PHASE_COUNT, 1)),
        np.zeros(cycle.shape),
        np.zeros(cycle.shape[1]),
    )
    for chunk in log.chunks("ticks", ["tick", "sensors"]):
        is_scored = chunk["tick"] >= first_tick
        values = chunk["sensors"][is_scored, sensors][:, : cycle.shape[1]].astype(float)
        cycle_counts = chunk["tick"][is_scored] * (log.leads.tick_ms / reference.period_ms)
        phases = np.rint(cycle_counts * _PHASE_COUNT).astype(np.intp) % _PHASE_COUNT
        np.add.at(counts[:, 0], phases, 1.0)
        np.add.at(sums, phases, values)
        squares += (values**2).sum(axis=0)

    def compute_correlation(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(weights, axis=0).conj() * np.fft.rfft(values, axis=0)
        return np.fft.irfft(spectrum, _PHASE_COUNT, axis=0)

    target_squares = compute_correlation(counts, cycle**2)
    squared_error = squares - 2 * compute_correlation(sums, cycle) + target_squares
    errors = compute_nrmse(
        squared_error, compute_correlation(counts, cycle), target_squares, int(counts.sum())
    )
    return float(errors.min())
