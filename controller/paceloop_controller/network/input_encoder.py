"""The input vector of a network, shared by training and control."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paceloop_protocol.array_types import Floats

NEVER_MS = -1e9  # the time of the last beat at a sensor that has had none


@dataclass(frozen=True)
class InputEncoder:
    """u = [sensors; goals; clock; beat traces; beat phases; pulse traces; pulse counts].

    Each part but the first is present only if it is configured.
    """

    centre: float = 0.0  # sensor values map to (value − centre) / half_range
    half_range: float = 1.0
    goal_sensors: int = 0  # the number of leading sensors that have a goal
    goal_ticks: int = 0  # the goal is the value this many ticks ahead (in a run, the reference's)
    difference: bool = False  # encode the goal minus the current value
    period_ms: float = 0.0  # of a clock: sine and cosine of its first `harmonics` multiples
    harmonics: int = 0
    traces_ms: tuple[float, ...] = ()  # each gives exp(−time since the beat / τ) per sensor
    beat_phases: bool = False  # sine and cosine of the clock at each sensor's last beat
    pulse_channels: int = 0  # the number of channels of the `PulseHistory`
    pulse_traces_ms: tuple[float, ...] = ()  # each gives exp(−time since the pulse / τ) per channel
    count_gaps_ms: tuple[float, ...] = ()  # each gives a count of pulses, which such a gap restarts
    count_limits: tuple[float, ...] = ()  # at which each of those counts saturates

    def count_inputs(self, sensors: int) -> int:
        """Return the length of u for a plant with `sensors` sensors."""
        per_sensor = 1 + len(self.traces_ms) + 2 * self.beat_phases
        feedback = self.pulse_channels * (len(self.pulse_traces_ms) + len(self.count_limits))
        return sensors * per_sensor + self.goal_sensors + 2 * self.harmonics + feedback

    def encode(
        self,
        time_ms: Floats,
        sensors: Floats,
        goals: Floats | None,
        last_beats_ms: Floats,
        pulses: Floats | None = None,
    ) -> Floats:
        """Return the float32 inputs (ticks, inputs). Each argument has one row per tick.

        A row of `pulses` is a `PulseHistory.state`.
        """
        scaled = (sensors - self.centre) / self.half_range
        parts = [scaled]
        if goals is not None:
            base = sensors[:, : self.goal_sensors] if self.difference else self.centre
            parts.append((goals - base) / self.half_range)
        if self.harmonics:
            angles = time_ms * self._radians_per_ms
            parts += [np.sin(angles), np.cos(angles)]
        parts += [np.exp((last_beats_ms - time_ms) / trace_ms) for trace_ms in self.traces_ms]
        if self.beat_phases:
            angles, has_beaten = last_beats_ms * self._radians_per_ms[0], last_beats_ms > NEVER_MS
            parts += [np.sin(angles) * has_beaten, np.cos(angles) * has_beaten]
        if pulses is not None:
            parts += [np.exp((pulses[:, 0] - time_ms) / tau) for tau in self.pulse_traces_ms]
            parts.append(pulses[:, 1:].reshape(len(pulses), -1))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @cached_property
    def _radians_per_ms(self) -> Floats:
        return 2 * np.pi / self.period_ms * np.arange(1, max(self.harmonics, 1) + 1)


class PulseHistory:
    """A controller's memory of the pulses that it requested, on each channel of `encoder`.

    Row 0 of `state` is the time of the last pulse, initially `start_ms`. The others are the counts.
    """

    def __init__(self, encoder: InputEncoder, start_ms: float) -> None:
        self._gaps_ms, self._limits = np.array(encoder.count_gaps_ms), encoder.count_limits
        self.state = np.zeros((1 + len(self._limits), encoder.pulse_channels))
        self.state[0] = start_ms

    def record_pulse(self, channel: int, time_ms: float) -> None:
        """Add a pulse on `channel` that starts at `time_ms`."""
        column = self.state[:, channel]
        counts = column[1:] * (time_ms - column[0] < self._gaps_ms) + 1
        column[0], column[1:] = time_ms, np.minimum(counts, self._limits)


def record_beats(last_beats_ms: Floats, beats: Iterable[tuple[int, float]]) -> None:
    """Store the time of each (sensor, time_ms) of `beats` in `last_beats_ms`."""
    for sensor, time_ms in beats:
        last_beats_ms[sensor] = time_ms
