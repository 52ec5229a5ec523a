"""The verdict on a run, shared by every command. `docs/testing.md` states the rules."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from paceloop_plant.scenario.fault_schema import Latency
from paceloop_protocol.array_types import Bools
from paceloop_protocol.errors import RunError
from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Role
from paceloop_protocol.status import (
    INVALID_ANSWER_STATUSES,
    LINK_FAULT_STATUSES,
    NON_MISS_STATUSES,
    TickStatus,
)
from paceloop_tools.analysis.metrics.registry import METRICS, Cause, Reason, Summary

if TYPE_CHECKING:
    from paceloop_tools.analysis.metrics.run_data import RunData

_INCONCLUSIVE_CAUSES = (Cause.OVERRUNS, Cause.INCOMPLETE)
_DEPARTURE_KINDS = (EventKind.LEFT, EventKind.LOST)
_PROMOTION_COUNTER = f"events.{EventKind.PROMOTED}"


class Verdict(StrEnum):
    """The outcome of a run, or of several."""

    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_status(self) -> int:
        """The exit status of a command with this verdict."""
        return {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.INCONCLUSIVE: 3}[self]


class InconclusiveError(RunError):
    """The run neither passed nor failed, because of overruns or an interruption."""

    exit_status = Verdict.INCONCLUSIVE.exit_status


def create_reason(cause: Cause, message: str, *counters: str) -> Reason:
    """Return a reason, which a suite limit on any of the dotted keys `counters` expects."""
    return Reason(cause=cause.value, message=message, counters=list(counters))


def get_verdict(reasons: Iterable[Reason]) -> Verdict:
    """Return the verdict that `reasons` imply; passed if there are none."""
    return combine_verdicts(
        Verdict.INCONCLUSIVE if reason["cause"] in _INCONCLUSIVE_CAUSES else Verdict.FAILED
        for reason in reasons
    )


def combine_verdicts(verdicts: Iterable[str]) -> Verdict:
    """Return the worst of `verdicts`: failed, then inconclusive, then passed."""
    return min(
        map(Verdict, verdicts),
        key=(Verdict.FAILED, Verdict.INCONCLUSIVE, Verdict.PASSED).index,
        default=Verdict.PASSED,
    )


def format_reasons(reasons: Iterable[Reason]) -> str:
    """Return the messages of `reasons` on one line."""
    return "; ".join(reason["message"] for reason in reasons)


def raise_for_verdict(verdict: str, message: str) -> None:
    """Unless `verdict` is passed, raise the error that has its exit status."""
    if verdict != Verdict.PASSED:
        raise (RunError if verdict == Verdict.FAILED else InconclusiveError)(message)


def create_verdict_keys(reasons: list[Reason]) -> Summary:
    """Return the summary keys `verdict` and `verdict_reasons` for `reasons`."""
    return {"verdict": get_verdict(reasons).value, "verdict_reasons": reasons}


def create_error_summary(message: str) -> Summary:
    """Return the summary of a run that raised an error instead of producing scores."""
    return {"completed": False, **create_verdict_keys([create_reason(Cause.RUN_ERROR, message)])}


def evaluate_run(run: "RunData", scores: Mapping[str, Any]) -> Summary:
    """Return the summary keys `verdict`, `verdict_reasons` and, if there are any, `hazards`."""
    reasons = [*_check_events(run.events), *_check_missed_ticks(run, scores)]
    if count := scores.get("violation_count"):
        first = "{rule} at {time_ms:.1f} ms: {message}".format_map(scores["violations"][0])
        message = f"timing rule violations: {count}, first {first}"
        reasons.append(create_reason(Cause.RULE_VIOLATION, message, "violation_count"))
    if (ending := run.log.end["ending"]) != "completed":
        cause = Cause.INCOMPLETE if ending in ("interrupted", "unfinished") else Cause.RUN_ERROR
        message = run.log.end["problem"] or f"the run is {ending} after {scores['ticks']} ticks"
        reasons.append(create_reason(cause, message))
    keys = create_verdict_keys(reasons)
    if hazards := list(_check_hazards(scores)):
        keys["hazards"] = hazards
    return keys


def get_reasons_with_hazards(summary: Mapping[str, Any]) -> list[Reason]:
    """Return all reasons against a run, for a caller that has no limits from the user."""
    return [*summary["verdict_reasons"], *summary.get("hazards", ())]


def _check_events(events: list[dict[str, Any]]) -> Iterator[Reason]:
    for kind in INVALID_ANSWER_STATUSES:
        if matches := [event for event in events if event["kind"] == kind]:
            count, first = sum(event["count"] for event in matches), matches[0]
            message = f"invalid answers ({kind}): {count}, first at tick {first['tick']}"
            counters = f"events.{kind}", f"missed_by_cause.{kind}"
            yield create_reason(Cause.INVALID_ANSWER, f"{message}: {first['detail']}", *counters)
    for event in events:
        # A standby may be the original controller, demoted after it stopped answering.
        if event["kind"] in _DEPARTURE_KINDS and event["role"] in (Role.ACTIVE, Role.STANDBY):
            message = f"{event['detail']} (tick {event['tick']})"
            yield create_reason(Cause.CONTROLLER_LOST, message, f"events.{event['kind']}")
        elif event["kind"] == EventKind.SWAP_FAILED:
            yield create_reason(Cause.CONTROLLER_LOST, event["detail"], f"events.{event['kind']}")


def _check_missed_ticks(run: "RunData", scores: Mapping[str, Any]) -> Iterator[Reason]:
    if not (scores["missed"] or scores["overruns"] or EventKind.PROMOTED in scores["events"]):
        return
    log, statuses = run.log, run.ticks["status"]
    unapplied = log.read_columns("unapplied", ["tick", "reason", "round_trip_ms"])
    time_ms = np.arange(len(statuses)) * log.leads.tick_ms
    allowed_ms = np.full(len(statuses), float(log.leads.budget_ms))
    for fault in log.scenario.fault:
        if isinstance(fault, Latency):
            is_active = (fault.start_ms <= time_ms) & (time_ms < fault.end_ms)
            allowed_ms[is_active] += fault.delay_ms + fault.jitter_ms

    def find_timely_answers(reason: str) -> Bools:
        """Mark the ticks with an unapplied answer that met the budget, less injected latency."""
        rows = (unapplied["reason"] == reason) & (unapplied["tick"] < len(statuses))
        ticks, is_timely = unapplied["tick"][rows], np.zeros(len(statuses), bool)
        is_timely[ticks[unapplied["round_trip_ms"][rows] <= allowed_ms[ticks]]] = True
        return is_timely

    is_injected = np.isin(statuses, LINK_FAULT_STATUSES)
    is_injected |= (allowed_ms > log.leads.budget_ms) & find_timely_answers(TickStatus.LATE)
    is_missed = ~np.isin(statuses, NON_MISS_STATUSES) & ~is_injected
    counts = Counter(f"missed_by_cause.{status}" for status in statuses[is_missed])
    is_covered = _find_standby_ticks(run.events, len(statuses)) & (statuses == TickStatus.APPLIED)
    counts[_PROMOTION_COUNTER] = int((is_covered & ~find_timely_answers(Role.STANDBY)).sum())
    missed_count, tick_count = counts.total(), int((~is_injected).sum())
    if missed_count > tick_count / 2:
        counter = counts.most_common(1)[0][0]
        message = f"the controller missed {missed_count} of {tick_count} ticks, most as {counter}"
        if counter == _PROMOTION_COUNTER:
            counters = [f"events.{kind}" for kind in _DEPARTURE_KINDS if kind in scores["events"]]
        else:
            counters = [counter.replace("missed_by_cause", "events"), "missed"]
        yield create_reason(Cause.MISSED_TICKS, message, counter, *counters)
    elif missed_count + scores["overruns"] > tick_count / 2:
        yield create_overrun_reason(scores)


def create_overrun_reason(scores: Mapping[str, Any]) -> Reason:
    """Return the inconclusive reason that reports the overruns in the summary `scores`."""
    message = f"the plant overran on {scores['overruns']} of {scores['ticks']} ticks"
    return create_reason(Cause.OVERRUNS, message)


def _find_standby_ticks(events: list[dict[str, Any]], tick_count: int) -> Bools:
    """Mark the ticks on which a standby was active in place of the controller under test."""
    is_standby, is_standby_active = np.zeros(tick_count, bool), False
    for event in events:
        if event["kind"] == EventKind.PROMOTED:  # a failover swaps the two roles
            is_standby_active = event["role"] == Role.STANDBY and not is_standby_active
            is_standby[event["tick"] :] = is_standby_active
    return is_standby


def _check_hazards(scores: Mapping[str, Any]) -> Iterator[Reason]:
    for key, metric in METRICS.items():
        if (hazard := metric.hazard) and key in scores:
            value = scores[key] - scores.get(hazard.exempt_key, 0)
            if value > hazard.limit:
                message = hazard.message.format(value=value, limit=hazard.limit)
                yield create_reason(hazard.cause, message, key)
