"""Checks a stream of senses and paces against the rules.

Every lawful interpretation of the events is followed, and there is a violation when none remains.
To name its rule, the last cycles are replayed with one kind of misreading allowed at a time.
"""

import math
from collections import Counter
from typing import NamedTuple

from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.leads import ATRIUM, VENTRICLE, Leads
from paceloop_tools.analysis.metrics.timing_rules.conditions import Conditions, IntervalSet
from paceloop_tools.analysis.metrics.timing_rules.coverage import list_exercised
from paceloop_tools.analysis.metrics.timing_rules.cycle_model import (
    Cycle,
    CycleModel,
    Period,
    Window,
)
from paceloop_tools.analysis.metrics.timing_rules.events import (
    ADJECTIVES,
    TOLERANCE_MS,
    EventStream,
    LeadEvent,
    Rule,
    Violation,
    drop_evoked_responses,
)
from paceloop_tools.analysis.metrics.timing_rules.pace_checks import (
    check_endless_loops,
    check_output,
)

_ROUNDING_MS = 0.03  # a pulse starts at the nearest solver step
_MAX_REPLAYED_EVENTS = 200


class RuleReport(NamedTuple):
    """The result of `check_events`."""

    violations: list[Violation]  # in order of detection
    exercised: Counter[str]  # by rule and by edge: the tests whose outcome a pace confirmed
    excused_count: int  # deviations that a gap explains
    max_error_ms: float  # the largest distance of an accepted pace from its due time


class _Misreading(NamedTuple):
    """A device takes as events, or ignores, senses in `chamber` against `rule`."""

    rule: Rule
    chamber: str
    is_taken: bool

    def covers(self, other: "_Misreading") -> bool:
        """Return whether one bug causes both. The rule of an ignored sense is only a guess."""
        return self == other or (self[1:] == other[1:] and not self.is_taken)


def check_events(
    stream: EventStream, settings: Settings, leads: Leads, tolerance_ms: float = TOLERANCE_MS
) -> RuleReport:
    """Check `stream` against `settings`, with `tolerance_ms` on every interval.

    Raise `InputError` if `leads` cannot deliver the programmed amplitude.
    """
    conditions, tolerance_ms = Conditions(settings, stream), tolerance_ms + _ROUNDING_MS
    model = CycleModel(settings, conditions, leads.tick_ms, stream.delay_ms, tolerance_ms)
    report = _StreamChecker(model, stream, leads.tick_ms).check_stream()
    if settings.pmt_termination:
        loops, report.exercised[Rule.PMT_TERMINATION] = check_endless_loops(stream, settings)
        report.violations.extend(loops)
    report.violations.extend(check_output(stream.events, settings, leads))
    report.exercised[Rule.OUTPUT] = sum(event.width_ms is not None for event in stream.events)
    return report


