"""The status badges at the top of a run's report."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from paceloop_tools.analysis.metrics import verdict
from paceloop_tools.analysis.metrics.registry import METRICS, Cause, Trait, list_metric_keys


class StatusBadge(NamedTuple):
    """The CSS class and the text of one badge."""

    style: Literal["success", "failure", "neutral"]
    text: str


def iter_status_badges(summary: Mapping[str, Any]) -> Iterator[StatusBadge]:
    """Yield the badges for the verdict, goals, adverse events and misses in `summary`."""
    reasons = verdict.get_reasons_with_hazards(summary)
    if not summary["completed"]:
        reason = summary["problem"] or summary["ending"].replace("_", " ")
        yield StatusBadge("failure", f"Not completed: {reason}")
    elif not reasons:
        yield StatusBadge("success", "Completed")
    for reason in reasons:
        if reason["cause"] not in (Cause.RUN_ERROR, Cause.INCOMPLETE):
            outcome = verdict.get_verdict([reason]).title()
            yield StatusBadge("failure", f"{outcome}: {reason['message']}")
    # A run with a verdict reason or a hazard gets no success badge.
    style: Literal["success", "neutral"] = "neutral" if reasons else "success"
    if summary.get("induced") is False and "restored" not in summary:
        yield StatusBadge("neutral", "No arrhythmia was induced")
    for key in list_metric_keys(Trait.GOAL):
        label = METRICS[key].label
        if summary.get(key):
            yield StatusBadge(style, f"{label} after {summary[f'{key}_ms'] / 1000:.2f} s")
        elif key in summary:
            yield StatusBadge("failure", label.replace(key, f"not {key}"))
    for key in list_metric_keys(Trait.ADVERSE):
        if summary.get(key):
            yield StatusBadge("failure", f"{METRICS[key].label}: {summary[key]:,}")
    if summary["missed"]:
        yield StatusBadge("failure", f"{summary['missed']:,} of {summary['ticks']:,} ticks missed")
    elif summary["clock"] != "none":
        yield StatusBadge(style, "No tick missed")
    if summary["overruns"]:
        yield StatusBadge("neutral", f"{summary['overruns']:,} overruns of the plant")
