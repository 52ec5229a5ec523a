"""The result of `verify`, with its saved scenarios and its JUnit XML."""

import json
import math
import shlex
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import tomli_w

from paceloop_controller.pacemakers.settings import Settings
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.runtime.parameters import to_json_value
from paceloop_tools.analysis.metrics.rule_violations import MAX_LISTED_VIOLATIONS
from paceloop_tools.analysis.metrics.timing_rules.coverage import list_edges, list_rules
from paceloop_tools.analysis.metrics.timing_rules.events import Rule
from paceloop_tools.analysis.metrics.timing_rules.run_log import check_run_log
from paceloop_tools.analysis.metrics.verdict import Verdict, combine_verdicts
from paceloop_tools.infrastructure import outputs
from paceloop_tools.infrastructure.output_files import VIOLATIONS
from paceloop_tools.verification.suite.junit import JunitCase, write_junit
from paceloop_tools.verification.timing.campaign import Plan, name_wrap_edge, run_campaign
from paceloop_tools.verification.timing.cases import CLOCK_WRAPS_MS
from paceloop_tools.verification.timing.shrinker import Failure


class RuleResult(TypedDict):
    """The verdict on one rule, and the number of times that it was `exercised`."""

    rule: str
    status: str  # a value of `Verdict`
    exercised: int
    reason: str  # empty if it passed


class VerifyReport(TypedDict):
    """The result of `verify`. `docs/verify.md` defines the keys."""

    controller: str
    mode: str
    verdict: str
    violations: list[dict[str, Any]]
    rules: list[RuleResult]
    edges: dict[str, int]
    max_error_ms: float
    simulated_s: NotRequired[float]
    cases: NotRequired[int]
    excused: NotRequired[int]


def verify_controller(
    plan: Plan, is_isolated: bool, out: Path | None, junit: Path | None, force: bool
) -> VerifyReport:
    """Execute `plan`, and save a scenario for each failure in `out`, or in a new directory.

    `junit` is a file for JUnit XML, and `force` replaces both outputs. `is_isolated` and the
    errors are those of `run_campaign`.
    """
    settings, inputs = plan.settings, plan.controller.find_files()
    if out and junit and out.resolve() in junit.resolve().parents:
        paths = Parameter("junit", junit), " is inside ", Parameter("out", out)
        raise InputError(*paths, ", which holds only scenarios")
    with ExitStack() as stack:
        if junit:
            junit = stack.enter_context(
                outputs.stage_output_file(junit, force, "junit", inputs=inputs)
            )
        if out:
            stack.enter_context(outputs.lock_directory(out, force, VIOLATIONS, inputs=inputs))
        outcome = run_campaign(plan, is_isolated)
        if not out and outcome.failures:
            out = outputs.create_run_directory("verify")
            stack.enter_context(outputs.lock_directory(out, force, VIOLATIONS))
        violations = []
        if out:
            outputs.prepare_output_directory(out, force, VIOLATIONS)
            for number, failure in enumerate(outcome.failures, 1):
                path = out / f"violation-{number}-{failure.violation.rule}.toml"
                violations.append(_save_failure(plan, failure, path))
        edges = [*list_edges(settings), *map(name_wrap_edge, CLOCK_WRAPS_MS)]
        report = _build_report(
            plan.controller.name, settings, violations, outcome.violated, outcome.exercised, edges
        )
        report["max_error_ms"] = round(outcome.max_error_ms, 3)
        report["cases"] = outcome.probe_count
        report["simulated_s"] = round(outcome.simulated_ms / 1000, 1)
        if junit:
            _write_rules(report, junit)
    return report


