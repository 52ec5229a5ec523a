"""A VVI pacemaker that finds its own beats in the electrogram.

paceloop run av-block --set leads.sensing=controller \\
    --controller examples/beat_detector.py:OwnSensing
"""

import math

from paceloop_controller import Currents, Leads, Pulse, Reading

BASELINE_GAIN = 0.1  # per sample: a high-pass corner near 17 Hz, which rejects the T wave


class OwnSensing:
    """Paces after `interval_ms` without a deflection of `threshold_mv` in the ventricle."""

    def __init__(
        self,
        leads: Leads,
        interval_ms: float = 1000.0,
        threshold_mv: float = 2.5,
        refractory_ms: float = 320.0,
    ) -> None:
        self.leads, self.lead = leads, leads.sensors.names.index("ventricle")
        self.interval_ms, self.threshold_mv = interval_ms, threshold_mv
        self.refractory_ms = refractory_ms
        self.baseline_mv = 0.0
        self.event_ms: float | None = None  # of the last beat or pace

    def step(self, reading: Reading) -> Currents:
        """Filter the samples of `reading`, and pace if the interval ends within this tick."""
        if reading.electrogram is None:
            raise ValueError('the reading has no electrogram; set leads.sensing = "controller"')
        if self.event_ms is None:
            self.event_ms = reading.time_ms - self.refractory_ms
        samples_mv = reading.electrogram[self.lead].tolist()
        first_ms = math.floor(reading.time_ms) + 1 - len(samples_mv)
        for time_ms, value_mv in enumerate(samples_mv, first_ms):
            filtered_mv = value_mv - self.baseline_mv
            self.baseline_mv += BASELINE_GAIN * filtered_mv
            is_alert = time_ms >= self.event_ms + self.refractory_ms
            if is_alert and abs(filtered_mv) >= self.threshold_mv:
                self.event_ms = time_ms
        off = Currents.off(self.leads.injectors)
        offset_ms = max(self.event_ms + self.interval_ms - reading.time_ms, 0)
        if offset_ms >= self.leads.tick_ms:
            return off
        self.event_ms = reading.time_ms + offset_ms
        amplitude = self.leads.injectors.high[self.lead]
        return off._replace(pulses=(Pulse(self.lead, amplitude, 0.4, offset_ms),))
