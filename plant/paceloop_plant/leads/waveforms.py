"""Signals that are added to an electrogram: the 2/13 ms triangle and interference.

Times are in ms from tick 0.
"""

import math
from collections.abc import Sequence

from paceloop_plant.scenario.fault_schema import Interference, SensingFault

_RISE_MS, _FALL_MS = 2.0, 13.0
_TRIANGLE_MS = _RISE_MS + _FALL_MS
_HISTORY_MS = 100.0  # longer than a triangle and the longest tick


class Waveforms:
    """The triangles on one lead, and the interference among its `faults`."""

    def __init__(self, faults: Sequence[SensingFault]) -> None:
        self._interference = interference = [f for f in faults if isinstance(f, Interference)]
        self._triangles: list[tuple[float, float]] = []  # onset and amplitude
        # The signal is 0 from this time on.
        self.end_ms = max((fault.end_ms for fault in interference), default=-math.inf)

    def add_triangle(self, onset_ms: float, amplitude_mv: float) -> None:
        """Add a triangle that starts at `onset_ms` and peaks at `amplitude_mv`."""
        recent = [pair for pair in self._triangles if pair[0] > onset_ms - _HISTORY_MS]
        self._triangles = [*recent, (onset_ms, amplitude_mv)]
        self.end_ms = max(self.end_ms, onset_ms + _TRIANGLE_MS)

    def sample_range_mv(self, times_ms: Sequence[float]) -> list[float]:
        """Return the signal at the ascending `times_ms`, and forget what ended before them."""
        first_ms, last_ms = times_ms[0], times_ms[-1]
        values_mv = [0.0] * len(times_ms)
        self._triangles = [pair for pair in self._triangles if pair[0] + _TRIANGLE_MS > first_ms]
        for onset_ms, amplitude_mv in self._triangles:
            for index, time_ms in enumerate(times_ms):
                if 0 < (age_ms := time_ms - onset_ms) < _TRIANGLE_MS:
                    is_rising = age_ms < _RISE_MS
                    level = age_ms / _RISE_MS if is_rising else (_TRIANGLE_MS - age_ms) / _FALL_MS
                    values_mv[index] += amplitude_mv * level
        for fault in self._interference:
            if first_ms < fault.end_ms and fault.start_ms <= last_ms:
                for index, time_ms in enumerate(times_ms):
                    phase = math.tau * fault.frequency_hz * (time_ms - fault.start_ms) / 1000
                    values_mv[index] += (
                        fault.is_active(time_ms) * fault.amplitude_mv * math.sin(phase)
                    )
        return values_mv


def get_sample_times_ms(time_ms: float, tick_ms: float) -> range:
    """Return the whole milliseconds in the tick of `tick_ms` that ends at `time_ms`."""
    return range(math.floor(time_ms - tick_ms + 1e-6) + 1, math.floor(time_ms + 1e-6) + 1)
