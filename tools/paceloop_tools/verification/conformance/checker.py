"""Run the conformance rules against a controller."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Literal, NamedTuple, TypedDict

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.loader import list_builtin_scenarios, load_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import Leads
from paceloop_tools.verification.conformance.mock_plant import (
    LeadsRefusedError,
    MockPlantSession,
    ViolationError,
)
from paceloop_tools.verification.conformance.rules import PREREQUISITE_RULES, RULES

_BIND_AFTER_S = 1.0
_MAX_TIMEOUT_S = 3600
_FIRST_SCENARIOS = ("reentry", "vdp")


class CandidateLeads(NamedTuple):
    """Leads to offer to the controller, and their origin."""

    source: str  # a scenario's name, or a model file
    leads: Leads


class RuleResult(TypedDict):
    """The outcome of one rule. `demand` is its requirement; `reason` is empty for a pass."""

    rule: str
    demand: str
    result: Literal["pass", "warning", "fail", "skipped"]
    reason: str


class ConformanceReport(TypedDict):
    """The outcome of all rules. `leads` names the scenario or model file that gave the leads."""

    controller: str
    leads: str
    passed: bool
    rules: list[RuleResult]


def iter_candidate_leads(
    spec: ControllerSpec, scenario: Scenario | None
) -> Iterator[CandidateLeads]:
    """Yield the leads of `scenario`; else those of the model `spec`; else of each built-in."""
    if scenario:
        yield _build_candidate(scenario)
    elif leads := spec.load_leads():
        yield CandidateLeads(spec.name, leads)
    else:
        for name in dict.fromkeys([*_FIRST_SCENARIOS, *list_builtin_scenarios()]):
            yield _build_candidate(load_scenario(name))


def check_conformance(
    spec: ControllerSpec, scenario: Scenario | None = None, timeout: float = 10.0
) -> ConformanceReport:
    """Test the controller `spec` on the leads that `iter_candidate_leads` gives for `scenario`.

    `timeout` is in seconds, for each step. Raises InputError if it is out of range, or if the
    controller cannot be started.
    """
    if not 0 < timeout <= _MAX_TIMEOUT_S:
        raise InputError(
            Parameter("timeout", timeout), f" must be above 0 and at most {_MAX_TIMEOUT_S} s"
        )
    return check_controller(spec, iter_candidate_leads(spec, scenario), timeout)


def check_controller(
    spec: ControllerSpec, candidates: Iterable[CandidateLeads], timeout_s: float
) -> ConformanceReport:
    """Report on the first of `candidates` that `spec` accepts, or else on the first refusal."""
    refusals: list[tuple[Leads, ConformanceReport]] = []
    for source, leads in candidates:
        if any(leads == refused for refused, _ in refusals):
            continue
        start_session = partial(MockPlantSession, spec.with_scenario(source), leads, timeout_s)
        results, is_refused = _run_rules(start_session, 0 if refusals else _BIND_AFTER_S)
        passed = all(result["result"] in ("pass", "warning") for result in results)
        report = ConformanceReport(controller=spec.name, leads=source, passed=passed, rules=results)
        if not is_refused:
            return report
        refusals.append((leads, report))
    return refusals[0][1]


def _build_candidate(scenario: Scenario) -> CandidateLeads:
    from paceloop_plant.rig import Rig

    return CandidateLeads(scenario.name, Rig(scenario, free_run=False).leads)


def _run_rules(
    start_session: Callable[..., MockPlantSession], bind_after_s: float
) -> tuple[list[RuleResult], bool]:
    """Return the result of each rule, and whether the controller refused the leads.

    Rules share a process. It is replaced after a failure, so that failures do not propagate.
    """
    results = [
        RuleResult(rule=rule.name, demand=rule.requirement, result="skipped", reason="")
        for rule in RULES
    ]
    with ExitStack() as stack:
        session = stack.enter_context(start_session(bind_after_s=bind_after_s))
        for index, (rule, result) in enumerate(zip(RULES, results, strict=True)):
            is_prerequisite = rule in PREREQUISITE_RULES
            try:
                if not is_prerequisite and (
                    rule.needs_new_process or results[index - 1]["result"] == "fail"
                ):
                    stack.close()
                    session = stack.enter_context(start_session(rule.role))
                    if not rule.needs_new_process:
                        session.expect_hello()
                        session.run_handshake()
                result["reason"] = rule.test(session) or ""
                result["result"] = "warning" if result["reason"] else "pass"
            except ViolationError as error:
                result["result"], result["reason"] = "fail", str(error)
                if is_prerequisite:
                    for skipped in results[index + 1 :]:
                        skipped["reason"] = f"needs {rule.name}"
                    return results, isinstance(error, LeadsRefusedError)
    return results, False
