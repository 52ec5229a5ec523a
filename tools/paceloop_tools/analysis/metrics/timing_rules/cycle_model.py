"""What the rules allow in a pacing cycle: when a pace is due, and how a sense may be read.

A `Cycle` is one interpretation of the events so far. Where the rules allow two, a transition
returns both. A cycle is timed from the ventricle, or from the atrium in A modes.
"""

import math
from typing import NamedTuple

from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.leads import ATRIUM, VENTRICLE
from paceloop_tools.analysis.metrics.timing_rules.conditions import Conditions
from paceloop_tools.analysis.metrics.timing_rules.events import Rule

SAFETY_PACE_MS = (100.0, 120.0)  # "about 110 ms" after an atrial pace
LOOP_BEAT_COUNT = 8  # after this many tracked beats, a device may end an endless loop
LOOP_PVARP_MS = 500.0


class Cycle(NamedTuple):
    """The state since the last event in the timing chamber, at `start_ms`."""

    start_ms: float
    is_sensed: bool = False
    previous_ms: float | None = None  # the length of the previous cycle, if known
    is_extended: bool = False  # its PVARP, after a PVC
    tracked_count: int = 0  # consecutive tracked beats, up to `LOOP_BEAT_COUNT`
    atrial_ms: float | None = None  # the atrial event that started the AV interval
    is_atrium_paced: bool = False
    demand_ms: float | None = None  # a sense that demands a triggered pace or a safety pace
    race: "tuple[float, Cycle] | None" = None  # a sense as a pace was due, and the state before it
    sync_deadline_ms: float | None = None  # set while the device's timing is unknown


class Window(NamedTuple):
    """`rule` asks for a pace in `chamber`, from `low_ms` to `high_ms` after `anchor_ms`."""

    chamber: str
    anchor_ms: float
    low_ms: float
    high_ms: float
    rule: Rule

    def compute_error_ms(self, time_ms: float) -> float:
        """Return the distance of `time_ms` from the window; negative if it is early."""
        interval_ms = time_ms - self.anchor_ms
        return interval_ms - min(max(interval_ms, self.low_ms), self.high_ms)


class Period(NamedTuple):
    """A refractory or blanking period."""

    rule: Rule
    start_ms: float
    duration_ms: float

    @property
    def end_ms(self) -> float:
        """The time from which a sense is an event."""
        return self.start_ms + self.duration_ms


