"""When noise response, mode switch and rate response may act, and when they must.

The specification leaves their detection open, so these are bounds that any reasonable detector
meets. A feature that is not declared must not act, except that a mode switch may: many devices,
the built-in `ddd` among them, have it on by default.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

from paceloop_controller.pacemakers.settings import ACTIVITY_THRESHOLDS, Settings
from paceloop_protocol.leads import ATRIUM, VENTRICLE
from paceloop_tools.analysis.metrics.timing_rules.events import (
    TOLERANCE_MS,
    EventStream,
    Interval,
    LeadEvent,
    drop_evoked_responses,
)

_POSSIBLE_NOISE_MS = 150.0  # senses this close may count as noise
_CERTAIN_NOISE_MS = 25.0  # and this close must, after `NOISE_DETECTION_MS`
NOISE_DETECTION_MS = 1000.0
SWITCH_DETECTION_CYCLES = 16  # allowed on top of the programmed duration
SWITCH_RETURN_INTERVALS = 20  # lower-rate intervals, from the last fast atrial interval
_MIN_FAST_EXCESS, _MAX_FAST_EXCESS = 4, 12  # of fast atrial intervals over slow ones
_FAR_FIELD_MS = 100.0  # a rate detector may be blind for this long after a ventricular event
RECOVERY_MARGIN = 1.25  # of the recovery time


class IntervalSet:
    """The union of `intervals`. `time_ms in` it tests membership."""

    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self.intervals: list[Interval] = []
        for start_ms, end_ms in sorted(intervals):
            if self.intervals and start_ms <= self.intervals[-1][1]:
                self.intervals[-1] = self.intervals[-1][0], max(self.intervals[-1][1], end_ms)
            elif start_ms <= end_ms:
                self.intervals.append((start_ms, end_ms))

    def __contains__(self, time_ms: float) -> bool:
        return bool(self.intervals) and self.find_overlap(time_ms, time_ms) is not None

    def find_overlap(self, start_ms: float, end_ms: float) -> Interval | None:
        """Return the last interval that overlaps `start_ms` to `end_ms`, or None."""
        index = bisect_right(self.intervals, (end_ms, math.inf))
        is_covered = index and self.intervals[index - 1][1] >= start_ms
        return self.intervals[index - 1] if is_covered else None

    def delay_starts(self, delay_ms: float) -> "IntervalSet":
        """Return the set without the first `delay_ms` of each interval."""
        return IntervalSet((start_ms + delay_ms, end_ms) for start_ms, end_ms in self.intervals)


class Conditions:
    """The times in `stream` at which each feature of `settings` may act and must act."""

    def __init__(self, settings: Settings, stream: EventStream) -> None:
        self._settings, self._events = settings, stream.events
        self._lower_ms = 6e4 / settings.lower_rate_bpm
        self.may_be_noise = self.may_switch = self.must_fall_back = IntervalSet()
        self.may_accelerate = self.must_accelerate = IntervalSet()
        self.follows_fast_atrium = self.follows_activity = IntervalSet()
        self.must_be_noise = dict.fromkeys((ATRIUM, VENTRICLE), IntervalSet())
        if settings.noise_response:
            self._find_noise()
        if settings.is_tracking:
            self._find_mode_switches()
        if settings.is_rate_responsive:
            threshold = ACTIVITY_THRESHOLDS[settings.activity_threshold]
            recovery_ms = settings.recovery_time_min * 6e4 * RECOVERY_MARGIN
            active = [(a, b + recovery_ms) for a, b, level in stream.activity if level >= threshold]
            self.may_accelerate = IntervalSet((a - self._lower_ms, b) for a, b in active)
            self.follows_activity = IntervalSet((a, math.inf) for a, _, _ in stream.activity)
            highest = IntervalSet((a, b) for a, b, level in stream.activity if level >= 1)
            self.must_accelerate = highest.delay_starts(settings.reaction_time_s * 1000)

    def _find_noise(self) -> None:
        possible = []
        for chamber in self._settings.sensed_chambers:
            senses = (e.time_ms for e in self._events if e.is_sense and e.chamber == chamber)
            pairs = [(a, b) for a, b in pairwise(senses) if b - a <= _POSSIBLE_NOISE_MS]
            possible += [(b, b + self._lower_ms) for _, b in pairs]
            certain = IntervalSet((a, b) for a, b in pairs if b - a <= _CERTAIN_NOISE_MS)
            self.must_be_noise[chamber] = certain.delay_starts(NOISE_DETECTION_MS)
        self.may_be_noise = IntervalSet(possible)

    def _find_mode_switches(self) -> None:
        settings, events = self._settings, list(drop_evoked_responses(self._events))
        atrial = [event for event in events if event.chamber == ATRIUM]
        ventricular = [event.time_ms for event in events if event.chamber == VENTRICLE]
        duration = settings.mode_switch_duration_cycles
        return_ms = SWITCH_RETURN_INTERVALS * self._lower_ms
        episodes = IntervalSet(self._iter_fast_episodes(atrial))
        if "mode_switch" in settings.declared:
            self.follows_fast_atrium = IntervalSet(
                (a, b + 2 * return_ms) for a, b in episodes.intervals
            )
            if not settings.mode_switch:
                return
        switches = _skip_cycles(episodes, ventricular, duration - 1)
        self.may_switch = IntervalSet((a, b + return_ms) for a, b in switches)
        if not settings.mode_switch:
            return

        def is_visible(time_ms: float) -> bool:
            index = bisect_right(ventricular, time_ms)
            return not index or time_ms - ventricular[index - 1] > _FAR_FIELD_MS

        fast_ms = 6e4 / settings.mode_switch_bpm - TOLERANCE_MS
        visible = filter(is_visible, (event.time_ms for event in atrial))
        fast = IntervalSet((a, b) for a, b in pairwise(visible) if b - a < fast_ms)
        paces = [e.time_ms for e in events if e.chamber == VENTRICLE and not e.is_sense]
        switched = IntervalSet(_skip_cycles(fast, paces, duration + SWITCH_DETECTION_CYCLES))
        self.must_fall_back = switched.delay_starts(settings.mode_switch_fallback_min * 6e4)

    def _iter_fast_episodes(self, atrial: list[LeadEvent]) -> Iterator[Interval]:
        """Yield the spans in which intervals above the upper rate outnumber the others."""
        fast_ms = 6e4 / self._settings.upper_rate_bpm + TOLERANCE_MS
        excess, start_ms, is_episode = 0, 0.0, False
        for previous, event in pairwise(atrial):
            interval_ms = event.time_ms - previous.time_ms
            if event.is_sense and interval_ms < fast_ms:
                if not excess:
                    start_ms, is_episode = previous.time_ms, False
                excess = min(excess + 1, _MAX_FAST_EXCESS)
                is_episode = is_episode or excess >= _MIN_FAST_EXCESS
            else:
                excess = max(excess - max(int(interval_ms / self._lower_ms), 1), 0)
            if is_episode and excess:
                yield start_ms, event.time_ms + 2 * self._lower_ms


def _skip_cycles(episodes: IntervalSet, cycles_ms: list[float], count: int) -> Iterator[Interval]:
    """Yield each of `episodes` from the last of its first `count` cycles."""
    for start_ms, end_ms in episodes.intervals:
        if (index := bisect_left(cycles_ms, start_ms) + max(count - 1, 0)) < len(cycles_ms):
            yield cycles_ms[index], end_ms
