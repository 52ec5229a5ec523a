"""Turns a pacemaker's timers into answers, with pulses at a resolution finer than a tick.

The timers count whole microseconds. They receive senses and paces in order, and give the next pace
that is due. That pace is sent in advance, and the plant cancels it if a beat occurs first.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.codec import MAX_ANNOTATION_COUNT, MAX_MARKER_MS
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import CHAMBERS, Leads
from paceloop_protocol.messages import Currents, Marker, Outcome, Pulse, Reading
from paceloop_protocol.microseconds import to_microseconds, to_threshold_ms
from paceloop_protocol.status import TickStatus

NEVER_US = -(10**15)  # the time of an event that has not occurred
RESPONSE_US = 30_000  # a pace that captures is sensed within this
_HALF_STEP_US = 26  # the plant starts a pulse at the nearest solver step


class Pace(NamedTuple):
    """A pulse that is due in `chamber` at `time_us`."""

    chamber: str
    time_us: int
    inhibited_by: Mapping[str, int] = {}  # for each chamber, the time from which a sense cancels it

    @property
    def time_ms(self) -> float:
        """`time_us` in ms."""
        return self.time_us / 1000


class _PendingPace(NamedTuple):
    pace: Pace
    tick: int
    time_us: int  # of the reading that it answered
    status: Literal["sent", "applied", "unknown"] = "sent"


def to_interval_us(rate_bpm: float) -> int:
    """Return the period of `rate_bpm`."""
    return round(6e7 / rate_bpm)


class PaceScheduler(ABC):
    """Delivers the paces of a subclass's timers. Raises `InputError` if `leads` do not fit."""

    def __init__(self, leads: Leads, settings: Settings) -> None:
        self.leads, self.settings = leads, settings
        sensors, injectors = leads.sensors.names, leads.injectors.names
        for chamber in CHAMBERS:
            is_used = chamber in settings.paced_chambers + settings.sensed_chambers
            if is_used and (chamber not in sensors or chamber not in injectors):
                names = ", ".join(injectors) or "no named leads; try a scenario such as av-block"
                raise InputError(f"it needs a lead named {chamber}, and the plant has {names}")
        self._pulses = {
            chamber: Pulse(
                injectors.index(chamber),
                settings.get_amplitude(chamber, leads.injectors),
                settings.get_pulse_width_ms(chamber),
            )
            for chamber in settings.paced_chambers
        }
        # The next answer could be too late for a pace that is due sooner than this.
        horizon_ms = leads.tick_ms + leads.budget_ms + leads.actuator_delay_ms
        self._horizon_us = to_microseconds(horizon_ms)
        self._off = Currents.off(leads.injectors)
        self._pending_pace: _PendingPace | None = None
        self._next_pace: Pace | None = None  # cached until a timer changes
        self._now_us = NEVER_US
        self._markers: list[Marker] = []
        self._values: dict[str, float] = {}

    @abstractmethod
    def _start_timers(self, time_us: int) -> None:
        """Initialise the timers at `time_us`, the time of the first reading."""

    @abstractmethod
    def _handle_sense(self, chamber: str, time_us: int) -> None: ...

    @abstractmethod
    def _handle_pace(self, chamber: str, time_us: int) -> None: ...

    @abstractmethod
    def get_next_pace(self) -> Pace:
        """Return the pace that is due unless another beat is sensed."""

    def step(self, reading: Reading) -> Currents:
        """Update the timers from `reading`, and return the pulse that is due, if any."""
        is_first, self._now_us = self._now_us == NEVER_US, to_microseconds(reading.time_ms)
        if is_first:
            self._start_timers(self._now_us)
        if self._pending_pace and reading.last:
            self._handle_outcome(self._pending_pace, reading.last)
        for sensor, time_ms in reading.beats:
            chamber, time_us = self.leads.sensors.names[sensor], to_microseconds(time_ms)
            self._resolve_pending_pace(time_us - _HALF_STEP_US, chamber)
            pending = self._pending_pace
            if pending and time_us >= pending.pace.inhibited_by.get(chamber, math.inf):
                self._pending_pace = None
            if chamber in self.settings.sensed_chambers:
                self._handle_sense(chamber, time_us)
                self._next_pace = None
        self._resolve_pending_pace(self._now_us)
        answer = self._off if self._pending_pace else self._emit_due_pace(reading.tick)
        if self._markers:
            markers = tuple(self._markers[-MAX_ANNOTATION_COUNT:])
            answer = answer._replace(markers=markers, values=self._values)
            self._markers, self._values = [], {}
        return answer

    def iter_observed_markers(self, events: Iterable[tuple[float, str, bool]]) -> Iterator[Marker]:
        """Yield the markers of these timers for another device's senses and paces.

        Each of `events` is a time in ms, a chamber, and whether it is a pace. Offsets count from 0.
        """
        for time_ms, chamber, is_pace in events:
            self._now_us = to_microseconds(time_ms)
            if is_pace and chamber in self.settings.paced_chambers:
                self._handle_pace(chamber, self._now_us)
            elif not is_pace and chamber in self.settings.sensed_chambers:
                self._handle_sense(chamber, self._now_us)
            yield from (m._replace(offset_ms=time_ms + m.offset_ms) for m in self._markers)
            self._markers.clear()

    def _add_marker(self, label: str, chamber: str, time_us: int, duration_us: int = 0) -> None:
        offset_ms, duration_ms = (time_us - self._now_us) / 1000, duration_us / 1000
        if max(-offset_ms, duration_ms) <= MAX_MARKER_MS:  # exceeded only after a long outage
            sensor = self.leads.sensors.names.index(chamber)
            self._markers.append(Marker(label, offset_ms, duration_ms, sensor))

    def _handle_outcome(self, sent: _PendingPace, last: Outcome) -> None:
        if sent.status != "sent":
            return
        if last.tick != sent.tick:  # the reading that reports the outcome was skipped
            self._pending_pace = sent._replace(status="unknown")
        elif last.status == TickStatus.APPLIED:
            start_us = max(sent.pace.time_us, sent.time_us + to_microseconds(last.delay_ms or 0.0))
            pace = sent.pace._replace(time_us=start_us)
            self._pending_pace = sent._replace(pace=pace, status="applied")
            if not pace.inhibited_by:  # it cannot be cancelled, so the next can be sent already
                self._resolve_pending_pace(start_us)
        else:
            self._pending_pace = None

    def _resolve_pending_pace(self, time_us: int, sensed_chamber: str = "") -> None:
        """Commit a pace that is past. If its status is unknown, only a capture commits it."""
        if not (sent := self._pending_pace) or time_us < sent.pace.time_us:
            return
        if sent.status == "unknown" and time_us > sent.pace.time_us + RESPONSE_US:
            self._pending_pace = None
        elif sent.status != "unknown" or sensed_chamber == sent.pace.chamber:
            self._handle_pace(*sent.pace[:2])
            self._pending_pace = self._next_pace = None

    def _emit_due_pace(self, tick: int) -> Currents:
        pace = self._next_pace = self._next_pace or self.get_next_pace()
        if (offset_us := pace.time_us - self._now_us) >= self._horizon_us:
            return self._off
        self._pending_pace = _PendingPace(pace, tick, self._now_us)
        from_ms = tuple(to_threshold_ms(us - self._now_us) for us in pace.inhibited_by.values())
        pulse = self._pulses[pace.chamber]._replace(
            offset_ms=max(offset_us, 0) / 1000,
            cancel_on=tuple(map(self.leads.sensors.names.index, pace.inhibited_by)),
            cancel_from_ms=from_ms if any(from_ms) else (),
        )
        return Currents(self._off.amplitudes, (pulse,))
