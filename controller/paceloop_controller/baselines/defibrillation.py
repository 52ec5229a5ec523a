"""Protocols that end fibrillation, with pulses on all injectors at once.

Each observes the sensors, delivers a train of pulses if it detects re-entry, and observes again.
The defaults are for `fibrillation-array`; `docs/defibrillation.md` describes their tuning.
"""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, fields

import numpy as np

from paceloop_controller.baselines.open_loop import TUNED_PATTERN_DIRECTORY
from paceloop_controller.baselines.pulse_train import compute_horizon_ms
from paceloop_controller.parameter_checks import check_integer, check_range
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import MAX_PULSE_WIDTH_MS
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Reading

_TUNED = json.loads((TUNED_PATTERN_DIRECTORY / "fibrillation-array.json").read_text())
_RESTING_MV = -60.0
_CYCLE_QUANTILE = 0.3  # of the beat intervals; conduction block lengthens many of the others
_SPECTRUM_POINTS = 32
_LIMITS = {
    "amplitude_share": (0.01, 1),
    "width_ms": (0.01, MAX_PULSE_WIDTH_MS),
    "observe_ms": (100, 10_000),
    "pulses": (1, 1000),
    "quiet_cycles": (0.05, 10),
    "interval_cycles": (0.2, 10),
    "shortest_cycles": (0.2, 10),
    "longest_cycles": (0.2, 10),
    "blanking_cycles": (0.2, 10),
    "delay_cycles": (0, 10),
}


@dataclass
class Defibrillator(ABC):
    """Detection and stopping. Raises `InputError` for an invalid parameter or unsuitable leads.

    Re-entry is detected when `observe_ms` of activity holds as many beat intervals as there are
    sensors. A train ends early once every sensor is at rest, or none has beaten for `quiet_cycles`.
    """

    leads: Leads
    _: KW_ONLY
    amplitude_share: float  # of each injector's limit
    width_ms: float
    pulses: int  # of a train
    quiet_cycles: float
    observe_ms: float = 600.0

    def __post_init__(self) -> None:
        for key in (parameter.name for parameter in fields(self)[1:]):
            check_range(key, getattr(self, key), *_LIMITS[key])
        check_integer("pulses", self.pulses)
        if not self.leads.sensors.positions or self.leads.sensors.names:
            raise InputError("it needs sensors on a single sheet, as in fibrillation-array")
        self._off = Currents.off(self.leads.injectors)
        self._horizon_ms = compute_horizon_ms(self.leads)
        self._cycle_ms = self._last_beat_ms = self._last_pulse_ms = -math.inf
        self._start_observation()

    @abstractmethod
    def get_due_ms(self, reading: Reading) -> float:
        """Return the time of the train's next pulse. It is called on every tick of a train."""

    def step(self, reading: Reading) -> Currents:
        """Observe `reading`, and return the pulse that is due, if any."""
        if reading.beats:
            self._last_beat_ms = reading.beats[-1].time_ms
        if not self._is_pacing:
            self._update_observation(reading)
        if not self._is_pacing:
            return self._off
        offset_ms = self.get_due_ms(reading) - reading.time_ms
        if offset_ms >= self._horizon_ms:
            return self._off
        is_quiet = reading.time_ms - self._last_beat_ms > self.quiet_cycles * self._cycle_ms
        if is_quiet or _is_at_rest(reading):
            self._start_observation()
            return self._off
        offset_ms = max(offset_ms, self.leads.actuator_delay_ms)
        self._last_pulse_ms = reading.time_ms + offset_ms
        self._pulse_count += 1
        if self._pulse_count == self.pulses:
            self._start_observation()
        amplitudes = self.amplitude_share * self.leads.injectors.limit
        return Currents.pulse(self.leads.injectors, amplitudes, self.width_ms, offset_ms)

    def _start_observation(self) -> None:
        self._is_pacing, self._pulse_count = False, 0
        self._samples: list[Floats] = []
        self._beats_ms: dict[int, float] = {}
        self._intervals_ms: list[float] = []

    def _update_observation(self, reading: Reading) -> None:
        if reading.time_ms < self._last_pulse_ms + self.width_ms + self.leads.tick_ms:
            return
        self._samples.append(reading.sensors)
        for sensor, time_ms in reading.beats:
            if sensor in self._beats_ms:
                self._intervals_ms.append(time_ms - self._beats_ms[sensor])
            self._beats_ms[sensor] = time_ms
        if _is_at_rest(reading):
            self._start_observation()
        elif len(self._samples) * self.leads.tick_ms >= self.observe_ms:
            if len(self._intervals_ms) < len(reading.sensors):
                self._start_observation()
                return
            index = int(_CYCLE_QUANTILE * len(self._intervals_ms))
            self._is_pacing, self._cycle_ms = True, sorted(self._intervals_ms)[index]