class _StreamChecker:
    def __init__(self, model: CycleModel, stream: EventStream, tick_ms: float) -> None:
        self._model, self._tolerance_ms, self._tick_ms = model, model.tolerance_ms, tick_ms
        self._gaps = IntervalSet(stream.gaps)
        # A pace that starts in the last tick may be missing from the stream.
        self._end_ms = stream.end_ms - tick_ms
        self._events = [event for event in stream.events if event.time_ms <= self._end_ms]
        self._stimuli = set(drop_evoked_responses(self._events))
        self._history: dict[int, list[Cycle]] = {}  # the states before each recent event
        self._violations: list[Violation] = []
        self._exercised, self._unconfirmed = Counter[str](), set[str]()
        self._excused_count, self._max_error_ms = 0, 0.0

    def check_stream(self) -> RuleReport:
        """Process every event, and then the silence up to the end of the stream."""
        model = self._model
        cycles = [model.create_unsynchronised_cycle(0.0)]
        for index, event in enumerate([*self._events, None]):
            time_ms = event.time_ms if event else self._end_ms
            while not (timely := self._filter_timely(cycles, time_ms)):
                cycles = [self._handle_deviation(cycles, index, is_missing=True)]
            if not event:
                break
            self._history[index] = timely
            self._history.pop(index - _MAX_REPLAYED_EVENTS, None)
            if cycles := self._apply_event(timely, index):
                if event in self._stimuli:
                    self._record_coverage(timely, event)
            else:  # the pace may or may not have restarted the device's timers
                unsynchronised = self._handle_deviation(timely, index, is_missing=False)
                cycles = model.apply_pace(unsynchronised, event.chamber, time_ms) + timely
        return RuleReport(
            self._violations, self._exercised, self._excused_count, self._max_error_ms
        )

    def _get_deadline_ms(self, cycle: Cycle) -> float:
        return max(w.anchor_ms + w.high_ms for w in self._model.list_windows(cycle))

    def _filter_timely(self, cycles: list[Cycle], time_ms: float) -> list[Cycle]:
        """Return those of `cycles` in which no pace is overdue at `time_ms`."""
        return [c for c in cycles if time_ms <= self._get_deadline_ms(c) + self._tolerance_ms]

    def _find_window(self, cycle: Cycle, pace: LeadEvent) -> Window | None:
        for window in self._model.list_windows(cycle):
            error_ms = window.compute_error_ms(pace.time_ms)
            if window.chamber == pace.chamber and abs(error_ms) <= self._tolerance_ms:
                return window
        return None

    def _apply_event(
        self, cycles: list[Cycle], index: int, misreading: _Misreading | None = None
    ) -> list[Cycle]:
        """Return the states after the event at `index`, with `misreading` allowed."""
        model, event, results = self._model, self._events[index], []
        time_ms, is_sense, chamber = event[:3]
        for cycle in cycles:
            if is_sense:
                may_ignore, may_take = model.classify_sense(cycle, chamber, time_ms)
                if misreading and misreading.covers(self._find_misreading(cycle, index)[0]):
                    may_ignore = may_take = True
                results += [cycle] * may_ignore
                results += model.apply_sense(cycle, chamber, time_ms) if may_take else []
                continue
            if self._find_window(cycle, event):
                results += model.apply_pace(cycle, chamber, time_ms)
            # A sense at the edge of the escape interval may be too late to cancel the pace.
            sense_ms, earlier = cycle.race or (-math.inf, cycle)
            if time_ms - sense_ms <= self._tolerance_ms and self._find_window(earlier, event):
                results += [cycle._replace(race=None), *model.apply_pace(earlier, chamber, time_ms)]
        return list(dict.fromkeys(results))

    def _record_coverage(self, cycles: list[Cycle], event: LeadEvent) -> None:
        """Count a test only if every interpretation agrees on it, and once a pace confirms it."""
        model, (time_ms, is_sense, chamber) = self._model, event[:3]
        if any(cycle.sync_deadline_ms is not None for cycle in cycles):
            self._unconfirmed.clear()
        elif is_sense:
            readings = {model.classify_sense(cycle, chamber, time_ms) for cycle in cycles}
            is_event = any(may_take for _, may_take in readings)
            if is_event and chamber == model.timing_chamber:
                self._unconfirmed.clear()  # a new cycle hides how earlier senses were read
            if readings == {(not is_event, is_event)}:
                names = (list_exercised(model, c, chamber, time_ms, is_event) for c in cycles)
                self._unconfirmed |= set.intersection(*names)
        elif windows := [w for cycle in cycles if (w := self._find_window(cycle, event))]:
            error_ms = min(abs(window.compute_error_ms(time_ms)) for window in windows)
            self._max_error_ms = max(self._max_error_ms, error_ms)
            rules = {window.rule for window in windows}
            if Rule.MODE_SWITCH in rules:  # until the fallback is due, this window allows anything
                self._unconfirmed.clear()
                rules = rules if time_ms in model.conditions.must_fall_back else set()
            self._exercised.update(self._unconfirmed | (rules if len(rules) == 1 else set()))
            self._unconfirmed.clear()

    def _handle_deviation(self, cycles: list[Cycle], index: int, is_missing: bool) -> Cycle:
        """Record a missing or wrong pace at event `index`, and return the state to resume from."""
        model = self._model
        cycle = max(cycles, key=self._get_deadline_ms)
        time_ms = self._get_deadline_ms(cycle) if is_missing else self._events[index].time_ms
        first_index = self._find_replay_start(index)
        since_ms = min(c.start_ms for c in self._history.get(first_index, cycles)) - self._tick_ms
        if gap := self._gaps.find_overlap(since_ms, time_ms + self._tolerance_ms):
            self._excused_count += 1
            resumed = model.create_unsynchronised_cycle(max(gap[1], time_ms))
        else:
            violation = self._describe_pace(cycle, index, is_missing)
            violation = self._diagnose_av_delay(violation, cycle, index)
            violation = self._diagnose_senses(violation, first_index, index)
            if time_ms in model.conditions.follows_fast_atrium:
                violation = violation._replace(rule=Rule.MODE_SWITCH)
            self._violations.append(violation)
            resumed = Cycle(time_ms, sync_deadline_ms=math.inf)
        self._history.clear()
        self._unconfirmed.clear()
        return resumed

    def _find_replay_start(self, index: int) -> int:
        """Return the index of the first event that can explain a deviation at event `index`.

        That is the event that started the cycle before the previous one.
        """
        starts = set()
        while index - 1 in self._history:
            index -= 1
            starts.add(self._history[index][0].start_ms)
            event = self._events[index]
            if len(starts) > 2 or (len(starts) == 2 and not event.is_sense):
                break
        return index

    def _describe_pace(self, cycle: Cycle, index: int, is_missing: bool) -> Violation:
        """Return the violation as the timing of the next pace shows it."""
        model = self._model
        window = model.list_windows(cycle)[0]
        chamber, anchor_ms, low_ms, high_ms, rule = window
        pace = next((e for e in self._events[index : index + 50] if not e.is_sense), None)
        expected_ms, time_ms = high_ms, anchor_ms + high_ms
        is_av_window = anchor_ms != cycle.start_ms
        anchor = f"the {ADJECTIVES[ATRIUM if is_av_window else model.timing_chamber]} event"
        if cycle.sync_deadline_ms is not None:
            anchor = "the start" if anchor_ms == 0 else "the last missed tick"
        if pace and not is_missing:
            expected_ms, time_ms = low_ms, pace.time_ms
            elapsed_ms = time_ms - cycle.start_ms
            is_too_fast = pace.chamber == VENTRICLE and elapsed_ms < model.upper_ms - TOLERANCE_MS
            if pace.chamber != chamber:
                rule = Rule.INHIBITION
            if is_too_fast and rule == Rule.MODE_SWITCH:
                rule = Rule.UPPER_RATE
        if rule == Rule.LOWER_RATE and time_ms in model.conditions.follows_activity:
            rule = Rule.RATE_RESPONSE
        due = f"{expected_ms:.1f}" if high_ms - low_ms < 0.05 else f"{low_ms:.1f} to {high_ms:.1f}"
        message = f"{ADJECTIVES[chamber]} pace due {due} ms after {anchor}"
        actual_ms = pace.time_ms - anchor_ms if pace else None
        if pace and pace.chamber == chamber:
            message += f" came after {actual_ms:.1f} ms"
        elif pace and not is_missing:
            message = (
                f"{ADJECTIVES[pace.chamber]} pace after {actual_ms:.1f} ms, before the {message}"
            )
        else:
            message, actual_ms = f"{message} did not come", None
        if model.settings.hysteresis_bpm and rule == Rule.LOWER_RATE and actual_ms is not None:
            excess_ms = 6e4 / model.settings.hysteresis_bpm - 6e4 / model.settings.lower_rate_bpm
            if abs(actual_ms - expected_ms - excess_ms) <= self._tolerance_ms:
                rule = Rule.HYSTERESIS
        phase = "escape" if cycle.atrial_ms is None else f"av {cycle.is_atrium_paced}"
        symptom = f"{'late' if is_missing else 'early'} {chamber} {phase}"
        return Violation(rule, time_ms, chamber, expected_ms, actual_ms, message, (symptom,))

    def _diagnose_av_delay(self, violation: Violation, cycle: Cycle, index: int) -> Violation:
        """Blame a mistimed atrial pace on the AV delay if the next ventricular pace is on time."""
        window, av_ms = self._model.list_windows(cycle)[0], self._model.settings.av_delay_ms
        events = list(drop_evoked_responses(self._events[index : index + 4]))[:2]
        if [event[1:3] for event in events] != [(False, ATRIUM), (False, VENTRICLE)]:
            return violation
        atrial_ms, ventricular_ms = (event.time_ms for event in events)
        error_ms = window.compute_error_ms(ventricular_ms - av_ms)
        if window.chamber != ATRIUM or abs(error_ms) > self._tolerance_ms:
            return violation
        actual_ms = ventricular_ms - atrial_ms
        message = f"atrial pace led the ventricular pace by {actual_ms:.1f} ms, not {av_ms:g}"
        return Violation(Rule.AV_DELAY, atrial_ms, ATRIUM, av_ms, actual_ms, message, ("av lead",))

    def _find_misreading(self, cycle: Cycle, index: int) -> tuple[_Misreading, Period | None]:
        """Return the unlawful reading of the sense at `index`, and the period that it concerns."""
        model, (time_ms, _, chamber) = self._model, self._events[index][:3]
        settings, periods = model.settings, model.list_periods(cycle, chamber)
        if period := next((period for period in periods if time_ms < period.end_ms), None):
            return _Misreading(period.rule, chamber, True), period
        if time_ms in model.conditions.must_be_noise[chamber]:
            return _Misreading(Rule.NOISE_RESPONSE, chamber, True), None
        period = max(periods, key=lambda period: period.end_ms)
        excess_ms = time_ms - period.end_ms
        extension_ms = settings.pvarp_extension_ms * (period.rule == Rule.PVARP and cycle.is_sensed)
        if extension_ms and excess_ms <= extension_ms + self._tolerance_ms:
            return _Misreading(Rule.PVC, chamber, False), period
        is_retriggered = any(
            event.is_sense and event.chamber == chamber and event.time_ms > cycle.start_ms
            for event in self._events[max(index - 2, 0) : index]
            if time_ms - event.time_ms <= period.duration_ms
        )
        if is_retriggered or excess_ms <= max(period.duration_ms / 2, 50):
            return _Misreading(period.rule, chamber, False), period
        rule = Rule.TRIGGER if settings.is_triggered else Rule.INHIBITION
        # A sense in the last tick before a pace tests only the cancellation of that pace.
        is_last_tick = model.list_windows(cycle)[0].compute_error_ms(time_ms) > -1.5 * self._tick_ms
        if len(settings.sensed_chambers) == 2 and cycle.atrial_ms is None and not is_last_tick:
            is_atrium_paced = ATRIUM in settings.paced_chambers
            rule = Rule.PVC if chamber == VENTRICLE else rule if is_atrium_paced else Rule.AV_DELAY
        return _Misreading(rule, chamber, False), None

    def _diagnose_senses(self, violation: Violation, first_index: int, index: int) -> Violation:
        """Return `violation` under the rule of the latest misread sense that explains it."""
        refuted = set()
        for sense_index in reversed(range(first_index, index)):
            time_ms, is_sense, chamber = self._events[sense_index][:3]
            if not is_sense:
                continue
            cycle = self._history[sense_index][0]
            if all(self._model.classify_sense(cycle, chamber, time_ms)):
                continue
            misreading, period = self._find_misreading(cycle, sense_index)
            if period and self._events[sense_index] not in self._stimuli:
                # An evoked response would explain any slightly late pace, so it must fit exactly.
                lateness_ms = (violation.actual_ms or 0.0) - (violation.expected_ms or 0.0)
                if abs(lateness_ms - (time_ms - period.start_ms)) > 2 * _ROUNDING_MS:
                    continue
            if misreading in refuted or not self._is_explained(misreading, first_index, index):
                refuted.add(misreading)
                continue
            rule, _, is_taken = misreading
            outcome = "was taken as an event" if is_taken else "was ignored"
            sense = f"{ADJECTIVES[chamber]} sense"
            symptoms = f"{rule if is_taken else 'ignored'} {chamber}", *violation.symptoms
            simpler_rule = Rule.SAFETY_PACING if period else Rule.UPPER_RATE
            if violation.rule == simpler_rule:  # that it is missing explains the same pace
                return violation._replace(symptoms=symptoms[::-1])
            violation = violation._replace(rule=rule, symptoms=symptoms)
            if period is None or math.isinf(period.duration_ms):
                cause = f"{sense} at {time_ms:.1f} ms {outcome}"
                return violation._replace(message=f"{cause}: {violation.message}")
            elapsed_ms = time_ms - period.start_ms
            cause = f"{sense} {elapsed_ms:.1f} ms after the start of a period of"
            message = f"{cause} {period.duration_ms:g} ms {outcome}: {violation.message}"
            return Violation(
                rule, time_ms, chamber, period.duration_ms, elapsed_ms, message, symptoms
            )
        return violation

    def _is_explained(self, misreading: _Misreading, first_index: int, last_index: int) -> bool:
        """Return whether `misreading` makes the events lawful, up to a pace from `last_index`."""
        cycles = self._history[first_index]
        for index in range(first_index, min(last_index + 20, len(self._events))):
            event = self._events[index]
            cycles = self._apply_event(
                self._filter_timely(cycles, event.time_ms), index, misreading
            )
            if not cycles or (index >= last_index and not event.is_sense):
                return bool(cycles)
        return event is not self._events[-1] or bool(self._filter_timely(cycles, self._end_ms))