class CycleModel:
    """The transitions of `Cycle` under `settings`.

    A controller learns of an event on the next tick, `tick_ms` apart, and acts `delay_ms` later.
    """

    def __init__(
        self,
        settings: Settings,
        conditions: Conditions,
        tick_ms: float,
        delay_ms: float,
        tolerance_ms: float,
    ) -> None:
        self.settings, self.conditions, self.tolerance_ms = settings, conditions, tolerance_ms
        self._tick_ms, self._delay_ms = tick_ms, delay_ms
        self.timing_chamber = settings.paced_chambers[-1]
        self._is_dual_paced = len(settings.paced_chambers) == 2
        self._lower_ms = 6e4 / settings.lower_rate_bpm
        self.upper_ms = 6e4 / settings.upper_rate_bpm
        self._hysteresis_ms = 6e4 / (settings.hysteresis_bpm or settings.lower_rate_bpm)
        av_ms = settings.av_delay_ms if self._is_dual_paced or settings.is_tracking else 0.0
        self._av_ms = settings.min_av_delay_ms if settings.dynamic_av_delay else av_ms, av_ms
        declines_termination = "pmt_termination" in settings.declared
        self._may_end_loops = settings.pmt_termination or not declines_termination

    def create_unsynchronised_cycle(self, time_ms: float) -> Cycle:
        """Return the state of a device that must produce an event within an escape interval."""
        deadline_ms = time_ms + self._hysteresis_ms + self._tick_ms + self._delay_ms
        return Cycle(time_ms, sync_deadline_ms=deadline_ms)

    def list_windows(self, cycle: Cycle) -> list[Window]:
        """Return the alternatives for the next pace. The first is the literal reading."""
        chamber, start_ms, atrial_ms = self.timing_chamber, cycle.start_ms, cycle.atrial_ms
        if cycle.sync_deadline_ms is not None:
            escape_ms = cycle.sync_deadline_ms - start_ms
            chambers = reversed(self.settings.paced_chambers)
            return [Window(c, start_ms, 0.0, escape_ms, Rule.LOWER_RATE) for c in chambers]
        if cycle.demand_ms is not None and atrial_ms is None:
            return [Window(chamber, start_ms, 0.0, self._get_reaction_ms(start_ms), Rule.TRIGGER)]
        low_ms, high_ms, rule = self._get_escape_range(cycle)
        av_low_ms, av_high_ms = self._av_ms
        if cycle.demand_ms is not None and atrial_ms is not None:
            reaction_ms = cycle.demand_ms + self._get_reaction_ms(cycle.demand_ms)
            shortest_ms = max(self.upper_ms, self._get_smoothing_floor_ms(cycle))
            latest_ms = max(reaction_ms, start_ms + shortest_ms) - atrial_ms
            latest_ms = max(latest_ms, min(SAFETY_PACE_MS[1], av_high_ms))
            earliest_ms = min(SAFETY_PACE_MS[0], av_low_ms)
            return [Window(VENTRICLE, atrial_ms, earliest_ms, latest_ms, Rule.SAFETY_PACING)]
        if start_ms in self.conditions.may_switch:
            if start_ms not in self.conditions.must_fall_back:
                low_ms = min(low_ms, self.upper_ms)
            high_ms = max(high_ms, self._lower_ms) + av_high_ms
            window = Window(
                VENTRICLE, start_ms, min(low_ms, self._lower_ms), high_ms, Rule.MODE_SWITCH
            )
            atrial_window = window._replace(chamber=ATRIUM, low_ms=0.0)
            return [window, atrial_window] if self._is_dual_paced else [window]
        escape = Window(chamber, start_ms, low_ms, high_ms, rule)
        if atrial_ms is None and self._is_dual_paced:
            high_ms = max(high_ms - av_low_ms, self._get_reaction_ms(start_ms))
            return [Window(ATRIUM, start_ms, low_ms - av_high_ms, high_ms, rule)]
        if atrial_ms is None or not (cycle.is_atrium_paced or self.settings.is_tracking):
            return [escape]
        window = self._get_av_window(cycle, atrial_ms, low_ms)
        # An AV delay that would outlast the escape interval may be cut short by it.
        is_late = window.anchor_ms + window.high_ms > start_ms + low_ms
        return [window, escape] if is_late and not cycle.is_atrium_paced else [window]

    def _get_reaction_ms(self, time_ms: float) -> float:
        """Return the time from an event at `time_ms` to the first pace that can answer it."""
        return self._tick_ms - (time_ms + 1e-6) % self._tick_ms + self._delay_ms

    def _get_escape_range(self, cycle: Cycle) -> tuple[float, float, Rule]:
        """Return the shortest and the longest escape interval, and the rule that sets them."""
        settings, conditions, start_ms = self.settings, self.conditions, cycle.start_ms
        low_ms, high_ms, rule = self._lower_ms, self._lower_ms, Rule.LOWER_RATE
        if cycle.is_sensed and settings.hysteresis_bpm:
            high_ms, rule = self._hysteresis_ms, Rule.HYSTERESIS
            if not conditions.may_be_noise.find_overlap(start_ms, start_ms + high_ms):
                low_ms = high_ms
        if start_ms in conditions.may_accelerate:
            low_ms = 6e4 / settings.max_sensor_rate_bpm
            if start_ms in conditions.must_accelerate and rule == Rule.LOWER_RATE:
                high_ms, rule = max(low_ms, high_ms - 2 * self.tolerance_ms), Rule.RATE_RESPONSE
        if percent := settings.rate_smoothing_down_percent:
            limit_ms = max((cycle.previous_ms or 0.0) * (1 + percent / 100), self.upper_ms)
            low_ms = min(low_ms, limit_ms)
            if cycle.previous_ms and limit_ms < high_ms:
                high_ms, rule = limit_ms, Rule.RATE_SMOOTHING
        # After a long cycle, smoothing contradicts the lower rate, and either may win.
        return low_ms, max(high_ms, self._get_smoothing_floor_ms(cycle)), rule

    def _get_smoothing_floor_ms(self, cycle: Cycle) -> float:
        """Return the shortest cycle that smoothing allows; an upper bound if that is unknown."""
        percent = self.settings.rate_smoothing_up_percent
        return percent and (cycle.previous_ms or self._hysteresis_ms) * (1 - percent / 100)

    def _get_av_window(self, cycle: Cycle, atrial_ms: float, escape_ms: float) -> Window:
        """Return the window of the ventricular pace that follows the event at `atrial_ms`."""
        offset_ms = 0.0 if cycle.is_atrium_paced else self.settings.sensed_av_offset_ms
        low_ms, high_ms = (av_ms + offset_ms for av_ms in self._av_ms)
        high_ms = max(high_ms, self._get_reaction_ms(atrial_ms))
        elapsed_ms, floor_ms = atrial_ms - cycle.start_ms, self._get_smoothing_floor_ms(cycle)
        # The escape interval is shorter than the upper-rate interval only at a sensor rate.
        limit_ms = min(self.upper_ms, escape_ms)
        longest_ms = max(self.upper_ms, floor_ms, elapsed_ms + high_ms)
        rule = Rule.UPPER_RATE
        if cycle.previous_ms and (smoothed_ms := min(floor_ms, escape_ms)) > limit_ms:
            limit_ms, rule = smoothed_ms, Rule.RATE_SMOOTHING
        if limit_ms > elapsed_ms + low_ms:
            return Window(VENTRICLE, cycle.start_ms, limit_ms, longest_ms, rule)
        return Window(VENTRICLE, atrial_ms, low_ms, longest_ms - elapsed_ms, Rule.AV_DELAY)

    def list_periods(self, cycle: Cycle, chamber: str) -> list[Period]:
        """Return the periods of `cycle` in which a sense in `chamber` is not an event."""
        settings, start_ms, atrial_ms = self.settings, cycle.start_ms, cycle.atrial_ms
        if chamber not in settings.sensed_chambers:
            rule = Rule.INHIBITION if settings.sensed_chambers else Rule.ASYNCHRONOUS
            return [Period(rule, start_ms, math.inf)]
        if chamber == VENTRICLE:
            periods = [Period(Rule.VRP, start_ms, settings.vrp_ms)]
            if cycle.is_atrium_paced and atrial_ms is not None:
                periods.append(Period(Rule.BLANKING, atrial_ms, settings.blanking_ms))
            return periods
        if chamber == self.timing_chamber:
            return [Period(Rule.ARP, start_ms, settings.arp_ms)]
        if atrial_ms is not None:
            return [Period(Rule.PVARP, atrial_ms, math.inf)]
        periods = [Period(Rule.PVARP, start_ms, settings.pvarp_ms)]
        if cycle.is_extended:
            extended_ms = settings.pvarp_ms + settings.pvarp_extension_ms
            periods.append(Period(Rule.PVC, start_ms, extended_ms))
        return periods

    def classify_sense(self, cycle: Cycle, chamber: str, time_ms: float) -> tuple[bool, bool]:
        """Return whether a device may ignore the sense, and whether it may take it as an event."""
        periods, tolerance_ms = self.list_periods(cycle, chamber), self.tolerance_ms
        margin_ms = time_ms - max(period.end_ms for period in periods)
        if chamber not in self.settings.sensed_chambers:
            return True, False
        is_timing_chamber = chamber == self.timing_chamber
        if cycle.sync_deadline_ms is not None:
            is_uncertain = margin_ms <= tolerance_ms or cycle.start_ms > 0 or not is_timing_chamber
            return is_uncertain or time_ms in self.conditions.may_be_noise, True
        if time_ms in self.conditions.must_be_noise[chamber] or cycle.demand_ms is not None:
            return True, False
        may_ignore = margin_ms <= tolerance_ms or time_ms in self.conditions.may_be_noise
        if self._may_end_loops and not is_timing_chamber and cycle.tracked_count >= LOOP_BEAT_COUNT:
            may_ignore = may_ignore or time_ms - cycle.start_ms <= LOOP_PVARP_MS + tolerance_ms
        # The start of blanking is an edge too.
        is_simultaneous = (
            periods[-1].rule == Rule.BLANKING
            and time_ms - periods[-1].start_ms <= tolerance_ms
            and time_ms - periods[0].end_ms >= -tolerance_ms
        )
        return may_ignore, margin_ms >= -tolerance_ms or is_simultaneous

    def apply_sense(self, cycle: Cycle, chamber: str, time_ms: float) -> list[Cycle]:
        """Return the states after a sense that is an event."""
        settings, tolerance_ms, atrial_ms = self.settings, self.tolerance_ms, cycle.atrial_ms
        is_imminent = any(
            window.compute_error_ms(time_ms) >= -2 * tolerance_ms
            for window in self.list_windows(cycle)
        )
        is_racing = cycle.race and time_ms - cycle.race[0] <= tolerance_ms
        race = (
            cycle.race
            if is_racing
            else (time_ms, cycle._replace(race=None))
            if is_imminent
            else None
        )
        if chamber != self.timing_chamber:
            if cycle.sync_deadline_ms is None:
                return [cycle._replace(atrial_ms=time_ms, is_atrium_paced=False, race=race)]
            if time_ms > cycle.start_ms + self._hysteresis_ms:
                return [cycle]
            deadline_ms = max(cycle.sync_deadline_ms, time_ms + self._av_ms[1])
            return [cycle._replace(sync_deadline_ms=deadline_ms)]
        cycles = [new._replace(race=race) for new in self._start_cycles(cycle, time_ms, True)]
        if settings.is_triggered:
            is_optional = time_ms - cycle.start_ms <= self.upper_ms + tolerance_ms
            return [new._replace(demand_ms=time_ms) for new in cycles] + cycles * is_optional
        if settings.safety_pacing and cycle.is_atrium_paced and atrial_ms is not None:
            elapsed_ms = time_ms - atrial_ms
            if elapsed_ms <= SAFETY_PACE_MS[1] + tolerance_ms:
                is_optional = not tolerance_ms < elapsed_ms < SAFETY_PACE_MS[0] - tolerance_ms
                return [cycle._replace(demand_ms=time_ms)] + cycles * is_optional
        return cycles

    def apply_pace(self, cycle: Cycle, chamber: str, time_ms: float) -> list[Cycle]:
        """Return the states after a pace that is due."""
        if chamber != self.timing_chamber:
            return [cycle._replace(atrial_ms=time_ms, is_atrium_paced=True, race=None)]
        cycles = self._start_cycles(cycle, time_ms, False)
        if self.settings.is_triggered and cycle.demand_ms is not None:
            cycles.append(cycle._replace(demand_ms=None, race=None))  # timed from the sense
        return cycles

    def _start_cycles(self, cycle: Cycle, time_ms: float, is_sensed: bool) -> list[Cycle]:
        settings, atrial_ms = self.settings, cycle.atrial_ms
        is_known = cycle.sync_deadline_ms is None
        is_smoothed = settings.rate_smoothing_up_percent or settings.rate_smoothing_down_percent
        previous_ms = time_ms - cycle.start_ms if is_known and is_smoothed else None
        is_tracked = not is_sensed and atrial_ms is not None and not cycle.is_atrium_paced
        is_known = is_known and cycle.start_ms not in self.conditions.may_switch
        count = cycle.tracked_count + 1 if is_tracked else 0
        if not is_known and cycle.start_ms > 0:
            count = LOOP_BEAT_COUNT
        new = Cycle(time_ms, is_sensed, previous_ms, False, min(count, LOOP_BEAT_COUNT))
        if not settings.pvarp_extension_ms or (cycle.is_extended and is_known):
            return [new]
        if is_known and atrial_ms is not None and time_ms - atrial_ms > self.tolerance_ms:
            return [new]
        if is_known and is_sensed and atrial_ms is None:
            return [new._replace(is_extended=True)]
        # Unknown history, simultaneous events, or a VDD pace with no atrial event before it.
        is_possible = is_sensed or not self._is_dual_paced
        return [new, new._replace(is_extended=True)] if is_possible else [new]
