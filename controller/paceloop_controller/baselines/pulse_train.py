"""Pulses at planned times, sent early enough that latency does not move them."""

import math
from collections.abc import Sequence

import numpy as np

from paceloop_protocol.codec import get_max_pulse_count
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Pulse, Reading

LEAD_TICKS = 0.6  # at 100 Hz, allows for a 5 ms actuator delay and a round trip


def compute_horizon_ms(leads: Leads) -> float:
    """Return the offset below which a pulse must be sent now, as the next answer is too late."""
    if leads.actuator_delay_ms <= LEAD_TICKS * leads.tick_ms:
        return (1 + LEAD_TICKS) * leads.tick_ms
    return leads.tick_ms + leads.budget_ms + leads.actuator_delay_ms


class PulseTrain:
    """Repeats a cycle of pulses, whose offsets count from the cycle's start, until `stop_ms`."""

    def __init__(
        self, leads: Leads, period_ms: float, cycle: Sequence[Pulse], stop_ms: float = math.inf
    ) -> None:
        self._off = Currents.off(leads.injectors)
        self._period_ms, self.cycle, self.stop_ms = period_ms, cycle, stop_ms
        self._horizon_ms = compute_horizon_ms(leads)
        # Pulses that would start over a tick late are skipped, or they would all start together.
        self._min_offset_ms = max(leads.actuator_delay_ms - leads.tick_ms, 0.0)
        self._planned_to_ms = 0.0
        max_count = get_max_pulse_count(len(leads.injectors))
        self._check_pulse_count(self._horizon_ms - self._min_offset_ms, max_count)

    def _check_pulse_count(self, window_ms: float, max_count: int) -> None:
        """Refuse a cycle with over `max_count` pulses in `window_ms`, the span of one answer."""
        periods, remainder_ms = divmod(window_ms, self._period_ms)
        if (periods + 1) * len(self.cycle) <= max_count:
            return
        starts_ms = np.sort([pulse.offset_ms % self._period_ms for pulse in self.cycle])
        two_periods_ms = np.append(starts_ms, starts_ms + self._period_ms)
        ends = np.searchsorted(two_periods_ms, starts_ms + remainder_ms)
        counts = ends - np.arange(len(starts_ms))
        if (count := int(periods) * len(starts_ms) + counts.max()) > max_count:
            raise InputError(
                f"{count} pulses start within {window_ms:g} ms, and an answer holds at most "
                f"{max_count}; use a longer interval or a higher loop.rate_hz"
            )

    def step(self, reading: Reading) -> Currents:
        """Return the pulses not yet sent that start within the horizon of `reading`."""
        now_ms, period_ms = reading.time_ms, self._period_ms
        from_ms = max(self._planned_to_ms, now_ms + self._min_offset_ms)
        self._planned_to_ms = to_ms = min(now_ms + self._horizon_ms, self.stop_ms)
        pulses = []
        for pulse in self.cycle:
            start_ms = from_ms + (pulse.offset_ms - from_ms) % period_ms
            while start_ms < to_ms:
                pulses.append(pulse._replace(offset_ms=start_ms - now_ms))
                start_ms += period_ms
        return Currents(self._off.amplitudes, tuple(pulses)) if pulses else self._off
