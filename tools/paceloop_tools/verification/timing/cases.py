"""The test cases of `verify`: senses on a silent heart, timed from the controller's own paces.

A probe is a few senses after one pace. A case is one run, which plays any number of probes with a
paced cycle between them, so that a controller that is slow to start is started rarely.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

from paceloop_controller.pacemakers.settings import ACTIVITY_THRESHOLDS, Settings
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE
from paceloop_tools.analysis.metrics.timing_rules import conditions
from paceloop_tools.analysis.metrics.timing_rules.cycle_model import SAFETY_PACE_MS
from paceloop_tools.analysis.metrics.timing_rules.events import TOLERANCE_MS
from paceloop_tools.analysis.metrics.timing_rules.pace_checks import MAX_LOOP_BEAT_COUNT

CLOCK_WRAPS_MS = {
    "2^16 ms": 2**16,
    "2^31 µs": 2**31 / 1000,
    "2^32 µs": 2**32 / 1000,
    "2^32 ms": 2**32,
}
_MARGIN_MS = TOLERANCE_MS + 1  # from an edge: the nearest sense that has only one lawful reading
_MAINS_PERIOD_MS = 20.0


class Sense(NamedTuple):
    """`sense_count` senses in `chamber`, `period_ms` apart, from `offset_ms` after an anchor."""

    chamber: str
    offset_ms: float
    sense_count: int = 1
    period_ms: float = 0.0

    @property
    def last_offset_ms(self) -> float:
        """The offset of the last sense."""
        return self.offset_ms + (self.sense_count - 1) * self.period_ms


class Probe(NamedTuple):
    """`senses` after the next pace in the chamber `anchor`, then `cycle_count` paced cycles."""

    senses: tuple[Sense, ...]
    anchor: str | None  # None: the start of the run
    cycle_count: int = 1


class Case(NamedTuple):
    """One run of the event-level heart, of at least `min_duration_ms`."""

    probes: tuple[Probe, ...]
    clock_start_ms: float = 0.0
    activity: tuple[tuple[float, float, float], ...] = ()  # start, end and level
    min_duration_ms: float = 0.0

    @property
    def sense_count(self) -> int:
        """The number of heart events that the case scripts."""
        return sum(sense.sense_count for probe in self.probes for sense in probe.senses)


class CaseGenerator:
    """Builds the cases for `settings` from the lengths of their periods."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.timing_chamber = chamber = settings.paced_chambers[-1]
        self._is_dual_paced = len(settings.paced_chambers) == 2
        self._is_dual_sensed = len(settings.sensed_chambers) == 2
        self._lower_ms, self._upper_ms = (
            6e4 / settings.lower_rate_bpm,
            6e4 / settings.upper_rate_bpm,
        )
        self.escape_ms = 6e4 / (settings.hysteresis_bpm or settings.lower_rate_bpm)
        self._lead_ms = settings.av_delay_ms * self._is_dual_paced  # of the first pace of a cycle
        self._sensed_av_ms = settings.av_delay_ms + settings.sensed_av_offset_ms
        self._refractory_ms = settings.arp_ms if chamber == ATRIUM else settings.vrp_ms
        self._first_pace_ms = self._lower_ms - self._lead_ms
        # The earliest senses that are events, with a margin.
        self._alert_ms = self._refractory_ms + 2 * _MARGIN_MS
        self._atrial_alert_ms = settings.pvarp_ms + 2 * _MARGIN_MS

    def _create_probe(self, *senses: Sense, anchor: str = "", cycle_count: int = 1) -> Probe:
        rounded = (s._replace(offset_ms=round(s.offset_ms, 1)) for s in senses if s.offset_ms > 0)
        return Probe(tuple(rounded), anchor or self.timing_chamber, cycle_count)

    def create_silent_case(self) -> Case:
        """Return a few paced cycles without a sense."""
        return Case((self._create_probe(cycle_count=2),))

    def list_directed_probes(self) -> list[Probe]:
        """Return the probes at the edge of every period.

        The simplest come first, because a bug is named after the first probe that shows it.
        """
        groups = self._iter_basic_probes(), self._iter_edge_probes(), self._iter_av_probes()
        probes = (probe for group in (*groups, self._iter_rate_probes()) for probe in group)
        return list(dict.fromkeys(probes))

    def _iter_basic_probes(self) -> Iterator[Probe]:
        main = self.timing_chamber
        late_ms = max(self._first_pace_ms - 80, (self._alert_ms + self._first_pace_ms) / 2)
        if self._is_dual_paced:
            yield self._create_probe(
                Sense(VENTRICLE, self._lead_ms - 2 * _MARGIN_MS), anchor=ATRIUM
            )
        if self._is_dual_sensed:
            conducted_ms = late_ms + self._sensed_av_ms / 2
            yield self._create_probe(Sense(ATRIUM, late_ms), Sense(VENTRICLE, conducted_ms))
        yield self._create_probe(Sense(main, late_ms))
        for chamber in CHAMBERS:
            yield self._create_probe(Sense(chamber, late_ms))
            yield self._create_probe(Sense(chamber, self._refractory_ms / 2))

    def _iter_histories(self) -> Iterator[tuple[tuple[Sense, ...], float, float]]:
        """Yield senses that start a cycle, the time of that start, and its escape interval."""
        main, escape_ms = self.timing_chamber, self.escape_ms
        early_ms = (self._alert_ms + self._first_pace_ms) / 2 + 3.3  # off the grid of the ticks
        premature = Sense(main, early_ms)
        yield (), 0.0, self._lower_ms
        if not self._settings.sensed_chambers:
            return
        yield (premature,), early_ms, escape_ms
        if not self._is_dual_sensed:
            return
        atrial = Sense(ATRIUM, (self._atrial_alert_ms + self._first_pace_ms) / 2 + 6.1)
        conducted_ms = max(atrial.offset_ms + self._sensed_av_ms / 2, self._alert_ms)
        yield (atrial, Sense(VENTRICLE, conducted_ms)), conducted_ms, escape_ms
        if self._settings.is_tracking:
            tracked_ms = max(atrial.offset_ms + self._sensed_av_ms, self._upper_ms)
            yield (atrial,), tracked_ms, self._lower_ms
        if self._settings.pvarp_extension_ms:
            yield (Sense(ATRIUM, self._settings.pvarp_ms / 2), premature), early_ms, escape_ms
            yield (premature,), early_ms + escape_ms, self._lower_ms
            for count in (2, 3):
                run = tuple(Sense(main, early_ms * (index + 1)) for index in range(count))
                yield run, early_ms * count, escape_ms

    def _iter_edge_probes(self) -> Iterator[Probe]:
        settings, main = self._settings, self.timing_chamber
        for history, start_ms, escape_ms in self._iter_histories():
            edges = [(main, self._refractory_ms), (main, escape_ms - self._lead_ms)]
            if self._is_dual_sensed:
                edges += [(ATRIUM, settings.pvarp_ms), (ATRIUM, escape_ms - self._lead_ms)]
                edges += [(ATRIUM, settings.pvarp_ms + settings.pvarp_extension_ms)]
                edges += [(ATRIUM, self._upper_ms - self._sensed_av_ms)]
            yield self._create_probe(*history, cycle_count=2)
            for chamber, edge_ms in edges:
                for offset_ms in (edge_ms + _MARGIN_MS, edge_ms - _MARGIN_MS):
                    yield self._create_probe(*history, Sense(chamber, start_ms + offset_ms))
            for chamber, edge_ms in edges[:3:2]:  # a refractory sense must not restart the period
                offsets_ms = (edge_ms - 2 * _MARGIN_MS, edge_ms + 2 * _MARGIN_MS)
                pair = (Sense(chamber, start_ms + offset_ms) for offset_ms in offsets_ms)
                yield self._create_probe(*history, *pair)
                for offset_ms in (2.0, 30.0, 70.0):
                    yield self._create_probe(*history, Sense(chamber, start_ms + offset_ms))

    def _iter_av_probes(self) -> Iterator[Probe]:
        settings, av_ms = self._settings, self._settings.av_delay_ms
        if self._is_dual_paced:
            for edge_ms in (settings.blanking_ms, *SAFETY_PACE_MS, av_ms):
                for offset_ms in (edge_ms + _MARGIN_MS, edge_ms - _MARGIN_MS):
                    yield self._create_probe(Sense(VENTRICLE, offset_ms), anchor=ATRIUM)
            for chamber in CHAMBERS:
                for offset_ms in (1.0, _MARGIN_MS, av_ms / 2, av_ms - _MARGIN_MS, av_ms - 2):
                    yield self._create_probe(Sense(chamber, offset_ms), anchor=ATRIUM)
            crosstalk = Sense(VENTRICLE, settings.blanking_ms - _MARGIN_MS)
            beat = Sense(VENTRICLE, settings.blanking_ms + _MARGIN_MS)
            yield self._create_probe(crosstalk, beat, anchor=ATRIUM)
        if self._is_dual_sensed:
            late = Sense(ATRIUM, self._first_pace_ms - 49.5)
            early = Sense(ATRIUM, self._atrial_alert_ms)
            av_ms, stretched_ms = self._sensed_av_ms, self._upper_ms - early.offset_ms
            for chamber in CHAMBERS:
                for delay_ms in (2.0, 20.0, av_ms / 2, av_ms - _MARGIN_MS):
                    yield self._create_probe(late, Sense(chamber, late.offset_ms + delay_ms))
                for delay_ms in (av_ms + _MARGIN_MS, stretched_ms - _MARGIN_MS):
                    yield self._create_probe(early, Sense(chamber, early.offset_ms + delay_ms))
            yield self._create_probe(Sense(VENTRICLE, late.offset_ms - 2), late)

    def _iter_rate_probes(self) -> Iterator[Probe]:
        settings, main = self._settings, self.timing_chamber
        if not settings.sensed_chambers:
            return
        # Each sense is just ahead of a pace, in another phase of the tick than the one before.
        ahead_ms = TOLERANCE_MS + 0.5
        period_ms = self.escape_ms - self._lead_ms - ahead_ms
        yield self._create_probe(Sense(main, self._first_pace_ms - ahead_ms, 7, period_ms))
        rhythm_ms = (self._alert_ms + self._first_pace_ms) / 2
        yield self._create_probe(Sense(main, rhythm_ms, 20, rhythm_ms))
        if not self._is_dual_sensed:
            return
        period_ms = self._first_pace_ms - ahead_ms + self._sensed_av_ms
        yield self._create_probe(Sense(ATRIUM, self._first_pace_ms - ahead_ms, 7, period_ms))
        first_ms = max(self._upper_ms - self._sensed_av_ms, self._atrial_alert_ms)
        period_ms = first_ms + self._sensed_av_ms + 30
        sinus = Sense(ATRIUM, first_ms + 30, 12, period_ms)
        yield self._create_probe(sinus)
        conducted_ms = sinus.offset_ms + self._sensed_av_ms / 2
        yield self._create_probe(sinus, Sense(VENTRICLE, conducted_ms, 12, period_ms))
        blocking_ms = self._sensed_av_ms + settings.pvarp_ms  # faster beats are tracked 2:1
        for period_ms in (self._upper_ms - 30, blocking_ms + 20, blocking_ms - 20, blocking_ms / 2):
            yield self._create_probe(Sense(ATRIUM, first_ms, 7, period_ms), cycle_count=6)

    def iter_start_cases(self) -> Iterator[Case]:
        """Yield cases whose first event is a sense."""
        for chamber in self._settings.sensed_chambers:
            yield Case((Probe((Sense(chamber, self._first_pace_ms - 100),), None, 2),))

    def iter_wrap_cases(self, wrap_ms: float, anchor_ms: float) -> Iterator[Case]:
        """Yield cases whose clock passes `wrap_ms` inside each period.

        `anchor_ms` is the time of the pace on which the first probe of a case is anchored.
        """
        settings, main = self._settings, self.timing_chamber
        short_ms = min(self._refractory_ms, settings.pvarp_ms) - 2 * _MARGIN_MS
        refractory = [Sense(c, ms) for c in CHAMBERS for ms in (short_ms - 15, short_ms + 5)]
        tracked = Sense(ATRIUM, self._atrial_alert_ms)
        probes = [(self._create_probe(*refractory, tracked), short_ms)]
        if settings.sensed_chambers:
            probes.append((self._create_probe(Sense(main, self._alert_ms)), short_ms))
        if self._is_dual_sensed:
            late = Sense(ATRIUM, self._first_pace_ms - 40)
            probes.append((self._create_probe(late), late.offset_ms + 20))
        if self._is_dual_paced:
            offsets_ms = (_MARGIN_MS + 1, settings.blanking_ms - _MARGIN_MS)
            senses = (Sense(VENTRICLE, offset_ms) for offset_ms in offsets_ms)
            probes.append((self._create_probe(*senses, anchor=ATRIUM), 20 - self._lead_ms))
        for probe, offset_ms in probes:
            yield Case((probe,), wrap_ms - round(anchor_ms + offset_ms))

    def iter_feature_cases(self) -> Iterator[Case]:
        """Yield the long cases of the optional features that are declared."""
        settings, lower_ms = self._settings, self._lower_ms
        basic = tuple(self._iter_basic_probes())
        if settings.noise_response:
            count = round((conditions.NOISE_DETECTION_MS + 4 * self.escape_ms) / _MAINS_PERIOD_MS)
            noises = (Sense(c, 100, count, _MAINS_PERIOD_MS) for c in settings.sensed_chambers)
            yield Case(tuple(self._create_probe(noise, cycle_count=3) for noise in noises) + basic)
        if settings.pmt_termination:
            loop = Sense(ATRIUM, self._atrial_alert_ms, MAX_LOOP_BEAT_COUNT + 4, self._upper_ms)
            yield Case((self._create_probe(loop),))
        if "mode_switch" in settings.declared:
            period_ms = round(0.45 * 6e4 / settings.mode_switch_bpm)
            cycle_count = settings.mode_switch_duration_cycles + conditions.SWITCH_DETECTION_CYCLES
            duration_ms = (cycle_count + 5) * lower_ms + settings.mode_switch_fallback_min * 6e4
            flutter = Sense(
                ATRIUM, self._atrial_alert_ms, round(duration_ms / period_ms), period_ms
            )
            return_cycles = conditions.SWITCH_RETURN_INTERVALS + 4
            return_cycles = round(return_cycles * lower_ms / self._upper_ms)
            yield Case((self._create_probe(flutter, cycle_count=return_cycles), *basic))
        if settings.is_rate_responsive:
            rest = 0.0, 10_000.0, 0.9 * ACTIVITY_THRESHOLDS[settings.activity_threshold]
            end_ms = rest[1] + settings.reaction_time_s * 1000 + 5 * lower_ms
            recovery_ms = settings.recovery_time_min * 6e4 * conditions.RECOVERY_MARGIN
            activity = rest, (rest[1], end_ms, 1.0)
            yield Case(basic * 2, 0.0, activity, end_ms + recovery_ms + 4 * lower_ms)

    def create_random_probe(self, rng: random.Random) -> Probe:
        """Return up to eight senses, most of them near the edge of a period of an earlier event."""
        settings = self._settings
        periods_ms = [0.0, self._refractory_ms, self._first_pace_ms, self.escape_ms - self._lead_ms]
        if self._is_dual_sensed:
            periods_ms += [settings.pvarp_ms, settings.pvarp_ms + settings.pvarp_extension_ms]
            periods_ms += [self._upper_ms, self._sensed_av_ms, settings.blanking_ms]
        starts_ms, senses = [self._first_pace_ms, 0.0, 0.0], []
        for _ in range(rng.randint(2, 8)):
            chamber = rng.choice(CHAMBERS + settings.sensed_chambers)
            offset_ms = rng.choice(starts_ms[-3:])
            if rng.random() < 0.6:
                distance_ms = TOLERANCE_MS + 0.5 + rng.expovariate(0.1)
                offset_ms += rng.choice(periods_ms) + rng.choice((-1, 1)) * distance_ms
            else:
                offset_ms += rng.uniform(0, self._lower_ms)
            senses.append(Sense(chamber, offset_ms))
            pace_ms = self._sensed_av_ms if chamber != self.timing_chamber else self._first_pace_ms
            starts_ms += [offset_ms + pace_ms, offset_ms]
        atrial_count = sum(sense.chamber == ATRIUM for sense in senses) * settings.is_tracking
        senses.sort(key=lambda sense: sense.offset_ms)
        # Paced cycles after atrial senses keep the atrium from counting as fast.
        return self._create_probe(*senses, cycle_count=max(atrial_count - 2, 1))
