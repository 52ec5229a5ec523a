"""The timers of all 18 modes. `docs/pacemakers.md` states the rules that they follow.

A cycle runs from one event of the timing chamber to the next. That chamber is the atrium in the
A modes, and otherwise the ventricle. A dual-chamber cycle may end with an AV interval.
"""

from collections import deque
from enum import Enum, auto

from paceloop_controller.pacemakers.mode_switch import ModeSwitch
from paceloop_controller.pacemakers.rate_response import RateResponse
from paceloop_controller.pacemakers.scheduler import (
    NEVER_US,
    RESPONSE_US,
    Pace,
    PaceScheduler,
    to_interval_us,
)
from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE, Leads
from paceloop_protocol.messages import Currents, Reading

_ATRIAL_BLANKING_US = 60_000  # after any pace or ventricular sense: hides far-field signals
_SAFETY_WINDOW_US = 110_000  # from an atrial pace
_NOISE_GAP_US = 150_000  # a sense is noise if it ends the second consecutive shorter interval
_PMT_BEAT_COUNT = 8  # consecutive tracked beats at the upper rate suggest an endless loop
_PMT_MARGIN_US = 8000  # a cycle this much above the upper-rate interval still counts
_PMT_PVARP_US = 500_000


class _Phase(Enum):
    """The part of the cycle, named for what began it."""

    ESCAPE = auto()
    ATRIAL_SENSE = auto()
    ATRIAL_PACE = auto()
    SAFETY_SENSE = auto()  # a ventricular sense in the safety window: the pace is committed
    TRIGGER = auto()  # a sense in a T mode: likewise


def _to_us(duration_ms: float) -> int:
    return round(1000 * duration_ms)


