"""Rendering of commanded currents at the resolution of solver steps."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat, Currents


class PulseRecord(NamedTuple):
    """A row of the `pulses` stream."""

    tick: int  # of the answer that requested it
    injector: int
    amplitude: float  # within the limits, before any fault
    time_ms: float
    width_ms: float  # as delivered; 0 if it never started
    outcome: str  # "delivered", "cancelled" by a beat, or "cut" by a miss or the end of the run


@dataclass(slots=True)
class _Pulse:
    tick: int
    injector: int
    amplitude: float
    start: int  # in steps
    end: float
    cancel_on: tuple[tuple[int, float], ...]  # a sensor, and the time from which its beats cancel
    outcome: str = "delivered"

    def stop_at(self, step: int, outcome: str) -> None:
        if self.end > step and self.end > self.start:
            self.end, self.outcome = max(step, self.start), outcome


class Injectors:
    """Sums held amplitudes and pulses, within the limits of `group`. Steps count from tick 0."""

    def __init__(self, group: LeadGroup, step_ms: float) -> None:
        self._group, self._step_ms = group, step_ms
        self._low, self._high = np.array([group.low, group.high], np.float32)
        self._zero_amplitudes = (0.0,) * len(group)
        self._held = self._last_commanded = self._zero_amplitudes
        self._changes: deque[tuple[int, tuple[float, ...]]] = deque()
        self._pulses: list[_Pulse] = []
        self.step = 0
        self._clamp_count = 0
        self._saturated: set[int] = set()  # injectors whose sum of currents was clipped
        self.finished_pulses: list[PulseRecord] = []

    def schedule_currents(self, tick: int, currents: Currents, delay_ms: float) -> None:
        """Schedule the answer `currents` to `tick`, to arrive `delay_ms` after the present step."""
        arrival = self.step + round(delay_ms / self._step_ms)
        amplitudes = currents.amplitudes
        if amplitudes != self._zero_amplitudes:
            amplitudes = tuple(map(self._clamp_amplitude, range(len(amplitudes)), amplitudes))
        self._schedule_amplitudes(arrival, amplitudes)
        now_ms = self.step * self._step_ms
        for injector, amplitude, width_ms, offset_ms, sensors, from_ms in currents.pulses:
            times_ms = [now_ms + ms for ms in from_ms] or [-math.inf] * len(sensors)
            cancel_on = tuple(zip(sensors, times_ms, strict=True))
            start = max(self.step + round(max(offset_ms, 0) / self._step_ms), arrival)
            end = start + width_ms / self._step_ms
            amplitude = self._clamp_amplitude(injector, amplitude)
            self._pulses.append(_Pulse(tick, injector, amplitude, start, end, cancel_on))

    def switch_off(self, delay_ms: float) -> None:
        """End all current `delay_ms` after the present step."""
        step = self.step + round(delay_ms / self._step_ms)
        self._schedule_amplitudes(step, self._zero_amplitudes)
        for pulse in self._pulses:
            pulse.stop_at(step, "cut")

    def find_next_inhibition_step(self, limit: int) -> int:
        """Return the first step at which a cancellable pulse starts, or `limit` if earlier."""
        for pulse in self._pulses:
            if pulse.cancel_on and self.step < pulse.start < limit:
                limit = pulse.start
        return limit

    def cancel_inhibited_pulses(self, beats: list[Beat]) -> None:
        """Cancel the pending pulses that `beats`, sensed up to the present step, inhibit."""
        for pulse in self._pulses:
            is_pending = pulse.cancel_on and pulse.start >= self.step
            if is_pending and any(
                beat.sensor == sensor and beat.time_ms >= from_ms
                for sensor, from_ms in pulse.cancel_on
                for beat in beats
            ):
                pulse.stop_at(pulse.start - 1, "cancelled")

    def render(self, end: int) -> Floats | None:
        """Advance to step `end`. Return the currents (steps, injectors), or None if all are 0."""
        first, self.step = self.step, end
        if not (self._pulses or self._changes) and self._held == self._zero_amplitudes:
            return None
        currents = np.empty((end - first, len(self._zero_amplitudes)), np.float32)
        currents[:] = self._held
        while self._changes and self._changes[0][0] < end:
            step, self._held = self._changes.popleft()
            currents[max(step - first, 0) :] = self._held
        if self._pulses:
            self._add_pulses(currents, first)
        return currents

    def pop_clamp_count(self) -> int:
        """Return the count of clamped amplitudes and saturated injectors, and reset it."""
        count, self._clamp_count = self._clamp_count + len(self._saturated), 0
        self._saturated.clear()
        return count

    def close(self) -> None:
        """Cut the unfinished pulses at the end of the run, and add them to `finished_pulses`."""
        for pulse in self._pulses:
            pulse.stop_at(self.step, "cut")
        self._remove_finished_pulses(math.inf)

    def _add_pulses(self, currents: Floats, first: int) -> None:
        used: set[int] = set()
        is_summed = bool(currents.any())  # a single pulse is already within the limits
        for pulse in self._pulses:
            if pulse.start < self.step:
                channel = currents[:, pulse.injector]
                add_rectangular_pulse(
                    channel, pulse.start - first, pulse.end - first, pulse.amplitude
                )
                is_summed = is_summed or pulse.injector in used
                used.add(pulse.injector)
        if is_summed:
            is_saturated = ((currents > self._high) | (currents < self._low)).any(0)
            self._saturated.update(is_saturated.nonzero()[0].tolist())
            currents.clip(self._low, self._high, out=currents)
        self._remove_finished_pulses(self.step)

    def _remove_finished_pulses(self, step: float) -> None:
        unfinished = []
        for pulse in self._pulses:
            if pulse.end > step + 1e-6:
                unfinished.append(pulse)
                continue
            times_ms = pulse.start * self._step_ms, (pulse.end - pulse.start) * self._step_ms
            values = pulse.tick, pulse.injector, pulse.amplitude, *times_ms, pulse.outcome
            self.finished_pulses.append(PulseRecord(*values))
        self._pulses = unfinished

    def _schedule_amplitudes(self, step: int, amplitudes: tuple[float, ...]) -> None:
        if amplitudes != self._last_commanded:
            self._changes.append((step, amplitudes))
            self._last_commanded = amplitudes

    def _clamp_amplitude(self, injector: int, amplitude: float) -> float:
        low, high = self._group.low[injector], self._group.high[injector]
        if low <= amplitude <= high:
            return amplitude
        self._clamp_count += 1
        return min(max(amplitude, low), high)


def add_rectangular_pulse(channel: Floats, start: int, end: float, amplitude: float) -> None:
    """Add a pulse from step `start` to `end`. A partial last step gets its fraction of charge."""
    whole = math.floor(end + 1e-6)
    if whole > 0:
        channel[max(start, 0) : whole] += amplitude
    if 0 <= whole < len(channel) and end - whole > 1e-6:
        channel[whole] += amplitude * (end - whole)