def verify_run(
    log: RunLog, settings: Settings, tolerance_ms: float, junit: Path | None, force: bool
) -> VerifyReport:
    """Check the run `log` against `settings`. `junit` and `force` are as in `verify_controller`."""
    result = check_run_log(log, settings, tolerance_ms)
    by_rule = {violation.rule: violation for violation in reversed(result.violations)}
    listed = dict.fromkeys([*result.violations[:MAX_LISTED_VIOLATIONS], *by_rule.values()])
    violations = [violation.to_dict() for violation in listed]
    edges, controller = list_edges(settings), log.header["controller"]
    report = _build_report(controller, settings, violations, by_rule, result.exercised, edges)
    report["max_error_ms"], report["excused"] = round(result.max_error_ms, 3), result.excused_count
    if junit:
        with outputs.stage_output_file(junit, force, "junit") as staged:
            _write_rules(report, staged)
    return report


def _build_report(
    controller: str,
    settings: Settings,
    violations: list[dict[str, Any]],
    violated: Collection[Rule],
    exercised: Mapping[str, int],
    edges: list[str],
) -> VerifyReport:
    rules = []
    for rule in sorted({*list_rules(settings), *violated}, key=list(Rule).index):
        status, reason = Verdict.PASSED, ""
        if violation := next((v for v in violations if v["rule"] == rule), None):
            status, reason = Verdict.FAILED, format_violation(violation)
        elif rule in violated:
            status, reason = Verdict.INCONCLUSIVE, "violated, probably by another rule's bug"
        elif not exercised.get(rule):
            status, reason = Verdict.INCONCLUSIVE, "never exercised"
        count = exercised.get(rule, 0)
        rules.append(
            RuleResult(rule=rule.value, status=status.value, exercised=count, reason=reason)
        )
    return VerifyReport(
        controller=controller,
        mode=settings.mode,
        verdict=combine_verdicts(rule["status"] for rule in rules).value,
        violations=violations,
        rules=rules,
        edges={edge: exercised.get(edge, 0) for edge in edges},
        max_error_ms=0.0,
    )


def format_violation(violation: Mapping[str, Any]) -> str:
    """Return the time and the message of `violation`, and the command that repeats it."""
    text = f"at {violation['time_ms']:.1f} ms: {violation['message']}"
    return f"{text}; repeat it with: {violation['command']}" if "command" in violation else text


def describe_failures(report: VerifyReport) -> str:
    """Return a line for each rule of `report` that did not pass."""
    rules = [rule for rule in report["rules"] if rule["status"] != Verdict.PASSED]
    return "\n".join(f"{rule['rule']}: {rule['reason']}" for rule in rules)


def _save_failure(plan: Plan, failure: Failure, path: Path) -> dict[str, Any]:
    """Write the scenario of `failure` to `path`, and return its entry of `violations`."""
    (case, trace, violation), settings = failure, plan.settings
    declared = {key: getattr(settings, key) for key in sorted(settings.declared)}
    score = {"mode": settings.mode} | ({"settings": declared} if declared else {})
    description = f"{violation.rule} at {violation.time_ms:.1f} ms: {violation.message}"
    document = {"description": description, **trace.document, "score": score}
    path.write_text(tomli_w.dumps(document), "utf-8", "replace")
    seconds, seed = math.ceil(trace.end_ms / 1000), 0 if case else plan.seed
    name = plan.controller.name
    with suppress(InputError):  # a class that cannot be imported has no better name
        name = plan.controller.get_process_name()
    words = ["paceloop", "run", str(path), "--controller", name, "--lockstep"]
    words += ["--seconds", str(seconds), *(["--seed", str(seed)] if seed else [])]
    for key, value in plan.controller.params.items():
        words += ["--param", f"{key}={json.dumps(value, default=to_json_value)}"]
    return violation.to_dict() | {
        "heart_events": case.sense_count if case else None,
        "clock_start_ms": case.clock_start_ms if case else 0.0,
        "scenario": str(path),
        "seconds": seconds,
        "seed": seed,
        "command": shlex.join(words),
    }


def _write_rules(report: VerifyReport, path: Path) -> None:
    cases = [
        JunitCase(r["rule"], Verdict(r["status"]), r["reason"], 0.0, f"exercised: {r['exercised']}")
        for r in report["rules"]
    ]
    write_junit(f"verify {report['controller']} {report['mode']}", cases, path)