class Pacemaker(PaceScheduler):
    """Paces `leads` in the mode of `settings`."""

    def __init__(self, leads: Leads, settings: Settings) -> None:
        super().__init__(leads, settings)
        self._chamber = settings.paced_chambers[-1]  # the timing chamber
        self._lower_us = to_interval_us(settings.lower_rate_bpm)
        self._upper_us = to_interval_us(settings.upper_rate_bpm)
        self._refractory_us = _to_us(
            settings.arp_ms if self._chamber == ATRIUM else settings.vrp_ms
        )
        self._mode_switch = ModeSwitch(settings)
        self._rate_response = RateResponse(settings) if settings.is_rate_responsive else None
        self._recent_senses_us = {chamber: deque([NEVER_US] * 2, 2) for chamber in CHAMBERS}
        self._phase = _Phase.ESCAPE
        self._cycle_start_us = self._escape_us = self._earliest_pace_us = NEVER_US
        self._av_start_us = self._atrial_pace_us = self._pvarp_end_us = NEVER_US
        self._paces_us = dict.fromkeys(CHAMBERS, NEVER_US)
        self._av_delay_us = _to_us(settings.av_delay_ms)  # of this cycle, after an atrial pace
        self._was_extended = False
        self._pmt_count = 0

    def step(self, reading: Reading) -> Currents:
        """Update the timers from `reading`, and return the pulse that is due, if any."""
        if self._rate_response:
            self._rate_response.update_rate(reading.time_ms, reading.activity or 0.0)
        return super().step(reading)

    def get_next_pace(self) -> Pace:
        """Return the pace that is due unless another beat is sensed."""
        settings, phase, chamber = self.settings, self._phase, self._chamber
        if phase is _Phase.TRIGGER:
            return Pace(chamber, self._cycle_start_us)
        if phase is _Phase.SAFETY_SENSE:
            return Pace(chamber, self._get_safety_pace_us())
        due_us, inhibiting_chambers = self._escape_us, settings.sensed_chambers[-1:]
        if self._mode_switch.is_active:
            pass
        elif phase is _Phase.ESCAPE:
            inhibiting_chambers = settings.sensed_chambers
            if settings.paced_chambers == CHAMBERS:
                chamber, due_us = ATRIUM, due_us - self._av_delay_us
        elif phase is _Phase.ATRIAL_PACE:
            due_us = self._av_start_us + self._av_delay_us
        elif settings.is_tracking:
            av_delay_us = self._av_delay_us + _to_us(settings.sensed_av_offset_ms)
            # Waiting for the upper rate stretches the AV delay: pacemaker Wenckebach.
            due_us = max(self._av_start_us + av_delay_us, self._earliest_pace_us)
        inhibited_by = {name: self._get_alert_us(name) for name in inhibiting_chambers}
        if self._is_safety_armed and self._get_safety_pace_us() >= due_us:
            window_end_us = self._av_start_us + _SAFETY_WINDOW_US  # a sense in it moves nothing
            inhibited_by[VENTRICLE] = max(inhibited_by[VENTRICLE], window_end_us)
        return Pace(chamber, due_us, inhibited_by)

    @property
    def _is_safety_armed(self) -> bool:
        return self.settings.safety_pacing and self._phase is _Phase.ATRIAL_PACE

    def _get_safety_pace_us(self) -> int:
        delay_us = min(_SAFETY_WINDOW_US, self._av_delay_us)
        return max(self._av_start_us + delay_us, self._earliest_pace_us)

    def _get_blanking_end_us(self, chamber: str) -> int:
        if chamber == VENTRICLE:
            return self._atrial_pace_us + _to_us(self.settings.blanking_ms)
        if chamber == self._chamber:
            return NEVER_US
        return max(self._cycle_start_us, self._atrial_pace_us) + _ATRIAL_BLANKING_US

    def _get_noise_end_us(self, chamber: str) -> int:
        earlier_us, later_us = self._recent_senses_us[chamber]
        is_noisy = self.settings.noise_response and later_us - earlier_us < _NOISE_GAP_US
        return later_us + _NOISE_GAP_US if is_noisy else NEVER_US

    def _get_alert_us(self, chamber: str) -> int:
        """Return the time from which a sense is outside all blanking, refractory and noise."""
        is_timing = chamber == self._chamber
        end_us = self._cycle_start_us + self._refractory_us if is_timing else self._pvarp_end_us
        return max(end_us, self._get_blanking_end_us(chamber), self._get_noise_end_us(chamber))

    def _start_timers(self, time_us: int) -> None:
        self._escape_us = time_us + self._lower_us

    def _handle_sense(self, chamber: str, time_us: int) -> None:
        suffix = self._classify_sense(chamber, time_us)
        self._recent_senses_us[chamber].append(time_us)
        is_timing, label = chamber == self._chamber, chamber[0].upper() + suffix
        if not is_timing and suffix in "SR":
            self._mode_switch.count_atrial_interval(time_us)
        if suffix != "S":
            if not 0 < time_us - self._paces_us[chamber] <= RESPONSE_US:  # an evoked response
                self._add_marker(label, chamber, time_us)
            return
        is_premature = (
            self.settings.sensed_chambers == CHAMBERS
            and self._phase is _Phase.ESCAPE
            and self._cycle_start_us != NEVER_US
        )
        self._add_marker("PVC" if is_timing and is_premature else label, chamber, time_us)
        if not is_timing:
            self._phase, self._av_start_us = _Phase.ATRIAL_SENSE, time_us
        elif self._is_safety_armed and time_us < self._av_start_us + _SAFETY_WINDOW_US:
            self._phase = _Phase.SAFETY_SENSE
        elif self.settings.is_triggered:
            self._phase, self._cycle_start_us = _Phase.TRIGGER, time_us
        else:
            self._start_cycle(time_us, is_sensed=True, is_premature=is_premature)

    def _classify_sense(self, chamber: str, time_us: int) -> str:
        """Return the second letter of the marker: Blanked, Noise, Refractory, or Sensed."""
        if time_us < self._get_blanking_end_us(chamber):
            return "B"
        if time_us < self._get_noise_end_us(chamber):
            return "N"
        if chamber == self._chamber:
            is_alert = self._phase not in (_Phase.SAFETY_SENSE, _Phase.TRIGGER)
        else:
            is_alert = self._phase is _Phase.ESCAPE
        return "S" if is_alert and time_us >= self._get_alert_us(chamber) else "R"

    def _handle_pace(self, chamber: str, time_us: int) -> None:
        self._paces_us[chamber] = time_us
        label = "VSP" if self._phase is _Phase.SAFETY_SENSE else f"{chamber[0].upper()}P"
        self._add_marker(label, chamber, time_us)
        if chamber == self._chamber:
            self._start_cycle(time_us, is_sensed=False)
            return
        self._phase = _Phase.ATRIAL_PACE
        self._av_start_us = self._atrial_pace_us = time_us
        self._mode_switch.count_atrial_interval(time_us)
        if self.settings.sensed_chambers and self.settings.blanking_ms:
            self._add_marker("blanking", VENTRICLE, time_us, _to_us(self.settings.blanking_ms))

    def _start_cycle(self, time_us: int, is_sensed: bool, is_premature: bool = False) -> None:
        """Restart the timers at an event of the timing chamber."""
        settings = self.settings
        previous_us = None if self._cycle_start_us == NEVER_US else time_us - self._cycle_start_us
        if settings.sensed_chambers:
            label = "ARP" if self._chamber == ATRIUM else "VRP"
            self._add_marker(label, self._chamber, time_us, self._refractory_us)
        if settings.sensed_chambers == CHAMBERS:
            self._start_pvarp(time_us, is_sensed, is_premature)
        if settings.mode_switch:
            self._update_mode_switch(time_us)
        if settings.dynamic_av_delay:
            self._av_delay_us = self._compute_dynamic_av_delay_us(previous_us or self._lower_us)
            self._values["av_delay_ms"] = self._av_delay_us / 1000
        shortest_us, escape_us = self._compute_cycle_limits_us(time_us, is_sensed, previous_us)
        self._values["escape_interval_ms"] = escape_us / 1000
        self._phase, self._cycle_start_us = _Phase.ESCAPE, time_us
        self._earliest_pace_us, self._escape_us = time_us + shortest_us, time_us + escape_us

    def _start_pvarp(self, time_us: int, is_sensed: bool, is_premature: bool) -> None:
        settings = self.settings
        if self._phase is not _Phase.ESCAPE:
            self._add_marker("AV", ATRIUM, self._av_start_us, max(time_us - self._av_start_us, 0))
        self._was_extended = is_premature and not self._was_extended  # never in consecutive cycles
        pvarp_us = _to_us(settings.pvarp_ms + self._was_extended * settings.pvarp_extension_ms)
        is_tracked = self._phase is _Phase.ATRIAL_SENSE and not (
            is_sensed or self._mode_switch.is_active
        )
        is_at_upper_rate = time_us - self._cycle_start_us <= self._upper_us + _PMT_MARGIN_US
        self._pmt_count = self._pmt_count + 1 if is_tracked and is_at_upper_rate else 0
        if settings.pmt_termination and self._pmt_count == _PMT_BEAT_COUNT:
            self._pmt_count, pvarp_us = 0, max(pvarp_us, _PMT_PVARP_US)
            self._add_marker("PMT", ATRIUM, time_us)
        self._pvarp_end_us = time_us + pvarp_us
        self._add_marker("PVARP", ATRIUM, time_us, pvarp_us)

    def _update_mode_switch(self, time_us: int) -> None:
        switch, was_active = self._mode_switch, self._mode_switch.is_active
        switch.count_ventricular_cycle(time_us, time_us - self._cycle_start_us)
        self._values["fast_atrial_count"] = switch.fast_count
        if switch.is_active != was_active:
            self._add_marker("mode switch" if switch.is_active else "tracking", ATRIUM, time_us)

    def _compute_dynamic_av_delay_us(self, previous_us: int) -> int:
        """Interpolate from the lower-rate interval to the upper-rate one."""
        longest_us, shortest_us = map(
            _to_us, (self.settings.av_delay_ms, self.settings.min_av_delay_ms)
        )
        span_us = max(self._lower_us - self._upper_us, 1)
        shortening_us = min(max(self._lower_us - previous_us, 0), span_us)
        return longest_us - (longest_us - shortest_us) * shortening_us // span_us

    def _compute_cycle_limits_us(
        self, time_us: int, is_sensed: bool, previous_us: int | None
    ) -> tuple[int, int]:
        """Return the shortest paced cycle and the escape interval of the cycle from `time_us`."""
        settings, longest_us = self.settings, self._lower_us
        if is_sensed and settings.hysteresis_bpm:
            longest_us = to_interval_us(settings.hysteresis_bpm)
        driven_us = self._lower_us  # a rate above the lower rate suspends hysteresis
        if self._rate_response:
            driven_us = to_interval_us(self._rate_response.rate_bpm)
            self._values["sensor_rate_bpm"] = self._rate_response.rate_bpm
        if self._mode_switch.is_active:
            driven_us = min(driven_us, self._mode_switch.get_fallback_interval_us(time_us))
        escape_us = driven_us if driven_us < self._lower_us else longest_us
        shortest_us = min(self._upper_us, escape_us)
        if previous_us and (percent := settings.rate_smoothing_down_percent):
            escape_us = min(escape_us, max(round(previous_us * (1 + percent / 100)), shortest_us))
        if previous_us and (percent := settings.rate_smoothing_up_percent):
            shortest_us = max(
                shortest_us, min(round(previous_us * (1 - percent / 100)), longest_us)
            )
        return shortest_us, max(escape_us, shortest_us)
