"""The messages of `docs/protocol.md`. Times are in ms on the plant's clock, 0 at tick 0."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import LeadGroup, Leads

VERSION = 1
_MAX_MERGED_SAMPLES = 1000


class Role(StrEnum):
    """Whether and when a controller's answers are applied."""

    ACTIVE = auto()
    SHADOW = auto()  # never
    STANDBY = auto()  # once the active controller fails
    SUCCESSOR = auto()  # after its warm-up


@dataclass(frozen=True)
class Hello:
    """A controller's first message. Every `role` but `active` requires the owner's `token`."""

    version: int = VERSION
    name: str = ""
    role: Role = Role.ACTIVE
    token: str = ""
    warmup_ticks: int = 100  # consecutive valid answers before a successor takes over
    params: str = ""  # for the log: the JSON of the controller's `LoggedParams`


@dataclass(frozen=True)
class Welcome:
    """The plant's acceptance of a hello, with the id of the `run` and its `leads`."""

    run: str
    leads: Leads
    lockstep: bool
    timeout_s: float  # a longer silence means that the plant hangs
    version: int = VERSION


@dataclass(frozen=True)
class Ready:
    """The controller has finished its set-up for the `run` of the welcome."""

    run: str


@dataclass(frozen=True)
class Refuse:
    """Either side's rejection of the handshake."""

    reason: str


@dataclass(frozen=True)
class Bye:
    """Either side's end of the session."""

    reason: str = ""  # empty at a normal end


class Beat(NamedTuple):
    """A beat that the sensor with index `sensor` detected at `time_ms`."""

    sensor: int
    time_ms: float


class Outcome(NamedTuple):
    """The result of the active controller's answer to `tick`."""

    tick: int
    status: str  # a value of TickStatus
    delay_ms: float | None = None  # from the reading to the injectors, if applied


class Reading(NamedTuple):
    """The input of a controller on one tick. `last` is the outcome of the previous tick."""

    tick: int
    time_ms: float
    sensors: Floats  # float32, one value per sensor
    beats: tuple[Beat, ...] = ()  # sensed since the last reading, oldest first
    last: Outcome | None = None
    activity: float | None = None  # 0 at rest to 1 at peak exertion; None without such a sensor
    # float32 (sensors, samples) in mV, on request. One sample per whole ms, ending at `time_ms`.
    electrogram: Floats | None = None

    def merge_skipped(self, skipped: "Reading") -> "Reading":
        """Return this reading, preceded by the beats of the earlier reading `skipped`.

        Its electrogram is prepended too, up to 1000 samples in all, if no sample lies between them.
        """
        samples = self.electrogram
        if samples is not None and skipped.electrogram is not None:
            elapsed_ms = math.floor(self.time_ms + 1e-6) - math.floor(skipped.time_ms + 1e-6)
            if elapsed_ms == samples.shape[1]:
                samples = np.hstack([skipped.electrogram, samples])[:, -_MAX_MERGED_SAMPLES:]
        return self._replace(beats=skipped.beats + self.beats, electrogram=samples)


class Pulse(NamedTuple):
    """A rectangular pulse on the injector with index `injector`, in the injectors' unit."""

    injector: int
    amplitude: float
    width_ms: float
    offset_ms: float = 0.0  # from the reading's time; less than two ticks plus the actuator delay
    cancel_on: tuple[int, ...] = ()  # sensors whose beat, before the start, cancels it
    # Per `cancel_on` entry, from the reading's time: earlier beats do not cancel.
    cancel_from_ms: tuple[float, ...] = ()


class Marker(NamedTuple):
    """A controller's annotation of an instant or a period. It is logged, and has no effect."""

    label: str
    offset_ms: float = 0.0  # from the reading's time; negative for the past
    duration_ms: float = 0.0  # above 0 for a period, such as a refractory period
    sensor: int | None = None  # the index of the lead that it concerns


class DeviceTiming(NamedTuple):
    """Where a serial device's round trip went, besides `compute_us`."""

    decoding_us: float = 0.0
    encoding_us: float = 0.0
    wire_bytes: float = 0.0  # in both directions
    wire_us: float = 0.0


class Currents(NamedTuple):
    """A controller's answer. Positive current depolarises. Pulses add to the held amplitudes."""

    amplitudes: tuple[float, ...]  # held until the next answer takes effect
    pulses: tuple[Pulse, ...] = ()
    compute_us: float | None = None  # None: the Python client measures it
    markers: tuple[Marker, ...] = ()
    values: Mapping[str, float] | None = None  # named numbers; logged, and without effect
    device: DeviceTiming | None = None

    @classmethod
    def off(cls, injectors: LeadGroup) -> "Currents":
        """Return zero current on all `injectors`."""
        return cls((0.0,) * len(injectors))

    @classmethod
    def held(cls, amplitudes: ArrayLike) -> "Currents":
        """Return `amplitudes`, one per injector, held until the next answer takes effect."""
        return cls(tuple(np.asarray(amplitudes, float).ravel().tolist()))

    @classmethod
    def pulse(
        cls,
        injectors: LeadGroup,
        amplitude: ArrayLike,
        width_ms: float,
        offset_ms: float = 0.0,
        cancel_on: tuple[int, ...] = (),
    ) -> "Currents":
        """Return a pulse on each injector whose `amplitude` (a scalar, or one each) is not zero.

        `width_ms`, `offset_ms` and `cancel_on` are as in `Pulse`.
        """
        amplitudes = np.broadcast_to(np.asarray(amplitude, float), len(injectors)).tolist()
        pulses = tuple(
            Pulse(injector, value, width_ms, offset_ms, cancel_on)
            for injector, value in enumerate(amplitudes)
            if value
        )
        return cls((0.0,) * len(injectors), pulses)


class Answer(NamedTuple):
    """The `currents` message: the answer to the reading `tick` of `run`."""

    run: str
    tick: int
    currents: Currents


ToPlant: TypeAlias = Hello | Ready | Answer | Refuse | Bye
ToController: TypeAlias = Welcome | Reading | Refuse | Bye
