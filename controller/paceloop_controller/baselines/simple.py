"""Minimal controllers that serve as baselines."""

import math

import numpy as np

from paceloop_controller.baselines.pulse_train import PulseTrain, compute_horizon_ms
from paceloop_controller.parameter_checks import check_integer, check_range
from paceloop_protocol.codec import MAX_PULSE_WIDTH_MS
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Pulse, Reading


class NoPacing:
    """Applies no current."""

    def __init__(self, leads: Leads) -> None:
        self._off = Currents.off(leads.injectors)

    def step(self, reading: Reading) -> Currents:
        """Return zero currents."""
        return self._off


def create_burst_controller(
    leads: Leads,
    interval_ms: float = 90.0,
    pulses: int = 8,
    pause_ms: float = 300.0,
    width_ms: float = 5.0,
    stop_ms: float = 1e12,
) -> PulseTrain:
    """Return open-loop bursts on all injectors, until `stop_ms`.

    A burst has `pulses` pulses of `width_ms`, `interval_ms` apart, and is followed by `pause_ms`.
    Raise `InputError` for a parameter outside its range.
    """
    check_range("interval_ms", interval_ms, 5, 1e6)
    check_range("pulses", pulses, 1, 1000)
    check_integer("pulses", pulses)
    check_range("stop_ms", stop_ms, 0, math.inf)
    check_range("pause_ms", pause_ms, 0, 1e9)
    check_range("width_ms", width_ms, 0.01, MAX_PULSE_WIDTH_MS)
    cycle = [
        Pulse(injector, limit, width_ms, index * interval_ms)
        for index in range(int(pulses))
        for injector, limit in enumerate(leads.injectors.high)
    ]
    return PulseTrain(leads, int(pulses) * interval_ms + pause_ms, cycle, stop_ms)


class ThresholdPacing:
    """Each injector fires a pulse of `width_ms`, `delay_ms` after a beat at its nearest sensor.

    Beats within `rest_ms` of its previous pulse are ignored.
    """

    def __init__(
        self, leads: Leads, delay_ms: float = 90.0, width_ms: float = 5.0, rest_ms: float = 0.0
    ) -> None:
        check_range("delay_ms", delay_ms, 0, 1e6)
        check_range("rest_ms", rest_ms, 0, math.inf)
        check_range("width_ms", width_ms, 0.01, MAX_PULSE_WIDTH_MS)
        if not leads.sensors.positions:
            raise InputError("it needs sensors on a sheet, which report beats")
        self._leads, self._width_ms = leads, width_ms
        self._delay_ms, self._rest_ms = delay_ms, rest_ms
        self._nearest_sensors = [
            int(np.argmin([math.dist(sensor, injector) for sensor in leads.sensors.positions]))
            for injector in leads.injectors.positions
        ]
        self._due_ms = [math.inf] * len(leads.injectors)
        self._fired_ms = [-math.inf] * len(leads.injectors)

    def step(self, reading: Reading) -> Currents:
        """Schedule a pulse for each beat of `reading`, and return those that are due."""
        beats_ms, pulses = dict(reading.beats), []
        horizon_ms = reading.time_ms + compute_horizon_ms(self._leads)
        for injector, sensor in enumerate(self._nearest_sensors):
            if beats_ms.get(sensor, -math.inf) > self._fired_ms[injector] + self._rest_ms:
                self._due_ms[injector] = beats_ms[sensor] + self._delay_ms
            if (due_ms := self._due_ms[injector]) < horizon_ms:
                limit = self._leads.injectors.high[injector]
                pulses.append(Pulse(injector, limit, self._width_ms, due_ms - reading.time_ms))
                self._fired_ms[injector], self._due_ms[injector] = due_ms, math.inf
        return Currents.off(self._leads.injectors)._replace(pulses=tuple(pulses))
