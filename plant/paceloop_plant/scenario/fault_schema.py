"""The `[[fault]]` tables. Their times count from tick 0."""

import math
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from paceloop_plant.scenario.toml_validation import Index, Table, TimeMs


class TimedFault(Table):
    """Base class of faults, which are active from `start_ms` for `duration_ms`."""

    start_ms: TimeMs = 0.0
    duration_ms: TimeMs | None = None  # None: to the end

    @property
    def end_ms(self) -> float:
        """The time at which the fault ends, or infinity."""
        return math.inf if self.duration_ms is None else self.start_ms + self.duration_ms

    def is_active(self, time_ms: float) -> bool:
        """Return whether it applies at `time_ms`, counted from tick 0."""
        return self.start_ms <= time_ms < self.end_ms


class Latency(TimedFault):
    """Adds `delay_ms` and jitter to the round trip."""

    kind: Literal["latency"]
    delay_ms: TimeMs = 0.0
    jitter_ms: TimeMs = 0.0  # adds a uniform draw from 0 to this


class MessageFault(TimedFault):
    """Drops, duplicates or reorders `messages`."""

    kind: Literal["drop", "duplicate", "reorder"]
    probability: float = Field(default=1.0, ge=0, le=1)  # per message
    messages: Literal["readings", "currents", "both"] = "currents"


class SensorFault(TimedFault):
    """Base class of the faults of `sensors`."""

    sensors: list[Index] | None = None  # None: all

    def affects_sensor(self, sensor: int) -> bool:
        """Return whether it applies to the sensor with index `sensor`."""
        return self.sensors is None or sensor in self.sensors


class Noise(SensorFault):
    """Adds Gaussian noise with the standard deviation `sd`."""

    kind: Literal["noise"]
    sd: float = Field(ge=0, le=1e6)


class Drift(SensorFault):
    """Adds an offset that grows by `per_s` each second."""

    kind: Literal["drift"]
    per_s: float = Field(ge=-1e6, le=1e6)


class Quantisation(SensorFault):
    """Rounds readings to multiples of `step`."""

    kind: Literal["quantisation"]
    step: float = Field(ge=1e-6, le=1e6)


class SignalLoss(SensorFault):
    """The lead senses no beats. Stuck, it repeats one value; detached, it reads 0."""

    kind: Literal["stuck", "detached"]


class Undersensing(SensorFault):
    """Scales the signal by `gain` before the sense amplifier."""

    kind: Literal["undersensing"]
    gain: float = Field(default=0.1, ge=0, le=1)


class Oversensing(SensorFault):
    """Spikes at random times, as from a cracked lead."""

    kind: Literal["oversensing"]
    per_s: float = Field(default=2.0, ge=0, le=1000)
    amplitude_mv: float = Field(default=10.0, ge=0, le=1000)


class Crosstalk(SensorFault):
    """Adds the fraction `share` of the other lead's pacing artefact."""

    kind: Literal["crosstalk"]
    share: float = Field(default=0.3, ge=0, le=1)


class Interference(SensorFault):
    """Continuous noise: a sine wave, sensed once per period whatever the lead's blanking."""

    kind: Literal["interference"]
    frequency_hz: float = Field(default=50.0, ge=1, le=400)
    amplitude_mv: float = Field(default=5.0, ge=0, le=1000)


# The faults before a sense amplifier.
SensingFault: TypeAlias = Undersensing | Oversensing | Crosstalk | Interference


class InjectorFault(TimedFault):
    """Base class of the faults of `injectors`."""

    injectors: list[Index] | None = None  # None: all


class WeakInjector(InjectorFault):
    """Scales the current by `gain`."""

    kind: Literal["weak"]
    gain: float = Field(ge=0, le=1)


class DeadInjector(InjectorFault):
    """Delivers no current."""

    kind: Literal["dead"]


class RisingThreshold(InjectorFault):
    """The current needed to capture grows steadily, to `factor` times its own."""

    kind: Literal["rising-threshold"]
    factor: float = Field(default=3.0, ge=1, le=1000)
    rise_ms: float = Field(default=10_000.0, gt=0, le=1e9)


_ReadingFault: TypeAlias = Noise | Drift | Quantisation | SignalLoss | SensingFault
Fault: TypeAlias = Annotated[
    Latency | MessageFault | _ReadingFault | WeakInjector | DeadInjector | RisingThreshold,
    Field(discriminator="kind"),
]