def _is_at_rest(reading: Reading) -> bool:
    return bool(reading.sensors.max() < _RESTING_MV)


@dataclass(kw_only=True)
class Shock(Defibrillator):
    """One pulse for each detection."""

    amplitude_share: float = _TUNED["shock"]["amplitude_share"]
    width_ms: float = _TUNED["shock"]["width_ms"]
    pulses: int = field(default=1, init=False)
    quiet_cycles: float = 0.3

    def get_due_ms(self, reading: Reading) -> float:
        """Return the present time."""
        return reading.time_ms


@dataclass(kw_only=True)
class Periodic(Defibrillator):
    """A train at `interval_cycles` times the measured cycle, after Luther and others (2011)."""

    amplitude_share: float = _TUNED["periodic"]["amplitude_share"]
    width_ms: float = _TUNED["periodic"]["width_ms"]
    pulses: int = _TUNED["periodic"]["pulses"]
    quiet_cycles: float = _TUNED["periodic"]["quiet_cycles"]
    interval_cycles: float = _TUNED["periodic"]["interval_cycles"]

    def get_due_ms(self, reading: Reading) -> float:
        """Return the time one interval after the last pulse."""
        return self._last_pulse_ms + self.interval_cycles * self._cycle_ms


@dataclass(kw_only=True)
class Decelerating(Defibrillator):
    """Growing intervals, after Lilienkamp and others (2022).

    Their frequencies divide the sensors' power spectrum into equal shares, within the band of
    periods from `shortest_cycles` to `longest_cycles` times the measured cycle.
    """

    amplitude_share: float = _TUNED["decelerating"]["amplitude_share"]
    width_ms: float = _TUNED["decelerating"]["width_ms"]
    pulses: int = _TUNED["decelerating"]["pulses"]
    quiet_cycles: float = _TUNED["decelerating"]["quiet_cycles"]
    shortest_cycles: float = _TUNED["decelerating"]["shortest_cycles"]
    longest_cycles: float = _TUNED["decelerating"]["longest_cycles"]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("shortest_cycles", self.shortest_cycles, 0, self.longest_cycles)

    def get_due_ms(self, reading: Reading) -> float:
        """Return the time of the next pulse, and plan the intervals before the first."""
        if not self._pulse_count:
            self._plan_ms = self._compute_intervals_ms()
            return reading.time_ms
        return self._last_pulse_ms + self._plan_ms[self._pulse_count - 1]

    def _compute_intervals_ms(self) -> list[float]:
        band = np.linspace(1 / self.shortest_cycles, 1 / self.longest_cycles, _SPECTRUM_POINTS)
        frequencies_khz, samples = band / self._cycle_ms, np.array(self._samples)
        phases = np.outer(frequencies_khz, np.arange(len(samples)) * self.leads.tick_ms)
        spectra = np.exp(-2j * np.pi * phases) @ (samples - samples.mean(axis=0))
        power = np.cumsum((abs(spectra) ** 2).sum(axis=1))
        shares = np.linspace(0, power[-1], int(self.pulses) + 1)[1:-1]
        return list((1 / np.interp(shares, power, frequencies_khz)).tolist())


@dataclass(kw_only=True)
class Minima(Defibrillator):
    """A pulse at each local minimum of the sensors' mean, after Suth and others (2024).

    Minima within `blanking_cycles` of the last pulse are ignored, and a pulse follows its minimum
    by at least `delay_cycles`.
    """

    amplitude_share: float = _TUNED["minima"]["amplitude_share"]
    width_ms: float = _TUNED["minima"]["width_ms"]
    pulses: int = _TUNED["minima"]["pulses"]
    quiet_cycles: float = _TUNED["minima"]["quiet_cycles"]
    blanking_cycles: float = _TUNED["minima"]["blanking_cycles"]
    delay_cycles: float = _TUNED["minima"]["delay_cycles"]

    def _start_observation(self) -> None:
        super()._start_observation()
        self._means_mv, self._minimum_ms = [-math.inf] * 3, -math.inf

    def get_due_ms(self, reading: Reading) -> float:
        """Return the time that the first minimum after the blanking sets, or infinity."""
        self._means_mv = before, middle, after = [*self._means_mv[1:], reading.sensors.mean()]
        earliest_ms = self._last_pulse_ms + self.blanking_cycles * self._cycle_ms
        if self._minimum_ms <= earliest_ms and before > middle <= after:
            self._minimum_ms = reading.time_ms - self.leads.tick_ms
        if self._minimum_ms > earliest_ms:
            return self._minimum_ms + self.delay_cycles * self._cycle_ms
        return reading.time_ms if _is_at_rest(reading) else math.inf  # at rest, the train ends
