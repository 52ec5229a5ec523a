"""Reduces a failing case to the fewest senses that break the same rule."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from paceloop_tools.analysis.metrics.timing_rules.events import (
    Rule,
    Violation,
    drop_evoked_responses,
)
from paceloop_tools.verification.timing.cases import Case, Probe, Sense
from paceloop_tools.verification.timing.driver import CaseDriver, Trace

_BUDGET_TICKS = 150_000  # for one failure
_PROGRAM_START_TICKS = 4000  # what starting a program counts as
_MAX_SPLIT_COUNT = 20  # a longer train of senses is only shortened

_Item = TypeVar("_Item")


class Failure(NamedTuple):
    """`violation` in `trace`, the run of `case`. A run of a tissue heart has no case."""

    case: Case | None
    trace: Trace
    violation: Violation


class _BudgetError(Exception):
    """The shrinker has used up its ticks."""


class Shrinker:
    """Shrinks `failure` with `driver`. A case's first probe has its anchor at `anchor_ms`."""

    def __init__(self, driver: CaseDriver, failure: Failure, anchor_ms: float) -> None:
        self._driver, self._best, self._anchor_ms = driver, failure, anchor_ms
        self._tried, self._remaining_ticks = {failure.case}, float(_BUDGET_TICKS)

    def shrink_failure(self) -> Failure:
        """Return the smallest failure found within the budget."""
        with suppress(_BudgetError):
            if self._best.case:
                any(map(self._try_case, self._iter_isolated_cases(self._best.case)))
            else:
                self._replay_senses()
            if self._best.case:
                self._try_change(clock_start_ms=0.0)
                self._try_change(activity=(), min_duration_ms=0.0)
                _remove_items(self._case.probes, lambda probes: self._try_change(probes=probes))
                for index in reversed(range(len(self._case.probes))):
                    self._shrink_probe(index)
        return self._best

    @property
    def _case(self) -> Case:
        assert self._best.case
        return self._best.case

    def _try_change(self, **changes: object) -> bool:
        return self._try_case(self._case._replace(**changes))  # type: ignore[arg-type]

    def _try_case(self, case: Case) -> bool:
        """Run `case`, and make it the best if it breaks the same rule."""
        if case in self._tried or not case.probes:
            return case == self._best.case
        if self._remaining_ticks < 0:
            raise _BudgetError
        self._tried.add(case)
        trace, rule = self._driver.run_case(case), self._best.violation.rule
        self._remaining_ticks -= trace.end_ms / self._driver.tick_ms
        if self._driver.controller.is_program:  # one that hangs costs a whole watchdog timeout
            self._remaining_ticks -= _PROGRAM_START_TICKS * (
                5 if rule == Rule.CONTROLLER_ERROR else 1
            )
        violation = next((v for v in trace.report.violations if v.rule == rule), None)
        if violation:
            self._best = Failure(case, trace, violation)
        return violation is not None

    def _iter_isolated_cases(self, case: Case) -> Iterator[Case]:
        """Yield the probe that failed, with more and more of what preceded it."""
        anchors_ms, settings = self._best.trace.anchors_ms, self._driver.settings
        end = max(bisect_right(anchors_ms, self._best.violation.time_ms), 1)
        probe = case.probes[end - 1]
        # The violation may fall in the cycle between this probe and the next.
        probes = (*case.probes[: end - 1], probe._replace(cycle_count=probe.cycle_count + 1))
        yield case._replace(probes=probes[-1:])
        if end > 1:
            # A sense moves the paces to the same phase of the tick, and an offset to the same time.
            shift_ms = anchors_ms[end - 1] - self._anchor_ms
            chamber, tick_ms = settings.paced_chambers[-1], self._driver.tick_ms
            alert_ms = max(settings.vrp_ms, settings.arp_ms) // tick_ms * tick_ms + 2 * tick_ms
            shifter = Probe((Sense(chamber, round(alert_ms + shift_ms % tick_ms, 2)),), chamber)
            yield case._replace(probes=(shifter, probes[-1]))
            yield case._replace(probes=probes[-2:])
            clock_start_ms = case.clock_start_ms + round(shift_ms)
            yield case._replace(probes=probes[-1:], clock_start_ms=max(clock_start_ms, 0))
        yield from (case._replace(probes=probes[-count:]) for count in (4, 16, end))

    def _replay_senses(self) -> None:
        """Try the senses of a tissue heart on the event-level one."""
        end_ms = self._best.violation.time_ms
        events = drop_evoked_responses(self._best.trace.events)
        senses = (Sense(e.chamber, e.time_ms) for e in events if e.is_sense and e.time_ms <= end_ms)
        self._try_case(Case((Probe(tuple(senses), None, 2),), min_duration_ms=end_ms + 2000))

    def _shrink_probe(self, index: int) -> None:
        def try_senses(senses: Sequence[Sense]) -> bool:
            probes = list(self._case.probes)
            probes[index] = probes[index]._replace(senses=tuple(senses))
            return self._try_change(probes=tuple(probes))

        def get_senses() -> tuple[Sense, ...]:
            return self._case.probes[index].senses

        _remove_items(get_senses(), try_senses)
        for position, train in enumerate(get_senses()):  # bisect the length of each train
            low, high = 0, train.sense_count
            while high - low > 1:
                senses, count = list(get_senses()), (low + high) // 2
                senses[position] = train._replace(sense_count=count)
                low, high = (low, count) if try_senses(senses) else (count, high)
        if all(train.sense_count <= _MAX_SPLIT_COUNT for train in get_senses()):
            singles = [
                Sense(train.chamber, round(train.offset_ms + number * train.period_ms, 2))
                for train in get_senses()
                for number in range(train.sense_count)
            ]
            _remove_items(sorted(singles, key=lambda sense: sense.offset_ms), try_senses)


def _remove_items(items: Sequence[_Item], try_items: Callable[[tuple[_Item, ...]], bool]) -> None:
    """Remove ever shorter runs of `items`, for as long as `try_items` accepts the rest."""
    kept, length = tuple(items), len(items)
    while length:
        start = 0
        while start < len(kept):
            if try_items(rest := kept[:start] + kept[start + length :]):
                kept = rest
            else:
                start += length
        length //= 2
