"""The limits that a run's summary must satisfy for its case to pass."""

import difflib
import json
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import Field

from paceloop_plant.scenario.toml_validation import Table
from paceloop_protocol.errors import InputError
from paceloop_protocol.events import EventKind
from paceloop_protocol.status import INVALID_ANSWER_STATUSES, OVERRUN_STATUSES, TickStatus, is_miss
from paceloop_tools.analysis.metrics.registry import Cause, Reason, Trait, list_metric_keys
from paceloop_tools.analysis.metrics.verdict import create_overrun_reason, create_reason
from paceloop_tools.infrastructure.formatting import flatten_mapping, index_controllers

_COMPARISONS = {"at_most": operator.le, "at_least": operator.ge, "equal": operator.eq}
# A summary omits a counter that is 0, so a misspelt name would satisfy any upper limit.
COUNTER_NAMES: dict[str, tuple[str, ...]] = {
    "events": (*EventKind, *INVALID_ANSWER_STATUSES),
    "missed_by_cause": tuple(filter(is_miss, TickStatus)),
    "overruns_by_cause": OVERRUN_STATUSES,
}
_CONTROLLER_FAULTS = (*INVALID_ANSWER_STATUSES, EventKind.LOST, EventKind.LEFT)
# The fraction of the ticks that must be slow to raise each statistic.
_TAIL_FRACTIONS = {"round_trip_us.p50": 0.5, "round_trip_us.p99": 0.01, "round_trip_us.max": 0.0}


class _Violation(NamedTuple):
    kind: str  # a key of _COMPARISONS
    key: str
    value: Any  # None if the summary lacks the key
    limit: Any
    message: str


class Limits(Table):
    """Limits by dotted summary key."""

    at_most: dict[str, float] = Field(default={})
    at_least: dict[str, float] = Field(default={})
    equal: dict[str, bool | int | float | str] = Field(default={})
    overrun_share: float = Field(default=0.001, ge=0, le=1)  # above it, inconclusive

    def check_counter_names(self) -> None:
        """Raise `InputError` if a limit names a counter that does not exist."""
        for kind in _COMPARISONS:
            for key in getattr(self, kind):
                group, _, name = key.partition(".")
                if group in COUNTER_NAMES and name not in (names := COUNTER_NAMES[group]):
                    close = difflib.get_close_matches(name, names, 1)
                    hint = f"did you mean {close[0]}?" if close else f"use {', '.join(names)}"
                    raise InputError(f"{kind}.{key} is not a known counter; {hint}")

    def evaluate_summary(
        self, summary: Mapping[str, Any], run_lockstep: Callable[[], Mapping[str, Any]]
    ) -> list[Reason]:
        """Return the reasons against a run: its own that no limit expects, then its violations.

        `run_lockstep` returns the summary of the same case without overruns. It is called only
        to decide whether overruns can explain a violation of a score of the heart.
        """
        scores = flatten_mapping(index_controllers(summary))
        expected = {key for kind in _COMPARISONS for key in getattr(self, kind) if scores.get(key)}
        reasons = [r for r in summary["verdict_reasons"] if expected.isdisjoint(r["counters"])]
        if not summary["completed"]:
            return reasons
        violations = list(self._find_violations(scores))
        if summary["overruns"] > self.overrun_share * summary["ticks"]:
            violations = [v for v in violations if not self._is_explained(v, summary, run_lockstep)]
            if (overrun := create_overrun_reason(summary)) not in reasons:
                reasons.append(overrun)
        return [create_reason(Cause.LIMIT, violation.message) for violation in violations] + reasons

    def _is_explained(
        self,
        violation: _Violation,
        summary: Mapping[str, Any],
        run_lockstep: Callable[[], Mapping[str, Any]],
    ) -> bool:
        """Return whether the overruns in `summary` could have caused `violation`."""
        key, overrun_count = violation.key, summary["overruns"]
        group, _, name = key.partition(".")
        if group in list_metric_keys(Trait.HOST) or key == f"events.{EventKind.BEHIND}":
            return True
        if key in _TAIL_FRACTIONS:
            return bool(overrun_count >= _TAIL_FRACTIONS[key] * summary["ticks"])
        if key == "missed" or group in COUNTER_NAMES:
            if isinstance(violation.limit, str):
                return False
            if name in _CONTROLLER_FAULTS and violation.value > violation.limit:
                return False
            return bool(abs(violation.value - violation.limit) <= overrun_count)
        if not (control := run_lockstep())["completed"]:
            return True
        control_violations = self._find_violations(flatten_mapping(index_controllers(control)))
        return all((other.kind, other.key) != (violation.kind, key) for other in control_violations)

    def _find_violations(self, scores: dict[str, Any]) -> Iterator[_Violation]:
        for kind, compare in _COMPARISONS.items():
            for key, limit in getattr(self, kind).items():
                value = scores.get(key, 0 if key.partition(".")[0] in COUNTER_NAMES else None)
                is_comparable = kind == "equal" or isinstance(value, int | float)
                if value is None:
                    close = difflib.get_close_matches(key, scores, 1, cutoff=0.7)
                    hint = f" (it has {close[0]})" if close else ""
                    yield _Violation(kind, key, value, limit, f"the summary has no {key}{hint}")
                elif not is_comparable or not compare(value, limit):
                    relation = "" if kind == "equal" else f"{kind.replace('_', ' ')} "
                    expected = relation + _format_value(limit)
                    message = f"{key} = {_format_value(value)}, and should be {expected}"
                    yield _Violation(kind, key, value, limit, message)


def _format_value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
