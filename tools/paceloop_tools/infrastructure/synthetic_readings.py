"""Synthetic readings for any leads, computed without a plant."""

import numpy as np

from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Beat, Outcome, Reading
from paceloop_protocol.status import TickStatus

_CYCLE_MS = 293.7  # not a multiple of the tick period
_OSCILLATOR_SPAN = (-2.0, 2.0)  # the oscillator's sensor range is far wider than its limit cycle
_SEGMENT_MS = 1500.0  # alternate segments have no beats, so that a demand pacemaker paces


def create_synthetic_reading(
    leads: Leads, tick: int, span: tuple[float, float] | None = None
) -> Reading:
    """Return the reading of `tick`: a sawtooth that jumps at each beat, phase-shifted per sensor.

    Values lie within `span`, a (low, high) pair that defaults to the sensors' range.
    """
    if span is None and not leads.sensors.unit:
        span = _OSCILLATOR_SPAN
    time_ms, count = tick * leads.tick_ms, len(leads.sensors)
    phase_ms = (time_ms - _CYCLE_MS * (np.arange(count) + 0.5) / max(count, 1)) % _CYCLE_MS
    low, high = np.array(span or (leads.sensors.low, leads.sensors.high))
    sensors = low + (high - low) * (0.9 - 0.8 * phase_ms / _CYCLE_MS)
    has_beats = tick > 0 and time_ms % (2 * _SEGMENT_MS) < _SEGMENT_MS
    beats = tuple(
        Beat(sensor, time_ms - float(phase_ms[sensor]))
        for sensor in np.argsort(-phase_ms).tolist()
        if has_beats and phase_ms[sensor] < leads.tick_ms
    )
    last = Outcome(tick - 1, TickStatus.APPLIED, 0.3) if tick else None
    return Reading(tick, time_ms, sensors.astype(np.float32), beats, last)
